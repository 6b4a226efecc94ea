/* The sum over all keys as one integral. With F(s) the product over subkeys of the sum over
 * candidates of M(s)^q, and Z the expected number of keys that tie in every trace,
 *
 *     GE = (1 + Z) / 2 + (1 / pi) * integral over t > 0 of Re[(F(c + it) - Z) / (c + it)].
 *
 * The tilt c comes from a geometric grid, so that neighbouring q share their nodes. */
#include <math.h>
#include <string.h>

#include "math/tails.h"
#include "rank/score_distribution.h"

enum {
    LEVELS_PER_OCTAVE = 4,
    LEVEL_COUNT = 513,
    REPLICATES = LG_MAX_FOLDS + 1,
    COST_LIMITED_NODES = 256,
    REPLICATE_NODES = 256, /* the jackknife needs only the ratios of a smoothed integral */
};

static const double WINDOW_END = 4.5, SHARING_LOSS = 3;

typedef struct {
    const lg_score_distribution *distribution;
    const lg_score_reader *reader;
    lg_span subkeys;
    size_t replicates, points;
    const uint64_t *trace_counts;
    double base; /* the tilt of the middle level */
    int top;
    double shrink;
    double max_difference; /* the most that one trace can favour a wrong key */
    double log_ties[LG_GROUP_POINTS][REPLICATES];
    double log_f[LEVEL_COUNT][LG_GROUP_POINTS]; /* ln(F - Z), for all traces */
    bool is_computed[LEVEL_COUNT];
    double *log_m; /* subkeys x replicates x width */
} tilt_grid;

/* Points that are integrated along one tilt. */
typedef struct {
    lg_span points;
    double tilt, step, smoothing, replicate_smoothing;
    size_t nodes;
    bool is_periodic, is_node_limited;
    double *weights; /* subkeys x points x replicates x width */
    double correct[LG_MAX_SUBKEYS][LG_GROUP_POINTS][REPLICATES]; /* the true candidate's weight */
    double log_f[LG_GROUP_POINTS][REPLICATES];                   /* ln F(tilt) */
    double total[LG_GROUP_POINTS], smoothed[LG_GROUP_POINTS][REPLICATES];
} contour;

static double get_tilt(const tilt_grid *grid, int level) {
    int middle = LEVEL_COUNT / 2;
    return grid->base * exp2((double)(level - middle) / LEVELS_PER_OCTAVE);
}

/* ln(1 + the sum of exp(q * logs)) over the wrong candidates. `fractions` gets each term over the
 * sum. */
static double compute_log_total(const lg_score_reader *reader, const double *logs, double q,
                                double *fractions) {
    size_t count = reader->candidate_count;
    double top = 0;
    for (size_t i = 1; i < count; i++)
        if (__builtin_expect(logs[i] > top, 0)) /* a rare branch beats a chain of maxima */
            top = logs[i];
    double total = exp(-q * top) + lg_rank_kernels_select(reader->context)
                                       ->sum_exponentials(logs + 1, count - 1, q, top,
                                                          fractions ? fractions + 1 : NULL);
    double inverse = 1 / total;
    for (size_t i = 1; fractions && i < count; i++)
        fractions[i] *= inverse;
    return q * top + log(total);
}

static double compute_log_f(tilt_grid *grid, int level, size_t point) {
    if (grid->is_computed[level])
        return grid->log_f[level][point];
    double *log_f = grid->log_f[level];
    for (size_t i = 0; i < grid->subkeys.count; i++) {
        grid->distribution->compute_log_mgf(grid->distribution, grid->subkeys.first + i, 1,
                                            get_tilt(grid, level), grid->shrink, grid->log_m);
        for (size_t k = 0; k < grid->points; k++)
            log_f[k] +=
                compute_log_total(grid->reader, grid->log_m, (double)grid->trace_counts[k], NULL);
    }
    for (size_t k = 0; k < grid->points; k++)
        log_f[k] += log(fmax(-expm1(grid->log_ties[k][0] - log_f[k]), 1e-15));
    grid->is_computed[level] = true;
    return log_f[point];
}

static double compute_log_peak(tilt_grid *grid, int level, size_t point) {
    return compute_log_f(grid, level, point) - log(get_tilt(grid, level));
}

