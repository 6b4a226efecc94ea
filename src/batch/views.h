/* Batch sources that present another source differently. Each borrows that source. */
#pragma once

#include "batch/source.h"
#include "util/buffer.h"

/* Some columns, at positions 0, 1, 2, ... of the view. */
typedef struct {
    lg_batch_source base;
    lg_batch_source *source;
    lg_index_list columns; /* borrowed; ascending and not empty */
} lg_column_view;

/* The trace count of `source` must be known. */
lg_column_view lg_create_column_view(lg_batch_source *source, lg_index_list columns);

/* Leading traces, each with the metadata of a neighbouring row. */
typedef struct {
    lg_batch_source base;
    lg_batch_source *source;
    size_t first_trace;
    lg_batch metadata; /* owned; starts at row 0 of the source */
} lg_shifted_view;

/* Loads the metadata of the first `row_count` rows, which must be at least 2 and exist. */
lg_status lg_shifted_view_open(lg_shifted_view *view, lg_batch_source *source, size_t row_count,
                               lg_error *error);

/* With a `shift` of 1 or -1, trace i gets the metadata of row i + shift. */
static inline void lg_shifted_view_set_shift(lg_shifted_view *view, int shift) {
    view->first_trace = shift < 0;
}

void lg_shifted_view_clear(lg_shifted_view *view);
