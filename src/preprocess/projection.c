/* Removing a subspace from each trace's deviation from the mean trace: low-order polynomials, or
 * the dominant principal components. The table holds the mean, then an orthonormal basis. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "preprocess/float_rows.h"

enum { MAX_DIMENSIONS = 32, FITTED_ROWS = 256, POWER_ITERATIONS = 8 };

static size_t count_dimensions(const lg_stage *stage) {
    return stage->spec.ops == &lg_detrend_stage ? (size_t)lg_stage_get_argument(stage, 0, 1) + 1
                                                : (size_t)lg_stage_get_argument(stage, 0, 2);
}

static lg_status configure_projection(lg_stage *stage, lg_error *error) {
    bool is_degree = stage->spec.ops == &lg_detrend_stage;
    LG_TRY(lg_stage_check_argument(stage, 0, !is_degree, MAX_DIMENSIONS - is_degree, true, error));
    if (count_dimensions(stage) >= stage->input.samples)
        return lg_fail(error, LG_BAD_INPUT, "--preprocess %s would remove all of the %zu samples",
                       lg_stage_format_spec(&stage->spec).text, stage->input.samples);
    stage->output.type = LG_F32;
    stage->table_bytes = (1 + count_dimensions(stage)) * stage->input.samples * sizeof(float);
    return LG_OK;
}

/* Subtracts from `values` its component along the unit vector `direction`, and returns that. */
static float remove_component(const lg_signal_kernels *kernels, const float *direction,
                              size_t count, float *values) {
    float coefficient = (float)kernels->compute_dot_product(values, direction, count);
    kernels->add_scaled_values(direction, -coefficient, count, values);
    return coefficient;
}

/* Makes vector `index` of `basis` a unit vector orthogonal to those before it, or else zero. */
static void orthonormalize_vector(const lg_signal_kernels *kernels, float *basis, size_t index,
                                  size_t count) {
    float *vector = basis + index * count;
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < index; i++)
            remove_component(kernels, basis + i * count, count, vector);
        double squares = kernels->compute_dot_product(vector, vector, count);
        kernels->scale_values(
            vector, squares > 1e-30 && squares < INFINITY ? (float)(1 / sqrt(squares)) : 0, count,
            vector);
    }
}

static lg_status fit_polynomials(lg_stage *stage, lg_matrix subset, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    lg_float_rows_compute_mean(&rows, stage->table);
    size_t count = rows.columns;
    float *basis = (float *)stage->table + count;
    for (size_t degree = 0; degree < count_dimensions(stage); degree++) {
        for (size_t i = 0; i < count; i++)
            basis[degree * count + i] =
                degree ? basis[(degree - 1) * count + i] * ((float)(2 * i + 1) / (float)count - 1)
                       : 1;
        orthonormalize_vector(rows.kernels, basis, degree, count);
    }
    return LG_OK;
}

/* Power iteration with deflation, from the row with the most energy left. */
static lg_status fit_components(lg_stage *stage, lg_matrix subset, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    lg_float_rows_centre(&rows, stage->table);
    const lg_signal_kernels *kernels = rows.kernels;
    size_t count = rows.columns;
    float *basis = (float *)stage->table + count;
    for (size_t index = 0; index < count_dimensions(stage); index++) {
        float *vector = basis + index * count, weights[FITTED_ROWS];
        double max_squares = 0;
        for (size_t row = 0; row < rows.rows; row++) {
            const float *values = lg_float_rows_get_row(&rows, row);
            double squares = kernels->compute_dot_product(values, values, count);
            if (squares > max_squares)
                max_squares = squares, memcpy(vector, values, count * sizeof *vector);
        }
        orthonormalize_vector(kernels, basis, index, count);
        for (size_t iteration = 0; iteration < POWER_ITERATIONS && max_squares > 0; iteration++) {
            for (size_t row = 0; row < rows.rows; row++)
                weights[row] = (float)(kernels->compute_dot_product(
                                           lg_float_rows_get_row(&rows, row), vector, count) /
                                       max_squares);
            memset(vector, 0, count * sizeof *vector);
            for (size_t row = 0; row < rows.rows; row++)
                kernels->add_scaled_values(lg_float_rows_get_row(&rows, row), weights[row], count,
                                           vector);
            orthonormalize_vector(kernels, basis, index, count);
        }
        for (size_t row = 0; row < rows.rows; row++)
            remove_component(kernels, vector, count, lg_float_rows_get_row(&rows, row));
    }
    return LG_OK;
}

static void project_rows(const lg_stage *stage, const lg_row_block *block) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    size_t count = stage->input.samples, dimension_count = count_dimensions(stage);
    const float *mean = stage->table;
    for (size_t row = 0; row < block->input.rows; row++) {
        float *values = lg_get_output_row(stage, block, row);
        float *features = block->features + row * block->feature_stride;
        kernels->load_row(lg_get_row(block->input, row), values);
        kernels->add_scaled_values(mean, -1, count, values);
        double squares = 0;
        for (size_t i = 0; i < dimension_count; i++) {
            float coefficient = remove_component(kernels, mean + (1 + i) * count, count, values);
            features[0] = i ? features[0] : coefficient;
            squares += (double)coefficient * coefficient;
        }
        features[1] = (float)sqrt(squares);
        kernels->add_scaled_values(mean, 1, count, values);
    }
}

static void describe_projection(const lg_stage *stage, char *text, size_t capacity) {
    if (stage->spec.ops == &lg_detrend_stage)
        snprintf(text, capacity, "a polynomial baseline of degree %zu removed from each trace",
                 count_dimensions(stage) - 1);
    else
        snprintf(text, capacity, "%zu of the dominant principal components removed",
                 count_dimensions(stage));
}

const lg_stage_ops lg_detrend_stage = {
    "detrend",
    "[:DEGREE]",
    0,
    1,
    {"baseline level", "baseline norm"},
    .configure = configure_projection,
    .fit_parameters = fit_polynomials,
    .transform_rows = project_rows,
    .describe = describe_projection,
};

const lg_stage_ops lg_components_stage = {
    "remove-components",
    "[:COUNT]",
    0,
    1,
    {"first component", "norm of components"},
    .configure = configure_projection,
    .fit_parameters = fit_components,
    .transform_rows = project_rows,
    .describe = describe_projection,
};
