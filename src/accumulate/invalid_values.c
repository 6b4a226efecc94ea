#include "accumulate/invalid_values.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/validity.h"
#include "util/array.h"
#include "util/warnings.h"

enum { VALUES_PER_TASK = 1 << 18, COLUMNS_PER_STEP = 256, MAX_LISTED_RANGES = 8 };

typedef struct {
    size_t index, count;
} counted_index;

typedef struct {
    lg_context *context;
    lg_invalid_values *invalid;
    size_t row_count, column_count;
    counted_index *columns; /* each with its invalid values; NULL until one is found */
    size_t *column_ranks;   /* set for the second pass: 1 for the column with the most */
    counted_index *rows;    /* each invalid row, with the largest rank of its invalid columns */
    size_t invalid_row_count;
} value_scan;

typedef struct {
    const lg_validity_kernels *kernels;
    lg_matrix traces;
    size_t rows_per_task;
    bool *is_suspect;
} block_scan;

void lg_invalid_values_clear(lg_invalid_values *invalid) {
    lg_row_mask_clear(&invalid->rows);
    lg_index_list_clear(&invalid->columns);
    *invalid = (lg_invalid_values){0};
}

static void clear_scan(value_scan *scan) {
    lg_release(scan->columns);
    lg_release(scan->column_ranks);
    lg_release(scan->rows);
}

static bool has_suspect_value(const lg_validity_kernels *kernels, lg_matrix matrix) {
    if (!lg_matrix_has_contiguous_rows(matrix))
        matrix = lg_matrix_transpose(matrix);
    return !lg_matrix_has_contiguous_rows(matrix) || kernels->has_suspect_value(matrix);
}

static void scan_block(void *shared, size_t index, size_t worker) {
    (void)worker;
    const block_scan *scan = shared;
    lg_span rows = lg_get_chunk_span(scan->traces.rows, scan->rows_per_task, index);
    scan->is_suspect[index] =
        has_suspect_value(scan->kernels, lg_matrix_slice_rows(scan->traces, rows));
}

static lg_status count_invalid_value(value_scan *scan, size_t column, double value,
                                     lg_error *error) {
    if (!scan->columns)
        LG_TRY(LG_NEW(scan->columns, scan->column_count, error));
    scan->columns[column].count++;
    scan->invalid->value_count++;
    scan->invalid->has_markers |= lg_is_over_range_marker(value);
    return LG_OK;
}

static lg_status scan_row(value_scan *scan, lg_matrix trace, size_t row, lg_error *error) {
    const lg_validity_kernels *kernels = lg_validity_kernels_select(scan->context);
    size_t max_rank = 0;
    for (size_t step = 0; step < lg_ceil_div(trace.columns, COLUMNS_PER_STEP); step++) {
        lg_span span = lg_get_chunk_span(trace.columns, COLUMNS_PER_STEP, step);
        lg_matrix part = lg_matrix_slice_columns(trace, span);
        if (lg_matrix_has_contiguous_rows(part) && !kernels->has_suspect_value(part))
            continue;
        double values[COLUMNS_PER_STEP];
        lg_matrix_convert_to_doubles(part, values, COLUMNS_PER_STEP);
        for (size_t i = 0; i < span.count; i++) {
            if (lg_is_valid_value(values[i]))
                continue;
            if (scan->column_ranks)
                max_rank = lg_max(max_rank, scan->column_ranks[span.first + i]);
            else
                LG_TRY(count_invalid_value(scan, span.first + i, values[i], error));
        }
    }
    if (max_rank) {
        LG_TRY(LG_GROW(scan->rows, scan->invalid_row_count, error));
        scan->rows[scan->invalid_row_count++] = (counted_index){row, max_rank};
    }
    return LG_OK;
}

