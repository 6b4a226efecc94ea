#include "model/hypothesis_inputs.h"

#include <string.h>

enum { CHUNK_ROWS = 64 };

static lg_status read_table_inputs(const lg_hypothesis *hypothesis, lg_matrix field,
                                   size_t first_row, lg_inputs out, lg_error *error) {
    const lg_byte_selection *subkeys = &hypothesis->subkeys;
    for (size_t i = 0, row = 0, column = 0; i < subkeys->count; i++)
        if (!lg_matrix_convert_to_indices(
                lg_matrix_slice_columns(field, (lg_span){subkeys->index[i], 1}),
                hypothesis->input_count, out.inputs + i, subkeys->count, &row, &column))
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: row %zu holds %g, where a whole number from 0 to %zu is expected",
                           lg_get_field_name(hypothesis->field), first_row + row,
                           lg_matrix_get_value(field, row, subkeys->index[i]),
                           hypothesis->input_count - 1);
    return LG_OK;
}

static void read_cipher_inputs(const lg_hypothesis *hypothesis, lg_matrix texts, lg_inputs out) {
    const lg_byte_selection subkeys = hypothesis->subkeys;
    const size_t width = hypothesis->round.cipher->subkey_count;
    uint8_t inputs[CHUNK_ROWS * LG_MAX_ROUND_SUBKEYS], previous[sizeof inputs];
    for (size_t chunk = 0; chunk * CHUNK_ROWS < texts.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(texts.rows, CHUNK_ROWS, chunk);
        lg_split_texts(&hypothesis->round, lg_matrix_slice_rows(texts, rows), inputs,
                       hypothesis->is_distance ? previous : NULL);
        uint16_t *restrict input_out = out.inputs + rows.first * subkeys.count;
        uint8_t *restrict previous_out = out.previous + rows.first * subkeys.count;
        if (subkeys.count == width)
            for (size_t i = 0; i < rows.count * width; i++)
                input_out[i] = inputs[i];
        else
            for (size_t row = 0; row < rows.count; row++)
                for (size_t i = 0; i < subkeys.count; i++)
                    *input_out++ = inputs[row * width + subkeys.index[i]];
        for (size_t row = 0; row < rows.count && hypothesis->is_distance; row++)
            for (size_t i = 0; i < subkeys.count; i++)
                *previous_out++ = previous[row * width + subkeys.index[i]];
    }
}

static lg_status read_correct_subkeys(const lg_hypothesis *hypothesis, lg_matrix keys, lg_span rows,
                                      uint8_t *correct, lg_error *error) {
    size_t count = hypothesis->subkeys.count;
    const uint8_t *previous_key = NULL;
    for (size_t row = 0; row < rows.count; row++, correct += count) {
        const uint8_t *key =
            (const uint8_t *)lg_matrix_get_address(keys, keys.rows > 1 ? row : 0, 0);
        if (previous_key && memcmp(key, previous_key, keys.columns) == 0)
            memcpy(correct, correct - count, count);
        else if (!lg_hypothesis_derive_subkeys(hypothesis, key, keys.columns, correct))
            return lg_fail(error, LG_BAD_INPUT,
                           "key: row %zu has a byte beyond the table's %zu candidates; give one "
                           "byte for each subkey",
                           rows.first + row, hypothesis->candidate_count);
        previous_key = key;
    }
    return LG_OK;
}

lg_status lg_inputs_reserve(const lg_hypothesis *hypothesis, size_t row_count, lg_buffer *buffer,
                            lg_inputs *inputs, lg_error *error) {
    size_t count = row_count * hypothesis->subkeys.count;
    LG_TRY(lg_buffer_reserve(buffer, 4 * count, error));
    uint8_t *bytes = buffer->bytes;
    *inputs = (lg_inputs){buffer->bytes, bytes + 2 * count, bytes + 3 * count};
    return LG_OK;
}

lg_status lg_hypothesis_read_inputs(const lg_hypothesis *hypothesis, const lg_batch *batch,
                                    size_t first_row, bool needs_correct, lg_buffer *buffer,
                                    lg_inputs *inputs, lg_error *error) {
    lg_matrix field = lg_batch_get_field(batch, hypothesis->field);
    size_t count = field.rows * hypothesis->subkeys.count;
    LG_TRY(lg_inputs_reserve(hypothesis, field.rows, buffer, inputs, error));
    memset(inputs->previous, 0, count);
    if (hypothesis->kind == LG_CIPHER_HYPOTHESIS)
        read_cipher_inputs(hypothesis, field, *inputs);
    else
        LG_TRY(read_table_inputs(hypothesis, field, first_row, *inputs, error));
    if (hypothesis->kind != LG_LABEL_HYPOTHESIS)
        return needs_correct
                   ? read_correct_subkeys(hypothesis, batch->key, (lg_span){first_row, field.rows},
                                          inputs->correct, error)
                   : LG_OK;
    for (size_t i = 0; i < count; i++) {
        inputs->correct[i] = (uint8_t)inputs->inputs[i];
        inputs->inputs[i] = 0;
    }
    return LG_OK;
}

lg_status lg_compute_correct_labels(const lg_hypothesis *hypothesis, lg_inputs inputs,
                                    size_t row_count, lg_buffer *buffer, lg_labels *labels,
                                    lg_error *error) {
    size_t subkey_count = hypothesis->subkeys.count;
    LG_TRY(lg_buffer_reserve(buffer, row_count * subkey_count * sizeof(uint16_t), error));
    uint16_t *restrict values = buffer->bytes;
    for (size_t row = 0; row < row_count; row++)
        for (size_t subkey = 0; subkey < subkey_count; subkey++)
            *values++ = lg_get_correct_value(hypothesis, inputs, row, subkey);
    *labels = (lg_labels){buffer->bytes, subkey_count, LG_VALUES};
    return LG_OK;
}
