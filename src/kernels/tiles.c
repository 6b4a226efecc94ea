#include "kernels/tiles.h"

#include "kernels/samples.h"

#if LG_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#endif

enum { SIDE = LG_TILE_SIDE };

/* In each lane, the sum of the products of the signed halves. */
LG_INLINE lg_ints multiply_halves(lg_ints a, lg_ints b) {
#if LG_LANES >= 8
    return lg_multiply_pairs(a, b);
#elif LG_LANES == 4 && defined(__SSE2__)
    return (lg_ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return ((lg_ints)((lg_words)a << 16) >> 16) * ((lg_ints)((lg_words)b << 16) >> 16) +
           (a >> 16) * (b >> 16);
#endif
}

#define MULTIPLY(a, b) ((a) * (b))

/* Keeps a sum in its register; GCC otherwise reorders integer sums and spills them. */
#if defined(__x86_64__) && LG_LANES > 1
#define PIN(sum) __asm__("" : "+v"(sum))
#else
#define PIN(sum) (void)(sum)
#endif

/* Defines name(left, right, step_count, out), which stores one tile. It covers the tile with blocks
 * of sums that fit the registers: 6 or 5 rows of two vectors, or all rows of one. */
#define DEFINE_TILE_PRODUCT(name, scalar, vector, multiply)                                        \
    LG_INLINE void name##_block(const scalar *left, const scalar *right, size_t step_count,        \
                                size_t height, size_t width, scalar out[]) {                       \
        enum { LANES = sizeof(vector) / sizeof(scalar) };                                          \
        vector sums[SIDE][2] = {0};                                                                \
        _Pragma("GCC unroll 2") for (size_t k = 0; k < step_count * SIDE; k += SIDE) {             \
            vector columns[2];                                                                     \
            LG_EACH(j, width) columns[j] = LG_LOAD(vector, right + k + j * LANES);                 \
            LG_EACH(i, height) {                                                                   \
                vector row = LG_LOAD(scalar, left + k + i) - (vector){0};                          \
                LG_EACH(j, width) {                                                                \
                    vector sum = sums[i][j] + multiply(row, columns[j]);                           \
                    PIN(sum);                                                                      \
                    sums[i][j] = sum;                                                              \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        LG_EACH(i, height)                                                                         \
        LG_EACH(j, width) LG_STORE(vector, out + i * SIDE + j * LANES) = sums[i][j];               \
    }                                                                                              \
    static void name(const scalar *left, const scalar *right, size_t step_count, scalar out[]) {   \
        enum { LANES = sizeof(vector) / sizeof(scalar), SECOND = 6, THIRD = 11 };                  \
        if ((size_t)LANES == SIDE)                                                                 \
            name##_block(left, right, step_count, SIDE, 1, out);                                   \
        for (size_t j = 0; (size_t)LANES < SIDE && j < SIDE; j += (size_t)2 * LANES) {             \
            name##_block(left, right + j, step_count, 6, 2, out + j);                              \
            for (size_t i = SECOND; i <= THIRD; i += 5)                                            \
                name##_block(left + i, right + j, step_count, 5, 2, out + i * SIDE + j);           \
        }                                                                                          \
    }

DEFINE_TILE_PRODUCT(compute_double_tile, double, lg_doubles, MULTIPLY)
DEFINE_TILE_PRODUCT(compute_float_tile, float, lg_floats, MULTIPLY)
DEFINE_TILE_PRODUCT(compute_integer_tile, int32_t, lg_ints, multiply_halves)

static void multiply_doubles(const void *left, const void *right, size_t step_count, double *tile) {
    double sums[LG_TILE_SIZE];
    compute_double_tile(left, right, step_count, sums);
    for (size_t i = 0; i < LG_TILE_SIZE; i++)
        tile[i] += sums[i];
}

static void multiply_floats(const void *left, const void *right, size_t step_count, double *tile) {
    float sums[LG_TILE_SIZE];
    compute_float_tile(left, right, step_count, sums);
    for (size_t i = 0; i < LG_TILE_SIZE; i++)
        tile[i] += sums[i];
}

static void multiply_integers(const void *left, const void *right, size_t step_count,
                              double *tile) {
    int32_t sums[LG_TILE_SIZE];
    compute_integer_tile(left, right, step_count, sums);
    for (size_t i = 0; i < LG_TILE_SIZE; i++)
        tile[i] += sums[i];
}

LG_INLINE void pack_typed_row(const double *values, const double *centres, const double *scales,
                              size_t panel_count, lg_packed_type type, bool squares, size_t row,
                              char *panels, size_t panel_bytes) {
    for (size_t first = 0; first < panel_count * SIDE; first += SIDE, panels += panel_bytes) {
        double scaled[SIDE];
        for (size_t i = 0; i < SIDE; i++) {
            scaled[i] = (values[first + i] - centres[first + i]) * scales[first + i];
            scaled[i] *= squares ? scaled[i] : 1;
        }
        if (type == LG_PACKED_F64)
            memcpy((double *)panels + row * SIDE, scaled, sizeof scaled);
        for (size_t i = 0; type == LG_PACKED_F32 && i < SIDE; i++)
            ((float *)panels)[row * SIDE + i] = (float)scaled[i];
        uint32_t *step = (uint32_t *)panels + row / 2 * SIDE;
        for (size_t i = 0; type == LG_PACKED_I16 && row % 2 == 0 && i < SIDE; i++)
            step[i] = (uint32_t)(int32_t)scaled[i] & 0xFFFF;
        for (size_t i = 0; type == LG_PACKED_I16 && row % 2 == 1 && i < SIDE; i++)
            step[i] |= (uint32_t)(int32_t)scaled[i] << 16;
    }
}

static void pack_row(const double *values, const double *centres, const double *scales,
                     size_t panel_count, lg_packed_type type, unsigned power, size_t row,
                     char *panels, size_t panel_bytes) {
    LG_EACH(variant, (size_t)2 * LG_PACKED_TYPES) {
        if (type == variant / 2 && power == 1 + variant % 2)
            pack_typed_row(values, centres, scales, panel_count, variant / 2, variant % 2, row,
                           panels, panel_bytes);
    }
}

LG_INLINE void load_typed_row(lg_type type, const char *samples, size_t count, double *values) {
    for (size_t next = 0; next < count; next += LG_DOUBLE_LANES) {
        size_t i = next + LG_DOUBLE_LANES > count ? count - LG_DOUBLE_LANES : next;
        LG_STORE(lg_doubles, values + i) =
            lg_load_doubles(samples + i * lg_get_sample_size(type), type);
    }
}

static void load_row(lg_matrix matrix, size_t row, double *values) {
    bool is_native = (matrix.type <= LG_U16 || matrix.type >= LG_F32) && !matrix.swapped &&
                     matrix.column_stride == (ptrdiff_t)lg_get_sample_size(matrix.type);
    if (is_native && matrix.columns >= LG_DOUBLE_LANES)
        LG_WITH_SAMPLE_TYPE(matrix.type, load_typed_row, lg_matrix_get_address(matrix, row, 0),
                            matrix.columns, values);
    else
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(matrix, (lg_span){row, 1}), values,
                                     matrix.columns);
}

static void add_deviations(const double *restrict values, const double *restrict origins,
                           size_t count, double *restrict sums, double *restrict squares) {
    for (size_t i = 0; i < count; i++) {
        double deviation = values[i] - origins[i];
        sums[i] += deviation;
        squares[i] += deviation * deviation;
    }
}

static void update_peaks(const double *restrict values, const double *restrict centres,
                         size_t count, double *restrict peaks) {
    for (size_t i = 0; i < count; i++) {
        double size = fabs(values[i] - centres[i]);
        peaks[i] = size > peaks[i] ? size : peaks[i];
    }
}

static void pack_points(const int8_t *block, const uint32_t *rows, size_t step_count, bool squares,
                        char *panels, size_t panel_bytes) {
    enum { PREFETCH_STEPS = 8 };
    for (size_t step = 0; step < step_count; step++) {
        for (size_t half = 0; half < 2 && step + PREFETCH_STEPS < step_count; half++)
            __builtin_prefetch(block +
                               (size_t)rows[2 * (step + PREFETCH_STEPS) + half] * LG_POINT_BLOCK);
        const char *first = (const char *)block + (size_t)rows[2 * step] * LG_POINT_BLOCK;
        const char *second = (const char *)block + (size_t)rows[2 * step + 1] * LG_POINT_BLOCK;
        LG_EACH(part, LG_POINT_BLOCK / LG_LANES) {
            size_t i = part * LG_LANES;
            lg_ints low = lg_load_ints(first + i, LG_I8), high = lg_load_ints(second + i, LG_I8);
            if (squares) {
                low = (low * low + 4) >> 3;
                high = (high * high + 4) >> 3;
            }
            LG_STORE(lg_words, panels + i / SIDE * panel_bytes + 4 * (step * SIDE + i % SIDE)) =
                ((lg_words)low & 0xFFFF) | (lg_words)high << 16;
        }
    }
}

static void add_class_products(const void *left, const void *right,
                               const lg_class_segment *segments, size_t segment_count,
                               lg_tile_plane planes[LG_PLANE_COUNT]) {
    for (size_t index = 0, offset = 0; index < segment_count; index++) {
        const lg_class_segment segment = segments[index];
        int32_t products[LG_TILE_SIZE];
        compute_integer_tile((const int32_t *)left + offset, (const int32_t *)right + offset,
                             segment.step_count, products);
        offset += (size_t)segment.step_count * SIDE;
        float *sums = planes[LG_PLANE_PARTIAL].values;
        for (size_t i = 0; segment.continues_class && i < LG_TILE_SIZE; i++)
            sums[i] += (float)products[i];
        for (size_t i = 0; !segment.continues_class && i < LG_TILE_SIZE; i++)
            sums[i] = (float)products[i];
        if (!segment.ends_class)
            continue;
        for (size_t i = 0; i < LG_TILE_SIZE; i++) {
            planes[LG_PLANE_WEIGHTED].values[i] += segment.weight * sums[i];
            planes[LG_PLANE_SQUARES].values[i] += segment.inverse_size * sums[i] * sums[i];
        }
        for (unsigned bits = segment.class_index; bits; bits &= bits - 1) {
            float *plane = planes[LG_PLANE_BIT_0 + __builtin_ctz(bits)].values;
            LG_EACH(i, LG_TILE_SIZE / LG_LANES) {
                LG_STORE(lg_floats, plane + i * LG_LANES) +=
                    LG_LOAD(lg_floats, sums + i * LG_LANES);
            }
        }
    }
}

LG_DEFINE_KERNELS(lg_tile_kernels) = {{multiply_doubles, multiply_floats, multiply_integers},
                                      pack_row,
                                      load_row,
                                      add_deviations,
                                      update_peaks,
                                      pack_points,
                                      add_class_products};
