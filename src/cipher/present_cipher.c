/* The descriptor of PRESENT (ISO/IEC 29192-2). Subkey 0 is the most significant nibble. From the
 * ciphertext, subkeys are the nibbles of a round key after the inverse bit permutation. */
#include <nettle/macros.h>

#include "cipher/target.h"

enum { SUBKEYS = 16, ROUNDS = 31, BLOCK = 8, SHORT_KEY = 10 };

/* The key is in the top bits. */
__extension__ typedef unsigned __int128 key_register;

static const uint8_t SBOX[16] = {12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2};
static const uint8_t INVERSE_SBOX[16] = {5, 14, 15, 8, 12, 1, 2, 13, 11, 4, 6, 3, 0, 7, 9, 10};

/* The algebraic normal form of the S-box, on all nibbles at once. */
static uint64_t substitute_nibbles(uint64_t a) {
    const uint64_t b = a >> 1, c = a >> 2, d = a >> 3, ones = 0x1111111111111111;
    uint64_t shared = a & d & (b ^ c), abc = a & b & c;
    return ((a ^ c ^ (b & c) ^ d) & ones) | ((b ^ abc ^ d ^ (d & (b ^ c)) ^ shared) & ones) << 1 |
           (~((a & b) ^ c ^ d ^ (d & (a ^ b)) ^ shared) & ones) << 2 |
           (~(a ^ b ^ (b & c) ^ abc ^ d ^ shared) & ones) << 3;
}

static uint64_t swap_bits(uint64_t state, uint64_t mask, unsigned distance) {
    uint64_t difference = (state ^ state >> distance) & mask;
    return state ^ difference ^ difference << distance;
}

/* Bit i moves to 16 i mod 63. */
static uint64_t permute_bits(uint64_t state) {
    state = swap_bits(swap_bits(state, 0x0a0a0a0a0a0a0a0a, 3), 0x00cc00cc00cc00cc, 6);
    return swap_bits(swap_bits(state, 0x0000f0f00000f0f0, 12), 0x00000000ff00ff00, 24);
}

/* The permutation has order three. */
static uint64_t unpermute_bits(uint64_t state) {
    return permute_bits(permute_bits(state));
}

static key_register substitute_key(key_register key, size_t key_size, const uint8_t *sbox) {
    for (unsigned shift = key_size == SHORT_KEY ? 124 : 120; shift <= 124; shift += 4) {
        unsigned nibble = (unsigned)(key >> shift) & 15;
        key ^= (key_register)(nibble ^ sbox[nibble]) << shift;
    }
    return key;
}

static size_t count_key_bits(size_t key_size) {
    return key_size == SHORT_KEY ? 80 : 128;
}

static key_register rotate_key(key_register key, size_t key_size, size_t distance) {
    size_t bit_count = count_key_bits(key_size);
    key_register mask = ~(key_register)0 << (128 - bit_count);
    return (key << distance | key >> (bit_count - distance)) & mask;
}

static key_register get_round_constant(size_t key_size, size_t round) {
    return (key_register)round << (key_size == SHORT_KEY ? 63 : 62);
}

/* From the register of round `round` (from 1) to that of the next, and back. */
static key_register advance_key(key_register key, size_t key_size, size_t round) {
    return substitute_key(rotate_key(key, key_size, 61), key_size, SBOX) ^
           get_round_constant(key_size, round);
}

static key_register rewind_key(key_register key, size_t key_size, size_t round) {
    key = substitute_key(key ^ get_round_constant(key_size, round), key_size, INVERSE_SBOX);
    return rotate_key(key, key_size, count_key_bits(key_size) - 61);
}

static key_register load_key(const uint8_t *bytes, size_t key_size) {
    key_register key = 0;
    for (size_t i = 0; i < key_size; i++)
        key |= (key_register)bytes[i] << (120 - 8 * i);
    return key;
}

static void encrypt_blocks(const uint8_t *key, size_t key_size, const uint8_t *plaintexts,
                           size_t count, uint8_t *ciphertexts) {
    for (size_t offset = 0; offset < count * BLOCK; offset += BLOCK) {
        key_register schedule = load_key(key, key_size);
        uint64_t state = READ_UINT64(plaintexts + offset);
        for (size_t round = 1; round <= ROUNDS; round++) {
            state = permute_bits(substitute_nibbles(state ^ (uint64_t)(schedule >> 64)));
            schedule = advance_key(schedule, key_size, round);
        }
        state ^= (uint64_t)(schedule >> 64);
        WRITE_UINT64(ciphertexts + offset, state);
    }
}

