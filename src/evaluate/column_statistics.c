#include "evaluate/column_statistics.h"

#include <math.h>

#include "accumulate/sums.h"
#include "batch/scheduler.h"
#include "math/tails.h"
#include "util/array.h"

enum { MAX_TRACES = 1 << 15, POWERS = 4 };

double lg_compute_log_correlation_tails(double r, double degrees_of_freedom) {
    double squared = fmin(1, r * r);
    return squared * degrees_of_freedom < 4
               ? 0
               : lg_compute_log_f_tail(degrees_of_freedom * squared / (1 - squared), 1,
                                       degrees_of_freedom);
}

typedef struct {
    lg_context *context;
    double *scores;
    lg_span columns;
    lg_sums *sums;
} shape_state;

static lg_status start_block(void *user, lg_span columns, lg_error *error) {
    shape_state *state = user;
    state->columns = columns;
    return lg_sums_create((lg_sums_layout){columns.count, 1, 1, POWERS}, &state->sums, error);
}

static lg_status add_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    (void)first_row;
    const shape_state *state = user;
    return lg_sums_update(state->sums, state->context, batch->traces, (lg_labels){0}, error);
}

static lg_status finish_block(void *user, lg_error *error) {
    (void)error;
    shape_state *state = user;
    lg_sums_finalize_state(state->sums, state->context);
    lg_moments total;
    for (size_t i = 0; i < state->columns.count; i++) {
        size_t lane = i % LG_PANEL;
        if (lane == 0)
            lg_sums_compute_total_moments(state->sums, i / LG_PANEL, &total);
        double variance = total.sums[2][lane] / total.count;
        double skewness = total.sums[3][lane] / total.count / (variance * sqrt(variance));
        double excess = total.sums[4][lane] / total.count / (variance * variance) - 3;
        state->scores[state->columns.first + i] = skewness * skewness / 6 + excess * excess / 24;
    }
    lg_sums_destroy(LG_TAKE(state->sums));
    return LG_OK;
}

lg_status lg_measure_non_gaussianity(lg_context *context, lg_batch_source *source, lg_array *scores,
                                     lg_error *error) {
    LG_TRY(lg_array_allocate(scores, (size_t[4]){source->shape.samples}, error));
    shape_state state = {context, scores->values};
    lg_batch_consumer consumer = {
        {"selecting samples", {0, MAX_TRACES}, {0, source->shape.samples}},
        lg_sums_get_column_bytes((lg_sums_layout){1, 1, 1, POWERS}),
        .state = &state,
        add_batch,
        start_block,
        finish_block};
    lg_status status =
        lg_run_consumers(source, &consumer, 1, lg_context_get_memory_limit(context) / 2, error);
    lg_sums_destroy(state.sums);
    return status;
}
