#include "batch/scheduler.h"

/* A block of about this size is still in cache when it is finished. Only traces in memory are split
 * that finely, since for them a pass has no cost of its own. */
enum { CACHED_BYTES = 24 << 20, MIN_CACHED_COLUMNS = 64 * LG_BLOCK_GRANULARITY };

typedef struct {
    const lg_batch_consumer **members;
    size_t count, bytes_per_column;
    lg_pass_request request;
    bool needs_all_columns, prefers_wide_blocks;
} pass_group;

static bool are_spans_equal(lg_span a, lg_span b) {
    return a.first == b.first && a.count == b.count;
}

static bool can_join_group(const pass_group *group, const lg_batch_consumer *consumer,
                           size_t memory_budget) {
    size_t column_count = group->request.columns.count;
    if (!group->needs_all_columns && consumer->bytes_per_column)
        column_count = lg_min(column_count, LG_BLOCK_GRANULARITY);
    return are_spans_equal(group->request.rows, consumer->request.rows) &&
           are_spans_equal(group->request.columns, consumer->request.columns) &&
           (group->bytes_per_column + consumer->bytes_per_column) * column_count <= memory_budget;
}

static void add_member(pass_group *group, const lg_batch_consumer *consumer) {
    if (group->count == 0)
        group->request = consumer->request;
    else
        group->request.lazy_matrix = NULL;
    group->members[group->count++] = consumer;
    group->request.fields |= consumer->request.fields;
    group->request.last &= consumer->request.last;
    group->bytes_per_column += consumer->bytes_per_column;
    group->needs_all_columns |= consumer->bytes_per_column == 0;
    group->prefers_wide_blocks |= consumer->prefers_wide_blocks;
}

static size_t choose_block_width(const pass_group *group, const lg_source_shape *shape,
                                 size_t memory_budget) {
    size_t column_count = group->request.columns.count, bytes = group->bytes_per_column;
    if (group->needs_all_columns || column_count == 0)
        return lg_max(1, column_count);
    if (shape->is_in_memory && !group->prefers_wide_blocks)
        memory_budget = lg_min(memory_budget, lg_max(CACHED_BYTES, MIN_CACHED_COLUMNS * bytes));
    size_t max_width =
        lg_max(1, memory_budget / bytes / LG_BLOCK_GRANULARITY) * LG_BLOCK_GRANULARITY;
    return lg_round_up(lg_ceil_div(column_count, lg_ceil_div(column_count, max_width)),
                       LG_BLOCK_GRANULARITY);
}

static lg_status dispatch_batch(void *user, const lg_batch *batch, size_t first_row,
                                lg_error *error) {
    const pass_group *group = user;
    for (size_t i = 0; i < group->count; i++)
        LG_TRY(group->members[i]->consume_batch(group->members[i]->state, batch, first_row, error));
    return LG_OK;
}

static lg_status run_block(lg_batch_source *source, pass_group *group, lg_pass_request request,
                           lg_error *error) {
    const lg_batch_consumer **end = group->members + group->count;
    for (const lg_batch_consumer **member = group->members; member < end; member++)
        if ((*member)->start_block)
            LG_TRY((*member)->start_block((*member)->state, request.columns, error));
    lg_status status = lg_source_run_pass(source, request, dispatch_batch, group, error);
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    LG_TRY(status);
    for (const lg_batch_consumer **member = group->members; member < end; member++)
        if ((*member)->finish_block)
            LG_TRY((*member)->finish_block((*member)->state, error));
    return LG_OK;
}

static lg_status run_group(lg_batch_source *source, pass_group *group, size_t memory_budget,
                           lg_error *error) {
    lg_span columns = group->request.columns;
    size_t width = choose_block_width(group, &source->shape, memory_budget);
    size_t block_count = lg_max(1, lg_ceil_div(columns.count, width));
    for (size_t block = 0; block < block_count; block++) {
        lg_pass_request request = group->request;
        request.stage = block_count > 1 ? "accumulating (one of several passes)" : request.stage;
        request.columns = lg_get_chunk_span(columns.count, width, block);
        request.columns.first += columns.first;
        request.last &= block == block_count - 1;
        LG_TRY(run_block(source, group, request, error));
    }
    return LG_OK;
}

lg_status lg_run_consumers(lg_batch_source *source, const lg_batch_consumer *consumers,
                           size_t count, size_t memory_budget, lg_error *error) {
    LG_OWNED const lg_batch_consumer **pending = NULL;
    LG_TRY(LG_NEW(pending, 2 * count, error));
    const lg_batch_consumer **members = pending + count;
    for (size_t i = 0; i < count; i++)
        pending[i] = &consumers[i];
    while (count) {
        pass_group group = {members};
        size_t remaining_count = 0;
        for (size_t i = 0; i < count; i++)
            if (i == 0 || can_join_group(&group, pending[i], memory_budget))
                add_member(&group, pending[i]);
            else
                pending[remaining_count++] = pending[i];
        count = remaining_count;
        group.request.last &= count == 0;
        LG_TRY(run_group(source, &group, memory_budget, error));
    }
    return LG_OK;
}
