/* Operations on single traces in float32, for the preprocessing stages. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

typedef struct {
    float correlation;
    size_t start;
} lg_correlation_peak;

enum { LG_SUMMARY_COLUMNS = 256 };

typedef struct {
    float minima[LG_SUMMARY_COLUMNS], maxima[LG_SUMMARY_COLUMNS];
    float sums[LG_SUMMARY_COLUMNS], squares[LG_SUMMARY_COLUMNS];
} lg_column_summary;

typedef struct {
    /* Summarizes value - pivots[column] over the rows of `tile`, which may have any type. */
    void (*summarize_columns)(lg_matrix tile, const double *pivots, lg_column_summary *summary);

    /* Converts one row of any type. An invalid value takes that of the valid one before it. */
    void (*load_row)(lg_matrix row, float *values);

    /* Subtracts the mean, which it stores, and returns the sum of squares that remains. */
    double (*centre_values)(float *values, size_t count, float *mean);

    double (*compute_dot_product)(const float *a, const float *b, size_t count);
    double (*compute_squared_distance)(const float *a, const float *b, size_t count);

    /* output[i] = factor * input[i], or output[i] += that. The arrays may be the same. */
    void (*scale_values)(const float *input, float factor, size_t count, float *output);
    void (*add_scaled_values)(const float *input, float factor, size_t count, float *output);

    /* Divides products[i] by the norm of the centred window signal[i .. i + width), for i below
     * `starts`, and returns the largest result. A window with a sum of squares under `min_squares`
     * gives 0. `scratch` holds 2 * starts doubles. */
    lg_correlation_peak (*normalize_products)(const float *signal, size_t starts, size_t width,
                                              double min_squares, float *products, double *scratch);
} lg_signal_kernels;

LG_DECLARE_KERNELS(lg_signal_kernels)
