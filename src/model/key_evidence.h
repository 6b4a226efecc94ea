/* What the metadata of an attack set say about its key. */
#pragma once

#include "model/hypothesis.h"

enum {
    LG_EVIDENCE_FIELDS = 1U << LG_PLAINTEXT | 1U << LG_CIPHERTEXT | 1U << LG_KEY,
    /* More than one, because the first record of a capture is the one most often corrupt. */
    LG_MAX_TEXT_PAIRS = 4,
    LG_KEY_DIGEST_SIZE = 16,
};

/* Starts zeroed. */
typedef struct {
    lg_text_pair pairs[LG_MAX_TEXT_PAIRS];
    size_t pair_count;
    bool has_correct_subkeys, keys_vary;
    uint8_t correct_subkeys[LG_MAX_SUBKEYS]; /* of the first trace */
    /* Identifies the key of the first trace in a saved state; zeros if that key is unknown, or so
     * short that its hash would disclose it. */
    uint8_t key_digest[LG_KEY_DIGEST_SIZE];
} lg_key_evidence;

/* `correct` is rows x subkeys, or NULL if the batch has no key. */
void lg_key_evidence_add_batch(lg_key_evidence *evidence, const lg_hypothesis *hypothesis,
                               const lg_batch *batch, const uint8_t *correct);

/* Rejects a batch whose first key is not the one that a loaded state was accumulated under. */
lg_status lg_key_evidence_check_batch(const lg_key_evidence *evidence, const lg_batch *batch,
                                      lg_error *error);

/* Rejects evidence of different keys. */
lg_status lg_key_evidence_merge(lg_key_evidence *evidence, const lg_key_evidence *other,
                                lg_error *error);

bool lg_key_evidence_has_digest(const lg_key_evidence *evidence);
