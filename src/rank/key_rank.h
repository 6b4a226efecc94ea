/* The rank of a key among all keys, whose scores are the sums of their subkeys' scores. */
#pragma once

#include "leakgauge/rank.h"
#include "util/context.h"

/* Key counts must fit a double. */
lg_status lg_check_key_space(size_t subkey_count, size_t candidate_count, lg_error *error);

/* lg_compute_key_rank for scores known to be valid, whose rows lie `stride` apart. Stays on the
 * calling thread, and gives up narrowing after about `max_cost` multiplications. */
lg_status lg_compute_rank_within_cost(const lg_context *context, lg_score_table table,
                                      size_t stride, double accuracy, double max_cost,
                                      lg_rank *rank);
