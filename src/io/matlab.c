/* MAT files of versions 4 to 7, as "MAT-File Format" by MathWorks lays them out. Uncompressed
 * arrays are read where they lie. matio verifies no checksum, inflates a variable again for each
 * block and recurses without a limit, so the few headers are parsed here. */
#include <search.h>

#include "io/codecs.h"
#include "io/npy.h"

enum { FILE_HEADER_SIZE = 128, MAX_NAME_LENGTH = 255, MAX_RANK = 32, MAX_DEPTH = 32 };
enum { PREVIEW_SIZE = 1024, VALUES_PER_BLOCK = 1 << 16 };
enum { TYPE_MATRIX = 14, TYPE_COMPRESSED = 15, COMPLEX_FLAG = 0x800 };
enum {
    CLASS_CELL = 1,
    CLASS_STRUCT,
    CLASS_CHAR = 4,
    CLASS_SPARSE,
    CLASS_DOUBLE,
    CLASS_UINT64 = 15
};
enum { CLASS_OPAQUE = 17 };
enum { IS_TEXT = 1, NEEDS_DOUBLES = 2 }; /* bits of lg_entry.detail */

typedef struct {
    lg_file *file;
    lg_byte_source *bytes;
    bool is_swapped;
    lg_span compressed; /* the variable's range in the file, if `bytes` has only its start */
    void **variable_names;
} mat_parser;

typedef struct {
    uint32_t type;
    uint64_t start, size, next;
} element;

static lg_status report_damage(const lg_file *file, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "%s is not a MAT file, or is damaged", file->name);
}

static lg_status report_truncation(const lg_file *file, uint64_t offset, double size,
                                   lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT,
                   "%s is cut short: the variable at offset %zu takes %.0f bytes, and the file "
                   "ends at %zu",
                   file->name, (size_t)offset, size, (size_t)file->byte_source->size);
}

static lg_status read_words(const mat_parser *parser, uint64_t offset, size_t count,
                            uint32_t *words, lg_error *error) {
    LG_TRY(lg_byte_source_copy(parser->bytes, offset, 4 * count, words, error));
    for (size_t i = 0; parser->is_swapped && i < count; i++)
        words[i] = __builtin_bswap32(words[i]);
    return LG_OK;
}

/* An element of up to four bytes shares its first word with its size. */
static lg_status read_element(const mat_parser *parser, uint64_t offset, uint64_t end,
                              element *result, lg_error *error) {
    uint32_t tag[2];
    if (offset + sizeof tag > end)
        return report_damage(parser->file, error);
    LG_TRY(read_words(parser, offset, 2, tag, error));
    *result = tag[0] >> 16
                  ? (element){tag[0] & 0xFFFF, offset + 4, lg_min(tag[0] >> 16, 4), offset + 8}
                  : (element){tag[0], offset + 8, tag[1], offset + 8 + lg_round_up(tag[1], 8)};
    return result->start + result->size > end ? report_damage(parser->file, error) : LG_OK;
}

