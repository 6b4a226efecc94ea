#include "io/segment_list.h"

#include <math.h>
#include <stdio.h>

enum { MAX_OPEN_SEGMENTS = 16 }; /* a longer list closes each file after reading it */

void lg_segment_list_clear(lg_segment_list *segments) {
    lg_release(segments->items);
    *segments = (lg_segment_list){0};
}

void lg_segment_transpose(lg_segment *segment) {
    size_t rows = segment->rows;
    segment->rows = segment->columns;
    segment->columns = rows;
    segment->is_transposed = !segment->is_transposed;
}

lg_status lg_segment_list_add(lg_segment_list *segments, lg_entry entry, lg_error *error) {
    LG_TRY(LG_GROW(segments->items, segments->count, error));
    lg_segment *segment = &segments->items[segments->count++];
    *segment = (lg_segment){entry, .rows = entry.layout.rows, .columns = entry.layout.columns};
    if (entry.file && entry.file->is_matlab && entry.file->reader == &lg_hdf5_reader)
        lg_segment_transpose(segment);
    if (segment->rows == 0 || segment->columns == 0)
        return lg_fail(error, LG_BAD_INPUT, "%s is empty: it has %zu rows of %zu values",
                       lg_segment_get_name(segment).text, segment->rows, segment->columns);
    return LG_OK;
}

lg_name lg_segment_get_name(const lg_segment *segment) {
    const lg_entry *entry = &segment->entry;
    lg_name name;
    if (entry->file)
        snprintf(name.text, sizeof name.text, "%s%s%s", entry->file->name, *entry->name ? ":" : "",
                 entry->name);
    else
        snprintf(name.text, sizeof name.text, "the %s array", entry->role);
    return name;
}

lg_name lg_segment_list_get_name(const lg_segment_list *segments) {
    lg_name name = lg_segment_get_name(segments->items);
    if (segments->count > 1)
        snprintf(name.text, sizeof name.text, "%.500s (and %zu more)",
                 lg_segment_get_name(segments->items).text, segments->count - 1);
    return name;
}

/* The vertical range of a scope may have changed between two files. */
static void compute_rescaling(lg_segment *segment, const lg_segment *first) {
    if (!segment->entry.file || !first->entry.file || !lg_role_equals(first->entry.role, "traces"))
        return;
    const lg_axis_scale *axis = &segment->entry.file->axes[1],
                        *common = &first->entry.file->axes[1];
    double gain = axis->scale / common->scale,
           bias = (axis->offset - common->offset) / common->scale;
    if (isnormal(gain) && isfinite(bias) && (fabs(gain - 1) > 1e-6 || fabs(bias) > 1e-3))
        segment->gain = gain, segment->bias = bias;
}

lg_status lg_segment_list_join(lg_segment_list *segments, lg_error *error) {
    segments->rows = 0;
    for (lg_segment *segment = segments->items; segment < segments->items + segments->count;
         segment++) {
        if (segments->rows == LG_UNKNOWN)
            return lg_fail(error, LG_BAD_USAGE, "%s has no stated length, so it must come last",
                           lg_segment_get_name(segment - 1).text);
        if (segment->columns != segments->items->columns)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s has %zu values a row, but %s has %zu; they cannot be one capture",
                           lg_segment_get_name(segment).text, segment->columns,
                           lg_segment_get_name(segments->items).text, segments->items->columns);
        compute_rescaling(segment, segments->items);
        lg_type type = segment->gain != 0 ? LG_F64 : segment->entry.layout.type;
        segments->type = segment == segments->items || type == segments->type ? type : LG_F64;
        segments->columns = segment->columns;
        segment->first = segments->rows;
        segments->rows = segment->rows == LG_UNKNOWN ? LG_UNKNOWN : segments->rows + segment->rows;
    }
    return LG_OK;
}

