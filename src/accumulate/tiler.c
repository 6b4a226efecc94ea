#include "accumulate/tiler.h"

#include <string.h>

#include "util/pages.h"

enum {
    MIN_THREADED_COST = 1 << 21, /* additions */
    MIN_HUGE_PAGE_BYTES = 1 << 27,
    REPLICA_BYTES = 64 << 20, /* all replicas of a state together */
    SORTED_TOGETHER = 2,
    ROWS_PER_SORT_TASK = 1 << 13,
};

typedef struct {
    const lg_tiling *tiling;
    lg_tiler *tiler;
    void *accumulator;
    lg_matrix traces;
    lg_labels labels;
    size_t blocks, part_count, replicas, blocks_per_sort;
    bool by_worker; /* else each share of the blocks has its own replica */
    size_t order_stride, scratch_stride, scratch_page;
    bool sorts_late; /* one strip: a block is sorted just before it is added, and stays in cache */
} tiler_args;

static uint32_t *get_order(const tiler_args *args, size_t variable) {
    return (uint32_t *)args->tiler->order.bytes + variable * args->order_stride;
}

static uint32_t *get_starts(const tiler_args *args, size_t block, size_t variable) {
    return (uint32_t *)args->tiler->starts.bytes +
           (block * args->labels.variables + variable) * (args->labels.classes + 2);
}

/* Two classes need no counters: one fills the order from the front, the other from the back. */
static void split_block(const uint16_t *labels, size_t stride, lg_span rows, uint32_t *order,
                        uint32_t *starts) {
    uint32_t front = starts[0], back = front + (uint32_t)rows.count - 1;
    starts[2] = back + 1;
    for (uint32_t row = (uint32_t)rows.first; row < rows.first + rows.count; row++) {
        uint32_t label = labels[row * stride];
        order[front] = order[back] = row;
        front += 1 - label;
        back -= label;
    }
    starts[1] = front;
}

/* A counting sort for `count` variables at once, whose labels share their cache lines. */
LG_INLINE void sort_variables(const tiler_args *args, size_t block, size_t variable, size_t offset,
                              size_t count) {
    lg_span rows = lg_get_chunk_span(args->traces.rows, args->tiling->block_rows, block);
    const size_t stride = args->labels.variables, classes = args->labels.classes,
                 end = rows.first + rows.count;
    const uint16_t *labels = args->labels.values + variable;
    uint32_t *order[SORTED_TOGETHER], *starts[SORTED_TOGETHER];
    for (size_t v = 0; v < count; v++) {
        order[v] = get_order(args, variable + v);
        starts[v] = get_starts(args, block, variable + v);
        starts[v][0] = starts[v][1] = (uint32_t)offset;
        memset(starts[v] + 2, 0, classes * sizeof **starts);
    }
    /* Counted two entries ahead, so that filling leaves each start where it belongs. */
    for (size_t row = rows.first; row < end; row++)
        for (size_t v = 0; v < count; v++)
            starts[v][labels[row * stride + v] + 2]++;
    for (size_t c = 2; c < classes + 2; c++)
        for (size_t v = 0; v < count; v++)
            starts[v][c] += starts[v][c - 1];
    for (size_t row = rows.first; row < end; row++)
        for (size_t v = 0; v < count; v++)
            order[v][starts[v][labels[row * stride + v] + 1]++] = (uint32_t)row;
}

static void sort_variable(const tiler_args *args, size_t block, size_t variable, size_t offset) {
    lg_span rows = lg_get_chunk_span(args->traces.rows, args->tiling->block_rows, block);
    uint32_t *order = get_order(args, variable), *starts = get_starts(args, block, variable);
    starts[0] = (uint32_t)offset;
    if (!args->labels.values) {
        for (size_t i = 0; i < rows.count; i++)
            order[offset + i] = (uint32_t)(rows.first + i);
        for (size_t c = 1; c <= args->labels.classes; c++)
            starts[c] = (uint32_t)(offset + rows.count);
    } else if (args->labels.classes == 2) {
        split_block(args->labels.values + variable, args->labels.variables, rows, order, starts);
    } else {
        sort_variables(args, block, variable, offset, 1);
    }
}

/* The block's rows go to each variable's order from `offset` on. */
static void sort_block(const tiler_args *args, size_t block, size_t offset) {
    size_t variable = 0;
    if (args->labels.values && args->labels.classes > 2)
        for (; variable + SORTED_TOGETHER <= args->labels.variables; variable += SORTED_TOGETHER)
            sort_variables(args, block, variable, offset, SORTED_TOGETHER);
    for (; variable < args->labels.variables; variable++)
        sort_variable(args, block, variable, offset);
}