static lg_status read_name(const mat_parser *parser, uint64_t offset, size_t length,
                           char name[MAX_NAME_LENGTH + 1], lg_error *error) {
    length = lg_min(length, MAX_NAME_LENGTH);
    name[length] = '\0';
    return lg_byte_source_copy(parser->bytes, offset, length, name, error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

static lg_status check_unique_name(const mat_parser *parser, const char *name, lg_error *error) {
    LG_OWNED char *copy = NULL;
    LG_TRY(LG_PRINT(copy, error, "%s", name));
    if (*name && tfind(name, parser->variable_names, compare_names))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s holds the variable %s twice; save it again with one", parser->file->name,
                       name);
    if (*name && tsearch(copy, parser->variable_names, compare_names))
        LG_TAKE(copy);
    return LG_OK;
}

static lg_status add_values(const mat_parser *parser, const char *name, lg_type type,
                            const size_t *shape, size_t rank, lg_entry entry, lg_error *error) {
    entry.byte_source = parser->bytes;
    entry.layout.swapped = parser->is_swapped && lg_get_type_size(type) > 1;
    entry.compressed = parser->compressed;
    entry.is_encoded = entry.detail || entry.compressed.count;
    lg_entry_set_shape(&entry, type, shape, rank, true);
    if (!entry.error_message && (!entry.layout.rows || !entry.layout.columns))
        entry.error_message = "is empty";
    entry.is_vector = entry.layout.columns == 1;
    entry.is_text = entry.detail & IS_TEXT;
    return lg_file_add_entry(parser->file, name, entry, error);
}

static lg_status add_unreadable(const mat_parser *parser, const char *name, const char *reason,
                                lg_error *error) {
    return lg_file_add_entry(parser->file, name, (lg_entry){.error_message = reason}, error);
}

static lg_status add_numeric(const mat_parser *parser, const char *name, uint32_t class,
                             const size_t *shape, size_t rank, element data, lg_error *error) {
    static const int TYPES[] = {-1,     LG_I8, LG_U8,  LG_I16, LG_U16, LG_I32, LG_U32,
                                LG_F32, -1,    LG_F64, -1,     -1,     LG_I64, LG_U64,
                                -1,     -1,    LG_U8,  LG_U16, LG_U32};
    if (data.type >= LG_COUNT(TYPES) || TYPES[data.type] < 0)
        return report_damage(parser->file, error);
    lg_type type = (lg_type)TYPES[data.type];
    double size = (double)lg_get_type_size(type);
    for (size_t i = 0; i < rank; i++)
        size *= (double)shape[i];
    if (size != (double)data.size)
        return add_unreadable(parser, name,
                              class == CLASS_CHAR ? "holds text that is not ASCII"
                                                  : "is damaged: its size does not match its shape",
                              error);
    /* MATLAB stores whole doubles in the smallest integer type that holds them. */
    lg_entry entry = {.offset = data.start,
                      .detail = class == CLASS_CHAR                       ? IS_TEXT
                                : class == CLASS_DOUBLE && type != LG_F64 ? NEEDS_DOUBLES
                                                                          : 0};
    return add_values(parser, name, type, shape, rank, entry, error);
}

static lg_status add_matrix(const mat_parser *parser, element matrix, const char *path, int depth,
                            lg_error *error);

/* The elements of a struct array become segments of each field. */
static lg_status add_fields(const mat_parser *parser, const char *path, double element_count,
                            uint64_t offset, uint64_t end, int depth, lg_error *error) {
    element length, names, field;
    uint32_t name_length = 0;
    LG_TRY(read_element(parser, offset, end, &length, error));
    LG_TRY(read_words(parser, length.start, 1, &name_length, error));
    LG_TRY(read_element(parser, length.next, end, &names, error));
    size_t field_count = name_length ? names.size / name_length : 0;
    field.next = names.next;
    for (size_t i = 0; field_count && (double)i < element_count * (double)field_count; i++) {
        char name[MAX_NAME_LENGTH + 1];
        LG_OWNED char *field_path = NULL;
        LG_TRY(read_name(parser, names.start + i % field_count * name_length, name_length, name,
                         error));
        LG_TRY(LG_PRINT(field_path, error, "%s/%s", path, name));
        LG_TRY(read_element(parser, field.next, end, &field, error));
        LG_TRY(add_matrix(parser, field, field_path, depth + 1, error));
    }
    return LG_OK;
}

/* `path` is NULL for a variable, which has its own name. */
static lg_status add_matrix(const mat_parser *parser, element matrix, const char *path, int depth,
                            lg_error *error) {
    if (matrix.size == 0)
        return path ? add_unreadable(parser, path, "is empty", error) : LG_OK;
    uint64_t end = matrix.start + matrix.size;
    element part;
    uint32_t flags = 0, lengths[MAX_RANK] = {0};
    size_t shape[MAX_RANK] = {0}, rank = 0;
    LG_TRY(read_element(parser, matrix.start, end, &part, error));
    LG_TRY(read_words(parser, part.start, 1, &flags, error));
    uint32_t class = flags & 0xFF;
    if (class != CLASS_OPAQUE) {
        LG_TRY(read_element(parser, part.next, end, &part, error));
        if ((rank = part.size / 4) > MAX_RANK)
            return report_damage(parser->file, error);
        LG_TRY(read_words(parser, part.start, rank, lengths, error));
    }
    double element_count = 1;
    for (size_t i = 0; i < rank; i++)
        element_count *= (double)(shape[i] = lengths[i]);
    char name[MAX_NAME_LENGTH + 1];
    LG_TRY(read_element(parser, part.next, end, &part, error));
    LG_TRY(read_name(parser, part.start, part.size, name, error));
    if (!path && !*name) /* the data of MATLAB's objects */
        return LG_OK;
    if (!path)
        LG_TRY(check_unique_name(parser, path = name, error));
    if (class == CLASS_STRUCT)
        return depth < MAX_DEPTH
                   ? add_fields(parser, path, element_count, part.next, end, depth, error)
                   : add_unreadable(parser, path, "is nested past the limit of 32 levels", error);
    if ((class != CLASS_CHAR && (class < CLASS_DOUBLE || class > CLASS_UINT64)) ||
        flags & COMPLEX_FLAG)
        return add_unreadable(parser, path,
                              class == CLASS_CELL     ? "is a cell array; save cell2mat of it"
                              : class == CLASS_SPARSE ? "is a sparse matrix; save full of it"
                              : flags & COMPLEX_FLAG  ? "does not hold real numbers"
                                                      : "is a MATLAB object; save it as an array",
                              error);
    LG_TRY(read_element(parser, part.next, end, &part, error));
    return add_numeric(parser, path, class, shape, rank, part, error);
}

/* An array is inflated when it is selected; a struct now, since its fields must be listed. */
static lg_status add_compressed(mat_parser parser, lg_span range, lg_error *error) {
    lg_reader_context *reader_context = parser.file->reader_context;
    lg_byte_source *preview = NULL;
    uint32_t words[5] = {0}; /* the tags of the matrix and of its flags, then its class */
    LG_TRY(lg_byte_source_create(reader_context, parser.file->name, &preview, error));
    LG_TRY(lg_inflate_to_spool(parser.bytes, range, PREVIEW_SIZE, preview, error));
    parser.bytes = preview;
    LG_TRY(read_words(&parser, 0, lg_min(LG_COUNT(words), preview->size / 4), words, error));
    element matrix = {words[0], 8, words[1]};
    if ((words[4] & 0xFF) == CLASS_STRUCT) {
        LG_TRY(lg_get_decoded_spool(reader_context, &parser.bytes, error));
        matrix.start += parser.bytes->size;
        LG_TRY(lg_inflate_to_spool(parser.file->byte_source, range, matrix.size + PREVIEW_SIZE,
                                   parser.bytes, error));
        if (parser.bytes->size != matrix.start + matrix.size)
            return report_damage(parser.file, error);
    } else {
        parser.compressed = range;
    }
    lg_status status = matrix.type == TYPE_MATRIX ? add_matrix(&parser, matrix, NULL, 0, error)
                                                  : report_damage(parser.file, error);
    lg_byte_source_release_spool(preview);
    return status;
}

static lg_status add_version_5_variables(const mat_parser *parser, lg_error *error) {
    uint64_t size = parser->bytes->size;
    for (uint64_t offset = FILE_HEADER_SIZE; offset + 8 <= size;) {
        element variable;
        LG_TRY(read_element(parser, offset, UINT64_MAX, &variable, error));
        if (variable.start + variable.size > size)
            return report_truncation(parser->file, offset, (double)variable.size + 8, error);
        if (variable.type != TYPE_COMPRESSED && variable.type != TYPE_MATRIX)
            return report_damage(parser->file, error);
        LG_TRY(variable.type == TYPE_MATRIX
                   ? add_matrix(parser, variable, NULL, 0, error)
                   : add_compressed(*parser, (lg_span){variable.start, variable.size}, error));
        offset = variable.start + variable.size;
    }
    return LG_OK;
}

/* A header is a decimal code (byte order, 0, type, kind), rows, columns, is complex, name length.
 */
static lg_status add_version_4_variables(mat_parser *parser, lg_error *error) {
    static const lg_type TYPES[] = {LG_F64, LG_F32, LG_I32, LG_I16, LG_U16, LG_U8};
    uint32_t header[5];
    for (uint64_t offset = 0; offset + sizeof header <= parser->bytes->size;) {
        parser->is_swapped = false;
        LG_TRY(read_words(parser, offset, 1, header, error));
        parser->is_swapped = header[0] > UINT16_MAX;
        LG_TRY(read_words(parser, offset, LG_COUNT(header), header, error));
        size_t type = header[0] % 1000 / 10, kind = header[0] % 10;
        if (header[0] >= 2000 || type >= LG_COUNT(TYPES) || kind > 2 || header[3] > 1 || !header[4])
            return report_damage(parser->file, error);
        double size =
            (double)sizeof header + header[4] +
            (double)header[1] * header[2] * (1 + header[3]) * (double)lg_get_type_size(TYPES[type]);
        if (size > (double)(parser->bytes->size - offset))
            return report_truncation(parser->file, offset, size, error);
        char name[MAX_NAME_LENGTH + 1];
        LG_TRY(read_name(parser, offset + sizeof header, header[4], name, error));
        LG_TRY(check_unique_name(parser, name, error));
        lg_entry entry = {.offset = offset + sizeof header + header[4], .detail = kind & IS_TEXT};
        entry.error_message = header[3] || kind == 2 ? "does not hold real numbers" : NULL;
        LG_TRY(add_values(parser, name, TYPES[type], (size_t[]){header[1], header[2]}, 2, entry,
                          error));
        offset += (uint64_t)size;
    }
    return parser->file->count ? LG_OK : report_damage(parser->file, error);
}

static lg_status open_matlab(lg_file *file, lg_error *error) {
    char header[FILE_HEADER_SIZE] = {0};
    uint64_t size = 0;
    file->is_matlab = file->byte_source->is_shared = true;
    LG_TRY(lg_byte_source_fill(file->byte_source, UINT64_MAX, &size, error));
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, lg_min(size, sizeof header), header, error));
    bool is_little = memcmp(header + 124, "\0\1IM", 4) == 0;
    bool is_big = memcmp(header + 124, "\1\0MI", 4) == 0;
    void *variable_names = NULL;
    mat_parser parser = {file, file->byte_source, is_big == (BYTE_ORDER == LITTLE_ENDIAN),
                         .variable_names = &variable_names};
    lg_status status = is_little || is_big ? add_version_5_variables(&parser, error)
                                           : add_version_4_variables(&parser, error);
    tdestroy(variable_names, lg_release);
    return status;
}

