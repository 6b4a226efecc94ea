/* The descriptors of DES and triple DES (FIPS 46-3). Bits are numbered from 1, most significant
 * first. Triple DES is attacked at rounds 1 and 2 of each DES in turn, since two round keys
 * determine a DES key. */
#include <nettle/des.h>
#include <nettle/macros.h>
#include <string.h>

#include "cipher/target.h"

enum { SUBKEYS = 8, ROUNDS = 16, BLOCK = 8, FREE_BITS = 8 };

/* Four rows of 16 nibbles each, first column in the top nibble. */
static const uint64_t SBOXES[SUBKEYS][4] = {
    {0xe4d12fb83a6c5907, 0x0f74e2d1a6cb9538, 0x41e8d62bfc973a50, 0xfc8249175b3ea06d},
    {0xf18e6b34972dc05a, 0x3d47f28ec01a69b5, 0x0e7ba4d158c6932f, 0xd8a13f42b67c05e9},
    {0xa09e63f51dc7b428, 0xd709346a285ecbf1, 0xd6498f30b12c5ae7, 0x1ad069874fe3b52c},
    {0x7de3069a1285bc4f, 0xd8b56f03472c1ae9, 0xa690cb7df13e5284, 0x3f06a1d8945bc72e},
    {0x2c417ab6853fd0e9, 0xeb2c47d150fa3986, 0x421bad78f9c5630e, 0xb8c71e2d6f09a453},
    {0xc1af92680d34e75b, 0xaf427c9561de0b38, 0x9ef528c3704a1db6, 0x432c95fabe17608d},
    {0x4b2ef08d3c975a61, 0xd0b7491ae35c2f86, 0x14bdc37eaf680592, 0x6bd814a7950fe23c},
    {0xd2846fb1a93e50c7, 0x1fd8a374c56b0e92, 0x7b419ce206adf358, 0x21e74a8dfc90356b},
};
static const uint8_t P[32] = {16, 7, 20, 21, 29, 12, 28, 17, 1,  15, 23, 26, 5,  18, 31, 10,
                              2,  8, 24, 14, 32, 27, 3,  9,  19, 13, 30, 6,  22, 11, 4,  25};
static const uint8_t PC1[56] = {57, 49, 41, 33, 25, 17, 9,  1,  58, 50, 42, 34, 26, 18,
                                10, 2,  59, 51, 43, 35, 27, 19, 11, 3,  60, 52, 44, 36,
                                63, 55, 47, 39, 31, 23, 15, 7,  62, 54, 46, 38, 30, 22,
                                14, 6,  61, 53, 45, 37, 29, 21, 13, 5,  28, 20, 12, 4};
static const uint8_t PC2[48] = {14, 17, 11, 24, 1,  5,  3,  28, 15, 6,  21, 10, 23, 19, 12, 4,
                                26, 8,  16, 7,  27, 20, 13, 2,  41, 52, 31, 37, 47, 55, 30, 40,
                                51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32};
static const uint8_t TOTAL_SHIFTS[ROUNDS] = {1,  2,  4,  6,  8,  10, 12, 14,
                                             15, 17, 19, 21, 23, 25, 27, 28};

static uint8_t compute_value(lg_target target, size_t subkey, uint8_t input, uint8_t candidate) {
    (void)target;
    unsigned sum = input ^ candidate;
    return SBOXES[subkey][(sum >> 4 & 2) | (sum & 1)] >> (60 - 4 * (sum >> 1 & 15)) & 15;
}

/* The bit of the key that is bit `index` (from 0) of a round key, as a mask. */
static uint64_t get_key_bit(size_t round, bool is_decryption, size_t index) {
    size_t position = PC2[index] - 1U,
           shift = TOTAL_SHIFTS[is_decryption ? ROUNDS - 1 - round : round];
    return (uint64_t)1 << (64 - PC1[position / 28 * 28 + (position + shift) % 28]);
}

static void extract_round_key(uint64_t key, size_t round, bool is_decryption, uint8_t *subkeys) {
    memset(subkeys, 0, SUBKEYS);
    for (size_t i = 0; i < sizeof PC2; i++)
        subkeys[i / 6] |=
            (uint8_t)(((key & get_key_bit(round, is_decryption, i)) != 0) << (5 - i % 6));
}

