/* Quantizing a column of samples on a grid. The types are those of lg_get_packed_type. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

typedef struct {
    /* Returns false if a sample is not finite. */
    bool (*find_range)(const void *samples, lg_type type, size_t count, double *low, double *high);
    /* codes[i] = floor(samples[i] * scale) - origin, after clamping to `fences` unless it is NULL.
     */
    void (*encode_samples)(const void *samples, lg_type type, size_t count, const double *fences,
                           double scale, double origin, uint16_t *codes);
    /* Lists the indices that are not zero. Reads in runs of 16. */
    size_t (*list_nonzero)(const uint32_t *counts, size_t count, uint16_t *indices);
} lg_code_kernels;

LG_DECLARE_KERNELS(lg_code_kernels)
