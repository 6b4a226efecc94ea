#include "detect/sequential.h"

#include "detect/decision.h"
#include "detect/tests.h"

enum { FIRST_LOOK_TRACES = 500 };
static const double LOOK_RATIO = 1.3;

typedef struct {
    lg_analyzer *analyzer;
    lg_context *context;
    uint64_t next_look_trace_count, look_count;
    bool has_leak;
} sequential_state;

static lg_status test_traces_so_far(sequential_state *state, lg_error *error) {
    LG_SCOPED(lg_detect_result) result = NULL;
    lg_set_earlier_look_count(state->analyzer, ++state->look_count);
    lg_status status =
        lg_compute_detect_result(state->analyzer, state->context, NULL, &result, error);
    state->next_look_trace_count = (uint64_t)(LOOK_RATIO * (double)state->next_look_trace_count);
    state->has_leak = status == LG_OK && result->verdict == LG_VERDICT_LEAK;
    if (state->has_leak)
        return lg_fail(error, LG_INTERRUPTED, "the leak is established"); /* ends the pass */
    return status == LG_BAD_INPUT ? LG_OK : status; /* a group may not have come yet */
}

static lg_status consume_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    sequential_state *state = user;
    for (lg_span rows = {0, 0}; rows.first < batch->traces.rows; rows.first += rows.count) {
        rows.count = lg_min(batch->traces.rows - rows.first,
                            state->next_look_trace_count - state->analyzer->trace_count);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        LG_TRY(lg_analyzer_add_batch(state->analyzer, state->context, &part, first_row + rows.first,
                                     false, error));
        if (state->analyzer->trace_count == state->next_look_trace_count)
            LG_TRY(test_traces_so_far(state, error));
    }
    return LG_OK;
}

lg_status lg_run_until_leak(lg_analyzer *analyzer, lg_context *context, lg_batch_source *source,
                            uint64_t *look_count, lg_error *error) {
    if (lg_has_fixed_threshold(&((const lg_test_state *)analyzer->method_state)->params) ||
        analyzer->history_step)
        return lg_fail(
            error, LG_BAD_USAGE,
            "--sequential sets its own thresholds and steps; drop --tvla, --threshold and --every");
    sequential_state state = {analyzer, context, FIRST_LOOK_TRACES};
    lg_pass_request request = {"accumulating", analyzer->rows, analyzer->requested_columns,
                               lg_partition_get_field_mask(&analyzer->partition), true};
    LG_TRY(lg_analyzer_check_memory(analyzer, context, source, error));
    LG_TRY(lg_analyzer_start_block(analyzer, request.columns, error));
    lg_status status = lg_source_run_pass(source, request, consume_batch, &state, error);
    *look_count = state.has_leak ? state.look_count : 0;
    return state.has_leak ? LG_OK : status;
}
