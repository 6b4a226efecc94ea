/* Traces as packed float32 rows, and the statistics that fitting needs. */
#pragma once

#include "kernels/signal.h"
#include "preprocess/stage.h"

typedef struct {
    const lg_signal_kernels *kernels;
    float *values;
    size_t rows, columns;
} lg_float_rows;

#define LG_FLOAT_ROWS __attribute__((cleanup(lg_float_rows_clear))) lg_float_rows
void lg_float_rows_clear(lg_float_rows *rows);

/* Converts at most `max_rows` evenly spaced rows of `traces`. */
lg_status lg_float_rows_load(lg_context *context, lg_matrix traces, size_t max_rows,
                             lg_float_rows *rows, lg_error *error);

static inline float *lg_float_rows_get_row(const lg_float_rows *rows, size_t row) {
    return rows->values + row * rows->columns;
}

static inline lg_matrix lg_float_rows_get_matrix(const lg_float_rows *rows) {
    return lg_matrix_of(rows->values, LG_F32, rows->rows, rows->columns);
}

void lg_float_rows_compute_mean(const lg_float_rows *rows, float *mean);

/* Subtracts the mean row, which it stores in `mean`. */
void lg_float_rows_centre(lg_float_rows *rows, float *mean);

/* Sorts `values`. */
double lg_compute_median(double *values, size_t count);

/* Converts the block's rows into `values`, [sample][LG_BLOCK_ROWS]. */
void lg_interleave_block(const lg_stage *stage, const lg_row_block *block, float *values);

/* Row `row` of the block's float32 output. */
static inline float *lg_get_output_row(const lg_stage *stage, const lg_row_block *block,
                                       size_t row) {
    return (float *)block->output + row * stage->output.samples;
}
