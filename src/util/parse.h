/* Numbers, ranges and lists as users type them in options. Independent of the locale. */
#pragma once

#include "util/base.h"

/* The whole text as "0.05", "1e-5" or "2^-14". */
bool lg_parse_number(const char *text, double *value);

/* The same for a whole number: "010" is ten, and "1e6" and "2^40" count. */
bool lg_parse_count(const char *text, uint64_t *value);

/* "0,3-5" as 0, 3, 4, 5, in the order given, each at most `max_value`. Release `*values`. */
lg_status lg_parse_list(const char *option, const char *text, uint64_t max_value, uint64_t **values,
                        size_t *count, lg_error *error);

/* Hexadecimal bytes, with or without 0x, spaces, colons or commas. Returns how many there are,
 * or 0 if the text is not such or has more than `capacity`. */
size_t lg_parse_hex(const char *text, uint8_t *bytes, size_t capacity);

/* Writes 2 * count digits and a terminator. */
void lg_format_hex(const uint8_t *bytes, size_t count, char *text);

/* strtod with a decimal point, whatever locale the host program has set. */
double lg_parse_double(const char *text, char **end);