static lg_status convert_to_doubles(lg_entry *entry, lg_byte_source *spool, lg_error *error) {
    lg_matrix layout = entry->layout;
    size_t count = layout.rows * layout.columns, size = lg_get_type_size(layout.type);
    LG_OWNED double *block = NULL;
    LG_TRY(LG_NEW_SCRATCH(block, 2 * (size_t)VALUES_PER_BLOCK, error));
    uint64_t start = spool->size;
    for (size_t i = 0; i < lg_ceil_div(count, VALUES_PER_BLOCK); i++) {
        lg_span part = lg_get_chunk_span(count, VALUES_PER_BLOCK, i);
        lg_matrix stored = lg_matrix_of(block + VALUES_PER_BLOCK, layout.type, 1, part.count);
        stored.swapped = layout.swapped;
        LG_TRY(lg_reader_report_progress(spool->reader_context, part.first, count, error));
        LG_TRY(lg_byte_source_copy(entry->byte_source, entry->offset + part.first * size,
                                   part.count * size, block + VALUES_PER_BLOCK, error));
        lg_matrix_convert_to_doubles(stored, block, part.count);
        LG_TRY(lg_byte_source_append(spool, block, part.count * sizeof *block, error));
    }
    entry->layout = (lg_matrix){NULL,
                                LG_F64,
                                layout.rows,
                                layout.columns,
                                layout.row_stride / (ptrdiff_t)size * 8,
                                layout.column_stride / (ptrdiff_t)size * 8};
    entry->byte_source = spool;
    entry->offset = start;
    return LG_OK;
}

