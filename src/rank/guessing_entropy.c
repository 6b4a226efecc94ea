/* From a score source to a typed guessing-entropy result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "math/linear.h"
#include "math/tails.h"
#include "rank/curve.h"
#include "util/array.h"
#include "util/warnings.h"

enum { MAX_POINTS = 20000, MAX_DEFAULT_POINTS = 48, MAX_ATTACK_COUNT = 100000 };

/* Under a cost limit: the traces that are read first, the z-score at which they suffice, and the
 * count above which the Gaussian estimator is preferred. */
enum { PILOT_TRACES = 4096, FLAT_CURVE_Z = 10, MAX_HISTOGRAM_TRACES = 12000 };

/* Up to this mean over deviation of a difference, an attack needs hundreds of traces, and its
 * summed scores are close to normal. */
static const double MAX_WEAK_SIGNAL = 0.12;

/* The probability of calling the correct key contradicted. */
static const double CONTRADICTION_ALPHA = 1e-4;

void lg_ge_params_init(lg_ge_params *params) {
    *params = (lg_ge_params){
        .struct_size = sizeof *params,
        .attack_count = 100,
        .pseudo_attack_count = 1000,
        .term_count = 100000,
        .budget = NAN,
        .success_rate = 0.5,
    };
}

void lg_ge_result_destroy(lg_ge_result *result) {
    if (!result)
        return;
    lg_release(result->source_name);
    lg_release(result->points);
    for (size_t i = 0; i < LG_ESTIMATOR_ALL; i++)
        lg_release(result->estimates[i]);
    lg_array_clear(&result->subkey_log2_ge);
    lg_array_clear(&result->attack_log2_ranks);
    lg_index_list_clear(&result->contradicted_subkeys);
    lg_warnings_clear(&result->warnings);
    lg_release(result);
}

static lg_status check_inputs(const lg_ge_params *params, const lg_score_source *source,
                              lg_error *error) {
    if (params->struct_size != sizeof *params)
        return lg_fail(error, LG_BAD_USAGE, "struct_size is %zu; call lg_ge_params_init",
                       params->struct_size);
    if ((unsigned)params->estimator > LG_ESTIMATOR_ALL || params->term_count < 2 ||
        params->attack_count > MAX_ATTACK_COUNT || params->pseudo_attack_count == 0 ||
        params->pseudo_attack_count > MAX_ATTACK_COUNT ||
        !(params->success_rate > 0 && params->success_rate < 1))
        return lg_fail(error, LG_BAD_USAGE,
                       "expected a known estimator, term_count >= 2, attack_count <= %d, "
                       "pseudo_attack_count from 1 to %d, and success_rate between 0 and 1",
                       MAX_ATTACK_COUNT, MAX_ATTACK_COUNT);
    if (source->trace_count == 0 || source->trace_count > UINT32_MAX || source->candidate_count < 2)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has %zu traces of %zu candidates; expected 1 to 2^32 - 1 traces of 2 or "
                       "more candidates",
                       source->name, source->trace_count, source->candidate_count);
    return lg_check_key_space(source->subkey_count, source->candidate_count, error);
}

