#include "analysis/cipher_identification.h"

#include <string.h>

enum { CHECKED_ROWS = 256 };

typedef struct {
    const lg_cipher *cipher;
    size_t match_count, mismatch_count;
} comparison;

static bool fits_cipher(const lg_source_shape *shape, const lg_cipher *cipher) {
    return shape->width[LG_PLAINTEXT] == cipher->block_size &&
           shape->width[LG_CIPHERTEXT] == cipher->block_size &&
           lg_cipher_accepts_key_size(cipher, shape->width[LG_KEY]);
}

static lg_status compare_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    (void)first_row, (void)error;
    static const uint8_t ZEROS[LG_MAX_BLOCK_SIZE] = {0};
    comparison *counts = user;
    size_t size = counts->cipher->block_size;
    for (size_t row = 0; row < batch->plaintext.rows && !counts->match_count; row++) {
        lg_text_pair pair;
        memcpy(pair.plaintext, lg_matrix_get_address(batch->plaintext, row, 0), size);
        memcpy(pair.ciphertext, lg_matrix_get_address(batch->ciphertext, row, 0), size);
        const void *key = lg_matrix_get_address(batch->key, batch->key.rows > 1 ? row : 0, 0);
        if (lg_cipher_verify_key(counts->cipher, key, batch->key.columns, &pair))
            counts->match_count++;
        else
            counts->mismatch_count += memcmp(pair.ciphertext, ZEROS, size) != 0;
    }
    return LG_OK;
}

static lg_status compare_ciphertexts(lg_batch_source *source, comparison *counts, lg_error *error) {
    if (!fits_cipher(&source->shape, counts->cipher))
        return LG_OK;
    lg_pass_request request = {"checking the ciphertexts",
                               {0, CHECKED_ROWS},
                               .fields = 1U << LG_PLAINTEXT | 1U << LG_CIPHERTEXT | 1U << LG_KEY};
    return lg_source_run_pass(source, request, compare_batch, counts, error);
}

lg_status lg_identify_cipher(lg_batch_source *source, const lg_cipher **cipher, lg_error *error) {
    *cipher = NULL;
    /* The default cipher needs no identification, and a pipe would be spooled for it. */
    if (source->shape.is_piped && fits_cipher(&source->shape, lg_get_cipher(0)))
        return LG_OK;
    for (size_t i = 0; lg_get_cipher(i) && !*cipher; i++) {
        comparison counts = {lg_get_cipher(i)};
        LG_TRY(compare_ciphertexts(source, &counts, error));
        *cipher = counts.match_count ? counts.cipher : NULL;
    }
    return LG_OK;
}

lg_status lg_check_ciphertexts(lg_batch_source *source, const lg_cipher *cipher, bool *is_mismatch,
                               lg_error *error) {
    comparison counts = {lg_resolve_cipher(cipher)};
    LG_TRY(compare_ciphertexts(source, &counts, error));
    *is_mismatch = counts.mismatch_count && !counts.match_count;
    return LG_OK;
}
