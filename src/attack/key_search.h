/* From the scores of an attack to a verified key. */
#pragma once

#include "attack/attack_result.h"

/* The key size in bytes, from `params` or the source's key; 0 if neither gives it. */
lg_status lg_resolve_key_size(const lg_attack_params *params, const lg_hypothesis *hypothesis,
                              const lg_source_shape *shape, size_t *key_size, lg_error *error);

/* Whether a key of `key_size` bytes (0: of any size) needs a round beyond this hypothesis. */
bool lg_requires_inner_round(const lg_hypothesis *hypothesis, size_t key_size);

/* Call once the subkeys of `result` have their best candidates and p-values. Enumerates at most
 * `budget` keys, and completes the result. */
lg_status lg_complete_attack_result(lg_attack_result *result, lg_context *context,
                                    const lg_hypothesis *hypothesis,
                                    const lg_key_evidence *evidence, size_t key_size,
                                    uint64_t budget, lg_error *error);
