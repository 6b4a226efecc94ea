/* Runs analyzers as consumers of the pass scheduler, with their checkpoints. */
#include "analysis/analyzer.h"
#include "util/array.h"

_Static_assert(LG_BLOCK_GRANULARITY % LG_PANEL == 0, "a block consists of whole panels");

enum { MAX_CHECKPOINTS = 10000, SAMPLED_LABEL_ROWS = 1 << 16 };

typedef struct {
    lg_analyzer *analyzer;
    lg_context *context;
    size_t next_checkpoint, class_count;
} consumer_state;

static lg_status consume_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    consumer_state *state = user;
    lg_analyzer *analyzer = state->analyzer;
    for (lg_span rows = {0, 0}; rows.first < batch->traces.rows; rows.first += rows.count) {
        size_t rows_to_checkpoint =
            state->next_checkpoint < analyzer->checkpoints.count
                ? analyzer->checkpoints.items[state->next_checkpoint] - analyzer->trace_count
                : SIZE_MAX;
        rows.count = lg_min(batch->traces.rows - rows.first, rows_to_checkpoint);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        LG_TRY(lg_analyzer_add_batch(analyzer, state->context, &part, first_row + rows.first, false,
                                     error));
        if (rows.count == rows_to_checkpoint)
            LG_TRY(analyzer->method->record_checkpoint(analyzer, state->context,
                                                       state->next_checkpoint++, error));
    }
    return LG_OK;
}

static lg_status start_block(void *user, lg_span columns, lg_error *error) {
    consumer_state *state = user;
    const lg_analyzer *analyzer = state->analyzer;
    state->next_checkpoint = analyzer->history_step ? analyzer->saved_history.checkpoints.count : 0;
    if (analyzer->is_rewindable || analyzer->columns.count == 0)
        LG_TRY(lg_analyzer_start_block(state->analyzer, columns, error));
    if (analyzer->verifies_values && !lg_analyzer_can_verify_values(analyzer))
        return lg_fail(error, LG_BAD_INPUT, "the traces need a scan for invalid values");
    return LG_OK;
}

static lg_status finish_block(void *user, lg_error *error) {
    consumer_state *state = user;
    lg_analyzer *analyzer = state->analyzer;
    if (analyzer->verifies_values && !lg_analyzer_has_only_valid_values(analyzer, state->context))
        return lg_fail(error, LG_BAD_INPUT, "the traces need a scan for invalid values");
    return analyzer->is_rewindable && analyzer->trace_count
               ? analyzer->method->measure_block(analyzer, state->context, error)
               : LG_OK;
}

static lg_status plan_checkpoints(lg_analyzer *analyzer, lg_batch_source *source, lg_error *error) {
    uint64_t step = analyzer->history_step;
    uint64_t start = analyzer->is_rewindable ? 0 : analyzer->trace_count;
    LG_TRY(lg_analyzer_reset_checkpoints(analyzer, error));
    if (step && !analyzer->method->record_checkpoint)
        return lg_fail(error, LG_BAD_USAGE, "--every does not apply to this method");
    if (!step && !analyzer->default_checkpoint_count)
        return LG_OK;
    LG_TRY(lg_source_count_traces(source, error));
    size_t available = source->shape.traces;
    size_t row_count =
        lg_min(analyzer->rows.count, available - lg_min(available, analyzer->rows.first));
    uint64_t end = start + row_count;
    size_t count =
        step ? lg_ceil_div(end, step) - start / step : analyzer->default_checkpoint_count;
    if (count > MAX_CHECKPOINTS)
        return lg_fail(error, LG_BAD_USAGE,
                       "--every %llu makes %zu steps, and the limit is %d; use --every %zu or more",
                       (unsigned long long)step, count, MAX_CHECKPOINTS,
                       lg_ceil_div(row_count, MAX_CHECKPOINTS - 1));
    for (uint64_t i = 1, previous = start; i <= count; i++) {
        double geometric = (double)end * pow(1 / 64.0, (double)(count - i) / (double)count);
        uint64_t trace_count = lg_min(end, step ? (start / step + i) * step : (uint64_t)geometric);
        if (trace_count > previous)
            LG_TRY(lg_index_list_append(&analyzer->checkpoints, previous = trace_count, error));
    }
    return LG_OK;
}

