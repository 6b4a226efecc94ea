/* Intermediate values that depend on one subkey, and their leakage models. */
#pragma once

#include "cipher/cipher.h"
#include "util/matrix.h"

enum {
    LG_ALL_KEYED_TARGETS =
        (1U << LG_ROUND_OUT) - 1 - (1U << LG_PLAINTEXT_BYTE) - (1U << LG_CIPHERTEXT_BYTE),
    LG_STATE_TARGETS = 1U << LG_ROUND_OUT | 1U << LG_ROUND_XOR,
};

const char *lg_get_target_name(lg_target target);
const char *lg_get_model_name(lg_model model);

/* LG_PLAINTEXT or LG_CIPHERTEXT: the text that the value is computed from. */
lg_field lg_target_get_input_field(lg_target target);
bool lg_target_needs_key(lg_target target);
bool lg_target_is_last_round(lg_target target);

/* Whether the value is a byte of a round's state, which depends on more than one subkey. */
static inline bool lg_target_is_state(lg_target target) {
    return target == LG_ROUND_OUT || target == LG_ROUND_XOR;
}

/* Whether the value is the XOR of the old and new contents of a register. */
bool lg_target_is_distance(lg_target target);

/* LG_EACH_BIT keeps the value whole: its bits are taken apart when the result is computed. */
size_t lg_model_count_classes(lg_model model);
size_t lg_model_count_narrow_classes(lg_model model, size_t value_bits);
uint8_t lg_model_get_class(lg_model model, uint8_t value);
void lg_model_fill_class_table(lg_model model, uint8_t class_table[256]);

/* Checks that `cipher` has `target` in `round` (from 1), for texts of `text_size` bytes, and sets
 * the number of values per trace. A `key_size` of 0 is not checked. */
lg_status lg_check_target(const lg_cipher *cipher, lg_target target, size_t round, size_t text_size,
                          size_t key_size, size_t *subkey_count, lg_error *error);

/* Computes the intermediate values of a key-dependent target. Each thread needs its own. */
typedef struct {
    lg_cipher_round round;
    size_t key_size;
    uint8_t key[LG_MAX_KEY_LENGTH];
    uint8_t sboxes[LG_MAX_SBOXES][256];
} lg_value_calculator;

/* The arguments have passed lg_check_target. */
void lg_value_calculator_init(lg_value_calculator *calculator, const lg_cipher *cipher,
                              lg_target target, size_t round);

/* Returns the correct candidates of the calculator's round. Cheap if the key has not changed. */
const uint8_t *lg_value_calculator_set_key(lg_value_calculator *calculator, const uint8_t *key,
                                           size_t key_size);

/* `texts` and `keys` are packed bytes; `keys` may have one row. `values` is texts.rows x
 * subkey_count of the cipher. */
void lg_compute_intermediates(lg_value_calculator *calculator, lg_matrix texts, lg_matrix keys,
                              uint8_t *values);

/* lg_cipher.split_texts for packed rows with any stride. Narrow texts are padded with zeros. */
void lg_split_texts(const lg_cipher_round *round, lg_matrix texts, uint8_t *inputs,
                    uint8_t *previous);

/* Parses --byte, ascending and without repeats. NULL selects all `available` (at most 256). */
lg_status lg_select_bytes(const char *list, size_t available, lg_byte_selection *bytes,
                          lg_error *error);

/* Copies `requested`, or selects all `available` (at most 256) if its count is 0. */
lg_status lg_resolve_byte_selection(const lg_byte_selection *requested, size_t available,
                                    lg_byte_selection *bytes, lg_error *error);
