/* Recurrences along a trace, vectorised across traces. Arrays are [sample][LG_INTERLEAVED_ROWS]. */
#pragma once

#include "kernels/levels.h"

enum { LG_INTERLEAVED_ROWS = 16, LG_STEPS_PER_WORD = 16 };

/* A second-order section in state-variable form, which is accurate in float32 at low cutoffs. */
typedef struct {
    float warped_cutoff; /* tan(pi * cycles per sample) */
    float damping;       /* 1 / Q */
    bool is_highpass;
} lg_filter_section;

/* The step that reaches a cell of the warping path. */
enum { LG_STEP_DIAGONAL = 0, LG_STEP_REFERENCE = 1, LG_STEP_TRACE = 2 };

/* Cell (i, k) matches reference sample i with trace sample i + k - band, for k up to 2 * band. */
typedef struct {
    const float *reference;
    size_t sample_count, band;
    float step_penalty, outside_cost; /* of a non-diagonal step, and of a cell outside the trace */
    float max_skip_cost; /* of the cell that an LG_STEP_TRACE reaches: an inserted sample matches
                            nothing */
} lg_warp_problem;

static inline size_t lg_count_step_words(size_t band) {
    return lg_ceil_div(2 * band + 1, LG_STEPS_PER_WORD);
}

typedef struct {
    /* output[column][row] = input[row][column]. */
    void (*transpose_values)(const float *input, size_t rows, size_t columns, size_t input_stride,
                             float *output, size_t output_stride);

    /* Filters in place, starting in the steady state of the first sample read. */
    void (*apply_sections)(const lg_filter_section *sections, size_t section_count, float *values,
                           size_t count, bool is_backwards);

    /* Fills `costs` [2 * band + 2] with the cheapest path to each cell of the last row, and `steps`
     * [sample][lg_count_step_words] with two bits for each cell, the lowest k in the lowest bits.
     * Where the LG_STEP_TRACE bit is set, the other has no meaning. */
    void (*fill_warp_costs)(const lg_warp_problem *problem, const float *traces, float *costs,
                            uint32_t *steps);
} lg_interleaved_kernels;

LG_DECLARE_KERNELS(lg_interleaved_kernels)