static void sort_blocks(void *shared, size_t index, size_t worker) {
    (void)worker;
    const tiler_args *args = shared;
    lg_span blocks = lg_get_chunk_span(args->blocks, args->blocks_per_sort, index);
    for (size_t block = blocks.first; block < blocks.first + blocks.count; block++)
        sort_block(args, block, block * args->tiling->block_rows);
}

static void add_strip(void *shared, size_t index, size_t worker) {
    const tiler_args *args = shared;
    size_t part_index = index / args->tiling->strips;
    lg_tile tile = {
        .traces = args->traces,
        .strip = index % args->tiling->strips,
        .replica = args->by_worker ? worker : part_index,
        .worker = worker,
        .scratch = lg_align_to_page(args->tiler->scratch.bytes, args->scratch_page) +
                   worker * args->scratch_stride,
        .order = args->tiler->order.bytes,
        .order_stride = args->order_stride,
        .starts_stride = args->labels.classes + 2,
    };
    /* Just now, so that the cleared pages are still in cache. */
    if (tile.replica >= args->tiler->mapped) {
        size_t bytes = args->tiling->state_bytes / args->tiling->strips;
        lg_prefault_for_write((char *)args->tiler->replicas[tile.replica] + tile.strip * bytes,
                              bytes);
    }
    size_t first = part_index * args->blocks / args->part_count;
    size_t end = (part_index + 1) * args->blocks / args->part_count;
    for (size_t block = first; block < end; block++) {
        tile.is_first = block == first;
        tile.is_last = block + 1 == end;
        tile.rows = lg_get_chunk_span(args->traces.rows, args->tiling->block_rows, block);
        tile.starts = get_starts(args, block, 0);
        if (args->sorts_late)
            sort_block(args, block, worker * (args->tiling->block_rows + LG_ORDER_SLACK));
        args->tiling->add(args->accumulator, &tile);
    }
}

size_t lg_choose_block_rows(size_t rows, size_t longest, size_t shortest, size_t strips) {
    size_t for_threads = lg_min(LG_MAX_REPLICAS / strips, rows / shortest) / 2 * 2;
    return lg_max(1, lg_ceil_div(rows, lg_max(1, lg_max(lg_ceil_div(rows, longest), for_threads))));
}

static size_t choose_replica_count(const lg_tiling *tiling, size_t blocks, size_t cost) {
    size_t requested =
        lg_min(blocks, lg_ceil_div(LG_MAX_REPLICAS, lg_max(tiling->strips, tiling->finest_strips)));
    /* A replica must earn the cost of clearing it and of adding it to the others. */
    size_t max_useful = cost / lg_max(MIN_THREADED_COST / 2, 8 * tiling->state_bytes);
    size_t replicas = lg_min(lg_min(requested, max_useful), REPLICA_BYTES / tiling->state_bytes);
    return replicas > 1 ? replicas & ~(size_t)1 : 1;
}

static lg_status reserve_buffers(const tiler_args *args, size_t workers, lg_error *error) {
    lg_tiler *tiler = args->tiler;
    size_t variables = args->labels.variables;
    for (size_t replica = 1; replica < args->replicas; replica++)
        if (!tiler->replicas[replica] &&
            !(tiler->replicas[replica] = lg_alloc(args->tiling->state_bytes, 1, error)))
            return LG_NO_MEMORY;
    LG_TRY(lg_buffer_reserve(&tiler->order, variables * args->order_stride * 4, error));
    LG_TRY(lg_buffer_reserve(&tiler->starts,
                             args->blocks * variables * (args->labels.classes + 2) * 4, error));
    for (size_t variable = 1; variable <= variables; variable++)
        memset((uint32_t *)tiler->order.bytes + variable * args->order_stride - LG_ORDER_SLACK, 0,
               LG_ORDER_SLACK * sizeof(uint32_t));
    return lg_buffer_reserve(
        &tiler->scratch,
        lg_get_page_aligned_size(workers * args->scratch_stride, args->scratch_page), error);
}

