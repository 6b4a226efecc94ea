/* Adding traces to sums. */
#include "accumulate/sums_update.h"

#include "accumulate/quantization.h"

enum {
    TILE_BYTES = 512 << 10, /* half of a level-2 cache */
    STRIP_BYTES = 16 << 10, /* of a row read in place: long enough to stream */

    MAX_BLOCK_LENGTH = 8192,
    FEW_CLASSES = 16,
    MANY_CLASSES = 1024,

};

static lg_matrix slice_row_part(lg_matrix rows, size_t index, size_t count) {
    size_t first = index * rows.rows / count;
    return lg_matrix_slice_rows(rows, (lg_span){first, (index + 1) * rows.rows / count - first});
}

void lg_sums_add_variables(const lg_sums_update_args *args, const lg_tile *tile, size_t column,
                           lg_sum_tile *rows) {
    size_t panel = column / LG_PANEL, lane = column % LG_PANEL;
    lg_matrix upcoming = rows->upcoming;
    const lg_sums *sums = args->sums;
    lg_sums_layout layout = sums->layout;
    rows->classes = layout.classes;
    rows->powers = layout.powers;
    rows->panel_stride = lg_sums_get_panel_stride(layout);
    rows->pivot_stride = lg_sums_get_pivot_stride(layout);
    for (size_t variable = 0; variable < layout.variables; variable++) {
        size_t cell = variable * layout.classes;
        rows->upcoming = slice_row_part(upcoming, variable, layout.variables);
        rows->order = tile->order + variable * tile->order_stride;
        rows->starts = tile->starts + variable * tile->starts_stride;
        rows->sums = lg_sums_get_cell(sums, tile->replica, panel, cell) + lane;
        rows->pivots = sums->exact ? NULL : lg_sums_get_pivots(sums, panel, cell) + lane;
        rows->pooled =
            lg_sums_are_pooled(sums) && variable == 0
                ? lg_sums_get_cell(sums, tile->replica, panel, lg_sums_count_cells(layout)) + lane
                : NULL;
        args->kernels->add_tile(rows);
    }
}

/* The columns of a packed tile. */
static size_t get_packed_width(const lg_sums_update_args *args, lg_type type) {
    return lg_sums_are_pooled(args->sums) && type >= LG_F32 && !args->in_place
               ? LG_SLICE_BYTES / lg_get_type_size(type)
               : LG_PANEL;
}

static void add_packed(const lg_sums_update_args *args, const lg_tile *tile, size_t panel) {
    lg_matrix samples = lg_tile_get_panel(tile, panel),
              upcoming = lg_tile_get_next_panel(tile, panel);
    lg_sum_tile rows = {
        tile->scratch, tile->rows.first,       LG_PANEL * sizeof(int16_t), LG_I16,
        .panels = 1,   .placement = LG_PACKED, .upcoming = upcoming,       .unit = args->step};
    if (args->step && lg_tile_is_readable(tile, panel + 1))
        rows.bound = args->kernels->pack_steps(samples, args->step, tile->scratch);
    if (rows.bound) {
        lg_sums_add_variables(args, tile, panel * LG_PANEL, &rows);
        return;
    }
    rows.type = lg_get_packed_type(samples.type);
    size_t width = get_packed_width(args, rows.type), slices = lg_ceil_div(samples.columns, width);
    rows.row_stride = (ptrdiff_t)(width * lg_get_type_size(rows.type));
    rows.placement = width < LG_PANEL ? LG_SLICED : LG_PACKED;
    rows.unit = 1;
    for (size_t slice = 0; slice < slices; slice++) {
        lg_span columns = {panel * LG_PANEL + slice * width, width};
        rows.bound = lg_tile_pack(tile, columns, args->kernels);
        rows.upcoming = slice_row_part(upcoming, slice, slices);
        lg_sums_add_variables(args, tile, columns.first, &rows);
    }
}

