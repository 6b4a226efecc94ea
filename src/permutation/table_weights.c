#include "permutation/table_weights.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_BINS = 32, MAX_RAW_LEVELS = 256, HIGHEST_ORDER = 6, MAX_TILTS = 40 };

/* With tilts this far apart, the tangents stay within 4% of the rate function. */
static const double TILT_RATIO = 1.5, HIGHEST_TILT = 8;

/* Central moments up to `order`, and the mean measured from the lowest level in [1]. */
static double compute_central_moments(const lg_levels *levels, size_t order, double moments[]) {
    double traces = 0, mean = 0;
    for (size_t i = 0; i < levels->count; i++) {
        traces += levels->total[i];
        mean += levels->total[i] * (levels->value[i] - levels->value[0]);
    }
    mean /= traces;
    memset(moments, 0, (order + 1) * sizeof *moments);
    for (size_t i = 0; i < levels->count; i++) {
        double x = levels->value[i] - levels->value[0] - mean, term = levels->total[i] / traces * x;
        for (size_t k = 2; k <= order; k++)
            moments[k] += term *= x;
    }
    moments[1] = mean;
    return traces;
}

double lg_levels_compute_deviation(const lg_levels *levels) {
    double moments[3], traces = compute_central_moments(levels, 2, moments);
    return sqrt(moments[2] * traces / (traces - 1));
}

double lg_levels_compute_skewness(const lg_levels *levels) {
    double moments[4];
    compute_central_moments(levels, 3, moments);
    return moments[3] / pow(moments[2], 1.5);
}

static void add_level(const lg_levels *levels, size_t level, bool opens_bin, lg_bins *bins) {
    if (level == 0 || opens_bin) {
        bins->count = level ? bins->count + 1 : 1;
        bins->total[bins->count - 1] = 0;
        bins->centre[bins->count - 1] = 0;
    }
    size_t bin = bins->count - 1;
    bins->of_level[level] = (uint16_t)bin;
    bins->total[bin] += levels->total[level];
    bins->centre[bin] += (levels->value[level] - levels->value[0] - bins->centre[bin]) *
                         levels->total[level] / bins->total[bin];
}

void lg_create_uniform_bins(const lg_levels *levels, double width, lg_bins *bins) {
    int64_t last = 0;
    for (size_t level = 0; level < levels->count; level++) {
        int64_t cell = (int64_t)((levels->value[level] - levels->value[0]) / width);
        add_level(levels, level, cell != last, bins);
        last = cell;
    }
}

static bool is_discrete(const lg_levels *levels, uint64_t traces) {
    bool whole = levels->exponent <= 0;
    for (size_t level = 0; level < levels->count && whole; level++)
        whole = levels->value[level] == floor(levels->value[level]);
    return whole || levels->count <= lg_min(MAX_RAW_LEVELS, traces / 4);
}

void lg_create_quantile_bins(const lg_levels *levels, size_t max_count, lg_bins *bins) {
    uint64_t traces = 0, below = 0, last = 0;
    for (size_t level = 0; level < levels->count; level++)
        traces += levels->total[level];
    max_count = max_count ? max_count : is_discrete(levels, traces) ? LG_MAX_LEVELS : DEFAULT_BINS;
    for (size_t level = 0; level < levels->count; below += levels->total[level++]) {
        uint64_t quantile = (2 * below + levels->total[level]) * max_count / (2 * traces);
        add_level(levels, level, levels->count <= max_count || quantile != last, bins);
        last = quantile;
    }
}

void lg_compute_margins(const uint64_t counts[LG_TABLE_CLASSES], lg_margins *margins) {
    *margins = (lg_margins){.stride = LG_CLASS_RUN};
    for (size_t c = 0; c < LG_TABLE_CLASSES; c++) {
        margins->traces += margins->counts[c] = (uint32_t)counts[c];
        if (counts[c])
            margins->stride = (uint32_t)lg_round_up(c + 1, LG_CLASS_RUN);
    }
    for (size_t c = 0; c < margins->stride; c++) {
        margins->share[c] = (float)((double)counts[c] / margins->traces);
        margins->inverse_fraction[c] = counts[c] ? (float)(margins->traces / (double)counts[c]) : 0;
    }
}