lg_status lg_tiler_run(lg_tiler *tiler, lg_context *context, const lg_tiling *tiling,
                       void *accumulator, lg_matrix traces, lg_labels labels, uint64_t *counts,
                       lg_error *error) {
    tiler_args args = {tiling, tiler, accumulator, traces, labels};
    size_t cost = traces.rows * tiling->cost_per_row;
    bool threaded = cost >= MIN_THREADED_COST;
    args.blocks = lg_ceil_div(traces.rows, tiling->block_rows);
    args.part_count = choose_replica_count(tiling, args.blocks, cost);
    args.blocks_per_sort = lg_ceil_div(ROWS_PER_SORT_TASK, tiling->block_rows * labels.variables);
    size_t workers = threaded ? lg_context_get_thread_count(context) : 1;
    args.by_worker = tiling->is_exact && workers < args.part_count;
    args.replicas = args.by_worker ? workers : args.part_count;
    args.sorts_late = tiling->strips == 1 && args.blocks > workers;
    args.order_stride = args.sorts_late ? workers * (tiling->block_rows + LG_ORDER_SLACK)
                                        : traces.rows + LG_ORDER_SLACK;
    args.scratch_stride = lg_round_up(tiling->scratch_bytes, 64);
    args.scratch_page = cost >= MIN_HUGE_PAGE_BYTES ? LG_HUGE_PAGE : 64;
    LG_TRY(reserve_buffers(&args, workers, error));

    if (!args.sorts_late)
        lg_run_tasks_uninterruptible(context, lg_ceil_div(args.blocks, args.blocks_per_sort),
                                     sort_blocks, &args,
                                     traces.rows * labels.variables >= MIN_THREADED_COST / 16);
    lg_run_tasks_uninterruptible(context, tiling->strips * args.part_count, add_strip, &args,
                                 threaded);
    tiler->mapped = lg_max(tiler->mapped, args.replicas);
    for (size_t block = 0; block < args.blocks; block++)
        for (size_t variable = 0; variable < labels.variables; variable++) {
            const uint32_t *starts = get_starts(&args, block, variable);
            for (size_t c = 0; c < labels.classes; c++)
                counts[variable * labels.classes + c] += starts[c + 1] - starts[c];
        }
    return LG_OK;
}

void lg_tiler_reduce_replicas(lg_tiler *tiler, size_t count, bool exact) {
    lg_sum *total = tiler->replicas[0];
    tiler->mapped = lg_min(tiler->mapped, 1);
    for (size_t replica = 1; replica < LG_MAX_REPLICAS && tiler->replicas[replica]; replica++) {
        LG_OWNED lg_sum *part = LG_TAKE(tiler->replicas[replica]);
        lg_sum_kernels_baseline.merge_sums(total, part, count, exact);
    }
}

void lg_tiler_release(lg_tiler *tiler) {
    for (size_t replica = 0; replica < LG_MAX_REPLICAS; replica++)
        lg_release(tiler->replicas[replica]);
    lg_release(tiler->order.bytes);
    lg_release(tiler->starts.bytes);
    lg_release(tiler->scratch.bytes);
}

lg_type lg_get_packed_type(lg_type type) {
    return lg_type_is_short(type) || type == LG_F32 ? type : LG_F64;
}

void lg_copy_packed(lg_matrix matrix, void *out, size_t stride) {
    if (lg_get_packed_type(matrix.type) == matrix.type)
        lg_matrix_copy(matrix, out, stride);
    else
        lg_matrix_convert_to_doubles(matrix, out, stride);
}

/* A ragged last panel runs on into the next rows. That is harmless, as the extra lanes are never
 * used, so long as it stays within the batch. */
bool lg_tile_is_readable(const lg_tile *tile, size_t end_panel) {
    lg_matrix traces = tile->traces;
    if (!lg_matrix_has_contiguous_rows(traces) || lg_get_packed_type(traces.type) != traces.type)
        return false;
    ptrdiff_t excess =
        ((ptrdiff_t)(end_panel * LG_PANEL) - (ptrdiff_t)traces.columns) * traces.column_stride;
    ptrdiff_t rows_after = (ptrdiff_t)(traces.rows - tile->rows.first - tile->rows.count);
    return excess <= 0 || excess <= rows_after * traces.row_stride;
}

lg_matrix lg_tile_get_panel(const lg_tile *tile, size_t panel) {
    return lg_matrix_slice_columns(lg_matrix_slice_rows(tile->traces, tile->rows),
                                   lg_get_chunk_span(tile->traces.columns, LG_PANEL, panel));
}

uint32_t lg_tile_pack(const lg_tile *tile, lg_span columns, const lg_sum_kernels *kernels) {
    lg_span present = {columns.first, lg_min(columns.count, tile->traces.columns - columns.first)};
    lg_matrix part =
        lg_matrix_slice_columns(lg_matrix_slice_rows(tile->traces, tile->rows), present);
    if (lg_tile_is_readable(tile, columns.first / LG_PANEL + 1))
        return kernels->pack_rows(part, columns.count * lg_get_type_size(part.type), tile->scratch);
    lg_copy_packed(part, tile->scratch, columns.count);
    return 0;
}

lg_matrix lg_tile_get_next_panel(const lg_tile *tile, size_t panel) {
    size_t left = lg_matrix_has_contiguous_rows(tile->traces)
                      ? tile->traces.rows - tile->rows.first - tile->rows.count
                      : 0;
    return lg_matrix_slice_rows(lg_tile_get_panel(tile, panel),
                                (lg_span){tile->rows.count, lg_min(left, tile->rows.count)});
}
