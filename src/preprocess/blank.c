/* Sets a range of samples to zero, so that they are not tested: a gap between two --window ranges.
 */
#include <stdio.h>
#include <string.h>

#include "preprocess/stage.h"

static lg_status configure_blanking(lg_stage *stage, lg_error *error) {
    const lg_source_shape *input = &stage->input;
    double end = (double)lg_get_sample_position(input, input->samples);
    LG_TRY(lg_stage_check_argument(stage, 0, (double)input->first_sample, end - 1, true, error));
    return lg_stage_check_argument(stage, 1, stage->spec.arguments[0] + 1, end, true, error);
}

static size_t get_column(const lg_stage *stage, size_t argument) {
    return lg_ceil_div((size_t)stage->spec.arguments[argument] - stage->input.first_sample,
                       stage->input.sample_step);
}

static void blank_rows(const lg_stage *stage, const lg_row_block *block) {
    size_t count = stage->input.samples, size = lg_get_type_size(stage->input.type);
    size_t first = get_column(stage, 0), end = get_column(stage, 1);
    lg_matrix_copy(block->input, block->output, count);
    for (size_t row = 0; row < block->input.rows; row++)
        memset((char *)block->output + (row * count + first) * size, 0, (end - first) * size);
}

static void describe_blanking(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "samples %.0f:%.0f left out", stage->spec.arguments[0],
             stage->spec.arguments[1]);
}

const lg_stage_ops lg_blank_stage = {
    "blank",
    NULL,
    2,
    2,
    .configure = configure_blanking,
    .transform_rows = blank_rows,
    .describe = describe_blanking,
};