static lg_status count_classes(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    consumer_state *state = user;
    lg_labels labels;
    LG_TRY(lg_partition_compute_labels(&state->analyzer->partition, state->context, batch,
                                       first_row, &state->analyzer->labels, &labels, error));
    state->class_count = lg_max(state->class_count, labels.classes);
    return LG_OK;
}

/* A quarter of the limit is reserved for reading, labels and the result. */
static size_t get_state_budget(const lg_analyzer *analyzer) {
    return analyzer->memory_limit / 4 * 3;
}

static lg_status compute_column_bytes(consumer_state *state, lg_batch_source *source, size_t *bytes,
                                      lg_error *error) {
    const lg_analyzer *analyzer = state->analyzer;
    const lg_partition *partition = &analyzer->partition;
    size_t column_count = analyzer->requested_columns.count, budget = get_state_budget(analyzer);
    if (!analyzer->method->get_column_bytes)
        return LG_OK;
    *bytes = analyzer->method->get_column_bytes(
        analyzer, partition->class_count ? partition->class_count : partition->label_limit);
    if (!partition->class_count && *bytes > budget / column_count) {
        state->class_count = 2;
        lg_pass_request labels = {
            "reading labels", {0, SAMPLED_LABEL_ROWS}, .fields = 1U << LG_LABELS};
        LG_TRY(lg_source_run_pass(source, labels, count_classes, state, error));
        *bytes = analyzer->method->get_column_bytes(analyzer, state->class_count);
    }
    bool has_blocks = analyzer->is_rewindable;
    size_t required =
        (has_blocks ? lg_min(column_count, LG_BLOCK_GRANULARITY) : column_count) * *bytes;
    if (required > budget)
        return lg_fail(error, LG_NO_MEMORY, "%s needs --memory %zuMB or more, or a narrower --%s",
                       has_blocks ? "even one block of samples" : "a state of all samples",
                       lg_ceil_div(required / 3 * 4 + 8, 1000000), has_blocks ? "byte" : "window");
    *bytes = has_blocks ? *bytes : 0;
    return LG_OK;
}

lg_status lg_analyzer_check_memory(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_error *error) {
    return compute_column_bytes(&(consumer_state){analyzer, context}, source, &(size_t){0}, error);
}

lg_status lg_run_analyzers(lg_analyzer *const *analyzers, size_t count, lg_context *context,
                           lg_batch_source *source, bool is_last, lg_error *error) {
    LG_OWNED consumer_state *states = NULL;
    LG_OWNED lg_batch_consumer *consumers = NULL;
    LG_TRY(LG_NEW(states, count, error));
    LG_TRY(LG_NEW(consumers, count, error));
    size_t budget = 0;
    for (size_t i = 0; i < count; i++) {
        lg_analyzer *analyzer = analyzers[i];
        states[i] = (consumer_state){analyzer, context};
        consumers[i] = (lg_batch_consumer){
            .request = {"accumulating", analyzer->rows, analyzer->requested_columns,
                        lg_partition_get_field_mask(&analyzer->partition) |
                            analyzer->extra_field_mask,
                        is_last && !analyzer->needs_second_pass,
                        analyzer->reads_lazily ? &analyzer->lazy_matrix : NULL},
            .prefers_wide_blocks = analyzer->cache != NULL,
            .state = &states[i],
            .consume_batch = consume_batch,
            .start_block = start_block,
            .finish_block = finish_block,
        };
        LG_TRY(plan_checkpoints(analyzer, source, error));
        LG_TRY(compute_column_bytes(&states[i], source, &consumers[i].bytes_per_column, error));
        budget = get_state_budget(analyzer);
        budget -= lg_min(budget, lg_sums_cache_count_retained_bytes(analyzer->cache));
    }
    LG_TRY(lg_run_consumers(source, consumers, count, budget, error));
    for (size_t i = 0; i < count; i++)
        LG_TRY(lg_analyzer_retain_history(analyzers[i], error));
    return LG_OK;
}
