/* NumPy's format: a Python dictionary that gives type, order and shape, then the values. */
#include "io/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "io/series.h"
#include "io/text.h"

enum { MAX_DIMENSIONS = 8, PREFIX_BYTES = 12, MAX_STRING_LENGTH = 4096, STRINGS_AT_ONCE = 1024 };

static const char MAGIC[] = "\x93NUMPY";

typedef struct {
    size_t length[MAX_DIMENSIONS];
    size_t count;
} shape;

static bool consume_character(char **cursor, char expected) {
    *cursor += strspn(*cursor, " ");
    if (**cursor != expected)
        return false;
    ++*cursor;
    return true;
}

/* Ends the string in place. */
static char *consume_string(char **cursor) {
    if (!consume_character(cursor, '\'') && !consume_character(cursor, '"'))
        return NULL;
    char *start = *cursor, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *end = '\0';
    *cursor = end + 1;
    return start;
}

/* Appends the numbers of a tuple. */
static bool consume_shape(char **cursor, shape *dimensions) {
    if (!consume_character(cursor, '('))
        return false;
    while (!consume_character(cursor, ')')) {
        if (!isdigit((unsigned char)**cursor) || dimensions->count == MAX_DIMENSIONS)
            return false;
        dimensions->length[dimensions->count++] = strtoull(*cursor, cursor, 10);
        consume_character(cursor, 'L');
        consume_character(cursor, ',');
    }
    return true;
}

/* The last one, since a field's name comes before the keys that follow "descr". */
static char *find_header_value(char *header, const char *key) {
    char *dimensions = NULL;
    for (char *cursor = header; (cursor = strstr(cursor, key));) {
        cursor += strlen(key);
        if ((consume_character(&cursor, '\'') || consume_character(&cursor, '"')) &&
            consume_character(&cursor, ':'))
            dimensions = cursor + strspn(cursor, " ");
    }
    return dimensions;
}

/* Fills in the entry for values such as "<i2", and returns the size of one. */
static size_t parse_dtype(lg_entry *entry, const char *code, const shape *dimensions,
                          bool column_major) {
    char foreign = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<';
    bool swapped = *code == foreign;
    code += *code && strchr("<>|=", *code);
    int kind = *code == 'b' ? 'u' : *code;
    size_t size = *code ? lg_min(strtoull(code + 1, NULL, 10), LG_MAX_COLUMNS) : 0;
    lg_type type = LG_I8;
    while (type < LG_F64 && (lg_get_type_name(type)[0] != kind || lg_get_type_size(type) != size))
        type++;
    entry->layout.swapped = swapped && size > 1;
    if ((kind == 'S' || kind == 'U') && dimensions->count <= 1 && size &&
        size <= MAX_STRING_LENGTH) {
        type = kind == 'S' ? LG_U8 : LG_U32;
        lg_entry_set_shape(
            entry, type, (size_t[]){dimensions->count ? dimensions->length[0] : 1, size}, 2, false);
        entry->is_encoded = true;
        return size * lg_get_type_size(type);
    }
    if (kind == 'O')
        entry->error_message =
            "is a pickle of Python objects, which is never loaded; save it again as "
            "an array of numbers";
    else if (lg_get_type_name(type)[0] != kind || lg_get_type_size(type) != size)
        entry->error_message =
            kind == 'f'
                ? "holds long doubles, whose format depends on the machine; save it as float64"
                : "does not hold real numbers";
    lg_entry_set_shape(entry, type, dimensions->length, dimensions->count, column_major);
    return kind == 'U' ? 4 * size : size;
}

bool lg_npy_parse_number_type(const char *code, lg_type *type, bool *is_swapped) {
    lg_entry entry = {0};
    parse_dtype(&entry, code, &(shape){0}, false);
    *type = entry.layout.type;
    *is_swapped = entry.layout.swapped;
    return !entry.error_message && !entry.is_encoded;
}

