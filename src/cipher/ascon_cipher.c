/* The descriptors of Ascon-128 (version 1.2) and Ascon-AEAD128 (NIST SP 800-232). The plaintext is
 * the nonce, and the ciphertext is the tag of an empty message without associated data.
 *
 * With key words k0, k1 and nonce words n0, n1, the first S-box layer gives, up to constants,
 * (n1 & k0) ^ n0 in word 0 and (n0 & ~(k0 ^ k1 ^ 0xf0)) ^ n1 in word 1. The linear layer XORs three
 * bits of each. So subkey j is the three key bits behind bit j of word 0 or, at depth 1, of word 1.
 * Each key bit is in three subkeys, and is decided by their majority. */
#include <nettle/macros.h>

#include "cipher/target.h"

enum { SUBKEYS = 64, BLOCK = 16, WORDS = 5, FIRST_CONSTANT = 0xf0 };

static const unsigned ROTATIONS[WORDS][3] = {
    {0, 19, 28}, {0, 61, 39}, {0, 1, 6}, {0, 10, 17}, {0, 7, 41}};

static uint64_t rotate_right(uint64_t word, unsigned distance) {
    return word >> distance | word << (-distance & 63);
}

static uint64_t diffuse_word(uint64_t word, size_t index) {
    return word ^ rotate_right(word, ROTATIONS[index][1]) ^ rotate_right(word, ROTATIONS[index][2]);
}

static void permute_state(uint64_t x[WORDS]) {
    for (uint64_t constant = FIRST_CONSTANT; constant >= 0x4b; constant -= 0x0f) {
        const uint64_t in[WORDS] = {x[0] ^ x[4], x[1], x[2] ^ constant ^ x[1], x[3], x[4] ^ x[3]};
        for (size_t i = 0; i < WORDS; i++)
            x[i] = in[i] ^ (~in[(i + 1) % WORDS] & in[(i + 2) % WORDS]);
        x[1] ^= x[0], x[0] ^= x[4], x[3] ^= x[2], x[2] = ~x[2];
        for (size_t i = 0; i < WORDS; i++)
            x[i] = diffuse_word(x[i], i);
    }
}

/* SP 800-232 is little-endian. */
static uint64_t load_word(bool is_nist, const uint8_t *bytes) {
    return is_nist ? LE_READ_UINT64(bytes) : READ_UINT64(bytes);
}

static void store_word(bool is_nist, uint64_t word, uint8_t *bytes) {
    word = is_nist ? __builtin_bswap64(word) : word;
    WRITE_UINT64(bytes, word);
}

static void compute_tags(bool is_nist, const uint8_t *key, const uint8_t *nonces, size_t count,
                         uint8_t *tags) {
    const uint64_t k0 = load_word(is_nist, key), k1 = load_word(is_nist, key + 8),
                   top = (uint64_t)1 << 63;
    for (size_t offset = 0; offset < count * BLOCK; offset += BLOCK) {
        uint64_t x[WORDS] = {is_nist ? 0x00001000808c0001 : 0x80400c0600000000, k0, k1,
                             load_word(is_nist, nonces + offset),
                             load_word(is_nist, nonces + offset + 8)};
        permute_state(x);
        x[3] ^= k0;
        x[4] ^= k1 ^ (is_nist ? top : 1); /* domain separation */
        x[0] ^= is_nist ? 1 : top;        /* padding */
        x[is_nist ? 2 : 1] ^= k0;         /* after the rate */
        x[is_nist ? 3 : 2] ^= k1;
        permute_state(x);
        store_word(is_nist, x[3] ^ k0, tags + offset);
        store_word(is_nist, x[4] ^ k1, tags + offset + 8);
    }
}

/* Bits 0 to 2 of the input multiply the key bits, and bit 3 is added. */
static uint8_t compute_value(lg_target target, size_t subkey, uint8_t input, uint8_t candidate) {
    (void)target, (void)subkey;
    return (uint8_t)__builtin_parity(input & (candidate | 8U));
}

static void gather_triples(uint64_t word, size_t depth, uint8_t *triples) {
    uint64_t second = rotate_right(word, ROTATIONS[depth][1]),
             third = rotate_right(word, ROTATIONS[depth][2]);
    for (size_t j = 0; j < SUBKEYS; j++)
        triples[j] = (word >> j & 1) | (second >> j & 1) << 1 | (third >> j & 1) << 2;
}