/* Sets the bits of `*key` that a round key has, and returns their mask. */
static uint64_t insert_round_key(uint64_t *key, size_t round, bool is_decryption,
                                 const uint8_t *subkeys) {
    uint64_t mask = 0, bits = 0;
    for (size_t i = 0; i < sizeof PC2; i++) {
        uint64_t bit = get_key_bit(round, is_decryption, i);
        mask |= bit;
        bits |= subkeys[i / 6] >> (5 - i % 6) & 1 ? bit : 0;
    }
    *key = (*key & ~mask) | bits;
    return mask;
}

/* From the first round key and the second or, if that is NULL, `free_bits`. Parity is odd. */
static void assemble_key(bool is_decryption, const uint8_t *first, const uint8_t *second,
                         uint32_t free_bits, uint8_t key[BLOCK]) {
    uint64_t bits = 0;
    if (second)
        insert_round_key(&bits, 1, is_decryption, second);
    uint64_t missing = ~insert_round_key(&bits, 0, is_decryption, first) & 0xfefefefefefefefe;
    for (; !second && missing; missing &= missing - 1, free_bits >>= 1)
        bits |= free_bits & 1 ? missing & -missing : 0;
    WRITE_UINT64(key, bits);
    des_fix_parity(BLOCK, key, key);
}

typedef struct {
    uint32_t left, right;
} halves;

static halves permute_block(const uint8_t block[BLOCK]) {
    uint64_t columns = LE_READ_UINT64(block);
    halves state = {0, 0};
    /* The product gathers one bit of each byte, the last byte's on top. */
    for (size_t i = 0; i < 4; i++) {
        state.left = state.left << 8 |
                     (columns >> (6 - 2 * i) & 0x0101010101010101) * 0x0102040810204080 >> 56;
        state.right = state.right << 8 |
                      (columns >> (7 - 2 * i) & 0x0101010101010101) * 0x0102040810204080 >> 56;
    }
    return state;
}

static uint8_t expand_half(uint32_t half, size_t subkey) {
    return ROTL32((4 * subkey + 5) % 32, half) & 63;
}

static halves run_round(halves state, const uint8_t *subkeys) {
    uint32_t outputs = 0, permuted = 0;
    for (size_t i = 0; i < SUBKEYS; i++)
        outputs =
            outputs << 4 | compute_value(LG_SBOX_OUT, i, expand_half(state.right, i), subkeys[i]);
    for (size_t i = 0; i < sizeof P; i++)
        permuted = permuted << 1 | (outputs >> (32 - P[i]) & 1);
    return (halves){state.right, state.left ^ permuted};
}

/* The right half changes by left ^ right ^ P(S-box outputs). */
static void split_block(const uint8_t block[BLOCK], const uint8_t *round_keys, size_t depth,
                        uint8_t *inputs, uint8_t *previous) {
    halves state = permute_block(block);
    for (size_t round = 0; round < depth; round++)
        state = run_round(state, round_keys + round * SUBKEYS);
    uint32_t difference = 0;
    for (size_t i = 0; i < sizeof P && previous; i++)
        difference |= ((state.left ^ state.right) >> (31 - i) & 1) << (32 - P[i]);
    for (size_t i = 0; i < SUBKEYS; i++) {
        inputs[i] = expand_half(state.right, i);
        if (previous)
            previous[i] = difference >> (28 - 4 * i) & 15;
    }
}

static void run_des(const uint8_t *key, bool is_decryption, const uint8_t *in, size_t count,
                    uint8_t *out) {
    struct des_ctx des;
    des_set_key(&des, key); /* reports a weak key, and sets it all the same */
    (is_decryption ? des_decrypt : des_encrypt)(&des, count * BLOCK, out, in);
}

static void encrypt_blocks(const uint8_t *key, size_t key_size, const uint8_t *plaintexts,
                           size_t count, uint8_t *ciphertexts) {
    run_des(key, false, plaintexts, count, ciphertexts);
    if (key_size == BLOCK)
        return;
    run_des(key + BLOCK, true, ciphertexts, count, ciphertexts);
    run_des(key + 2 * BLOCK % key_size, false, ciphertexts, count, ciphertexts);
}

/* `stage` counts the three DES operations from the target's text. */
static bool is_decrypting_stage(lg_target target, size_t stage) {
    return lg_target_is_last_round(target) != (stage == 1);
}

