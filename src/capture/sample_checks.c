#include "capture/sample_checks.h"

#include <math.h>
#include <sys/mman.h>

#include "io/byte_source.h"
#include "kernels/signal.h"
#include "kernels/validity.h"
#include "preprocess/aligner.h"
#include "preprocess/stage.h"
#include "util/array.h"
#include "util/warnings.h"

enum {
    TILE_ROWS = 32,
    ROWS_PER_STEP = 8192,
    ALIGNED_ROWS = 48,
    MAX_LISTED_RANGES = 8,
    MAX_LISTED_ZERO_ROWS = 1000,
    MIN_WAVEFORM_SAMPLES = 8, /* shorter rows are measurements such as timings */
    MIN_NOISE_SAMPLES = 16,
    MAX_WEAK_SIGNAL_RATIO = 16,
};

/* The most extreme value on one side of a column and the next, with their counts. */
typedef struct {
    double value, next;
    size_t count, next_count;
} column_extreme;

typedef struct {
    double sum, squares; /* about the pivot */
    size_t invalid_count;
    column_extreme sides[2]; /* of x, and of -x */
} column_state;

struct lg_sample_checks {
    lg_context *context;
    lg_source_shape shape;
    column_state *columns;
    double *pivots;
    lg_matrix traces; /* the rows in progress */
    size_t row_count, zero_count, shifted_count, compared_count;
    lg_index_list zero_rows;
};

void lg_sample_report_clear(lg_sample_report *report) {
    lg_array_clear(&report->mean);
    lg_array_clear(&report->deviation);
    lg_index_list_clear(&report->clipped_samples);
    lg_index_list_clear(&report->constant_samples);
    lg_index_list_clear(&report->non_finite_samples);
    lg_warnings_clear(&report->warnings);
}

lg_status lg_sample_checks_create(lg_context *context, const lg_source_shape *shape,
                                  lg_sample_checks **checks, lg_error *error) {
    if (shape->samples == 0)
        return lg_fail(error, LG_BAD_USAGE, "the checks need traces: name a file or a directory");
    LG_SCOPED(lg_sample_checks) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_sample_checks){context, *shape};
    LG_TRY(lg_map_work_memory(context, "checking the samples",
                              shape->samples * sizeof(column_state), (void **)&created->columns,
                              error));
    LG_TRY(LG_NEW(created->pivots, shape->samples, error));
    for (column_state *column = created->columns; column < created->columns + shape->samples;
         column++)
        column->sides[0] = column->sides[1] = (column_extreme){-INFINITY, -INFINITY};
    *checks = LG_TAKE(created);
    return LG_OK;
}

void lg_sample_checks_destroy(lg_sample_checks *checks) {
    if (!checks)
        return;
    if (checks->columns)
        munmap(checks->columns, checks->shape.samples * sizeof(column_state));
    lg_release(checks->pivots);
    lg_index_list_clear(&checks->zero_rows);
    lg_release(checks);
}

static void update_extreme(column_extreme *side, double value) {
    if (value > side->value)
        *side = (column_extreme){value, side->value, 1, side->count};
    else if (value == side->value)
        side->count++;
    else if (value > side->next)
        side->next = value, side->next_count = 1;
    else if (value == side->next)
        side->next_count++;
}

static void add_column_values(column_state *column, double *pivot, lg_matrix values) {
    double doubles[TILE_ROWS];
    lg_matrix_convert_to_doubles(lg_matrix_transpose(values), doubles, TILE_ROWS);
    for (const double *value = doubles; value < doubles + values.rows; value++) {
        if (!lg_is_valid_value(*value)) {
            column->invalid_count++;
            continue;
        }
        *pivot = column->sides->count ? *pivot : *value;
        update_extreme(&column->sides[0], *value);
        update_extreme(&column->sides[1], -*value);
        column->sum += *value - *pivot;
        column->squares += (*value - *pivot) * (*value - *pivot);
    }
}

/* In most tiles a column stays between its second-most extreme values, and only adds to its sums.
 */
static void add_panel(void *shared, size_t panel, size_t worker) {
    (void)worker;
    const lg_sample_checks *checks = shared;
    lg_span span = lg_get_chunk_span(checks->traces.columns, LG_SUMMARY_COLUMNS, panel);
    lg_matrix traces = lg_matrix_slice_columns(checks->traces, span);
    double *pivots = checks->pivots + span.first;
    for (size_t step = 0; step < lg_ceil_div(traces.rows, TILE_ROWS); step++) {
        lg_matrix tile =
            lg_matrix_slice_rows(traces, lg_get_chunk_span(traces.rows, TILE_ROWS, step));
        lg_column_summary summary;
        lg_signal_kernels_select(checks->context)->summarize_columns(tile, pivots, &summary);
        for (size_t i = 0; i < span.count; i++) {
            column_state *column = &checks->columns[span.first + i];
            if (summary.maxima[i] < (float)(column->sides[0].next - pivots[i]) &&
                summary.minima[i] > (float)(-column->sides[1].next - pivots[i]) &&
                summary.squares[i] < INFINITY && summary.squares[i] > 1e-30F)
                column->sum += summary.sums[i], column->squares += summary.squares[i];
            else
                add_column_values(column, &pivots[i],
                                  lg_matrix_slice_columns(tile, (lg_span){i, 1}));
        }
    }
}

