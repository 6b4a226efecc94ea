/* The keys with w wrong subkeys have the cumulant generating function
 *
 *     K_w(s) = ln [z^w] (product over clusters of (sum over v of z^v e_v(A(s)) R_v(s)^q)),
 *
 * where A holds each subkey's sum of M(s)^q over its wrong candidates, e_v is the elementary
 * symmetric polynomial, and R_v is the joint sample's ratio. About N_w Phi(-sqrt(2 (ln N_w - min
 * K_w))) of these N_w keys outrank the correct one. The same approximation with R = 1 has nearly
 * the same error, so the quotient of the two corrects the exact integral for independent subkeys.
 */
#include "rank/dependence.h"

#include <math.h>
#include <string.h>

#include "math/tails.h"

enum { REPLICATES = LG_MAX_FOLDS + 1, DEGREES = LG_MAX_DEPENDENT_SUBKEYS + 1 };
enum { LEVELS_PER_OCTAVE = 2, BASE_LEVEL = 16, LEVEL_COUNT = 29 };
enum { INDEPENDENT, DEPENDENT, MODEL_COUNT };

/* Between points closer than this ratio, the correction is interpolated. */
static const double MIN_POINT_RATIO = 1.1;
/* Points whose weights are within this mean L1 distance share one pass over the joint sample. */
static const double MAX_WEIGHT_DISTANCE = 0.3;
/* ln of a key count that cannot change the result. */
static const double NEGLIGIBLE = -12;

/* One point at one tilt. */
typedef struct {
    double cumulants[MODEL_COUNT][REPLICATES][DEGREES];
    double log_odds[REPLICATES][LG_MAX_DEPENDENT_SUBKEYS]; /* ln A */
    size_t weighting;
} point_cumulants;

typedef struct {
    const lg_joint_sample *sample;
    const lg_score_distribution *distribution;
    const lg_score_reader *reader;
    size_t replicates, point_count;
    size_t *points; /* indices of the points that are computed */
    const uint64_t *trace_counts;
    double base_tilt;
    int top_level, level;
    bool is_computed[LEVEL_COUNT];
    point_cumulants *table;  /* levels x points */
    double *log_mgfs;        /* subkeys x replicates x width, at `level` */
    double *terms;           /* workers x width */
    lg_joint_ratios *ratios; /* one per point */
} cumulant_grid;

static double get_tilt(const cumulant_grid *grid, int level) {
    return grid->base_tilt * exp2((double)(level - BASE_LEVEL) / LEVELS_PER_OCTAVE);
}

static point_cumulants *get_cumulants(const cumulant_grid *grid, int level, size_t point) {
    return &grid->table[(size_t)level * grid->point_count + point];
}

static void compute_log_mgfs(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    const cumulant_grid *grid = shared;
    grid->distribution->compute_log_mgf(
        grid->distribution, subkey, grid->replicates, get_tilt(grid, grid->level), 1,
        grid->log_mgfs + subkey * grid->replicates * grid->reader->width);
}

/* Sets `log_odds`, and the point's weighting of strata and subkeys. */
static void compute_weighting(void *shared, size_t point, size_t worker) {
    const cumulant_grid *grid = shared;
    const lg_score_reader *reader = grid->reader;
    point_cumulants *out = get_cumulants(grid, grid->level, point);
    lg_joint_ratios *ratios = memset(&grid->ratios[point], 0, sizeof *ratios);
    double q = (double)grid->trace_counts[grid->points[point]], highest_odds = -INFINITY;
    double *terms = grid->terms + worker * reader->width;
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
        for (size_t r = 0; r < grid->replicates; r++) {
            const double *logs = grid->log_mgfs + (subkey * grid->replicates + r) * reader->width;
            double top = -700;
            for (size_t i = 1; i < reader->candidate_count; i++)
                if (__builtin_expect(logs[i] > top, 0))
                    top = logs[i];
            double total = lg_rank_kernels_select(reader->context)
                               ->sum_exponentials(logs + 1, reader->candidate_count - 1, q, top,
                                                  r ? NULL : terms + 1);
            total = fmax(total, 1e-300);
            out->log_odds[r][subkey] = q * top + log(total);
            for (size_t i = 1; r == 0 && i < reader->candidate_count; i++)
                ratios->weights[subkey][grid->sample->strata[subkey * reader->width + i]] +=
                    terms[i] / total;
        }
        highest_odds = fmax(highest_odds, out->log_odds[0][subkey]);
    }
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
        ratios->scales[subkey] = exp(fmax(out->log_odds[0][subkey] - highest_odds, -16));
}

static double compute_weight_distance(const lg_joint_ratios *a, const lg_joint_ratios *b,
                                      size_t subkey_count) {
    double distance = 0;
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        distance += fabs(a->scales[subkey] - b->scales[subkey]);
        for (size_t stratum = 0; stratum < LG_MAX_STRATA; stratum++)
            distance += fabs(a->weights[subkey][stratum] - b->weights[subkey][stratum]);
    }
    return distance / (double)subkey_count;
}

