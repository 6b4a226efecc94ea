/* Loading samples of any type that the kernels read in place. Call with a constant type.
 * GCC turns a direct conversion into scalar code, hence the intrinsics and the single steps. */
#pragma once

#include "kernels/vector.h"

LG_INLINE size_t lg_get_sample_size(lg_type type) {
    return type <= LG_U8 ? 1 : type <= LG_U16 ? 2 : type == LG_F32 ? 4 : 8;
}

/* Calls function(constant, ...) with the constant that equals `type`. */
#define LG_WITH_SAMPLE_TYPE(type, function, ...)                                                   \
    ((type) == LG_I8    ? function(LG_I8, __VA_ARGS__)                                             \
     : (type) == LG_U8  ? function(LG_U8, __VA_ARGS__)                                             \
     : (type) == LG_I16 ? function(LG_I16, __VA_ARGS__)                                            \
     : (type) == LG_U16 ? function(LG_U16, __VA_ARGS__)                                            \
     : (type) == LG_F32 ? function(LG_F32, __VA_ARGS__)                                            \
                        : function(LG_F64, __VA_ARGS__))

/* LG_LANES integers of 8 or 16 bits. */
LG_INLINE lg_ints lg_load_ints(const char *address, lg_type type) {
#if LG_LANES == 16
    if (type <= LG_U8) {
        __m128i bytes = LG_LOAD(__m128i, address);
        return (lg_ints)(type == LG_I8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
    }
    __m256i shorts = LG_LOAD(__m256i, address);
    return (lg_ints)(type == LG_I16 ? _mm512_cvtepi16_epi32(shorts)
                                    : _mm512_cvtepu16_epi32(shorts));
#elif LG_LANES == 8
    if (type <= LG_U8) {
        __m128i bytes = _mm_loadu_si64(address);
        return (lg_ints)(type == LG_I8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
    }
    __m128i shorts = LG_LOAD(__m128i, address);
    return (lg_ints)(type == LG_I16 ? _mm256_cvtepi16_epi32(shorts)
                                    : _mm256_cvtepu16_epi32(shorts));
#else
    typedef int8_t i8 __attribute__((vector_size(LG_LANES)));
    typedef uint8_t u8 __attribute__((vector_size(LG_LANES)));
    typedef int16_t i16 __attribute__((vector_size(2 * LG_LANES)));
    typedef uint16_t u16 __attribute__((vector_size(2 * LG_LANES)));
    if (type == LG_U16)
        return __builtin_convertvector(LG_LOAD(u16, address), lg_ints);
    i16 shorts = type == LG_I16  ? LG_LOAD(i16, address)
                 : type == LG_I8 ? __builtin_convertvector(LG_LOAD(i8, address), i16)
                                 : __builtin_convertvector(LG_LOAD(u8, address), i16);
    return __builtin_convertvector(shorts, lg_ints);
#endif
}

/* LG_DOUBLE_LANES samples: integers of 8 or 16 bits, floats or doubles. */
LG_INLINE lg_doubles lg_load_doubles(const char *address, lg_type type) {
    if (type == LG_F64)
        return LG_LOAD(lg_doubles, address);
#if LG_LANES == 16
    if (type == LG_F32)
        return _mm512_cvtps_pd(LG_LOAD(__m256, address));
    __m128i packed = type <= LG_U8 ? _mm_loadu_si64(address) : LG_LOAD(__m128i, address);
    return _mm512_cvtepi64_pd(type == LG_I8    ? _mm512_cvtepi8_epi64(packed)
                              : type == LG_U8  ? _mm512_cvtepu8_epi64(packed)
                              : type == LG_I16 ? _mm512_cvtepi16_epi64(packed)
                                               : _mm512_cvtepu16_epi64(packed));
#elif LG_LANES == 8
    if (type == LG_F32)
        return _mm256_cvtps_pd(LG_LOAD(__m128, address));
    __m128i packed =
        type <= LG_U8 ? _mm_cvtsi32_si128(LG_LOAD(int32_t, address)) : _mm_loadu_si64(address);
    return _mm256_cvtepi32_pd(type == LG_I8    ? _mm_cvtepi8_epi32(packed)
                              : type == LG_U8  ? _mm_cvtepu8_epi32(packed)
                              : type == LG_I16 ? _mm_cvtepi16_epi32(packed)
                                               : _mm_cvtepu16_epi32(packed));
#else
    lg_doubles values = {0};
    for (int lane = 0; lane < LG_DOUBLE_LANES; lane++, address += lg_get_sample_size(type))
        values[lane] = type == LG_I8    ? LG_LOAD(int8_t, address)
                       : type == LG_U8  ? LG_LOAD(uint8_t, address)
                       : type == LG_I16 ? LG_LOAD(int16_t, address)
                       : type == LG_U16 ? LG_LOAD(uint16_t, address)
                                        : LG_LOAD(float, address);
    return values;
#endif
}

#if LG_LANES >= 8
/* 2 * LG_LANES integers of 8 or 16 bits. */
LG_INLINE lg_shorts lg_load_shorts(const char *address, lg_type type) {
    if (type > LG_U8)
        return LG_LOAD(lg_shorts, address);
#if LG_LANES == 16
    __m256i bytes = LG_LOAD(__m256i, address);
    return (lg_shorts)(type == LG_I8 ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
#else
    __m128i bytes = LG_LOAD(__m128i, address);
    return (lg_shorts)(type == LG_I8 ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
#endif
}

/* The first or second half of the lanes. */
LG_INLINE lg_ints lg_widen_half_to_ints(lg_shorts values, size_t half) {
#if LG_LANES == 16
    return (lg_ints)_mm512_cvtepi16_epi32(half ? _mm512_extracti64x4_epi64((__m512i)values, 1)
                                               : _mm512_castsi512_si256((__m512i)values));
#else
    return (lg_ints)_mm256_cvtepi16_epi32(half ? _mm256_extracti128_si256((__m256i)values, 1)
                                               : _mm256_castsi256_si128((__m256i)values));
#endif
}

/* Two rows' 2 * LG_LANES samples, side by side in 32-bit lanes, but not in their order. */
LG_INLINE void lg_load_pairs(const char *one, const char *other, lg_type type, lg_ints pairs[2]) {
    lg_shorts a = lg_load_shorts(one, type), b = lg_load_shorts(other, type);
    __asm__("" : "+v"(a), "+v"(b)); /* GCC would load each twice, mostly across two cache lines */
#if LG_LANES == 16
    pairs[0] = (lg_ints)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
    pairs[1] = (lg_ints)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
#else
    pairs[0] = (lg_ints)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
    pairs[1] = (lg_ints)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
#endif
}

/* In each lane, the sum of the products of the signed halves. */
LG_INLINE lg_ints lg_multiply_pairs(lg_ints a, lg_ints b) {
#if LG_LANES == 16
    return (lg_ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#else
    return (lg_ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#endif
}

/* Puts the lanes of lg_load_pairs in order. */
LG_INLINE void lg_order_pairs(lg_ints values[2]) {
    lg_longs a = (lg_longs)values[0], b = (lg_longs)values[1];
#if LG_LANES == 16
    values[0] = (lg_ints)__builtin_shufflevector(a, b, 0, 1, 8, 9, 2, 3, 10, 11);
    values[1] = (lg_ints)__builtin_shufflevector(a, b, 4, 5, 12, 13, 6, 7, 14, 15);
#else
    values[0] = (lg_ints)__builtin_shufflevector(a, b, 0, 1, 4, 5);
    values[1] = (lg_ints)__builtin_shufflevector(a, b, 2, 3, 6, 7);
#endif
}
#endif

/* Adds each 32-bit lane, shifted left, to a 64-bit sum. */
LG_INLINE void lg_add_widened(int64_t *sums, lg_ints values, bool is_signed, int shift) {
#if LG_LANES == 16
    __m256i halves[] = {_mm512_castsi512_si256((__m512i)values),
                        _mm512_extracti64x4_epi64((__m512i)values, 1)};
    for (int half = 0; half < 2; half++)
        LG_STORE(__m512i, sums + 8 * half) += _mm512_slli_epi64(
            is_signed ? _mm512_cvtepi32_epi64(halves[half]) : _mm512_cvtepu32_epi64(halves[half]),
            shift);
#elif LG_LANES == 8
    __m128i halves[] = {_mm256_castsi256_si128((__m256i)values),
                        _mm256_extracti128_si256((__m256i)values, 1)};
    for (int half = 0; half < 2; half++)
        LG_STORE(__m256i, sums + 4 * half) += _mm256_slli_epi64(
            is_signed ? _mm256_cvtepi32_epi64(halves[half]) : _mm256_cvtepu32_epi64(halves[half]),
            shift);
#else
    for (int lane = 0; lane < LG_LANES; lane++)
        sums[lane] += (is_signed ? (int64_t)values[lane] : (int64_t)(uint32_t)values[lane]) *
                      ((int64_t)1 << shift);
#endif
}

/* The first or second half of the lanes. */
LG_INLINE lg_doubles lg_widen_half_to_doubles(lg_ints values, size_t half) {
#if LG_LANES == 16
    return _mm512_cvtepi32_pd(half ? _mm512_extracti64x4_epi64((__m512i)values, 1)
                                   : _mm512_castsi512_si256((__m512i)values));
#elif LG_LANES == 8
    return _mm256_cvtepi32_pd(half ? _mm256_extracti128_si256((__m256i)values, 1)
                                   : _mm256_castsi256_si128((__m256i)values));
#else
    lg_doubles wide = {0};
    for (size_t lane = 0; lane < LG_DOUBLE_LANES; lane++)
        wide[lane] = values[half * LG_DOUBLE_LANES + lane];
    return wide;
#endif
}

/* LG_LANES floats or doubles. Sets the lanes of `lost` whose double no float equals. */
LG_INLINE lg_floats lg_load_floats(const char *address, lg_type type, lg_ints *lost) {
    if (type == LG_F32)
        return LG_LOAD(lg_floats, address);
    float narrow[LG_LANES];
    int32_t differs[LG_LANES];
    for (size_t lane = 0; lane < LG_LANES; lane++) {
        double wide = LG_LOAD(double, address + lane * sizeof wide);
        narrow[lane] = (float)wide;
        differs[lane] = wide != narrow[lane];
    }
    *lost = LG_LOAD(lg_ints, differs);
    return LG_LOAD(lg_floats, narrow);
}
