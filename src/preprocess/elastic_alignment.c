/* Elastic alignment by banded dynamic time warping. Each sample of the reference gets the sample of
 * the trace that the cheapest path matches with it, so the type and the values are kept. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/interleaved.h"
#include "preprocess/float_rows.h"

enum {
    ROWS = LG_BLOCK_ROWS,
    MIN_SAMPLES = 8,
    MAX_DEFAULT_BAND = 256,
    MAX_STEP_BYTES = 128 << 20, /* for each thread */
    FITTED_ROWS = 48,
    FIT_ROUNDS = 3,
};

/* In units of the residual variance of a matched sample. */
static const float PENALTY = 3, OUTSIDE = 3;

static const float MAX_SKIP_PENALTIES = 10;

typedef struct {
    float step_penalty, outside_cost;
    float reference[];
} warp_table;

typedef struct {
    float *traces, *costs;
    uint32_t *steps, *sources; /* the latter: [row][reference sample], its sample of the trace */
} warp_scratch;

static size_t get_max_band(size_t sample_count) {
    size_t word_count = MAX_STEP_BYTES / (sample_count * ROWS * sizeof(uint32_t));
    return lg_min(sample_count, (lg_max(1, word_count) * LG_STEPS_PER_WORD - 1) / 2);
}

static lg_status choose_band(lg_stage *stage, lg_matrix subset, lg_error *error) {
    (void)error;
    size_t band =
        lg_min(lg_min(MAX_DEFAULT_BAND, subset.columns / 4), get_max_band(subset.columns));
    stage->spec.arguments[stage->spec.argument_count++] = (double)lg_max(1, band);
    return LG_OK;
}

static size_t get_band(const lg_stage *stage) {
    return (size_t)lg_stage_get_argument(stage, 0, 1);
}

static lg_status configure_warping(lg_stage *stage, lg_error *error) {
    size_t count = stage->input.samples;
    if (count < MIN_SAMPLES)
        return lg_fail(error, LG_BAD_INPUT,
                       "--preprocess elastic needs %d samples, and there are %zu", MIN_SAMPLES,
                       count);
    LG_TRY(lg_stage_check_argument(stage, 0, 1, (double)get_max_band(count), true, error));
    size_t band = get_band(stage);
    stage->table_bytes = sizeof(warp_table) + count * sizeof(float);
    stage->scratch_bytes =
        (count * (2 + lg_count_step_words(band)) + 2 * band + 2) * ROWS * sizeof(float);
    return LG_OK;
}

static warp_scratch lay_out_scratch(const lg_stage *stage, void *memory) {
    size_t count = stage->input.samples;
    warp_scratch scratch = {memory};
    scratch.costs = scratch.traces + count * ROWS;
    scratch.sources = (uint32_t *)(scratch.costs + (2 * get_band(stage) + 2) * ROWS);
    scratch.steps = scratch.sources + count * ROWS;
    return scratch;
}

/* Where several trace samples match one of the reference, the closest is taken. */
static void trace_path_back(const lg_warp_problem *problem, const warp_scratch *scratch,
                            size_t row) {
    size_t count = problem->sample_count, band = problem->band, k = band;
    size_t word_count = lg_count_step_words(band);
    for (size_t end = 0; end <= 2 * band; end++)
        k = scratch->costs[end * ROWS + row] < scratch->costs[k * ROWS + row] ? end : k;
    for (size_t i = count; i--;) {
        float min_distance = INFINITY;
        scratch->sources[row * count + i] = (uint32_t)i;
        for (;; k--) {
            size_t sample = lg_min(lg_max(i + k, band) - band, count - 1);
            float distance = fabsf(scratch->traces[sample * ROWS + row] - problem->reference[i]);
            if (distance < min_distance)
                min_distance = distance, scratch->sources[row * count + i] = (uint32_t)sample;
            uint32_t step = scratch->steps[(i * word_count + k / LG_STEPS_PER_WORD) * ROWS + row] >>
                            2 * (k % LG_STEPS_PER_WORD);
            if (!(step & LG_STEP_TRACE) || k == 0) {
                k += step & LG_STEP_REFERENCE && k < 2 * band;
                break;
            }
        }
    }
}

static warp_scratch find_paths(const lg_stage *stage, const lg_row_block *block) {
    const warp_table *table = stage->table;
    lg_warp_problem problem = {table->reference,    stage->input.samples,
                               get_band(stage),     table->step_penalty,
                               table->outside_cost, MAX_SKIP_PENALTIES * table->step_penalty};
    warp_scratch scratch = lay_out_scratch(stage, block->scratch);
    lg_interleave_block(stage, block, scratch.traces);
    lg_interleaved_kernels_select(stage->context)
        ->fill_warp_costs(&problem, scratch.traces, scratch.costs, scratch.steps);
    for (size_t row = 0; row < block->input.rows; row++)
        trace_path_back(&problem, &scratch, row);
    return scratch;
}

