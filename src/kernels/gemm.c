#include "kernels/gemm.h"

#include "kernels/samples.h"

static void add_tile(const double *left, size_t left_stride, const double *right,
                     size_t right_stride, size_t depth, double *out, size_t stride) {
    for (size_t column = 0; column < LG_GEMM_COLUMNS; column += 2 * LG_DOUBLE_LANES) {
        lg_doubles low[LG_GEMM_ROWS] = {0}, high[LG_GEMM_ROWS] = {0};
        LG_EACH(i, LG_GEMM_ROWS) __builtin_prefetch(out + i * stride + column, 1);
#pragma GCC unroll 4
        for (size_t k = 0; k < depth; k++) {
            lg_doubles first = LG_LOAD(lg_doubles, right + k * right_stride + column);
            lg_doubles second =
                LG_LOAD(lg_doubles, right + k * right_stride + column + LG_DOUBLE_LANES);
            LG_EACH(i, LG_GEMM_ROWS) {
                low[i] += first * left[k * left_stride + i];
                high[i] += second * left[k * left_stride + i];
            }
        }
        LG_EACH(i, LG_GEMM_ROWS) {
            LG_STORE(lg_doubles, out + i * stride + column) += low[i];
            LG_STORE(lg_doubles, out + i * stride + column + LG_DOUBLE_LANES) += high[i];
        }
    }
}

#ifdef __AVX2__
static bool pack_integers(const double *rows, size_t stride, int32_t *restrict pairs) {
    for (size_t k = 0; k < LG_GEMM_INTEGER_DEPTH; k += 2, rows += 2 * stride, pairs += stride) {
        int64_t is_inexact = 0;
        for (size_t i = 0; i < 2 * stride; i++) /* adding 1.5 * 2^52 rounds to an integer */
            is_inexact |=
                (fabs(rows[i]) > LG_GEMM_MAX_INTEGER) | (rows[i] + 0x1.8p52 - 0x1.8p52 != rows[i]);
        if (is_inexact)
            return false;
        for (size_t i = 0; i < stride; i++)
            pairs[i] = (int32_t)rows[stride + i] * 65536 | ((int32_t)rows[i] & 0xFFFF);
    }
    return true;
}

static void add_integer_tile(const int32_t *left, const int32_t *right, double *out,
                             size_t stride) {
    enum { VECTORS = LG_LANES == LG_GEMM_COLUMNS ? 1 : 2 };
    for (size_t column = 0; column < LG_GEMM_COLUMNS; column += VECTORS * LG_LANES) {
        lg_ints sums[LG_GEMM_ROWS * VECTORS] = {0};
        for (size_t k = 0; k < LG_GEMM_INTEGER_DEPTH / 2; k++)
            LG_EACH(i, LG_GEMM_ROWS * VECTORS) {
                sums[i] += lg_multiply_pairs(
                    left[k * stride + i / VECTORS] + (lg_ints){0},
                    LG_LOAD(lg_ints, right + k * stride + column + i % VECTORS * LG_LANES));
            }
        int32_t totals[LG_GEMM_ROWS][VECTORS * LG_LANES];
        LG_EACH(i, LG_GEMM_ROWS * VECTORS)
        LG_STORE(lg_ints, &totals[i / VECTORS][i % VECTORS * LG_LANES]) = sums[i];
        for (size_t i = 0; i < LG_GEMM_ROWS; i++)
            for (size_t j = 0; j < VECTORS * LG_LANES; j++)
                out[i * stride + column + j] += totals[i][j];
    }
}

LG_DEFINE_KERNELS(lg_gemm_kernels) = {add_tile, pack_integers, add_integer_tile};
#else
LG_DEFINE_KERNELS(lg_gemm_kernels) = {add_tile};
#endif
