#include "detect/decision.h"

#include "math/correction.h"
#include "math/noncentral.h"
#include "math/tails.h"
#include "permutation/permutation.h"
#include "util/array.h"

typedef struct {
    lg_detect_result *result;
    const lg_test_family *family;
    const double *statistic, *log10_p;
    size_t row_count, column_count;
    double fixed_threshold; /* on |t|; NaN if p-values decide */
    const double *sets[2];
} decision_args;

static double get_permutation_count(const lg_detect_params *params) {
    return params->permutation_count ? (double)params->permutation_count : LG_DEFAULT_PERMUTATIONS;
}

static double get_fixed_threshold(const lg_detect_params *params) {
    return params->tvla && isnan(params->threshold) ? LG_TVLA_THRESHOLD : params->threshold;
}

lg_status lg_check_resolution(const lg_detect_params *params, size_t test_count, lg_error *error) {
    double permutations = get_permutation_count(params);
    double level = pow(10, lg_compute_log10_level(params->correction, lg_compute_look_alpha(params),
                                                  (double)test_count, 1));
    bool is_counted = params->null == LG_COUNTED || permutations < LG_MIN_PERMUTATIONS_FOR_FIT;
    if (!is_counted || 1 / (permutations + 1) <= level * (1 + 1e-9))
        return LG_OK;
    return lg_fail(error, LG_BAD_USAGE,
                   "%.0f permutations give no p-value below %.3g, and %s over %zu tests needs %.3g "
                   "to find a leak; pass --permutations %.0f, or --null fitted%s",
                   permutations, 1 / (permutations + 1), lg_get_correction_name(params->correction),
                   test_count, level, ceil(1 / level - 1 - 1e-6),
                   params->null == LG_COUNTED ? "" : " without --permutations");
}

static bool is_leaking(const decision_args *args, size_t index, double log10_level) {
    const double *const *sets = args->sets;
    if (isnan(args->fixed_threshold))
        return args->log10_p[index] <= log10_level + 1e-12;
    if (args->log10_p[index] > log10_level)
        return false;
    if (!sets[0])
        return fabs(args->statistic[index]) > args->fixed_threshold;
    double first = sets[0][index], second = sets[1][index];
    return first * second > 0 && fmin(fabs(first), fabs(second)) > args->fixed_threshold;
}

static bool passes_in_one_set(const decision_args *args, size_t index) {
    const double *const *sets = args->sets;
    return sets[0] && fmax(fabs(sets[0][index]), fabs(sets[1][index])) > args->fixed_threshold;
}

static size_t get_position(const lg_detect_result *result, size_t column) {
    return result->traces.first_sample + column * result->traces.sample_step;
}

static size_t get_tested_column(const decision_args *args, size_t column, size_t member) {
    return args->family->tuples ? args->family->tuples[column * args->result->tuple_size + member]
                                : column;
}

static lg_status scan_row(const decision_args *args, size_t row, bool *is_sample_leaking,
                          lg_error *error) {
    lg_detect_result *result = args->result;
    const double *levels = args->family->row_log10_levels;
    double log10_level = levels ? levels[row] : result->log10_p_last_step;
    /* Above order 2 the published t can be inflated, so its calibrated p-value must agree with it.
     */
    if (!isnan(args->fixed_threshold))
        log10_level =
            row % result->params.order < 2
                ? 0
                : lg_compute_log_t_tails(
                      args->fixed_threshold,
                      fmin((double)result->group_sizes[0], (double)result->group_sizes[1]) - 1) /
                      M_LN10;
    size_t order = args->family->tuples ? 2 : row % result->params.order + 1;
    bool is_gated = !result->params.gate_order || order <= result->params.gate_order;
    size_t offset = row * args->column_count, best_column = 0;
    lg_test_peak peak = {row, .statistic = args->statistic[offset], args->log10_p[offset]};
    for (size_t column = 0; column < args->column_count; column++) {
        double statistic = args->statistic[offset + column],
               log10_p = args->log10_p[offset + column];
        if (lg_is_test_stronger(statistic, log10_p, &peak)) {
            peak.statistic = statistic;
            peak.log10_p = log10_p;
            best_column = column;
        }
        if (!is_leaking(args, offset + column, log10_level)) {
            result->disagreeing_test_count += passes_in_one_set(args, offset + column);
            continue;
        }
        result->has_ungated_leak |= !is_gated;
        if (!is_gated)
            continue;
        peak.leak_count++;
        is_sample_leaking[get_tested_column(args, column, 0)] = true;
        for (size_t i = 0; args->family->tuples && i < result->tuple_size; i++) {
            size_t member = get_tested_column(args, column, i);
            is_sample_leaking[member] = true;
            LG_TRY(
                lg_index_list_append(&result->leaking_pairs, get_position(result, member), error));
        }
    }
    peak.sample = get_position(result, get_tested_column(args, best_column, 0));
    peak.second_sample = get_position(result, get_tested_column(args, best_column, 1));
    peak.column = best_column;
    result->peaks[row] = peak;
    if (row == 0 || lg_is_test_stronger(peak.statistic, peak.log10_p, &result->strongest))
        result->strongest = peak;
    return LG_OK;
}

