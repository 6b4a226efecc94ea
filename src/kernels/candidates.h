/* From sums for each input to statistics for each guess, a panel of columns at a time. */
#pragma once

#include "kernels/sums.h"

enum { LG_VALUES = 256, LG_BITS = 8, LG_FACTOR_WIDTH = 8 };

/* A row for each input or guess. */
typedef struct {
    double at[LG_VALUES][LG_PANEL];
} lg_plane;

/* Element (i, k) of the left is left[i * left_row + k * left_column]. */
typedef struct {
    const double *left;
    size_t left_row, left_column;
    const double *right;
    size_t right_row;
} lg_factors;

/* The two guesses of the largest magnitude in each lane, and each guess's largest. */
typedef struct {
    int64_t leader[LG_PANEL], runner_up[LG_PANEL];
    double squares[LG_PANEL]; /* summed over the guesses */
    double peak[LG_VALUES];
} lg_top_candidates;

/* Those that take `lanes` work on as many of a plane's columns, rounded up to whole vectors. */
typedef struct {
    /* The XOR convolution of each plane with a function, summed. `spectra` holds each function's
     * Walsh-Hadamard transform, divided by 256. */
    void (*convolve_planes)(const lg_plane *planes, size_t count, size_t lanes,
                            const double *spectra, lg_plane *out);
    /* out = left x right, packed. `columns` is a multiple of LG_FACTOR_WIDTH. */
    void (*multiply_planes)(lg_factors factors, size_t rows, size_t inner, size_t columns,
                            double *out);
    /* Leaves in planes[0] the planes mixed by weights[guess][outputs][count] and times `scale`:
     * the one output, or the length of several. A lane whose scale is 0 becomes 0. */
    void (*combine_planes)(lg_plane *planes, size_t count, const double *weights, size_t outputs,
                           size_t candidate_count, size_t lanes, const double *scale);
    void (*rank_candidates)(const lg_plane *values, size_t candidate_count, size_t lanes,
                            lg_top_candidates *top_candidates);
} lg_candidate_kernels;

LG_DECLARE_KERNELS(lg_candidate_kernels)
