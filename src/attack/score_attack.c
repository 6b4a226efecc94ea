#include "attack/score_attack.h"

#include <math.h>
#include <string.h>

#include "attack/linear_template.h"
#include "model/template_scores.h"
#include "util/array.h"
#include "util/warnings.h"

enum { DEFAULT_STEP_COUNT = 18, SCORES_PER_BLOCK = 1 << 19 };

/* Bounds the influence of one trace, as for templates. */
static const double MIN_SCORE = -500;

typedef struct {
    lg_context *context;
    lg_score_source *scores;
    const lg_key_evidence *evidence; /* complete for the rows that were read */
    lg_attack_result *result;
    lg_score_block block;
    _Atomic bool has_invalid_score;
} sum_state;

/* To ratios against the mean likelihood of the candidates. */
static bool normalise_scores(const double *scores, size_t count, float *ratios) {
    double maximum = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++)
        maximum = scores[i] > maximum ? scores[i] : maximum;
    for (size_t i = 0; i < count; i++)
        sum += expf((float)(scores[i] - maximum));
    double log_mean = maximum + log(sum / (double)count);
    for (size_t i = 0; i < count; i++)
        ratios[i] = (float)(scores[i] - log_mean > MIN_SCORE ? scores[i] - log_mean : MIN_SCORE);
    return isfinite(log_mean);
}

/* If keys vary, a candidate is identified by its difference from the correct subkey. */
static void add_subkey_scores(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    sum_state *state = shared;
    const size_t count = state->result->candidate_count;
    lg_matrix correct = state->block.correct_subkeys;
    double *restrict totals = state->result->scores.values + subkey * count;
    for (size_t row = 0; row < state->block.scores.rows; row++) {
        const void *stored = lg_matrix_get_address(state->block.scores, row, subkey * count);
        float ratios[LG_VALUES];
        const float *scores = state->block.scores.type == LG_F32 ? stored : ratios;
        if (scores == ratios && !normalise_scores(stored, count, ratios))
            state->has_invalid_score = true;
        size_t difference = state->evidence->keys_vary
                                ? (size_t)lg_matrix_get_value(correct, row, subkey) ^
                                      state->evidence->correct_subkeys[subkey]
                                : 0;
        if (difference == 0)
            for (size_t i = 0; i < count; i++)
                totals[i] += scores[i];
        else
            for (size_t i = 0; i < count; i++)
                totals[i] += scores[i ^ difference];
    }
}

static lg_status add_rows(sum_state *state, lg_span rows, lg_error *error) {
    lg_score_source *scores = state->scores;
    size_t count = scores->candidate_count;
    size_t size =
        count > LG_VALUES
            ? lg_ceil_div(16 * SCORES_PER_BLOCK, scores->subkey_count * count)
            : lg_round_up(SCORES_PER_BLOCK / scores->subkey_count / LG_VALUES, LG_SCORING_ROWS);
    for (size_t chunk = 0; chunk * size < rows.count; chunk++) {
        lg_span part = lg_get_chunk_span(rows.count, size, chunk);
        part.first += rows.first;
        LG_TRY(lg_context_report_progress(state->context, "scoring", "traces", (double)part.first,
                                          (double)scores->trace_count, error));
        LG_TRY(scores->read_block(scores, part, &state->block, error));
        if (state->evidence->keys_vary && count & (count - 1))
            return lg_fail(error, LG_BAD_INPUT,
                           "keys that vary need a power of two of guesses, not %zu", count);
        LG_TRY(lg_run_tasks(state->context, scores->subkey_count, add_subkey_scores, state, error));
        if (state->has_invalid_score)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: one of rows %zu to %zu has NaN, +infinity or no possible class",
                           scores->name, part.first, part.first + part.count - 1);
    }
    return LG_OK;
}

static lg_status add_history_steps(sum_state *state, size_t interval, lg_error *error) {
    lg_attack_result *result = state->result;
    size_t trace_count = state->scores->trace_count, size = lg_array_count_values(&result->scores);
    size_t step_count =
        lg_min(trace_count, interval ? lg_ceil_div(trace_count, interval) : DEFAULT_STEP_COUNT);
    LG_TRY(lg_attack_result_allocate_history(result, state->context, step_count, error));
    for (size_t step = 1, first = 0; step <= step_count; step++) {
        size_t geometric =
            (size_t)round(pow((double)trace_count, (double)step / (double)step_count));
        size_t end = lg_min(interval ? step * interval : lg_max(first + 1, geometric),
                            trace_count - (step_count - step));
        LG_TRY(add_rows(state, (lg_span){first, end - first}, error));
        memcpy(result->history_scores.values + (step - 1) * size, result->scores.values,
               size * sizeof(double));
        LG_TRY(lg_index_list_append(&result->traces.history_traces, first = end, error));
    }
    return LG_OK;
}

/* A total is the log-likelihood ratio against traces that are independent of the value. For those
 * the ratio has mean 1, so by Markov's inequality its inverse is a p-value. */
