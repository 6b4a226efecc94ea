#include "kernels/codes.h"

#include <math.h>

#include "kernels/samples.h"

LG_INLINE lg_doubles load_padded(const char *samples, lg_type type, size_t first, size_t count) {
    size_t size = lg_get_sample_size(type);
    if (first + LG_DOUBLE_LANES <= count)
        return lg_load_doubles(samples + first * size, type);
    char padded[8 * LG_DOUBLE_LANES] = {0}; /* the ragged end repeats its last sample */
    for (size_t lane = 0; lane < LG_DOUBLE_LANES; lane++)
        memcpy(padded + lane * size, samples + lg_min(first + lane, count - 1) * size, size);
    return lg_load_doubles(padded, type);
}

/* Offset to unsigned, so that one loop serves all four types. */
LG_INLINE void find_short_range(const char *samples, lg_type type, size_t count, double *low,
                                double *high) {
    const uint16_t offset = type == LG_I8 ? 0x80 : type == LG_I16 ? 0x8000 : 0;
    uint16_t lowest = UINT16_MAX, highest = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t x =
            offset ^ (type <= LG_U8 ? (uint8_t)samples[i] : LG_LOAD(uint16_t, samples + 2 * i));
        lowest = x < lowest ? x : lowest;
        highest = x > highest ? x : highest;
    }
    *low = fmin(*low, lowest - offset);
    *high = fmax(*high, highest - offset);
}

LG_INLINE bool find_typed_range(lg_type type, const char *samples, size_t count, double *low,
                                double *high) {
    if (type <= LG_U16 && count) {
        find_short_range(samples, type, count, low, high);
        return true;
    }
    lg_doubles lowest = lg_broadcast_double(INFINITY), highest = -lowest, zeros = {0};
    for (size_t i = 0; i < count; i += LG_DOUBLE_LANES) {
        lg_doubles x = load_padded(samples, type, i, count);
        lowest = lg_select_doubles(x < lowest, x, lowest);
        highest = lg_select_doubles(x > highest, x, highest);
        zeros += x * 0; /* NaN after anything that is not finite */
    }
    for (int lane = 0; lane < LG_DOUBLE_LANES; lane++) {
        *low = fmin(*low, lowest[lane]);
        *high = fmax(*high, highest[lane]);
    }
    return lg_sum_doubles(zeros) == 0;
}

LG_INLINE void encode_typed(lg_type type, const char *samples, size_t count, const double *fences,
                            double scale, double origin, uint16_t *codes) {
    typedef int32_t steps __attribute__((vector_size(4 * LG_DOUBLE_LANES)));
    typedef uint16_t shorts __attribute__((vector_size(2 * LG_DOUBLE_LANES)));
    size_t i = 0;
    typedef uint16_t all_shorts __attribute__((vector_size(2 * LG_LANES)));
    bool is_integer = type <= LG_U16 && !fences && scale == 1 && fabs(origin) <= 1 << 20;
    for (; is_integer && i + LG_LANES <= count; i += LG_LANES)
        LG_STORE(all_shorts, codes + i) = __builtin_convertvector(
            lg_load_ints(samples + i * lg_get_sample_size(type), type) - (int32_t)origin,
            all_shorts);
    for (; i < count; i += LG_DOUBLE_LANES) {
        lg_doubles x = load_padded(samples, type, i, count);
        if (fences) {
            x = lg_select_doubles(x < fences[0], lg_broadcast_double(fences[0]), x);
            x = lg_select_doubles(x > fences[1], lg_broadcast_double(fences[1]), x);
        }
        x *= scale;
        /* Truncation is the floor here, but the subtraction may have rounded up to a step. */
        steps step = __builtin_convertvector(x - origin, steps);
        if (type >= LG_F32)
            step += __builtin_convertvector(__builtin_convertvector(step, lg_doubles) + origin > x,
                                            steps);
        shorts code = __builtin_convertvector(step, shorts);
        if (i + LG_DOUBLE_LANES <= count)
            LG_STORE(shorts, codes + i) = code;
        else
            memcpy(codes + i, &code, 2 * (count - i));
    }
}

static bool find_range(const void *samples, lg_type type, size_t count, double *low, double *high) {
    return LG_WITH_SAMPLE_TYPE(type, find_typed_range, samples, count, low, high);
}

static void encode_samples(const void *samples, lg_type type, size_t count, const double *fences,
                           double scale, double origin, uint16_t *codes) {
    LG_WITH_SAMPLE_TYPE(type, encode_typed, samples, count, fences, scale, origin, codes);
}

static size_t list_nonzero(const uint32_t *counts, size_t count, uint16_t *indices) {
    enum { RUN = 16 };
    size_t nonzero_count = 0;
    for (size_t first = 0; first < count; first += RUN) {
        unsigned occupied = 0;
#if LG_LANES == 16
        __m512i run = LG_LOAD(__m512i, counts + first);
        occupied = _mm512_test_epi32_mask(run, run);
#else
        for (size_t i = 0; i < RUN; i++)
            occupied |= (counts[first + i] ? ~0U : 0) & 1U << i;
#endif
        for (; occupied; occupied &= occupied - 1)
            indices[nonzero_count++] = (uint16_t)(first + (size_t)__builtin_ctz(occupied));
    }
    return nonzero_count;
}

LG_DEFINE_KERNELS(lg_code_kernels) = {find_range, encode_samples, list_nonzero};
