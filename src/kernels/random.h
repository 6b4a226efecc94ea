/* Random numbers in bulk. */
#pragma once

#include "kernels/levels.h"
#include "math/random.h"

/* The next `count` words of a stream, rounded up to this many, are drawn at once. */
enum { LG_RANDOM_RUN = 64 };

typedef struct {
    /* The same at every CPU level. `count` is a multiple of LG_RANDOM_RUN. */
    void (*draw_words)(lg_random *random, uint32_t *out, size_t count);
    /* Standard normal values, to 6.7 sigma; the levels agree to rounding. */
    void (*draw_normals)(lg_random *random, float *out, size_t count);
} lg_random_kernels;

LG_DECLARE_KERNELS(lg_random_kernels)
