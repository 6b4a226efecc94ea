#include "batch/lazy_matrix.h"

#include "util/descriptor.h"
#include "util/pages.h"

enum {
    WORKER_BUFFER_BYTES = 512 << 10, /* the file's bytes pass through the cache as well */
    MIN_BAND_ROWS = 32,
    MAX_BAND_ROWS = 2048,
    MAX_GAP_BYTES = 4096, /* that is cheaper to read than to skip */
    MAX_IOVECS = 256,
    CACHE_PROBE_COUNT = 8,
    BYTES_PER_COPY_TASK = 2 << 20,
};

/* A worker's memory holds some tiles of one band, each as a matrix of its own. */
struct lg_worker_buffer {
    _Alignas(64) char *bytes;
    lg_span rows, columns; /* counted in the grid */
    size_t stride;
};

lg_status lg_lazy_matrix_create(const char *name, lg_matrix shape, lg_tile_grid grid,
                                lg_lazy_matrix **lazy_matrix, lg_error *error) {
    LG_SCOPED(lg_lazy_matrix) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_lazy_matrix){-1, name, shape, grid};
    created->grid.across = lg_ceil_div(grid.left + shape.columns, grid.width);
    size_t grid_rows = lg_ceil_div(grid.top + shape.rows, grid.height);
    LG_TRY(LG_NEW(created->grid.offsets, grid_rows * created->grid.across, error));
    *lazy_matrix = LG_TAKE(created);
    return LG_OK;
}

void lg_lazy_matrix_destroy(lg_lazy_matrix *lazy_matrix) {
    if (!lazy_matrix)
        return;
    lg_close_descriptor(&lazy_matrix->descriptor);
    lg_release(lazy_matrix->memory);
    lg_release(lazy_matrix->worker_buffers);
    lg_release(lazy_matrix->grid.offsets);
    lg_release((void *)lazy_matrix->retained.data);
    lg_release(lazy_matrix);
}

static uint64_t get_file_offset(const lg_lazy_matrix *lazy_matrix, size_t row, size_t column) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    return grid->offsets[row / grid->height * grid->across + column / grid->width] +
           row % grid->height * grid->stride +
           column % grid->width * lg_get_type_size(lazy_matrix->shape.type);
}

/* Of the positions from `first` up to `end`, those that lie in the same tile. */
static size_t count_within_tile(size_t first, size_t end, size_t length) {
    return lg_min(end - first, length - first % length);
}

lg_span lg_lazy_matrix_get_tile_columns(const lg_lazy_matrix *lazy_matrix, size_t tile) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    size_t first = lg_max(tile * grid->width, grid->left) - grid->left;
    return (lg_span){first,
                     count_within_tile(grid->left + first, grid->left + lazy_matrix->shape.columns,
                                       grid->width)};
}

/* A narrow range of columns is read row by row. */
static bool has_wide_gaps(const lg_lazy_matrix *lazy_matrix, size_t columns) {
    return lazy_matrix->grid.stride - columns * lg_get_type_size(lazy_matrix->shape.type) >
           MAX_GAP_BYTES;
}

/* Probes the diagonal. HDF5's tiles lie in the order in which they were written, and those
 * beside its index have been read with that. */
static bool is_probably_cached(const lg_lazy_matrix *lazy_matrix) {
    for (size_t probe = 0; probe < CACHE_PROBE_COUNT; probe++) {
        size_t row =
            lazy_matrix->grid.top + probe * (lazy_matrix->shape.rows - 1) / (CACHE_PROBE_COUNT - 1);
        size_t column = lazy_matrix->grid.left +
                        probe * (lazy_matrix->shape.columns - 1) / (CACHE_PROBE_COUNT - 1);
        if (lg_read_cached_bytes(lazy_matrix->descriptor, get_file_offset(lazy_matrix, row, column),
                                 1, &(char){0}) < 0)
            return false;
    }
    return true;
}

void lg_lazy_matrix_prefetch(const lg_lazy_matrix *lazy_matrix) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    size_t bottom = grid->top + lazy_matrix->shape.rows;
    if (lazy_matrix->shape.columns * lg_get_type_size(lazy_matrix->shape.type) < grid->stride / 4 ||
        is_probably_cached(lazy_matrix))
        return;
    uint64_t start = 0, end = 0;
    for (size_t row = grid->top, rows = 0; row < bottom; row += rows) {
        rows = count_within_tile(row, bottom, grid->height);
        for (size_t tile = 0; tile < grid->across; tile++) {
            uint64_t offset = get_file_offset(lazy_matrix, row, tile * grid->width);
            if (offset - end > MAX_GAP_BYTES) {
                lg_prefetch_file_range(lazy_matrix->descriptor, start, end - start);
                start = offset;
            }
            end = offset + rows * grid->stride;
        }
    }
    lg_prefetch_file_range(lazy_matrix->descriptor, start, end - start);
}