LG_INLINE void gather_samples(const char *input, const uint32_t *sources, size_t count, size_t size,
                              char *output) {
    for (size_t i = 0; i < count; i++)
        memcpy(output + i * size, input + sources[i] * size, size);
}

/* The features are the mean displacement, and its change over the middle of the trace. */
static void warp_rows(const lg_stage *stage, const lg_row_block *block) {
    warp_scratch scratch = find_paths(stage, block);
    size_t count = stage->input.samples, size = lg_get_type_size(stage->input.type);
    for (size_t row = 0; row < block->input.rows; row++) {
        const uint32_t *sources = scratch.sources + row * count;
        char *input = (char *)scratch.traces, *output = (char *)block->output + row * count * size;
        lg_matrix_copy(lg_get_row(block->input, row), input, count);
        if (size == 2)
            gather_samples(input, sources, count, 2, output);
        else if (size == 4)
            gather_samples(input, sources, count, 4, output);
        else
            gather_samples(input, sources, count, size, output);
        int64_t displacement = 0;
        for (size_t i = 0; i < count; i++)
            displacement += (int64_t)sources[i] - (int64_t)i;
        size_t first = count / 16, last = count - 1 - first;
        float *features = block->features + row * block->feature_stride;
        features[0] = (float)((double)displacement / (double)count);
        features[1] = (float)((int64_t)sources[last] - sources[first] - (int64_t)(last - first));
    }
}

/* Replaces the reference by the mean of the warped rows, and the costs by their residual. */
static void refine_reference(lg_stage *stage, const lg_float_rows *rows, void *memory,
                             float *sums) {
    warp_table *table = stage->table;
    size_t count = rows->columns;
    float *counts = sums + count;
    double residuals[FITTED_ROWS];
    memset(sums, 0, 2 * count * sizeof *sums);
    for (size_t i = 0; i < lg_ceil_div(rows->rows, ROWS); i++) {
        lg_span span = lg_get_chunk_span(rows->rows, ROWS, i);
        lg_row_block block = {lg_matrix_slice_rows(lg_float_rows_get_matrix(rows), span),
                              .scratch = memory};
        warp_scratch scratch = find_paths(stage, &block);
        for (size_t row = 0; row < span.count; row++) {
            const float *values = lg_float_rows_get_row(rows, span.first + row);
            double squares = 0, inside_count = 0;
            for (size_t j = 0; j < count; j++) {
                uint32_t source = scratch.sources[row * count + j];
                if (source == 0 || source == count - 1) /* it may lie outside the trace */
                    continue;
                double difference = values[source] - table->reference[j];
                sums[j] += (float)difference, counts[j]++;
                squares += difference * difference, inside_count++;
            }
            residuals[span.first + row] = squares / fmax(1, inside_count);
        }
    }
    for (size_t j = 0; j < count; j++)
        table->reference[j] += sums[j] / fmaxf(1, counts[j]);
    double residual = lg_compute_median(residuals, rows->rows);
    table->step_penalty = fmaxf((float)(PENALTY * residual), table->step_penalty / 16);
    table->outside_cost = table->step_penalty / PENALTY * OUTSIDE;
}

static lg_status fit_reference(lg_stage *stage, lg_matrix subset, lg_error *error) {
    warp_table *table = stage->table;
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED char *memory = NULL;
    LG_OWNED float *sums = NULL;
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    LG_TRY(LG_NEW(memory, stage->scratch_bytes, error));
    LG_TRY(LG_NEW(sums, 2 * rows.columns, error));
    memcpy(table->reference, rows.values, rows.columns * sizeof(float));
    memcpy(sums, rows.values, rows.columns * sizeof(float));
    double variance =
        rows.kernels->centre_values(sums, rows.columns, &(float){0}) / (double)rows.columns;
    table->step_penalty = (float)(variance / 8);
    table->outside_cost = (float)(variance / 4);
    for (size_t round = 0; round < FIT_ROUNDS; round++) {
        LG_TRY(lg_context_poll(stage->context, error));
        refine_reference(stage, &rows, memory, sums);
    }
    return LG_OK;
}

static void describe_warping(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity,
             "elastic alignment within %zu samples (mean displacements %.0f to %.0f)",
             get_band(stage), stage->feature_ranges[0][0], stage->feature_ranges[0][1]);
}

const lg_stage_ops lg_elastic_stage = {
    "elastic",
    "[:BAND]",
    0,
    1,
    {"warp displacement", "warp stretch"},
    .is_costly = true,
    .choose_arguments = choose_band,
    .configure = configure_warping,
    .fit_parameters = fit_reference,
    .transform_rows = warp_rows,
    .describe = describe_warping,
};