size_t lg_get_table_weights_size(const lg_table_weights *table_weights) {
    size_t scores = table_weights->kind == LG_SCORE_MEANS ? table_weights->bins : 0;
    return sizeof *table_weights +
           4 * (table_weights->bins + (size_t)table_weights->points * (table_weights->taps + 2) +
                scores + 2 * (size_t)table_weights->tilt_count);
}

static lg_table_weights *allocate_weights(lg_table_weights sizes, const lg_bins *bins) {
    sizes.bins = (uint32_t)bins->count;
    lg_table_weights *table_weights = lg_alloc(lg_get_table_weights_size(&sizes), 1, NULL);
    if (!table_weights)
        return NULL;
    *table_weights = sizes;
    table_weights->ends = (uint32_t *)(table_weights + 1);
    table_weights->first = table_weights->ends + sizes.bins;
    table_weights->totals = (float *)(table_weights->first + sizes.points);
    table_weights->weights = table_weights->totals + sizes.points;
    table_weights->tilts = table_weights->weights + (size_t)sizes.points * sizes.taps;
    table_weights->cumulants = table_weights->tilts + sizes.tilt_count;
    table_weights->scores = table_weights->cumulants + sizes.tilt_count;
    for (size_t bin = 0; bin < bins->count; bin++)
        table_weights->ends[bin] = bins->total[bin] + (bin ? table_weights->ends[bin - 1] : 0);
    return table_weights;
}

lg_table_weights *lg_create_identity_weights(const lg_bins *bins, lg_statistic_kind kind) {
    lg_table_weights *table_weights = allocate_weights(
        (lg_table_weights){kind, .points = (uint32_t)bins->count, .taps = 1}, bins);
    for (uint32_t bin = 0; table_weights && bin < bins->count; bin++) {
        table_weights->first[bin] = bin;
        table_weights->weights[bin] = 1;
        table_weights->totals[bin] = (float)bins->total[bin];
    }
    return table_weights;
}

/* The grid points within the kernel's reach of a bin, and the bins within reach of that point. */
typedef struct {
    const lg_bins *bins;
    double bandwidth, step;
    double index; /* of the point */
    lg_span near;
} point_cursor;

static double evaluate_kernel(const point_cursor *at, double index, size_t bin) {
    double u = (index * at->step - at->bins->centre[bin]) / at->bandwidth;
    return fmax(0, 1 - u * u);
}

static bool advance_point(point_cursor *at) {
    const double *centre = at->bins->centre, radius = 0.9999 * at->bandwidth;
    size_t end = at->near.first + at->near.count, count = at->bins->count;
    at->index++;
    while (at->near.first < count && centre[at->near.first] <= at->index * at->step - radius)
        at->near.first++;
    if (at->near.first == count)
        return false;
    at->index = fmax(at->index, floor((centre[at->near.first] - radius) / at->step) + 1);
    end = lg_max(end, at->near.first + 1);
    while (end < count && centre[end] < at->index * at->step + radius)
        end++;
    at->near.count = end - at->near.first;
    return true;
}

