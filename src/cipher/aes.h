/* AES primitives and key schedule. Only src/cipher includes this. */
#pragma once

#include "cipher/cipher.h"

enum { LG_BLOCK = 16 };

extern const uint8_t lg_aes_sbox[256], lg_aes_inverse_sbox[256], lg_aes_round_constants[11];

/* ShiftRows moves byte lg_aes_shift[i] of the state to position i. */
extern const uint8_t lg_aes_shift[LG_BLOCK];

typedef struct {
    size_t rounds;
    uint8_t round_keys[15][LG_BLOCK];
} lg_aes;

static inline bool lg_aes_is_key_length(size_t length) {
    return length == 16 || length == 24 || length == 32;
}

void lg_aes_expand_key(lg_aes *aes, const uint8_t *key, size_t length);

/* The key of `length` bytes whose schedule ends in the `length` bytes of `end`. */
void lg_aes_invert_key_schedule(const uint8_t *end, size_t length, uint8_t *key);

/* MixColumns and its inverse, in place. */
void lg_aes_mix_columns(uint8_t state[LG_BLOCK]);
void lg_aes_invert_mix_columns(uint8_t state[LG_BLOCK]);

/* The state after round `rounds`, key addition included; aes->rounds gives the ciphertext. */
void lg_aes_run_rounds(const lg_aes *aes, const uint8_t plaintext[LG_BLOCK], size_t rounds,
                       uint8_t state[LG_BLOCK]);

/* Encrypts `count` packed blocks, with the CPU's AES instructions where it has them. */
void lg_aes_encrypt(const uint8_t *key, size_t length, const uint8_t *plaintexts, size_t count,
                    uint8_t *ciphertexts);

lg_key_test lg_aes_select_key_test(const lg_key_trial *trial, lg_cpu_level level);
