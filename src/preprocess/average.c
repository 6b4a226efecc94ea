/* Replaces each N adjacent samples by their mean. */
#include <stdio.h>

#include "preprocess/stage.h"

static lg_status configure_average(lg_stage *stage, lg_error *error) {
    LG_TRY(lg_stage_check_argument(stage, 0, 1, (double)stage->input.samples, true, error));
    size_t step = (size_t)stage->spec.arguments[0];
    stage->output.samples /= step;
    stage->output.sample_step *= step;
    stage->output.type = lg_stage_get_computed_type(stage);
    stage->scratch_bytes = stage->input.samples * sizeof(double);
    return LG_OK;
}

static void average_rows(const lg_stage *stage, const lg_row_block *block) {
    size_t step = (size_t)stage->spec.arguments[0];
    double *values = block->scratch;
    for (size_t row = 0; row < block->input.rows; row++) {
        lg_matrix_convert_to_doubles(lg_get_row(block->input, row), values, stage->input.samples);
        for (size_t i = 0; i < stage->output.samples; i++) {
            double sum = 0;
            for (size_t j = 0; j < step; j++)
                sum += values[i * step + j];
            values[i] = sum / (double)step;
        }
        lg_stage_store_doubles(stage, block, row, values);
    }
}

static void describe_average(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "mean of each %.0f samples", stage->spec.arguments[0]);
}

const lg_stage_ops lg_average_stage = {
    "average",
    ":N",
    1,
    1,
    .configure = configure_average,
    .transform_rows = average_rows,
    .describe = describe_average,
};
