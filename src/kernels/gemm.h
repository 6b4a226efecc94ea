/* The inner step of a blocked matrix product. */
#pragma once

#include "kernels/levels.h"

/* The products of LG_GEMM_INTEGER_DEPTH integers up to LG_GEMM_MAX_INTEGER sum within 31 bits. */
enum {
    LG_GEMM_ROWS = 6,
    LG_GEMM_COLUMNS = 16,
    LG_GEMM_INTEGER_DEPTH = 64,
    LG_GEMM_MAX_INTEGER = 5792
};

typedef struct {
    /* out[i][j] += the sum over k < depth of left[k][i] * right[k][j]; each stride is of its rows.
     */
    void (*add_tile)(const double *left, size_t left_stride, const double *right,
                     size_t right_stride, size_t depth, double *out, size_t stride);
    /* The next two are NULL below AVX2. Interleaves LG_GEMM_INTEGER_DEPTH rows in twos, as 16-bit
     * halves. Returns false if a value is not an integer up to LG_GEMM_MAX_INTEGER. */
    bool (*pack_integers)(const double *rows, size_t stride, int32_t *pairs);
    /* add_tile for such pairs, whose rows have the same stride as `out`. */
    void (*add_integer_tile)(const int32_t *left, const int32_t *right, double *out, size_t stride);
} lg_gemm_kernels;

LG_DECLARE_KERNELS(lg_gemm_kernels)