lg_status lg_segment_list_check_complete(const lg_segment_list *segments, size_t needed,
                                         bool advise, lg_error *error) {
    for (size_t i = 0; i < segments->count && segments->items[i].first < needed; i++) {
        const lg_segment *segment = &segments->items[i];
        size_t available = lg_entry_count_complete_rows(&segment->entry),
               stated = segment->entry.layout.rows;
        size_t usable =
            segment->first + (segment->is_transposed || segment->is_repeated ? 0 : available);
        if (available == stated || usable >= needed)
            continue;
        char advice[64] = "";
        if (advise && usable)
            snprintf(advice, sizeof advice, "; pass --first %zu to use those", usable);
        if (segment->entry.written_rows)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s has %zu rows, but those from %zu on were never written%s",
                           lg_segment_get_name(segment).text, stated, available, advice);
        if (segment->entry.file->reader == &lg_raw_reader)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s holds %zu rows of %zu values and part of another; check --raw%s",
                           lg_segment_get_name(segment).text, available,
                           segment->entry.layout.columns, advice);
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is cut short: the header says %zu %s but the file holds %zu%s",
                       lg_segment_get_name(segment).text, stated, advise ? "traces" : "rows",
                       available, advice);
    }
    return LG_OK;
}

lg_segment *lg_segment_list_find_row(const lg_segment_list *segments, size_t row) {
    size_t low = 0, high = segments->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(segments->items[middle].first <= row ? &low : &high) = middle;
    }
    return &segments->items[low];
}

static lg_status read_segment(const lg_segment_list *segments, const lg_segment *segment,
                              lg_span rows, lg_span columns, lg_view_buffer *view_buffer,
                              lg_matrix *view, lg_error *error) {
    const lg_entry *entry = &segment->entry;
    lg_span local_rows =
        segment->is_repeated ? (lg_span){0, 1} : (lg_span){rows.first - segment->first, rows.count};
    lg_span used = segment->is_transposed ? local_rows : columns;
    size_t step = lg_max(1, segment->column_step);
    lg_span stored = {segment->first_column + used.first * step,
                      used.count ? (used.count - 1) * step + 1 : 0};
    LG_TRY(lg_entry_read(entry, segment->is_transposed ? columns : local_rows, stored, view_buffer,
                         view, error));
    view->columns = used.count;
    view->column_stride *= (ptrdiff_t)step;
    if (segment->is_transposed)
        *view = lg_matrix_transpose(*view);
    if (view->columns == 1)
        view->column_stride = (ptrdiff_t)lg_get_type_size(view->type);
    view->rows = rows.count;
    view->row_stride = segment->is_repeated ? 0 : view->row_stride;
    if (segments->count > MAX_OPEN_SEGMENTS && entry->file &&
        rows.first + rows.count == segment->first + segment->rows) {
        if (entry->byte_source)
            lg_byte_source_close_handles(entry->byte_source);
        if (entry->file->reader->close_handles)
            entry->file->reader->close_handles(entry->file);
    }
    return LG_OK;
}

lg_status lg_segment_list_read(const lg_segment_list *segments, lg_span rows, lg_span columns,
                               lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    const lg_segment *segment = lg_segment_list_find_row(segments, rows.first);
    if (rows.count <= segment->rows - (rows.first - segment->first) &&
        segment->entry.layout.type == segments->type && segment->gain == 0)
        return read_segment(segments, segment, rows, columns, view_buffer, view, error);
    size_t row_bytes = columns.count * lg_get_type_size(segments->type);
    LG_TRY(lg_view_buffer_reserve(view_buffer, rows.count * row_bytes, error));
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer scratch = {0};
    for (size_t done = 0; done < rows.count; segment++) {
        size_t row = rows.first + done;
        lg_span part = {row, lg_min(rows.count - done, segment->rows - (row - segment->first))};
        LG_TRY(read_segment(segments, segment, part, columns, &scratch, view, error));
        void *out = view_buffer->buffer + done * row_bytes;
        if (view->type == segments->type)
            lg_matrix_copy(*view, out, columns.count);
        else
            lg_matrix_convert_to_doubles(*view, out, columns.count);
        for (size_t i = 0; segment->gain != 0 && i < part.count * columns.count; i++)
            ((double *)out)[i] = segment->gain * ((double *)out)[i] + segment->bias;
        LG_TRY(lg_view_buffer_check_mapping(&scratch, error));
        done += part.count;
    }
    *view = lg_matrix_of(view_buffer->buffer, segments->type, rows.count, columns.count);
    return LG_OK;
}
