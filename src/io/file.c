#include "io/file.h"

#include <ctype.h>
#include <search.h>
#include <string.h>
#include <strings.h>

#include "io/series.h"

/* The first that recognises a file reads it. */
static const lg_reader *const READERS[] = {
    &lg_gzip_reader,      &lg_sqlite_reader, &lg_raw_reader,
    &lg_zarr_reader,      &lg_npy_reader,    &lg_hdf5_reader,
    &lg_zip_reader,       &lg_lecroy_reader, &lg_keysight_reader,
    &lg_tektronix_reader, &lg_vcd_reader,    &lg_matlab_reader,
    &lg_project_reader,   &lg_trs_reader,    &lg_hdf5_user_block_reader,
    &lg_text_reader,
};

/* Without case, punctuation or a final s. */
static const struct {
    const char *role, *names;
} DEFAULT_NAMES[] = {
    {"traces", " trace sample wave waveform tracearray powertrace "},
    {"labels", " label group clas classe tvlasetindex setindex "},
    {"plaintext", " plaintext plain pt ptext ptxt textin textinarray input nonce "},
    {"ciphertext", " ciphertext cipher ct ctext ctxt textout textoutarray output "},
    {"key", " key keylist knownkey keyarray "},
    {"masks", " mask "},
    {"scores", " score "},
    {"predictions", " prediction pred "},
};

const char *lg_infer_role(const char *name) {
    const char *slash = strrchr(name, '/');
    char word[32] = " ";
    size_t length = 1;
    for (name = slash ? slash + 1 : name; *name && length < sizeof word - 2; name++)
        if (isalnum((unsigned char)*name))
            word[length++] = (char)tolower((unsigned char)*name);
    length -= word[length - 1] == 's';
    word[length] = ' ';
    for (size_t i = 0; i < LG_COUNT(DEFAULT_NAMES); i++)
        if (strstr(DEFAULT_NAMES[i].names, word))
            return DEFAULT_NAMES[i].role;
    return NULL;
}

bool lg_role_equals(const char *role, const char *requested) {
    return role && strcmp(role, requested) == 0;
}

bool lg_role_is_bytes(const char *role) {
    return lg_role_equals(role, "plaintext") || lg_role_equals(role, "ciphertext") ||
           lg_role_equals(role, "key");
}

bool lg_file_has_suffix(const char *path, const char *suffix) {
    size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && strcasecmp(path + length - tail, suffix) == 0;
}

static lg_status read_header(lg_file *file, lg_error *error) {
    char head[LG_HEAD_BYTES] = {0};
    uint64_t available = 0;
    LG_TRY(lg_byte_source_fill(file->byte_source, sizeof head, &available, error));
    if (available == 0)
        return lg_fail(error, LG_BAD_INPUT, "%s is empty", file->name);
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, available, head, error));
    for (size_t i = 0; !file->reader; i++) /* text takes anything */
        if (READERS[i]->recognise_format(file, head))
            file->reader = READERS[i];
    LG_TRY(file->reader->open(file, error));
    if (file->reader->close_handles)
        file->reader->close_handles(file);
    return LG_OK;
}

lg_status lg_file_open_byte_source(lg_byte_source *byte_source, const char *purpose,
                                   const lg_reader *reader, lg_file **file, lg_error *error) {
    lg_reader_context *reader_context = byte_source->reader_context;
    LG_TRY(LG_GROW(reader_context->files, reader_context->file_count, error));
    LG_TRY(LG_NEW(*file, 1, error));
    **file = (lg_file){reader_context, reader, byte_source, byte_source->name, purpose};
    reader_context->files[reader_context->file_count++] = *file;
    return read_header(*file, error);
}

void lg_file_set_axis(lg_file *file, const char *axis, const char *unit, double scale,
                      double offset) {
    lg_axis_scale *target = &file->axes[*axis == 'y'];
    *target = (lg_axis_scale){.is_set = true, .scale = scale, .offset = offset};
    snprintf(target->unit, sizeof target->unit, "%s", unit);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const lg_file *)a)->path, ((const lg_file *)b)->path);
}

lg_status lg_file_open(lg_reader_context *reader_context, const char *path, const char *purpose,
                       lg_file **file, lg_error *error) {
    lg_file **node = tfind(&(lg_file){.path = path}, &reader_context->file_tree, compare_paths);
    if (node) {
        *file = *node;
        return LG_OK;
    }
    lg_byte_source *byte_source = NULL;
    LG_TRY(lg_byte_source_open(reader_context, path, &byte_source, error));
    LG_TRY(lg_file_open_byte_source(byte_source, purpose, NULL, file, error));
    *file = (*file)->nested_file ? (*file)->nested_file : *file;
    (*file)->path = strcmp(path, "-") == 0 ? "-" : byte_source->name;
    if (!tsearch(*file, &reader_context->file_tree, compare_paths))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    return LG_OK;
}