static lg_status scan_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    value_scan *scan = user;
    lg_matrix traces = batch->traces;
    block_scan blocks = {lg_validity_kernels_select(scan->context), traces,
                         lg_max(16, VALUES_PER_TASK / traces.columns)};
    size_t task_count = lg_ceil_div(traces.rows, blocks.rows_per_task);
    LG_OWNED bool *is_suspect = NULL;
    LG_TRY(LG_NEW(is_suspect, task_count, error));
    blocks.is_suspect = is_suspect;
    LG_TRY(lg_run_tasks_threaded_if(task_count > 2, scan->context, task_count, scan_block, &blocks,
                                    error));
    for (size_t task = 0; task < task_count; task++) {
        lg_span rows = lg_get_chunk_span(traces.rows, blocks.rows_per_task, task);
        for (size_t row = rows.first; is_suspect[task] && row < rows.first + rows.count; row++)
            LG_TRY(scan_row(scan, lg_matrix_slice_rows(traces, (lg_span){row, 1}), first_row + row,
                            error));
    }
    scan->row_count = first_row + traces.rows;
    return LG_OK;
}

static int compare_by_descending_count(const void *a, const void *b) {
    const counted_index *left = a, *right = b;
    if (left->count != right->count)
        return left->count < right->count ? 1 : -1;
    return (left->index > right->index) - (left->index < right->index);
}

/* Columns that are left out already come first. */
static lg_status rank_columns(value_scan *scan, lg_error *error) {
    LG_TRY(LG_NEW(scan->column_ranks, scan->column_count, error));
    for (size_t i = 0; i < scan->column_count; i++)
        scan->columns[i].index = i;
    for (size_t i = 0; i < scan->invalid->columns.count; i++)
        scan->columns[scan->invalid->columns.items[i]].count = SIZE_MAX;
    qsort(scan->columns, scan->column_count, sizeof *scan->columns, compare_by_descending_count);
    for (size_t i = 0; i < scan->column_count; i++)
        scan->column_ranks[scan->columns[i].index] = i + 1;
    return LG_OK;
}

/* Leaves out the k columns with the most invalid values and each row that is invalid elsewhere,
 * for the k that keeps the most of `total_rows` x column_count values. */
static lg_status choose_exclusions(value_scan *scan, size_t total_rows, size_t row_offset,
                                   lg_error *error) {
    LG_OWNED size_t *rows_by_rank = NULL;
    LG_TRY(LG_NEW(rows_by_rank, scan->column_count + 1, error));
    for (size_t i = 0; i < scan->invalid_row_count; i++)
        rows_by_rank[scan->rows[i].count]++;
    lg_invalid_values *invalid = scan->invalid;
    size_t best_k = invalid->columns.count, kept_rows = total_rows - scan->invalid_row_count;
    double best_value_count = 0;
    for (size_t k = 0; k < scan->column_count; k++) {
        kept_rows += rows_by_rank[k];
        double value_count = (double)kept_rows * (double)(scan->column_count - k);
        if (k >= invalid->columns.count && value_count > best_value_count)
            best_k = k, best_value_count = value_count;
    }
    lg_index_list_clear(&invalid->columns);
    for (size_t i = 0; i < scan->column_count; i++)
        if (scan->column_ranks[i] <= best_k)
            LG_TRY(lg_index_list_append(&invalid->columns, i, error));
    for (const counted_index *row = scan->rows; row < scan->rows + scan->invalid_row_count; row++)
        if (row->count > best_k)
            LG_TRY(
                lg_row_mask_exclude(&invalid->rows, (lg_span){row_offset + row->index, 1}, error));
    return LG_OK;
}

lg_status lg_find_invalid_values(lg_context *context, lg_batch_source *source,
                                 size_t earlier_trace_count, lg_invalid_values *invalid,
                                 lg_error *error) {
    if (lg_type_is_integer(source->shape.type) || source->shape.samples == 0)
        return LG_OK;
    __attribute__((cleanup(clear_scan)))
    value_scan scan = {context, invalid, .column_count = source->shape.samples};
    lg_pass_request request = {"checking values", {0, LG_UNKNOWN}, {0, scan.column_count}};
    LG_TRY(lg_source_run_pass(source, request, scan_batch, &scan, error));
    if (!scan.columns)
        return LG_OK;
    LG_TRY(rank_columns(&scan, error));
    LG_TRY(lg_source_run_pass(source, request, scan_batch, &scan, error));
    return choose_exclusions(&scan, earlier_trace_count + scan.row_count, 0, error);
}

