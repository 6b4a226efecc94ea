#include "kernels/products.h"

#include "kernels/samples.h"

enum { MAX_WIDTH = 8 };

/* Halving the vector each step keeps the additions in registers. */
LG_INLINE double sum_lanes(lg_doubles values) {
#if LG_LANES == 16
    return _mm512_reduce_add_pd(values);
#else
    return lg_sum_doubles(values);
#endif
}

/* `width` pairs that share their first column. */
LG_INLINE void add_pairs(const double *columns, size_t stride, size_t rows, const lg_pair *pairs,
                         size_t width, size_t terms, double *sums) {
    lg_doubles sum[MAX_WIDTH][LG_PRODUCT_TERMS] = {0};
    const double *first = columns + pairs[0].x * stride;
    for (size_t row = 0; row < rows; row += LG_DOUBLE_LANES) {
        lg_doubles x = LG_LOAD(lg_doubles, first + row);
#pragma GCC unroll 8
        for (size_t i = 0; i < width; i++) {
            lg_doubles y = LG_LOAD(lg_doubles, columns + pairs[i].y * stride + row), xy = x * y;
            sum[i][LG_XY] += xy;
            sum[i][LG_XXY] += xy * x;
            sum[i][LG_XYY] += xy * y;
            sum[i][LG_XXYY] += xy * xy;
        }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < width * terms; i++)
        sums[i] += sum_lanes(sum[i / terms][i % terms]);
}

LG_INLINE void add_terms(const double *columns, size_t stride, size_t rows, const lg_pair *pairs,
                         size_t count, size_t terms, double *sums) {
    const size_t width = terms == 1 ? MAX_WIDTH : LG_LANES == 16 ? 4 : 2;
    for (size_t i = 0; i < count;) {
        size_t run_length = 1;
        while (run_length < width && i + run_length < count &&
               pairs[i + run_length].x == pairs[i].x)
            run_length++;
        if (run_length == width)
            add_pairs(columns, stride, rows, pairs + i, width, terms, sums + i * terms);
        else if (run_length >= 2)
            add_pairs(columns, stride, rows, pairs + i, 2, terms, sums + i * terms);
        else
            add_pairs(columns, stride, rows, pairs + i, 1, terms, sums + i * terms);
        i += run_length == width ? width : lg_min(run_length, 2);
    }
}

static void add_products(const double *columns, size_t stride, size_t rows, const lg_pair *pairs,
                         size_t count, size_t terms, double *sums) {
    if (terms == 1)
        add_terms(columns, stride, rows, pairs, count, 1, sums);
    else
        add_terms(columns, stride, rows, pairs, count, LG_PRODUCT_TERMS, sums);
}

enum { RUN_ROWS = 512 };

/* The nine sums of weight x^i y^j. `weights` may be NULL, for 1. */
LG_INLINE void add_weighted_pair(const double *weights, const double *xs, const double *ys,
                                 size_t rows, double *sums) {
    lg_doubles totals[3][3] = {0};
    for (size_t row = 0; row < rows; row += LG_DOUBLE_LANES) {
        lg_doubles x = LG_LOAD(lg_doubles, xs + row), y = LG_LOAD(lg_doubles, ys + row);
        lg_doubles term = weights ? LG_LOAD(lg_doubles, weights + row) : lg_broadcast_double(1);
        LG_EACH(i, 3) {
            totals[i][0] += term;
            totals[i][1] += term * y;
            totals[i][2] += term * (y * y);
            term *= x;
        }
    }
    LG_EACH(i, 9) sums[i] += sum_lanes(totals[i / 3][i % 3]);
}