static void add_tile(void *shared, const lg_tile *tile) {
    const lg_sums_update_args *args = shared;
    lg_span panels = lg_get_chunk_span(args->sums->panels, args->strip_panels, tile->strip);
    size_t end = panels.first + panels.count, unpacked = args->in_place ? end : panels.first;
    while (unpacked > panels.first && !lg_tile_is_readable(tile, unpacked))
        unpacked--;
    if (unpacked > panels.first) {
        lg_sum_tile rows = {
            .samples = lg_matrix_get_address(tile->traces, 0, panels.first * LG_PANEL),
            .row_stride = tile->traces.row_stride,
            .type = tile->traces.type,
            .panels = unpacked - panels.first,
            .placement = args->sums->panels > 1 ? LG_STREAMED : LG_SCATTERED,
            .unit = 1,
        };
        lg_sums_add_variables(args, tile, panels.first * LG_PANEL, &rows);
    }
    for (size_t panel = unpacked; panel < end; panel++)
        add_packed(args, tile, panel);
}

static void set_pivots(const lg_sums_update_args *args, size_t cell, lg_matrix traces, size_t row) {
    for (size_t column = 0, count = 0; column < traces.columns; column += count) {
        lg_span left = {column, traces.columns - column};
        lg_matrix view =
            args->lazy_matrix
                ? lg_lazy_matrix_fetch(args->lazy_matrix,
                                       (lg_span){args->lazy_matrix->taken + row, 1}, left, 0)
                : lg_matrix_slice_columns(lg_matrix_slice_rows(traces, (lg_span){row, 1}), left);
        count = lg_min(view.columns, LG_PANEL - column % LG_PANEL);
        lg_matrix_convert_to_doubles(
            lg_matrix_slice_columns(view, (lg_span){0, count}),
            lg_sums_get_pivots(args->sums, column / LG_PANEL, cell) + column % LG_PANEL, LG_PANEL);
    }
}

/* A pivot that is one of the class's own traces bounds the cancellation in its moments. */
static lg_status choose_pivots(const lg_sums_update_args *args, lg_matrix traces, lg_labels labels,
                               lg_error *error) {
    const lg_sums *sums = args->sums;
    if (lg_sums_are_pooled(sums) || !labels.values) {
        if (sums->traces == 0)
            set_pivots(args, 0, traces, 0);
        return LG_OK;
    }
    size_t cells = lg_sums_count_cells(sums->layout), unseen = 0;
    for (size_t cell = 0; cell < cells; cell++)
        unseen += sums->counts[cell] == 0;
    LG_OWNED bool *seen = NULL;
    if (unseen)
        LG_TRY(LG_NEW(seen, cells, error));
    for (size_t row = 0; row < traces.rows && unseen; row++)
        for (size_t variable = 0; variable < labels.variables; variable++) {
            size_t cell =
                variable * labels.classes + labels.values[row * labels.variables + variable];
            if (sums->counts[cell] || seen[cell])
                continue;
            set_pivots(args, cell, traces, row);
            seen[cell] = true;
            unseen--;
        }
    return LG_OK;
}

/* With many classes, a block that fits the cache has about one row of each, and the time goes to
 * loading and storing sums. So the whole batch is one block, gathered class by class. */
static bool gathers_by_class(lg_sums_layout layout, lg_matrix traces) {
    return layout.classes >= MANY_CLASSES && traces.rows > 2 * LG_PANEL &&
           lg_matrix_has_contiguous_rows(traces) && traces.row_stride >= traces.column_stride &&
           lg_get_packed_type(traces.type) == traces.type;
}

static lg_tiling plan_gathering(lg_sums_update_args *args, lg_matrix traces, size_t threads) {
    const lg_sums_layout layout = args->sums->layout;
    size_t panels = lg_max(1, args->sums->panels),
           panel_bytes = LG_PANEL * lg_get_type_size(traces.type);
    size_t strips = lg_round_up(lg_ceil_div(panels * panel_bytes, STRIP_BYTES), threads);
    args->in_place = true;
    args->strip_panels = lg_ceil_div(panels, strips);
    /* The last LG_PANEL rows are a block of their own: only they need packing for a ragged panel.
     */
    return (lg_tiling){
        .block_rows = traces.rows - LG_PANEL,
        .strips = lg_ceil_div(panels, args->strip_panels),
        .finest_strips = LG_MAX_REPLICAS,
        .scratch_bytes = LG_PANEL * panel_bytes,
        .cost_per_row = panels * LG_PANEL * layout.variables * layout.powers,
        .state_bytes = panels * lg_sums_get_panel_stride(layout) * sizeof(lg_sum),
        .add = add_tile,
    };
}

