/* Guessing entropy and key rank as JSON, arrays and text. */
#pragma once

#include "rank/score_source.h"
#include "result/result.h"

/* Takes over the arrays of `ge`. Keeps a "traces_used" that `result` has already. Unless
 * `lists_all_points`, the text table shows a subset of a long curve. */
lg_status lg_serialize_ge_result(lg_ge_result *ge, bool lists_all_points, lg_result *result,
                                 lg_error *error);

/* `accuracy` is the requested distance between the bounds, in bits. */
void lg_serialize_key_rank(lg_rank rank, double log2_key_count, double accuracy, lg_result *result);
