/* Subtracts from each file or segment its own mean trace. The table holds, for each segment, the
 * sums and then the counts of the finite values. */
#include <math.h>
#include <stdio.h>

#include "preprocess/stage.h"

enum { COLUMNS_PER_TASK = 512 };

static lg_status configure_centre(lg_stage *stage, lg_error *error) {
    (void)error;
    stage->output.type = lg_stage_get_computed_type(stage);
    stage->table_bytes = 2 * stage->segment_count * stage->input.samples * sizeof(double);
    stage->scratch_bytes = stage->input.samples * sizeof(double);
    return LG_OK;
}

typedef struct {
    lg_matrix rows;
    double *sums;
} sum_args;

static void add_columns(void *shared, size_t index, size_t worker) {
    (void)worker;
    const sum_args *args = shared;
    lg_span columns = lg_get_chunk_span(args->rows.columns, COLUMNS_PER_TASK, index);
    double values[COLUMNS_PER_TASK];
    double *sums = args->sums + columns.first, *counts = sums + args->rows.columns;
    for (size_t row = 0; row < args->rows.rows; row++) {
        lg_matrix_convert_to_doubles(lg_matrix_slice_columns(lg_get_row(args->rows, row), columns),
                                     values, COLUMNS_PER_TASK);
        for (size_t i = 0; i < columns.count; i++) {
            bool is_finite = fabs(values[i]) < INFINITY;
            sums[i] += is_finite ? values[i] : 0;
            counts[i] += is_finite ? 1 : 0;
        }
    }
}

static void add_rows_to_mean(lg_stage *stage, lg_matrix rows, size_t segment) {
    sum_args args = {rows, (double *)stage->table + 2 * segment * rows.columns};
    size_t task_count = lg_ceil_div(rows.columns, COLUMNS_PER_TASK);
    lg_run_tasks_uninterruptible(stage->context, task_count, add_columns, &args,
                                 task_count > 1 && rows.rows > 64);
}

static void subtract_means(const lg_stage *stage, const lg_row_block *block) {
    size_t count = stage->input.samples;
    double *values = block->scratch;
    for (size_t row = 0; row < block->input.rows; row++) {
        const double *sums = (const double *)stage->table + 2 * count * block->segments[row];
        const double *counts = sums + count;
        lg_matrix_convert_to_doubles(lg_get_row(block->input, row), values, count);
        for (size_t i = 0; i < count; i++)
            values[i] -= sums[i] / (counts[i] > 1 ? counts[i] : 1);
        lg_stage_store_doubles(stage, block, row, values);
    }
}

static void describe_centre(const lg_stage *stage, char *text, size_t capacity) {
    (void)stage;
    snprintf(text, capacity, "each segment centred");
}

const lg_stage_ops lg_centre_stage = {
    "centre",
    "",
    .configure = configure_centre,
    .observe_rows = add_rows_to_mean,
    .transform_rows = subtract_means,
    .describe = describe_centre,
};
