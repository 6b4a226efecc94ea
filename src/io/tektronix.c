/* Tektronix .wfm files of versions 1 to 3. The frames of a FastFrame set are the traces. Samples
 * stay the digitiser's codes; volts are scale * code + offset. */
#include "io/file.h"

enum {
    VALUE_SIZE = 15,
    CURVE_OFFSET = 16,
    EXTRA_FRAMES = 72,
    DATA_KIND = 122,
    SUMMARY_FRAME = 154
};
enum { VECTOR_KIND = 2, MAX_HEADER_SIZE = 838 };

/* Offsets within a dimension, and within the curve information. */
enum { AXIS_OFFSET = 8, AXIS_UNIT = 20, UNIT_SIZE = 20, AXIS_FORMAT = 72 };
enum { DATA_START = 4, DATA_END = 8, FRAME_SIZE = 12 };

static const struct {
    size_t y_axis, x_axis, curve_info;
} VERSIONS[] = {{166, 478, 800}, {168, 480, 802}, {168, 488, 818}};

static bool recognise_format(const lg_file *file, const char *head) {
    (void)file;
    return memcmp(head + 2, ":WFM#00", 7) == 0;
}

static bool is_swapped(const char *header) {
    return (*header == 0x0F) != (BYTE_ORDER == LITTLE_ENDIAN);
}

static double read_field(const char *header, size_t offset, lg_type type) {
    return lg_matrix_get_value((lg_matrix){header + offset, type, .swapped = is_swapped(header)}, 0,
                               0);
}

static size_t read_count(const char *header, size_t offset) {
    return (size_t)read_field(header, offset, LG_U32);
}

static void set_axis(lg_file *file, const char *axis, const char *header, size_t offset) {
    char unit[UNIT_SIZE + 1] = {0};
    memcpy(unit, header + offset + AXIS_UNIT, UNIT_SIZE);
    lg_file_set_axis(file, axis, unit, read_field(header, offset, LG_F64),
                     read_field(header, offset + AXIS_OFFSET, LG_F64));
}

static lg_status open_tektronix(lg_file *file, lg_error *error) {
    static const lg_type TYPES[] = {LG_I16, LG_I32, LG_U32, LG_U64, LG_F32, LG_F64, LG_U8, LG_I8};
    char header[MAX_HEADER_SIZE];
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, 10, header, error));
    size_t version = (size_t)header[9] - '1';
    if (version >= LG_COUNT(VERSIONS))
        return lg_fail(error, LG_BAD_INPUT, "%s is not a WFM file of version 1 to 3", file->name);
    size_t curve_info = VERSIONS[version].curve_info;
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, curve_info + 20, header, error));
    size_t format = read_count(header, VERSIONS[version].y_axis + AXIS_FORMAT);
    if (read_count(header, DATA_KIND) != VECTOR_KIND || format >= LG_COUNT(TYPES))
        return lg_fail(error, LG_BAD_INPUT, "%s holds no analogue waveform against time",
                       file->name);
    size_t start = read_count(header, curve_info + DATA_START),
           end = read_count(header, curve_info + DATA_END);
    size_t frame_size = read_count(header, curve_info + FRAME_SIZE),
           size = lg_get_type_size(TYPES[format]);
    if ((size_t)header[VALUE_SIZE] != size || start >= end || end > frame_size ||
        (end - start) % size)
        return lg_fail(error, LG_BAD_INPUT, "%s: the curve's offsets or sample size are damaged",
                       file->name);
    size_t frame_count = read_count(header, EXTRA_FRAMES) + 1;
    if (version > 0 && frame_count > 1 && read_field(header, SUMMARY_FRAME, LG_U16) != 0) {
        lg_reader_add_warning(file->reader_context,
                              "%s: the last frame is a summary of the others and is not used",
                              file->name);
        frame_count--;
    }
    lg_entry entry = {.byte_source = file->byte_source,
                      .offset = read_count(header, CURVE_OFFSET) + start};
    entry.layout.swapped = size > 1 && is_swapped(header);
    lg_entry_set_shape(&entry, TYPES[format], (size_t[]){frame_count, (end - start) / size}, 2,
                       false);
    entry.layout.row_stride = (ptrdiff_t)frame_size;
    set_axis(file, "x", header, VERSIONS[version].x_axis);
    set_axis(file, "y", header, VERSIONS[version].y_axis);
    return lg_file_add_entry(file, "traces", entry, error);
}

const lg_reader lg_tektronix_reader = {"Tektronix", recognise_format, open_tektronix};
