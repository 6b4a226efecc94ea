/* A list of fitted stages over a batch source, which is a batch source itself. */
#pragma once

#include "batch/row_mask.h"
#include "preprocess/stage.h"
#include "util/archive.h"

enum { LG_MAX_STAGES = 16 };

/* The row after the last of each segment of the input; the last may be LG_UNKNOWN. */
typedef struct {
    const size_t *ends;
    size_t count;
} lg_segment_bounds;

/* The traces that stages are fitted to: runs of rows, spread evenly from the first trace on. */
typedef struct {
    lg_matrix traces;
    uint32_t *segments;
} lg_trace_subset;

typedef struct lg_pipeline {
    lg_batch_source output;
    lg_batch_source feature_source; /* all rows of `input`; its columns are the stages' features */
    lg_batch_source *input;
    lg_context *context;
    lg_segment_bounds segments;
    bool keeps_doubles; /* see lg_stage */
    lg_stage stages[LG_MAX_STAGES];
    void *scratch[LG_MAX_STAGES]; /* [worker][scratch_bytes] */
    size_t stage_count, feature_count, worker_count;

    lg_trace_subset subsets[LG_MAX_STAGES + 1]; /* the input of each stage, once it was needed */
    size_t measured_stage_count;                /* the stages whose features are known */
    float *features[LG_MAX_STAGES];             /* [input row][feature of the stage] */
    lg_row_mask rejected_rows;
    void *cached_output; /* all input rows after all stages, or NULL */
    size_t cached_bytes;
} lg_pipeline;

/* Borrows `context`, `input` and `segments.ends`. */
lg_status lg_pipeline_create(lg_context *context, lg_batch_source *input,
                             lg_segment_bounds segments, lg_pipeline **pipeline, lg_error *error);
void lg_pipeline_destroy(lg_pipeline *pipeline);
LG_DEFINE_SCOPED(lg_pipeline)

/* Configures a stage and fits it to the output of the earlier ones. */
lg_status lg_pipeline_append_stage(lg_pipeline *pipeline, lg_stage_spec spec, lg_error *error);
void lg_pipeline_remove_last_stage(lg_pipeline *pipeline);

/* Saves the fitted stages, or appends saved ones to an empty pipeline. */
lg_status lg_pipeline_transfer_stages(lg_pipeline *pipeline, lg_archive *archive, lg_error *error);

/* The subset after the first `stage_count` stages, without the rows that they reject. */
lg_status lg_pipeline_get_subset(lg_pipeline *pipeline, size_t stage_count, lg_trace_subset *subset,
                                 lg_error *error);

/* Computes the features and the rejected rows, in one pass if any stage so far lacks them. With
 * `is_final`, no stage may follow, and the output of costly stages is cached. */
lg_status lg_pipeline_measure_features(lg_pipeline *pipeline, bool is_final, lg_error *error);

/* Writes all rows of the input, after all stages, as packed rows. Needs a stage that changes them.
 */
lg_status lg_pipeline_transform_all_rows(lg_pipeline *pipeline, void *output, lg_error *error);

/* Copies the trace count and the metadata widths of `input`, which a pass may have changed. */
void lg_pipeline_update_shapes(lg_pipeline *pipeline);

/* Without stages this is `input` itself. Call lg_pipeline_measure_features first. */
static inline lg_batch_source *lg_pipeline_get_output(lg_pipeline *pipeline) {
    return pipeline->stage_count ? &pipeline->output : pipeline->input;
}

bool lg_pipeline_has_stage(const lg_pipeline *pipeline, const lg_stage_ops *ops);

/* The stage that a column of `feature_source` comes from; NULL past the last. */
const lg_stage *lg_pipeline_find_feature(const lg_pipeline *pipeline, size_t column);