static uint8_t compute_value(lg_target target, size_t subkey, uint8_t input, uint8_t candidate) {
    (void)subkey;
    uint8_t sum = input ^ candidate;
    return target == LG_SBOX_IN              ? sum
           : lg_target_is_last_round(target) ? INVERSE_SBOX[sum]
                                             : SBOX[sum];
}

static void split_nibbles(uint64_t state, uint8_t *nibbles) {
    for (size_t i = 0; i < SUBKEYS; i++)
        nibbles[i] = state >> (60 - 4 * i) & 15;
}

static uint64_t join_nibbles(const uint8_t *nibbles) {
    uint64_t state = 0;
    for (size_t i = 0; i < SUBKEYS; i++)
        state = state << 4 | nibbles[i];
    return state;
}

static void split_texts(const lg_cipher_round *round, const uint8_t *texts, size_t count,
                        uint8_t *inputs, uint8_t *previous) {
    bool is_backwards = lg_target_is_last_round(round->target);
    for (size_t row = 0; row < count; row++, inputs += SUBKEYS) {
        uint64_t state = READ_UINT64(texts + row * BLOCK);
        for (size_t depth = 0;; depth++) {
            split_nibbles(is_backwards ? unpermute_bits(state) : state, inputs);
            if (depth == round->depth)
                break;
            for (size_t i = 0; i < SUBKEYS; i++)
                inputs[i] =
                    (is_backwards ? INVERSE_SBOX
                                  : SBOX)[inputs[i] ^ round->outer_subkeys[depth * SUBKEYS + i]];
            state = is_backwards ? join_nibbles(inputs) : permute_bits(join_nibbles(inputs));
        }
        if (previous)
            split_nibbles(is_backwards ? state : unpermute_bits(state), previous + row * SUBKEYS);
    }
}

static void derive_subkeys(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                           uint8_t *subkeys) {
    bool is_backwards = lg_target_is_last_round(target);
    key_register schedule = load_key(key, key_size);
    for (size_t round = 0; round <= (is_backwards ? ROUNDS : depth); round++) {
        uint64_t round_key = (uint64_t)(schedule >> 64);
        size_t index = is_backwards ? ROUNDS - round : round;
        if (index <= depth)
            split_nibbles(is_backwards ? unpermute_bits(round_key) : round_key,
                          subkeys + index * SUBKEYS);
        schedule = advance_key(schedule, key_size, round + 1);
    }
}

static key_register load_round_key(const uint8_t *subkeys, bool is_backwards) {
    return (key_register)(is_backwards ? permute_bits(join_nibbles(subkeys))
                                       : join_nibbles(subkeys))
           << 64;
}

/* Of a 128-bit register, the adjacent round key has 61 of the low 64 bits. */
static void derive_key(const lg_cipher_round *round, const uint8_t *subkeys, size_t key_size,
                       uint32_t free_bits, uint8_t *key) {
    bool is_backwards = lg_target_is_last_round(round->target);
    key_register schedule = load_round_key(subkeys, is_backwards);
    if (key_size == SHORT_KEY) {
        schedule |= (key_register)free_bits << 48;
    } else {
        uint64_t low =
            is_backwards
                ? ((uint64_t)advance_key(schedule, key_size, ROUNDS) & UINT64_MAX >> 3) |
                      (uint64_t)free_bits << 61
                : ((uint64_t)rewind_key(schedule, key_size, 1) & UINT64_MAX << 3) | free_bits;
        schedule = load_round_key(round->outer_subkeys, is_backwards) | low;
    }
    for (size_t i = ROUNDS; is_backwards && i > 0; i--)
        schedule = rewind_key(schedule, key_size, i);
    for (size_t i = 0; i < key_size; i++)
        key[i] = (uint8_t)(schedule >> (120 - 8 * i));
}

const lg_cipher lg_present_cipher = {
    .name = "present",
    .title = "PRESENT",
    .subkey_noun = "subkey",
    .block_size = BLOCK,
    .key_variants = {{SHORT_KEY, LG_MAX_OUTER_SUBKEYS / SUBKEYS, 1, 16},
                     {16, LG_MAX_OUTER_SUBKEYS / SUBKEYS, 2, 3}},
    .subkey_count = SUBKEYS,
    .input_bits = 4,
    .candidate_bits = 4,
    .value_bits = 4,
    .sbox_count = 1,
    .target_mask = LG_ALL_KEYED_TARGETS,
    .default_targets = {LG_SBOX_OUT, LG_SBOX_OUT_XOR, LG_LAST_ROUND_XOR, LG_LAST_ROUND,
                        LG_NO_TARGET},
    .encrypt_blocks = encrypt_blocks,
    .compute_value = compute_value,
    .split_texts = split_texts,
    .derive_subkeys = derive_subkeys,
    .derive_key = derive_key,
};
