#include "analysis/analyzer.h"

#include <string.h>

#include "util/array.h"

/* A chunk is added as a whole, so its size bounds the latency of a cancellation. */
static const size_t ADDITIONS_PER_CHUNK = (size_t)1 << 33;
enum {
    ROWS_PER_PACKING_TASK = 1 << 13,
    LABELS_PER_CHUNK = 1 << 22,
    MAX_CHUNK_ROWS = 1 << 20,
    MIN_CHUNK_ROWS = 64
};

lg_status lg_analyzer_create(const lg_analyzer *settings, const void *params,
                             lg_analyzer **analyzer, lg_error *error) {
    if (settings->shape.samples == 0)
        return lg_fail(error, LG_BAD_USAGE, "this command needs traces");
    LG_SCOPED(lg_analyzer) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    memcpy(created, settings, offsetof(lg_analyzer, rows));
    created->rows = (lg_span){0, LG_UNKNOWN};
    created->requested_columns = (lg_span){0, settings->shape.samples};
    LG_TRY(LG_NEW(created->column_states, settings->shape.samples, error));
    LG_TRY(created->method->create_state(created, params, error));
    *analyzer = LG_TAKE(created);
    return LG_OK;
}

static void release_accumulators(lg_analyzer *analyzer) {
    bool is_complete = analyzer->columns.count == analyzer->shape.samples &&
                       analyzer->trace_count == analyzer->shape.traces;
    for (size_t slot = 0; slot < LG_MAX_ACCUMULATORS; slot++) {
        lg_accumulator *accumulator = LG_TAKE(analyzer->accumulators[slot]);
        if (accumulator && !lg_sums_cache_release(analyzer->cache, accumulator, is_complete))
            accumulator->kind->destroy(accumulator);
    }
}

void lg_analyzer_destroy(lg_analyzer *analyzer) {
    if (!analyzer)
        return;
    release_accumulators(analyzer);
    if (analyzer->method_state && analyzer->method->clear_state)
        analyzer->method->clear_state(analyzer->method_state);
    lg_release(analyzer->method_state);
    lg_release(analyzer->column_states);
    lg_index_list_clear(&analyzer->checkpoints);
    lg_saved_history_clear(&analyzer->saved_history);
    lg_release(analyzer->labels.bytes);
    lg_release(analyzer->derived_labels.bytes);
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
        lg_release(analyzer->packed_fields[field].bytes);
    lg_release(analyzer);
}

lg_status lg_analyzer_start_block(lg_analyzer *analyzer, lg_span columns, lg_error *error) {
    release_accumulators(analyzer);
    analyzer->columns = columns;
    analyzer->trace_count = 0;
    return analyzer->method->start_block(analyzer, error);
}

lg_status lg_analyzer_create_sums(lg_analyzer *analyzer, size_t slot, lg_sums_layout layout,
                                  const lg_sums_key *key, lg_error *error) {
    lg_sums **sums = (lg_sums **)&analyzer->accumulators[slot];
    if (!key || !analyzer->cache || analyzer->rows.first || analyzer->rows.count != LG_UNKNOWN)
        return lg_sums_create(layout, sums, error);
    /* A checkpoint must see the sums at its own trace count. */
    return lg_sums_cache_acquire(analyzer->cache, key, analyzer->columns.first, layout,
                                 analyzer->checkpoints.count == 0, sums, error);
}

lg_status lg_analyzer_update_sums(lg_analyzer *analyzer, size_t slot, lg_context *context,
                                  lg_matrix traces, lg_labels labels, lg_error *error) {
    lg_sums *sums = lg_analyzer_get_sums(analyzer, slot);
    if (analyzer->cache && sums->traces > analyzer->trace_count)
        return LG_OK;
    return analyzer->lazy_matrix ? lg_sums_update_lazy(sums, context, analyzer->lazy_matrix,
                                                       traces.rows, labels, error)
                                 : lg_sums_update(sums, context, traces, labels, error);
}

