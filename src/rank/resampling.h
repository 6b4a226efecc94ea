/* The summed score differences of attacks: over chosen traces, or from a normal distribution. */
#pragma once

#include "math/random.h"
#include "rank/score_moments.h"

typedef struct {
    const uint32_t *traces;
    size_t count;
} lg_draw;

/* One pass. Fills `sums`, which is draws x subkeys x width. */
lg_status lg_sum_draws(lg_score_reader *reader, const lg_draw *draws, size_t count, double *sums,
                       lg_error *error);

/* The same for some of the consecutive sets of `size` traces. */
lg_status lg_sum_disjoint_sets(lg_score_reader *reader, lg_span sets, size_t size, double *sums,
                               lg_error *error);

/* A square root of the differences' covariance, as groups x subkeys x width. The variances are
 * exact; the correlations are those of the group sums. Release `*factors`. */
lg_status lg_fit_normal_distribution(const lg_score_moments *moments, double **factors,
                                     lg_error *error);

/* Adds a random sum of `trace_count` traces, with independent subkeys, to subkeys x width. */
void lg_add_normal_sum(const lg_score_moments *moments, const double *factors, lg_random *random,
                       double trace_count, double *sums);
