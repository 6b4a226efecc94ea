#include "kernels/random.h"

#include <Random123/philox.h>
#include <math.h>

#include "kernels/vector.h"

enum { BLOCKS = LG_RANDOM_RUN / 4 };

#if LG_LANES >= 8
/* One block in the low half of each 64-bit lane. GCC does not find this form of the rounds. */
typedef uint64_t lanes __attribute__((vector_size(4 * LG_LANES)));

LG_INLINE lanes multiply_lanes(lanes x, uint32_t factor) {
#if LG_LANES == 16
    return (lanes)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#else
    return (lanes)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#endif
}

LG_INLINE void draw_blocks(const lg_random *stream, uint32_t first, uint32_t *out) {
    typedef uint32_t halves __attribute__((vector_size(2 * LG_LANES)));
#pragma GCC unroll 4
    for (uint32_t block = 0; block < BLOCKS; block += LG_DOUBLE_LANES) {
        lanes x[4];
        for (size_t word = 0; word < 4; word++)
            x[word] = (lanes){0} + (word ? stream->counter[word] : first + block);
        for (int lane = 0; lane < LG_DOUBLE_LANES; lane++)
            x[0][lane] += (uint64_t)lane;
#pragma GCC unroll 10
        for (uint32_t round = 0; round < PHILOX4x32_DEFAULT_ROUNDS; round++) {
            lanes left = multiply_lanes(x[0], PHILOX_M4x32_0),
                  right = multiply_lanes(x[2], PHILOX_M4x32_1);
            x[0] = right >> 32 ^ x[1] ^ (uint32_t)(stream->key[0] + round * PHILOX_W32_0);
            x[2] = left >> 32 ^ x[3] ^ (uint32_t)(stream->key[1] + round * PHILOX_W32_1);
            x[1] = right;
            x[3] = left;
        }
        for (size_t word = 0; word < 4; word++)
            LG_STORE(halves, out + word * BLOCKS + block) =
                __builtin_convertvector(x[word], halves);
    }
}
#else
LG_INLINE void draw_blocks(const lg_random *stream, uint32_t first, uint32_t *out) {
    philox4x32_key_t key = {{stream->key[0], stream->key[1]}};
    for (uint32_t block = 0; block < BLOCKS; block++) {
        philox4x32_ctr_t counter = {
            {first + block, stream->counter[1], stream->counter[2], stream->counter[3]}};
        philox4x32_ctr_t drawn = philox4x32(counter, key);
        for (size_t word = 0; word < 4; word++)
            out[word * BLOCKS + block] = drawn.v[word];
    }
}
#endif

static void draw_words(lg_random *random, uint32_t *out, size_t count) {
    const lg_random stream = *random;
    for (uint32_t run = 0; run < count / LG_RANDOM_RUN; run++)
        draw_blocks(&stream, stream.counter[0] + run * BLOCKS, out + (size_t)run * LG_RANDOM_RUN);
    random->counter[0] += (uint32_t)(count / 4);
}

/* sin(pi x) for x within -1/2 to 1/2. */
LG_INLINE lg_floats compute_sin_pi(lg_floats x) {
    lg_floats a = x * (float)M_PI, s = a * a;
    lg_floats series = 1.0F / 362880 - s * (1.0F / 39916800);
    series = 1.0F / 120 - s * (1.0F / 5040 - s * series);
    return a - a * s * (1.0F / 6 - s * series);
}

/* Box and Muller's pair, with the angle in one half plane and a spare bit for the other. */
static void draw_normals(lg_random *random, float *out, size_t count) {
    enum { HALF = LG_RANDOM_RUN / 2, BATCH = 16 * LG_RANDOM_RUN };
    uint32_t batch[BATCH];
    for (size_t first = 0; first < count; first += LG_RANDOM_RUN) {
        if (first % BATCH == 0)
            draw_words(random, batch, lg_min(BATCH, count - first));
        const uint32_t *drawn = batch + first % BATCH;
        for (size_t i = 0; i < HALF; i += LG_LANES) {
            lg_floats uniform =
                (__builtin_convertvector(LG_LOAD(lg_words, drawn + i), lg_floats) + 0.5F) *
                0x1p-32F;
            lg_floats radius = -2.0F * lg_compute_float_logs(uniform);
            for (int lane = 0; lane < LG_LANES; lane++)
                radius[lane] = sqrtf(radius[lane]);
            lg_words turn = LG_LOAD(lg_words, drawn + HALF + i);
            lg_floats angle = __builtin_convertvector((lg_ints)turn, lg_floats) * 0x1p-32F;
            lg_floats cosine = compute_sin_pi(0.5F - (lg_floats)((lg_ints)angle & INT32_MAX));
            LG_STORE(lg_floats, out + first + i) = radius * compute_sin_pi(angle);
            LG_STORE(lg_floats, out + first + HALF + i) =
                radius * (lg_floats)((lg_words)cosine ^ turn << 31);
        }
    }
}

LG_DEFINE_KERNELS(lg_random_kernels) = {.draw_words = draw_words, .draw_normals = draw_normals};
