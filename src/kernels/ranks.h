/* The inner loops of key rank and guessing entropy. */
#pragma once

#include "kernels/levels.h"

/* Rows of candidates are padded to a multiple of LG_RANK_TILE. */
enum {
    LG_MAX_FOLDS = 10,
    LG_RANK_TILE = 32,
    LG_RANK_NODES = 4,
    LG_RANK_RUN = 64,
    LG_SPARE_BINS = 16,
    LG_BATCH_NODES = 16
};

/* Complex values for one tile of candidates at a few nodes of an integral. */
typedef struct {
    double real[LG_RANK_NODES][LG_RANK_TILE], imaginary[LG_RANK_NODES][LG_RANK_TILE];
} lg_node_tile;

/* A function of a bin's value at those nodes: nodes x {real, imaginary}. */
typedef struct {
    _Alignas(64) double at[2 * LG_RANK_NODES];
} lg_wave_row;

/* Where one trace's differences lie, for a tile: between a bin and the next. */
typedef struct {
    double upper_weight[LG_RANK_TILE];
    uint16_t bin[LG_RANK_TILE];
} lg_listed_tile;

typedef struct {
    /* out[i] = the sum of weights[j] * in[i - shifts[j]], with `shifts` ascending. `in` has
     * LG_RANK_RUN zeros before it, and `count` is a multiple of LG_RANK_RUN. */
    void (*convolve_counts)(const double *in, const uint32_t *shifts, const double *weights,
                            size_t taps, double *out, size_t count);
    /* The highest score, and how many equal `correct_score`, which is among them. */
    double (*find_highest_score)(const double *scores, size_t count, double correct_score,
                                 size_t *equal);
    /* The bin of each (best - score) * scale, or beyond `bins` one of LG_SPARE_BINS, so that
     * counting those does not wait on one counter. Returns the end of the bins in use. */
    size_t (*bin_costs)(const double *scores, size_t count, double best, double scale, int32_t bins,
                        int32_t *bin_indices);
    /* Of one tile: draw d adds the rows from rows[starts[d]] to before rows[starts[d + 1]] to
     * the sums that start at d * sums_stride, or `overwrites` to zero. */
    void (*add_rows)(const double *tile, size_t stride, const uint16_t *rows,
                     const uint32_t *starts, size_t draws, bool overwrites, double *sums,
                     size_t sums_stride);
    /* The waves summed over histograms (bins x tile), or over a list of traces. */
    void (*transform_counts)(const float *counts, size_t bins, const lg_wave_row *waves,
                             lg_node_tile *out);
    void (*transform_list)(const lg_listed_tile *list, size_t traces, const lg_wave_row *waves,
                           lg_node_tile *out);
    /* From each fold's values, in tiles 1 on, to the sum of all folds' and then of each one's
     * others. Then multiplies each by its scales[replicate][candidate], if those are given. */
    void (*leave_out_folds)(lg_node_tile *tiles, size_t replicates, const double *scales);
    /* sizes[bin] * exp(I k step values[bin]) for LG_BATCH_NODES values of k from `first`; each
     * LG_RANK_NODES of them `stride` rows after the last. Arrays are padded to eight. */
    void (*compute_waves)(const double *values, const double *sizes, size_t bins, double step,
                          double first, lg_wave_row *waves, size_t stride);
    /* exp(x) for x below 700, and ln(x), in place. Arrays are padded to eight. */
    void (*apply_exp)(double *values, size_t count);
    void (*apply_log)(double *values, size_t count);
    /* Adds the sum over the tile of weight * value^power to sums (nodes x {real, imaginary}). */
    void (*add_powers)(const lg_node_tile *values, const double *weights, uint64_t power,
                       double *sums);
    /* out[i] = exp(scale * (logs[i] - top)), or 0 where that is below e^-45; returns their sum. */
    double (*sum_exponentials)(const double *logs, size_t count, double scale, double top,
                               double *out);
    /* Adds the sum over i of weights[i] * exp(I k turns[i] - k^2 decays[i]) to sums (nodes x
     * {real, imaginary}), for LG_BATCH_NODES values of k from `first`. `count` is whole tiles. */
    void (*add_waves)(const double *weights, const double *turns, const double *decays,
                      size_t count, double first, double *sums);
} lg_rank_kernels;

LG_DECLARE_KERNELS(lg_rank_kernels)
