/* Where things are in an lg_sums, for the files that implement it. */
#pragma once

#include "accumulate/sums.h"

static inline bool lg_sums_are_pooled(const lg_sums *sums) {
    return sums->layout.powers == 1;
}

/* A cell is one class of one variable. */
static inline size_t lg_sums_count_cells(lg_sums_layout layout) {
    return layout.variables * layout.classes;
}

static inline size_t lg_sums_get_panel_stride(lg_sums_layout layout) {
    return (lg_sums_count_cells(layout) * layout.powers + (layout.powers == 1)) * LG_PANEL;
}

static inline size_t lg_sums_get_pivot_stride(lg_sums_layout layout) {
    return (layout.powers == 1 ? 1 : lg_sums_count_cells(layout)) * LG_PANEL;
}

/* The cell after the last holds the pooled squares. */
static inline lg_sum *lg_sums_get_cell(const lg_sums *sums, size_t replica, size_t panel,
                                       size_t cell) {
    return (lg_sum *)sums->tiler.replicas[replica] +
           panel * lg_sums_get_panel_stride(sums->layout) + cell * sums->layout.powers * LG_PANEL;
}

static inline double *lg_sums_get_pivots(const lg_sums *sums, size_t panel, size_t cell) {
    return sums->pivots + panel * lg_sums_get_pivot_stride(sums->layout) +
           (lg_sums_are_pooled(sums) ? 0 : cell * LG_PANEL);
}

/* These two change the form of the state, not what it says. */
lg_status lg_sums_convert_to_doubles(lg_sums *sums, lg_error *error);
lg_status lg_sums_grow(lg_sums *sums, size_t classes, lg_error *error);

/* Sums about an origin near the data, not yet centred: of one cell, or of all traces. */
void lg_sums_load_cell(const lg_sums *sums, size_t panel, size_t cell, lg_moments *moments);
void lg_sums_load_pooled(const lg_sums *sums, size_t panel, lg_moments *moments);

void lg_sums_add_replicas(lg_sums *sums);
void lg_sums_swap(lg_sums *one, lg_sums *other);
lg_status lg_sums_allocate(lg_sums *sums, lg_error *error);

bool lg_sums_can_buffer(const lg_sums *sums, lg_matrix traces);
lg_status lg_sums_buffer_traces(lg_sums *sums, lg_context *context, lg_matrix traces,
                                lg_labels labels, lg_error *error);
void lg_sums_sort_buffered(lg_sums *sums);
void lg_sums_release_buffered(lg_sums *sums);

/* Turns the buffered traces, if any, into sums. */
lg_status lg_sums_flush_buffered(lg_sums *sums, lg_context *context, lg_error *error);

/* Fills `out` with a variable's class sums; or, for the variable after the last, with the sum and
 * the squares of all traces. Returns whether they are exact; if not, they are about `pivots`. */
bool lg_sums_add_buffered(const lg_sums *sums, size_t panel, size_t variable, lg_sum *out,
                          double pivots[LG_PANEL]);
