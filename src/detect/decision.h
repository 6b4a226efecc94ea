/* From a family of p-values to the leaking samples and the verdict. */
#pragma once

#include "detect/detect.h"
#include "kernels/products.h"

#define LG_SENSITIVITY_POWER 0.95
#define LG_TVLA_THRESHOLD 4.5

typedef struct {
    /* Tests of tuples of `tuple_size` columns, instead of the result's arrays. */
    const uint32_t *tuples;
    size_t tuple_count;
    const double *tuple_statistic, *tuple_log10_p;
    const double *tuple_sets[2]; /* the statistics of the TVLA sets, if any */
    size_t unlisted_count;       /* further tests, which can neither leak nor be the strongest */
    /* If not NULL, the level of each row, as log10. It replaces the correction, and the caller
     * sets `test_count` and the thresholds. */
    const double *row_log10_levels;
} lg_test_family;

static inline bool lg_has_fixed_threshold(const lg_detect_params *params) {
    return params->tvla || !isnan(params->threshold);
}

/* The first verdict takes alpha. Verdict k of a growing capture takes alpha / (10 k (k - 1)), which
 * sums to a tenth of alpha. */
static inline double lg_compute_look_alpha(const lg_detect_params *params) {
    double count = (double)params->earlier_look_count;
    return count ? params->alpha / (10 * count * (count + 1)) : params->alpha;
}

/* Reads `params`, `traces` and the arrays of `result`, and sets its thresholds, peaks, leaks and
 * verdict. */
lg_status lg_decide_leakage(lg_detect_result *result, const lg_test_family *family,
                            lg_error *error);

/* Sets `t_threshold`, `false_positive_rate` and the detectable effects of a result with two
 * groups. It is apart from the decision because it costs more than a small test. */
void lg_compute_sensitivity(lg_detect_result *result);

/* Welch's degrees of freedom, for groups of equal variance. */
static inline double lg_compute_welch_degrees_of_freedom(double a, double b) {
    return (1 / a + 1 / b) * (1 / a + 1 / b) / (1 / (a * a * (a - 1)) + 1 / (b * b * (b - 1)));
}

/* Refuses counted p-values that are too coarse to reach the first level among `test_count`. */
lg_status lg_check_resolution(const lg_detect_params *params, size_t test_count, lg_error *error);

lg_verdict lg_compute_verdict(lg_verdict_reason reason);

static inline void lg_set_verdict(lg_detect_result *result, lg_verdict_reason reason) {
    result->verdict = lg_compute_verdict(result->reason = reason);
}

static inline bool lg_is_test_stronger(double statistic, double log10_p, const lg_test_peak *peak) {
    return isnan(peak->log10_p) || log10_p < peak->log10_p ||
           (log10_p == peak->log10_p && fabs(statistic) > fabs(peak->statistic));
}
