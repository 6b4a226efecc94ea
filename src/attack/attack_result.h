/* The steps that every attack shares, from its scores to its result. */
#pragma once

#include "model/key_evidence.h"

LG_DEFINE_SCOPED(lg_attack_result)
LG_DEFINE_SCOPED(lg_template_ge_result)

/* Over all subkeys of an attack, noise makes one significant at most this often. */
#define LG_ATTACK_ALPHA 0.01

#define LG_CIPHERTEXT_MISMATCH_REASON                                                              \
    "the ciphertexts are not the cipher's encryptions of the plaintexts under the key, so the "    \
    "cipher (AES, unless --cipher names another) or the key is wrong"

#define LG_OVERLAP_WARNING                                                                         \
    "the subkeys of this cipher share key bits, and their rank counts inconsistent combinations "  \
    "too, so it overstates the work of an attacker"

/* Allocates `subkeys` and zeroed `scores`. */
lg_status lg_attack_result_create(const lg_byte_selection *subkeys, size_t candidate_count,
                                  lg_attack_result **result, lg_error *error);
lg_status lg_attack_result_create_for_hypothesis(const lg_hypothesis *hypothesis,
                                                 lg_attack_result **result, lg_error *error);

/* Allocates `history_scores`, unless it has values already. */
lg_status lg_attack_result_allocate_history(lg_attack_result *result, const lg_context *context,
                                            size_t step_count, lg_error *error);

/* Call once the subkeys have their best candidates and p-values. */
void lg_attack_result_mark_significant(lg_attack_result *result);

/* Call last, once `correct_candidate` is set if the result has_correct_subkeys. Computes the ranks,
 * copies the scores to the last history step, and warns of ties and constant inputs. */
lg_status lg_attack_result_compute_ranks(lg_attack_result *result, lg_context *context,
                                         lg_error *error);
