/* Runs an attack on each default target, and on each round that a long key needs. */
#include "attack/key_recovery.h"

#include <string.h>

#include "attack/prediction_attack.h"
#include "attack/product_source.h"
#include "attack/score_attack.h"
#include "attack/target_selection.h"
#include "attack/unprofiled.h"
#include "util/warnings.h"

enum { MIN_PREFIX_ROWS = 4096, PREFIX_DIVISOR = 8, MIN_PREFIX_SAMPLES = 1024 };

typedef struct {
    lg_context *context;
    lg_batch_source *source;
    lg_recovery_settings settings;
    size_t row_count; /* 0: all */
    bool omits_history;
} recovery_state;

static lg_status attack_round(const recovery_state *state, const lg_attack_params *params,
                              lg_attack_result **result, lg_error *error) {
    if (params->method == LG_TEMPLATE)
        return lg_run_template_attack(state->context, state->source, params, result, error);
    lg_analyzer settings = lg_get_single_run_settings(state->context, state->source);
    settings.method = &lg_attack_analyzer_method;
    settings.history_step = params->history_interval;
    settings.cache = state->settings.cache;
    lg_attack_analyzer_params method_params = {
        params, {1, {{params->cipher, params->target}}}, state->settings.has_fixed_key};
    LG_SCOPED(lg_analyzer) analyzer = NULL;
    LG_TRY(lg_analyzer_create(&settings, &method_params, &analyzer, error));
    if (state->omits_history)
        analyzer->default_checkpoint_count = 0;
    if (state->row_count)
        analyzer->rows.count = state->row_count;
    LG_TRY(lg_run_analyzers(&analyzer, 1, state->context, state->source,
                            state->settings.is_last_pass, error));
    return lg_compute_attack_result(analyzer, state->context, state->source, result, error);
}

/* A long key needs further round keys, each attacked with the outer ones taken as known. */
// NOLINTNEXTLINE(misc-no-recursion): one level per round key
static lg_status attack_rounds(const recovery_state *state, const lg_attack_params *params,
                               lg_attack_result **result, lg_error *error) {
    LG_TRY(attack_round(state, params, result, error));
    lg_attack_result *outer = *result;
    if (!outer->needs_inner_round || params->trained_template)
        return LG_OK;
    lg_attack_params inner_params = *params;
    inner_params.cipher = outer->cipher;
    inner_params.target = outer->target;
    for (size_t i = 0; i < outer->subkey_count; i++)
        inner_params.outer_key[inner_params.outer_key_size++] =
            (uint8_t)outer->subkeys[i].best_candidate;
    LG_SCOPED(lg_attack_result) inner = NULL;
    lg_status status = attack_rounds(state, &inner_params, &inner, error);
    /* If this round yields a key, a longer one is only a conjecture, and a pipe may be consumed. */
    if (outer->key_size && status != LG_INTERRUPTED &&
        (status != LG_OK || inner->verification != LG_VERIFIED)) {
        outer->needs_inner_round = status != LG_OK;
        return LG_OK;
    }
    LG_TRY(status);
    memcpy(outer->key, inner->key, sizeof outer->key);
    outer->key_size = inner->key_size;
    outer->verification = inner->verification;
    outer->tested_key_count = inner->tested_key_count;
    outer->inner = LG_TAKE(inner);
    return LG_OK;
}

/* A distance costs eight times as much as a value, per trace and per history step. So a first
 * attempt has fewer traces, or no history. */
static lg_status attack_target(recovery_state state, const lg_attack_params *params,
                               lg_attack_result **result, lg_error *error) {
    const lg_source_shape *shape = &state.source->shape;
    if (!state.settings.allows_prefix || params->target == LG_NO_TARGET ||
        !lg_target_is_distance(params->target) || shape->samples < MIN_PREFIX_SAMPLES)
        return attack_rounds(&state, params, result, error);
    recovery_state trial = state;
    if (shape->width[LG_PLAINTEXT] && shape->width[LG_CIPHERTEXT] &&
        shape->traces / PREFIX_DIVISOR >= MIN_PREFIX_ROWS)
        trial.row_count = shape->traces / PREFIX_DIVISOR;
    else
        trial.omits_history = true;
    LG_TRY(attack_rounds(&trial, params, result, error));
    if (trial.row_count ? (*result)->verification == LG_VERIFIED
                        : !shape->width[LG_KEY] || !lg_is_attack_decisive(*result))
        return LG_OK;
    lg_attack_result_destroy(LG_TAKE(*result));
    return attack_rounds(&state, params, result, error);
}

