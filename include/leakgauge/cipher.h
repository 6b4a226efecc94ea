/* Ciphers, their intermediate values, and leakage models. */
#ifndef LEAKGAUGE_CIPHER_H
#define LEAKGAUGE_CIPHER_H

#include <stddef.h>
#include <stdint.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A built-in cipher. In parameters, NULL selects the default. */
typedef struct lg_cipher lg_cipher;

/* `name` is a value of --cipher, such as "aes". Returns NULL if there is no such cipher. */
LG_API const lg_cipher *lg_find_cipher(const char *name);
LG_API const char *lg_cipher_get_name(const lg_cipher *cipher);

/* The intermediate values of docs/attacks.md. Template files store these numbers. */
typedef enum {
    LG_NO_TARGET = -1,
    LG_SBOX_OUT,
    LG_SBOX_IN,
    LG_LAST_ROUND,
    LG_LAST_ROUND_XOR,
    LG_PLAINTEXT_BYTE,
    LG_CIPHERTEXT_BYTE,
    LG_SBOX_OUT_XOR,
    LG_ROUND_OUT, /* the state after a round; for detection only */
    LG_ROUND_XOR, /* that, XOR the state before the round */
    LG_TARGETS,   /* the number of targets */
} lg_target;

/* The function that maps an intermediate value to its class. */
typedef enum {
    LG_NO_MODEL = -1,
    LG_HAMMING_WEIGHT,
    LG_IDENTITY,
    LG_EACH_BIT,
    LG_BIT_0, /* LG_BIT_0 + i is bit i */
} lg_model;

/* Indices of bytes or subkeys, in ascending order. In parameters, a count of 0 selects all. */
typedef struct {
    size_t count;
    uint8_t index[256];
} lg_byte_selection;

#ifdef __cplusplus
}
#endif

#endif
