#include "model/hypothesis.h"

#include <string.h>

static lg_status copy_intermediates(lg_hypothesis *hypothesis, lg_matrix table, lg_error *error) {
    lg_target target = hypothesis->round.target;
    if (target != LG_NO_TARGET && lg_target_needs_key(target))
        return lg_fail(error, LG_BAD_USAGE,
                       "--intermediates replaces %s; with it, --target plaintext or ciphertext "
                       "names the input",
                       lg_get_target_name(target));
    if (table.rows < 2 || table.rows > LG_VALUES || table.columns < 2 || table.columns > LG_VALUES)
        return lg_fail(error, LG_BAD_INPUT,
                       "--intermediates is %zu x %zu; this method needs a row for each input and a "
                       "column for each candidate, 2 to 256 of each",
                       table.rows, table.columns);
    hypothesis->input_count = table.rows;
    hypothesis->candidate_count = table.columns;
    for (size_t row = 0; row < table.rows; row++)
        LG_TRY(lg_matrix_convert_to_bytes(lg_matrix_slice_rows(table, (lg_span){row, 1}),
                                          "intermediates", row, hypothesis->tables->at[row],
                                          error));
    return LG_OK;
}

static lg_status set_outer_subkeys(lg_cipher_round *round, const lg_attack_params *params,
                                   lg_error *error) {
    const lg_cipher *cipher = round->cipher;
    size_t max_depth = 0;
    for (const lg_key_variant *variant = cipher->key_variants; variant->size; variant++)
        max_depth = lg_max(max_depth, variant->attack_count - 1);
    round->depth = params->outer_key_size / cipher->subkey_count;
    if (params->outer_key_size && max_depth == 0)
        return lg_fail(error, LG_BAD_USAGE, "--outer-key: one round of %s yields its key",
                       cipher->title);
    if (params->outer_key_size % cipher->subkey_count || round->depth > max_depth)
        return lg_fail(error, LG_BAD_USAGE,
                       "--outer-key: expected %zu bytes in hexadecimal for each known round, of at "
                       "most %zu",
                       cipher->subkey_count, max_depth);
    for (size_t i = 0; i < params->outer_key_size; i++)
        if (params->outer_key[i] >> cipher->candidate_bits)
            return lg_fail(error, LG_BAD_USAGE,
                           "--outer-key: byte %zu is %02x, and a subkey of %s has %zu bits", i,
                           params->outer_key[i], cipher->title, cipher->candidate_bits);
    memcpy(round->outer_subkeys, params->outer_key, params->outer_key_size);
    return LG_OK;
}

static void fill_cipher_tables(lg_hypothesis *hypothesis) {
    const lg_cipher *cipher = hypothesis->round.cipher;
    hypothesis->input_count = (size_t)1 << cipher->input_bits;
    hypothesis->candidate_count = (size_t)1 << cipher->candidate_bits;
    hypothesis->value_bits = cipher->value_bits;
    hypothesis->is_xor = cipher->sbox_count > 0;
    hypothesis->is_distance = lg_target_is_distance(hypothesis->round.target);
    for (size_t index = 0; index < hypothesis->table_count; index++) {
        lg_value_table *table = &hypothesis->tables[index];
        for (size_t input = 0; input < hypothesis->input_count; input++)
            for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++)
                table->at[input][candidate] =
                    input && hypothesis->is_xor
                        ? table->at[0][input ^ candidate]
                        : cipher->compute_value(hypothesis->round.target, index, input, candidate);
    }
}

static lg_status check_cipher_target(lg_hypothesis *hypothesis, const lg_attack_params *params,
                                     size_t *subkey_count, lg_error *error) {
    lg_cipher_round *round = &hypothesis->round;
    if (!lg_target_needs_key(round->target))
        return lg_fail(error, LG_BAD_USAGE,
                       "the %s does not depend on the key, so there is nothing to guess; choose "
                       "another --target, or pass --intermediates",
                       lg_get_target_name(round->target));
    if (lg_target_is_state(round->target))
        return lg_fail(error, LG_BAD_USAGE,
                       "--target %s depends on several subkeys, and serves only detect and snr",
                       lg_get_target_name(round->target));
    LG_TRY(set_outer_subkeys(round, params, error));
    hypothesis->table_count = lg_max(1, round->cipher->sbox_count);
    return lg_check_target(round->cipher, round->target, round->depth + 1, *subkey_count, 0,
                           subkey_count, error);
}