int lg_compare_trace_counts(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

size_t lg_sort_trace_counts(uint64_t *trace_counts, size_t count) {
    qsort(trace_counts, count, sizeof *trace_counts, lg_compare_trace_counts);
    size_t distinct_count = count > 0;
    for (size_t i = 1; i < count; i++)
        if (trace_counts[i] != trace_counts[distinct_count - 1])
            trace_counts[distinct_count++] = trace_counts[i];
    return distinct_count;
}

static size_t list_default_points(size_t trace_count, uint64_t *points) {
    static const uint64_t STEPS[] = {1, 2, 3, 5, 7};
    size_t count = 0, last = lg_min(trace_count, LG_MAX_ATTACK_TRACES);
    for (uint64_t decade = 1; decade < last; decade *= 10)
        for (size_t i = 0; i < LG_COUNT(STEPS) && STEPS[i] * decade < last; i++)
            points[count++] = STEPS[i] * decade;
    points[count++] = last;
    return count;
}

/* Ascending, without repeats. */
static lg_status list_points(const lg_ge_params *params, size_t trace_count, uint64_t **points,
                             size_t *count, lg_error *error) {
    size_t requested = params->trace_counts ? params->point_count : 0;
    LG_TRY(LG_NEW(*points, lg_max(requested, MAX_DEFAULT_POINTS), error));
    if (!requested) {
        *count = list_default_points(
            params->is_cost_limited ? lg_max(1, trace_count / 2) : trace_count, *points);
        return LG_OK;
    }
    memcpy(*points, params->trace_counts, requested * sizeof **points);
    *count = lg_sort_trace_counts(*points, requested);
    if (**points == 0 || (*points)[*count - 1] > LG_MAX_ATTACK_TRACES || requested > MAX_POINTS)
        return lg_fail(error, LG_BAD_USAGE, "--at: expected at most %d trace counts from 1 to %d",
                       MAX_POINTS, LG_MAX_ATTACK_TRACES);
    return LG_OK;
}

static lg_status run_estimators(const lg_curve *curve, lg_ge_result *result, lg_error *error) {
    size_t available_count = curve->reader->source->trace_count;
    lg_estimator requested = curve->uses_groups_only ? LG_ESTIMATOR_GEEA : curve->params->estimator;
    result->estimator = requested == LG_ESTIMATOR_ALL ? LG_ESTIMATOR_MGF : requested;
    if (result->estimator <= LG_ESTIMATOR_GEEA && curve->params->needs_subkey_curves)
        LG_TRY(lg_array_allocate(&result->subkey_log2_ge,
                                 (size_t[4]){result->subkey_count, curve->point_count}, error));
    for (lg_estimator estimator = 0; estimator < LG_ESTIMATOR_ALL; estimator++) {
        if (requested != estimator && requested != LG_ESTIMATOR_ALL)
            continue;
        LG_TRY(LG_NEW(result->estimates[estimator], curve->point_count, error));
        lg_ge_estimate *estimates = result->estimates[estimator];
        double *subkey_curves =
            estimator == result->estimator ? result->subkey_log2_ge.values : NULL;
        LG_TRY(estimator <= LG_ESTIMATOR_GEEA
                   ? lg_estimate_by_integral(curve, estimator, estimates, subkey_curves, error)
                   : lg_estimate_by_sampling(curve, estimator, estimates, error));
    }
    const lg_interval unknown = {NAN, NAN, NAN};
    for (size_t i = 0; i < curve->point_count; i++)
        result->points[i] = (lg_ge_point){curve->trace_counts[i],
                                          2 * curve->trace_counts[i] <= available_count,
                                          result->estimates[result->estimator][i],
                                          {unknown, NAN, NAN, NAN, unknown, unknown}};
    result->traces_to_budget = unknown;
    return LG_OK;
}

/* Half of all attacks rank at or above the median, so the mean rank is at least half of it. */
static void reconcile_mean_and_median(lg_ge_result *result) {
    for (size_t i = 0; i < result->point_count; i++) {
        lg_ge_estimate *estimate = &result->points[i].estimate;
        double least = log2((1 + exp2(result->points[i].attacks.log2_median_rank.value)) / 2);
        if (estimate->log2_ge < least)
            estimate->log2_ge = least;
        if (estimate->log2_high < least)
            estimate->log2_high = least;
        result->estimates[result->estimator][i] = *estimate;
    }
}

/* The smallest z-score with which a wrong candidate is rejected; exact ties aside. */
static double compute_weakest_rejection(const lg_score_moments *moments) {
    const lg_score_reader *reader = moments->reader;
    double weakest = INFINITY;
    for (size_t i = 0; i < reader->subkey_count * reader->width; i++)
        weakest = fmin(weakest, -moments->mean[i] / sqrt(moments->variance[i]));
    return weakest * sqrt((double)reader->trace_count);
}

static bool has_weak_scores(const lg_score_moments *moments) {
    const lg_score_reader *reader = moments->reader;
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
        size_t offset = lg_get_score_offset(reader, 0, subkey);
        if (fabs(lg_sum_values(moments->mean + offset, reader->width)) >
            MAX_WEAK_SIGNAL * sqrt((double)(reader->candidate_count - 1) *
                                   lg_sum_values(moments->variance + offset, reader->width)))
            return false;
    }
    return true;
}

/* Under a cost limit, reads no more traces than those after which the curve is flat. */
static lg_status measure_moments(lg_context *context, lg_score_source *source,
                                 const lg_ge_params *params, lg_score_reader *reader,
                                 lg_score_moments **moments, lg_error *error) {
    bool needs_groups = params->attack_count || params->estimator == LG_ESTIMATOR_PSEUDO ||
                        params->estimator == LG_ESTIMATOR_ALL;
    double requested = params->is_cost_limited ? PILOT_TRACES : INFINITY;
    for (;;) {
        bool reads_all = 1.5 * requested > (double)source->trace_count;
        *reader = lg_score_reader_create(
            context, source, reads_all ? source->trace_count : (size_t)requested, params->seed);
        LG_TRY(lg_score_moments_measure(reader, needs_groups, moments, error));
        double rejection = compute_weakest_rejection(*moments);
        if (reads_all || rejection >= FLAT_CURVE_Z)
            return LG_OK;
        /* The minimum over many candidates lies about 3 below their typical z-score. */
        requested *= fmax(2, pow((FLAT_CURVE_Z + 4) / fmax(rejection + 3, 0.1), 2));
        lg_score_moments_destroy(LG_TAKE(*moments));
        lg_score_reader_clear(reader);
    }
}

