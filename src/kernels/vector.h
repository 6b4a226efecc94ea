/* Vectors of the width that this CPU level has. The scalar level has a single lane. */
#pragma once

#include <math.h>
#include <string.h>

#include "util/matrix.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* LG_LANES, the 32-bit lanes of a vector, comes from the build. */
#define LG_DOUBLE_LANES ((LG_LANES + 1) / 2)

typedef float lg_floats __attribute__((vector_size(4 * LG_LANES)));
typedef int16_t lg_shorts __attribute__((vector_size(4 * LG_LANES)));
typedef int32_t lg_ints __attribute__((vector_size(4 * LG_LANES)));
typedef uint32_t lg_words __attribute__((vector_size(4 * LG_LANES)));
typedef double lg_doubles __attribute__((vector_size(8 * LG_DOUBLE_LANES)));
typedef int64_t lg_longs __attribute__((vector_size(8 * LG_DOUBLE_LANES)));

/* Loads and stores that need no alignment: LG_LOAD(lg_floats, address). */
#define LG_LOAD(type, address)                                                                     \
    (((const struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)
#define LG_STORE(type, address)                                                                    \
    (((struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)

/* A loop that is unrolled whole. */
#define LG_EACH(i, count) _Pragma("GCC unroll 16") for (size_t(i) = 0; (i) < (count); (i)++)

LG_INLINE lg_floats lg_broadcast_float(float value) {
    return value - (lg_floats){0};
}

LG_INLINE lg_doubles lg_broadcast_double(double value) {
    return value - (lg_doubles){0};
}

/* `mask` is the result of a comparison. */
LG_INLINE lg_floats lg_select_floats(lg_ints mask, lg_floats yes, lg_floats no) {
    return (lg_floats)(((lg_ints)yes & mask) | ((lg_ints)no & ~mask));
}

LG_INLINE lg_doubles lg_select_doubles(lg_longs mask, lg_doubles yes, lg_doubles no) {
    return (lg_doubles)(((lg_longs)yes & mask) | ((lg_longs)no & ~mask));
}

LG_INLINE double lg_sum_floats(lg_floats values) {
    double total = 0;
    for (int lane = 0; lane < LG_LANES; lane++)
        total += values[lane];
    return total;
}

LG_INLINE double lg_sum_doubles(lg_doubles values) {
    double total = 0;
    for (int lane = 0; lane < LG_DOUBLE_LANES; lane++)
        total += values[lane];
    return total;
}

#if LG_DOUBLE_LANES == 8
#define LG_ZIP(half)                                                                               \
    (half), (half) + 8, (half) + 1, (half) + 9, (half) + 2, (half) + 10, (half) + 3, (half) + 11
#elif LG_DOUBLE_LANES == 4
#define LG_ZIP(half) (half), (half) + 4, (half) + 1, (half) + 5
#elif LG_DOUBLE_LANES == 2
#define LG_ZIP(half) (half), (half) + 2
#else
#define LG_ZIP(half) (half)
#endif

/* Zipping a square's halves, once for each bit of its side, transposes it. */
LG_INLINE void lg_transpose_square(lg_doubles square[LG_DOUBLE_LANES]) {
    enum { HALF = LG_DOUBLE_LANES / 2, ROUNDS = __builtin_ctz(LG_DOUBLE_LANES) };
    for (int round = 0; round < ROUNDS; round++) {
        lg_doubles old[LG_DOUBLE_LANES];
        LG_EACH(i, LG_DOUBLE_LANES) old[i] = square[i];
        LG_EACH(i, LG_DOUBLE_LANES) {
            square[i] = i % 2 ? __builtin_shufflevector(old[i / 2], old[i / 2 + HALF], LG_ZIP(HALF))
                              : __builtin_shufflevector(old[i / 2], old[i / 2 + HALF], LG_ZIP(0));
        }
    }
}

/* Natural logarithm of positive, normal floats, to 4e-7 relative. */
LG_INLINE lg_floats lg_compute_float_logs(lg_floats x) {
    lg_ints exponent = ((lg_ints)x - 0x3F3504F3) >> 23; /* leaves a mantissa around 1 */
    lg_floats f = (lg_floats)((lg_words)x - ((lg_words)exponent << 23)) - 1.0F;
    lg_floats series = lg_broadcast_float(-0.10008665F);
    series = series * f + 0.16168954F;
    series = series * f - 0.17263581F;
    series = series * f + 0.19909037F;
    series = series * f - 0.24969493F;
    series = series * f + 0.33334627F;
    series = series * f - 0.50000367F;
    return __builtin_convertvector(exponent, lg_floats) * 0.69314718F + (f + f * f * series);
}

/* ln(whole) for a positive normal number, to 1e-15 relative, in a form that loops vectorise.
 * `less_one` is whole - 1, which the caller may know to more digits. */
LG_INLINE double lg_compute_log(double whole, double less_one) {
    double mantissa = 0, exponent = 0;
    uint64_t bits = 0;
    memcpy(&bits, &whole, sizeof bits);
    uint64_t power = (bits + 0x4000000000000000 - 0x3FE6A09E667F3BCD) >> 52,
             as_double = power | 0x4330000000000000;
    bits -= (power - 1024) << 52;
    memcpy(&mantissa, &bits, sizeof bits);
    memcpy(&exponent, &as_double, sizeof bits);
    exponent -= 0x1p52 + 1024;
    double excess = exponent == 0 ? less_one : mantissa - 1, s = excess / (2 + excess), series = 0;
#pragma GCC unroll 10
    for (int k = 19; k >= 1; k -= 2)
        series = series * (s * s) + 2.0 / k;
    return exponent * M_LN2 + s * series;
}