static lg_status apply_correction(const decision_args *args, lg_error *error) {
    lg_detect_result *result = args->result;
    const lg_detect_params *params = &result->params;
    size_t test_count = args->family->unlisted_count;
    LG_TRY(lg_correct_p_values(params->correction, lg_compute_look_alpha(params), args->log10_p,
                               args->row_count * args->column_count, &test_count,
                               &result->log10_p_last_step, error));
    result->test_count = test_count;
    /* Holm's procedure finds a leak if and only if its first step does. */
    result->log10_p_threshold = params->correction == LG_HOLM
                                    ? lg_compute_log10_level(LG_HOLM, lg_compute_look_alpha(params),
                                                             (double)lg_max(1, test_count), 1)
                                    : result->log10_p_last_step;
    if (lg_has_fixed_threshold(params))
        result->log10_p_threshold = result->log10_p_last_step = NAN;
    return LG_OK;
}

lg_status lg_decide_leakage(lg_detect_result *result, const lg_test_family *family,
                            lg_error *error) {
    decision_args args = {result,
                          family,
                          result->statistic.values,
                          result->log10_p.values,
                          result->statistic.shape[0],
                          result->statistic.shape[1],
                          get_fixed_threshold(&result->params)};
    if (family->tuples)
        args = (decision_args){result,
                               family,
                               family->tuple_statistic,
                               family->tuple_log10_p,
                               1,
                               family->tuple_count,
                               args.fixed_threshold};
    for (size_t set = 0; set < 2; set++)
        args.sets[set] =
            family->tuples ? family->tuple_sets[set] : result->set_statistics[set].values;
    if (!family->row_log10_levels)
        LG_TRY(apply_correction(&args, error));
    LG_OWNED bool *is_sample_leaking = NULL;
    LG_TRY(LG_NEW(is_sample_leaking, result->traces.sample_count, error));
    LG_TRY(LG_NEW(result->peaks, result->peak_count = args.row_count, error));
    size_t leak_count = 0;
    for (size_t row = 0; row < args.row_count; row++) {
        LG_TRY(scan_row(&args, row, is_sample_leaking, error));
        leak_count += result->peaks[row].leak_count;
    }
    for (size_t set = 0; set < 2 && args.sets[set]; set++)
        for (size_t i = 0; i < args.row_count * args.column_count; i++)
            if (fabs(args.sets[set][i]) > fabs(result->set_peaks[set]))
                result->set_peaks[set] = args.sets[set][i];
    for (size_t column = 0; leak_count && column < result->traces.sample_count; column++)
        if (is_sample_leaking[column])
            LG_TRY(lg_index_list_append(&result->leaking_samples, get_position(result, column),
                                        error));
    lg_set_verdict(result, leak_count           ? LG_REASON_SIGNIFICANT_TEST
                           : result->test_count ? LG_REASON_NO_SIGNIFICANT_TEST
                                                : LG_REASON_NOTHING_TESTED);
    /* A false discovery rate can reject with coarse p-values, but only if many tests leak. */
    double log10_resolution = -log10(get_permutation_count(&result->params) + 1);
    if (!leak_count && result->test_count && result->strongest.log10_p <= log10_resolution + 1e-9)
        return lg_check_resolution(&result->params, result->test_count, error);
    return LG_OK;
}

