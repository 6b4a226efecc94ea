#include "io/dialect.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "util/parse.h"

enum { MAX_NUMBER_LENGTH = 128 };
static const char DIGITS[] = "0123456789", MINUS_SIGN[] = "\xE2\x88\x92";

static bool has_unquoted(const char *text, char character) {
    for (const char *found = strchr(text, character); found; found = strchr(text, character)) {
        const char *quote = memchr(text, '"', (size_t)(found - text));
        if (!quote)
            return true;
        if (!(text = strchr(quote + 1, '"')))
            return true;
        text++;
    }
    return false;
}

char lg_find_separator(const char *text, char separator) {
    const char *candidate = ";\t,| ";
    while (candidate[1] && *candidate != separator && !has_unquoted(text, *candidate))
        candidate++;
    return *candidate;
}

static const char *skip_sign(const char *cell) {
    return cell + (strncmp(cell, MINUS_SIGN, 3) == 0 ? 3 : *cell == '-' || *cell == '+');
}

/* The length of a leading "1,234,567" with `mark` between the groups; 0 if there is none. */
static size_t measure_digit_groups(const char *digits, char mark) {
    size_t length = strspn(digits, DIGITS);
    if (length == 0 || length > 3 || *digits == '0' || digits[length] != mark)
        return 0;
    while (digits[length] == mark) {
        if (strspn(digits + length + 1, DIGITS) != 3)
            return 0;
        length += 4;
    }
    return length;
}

static bool parse_whole_text(const char *text, double *value) {
    char *end = NULL;
    *value = lg_parse_double(text, &end);
    return end != text && end[strspn(end, " ")] == '\0';
}

bool lg_parse_cell_number(const char *cell, const lg_text_dialect *dialect, double *value) {
    if (!dialect)
        return lg_parse_cell_number(cell, &(lg_text_dialect){0, '.', true}, value) ||
               lg_parse_cell_number(cell, &(lg_text_dialect){0, ',', true}, value);
    if (dialect->decimal_mark == '.' && parse_whole_text(cell, value))
        return true;
    char text[MAX_NUMBER_LENGTH], group_mark = dialect->decimal_mark == '.' ? ',' : '.';
    const char *digits = skip_sign(cell);
    size_t grouped_length =
        dialect->has_digit_groups ? measure_digit_groups(digits, group_mark) : 0;
    if (!grouped_length && (grouped_length = measure_digit_groups(digits, ' ')))
        group_mark = ' ';
    size_t length = 0;
    if (digits > cell && *cell != '+')
        text[length++] = '-';
    for (size_t i = 0; digits[i]; i++) {
        if (length == sizeof text - 1 ||
            (digits[i] == ',' && dialect->decimal_mark == '.' && i >= grouped_length))
            return false;
        if (digits[i] != group_mark || i >= grouped_length)
            text[length++] = digits[i] == ',' ? '.' : digits[i];
    }
    text[length] = '\0';
    return parse_whole_text(text, value);
}

bool lg_is_missing_value(const char *cell) {
    static const char *const MARKERS[] = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "null"};
    size_t length = strlen(cell);
    for (size_t i = 0; i < LG_COUNT(MARKERS); i++)
        if (strcasecmp(cell, MARKERS[i]) == 0)
            return true;
    return *cell == '#' && length <= 8 && (cell[length - 1] == '!' || cell[length - 1] == '?');
}

void lg_number_scan_add_cell(lg_number_scan *scan, const char *cell) {
    const char *digits = skip_sign(cell), *comma = strrchr(cell, ','), *point = strrchr(cell, '.');
    size_t grouped_length = measure_digit_groups(digits, ',');
    if (!isdigit((unsigned char)*digits) || !lg_parse_cell_number(cell, NULL, &(double){0}))
        return;
    if (!comma && !point) {
        scan->plain_count++;
        scan->short_plain_count += strlen(digits) < 3;
    } else if (grouped_length && !digits[grouped_length] && comma == strchr(cell, ',')) {
        scan->grouped_count++;
        scan->grouped_example = cell;
    } else if (comma && !grouped_length) {
        scan->decimal_comma_count++;
    } else if (comma || !measure_digit_groups(digits, '.')) {
        scan->decimal_point_count++;
        scan->grouped_count += comma != NULL;
    } else {
        scan->dotted_count++;
        scan->dotted_example = cell;
    }
}

void lg_number_scan_add_column(lg_number_scan *table, const lg_number_scan *column) {
    table->decimal_point_count += column->decimal_point_count;
    table->decimal_comma_count += column->decimal_comma_count;
    if (column->dotted_count && 2 * column->short_plain_count < column->plain_count) {
        table->dotted_count += column->dotted_count;
        table->dotted_example = column->dotted_example;
    }
    if (!column->grouped_count)
        return;
    table->grouped_count += column->grouped_count;
    table->grouped_example = column->grouped_example;
    table->plain_count += column->plain_count;
    table->short_plain_count += column->short_plain_count;
}

lg_status lg_dialect_choose_marks(lg_text_dialect *dialect, const lg_number_scan *scan,
                                  char requested_mark, const char *name, lg_error *error) {
    /* A fixed three decimals leave no plain integers; among thousands those are mostly over 99. */
    bool is_comma =
        scan->decimal_comma_count || (scan->grouped_count && !scan->decimal_point_count &&
                                      !scan->plain_count && dialect->separator != ',');
    if (!requested_mark && !is_comma && scan->grouped_count && !scan->decimal_point_count &&
        2 * scan->short_plain_count > scan->plain_count)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: \"%.40s\" may have a decimal comma or a thousands separator; pass "
                       "--decimal comma or --decimal point",
                       name, scan->grouped_example);
    if (!requested_mark && !is_comma && scan->dotted_count && !scan->decimal_point_count)
        return lg_fail(
            error, LG_BAD_INPUT,
            "%s: \"%.40s\", among integers of three digits, may have a decimal point or a "
            "thousands separator; pass --decimal point or --decimal comma",
            name, scan->dotted_example);
    dialect->decimal_mark = requested_mark ? requested_mark : is_comma ? ',' : '.';
    dialect->has_digit_groups =
        requested_mark || (is_comma ? !scan->decimal_point_count : scan->grouped_count > 0);
    return LG_OK;
}