static lg_status attack_targets(recovery_state state, const lg_attack_params *params,
                                lg_attack_result **result, lg_error *error) {
    if (lg_uses_predictions(params))
        return (params->method == LG_TEMPLATE
                    ? lg_run_linear_template_attack
                    : lg_run_prediction_attack)(state.context, state.source, params, result, error);
    if (params->method == LG_TEMPLATE) /* training selects the target */
        return attack_rounds(&state, params, result, error);
    lg_target_list targets = lg_list_default_targets(params, &state.source->shape);
    state.settings.is_last_pass &= targets.count == 1;
    for (size_t i = 0; i < targets.count; i++) {
        /* Significant subkeys that yield no key may belong to a related cipher. */
        if (*result && lg_is_attack_decisive(*result) &&
            ((*result)->verification != LG_REFUTED || (*result)->target != targets.items[i].target))
            continue;
        lg_attack_params target_params = *params;
        target_params.cipher = targets.items[i].cipher;
        target_params.target = targets.items[i].target;
        LG_SCOPED(lg_attack_result) attempt = NULL;
        lg_status status = attack_target(state, &target_params, &attempt, error);
        if (status == LG_BAD_USAGE && i > 0)
            continue; /* such as a --key-size of another cipher */
        LG_TRY(status);
        lg_keep_better_result(result, LG_TAKE(attempt));
    }
    return LG_OK;
}

static lg_status list_all_pairs(const lg_source_shape *shape, lg_sample_pair **pairs, size_t *count,
                                lg_error *error) {
    if (shape->samples > LG_MAX_PAIRED_SAMPLES)
        return lg_fail(error, LG_BAD_USAGE,
                       "cpa2 takes every pair of samples, and %zu samples are too many; pass "
                       "--pairs, or choose a --window of at most %d",
                       shape->samples, LG_MAX_PAIRED_SAMPLES);
    LG_TRY(LG_NEW(*pairs, shape->samples * (shape->samples + 1) / 2, error));
    for (size_t x = 0; x < shape->samples; x++)
        for (size_t y = x; y < shape->samples; y++)
            (*pairs)[(*count)++] = (lg_sample_pair){lg_get_sample_position(shape, x),
                                                    lg_get_sample_position(shape, y)};
    return LG_OK;
}

lg_status lg_recover_key_with_settings(lg_context *context, lg_batch_source *source,
                                       const lg_attack_params *params,
                                       lg_recovery_settings settings, lg_attack_result **result,
                                       lg_error *error) {
    lg_attack_params resolved;
    LG_TRY(lg_resolve_attack_params(source, params, &resolved, error));
    LG_SCOPED(lg_random_group) group = NULL;
    LG_SCOPED_WARNINGS warnings = {0};
    LG_TRY(lg_select_attack_set(&source, &resolved, &group, &warnings, error));
    settings.cache = group ? NULL : settings.cache;
    LG_OWNED lg_sample_pair *all_pairs = NULL;
    if (resolved.method == LG_CPA2 && !resolved.pair_count && lg_uses_predictions(params)) {
        LG_TRY(list_all_pairs(&source->shape, &all_pairs, &resolved.pair_count, error));
        resolved.pairs = all_pairs;
    }
    LG_SCOPED(lg_product_source) products = NULL;
    if (resolved.pair_count) {
        LG_TRY(lg_product_source_create(context, source, resolved.pairs, resolved.pair_count,
                                        &products, error));
        source = &products->base;
        settings.cache = NULL;
        resolved.pair_count = 0;
        resolved.method = resolved.method == LG_CPA2 ? LG_CPA : resolved.method;
    }
    LG_SCOPED(lg_attack_result) best = NULL;
    LG_TRY(attack_targets((recovery_state){context, source, settings}, &resolved, &best, error));
    for (lg_attack_result *round = best; products && round; round = round->inner)
        LG_TRY(lg_product_source_map_result(products, round, error));
    lg_warnings_merge(&best->warnings, &warnings);
    *result = LG_TAKE(best);
    return LG_OK;
}

lg_status lg_recover_key(lg_context *context, lg_batch_source *source,
                         const lg_attack_params *params, lg_attack_result **result,
                         lg_error *error) {
    return lg_recover_key_with_settings(context, source, params, (lg_recovery_settings){0}, result,
                                        error);
}
