/* Welch's t-test on a panel of columns at a time. With a million samples and few traces, this
 * step takes longer than the sums. */
#pragma once

#include <math.h>

#include "kernels/moments.h"

typedef struct {
    double count;
    double mean[LG_PANEL];
    double variance[LG_PANEL]; /* with the divisor count - 1 */
    double rounding[LG_PANEL]; /* a difference of means within this is none */
} lg_group;

/* Two constant groups give a t of 0 or infinity. */
typedef struct {
    double difference[LG_PANEL], error[LG_PANEL], t[LG_PANEL], degrees_of_freedom[LG_PANEL];
} lg_welch;

/* What says whether a test above order 1 follows Student's distribution, and with what variance. */
typedef struct {
    double top_moment[LG_PANEL]; /* standardised, of twice the order */
    double true_variance[LG_PANEL];
} lg_group_shape;

typedef struct {
    /* The group's traces as that order sees them. `shape` is filled above order 1. */
    void (*compute_powered_group)(const lg_moments *moments, size_t order, lg_group *group,
                                  lg_group_shape *shape);
    void (*compare_groups)(const lg_group groups[2], lg_welch *test);
    /* Shrinks t to the pooled standard error where that is the larger. Skewed data between unequal
     * groups inflate opposite tails of the two, so the larger is safe in both. */
    void (*apply_pooled_error)(const lg_group groups[2], lg_welch *test);
    /* Two-sided, for the first `lanes`. */
    void (*compute_log10_p)(const lg_welch *test, size_t lanes, double *out);
    /* The difference's interval at level `alpha`, whose normal quantile is `z`. */
    void (*compute_interval)(const lg_welch *test, size_t lanes, double alpha, double z,
                             double *low, double *high);
} lg_welch_kernels;

LG_DECLARE_KERNELS(lg_welch_kernels)

/* Whether groups of these sizes let skewness through to t. */
static inline bool lg_are_groups_unbalanced(double a, double b) {
    return fmax(a, b) > 1.5 * fmin(a, b) &&
           fabs(1 / (a * a) - 1 / (b * b)) > 0.005 * pow(1 / a + 1 / b, 1.5);
}
