#include "detect/pair_points.h"

#include <math.h>
#include <string.h>

#include "math/linear.h"
#include "math/tails.h"

enum {
    BLOCK = LG_POINT_BLOCK,
    MAX_PERIOD = 512,
    MIN_CYCLES = 16,
    ROWS_PER_TASK = 32,
    CLASSES = 256
};

/* The weight of a cycle's trough, relative to the height of its pulse. No sample is left out. */
static const double TROUGH_WEIGHT = 0.3;
/* ln of the p-value below which a point's class means are subtracted. */
static const double FIRST_ORDER_LOG_P = -20;

size_t lg_find_clock_period(const double *mean_trace, size_t sample_count) {
    size_t max_period = lg_min(MAX_PERIOD, sample_count / MIN_CYCLES);
    size_t count = lg_min(sample_count - max_period - 1, 1 << 16);
    double correlations[MAX_PERIOD + 1] = {0}, highest = 0;
    for (size_t lag = 0; lag <= max_period; lag++)
        for (size_t i = 0; i < count; i++)
            correlations[lag] += (mean_trace[i + 1] - mean_trace[i]) *
                                 (mean_trace[i + lag + 1] - mean_trace[i + lag]);
    size_t first = 1;
    while (first <= max_period && correlations[first] > 0)
        first++;
    for (size_t lag = first; lag <= max_period; lag++)
        highest = fmax(highest, correlations[lag]);
    /* Multiples of the period correlate as well, or better if it is no whole number. */
    for (size_t lag = first; lag < max_period && highest > 0.4 * correlations[0]; lag++)
        if (correlations[lag] > 0.6 * highest && correlations[lag] >= correlations[lag + 1])
            return lag;
    return 0;
}

/* 1 if the pulses point up, else -1. A pulse is the side on which the trace is skewed. */
static double find_pulse_sign(const double *mean_trace, size_t sample_count, size_t period) {
    double skewness = 0;
    for (size_t first = 0; first + period <= sample_count; first += period) {
        double level = lg_sum_values(mean_trace + first, period) / (double)period;
        for (size_t i = first; i < first + period; i++)
            skewness += pow(mean_trace[i] - level, 3);
    }
    return skewness < 0 ? -1 : 1;
}

/* Cuts at the troughs, which follows a clock that drifts or is no multiple of the sample rate. */
static void split_cycles(lg_point_table *table, const double *mean_trace, size_t sample_count,
                         size_t period) {
    double sign = find_pulse_sign(mean_trace, sample_count, period);
    size_t slack = (period + 1) / 4;
    for (size_t first = 0, end = 0; first < sample_count; first = end) {
        end = lg_min(first ? first + period - slack : 1, sample_count);
        for (size_t i = end; i <= first + period + (first ? slack : 0) && i < sample_count; i++)
            end = sign * mean_trace[i] < sign * mean_trace[end] ? i : end;
        double lowest = INFINITY, highest = -INFINITY;
        for (size_t i = first; i < end; i++) {
            lowest = fmin(lowest, sign * mean_trace[i]);
            highest = fmax(highest, sign * mean_trace[i]);
        }
        for (size_t i = first; i < end; i++) {
            double height = (sign * mean_trace[i] - lowest) / (highest - lowest);
            table->weights[i] = (float)(TROUGH_WEIGHT + (isfinite(height) ? height : 0));
        }
        table->spans[table->point_count++] = (lg_span){first, end - first};
    }
}

lg_status lg_point_table_create(size_t sample_count, size_t width, const double *mean_trace,
                                lg_point_table **table, lg_error *error) {
    LG_TRY(LG_NEW(*table, 1, error));
    lg_point_table *self = *table;
    LG_TRY(LG_NEW(self->spans, 2 * sample_count / width + 2, error));
    if (mean_trace) {
        LG_TRY(LG_NEW(self->weights, sample_count, error));
        split_cycles(self, mean_trace, sample_count, width);
    }
    for (; !mean_trace && self->point_count * width < sample_count; self->point_count++)
        self->spans[self->point_count] = lg_get_chunk_span(sample_count, width, self->point_count);
    return LG_OK;
}

lg_status lg_point_table_create_listed(lg_index_list columns, lg_point_table **table,
                                       lg_error *error) {
    LG_TRY(LG_NEW(*table, 1, error));
    LG_TRY(LG_NEW((*table)->spans, (*table)->point_count = columns.count, error));
    for (size_t i = 0; i < columns.count; i++)
        (*table)->spans[i] = (lg_span){columns.items[i], 1};
    return LG_OK;
}

void lg_point_table_destroy(lg_point_table *table) {
    if (!table)
        return;
    lg_release(table->spans);
    lg_release(table->weights);
    lg_release(table->centres);
    lg_release(table->scales);
    lg_release(table->values);
    lg_release(table);
}

