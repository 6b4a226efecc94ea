/* A Gaussian template whose mean is linear in the user's predictions, for any number of candidates.
 */
#pragma once

#include "attack/predictions.h"
#include "rank/score_source.h"

enum { LG_MAX_LINEAR_POIS = 32 };

/* The POIs project to z, which is `slope` times the centred prediction plus unit noise. */
typedef struct {
    size_t poi_count;
    uint32_t pois[LG_MAX_LINEAR_POIS];
    double means[LG_MAX_LINEAR_POIS], weights[LG_MAX_LINEAR_POIS];
    double prediction_mean, slope;
} lg_linear_subkey;

typedef struct lg_linear_scores {
    lg_score_source base;
    lg_context *context;
    lg_batch_source *source;
    lg_predictions predictions;
    lg_prediction_batch batch;
    lg_subkey_result *subkeys; /* only `index` and `correct_candidate` */
    uint16_t correct[LG_MAX_SUBKEYS];
    lg_linear_subkey *models;
    lg_template_info info;
    lg_span columns; /* that cover all POIs */
    size_t block_first_row, measured_count;
    lg_buffer block;
    double *rows; /* one per worker */
    lg_matrix traces;
    double score_sums[LG_MAX_SUBKEYS];
} lg_linear_scores;

/* Trains on the first profiling_count traces, under one key, and scores the rest. */
lg_status lg_linear_scores_create(lg_context *context, lg_batch_source *source,
                                  const lg_attack_params *params, lg_linear_scores **scores,
                                  lg_error *error);
void lg_linear_scores_destroy(lg_linear_scores *scores);
LG_DEFINE_SCOPED(lg_linear_scores)
