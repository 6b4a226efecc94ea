/* Reading a result for display. It may come from a file that someone edited, so whatever is
 * missing or of the wrong kind reads as empty. */
#pragma once

#include "result/result.h"

enum { LG_MAX_VIEWS = 6 };

/* A result, or one of the results nested in it. */
typedef struct {
    const lg_result *result;
    json_t *json;
    const char *part;  /* NULL for the whole result */
    const char *label; /* its name in a comparison; NULL when it stands alone */
    size_t index;      /* its index in the comparison */
    bool (*is_flag_option)(const char *command, const char *name); /* for the repeat command */
} lg_view;

typedef struct {
    lg_view at[LG_MAX_VIEWS];
    size_t count;
} lg_views;

/* An array with its last dimension as columns. All zero when there is no such array. */
typedef struct {
    const double *values;
    size_t rows, columns;
} lg_grid;

lg_views lg_get_result_views(const lg_result *result);

/* The output of `command` in each of `full`: the result itself or its part of that name. */
lg_views lg_views_select_command(const lg_views *full, const char *command);

lg_grid lg_view_get_grid(const lg_view *view, const char *name);

static inline lg_grid lg_grid_get_row(lg_grid grid, size_t row) {
    return row < grid.rows ? (lg_grid){grid.values + row * grid.columns, 1, grid.columns}
                           : (lg_grid){0};
}

/* Paths as for lg_result_get_member. What is missing reads as NULL, NaN or "". */
json_t *lg_json_get_member(const json_t *json, const char *path);
double lg_json_get_number(const json_t *json, const char *path);
const char *lg_json_get_text(const json_t *json, const char *path);
bool lg_json_has_text(const json_t *json, const char *path, const char *text);
