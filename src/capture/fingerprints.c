#define XXH_INLINE_ALL
#include "capture/fingerprints.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    ROWS_PER_TASK = 2048,
    ROWS_PER_STEP = 1 << 18,
    PREFETCH_DISTANCE = 16,
    BYTES_PER_FINGERPRINT = 13, /* the hash, and its share of the table that finds repeats */
    MAX_SAVED_FINGERPRINTS = 1 << 16,
    MAX_SAMPLE_BITS = 31,
};

void lg_fingerprints_clear(lg_fingerprint_set *set) {
    free(set->hashes);
    *set = (lg_fingerprint_set){0};
}

uint64_t lg_hash_row(lg_matrix matrix, size_t row) {
    size_t size = lg_get_type_size(matrix.type);
    if (lg_matrix_has_contiguous_rows(matrix) && matrix.columns <= 512)
        return XXH3_64bits(lg_matrix_get_address(matrix, row, 0), matrix.columns * size);
    uint64_t block[512], hash = 0;
    for (size_t i = 0; i < lg_ceil_div(matrix.columns, LG_COUNT(block)); i++) {
        lg_span part = lg_get_chunk_span(matrix.columns, LG_COUNT(block), i);
        lg_matrix_copy(
            lg_matrix_slice_columns(lg_matrix_slice_rows(matrix, (lg_span){row, 1}), part), block,
            0);
        hash = XXH3_64bits_withSeed(block, part.count * size, hash);
    }
    return hash;
}

typedef struct {
    lg_matrix traces;
    uint64_t *hashes;
} hash_args;

static void hash_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const hash_args *args = shared;
    lg_span rows = lg_get_chunk_span(args->traces.rows, ROWS_PER_TASK, index);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        __builtin_prefetch(lg_matrix_get_address(
            args->traces, lg_min(row + PREFETCH_DISTANCE, args->traces.rows - 1), 0));
        args->hashes[row] = lg_hash_row(args->traces, row);
    }
}

static lg_status reserve_hashes(lg_fingerprint_set *set, size_t added_count, lg_error *error) {
    size_t count = set->count + added_count;
    if (count <= set->capacity)
        return LG_OK;
    uint64_t *hashes = realloc(set->hashes, (count + count / 8) * sizeof *hashes);
    if (!hashes)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    set->hashes = hashes;
    set->capacity = count + count / 8;
    return LG_OK;
}

/* Applies the sampling to the hashes from `first` on, and tightens it until `max_count` remain. */
static void subsample_hashes(lg_fingerprint_set *set, size_t first, size_t max_count) {
    for (;; first = 0, set->sample_bits++) {
        uint64_t mask = ((uint64_t)1 << set->sample_bits) - 1;
        size_t end = set->count;
        for (size_t i = first; mask && i < end; i++)
            if (!(set->hashes[i] & mask))
                set->hashes[first++] = set->hashes[i];
        set->count = mask ? first : end;
        if (set->count <= max_count || set->sample_bits == MAX_SAMPLE_BITS)
            break;
    }
    set->count = lg_min(set->count, max_count);
}

lg_status lg_fingerprints_add_rows(lg_fingerprint_set *set, lg_context *context, lg_matrix traces,
                                   lg_error *error) {
    size_t max_count =
        lg_min(lg_context_get_memory_limit(context) / 4 / BYTES_PER_FINGERPRINT, INT32_MAX);
    for (size_t i = 0; i < lg_ceil_div(traces.rows, ROWS_PER_STEP); i++) {
        lg_span rows = lg_get_chunk_span(traces.rows, ROWS_PER_STEP, i);
        LG_TRY(reserve_hashes(set, rows.count, error));
        hash_args args = {lg_matrix_slice_rows(traces, rows), set->hashes + set->count};
        size_t task_count = lg_ceil_div(rows.count, ROWS_PER_TASK);
        lg_run_tasks_uninterruptible(context, task_count, hash_rows, &args, task_count > 1);
        set->count += rows.count;
        subsample_hashes(set, set->count - rows.count,
                         set->is_small ? MAX_SAVED_FINGERPRINTS : max_count);
    }
    return LG_OK;
}

/* An open-addressed table of indices. An index's spare bits hold some bits of its hash, which
 * avoids most reads of the hashes themselves. */
lg_status lg_fingerprints_count_repeats(lg_fingerprint_set *set, bool removes_repeats,
                                        size_t *repeat_count, lg_error *error) {
    uint64_t *hashes = set->hashes;
    size_t count = set->count, slot_count = count + count / 4 + 1, repeats = 0;
    LG_OWNED uint32_t *table = NULL;
    LG_TRY(LG_NEW(table, slot_count, error));
    const uint32_t tag_mask = UINT32_MAX << (32 - __builtin_clz((uint32_t)count | 1));
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = hashes[i], upcoming = hashes[lg_min(i + PREFETCH_DISTANCE, count - 1)];
        uint32_t tag = (uint32_t)hash & tag_mask;
        __builtin_prefetch(&table[(upcoming >> 32) * slot_count >> 32]);
        size_t slot = (hash >> 32) * slot_count >> 32;
        while (table[slot] &&
               ((table[slot] & tag_mask) != tag || hashes[(table[slot] & ~tag_mask) - 1] != hash))
            slot = slot + 1 == slot_count ? 0 : slot + 1;
        if (table[slot]) {
            repeats++;
            continue;
        }
        size_t index = removes_repeats ? i - repeats : i;
        if (index != i)
            hashes[index] = hash;
        table[slot] = tag | ((uint32_t)index + 1);
    }
    set->count -= removes_repeats ? repeats : 0;
    *repeat_count = repeats << set->sample_bits;
    return LG_OK;
}

lg_status lg_fingerprints_merge(lg_fingerprint_set *set, const lg_fingerprint_set *other,
                                lg_error *error) {
    LG_TRY(reserve_hashes(set, other->count, error));
    if (other->count)
        memcpy(set->hashes + set->count, other->hashes, other->count * sizeof *set->hashes);
    set->count += other->count;
    set->sample_bits = lg_max(set->sample_bits, other->sample_bits);
    subsample_hashes(set, 0, MAX_SAVED_FINGERPRINTS);
    return LG_OK;
}

lg_status lg_fingerprints_transfer(lg_fingerprint_set *set, lg_archive *archive, lg_error *error) {
    subsample_hashes(set, set->count, MAX_SAVED_FINGERPRINTS);
    uint64_t count = set->count;
    LG_TRY(lg_archive_transfer_count(archive, &set->sample_bits, MAX_SAMPLE_BITS, error));
    LG_TRY(lg_archive_transfer_count(archive, &count, MAX_SAVED_FINGERPRINTS, error));
    LG_TRY(reserve_hashes(set, count - set->count, error));
    set->count = count;
    return lg_archive_transfer_bytes(archive, set->hashes, count * sizeof *set->hashes, error);
}
