#include "attack/attack_result.h"

#include <math.h>
#include <string.h>

#include "analysis/analyzer.h"
#include "model/template.h"
#include "util/array.h"
#include "util/warnings.h"

lg_status lg_attack_result_create(const lg_byte_selection *subkeys, size_t candidate_count,
                                  lg_attack_result **result, lg_error *error) {
    LG_SCOPED(lg_attack_result) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->target = LG_NO_TARGET;
    created->subkey_count = subkeys->count;
    created->candidate_count = candidate_count;
    LG_TRY(LG_NEW(created->subkeys, subkeys->count, error));
    for (size_t i = 0; i < subkeys->count; i++)
        created->subkeys[i] = (lg_subkey_result){subkeys->index[i], .is_attackable = true,
                                                 .sample = SIZE_MAX, .second_sample = SIZE_MAX};
    LG_TRY(
        lg_array_allocate(&created->scores, (size_t[4]){subkeys->count, candidate_count}, error));
    *result = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_attack_result_create_for_hypothesis(const lg_hypothesis *hypothesis,
                                                 lg_attack_result **result, lg_error *error) {
    LG_TRY(
        lg_attack_result_create(&hypothesis->subkeys, hypothesis->candidate_count, result, error));
    (*result)->cipher = hypothesis->round.cipher;
    (*result)->target = hypothesis->round.target;
    (*result)->depth = hypothesis->round.depth;
    (*result)->target_name = lg_hypothesis_get_name(hypothesis);
    return LG_OK;
}

void lg_attack_result_destroy(lg_attack_result *result) {
    while (result) {
        lg_array *arrays[] = {&result->scores,
                              &result->history_scores,
                              &result->statistic,
                              &result->leader,
                              &result->envelope,
                              &result->correct_statistic,
                              &result->candidate_statistic,
                              &result->pairs};
        for (size_t i = 0; i < LG_COUNT(arrays); i++)
            lg_array_clear(arrays[i]);
        if (result->template_info)
            lg_template_info_clear(result->template_info);
        lg_release(result->template_info);
        lg_release(result->subkeys);
        lg_release(result->history);
        lg_trace_summary_clear(&result->traces);
        lg_warnings_clear(&result->warnings);
        lg_attack_result *inner = result->inner;
        lg_release(result);
        result = inner;
    }
}

lg_status lg_attack_result_allocate_history(lg_attack_result *result, const lg_context *context,
                                            size_t step_count, lg_error *error) {
    const size_t shape[4] = {step_count, result->subkey_count, result->candidate_count};
    size_t max_count =
        lg_max(32, lg_context_get_memory_limit(context) / 4 / sizeof(double) / shape[1] / shape[2]);
    if (step_count > max_count)
        return lg_fail(error, LG_NO_MEMORY,
                       "--every makes %zu tables of scores, and --memory has room for %zu",
                       step_count, max_count);
    return lg_array_allocate(&result->history_scores, shape, error);
}

void lg_attack_result_mark_significant(lg_attack_result *result) {
    double threshold = log10(LG_ATTACK_ALPHA / (double)result->subkey_count);
    result->significant_count = 0;
    for (size_t i = 0; i < result->subkey_count; i++) {
        lg_subkey_result *subkey = &result->subkeys[i];
        subkey->selected_candidate = subkey->best_candidate;
        subkey->is_significant = subkey->is_attackable && subkey->log10_p < threshold;
        result->significant_count += subkey->is_significant;
    }
}

/* From 1, with ties counting half. */
static double compute_candidate_rank(const double *scores, size_t count, size_t candidate) {
    double rank = 0.5;
    for (size_t i = 0; i < count; i++)
        rank += scores[i] > scores[candidate] ? 1 : scores[i] == scores[candidate] ? 0.5 : 0;
    return rank;
}

static lg_status compute_step(const lg_attack_result *result, lg_context *context,
                              const double *scores, lg_attack_step *step, lg_error *error) {
    uint16_t correct[LG_MAX_SUBKEYS];
    size_t count = result->candidate_count;
    for (size_t i = 0; i < result->subkey_count; i++) {
        correct[i] = (uint16_t)result->subkeys[i].correct_candidate;
        step->correct_count += compute_candidate_rank(scores + i * count, count, correct[i]) == 1;
    }
    return lg_compute_key_rank(context,
                               (lg_score_table){scores, result->subkey_count, count, correct}, 1,
                               &step->rank, error);
}

static lg_status add_subkey_warning(lg_attack_result *result, bool for_ties, const char *problem,
                                    lg_error *error) {
    size_t items[LG_MAX_SUBKEYS];
    lg_index_list indices = {items, 0};
    for (size_t i = 0; i < result->subkey_count; i++) {
        const lg_subkey_result *subkey = &result->subkeys[i];
        const double *scores = result->scores.values + i * result->candidate_count;
        if (for_ties
                ? subkey->is_attackable && compute_candidate_rank(scores, result->candidate_count,
                                                                  subkey->best_candidate) > 1
                : !subkey->is_attackable)
            items[indices.count++] = subkey->index;
    }
    if (indices.count == 0)
        return LG_OK;
    LG_OWNED char *ranges = lg_index_list_format(indices, 16);
    if (!ranges)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_warnings_add(&result->warnings, "%s%s %s %s",
                    result->cipher ? result->cipher->subkey_noun : "byte",
                    indices.count > 1 ? "s" : "", ranges, problem);
    return LG_OK;
}

lg_status lg_attack_result_compute_ranks(lg_attack_result *result, lg_context *context,
                                         lg_error *error) {
    LG_TRY(add_subkey_warning(result, false, "cannot be attacked: the input never varies", error));
    LG_TRY(add_subkey_warning(
        result, true, "had a tie for the best guess, which this target and model cannot break",
        error));
    size_t size = result->subkey_count * result->candidate_count;
    size_t step_count = result->history_scores.values ? result->history_scores.shape[0] : 0;
    if (step_count)
        memcpy(result->history_scores.values + (step_count - 1) * size, result->scores.values,
               size * sizeof(double));
    if (!result->has_correct_subkeys)
        return LG_OK;
    LG_TRY(compute_step(result, context, result->scores.values, &result->total, error));
    bool is_confirmed =
        result->verification == LG_VERIFIED || result->total.correct_count == result->subkey_count;
    for (size_t i = 0; i < result->subkey_count; i++) {
        lg_subkey_result *subkey = &result->subkeys[i];
        subkey->rank = compute_candidate_rank(result->scores.values + i * result->candidate_count,
                                              result->candidate_count, subkey->correct_candidate);
        subkey->is_recovered = subkey->selected_candidate == subkey->correct_candidate &&
                               (is_confirmed || subkey->is_significant);
    }
    if (step_count)
        LG_TRY(LG_NEW(result->history, step_count, error));
    for (size_t step = 0; step < step_count; step++)
        LG_TRY(compute_step(result, context, result->history_scores.values + step * size,
                            &result->history[step], error));
    return LG_OK;
}
