/* Mean and central moments of a panel of columns. */
#pragma once

#include <string.h>

#include "kernels/sums.h"

typedef struct {
    double count;
    size_t order;
    double mean[LG_PANEL];
    double sums[LG_MAX_POWERS + 1][LG_PANEL]; /* [k] is the sum of (x - mean)^k, for k from 2 */
} lg_moments;

/* An empty set. */
static inline void lg_moments_clear(lg_moments *moments, size_t order) {
    memset(moments, 0, offsetof(lg_moments, sums) + (order + 1) * sizeof moments->sums[0]);
    moments->order = order;
}

typedef struct {
    /* Take `mean` as an origin and sums[k], for k from 1, as sums of powers about it, and move that
     * origin: to `origin`, or to the true mean. */
    void (*move_origin)(lg_moments *moments, const double origin[LG_PANEL]);
    void (*centre_moments)(lg_moments *moments);
    /* Joins two sets of traces, to the order of the first. */
    void (*add_moments)(lg_moments *moments, const lg_moments *other);
    /* From exact sums and then squares of `count` traces, to sums about a whole number near their
     * mean. It works in integers, so that nothing cancels. */
    void (*convert_exact_sums)(const lg_sum sums[2 * LG_PANEL], uint64_t count,
                               lg_moments *moments);
    /* total[j] += sums[c][j], over the classes */
    void (*sum_classes)(const lg_sum *sums, size_t classes, bool exact, lg_sum total[LG_PANEL]);
} lg_moment_kernels;

LG_DECLARE_KERNELS(lg_moment_kernels)
