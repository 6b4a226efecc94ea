/* Serializes the perceived information of predictions. */
#pragma once

#include "model/information.h"
#include "result/result.h"

/* `difference` to a baseline may be NULL. */
void lg_serialize_score_information(const lg_score_information *information,
                                    const lg_score_information *difference, size_t subkey_count,
                                    double success_rate, lg_result *result);
