/* The sums of products of all pairs of samples, as a blocked matrix product. */
#pragma once

#include "accumulate/accumulator.h"
#include "util/matrix.h"

/* From this many samples, fourth powers are summed in single precision over short runs. */
enum { LG_MIN_SINGLE_PRECISION_SAMPLES = 512 };

/* The sums over the rows of (x - centre)^left_power * (y - centre)^right_power, for x < y. */
typedef struct {
    const double *centres;
    unsigned left_power, right_power; /* 1 or 2 */
    /* Gets the sums of sample `x` with the samples `ys`. Concurrent calls have different pairs. */
    void (*add_sums)(void *user, size_t x, lg_span ys, const double *sums);
    void *user;
} lg_cross_term;

/* `traces` has contiguous rows. The centres of all terms differ by at most 1. Plain products of
 * integers about integer centres are exact up to 14 bits. Cannot be interrupted, and changes
 * nothing on failure. `scratch` lasts from call to call. */
lg_status lg_add_cross_products(lg_context *context, lg_matrix traces, const lg_cross_term *terms,
                                size_t term_count, lg_buffer *scratch, lg_error *error);

/* Traces of one class that wait for a matrix product, which is only fast on many rows. Starts
 * zeroed; release `buffer.bytes`. */
typedef struct {
    lg_buffer buffer;
    lg_matrix rows;
} lg_row_queue;

/* Makes room for `count` more rows like those of `traces`; a queue with rows has their type. */
lg_status lg_row_queue_reserve(lg_row_queue *queue, lg_matrix traces, size_t count,
                               lg_error *error);

/* Appends each row of `traces` to the queue of its class, which has room for it. */
void lg_row_queues_append(lg_row_queue *queues, lg_matrix traces, lg_labels labels);
