/* The tiling driver: cuts a batch into blocks of rows, sorts each block by class, and hands
 * (block, strip) tiles to the threads.
 *
 * A strip is a part of the state that one task owns. Where there are too few strips to occupy the
 * threads, the state has replicas that share out the blocks. Unless the sums are exact, their
 * number depends on the shape of the work alone, so the order of all additions is the same for any
 * number of threads. */
#pragma once

#include "accumulate/accumulator.h"
#include "kernels/sums.h"

enum { LG_MAX_REPLICAS = 16 };

typedef struct {
    lg_matrix traces; /* the whole batch */
    lg_span rows;     /* the block */
    size_t strip;
    size_t replica;
    size_t worker;
    bool is_first, is_last; /* of the blocks that this worker adds to the strip in one go */
    void *scratch;          /* this worker's */

    /* For variable v, class c has the rows order[i], with i from starts[c] to starts[c + 1] - 1,
     * after moving each pointer on by v strides. */
    const uint32_t *order, *starts;
    size_t order_stride, starts_stride;
} lg_tile;

typedef struct {
    size_t block_rows;
    size_t strips;
    size_t finest_strips; /* where `strips` follows the number of threads: its most */
    size_t scratch_bytes;
    size_t cost_per_row; /* in additions; small jobs stay on one thread */
    size_t state_bytes;
    bool is_exact; /* so a worker may keep to one replica, which stays in its cache */
    void (*add)(void *accumulator, const lg_tile *tile);
} lg_tiling;

/* The replicas of a state, and the buffers that last from batch to batch. Starts zeroed. */
typedef struct {
    void *replicas[LG_MAX_REPLICAS]; /* [0] is the state itself, and its owner's to allocate */
    size_t mapped;                   /* replicas whose pages have been written to */
    lg_buffer order, starts, scratch;
} lg_tiler;

/* The rows of even blocks, at most `longest`. A short batch is cut further, down to `shortest`, so
 * that it still occupies the threads. */
size_t lg_choose_block_rows(size_t rows, size_t longest, size_t shortest, size_t strips);

/* Adds at most 2^24 rows and counts them in counts[variable][class]. Changes nothing on failure.
 * `labels.classes` must be the accumulator's. */
lg_status lg_tiler_run(lg_tiler *tiler, lg_context *context, const lg_tiling *tiling,
                       void *accumulator, lg_matrix traces, lg_labels labels, uint64_t *counts,
                       lg_error *error);

/* Adds the replicas, arrays of `count` int64 or doubles, into the first. */
void lg_tiler_reduce_replicas(lg_tiler *tiler, size_t count, bool exact);

void lg_tiler_release(lg_tiler *tiler);

/* The type in which the kernels see samples of type `type`. */
lg_type lg_get_packed_type(lg_type type);

/* As lg_matrix_copy, into that type. */
void lg_copy_packed(lg_matrix matrix, void *out, size_t stride);

lg_matrix lg_tile_get_panel(const lg_tile *tile, size_t panel);

/* Copies `columns` of the tile's rows, a panel or a slice of one, to its scratch as rows of that
 * length. Returns their `bound`, as in lg_sum_tile. */
uint32_t lg_tile_pack(const lg_tile *tile, lg_span columns, const lg_sum_kernels *kernels);

/* The same panel of the next block, if it is worth prefetching; else no rows. */
lg_matrix lg_tile_get_next_panel(const lg_tile *tile, size_t panel);

/* Whether the tile's rows can be read where they are, up to `end_panel`, in whole panels. */
bool lg_tile_is_readable(const lg_tile *tile, size_t end_panel);
