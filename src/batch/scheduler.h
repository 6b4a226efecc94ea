/* The pass scheduler: feeds many consumers from one read of each batch, in as many blocks of
 * columns as the memory limit requires. */
#pragma once

#include "batch/source.h"

enum { LG_BLOCK_GRANULARITY = 64 }; /* a block's width is a multiple of this, but for the last */

typedef struct {
    lg_pass_request request;  /* `lazy_matrix` is used only in a pass that has no other consumer */
    size_t bytes_per_column;  /* 0 if all columns must come in one pass */
    bool prefers_wide_blocks; /* else traces in memory are split into blocks that fit the cache */
    void *state;
    lg_batch_callback consume_batch;
    /* Both are optional. Blocks come in ascending order. */
    lg_status (*start_block)(void *state, lg_span columns, lg_error *error);
    lg_status (*finish_block)(void *state, lg_error *error);
} lg_batch_consumer;

/* Consumers with equal rows and columns share their passes, and get each batch in list order.
 * Together they hold at most `memory_budget` bytes, or one consumer's narrowest block. */
lg_status lg_run_consumers(lg_batch_source *source, const lg_batch_consumer *consumers,
                           size_t count, size_t memory_budget, lg_error *error);
