/* Keysight (Agilent) and Rigol .bin files. Each channel is an entry, and each of its segments a
 * trace. Samples are in the unit of the vertical axis. */
#include <ctype.h>

#include "io/file.h"

/* Offsets in a waveform header. */
enum { BUFFER_COUNT = 8, POINT_COUNT = 12, INTERVAL = 32, START = 40, X_UNIT = 48, Y_UNIT = 52 };
enum { LABEL = 112, LABEL_SIZE = 16, MIN_HEADER_SIZE = LABEL + LABEL_SIZE };
enum { NORMAL_BUFFER = 1, MAXIMUM_BUFFER, MINIMUM_BUFFER, LOGIC_BUFFER = 6 };

static bool recognise_format(const lg_file *file, const char *head) {
    (void)file;
    return (memcmp(head, "AG", 2) == 0 || memcmp(head, "RG", 2) == 0) &&
           isdigit((unsigned char)head[2]) && isdigit((unsigned char)head[3]) &&
           memchr(head, 0, 16);
}

static double read_double(const char *bytes) {
    return lg_matrix_get_value((lg_matrix){bytes, LG_F64, .swapped = BYTE_ORDER == BIG_ENDIAN}, 0,
                               0);
}

static void set_axes(lg_file *file, const char *header) {
    static const char *const UNITS[] = {"", "V", "s", "", "A", "dB", "Hz"};
    size_t x_unit = lg_read_little_endian(header + X_UNIT, 4);
    size_t y_unit = lg_read_little_endian(header + Y_UNIT, 4);
    lg_file_set_axis(file, "x", UNITS[x_unit < LG_COUNT(UNITS) ? x_unit : 0],
                     read_double(header + INTERVAL), read_double(header + START));
    lg_file_set_axis(file, "y", UNITS[y_unit < LG_COUNT(UNITS) ? y_unit : 0], 1, 0);
}

/* Evenly spaced segments of a channel extend its last entry. */
static lg_status add_segment(lg_file *file, const char *name, lg_entry entry, lg_error *error) {
    enum { MAX_CHANNELS = 32 };
    for (size_t i = file->count; i-- && file->count - i <= MAX_CHANNELS;) {
        lg_entry *last = &file->entries[i];
        if (strcmp(last->name, name) != 0)
            continue;
        size_t distance = entry.offset - last->offset;
        if (entry.error_message || last->error_message || last->layout.type != entry.layout.type ||
            last->layout.columns != entry.layout.columns ||
            (last->layout.rows > 1 &&
             distance != last->layout.rows * (size_t)last->layout.row_stride))
            break;
        last->layout.row_stride = (ptrdiff_t)(distance / last->layout.rows++);
        return LG_OK;
    }
    return lg_file_add_entry(file, name, entry, error);
}

/* A file has thousands of headers, so they are read through one descriptor. */
static lg_status read_header(lg_file *file, int descriptor, uint64_t offset, size_t size, void *out,
                             lg_error *error) {
    return lg_read_at_offset(descriptor, offset, size, out) == 0
               ? LG_OK
               : lg_byte_source_copy(file->byte_source, offset, size, out, error);
}

/* Version 3 has 8-byte sizes. Advances `*offset` past the buffer. */
static lg_status add_buffer(lg_file *file, int descriptor, const char *header, size_t size_width,
                            uint64_t *offset, lg_error *error) {
    char fields[16], name[LABEL_SIZE + 16];
    LG_TRY(read_header(file, descriptor, *offset, 8 + size_width, fields, error));
    size_t header_size = lg_read_little_endian(fields, 4),
           kind = lg_read_little_endian(fields + 4, 2);
    size_t value_size = lg_read_little_endian(fields + 6, 2);
    size_t size = lg_read_little_endian(fields + 8, size_width);
    size_t point_count = lg_read_little_endian(header + POINT_COUNT, 4);
    if (header_size < 8 + size_width || size > LG_MAX_ROWS || point_count * value_size > size)
        return lg_fail(error, LG_BAD_INPUT, "%s: the data header at offset %zu is damaged",
                       file->name, (size_t)*offset);
    lg_entry entry = {.byte_source = file->byte_source, .offset = *offset + header_size};
    *offset = entry.offset + size;
    bool is_logic = kind == LOGIC_BUFFER && value_size == 1;
    if (!is_logic && (kind < NORMAL_BUFFER || kind > MINIMUM_BUFFER || value_size != 4))
        entry.error_message = "is neither an analogue nor a logic waveform";
    entry.layout.swapped = !is_logic && BYTE_ORDER == BIG_ENDIAN;
    lg_entry_set_shape(&entry, is_logic ? LG_U8 : LG_F32, (size_t[]){1, point_count}, 2, false);
    snprintf(name, sizeof name, "%s%.*s%s", isalpha((unsigned char)header[LABEL]) ? "" : "CH",
             LABEL_SIZE, header + LABEL,
             kind == MAXIMUM_BUFFER   ? "_max"
             : kind == MINIMUM_BUFFER ? "_min"
                                      : "");
    return add_segment(file, name, entry, error);
}

static lg_status open_keysight(lg_file *file, lg_error *error) {
    char start[16], header[MIN_HEADER_SIZE];
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, sizeof start, start, error));
    size_t size_width = memcmp(start + 2, "03", 2) == 0 ? 8 : 4;
    size_t waveform_count = lg_read_little_endian(start + 4 + size_width, 4);
    uint64_t offset = 8 + size_width;
    LG_DESCRIPTOR descriptor = -1;
    if (!file->byte_source->is_spool)
        LG_TRY(lg_byte_source_open_descriptor(file->byte_source, &descriptor, error));
    for (size_t i = 0; i < waveform_count; i++) {
        LG_TRY(lg_reader_report_progress(file->reader_context, offset, file->byte_source->size,
                                         error));
        LG_TRY(read_header(file, descriptor, offset, sizeof header, header, error));
        if (lg_read_little_endian(header, 4) < sizeof header)
            return lg_fail(error, LG_BAD_INPUT, "%s: the header of waveform %zu is damaged",
                           file->name, i);
        if (i == 0)
            set_axes(file, header);
        offset += lg_read_little_endian(header, 4);
        for (size_t buffer = 0; buffer < lg_read_little_endian(header + BUFFER_COUNT, 4); buffer++)
            LG_TRY(add_buffer(file, descriptor, header, size_width, &offset, error));
    }
    return LG_OK;
}

const lg_reader lg_keysight_reader = {"Keysight", recognise_format, open_keysight};
