/* Running the stages of a pipeline. */
#pragma once

#include "preprocess/pipeline.h"

/* Sets the functions of both sources of `pipeline`. */
void lg_pipeline_init_sources(lg_pipeline *pipeline);

/* Passes all rows that the stages before `stage` keep to its `observe_rows`. */
lg_status lg_pipeline_observe_rows(lg_pipeline *pipeline, lg_stage *stage, lg_error *error);

/* Applies stage `index` to the rows of `subset`. `features` has a row for each. */
lg_status lg_pipeline_transform_subset(lg_pipeline *pipeline, size_t index, lg_trace_subset subset,
                                       void *output, float *features, lg_error *error);

size_t lg_find_segment(lg_segment_bounds segments, size_t row);

void lg_pipeline_release_cache(lg_pipeline *pipeline);
