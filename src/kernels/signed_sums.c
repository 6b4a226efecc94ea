#include "kernels/signed_sums.h"

#include "kernels/samples.h"

/* A float holds the sum of this many 16-bit samples exactly. */
enum { EXACT_RUN = 256, VECTORS = LG_LANES == 16 ? 2 : 1 };

#define SIGN(byte, bit) (1 - 2 * ((byte) >> (bit)&1))
#define SIGNS_1(b)                                                                                 \
    {                                                                                              \
        SIGN(b, 0), SIGN(b, 1), SIGN(b, 2), SIGN(b, 3), SIGN(b, 4), SIGN(b, 5), SIGN(b, 6),        \
            SIGN(b, 7)                                                                             \
    }
#define SIGNS_4(b) SIGNS_1(b), SIGNS_1((b) + 1), SIGNS_1((b) + 2), SIGNS_1((b) + 3)
#define SIGNS_16(b) SIGNS_4(b), SIGNS_4((b) + 4), SIGNS_4((b) + 8), SIGNS_4((b) + 12)
#define SIGNS_64(b) SIGNS_16(b), SIGNS_16((b) + 16), SIGNS_16((b) + 32), SIGNS_16((b) + 48)
#define SIGNS_256 SIGNS_64(0), SIGNS_64(64), SIGNS_64(128), SIGNS_64(192)
static const float FLOAT_SIGNS[LG_VALUES][LG_BITS] = {SIGNS_256};
static const double DOUBLE_SIGNS[LG_VALUES][LG_BITS] = {SIGNS_256};

typedef struct {
    size_t count;
    const char *rows[EXACT_RUN];
    uint8_t signs[EXACT_RUN];
} row_run;

LG_INLINE void add_integers(const row_run *rows, lg_type type, double *sums) {
    const size_t size = lg_get_sample_size(type);
    for (size_t left = 0; left < LG_PANEL; left += VECTORS * LG_LANES) {
        lg_floats sum[VECTORS * LG_BITS] = {0};
        for (size_t i = 0; i < rows->count; i++) {
            const float *signs = FLOAT_SIGNS[rows->signs[i]];
            /* The next class's sums come from far away: fetch them while this one is added. */
            __builtin_prefetch(sums + LG_BITS * (LG_PANEL + left + i % (VECTORS * LG_LANES)), 1, 2);
#pragma GCC unroll 16
            for (size_t j = 0; j < VECTORS * LG_BITS; j++) {
                lg_ints x =
                    lg_load_ints(rows->rows[i] + (left + j % VECTORS * LG_LANES) * size, type);
                sum[j] += __builtin_convertvector(x, lg_floats) * signs[j / VECTORS];
            }
        }
#pragma GCC unroll 16
        for (size_t j = 0; j < VECTORS * LG_BITS; j++) {
            double *out = sums + j / VECTORS * LG_PANEL + left + j % VECTORS * LG_LANES;
            lg_floats done = sum[j];
            for (size_t half = 0; half < LG_LANES; half += LG_DOUBLE_LANES)
                LG_STORE(lg_doubles, out + half) +=
                    lg_load_doubles((const char *)&done + half * sizeof(float), LG_F32);
        }
    }
}

LG_INLINE void add_reals(const row_run *rows, lg_type type, const double *pivots, double *sums) {
    const size_t size = lg_get_sample_size(type);
    for (size_t left = 0; left < LG_PANEL; left += VECTORS * LG_DOUBLE_LANES) {
        lg_doubles sum[VECTORS * LG_BITS] = {0};
        for (size_t i = 0; i < rows->count; i++) {
            const double *signs = DOUBLE_SIGNS[rows->signs[i]];
#pragma GCC unroll 16
            for (size_t j = 0; j < VECTORS * LG_BITS; j++) {
                size_t at = left + j % VECTORS * LG_DOUBLE_LANES;
                lg_doubles x = lg_load_doubles(rows->rows[i] + at * size, type);
                sum[j] += (x - LG_LOAD(lg_doubles, pivots + at)) * signs[j / VECTORS];
            }
        }
#pragma GCC unroll 16
        for (size_t j = 0; j < VECTORS * LG_BITS; j++)
            LG_STORE(lg_doubles, sums + j / VECTORS * LG_PANEL + left +
                                     j % VECTORS * LG_DOUBLE_LANES) += sum[j];
    }
}

LG_INLINE void add_typed(lg_type type, const lg_signed_tile *tile) {
    row_run rows;
    for (size_t c = 0; c < LG_VALUES; c++)
        for (size_t at = tile->starts[c]; at < tile->starts[c + 1]; at += rows.count) {
            rows.count = lg_min(EXACT_RUN, tile->starts[c + 1] - at);
            for (size_t i = 0; i < rows.count; i++) {
                size_t row = tile->order[at + i];
                rows.rows[i] =
                    tile->samples + (row - tile->first_row) * LG_PANEL * lg_get_sample_size(type);
                rows.signs[i] = tile->signs[row];
            }
            double *sums = tile->sums + c * LG_BITS * LG_PANEL;
            if (type <= LG_U16 && !tile->pivots)
                add_integers(&rows, type, sums);
            else
                add_reals(&rows, type, tile->pivots, sums);
        }
}

static void add_tile(const lg_signed_tile *tile) {
    LG_WITH_SAMPLE_TYPE(tile->type, add_typed, tile);
}

LG_DEFINE_KERNELS(lg_signed_kernels) = {add_tile};
