/* Sums of products of pairs of columns. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

/* Columns are padded with zeros to a multiple of this many rows. */
enum { LG_PRODUCT_ROWS = 8 };

enum { LG_MAX_TUPLE_ORDER = 6, LG_MAX_TUPLE_TERMS = 729 };

typedef struct {
    uint32_t x, y;
} lg_pair;

/* The terms kept for a pair: xy alone, or all four. */
enum { LG_XY, LG_XXY, LG_XYY, LG_XXYY, LG_PRODUCT_TERMS };

typedef struct {
    /* Column c is the `rows` doubles from columns + c * stride. Adds to sums[pair][terms]. */
    void (*add_products)(const double *columns, size_t stride, size_t rows, const lg_pair *pairs,
                         size_t count, size_t terms, double *sums);
    /* For tuples of `order` columns, adds to sums[tuple][3^order] the sums of all products with
     * powers 0 to 2. The last column's power is the lowest digit. */
    void (*add_tuples)(const double *columns, size_t stride, size_t rows, const uint32_t *tuples,
                       size_t count, size_t order, double *sums);

    /* Adds each column's sum and sum of squares to sums[column][2]. */
    void (*add_columns)(const double *columns, size_t stride, size_t rows, size_t count,
                        double *sums);
    /* Writes `count` samples of each row, less their pivots, to the top of the columns. */
    void (*transpose_rows)(const char *const rows[LG_PRODUCT_ROWS], lg_type type, size_t count,
                           const double *pivots, double *columns, size_t stride);
} lg_product_kernels;

LG_DECLARE_KERNELS(lg_product_kernels)
