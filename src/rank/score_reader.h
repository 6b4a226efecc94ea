/* Passes over a source of scores, as differences from the true candidate's score. */
#pragma once

#include "kernels/ranks.h"
#include "rank/score_source.h"

/* One subkey of a block of traces. Column 0 is the true candidate; it and the padding hold 0. */
typedef struct {
    size_t subkey;
    lg_span rows;
    const double *values;
    size_t stride;
} lg_differences;

/* Called for several subkeys at once, and for each subkey in the order of the traces. */
typedef void (*lg_difference_visitor)(void *user, lg_differences block);

typedef struct {
    lg_difference_visitor visit;
    void *user;
} lg_score_observer;

typedef struct {
    lg_context *context;
    lg_score_source *source;
    uint64_t seed;
    size_t trace_count, subkey_count, candidate_count;
    size_t width;      /* candidate_count, padded for the kernels */
    size_t fold_count; /* consecutive parts of the traces, which the jackknife leaves out in turn */
    size_t block_rows; /* traces read at a time: a power of two */
    size_t floored_count;       /* scores of -infinity in the last pass */
    double *cached_differences; /* subkeys x traces x stride, if the source is small */
    lg_score_observer observer; /* also sees the next pass, which clears it */
} lg_score_reader;

/* Reads the first `trace_count` traces of `source`. */
lg_score_reader lg_score_reader_create(lg_context *context, lg_score_source *source,
                                       size_t trace_count, uint64_t seed);
void lg_score_reader_clear(lg_score_reader *reader);
lg_status lg_score_reader_run_pass(lg_score_reader *reader, const char *stage,
                                   lg_difference_visitor visit, void *user, lg_error *error);

/* Runs a pass for the observer alone, if it is still set. */
lg_status lg_score_reader_flush_observer(lg_score_reader *reader, lg_error *error);

/* For a visitor whose work parts by tiles of LG_RANK_TILE candidates. */
void lg_run_tile_tasks(const lg_score_reader *reader, lg_task task, void *shared);

static inline size_t lg_get_fold_index(const lg_score_reader *reader, size_t trace) {
    return trace * reader->fold_count / reader->trace_count;
}

/* The number of indices i below `total` with i * part_count / total == part. */
static inline size_t lg_get_part_size(size_t total, size_t part_count, size_t part) {
    return lg_ceil_div((part + 1) * total, part_count) - lg_ceil_div(part * total, part_count);
}

static inline size_t lg_get_fold_size(const lg_score_reader *reader, size_t fold) {
    return lg_get_part_size(reader->trace_count, reader->fold_count, fold);
}

/* Refuses a table that alone exceeds --memory. */
lg_status lg_score_reader_check_memory(const lg_score_reader *reader, const char *table_name,
                                       double bytes, lg_error *error);
