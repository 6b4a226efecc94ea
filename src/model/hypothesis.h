/* What an attack assumes: the intermediate value for each input and key candidate. */
#pragma once

#include "accumulate/accumulator.h"
#include "batch/source.h"
#include "cipher/target.h"
#include "kernels/candidates.h"
#include "leakgauge/attack.h"

typedef enum {
    LG_CIPHER_HYPOTHESIS,
    LG_TABLE_HYPOTHESIS, /* --intermediates */
    LG_LABEL_HYPOTHESIS, /* no input: the label is the candidate, which only a template can score */
} lg_hypothesis_kind;

typedef struct {
    uint8_t at[LG_VALUES][LG_VALUES]; /* [input][candidate] */
} lg_value_table;

typedef struct {
    lg_hypothesis_kind kind;
    lg_cipher_round round; /* `cipher` is NULL unless the kind is LG_CIPHER_HYPOTHESIS */
    lg_field field;        /* of the inputs */
    lg_byte_selection subkeys;
    size_t input_count, candidate_count, value_bits;
    bool is_xor;        /* the value is a function of input ^ candidate */
    bool is_distance;   /* the value is XORed with the known, previous content of its register */
    size_t table_count; /* 1, or one per subkey of the cipher */
    lg_value_table *tables;
} lg_hypothesis;

/* Reads `subkeys`, `intermediates` and `outer_key` of `params`. `*hypothesis` starts zeroed, and
 * needs lg_hypothesis_clear even after a failure. */
lg_status lg_hypothesis_init(lg_hypothesis *hypothesis, const lg_attack_params *params,
                             const lg_source_shape *shape, lg_target_choice choice,
                             lg_error *error);
void lg_hypothesis_clear(lg_hypothesis *hypothesis);

/* Here and below, `subkey` is an index into hypothesis->subkeys. */
static inline size_t lg_hypothesis_get_table_index(const lg_hypothesis *hypothesis, size_t subkey) {
    return hypothesis->table_count > 1 ? hypothesis->subkeys.index[subkey] : 0;
}

static inline const lg_value_table *lg_hypothesis_get_table(const lg_hypothesis *hypothesis,
                                                            size_t subkey) {
    return hypothesis->tables + lg_hypothesis_get_table_index(hypothesis, subkey);
}

/* The user's table as inputs x candidates; no data unless the kind is LG_TABLE_HYPOTHESIS. */
lg_matrix lg_hypothesis_get_intermediates(const lg_hypothesis *hypothesis);

/* "sbox-out", "the table of intermediates" or "the labels". */
const char *lg_hypothesis_get_name(const lg_hypothesis *hypothesis);

/* Whether the subkeys are a complete round key of a cipher. */
static inline bool lg_hypothesis_covers_round(const lg_hypothesis *hypothesis) {
    return hypothesis->round.cipher &&
           hypothesis->subkeys.count == hypothesis->round.cipher->subkey_count;
}

/* Whether a key of `key_size` bytes determines the correct candidates. */
bool lg_hypothesis_accepts_key(const lg_hypothesis *hypothesis, size_t key_size);

/* Returns false if a byte of the key is not a candidate of the user's table. */
bool lg_hypothesis_derive_subkeys(const lg_hypothesis *hypothesis, const uint8_t *key,
                                  size_t key_size, uint8_t *correct_subkeys);
