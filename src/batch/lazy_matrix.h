/* A matrix that still lies in a file, as a grid of row-major tiles: HDF5's chunks, or one tile for
 * a plain array. Each thread reads the piece that it needs into its own level-2 cache. */
#pragma once

#include <stdatomic.h>

#include "util/context.h"
#include "util/matrix.h"

/* Beyond the end of a piece's last row, this many bytes may be read. */
enum { LG_LAZY_PADDING_BYTES = 512 };

enum { LG_LAZY_COLUMN_STEP = 64 };

typedef struct {
    size_t height, width; /* of a tile */
    size_t stride;        /* from row to row in a tile, in bytes */
    size_t top, left;     /* where the matrix starts in the first tile */
    size_t across;        /* tiles side by side */
    uint64_t *offsets;    /* [down][across] */
} lg_tile_grid;

typedef struct lg_worker_buffer lg_worker_buffer;

typedef struct lg_lazy_matrix {
    int descriptor;
    const char *name;
    lg_matrix shape; /* without data */
    lg_tile_grid grid;
    lg_span retained_columns; /* columns of which a copy is kept as they are fetched */
    lg_matrix retained;       /* that copy */
    size_t taken;             /* rows that a reader in batches has used up */
    lg_worker_buffer *worker_buffers;
    char *memory;       /* of all worker buffers */
    atomic_int failure; /* an errno */
} lg_lazy_matrix;

/* The caller sets `descriptor` and `grid.offsets`, which then belong to `lazy_matrix`. */
lg_status lg_lazy_matrix_create(const char *name, lg_matrix shape, lg_tile_grid grid,
                                lg_lazy_matrix **lazy_matrix, lg_error *error);
void lg_lazy_matrix_destroy(lg_lazy_matrix *lazy_matrix);
LG_DEFINE_SCOPED(lg_lazy_matrix)

/* For a thread that reads ahead: has the disk fetch what does not seem to be cached. */
void lg_lazy_matrix_prefetch(const lg_lazy_matrix *lazy_matrix);

/* Call once before fetching. `retained_columns` may be empty. */
lg_status lg_lazy_matrix_begin_fetch(lg_lazy_matrix *lazy_matrix, size_t workers,
                                     lg_span retained_columns, lg_error *error);

/* How many rows are best fetched at a time. */
size_t lg_lazy_matrix_get_fetch_rows(const lg_lazy_matrix *lazy_matrix);

/* The matrix's columns that lie in one of the tiles side by side. */
lg_span lg_lazy_matrix_get_tile_columns(const lg_lazy_matrix *lazy_matrix, size_t tile);

/* At most a band of rows, and the leading `columns`: those up to their tile's edge, or a multiple
 * of LG_LAZY_COLUMN_STEP. The view lasts until this worker's next call. */
lg_matrix lg_lazy_matrix_fetch(lg_lazy_matrix *lazy_matrix, lg_span rows, lg_span columns,
                               size_t worker);

/* Reports a fetch that failed, whose view held arbitrary samples. */
lg_status lg_lazy_matrix_check_error(const lg_lazy_matrix *lazy_matrix, lg_error *error);

/* Reads it all into packed rows, on all threads, or on this one if `context` is NULL. */
lg_status lg_lazy_matrix_copy(lg_lazy_matrix *lazy_matrix, lg_context *context, void *out,
                              lg_error *error);
