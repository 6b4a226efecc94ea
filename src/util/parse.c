#include "util/parse.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LIST_LENGTH = 1 << 20 };

/* At most 15 digits, divided by a power of ten that is exact too, round correctly. */
static bool parse_short_decimal(const char *text, char **end, double *value) {
    static const double POWERS[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    const char *next = text + (*text == '-'), *point = NULL;
    uint64_t digits = 0;
    size_t digit_count = 0;
    for (; digit_count < LG_COUNT(POWERS); next++) {
        if (*next >= '0' && *next <= '9')
            digits = 10 * digits + (uint64_t)(*next - '0'), digit_count++;
        else if (*next == '.' && !point)
            point = next;
        else
            break;
    }
    if (!digit_count || digit_count == LG_COUNT(POWERS) || (*next | ' ') == 'e' ||
        (*next | ' ') == 'x')
        return false;
    *value = (*text == '-' ? -1.0 : 1.0) * ((double)digits / POWERS[point ? next - point - 1 : 0]);
    if (end)
        *end = (char *)next;
    return true;
}

double lg_parse_double(const char *text, char **end) {
    double value = 0;
    if (parse_short_decimal(text, end, &value))
        return value;
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* built in: allocates nothing */
    value = strtod_l(text, end, c_locale);
    freelocale(c_locale);
    return value;
}

bool lg_parse_number(const char *text, double *value) {
    char *end = NULL;
    *value = lg_parse_double(text, &end);
    if (end != text && *end == '^') {
        text = end + 1;
        *value = pow(*value, lg_parse_double(text, &end));
    }
    return end != text && end[strspn(end, " ")] == '\0' && isfinite(*value);
}

bool lg_parse_count(const char *text, uint64_t *value) {
    if (*text && text[strspn(text, "0123456789")] == '\0') { /* a seed may exceed 2^53 */
        errno = 0;
        *value = strtoull(text, NULL, 10);
        return errno == 0;
    }
    double number = 0;
    if (!lg_parse_number(text, &number) || number < 0 || number >= 0x1p64 ||
        number != floor(number))
        return false;
    *value = (uint64_t)number;
    return true;
}

/* Counts the values, and stores them if `values` is given. Returns 0 for a malformed list. */
static size_t expand_list(const char *text, uint64_t max_value, uint64_t *values) {
    LG_OWNED char *copy = lg_format_string("%s", text);
    size_t count = 0;
    char *rest = copy;
    while (rest) {
        char *last_text = strsep(&rest, ",");
        const char *first_text = strsep(&last_text, "-");
        uint64_t first = 0, last = 0;
        if (!lg_parse_count(first_text, &first) ||
            !lg_parse_count(last_text ? last_text : first_text, &last) || first > last ||
            last > max_value || last - first >= MAX_LIST_LENGTH - count)
            return 0;
        for (uint64_t step = 0; step <= last - first; step++, count++)
            if (values)
                values[count] = first + step;
    }
    return count;
}

lg_status lg_parse_list(const char *option, const char *text, uint64_t max_value, uint64_t **values,
                        size_t *count, lg_error *error) {
    *count = expand_list(text, max_value, NULL);
    if (*count == 0)
        return lg_fail(error, LG_BAD_USAGE,
                       "--%s %.200s: expected a list such as 1,3-5, of at most %d whole numbers "
                       "up to %llu",
                       option, text, MAX_LIST_LENGTH, (unsigned long long)max_value);
    LG_TRY(LG_NEW(*values, *count, error));
    expand_list(text, max_value, *values);
    return LG_OK;
}

size_t lg_parse_hex(const char *text, uint8_t *bytes, size_t capacity) {
    size_t count = 0;
    while (*(text += strspn(text, " \t:,"))) {
        if (text[0] == '0' && tolower((unsigned char)text[1]) == 'x')
            text += 2;
        if (count == capacity || !isxdigit((unsigned char)text[0]) ||
            !isxdigit((unsigned char)text[1]))
            return 0;
        bytes[count++] = (uint8_t)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
        text += 2;
    }
    return count;
}

void lg_format_hex(const uint8_t *bytes, size_t count, char *text) {
    *text = '\0';
    for (size_t i = 0; i < count; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}
