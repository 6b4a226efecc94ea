/* Groups that follow the recording order differ by whatever drifts. A leak is what remains of their
 * difference beyond the drift within the groups and a change of offset, gain and delay. */
#include <stdlib.h>
#include <string.h>

#include "detect/univariate.h"
#include "detect/validity.h"
#include "math/tails.h"

enum {
    PART_COUNT = 4, /* consecutive parts of each group */
    REGRESSOR_COUNT = 3,
    MIN_SAMPLES_PER_REGRESSOR = 6,
    MIN_GROUP_SIZE = 4 * PART_COUNT,
    FIT_ITERATIONS = 30,
};
static const double ORDER_Z = 5, EXPLANATION_Z = 4;

typedef struct {
    double value, error;
} estimate;

/* A quantity of one sample: group 1 minus group 0, and what the drift within the groups predicts.
 */
typedef struct {
    estimate difference, drift;
    estimate excess; /* the difference minus the drift */
} contrast;

typedef struct {
    lg_partition partition;
    lg_context *context;
    lg_buffer labels;
    uint64_t sizes[2], change_count, seen_counts[2];
    double row_sums[2]; /* of each group's row indices */
    double part_row_sums[2][PART_COUNT];
    int previous_label;
    lg_span columns;
    lg_sums *sums;
    double *means;
    contrast *contrasts; /* of the means, then of the log variances */
    size_t sample_count;
} order_state;

static void clear_state(order_state *state) {
    lg_release(state->labels.bytes);
    lg_sums_destroy(state->sums);
    lg_release(state->means);
    lg_release(state->contrasts);
}

static lg_status count_changes(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    order_state *state = user;
    lg_labels labels;
    LG_TRY(lg_partition_compute_labels(&state->partition, state->context, batch, first_row,
                                       &state->labels, &labels, error));
    for (size_t row = 0; row < lg_batch_get_field(batch, state->partition.field).rows; row++) {
        int label = labels.values[row];
        state->change_count += first_row + row > 0 && label != state->previous_label;
        state->sizes[label]++;
        state->row_sums[label] += (double)(first_row + row);
        state->previous_label = label;
    }
    return LG_OK;
}

/* Wald and Wolfowitz's runs test. */
static bool follows_order(const order_state *state) {
    double a = (double)state->sizes[0], b = (double)state->sizes[1], expected = 2 * a * b / (a + b);
    return fmin(a, b) >= MIN_GROUP_SIZE &&
           fabs((double)state->change_count - expected) >
               ORDER_Z * sqrt(expected * (expected - 1) / (a + b - 1));
}

static lg_status start_block(void *user, lg_span columns, lg_error *error) {
    order_state *state = user;
    state->columns = columns;
    memset(state->seen_counts, 0, sizeof state->seen_counts);
    memset(state->part_row_sums, 0, sizeof state->part_row_sums);
    lg_sums_destroy(LG_TAKE(state->sums));
    return lg_sums_create((lg_sums_layout){columns.count, 1, 2 * PART_COUNT, 4}, &state->sums,
                          error);
}

static lg_status add_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    order_state *state = user;
    lg_labels labels;
    LG_TRY(lg_partition_compute_labels(&state->partition, state->context, batch, first_row,
                                       &state->labels, &labels, error));
    uint16_t *classes = state->labels.bytes;
    for (size_t row = 0; row < batch->traces.rows; row++) {
        size_t group = classes[row],
               part = state->seen_counts[group]++ * PART_COUNT / state->sizes[group];
        classes[row] = (uint16_t)(group * PART_COUNT + part);
        state->part_row_sums[group][part] += (double)(first_row + row);
    }
    return lg_sums_update(state->sums, state->context, batch->traces,
                          (lg_labels){classes, 1, 2 * PART_COUNT}, error);
}

/* From each part's estimate, and the variance of one trace's contribution to it. */
static contrast compute_contrast(const order_state *state, const double *values,
                                 const double *variances) {
    double group_values[2] = {0}, difference_variance = 0, trend = 0, trend_variance = 0,
           time_squares = 0;
    double mean_rows[2] = {state->row_sums[0] / (double)state->sizes[0],
                           state->row_sums[1] / (double)state->sizes[1]};
    for (size_t c = 0; c < 2 * PART_COUNT; c++) {
        size_t group = c / PART_COUNT;
        double count = (double)lg_sums_get_counts(state->sums, 0)[c],
               size = (double)state->sizes[group];
        double time = state->part_row_sums[group][c % PART_COUNT] / count - mean_rows[group];
        group_values[group] += values[c] * count / size;
        difference_variance += variances[c] * count / (size * size);
        trend += count * time * values[c];
        trend_variance += count * time * time * variances[c];
        time_squares += count * time * time;
    }
    double scale = (mean_rows[1] - mean_rows[0]) / time_squares;
    estimate difference = {group_values[1] - group_values[0], sqrt(difference_variance)};
    estimate drift = {trend * scale, sqrt(trend_variance) * fabs(scale)};
    return (contrast){
        difference, drift, {difference.value - drift.value, hypot(difference.error, drift.error)}};
}