/* The peak F / c is convex in c, so a descent finds its minimum. */
static int find_best_level(tilt_grid *grid, size_t point, int level) {
    for (int stride = LEVELS_PER_OCTAVE; stride; stride /= 2)
        for (int step = stride; step >= -stride; step -= 2 * stride)
            while (level + step >= 0 && level + step <= grid->top &&
                   compute_log_f(grid, level, point) > grid->log_ties[point][0] - 30 &&
                   compute_log_peak(grid, level + step, point) <
                       compute_log_peak(grid, level, point))
                level += step;
    return level;
}

/* The trapezoid rule aliases the keys that lie a period away, on either side. This period makes
 * Chernoff's bound on both negligible. */
static double compute_period(tilt_grid *grid, int level, int best, size_t point) {
    double margin = grid->distribution->is_exact ? 28 : 12, tilt = get_tilt(grid, level);
    double log_tolerance =
        fmax(compute_log_f(grid, best, point) - 3, grid->log_ties[point][0]) - margin;
    double log_keys = (double)grid->subkeys.count * log((double)grid->reader->candidate_count);
    double above = 1.1 * (double)grid->trace_counts[point] * grid->max_difference + 1 / tilt;
    for (int step = 1; step <= 16 && level + step <= grid->top; step *= 2) {
        double period = (compute_log_f(grid, level + step, point) - log_tolerance) /
                        (get_tilt(grid, level + step) - tilt);
        above = fmin(above, period);
        if (above < (log_keys - log_tolerance) / tilt)
            break;
    }
    return fmax(above, (log_keys - log_tolerance) / tilt);
}

/* Lattice scores make the integrand periodic, and point masses keep it from decaying. Smoothing
 * the step function, by less than the resolution of the scores, truncates it. */
static void choose_window(const tilt_grid *grid, contour *path) {
    double resolution = INFINITY;
    for (size_t i = grid->subkeys.first; i < grid->subkeys.first + grid->subkeys.count; i++) {
        double size = path->tilt * lg_shrink_outlier(grid->distribution, grid->shrink,
                                                     grid->distribution->resolution[i]);
        resolution = fmin(resolution, size);
        path->is_periodic |= grid->distribution->is_few_valued_subkey[i] && isfinite(size) &&
                             (size > 0.3 || grid->distribution->is_exact);
    }
    double max_nodes = fmin(0x1p20, 0x1p27 / (double)(grid->subkeys.count * grid->reader->width));
    if (grid->distribution->is_cost_limited)
        max_nodes = fmin(max_nodes, COST_LIMITED_NODES);
    double per_node = path->step / path->tilt;
    double requested = isfinite(resolution) ? fmin(0.25 * resolution, 0.05) : 0;
    path->is_node_limited = WINDOW_END / (requested * per_node) > max_nodes;
    path->nodes =
        (size_t)(path->is_node_limited ? max_nodes : WINDOW_END / (requested * per_node)) + 1;
    path->smoothing = requested > 0 ? WINDOW_END / ((double)path->nodes * per_node) : 0;
    path->replicate_smoothing = fmax(path->smoothing, WINDOW_END / (REPLICATE_NODES * per_node));
}

static void compute_weights(const tilt_grid *grid, contour *path, size_t replicates) {
    size_t width = grid->reader->width;
    double *weights = path->weights;
    memset(path->log_f, 0, sizeof path->log_f);
    memset(weights, 0, grid->subkeys.count * path->points.count * replicates * width * 8);
    for (size_t i = 0; i < grid->subkeys.count; i++) {
        double *log_m = grid->log_m + i * replicates * width;
        grid->distribution->compute_log_mgf(grid->distribution, grid->subkeys.first + i, replicates,
                                            path->tilt, grid->shrink, log_m);
        for (size_t k = 0; k < path->points.count; k++)
            for (size_t r = 0; r < replicates; r++, weights += width) {
                double total =
                    compute_log_total(grid->reader, log_m + r * width,
                                      (double)grid->trace_counts[path->points.first + k], weights);
                path->correct[i][k][r] = exp(-total);
                path->log_f[k][r] += total;
            }
    }
}

typedef double complex node_products[LG_GROUP_POINTS * REPLICATES][LG_BATCH_NODES];

