#include "io/name_metadata.h"

#include <ctype.h>
#include <string.h>

#include "util/parse.h"

enum { MIN_VALUE_SIZE = 8 };

static const struct {
    const char *role, *tags[5];
} FIELDS[LG_NAME_FIELD_COUNT] = {
    {"plaintext", {"m=", "p=", "pt=", "plaintext="}},
    {"ciphertext", {"c=", "ct=", "ciphertext="}},
    {"key", {"k=", "key="}},
};

/* Returns the size of the value after `tag`, or 0. Both are delimited by punctuation. */
static size_t parse_tagged_value(const char *name, const char *tag, uint8_t *value) {
    for (const char *match = name; (match = strcasestr(match, tag)); match++) {
        const char *digits = match + strlen(tag);
        size_t length = strspn(digits, "0123456789abcdefABCDEF");
        if ((match > name && isalnum((unsigned char)match[-1])) ||
            isalnum((unsigned char)digits[length]) || length % 2 || length < 2 * MIN_VALUE_SIZE ||
            length > 2 * LG_MAX_NAME_VALUE_SIZE)
            continue;
        char hex[2 * LG_MAX_NAME_VALUE_SIZE + 1] = "";
        memcpy(hex, digits, length);
        return lg_parse_hex(hex, value, LG_MAX_NAME_VALUE_SIZE);
    }
    return 0;
}

lg_status lg_add_name_metadata(const lg_entry *traces, const char *role, lg_segment_list *segments,
                               lg_error *error) {
    lg_file *file = traces->file;
    const char *slash = strrchr(file->name, '/');
    bool is_one_trace = traces->layout.rows == 1 || traces->layout.columns == 1;
    for (size_t i = 0; i < LG_COUNT(FIELDS); i++) {
        if (!lg_role_equals(role, FIELDS[i].role) || !(is_one_trace || lg_role_equals(role, "key")))
            continue;
        for (const char *const *tag = FIELDS[i].tags; *tag; tag++) {
            size_t size =
                parse_tagged_value(slash ? slash + 1 : file->name, *tag, file->name_values[i]);
            lg_entry entry = {file, "(file name)", FIELDS[i].role,
                              .layout = lg_matrix_of(file->name_values[i], LG_U8, 1, size)};
            if (size)
                return lg_segment_list_add(segments, entry, error);
        }
    }
    return LG_OK;
}
