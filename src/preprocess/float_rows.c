#include "preprocess/float_rows.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/interleaved.h"

void lg_float_rows_clear(lg_float_rows *rows) {
    lg_release(LG_TAKE(rows->values));
}

lg_status lg_float_rows_load(lg_context *context, lg_matrix traces, size_t max_rows,
                             lg_float_rows *rows, lg_error *error) {
    *rows = (lg_float_rows){lg_signal_kernels_select(context), NULL, lg_min(max_rows, traces.rows),
                            traces.columns};
    LG_TRY(LG_NEW_SCRATCH(rows->values, rows->rows * rows->columns, error));
    for (size_t row = 0; row < rows->rows; row++)
        rows->kernels->load_row(lg_get_row(traces, row * traces.rows / rows->rows),
                                lg_float_rows_get_row(rows, row));
    return LG_OK;
}

void lg_float_rows_compute_mean(const lg_float_rows *rows, float *mean) {
    memset(mean, 0, rows->columns * sizeof *mean);
    for (size_t row = 0; row < rows->rows; row++)
        rows->kernels->add_scaled_values(lg_float_rows_get_row(rows, row), 1 / (float)rows->rows,
                                         rows->columns, mean);
}

void lg_float_rows_centre(lg_float_rows *rows, float *mean) {
    lg_float_rows_compute_mean(rows, mean);
    for (size_t row = 0; row < rows->rows; row++)
        rows->kernels->add_scaled_values(mean, -1, rows->columns, lg_float_rows_get_row(rows, row));
}

double lg_compute_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, lg_compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void lg_interleave_block(const lg_stage *stage, const lg_row_block *block, float *values) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    enum { STEP = 496 }; /* the staged samples stay in the level-1 cache */
    float staging[STEP * LG_BLOCK_ROWS];
    for (size_t step = 0; step < lg_ceil_div(block->input.columns, STEP); step++) {
        lg_span span = lg_get_chunk_span(block->input.columns, STEP, step);
        for (size_t row = 0; row < block->input.rows; row++)
            kernels->load_row(lg_matrix_slice_columns(lg_get_row(block->input, row), span),
                              staging + row * span.count);
        lg_interleaved_kernels_select(stage->context)
            ->transpose_values(staging, block->input.rows, span.count, span.count,
                               values + span.first * LG_BLOCK_ROWS, LG_BLOCK_ROWS);
    }
}
