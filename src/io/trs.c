/* Riscure's trace sets, versions 1 and 2: tagged header fields, then records of title, data and
 * samples. */
#include <string.h>

#include "io/file.h"

enum { TRACES = 0x41, SAMPLES, CODING, DATA_BYTES, TITLE_BYTES };
enum { X_LABEL = 0x49, Y_LABEL, X_SCALE, Y_SCALE };
enum { END = 0x5F, OFFSETS = 0x6B, LENGTHS = 0x6E, SET_PARAMETERS = 0x76, DEFINITIONS = 0x77 };

typedef struct {
    uint64_t offset, length, number;
} field;

static bool decode_sample_type(uint64_t coding, lg_type *type) {
    static const struct {
        uint64_t coding;
        lg_type type;
    } TYPES[] = {{1, LG_I8},     {2, LG_I16},    {4, LG_I32},   {8, LG_I64},
                 {0x14, LG_F32}, {0x18, LG_F64}, {0x20, LG_U8}, {0x31, LG_U8}};
    for (size_t i = 0; i < LG_COUNT(TYPES); i++)
        if (TYPES[i].coding == coding)
            return *type = TYPES[i].type, true;
    return false;
}

static lg_status read_fields(lg_file *file, field fields[256], uint64_t *at, lg_error *error) {
    for (size_t count = 0; count < 4096; count++) {
        uint8_t head[2], bytes[8] = {0};
        uint64_t start = *at, available = 0;
        LG_TRY(lg_byte_source_copy(file->byte_source, start, 2, head, error));
        size_t more = head[1] & 0x80 ? head[1] & 0x7F : 0;
        LG_TRY(lg_byte_source_copy(file->byte_source, start + 2, lg_min(more, 8), bytes, error));
        field parsed = {start + 2 + more,
                        head[1] & 0x80 ? lg_read_little_endian(bytes, 8) : head[1]};
        *at = parsed.offset + lg_min(parsed.length, LG_MAX_HEADER_LENGTH);
        LG_TRY(lg_byte_source_fill(file->byte_source, lg_min(*at, LG_MAX_HEADER_LENGTH), &available,
                                   error));
        if (more > 8 || available < *at)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: the TRS tag 0x%02X at offset %zu has a length of %zu bytes, past "
                           "the end of the file or the 16 MB that a header may take",
                           file->name, head[0], (size_t)start, (size_t)parsed.length);
        LG_TRY(lg_byte_source_copy(file->byte_source, parsed.offset, lg_min(parsed.length, 4),
                                   bytes, error));
        parsed.number = lg_read_little_endian(bytes, lg_min(parsed.length, 4));
        fields[head[0]] = parsed;
        if (head[0] == END)
            return LG_OK;
    }
    return lg_fail(error, LG_BAD_INPUT, "%s: the TRS header has no end", file->name);
}

/* `data` is the whole data field of each record. */
static lg_status add_data_field(lg_file *file, const char *name, lg_entry data, lg_type type,
                                size_t offset, size_t count, lg_error *error) {
    if (count == 0 || offset + count * lg_get_type_size(type) > data.layout.columns)
        return LG_OK;
    data.offset += offset;
    data.layout.type = type;
    data.layout.columns = count;
    data.layout.column_stride = (ptrdiff_t)lg_get_type_size(type);
    return lg_file_add_entry(file, name, data, error);
}

static lg_status add_parameters(lg_file *file, field list, lg_entry data, lg_error *error) {
    LG_OWNED uint8_t *bytes = NULL;
    LG_TRY(LG_NEW(bytes, list.length + 4, error));
    LG_TRY(lg_byte_source_copy(file->byte_source, list.offset, list.length, bytes, error));
    for (size_t left = lg_read_little_endian(bytes, 2), at = 2; left; left--) {
        size_t length = lg_read_little_endian(bytes + at, 2);
        if (at + length + 7 > list.length)
            return lg_fail(error, LG_BAD_INPUT, "%s: the parameter list at offset %zu is cut short",
                           file->name, (size_t)list.offset);
        uint8_t *tail = bytes + at + 2 + length, coding = *tail;
        const char *name = (const char *)bytes + at + 2;
        lg_type type = LG_U8;
        *tail = '\0';
        if (decode_sample_type(coding, &type) && strcmp(name, "LEGACY_DATA") != 0)
            LG_TRY(add_data_field(file, name, data, type == LG_I8 ? LG_U8 : type,
                                  lg_read_little_endian(tail + 3, 2),
                                  lg_read_little_endian(tail + 1, 2), error));
        at += length + 7;
    }
    return LG_OK;
}

