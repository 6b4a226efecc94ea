#include "kernels/likelihood.h"

#include <math.h>

#include "kernels/vector.h"

LG_INLINE lg_doubles select_larger(lg_doubles a, lg_doubles b) {
    return lg_select_doubles(a > b, a, b);
}

/* For x <= 0, to 1e-8 relative. */
LG_INLINE lg_doubles compute_exponential(lg_doubles x) {
    x = select_larger(x, lg_broadcast_double(-600));
    lg_doubles rounded = x * M_LOG2E + 0x1.8p52, rest = x - (rounded - 0x1.8p52) * M_LN2;
    lg_doubles series = lg_broadcast_double(1.0 / 5040);
    static const double TERMS[] = {1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1};
#pragma GCC unroll 7
    for (size_t i = 0; i < LG_COUNT(TERMS); i++)
        series = series * rest + TERMS[i];
    return series * (lg_doubles)((((lg_longs)rounded + 1023) & 2047) << 52);
}

static void normalise_scores(double *rows, size_t count, size_t width, const double *prior,
                             double lowest) {
    for (double *row = rows; row < rows + count * width; row += width) {
        lg_doubles tops = LG_LOAD(lg_doubles, row), sum = {0};
        for (size_t c = LG_DOUBLE_LANES; c < width; c += LG_DOUBLE_LANES)
            tops = select_larger(LG_LOAD(lg_doubles, row + c), tops);
        double top = tops[0];
        for (size_t i = 1; i < LG_DOUBLE_LANES; i++)
            top = tops[i] > top ? tops[i] : top;
        for (size_t c = 0; c < width; c += LG_DOUBLE_LANES)
            sum += compute_exponential(LG_LOAD(lg_doubles, row + c) - top) *
                   LG_LOAD(lg_doubles, prior + c);
        double mixture = top + log(lg_sum_doubles(sum));
        for (size_t c = 0; c < width; c += LG_DOUBLE_LANES)
            LG_STORE(lg_doubles, row + c) =
                select_larger(LG_LOAD(lg_doubles, row + c) - mixture, lg_broadcast_double(lowest));
    }
}

static void add_information(const lg_plane *counts, size_t rows, const double *row_totals,
                            const double *shares, lg_plane *restrict total) {
    double inverse[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++)
        inverse[j] = shares[j] > 0 ? 1 / shares[j] : 0;
    for (size_t row = 0; row < rows; row++) {
        if (row_totals[row] < 0.5)
            continue;
        double factor = 1 / row_totals[row];
        float logs[LG_PANEL];
        for (size_t j = 0; j < LG_PANEL; j++)
            logs[j] = (float)(counts->at[row][j] * inverse[j] * factor);
        for (size_t j = 0; j < LG_PANEL; j += LG_LANES) {
            lg_floats ratio = LG_LOAD(lg_floats, logs + j);
            LG_STORE(lg_floats, logs + j) = lg_compute_float_logs(
                lg_select_floats(ratio > 1e-20F, ratio, lg_broadcast_float(1)));
        }
        for (size_t j = 0; j < LG_PANEL; j++)
            total->at[row][j] += counts->at[row][j] * logs[j];
    }
}

LG_DEFINE_KERNELS(lg_likelihood_kernels) = {normalise_scores, add_information};
