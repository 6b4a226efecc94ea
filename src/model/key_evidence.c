#include "model/key_evidence.h"

#include <nettle/sha2.h>
#include <string.h>

enum { MIN_HASHED_KEY_SIZE = 16 };

static void compute_key_digest(lg_matrix keys, uint8_t digest[LG_KEY_DIGEST_SIZE]) {
    static const uint8_t DOMAIN[] = "leakgauge state key";
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof DOMAIN, DOMAIN);
    sha256_update(&hash, keys.columns, keys.data);
    sha256_digest(&hash, LG_KEY_DIGEST_SIZE, digest);
}

bool lg_key_evidence_has_digest(const lg_key_evidence *evidence) {
    static const uint8_t ZEROS[LG_KEY_DIGEST_SIZE] = {0};
    return memcmp(evidence->key_digest, ZEROS, sizeof ZEROS) != 0;
}

static void add_text_pairs(lg_key_evidence *evidence, const lg_batch *batch, size_t block_size) {
    static const uint8_t ZEROS[LG_MAX_BLOCK_SIZE] = {0};
    if (!batch->plaintext.data || batch->plaintext.columns != block_size ||
        !batch->ciphertext.data || batch->ciphertext.columns != block_size)
        return;
    for (size_t row = 0; row < batch->plaintext.rows && evidence->pair_count < LG_MAX_TEXT_PAIRS;
         row++) {
        lg_text_pair *pair = &evidence->pairs[evidence->pair_count];
        memcpy(pair->plaintext, lg_matrix_get_address(batch->plaintext, row, 0), block_size);
        memcpy(pair->ciphertext, lg_matrix_get_address(batch->ciphertext, row, 0), block_size);
        evidence->pair_count += memcmp(pair->ciphertext, ZEROS, block_size) != 0;
    }
}

void lg_key_evidence_add_batch(lg_key_evidence *evidence, const lg_hypothesis *hypothesis,
                               const lg_batch *batch, const uint8_t *correct) {
    if (hypothesis->round.cipher)
        add_text_pairs(evidence, batch, hypothesis->round.cipher->block_size);
    if (!correct || batch->traces.rows == 0)
        return;
    size_t count = hypothesis->subkeys.count;
    if (!evidence->has_correct_subkeys && batch->key.data &&
        batch->key.columns >= MIN_HASHED_KEY_SIZE)
        compute_key_digest(batch->key, evidence->key_digest);
    if (!evidence->has_correct_subkeys)
        memcpy(evidence->correct_subkeys, correct, count);
    evidence->has_correct_subkeys = true;
    evidence->keys_vary |= memcmp(evidence->correct_subkeys, correct, count) != 0 ||
                           memcmp(correct, correct + count, (batch->traces.rows - 1) * count) != 0;
}

lg_status lg_key_evidence_check_batch(const lg_key_evidence *evidence, const lg_batch *batch,
                                      lg_error *error) {
    if (evidence->has_correct_subkeys || !batch->key.data || !lg_key_evidence_has_digest(evidence))
        return LG_OK;
    uint8_t digest[LG_KEY_DIGEST_SIZE];
    compute_key_digest(batch->key, digest);
    if (memcmp(digest, evidence->key_digest, sizeof digest) == 0)
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT,
                   "these traces have another key than the state's first trace; to add traces of "
                   "different keys, save the state with --show-key");
}

lg_status lg_key_evidence_merge(lg_key_evidence *evidence, const lg_key_evidence *other,
                                lg_error *error) {
    bool has_digest = lg_key_evidence_has_digest(evidence);
    if (evidence->has_correct_subkeys && other->has_correct_subkeys
            ? memcmp(evidence->correct_subkeys, other->correct_subkeys, LG_MAX_SUBKEYS) != 0
            : has_digest && lg_key_evidence_has_digest(other) &&
                  memcmp(evidence->key_digest, other->key_digest, LG_KEY_DIGEST_SIZE) != 0)
        return lg_fail(error, LG_BAD_INPUT, "the two sets of traces differ in their true subkeys");
    if (!evidence->has_correct_subkeys)
        memcpy(evidence->correct_subkeys, other->correct_subkeys, LG_MAX_SUBKEYS);
    if (!has_digest)
        memcpy(evidence->key_digest, other->key_digest, LG_KEY_DIGEST_SIZE);
    evidence->has_correct_subkeys |= other->has_correct_subkeys;
    evidence->keys_vary |= other->keys_vary;
    for (size_t i = 0; i < other->pair_count && evidence->pair_count < LG_MAX_TEXT_PAIRS; i++)
        evidence->pairs[evidence->pair_count++] = other->pairs[i];
    return LG_OK;
}