static size_t count_chunk_rows(const lg_analyzer *analyzer) {
    size_t variable_count = lg_max(1, analyzer->partition.variable_count);
    size_t cost = lg_max(analyzer->cost_per_row, analyzer->columns.count * variable_count);
    size_t row_count = lg_min(ADDITIONS_PER_CHUNK / cost, LABELS_PER_CHUNK / variable_count);
    return lg_max(MIN_CHUNK_ROWS, lg_min(row_count, MAX_CHUNK_ROWS));
}

typedef struct {
    lg_matrix input;
    uint8_t *output;
    atomic_bool has_failed;
} pack_args;

static void pack_rows(void *task_args, size_t index, size_t worker) {
    (void)worker;
    pack_args *args = task_args;
    lg_span rows = lg_get_chunk_span(args->input.rows, ROWS_PER_PACKING_TASK, index);
    if (lg_matrix_convert_to_bytes(lg_matrix_slice_rows(args->input, rows), "", 0,
                                   args->output + rows.first * args->input.columns, NULL) != LG_OK)
        args->has_failed = true;
}

static lg_status label_chunk(lg_analyzer *analyzer, lg_context *context, lg_batch *chunk,
                             size_t first_row, lg_labels *labels, lg_error *error) {
    for (lg_field field = LG_PLAINTEXT; field < LG_FIELD_COUNT; field++) {
        lg_matrix input = lg_batch_get_field(chunk, field);
        if (!input.data || (input.type == LG_U8 && lg_matrix_has_contiguous_rows(input) &&
                            input.row_stride == (ptrdiff_t)input.columns))
            continue;
        lg_buffer *buffer = &analyzer->packed_fields[field];
        LG_TRY(lg_buffer_reserve(buffer, input.rows * input.columns, error));
        pack_args args = {input, buffer->bytes};
        size_t task_count = lg_ceil_div(input.rows, ROWS_PER_PACKING_TASK);
        lg_run_tasks_uninterruptible(context, task_count, pack_rows, &args, task_count > 2);
        if (args.has_failed) /* repeat serially, to report the first invalid row */
            LG_TRY(lg_matrix_convert_to_bytes(input, lg_get_field_name(field), first_row,
                                              args.output, error));
        lg_batch_set_field(chunk, field,
                           lg_matrix_of(buffer->bytes, LG_U8, input.rows, input.columns));
    }
    return lg_partition_compute_labels(&analyzer->partition, context, chunk, first_row,
                                       &analyzer->labels, labels, error);
}

static lg_status check_trace_limit(const lg_analyzer *analyzer, uint64_t added_count,
                                   lg_error *error) {
    return added_count <= LG_MAX_TRACES - analyzer->trace_count
               ? LG_OK
               : lg_fail(error, LG_BAD_INPUT, "an analysis holds at most %u traces", LG_MAX_TRACES);
}

lg_status lg_analyzer_add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                                size_t first_row, bool is_atomic, lg_error *error) {
    size_t row_count = batch->traces.rows, chunk_rows = count_chunk_rows(analyzer);
    size_t chunk_count = lg_ceil_div(row_count, chunk_rows);
    size_t expected_count = analyzer->shape.traces == LG_UNKNOWN ? 0 : analyzer->shape.traces;
    LG_TRY(check_trace_limit(analyzer, row_count, error));
    /* The steps below `chunk_count` only validate the metadata of the chunks after the first. */
    for (size_t step = is_atomic ? 1 : chunk_count; step < 2 * chunk_count; step++) {
        lg_span rows = lg_get_chunk_span(row_count, chunk_rows,
                                         step < chunk_count ? step : step - chunk_count);
        lg_batch chunk = lg_batch_slice_rows(batch, rows);
        lg_labels labels;
        LG_TRY(label_chunk(analyzer, context, &chunk, first_row + rows.first, &labels, error));
        if (step < chunk_count)
            continue;
        if (rows.first && lg_context_report_progress(
                              context, "accumulating", "traces", (double)(first_row + rows.first),
                              (double)(is_atomic ? row_count : expected_count), error) != LG_OK)
            return is_atomic
                       ? lg_fail(error, LG_INTERRUPTED,
                                 "interrupted after adding %zu of the batch's traces", rows.first)
                       : LG_INTERRUPTED;
        LG_TRY(analyzer->method->add_batch(analyzer, context, &chunk, labels, error));
        analyzer->trace_count += rows.count;
    }
    return LG_OK;
}

