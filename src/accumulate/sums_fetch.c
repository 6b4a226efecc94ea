/* Adding traces that are still in their file. A task reads a view and adds it while it is in the
 * core's cache, so the samples cross main memory once and no thread waits for another.
 *
 * Each of the file's tiles is cut into panels from its own left edge. Where these are not the
 * state's panels, a task stages its sums and moves the sums at its end, which costs less than
 * moving the samples. */
#include <string.h>

#include "accumulate/sums_update.h"

enum { STRIP_STATE_BYTES = 256 << 10 };
_Static_assert((size_t)LG_LAZY_COLUMN_STEP % LG_PANEL == 0, "a piece ends at a panel's edge");

static bool needs_staging(const lg_sums_update_args *args) {
    return args->lazy_matrix->grid.across > 1;
}

static size_t count_panels_per_tile(const lg_lazy_matrix *lazy_matrix) {
    return lg_ceil_div(lg_min(lazy_matrix->grid.width, lazy_matrix->shape.columns), LG_PANEL);
}

static size_t count_file_panels(const lg_lazy_matrix *lazy_matrix) {
    return lazy_matrix->grid.across * count_panels_per_tile(lazy_matrix);
}

/* A window of columns may leave the first and the last tile with some empty panels. */
static lg_span get_panel_columns(const lg_lazy_matrix *lazy_matrix, size_t panel) {
    size_t per_tile = count_panels_per_tile(lazy_matrix);
    lg_span tile = lg_lazy_matrix_get_tile_columns(lazy_matrix, panel / per_tile);
    size_t inside = lg_min(panel % per_tile * LG_PANEL, tile.count);
    return (lg_span){tile.first + inside, lg_min(LG_PANEL, tile.count - inside)};
}

/* Of `columns`, those that lie in the same panel of the state as the first. */
static size_t count_head_columns(lg_span columns) {
    return lg_min(columns.count, LG_PANEL - columns.first % LG_PANEL);
}

static void load_staged_sums(const lg_sums *sums, const lg_sums *staged, size_t replica,
                             size_t panel, lg_span columns) {
    size_t stride = lg_sums_get_pivot_stride(sums->layout), head = count_head_columns(columns);
    memset(lg_sums_get_cell(staged, replica, panel, 0), 0,
           lg_sums_get_panel_stride(sums->layout) * sizeof(lg_sum));
    for (size_t at = 0; !sums->exact && head && at < stride; at += LG_PANEL) {
        const double *from = lg_sums_get_pivots(sums, columns.first / LG_PANEL, 0) + at;
        double *to = lg_sums_get_pivots(staged, panel, 0) + at;
        memcpy(to, from + columns.first % LG_PANEL, head * sizeof *to);
        if (head < columns.count)
            memcpy(to + head, from + stride, (columns.count - head) * sizeof *to);
    }
}

static void store_staged_sums(const lg_sums_update_args *args, const lg_sums *staged,
                              size_t replica, size_t panel, lg_span columns) {
    const lg_sums *sums = args->sums;
    size_t stride = lg_sums_get_panel_stride(sums->layout), head = count_head_columns(columns);
    for (size_t at = 0; head && at < stride; at += LG_PANEL) {
        const lg_sum *from = lg_sums_get_cell(staged, replica, panel, 0) + at;
        lg_sum *to = lg_sums_get_cell(sums, replica, columns.first / LG_PANEL, 0) + at;
        args->kernels->merge_sums(to + columns.first % LG_PANEL, from, head, sums->exact);
        if (head < columns.count)
            args->kernels->merge_sums(to + stride, from + head, columns.count - head, sums->exact);
    }
}

/* What the kernels cannot read in place is converted, a panel at a time. */
static lg_matrix get_readable_part(lg_matrix view, void *scratch) {
    lg_type type = lg_get_packed_type(view.type);
    if (type == view.type && !view.swapped)
        return view;
    view.columns = lg_min(view.columns, LG_PANEL);
    lg_copy_packed(view, scratch, LG_PANEL);
    return lg_matrix_slice_columns(lg_matrix_of(scratch, type, view.rows, LG_PANEL),
                                   (lg_span){0, view.columns});
}