static lg_status finish_block(void *user, lg_error *error) {
    (void)error;
    order_state *state = user;
    lg_sums_finalize_state(state->sums, state->context);
    for (size_t panel = 0; panel < state->sums->panels; panel++) {
        lg_moments parts[2 * PART_COUNT];
        for (size_t c = 0; c < 2 * PART_COUNT; c++)
            lg_sums_compute_class_moments(state->sums, panel, 0, c, &parts[c]);
        lg_span lanes = lg_get_chunk_span(state->columns.count, LG_PANEL, panel);
        for (size_t j = 0, column = state->columns.first + lanes.first; j < lanes.count;
             j++, column++) {
            double means[2 * PART_COUNT], variances[2 * PART_COUNT], log_variances[2 * PART_COUNT],
                kurtoses[2 * PART_COUNT];
            for (size_t c = 0; c < 2 * PART_COUNT; c++) {
                variances[c] = parts[c].sums[2][j] / (parts[c].count - 1);
                log_variances[c] = log(variances[c]);
                kurtoses[c] = fmax(
                    2, parts[c].sums[4][j] / parts[c].count / (variances[c] * variances[c]) - 1);
                state->means[column] += (means[c] = parts[c].mean[j]) / (2 * PART_COUNT);
            }
            state->contrasts[column] = compute_contrast(state, means, variances);
            state->contrasts[state->sample_count + column] =
                compute_contrast(state, log_variances, kurtoses);
        }
    }
    return LG_OK;
}

static bool is_measurable(const estimate *value) {
    return value->error > 0 && isfinite(value->value + value->error);
}

/* An offset, a gain and a delay. Few samples support fewer of them. */
static double get_regressor(const order_state *state, size_t index, size_t column,
                            double mean_level) {
    const double *means = state->means;
    double value = index == 0   ? 1
                   : index == 1 ? means[column] - mean_level
                                : means[lg_min(column + 1, state->sample_count - 1)] -
                                      means[column - (column > 0)];
    return isfinite(value) ? value : 0;
}

/* Subtracts the least absolute deviation fit, which a minority of leaking samples does not move,
 * from one member of each contrast. Returns whether the fit is significant. */
static bool subtract_common_change(const order_state *state, contrast *contrasts, bool is_excess,
                                   size_t regressor_count) {
    size_t count = state->sample_count;
    double mean_level = 0;
    for (size_t column = 0; column < count; column++)
        mean_level += isfinite(state->means[column]) ? state->means[column] / (double)count : 0;
    double coefficients[REGRESSOR_COUNT] = {0}, precisions[REGRESSOR_COUNT] = {0}, fit_squares = 0;
    for (size_t step = 0; step < FIT_ITERATIONS * regressor_count; step++) {
        size_t index = step % regressor_count;
        double product = 0, squares = 0;
        for (size_t column = 0; column < count; column++) {
            const estimate *residual =
                is_excess ? &contrasts[column].excess : &contrasts[column].difference;
            if (!is_measurable(residual))
                continue;
            double x = get_regressor(state, index, column, mean_level);
            double weight = 1 / (residual->error * fmax(residual->error, fabs(residual->value)));
            product += weight * x * residual->value;
            squares += weight * x * x;
        }
        double change = squares > 0 ? product / squares : 0;
        coefficients[index] += change;
        precisions[index] = squares;
        for (size_t column = 0; column < count; column++)
            (is_excess ? &contrasts[column].excess : &contrasts[column].difference)->value -=
                change * get_regressor(state, index, column, mean_level);
    }
    for (size_t index = 0; index < regressor_count; index++)
        fit_squares += coefficients[index] * coefficients[index] * precisions[index];
    return fit_squares > EXPLANATION_Z * EXPLANATION_Z * (double)regressor_count;
}

/* Drift need not be linear, so a clear trend that predicts half of the difference is enough. */
static bool is_explained_by_drift(const contrast *value, double threshold) {
    return fabs(value->drift.value) > EXPLANATION_Z * value->drift.error &&
           fabs(value->excess.value) <
               fmax(threshold * value->excess.error, fabs(value->difference.value) / 2);
}

