/* Agglomerative clustering by the z-score of the mean correlation between two clusters. */
#include "rank/subkey_clusters.h"

#include <math.h>

#include "math/linear.h"

/* The squared z-score that makes a cluster significant. */
static const double MIN_SQUARED_Z = 30;
static const double MAX_DEVIATIONS = 2.5, SKEWED_ROWS = 50;

typedef struct {
    size_t subkey_count;
    double z[LG_ROW_FEATURES][LG_MAX_DEPENDENT_SUBKEYS]
            [LG_MAX_DEPENDENT_SUBKEYS]; /* 0 on the diagonal */
} pair_scores;

/* Returns false for a constant. */
static bool standardise_values(double *values, size_t count) {
    double origin = values[0], largest = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] -= origin;
        largest = fabs(values[i]) > largest ? fabs(values[i]) : largest;
    }
    if (largest < 1e-300)
        return false;
    double mean = lg_sum_values(values, count) / (double)count, scale = 1 / largest;
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - mean) * scale;
    lg_scale_vector(values, 1 / sqrt(lg_compute_dot_product(values, values, count)), count);
    return true;
}

/* Without clipping, two chance outliers in one trace would pass for dependence. */
static bool standardise_clipped_values(double *values, size_t count) {
    double limit = MAX_DEVIATIONS / sqrt((double)count);
    if (!standardise_values(values, count))
        return false;
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] > limit ? limit : values[i] < -limit ? -limit : values[i];
    return standardise_values(values, count);
}

/* Of the distinct pairs with one subkey in each set; the sets are disjoint or equal. */
static double compute_squared_z(const pair_scores *pairs, uint32_t left, uint32_t right) {
    double largest = 0;
    for (size_t feature = 0; feature < LG_ROW_FEATURES; feature++) {
        double sum = 0, count = 0;
        for (uint32_t a = left; a; a &= a - 1)
            for (uint32_t b = left == right ? a & (a - 1) : right; b; b &= b - 1, count++)
                sum += pairs->z[feature][__builtin_ctz(a)][__builtin_ctz(b)];
        largest = fmax(largest, sum * sum / count);
    }
    return largest;
}

/* labels[subkey] becomes the members of its cluster. A node of the merge tree becomes one cluster
 * if its two halves depend on each other, or if it explains more than the clusters below it. */
static void label_subkeys(const pair_scores *pairs, uint32_t labels[LG_MAX_DEPENDENT_SUBKEYS]) {
    uint32_t nodes[LG_MAX_DEPENDENT_SUBKEYS];
    double gains[LG_MAX_DEPENDENT_SUBKEYS] = {0};
    for (size_t i = 0; i < pairs->subkey_count; i++)
        labels[i] = nodes[i] = 1U << i;
    for (size_t count = pairs->subkey_count; count > 1; count--) {
        size_t left = 0, right = 1;
        double between = -1;
        for (size_t a = 0; a < count; a++)
            for (size_t b = a + 1; b < count; b++) {
                double squared_z = compute_squared_z(pairs, nodes[a], nodes[b]);
                if (squared_z > between)
                    between = squared_z, left = a, right = b;
            }
        uint32_t merged = nodes[left] |= nodes[right];
        double gain = compute_squared_z(pairs, merged, merged) - MIN_SQUARED_Z;
        gains[left] += gains[right];
        if (between > MIN_SQUARED_Z || gain > gains[left]) {
            gains[left] = fmax(gain, 0);
            for (uint32_t rest = merged; rest; rest &= rest - 1)
                labels[__builtin_ctz(rest)] = merged;
        }
        nodes[right] = nodes[count - 1];
        gains[right] = gains[count - 1];
    }
}

lg_subkey_clusters lg_cluster_subkeys(double *features, size_t subkey_count, size_t row_count) {
    if (subkey_count > LG_MAX_DEPENDENT_SUBKEYS)
        return (lg_subkey_clusters){NAN, subkey_count};
    pair_scores pairs = {subkey_count};
    /* With few rows, a sum of correlations is skewed, so its z-score is discounted. */
    double n = (double)row_count, scale = sqrt((n - 1) / (1 + SKEWED_ROWS / n));
    double varying_count = 0, correlation_sum = 0;
    for (size_t feature = 0; feature < LG_ROW_FEATURES; feature++) {
        double *rows = features + feature * subkey_count * row_count;
        for (size_t a = 0; a < subkey_count; a++) {
            varying_count +=
                standardise_clipped_values(rows + a * row_count, row_count) && feature == 0;
            for (size_t b = 0; b < a; b++) {
                double correlation =
                    lg_compute_dot_product(rows + a * row_count, rows + b * row_count, row_count);
                pairs.z[feature][a][b] = pairs.z[feature][b][a] = correlation * scale;
                correlation_sum += feature == 0 ? correlation : 0;
            }
        }
    }
    double pair_count = varying_count * (varying_count - 1) / 2;
    lg_subkey_clusters clusters = {pair_count > 0 ? correlation_sum / pair_count : NAN};
    uint32_t labels[LG_MAX_DEPENDENT_SUBKEYS];
    label_subkeys(&pairs, labels);
    for (size_t i = 0; i < subkey_count; i++)
        if ((size_t)__builtin_ctz(labels[i]) == i)
            clusters.members[clusters.count++] = labels[i];
    return clusters;
}
