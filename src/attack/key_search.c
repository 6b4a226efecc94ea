#include "attack/key_search.h"

#include <math.h>
#include <string.h>

#include "util/warnings.h"

enum { FAST_BUDGET = 1 << 24, SLOW_BUDGET = 1 << 20 };

typedef struct {
    lg_attack_result *result;
    lg_context *context;
    lg_key_trial trial;
    uint8_t subkeys[LG_MAX_ROUND_SUBKEYS];
} search_state;

lg_status lg_resolve_key_size(const lg_attack_params *params, const lg_hypothesis *hypothesis,
                              const lg_source_shape *shape, size_t *key_size, lg_error *error) {
    const lg_cipher *cipher = hypothesis->round.cipher;
    *key_size = 0;
    if (!cipher)
        return params->key_size
                   ? lg_fail(error, LG_BAD_USAGE, "--key-size applies only to a built-in cipher")
                   : LG_OK;
    if (lg_cipher_accepts_key_size(cipher, shape->width[LG_KEY]))
        *key_size = shape->width[LG_KEY];
    if (params->key_size && !lg_cipher_accepts_key_size(cipher, params->key_size))
        return lg_fail(error, LG_BAD_USAGE, "--key-size is %zu bits, and %s has keys of %s bytes",
                       8 * params->key_size, cipher->title,
                       lg_cipher_format_key_sizes(cipher).text);
    if (params->key_size && *key_size && *key_size != params->key_size)
        return lg_fail(error, LG_BAD_INPUT, "--key-size is %zu, but the key has %zu bits",
                       8 * params->key_size, 8 * *key_size);
    *key_size = params->key_size ? params->key_size : *key_size;
    if (*key_size &&
        lg_cipher_find_key_variant(cipher, *key_size)->attack_count <= hypothesis->round.depth)
        return lg_fail(error, LG_BAD_USAGE,
                       "--outer-key is for longer keys: it determines a %zu-bit key of %s already",
                       8 * *key_size, cipher->title);
    return LG_OK;
}

/* Whether this round completes a key of the variant. */
static bool is_testable(const lg_key_variant *variant, const lg_cipher_round *round,
                        size_t key_size) {
    return (!key_size || variant->size == key_size) && variant->attack_count == round->depth + 1;
}

bool lg_requires_inner_round(const lg_hypothesis *hypothesis, size_t key_size) {
    if (!lg_hypothesis_covers_round(hypothesis))
        return false;
    for (const lg_key_variant *variant = hypothesis->round.cipher->key_variants; variant->size;
         variant++)
        if (is_testable(variant, &hypothesis->round, key_size))
            return false;
    return true;
}

/* Without a significant subkey the cipher or target is usually wrong, so a slow search is cut. */
static uint64_t get_default_budget(const lg_attack_result *result, const lg_key_variant *variant) {
    if (result->cipher == lg_get_cipher(0) && !result->depth)
        return result->target == LG_SBOX_IN && !result->significant_count ? SLOW_BUDGET
                                                                          : FAST_BUDGET;
    return SLOW_BUDGET >> variant->free_bit_count >> (result->significant_count ? 0 : 4);
}

static lg_status search_keys(search_state *state, const lg_key_variant *variant,
                             const lg_text_pair *pair, uint64_t budget, lg_error *error) {
    lg_attack_result *result = state->result;
    const lg_cipher *cipher = result->cipher;
    if (result->verification == LG_VERIFIED)
        return LG_OK;
    state->trial.key_size = variant->size;
    state->trial.pair = *pair;
    lg_key_test test =
        cipher->select_key_test
            ? cipher->select_key_test(&state->trial, lg_context_get_cpu_level(state->context))
            : NULL;
    if (budget == LG_DEFAULT_BUDGET)
        budget = get_default_budget(result, variant);
    test = test ? test : lg_test_candidates;
    lg_enumeration enumeration = {.tested_count = 1};
    memcpy(enumeration.subkeys, state->subkeys, result->subkey_count);
    lg_score_table table = {result->scores.values, result->subkey_count, result->candidate_count};
    if (budget > 1)
        LG_TRY(lg_enumerate_keys(state->context, table, budget, test, &state->trial, &enumeration,
                                 error));
    else
        enumeration.is_found = test(&state->trial, enumeration.subkeys, 1) == 0;
    result->tested_key_count = enumeration.tested_count;
    result->verification = enumeration.is_found ? LG_VERIFIED : LG_REFUTED;
    if (!enumeration.is_found)
        return LG_OK;
    for (size_t i = 0; i < result->subkey_count; i++)
        result->subkeys[i].selected_candidate = enumeration.subkeys[i];
    result->key_size = variant->size;
    lg_complete_key(&state->trial, enumeration.subkeys, result->key);
    return LG_OK;
}

