/* Rejecting whole traces, and winsorising single samples. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "preprocess/float_rows.h"

enum { DEFAULT_LIMIT = 5, FITTED_ROWS = 128, TRIMMING_ROUNDS = 3 };

static double get_limit(const lg_stage *stage) {
    return lg_stage_get_argument(stage, 0, DEFAULT_LIMIT);
}

typedef struct {
    double median_squares; /* of the distances from `centre`; 0 rejects nothing */
    float centre[];
} rejection_table;

static lg_status configure_rejection(lg_stage *stage, lg_error *error) {
    stage->table_bytes = sizeof(rejection_table) + stage->input.samples * sizeof(float);
    stage->scratch_bytes = stage->input.samples * sizeof(float);
    return lg_stage_check_argument(stage, 0, 1, 1e9, false, error);
}

/* The centre is the mean of the half of the rows that lie closest to it. */
static lg_status fit_centre(lg_stage *stage, lg_matrix subset, lg_error *error) {
    rejection_table *table = stage->table;
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    lg_float_rows_compute_mean(&rows, table->centre);
    for (size_t round = 0;; round++) {
        double squares[FITTED_ROWS], sorted[FITTED_ROWS], count = 0;
        for (size_t row = 0; row < rows.rows; row++)
            sorted[row] = squares[row] = rows.kernels->compute_squared_distance(
                lg_float_rows_get_row(&rows, row), table->centre, rows.columns);
        table->median_squares = lg_compute_median(sorted, rows.rows);
        if (round == TRIMMING_ROUNDS)
            break;
        for (size_t row = 0; row < rows.rows; row++)
            count += squares[row] <= table->median_squares;
        memset(table->centre, 0, rows.columns * sizeof(float));
        for (size_t row = 0; row < rows.rows; row++)
            if (squares[row] <= table->median_squares)
                rows.kernels->add_scaled_values(lg_float_rows_get_row(&rows, row),
                                                (float)(1 / count), rows.columns, table->centre);
    }
    /* Where most traces are equal, the distances are rounding errors. */
    if (table->median_squares <
        1e-11 * rows.kernels->compute_dot_product(table->centre, table->centre, rows.columns))
        table->median_squares = 0;
    return LG_OK;
}

/* The score is log2(1 + distance / median distance), which has light enough tails to be tested. */
static void score_rows(const lg_stage *stage, const lg_row_block *block) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    const rejection_table *table = stage->table;
    for (size_t row = 0; row < block->input.rows; row++) {
        kernels->load_row(lg_get_row(block->input, row), block->scratch);
        double squares =
            kernels->compute_squared_distance(block->scratch, table->centre, stage->input.samples);
        block->features[row * block->feature_stride] =
            table->median_squares > 0
                ? fminf(64, log2f(1 + sqrtf((float)(squares / table->median_squares))))
                : 0;
    }
}

static bool is_outlier(const lg_stage *stage, const float *features) {
    return *features > log2(1 + get_limit(stage));
}

static void describe_rejection(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity,
             "traces beyond %g times the median distance from the typical trace rejected",
             get_limit(stage));
}

const lg_stage_ops lg_reject_stage = {
    "reject",
    "[:LIMIT]",
    0,
    1,
    {"outlier score"},
    .configure = configure_rejection,
    .fit_parameters = fit_centre,
    .transform_rows = score_rows,
    .is_row_rejected = is_outlier,
    .describe = describe_rejection,
};

/* The table holds the lower bounds of the samples, then the upper ones, as doubles. */
static lg_status configure_winsorizing(lg_stage *stage, lg_error *error) {
    stage->output.type = lg_stage_get_computed_type(stage);
    stage->table_bytes = 2 * stage->input.samples * sizeof(double);
    stage->scratch_bytes = stage->input.samples * sizeof(double);
    return lg_stage_check_argument(stage, 0, 0.1, 1e9, false, error);
}

/* The deviation is 1.4826 MAD. Where most values are equal, it is that of the 90% quantile. */
static lg_status fit_bounds(lg_stage *stage, lg_matrix subset, lg_error *error) {
    double *lower = stage->table, *upper = lower + subset.columns;
    LG_OWNED double *values = NULL;
    LG_TRY(LG_NEW(values, subset.rows, error));
    for (size_t i = 0; i < subset.columns; i++) {
        size_t count = 0;
        for (size_t row = 0; row < subset.rows; row++)
            count += isfinite(values[count] = lg_matrix_get_value(subset, row, i)) != 0;
        lower[i] = -INFINITY, upper[i] = INFINITY;
        if (count == 0)
            continue;
        double median = lg_compute_median(values, count);
        for (size_t row = 0; row < count; row++)
            values[row] = fabs(values[row] - median);
        double deviation = 1.4826 * lg_compute_median(values, count);
        deviation = deviation > 0 ? deviation : values[count * 9 / 10] / 1.645;
        if (deviation > 0)
            lower[i] = median - get_limit(stage) * deviation,
            upper[i] = median + get_limit(stage) * deviation;
    }
    return LG_OK;
}

static void clip_rows(const lg_stage *stage, const lg_row_block *block) {
    size_t count = stage->input.samples;
    const double *lower = stage->table, *upper = lower + count;
    double *values = block->scratch;
    for (size_t row = 0; row < block->input.rows; row++) {
        lg_matrix_convert_to_doubles(lg_get_row(block->input, row), values, count);
        double clipped_count = 0;
        for (size_t i = 0; i < count; i++) {
            double value = values[i] < lower[i] ? lower[i] : values[i];
            value = value > upper[i] ? upper[i] : value;
            clipped_count += values[i] < lower[i] || values[i] > upper[i];
            values[i] = value;
        }
        block->features[row * block->feature_stride] = (float)clipped_count;
        lg_stage_store_doubles(stage, block, row, values);
    }
}

static void describe_winsorizing(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "samples winsorised at %g robust standard deviations",
             get_limit(stage));
}

const lg_stage_ops lg_winsorize_stage = {
    "winsorize",
    "[:LIMIT]",
    0,
    1,
    {"winsorised samples"},
    .configure = configure_winsorizing,
    .fit_parameters = fit_bounds,
    .transform_rows = clip_rows,
    .describe = describe_winsorizing,
};
