#include "attack/prediction_attack.h"

#include <math.h>

#include "accumulate/cross_covariance.h"
#include "attack/regression.h"
#include "util/array.h"

/* Subkeys are attacked in groups of at most this many candidates, or singly. */
enum { GROUP_CANDIDATES = 16384 };

typedef struct {
    lg_context *context;
    lg_batch_source *source;
    const lg_attack_params *params;
    lg_attack_result *result; /* `scores` holds the peak correlations until the end */
    lg_prediction_batch batch;
    lg_span columns;
    lg_cross_covariance *covariance;
    double *inverse_lengths; /* of the columns; 0 for those that are not tested */
    bool has_read_key;
} attack_state;

static lg_status add_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    attack_state *state = user;
    if (!state->has_read_key)
        LG_TRY(lg_predictions_read_key(state->batch.predictions, batch->key, state->result->subkeys,
                                       &state->result->has_correct_subkeys, error));
    state->has_read_key = true;
    LG_TRY(lg_prediction_batch_load(&state->batch, batch, first_row, error));
    return lg_cross_covariance_add_rows(state->covariance, state->context, lg_read_prediction_row,
                                        &state->batch, batch->traces, error);
}

static void measure_subkey(void *shared, size_t index, size_t worker) {
    (void)worker;
    const attack_state *state = shared;
    const lg_cross_covariance *covariance = state->covariance;
    lg_attack_result *result = state->result;
    size_t row = state->batch.subkeys.first + index, count = result->candidate_count;
    size_t width = result->statistic.shape[1], offset = row * width + state->columns.first;
    lg_subkey_result *subkey = &result->subkeys[row];
    double *statistic = result->statistic.values + offset,
           *second = result->envelope.values + offset;
    subkey->is_attackable = false;
    for (size_t candidate = 0; candidate < count; candidate++) {
        double squares =
            lg_get_centred_squares(covariance, &covariance->left, index * count + candidate);
        double scale = squares > 0 ? 1 / sqrt(squares) : 0;
        double *peak = &result->scores.values[row * count + candidate];
        subkey->is_attackable |= squares > 0;
        for (size_t j = 0; j < state->columns.count; j++) {
            double r = state->inverse_lengths[j] > 0
                           ? lg_get_centred_product(covariance, index * count + candidate, j) *
                                 scale * state->inverse_lengths[j]
                           : 0;
            *peak = fabs(r) > fabs(*peak) ? r : *peak;
            if (fabs(r) > fabs(statistic[j])) {
                second[j] = statistic[j];
                statistic[j] = r;
                result->leader.values[offset + j] = (double)candidate;
            } else if (fabs(r) > fabs(second[j])) {
                second[j] = r;
            }
            if (result->has_correct_subkeys && candidate == subkey->correct_candidate)
                result->correct_statistic.values[offset + j] = r;
            if (result->candidate_statistic.values)
                result->candidate_statistic
                    .values[(row * count + candidate) * width + state->columns.first + j] = r;
        }
    }
}

static lg_status measure_block(attack_state *state, lg_error *error) {
    const lg_cross_covariance *covariance = state->covariance;
    const lg_source_shape *shape = &state->source->shape;
    lg_attack_result *result = state->result;
    for (size_t i = 0; i < covariance->left.column_count; i++)
        if (!isfinite(covariance->left.squares[i]))
            return lg_fail(
                error, LG_BAD_INPUT,
                "the predictions of subkey %zu, candidate %zu are infinite or NaN",
                result->subkeys[state->batch.subkeys.first + i / result->candidate_count].index,
                i % result->candidate_count);
    LG_OWNED double *inverse_lengths = NULL;
    LG_TRY(LG_NEW(inverse_lengths, state->columns.count, error));
    for (size_t j = 0; j < state->columns.count; j++) {
        double squares = lg_get_centred_squares(covariance, &covariance->right, j);
        if (squares > 0 && isfinite(squares))
            inverse_lengths[j] = 1 / sqrt(squares);
        else if (state->batch.subkeys.first == 0)
            LG_TRY(lg_index_list_append(isfinite(squares) ? &result->traces.constant_samples
                                                          : &result->traces.non_finite_samples,
                                        lg_get_sample_position(shape, state->columns.first + j),
                                        error));
    }
    state->inverse_lengths = inverse_lengths;
    LG_TRY(lg_allocate_curves(result, shape->samples, result->has_correct_subkeys,
                              state->params->needs_candidate_statistic, error));
    return lg_run_tasks(state->context, state->batch.subkeys.count, measure_subkey, state, error);
}

