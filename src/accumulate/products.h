/* Sums of products of chosen pairs or tuples of samples, for each class of one variable. */
#pragma once

#include "accumulate/cross_products.h"
#include "accumulate/sums.h"
#include "kernels/products.h"

typedef struct {
    const lg_pair *pairs; /* positions in the traces; fastest when sorted by x */
    size_t count;
    size_t classes;
    bool has_fourth_moments; /* also keep what the variance of a centred product needs */
    /* Above 2, `pairs` holds count x order positions instead, and `has_fourth_moments` is implied.
     */
    size_t order;
    /* `pairs` is every x < y of the traces in ascending order, with two classes and
     * `has_fourth_moments`. */
    bool is_dense;
} lg_products_layout;

typedef struct lg_products lg_products;

size_t lg_products_get_pair_bytes(lg_products_layout layout);

/* Copies the pairs. */
lg_status lg_products_create(lg_products_layout layout, lg_products **products, lg_error *error);
void lg_products_destroy(lg_products *products);
LG_DEFINE_SCOPED(lg_products)

lg_status lg_products_update(lg_products *products, lg_context *context, lg_matrix traces,
                             lg_labels labels, lg_error *error);

/* A dense layout queues traces. This adds them to the sums. */
lg_status lg_products_flush(lg_products *products, lg_context *context, lg_error *error);

/* Returns whether all traces so far are still queued, and then those of each class. */
bool lg_products_get_queued_traces(lg_products *products, lg_matrix classes[2]);

/* Call after the last update and before reading. */
void lg_products_finalize_state(lg_products *products);

uint64_t lg_products_get_count(const lg_products *products, size_t class);

/* One sample that is in some pair, over one class. */
typedef struct {
    double mean, squares; /* the latter about the mean */
} lg_product_column;

bool lg_products_has_column(const lg_products *products, size_t position);
lg_product_column lg_products_get_column(const lg_products *products, size_t class,
                                         size_t position);

/* Over one class, with both samples centred on its means: each pair's sum of products, and if
 * `xxyy` is given, which needs `has_fourth_moments`, of squared products. */
void lg_products_read(const lg_products *products, size_t class, lg_span pairs, double *xy,
                      double *xxyy);

/* The same for one tuple of a layout whose order is above 2. */
void lg_products_read_tuple(const lg_products *products, size_t class, size_t tuple, double *sum,
                            double *squares);

size_t lg_count_tuple_terms(size_t order);
