/* The inner loops of the passes over per-trace scores. */
#pragma once

#include "kernels/ranks.h"

enum {
    LG_DEPENDENCE_ROWS = 32, /* traces per block of the dependence kernels */
    LG_MAX_STRATA = 16,      /* sampled candidates per subkey */
    LG_MAX_FACTORS = 32,     /* subkeys in one product */
    LG_STEP_BITS = 4,        /* a histogram has 16 points an octave */
    LG_MIN_XOR_CANDIDATES = 16,
};

/* One value per trace of a block. */
typedef struct {
    _Alignas(64) double values[LG_DEPENDENCE_ROWS];
} lg_trace_values;

/* Per-candidate accumulators of one subkey. */
typedef struct {
    const double *origin;
    double *sums, *squares; /* of the distance from `origin` */
    double *lowest, *highest;
} lg_moment_rows;

typedef struct {
    /* out[i] = scores[i ^ correct] - scores[correct], for float32 scores whose `count` is a power
     * of two from LG_MIN_XOR_CANDIDATES up. Returns false if a score is not finite. */
    bool (*subtract_correct_score)(const void *scores, size_t count, size_t correct, double *out);

    /* Accumulates one row and returns its sum. `width` is a multiple of 32. */
    double (*add_moments)(const double *row, size_t width, lg_moment_rows moments);

    /* Locates a tile of differences on the grid whose bin `zero` is 0 and whose next point is
     * 1 / `scale`. `count_tile` adds them to bins x tile instead. */
    void (*split_tile)(const double *row, double scale, int32_t zero, lg_listed_tile *out);
    void (*count_tile)(const double *row, double scale, int32_t zero, float *counts);

    /* out[candidate] = the sum over bins of counts[bin][candidate] * weights[bin], for one tile. */
    void (*weigh_counts)(const float *counts, size_t bins, const double *weights, double *out);

    /* sums += row; `count` is a multiple of 8. */
    void (*add_row)(const double *row, size_t count, double *sums);

    /* out = the sum over `count` rows of weights[i] * rows[i]. */
    void (*combine_rows)(const lg_trace_values *rows, const double *weights, size_t count,
                         lg_trace_values *out);

    /* Adds to sums[d], for d from 0 to `count`, the elementary symmetric polynomial of degree d in
     * the factors, summed over the traces. */
    void (*add_symmetric_polynomials)(const lg_trace_values *factors, size_t count, double *sums);
} lg_score_kernels;

LG_DECLARE_KERNELS(lg_score_kernels)