/* F(s) / F(tilt), as points x replicates x nodes. */
static void multiply_subkeys(const tilt_grid *grid, const contour *path, size_t replicates,
                             size_t first, node_products products) {
    size_t rows = path->points.count * replicates, width = grid->reader->width;
    node_products sums;
    for (size_t i = 0; i < grid->subkeys.count; i++) {
        lg_integral_nodes nodes = {grid->subkeys.first + i,
                                   replicates,
                                   path->points.count,
                                   grid->trace_counts + path->points.first,
                                   path->tilt,
                                   path->step,
                                   grid->shrink,
                                   first,
                                   grid->log_m + i * replicates * width,
                                   path->weights + i * rows * width};
        memset(sums, 0, rows * sizeof *sums);
        grid->distribution->add_terms(grid->distribution, &nodes, sums[0]);
        for (size_t row = 0; row < rows; row++)
            for (size_t node = 0; node < LG_BATCH_NODES; node++)
                products[row][node] =
                    (i ? products[row][node] : 1) *
                    (sums[row][node] + path->correct[i][row / replicates][row % replicates]);
    }
}

static double complex compute_smoothed_step(const contour *path, double smoothing, size_t node) {
    double complex u = 1 + I * ((double)node * path->step / path->tilt);
    return cexp(smoothing * smoothing * u * u / 2) / u * (node ? 1 : 0.5) * path->step /
           (M_PI * path->tilt);
}

/* Returns whether the last terms of every point were too small to matter. */
static bool add_node_batch(const tilt_grid *grid, contour *path, size_t replicates, size_t first) {
    node_products products;
    multiply_subkeys(grid, path, replicates, first, products);
    bool has_converged = true;
    for (size_t node = 0; node < LG_BATCH_NODES; node++) {
        double complex full_step = compute_smoothed_step(path, path->smoothing, first + node);
        double complex replicate_step =
            compute_smoothed_step(path, path->replicate_smoothing, first + node);
        for (size_t row = 0; row < path->points.count * replicates; row++) {
            size_t k = row / replicates, r = row % replicates;
            double ties = exp(grid->log_ties[path->points.first + k][r] - path->log_f[k][r]);
            double complex term = products[row][node] - ties;
            if (replicates > 1)
                path->smoothed[k][r] += creal(term * replicate_step);
            if (r > 0)
                continue;
            path->total[k] += creal(term * full_step);
            double tail = cabs(term * full_step) * (double)(first + node);
            if (node >= LG_BATCH_NODES - 4 && tail > (grid->distribution->is_exact ? 1e-10 : 3e-4) *
                                                         (fabs(path->total[k]) + ties))
                has_converged = false;
        }
    }
    return has_converged;
}

static double compute_log2_ge(const tilt_grid *grid, double log_ties, double log_f,
                              double integral) {
    double tied = lg_add_logs(0, log_ties) - M_LN2;
    double all = integral > 0 ? lg_add_logs(tied, log_f + log(integral)) : tied;
    return fmin(all / M_LN2,
                (double)grid->subkeys.count * log2((double)grid->reader->candidate_count));
}

static void integrate_contour(const tilt_grid *grid, contour *path, lg_integral *out) {
    size_t replicates = grid->replicates;
    double log_f[LG_GROUP_POINTS][REPLICATES];
    bool has_converged = false;
    choose_window(grid, path);
    compute_weights(grid, path, replicates);
    memcpy(log_f, path->log_f, sizeof log_f);
    for (size_t first = 0; first < path->nodes && (!has_converged || path->is_periodic);
         first += LG_BATCH_NODES) {
        if (replicates > 1 && (has_converged || first >= REPLICATE_NODES))
            compute_weights(grid, path, replicates = 1);
        has_converged = add_node_batch(grid, path, replicates, first);
    }
    for (size_t k = 0; k < path->points.count; k++) {
        const double *ties = grid->log_ties[path->points.first + k];
        double *values = out[k].log2_ge;
        values[0] = compute_log2_ge(grid, ties[0], log_f[k][0], path->total[k]);
        double shift =
            values[0] - compute_log2_ge(grid, ties[0], log_f[k][0], path->smoothed[k][0]);
        for (size_t r = 1; r < grid->replicates; r++)
            values[r] = compute_log2_ge(grid, ties[r], log_f[k][r], path->smoothed[k][r]) + shift;
        out[k].is_coarse =
            path->is_node_limited &&
            path->smoothing >
                (grid->distribution->is_cost_limited && !path->is_periodic ? 0.35 : 0.05);
    }
}

