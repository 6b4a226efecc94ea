/* P-values of single pairs that hold far into the tail. Products are skewed and heavy-tailed, so
 * the normal and chi-squared tails of the screening can be too optimistic for small classes. */
#include <math.h>

#include "detect/pair_models.h"
#include "math/tails.h"

enum { BINS = 256, WEIGHT_COUNT = 65, NEWTON_STEPS = 12 };

/* The products of one pair, centred and scaled to unit variance. */
typedef struct {
    double counts[BINS], means[BINS];
    size_t row_count;
    uint8_t *bins;   /* of each trace */
    float *products; /* of each trace */
} product_histogram;

/* Returns false if the product is constant. */
static bool fill_histogram(const lg_point_table *table, const lg_pair_candidate *pair,
                           product_histogram *histogram) {
    const int8_t *x = lg_point_table_get_column(table, pair->first);
    const int8_t *y = lg_point_table_get_column(table, pair->second);
    int lowest = INT16_MAX, highest = INT16_MIN;
    int64_t sum = 0, squares = 0;
    for (size_t row = 0; row < table->row_count; row++) {
        int product = x[row * LG_POINT_BLOCK] * y[row * LG_POINT_BLOCK];
        histogram->products[row] = (float)product;
        lowest = product < lowest ? product : lowest;
        highest = product > highest ? product : highest;
        sum += product;
        squares += (int64_t)product * product;
    }
    if (lowest == highest)
        return false;
    double n = (double)table->row_count, mean = (double)sum / n, binned_squares = 0;
    double scale = 1 / sqrt((double)squares / n - mean * mean);
    float per_unit = (BINS - 0.5F) / (float)(highest - lowest);
    for (size_t row = 0; row < table->row_count; row++) {
        uint8_t bin = (uint8_t)((histogram->products[row] - (float)lowest) * per_unit);
        histogram->bins[row] = bin;
        histogram->counts[bin]++;
        histogram->means[bin] += histogram->products[row] =
            (float)((histogram->products[row] - mean) * scale);
    }
    for (size_t bin = 0; bin < BINS; bin++) {
        histogram->means[bin] /= fmax(1, histogram->counts[bin]);
        binned_squares += histogram->counts[bin] * pow(histogram->means[bin], 2);
    }
    for (size_t bin = 0; bin < BINS; bin++)
        histogram->means[bin] *= sqrt(n / binned_squares);
    return true;
}

/* The cumulant generating function of the sum of weight * product, and two derivatives, if each
 * trace draws its weight anew. */
static void compute_cumulants(const product_histogram *histogram, const double *probabilities,
                              double mean_weight, double tilt, double cumulants[3]) {
    cumulants[0] = cumulants[1] = cumulants[2] = 0;
    for (size_t bin = 0; bin < BINS; bin++) {
        if (histogram->counts[bin] == 0)
            continue;
        double value = histogram->means[bin], moments[3] = {0}, top = -INFINITY;
        for (size_t w = 0; w < WEIGHT_COUNT; w++)
            if (probabilities[w] > 0)
                top = fmax(top, tilt * value * ((double)w - mean_weight));
        for (size_t w = 0; w < WEIGHT_COUNT; w++) {
            double term = value * ((double)w - mean_weight);
            double mass = probabilities[w] > 0 ? probabilities[w] * exp(tilt * term - top) : 0;
            moments[0] += mass, moments[1] += mass * term, moments[2] += mass * term * term;
        }
        double mean = moments[1] / moments[0];
        cumulants[0] += histogram->counts[bin] * (top + log(moments[0]));
        cumulants[1] += histogram->counts[bin] * mean;
        cumulants[2] += histogram->counts[bin] * (moments[2] / moments[0] - mean * mean);
    }
}

/* The saddlepoint approximation to the permutation test. Any tilt gives a conservative rate. */
static void test_weights(const product_histogram *histogram, const lg_pair_test *test,
                         const uint8_t *weights, lg_pair_candidate *pair) {
    double probabilities[WEIGHT_COUNT] = {0}, statistic = 0,
           per_row = 1 / (double)histogram->row_count;
    for (size_t row = 0; row < histogram->row_count; row++) {
        probabilities[weights[row]] += per_row;
        statistic += (weights[row] - test->mean) * histogram->products[row];
    }
    double tilt = statistic / test->sum_of_squares, rate = 0, best_tilt = 0;
    for (size_t step = 0; step < NEWTON_STEPS; step++) {
        double cumulants[3];
        compute_cumulants(histogram, probabilities, test->mean, tilt, cumulants);
        double gain = tilt * statistic - cumulants[0] - rate;
        if (!(gain > 0)) {
            tilt = (tilt + best_tilt) / 2;
            continue;
        }
        rate += gain, best_tilt = tilt;
        double change = (statistic - cumulants[1]) / cumulants[2];
        if (!(change * (statistic - cumulants[1]) > 1e-3))
            break;
        tilt += copysign(fmin(fabs(change), fabs(tilt)), change);
    }
    pair->z = statistic / sqrt(test->sum_of_squares);
    pair->log_p = M_LN2 + lg_compute_log_normal_tail(sqrt(2 * rate));
}