static lg_status attack_group(attack_state *state, lg_error *error) {
    size_t row_count = state->batch.subkeys.count * state->result->candidate_count;
    size_t sample_count = state->source->shape.samples;
    size_t width = lg_context_get_memory_limit(state->context) / 2 / sizeof(double) / row_count;
    width = lg_max(1, width / LG_PANEL) * LG_PANEL;
    for (size_t block = 0; block * width < sample_count; block++) {
        state->columns = lg_get_chunk_span(sample_count, width, block);
        LG_SCOPED(lg_cross_covariance) covariance = NULL;
        LG_TRY(lg_cross_covariance_create(state->context, row_count, state->columns.count,
                                          &covariance, error));
        state->covariance = covariance;
        const lg_predictions *predictions = state->batch.predictions;
        lg_pass_request request = {"correlating",
                                   {0, LG_UNKNOWN},
                                   state->columns,
                                   1U << LG_KEY |
                                       (predictions->is_table ? 1U << predictions->field : 0)};
        LG_TRY(lg_source_run_pass(state->source, request, add_batch, state, error));
        LG_TRY(measure_block(state, error));
    }
    return LG_OK;
}

static void select_best_candidate(lg_attack_result *result, size_t row,
                                  const lg_source_shape *shape) {
    lg_subkey_result *subkey = &result->subkeys[row];
    size_t count = result->candidate_count, column = 0;
    const double *statistic = result->statistic.values + row * shape->samples;
    for (size_t j = 1; j < shape->samples; j++)
        column = fabs(statistic[j]) > fabs(statistic[column]) ? j : column;
    double *scores = result->scores.values + row * count, n = (double)shape->traces;
    double top = fabs(statistic[column]);
    /* Candidates that differ only by rounding tie. Of those, a positive correlation is preferred.
     */
    for (uint32_t i = 0, tie_count = 0; i < count; i++) {
        bool is_tied = fabs(scores[i]) >= top * (1 - 1e-11);
        if (is_tied && (tie_count++ == 0 || (subkey->statistic < 0 && scores[i] > 0))) {
            subkey->best_candidate = i;
            subkey->statistic = scores[i];
        }
        scores[i] = lg_compute_correlation_score(is_tied ? top : scores[i], n);
    }
    subkey->sample = lg_get_sample_position(shape, column);
    subkey->log10_p = fmin(0, lg_compute_correlation_log_p(top, 0, n, 1) +
                                  log((double)count * (double)shape->samples)) /
                      M_LN10;
}

lg_status lg_run_prediction_attack(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, lg_attack_result **result,
                                   lg_error *error) {
    LG_TRY(lg_source_count_traces(source, error));
    const lg_source_shape *shape = &source->shape;
    if (shape->traces == 0)
        return lg_fail(error, LG_BAD_INPUT, "there are no traces");
    lg_predictions predictions;
    LG_TRY(lg_predictions_init(&predictions, params, shape, error));
    LG_SCOPED(lg_attack_result) created = NULL;
    LG_TRY(lg_attack_result_create(&predictions.subkeys, predictions.candidate_count, &created,
                                   error));
    created->model = predictions.model;
    created->target_name = lg_predictions_get_name(&predictions);
    created->method_title = lg_cpa.title;
    created->statistic_name = lg_cpa.statistic_name;
    created->traces =
        (lg_trace_summary){shape->traces, shape->samples, shape->first_sample, shape->sample_step};
    attack_state state = {context, source, params, created, {&predictions}};
    size_t group_size = lg_max(1, GROUP_CANDIDATES / predictions.candidate_count);
    lg_status status = LG_OK;
    for (size_t group = 0; group * group_size < created->subkey_count && status == LG_OK; group++) {
        state.batch.subkeys = lg_get_chunk_span(created->subkey_count, group_size, group);
        status = attack_group(&state, error);
    }
    lg_release(state.batch.inputs.bytes);
    LG_TRY(status);
    for (size_t row = 0; row < created->subkey_count; row++)
        select_best_candidate(created, row, shape);
    lg_compute_envelope(created);
    lg_attack_result_mark_significant(created);
    LG_TRY(lg_attack_result_compute_ranks(created, context, error));
    *result = LG_TAKE(created);
    return LG_OK;
}
