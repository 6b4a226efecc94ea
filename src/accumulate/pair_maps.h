/* The centred products of all pairs of samples in two groups, in two passes: the means, and then
 * two matrix products. The sums go into two samples x samples maps of the caller, with group 0
 * above the diagonal and group 1 below it, so they need no memory of their own. */
#pragma once

#include "accumulate/cross_products.h"

typedef struct lg_pair_maps {
    size_t sample_count;
    uint64_t counts[2];
    /* [group][sample]. `means` and `squares` are about `centres` until the first pass ends. */
    double *centres, *means, *squares;
    bool is_integer;
    /* Zeroed by the caller. `products` is about `centres`, and `squared_products` about `means`. */
    double *products, *squared_products;
    lg_row_queue queues[2];
    lg_buffer scratch;
} lg_pair_maps;

/* Destroy `*maps` even on failure. */
lg_status lg_pair_maps_create(size_t sample_count, lg_pair_maps **maps, lg_error *error);
void lg_pair_maps_destroy(lg_pair_maps *maps);
LG_DEFINE_SCOPED(lg_pair_maps)

/* The first pass. Without `labels.values`, all traces are of `group`. */
void lg_pair_maps_add_means(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                            lg_labels labels, size_t group);
void lg_pair_maps_finish_means(lg_pair_maps *maps);

/* The second pass: batches of both groups and a final flush, or the traces of one group. */
lg_status lg_pair_maps_add_batch(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                                 lg_labels labels, lg_error *error);
lg_status lg_pair_maps_flush(lg_pair_maps *maps, lg_context *context, lg_error *error);
lg_status lg_pair_maps_add_group(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                                 size_t group, lg_error *error);

/* The sums of the centred products of sample `x` with the samples `ys` above it, and of their
 * squares. */
void lg_pair_maps_read(const lg_pair_maps *maps, size_t group, size_t x, lg_span ys, double *sums,
                       double *squares);
