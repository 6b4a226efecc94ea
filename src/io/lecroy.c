/* LeCroy waveforms (template 2.3). The segments of a sequence are the traces. Samples stay the
 * digitiser's codes; volts are scale * code + offset. */
#include <string.h>

#include "io/file.h"

/* Offsets in the WAVEDESC block. */
enum { WORD_SAMPLES = 32, LOW_FIRST = 34, BLOCK_LENGTHS = 36, ARRAY_BYTES = 60, POINTS = 116 };
enum { SEGMENTS = 144, GAIN = 156, OFFSET = 160, INTERVAL = 176, START = 180, Y_UNIT = 196 };
enum { FIRST_VALID_POINT = 124, LAST_VALID_POINT = 128, NOMINAL_SEGMENTS = 174 };
enum { DESCRIPTOR_BYTES = 346, MAX_PREFIX_LENGTH = 64 };

static const char *find_descriptor(const char *head) {
    return memmem(head, MAX_PREFIX_LENGTH, "WAVEDESC", 8);
}

static bool recognise_format(const lg_file *file, const char *head) {
    (void)file;
    return find_descriptor(head);
}

static bool is_swapped(const char *block) {
    return (block[LOW_FIRST] != 0) != (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
}

static double read_field(const char *block, size_t offset, lg_type type) {
    return lg_matrix_get_value((lg_matrix){block + offset, type, .swapped = is_swapped(block)}, 0,
                               0);
}

static lg_status open_lecroy(lg_file *file, lg_error *error) {
    char head[MAX_PREFIX_LENGTH], block[DESCRIPTOR_BYTES];
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, sizeof head, head, error));
    lg_entry entry = {.byte_source = file->byte_source,
                      .offset = (uint64_t)(find_descriptor(head) - head)};
    LG_TRY(lg_byte_source_copy(file->byte_source, entry.offset, sizeof block, block, error));
    for (size_t at = BLOCK_LENGTHS; at < ARRAY_BYTES; at += 4)
        entry.offset += (uint64_t)read_field(block, at, LG_U32);
    size_t points = (size_t)read_field(block, POINTS, LG_U32);
    size_t segments = lg_max(1, (size_t)read_field(block, SEGMENTS, LG_U32));
    /* An aborted sequence has the array of all the segments that were set up. */
    size_t nominal_count = (size_t)read_field(block, NOMINAL_SEGMENTS, LG_U16);
    size_t first = (size_t)read_field(block, FIRST_VALID_POINT, LG_U32);
    size_t end = (size_t)read_field(block, LAST_VALID_POINT, LG_U32) + 1;
    if (end > 1 && end < points && segments > 1 && nominal_count >= segments &&
        points % nominal_count == 0 && end >= points / nominal_count) {
        size_t length = points / nominal_count;
        segments = lg_min(segments, end / length);
        points = segments * length;
        lg_reader_add_warning(file->reader_context,
                              "%s: the sequence ended after %zu of %zu segments", file->name,
                              segments, nominal_count);
    } else if (segments == 1 && end > 1 && first < end && end <= points) {
        entry.offset += first * (read_field(block, WORD_SAMPLES, LG_U16) ? 2 : 1);
        points = end - first;
    }
    if (points == 0 || points % segments)
        return lg_fail(error, LG_BAD_INPUT, "%s: %zu samples do not make %zu equal segments",
                       file->name, points, segments);
    lg_type type = read_field(block, WORD_SAMPLES, LG_U16) ? LG_I16 : LG_I8;
    entry.layout.swapped = type == LG_I16 && is_swapped(block);
    lg_entry_set_shape(&entry, type, (size_t[]){segments, points / segments}, 2, false);
    block[Y_UNIT + 47] = '\0';
    lg_file_set_axis(file, "x", "s", read_field(block, INTERVAL, LG_F32),
                     read_field(block, START, LG_F64));
    lg_file_set_axis(file, "y", block + Y_UNIT, read_field(block, GAIN, LG_F32),
                     -read_field(block, OFFSET, LG_F32));
    return lg_file_add_entry(file, "traces", entry, error);
}

const lg_reader lg_lecroy_reader = {"LeCroy", recognise_format, open_lecroy};
