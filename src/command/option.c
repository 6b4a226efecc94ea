#include "command/option.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "analysis/partition.h"
#include "leakgauge/capture.h"
#include "util/parse.h"

static int find_choice_index(const char *choices, const char *text) {
    for (int index = 0; *choices; index++) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncasecmp(choices, text, length) == 0)
            return index;
        choices += length + (choices[length] == '|');
    }
    return -1;
}

static bool parse_range(const char *text, lg_span *range) {
    LG_OWNED char *copy = lg_format_string("%s", text);
    char *end_text = copy;
    const char *first_text = strsep(&end_text, ":");
    uint64_t first = 0, end = SIZE_MAX;
    if (!end_text || (*first_text && !lg_parse_count(first_text, &first)) ||
        (*end_text && !lg_parse_count(end_text, &end)) || end <= first)
        return false;
    *range = (lg_span){first, end - first};
    return true;
}

static bool parse_window(const char *text, lg_sample_window *field) {
    lg_sample_window window = {0};
    size_t gap_count = 0;
    for (const char *next = NULL;; text = next + 1) {
        char part[64];
        lg_span range;
        next = strchr(text, ',');
        size_t length = next ? (size_t)(next - text) : strlen(text),
               end = window.range.first + window.range.count;
        snprintf(part, sizeof part, "%.*s", (int)lg_min(length, sizeof part), text);
        if (length >= sizeof part || !parse_range(part, &range) || range.first < end)
            return false;
        if (end && range.first > end) {
            if (gap_count == LG_MAX_WINDOW_GAPS)
                return false;
            window.gaps[gap_count++] = (lg_span){end, range.first - end};
        }
        window.range.first = end ? window.range.first : range.first;
        window.range.count = range.first + range.count - window.range.first;
        if (!next)
            break;
    }
    *field = window;
    return true;
}

static bool parse_size(const char *text, uint64_t *bytes) {
    char *unit = NULL;
    double number = lg_parse_double(text, &unit);
    int index =
        find_choice_index("|b|bytes|k|kb|kib|m|mb|mib|g|gb|gib|t|tb|tib", unit + strspn(unit, " "));
    int thousands = index / 3;
    number *= pow(index % 3 == 2 ? 1024 : 1000, thousands);
    if (index < 0 || !(number >= 1e6 && number < 0x1p62))
        return false;
    *bytes = (uint64_t)number;
    return true;
}

static lg_status report_invalid_value(const lg_option *option, const char *text,
                                      const char *expected, lg_error *error) {
    return lg_fail(error, LG_BAD_USAGE, "--%s %.200s: expected %s", option->name, text, expected);
}

static lg_status parse_integer(const lg_option *option, const char *text, uint64_t *field,
                               lg_error *error) {
    uint64_t value = 0;
    if (!lg_parse_count(text, &value) || (double)value < option->low ||
        (double)value > option->high)
        return lg_fail(error, LG_BAD_USAGE, "--%s %.200s: expected a whole number from %g to %g",
                       option->name, text, option->low, option->high);
    *field = value;
    return LG_OK;
}

static lg_status parse_number(const lg_option *option, const char *text, double *field,
                              lg_error *error) {
    double value = 0;
    if (!lg_parse_number(text, &value) || value <= option->low || value >= option->high)
        return lg_fail(error, LG_BAD_USAGE, "--%s %.200s: expected a number above %g and below %g",
                       option->name, text, option->low, option->high);
    *field = value;
    return LG_OK;
}

static lg_status parse_choice(const lg_option *option, const char *text, void *field,
                              lg_error *error) {
    const char *choices = option->kind == LG_FLAG ? "false|true" : option->value;
    int index = find_choice_index(choices, text);
    if (index < 0)
        return report_invalid_value(option, text, choices, error);
    if (option->kind == LG_FLAG)
        *(bool *)field = index;
    else
        memcpy(field, &index, sizeof index);
    return LG_OK;
}