static lg_status report_damaged_header(const lg_byte_source *byte_source, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT,
                   "%s: the NPY header is damaged, or describes nested records", byte_source->name);
}

/* [('name', '<i2', (100,)), ...] */
static lg_status add_fields(lg_file *file, lg_entry base_entry, const char *name, char *cursor,
                            size_t rows, lg_error *error) {
    size_t first = file->count, record = 0;
    bool pickled = false;
    while (!consume_character(&cursor, ']')) {
        shape dimensions = {{rows}, 1};
        const char *field = consume_character(&cursor, '(') ? consume_string(&cursor) : NULL;
        const char *code =
            field && consume_character(&cursor, ',') ? consume_string(&cursor) : NULL;
        if (!code || (consume_character(&cursor, ',') && !consume_shape(&cursor, &dimensions)) ||
            !consume_character(&cursor, ')'))
            return report_damaged_header(base_entry.byte_source, error);
        consume_character(&cursor, ',');
        lg_entry entry = base_entry;
        entry.offset += record;
        double bytes = (double)parse_dtype(&entry, code, &dimensions, false);
        for (size_t i = 1; i < dimensions.count; i++)
            bytes *= (double)dimensions.length[i];
        if (((double)record + bytes) * (double)lg_max(rows, 1) > 0x1p59)
            return report_damaged_header(base_entry.byte_source, error);
        record += (size_t)bytes;
        pickled |= strchr(code, 'O') != NULL;
        LG_OWNED char *path = NULL;
        LG_TRY(LG_PRINT(path, error, "%s%s%s", name, *name ? "/" : "", field));
        if (*field) /* else padding */
            LG_TRY(lg_file_add_entry(file, path, entry, error));
    }
    for (size_t i = first; i < file->count; i++) {
        file->entries[i].layout.row_stride = (ptrdiff_t)record;
        if (pickled)
            file->entries[i].error_message = "is part of a pickle, which is never loaded";
    }
    return LG_OK;
}

lg_status lg_npy_add_entries(lg_file *file, lg_byte_source *byte_source, uint64_t offset,
                             const char *name, lg_error *error) {
    unsigned char prefix[PREFIX_BYTES];
    LG_TRY(lg_byte_source_copy(byte_source, offset, sizeof prefix, prefix, error));
    if (memcmp(prefix, MAGIC, strlen(MAGIC)) != 0 || prefix[6] < 1 || prefix[6] > 3)
        return lg_fail(error, LG_BAD_INPUT, "%s is not an NPY file of version 1 to 3",
                       byte_source->name);
    size_t width = prefix[6] == 1 ? 2 : 4, length = lg_read_little_endian(prefix + 8, width);
    if (length > LG_MAX_HEADER_LENGTH)
        return lg_fail(error, LG_BAD_INPUT, "%s: its header of %zu bytes is past the limit of %d",
                       byte_source->name, length, LG_MAX_HEADER_LENGTH);
    LG_OWNED char *header = NULL;
    LG_TRY(LG_NEW(header, length + 1, error));
    LG_TRY(lg_byte_source_copy(byte_source, offset + 8 + width, length, header, error));
    char *code = find_header_value(header, "descr"),
         *order = find_header_value(header, "fortran_order");
    char *lengths = find_header_value(header, "shape");
    shape dimensions = {0};
    if (!code || !order || !lengths || !consume_shape(&lengths, &dimensions))
        return report_damaged_header(byte_source, error);
    bool column_major = *order == 'T';
    lg_entry entry = {.byte_source = byte_source, .offset = offset + 8 + width + length};
    if (dimensions.count <= 1 && consume_character(&code, '['))
        return add_fields(file, entry, name, code, dimensions.count ? dimensions.length[0] : 1,
                          error);
    if (!(code = consume_string(&code)))
        return report_damaged_header(byte_source, error);
    parse_dtype(&entry, code, &dimensions, column_major);
    return lg_file_add_entry(file, name, entry, error);
}