/* A key among the parameters of the set holds for every trace that has none of its own. */
static lg_status add_set_key(lg_file *file, field list, lg_error *error) {
    for (size_t i = 0; i < file->count; i++)
        if (lg_role_equals(file->entries[i].role, "key"))
            return LG_OK;
    LG_OWNED uint8_t *bytes = NULL;
    LG_TRY(LG_NEW(bytes, list.length + 4, error));
    LG_TRY(lg_byte_source_copy(file->byte_source, list.offset, list.length, bytes, error));
    for (size_t remaining = lg_read_little_endian(bytes, 2), offset = 2;
         remaining && offset < list.length; remaining--) {
        size_t values = offset + 2 + lg_read_little_endian(bytes + offset, 2) + 3;
        if (values > list.length)
            break;
        lg_type type = LG_U8;
        bool is_bytes = bytes[values - 3] == 1;
        size_t count = lg_read_little_endian(bytes + values - 2, 2);
        if (!decode_sample_type(bytes[values - 3], &type))
            break;
        bytes[values - 3] = '\0';
        const char *name = (const char *)bytes + offset + 2;
        if (is_bytes && count && values + count <= list.length &&
            lg_role_equals(lg_infer_role(name), "key"))
            return lg_file_add_entry(file, name,
                                     (lg_entry){.layout = lg_matrix_of(NULL, LG_U8, 1, count),
                                                .byte_source = file->byte_source,
                                                .offset = list.offset + values},
                                     error);
        offset = values + count * lg_get_type_size(type);
    }
    return LG_OK;
}

/* Unnamed data are by custom input, output and key; the checks see whether they encrypt. */
static lg_status add_metadata(lg_file *file, const field *fields, lg_entry data, lg_error *error) {
    static const char *const NAMES[] = {"INPUT", "OUTPUT", "KEY"};
    size_t block =
        file->reader_context->params.block_size ? file->reader_context->params.block_size : 16;
    size_t before = file->count, bytes = data.layout.columns;
    LG_TRY(add_parameters(file, fields[DEFINITIONS], data, error));
    for (size_t i = 0, named = file->count - before; i < 3 && !named; i++)
        LG_TRY(add_data_field(file, NAMES[i], data, LG_U8, fields[OFFSETS + i].number,
                              fields[LENGTHS + i].number, error));
    for (size_t i = 0, named = file->count - before; i < 3 && !named && bytes % block == 0; i++)
        LG_TRY(add_data_field(file, NAMES[i], data, LG_U8, block * i,
                              bytes <= 3 * block ? block : 0, error));
    return add_data_field(file, "data", data, LG_U8, 0, bytes, error);
}

static lg_status read_axis(lg_file *file, const char *axis, field label, field scale,
                           lg_error *error) {
    char text[64] = "";
    LG_TRY(lg_byte_source_copy(file->byte_source, label.offset, lg_min(label.length, 63), text,
                               error));
    double factor =
        lg_matrix_get_value(lg_matrix_of(&(uint32_t){scale.number}, LG_F32, 1, 1), 0, 0);
    if (label.length || scale.length)
        lg_file_set_axis(file, axis, text, scale.length ? factor : 1, 0);
    return LG_OK;
}

static lg_status open_trs(lg_file *file, lg_error *error) {
    field fields[256] = {0};
    uint64_t start = 0, size = file->byte_source->size;
    LG_TRY(read_fields(file, fields, &start, error));
    lg_type type = LG_I8;
    size_t shape[2] = {fields[TRACES].number, fields[SAMPLES].number};
    if (!shape[1] || !decode_sample_type(fields[CODING].number, &type))
        return lg_fail(error, LG_BAD_INPUT, "%s: the TRS header gives %zu samples of coding 0x%02X",
                       file->name, shape[1], (unsigned)fields[CODING].number);
    size_t title = fields[TITLE_BYTES].number & 0xFF, bytes = fields[DATA_BYTES].number & 0xFFFF;
    size_t record = title + bytes + shape[1] * lg_get_type_size(type);
    if (size != LG_UNKNOWN && (size - start) / record > shape[0]) {
        lg_reader_add_warning(file->reader_context,
                              "%s: the header says %zu traces but the file holds %zu, as after an "
                              "interrupted capture; all are read, and --first N reads fewer",
                              file->name, shape[0], (size_t)(size - start) / record);
        shape[0] = (size - start) / record;
    }
    lg_entry traces = {.byte_source = file->byte_source, .offset = start + title + bytes};
    traces.layout.swapped = __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__;
    lg_entry_set_shape(&traces, type, shape, 2, false);
    traces.layout.row_stride = (ptrdiff_t)record;
    LG_TRY(lg_file_add_entry(file, "traces", traces, error));
    lg_entry data = traces;
    data.offset = start + title;
    data.layout.columns = bytes;
    LG_TRY(read_axis(file, "x", fields[X_LABEL], fields[X_SCALE], error));
    LG_TRY(read_axis(file, "y", fields[Y_LABEL], fields[Y_SCALE], error));
    LG_TRY(add_metadata(file, fields, data, error));
    return add_set_key(file, fields[SET_PARAMETERS], error);
}

/* There is no magic number, but text has no tag followed by a length of at most 4. */
static bool recognise_format(const lg_file *file, const char *head) {
    return lg_file_has_suffix(file->name, ".trs") ||
           (head[0] >= TRACES && head[0] <= DEFINITIONS && head[1] >= 1 && head[1] <= 4);
}

const lg_reader lg_trs_reader = {"TRS", recognise_format, open_trs};
