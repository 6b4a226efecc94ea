/* Profiled attacks: sums of the scores of all traces, from a template or a network. */
#pragma once

#include "attack/key_search.h"
#include "rank/score_source.h"

lg_status lg_run_template_attack(lg_context *context, lg_batch_source *source,
                                 const lg_attack_params *params, lg_attack_result **result,
                                 lg_error *error);

/* `scores` has float64 log-likelihoods, up to a constant for each trace and subkey. */
lg_status lg_run_score_attack(lg_context *context, lg_score_source *scores,
                              const lg_hypothesis *hypothesis, const lg_key_evidence *evidence,
                              const lg_attack_params *params, lg_attack_result **result,
                              lg_error *error);

/* For lg_uses_predictions. */
lg_status lg_run_linear_template_attack(lg_context *context, lg_batch_source *source,
                                        const lg_attack_params *params, lg_attack_result **result,
                                        lg_error *error);
