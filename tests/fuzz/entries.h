/* Reads whatever a parser claims to have found. */
#pragma once

#include "io/segment_list.h"

enum { MAX_VALUES = 1 << 12, MAX_ENTRIES = 8 };

static inline void read_entry(lg_entry *entry, const char *role) {
    __attribute__((cleanup(lg_segment_list_clear))) lg_segment_list segments = {0};
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    if (entry->error_message || lg_entry_decode(entry, role, NULL) ||
        lg_segment_list_add(&segments, *entry, NULL) || lg_segment_list_join(&segments, NULL) ||
        lg_segment_list_check_complete(&segments, LG_UNKNOWN, true, NULL))
        return;
    size_t columns = lg_min(segments.columns, MAX_VALUES);
    size_t rows = lg_min(segments.rows, MAX_VALUES / columns);
    lg_matrix view;
    double values[MAX_VALUES];
    if (lg_segment_list_read(&segments, (lg_span){segments.rows - rows, rows},
                             (lg_span){segments.columns - columns, columns}, &view_buffer, &view,
                             NULL) == LG_OK)
        lg_matrix_convert_to_doubles(view, values, columns);
}

static inline void read_bytes(const uint8_t *bytes, size_t size, const lg_reader *reader,
                              const lg_capture_params *options, const char *role) {
    lg_reader_context *reader_context = NULL;
    lg_byte_source *byte_source = NULL;
    lg_file *file = NULL;
    if (!lg_reader_context_create(NULL, options, &reader_context, NULL) &&
        !lg_byte_source_create(reader_context, "input", &byte_source, NULL) &&
        !lg_byte_source_append(byte_source, bytes, size, NULL) &&
        !lg_file_open_byte_source(byte_source, role, reader, &file, NULL))
        for (size_t i = 0; i < lg_min(file->count, MAX_ENTRIES); i++)
            read_entry(&file->entries[i], role);
    lg_reader_context_destroy(reader_context);
}