void lg_file_destroy(lg_file *file) {
    if (file->reader && file->reader->close_handles)
        file->reader->close_handles(file);
    for (size_t i = 0; i < file->count; i++) {
        lg_entry *entry = &file->entries[i];
        lg_release(entry->name);
        lg_chunked_array_destroy(entry->chunked_array);
        if (entry->parts)
            lg_segment_list_clear(entry->parts);
        lg_release(entry->parts);
    }
    lg_release(file->entries);

    lg_release(file);
}

lg_status lg_file_add_entry(lg_file *file, const char *name, lg_entry entry, lg_error *error) {
    if (file->count == LG_MAX_ENTRIES)
        return lg_fail(error, LG_BAD_INPUT, "%s holds more than %d arrays, which is the limit",
                       file->name, LG_MAX_ENTRIES);
    LG_TRY(LG_GROW(file->entries, file->count, error));
    LG_TRY(LG_PRINT(entry.name, error, "%s", name));
    entry.file = file;
    entry.role = entry.is_named_only ? NULL : lg_infer_role(name);
    file->entries[file->count++] = entry;
    return LG_OK;
}

lg_status lg_file_open_nested(lg_file *file, lg_byte_source *contents, lg_error *error) {
    char head[4] = "";
    uint64_t size = 0;
    LG_TRY(lg_byte_source_fill(contents, sizeof head, &size, error));
    LG_TRY(lg_byte_source_copy(contents, 0, size, head, error));
    if (memcmp(head, "\x1f\x8b\x08", 3) == 0 || memcmp(head, "PK\3\4", 4) == 0)
        return lg_fail(error, LG_BAD_INPUT, "%s is compressed twice; unpack it once", file->name);
    lg_file *inner = NULL;
    LG_TRY(lg_file_open_byte_source(contents, file->purpose, NULL, &inner, error));
    file->nested_file = inner;
    return LG_OK;
}

lg_status lg_entry_decode(lg_entry *entry, const char *role, lg_error *error) {
    if (entry->is_encoded)
        LG_TRY(entry->parts ? lg_series_decode_parts(entry, role, error)
                            : entry->file->reader->decode(entry, role, error));
    entry->is_encoded = false;
    return LG_OK;
}

lg_status lg_entry_set_written_rows(lg_entry *entry, size_t row_count, size_t chunk_rows,
                                    lg_error *error) {
    enum { MAX_COMPARED_COLUMNS = 256 };
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    size_t first_row = row_count - lg_min(row_count, chunk_rows);
    lg_span columns = {0, lg_min(entry->layout.columns, MAX_COMPARED_COLUMNS)};
    if (row_count && columns.count > 1 && !lg_role_is_bytes(entry->role)) {
        lg_matrix view;
        LG_TRY(lg_entry_read(entry, (lg_span){first_row, row_count - first_row}, columns,
                             &view_buffer, &view, error));
        for (size_t column = 0; row_count > first_row &&
                                lg_matrix_get_value(view, row_count - first_row - 1, column) ==
                                    lg_matrix_get_value(view, view.rows - 1, 0);)
            if (++column == columns.count)
                row_count--, column = 0;
    }
    entry->written_rows = row_count;
    return row_count ? LG_OK
                     : lg_fail(error, LG_BAD_INPUT, "%s:%s: its first rows were never written",
                               entry->file->name, entry->name);
}

lg_status lg_entry_holds_raw_bytes(const lg_entry *entry, const char *role, bool *is_raw,
                                   lg_error *error) {
    enum { MAX_INSPECTED_ROWS = 1024, MAX_BLOCK_SIZE = 32 };
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    size_t length = entry->layout.columns, digit_count = 0;
    *is_raw = false;
    if (!lg_role_is_bytes(role) || entry->layout.type != LG_U8 || entry->is_text ||
        length > MAX_BLOCK_SIZE || !entry->layout.rows)
        return LG_OK;
    lg_matrix view;
    LG_TRY(lg_entry_read(entry, (lg_span){0, lg_min(entry->layout.rows, MAX_INSPECTED_ROWS)},
                         (lg_span){0, length}, &view_buffer, &view, error));
    for (size_t i = 0; i < view.rows * length; i++) {
        int byte = (int)lg_matrix_get_value(view, i / length, i % length);
        digit_count += isxdigit(byte) != 0;
        *is_raw |= !isxdigit(byte) && !strchr("xX ,:", byte);
    }
    *is_raw |= digit_count == 0;
    return LG_OK;
}

