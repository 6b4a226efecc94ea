/* Re-encryption of the first traces' plaintexts under their keys. */
#pragma once

#include "batch/source.h"
#include "cipher/cipher.h"

/* Sets `*cipher` to the one that yields the ciphertexts, else NULL. */
lg_status lg_identify_cipher(lg_batch_source *source, const lg_cipher **cipher, lg_error *error);

/* Sets `*is_mismatch` if the source has texts and keys of the sizes of `cipher`, and none of its
 * first ciphertexts, zeros aside, is the encryption of its plaintext. */
lg_status lg_check_ciphertexts(lg_batch_source *source, const lg_cipher *cipher, bool *is_mismatch,
                               lg_error *error);