static size_t get_key_offset(lg_target target, size_t stage, size_t key_size) {
    return (lg_target_is_last_round(target) ? 2 - stage : stage) * BLOCK % key_size;
}

static size_t count_stage_rounds(size_t key_size) {
    return key_size == BLOCK ? ROUNDS : 2;
}

static void split_texts(const lg_cipher_round *round, const uint8_t *texts, size_t count,
                        uint8_t *inputs, uint8_t *previous) {
    size_t stage_rounds = count_stage_rounds(round->cipher->key_variants->size);
    const uint8_t *round_keys = round->outer_subkeys;
    for (size_t stage = 0; stage < round->depth / stage_rounds;
         stage++, round_keys += 2 * SUBKEYS) {
        uint8_t key[BLOCK];
        bool is_decryption = is_decrypting_stage(round->target, stage);
        assemble_key(is_decryption, round_keys, round_keys + SUBKEYS, 0, key);
        run_des(key, is_decryption, texts, count, inputs);
        texts = inputs;
    }
    for (size_t offset = 0; offset < count * BLOCK; offset += BLOCK)
        split_block(texts + offset, round_keys, round->depth % stage_rounds, inputs + offset,
                    previous ? previous + offset : NULL);
}

static void derive_subkeys(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                           uint8_t *subkeys) {
    size_t stage_rounds = count_stage_rounds(key_size);
    for (size_t i = 0; i <= depth; i++) {
        const uint8_t *part = key + get_key_offset(target, i / stage_rounds, key_size);
        extract_round_key(READ_UINT64(part), i % stage_rounds,
                          is_decrypting_stage(target, i / stage_rounds), subkeys + i * SUBKEYS);
    }
}

static void derive_key(const lg_cipher_round *round, const uint8_t *subkeys, size_t key_size,
                       uint32_t free_bits, uint8_t *key) {
    for (size_t stage = 0; stage < key_size / BLOCK; stage++) {
        bool is_last = stage + 1 == key_size / BLOCK;
        const uint8_t *outer = round->outer_subkeys + 2 * stage * SUBKEYS;
        assemble_key(is_decrypting_stage(round->target, stage), is_last ? subkeys : outer,
                     is_last ? NULL : outer + SUBKEYS, free_bits,
                     key + get_key_offset(round->target, stage, key_size));
    }
}

/* The halves are not swapped between round 16 of one DES and round 1 of the next. */
static bool derive_alias_subkeys(const lg_cipher_round *round, uint8_t *subkeys) {
    if (round->depth == 0 || round->depth % 2)
        return false;
    uint8_t key[BLOCK];
    const uint8_t *round_keys = round->outer_subkeys + (round->depth - 2) * SUBKEYS;
    bool is_decryption = is_decrypting_stage(round->target, round->depth / 2 - 1);
    assemble_key(is_decryption, round_keys, round_keys + SUBKEYS, 0, key);
    extract_round_key(READ_UINT64(key), ROUNDS - 1, is_decryption, subkeys);
    return true;
}

#define DES_MEMBERS                                                                                \
    .subkey_noun = "subkey", .block_size = BLOCK, .subkey_count = SUBKEYS, .input_bits = 6,        \
    .candidate_bits = 6, .value_bits = 4, .sbox_count = SUBKEYS,                                   \
    .target_mask = LG_ALL_KEYED_TARGETS & ~(1U << LG_SBOX_IN),                                     \
    .default_targets = {LG_SBOX_OUT, LG_SBOX_OUT_XOR, LG_LAST_ROUND_XOR, LG_LAST_ROUND,            \
                        LG_NO_TARGET},                                                             \
    .encrypt_blocks = encrypt_blocks, .compute_value = compute_value, .split_texts = split_texts,  \
    .derive_subkeys = derive_subkeys, .derive_key = derive_key

const lg_cipher lg_des_cipher = {
    .name = "des",
    .title = "DES",
    .key_variants = {{BLOCK, ROUNDS, 1, FREE_BITS}},
    DES_MEMBERS,
};

const lg_cipher lg_tdes_cipher = {
    .name = "tdes",
    .title = "triple DES",
    .derive_alias_subkeys = derive_alias_subkeys,
    .key_variants = {{2 * BLOCK, 2, 3, FREE_BITS}, {3 * BLOCK, 2, 5, FREE_BITS}},
    DES_MEMBERS,
};
