/* Reading a capture in batches. While the callback processes one, another thread fetches the next.
 */
#include <string.h>

#include "capture/capture_state.h"

enum {
    MAPPED_BYTES = 192 << 20,
    COPIED_BYTES = 48 << 20,
    MAX_LAZY_ROW_LENGTH = 32 << 10,
    STREAMED_BYTES = 2 << 20,
    SMALL_SEGMENT = 2 << 20, /* smaller ones are gathered */
    MAX_ROWS = 1 << 18,
};

typedef struct {
    lg_capture *capture;
    const lg_pass_request *request;
    lg_span rows;
    lg_batch batch;
    lg_view_buffer view_buffers[LG_FIELD_COUNT], packed[LG_FIELD_COUNT];
    lg_status status;
    lg_error error;
} batch_slot;

static void clear_slots(batch_slot (*slots)[2]) {
    for (size_t i = 0; i < 2; i++)
        for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
            lg_view_buffer_clear(&(*slots)[i].view_buffers[field]);
            lg_view_buffer_clear(&(*slots)[i].packed[field]);
        }
}

static bool is_field_read(const lg_capture *capture, const lg_pass_request *request,
                          lg_field field) {
    if (field == LG_TRACES)
        return request->columns.count;
    return request->fields & 1U << field && capture->arrays[field].count &&
           !(field == LG_KEY && capture->key_is_fixed);
}

static lg_span get_field_columns(const lg_capture *capture, const lg_pass_request *request,
                                 lg_field field) {
    return field == LG_TRACES ? request->columns : (lg_span){0, capture->arrays[field].columns};
}

/* Copying a cached file piece by piece costs less than mapping its pages, unless the system holds
 * them as huge ones. That is so where its rows are short and hold little else. */
static bool suits_lazy_reads(const lg_capture *capture, const lg_pass_request *request,
                             const lg_segment *segment) {
    const lg_entry *entry = &segment->entry;
    size_t bytes = request->columns.count * lg_get_type_size(entry->layout.type);
    if (!request->lazy_matrix || segment->is_transposed || segment->is_repeated ||
        segment->column_step > 1 || segment->gain != 0 ||
        entry->layout.type != capture->arrays->type || segment->rows < 2 * SMALL_SEGMENT / bytes)
        return false;
    if (entry->chunks.index != LG_NO_CHUNKS)
        return true;
    return entry->byte_source && !entry->byte_source->is_spool &&
           entry->layout.column_stride == (ptrdiff_t)lg_get_type_size(entry->layout.type) &&
           (size_t)entry->layout.row_stride <= lg_min(MAX_LAZY_ROW_LENGTH, bytes / 4 * 5);
}

/* The integrity checks need all columns of a segment's first LG_PROBE_ROWS rows. */
static bool is_read_lazily(const lg_capture *capture, const lg_pass_request *request, size_t row) {
    const lg_segment *segment = lg_segment_list_find_row(capture->arrays, row);
    return suits_lazy_reads(capture, request, segment) && row - segment->first >= LG_PROBE_ROWS;
}

/* Whole chunks are read much faster than parts of them, so a batch may grow for their sake. */
static size_t align_rows_to_chunks(const lg_segment *segment, size_t row, size_t requested,
                                   size_t limit) {
    const lg_chunks *chunks = &segment->entry.chunks;
    size_t height = segment->is_transposed ? chunks->columns : chunks->rows;
    if (chunks->index == LG_NO_CHUNKS || height > lg_min(3 * requested, limit))
        return requested;
    size_t inside = (row - segment->first) % height;
    return inside ? height - inside : lg_max(1, requested / height) * height;
}