/* product *= factor, for polynomials whose coefficients are logarithms. Returns the new degree. */
static size_t multiply_polynomials(double *product, size_t degree, const double *factor,
                                   size_t factor_degree) {
    for (size_t k = degree + factor_degree + 1; k-- > 0;) {
        double sum = -INFINITY;
        for (size_t i = k > degree ? k - degree : 0; i <= lg_min(k, factor_degree); i++)
            sum = lg_add_logs(sum, factor[i] + product[k - i]);
        product[k] = sum;
    }
    return degree + factor_degree;
}

static void compute_cumulants(void *shared, size_t point, size_t worker) {
    (void)worker;
    const cumulant_grid *grid = shared;
    const lg_subkey_clusters *clusters = &grid->sample->moments->clusters;
    point_cumulants *out = get_cumulants(grid, grid->level, point);
    double q = (double)grid->trace_counts[grid->points[point]];
    for (size_t r = 0; r < grid->replicates; r++) {
        const double *log_ratios = grid->ratios[out->weighting].log_ratios[r];
        for (size_t cluster = 0, degree = 0; cluster < clusters->count; cluster++) {
            double terms[DEGREES] = {0};
            size_t size = 0;
            for (uint32_t rest = clusters->members[cluster]; rest; rest &= rest - 1)
                size = multiply_polynomials(
                    terms, size, (double[]){0, out->log_odds[r][__builtin_ctz(rest)]}, 1);
            multiply_polynomials(out->cumulants[INDEPENDENT][r], degree, terms, size);
            for (size_t i = 0; i <= size; i++)
                terms[i] += q * *log_ratios++;
            degree = multiply_polynomials(out->cumulants[DEPENDENT][r], degree, terms, size);
        }
    }
}

static lg_status compute_level(cumulant_grid *grid, int level, lg_error *error) {
    if (grid->is_computed[level])
        return LG_OK;
    const lg_score_reader *reader = grid->reader;
    grid->level = level;
    grid->is_computed[level] = true;
    LG_TRY(lg_run_tasks(reader->context, reader->subkey_count, compute_log_mgfs, grid, error));
    LG_TRY(lg_run_tasks(reader->context, grid->point_count, compute_weighting, grid, error));
    size_t count = 0;
    for (size_t point = 0; point < grid->point_count; point++) {
        if (!count || compute_weight_distance(&grid->ratios[count - 1], &grid->ratios[point],
                                              reader->subkey_count) > MAX_WEIGHT_DISTANCE)
            grid->ratios[count++] = grid->ratios[point];
        get_cumulants(grid, level, point)->weighting = count - 1;
    }
    LG_TRY(lg_joint_sample_compute_ratios(grid->sample, get_tilt(grid, level), grid->log_mgfs,
                                          grid->replicates * reader->width, grid->ratios, count,
                                          error));
    return lg_run_tasks(reader->context, grid->point_count, compute_cumulants, grid, error);
}

/* One K_w, as a function of the level. */
typedef struct {
    size_t point, model, wrong_count;
    double log_key_count; /* K_w(0) */
} cumulant_function;

static double get_cumulant(const cumulant_grid *grid, cumulant_function function, int level,
                           size_t replicate) {
    return get_cumulants(grid, level, function.point)
        ->cumulants[function.model][replicate][function.wrong_count];
}

/* K_w is convex, so a descent finds its best level. Computes that level and its neighbours. */
static lg_status find_best_level(cumulant_grid *grid, cumulant_function function, int *level,
                                 lg_error *error) {
    LG_TRY(compute_level(grid, *level, error));
    for (int step = -1; step <= 1; step += 2)
        while (*level + step >= 0 && *level + step <= grid->top_level &&
               get_cumulant(grid, function, *level, 0) > NEGLIGIBLE) {
            LG_TRY(compute_level(grid, *level + step, error));
            if (!(get_cumulant(grid, function, *level + step, 0) <
                  get_cumulant(grid, function, *level, 0) - 0.02))
                break;
            *level += step;
        }
    return LG_OK;
}

/* The minimum of the parabola through a level and its neighbours. */
static double interpolate_minimum(const cumulant_grid *grid, cumulant_function function, int level,
                                  size_t replicate) {
    double middle = get_cumulant(grid, function, level, replicate);
    if (level == 0 || level == grid->top_level ||
        get_cumulant(grid, function, level, 0) <= NEGLIGIBLE)
        return middle;
    double left = get_tilt(grid, level - 1) - get_tilt(grid, level);
    double right = get_tilt(grid, level + 1) - get_tilt(grid, level);
    double left_slope = (get_cumulant(grid, function, level - 1, replicate) - middle) / left;
    double right_slope = (get_cumulant(grid, function, level + 1, replicate) - middle) / right;
    double curvature = (right_slope - left_slope) / (right - left);
    double slope = left_slope - curvature * left;
    double shift = curvature > 0 ? -slope / (2 * curvature) : slope > 0 ? left : right;
    shift = fmin(fmax(shift, left), right);
    /* A convex function lies above the extension of the opposite chord. */
    return middle + fmax(shift * (slope + curvature * shift),
                         shift * (shift > 0 ? left_slope : right_slope));
}

