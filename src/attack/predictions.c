#include "attack/predictions.h"

#include <math.h>

#include "model/default_targets.h"

static bool holds_bytes(lg_matrix table) {
    for (size_t row = 0; row < table.rows && table.type > LG_U8; row++)
        for (size_t column = 0; column < table.columns; column++) {
            double value = lg_matrix_get_value(table, row, column);
            if (!(value >= 0 && value < LG_VALUES && value == floor(value)))
                return false;
        }
    return true;
}

bool lg_uses_predictions(const lg_attack_params *params) {
    lg_matrix table = params->intermediates;
    return params->hypotheses.data ||
           (table.data &&
            (table.rows > LG_VALUES || table.columns > LG_VALUES || !holds_bytes(table)));
}

static lg_status describe_table(lg_predictions *predictions, const lg_attack_params *params,
                                const lg_source_shape *shape, lg_error *error) {
    lg_target target = lg_list_default_targets(params, shape).items[0].target;
    if (target != LG_NO_TARGET && lg_target_needs_key(target))
        return lg_fail(error, LG_BAD_USAGE, "--intermediates replaces --target %s",
                       lg_get_target_name(target));
    predictions->field = target == LG_NO_TARGET ? LG_LABELS : lg_target_get_input_field(target);
    predictions->available_count = shape->width[predictions->field];
    predictions->candidate_count = predictions->matrix.columns;
    if (predictions->available_count == 0 || predictions->matrix.rows > LG_MAX_CANDIDATES)
        return lg_fail(error, LG_BAD_INPUT,
                       "--intermediates needs at most %d rows, and their indices as --labels or "
                       "--plaintext",
                       LG_MAX_CANDIDATES);
    if (lg_type_is_integer(predictions->matrix.type))
        predictions->model = params->model == LG_NO_MODEL ? LG_HAMMING_WEIGHT : params->model;
    return LG_OK;
}

lg_status lg_predictions_init(lg_predictions *predictions, const lg_attack_params *params,
                              const lg_source_shape *shape, lg_error *error) {
    bool is_table = !params->hypotheses.data;
    const char *option = is_table ? "--intermediates" : "--hypotheses";
    *predictions = (lg_predictions){is_table ? params->intermediates : params->hypotheses, is_table,
                                    .model = LG_IDENTITY};
    if (!is_table && (params->intermediates.data || params->target != LG_NO_TARGET))
        return lg_fail(error, LG_BAD_USAGE, "--hypotheses replaces --target and --intermediates");
    if ((params->method != LG_TEMPLATE && (params->method != LG_CPA || params->history_interval)) ||
        params->outer_key_size)
        return lg_fail(
            error, LG_BAD_USAGE,
            "%s%s takes --method cpa or cpa2 without --every, or template, and no --outer-key",
            option, is_table ? " with real values, or more than 256 rows or columns," : "");
    if (is_table) {
        LG_TRY(describe_table(predictions, params, shape, error));
    } else {
        predictions->available_count = lg_max(1, params->hypothesis_subkey_count);
        predictions->candidate_count = predictions->matrix.columns / predictions->available_count;
        if (predictions->matrix.rows != shape->traces ||
            predictions->matrix.columns % predictions->available_count)
            return lg_fail(error, LG_BAD_INPUT,
                           "--hypotheses is %zu x %zu; expected a row for each of the %zu traces, "
                           "with the candidates of %zu subkeys",
                           predictions->matrix.rows, predictions->matrix.columns, shape->traces,
                           predictions->available_count);
    }
    if (params->model != LG_NO_MODEL &&
        (params->model != predictions->model || params->model == LG_EACH_BIT))
        return lg_fail(error, LG_BAD_USAGE, "--model %s does not apply to these values of %s",
                       lg_get_model_name(params->model), option);
    if (predictions->candidate_count < 2 || predictions->candidate_count > LG_MAX_CANDIDATES ||
        (!params->subkeys.count && predictions->available_count > LG_MAX_SUBKEYS))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has %zu subkeys of %zu candidates; expected at most %d, of 2 to %d",
                       option, predictions->available_count, predictions->candidate_count,
                       LG_MAX_SUBKEYS, LG_MAX_CANDIDATES);
    return lg_resolve_byte_selection(&params->subkeys, predictions->available_count,
                                     &predictions->subkeys, error);
}

