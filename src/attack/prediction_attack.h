/* CPA with the user's predictions, as a matrix product. */
#pragma once

#include "attack/attack_result.h"
#include "attack/predictions.h"

lg_status lg_run_prediction_attack(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, lg_attack_result **result,
                                   lg_error *error);
