/* Bare samples, as --raw TYPE:SAMPLES describes them. Metadata may be bare bytes too. */
#include <string.h>

#include "io/file.h"
#include "util/parse.h"

static bool recognise_format(const lg_file *file, const char *head) {
    (void)head;
    if (!file->reader_context->params.raw)
        return false;
    return lg_role_equals(file->purpose, "traces") || lg_file_has_suffix(file->name, ".bin") ||
           lg_file_has_suffix(file->name, ".raw");
}

lg_status lg_parse_raw_layout(const char *text, lg_matrix *layout, lg_error *error) {
    for (lg_type type = LG_I8; type <= LG_F64; type++) {
        size_t length = strlen(lg_get_type_name(type));
        if (strncmp(text, lg_get_type_name(type), length) != 0)
            continue;
        bool big = strncmp(text + length, "be", 2) == 0;
        const char *rest = text + length + (big ? 2 : 0);
        uint64_t samples = 0;
        if (*rest != ':' || !lg_parse_count(rest + 1, &samples) || !samples ||
            samples > LG_MAX_COLUMNS)
            break;
        *layout = lg_matrix_of(NULL, type, 0, samples);
        layout->swapped = big == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
        return LG_OK;
    }
    return lg_fail(error, LG_BAD_USAGE,
                   "--raw %.200s: expected a type and the samples of a trace, such as int16:5000, "
                   "float32:1000 or, for big-endian, uint16be:5000",
                   text);
}

static lg_status open_raw(lg_file *file, lg_error *error) {
    lg_entry entry = {.byte_source = file->byte_source};
    entry.layout = lg_matrix_of(NULL, LG_U8, 0, lg_role_is_bytes(file->purpose) ? 16 : 1);
    if (lg_role_equals(file->purpose, "traces"))
        LG_TRY(lg_parse_raw_layout(file->reader_context->params.raw, &entry.layout, error));
    size_t size = file->byte_source->size;
    entry.layout.rows =
        size == LG_UNKNOWN ? LG_UNKNOWN : lg_ceil_div(size, (size_t)entry.layout.row_stride);
    return lg_file_add_entry(file, "", entry, error);
}

const lg_reader lg_raw_reader = {"raw", recognise_format, open_raw};
