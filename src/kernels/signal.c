#include "kernels/signal.h"

#include "kernels/validity.h"
#include "kernels/vector.h"

enum { STEP = 256, ACCUMULATORS = 4, FLUSH_VALUES = 4096 };

static void replace_invalid_values(float *values, size_t count) {
    int has_invalid = 0;
    for (size_t i = 0; i < count; i++)
        has_invalid |= !(fabsf(values[i]) < (float)LG_MIN_OVER_RANGE);
    if (!has_invalid)
        return;
    float previous = 0;
    for (size_t i = count; i--;)
        previous = fabsf(values[i]) < (float)LG_MIN_OVER_RANGE ? values[i] : previous;
    for (size_t i = 0; i < count; i++)
        previous = values[i] = fabsf(values[i]) < (float)LG_MIN_OVER_RANGE ? values[i] : previous;
}

LG_INLINE float load_value(const char *bytes, lg_type type, size_t i) {
    return type == LG_I8    ? (float)(int32_t)LG_LOAD(int8_t, bytes + i)
           : type == LG_U8  ? (float)(int32_t)LG_LOAD(uint8_t, bytes + i)
           : type == LG_I16 ? (float)(int32_t)LG_LOAD(int16_t, bytes + 2 * i)
           : type == LG_U16 ? (float)(int32_t)LG_LOAD(uint16_t, bytes + 2 * i)
           : type == LG_F32 ? LG_LOAD(float, bytes + 4 * i)
                            : (float)LG_LOAD(double, bytes + 8 * i);
}

LG_INLINE void convert_values(const char *restrict bytes, lg_type type, size_t count,
                              float *restrict values) {
    for (size_t i = 0; i < count; i++)
        values[i] = load_value(bytes, type, i);
}

static void load_row(lg_matrix row, float *values) {
    lg_type type = lg_matrix_has_contiguous_rows(row) ? row.type : LG_F16;
    if (type == LG_I8)
        convert_values(row.data, LG_I8, row.columns, values);
    else if (type == LG_U8)
        convert_values(row.data, LG_U8, row.columns, values);
    else if (type == LG_I16)
        convert_values(row.data, LG_I16, row.columns, values);
    else if (type == LG_U16)
        convert_values(row.data, LG_U16, row.columns, values);
    else if (type == LG_F32)
        convert_values(row.data, LG_F32, row.columns, values);
    else if (type == LG_F64)
        convert_values(row.data, LG_F64, row.columns, values);
    else
        for (size_t step = 0; step < lg_ceil_div(row.columns, STEP); step++) {
            lg_span span = lg_get_chunk_span(row.columns, STEP, step);
            double doubles[STEP];
            lg_matrix_convert_to_doubles(lg_matrix_slice_columns(row, span), doubles, STEP);
            convert_values((const char *)doubles, LG_F64, span.count, values + span.first);
        }
    if (!lg_type_is_integer(row.type))
        replace_invalid_values(values, row.columns);
}

LG_INLINE void add_row_to_summary(const char *restrict bytes, lg_type type, size_t count,
                                  const double *restrict pivots, const float *restrict float_pivots,
                                  lg_column_summary *restrict summary) {
    for (size_t i = 0; i < count; i++) {
        float value = type == LG_F64 ? (float)(LG_LOAD(double, bytes + 8 * i) - pivots[i])
                                     : load_value(bytes, type, i) - float_pivots[i];
        summary->minima[i] = value < summary->minima[i] ? value : summary->minima[i];
        summary->maxima[i] = value > summary->maxima[i] ? value : summary->maxima[i];
        summary->sums[i] += value;
        summary->squares[i] += value * value;
    }
}