lg_status lg_lazy_matrix_begin_fetch(lg_lazy_matrix *lazy_matrix, size_t workers,
                                     lg_span retained_columns, lg_error *error) {
    LG_TRY(LG_NEW(lazy_matrix->worker_buffers, workers, error));
    lg_matrix shape = lazy_matrix->shape;
    size_t page = shape.rows * shape.columns >= 8UL * LG_HUGE_PAGE ? LG_HUGE_PAGE : 64;
    size_t buffer_bytes = WORKER_BUFFER_BYTES + LG_LAZY_PADDING_BYTES;
    LG_TRY(LG_NEW_SCRATCH(lazy_matrix->memory,
                          lg_get_page_aligned_size(workers * buffer_bytes, page), error));
    for (size_t worker = 0; worker < workers; worker++)
        lazy_matrix->worker_buffers[worker].bytes =
            lg_align_to_page(lazy_matrix->memory, page) + worker * buffer_bytes;
    lazy_matrix->retained_columns = retained_columns;
    char *retained = NULL;
    LG_TRY(LG_NEW_SCRATCH(
        retained, shape.rows * retained_columns.count * lg_get_type_size(shape.type), error));
    lazy_matrix->retained = lg_matrix_of(retained, shape.type, shape.rows, retained_columns.count);
    return LG_OK;
}

/* Whole tiles where they fit, since those that lie side by side come with one call. */
size_t lg_lazy_matrix_get_fetch_rows(const lg_lazy_matrix *lazy_matrix) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    size_t max_rows = lg_min(MAX_BAND_ROWS, lg_max(8, WORKER_BUFFER_BYTES / grid->stride));
    if (grid->height > max_rows)
        return lg_ceil_div(grid->height, lg_ceil_div(grid->height, max_rows));
    size_t preferred_rows =
        lg_max(MIN_BAND_ROWS, WORKER_BUFFER_BYTES / grid->stride / grid->across);
    return lg_max(1, lg_min(max_rows, preferred_rows) / grid->height) * grid->height;
}

/* Reads that follow each other in the file are made with one call. */
typedef struct {
    lg_lazy_matrix *lazy_matrix;
    uint64_t offset, end;
    struct iovec iovecs[MAX_IOVECS];
    size_t count;
} read_list;

static void submit_reads(read_list *reads) {
    int failure = lg_read_vectored(reads->lazy_matrix->descriptor, reads->offset, reads->iovecs,
                                   reads->count);
    if (failure)
        reads->lazy_matrix->failure = failure;
    reads->count = 0;
}

static void queue_read(read_list *reads, uint64_t offset, size_t bytes, char *destination) {
    if (offset != reads->end || reads->count == MAX_IOVECS)
        submit_reads(reads);
    struct iovec *last = reads->count ? &reads->iovecs[reads->count - 1] : NULL;
    if (!last)
        reads->offset = offset;
    if (last && (char *)last->iov_base + last->iov_len == destination)
        last->iov_len += bytes;
    else
        reads->iovecs[reads->count++] = (struct iovec){destination, bytes};
    reads->end = offset + bytes;
}

static void fill_worker_buffer(lg_lazy_matrix *lazy_matrix, lg_worker_buffer *buffer, lg_span rows,
                               lg_span columns) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    size_t size = lg_get_type_size(lazy_matrix->shape.type), bottom = rows.first + rows.count;
    size_t right = columns.first + columns.count,
           part = count_within_tile(columns.first, right, grid->width);
    size_t tiles =
        has_wide_gaps(lazy_matrix, part) ? 0 : WORKER_BUFFER_BYTES / (rows.count * grid->stride);
    read_list reads;
    reads.lazy_matrix = lazy_matrix;
    reads.count = reads.offset = reads.end = 0;
    if (tiles == 0) {
        if (rows.count * part * size > WORKER_BUFFER_BYTES) /* so the band has its least height */
            part = WORKER_BUFFER_BYTES / (rows.count * size) / LG_LAZY_COLUMN_STEP *
                   LG_LAZY_COLUMN_STEP;
        *buffer = (lg_worker_buffer){buffer->bytes, rows, {columns.first, part}, part * size};
        for (size_t row = 0; row < rows.count; row++)
            queue_read(&reads, get_file_offset(lazy_matrix, rows.first + row, columns.first),
                       buffer->stride, buffer->bytes + row * buffer->stride);
    } else {
        size_t left = columns.first / grid->width * grid->width;
        tiles = lg_min(tiles, lg_ceil_div(right - left, grid->width));
        *buffer =
            (lg_worker_buffer){buffer->bytes, rows, {left, tiles * grid->width}, grid->stride};
        for (size_t row = rows.first, count = 0; row < bottom; row += count) {
            count = count_within_tile(row, bottom, grid->height);
            for (size_t tile = 0; tile < tiles; tile++)
                queue_read(&reads, get_file_offset(lazy_matrix, row, left + tile * grid->width),
                           (count - 1) * grid->stride + grid->width * size,
                           buffer->bytes + (tile * rows.count + row - rows.first) * grid->stride);
        }
    }
    submit_reads(&reads);
}