static lg_status parse_byte_list(const char *text, lg_byte_selection *field, lg_error *error) {
    lg_byte_selection bytes = {0};
    LG_TRY(lg_select_bytes(text, LG_COUNT(bytes.index), &bytes, error));
    *field = bytes;
    return LG_OK;
}

static lg_status parse_byte_string(const lg_option *option, const char *text, lg_byte_string *field,
                                   lg_error *error) {
    lg_byte_string value = {0};
    if (!(value.size = lg_parse_hex(text, value.bytes, sizeof value.bytes)))
        return lg_fail(error, LG_BAD_USAGE, "--%s: expected up to %zu bytes in hexadecimal",
                       option->name, sizeof value.bytes);
    *field = value;
    return LG_OK;
}

lg_status lg_option_parse(const lg_option *option, const char *text, void *field, lg_error *error) {
    switch (option->kind) {
    case LG_FLAG:
    case LG_CHOICE:
        return parse_choice(option, text, field, error);
    case LG_INTEGER:
        return parse_integer(option, text, field, error);
    case LG_NUMBER:
        return parse_number(option, text, field, error);
    case LG_BYTE_LIST:
        return parse_byte_list(text, field, error);
    case LG_CIPHER:
        if (!lg_find_cipher(text))
            return report_invalid_value(option, text, option->value, error);
        *(const lg_cipher **)field = lg_find_cipher(text);
        return LG_OK;
    case LG_HEX:
        return parse_byte_string(option, text, field, error);
    case LG_ASSIGNMENTS:
        return *text != '=' && strchr(text, '=')
                   ? LG_OK
                   : report_invalid_value(option, text, "KEY=VALUE", error);
    case LG_RANGE:
        return parse_range(text, field)
                   ? LG_OK
                   : report_invalid_value(option, text, "A:B with A below B, for A to B - 1",
                                          error);
    case LG_WINDOW:
        return parse_window(text, field)
                   ? LG_OK
                   : report_invalid_value(option, text,
                                          "A:B with A below B, for A to B - 1, or up to 8 such "
                                          "ranges in ascending order",
                                          error);
    case LG_SIZE:
        return parse_size(text, field)
                   ? LG_OK
                   : report_invalid_value(option, text,
                                          "a size of at least 1MB, such as 256MB or 4GB", error);
    default:
        *(const char **)field = text;
        return LG_OK;
    }
}

static const size_t SIZES[] = {
    [LG_FLAG] = sizeof(bool),
    [LG_INTEGER] = sizeof(uint64_t),
    [LG_NUMBER] = sizeof(double),
    [LG_CHOICE] = sizeof(int),
    [LG_TEXT] = sizeof(char *),
    [LG_RANGE] = sizeof(lg_span),
    [LG_WINDOW] = sizeof(lg_sample_window),
    [LG_SIZE] = sizeof(uint64_t),
    [LG_BYTE_LIST] = sizeof(lg_byte_selection),
    [LG_HEX] = sizeof(lg_byte_string),
    [LG_CIPHER] = sizeof(lg_cipher *),
    [LG_SOURCE] = 0,
    [LG_SOURCES] = 0,
};

bool lg_option_compare_fields(const lg_option *option, const void *field, const void *other) {
    if (option->kind != LG_TEXT)
        return memcmp(field, other, SIZES[option->kind]) == 0;
    const char *text = *(const char *const *)field, *other_text = *(const char *const *)other;
    return text && other_text ? strcasecmp(text, other_text) == 0 : text == other_text;
}

void lg_option_clear(const lg_option *option, void *field) {
    memset(field, option->kind == LG_CHOICE ? 0xFF : 0, SIZES[option->kind]);
    if (option->kind == LG_NUMBER)
        *(double *)field = NAN;
}

bool lg_is_key_option(const char *name, const char *placeholder) {
    return placeholder && strstr(placeholder, "HEX") && strstr(name, "key");
}
