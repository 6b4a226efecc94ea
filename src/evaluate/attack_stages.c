/* The stages that attack the key and estimate its guessing entropy. */
#include "analysis/cipher_identification.h"
#include "attack/key_recovery.h"
#include "attack/target_selection.h"
#include "evaluate/stages.h"
#include "util/array.h"
#include "util/warnings.h"

enum { MAX_ATTACKED_PAIRS = 256 };

/* A stage that the capture does not allow leaves its reason in `refusal`. */
static lg_status tolerate_refusal(lg_evaluator *evaluator, lg_status status,
                                  const lg_error *refusal, lg_error *error) {
    if (status == LG_BAD_INPUT)
        evaluator->stage->status = LG_STAGE_INAPPLICABLE;
    return status == LG_OK || status == LG_BAD_INPUT
               ? LG_OK
               : lg_fail(error, status, "%s", refusal->message);
}

static lg_status check_random_texts(const lg_metadata_plan *plan, lg_error *error) {
    if (plan->is_fixed_vs_random)
        return lg_fail(error, LG_BAD_INPUT,
                       "a fixed-vs-random capture serves detection; record random plaintexts under "
                       "one key to attack");
    if (!lg_plan_has_texts(plan))
        return lg_fail(error, LG_BAD_INPUT,
                       "the capture has labels only; pass --plaintext or --ciphertext");
    return LG_OK;
}

/* A leak of the input can make wrong candidates significant, but not the correct ones. */
static bool shows_key_leak(const lg_attack_result *attack) {
    if (attack->verification == LG_VERIFIED)
        return true;
    size_t recovered_count = 0;
    for (size_t i = 0; i < attack->subkey_count && attack->has_correct_subkeys; i++)
        recovered_count += attack->subkeys[i].is_significant && attack->subkeys[i].is_recovered;
    return attack->has_correct_subkeys ? 2 * recovered_count > attack->subkey_count
                                       : lg_is_attack_decisive(attack);
}

static lg_status run_attack(lg_evaluator *evaluator, lg_source_kind kind, lg_attack_params params,
                            lg_attack_result **attack, lg_error *error) {
    LG_TRY(check_random_texts(&evaluator->plan, error));
    params.profiling_count = params.poi_count = 0; /* these are for the template */
    if (params.method != LG_TEMPLATE)
        params.trained_template = NULL;
    lg_recovery_settings settings = {
        params.pair_count || kind != LG_PREPROCESSED ? NULL : evaluator->cache,
        .has_fixed_key = evaluator->plan.has_fixed_key, .allows_prefix = true};
    LG_TRY(lg_recover_key_with_settings(evaluator->context, evaluator->sources[kind], &params,
                                        settings, attack, error));
    evaluator->result->has_key_leak = shows_key_leak(*attack);
    if ((*attack)->verification == LG_VERIFIED && evaluator->plan.has_fixed_key) {
        lg_capture_set_key(evaluator->capture, (*attack)->key, (*attack)->key_size);
        if (evaluator->params.mask_capture)
            lg_capture_set_key(evaluator->params.mask_capture, (*attack)->key, (*attack)->key_size);
    }
    if (evaluator->result->has_key_leak)
        evaluator->params.attack.cipher = (*attack)->cipher;
    return LG_OK;
}

/* Runs another attack, which replaces the evaluation's if it does better. */
static lg_status try_attack(lg_evaluator *evaluator, lg_source_kind kind, lg_attack_params params,
                            lg_error *error) {
    lg_evaluation *result = evaluator->result;
    bool had_key_leak = result->has_key_leak;
    if (result->attack && result->attack->verification == LG_VERIFIED)
        return LG_OK;
    LG_SCOPED(lg_attack_result) attack = NULL;
    LG_TRY(run_attack(evaluator, kind, params, &attack, error));
    bool is_better = !result->attack || attack->verification == LG_VERIFIED ||
                     (result->has_key_leak && !had_key_leak) ||
                     attack->significant_count > result->attack->significant_count;
    result->has_key_leak |= had_key_leak;
    if (!is_better)
        return LG_OK;
    lg_attack_result_destroy(result->attack);
    result->attack = LG_TAKE(attack);
    result->is_attack_on_pairs = params.pair_count > 0;
    evaluator->attacked_source = kind;
    return LG_OK;
}

static lg_source_kind get_template_source(const lg_evaluator *evaluator) {
    return evaluator->params.is_template_for_raw_traces && evaluator->sources[LG_RAW]
               ? LG_RAW
               : LG_PREPROCESSED;
}

static lg_status run_first_order_attacks(lg_evaluator *evaluator, lg_error *error) {
    LG_TRY(try_attack(evaluator, LG_PREPROCESSED, evaluator->params.attack, error));
    /* Preprocessing is chosen without the texts, so it can harm an attack. */
    if (evaluator->sources[LG_RAW])
        LG_TRY(try_attack(evaluator, LG_RAW, evaluator->params.attack, error));
    if (evaluator->attacked_source == LG_RAW)
        lg_warnings_add(&evaluator->result->warnings, "the attack and the guessing entropy use the "
                                                      "raw traces, on which the attack did better");
    lg_attack_params params = evaluator->params.attack;
    params.method = LG_TEMPLATE;
    return params.trained_template
               ? try_attack(evaluator, get_template_source(evaluator), params, error)
               : LG_OK;
}