static void copy_retained_columns(lg_lazy_matrix *lazy_matrix, lg_matrix view, size_t row,
                                  size_t column) {
    lg_span retained_columns = lazy_matrix->retained_columns;
    size_t first = lg_max(column, retained_columns.first);
    size_t end = lg_min(column + view.columns, retained_columns.first + retained_columns.count);
    if (first < end)
        lg_matrix_copy(lg_matrix_slice_columns(view, (lg_span){first - column, end - first}),
                       (void *)lg_matrix_get_address(lazy_matrix->retained, row,
                                                     first - retained_columns.first),
                       retained_columns.count);
}

lg_matrix lg_lazy_matrix_fetch(lg_lazy_matrix *lazy_matrix, lg_span rows, lg_span columns,
                               size_t worker) {
    const lg_tile_grid *grid = &lazy_matrix->grid;
    lg_worker_buffer *buffer = &lazy_matrix->worker_buffers[worker];
    lg_span grid_rows = {grid->top + rows.first, rows.count};
    lg_span across = {grid->left + columns.first, columns.count};
    if (buffer->rows.first != grid_rows.first || buffer->rows.count != grid_rows.count ||
        across.first - buffer->columns.first >= buffer->columns.count)
        fill_worker_buffer(lazy_matrix, buffer, grid_rows, across);
    size_t size = lg_get_type_size(lazy_matrix->shape.type),
           inside = across.first - buffer->columns.first;
    size_t right = across.first + lg_min(across.count, buffer->columns.count - inside);
    lg_matrix view = {
        buffer->bytes + inside / grid->width * rows.count * buffer->stride +
            inside % grid->width * size,
        lazy_matrix->shape.type,
        rows.count,
        count_within_tile(across.first, right, grid->width),
        (ptrdiff_t)buffer->stride,
        (ptrdiff_t)size,
        lazy_matrix->shape.swapped,
    };
    copy_retained_columns(lazy_matrix, view, rows.first, columns.first);
    return view;
}

lg_status lg_lazy_matrix_check_error(const lg_lazy_matrix *lazy_matrix, lg_error *error) {
    return lazy_matrix->failure
               ? lg_report_read_error(lazy_matrix->name, lazy_matrix->failure, error)
               : LG_OK;
}

typedef struct {
    lg_lazy_matrix *lazy_matrix;
    lg_matrix out;
    size_t band, strip_columns, strips;
} copy_args;

static void copy_strip(void *task_args, size_t index, size_t worker) {
    const copy_args *args = task_args;
    lg_span rows = lg_get_chunk_span(args->out.rows, args->band, index / args->strips);
    lg_span left = lg_get_chunk_span(args->out.columns, args->strip_columns, index % args->strips);
    while (left.count) {
        lg_matrix view = lg_lazy_matrix_fetch(args->lazy_matrix, rows, left, worker);
        lg_matrix_copy(view, (void *)lg_matrix_get_address(args->out, rows.first, left.first),
                       args->out.columns);
        left = (lg_span){left.first + view.columns, left.count - view.columns};
    }
}

lg_status lg_lazy_matrix_copy(lg_lazy_matrix *lazy_matrix, lg_context *context, void *out,
                              lg_error *error) {
    lg_matrix shape = lazy_matrix->shape;
    LG_TRY(lg_lazy_matrix_begin_fetch(
        lazy_matrix, context ? lg_context_get_thread_count(context) : 1, (lg_span){0}, error));
    copy_args args = {lazy_matrix, lg_matrix_of(out, shape.type, shape.rows, shape.columns),
                      lg_lazy_matrix_get_fetch_rows(lazy_matrix)};
    args.strip_columns = BYTES_PER_COPY_TASK / (args.band * lg_get_type_size(shape.type));
    args.strips = lg_ceil_div(shape.columns, args.strip_columns);
    lg_run_tasks_uninterruptible(context, lg_ceil_div(shape.rows, args.band) * args.strips,
                                 copy_strip, &args, context != NULL);
    return lg_lazy_matrix_check_error(lazy_matrix, error);
}
