/* The descriptor of AES. Past the last round, subkeys are those of the equivalent inverse cipher:
 * round keys after InvMixColumns. */
#include <string.h>

#include "cipher/aes.h"
#include "cipher/target.h"

static uint8_t compute_value(lg_target target, size_t subkey, uint8_t input, uint8_t candidate) {
    (void)subkey;
    uint8_t sum = input ^ candidate;
    if (target == LG_SBOX_IN)
        return sum;
    return lg_target_is_last_round(target) ? lg_aes_inverse_sbox[sum] : lg_aes_sbox[sum];
}

/* Replaces `state` by the next round's input; `registers` gets the value before MixColumns. */
static void peel_round(bool is_backwards, const uint8_t *subkeys, uint8_t state[LG_BLOCK],
                       uint8_t registers[LG_BLOCK]) {
    for (size_t i = 0; i < LG_BLOCK; i++) {
        size_t shifted = lg_aes_shift[i];
        if (is_backwards)
            registers[shifted] = lg_aes_inverse_sbox[state[i] ^ subkeys[i]];
        else
            registers[i] = lg_aes_sbox[state[shifted] ^ subkeys[shifted]];
    }
    memcpy(state, registers, LG_BLOCK);
    (is_backwards ? lg_aes_invert_mix_columns : lg_aes_mix_columns)(state);
}

static void split_texts(const lg_cipher_round *round, const uint8_t *texts, size_t count,
                        uint8_t *inputs, uint8_t *previous) {
    bool is_backwards = lg_target_is_last_round(round->target);
    uint8_t previous_index[LG_BLOCK], peeled[LG_BLOCK];
    for (size_t i = 0; i < LG_BLOCK; i++)
        previous_index[is_backwards ? i : lg_aes_shift[i]] = is_backwards ? lg_aes_shift[i] : i;
    memcpy(inputs, texts, count * LG_BLOCK);
    for (size_t offset = 0; offset < count * LG_BLOCK && (round->depth || previous);
         offset += LG_BLOCK) {
        for (size_t depth = 0; depth < round->depth; depth++)
            peel_round(is_backwards, round->outer_subkeys + depth * LG_BLOCK, inputs + offset,
                       peeled);
        const uint8_t *registers = round->depth ? peeled : texts + offset;
        for (size_t i = 0; i < LG_BLOCK && previous; i++)
            previous[offset + i] = registers[previous_index[i]];
    }
}

static void derive_subkeys(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                           uint8_t *subkeys) {
    bool is_backwards = lg_target_is_last_round(target);
    if (!is_backwards && depth == 0) {
        memcpy(subkeys, key, LG_BLOCK);
        return;
    }
    lg_aes aes;
    lg_aes_expand_key(&aes, key, key_size);
    for (size_t i = 0; i <= depth; i++, subkeys += LG_BLOCK) {
        memcpy(subkeys, aes.round_keys[is_backwards ? aes.rounds - i : i], LG_BLOCK);
        if (is_backwards && i > 0)
            lg_aes_invert_mix_columns(subkeys);
    }
}

static void derive_key(const lg_cipher_round *round, const uint8_t *subkeys, size_t key_size,
                       uint32_t free_bits, uint8_t *key) {
    (void)free_bits;
    uint8_t round_keys[2 * LG_BLOCK];
    size_t outer_size = round->depth ? LG_BLOCK : 0;
    if (!lg_target_is_last_round(round->target)) {
        memcpy(round_keys, round->outer_subkeys, LG_BLOCK);
        memcpy(round_keys + outer_size, subkeys, LG_BLOCK);
        memcpy(key, round_keys, key_size);
        return;
    }
    memcpy(round_keys, subkeys, LG_BLOCK);
    memcpy(round_keys + LG_BLOCK, round->outer_subkeys, LG_BLOCK);
    if (round->depth)
        lg_aes_mix_columns(round_keys);
    lg_aes_invert_key_schedule(round_keys + LG_BLOCK + outer_size - key_size, key_size, key);
}

static void derive_plaintext(const uint8_t *key, size_t key_size, size_t round,
                             const uint8_t *state, uint8_t *plaintext) {
    lg_aes aes;
    lg_aes_expand_key(&aes, key, key_size);
    uint8_t block[LG_BLOCK];
    memcpy(plaintext, state, LG_BLOCK);
    while (round--) {
        for (size_t i = 0; i < LG_BLOCK; i++)
            block[i] = plaintext[i] ^= aes.round_keys[round][i];
        lg_aes_invert_mix_columns(block);
        for (size_t i = 0; i < LG_BLOCK && round; i++)
            plaintext[lg_aes_shift[i]] = lg_aes_inverse_sbox[block[i]];
    }
}

static void run_rounds(const uint8_t *key, size_t key_size, lg_matrix plaintexts,
                       size_t round_count, uint8_t *states) {
    lg_aes aes;
    lg_aes_expand_key(&aes, key, key_size);
    for (size_t row = 0; row < plaintexts.rows; row++)
        lg_aes_run_rounds(&aes, (const uint8_t *)lg_matrix_get_address(plaintexts, row, 0),
                          round_count, states + row * LG_BLOCK);
}

const lg_cipher lg_aes_cipher = {
    .name = "aes",
    .title = "AES",
    .subkey_noun = "byte",
    .block_size = LG_BLOCK,
    .key_variants = {{16, 10, 1}, {24, 12, 2}, {32, 14, 2}},
    .subkey_count = LG_BLOCK,
    .input_bits = 8,
    .candidate_bits = 8,
    .value_bits = 8,
    .sbox_count = 1,
    .has_byte_inputs = true,
    .target_mask = LG_ALL_KEYED_TARGETS | LG_STATE_TARGETS,
    .default_targets = {LG_SBOX_OUT, LG_LAST_ROUND_XOR, LG_LAST_ROUND, LG_SBOX_IN, LG_NO_TARGET},
    .encrypt_blocks = lg_aes_encrypt,
    .compute_value = compute_value,
    .split_texts = split_texts,
    .derive_subkeys = derive_subkeys,
    .derive_plaintext = derive_plaintext,
    .derive_key = derive_key,
    .run_rounds = run_rounds,
    .select_key_test = lg_aes_select_key_test,
};
