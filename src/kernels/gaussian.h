/* Log-likelihoods of a point under many spherical Gaussians, in single precision. */
#pragma once

#include "kernels/levels.h"

/* Counts are multiples of this. */
enum { LG_GAUSSIAN_WIDTH = 16 };

typedef struct {
    /* out[c] = -|point - centres[.][c]|^2 / 2, for centres[dimension][count]. Returns the largest.
     */
    float (*compute_log_densities)(const float *point, const float *centres, size_t dimension_count,
                                   size_t count, float *out);
    /* The sum of exp(values - maximum). */
    double (*sum_exponentials)(const float *values, size_t count, float maximum);
} lg_gaussian_kernels;

LG_DECLARE_KERNELS(lg_gaussian_kernels)
