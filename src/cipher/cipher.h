/* The cipher table. A cipher is one descriptor file and one row of LG_CIPHER_TABLE.
 *
 * The intermediate value of subkey i is compute_value(i, input, candidate) ^ previous, where
 * `input` and `previous` follow from the text alone. `previous` is the register content that the
 * value overwrites, and 0 unless the target is a distance. */
#pragma once

#include "leakgauge/cipher.h"
#include "util/context.h"

/* The first row is the default. */
#define LG_CIPHER_TABLE(ROW)                                                                       \
    ROW("aes", lg_aes_cipher)                                                                      \
    ROW("des", lg_des_cipher)                                                                      \
    ROW("tdes", lg_tdes_cipher)                                                                    \
    ROW("ascon128", lg_ascon128_cipher)                                                            \
    ROW("ascon-aead128", lg_ascon_aead128_cipher)                                                  \
    ROW("present", lg_present_cipher)

enum {
    LG_MAX_BLOCK_SIZE = 16,
    LG_MAX_KEY_LENGTH = 32,
    LG_MAX_ROUND_SUBKEYS = 64,
    LG_MAX_OUTER_SUBKEYS = 14 * 16,
    LG_MAX_DEFAULT_TARGETS = 4,
    LG_MAX_SBOXES = 8,
};

/* The round under attack, which lies `depth` known round keys away from the target's text. */
typedef struct {
    const lg_cipher *cipher;
    lg_target target;
    size_t depth;
    uint8_t outer_subkeys[LG_MAX_OUTER_SUBKEYS]; /* depth x subkey_count, outermost first */
} lg_cipher_round;

typedef struct {
    uint8_t plaintext[LG_MAX_BLOCK_SIZE], ciphertext[LG_MAX_BLOCK_SIZE];
} lg_text_pair;

/* The `user` of a cipher's key test. */
typedef struct {
    const lg_cipher_round *round;
    size_t key_size;
    lg_text_pair pair;
} lg_key_trial;

/* `candidates` has `count` rows of one byte per subkey. Returns the index of the first correct
 * row, else `count`. Called from any thread. */
typedef size_t (*lg_key_test)(const void *user, const uint8_t *candidates, size_t count);

typedef struct {
    size_t size;           /* in bytes; 0 ends the list */
    size_t round_count;    /* that --round can select */
    size_t attack_count;   /* round keys that an attack must recover in turn */
    size_t free_bit_count; /* key bits that those leave to exhaustive search */
} lg_key_variant;

struct lg_cipher {
    const char *name, *title; /* "aes", "AES" */
    const char *subkey_noun;  /* "byte" or "subkey" */
    size_t block_size;
    lg_key_variant key_variants[4]; /* by ascending size */
    size_t subkey_count, input_bits, candidate_bits, value_bits;
    /* If nonzero, the value is an S-box of input ^ candidate: one for all subkeys, or one each. */
    size_t sbox_count;
    bool has_byte_inputs; /* at depth 0, input i is text byte i, and subkey i is key byte i */
    /* If a key bit is in several subkeys: a largest set that shares none, as bits 1 << subkey. */
    uint64_t disjoint_subkeys;
    unsigned target_mask; /* bits 1 << target of the key-dependent targets */
    lg_target default_targets[LG_MAX_DEFAULT_TARGETS + 1]; /* ends with LG_NO_TARGET */

    void (*encrypt_blocks)(const uint8_t *key, size_t key_size, const uint8_t *plaintexts,
                           size_t count, uint8_t *ciphertexts);
    uint8_t (*compute_value)(lg_target target, size_t subkey, uint8_t input, uint8_t candidate);
    /* `inputs` and `previous` are count x subkey_count; `previous` is NULL unless the target is a
     * distance. */
    void (*split_texts)(const lg_cipher_round *round, const uint8_t *texts, size_t count,
                        uint8_t *inputs, uint8_t *previous);
    /* The correct candidates at each depth from 0 to `depth`: (depth + 1) x subkey_count. */
    void (*derive_subkeys)(lg_target target, size_t depth, const uint8_t *key, size_t key_size,
                           uint8_t *subkeys);
    /* The inverse, for the last round of an attack. `free_bits` supplies the remaining key bits. */
    void (*derive_key)(const lg_cipher_round *round, const uint8_t *subkeys, size_t key_size,
                       uint32_t free_bits, uint8_t *key);
    /* For LG_STATE_TARGETS: the state after round `round_count`, its key addition included. */
    void (*run_rounds)(const uint8_t *key, size_t key_size, lg_matrix plaintexts,
                       size_t round_count, uint8_t *states);
    /* Optional. Returns true if the preceding round has the same inputs; its subkeys, which are
     * known, then correlate as well as the correct ones. */
    bool (*derive_alias_subkeys)(const lg_cipher_round *round, uint8_t *subkeys);
    /* Optional. The plaintext that gives the S-boxes of `round`, from 1, the input `state`. */
    void (*derive_plaintext)(const uint8_t *key, size_t key_size, size_t round,
                             const uint8_t *state, uint8_t *plaintext);
    /* Optional. Returns a faster test than lg_test_candidates, or NULL. */
    lg_key_test (*select_key_test)(const lg_key_trial *trial, lg_cpu_level level);
};

/* Iterates over the table; NULL after the last row. */
const lg_cipher *lg_get_cipher(size_t index);

static inline const lg_cipher *lg_resolve_cipher(const lg_cipher *cipher) {
    return cipher ? cipher : lg_get_cipher(0);
}

/* NULL if the cipher has no key of `key_size` bytes. */
const lg_key_variant *lg_cipher_find_key_variant(const lg_cipher *cipher, size_t key_size);

static inline bool lg_cipher_accepts_key_size(const lg_cipher *cipher, size_t key_size) {
    return lg_cipher_find_key_variant(cipher, key_size) != NULL;
}

/* For messages, in bytes: "16, 24 or 32". */
typedef struct {
    char text[32];
} lg_key_size_list;
lg_key_size_list lg_cipher_format_key_sizes(const lg_cipher *cipher);

bool lg_cipher_verify_key(const lg_cipher *cipher, const uint8_t *key, size_t key_size,
                          const lg_text_pair *pair);

/* Searches the free key bits for one row of candidates. On failure, `key` has all of them 0. */
bool lg_complete_key(const lg_key_trial *trial, const uint8_t *subkeys, uint8_t *key);

/* The key test that works for every cipher. */
size_t lg_test_candidates(const void *trial, const uint8_t *candidates, size_t count);