/* Visits the powers of the leading columns like an odometer; products[i] covers those up to i. */
static void add_tuple(const double *const columns[], size_t rows, size_t order, double *sums) {
    double buffers[LG_MAX_TUPLE_ORDER - 2][RUN_ROWS];
    const double *products[LG_MAX_TUPLE_ORDER - 2] = {0};
    size_t powers[LG_MAX_TUPLE_ORDER - 2] = {0}, last = order - 3;
    add_weighted_pair(NULL, columns[order - 2], columns[order - 1], rows, sums);
    for (;;) {
        size_t axis = last;
        for (; powers[axis] == 2; axis--) {
            if (axis == 0)
                return;
            powers[axis] = 0;
        }
        const double *previous = products[axis], *factors = columns[axis];
        for (size_t row = 0; previous && row < rows; row += LG_DOUBLE_LANES)
            LG_STORE(lg_doubles, buffers[axis] + row) =
                LG_LOAD(lg_doubles, previous + row) * LG_LOAD(lg_doubles, factors + row);
        powers[axis]++;
        for (size_t i = axis; i <= last; i++)
            products[i] = previous ? buffers[axis] : factors;
        add_weighted_pair(products[last], columns[order - 2], columns[order - 1], rows, sums += 9);
    }
}

static void add_tuples(const double *columns, size_t stride, size_t rows, const uint32_t *tuples,
                       size_t count, size_t order, double *sums) {
    size_t term_count = 1;
    for (size_t i = 0; i < order; i++)
        term_count *= 3;
    for (size_t tuple = 0; tuple < count; tuple++, tuples += order, sums += term_count)
        for (size_t first = 0; first < rows; first += RUN_ROWS) {
            const double *factors[LG_MAX_TUPLE_ORDER];
            for (size_t i = 0; i < LG_MAX_TUPLE_ORDER; i++)
                factors[i] = columns + tuples[i < order ? i : 0] * stride + first;
            add_tuple(factors, lg_min(RUN_ROWS, rows - first), order, sums);
        }
}

static void add_columns(const double *columns, size_t stride, size_t rows, size_t count,
                        double *sums) {
    for (size_t j = 0; j < count; j++, columns += stride) {
        lg_doubles sum = {0}, squares = {0};
        for (size_t row = 0; row < rows; row += LG_DOUBLE_LANES) {
            lg_doubles x = LG_LOAD(lg_doubles, columns + row);
            sum += x;
            squares += x * x;
        }
        sums[2 * j] += sum_lanes(sum);
        sums[2 * j + 1] += sum_lanes(squares);
    }
}

LG_INLINE void transpose_typed(lg_type type, const char *const rows[LG_PRODUCT_ROWS], size_t count,
                               const double *pivots, double *columns, size_t stride) {
    enum { SIDE = LG_DOUBLE_LANES };
    for (size_t next = 0; next < count; next += SIDE)
        for (size_t top = 0; top < LG_PRODUCT_ROWS; top += SIDE) {
            size_t left = lg_min(next, count - SIDE); /* the last square overlaps */
            lg_doubles square[SIDE], pivot = LG_LOAD(lg_doubles, pivots + left);
            LG_EACH(i, SIDE) {
                square[i] =
                    lg_load_doubles(rows[top + i] + left * lg_get_sample_size(type), type) - pivot;
            }
            lg_transpose_square(square);
            LG_EACH(i, SIDE) LG_STORE(lg_doubles, columns + (left + i) * stride + top) = square[i];
        }
}

static void transpose_rows(const char *const rows[LG_PRODUCT_ROWS], lg_type type, size_t count,
                           const double *pivots, double *columns, size_t stride) {
    if (count >= LG_DOUBLE_LANES) {
        LG_WITH_SAMPLE_TYPE(type, transpose_typed, rows, count, pivots, columns, stride);
        return;
    }
    for (size_t i = 0; i < LG_PRODUCT_ROWS; i++)
        for (size_t j = 0; j < count; j++)
            columns[j * stride + i] =
                lg_matrix_get_value(lg_matrix_of(rows[i], type, 1, count), 0, j) - pivots[j];
}

LG_DEFINE_KERNELS(lg_product_kernels) = {add_products, add_tuples, add_columns, transpose_rows};