/* A trace counts as shifted when a shift turns a poor match with the first into a good one. */
static lg_status count_shifted_traces(lg_sample_checks *checks, lg_matrix traces, lg_error *error) {
    lg_span pattern = {traces.columns / 4, lg_min(traces.columns / 4, 1000)};
    if (pattern.count < 50)
        return LG_OK;
    lg_search_layout layout = lg_plan_search(pattern, pattern.count, traces.columns);
    LG_OWNED char *memory = NULL;
    float values[1000];
    LG_TRY(LG_NEW(memory, lg_aligner_get_size(&layout), error));
    lg_aligner *aligner = lg_aligner_init(memory, checks->context, &layout);
    lg_signal_kernels_select(checks->context)
        ->load_row(lg_matrix_slice_columns(lg_get_row(traces, 0), pattern), values);
    if (!lg_aligner_set_pattern(aligner, values))
        return LG_OK;
    for (size_t row = 1; row < lg_min(traces.rows, ALIGNED_ROWS); row++) {
        lg_match match = lg_aligner_match_row(aligner, lg_get_row(traces, row));
        checks->compared_count++;
        checks->shifted_count += match.best > 0.6 && match.unshifted < match.best - 0.2;
    }
    return LG_OK;
}

lg_status lg_sample_checks_add_batch(void *user, const lg_batch *batch, size_t first_row,
                                     lg_error *error) {
    lg_sample_checks *checks = user;
    lg_matrix traces = batch->traces;
    if (checks->row_count == 0)
        LG_TRY(count_shifted_traces(checks, traces, error));
    for (size_t i = 0; i < lg_ceil_div(traces.rows, ROWS_PER_STEP); i++) {
        checks->traces =
            lg_matrix_slice_rows(traces, lg_get_chunk_span(traces.rows, ROWS_PER_STEP, i));
        LG_TRY(lg_run_tasks(checks->context, lg_ceil_div(traces.columns, LG_SUMMARY_COLUMNS),
                            add_panel, checks, error));
    }
    for (size_t row = 0; row < traces.rows && traces.columns >= MIN_WAVEFORM_SAMPLES; row++) {
        size_t column = 0;
        while (column < traces.columns && lg_matrix_get_value(traces, row, column) == 0)
            column++;
        if (column == traces.columns && checks->zero_count++ < MAX_LISTED_ZERO_ROWS)
            LG_TRY(lg_index_list_append(&checks->zero_rows, first_row + row, error));
    }
    checks->row_count += traces.rows;
    return LG_OK;
}

/* Values pile up at a column's extreme, which is a converter's last code or far more common than
 * the value next to it. `limits` are the largest x and -x of the capture. A timing piles up at its
 * minimum by nature. */
static size_t count_clipped_values(const lg_sample_checks *checks, const column_state *column,
                                   const double limits[2]) {
    size_t count = 0;
    for (size_t i = 0; i < (checks->shape.samples < MIN_WAVEFORM_SAMPLES ? 1 : 2); i++) {
        const column_extreme *side = &column->sides[i];
        bool is_limit = side->value == limits[i];
        double range = is_limit ? limits[0] + limits[1] : side->value + column->sides[!i].value;
        int exponent = 0;
        bool is_last_code =
            lg_type_is_integer(checks->shape.type) && range >= 32 && is_limit &&
            (frexp(side->value + (i == 0), &exponent) == 0.5 ? exponent > 7 : side->value == 0);
        bool piles_up = side->count > (is_limit ? 3 : 8) * side->next_count + (is_limit ? 6 : 24) &&
                        range > 16 * (side->value - side->next);
        if (side->next_count && side->count >= 3 + checks->zero_count &&
            side->count * 100 >= checks->row_count &&
            ((is_last_code && side->count > 4 * side->next_count + 8) || piles_up))
            count += side->count;
    }
    return count;
}

static lg_status report_clipping(const lg_sample_checks *checks, lg_sample_report *report,
                                 lg_error *error) {
    double limits[2] = {-INFINITY, -INFINITY};
    for (size_t i = 0; i < 2 * checks->shape.samples; i++)
        limits[i % 2] = fmax(limits[i % 2], checks->columns[i / 2].sides[i % 2].value);
    report->maximum = limits[0];
    report->minimum = -limits[1];
    size_t worst_position = 0, max_count = 0;
    for (size_t i = 0; i < checks->shape.samples; i++) {
        size_t count = count_clipped_values(checks, &checks->columns[i], limits);
        size_t position = lg_get_sample_position(&checks->shape, i);
        if (count)
            LG_TRY(lg_index_list_append(&report->clipped_samples, position, error));
        if (count > max_count)
            max_count = count, worst_position = position;
    }
    if (max_count)
        lg_warnings_add(&report->warnings,
                        "%.0f%% clipped at sample %zu, the worst of %zu. Clipping hides leakage "
                        "and distorts higher orders; lower the gain, or narrow the --window.",
                        100.0 * (double)max_count / (double)checks->row_count, worst_position,
                        report->clipped_samples.count);
    return LG_OK;
}

