#include "accumulate/cross_products.h"

#include <math.h>
#include <string.h>

#include "kernels/tiles.h"

enum {
    SIDE = LG_TILE_SIDE,
    MAX_PANELS = 8, /* along a task's square of tiles */
    SQUARE = MAX_PANELS * SIDE,
    BLOCK_VALUES = 1 << 23,
    MIN_BLOCK_ROWS = 256,
    MAX_BLOCK_ROWS = 2048,
    MIN_INTEGER_STEPS = 16,
};

typedef struct {
    const lg_tile_kernels *kernels;
    lg_matrix traces; /* one block */
    size_t width;     /* padded to whole squares */
    double *centres, *peaks, *scales;
    double *tiles; /* workers x SQUARE x SQUARE */
    char *panels[2];

    /* Of the current term. */
    const lg_cross_term *term;
    lg_packed_type type;
    size_t panel_bytes, step_count, run_steps, square_panels;
} product_args;

static lg_span get_square_columns(const product_args *args, size_t index) {
    return lg_get_chunk_span(args->traces.columns, SQUARE, index);
}

/* The rows of a strip lie too far apart for the hardware prefetcher. */
static void load_row(const product_args *args, lg_matrix strip, size_t row, double *values) {
    enum { PREFETCH_ROWS = 8, CACHE_LINE = 64 };
    if (row + PREFETCH_ROWS < strip.rows)
        for (ptrdiff_t i = 0; i < (ptrdiff_t)strip.columns * strip.column_stride; i += CACHE_LINE)
            __builtin_prefetch(lg_matrix_get_address(strip, row + PREFETCH_ROWS, 0) + i);
    args->kernels->load_row(strip, row, values);
}

static void measure_peaks(void *shared, size_t index, size_t worker) {
    (void)worker;
    const product_args *args = shared;
    lg_span columns = get_square_columns(args, index);
    lg_matrix strip = lg_matrix_slice_columns(args->traces, columns);
    double values[SQUARE];
    for (size_t row = 0; row < args->traces.rows; row++) {
        load_row(args, strip, row, values);
        args->kernels->update_peaks(values, args->centres + columns.first, columns.count,
                                    args->peaks + columns.first);
    }
}

static void pack_columns(void *shared, size_t index, size_t worker) {
    (void)worker;
    const product_args *args = shared;
    lg_span columns = get_square_columns(args, index);
    lg_matrix strip = lg_matrix_slice_columns(args->traces, columns);
    const unsigned powers[2] = {args->term->left_power, args->term->right_power};
    double values[SQUARE] = {0};
    for (size_t row = 0; row < args->traces.rows; row++) {
        load_row(args, strip, row, values);
        for (size_t side = 0; side < (powers[0] == powers[1] ? 1 : 2); side++)
            args->kernels->pack_row(
                values, args->centres + columns.first, args->scales + columns.first,
                lg_ceil_div(columns.count, SIDE), args->type, powers[side], row,
                args->panels[side] + index * MAX_PANELS * args->panel_bytes, args->panel_bytes);
    }
}

static void emit_square(const product_args *args, lg_span xs, lg_span ys, const double *tiles) {
    const lg_cross_term *term = args->term;
    double factors[SQUARE], sums[SQUARE];
    for (size_t j = 0; j < ys.count; j++) {
        factors[j] = 1 / args->scales[ys.first + j];
        factors[j] *= term->right_power == 2 ? factors[j] : 1;
    }
    for (size_t i = 0; i < xs.count; i++) {
        size_t x = xs.first + i, first = x < ys.first ? 0 : x + 1 - ys.first;
        double factor = 1 / args->scales[x];
        factor *= term->left_power == 2 ? factor : 1;
        const double *row = tiles + i / SIDE * MAX_PANELS * LG_TILE_SIZE + i % SIDE * SIDE;
        for (size_t j = first; j < ys.count; j++)
            sums[j] = row[j / SIDE * LG_TILE_SIZE + j % SIDE] * factor * factors[j];
        if (first < ys.count)
            term->add_sums(term->user, x, (lg_span){ys.first + first, ys.count - first},
                           sums + first);
    }
}

static void multiply_square(void *shared, size_t index, size_t worker) {
    const product_args *args = shared;
    size_t size = args->square_panels * SIDE, side = lg_ceil_div(args->traces.columns, size);
    if (index / side > index % side)
        return;
    lg_span xs = lg_get_chunk_span(args->traces.columns, size, index / side);
    lg_span ys = lg_get_chunk_span(args->traces.columns, size, index % side);
    size_t step_bytes = (size_t)SIDE * (args->type == LG_PACKED_F64 ? 8 : 4);
    const char *left = args->panels[0] + xs.first / SIDE * args->panel_bytes;
    const char *right = args->panels[args->term->left_power != args->term->right_power] +
                        ys.first / SIDE * args->panel_bytes;
    double *tiles = args->tiles + worker * SQUARE * SQUARE;
    memset(tiles, 0, size * SQUARE * sizeof *tiles);
    for (size_t step = 0; step < args->step_count; step += args->run_steps)
        for (size_t i = 0; i * SIDE < xs.count; i++)
            for (size_t j = xs.first == ys.first ? i : 0; j * SIDE < ys.count; j++)
                args->kernels->multiply_panels[args->type](
                    left + i * args->panel_bytes + step * step_bytes,
                    right + j * args->panel_bytes + step * step_bytes,
                    lg_min(args->run_steps, args->step_count - step),
                    tiles + (i * MAX_PANELS + j) * LG_TILE_SIZE);
    emit_square(args, xs, ys, tiles);
}

