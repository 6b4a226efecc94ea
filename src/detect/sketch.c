#include "detect/sketch.h"

#include <float.h>

/* The scale is the median of five estimates, each from its own traces. */
enum { GROUP_COUNT = 5, GROUP_ROWS = 16, SCALE_ROWS = GROUP_COUNT * GROUP_ROWS };
enum { MAX_SKEWNESS_ROWS = 8192, MIN_SKEWNESS_ROWS = 30 };

struct lg_sketch {
    lg_accumulator base;
    size_t column_count, buffered_count;
    double *buffered_rows; /* until there are SCALE_ROWS */
    double *scales;        /* NULL until then */
    lg_sums *moments;      /* NULL until they are needed */
};

static double get_smaller(double a, double b) {
    return a < b ? a : b;
}

static double get_larger(double a, double b) {
    return a < b ? b : a;
}

/* From the SCALE_ROWS rows of at most LG_PANEL columns. */
static void estimate_scales(lg_matrix traces, double *scales) {
    double values[SCALE_ROWS][LG_PANEL], sums[GROUP_COUNT][LG_PANEL] = {0};
    lg_matrix_convert_to_doubles(traces, values[0], LG_PANEL);
    for (size_t row = 0; row < SCALE_ROWS; row++)
        for (size_t j = 0; row % GROUP_ROWS && j < traces.columns; j++)
            sums[row / GROUP_ROWS][j] += fabs(values[row][j] - values[row - 1][j]);
    for (size_t j = 0; j < traces.columns; j++) {
        double a = sums[0][j], b = sums[1][j], c = sums[2][j], d = sums[3][j];
        double x = get_larger(get_smaller(a, b), get_smaller(c, d));
        double y = get_smaller(get_larger(a, b), get_larger(c, d));
        double median = get_larger(get_smaller(x, y), get_smaller(get_larger(x, y), sums[4][j]));
        /* Two Gaussian values differ by 2 / sqrt(pi) deviations on average. DBL_MIN marks a
         * column as constant, not unknown. */
        scales[j] = get_larger(DBL_MIN, median / (GROUP_ROWS - 1) / M_2_SQRTPI);
    }
}

lg_status lg_sketch_update_scale(lg_sketch *sketch, lg_matrix traces, lg_error *error) {
    size_t column_count = sketch->column_count;
    if (sketch->scales || !traces.data)
        return LG_OK;
    lg_span rows = {0, lg_min(traces.rows, SCALE_ROWS - sketch->buffered_count)};
    traces = lg_matrix_slice_rows(traces, rows);
    if (rows.count < SCALE_ROWS) {
        if (!sketch->buffered_rows)
            LG_TRY(LG_NEW_SCRATCH(sketch->buffered_rows, SCALE_ROWS * column_count, error));
        lg_matrix_convert_to_doubles(
            traces, sketch->buffered_rows + sketch->buffered_count * column_count, column_count);
        traces = lg_matrix_of(sketch->buffered_rows, LG_F64, SCALE_ROWS, column_count);
    }
    if ((sketch->buffered_count += rows.count) < SCALE_ROWS)
        return LG_OK;
    LG_TRY(LG_NEW(sketch->scales, column_count, error));
    for (size_t panel = 0; panel * LG_PANEL < column_count; panel++)
        estimate_scales(
            lg_matrix_slice_columns(traces, lg_get_chunk_span(column_count, LG_PANEL, panel)),
            sketch->scales + panel * LG_PANEL);
    lg_release(LG_TAKE(sketch->buffered_rows));
    return LG_OK;
}

double lg_sketch_get_scale(const lg_sketch *sketch, size_t column) {
    return sketch->scales ? sketch->scales[column] : 0;
}

static lg_status create_moments(lg_sketch *sketch, lg_error *error) {
    return sketch->moments ? LG_OK
                           : lg_sums_create((lg_sums_layout){sketch->column_count, 1, 1, 4},
                                            &sketch->moments, error);
}

lg_status lg_sketch_update_skewness(lg_sketch *sketch, lg_context *context, lg_matrix traces,
                                    lg_error *error) {
    LG_TRY(create_moments(sketch, error));
    if (!traces.data || sketch->moments->traces >= MAX_SKEWNESS_ROWS)
        return LG_OK;
    lg_span rows = {0, lg_min(traces.rows, MAX_SKEWNESS_ROWS - sketch->moments->traces)};
    return lg_sums_update(sketch->moments, context, lg_matrix_slice_rows(traces, rows),
                          (lg_labels){0}, error);
}

void lg_sketch_finalize_state(lg_sketch *sketch, const lg_context *context) {
    if (sketch->moments)
        lg_sums_finalize_state(sketch->moments, context);
}

void lg_sketch_find_skewed_columns(const lg_sketch *sketch, size_t panel,
                                   bool is_skewed[LG_PANEL]) {
    lg_moments total;
    bool is_known = sketch->moments && sketch->moments->traces >= MIN_SKEWNESS_ROWS;
    if (is_known)
        lg_sums_compute_total_moments(sketch->moments, panel, &total);
    for (size_t j = 0; j < LG_PANEL; j++)
        is_skewed[j] = !is_known || lg_is_skewed(sqrt(total.count) * total.sums[3][j] /
                                                     (total.sums[2][j] * sqrt(total.sums[2][j])),
                                                 total.count);
}

static lg_status merge_state(lg_accumulator *accumulator, lg_accumulator *added,
                             lg_context *context, lg_error *error) {
    lg_sketch *sketch = (lg_sketch *)accumulator, *other = (lg_sketch *)added;
    if (other->scales && !sketch->scales &&
        !(sketch->scales =
              lg_duplicate_bytes(other->scales, sketch->column_count * sizeof(double))))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    if (!other->moments)
        return LG_OK;
    LG_TRY(create_moments(sketch, error));
    return sketch->moments->base.kind->merge(&sketch->moments->base, &other->moments->base, context,
                                             error);
}

static lg_status transfer_state(lg_accumulator *accumulator, lg_archive *archive,
                                lg_context *context, lg_error *error) {
    lg_sketch *sketch = (lg_sketch *)accumulator;
    if (lg_archive_is_loading(archive) && archive->remaining_bytes == 0) /* format 1 ends here */
        return LG_OK;
    uint64_t has_scales = sketch->scales != NULL, has_moments = sketch->moments != NULL;
    LG_TRY(lg_archive_transfer_count(archive, &has_scales, 1, error));
    LG_TRY(lg_archive_transfer_count(archive, &has_moments, 1, error));
    if (has_scales && !sketch->scales)
        LG_TRY(LG_NEW(sketch->scales, sketch->column_count, error));
    if (has_scales)
        LG_TRY(lg_archive_transfer_bytes(archive, sketch->scales,
                                         sketch->column_count * sizeof(double), error));
    if (!has_moments)
        return LG_OK;
    LG_TRY(create_moments(sketch, error));
    return sketch->moments->base.kind->transfer(&sketch->moments->base, archive, context, error);
}

static void destroy_state(lg_accumulator *accumulator) {
    lg_sketch *sketch = (lg_sketch *)accumulator;
    lg_sums_destroy(sketch->moments);
    lg_release(sketch->buffered_rows);
    lg_release(sketch->scales);
    lg_release(sketch);
}

lg_status lg_sketch_create(size_t column_count, lg_sketch **sketch, lg_error *error) {
    static const lg_accumulator_ops OPS = {merge_state, transfer_state, destroy_state};
    LG_TRY(LG_NEW(*sketch, 1, error));
    **sketch = (lg_sketch){{&OPS}, column_count};
    return LG_OK;
}
