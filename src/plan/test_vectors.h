/* The inputs of a fixed-vs-random campaign, by the TVLA procedure (Goodwill et al., 2011; Becker et
 * al., 2013). */
#pragma once

#include "analysis/partition.h"
#include "util/write_policy.h"

typedef enum { LG_FIXED_INPUT, LG_SEMI_FIXED_INPUT, LG_FIXED_KEY } lg_vector_kind;

typedef struct {
    lg_vector_kind kind;
    const lg_cipher *cipher;
    lg_byte_string key; /* of the device; with a size of 0, the published one */
    size_t key_size;    /* in bytes; 0 for the cipher's smallest */
    uint64_t trace_count, seed;
    double fixed_fraction;
} lg_vector_params;

/* Opens plaintext.npy, labels.npy, key.npy and inputs.csv in `directory`; the caller commits. */
lg_status lg_write_test_vectors(lg_context *context, const lg_vector_params *params,
                                lg_write_policy *policy, const char *directory, lg_error *error);