static lg_status compute_correction(cumulant_grid *grid, size_t point, double *correction,
                                    lg_error *error) {
    const lg_score_reader *reader = grid->reader;
    double log_ge[MODEL_COUNT][REPLICATES] = {0};
    for (size_t model = 0; model < MODEL_COUNT; model++) {
        cumulant_function function = {point, model};
        int level = BASE_LEVEL < grid->top_level ? BASE_LEVEL : grid->top_level;
        while (function.wrong_count++ < reader->subkey_count) {
            function.log_key_count +=
                log((double)((reader->subkey_count + 1 - function.wrong_count) *
                             (reader->candidate_count - 1)) /
                    (double)function.wrong_count);
            LG_TRY(find_best_level(grid, function, &level, error));
            for (size_t r = 0; r < grid->replicates; r++) {
                double rate =
                    function.log_key_count - interpolate_minimum(grid, function, level, r);
                log_ge[model][r] = lg_add_logs(
                    log_ge[model][r],
                    function.log_key_count + lg_compute_log_normal_tail(sqrt(2 * fmax(rate, 0))));
            }
        }
    }
    for (size_t r = 0; r < grid->replicates; r++)
        correction[r] = (log_ge[DEPENDENT][r] - log_ge[INDEPENDENT][r]) / M_LN2;
    return LG_OK;
}

/* Centres the levels on the best tilt of a normal difference. */
static void choose_tilts(cumulant_grid *grid) {
    const lg_score_moments *moments = grid->sample->moments;
    const lg_score_reader *reader = grid->reader;
    double mean = 0, variance = 0, highest = 0;
    double count = (double)(reader->subkey_count * (reader->candidate_count - 1));
    for (size_t i = 0; i < reader->subkey_count * reader->width; i++) {
        mean += moments->mean[i] / count;
        variance += moments->variance[i] / count;
    }
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
        highest = fmax(highest, moments->range[subkey].highest);
    grid->base_tilt = fmax(-mean / variance, 1 / sqrt(variance * (double)reader->trace_count));
    if (grid->base_tilt * highest > 100)
        grid->base_tilt = 100 / highest;
    grid->top_level = LEVEL_COUNT - 1;
    while (get_tilt(grid, grid->top_level) * highest > 500)
        grid->top_level--;
}

lg_status lg_correct_for_dependence(const lg_joint_sample *sample,
                                    const lg_score_distribution *distribution,
                                    const uint64_t *trace_counts, size_t point_count,
                                    lg_integral *integrals, lg_error *error) {
    const lg_score_reader *reader = sample->moments->reader;
    LG_OWNED size_t *points = NULL;
    LG_OWNED point_cumulants *table = NULL;
    LG_OWNED double *buffer = NULL;
    LG_OWNED lg_joint_ratios *ratios = NULL;
    size_t count = 0, replicates = lg_count_replicates(reader);
    size_t mgf_count = lg_get_score_offset(reader, replicates, 0);
    LG_TRY(LG_NEW(points, point_count, error));
    for (size_t i = 0; i < point_count; i++)
        if (i == 0 || i + 1 == point_count ||
            (double)trace_counts[i + 1] > MIN_POINT_RATIO * (double)trace_counts[points[count - 1]])
            points[count++] = i;
    LG_TRY(LG_NEW(table, LEVEL_COUNT * count, error));
    LG_TRY(LG_NEW(ratios, count, error));
    LG_TRY(LG_NEW(buffer, mgf_count + lg_context_get_thread_count(reader->context) * reader->width,
                  error));
    cumulant_grid grid = {sample,
                          distribution,
                          reader,
                          replicates,
                          count,
                          points,
                          trace_counts,
                          .table = table,
                          .log_mgfs = buffer,
                          .terms = buffer + mgf_count,
                          .ratios = ratios};
    choose_tilts(&grid);

    double log2_key_count = (double)reader->subkey_count * log2((double)reader->candidate_count);
    double previous[REPLICATES] = {0}, current[REPLICATES] = {0};
    for (size_t k = 0, i = 0; k < count; k++) {
        LG_TRY(compute_correction(&grid, k, current, error));
        double end = (double)trace_counts[points[k]];
        double start = k ? (double)trace_counts[points[k - 1]] : 0;
        for (; i <= points[k]; i++)
            for (size_t r = 0; r < replicates; r++) {
                double fraction = ((double)trace_counts[i] - start) / (end - start);
                double *value = &integrals[i].log2_ge[r];
                *value += previous[r] + fraction * (current[r] - previous[r]);
                *value = fmin(fmax(*value, 0), log2_key_count);
            }
        memcpy(previous, current, sizeof previous);
    }
    return LG_OK;
}
