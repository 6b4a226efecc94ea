#include "io/table.h"

#include <string.h>

#include "io/source_lookup.h"
#include "util/parse.h"

enum { KEYS_AT_ONCE = 4096 };

struct lg_table {
    lg_reader_context *reader_context;
    lg_segment_list segments;
    lg_view_buffer view_buffer;
    lg_name name;
};

lg_status lg_table_open(const lg_source *source, const char *role, lg_table **table,
                        lg_error *error) {
    LG_SCOPED(lg_table) opened = NULL;
    LG_TRY(LG_NEW(opened, 1, error));
    LG_TRY(lg_reader_context_create(NULL, NULL, &opened->reader_context, error));
    LG_TRY(lg_source_add_segments(opened->reader_context, source, role, &opened->segments, error));
    LG_TRY(lg_segment_list_join(&opened->segments, error));
    LG_TRY(lg_segment_list_check_complete(&opened->segments, LG_UNKNOWN, false, error));
    opened->name = lg_segment_list_get_name(&opened->segments);
    *table = LG_TAKE(opened);
    return LG_OK;
}

void lg_table_destroy(lg_table *table) {
    if (!table)
        return;
    lg_view_buffer_clear(&table->view_buffer);
    lg_segment_list_clear(&table->segments);
    lg_reader_context_destroy(table->reader_context);
    lg_release(table);
}

lg_table_shape lg_table_get_shape(const lg_table *table) {
    const lg_segment_list *segments = &table->segments;
    return (lg_table_shape){table->name.text, segments->type, segments->rows, segments->columns,
                            segments->items->entry.groups};
}

lg_status lg_table_read(lg_table *table, lg_span rows, lg_span columns, lg_matrix *view,
                        lg_error *error) {
    const lg_segment_list *segments = &table->segments;
    if (rows.first > segments->rows || rows.count > segments->rows - rows.first ||
        columns.first > segments->columns || columns.count > segments->columns - columns.first)
        return lg_fail(error, LG_BAD_INPUT, "%s has only %zu rows of %zu values", table->name.text,
                       segments->rows, segments->columns);
    LG_TRY(lg_table_check_last_read(table, error));
    return lg_segment_list_read(segments, rows, columns, &table->view_buffer, view, error);
}

lg_status lg_table_check_last_read(const lg_table *table, lg_error *error) {
    return lg_view_buffer_check_mapping(&table->view_buffer, error);
}

bool lg_key_is_typed(const lg_source *source) {
    return source->text && !source->text[strspn(source->text, "0123456789abcdefABCDEFxX \t:,")] &&
           !lg_source_exists(source->text);
}

static lg_status read_equal_rows(lg_table *table, const char *option, uint8_t *bytes,
                                 lg_error *error) {
    size_t rows = table->segments.rows, length = table->segments.columns;
    LG_OWNED uint8_t *block = NULL;
    LG_TRY(LG_NEW(block, KEYS_AT_ONCE * length, error));
    for (size_t i = 0; i < lg_ceil_div(rows, KEYS_AT_ONCE); i++) {
        lg_span part = lg_get_chunk_span(rows, KEYS_AT_ONCE, i);
        lg_matrix view;
        LG_TRY(lg_table_read(table, part, (lg_span){0, length}, &view, error));
        LG_TRY(lg_matrix_convert_to_bytes(view, table->name.text, part.first, block, error));
        if (i == 0)
            memcpy(bytes, block, length);
        for (size_t row = 0; row < part.count; row++)
            if (memcmp(bytes, block + row * length, length) != 0)
                return lg_fail(error, LG_BAD_INPUT,
                               "%s: row %zu differs from row 0, but --%s takes a single key here",
                               table->name.text, part.first + row, option);
    }
    return LG_OK;
}

lg_status lg_key_read(const lg_source *source, const char *option, uint8_t *bytes, size_t capacity,
                      size_t *length, lg_error *error) {
    if (lg_key_is_typed(source)) {
        *length = lg_parse_hex(source->text, bytes, capacity);
        if (*length == 0)
            return lg_fail(error, LG_BAD_USAGE,
                           "--%s %.200s: expected a file, or up to %zu bytes of two hexadecimal "
                           "digits each",
                           option, source->text, capacity);
        return LG_OK;
    }
    LG_SCOPED(lg_table) table = NULL;
    LG_TRY(lg_table_open(source, "key", &table, error));
    if (table->segments.columns == 1 && table->segments.count == 1) {
        lg_segment_transpose(table->segments.items);
        LG_TRY(lg_segment_list_join(&table->segments, error));
    }
    *length = table->segments.columns;
    if (*length > capacity)
        return lg_fail(error, LG_BAD_INPUT, "%s has %zu bytes a row, but --%s takes at most %zu",
                       table->name.text, *length, option, capacity);
    return read_equal_rows(table, option, bytes, error);
}
