/* A sample of the score differences that keeps the subkeys of a trace together: some traces of each
 * fold, and one wrong candidate from each stratum of candidates. */
#pragma once

#include "kernels/scores.h"
#include "rank/score_moments.h"

typedef struct lg_joint_sample {
    const lg_score_moments *moments;
    size_t stratum_count;
    uint8_t *strata; /* subkeys x width: each candidate's stratum */
    size_t candidates[LG_MAX_DEPENDENT_SUBKEYS]
                     [LG_MAX_STRATA]; /* the sampled one of each stratum */
    size_t row_step;                  /* every row_step-th trace is sampled */
    size_t row_counts[LG_MAX_FOLDS], blocks_per_fold;
    float *differences; /* folds x blocks x subkeys x strata x LG_DEPENDENCE_ROWS */
} lg_joint_sample;

/* Chooses the strata. The next pass of `reader` fills the sample. Destroy it even on failure. */
lg_status lg_joint_sample_create(lg_score_reader *reader, const lg_score_moments *moments,
                                 size_t max_rows, lg_joint_sample **sample, lg_error *error);
void lg_joint_sample_destroy(lg_joint_sample *sample);
LG_DEFINE_SCOPED(lg_joint_sample)

static inline float *lg_joint_sample_get_block(const lg_joint_sample *sample, size_t fold,
                                               size_t block, size_t subkey) {
    size_t index =
        (fold * sample->blocks_per_fold + block) * sample->moments->reader->subkey_count + subkey;
    return sample->differences + index * sample->stratum_count * LG_DEPENDENCE_ROWS;
}

/* A weighting of the wrong keys, and the dependence that it shows at one tilt. */
typedef struct {
    double weights[LG_MAX_DEPENDENT_SUBKEYS][LG_MAX_STRATA]; /* each subkey's sum to 1 */
    double scales[LG_MAX_DEPENDENT_SUBKEYS]; /* a subkey's odds of being wrong, relative */
    /* [replicate][index]: a cluster of m subkeys has m + 1 entries, for 0 to m wrong ones. */
    double log_ratios[LG_MAX_FOLDS + 1][2 * LG_MAX_DEPENDENT_SUBKEYS];
} lg_joint_ratios;

/* Sets `log_ratios` of `count` weightings: the logarithm of the joint moment generating function at
 * `tilt` over the product of the subkeys' own. `log_mgfs` is subkeys x `stride`. */
lg_status lg_joint_sample_compute_ratios(const lg_joint_sample *sample, double tilt,
                                         const double *log_mgfs, size_t stride,
                                         lg_joint_ratios *ratios, size_t count, lg_error *error);
