/* The distribution of a wrong candidate's per-trace score difference D, given by M(s) = E exp(s D).
 */
#pragma once

#include <complex.h>

#include "rank/score_moments.h"

enum { LG_GROUP_POINTS = 16 };

/* The nodes s = tilt + i (first + k) step for k below LG_BATCH_NODES, for one subkey. */
typedef struct {
    size_t subkey, replicates, points;
    const uint64_t *traces; /* q, for each point */
    double tilt, step;
    double shrink; /* see lg_outliers */
    size_t first;
    const double *log_m;   /* replicates x width: ln M(tilt) */
    const double *weights; /* points x replicates x width: M(tilt)^q, scaled */
} lg_integral_nodes;

/* Differences far beyond the rest, such as a floored zero among a weak network's outputs. One of
 * them decides a comparison alone, and still does after all are shrunk by a common factor to just
 * beyond the reach of the rest. The integral then needs far fewer nodes. */
typedef struct {
    double min_magnitude; /* the smallest size of one; 0 if there are none */
    double inlier_mean,
        inlier_mean_square; /* of the rest: the largest mean and mean square, summed over subkeys */
    double max_inlier;      /* and their largest size */
} lg_outliers;

typedef struct lg_score_distribution lg_score_distribution;

struct lg_score_distribution {
    const lg_score_moments *moments;
    bool is_exact;                     /* integrate to the last digits */
    double highest[LG_MAX_SUBKEYS];    /* the largest D, or infinity */
    double resolution[LG_MAX_SUBKEYS]; /* a small but not rare |D| */
    bool is_few_valued_subkey[LG_MAX_SUBKEYS];
    bool is_cost_limited; /* smooth the step function more, for fewer nodes */
    lg_outliers outliers;
    double *log_ties; /* replicates x subkeys x width: ln P(D = 0) */

    /* ln M(tilt), as replicates x width. Column 0 and the padding are left to the caller. */
    void (*compute_log_mgf)(const lg_score_distribution *distribution, size_t subkey,
                            size_t replicates, double tilt, double shrink, double *out);
    /* Adds weight * (M(s) / M(tilt))^q over the candidates, to points x replicates x nodes. */
    void (*add_terms)(const lg_score_distribution *distribution, const lg_integral_nodes *nodes,
                      double complex *sums);
    void (*destroy)(lg_score_distribution *distribution);
};

static inline void lg_score_distribution_destroy(lg_score_distribution *distribution) {
    if (distribution)
        distribution->destroy(distribution);
}
LG_DEFINE_SCOPED(lg_score_distribution)

static inline double lg_shrink_outlier(const lg_score_distribution *distribution, double shrink,
                                       double value) {
    return value >= distribution->outliers.min_magnitude ||
                   -value >= distribution->outliers.min_magnitude
               ? shrink * value
               : value;
}

/* Normal, with the measured moments. Destroy `*distribution` even on failure. */
lg_status lg_create_gaussian_distribution(const lg_score_moments *moments,
                                          lg_score_distribution **distribution, lg_error *error);

/* The empirical distribution, from one more pass. Destroy `*distribution` even on failure. */
lg_status lg_create_empirical_distribution(lg_score_reader *reader, const lg_score_moments *moments,
                                           lg_score_distribution **distribution, lg_error *error);

typedef struct {
    double log2_ge[LG_MAX_FOLDS + 1]; /* for each replicate */
    bool is_coarse;                   /* the nodes ran out before the integral was resolved */
} lg_integral;

/* Guessing entropy over some subkeys, for at most LG_GROUP_POINTS ascending numbers of traces.
 * Stays on the calling thread. */
lg_status lg_integrate_distribution(const lg_score_distribution *distribution, lg_span subkeys,
                                    size_t replicates, const uint64_t *traces, size_t points,
                                    lg_integral *out);
