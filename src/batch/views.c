#include "batch/views.h"

enum { GATHERED_BYTES = 8 << 20, CACHED_ROWS = 32 };

typedef struct {
    const lg_batch_source *view;
    lg_pass_request request;
    lg_batch_callback callback;
    void *user;
    lg_buffer buffer;
} view_pass;

static lg_status count_traces(lg_batch_source *source, lg_error *error) {
    (void)source, (void)error;
    return LG_OK;
}

static void gather_columns(lg_matrix traces, const size_t *columns, size_t count, char *output) {
    size_t size = lg_get_type_size(traces.type);
    for (size_t block = 0; block * CACHED_ROWS < traces.rows; block++) {
        lg_span rows = lg_get_chunk_span(traces.rows, CACHED_ROWS, block);
        lg_matrix part = lg_matrix_slice_rows(traces, rows);
        for (lg_span run = {0, 0}; run.first < count; run.first += run.count) {
            for (run.count = 1; run.first + run.count < count &&
                                columns[run.first + run.count] == columns[run.first] + run.count;)
                run.count++;
            lg_matrix_copy(lg_matrix_slice_columns(
                               part, (lg_span){columns[run.first] - columns[0], run.count}),
                           output + (rows.first * count + run.first) * size, count);
        }
    }
}

static lg_status forward_columns(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    view_pass *pass = user;
    lg_span columns = pass->request.columns;
    size_t row_bytes = columns.count * lg_get_type_size(batch->traces.type);
    size_t chunk_rows = lg_ceil_div(GATHERED_BYTES, row_bytes);
    for (size_t chunk = 0; chunk * chunk_rows < batch->traces.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(batch->traces.rows, chunk_rows, chunk);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        LG_TRY(lg_buffer_reserve(&pass->buffer, rows.count * row_bytes, error));
        gather_columns(part.traces,
                       ((const lg_column_view *)pass->view)->columns.items + columns.first,
                       columns.count, pass->buffer.bytes);
        part.traces = lg_matrix_of(pass->buffer.bytes, part.traces.type, rows.count, columns.count);
        LG_TRY(pass->callback(pass->user, &part, first_row + rows.first, error));
    }
    return LG_OK;
}

static lg_status run_column_pass(lg_batch_source *source, lg_pass_request request,
                                 lg_batch_callback callback, void *user, lg_error *error) {
    const lg_column_view *view = (lg_column_view *)source;
    request.lazy_matrix = NULL;
    if (request.columns.count == 0)
        return lg_source_run_pass(view->source, request, callback, user, error);
    view_pass pass = {source, request, callback, user};
    const size_t *columns = view->columns.items + request.columns.first;
    request.columns = (lg_span){columns[0], columns[request.columns.count - 1] - columns[0] + 1};
    lg_status status = lg_source_run_pass(view->source, request, forward_columns, &pass, error);
    lg_release(pass.buffer.bytes);
    return status;
}

lg_column_view lg_create_column_view(lg_batch_source *source, lg_index_list columns) {
    lg_column_view view = {{source->shape, count_traces, run_column_pass}, source, columns};
    view.base.shape.samples = view.base.shape.width[LG_TRACES] = columns.count;
    view.base.shape.first_sample = 0;
    view.base.shape.sample_step = 1;
    view.base.shape.is_in_memory = false;
    return view;
}

static lg_status forward_shifted_rows(void *user, const lg_batch *batch, size_t first_row,
                                      lg_error *error) {
    const view_pass *pass = user;
    const lg_shifted_view *view = (const lg_shifted_view *)pass->view;
    size_t row = first_row - view->first_trace;
    lg_batch shifted = lg_batch_slice_rows(
        &view->metadata, (lg_span){row + 1 - view->first_trace, batch->traces.rows});
    shifted.traces = batch->traces;
    return pass->callback(pass->user, &shifted, row, error);
}

static lg_status run_shifted_pass(lg_batch_source *source, lg_pass_request request,
                                  lg_batch_callback callback, void *user, lg_error *error) {
    const lg_shifted_view *view = (lg_shifted_view *)source;
    size_t first_row = lg_min(request.rows.first, source->shape.traces);
    request.rows = (lg_span){first_row + view->first_trace,
                             lg_min(request.rows.count, source->shape.traces - first_row)};
    request.fields = 0;
    request.last = false;
    if (request.columns.count)
        return lg_source_run_pass(view->source, request, forward_shifted_rows,
                                  &(view_pass){source, request, callback, user}, error);
    lg_batch batch = lg_batch_slice_rows(
        &view->metadata, (lg_span){first_row + 1 - view->first_trace, request.rows.count});
    return callback(user, &batch, first_row, error);
}

static lg_status store_metadata(void *user, const lg_batch *batch, size_t first_row,
                                lg_error *error) {
    lg_shifted_view *view = user;
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++) {
        lg_matrix input = lg_batch_get_field(batch, field),
                  stored = lg_batch_get_field(&view->metadata, field);
        if (!input.data)
            continue;
        size_t row_count = view->base.shape.traces + 1;
        if (!stored.data) {
            void *data = lg_alloc(row_count, input.columns * lg_get_type_size(input.type), error);
            if (!data)
                return LG_NO_MEMORY;
            lg_batch_set_field(&view->metadata, field,
                               stored = lg_matrix_of(data, input.type, row_count, input.columns));
        }
        if (field == LG_KEY && input.rows == 1 && first_row == 0) { /* it may be a fixed key */
            input.rows = row_count;
            input.row_stride = 0;
        }
        lg_matrix_copy(input, (void *)lg_matrix_get_address(stored, first_row, 0), input.columns);
    }
    return LG_OK;
}

lg_status lg_shifted_view_open(lg_shifted_view *view, lg_batch_source *source, size_t row_count,
                               lg_error *error) {
    *view = (lg_shifted_view){{source->shape, count_traces, run_shifted_pass}, source};
    view->base.shape.traces = row_count - 1;
    lg_pass_request request = {
        "reading labels", {0, row_count}, .fields = (1U << LG_FIELD_COUNT) - (1U << LG_LABELS)};
    return lg_source_run_pass(source, request, store_metadata, view, error);
}

void lg_shifted_view_clear(lg_shifted_view *view) {
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        lg_release((void *)lg_batch_get_field(&view->metadata, field).data);
}