static lg_tiling plan_tiling(lg_sums_update_args *args, lg_matrix traces, size_t threads) {
    if (gathers_by_class(args->sums->layout, traces))
        return plan_gathering(args, traces, threads);
    const lg_sums_layout layout = args->sums->layout;
    const lg_type type = lg_get_packed_type(traces.type);
    size_t panels = lg_max(1, args->sums->panels), panel_bytes = LG_PANEL * lg_get_type_size(type);
    size_t packed_bytes = get_packed_width(args, type) * lg_get_type_size(type);
    size_t block_rows = TILE_BYTES / packed_bytes, finest = panels, strips = panels;
    if (args->in_place) {
        finest = strips = lg_max(1, lg_ceil_div(panels * panel_bytes, STRIP_BYTES));
        block_rows = lg_max(block_rows / 2 / lg_ceil_div(panels, strips), 256 * layout.classes);
        if (layout.classes > FEW_CLASSES) /* a replica is dear, so strips must occupy the threads */
            finest = lg_max(strips, panels / 3);
        strips = lg_max(1, lg_min(finest, lg_round_up(strips, threads)));
    }
    block_rows = lg_min(block_rows, MAX_BLOCK_LENGTH);
    block_rows = lg_choose_block_rows(traces.rows, block_rows,
                                      args->in_place ? 128 * layout.classes : block_rows, finest);
    args->strip_panels = lg_ceil_div(panels, strips);
    return (lg_tiling){
        .block_rows = block_rows,
        .strips = lg_ceil_div(panels, args->strip_panels),
        .finest_strips = finest,
        .scratch_bytes = block_rows * packed_bytes,
        .cost_per_row = panels * LG_PANEL * layout.variables * layout.powers,
        .state_bytes = panels * lg_sums_get_panel_stride(layout) * sizeof(lg_sum),
        .add = add_tile,
    };
}

static lg_status add_traces(lg_sums *sums, lg_context *context, lg_matrix traces,
                            lg_lazy_matrix *lazy_matrix, lg_labels labels, lg_error *error) {
    if (traces.rows == 0)
        return LG_OK;
    LG_TRY(lg_sums_grow(sums, labels.classes, error));
    labels.classes = sums->layout.classes;
    labels.variables = sums->layout.variables;
    if (!lazy_matrix && lg_sums_can_buffer(sums, traces))
        return lg_sums_buffer_traces(sums, context, traces, labels, error);
    LG_TRY(lg_sums_flush_buffered(sums, context, error));
    if (!lg_type_is_short(traces.type))
        LG_TRY(lg_sums_convert_to_doubles(sums, error));
    lg_sums_update_args args = {sums, lg_sum_kernels_select(context), 1,
                                labels.variables == 1 && lg_matrix_has_contiguous_rows(traces) &&
                                    lg_get_packed_type(traces.type) == traces.type,
                                .lazy_matrix = lazy_matrix};
    if (!sums->exact)
        LG_TRY(choose_pivots(&args, traces, labels, error));
    if (labels.variables > 1 && lg_sums_are_pooled(sums) && traces.type >= LG_F32 &&
        lg_matrix_has_contiguous_rows(traces) && !lazy_matrix &&
        !gathers_by_class(sums->layout, traces))
        args.step = lg_estimate_quantization_step(traces);
    lg_tiling tiling = lazy_matrix
                           ? lg_sums_plan_fetching(&args)
                           : plan_tiling(&args, traces, lg_context_get_thread_count(context));
    tiling.is_exact = sums->exact;
    LG_TRY(
        lg_tiler_run(&sums->tiler, context, &tiling, &args, traces, labels, sums->counts, error));
    sums->traces += traces.rows;
    return LG_OK;
}

lg_status lg_sums_update(lg_sums *sums, lg_context *context, lg_matrix traces, lg_labels labels,
                         lg_error *error) {
    return add_traces(sums, context, traces, NULL, labels, error);
}

lg_status lg_sums_update_lazy(lg_sums *sums, lg_context *context, lg_lazy_matrix *lazy_matrix,
                              size_t rows, lg_labels labels, lg_error *error) {
    lg_matrix traces = lazy_matrix->shape;
    traces.rows = rows;
    LG_TRY(add_traces(sums, context, traces, lazy_matrix, labels, error));
    lazy_matrix->taken += rows;
    return lg_lazy_matrix_check_error(lazy_matrix, error);
}