typedef struct {
    double level, numerator_degrees, degrees_of_freedom;
} test_design;

static double compute_power(double noncentrality, const void *parameters) {
    const test_design *design = parameters;
    return lg_compute_f_power(design->level, design->numerator_degrees, design->degrees_of_freedom,
                              noncentrality * noncentrality);
}

/* In standard deviations, for groups of `a` and `b` traces. */
static double compute_detectable_effect(double level, double power, double a, double b) {
    test_design design = {level, 1, lg_compute_welch_degrees_of_freedom(a, b)};
    double degrees = design.degrees_of_freedom;
    if (degrees < 40)
        return lg_solve_increasing_function(compute_power, &design, power, 0) * sqrt(1 / a + 1 / b);
    /* The normal approximation of the noncentral t is good to 0.1% here, and far cheaper. */
    double t = lg_compute_t_threshold(log(level), degrees),
           z = lg_compute_normal_threshold(log1p(-power));
    return (t * (1 - 0.25 / degrees) + z * sqrt(1 + t * t / (2 * degrees))) * sqrt(1 / a + 1 / b);
}

static void compute_anova_sensitivity(lg_detect_result *result) {
    double trace_count = (double)result->traces.trace_count,
           class_count = (double)result->class_count;
    test_design design = {pow(10, result->log10_p_threshold), class_count - 1,
                          trace_count - class_count};
    result->detectable_effect =
        lg_solve_increasing_function(compute_power, &design, LG_SENSITIVITY_POWER, 0) /
        sqrt(trace_count);
    result->detectable_snr = result->detectable_effect * result->detectable_effect;
    if (result->class_count == 2) /* as the difference of two equal groups */
        result->detectable_effect *= 2;
}

void lg_compute_sensitivity(lg_detect_result *result) {
    double a = (double)result->group_sizes[0], b = (double)result->group_sizes[1];
    if (a == 0 && result->params.test == LG_ANOVA && result->test_count &&
        isnan(result->detectable_effect))
        compute_anova_sensitivity(result);
    if (a == 0 || !isnan(result->t_threshold))
        return;
    double degrees_of_freedom = lg_compute_welch_degrees_of_freedom(a, b);
    double threshold = get_fixed_threshold(&result->params);
    double level = isnan(threshold) ? pow(10, result->log10_p_threshold)
                                    : exp(lg_compute_log_t_tails(threshold, degrees_of_freedom));
    result->t_threshold =
        isnan(threshold) ? lg_compute_t_threshold(log(level), degrees_of_freedom) : threshold;
    if (result->test_count)
        result->detectable_effect = compute_detectable_effect(level, LG_SENSITIVITY_POWER, a, b);
    if (result->params.tvla) {
        a = fmax(2, a / 2), b = fmax(2, b / 2);
        level = exp(lg_compute_log_t_tails(threshold, lg_compute_welch_degrees_of_freedom(a, b)));
        result->single_set_effect = result->detectable_effect;
        if (result->test_count)
            result->detectable_effect =
                compute_detectable_effect(level, sqrt(LG_SENSITIVITY_POWER), a, b);
        level *= level / 2; /* in both sets, with the same sign */
    }
    if (!isnan(threshold))
        result->false_positive_rate = -expm1((double)result->test_count * log1p(-level));
}

lg_verdict lg_compute_verdict(lg_verdict_reason reason) {
    switch (reason) {
    case LG_REASON_NO_SIGNIFICANT_TEST:
        return LG_VERDICT_NO_LEAK_FOUND;
    case LG_REASON_SIGNIFICANT_TEST:
    case LG_REASON_KEY_RECOVERED:
    case LG_REASON_INPUT_LEAKS:
        return LG_VERDICT_LEAK;
    default:
        return LG_VERDICT_INCONCLUSIVE;
    }
}
