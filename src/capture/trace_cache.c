/* Decoding compressed traces once, for a command that reads them many times. The copy is a spool:
 * in memory while it is small, and then a nameless temporary file. */
#include "capture/capture_state.h"

enum { BYTES_PER_READ = 16 << 20 };

static bool is_slow_to_read(const lg_segment_list *traces, const lg_segment *segment) {
    const lg_entry *entry = &segment->entry;
    return !entry->byte_source && !entry->layout.data && entry->chunks.index == LG_NO_CHUNKS &&
           entry->layout.type == traces->type && segment->gain == 0;
}

static lg_status copy_segment(lg_capture *capture, lg_segment *segment, lg_byte_source *spool,
                              lg_error *error) {
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0}, packed = {0};
    size_t row_count = lg_min(segment->rows, capture->stored_row_count - segment->first);
    lg_matrix layout = lg_matrix_of(NULL, capture->arrays->type, row_count, segment->columns);
    size_t row_bytes = (size_t)layout.row_stride;
    size_t step = lg_max(
        1, lg_min(BYTES_PER_READ, lg_context_get_memory_limit(capture->context) / 12) / row_bytes);
    uint64_t offset = spool->size;
    for (size_t i = 0; i < lg_ceil_div(row_count, step); i++) {
        lg_span rows = lg_get_chunk_span(row_count, step, i);
        lg_matrix view;
        rows.first += segment->first;
        LG_TRY(lg_context_report_progress(capture->context, "decompressing", "traces",
                                          (double)rows.first, (double)capture->stored_row_count,
                                          error));
        LG_TRY(lg_segment_list_read(capture->arrays, rows, (lg_span){0, layout.columns},
                                    &view_buffer, &view, error));
        if (!lg_matrix_has_contiguous_rows(view) || view.row_stride != layout.row_stride) {
            LG_TRY(lg_view_buffer_reserve(&packed, rows.count * row_bytes, error));
            lg_matrix_copy(view, packed.buffer, layout.columns);
            view.data = packed.buffer;
        }
        LG_TRY(lg_byte_source_append(spool, view.data, rows.count * row_bytes, error));
    }
    const lg_entry *entry = &segment->entry;
    segment->entry = (lg_entry){entry->file,      entry->name,          entry->role,
                                .layout = layout, .byte_source = spool, .offset = offset};
    segment->is_transposed = false;
    segment->first_column = segment->column_step = 0;
    return LG_OK;
}

lg_status lg_capture_cache_traces(lg_capture *capture, lg_error *error) {
    lg_segment_list *traces = capture->arrays;
    lg_byte_source *spool = NULL;
    if (capture->base.shape.samples < traces->columns / 4)
        return LG_OK;
    for (size_t i = 0; i < traces->count && traces->items[i].first < capture->stored_row_count;
         i++) {
        if (!is_slow_to_read(traces, &traces->items[i]))
            continue;
        if (!spool)
            LG_TRY(lg_byte_source_create(capture->reader_context, "decompressed traces", &spool,
                                         error));
        lg_status status = copy_segment(capture, &traces->items[i], spool, error);
        if (status != LG_OK) /* without space for a copy, each pass decodes the traces again */
            return status == LG_FILE_ERROR ? LG_OK : status;
    }
    return LG_OK;
}