lg_status lg_hypothesis_init(lg_hypothesis *hypothesis, const lg_attack_params *params,
                             const lg_source_shape *shape, lg_target_choice choice,
                             lg_error *error) {
    lg_field field =
        choice.target == LG_NO_TARGET ? LG_LABELS : lg_target_get_input_field(choice.target);
    lg_hypothesis_kind kind = params->intermediates.data ? LG_TABLE_HYPOTHESIS
                              : field == LG_LABELS       ? LG_LABEL_HYPOTHESIS
                                                         : LG_CIPHER_HYPOTHESIS;
    *hypothesis = (lg_hypothesis){
        .kind = kind,
        .round = {kind == LG_CIPHER_HYPOTHESIS ? lg_resolve_cipher(choice.cipher) : NULL,
                  choice.target},
        .field = field,
        .input_count = LG_VALUES,
        .candidate_count = LG_VALUES,
        .value_bits = LG_BITS,
        .table_count = 1,
    };
    size_t subkey_count = shape->width[field];
    const char *field_name = lg_get_field_name(field);
    if (subkey_count == 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "an attack on %s needs the %s, and none was found; pass --%s",
                       lg_hypothesis_get_name(hypothesis), field_name, field_name);
    if (kind == LG_CIPHER_HYPOTHESIS)
        LG_TRY(check_cipher_target(hypothesis, params, &subkey_count, error));
    else if (params->outer_key_size)
        return lg_fail(error, LG_BAD_USAGE, "--outer-key applies only to a built-in cipher");
    LG_TRY(lg_resolve_byte_selection(&params->subkeys, subkey_count, &hypothesis->subkeys, error));
    if (lg_max(hypothesis->subkeys.count, params->subkeys.count ? 0 : subkey_count) >
        LG_MAX_SUBKEYS)
        return lg_fail(error, LG_BAD_INPUT,
                       "the %s has %zu columns, and an attack takes at most %d; choose with --byte",
                       field_name, subkey_count, LG_MAX_SUBKEYS);
    LG_TRY(LG_NEW(hypothesis->tables, hypothesis->table_count, error));
    if (kind == LG_TABLE_HYPOTHESIS)
        return copy_intermediates(hypothesis, params->intermediates, error);
    if (kind == LG_CIPHER_HYPOTHESIS)
        fill_cipher_tables(hypothesis);
    for (size_t candidate = 0; candidate < LG_VALUES && kind == LG_LABEL_HYPOTHESIS; candidate++)
        hypothesis->tables->at[0][candidate] = (uint8_t)candidate;
    return LG_OK;
}

void lg_hypothesis_clear(lg_hypothesis *hypothesis) {
    lg_release(LG_TAKE(hypothesis->tables));
}

lg_matrix lg_hypothesis_get_intermediates(const lg_hypothesis *hypothesis) {
    if (hypothesis->kind != LG_TABLE_HYPOTHESIS)
        return (lg_matrix){0};
    return lg_matrix_slice_columns(
        lg_matrix_of(hypothesis->tables, LG_U8, hypothesis->input_count, LG_VALUES),
        (lg_span){0, hypothesis->candidate_count});
}

const char *lg_hypothesis_get_name(const lg_hypothesis *hypothesis) {
    if (hypothesis->kind == LG_CIPHER_HYPOTHESIS)
        return lg_get_target_name(hypothesis->round.target);
    return hypothesis->kind == LG_TABLE_HYPOTHESIS ? "the table of intermediates" : "the labels";
}

static bool has_key_bytes_as_subkeys(const lg_hypothesis *hypothesis) {
    if (hypothesis->kind != LG_CIPHER_HYPOTHESIS)
        return hypothesis->kind == LG_TABLE_HYPOTHESIS;
    return hypothesis->round.cipher->has_byte_inputs && hypothesis->field == LG_PLAINTEXT &&
           hypothesis->round.depth == 0;
}

bool lg_hypothesis_accepts_key(const lg_hypothesis *hypothesis, size_t key_size) {
    if (has_key_bytes_as_subkeys(hypothesis))
        return key_size > hypothesis->subkeys.index[hypothesis->subkeys.count - 1];
    return hypothesis->round.cipher &&
           lg_cipher_accepts_key_size(hypothesis->round.cipher, key_size);
}

bool lg_hypothesis_derive_subkeys(const lg_hypothesis *hypothesis, const uint8_t *key,
                                  size_t key_size, uint8_t *correct_subkeys) {
    const lg_cipher_round *round = &hypothesis->round;
    uint8_t round_keys[LG_MAX_OUTER_SUBKEYS];
    if (!has_key_bytes_as_subkeys(hypothesis)) {
        round->cipher->derive_subkeys(round->target, round->depth, key, key_size, round_keys);
        key = round_keys + round->depth * round->cipher->subkey_count;
    }
    bool is_valid = true;
    for (size_t i = 0; i < hypothesis->subkeys.count; i++) {
        correct_subkeys[i] = key[hypothesis->subkeys.index[i]];
        is_valid = is_valid && correct_subkeys[i] < hypothesis->candidate_count;
    }
    return is_valid;
}