lg_status lg_replace_markers(lg_context *context, lg_matrix *traces, lg_buffer *buffer,
                             lg_error *error) {
    if (!traces->data || traces->type < LG_F32 ||
        !has_suspect_value(lg_validity_kernels_select(context), *traces))
        return LG_OK;
    size_t count = traces->rows * traces->columns;
    LG_TRY(lg_buffer_reserve(buffer, count * lg_get_type_size(traces->type), error));
    lg_matrix_copy(*traces, buffer->bytes, traces->columns);
    *traces = lg_matrix_of(buffer->bytes, traces->type, traces->rows, traces->columns);
    float *floats = buffer->bytes;
    double *doubles = buffer->bytes;
    for (size_t i = 0; i < count && traces->type == LG_F32; i++)
        floats[i] = lg_is_over_range_marker(floats[i]) ? NAN : floats[i];
    for (size_t i = 0; i < count && traces->type == LG_F64; i++)
        doubles[i] = lg_is_over_range_marker(doubles[i]) ? NAN : doubles[i];
    return LG_OK;
}

void lg_invalid_values_add_warnings(const lg_invalid_values *invalid, size_t first_sample,
                                    lg_warning_list *warnings) {
    __attribute__((cleanup(lg_index_list_clear))) lg_index_list rows = {0}, positions = {0};
    lg_row_mask_list_excluded(&invalid->rows, 1 << 20, &rows, NULL);
    for (size_t i = 0; i < invalid->columns.count; i++)
        lg_index_list_append(&positions, first_sample + invalid->columns.items[i], NULL);
    LG_OWNED char *row_text = rows.count ? lg_index_list_format(rows, MAX_LISTED_RANGES) : NULL;
    LG_OWNED char *position_text =
        positions.count ? lg_index_list_format(positions, MAX_LISTED_RANGES) : NULL;
    if (row_text)
        lg_warnings_add(warnings,
                        "Invalid values (NaN, infinite or over-range): left out %zu of the traces "
                        "(row %s), which loses less than leaving out their samples.",
                        invalid->rows.excluded_count, row_text);
    if (position_text)
        lg_warnings_add(warnings,
                        "Invalid values (NaN, infinite or over-range): left out %zu of the samples "
                        "(%s), which loses less than leaving out their traces. A leak there would "
                        "not be found.",
                        positions.count, position_text);
}

lg_status lg_value_filter_apply(lg_value_filter *filter, lg_context *context, lg_batch *batch,
                                size_t earlier_trace_count, lg_error *error) {
    lg_matrix traces = batch->traces;
    lg_invalid_values *totals = &filter->totals;
    size_t first_row = filter->row_count, earlier_exclusions = totals->rows.excluded_count;
    filter->row_count += traces.rows;
    if (lg_type_is_integer(traces.type) || !traces.data || !traces.columns)
        return LG_OK;
    __attribute__((cleanup(clear_scan)))
    value_scan scan = {context, totals, .column_count = traces.columns};
    LG_TRY(scan_batch(&scan, batch, 0, error));
    if (!scan.columns)
        return LG_OK;
    LG_TRY(rank_columns(&scan, error));
    LG_TRY(scan_batch(&scan, batch, 0, error));
    /* A sample is lost for all later batches too, so a single trace never outweighs one. */
    size_t total_rows = lg_max(earlier_trace_count + traces.rows, traces.columns + 1);
    LG_TRY(choose_exclusions(&scan, total_rows, first_row, error));
    if (totals->rows.excluded_count > earlier_exclusions) {
        lg_matrix key = batch->key;
        LG_TRY(lg_batch_copy_reset(&filter->copy, batch, traces.rows, error));
        lg_batch_copy_append(&filter->copy, batch, &totals->rows, first_row);
        *batch = filter->copy.batch;
        batch->key = key.rows == 1 ? key : batch->key;
    }
    return totals->has_markers && batch->traces.rows
               ? lg_replace_markers(context, &batch->traces, &filter->marker_buffer, error)
               : LG_OK;
}

void lg_value_filter_clear(lg_value_filter *filter) {
    lg_invalid_values_clear(&filter->totals);
    lg_batch_copy_clear(&filter->copy);
    lg_release(filter->marker_buffer.bytes);
    *filter = (lg_value_filter){0};
}
