/* Excluding rows of a batch source. The remaining rows are renumbered from 0 without gaps. */
#pragma once

#include "batch/source.h"
#include "util/buffer.h"

/* A zeroed mask keeps every row. */
typedef struct {
    uint64_t *words; /* a set bit excludes its row */
    size_t word_count, excluded_count;
} lg_row_mask;

void lg_row_mask_clear(lg_row_mask *mask);
lg_status lg_row_mask_exclude(lg_row_mask *mask, lg_span rows, lg_error *error);

static inline bool lg_row_mask_is_excluded(const lg_row_mask *mask, size_t row) {
    return row / 64 < mask->word_count && mask->words[row / 64] >> row % 64 & 1;
}

/* The number of kept rows among `rows`. A count of LG_UNKNOWN stays so. */
size_t lg_row_mask_count_kept(const lg_row_mask *mask, lg_span rows);

/* The source row of kept row `index`. */
size_t lg_row_mask_find_row(const lg_row_mask *mask, size_t index);

/* The source rows that hold the kept rows `indices`. */
lg_span lg_row_mask_map_span(const lg_row_mask *mask, lg_span indices);

/* Lists the first `max_count` excluded rows. */
lg_status lg_row_mask_list_excluded(const lg_row_mask *mask, size_t max_count, lg_index_list *rows,
                                    lg_error *error);

/* 0 if `batch` has no field but a fixed key. */
size_t lg_batch_count_rows(const lg_batch *batch);

/* Packed copies of a batch's fields. Starts zeroed. */
typedef struct {
    lg_buffer buffers[LG_FIELD_COUNT];
    lg_batch batch;
    size_t row_count;
} lg_batch_copy;

void lg_batch_copy_clear(lg_batch_copy *copy);

/* Empties `copy`, and reserves `row_capacity` rows with the fields of `batch`. */
lg_status lg_batch_copy_reset(lg_batch_copy *copy, const lg_batch *batch, size_t row_capacity,
                              lg_error *error);

/* Appends the rows of `batch` that `mask` keeps; its row 0 is the mask's row `first_row`. */
void lg_batch_copy_append(lg_batch_copy *copy, const lg_batch *batch, const lg_row_mask *mask,
                          size_t first_row);

/* lg_row_filter_add_batch is a batch callback that forwards the kept rows to `callback`. */
typedef struct {
    const lg_row_mask *mask;
    lg_batch_callback callback;
    void *user;
    size_t next_index; /* the number of the next kept row */
    lg_batch_copy copy;
} lg_row_filter;

lg_status lg_row_filter_add_batch(void *filter, const lg_batch *batch, size_t first_row,
                                  lg_error *error);
void lg_row_filter_clear(lg_row_filter *filter);
