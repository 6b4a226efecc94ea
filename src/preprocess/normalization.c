/* Gives each trace the mean and the standard deviation that are typical of the capture. */
#include <math.h>
#include <stdio.h>

#include "preprocess/float_rows.h"

enum { FITTED_ROWS = 128, MIN_SAMPLES = 4 };

typedef struct {
    double level, norm;
} normalization_table;

static lg_status configure_normalization(lg_stage *stage, lg_error *error) {
    if (stage->input.samples < MIN_SAMPLES)
        return lg_fail(error, LG_BAD_INPUT,
                       "--preprocess normalize needs %d samples, and there are %zu", MIN_SAMPLES,
                       stage->input.samples);
    stage->output.type = LG_F32;
    stage->table_bytes = sizeof(normalization_table);
    return LG_OK;
}

static lg_status fit_medians(lg_stage *stage, lg_matrix subset, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    double levels[FITTED_ROWS], norms[FITTED_ROWS];
    for (size_t row = 0; row < rows.rows; row++) {
        float mean = 0;
        norms[row] = sqrt(
            rows.kernels->centre_values(lg_float_rows_get_row(&rows, row), rows.columns, &mean));
        levels[row] = mean;
    }
    double norm = lg_compute_median(norms, rows.rows);
    *(normalization_table *)stage->table =
        (normalization_table){lg_compute_median(levels, rows.rows), norm > 0 ? norm : 1};
    return LG_OK;
}

static void normalize_rows(const lg_stage *stage, const lg_row_block *block) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    const normalization_table *table = stage->table;
    size_t count = stage->input.samples;
    for (size_t row = 0; row < block->input.rows; row++) {
        float *values = lg_get_output_row(stage, block, row), mean = 0;
        kernels->load_row(lg_get_row(block->input, row), values);
        double gain = sqrt(kernels->centre_values(values, count, &mean)) / table->norm;
        float factor = gain > 0 ? (float)(1 / gain) : 0, level = (float)table->level;
        for (size_t i = 0; i < count; i++)
            values[i] = factor * values[i] + level;
        block->features[row * block->feature_stride] = (float)gain;
        block->features[row * block->feature_stride + 1] = mean - level;
    }
}

static void describe_normalization(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "gain and offset of each trace normalised (gains %.3g to %.3g)",
             stage->feature_ranges[0][0], stage->feature_ranges[0][1]);
}

const lg_stage_ops lg_normalize_stage = {
    "normalize",
    "",
    0,
    0,
    {"gain", "offset"},
    .configure = configure_normalization,
    .fit_parameters = fit_medians,
    .transform_rows = normalize_rows,
    .describe = describe_normalization,
};
