/* Sliding a short pattern along a signal, which is faster than a Fourier transform. */
#pragma once

#include "kernels/levels.h"

/* Both `signal` and `out` need room for this many more values than are used. */
enum { LG_CORRELATION_SLACK = 128 };

typedef struct {
    /* out[i] = the sum of pattern[j] * signal[i + j], for i below `starts`. `out` may be `signal`.
     */
    void (*correlate_pattern)(const float *signal, size_t starts, const float *pattern,
                              size_t width, float *out);
} lg_correlation_kernels;

LG_DECLARE_KERNELS(lg_correlation_kernels)
