/* An evaluation as JSON, arrays and sentences. */
#pragma once

#include "evaluate/evaluate.h"
#include "result/attack_result.h"

/* Takes over the arrays of `evaluation`. Each stage's result is nested under its name. */
lg_status lg_write_evaluation(lg_result *result, lg_evaluation *evaluation, lg_capture *capture,
                              lg_key_disclosure disclosure, lg_error *error);

/* The family of tests, as a result of detect. `evaluation->detection` is not NULL. */
lg_status lg_write_family(lg_result *result, lg_evaluation *evaluation, const lg_capture *capture,
                          lg_error *error);