typedef struct {
    lg_point_table *table;
    lg_matrix traces;
    const uint32_t *rows;
    size_t row_count, buffer_size;
    double *buffers; /* one per worker */
    const lg_tile_kernels *kernels;
} reduction_args;

static lg_span get_block_columns(const lg_point_table *table, lg_span points) {
    lg_span last = table->spans[points.first + points.count - 1];
    size_t first = table->spans[points.first].first;
    return (lg_span){first, last.first + last.count - first};
}

/* `samples` has room for the columns of `points`. */
static void reduce_row(const reduction_args *args, size_t row, lg_span points, double *samples,
                       double *out) {
    const lg_point_table *table = args->table;
    lg_span columns = get_block_columns(table, points);
    bool is_identity = columns.count == points.count && !table->weights;
    args->kernels->load_row(lg_matrix_slice_columns(args->traces, columns), row,
                            is_identity ? out : samples);
    for (size_t i = 0; !is_identity && i < points.count; i++) {
        lg_span span = table->spans[points.first + i];
        double sum = 0;
        for (size_t column = span.first; column < span.first + span.count; column++)
            sum += samples[column - columns.first] * (table->weights ? table->weights[column] : 1);
        out[i] = sum;
    }
}

/* The mean and the mean absolute deviation, again and again without the outliers. */
static void fit_block(void *shared, size_t block, size_t worker) {
    enum { ROUNDS = 4, OUTLIER_DEVIATIONS = 6 };
    const reduction_args *args = shared;
    lg_span points = lg_get_chunk_span(args->table->point_count, BLOCK, block);
    double *values = args->buffers + worker * args->buffer_size;
    size_t row_count = args->traces.rows;
    for (size_t row = 0; row < row_count; row++)
        reduce_row(args, row, points, values + row_count * BLOCK, values + row * BLOCK);
    double centres[BLOCK] = {0}, deviations[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        deviations[i] = INFINITY;
    for (size_t round = 0; round < ROUNDS; round++) {
        double counts[BLOCK] = {0}, sums[BLOCK] = {0}, distances[BLOCK] = {0};
        for (size_t pass = 0; pass < 2; pass++)
            for (size_t row = 0; row < row_count; row++)
                for (size_t i = 0; i < points.count; i++) {
                    double value = values[row * BLOCK + i];
                    if (!(fabs(value - centres[i]) < OUTLIER_DEVIATIONS * deviations[i]))
                        continue;
                    if (pass == 0)
                        counts[i]++, sums[i] += value;
                    else
                        distances[i] += fabs(value * counts[i] - sums[i]);
                }
        /* A point that is constant but for rare values keeps the scale that includes them. */
        for (size_t i = 0; i < points.count; i++)
            if (distances[i] > 1e-12 * fabs(sums[i]) * counts[i]) {
                centres[i] = sums[i] / counts[i];
                deviations[i] = distances[i] / (counts[i] * counts[i]);
            } else if (round == 0 && counts[i] > 0) {
                centres[i] = sums[i] / counts[i];
                deviations[i] = fmax(1e-9 * fabs(centres[i]), 1e-300);
            }
    }
    for (size_t i = 0; i < points.count; i++) {
        args->table->centres[points.first + i] = centres[i];
        args->table->scales[points.first + i] = LG_POINT_DEVIATION / (sqrt(M_PI_2) * deviations[i]);
    }
}

lg_status lg_point_table_fit(lg_point_table *table, lg_context *context, lg_matrix pilot,
                             size_t capacity, lg_error *error) {
    size_t block_count = lg_ceil_div(table->point_count, BLOCK);
    LG_OWNED double *buffers = NULL;
    size_t buffer_size = pilot.rows * BLOCK + pilot.columns;
    table->capacity = capacity;
    LG_TRY(LG_NEW(table->centres, table->point_count, error));
    LG_TRY(LG_NEW(table->scales, table->point_count, error));
    LG_TRY(LG_NEW(table->values, block_count * (capacity + 1) * BLOCK, error));
    LG_TRY(LG_NEW_SCRATCH(buffers, lg_context_get_thread_count(context) * buffer_size, error));
    reduction_args args = {table, pilot, .buffer_size = buffer_size, .buffers = buffers,
                           lg_tile_kernels_select(context)};
    return lg_run_tasks(context, block_count, fit_block, &args, error);
}

static void add_row_chunk(void *shared, size_t chunk, size_t worker) {
    const reduction_args *args = shared;
    const lg_point_table *table = args->table;
    lg_span rows = lg_get_chunk_span(args->row_count, ROWS_PER_TASK, chunk);
    double *values = args->buffers + worker * args->buffer_size;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        reduce_row(args, args->rows[row], (lg_span){0, table->point_count},
                   values + table->point_count, values);
        for (size_t first = 0; first < table->point_count; first += BLOCK) {
            int8_t *restrict out =
                lg_point_table_get_column(table, first) + (table->row_count + row) * BLOCK;
            const double *centres = table->centres + first, *scales = table->scales + first;
            for (size_t i = 0, count = lg_min(BLOCK, table->point_count - first); i < count; i++) {
                double value = (values[first + i] - centres[i]) * scales[i];
                value = value == value ? value : 0;
                value = value < LG_POINT_LIMIT ? value : LG_POINT_LIMIT;
                value = value > -LG_POINT_LIMIT ? value : -LG_POINT_LIMIT;
                out[i] = (int8_t)((int)(value + 128.5) - 128);
            }
        }
    }
}