static double compute_shrink_factor(lg_outliers outliers, double trace_counts) {
    double max_difference = trace_counts * outliers.inlier_mean +
                            8 * sqrt(trace_counts * outliers.inlier_mean_square) +
                            2 * outliers.max_inlier;
    return outliers.min_magnitude > max_difference ? max_difference / outliers.min_magnitude : 1;
}

static void init_tilt_grid(tilt_grid *grid) {
    grid->shrink = compute_shrink_factor(grid->distribution->outliers,
                                         (double)grid->trace_counts[grid->points - 1]);
    double variance = 0, largest = 0;
    for (size_t i = grid->subkeys.first; i < grid->subkeys.first + grid->subkeys.count; i++) {
        size_t offset = lg_get_score_offset(grid->reader, 0, i),
               count = grid->reader->candidate_count;
        for (size_t k = offset + 1; k < offset + count; k++)
            variance +=
                (grid->distribution->moments->variance[k] +
                 grid->distribution->moments->mean[k] * grid->distribution->moments->mean[k]) /
                (double)count;
        double highest =
            lg_shrink_outlier(grid->distribution, grid->shrink, grid->distribution->highest[i]);
        grid->max_difference += highest;
        largest = fmax(largest, highest);
        for (size_t k = 0; k < grid->points; k++)
            for (size_t r = 0; r < grid->replicates; r++)
                grid->log_ties[k][r] += compute_log_total(
                    grid->reader,
                    grid->distribution->log_ties + lg_get_score_offset(grid->reader, r, i),
                    (double)grid->trace_counts[k], NULL);
    }
    grid->base = 4 / sqrt(variance * (double)grid->trace_counts[0]);
    grid->top = LEVEL_COUNT - 1;
    while (grid->top > 0 && isfinite(largest) && get_tilt(grid, grid->top) * largest > 500)
        grid->top--;
}

static bool has_only_ties(tilt_grid *grid, int level, size_t point) {
    return grid->max_difference <= 0 ||
           compute_log_f(grid, level, point) < grid->log_ties[point][0] - 24;
}

/* Takes the points from `first` on that lose little by sharing its tilt. */
static void plan_contour(tilt_grid *grid, size_t first, int level, contour *path) {
    double period = compute_period(grid, level, level, first);
    size_t end = first + 1;
    for (int best = level; end < grid->points; end++) {
        best = find_best_level(grid, end, best);
        if (has_only_ties(grid, best, end) ||
            compute_log_peak(grid, level, end) > compute_log_peak(grid, best, end) + SHARING_LOSS)
            break;
        period = fmax(period, compute_period(grid, level, best, end));
    }
    *path = (contour){{first, end - first}, get_tilt(grid, level), 2 * M_PI / period};
}

lg_status lg_integrate_distribution(const lg_score_distribution *distribution, lg_span subkeys,
                                    size_t replicates, const uint64_t *trace_counts, size_t points,
                                    lg_integral *out) {
    const lg_score_reader *reader = distribution->moments->reader;
    size_t size = subkeys.count * replicates * reader->width;
    LG_OWNED tilt_grid *grid = NULL;
    LG_OWNED contour *path = NULL;
    LG_OWNED double *buffer = NULL;
    LG_TRY(LG_NEW(grid, 1, NULL));
    LG_TRY(LG_NEW(path, 1, NULL));
    LG_TRY(LG_NEW_SCRATCH(buffer, (points + 1) * size, NULL));
    *grid = (tilt_grid){distribution, reader,       subkeys,        replicates,
                        points,       trace_counts, .log_m = buffer};
    init_tilt_grid(grid);
    int level = (int)lg_min(LEVEL_COUNT / 2, (size_t)grid->top);
    for (size_t first = 0; first < points;) {
        level = grid->max_difference > 0 ? find_best_level(grid, first, level) : level;
        if (has_only_ties(grid, level, first)) {
            for (size_t r = 0; r < replicates; r++)
                out[first].log2_ge[r] = compute_log2_ge(grid, grid->log_ties[first][r], 0, 0);
            first++;
            continue;
        }
        plan_contour(grid, first, level, path);
        path->weights = buffer + size;
        integrate_contour(grid, path, out + first);
        first += path->points.count;
    }
    return LG_OK;
}
