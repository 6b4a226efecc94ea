/* Choosing the stages from the traces alone. No metadata is read, so a test on the result keeps its
 * false positive rate. */
#pragma once

#include "preprocess/pipeline.h"

/* Appends the stages that clearly reduce the variance among the traces of a bounded subset. */
lg_status lg_pipeline_select_stages(lg_pipeline *pipeline, bool allows_centring, lg_error *error);

/* Whether the output's mean trace has more structure than noise, a baseline or one sinusoid has. */
lg_status lg_pipeline_detect_waveform(lg_pipeline *pipeline, bool *has_waveform, lg_error *error);