/* ANOVA on the normal scores of the products. */
static void test_classes(const product_histogram *histogram, const lg_pair_variable *variable,
                         const uint8_t *classes, lg_pair_candidate *pair) {
    double n = (double)histogram->row_count, scores[BINS] = {0}, below = 0, mean = 0;
    for (size_t bin = 0; bin < BINS; below += histogram->counts[bin++]) {
        double rank = (below + histogram->counts[bin] / 2) / n;
        if (histogram->counts[bin] > 0)
            scores[bin] =
                copysign(lg_compute_normal_threshold(log(fmin(rank, 1 - rank))), rank - 0.5);
        mean += scores[bin] * histogram->counts[bin] / n;
    }
    double squares = 0, fourth_powers = 0, sums[LG_PAIR_CLASS_COUNT] = {0}, between = 0;
    for (size_t bin = 0; bin < BINS; bin++) {
        scores[bin] -= mean;
        squares += histogram->counts[bin] * pow(scores[bin], 2);
        fourth_powers += histogram->counts[bin] * pow(scores[bin], 4);
    }
    for (size_t row = 0; row < histogram->row_count; row++)
        sums[classes[row]] += scores[histogram->bins[row]];
    double class_count = (double)variable->occupied_count, inverse_sizes = 0;
    for (size_t c = 0; c < LG_PAIR_CLASS_COUNT; c++)
        if (variable->class_sizes[c]) {
            between += sums[c] * sums[c] / variable->class_sizes[c];
            inverse_sizes += 1.0 / variable->class_sizes[c];
        }
    double ratio =
        between / (class_count - 1) / (fmax(squares - between, 1e-9 * squares) / (n - class_count));
    /* Ties can leave the scores heavy-tailed. That inflates the variance of the squared class sums,
     * and more so their tail, so the excess over the mean is discounted. */
    double kurtosis = fmax(0, n * fourth_powers / (squares * squares) - 3);
    ratio = 1 + (ratio - 1) / (1 + 2 * kurtosis * inverse_sizes / class_count);
    pair->log_p = lg_compute_log_f_tail(ratio, class_count - 1, n - class_count);
    pair->z = pair->log_p < -M_LN2 ? lg_compute_normal_threshold(pair->log_p) : 0;
}

typedef struct {
    const lg_point_table *table;
    const lg_pair_labels *labels;
    lg_pair_candidate *candidates;
    float *products; /* workers x rows */
    uint8_t *bytes;  /* workers x 2 x rows */
} verification_args;

static void verify_pair(void *shared, size_t index, size_t worker) {
    const verification_args *args = shared;
    const lg_pair_labels *labels = args->labels;
    lg_pair_candidate *pair = &args->candidates[index];
    const lg_pair_test *test = &labels->tests[pair->test];
    size_t row_count = labels->row_count, variable = test->model.variable;
    product_histogram histogram = {.row_count = row_count,
                                   args->bytes + 2 * worker * row_count,
                                   args->products + worker * row_count};
    pair->z = pair->log_p = 0;
    if (!fill_histogram(args->table, pair, &histogram))
        return;
    if (test->model.kind == LG_PAIR_CLASSES) {
        test_classes(&histogram, &labels->variables[variable],
                     labels->classes + variable * labels->capacity, pair);
        return;
    }
    lg_compute_model_weights(labels, test->model, histogram.bins + row_count);
    test_weights(&histogram, test, histogram.bins + row_count, pair);
}

lg_status lg_verify_pairs(lg_context *context, const lg_point_table *table,
                          const lg_pair_labels *labels, lg_pair_candidate *candidates, size_t count,
                          lg_error *error) {
    size_t size = lg_context_get_thread_count(context) * table->row_count;
    LG_OWNED float *products = NULL;
    LG_OWNED uint8_t *bytes = NULL;
    LG_TRY(LG_NEW_SCRATCH(products, size, error));
    LG_TRY(LG_NEW_SCRATCH(bytes, 2 * size, error));
    return lg_run_tasks(context, count, verify_pair,
                        &(verification_args){table, labels, candidates, products, bytes}, error);
}
