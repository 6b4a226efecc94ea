/* Invalid values: NaN, infinity and over-range markers. Either the traces or the samples that hold
 * them are left out, whichever keeps more values. A sample is left out by keeping a NaN or an
 * infinity in it, since no statistic tests such a column. */
#pragma once

#include "batch/row_mask.h"

/* Starts zeroed. */
typedef struct {
    uint64_t value_count;
    lg_row_mask rows;      /* the traces to leave out */
    lg_index_list columns; /* the samples to leave out */
    bool has_markers;      /* then pass each batch through lg_replace_markers */
} lg_invalid_values;

void lg_invalid_values_clear(lg_invalid_values *invalid);

/* Reads `source` once, or twice if it has invalid values. Leaving out a sample also loses it in
 * `earlier_trace_count` traces of a saved state. */
lg_status lg_find_invalid_values(lg_context *context, lg_batch_source *source,
                                 size_t earlier_trace_count, lg_invalid_values *invalid,
                                 lg_error *error);

/* If `traces` may hold markers, points it to a copy in `buffer` that has NaN for each. */
lg_status lg_replace_markers(lg_context *context, lg_matrix *traces, lg_buffer *buffer,
                             lg_error *error);

/* Says what was left out. `first_sample` is the position of column 0 in the file. */
void lg_invalid_values_add_warnings(const lg_invalid_values *invalid, size_t first_sample,
                                    lg_warning_list *warnings);

/* The same for batches that are seen only once. Starts zeroed. */
typedef struct {
    lg_invalid_values totals;
    size_t row_count; /* including those left out */
    lg_batch_copy copy;
    lg_buffer marker_buffer;
} lg_value_filter;

/* Replaces `*batch` by its valid rows, which may be none, until the next call. */
lg_status lg_value_filter_apply(lg_value_filter *filter, lg_context *context, lg_batch *batch,
                                size_t earlier_trace_count, lg_error *error);
void lg_value_filter_clear(lg_value_filter *filter);
