/* Zero-phase Butterworth filters: forwards, then backwards, over the trace with both ends extended
 * by odd reflection. Cutoffs are in cycles per sample. */
#include <math.h>
#include <stdio.h>

#include "kernels/interleaved.h"
#include "preprocess/float_rows.h"

enum { DEFAULT_ORDER = 4, MAX_ORDER = 8, ROWS = LG_BLOCK_ROWS };
static const double MIN_CUTOFF = 1e-6, MAX_CUTOFF = 0.499, PADDING_PERIODS = 3;

_Static_assert((int)LG_BLOCK_ROWS == (int)LG_INTERLEAVED_ROWS, "a block fills the lanes");

static size_t get_order(const lg_stage *stage) {
    return (size_t)lg_stage_get_argument(stage, stage->spec.ops->min_arguments, DEFAULT_ORDER);
}

static size_t get_padding(const lg_stage *stage) {
    return lg_min(stage->input.samples - 1,
                  (size_t)ceil(PADDING_PERIODS / stage->spec.arguments[0]));
}

static lg_status configure_filter(lg_stage *stage, lg_error *error) {
    size_t cutoff_count = stage->spec.ops->min_arguments;
    LG_TRY(lg_stage_check_argument(stage, 0, MIN_CUTOFF, MAX_CUTOFF, false, error));
    if (cutoff_count == 2)
        LG_TRY(
            lg_stage_check_argument(stage, 1, stage->spec.arguments[0], MAX_CUTOFF, false, error));
    LG_TRY(lg_stage_check_argument(stage, cutoff_count, 2, MAX_ORDER, true, error));
    if (get_order(stage) % 2)
        return lg_fail(error, LG_BAD_USAGE, "--preprocess %s: ORDER must be even",
                       lg_stage_format_spec(&stage->spec).text);
    stage->output.type = LG_F32;
    stage->scratch_bytes = (stage->input.samples + 2 * get_padding(stage)) * ROWS * sizeof(float);
    return LG_OK;
}

static size_t design_sections(const lg_stage *stage, lg_filter_section sections[MAX_ORDER]) {
    size_t order = get_order(stage), count = 0;
    for (size_t cutoff = 0; cutoff < stage->spec.ops->min_arguments; cutoff++)
        for (size_t pair = 0; pair < order / 2; pair++)
            sections[count++] = (lg_filter_section){
                (float)tan(M_PI * stage->spec.arguments[cutoff]),
                (float)(2 * sin(M_PI * (double)(2 * pair + 1) / (double)(2 * order))),
                cutoff == 0 && stage->spec.ops != &lg_lowpass_stage};
    return count;
}

static void filter_rows(const lg_stage *stage, const lg_row_block *block) {
    size_t count = stage->input.samples, padding = get_padding(stage);
    float *first = (float *)block->scratch + padding * ROWS, *last = first + (count - 1) * ROWS;
    lg_interleave_block(stage, block, first);
    for (size_t i = 1; i <= padding; i++)
        for (size_t row = 0; row < ROWS; row++) {
            (first - i * ROWS)[row] = 2 * first[row] - first[i * ROWS + row];
            last[i * ROWS + row] = 2 * last[row] - (last - i * ROWS)[row];
        }
    const lg_interleaved_kernels *kernels = lg_interleaved_kernels_select(stage->context);
    lg_filter_section sections[MAX_ORDER];
    size_t section_count = design_sections(stage, sections);
    kernels->apply_sections(sections, section_count, block->scratch, count + 2 * padding, false);
    kernels->apply_sections(sections, section_count, first, count + padding, true);
    kernels->transpose_values(first, count, block->input.rows, ROWS, block->output, count);
}

static void describe_filter(const lg_stage *stage, char *text, size_t capacity) {
    const double *cutoffs = stage->spec.arguments;
    if (stage->spec.ops == &lg_bandpass_stage)
        snprintf(text, capacity, "band-pass filter from %g to %g cycles per sample", cutoffs[0],
                 cutoffs[1]);
    else
        snprintf(text, capacity, "%s-pass filter at %g cycles per sample",
                 stage->spec.ops == &lg_lowpass_stage ? "low" : "high", cutoffs[0]);
}

const lg_stage_ops lg_highpass_stage = {
    "highpass",
    ":CUTOFF[:ORDER]",
    1,
    2,
    .configure = configure_filter,
    .transform_rows = filter_rows,
    .describe = describe_filter,
};

const lg_stage_ops lg_lowpass_stage = {
    "lowpass",
    ":CUTOFF[:ORDER]",
    1,
    2,
    .configure = configure_filter,
    .transform_rows = filter_rows,
    .describe = describe_filter,
};

const lg_stage_ops lg_bandpass_stage = {
    "bandpass",
    ":LOW:HIGH[:ORDER]",
    2,
    3,
    .configure = configure_filter,
    .transform_rows = filter_rows,
    .describe = describe_filter,
};