/* How many rows from `row` on make a batch for this field. */
static size_t count_batch_rows(const lg_capture *capture, const lg_pass_request *request,
                               lg_field field, size_t row) {
    const lg_segment_list *segments = &capture->arrays[field];
    const lg_segment *segment = lg_segment_list_find_row(segments, row);
    const lg_entry *entry = &segment->entry;
    size_t memory = lg_context_get_memory_limit(capture->context),
           remaining = segment->rows - (row - segment->first);
    size_t bytes =
        get_field_columns(capture, request, field).count * lg_get_type_size(segments->type);
    size_t stride =
        (size_t)(segment->is_transposed ? entry->layout.column_stride : entry->layout.row_stride);
    size_t limit = lg_min(COPIED_BYTES, memory / 12) / bytes;
    if (field == LG_TRACES && suits_lazy_reads(capture, request, segment)) {
        /* Within the limit all the same: chunks that were never written are copied by libhdf5. */
        size_t requested = is_read_lazily(capture, request, row)
                               ? lg_min(MAPPED_BYTES, memory / 12) / bytes
                               : lg_min(limit, LG_PROBE_ROWS);
        return lg_min(remaining,
                      align_rows_to_chunks(segment, row, requested, lg_max(requested, limit)));
    }
    if (segments->count > 1 && remaining < SMALL_SEGMENT / bytes)
        return limit;
    if (entry->layout.type != segments->type || (!entry->byte_source && !entry->layout.data))
        return lg_min(remaining, align_rows_to_chunks(segment, row, limit, limit));
    if (segment->is_repeated || entry->layout.data)
        return lg_min(remaining, 4 * (size_t)MAPPED_BYTES / bytes);
    stride = lg_max(stride, bytes);
    bool streams =
        entry->byte_source->stream.pull && entry->byte_source->filled < entry->byte_source->size;
    size_t rows =
        streams ? lg_max(STREAMED_BYTES / stride, 64) : lg_max(MAPPED_BYTES / stride, 4096);
    return lg_min(remaining, lg_min(rows, memory / (streams ? 16 : 3) / stride));
}

static lg_span plan_next_batch(const lg_capture *capture, const lg_pass_request *request,
                               size_t row, size_t end) {
    size_t memory = lg_context_get_memory_limit(capture->context), count = MAX_ROWS;
    size_t extra_row_bytes = 0;
    if (row >= end)
        return (lg_span){row, 0};
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        if (!is_field_read(capture, request, field))
            continue;
        count = lg_min(count, count_batch_rows(capture, request, field, row));
        extra_row_bytes += field == LG_TRACES ? 0 : 2 * capture->arrays[field].columns;
    }
    count = lg_min(count, lg_min(COPIED_BYTES, memory / 12) / lg_max(1, extra_row_bytes));
    return (lg_span){row, lg_min(lg_max(count, 1), end - row)};
}

static lg_status load_field(batch_slot *target, lg_field field, lg_error *error) {
    const lg_segment_list *segments = &target->capture->arrays[field];
    lg_view_buffer *view_buffer = &target->view_buffers[field];
    lg_lazy_matrix_destroy(LG_TAKE(view_buffer->lazy_matrix));
    if (field == LG_TRACES)
        view_buffer->read_mode =
            is_read_lazily(target->capture, target->request, target->rows.first) ? LG_READ_LAZY
                                                                                 : LG_READ_DEFERRED;
    lg_matrix view;
    LG_TRY(lg_segment_list_read(segments, target->rows,
                                get_field_columns(target->capture, target->request, field),
                                view_buffer, &view, error));
    bool is_packed = lg_get_type_size(view.type) == 1 && lg_matrix_has_contiguous_rows(view) &&
                     view.row_stride == (ptrdiff_t)view.columns;
    if (field >= LG_PLAINTEXT && !is_packed) {
        LG_TRY(lg_view_buffer_reserve(&target->packed[field], view.rows * view.columns, error));
        uint8_t *bytes = (uint8_t *)target->packed[field].buffer;
        LG_TRY(lg_matrix_convert_to_bytes(view, lg_segment_list_get_name(segments).text,
                                          target->rows.first, bytes, error));
        view.data = bytes;
    }
    if (field >= LG_PLAINTEXT)
        view = lg_matrix_of(view.data, LG_U8, view.rows, view.columns);
    lg_batch_set_field(&target->batch, field, view);
    return LG_OK;
}

/* A pipe may end early, which shortens the batch. */
static lg_status load_batch(batch_slot *target, lg_error *error) {
    const lg_capture *capture = target->capture;
    const lg_segment_list *traces = capture->arrays;
    target->batch = (lg_batch){0};
    if (traces->rows == LG_UNKNOWN) {
        const lg_segment *last = &traces->items[traces->count - 1];
        uint64_t available = 0, stride = (uint64_t)last->entry.layout.row_stride;
        size_t end = lg_max(target->rows.first + target->rows.count, last->first);
        LG_TRY(lg_byte_source_fill(last->entry.byte_source, (end - last->first) * stride,
                                   &available, error));
        target->rows.count =
            lg_min(target->rows.count, last->first + available / stride - target->rows.first);
    }
    for (lg_field field = 0; field < LG_FIELD_COUNT && target->rows.count; field++)
        if (is_field_read(capture, target->request, field))
            LG_TRY(load_field(target, field, error));
    if (target->request->fields & 1U << LG_KEY && capture->key_is_fixed)
        target->batch.key = lg_matrix_of(capture->key, LG_U8, 1, capture->base.shape.width[LG_KEY]);
    lg_view_buffer_prefetch(target->view_buffers, target->batch.traces);
    return LG_OK;
}