/* Adds the file's `panels` to those of `to` from its first on. */
static void add_panels(const lg_sums_update_args *to, const lg_tile *tile, lg_span panels) {
    lg_span rows = {to->lazy_matrix->taken + tile->rows.first, tile->rows.count};
    lg_span last = get_panel_columns(to->lazy_matrix, panels.first + panels.count - 1);
    size_t end = last.first + last.count;
    for (size_t panel = 0; panel < panels.count;) {
        lg_span next = get_panel_columns(to->lazy_matrix, panels.first + panel);
        if (next.count == 0) {
            panel++;
            continue;
        }
        lg_span left = {next.first, end - next.first};
        lg_matrix view = get_readable_part(
            lg_lazy_matrix_fetch(to->lazy_matrix, rows, left, tile->worker), tile->scratch);
        lg_sum_tile samples = {
            .samples = view.data,
            .first_row = tile->rows.first,
            .row_stride = view.row_stride,
            .type = view.type,
            .panels = lg_ceil_div(view.columns, LG_PANEL),
            .placement = LG_FETCHED,
            .unit = 1,
        };
        lg_sums_add_variables(to, tile, panel * LG_PANEL, &samples);
        panel += samples.panels;
    }
}

/* The scratch holds a panel of converted samples, then the staged sums, then their pivots. */
static void add_fetched(void *shared, const lg_tile *tile) {
    const lg_sums_update_args *args = shared;
    lg_span panels =
        lg_get_chunk_span(count_file_panels(args->lazy_matrix), args->strip_panels, tile->strip);
    if (!needs_staging(args)) {
        add_panels(args, tile, panels);
        return;
    }
    lg_sums staged = *args->sums;
    double *capacity_bytes =
        (double *)tile->scratch + lg_lazy_matrix_get_fetch_rows(args->lazy_matrix) * LG_PANEL;
    staged.tiler.replicas[tile->replica] = capacity_bytes;
    staged.pivots = capacity_bytes + panels.count * lg_sums_get_panel_stride(staged.layout);
    for (size_t i = 0; tile->is_first && i < panels.count; i++)
        load_staged_sums(args->sums, &staged, tile->replica, i,
                         get_panel_columns(args->lazy_matrix, panels.first + i));
    add_panels(&(lg_sums_update_args){&staged, args->kernels, .lazy_matrix = args->lazy_matrix},
               tile, panels);
    for (size_t i = 0; tile->is_last && i < panels.count; i++)
        store_staged_sums(args, &staged, tile->replica, i,
                          get_panel_columns(args->lazy_matrix, panels.first + i));
}

/* Strips are even, and hold whole tiles where they can, so that no tile is read twice. */
static size_t choose_strip_panels(const lg_lazy_matrix *lazy_matrix, size_t panel_bytes) {
    size_t max_count = lg_max(1, STRIP_STATE_BYTES / panel_bytes),
           per_tile = count_panels_per_tile(lazy_matrix);
    size_t unit = per_tile <= 2 * max_count ? per_tile : 1,
           units = count_file_panels(lazy_matrix) / unit;
    return lg_ceil_div(units, lg_ceil_div(units, lg_max(1, max_count / unit))) * unit;
}

lg_tiling lg_sums_plan_fetching(lg_sums_update_args *args) {
    const lg_sums_layout layout = args->sums->layout;
    size_t panels = count_file_panels(args->lazy_matrix),
           band = lg_lazy_matrix_get_fetch_rows(args->lazy_matrix);
    size_t panel_bytes = lg_sums_get_panel_stride(layout) * sizeof(lg_sum);
    args->strip_panels =
        needs_staging(args) ? choose_strip_panels(args->lazy_matrix, panel_bytes) : panels;
    size_t staged_columns = needs_staging(args) ? args->strip_panels * LG_PANEL : 0;
    return (lg_tiling){
        .block_rows = band,
        .strips = lg_ceil_div(panels, args->strip_panels),
        .scratch_bytes =
            band * LG_PANEL * sizeof(double) + staged_columns * lg_sums_get_column_bytes(layout),
        .cost_per_row = panels * LG_PANEL * layout.variables * layout.powers,
        .state_bytes = args->sums->panels * panel_bytes,
        .add = add_fetched,
    };
}