/* Whether the supplied key is the one that encrypts, and ranks beyond the reach of `budget`. */
static lg_status check_key_reach(const search_state *state, const lg_key_evidence *evidence,
                                 uint64_t budget, bool *is_beyond, lg_error *error) {
    const lg_attack_result *result = state->result;
    uint8_t key[LG_MAX_KEY_LENGTH];
    lg_key_trial trial = state->trial;
    trial.pair = evidence->pairs[0];
    if (result->verification == LG_VERIFIED || !evidence->has_correct_subkeys ||
        result->cipher->disjoint_subkeys ||
        !lg_complete_key(&trial, evidence->correct_subkeys, key))
        return LG_OK;
    uint16_t correct[LG_MAX_ROUND_SUBKEYS];
    for (size_t i = 0; i < result->subkey_count; i++)
        correct[i] = evidence->correct_subkeys[i];
    lg_score_table table = {result->scores.values, result->subkey_count, result->candidate_count,
                            correct};
    lg_rank rank;
    LG_TRY(lg_compute_key_rank(state->context, table, 4, &rank, error));
    *is_beyond = rank.log2_low > log2((double)budget) + 4; /* the order within a band is free */
    return LG_OK;
}

static lg_status find_key(lg_attack_result *result, lg_context *context,
                          const lg_hypothesis *hypothesis, const lg_key_evidence *evidence,
                          size_t key_size, uint64_t budget, lg_error *error) {
    const lg_cipher_round *round = &hypothesis->round;
    search_state state = {result, context, {round}};
    for (size_t i = 0; i < result->subkey_count; i++)
        state.subkeys[i] = (uint8_t)result->subkeys[i].best_candidate;
    const lg_key_variant *variants[LG_COUNT(round->cipher->key_variants)];
    size_t count = 0;
    bool has_longer_variant = false;
    for (const lg_key_variant *variant = round->cipher->key_variants; variant->size; variant++) {
        if (is_testable(variant, round, key_size))
            variants[count++] = variant;
        has_longer_variant |= !key_size && variant->attack_count > round->depth + 1;
    }
    if (count == 0) {
        result->needs_inner_round = key_size || result->significant_count;
        return LG_OK;
    }
    result->key_size = variants[count - 1]->size;
    round->cipher->derive_key(round, state.subkeys, result->key_size, 0, result->key);
    for (size_t i = 0; i < evidence->pair_count * count; i++)
        LG_TRY(search_keys(&state, variants[i % count], &evidence->pairs[i / count], 1, error));
    bool is_futile = false;
    if (evidence->pair_count && budget == LG_DEFAULT_BUDGET)
        LG_TRY(check_key_reach(&state, evidence, FAST_BUDGET, &is_futile, error));
    for (size_t i = count; evidence->pair_count && !is_futile && i-- > 0;)
        LG_TRY(search_keys(&state, variants[i], evidence->pairs, budget, error));
    result->needs_inner_round = has_longer_variant && result->verification == LG_REFUTED &&
                                result->significant_count == result->subkey_count;
    return LG_OK;
}

lg_status lg_complete_attack_result(lg_attack_result *result, lg_context *context,
                                    const lg_hypothesis *hypothesis,
                                    const lg_key_evidence *evidence, size_t key_size,
                                    uint64_t budget, lg_error *error) {
    lg_attack_result_mark_significant(result);
    if (lg_hypothesis_covers_round(hypothesis))
        LG_TRY(find_key(result, context, hypothesis, evidence, key_size, budget, error));
    if (result->cipher && result->cipher->disjoint_subkeys && evidence->has_correct_subkeys)
        lg_warnings_add(&result->warnings, LG_OVERLAP_WARNING);
    result->keys_vary = evidence->keys_vary;
    if (evidence->keys_vary)
        lg_warnings_add(&result->warnings,
                        "the key changes from trace to trace: the scores are for the first trace's "
                        "key, and %s",
                        hypothesis->is_xor || result->method == LG_TEMPLATE
                            ? "use the known difference of each other key from it"
                            : "traces with other keys only add noise");
    result->has_correct_subkeys =
        evidence->has_correct_subkeys || result->verification == LG_VERIFIED;
    for (size_t i = 0; i < result->subkey_count; i++) {
        lg_subkey_result *subkey = &result->subkeys[i];
        subkey->correct_candidate = evidence->has_correct_subkeys ? evidence->correct_subkeys[i]
                                                                  : subkey->selected_candidate;
        if (result->verification == LG_VERIFIED &&
            subkey->correct_candidate != subkey->selected_candidate)
            lg_warnings_add(&result->warnings,
                            "the key that was given is not the one that made the ciphertexts");
    }
    return lg_attack_result_compute_ranks(result, context, error);
}
