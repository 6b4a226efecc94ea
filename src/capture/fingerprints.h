/* 64-bit hashes of traces, for counting duplicates in bounded memory. */
#pragma once

#include "util/archive.h"
#include "util/context.h"
#include "util/matrix.h"

/* Past its size limit, a set keeps the hashes whose low `sample_bits` are zero. Equal traces are
 * then kept or dropped together, and counts are estimates. Starts zeroed. */
typedef struct {
    uint64_t *hashes;
    size_t count, capacity;
    uint64_t sample_bits;
    bool is_small; /* limited to the size that a saved state holds */
} lg_fingerprint_set;

void lg_fingerprints_clear(lg_fingerprint_set *set);

uint64_t lg_hash_row(lg_matrix matrix, size_t row);

/* Adds one hash per row, within a quarter of the memory limit. */
lg_status lg_fingerprints_add_rows(lg_fingerprint_set *set, lg_context *context, lg_matrix traces,
                                   lg_error *error);

/* Counts the rows that repeat an earlier one. With `removes_repeats`, drops their hashes. */
lg_status lg_fingerprints_count_repeats(lg_fingerprint_set *set, bool removes_repeats,
                                        size_t *repeat_count, lg_error *error);

/* Both limit the set to the size that a saved state holds. */
lg_status lg_fingerprints_merge(lg_fingerprint_set *set, const lg_fingerprint_set *other,
                                lg_error *error);
lg_status lg_fingerprints_transfer(lg_fingerprint_set *set, lg_archive *archive, lg_error *error);