static void summarize_columns(lg_matrix tile, const double *pivots, lg_column_summary *summary) {
    float float_pivots[LG_SUMMARY_COLUMNS];
    double doubles[LG_SUMMARY_COLUMNS];
    size_t count = tile.columns;
    for (size_t i = 0; i < count; i++) {
        float_pivots[i] = (float)pivots[i];
        summary->minima[i] = INFINITY, summary->maxima[i] = -INFINITY;
        summary->sums[i] = summary->squares[i] = 0;
    }
    lg_type type = lg_matrix_has_contiguous_rows(tile) ? tile.type : LG_F64;
    for (size_t row = 0; row < tile.rows; row++) {
        const char *bytes = lg_matrix_get_address(tile, row, 0);
        for (size_t line = 0; type != LG_F64 && line < count * (size_t)tile.column_stride;
             line += 64)
            __builtin_prefetch(bytes + 8 * tile.row_stride + line);
        if (type == LG_I8) {
            add_row_to_summary(bytes, LG_I8, count, pivots, float_pivots, summary);
        } else if (type == LG_U8) {
            add_row_to_summary(bytes, LG_U8, count, pivots, float_pivots, summary);
        } else if (type == LG_I16) {
            add_row_to_summary(bytes, LG_I16, count, pivots, float_pivots, summary);
        } else if (type == LG_U16) {
            add_row_to_summary(bytes, LG_U16, count, pivots, float_pivots, summary);
        } else if (type == LG_F32) {
            add_row_to_summary(bytes, LG_F32, count, pivots, float_pivots, summary);
        } else {
            lg_matrix_convert_to_doubles(lg_matrix_slice_rows(tile, (lg_span){row, 1}), doubles,
                                         count);
            add_row_to_summary((const char *)doubles, LG_F64, count, pivots, float_pivots, summary);
        }
    }
}

typedef enum { SUM, PRODUCT, SQUARED_DIFFERENCE } reduction;

#define COMPUTE_TERM(kind, a, b)                                                                   \
    ((kind) == SUM ? (a) : (kind) == PRODUCT ? (a) * (b) : ((a) - (b)) * ((a) - (b)))

LG_INLINE double reduce_values(const float *a, const float *b, size_t count, reduction kind) {
    double total = 0;
    size_t i = 0;
    while (i + ACCUMULATORS * LG_LANES <= count) {
        lg_floats sums[ACCUMULATORS] = {0};
        for (size_t end = lg_min(count, i + FLUSH_VALUES); i + ACCUMULATORS * LG_LANES <= end;)
            LG_EACH(v, ACCUMULATORS) {
                sums[v] += COMPUTE_TERM(kind, LG_LOAD(lg_floats, a + i), LG_LOAD(lg_floats, b + i));
                i += LG_LANES;
            }
        lg_floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        LG_EACH(lane, LG_LANES) total += sum[lane];
    }
    for (; i < count; i++)
        total += COMPUTE_TERM(kind, a[i], b[i]);
    return total;
}

static double compute_dot_product(const float *a, const float *b, size_t count) {
    return reduce_values(a, b, count, PRODUCT);
}

static double compute_squared_distance(const float *a, const float *b, size_t count) {
    return reduce_values(a, b, count, SQUARED_DIFFERENCE);
}

static double centre_values(float *values, size_t count, float *mean) {
    float offset = *mean = (float)(reduce_values(values, values, count, SUM) / (double)count);
    for (size_t i = 0; i < count; i++)
        values[i] -= offset;
    return compute_dot_product(values, values, count);
}

static void scale_values(const float *input, float factor, size_t count, float *output) {
    for (size_t i = 0; i < count; i++)
        output[i] = factor * input[i];
}

static void add_scaled_values(const float *input, float factor, size_t count, float *output) {
    for (size_t i = 0; i < count; i++)
        output[i] += factor * input[i];
}

static lg_correlation_peak normalize_products(const float *signal, size_t starts, size_t width,
                                              double min_squares, float *products,
                                              double *scratch) {
    double *sums = scratch, *squares = scratch + starts;
    double sum = reduce_values(signal, signal, width, SUM), inverse_width = 1 / (double)width;
    double square_sum = compute_dot_product(signal, signal, width);
    sums[0] = squares[0] = 0;
    for (size_t i = 1; i < starts; i++) {
        double entering = signal[i + width - 1], leaving = signal[i - 1];
        sums[i] = entering - leaving;
        squares[i] = entering * entering - leaving * leaving;
    }
    for (size_t i = 0; i < starts; i++) {
        sums[i] = sum += sums[i];
        squares[i] = square_sum += squares[i];
    }
    for (size_t i = 0; i < starts; i++) {
        double centred_squares = squares[i] - sums[i] * sums[i] * inverse_width;
        bool is_flat = centred_squares <= min_squares + 1e-6 * squares[0];
        products[i] = is_flat ? 0 : products[i] / sqrtf((float)centred_squares);
    }
    lg_correlation_peak peak = {products[0], 0};
    for (size_t i = 1; i < starts; i++)
        if (__builtin_expect(products[i] > peak.correlation, 0))
            peak = (lg_correlation_peak){products[i], i};
    return peak;
}

LG_DEFINE_KERNELS(lg_signal_kernels) = {
    summarize_columns,        load_row,     centre_values,     compute_dot_product,
    compute_squared_distance, scale_values, add_scaled_values, normalize_products,
};