/* Whether the means and variances can account for a p-value, which another test may have found in
 * the shape. */
static bool accounts_for_evidence(const order_state *state, double log10_p) {
    double max_squares = 0;
    for (const contrast *value = state->contrasts;
         value < state->contrasts + 2 * state->sample_count; value++)
        max_squares = fmax(max_squares, pow(value->difference.value / value->difference.error, 2));
    return -M_LN10 * log10_p < max_squares + EXPLANATION_Z * EXPLANATION_Z;
}

static bool is_difference_explained(const order_state *state, double alpha) {
    size_t count = state->sample_count;
    double threshold = lg_compute_normal_threshold(log(alpha / 4 / (double)count));
    size_t regressor_counts[] = {lg_min(REGRESSOR_COUNT, count / MIN_SAMPLES_PER_REGRESSOR),
                                 count >= MIN_SAMPLES_PER_REGRESSOR};
    bool has_explanation = false;
    for (size_t order = 0; order < 2; order++) {
        contrast *contrasts = state->contrasts + order * count;
        has_explanation |= subtract_common_change(state, contrasts, false, regressor_counts[order]);
        subtract_common_change(state, contrasts, true, regressor_counts[order]);
    }
    threshold *= has_explanation ? 1.25 : 1; /* the residuals also carry the error of the fit */
    for (const contrast *value = state->contrasts; value < state->contrasts + 2 * count; value++) {
        if (!(fabs(value->difference.value) > threshold * value->difference.error &&
              isfinite(value->difference.value)))
            continue;
        if (!is_explained_by_drift(value, threshold))
            return false;
        has_explanation = true;
    }
    return has_explanation;
}

lg_status lg_check_recording_order(lg_context *context, lg_batch_source *source,
                                   const lg_partition_params *partition,
                                   const lg_detect_result *result, bool *is_confounded,
                                   lg_error *error) {
    __attribute__((cleanup(clear_state)))
    order_state state = {.context = context, .sample_count = source->shape.samples};
    lg_partition_params params = lg_get_requested_partition(partition);
    LG_TRY(lg_partition_create(&params, &source->shape, 2, &state.partition, error));
    lg_pass_request request = {"checking the recording order",
                               {0, LG_UNKNOWN},
                               .fields = lg_partition_get_field_mask(&state.partition)};
    LG_TRY(lg_source_run_pass(source, request, count_changes, &state, error));
    *is_confounded = false;
    if (!follows_order(&state))
        return LG_OK;
    LG_TRY(LG_NEW(state.means, state.sample_count, error));
    LG_TRY(LG_NEW(state.contrasts, 2 * state.sample_count, error));
    request.columns = (lg_span){0, state.sample_count};
    lg_batch_consumer consumer = {
        request,         lg_sums_get_column_bytes((lg_sums_layout){1, 1, 2 * PART_COUNT, 4}),
        .state = &state, add_batch,
        start_block,     finish_block};
    LG_TRY(lg_run_consumers(source, &consumer, 1, lg_context_get_memory_limit(context) / 2, error));
    *is_confounded = accounts_for_evidence(&state, result->strongest.log10_p) &&
                     is_difference_explained(&state, result->params.alpha);
    return LG_OK;
}

lg_status lg_check_common_change(const lg_analyzer *analyzer, const lg_detect_result *result,
                                 bool *is_confounded, lg_error *error) {
    *is_confounded = false;
    if (result->params.test != LG_T_TEST || result->peak_count != result->params.order)
        return LG_OK;
    __attribute__((cleanup(clear_state)))
    order_state state = {.sample_count = result->traces.sample_count};
    LG_TRY(LG_NEW(state.means, state.sample_count, error));
    LG_TRY(LG_NEW(state.contrasts, 2 * state.sample_count, error));
    lg_moments total;
    for (size_t column = 0; column < state.sample_count; column++) {
        if (column % LG_PANEL == 0)
            lg_sums_compute_total_moments(lg_analyzer_get_sums(analyzer, LG_CLASS_SUMS),
                                          column / LG_PANEL, &total);
        state.means[column] = total.mean[column % LG_PANEL];
        double difference = result->estimate.values[column];
        state.contrasts[column].difference =
            (estimate){difference, fabs(difference / result->statistic.values[column])};
        if (result->params.order > 1)
            state.contrasts[state.sample_count + column].difference =
                (estimate){result->statistic.values[state.sample_count + column], 1};
    }
    *is_confounded = accounts_for_evidence(&state, result->strongest.log10_p) &&
                     is_difference_explained(&state, result->params.alpha);
    return LG_OK;
}