static void *load_slot(void *argument) {
    batch_slot *target = argument;
    target->status = target->rows.count ? load_batch(target, &target->error) : LG_OK;
    return NULL;
}

/* Waits for the other thread, and stops it if the job is cancelled or has failed. */
static lg_status join_loader(lg_capture *capture, pthread_t thread, lg_status status,
                             lg_error *error) {
    for (;;) {
        struct timespec deadline;
        capture->reader_context->stop = status != LG_OK;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += 100000000;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
            break;
        if (status == LG_OK)
            status = lg_context_poll(capture->context, error);
    }
    capture->reader_context->stop = false;
    return status;
}

static bool is_row_major(lg_matrix layout) {
    return layout.row_stride >= layout.column_stride;
}

static void discard_rows_before(lg_capture *capture, size_t row) {
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        const lg_segment_list *segments = &capture->arrays[field];
        const lg_segment *segment =
            segments->count ? lg_segment_list_find_row(segments, row) : NULL;
        if (!segment || !segment->entry.byte_source || !is_row_major(segment->entry.layout) ||
            segment->is_transposed || segment->is_repeated || row < segment->first + 2)
            continue;
        size_t stride = (size_t)segment->entry.layout.row_stride;
        lg_byte_source_discard_prefix(segment->entry.byte_source,
                                      segment->entry.offset + (row - segment->first - 1) * stride);
        capture->is_pipe_consumed |=
            lg_segment_is_piped(segment) && segment->entry.byte_source->discarded;
    }
}

/* Metadata bound a pipe of unknown length; counting it afterwards tells whether they agree. */
static size_t get_end_row(const lg_capture *capture, lg_span rows) {
    size_t end = lg_min(lg_min(capture->stored_row_count, capture->first),
                        rows.first + lg_min(rows.count, SIZE_MAX - rows.first));
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        if (capture->arrays[field].count)
            end = lg_min(end, capture->arrays[field].rows);
    return end;
}

lg_status lg_capture_read_stored(lg_capture *capture, lg_pass_request request,
                                 lg_batch_callback callback, void *user, lg_error *error) {
    __attribute__((cleanup(clear_slots)))
    batch_slot slots[2] = {{capture, &request}, {capture, &request}};
    size_t end = get_end_row(capture, request.rows), first = lg_min(request.rows.first, end);
    double total = end == LG_UNKNOWN ? 0 : (double)(end - first);
    batch_slot *current = slots;
    current->rows = plan_next_batch(capture, &request, first, end);
    for (load_slot(current); current->status == LG_OK && current->rows.count;) {
        LG_TRY(lg_context_report_progress(capture->context,
                                          request.stage ? request.stage : "reading", "traces",
                                          (double)(current->rows.first - first), total, error));
        if (request.last)
            discard_rows_before(capture, current->rows.first);
        batch_slot *next = &slots[current == slots];
        next->rows =
            plan_next_batch(capture, &request, current->rows.first + current->rows.count, end);
        pthread_t thread;
        bool is_prefetching = next->rows.count &&
                              lg_context_get_thread_count(capture->context) > 1 &&
                              pthread_create(&thread, NULL, load_slot, next) == 0;
        lg_status status = lg_view_buffer_complete_read(
            current->view_buffers, current->batch.traces, capture->context, error);
        if (request.lazy_matrix)
            *request.lazy_matrix = current->view_buffers[LG_TRACES].lazy_matrix;
        if (status == LG_OK)
            status = callback(user, &current->batch, current->rows.first, error);
        for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
            if (lg_view_buffer_check_mapping(&current->view_buffers[field], error) != LG_OK)
                status = LG_BAD_INPUT;
        LG_TRY(is_prefetching ? join_loader(capture, thread, status, error) : status);
        if (is_prefetching) {
            current = next;
        } else {
            current->rows = next->rows;
            load_slot(current);
        }
    }
    if (current->status == LG_BAD_INPUT) /* a stream that ended early gets the fuller message */
        LG_TRY(lg_capture_check_counts(capture, error));
    if (current->status != LG_OK)
        return lg_fail(error, current->status, "%s", current->error.message);
    bool is_past_end = current->rows.first - first < request.rows.count;
    return is_past_end ? lg_capture_count_stored_rows(capture, error) : LG_OK;
}