void lg_entry_set_shape(lg_entry *entry, lg_type type, const size_t *dimensions, size_t count,
                        bool column_major) {
    size_t rows = count ? dimensions[0] : 1, columns = 1, non_unit_count = 0;
    for (size_t i = 1; i < count; i++) {
        columns = lg_min(columns, LG_MAX_COLUMNS + 1) * lg_min(dimensions[i], LG_MAX_COLUMNS + 1);
        non_unit_count += dimensions[i] != 1;
    }
    if (columns > LG_MAX_COLUMNS || rows > LG_MAX_ROWS || (double)rows * (double)columns > 0x1p56)
        entry->error_message = "is past the limit of 2^40 rows, 2^30 columns or 2^56 values";
    else if (non_unit_count > 2)
        entry->error_message = "has more than three dimensions";
    if (entry->error_message)
        rows = columns = 0;
    bool swapped = entry->layout.swapped;
    entry->layout = column_major && columns > 1 && rows > 1
                        ? lg_matrix_transpose(lg_matrix_of(NULL, type, columns, rows))
                        : lg_matrix_of(NULL, type, rows, columns);
    entry->layout.swapped = swapped;
    entry->groups = count == 3 ? dimensions[1] : 0;
    entry->is_vector = count == 1;
    if (column_major && non_unit_count == 2)
        entry->error_message = "has three dimensions in column order; save it in C order";
}

/* The bytes from the first value of a block to the end of its last. */
static size_t compute_byte_extent(lg_matrix layout, size_t rows, size_t columns) {
    if (rows == 0 || columns == 0)
        return 0;
    return (rows - 1) * (size_t)layout.row_stride + (columns - 1) * (size_t)layout.column_stride +
           lg_get_type_size(layout.type);
}

size_t lg_entry_count_complete_rows(const lg_entry *entry) {
    lg_matrix layout = entry->layout;
    if (entry->written_rows)
        return entry->written_rows;
    for (size_t i = 0; entry->parts && i < entry->parts->count; i++) {
        const lg_segment *part = &entry->parts->items[i];
        size_t count = lg_entry_count_complete_rows(&part->entry);
        if (count < part->entry.layout.rows)
            return part->first + (part->is_transposed ? 0 : count);
    }
    if (!entry->byte_source || entry->byte_source->size == LG_UNKNOWN || layout.row_stride == 0)
        return layout.rows;
    uint64_t first_end = entry->offset + compute_byte_extent(layout, 1, layout.columns);
    if (first_end > entry->byte_source->size)
        return 0;
    return lg_min(layout.rows,
                  (entry->byte_source->size - first_end) / (size_t)layout.row_stride + 1);
}

lg_status lg_entry_read(const lg_entry *entry, lg_span rows, lg_span columns,
                        lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    lg_matrix layout = entry->layout;
    if (layout.data) {
        *view = lg_matrix_slice_columns(lg_matrix_slice_rows(layout, rows), columns);
        return LG_OK;
    }
    if (entry->parts)
        return lg_segment_list_read(entry->parts, rows, columns, view_buffer, view, error);
    if (entry->chunked_array)
        return lg_chunked_array_read(entry->chunked_array, rows, columns, view_buffer, view, error);
    if (!entry->byte_source)
        return entry->file->reader->read(entry, rows, columns, view_buffer, view, error);
    uint64_t offset = entry->offset + rows.first * (size_t)layout.row_stride +
                      columns.first * (size_t)layout.column_stride;
    if (view_buffer->read_mode == LG_READ_LAZY) {
        LG_SCOPED(lg_lazy_matrix) lazy_matrix = NULL;
        lg_tile_grid grid = {rows.count, columns.count, (size_t)layout.row_stride};
        layout.rows = rows.count;
        layout.columns = columns.count;
        LG_TRY(lg_lazy_matrix_create(entry->byte_source->name, layout, grid, &lazy_matrix, error));
        LG_TRY(lg_byte_source_open_descriptor(entry->byte_source, &lazy_matrix->descriptor, error));
        *lazy_matrix->grid.offsets = offset;
        return lg_view_buffer_attach_lazy(view_buffer, LG_TAKE(lazy_matrix), view, error);
    }
    const char *bytes = NULL;
    LG_TRY(lg_byte_source_get_view(entry->byte_source, offset,
                                   compute_byte_extent(layout, rows.count, columns.count),
                                   view_buffer, &bytes, error));
    *view = layout;
    view->data = bytes;
    view->rows = rows.count;
    view->columns = columns.count;
    return LG_OK;
}
