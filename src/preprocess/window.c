/* Keeps a range of samples. Without alignment, the reader applies --window itself. */
#include <stdio.h>

#include "preprocess/stage.h"

static lg_status configure_window(lg_stage *stage, lg_error *error) {
    const lg_source_shape *input = &stage->input;
    double end = (double)lg_get_sample_position(input, input->samples);
    LG_TRY(lg_stage_check_argument(stage, 0, (double)input->first_sample, end - 1, true, error));
    LG_TRY(lg_stage_check_argument(stage, 1, stage->spec.arguments[0] + 1, end, true, error));
    size_t first = ((size_t)stage->spec.arguments[0] - input->first_sample) / input->sample_step;
    stage->output.first_sample = lg_get_sample_position(input, first);
    stage->output.samples = lg_ceil_div(
        (size_t)stage->spec.arguments[1] - stage->output.first_sample, input->sample_step);
    return LG_OK;
}

static void copy_window(const lg_stage *stage, const lg_row_block *block) {
    size_t first =
        (stage->output.first_sample - stage->input.first_sample) / stage->input.sample_step;
    lg_matrix_copy(lg_matrix_slice_columns(block->input, (lg_span){first, stage->output.samples}),
                   block->output, stage->output.samples);
}

static void describe_window(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "window %.0f:%.0f", stage->spec.arguments[0],
             stage->spec.arguments[1]);
}

const lg_stage_ops lg_window_stage = {
    "window",
    ":A:B",
    2,
    2,
    .configure = configure_window,
    .transform_rows = copy_window,
    .describe = describe_window,
};