lg_status lg_prediction_batch_load(lg_prediction_batch *loaded, const lg_batch *batch,
                                   size_t first_row, lg_error *error) {
    const lg_predictions *predictions = loaded->predictions;
    loaded->first_row = first_row;
    if (!predictions->is_table)
        return LG_OK;
    lg_matrix field = lg_batch_get_field(batch, predictions->field);
    size_t count = loaded->subkeys.count, row = 0, column = 0;
    LG_TRY(lg_buffer_reserve(&loaded->inputs, field.rows * count * sizeof(uint16_t), error));
    for (size_t i = 0; i < count; i++) {
        size_t index = predictions->subkeys.index[loaded->subkeys.first + i];
        if (!lg_matrix_convert_to_indices(
                lg_matrix_slice_columns(field, (lg_span){index, 1}), predictions->matrix.rows,
                (uint16_t *)loaded->inputs.bytes + i, count, &row, &column))
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: row %zu holds %g, where a whole number from 0 to %zu is expected",
                           lg_get_field_name(predictions->field), first_row + row,
                           lg_matrix_get_value(field, row, index), predictions->matrix.rows - 1);
    }
    return LG_OK;
}

/* Negative integers count in two's complement, at the width of their type. */
static void apply_model(const lg_predictions *predictions, size_t count, double *values) {
    uint64_t mask = UINT64_MAX >> (64 - 8 * lg_get_type_size(predictions->matrix.type));
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (values[i] < 0 ? (uint64_t)(int64_t)values[i] : (uint64_t)values[i]) & mask;
        values[i] = predictions->model == LG_HAMMING_WEIGHT
                        ? __builtin_popcountll(bits)
                        : (int)(bits >> (predictions->model - LG_BIT_0) & 1);
    }
}

void lg_read_predictions(const lg_prediction_batch *batch, size_t row, size_t subkey,
                         lg_span candidates, double *values) {
    const lg_predictions *predictions = batch->predictions;
    const uint16_t *inputs = batch->inputs.bytes;
    lg_span rows = {predictions->is_table ? inputs[row * batch->subkeys.count + subkey]
                                          : batch->first_row + row,
                    1};
    if (!predictions->is_table)
        candidates.first += predictions->subkeys.index[batch->subkeys.first + subkey] *
                            predictions->candidate_count;
    lg_matrix_convert_to_doubles(
        lg_matrix_slice_columns(lg_matrix_slice_rows(predictions->matrix, rows), candidates),
        values, candidates.count);
    if (predictions->model != LG_IDENTITY)
        apply_model(predictions, candidates.count, values);
}

void lg_read_prediction_row(const void *batch, size_t row, double *values) {
    const lg_prediction_batch *loaded = batch;
    size_t count = loaded->predictions->candidate_count;
    for (size_t i = 0; i < loaded->subkeys.count; i++)
        lg_read_predictions(loaded, row, i, (lg_span){0, count}, values + i * count);
}

lg_status lg_predictions_read_key(const lg_predictions *predictions, lg_matrix key,
                                  lg_subkey_result *subkeys, bool *has_key, lg_error *error) {
    size_t width = predictions->candidate_count > LG_VALUES ? 2 : 1;
    *has_key = key.data && key.columns == width * predictions->available_count;
    for (size_t i = 0; *has_key && i < predictions->subkeys.count; i++) {
        const uint8_t *bytes = (const uint8_t *)key.data + width * subkeys[i].index;
        subkeys[i].correct_candidate = width == 2 ? (uint32_t)bytes[0] << 8 | bytes[1] : bytes[0];
        if (subkeys[i].correct_candidate >= predictions->candidate_count)
            return lg_fail(error, LG_BAD_INPUT, "key: subkey %zu is beyond the %zu candidates",
                           subkeys[i].index, predictions->candidate_count);
    }
    return LG_OK;
}