static lg_status report_columns(const lg_sample_checks *checks, lg_sample_report *report,
                                lg_error *error) {
    const size_t shape[4] = {checks->shape.samples};
    LG_TRY(lg_array_allocate(&report->mean, shape, error));
    LG_TRY(lg_array_allocate(&report->deviation, shape, error));
    for (size_t i = 0; i < checks->shape.samples; i++) {
        const column_state *column = &checks->columns[i];
        double count = (double)(checks->row_count - column->invalid_count);
        report->mean.values[i] = checks->pivots[i] + column->sum / count;
        report->deviation.values[i] =
            sqrt(fmax(0, column->squares - column->sum * column->sum / count) / (count - 1));
        if (lg_is_sample_in_gap(&checks->shape, i)) {
            report->mean.values[i] = report->deviation.values[i] = NAN;
            continue;
        }
        report->non_finite_value_count += column->invalid_count;
        if (column->invalid_count ||
            (checks->row_count > 1 && column->sides->count == checks->row_count))
            LG_TRY(lg_index_list_append(column->invalid_count ? &report->non_finite_samples
                                                              : &report->constant_samples,
                                        lg_get_sample_position(&checks->shape, i), error));
    }
    LG_OWNED char *positions = lg_index_list_format(report->constant_samples, MAX_LISTED_RANGES);
    if (report->constant_samples.count && positions)
        lg_warnings_add(&report->warnings, "Constant in every trace: %zu of the samples (%s).",
                        report->constant_samples.count, positions);
    return LG_OK;
}

static void report_rows(const lg_sample_checks *checks, lg_sample_report *report) {
    LG_OWNED char *rows = lg_index_list_format(checks->zero_rows, MAX_LISTED_RANGES);
    report->zero_trace_count = checks->zero_count;
    report->is_misaligned =
        checks->shifted_count >= 2 && 5 * checks->shifted_count >= checks->compared_count;
    if (checks->zero_count && rows)
        lg_warnings_add(&report->warnings,
                        "All-zero traces: %zu (row %s). If they were never recorded, --first N or "
                        "--rows A:B leaves them out.",
                        checks->zero_count, rows);
    report->shifted_count = checks->shifted_count;
    report->compared_count = checks->compared_count;
}

/* For stationary noise, the sample means vary by their standard error, and the variances agree. In
 * centred traces the means vary far less. */
static bool has_device_signal(const lg_sample_report *report, bool *is_weak) {
    size_t sample_count = lg_array_count_values(&report->mean);
    double count = 0, level = 0, mean_squares = 0, variance_sum = 0, max_variance = 0;
    for (size_t i = 0; i < sample_count; i++) {
        double variance = report->deviation.values[i] * report->deviation.values[i];
        double step = report->mean.values[i] - level;
        if (!isfinite(variance + step))
            continue;
        level += step / ++count;
        mean_squares += step * (report->mean.values[i] - level);
        variance_sum += variance;
        max_variance = fmax(max_variance, variance);
    }
    if (count < MIN_NOISE_SAMPLES)
        return true;
    if (variance_sum == 0)
        return mean_squares > 0;
    double trace_count = (double)report->trace_count, variance = variance_sum / count;
    double ratio = trace_count * mean_squares / (count - 1) / variance;
    bool is_centred = ratio < 0.02 && trace_count * level * level < variance;
    *is_weak = !is_centred && ratio < MAX_WEAK_SIGNAL_RATIO;
    return is_centred || ratio > fmax(2, 1 + 6 * sqrt(2 / count)) ||
           max_variance > variance * (1.1 + 8 * sqrt(2 / trace_count));
}

lg_status lg_sample_checks_compute_report(const lg_sample_checks *checks, lg_sample_report *report,
                                          lg_error *error) {
    report->trace_count = checks->row_count;
    report_rows(checks, report);
    LG_TRY(report_clipping(checks, report, error));
    LG_TRY(report_columns(checks, report, error));
    report->has_device_signal = has_device_signal(report, &report->is_signal_weak);
    return LG_OK;
}

lg_status lg_check_samples(lg_context *context, lg_batch_source *source, lg_sample_report *report,
                           lg_error *error) {
    LG_SCOPED(lg_sample_checks) checks = NULL;
    LG_TRY(lg_sample_checks_create(context, &source->shape, &checks, error));
    lg_pass_request request = {"checking", {0, LG_UNKNOWN}, {0, source->shape.samples}};
    LG_TRY(lg_source_run_pass(source, request, lg_sample_checks_add_batch, checks, error));
    return lg_sample_checks_compute_report(checks, report, error);
}