/* Two panels of one run fit the level-1 cache, and a run's sums fit their type. */
static void choose_precision(product_args *args) {
    bool is_plain = args->term->left_power + args->term->right_power == 2;
    bool is_integer = is_plain && lg_type_is_integer(args->traces.type);
    double peak = 1;
    for (size_t i = 0; i < args->traces.columns; i++) {
        is_integer &= args->centres[i] == floor(args->centres[i]);
        peak = fmax(peak, args->peaks[i] + 1);
    }
    double integer_steps = fmin(192, 0x1p30 / (peak * peak));
    bool is_single = args->traces.columns >= LG_MIN_SINGLE_PRECISION_SAMPLES &&
                     !(is_plain && lg_get_type_size(args->traces.type) == 8);
    args->type = is_integer && integer_steps >= MIN_INTEGER_STEPS ? LG_PACKED_I16
                 : is_single                                      ? LG_PACKED_F32
                                                                  : LG_PACKED_F64;
    args->run_steps = args->type == LG_PACKED_I16                ? (size_t)integer_steps
                      : args->type == LG_PACKED_F32 && !is_plain ? 192
                                                                 : 96;
    args->step_count = lg_ceil_div(args->traces.rows, args->type == LG_PACKED_I16 ? 2 : 1);
    /* An odd number of cache lines keeps the panels in different cache sets. */
    args->panel_bytes = (args->step_count * (args->type == LG_PACKED_F64 ? 2 : 1) | 1) * SIDE * 4;
    for (size_t i = 0; i < args->width; i++)
        args->scales[i] = args->type == LG_PACKED_F32 && isnormal(args->peaks[i])
                              ? ldexp(1, 8 - ilogb(args->peaks[i]))
                              : 1;
}

lg_status lg_add_cross_products(lg_context *context, lg_matrix traces, const lg_cross_term *terms,
                                size_t term_count, lg_buffer *scratch, lg_error *error) {
    size_t width = lg_round_up(traces.columns, SQUARE), strips = width / SQUARE;
    size_t max_rows = lg_max(MIN_BLOCK_ROWS, lg_min(MAX_BLOCK_ROWS, BLOCK_VALUES / width));
    size_t block_count = lg_ceil_div(traces.rows, max_rows);
    if (block_count == 0)
        return LG_OK;
    size_t block_rows = lg_ceil_div(traces.rows, block_count);
    size_t tile_values = lg_context_get_thread_count(context) * SQUARE * SQUARE;
    size_t panel_values = (max_rows + 1) * width; /* pages that no type needs stay untouched */
    LG_TRY(lg_buffer_reserve(scratch, 8 * (3 * width + tile_values + 2 * panel_values), error));
    double *memory = scratch->bytes, *panels = memory + 3 * width + tile_values;
    product_args args = {lg_tile_kernels_select(context),
                         .width = width,
                         memory,
                         memory + width,
                         memory + 2 * width,
                         memory + 3 * width,
                         {(char *)panels, (char *)(panels + panel_values)},
                         .square_panels = strips > 3 ? MAX_PANELS : MAX_PANELS / 4};
    size_t side = lg_ceil_div(traces.columns, args.square_panels * SIDE);
    for (size_t block = 0; block * block_rows < traces.rows; block++) {
        args.traces =
            lg_matrix_slice_rows(traces, lg_get_chunk_span(traces.rows, block_rows, block));
        memset(memory, 0, 2 * width * sizeof *memory);
        for (args.term = terms; args.term < terms + term_count; args.term++) {
            memcpy(args.centres, args.term->centres, traces.columns * sizeof *memory);
            if (args.term == terms)
                lg_run_tasks_uninterruptible(context, strips, measure_peaks, &args, true);
            choose_precision(&args);
            lg_run_tasks_uninterruptible(context, strips, pack_columns, &args, true);
            lg_run_tasks_uninterruptible(context, side * side, multiply_square, &args, true);
        }
    }
    return LG_OK;
}

lg_status lg_row_queue_reserve(lg_row_queue *queue, lg_matrix traces, size_t count,
                               lg_error *error) {
    size_t row_bytes = traces.columns * lg_get_type_size(traces.type), row_count = queue->rows.rows;
    if ((row_count + count) * row_bytes > queue->buffer.size) {
        lg_buffer grown = {0};
        LG_TRY(
            lg_buffer_reserve(&grown, lg_max(row_count + count, 2 * row_count) * row_bytes, error));
        if (row_count)
            memcpy(grown.bytes, queue->buffer.bytes, row_count * row_bytes);
        lg_release(queue->buffer.bytes);
        queue->buffer = grown;
    }
    queue->rows = lg_matrix_of(queue->buffer.bytes, traces.type, row_count, traces.columns);
    return LG_OK;
}

void lg_row_queues_append(lg_row_queue *queues, lg_matrix traces, lg_labels labels) {
    for (size_t row = 0; row < traces.rows; row++) {
        lg_row_queue *queue = &queues[labels.values ? labels.values[row] : 0];
        lg_matrix_copy(lg_matrix_slice_rows(traces, (lg_span){row, 1}),
                       (char *)lg_matrix_get_address(queue->rows, queue->rows.rows++, 0),
                       traces.columns);
    }
}