static uint64_t compute_majority(const uint8_t *triples, size_t depth) {
    uint64_t votes[3] = {0};
    for (size_t i = 0; i < 3; i++)
        for (size_t j = 0; j < SUBKEYS; j++)
            votes[i] |= (uint64_t)(triples[j] >> i & 1) << (j + ROTATIONS[depth][i]) % 64;
    return (votes[0] & votes[1]) | (votes[2] & (votes[0] | votes[1]));
}

extern const lg_cipher lg_ascon_aead128_cipher;

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is lg_cipher's
static void split_texts(const lg_cipher_round *round, const uint8_t *texts, size_t count,
                        uint8_t *inputs, uint8_t *previous) {
    (void)previous;
    bool is_nist = round->cipher == &lg_ascon_aead128_cipher;
    size_t depth = round->depth;
    for (size_t row = 0; row < count; row++, texts += BLOCK, inputs += SUBKEYS) {
        uint64_t added = diffuse_word(load_word(is_nist, texts + 8 * depth), depth);
        gather_triples(load_word(is_nist, texts + 8 - 8 * depth), depth, inputs);
        for (size_t j = 0; j < SUBKEYS; j++)
            inputs[j] |= (added >> j & 1) << 3;
    }
}

static void derive_triples(bool is_nist, size_t depth, const uint8_t *key, uint8_t *subkeys) {
    uint64_t k0 = load_word(is_nist, key);
    gather_triples(k0, 0, subkeys);
    if (depth)
        gather_triples(~(k0 ^ load_word(is_nist, key + 8) ^ FIRST_CONSTANT), 1, subkeys + SUBKEYS);
}

static void derive_key(const lg_cipher_round *round, const uint8_t *subkeys, size_t key_size,
                       uint32_t free_bits, uint8_t *key) {
    (void)key_size, (void)free_bits;
    bool is_nist = round->cipher == &lg_ascon_aead128_cipher;
    uint64_t k0 = compute_majority(round->outer_subkeys, 0);
    store_word(is_nist, k0, key);
    store_word(is_nist, ~compute_majority(subkeys, 1) ^ k0 ^ FIRST_CONSTANT, key + 8);
}

static void encrypt_v12(const uint8_t *key, size_t key_size, const uint8_t *nonces, size_t count,
                        uint8_t *tags) {
    (void)key_size;
    compute_tags(false, key, nonces, count, tags);
}

static void encrypt_nist(const uint8_t *key, size_t key_size, const uint8_t *nonces, size_t count,
                         uint8_t *tags) {
    (void)key_size;
    compute_tags(true, key, nonces, count, tags);
}

static void derive_v12_subkeys(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                               uint8_t *subkeys) {
    (void)target, (void)key_size;
    derive_triples(false, depth, key, subkeys);
}

static void derive_nist_subkeys(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                                uint8_t *subkeys) {
    (void)target, (void)key_size;
    derive_triples(true, depth, key, subkeys);
}

#define ASCON_MEMBERS                                                                              \
    .subkey_noun = "subkey", .block_size = BLOCK, .key_variants = {{BLOCK, 1, 2}},                 \
    .subkey_count = SUBKEYS, .input_bits = 4, .candidate_bits = 3, .value_bits = 1,                \
    .disjoint_subkeys = 0x2449124489224893, .target_mask = 1U << LG_SBOX_OUT,                      \
    .default_targets = {LG_SBOX_OUT, LG_NO_TARGET}, .compute_value = compute_value,                \
    .split_texts = split_texts, .derive_key = derive_key

const lg_cipher lg_ascon128_cipher = {
    .name = "ascon128",
    .title = "Ascon-128",
    .encrypt_blocks = encrypt_v12,
    .derive_subkeys = derive_v12_subkeys,
    ASCON_MEMBERS,
};

const lg_cipher lg_ascon_aead128_cipher = {
    .name = "ascon-aead128",
    .title = "Ascon-AEAD128",
    .encrypt_blocks = encrypt_nist,
    .derive_subkeys = derive_nist_subkeys,
    ASCON_MEMBERS,
};
