/* The role of each column of a text table, from its heading and its first cells. */
#pragma once

#include "io/file.h"
#include "io/text_rows.h"

/* The first roles are the values of lg_field. */
enum { LG_MASK_COLUMN = LG_FIELD_COUNT, LG_INDEX_COLUMN, LG_UNUSED_COLUMN, LG_COLUMN_ROLE_COUNT };

typedef struct {
    const char *heading; /* "" if it has none; it belongs to the scan */
    lg_cell_kind kind;
    size_t role;
    bool is_option_source; /* an option names it, so its words may be labels */
    size_t width;          /* the values that a cell gives */
    size_t offset;         /* of the first of them in a decoded row, which is sorted by role */
} lg_text_column;

typedef struct {
    lg_text_column *items;
    size_t count;
    size_t widths[LG_COLUMN_ROLE_COUNT];
} lg_text_columns;

/* Warns of each column that is left out, or gets a role that no heading gives. Release `items`. */
lg_status lg_assign_column_roles(const lg_file *file, const lg_text_scan *scan,
                                 bool has_character_blocks, lg_text_columns *columns,
                                 lg_error *error);

/* "Time", "time (s)" or "Second". */
bool lg_is_time_heading(const char *heading);

/* Those, and what scopes also write above their time axis, such as "X" or "t". */
bool lg_suggests_time_axis(const char *heading);