static void select_best_candidate(const double *totals, size_t count, lg_subkey_result *subkey) {
    for (uint32_t i = 1; i < count; i++)
        if (totals[i] > totals[subkey->best_candidate])
            subkey->best_candidate = i;
    subkey->statistic = totals[subkey->best_candidate];
    subkey->log10_p = fmin(0, log((double)count) - subkey->statistic) / M_LN10;
}

static lg_status sum_scores(sum_state state, const lg_attack_params *params, bool has_key,
                            lg_error *error) {
    lg_attack_result *result = state.result;
    result->method = LG_TEMPLATE;
    result->statistic_name = "ln likelihood ratio";
    result->traces.trace_count = state.scores->trace_count;
    LG_TRY(params->history_interval || has_key
               ? add_history_steps(&state, params->history_interval, error)
               : add_rows(&state, (lg_span){0, state.scores->trace_count}, error));
    for (size_t i = 0; i < result->subkey_count; i++)
        select_best_candidate(result->scores.values + i * result->candidate_count,
                              result->candidate_count, &result->subkeys[i]);
    return LG_OK;
}

lg_status lg_run_score_attack(lg_context *context, lg_score_source *scores,
                              const lg_hypothesis *hypothesis, const lg_key_evidence *evidence,
                              const lg_attack_params *params, lg_attack_result **result,
                              lg_error *error) {
    size_t key_size = 0;
    LG_SCOPED(lg_attack_result) created = NULL;
    if (scores->trace_count == 0)
        return lg_fail(error, LG_BAD_INPUT, "%s has no rows", scores->name);
    LG_TRY(lg_resolve_key_size(params, hypothesis, &(lg_source_shape){0}, &key_size, error));
    LG_TRY(lg_attack_result_create_for_hypothesis(hypothesis, &created, error));
    created->model = params->model;
    created->method_title = "the predictions";
    created->traces.sample_step = 1;
    LG_TRY(sum_scores((sum_state){context, scores, evidence, created}, params,
                      evidence->has_correct_subkeys, error));
    LG_TRY(lg_complete_attack_result(created, context, hypothesis, evidence, key_size,
                                     params->budget, error));
    *result = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_run_template_attack(lg_context *context, lg_batch_source *source,
                                 const lg_attack_params *params, lg_attack_result **result,
                                 lg_error *error) {
    LG_SCOPED(lg_template_scores) scores = NULL;
    LG_SCOPED(lg_attack_result) created = NULL;
    LG_TRY(lg_template_scores_create(context, source, params, &scores, error));
    const lg_template *model = scores->model;
    const lg_source_shape *shape = &source->shape;
    size_t key_size = 0;
    LG_TRY(lg_resolve_key_size(params, &model->hypothesis, shape, &key_size, error));
    LG_TRY(lg_attack_result_create_for_hypothesis(&model->hypothesis, &created, error));

    created->model = model->hyperparams.model;
    created->method_title = "a template";
    created->traces =
        (lg_trace_summary){0, shape->samples, shape->first_sample, shape->sample_step};
    LG_TRY(sum_scores((sum_state){context, &scores->base, &scores->reader.evidence, created},
                      params, shape->width[LG_KEY] > 0, error));
    lg_warnings_merge(&created->warnings, &model->warnings);
    LG_TRY(LG_NEW(created->template_info, 1, error));
    LG_TRY(lg_template_info_copy(&model->info, created->template_info, error));
    LG_TRY(lg_complete_attack_result(created, context, &model->hypothesis, &scores->reader.evidence,
                                     key_size, params->budget, error));
    if (model->info.key_dependence == LG_INPUT_DEPENDENT)
        lg_warnings_add(&created->warnings,
                        "the template was trained under one key, and wrong keys explain its leak "
                        "as well: it may have learnt a function of the input, and then it finds "
                        "the profiling key on any device; profile with random keys");
    *result = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_run_linear_template_attack(lg_context *context, lg_batch_source *source,
                                        const lg_attack_params *params, lg_attack_result **result,
                                        lg_error *error) {
    LG_SCOPED(lg_linear_scores) scores = NULL;
    LG_SCOPED(lg_attack_result) created = NULL;
    LG_TRY(lg_linear_scores_create(context, source, params, &scores, error));
    LG_TRY(lg_attack_result_create(&scores->predictions.subkeys, scores->base.candidate_count,
                                   &created, error));
    const lg_source_shape *shape = &source->shape;
    created->model = scores->info.model;
    created->target_name = scores->info.target_name;
    created->method_title = "a template";
    created->traces =
        (lg_trace_summary){0, shape->samples, shape->first_sample, shape->sample_step};
    lg_key_evidence evidence = {0};
    LG_TRY(
        sum_scores((sum_state){context, &scores->base, &evidence, created}, params, false, error));
    created->has_correct_subkeys = true;
    for (size_t i = 0; i < created->subkey_count; i++)
        created->subkeys[i].correct_candidate = scores->correct[i];
    LG_TRY(LG_NEW(created->template_info, 1, error));
    LG_TRY(lg_template_info_copy(&scores->info, created->template_info, error));
    lg_attack_result_mark_significant(created);
    LG_TRY(lg_attack_result_compute_ranks(created, context, error));
    *result = LG_TAKE(created);
    return LG_OK;
}
