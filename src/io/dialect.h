/* How a text table spells its cells and numbers. */
#pragma once

#include "util/base.h"

typedef struct {
    char separator;        /* 0 until it is known: each line is then cut at its own */
    char decimal_mark;     /* '.' or ',' */
    bool has_digit_groups; /* the other of the two marks may separate thousands */
} lg_text_dialect;

/* The strongest of ; tab , | and space that `text` has outside quotes, but none weaker than
 * `separator`, unless that is 0. */
char lg_find_separator(const char *text, char separator);

/* Whether all of `cell` is a number in `dialect`. With `dialect` NULL, in any dialect. */
bool lg_parse_cell_number(const char *cell, const lg_text_dialect *dialect, double *value);

/* "", "n/a", "#REF!" and the like. */
bool lg_is_missing_value(const char *cell);

/* What the numbers of a table show of its marks. Starts zeroed. */
typedef struct {
    size_t decimal_point_count, decimal_comma_count; /* cells that can be read in one way only */
    size_t dotted_count;                             /* cells like 1.030 */
    size_t grouped_count;                            /* cells like 1,030 */
    size_t plain_count, short_plain_count;           /* integers without a mark; those under 100 */
    const char *grouped_example, *dotted_example;
} lg_number_scan;

void lg_number_scan_add_cell(lg_number_scan *scan, const char *cell);

/* Adds the scan of one column to that of the table. Integers count only beside marked cells. */
void lg_number_scan_add_column(lg_number_scan *table, const lg_number_scan *column);

/* Sets the marks of `dialect`; `requested_mark` is that of --decimal, or 0. `name` is the file's.
 */
lg_status lg_dialect_choose_marks(lg_text_dialect *dialect, const lg_number_scan *scan,
                                  char requested_mark, const char *name, lg_error *error);
