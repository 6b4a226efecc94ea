/* Guessing entropy with the options of a `ge` or `evaluate` job. */
#pragma once

#include "command/job.h"
#include "rank/score_source.h"

/* `params` borrows `*trace_counts`, which must be NULL on entry. Release it, even on failure. */
lg_status lg_job_get_ge_params(const lg_job *job, lg_ge_params *params, uint64_t **trace_counts,
                               lg_error *error);

/* Estimates the curve and serializes it into `result`. */
lg_status lg_run_ge_on_scores(const lg_job *job, lg_context *context, lg_score_source *scores,
                              lg_result *result, lg_error *error);