lg_table_weights *lg_create_smoothed_weights(const lg_bins *bins, double bandwidth, double step) {
    const point_cursor start = {bins, bandwidth, step, -ceil(bandwidth / step) - 1};
    double mass[LG_MAX_LEVELS] = {0}; /* each bin must spread exactly its own traces */
    lg_table_weights sizes = {LG_INFORMATION};
    for (point_cursor at = start; advance_point(&at); sizes.points++) {
        sizes.taps = (uint32_t)lg_max(sizes.taps, at.near.count);
        for (size_t bin = at.near.first; bin < at.near.first + at.near.count; bin++)
            mass[bin] += evaluate_kernel(&at, at.index, bin);
    }
    lg_table_weights *table_weights = allocate_weights(sizes, bins);
    size_t point = 0;
    for (point_cursor at = start; table_weights && advance_point(&at); point++) {
        size_t first = lg_min(at.near.first, bins->count - sizes.taps);
        double total = 0;
        for (size_t bin = at.near.first; bin < at.near.first + at.near.count; bin++) {
            float weight = (float)(evaluate_kernel(&at, at.index, bin) / mass[bin]);
            table_weights->weights[point * sizes.taps + bin - first] = weight;
            total += (double)weight * bins->total[bin];
        }
        table_weights->first[point] = (uint32_t)first;
        table_weights->totals[point] = (float)total;
    }
    return table_weights;
}

static void score_bins(const lg_levels *levels, const lg_bins *bins, size_t order, double *scores) {
    double moments[HIGHEST_ORDER + 1],
        traces = compute_central_moments(levels, lg_max(order, 2), moments);
    double deviation = sqrt(moments[2]), d = (double)order, mean = 0, squares = 0;
    /* Above order 2, a trace also acts through the mean and the deviation. */
    double linear = order > 2 ? d * moments[order - 1] / pow(deviation, d - 1) : 0;
    double quadratic = order > 2 ? d / 2 * moments[order] / pow(deviation, d) : 0;
    memset(scores, 0, bins->count * sizeof *scores);
    for (size_t level = 0; level < levels->count; level++) {
        double z = (levels->value[level] - levels->value[0] - moments[1]) / deviation, power = z;
        for (size_t k = 1; k < order; k++)
            power *= z;
        double sum = (power - linear * z - quadratic * z * z) * levels->total[level];
        scores[bins->of_level[level]] += sum / bins->total[bins->of_level[level]];
        mean += sum / traces;
    }
    for (size_t bin = 0; bin < bins->count; bin++) {
        scores[bin] -= mean;
        squares += scores[bin] * scores[bin] * bins->total[bin] / traces;
    }
    for (size_t bin = 0; bin < bins->count; bin++)
        scores[bin] = squares > 1e-20 ? scores[bin] / sqrt(squares) : 0;
}

static double compute_cumulant(const lg_bins *bins, const double *scores, double traces,
                               double tilt) {
    double highest = 0, sum = 0;
    for (size_t bin = 0; bin < bins->count; bin++)
        highest = tilt * scores[bin] > highest ? tilt * scores[bin] : highest;
    for (size_t bin = 0; bin < bins->count; bin++)
        sum += bins->total[bin] * exp(tilt * scores[bin] - highest);
    return highest + log(sum / traces);
}

lg_table_weights *lg_create_moment_weights(const lg_levels *levels, const lg_bins *bins,
                                           size_t order) {
    double scores[LG_MAX_LEVELS], traces = 0;
    score_bins(levels, bins, order, scores);
    for (size_t bin = 0; bin < bins->count; bin++)
        traces += bins->total[bin];
    double tilt = 0.5 / sqrt(traces);
    size_t tilts = lg_min(MAX_TILTS, (size_t)(log(HIGHEST_TILT / tilt) / log(TILT_RATIO)) + 1);
    lg_table_weights *table_weights = allocate_weights(
        (lg_table_weights){LG_SCORE_MEANS, .tilt_count = 2 * (uint32_t)tilts}, bins);
    if (!table_weights)
        return NULL;
    for (size_t bin = 0; bin < bins->count; bin++)
        table_weights->scores[bin] = (float)scores[bin];
    for (size_t k = 0; k < 2 * tilts; k++) {
        table_weights->tilts[k] = (float)tilt;
        table_weights->cumulants[k] =
            (float)compute_cumulant(bins, scores, traces, table_weights->tilts[k]);
        tilt *= k % 2 ? -TILT_RATIO : -1;
    }
    return table_weights;
}