static lg_status decode_variable(lg_entry *entry, const char *role, lg_error *error) {
    lg_byte_source *spool = NULL;
    LG_TRY(lg_get_decoded_spool(entry->file->reader_context, &spool, error));
    if (entry->compressed.count) {
        uint64_t start = spool->size;
        size_t size = entry->offset + entry->layout.rows * entry->layout.columns *
                                          lg_get_type_size(entry->layout.type);
        LG_TRY(lg_inflate_to_spool(entry->file->byte_source, entry->compressed, size + PREVIEW_SIZE,
                                   spool, error));
        if (spool->size - start < size || spool->size - start >= size + PREVIEW_SIZE)
            return lg_fail(error, LG_BAD_INPUT, "%s:%s is cut short or damaged", entry->file->name,
                           entry->name);
        entry->byte_source = spool;
        entry->offset += start;
    }
    return entry->detail & IS_TEXT         ? lg_npy_decode_strings(entry, role, error)
           : entry->detail & NEEDS_DOUBLES ? convert_to_doubles(entry, spool, error)
                                           : LG_OK;
}

static bool recognise_format(const lg_file *file, const char *head) {
    return (strncmp(head, "MATLAB ", 7) == 0 && memchr(head, 0, LG_HEAD_BYTES)) ||
           lg_file_has_suffix(file->name, ".mat");
}

const lg_reader lg_matlab_reader = {"MAT", recognise_format, open_matlab, decode_variable};