lg_status lg_run_attack_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_error *refusal = &evaluator->result->attack_refusal;
    return tolerate_refusal(evaluator, run_first_order_attacks(evaluator, refusal), refusal, error);
}

/* The most significant distinct pairs. Returns their number. */
static size_t list_pairs(const lg_pair_search_result *search,
                         lg_sample_pair pairs[MAX_ATTACKED_PAIRS]) {
    size_t count = 0;
    for (const lg_pair_leak *leak = search->leaks;
         leak < search->leaks + search->leak_count && count < MAX_ATTACKED_PAIRS; leak++) {
        size_t known = 0;
        while (known < count &&
               (pairs[known].first != leak->first || pairs[known].second != leak->second))
            known++;
        if (known == count)
            pairs[count++] = (lg_sample_pair){leak->first, leak->second};
    }
    return count;
}

static size_t count_significant_subkeys(const lg_attack_result *attack) {
    return attack ? attack->significant_count : 0;
}

lg_status lg_run_pair_attack_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    lg_sample_pair pairs[MAX_ATTACKED_PAIRS];
    lg_attack_params params = evaluator->params.attack;
    params.pairs = pairs;
    params.pair_count = result->pairs ? list_pairs(result->pairs, pairs) : 0;
    lg_error refusal;
    lg_status status =
        params.pair_count ? try_attack(evaluator, LG_PREPROCESSED, params, &refusal) : LG_BAD_INPUT;
    return tolerate_refusal(evaluator, status, &refusal, error);
}

/* If both shares leak, so does their pair, whether or not the search of pairs has covered it. */
static lg_status analyze_shares(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    if (!evaluator->params.mask_capture || !lg_evaluator_has_key(evaluator))
        return lg_fail(error, LG_BAD_INPUT, "the shares need masks and a key");
    lg_attack_params params = evaluator->params.attack;
    LG_TRY(lg_analyze_shares(evaluator->context,
                             lg_capture_get_source(evaluator->params.mask_capture), &params,
                             &result->shares, error));
    params.target = result->shares->target.target;
    params.pairs = result->shares->pairs;
    params.pair_count = result->shares->pair_count;
    bool is_gated = evaluator->params.detect.gate_order != 1;
    evaluator->stage->has_leak = params.pair_count && is_gated;
    result->has_ungated_leak |= params.pair_count && !is_gated;
    for (size_t i = 0; i < 2 * params.pair_count && is_gated; i++)
        LG_TRY(lg_index_list_append(&evaluator->extra_leaking_samples,
                                    i % 2 ? params.pairs[i / 2].second : params.pairs[i / 2].first,
                                    error));
    return params.pair_count ? try_attack(evaluator, LG_PREPROCESSED, params, error) : LG_OK;
}

lg_status lg_run_share_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_error refusal;
    return tolerate_refusal(evaluator, analyze_shares(evaluator, &refusal), &refusal, error);
}

static lg_status estimate_ge(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    const lg_attack_result *attack = result->attack;
    LG_TRY(check_random_texts(&evaluator->plan, error));
    if (!lg_evaluator_has_key(evaluator))
        return lg_fail(error, LG_BAD_INPUT,
                       "it needs the key, which the attack did not find and confirm; pass --key");
    size_t attackable_count = 0;
    for (size_t i = 0; attack && i < attack->subkey_count; i++)
        attackable_count += attack->subkeys[i].is_attackable;
    if (attack && !attackable_count)
        return lg_fail(error, LG_BAD_INPUT,
                       "the texts never vary, so no guess can be told from another");
    lg_attack_params params = evaluator->params.attack;
    lg_batch_source *source = evaluator->sources[evaluator->attacked_source];
    bool is_mismatch = false;
    LG_TRY(lg_check_ciphertexts(source, params.cipher, &is_mismatch, error));
    if (is_mismatch)
        return lg_fail(error, LG_BAD_INPUT, LG_CIPHERTEXT_MISMATCH_REASON);
    lg_sample_pair pairs[MAX_ATTACKED_PAIRS];
    if (params.trained_template) {
        source = evaluator->sources[get_template_source(evaluator)];
    } else if (result->shares && result->shares->subkey_count &&
               (result->is_attack_on_pairs || !count_significant_subkeys(attack))) {
        source = lg_capture_get_source(evaluator->params.mask_capture);
        params.labels_are_masks = true;
    } else if (attack && (count_significant_subkeys(attack) >= 2 || result->has_key_leak ||
                          result->is_attack_on_pairs)) {
        params.target = attack->target;
        params.pairs = pairs;
        params.pair_count = result->is_attack_on_pairs ? list_pairs(result->pairs, pairs) : 0;
    } else if (result->strongest_target != LG_NO_TARGET) {
        params.target = result->strongest_target;
    }
    return lg_estimate_template_ge(evaluator->context, source, &params, &evaluator->params.ge,
                                   &result->ge, error);
}

lg_status lg_run_ge_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_error *refusal = &evaluator->result->ge_refusal;
    return tolerate_refusal(evaluator, estimate_ge(evaluator, refusal), refusal, error);
}
