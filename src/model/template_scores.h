/* The scores of a source's traces, under a template that none of them trained. */
#pragma once

#include "model/template_transfer.h"
#include "rank/score_source.h"

typedef struct lg_template_scores {
    lg_score_source base; /* blocks have no correct subkeys unless reader.needs_correct */
    lg_template *model;   /* its `info` and `warnings` are updated as blocks are read */
    lg_poi_reader reader;
    size_t first_row; /* of the source */
    bool rejects_profiling_traces;
    bool is_matched[LG_MAX_FINGERPRINTS];
    uint8_t classes[LG_VALUES];
    lg_span block_rows; /* within the reader's rows */
    lg_buffer block;
    size_t measured_count; /* rows that `score_sums` covers */
    double score_sums[LG_MAX_SUBKEYS];
} lg_template_scores;

/* Applies params->trained_template to all traces, or else trains on the first profiling_count and
 * scores the rest. Borrows `context`, `source` and the trained template. */
lg_status lg_template_scores_create(lg_context *context, lg_batch_source *source,
                                    const lg_attack_params *params, lg_template_scores **scores,
                                    lg_error *error);
void lg_template_scores_destroy(lg_template_scores *scores);
LG_DEFINE_SCOPED(lg_template_scores)