lg_status lg_npy_decode_strings(lg_entry *entry, const char *role, lg_error *error) {
    bool is_raw = false;
    LG_TRY(lg_entry_holds_raw_bytes(entry, role, &is_raw, error));
    if (is_raw)
        return LG_OK;
    size_t rows = entry->layout.rows, length = entry->layout.columns;
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    LG_OWNED char *text = NULL;
    lg_byte_source *strings = NULL;
    LG_TRY(LG_NEW(text, STRINGS_AT_ONCE * (length + 1), error));
    LG_TRY(lg_byte_source_create(entry->file->reader_context, entry->byte_source->name, &strings,
                                 error));
    for (size_t i = 0; i < lg_ceil_div(rows, STRINGS_AT_ONCE); i++) {
        lg_matrix view;
        char *out = text;
        LG_TRY(lg_entry_read(entry, lg_get_chunk_span(rows, STRINGS_AT_ONCE, i),
                             (lg_span){0, length}, &view_buffer, &view, error));
        for (size_t row = 0; row < view.rows; row++, *out++ = '\n')
            for (size_t cursor = 0; cursor < length; cursor++) {
                double code = lg_matrix_get_value(view, row, cursor);
                *out++ = (char)(code < ' ' ? ' ' : code < 127 ? code : '?');
            }
        LG_TRY(lg_byte_source_append(strings, text, (size_t)(out - text), error));
    }
    return lg_text_decode_strings(strings, role, entry, error);
}

static bool recognise_format(const lg_file *file, const char *head) {
    return memcmp(head, MAGIC, strlen(MAGIC)) == 0 || lg_file_has_suffix(file->name, ".npy");
}

/* The offset of an array that follows those from entry `first` on; 0 if there is none. */
static uint64_t find_next_array(lg_file *file, size_t first) {
    const lg_entry *entry = &file->entries[first];
    lg_matrix layout = entry->layout;
    size_t size = lg_max(layout.rows * (size_t)layout.row_stride,
                         layout.columns * (size_t)layout.column_stride * (layout.rows > 0));
    char head[sizeof MAGIC] = "";
    if (entry->error_message || file->byte_source->size == LG_UNKNOWN ||
        entry->offset + size >= file->byte_source->size)
        return 0;
    lg_byte_source_copy(file->byte_source, entry->offset + size, strlen(MAGIC), head, NULL);
    return strcmp(head, MAGIC) == 0 ? entry->offset + size : 0;
}

/* np.save appends to an open file. Equal vectors are a trace or a text each; others are batches. */
static lg_status join_appended_arrays(lg_file *file, lg_error *error) {
    size_t count = file->count;
    bool is_row = !lg_role_equals(file->purpose, "labels");
    for (size_t i = 0; i < count; i++) {
        const lg_entry *entry = &file->entries[i];
        if (*entry->name || entry->is_encoded || entry->error_message)
            return LG_OK; /* they stay separate segments */
        is_row &= entry->is_vector && entry->layout.rows == file->entries->layout.rows;
    }
    LG_TRY(lg_file_add_entry(file, "", (lg_entry){0}, error));
    lg_entry *series = &file->entries[count];
    for (size_t i = 0; i < count; i++) {
        lg_release(LG_TAKE(file->entries[i].name));
        lg_entry part = file->entries[i];
        part.name = series->name;
        if (part.layout.rows)
            LG_TRY(lg_series_append(series, part, is_row, error));
    }
    file->entries[0] = *series;
    file->count = 1;
    return LG_OK;
}

static lg_status open_npy(lg_file *file, lg_error *error) {
    uint64_t offset = 0;
    do {
        size_t first = file->count;
        LG_TRY(lg_npy_add_entries(file, file->byte_source, offset, "", error));
        offset = file->count > first ? find_next_array(file, first) : 0;
    } while (offset);
    return file->count > 1 ? join_appended_arrays(file, error) : LG_OK;
}

const lg_reader lg_npy_reader = {"NPY", recognise_format, open_npy, lg_npy_decode_strings};
