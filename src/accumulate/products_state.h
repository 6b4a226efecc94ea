/* The state of lg_products, shared by its source files. */
#pragma once

#include "accumulate/products.h"

/* A class's state is `terms` sums for each tuple, then a sum and a sum of squares for each column
 * in use, all about the class's pivots. */
struct lg_products {
    lg_accumulator base;
    size_t count, classes, terms, order;
    uint32_t *tuples;  /* count x order indices into `columns` */
    uint32_t *columns; /* of the traces, ascending */
    uint32_t *indices; /* the reverse */
    size_t column_count;
    uint64_t *counts; /* without the queued traces */
    double *pivots;   /* [class][column] */
    lg_tiler tiler;
    const lg_product_kernels *kernels;

    bool is_dense;
    lg_row_queue queues[2];
    bool has_read_queues;
    lg_buffer scratch;
};

static inline size_t lg_products_get_class_stride(const lg_products *products) {
    return products->count * products->terms + 2 * products->column_count;
}

static inline double *lg_products_get_sums(const lg_products *products, size_t replica,
                                           size_t class) {
    return (double *)products->tiler.replicas[replica] +
           class * lg_products_get_class_stride(products);
}

static inline double *lg_products_get_column_sums(const lg_products *products, size_t replica,
                                                  size_t class) {
    return lg_products_get_sums(products, replica, class) + products->count * products->terms;
}

lg_status lg_products_queue_traces(lg_products *products, lg_context *context, lg_matrix traces,
                                   lg_labels labels, lg_error *error);

/* Adds shifts[i] to sample i in the 3^order sums of a tuple. */
void lg_shift_tuple_sums(double *sums, size_t order, const double *shifts);
