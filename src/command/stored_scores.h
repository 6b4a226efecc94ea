/* Scores from files or arrays: --scores as they stand, or --predictions mapped to candidates. */
#pragma once

#include "command/job.h"
#include "leakgauge/attack.h"
#include "rank/score_source.h"

/* Destroy `*scores` even on failure. */
lg_status lg_open_stored_scores(const lg_job *job, lg_context *context, lg_score_source **scores,
                                lg_error *error);

/* attack --predictions, for which the key is optional. */
lg_status lg_attack_predictions(const lg_job *job, lg_context *context, lg_attack_result **result,
                                lg_error *error);

/* Call after the last read: fails if a file was truncated meanwhile. */
lg_status lg_check_stored_scores(const lg_score_source *scores, lg_error *error);