lg_status lg_point_table_add_rows(lg_point_table *table, lg_context *context, lg_matrix traces,
                                  const uint32_t *rows, size_t count, lg_error *error) {
    LG_OWNED double *buffers = NULL;
    size_t buffer_size = table->point_count + traces.columns;
    LG_TRY(LG_NEW_SCRATCH(buffers, lg_context_get_thread_count(context) * buffer_size, error));
    reduction_args args = {
        table, traces, rows, count, buffer_size, buffers, lg_tile_kernels_select(context)};
    LG_TRY(lg_run_tasks(context, lg_ceil_div(count, ROWS_PER_TASK), add_row_chunk, &args, error));
    table->row_count += count;
    return LG_OK;
}

typedef struct {
    const lg_point_table *table;
    const uint8_t *classes;
    size_t variable_count;
} centring_args;

/* `classes` may be NULL, for one class. Otherwise only a point that leaks is changed. */
static void subtract_class_means(int8_t *restrict values, size_t row_count,
                                 const uint8_t *restrict classes) {
    int32_t sums[CLASSES][BLOCK] = {0}, counts[CLASSES] = {0};
    int8_t means[CLASSES][BLOCK] = {0};
    for (size_t row = 0; row < row_count; row++) {
        size_t class_index = classes ? classes[row] : 0;
        counts[class_index]++;
        for (size_t i = 0; i < BLOCK; i++)
            sums[class_index][i] += values[row * BLOCK + i];
    }
    bool has_means = false;
    for (size_t i = 0; i < BLOCK; i++) {
        double between = 0, total = 0, degrees = -1;
        for (size_t c = 0; c < CLASSES; c++)
            if (counts[c]) {
                between += (double)sums[c][i] * sums[c][i] / counts[c];
                total += sums[c][i];
                degrees++;
            }
        between = (between - total * total / (double)row_count) / pow(LG_POINT_DEVIATION, 2);
        if (classes && !(degrees > 0 && between > degrees &&
                         lg_compute_log_chi2_tail(between / 1.3, degrees) < FIRST_ORDER_LOG_P))
            continue;
        has_means = true;
        for (size_t c = 0; c < CLASSES; c++)
            means[c][i] = (int8_t)(counts[c] ? lround((double)sums[c][i] / counts[c]) : 0);
    }
    for (size_t row = 0; has_means && row < row_count; row++) {
        const int8_t *row_means = means[classes ? classes[row] : 0];
        for (size_t i = 0; i < BLOCK; i++) {
            int16_t value = (int16_t)(values[row * BLOCK + i] - row_means[i]);
            value = (int16_t)(value > INT8_MAX ? INT8_MAX : value);
            values[row * BLOCK + i] = (int8_t)(value < -INT8_MAX ? -INT8_MAX : value);
        }
    }
}

static void centre_block(void *shared, size_t block, size_t worker) {
    (void)worker;
    const centring_args *args = shared;
    const lg_point_table *table = args->table;
    int8_t *values = lg_point_table_get_column(table, block * BLOCK);
    subtract_class_means(values, table->row_count, NULL);
    for (size_t variable = 0; variable < args->variable_count; variable++)
        subtract_class_means(values, table->row_count, args->classes + variable * table->capacity);
}

lg_status lg_point_table_centre(lg_point_table *table, lg_context *context, const uint8_t *classes,
                                size_t variable_count, lg_error *error) {
    return lg_run_tasks(context, lg_ceil_div(table->point_count, BLOCK), centre_block,
                        &(centring_args){table, classes, variable_count}, error);
}

size_t lg_point_table_count_varying(const lg_point_table *table) {
    size_t count = 0;
    for (size_t first = 0; first < table->point_count; first += BLOCK) {
        const int8_t *values = lg_point_table_get_column(table, first);
        int8_t bits[BLOCK] = {0};
        for (size_t row = 0; row < table->row_count; row++)
            for (size_t i = 0; i < BLOCK; i++)
                bits[i] = (int8_t)(bits[i] | values[row * BLOCK + i]);
        for (size_t i = 0; i < BLOCK; i++)
            count += bits[i] != 0;
    }
    return count;
}
