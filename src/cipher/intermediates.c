/* The intermediate values of any cipher in the table, under a known key. */
#include <string.h>

#include "cipher/target.h"

enum { CHUNK_ROWS = 64 };

lg_status lg_check_target(const lg_cipher *cipher, lg_target target, size_t round, size_t text_size,
                          size_t key_size, size_t *subkey_count, lg_error *error) {
    *subkey_count = text_size;
    if (!lg_target_needs_key(target))
        return LG_OK;
    const char *name = lg_get_target_name(target);
    if (!(cipher->target_mask >> target & 1))
        return lg_fail(error, LG_BAD_USAGE, "--target %s is not defined for %s; use %s", name,
                       cipher->title, lg_get_target_name(cipher->default_targets[0]));
    bool needs_block = round > 1 || lg_target_is_distance(target) || lg_target_is_state(target) ||
                       !cipher->has_byte_inputs;
    if (text_size > cipher->block_size || (needs_block && text_size < cipher->block_size))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is a value of %s, with blocks of %zu bytes, and the %s has %zu; pass "
                       "--cipher or --intermediates for another cipher",
                       name, cipher->title, cipher->block_size,
                       lg_get_field_name(lg_target_get_input_field(target)), text_size);
    const lg_key_variant *variant = lg_cipher_find_key_variant(cipher, key_size);
    if (key_size && !variant)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is a value of %s, with keys of %s bytes, and the key has %zu", name,
                       cipher->title, lg_cipher_format_key_sizes(cipher).text, key_size);
    if (variant && round > variant->round_count)
        return lg_fail(error, LG_BAD_USAGE, "--round %zu: %s with this key has %zu rounds", round,
                       cipher->title, variant->round_count);
    if (!cipher->has_byte_inputs)
        *subkey_count = cipher->subkey_count;
    return LG_OK;
}

void lg_split_texts(const lg_cipher_round *round, lg_matrix texts, uint8_t *inputs,
                    uint8_t *previous) {
    const lg_cipher *cipher = round->cipher;
    if (texts.columns == cipher->block_size && texts.row_stride == (ptrdiff_t)texts.columns) {
        cipher->split_texts(round, texts.data, texts.rows, inputs, previous);
        return;
    }
    for (size_t row = 0; row < texts.rows; row++) {
        uint8_t block[LG_MAX_BLOCK_SIZE] = {0};
        size_t offset = row * cipher->subkey_count;
        memcpy(block, lg_matrix_get_address(texts, row, 0), texts.columns);
        cipher->split_texts(round, block, 1, inputs + offset, previous ? previous + offset : NULL);
    }
}

void lg_value_calculator_init(lg_value_calculator *calculator, const lg_cipher *cipher,
                              lg_target target, size_t round) {
    calculator->round = (lg_cipher_round){cipher, target, lg_max(round, 1) - 1};
    calculator->key_size = 0;
    for (size_t sbox = 0; sbox < cipher->sbox_count; sbox++)
        for (size_t input = 0; input < 1U << cipher->input_bits; input++)
            calculator->sboxes[sbox][input] = cipher->compute_value(target, sbox, input, 0);
}

const uint8_t *lg_value_calculator_set_key(lg_value_calculator *calculator, const uint8_t *key,
                                           size_t key_size) {
    lg_cipher_round *round = &calculator->round;
    if (key_size != calculator->key_size || memcmp(key, calculator->key, key_size) != 0) {
        memcpy(calculator->key, key, calculator->key_size = key_size);
        round->cipher->derive_subkeys(round->target, round->depth, key, key_size,
                                      round->outer_subkeys);
    }
    return round->outer_subkeys + round->depth * round->cipher->subkey_count;
}

static void compute_chunk(const lg_value_calculator *calculator, const uint8_t *subkeys,
                          lg_matrix texts, uint8_t *restrict values) {
    const lg_cipher_round *round = &calculator->round;
    const lg_cipher *cipher = round->cipher;
    size_t width = cipher->subkey_count, count = texts.rows * width;
    bool is_distance = lg_target_is_distance(round->target);
    uint8_t previous[CHUNK_ROWS * LG_MAX_ROUND_SUBKEYS];
    if (lg_target_is_state(round->target)) {
        cipher->run_rounds(calculator->key, calculator->key_size, texts, round->depth + 1, values);
        if (round->target == LG_ROUND_XOR)
            cipher->run_rounds(calculator->key, calculator->key_size, texts, round->depth,
                               previous);
        for (size_t i = 0; i < count && round->target == LG_ROUND_XOR; i++)
            values[i] ^= previous[i];
        return;
    }
    lg_split_texts(round, texts, values, is_distance ? previous : NULL);
    for (size_t subkey = 0; subkey < width; subkey++) {
        uint8_t candidate = subkeys[subkey];
        const uint8_t *sbox = calculator->sboxes[cipher->sbox_count > 1 ? subkey : 0];
        if (cipher->sbox_count)
            for (size_t i = subkey; i < count; i += width)
                values[i] = sbox[values[i] ^ candidate];
        else
            for (size_t i = subkey; i < count; i += width)
                values[i] = cipher->compute_value(round->target, subkey, values[i], candidate);
    }
    for (size_t i = 0; i < count && is_distance; i++)
        values[i] ^= previous[i];
}

void lg_compute_intermediates(lg_value_calculator *calculator, lg_matrix texts, lg_matrix keys,
                              uint8_t *values) {
    for (size_t first = 0, end = 0; first < texts.rows; first = end) {
        const void *key = lg_matrix_get_address(keys, keys.rows > 1 ? first : 0, 0);
        size_t limit = lg_min(texts.rows, first + CHUNK_ROWS);
        for (end = keys.rows > 1 ? first + 1 : limit; end < limit; end++)
            if (memcmp(key, lg_matrix_get_address(keys, end, 0), keys.columns) != 0)
                break;
        compute_chunk(calculator, lg_value_calculator_set_key(calculator, key, keys.columns),
                      lg_matrix_slice_rows(texts, (lg_span){first, end - first}),
                      values + first * calculator->round.cipher->subkey_count);
    }
}