lg_status lg_analyzer_check_shape(const lg_analyzer *analyzer, const lg_source_shape *shape,
                                  lg_error *error) {
    const lg_source_shape *expected = &analyzer->shape;
    if (shape->samples != expected->samples || shape->first_sample != expected->first_sample ||
        shape->sample_step != expected->sample_step)
        return lg_fail(error, LG_BAD_INPUT,
                       "the traces so far cover samples %zu:%zu (%zu of them), and these cover "
                       "%zu:%zu (%zu)",
                       expected->first_sample, lg_get_sample_position(expected, expected->samples),
                       expected->samples, shape->first_sample,
                       lg_get_sample_position(shape, shape->samples), shape->samples);
    unsigned field_mask = lg_partition_get_field_mask(&analyzer->partition);
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        if (field_mask >> field & 1 && shape->width[field] != expected->width[field])
            return lg_fail(error, LG_BAD_INPUT,
                           "the traces so far came with %zu columns of %s, and these with %zu",
                           expected->width[field], lg_get_field_name(field), shape->width[field]);
    return LG_OK;
}

lg_status lg_analyzer_merge(lg_analyzer *analyzer, lg_context *context, lg_analyzer *other,
                            lg_error *error) {
    LG_TRY(lg_analyzer_check_shape(analyzer, &other->shape, error));
    LG_TRY(check_trace_limit(analyzer, other->trace_count, error));
    if (analyzer->method->merge_state)
        LG_TRY(analyzer->method->merge_state(analyzer, other, error));
    for (size_t slot = 0; slot < LG_MAX_ACCUMULATORS; slot++) {
        lg_accumulator *accumulator = analyzer->accumulators[slot];
        if (accumulator)
            LG_TRY(
                accumulator->kind->merge(accumulator, other->accumulators[slot], context, error));
    }
    analyzer->trace_count += other->trace_count;
    return LG_OK;
}

static lg_status list_samples(const lg_analyzer *analyzer, lg_column_state state,
                              lg_index_list *positions, lg_error *error) {
    const uint8_t *states = analyzer->column_states, *end = states + analyzer->shape.samples;
    for (const uint8_t *next = states; (next = memchr(next, (int)state, end - next)); next++)
        if (!lg_is_sample_in_gap(&analyzer->shape, next - states))
            LG_TRY(lg_index_list_append(
                positions, lg_get_sample_position(&analyzer->shape, next - states), error));
    return LG_OK;
}

lg_status lg_analyzer_complete_measurement(lg_analyzer *analyzer, lg_context *context,
                                           lg_trace_summary *summary, lg_error *error) {
    const lg_source_shape *shape = &analyzer->shape;
    if (analyzer->trace_count == 0)
        return lg_fail(error, LG_BAD_INPUT, "there are no traces yet");
    if (!analyzer->is_rewindable) {
        LG_TRY(lg_analyzer_restore_history(analyzer, context, error));
        memset(analyzer->column_states, LG_USABLE, shape->samples);
        LG_TRY(analyzer->method->measure_block(analyzer, context, error));
    }
    lg_trace_summary_clear(summary);
    *summary = (lg_trace_summary){analyzer->trace_count, shape->samples, shape->first_sample,
                                  shape->sample_step};
    for (size_t i = 0; i < analyzer->checkpoints.count; i++)
        LG_TRY(
            lg_index_list_append(&summary->history_traces, analyzer->checkpoints.items[i], error));
    LG_TRY(list_samples(analyzer, LG_CONSTANT, &summary->constant_samples, error));
    return list_samples(analyzer, LG_NOT_FINITE, &summary->non_finite_samples, error);
}

void lg_trace_summary_clear(lg_trace_summary *summary) {
    lg_index_list_clear(&summary->constant_samples);
    lg_index_list_clear(&summary->non_finite_samples);
    lg_index_list_clear(&summary->history_traces);
}