/* Under the correct key and a sound model, no wrong candidate has a positive mean difference.
 * This is a one-sided t-test of each, with Bonferroni's correction. */
static lg_status find_contradicted_subkeys(const lg_curve *curve, lg_ge_result *result,
                                           lg_error *error) {
    const lg_score_reader *reader = curve->reader;
    double degrees = (double)reader->trace_count - 1;
    double test_count = (double)(reader->subkey_count * (reader->candidate_count - 1));
    /* With fewer traces, few-valued differences are too far from normal. */
    if (degrees < 30)
        return LG_OK;
    double threshold = lg_compute_t_threshold(log(2 * CONTRADICTION_ALPHA / test_count), degrees);
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
        size_t offset = lg_get_score_offset(reader, 0, subkey);
        bool is_contradicted = false;
        for (size_t i = offset + 1; i < offset + reader->candidate_count; i++)
            is_contradicted |=
                curve->moments->mean[i] > threshold * sqrt(curve->moments->variance[i] / degrees);
        if (is_contradicted)
            LG_TRY(lg_index_list_append(&result->contradicted_subkeys,
                                        result->subkey_indices[subkey], error));
    }
    return LG_OK;
}

lg_status lg_estimate_guessing_entropy(lg_context *context, lg_score_source *source,
                                       const lg_ge_params *params, lg_ge_result **result,
                                       lg_error *error) {
    LG_OWNED uint64_t *points = NULL;
    size_t point_count = 0;
    LG_TRY(check_inputs(params, source, error));
    LG_TRY(list_points(params, source->trace_count, &points, &point_count, error));
    __attribute__((cleanup(lg_score_reader_clear))) lg_score_reader reader = {0};
    LG_SCOPED(lg_score_moments) moments = NULL;
    LG_TRY(measure_moments(context, source, params, &reader, &moments, error));

    double log2_key_count = (double)source->subkey_count * log2((double)source->candidate_count);
    double budget = isfinite(params->budget) ? fmax(1, params->budget)
                    : log2_key_count > 64    ? 0x1p40
                                             : 1;
    lg_curve curve = {params, &reader, moments, points, point_count, log2_key_count, budget};
    curve.uses_groups_only = params->is_cost_limited && params->estimator == LG_ESTIMATOR_MGF &&
                             reader.trace_count > MAX_HISTOGRAM_TRACES && has_weak_scores(moments);
    LG_SCOPED(lg_ge_result) ge = NULL;
    LG_TRY(LG_NEW(ge, 1, error));
    *ge = (lg_ge_result){
        .trace_count = reader.trace_count,
        .subkey_count = reader.subkey_count,
        .candidate_count = reader.candidate_count,
        .log2_key_count = log2_key_count,
        .budget = budget,
        .success_rate = params->success_rate,
        .attack_count = params->attack_count,
        .point_count = point_count,
        .floored_count = reader.floored_count,
        .subkey_correlation = moments->clusters.correlation,
        .is_dependent = moments->clusters.count < reader.subkey_count,
    };
    memcpy(ge->subkey_indices, source->subkey_indices, sizeof ge->subkey_indices);
    if (!(ge->source_name = lg_format_string("%s", source->name)))
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the result");
    LG_TRY(LG_NEW(ge->points, point_count, error));
    LG_TRY(run_estimators(&curve, ge, error));
    if (params->attack_count)
        LG_TRY(lg_compute_attack_statistics(&curve, ge, error));
    if (params->estimator == LG_ESTIMATOR_MGF || params->estimator == LG_ESTIMATOR_ALL) {
        reconcile_mean_and_median(ge);
        ge->is_dependence_included = ge->is_dependent && !params->assumes_independence;
    }
    if (lg_compute_rank_from_sums(&reader, moments->mean, 1, &ge->rank) != LG_OK)
        return lg_fail(error, LG_NO_MEMORY, "out of memory for a key rank");
    LG_TRY(find_contradicted_subkeys(&curve, ge, error));
    *result = LG_TAKE(ge);
    return LG_OK;
}
