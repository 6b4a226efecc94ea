/* One subkey's differences D on a grid, for each candidate and fold.
 *
 * Few-valued differences get one bin a value. Others are split between their two neighbours on a
 * grid like that of floating-point numbers, which keeps their mean and suits any scale. Many traces
 * are counted in histograms. A few are listed one by one, which takes less memory and time. */
#pragma once

#include "kernels/scores.h"
#include "rank/score_moments.h"

enum {
    LG_MAX_OCTAVES = 32,
    LG_MAX_BINS = 2 * ((LG_MAX_OCTAVES + 2) << LG_STEP_BITS) + 8,
};

typedef struct {
    const lg_score_reader *reader;
    const lg_score_kernels *kernels;
    const lg_score_range *range;
    size_t bins, zero; /* `zero` is the bin of D = 0 */
    double smallest;   /* the grid's first point above 0 */
    double values[LG_MAX_BINS];
    float *counts;        /* replicates (all traces, then each fold alone) x tiles x bins x tile */
    lg_listed_tile *list; /* or else tiles x traces */
} lg_score_histograms;

/* Lays the grid, and returns the bytes that lg_score_histograms_allocate will take. */
size_t lg_score_histograms_init(lg_score_histograms *histograms, const lg_score_reader *reader,
                                const lg_score_range *range);
lg_status lg_score_histograms_allocate(lg_score_histograms *histograms, lg_error *error);
void lg_score_histograms_clear(lg_score_histograms *histograms);

/* `row` is one trace's differences for the tile of candidates that starts at `first`.
 * `replicate` is the one that leaves out its fold. */
void lg_score_histograms_add_row(const lg_score_histograms *histograms, size_t first, size_t trace,
                                 size_t replicate, const double *row);

/* Call after the last trace. Adds each bin's count, over all candidates, to `totals`. */
void lg_score_histograms_finalize(const lg_score_histograms *histograms,
                                  double totals[LG_MAX_BINS]);

/* The sums of weights[bin] over the traces, as replicates x tile. `weights` has one more entry than
 * there are bins. */
void lg_score_histograms_sum_weights(const lg_score_histograms *histograms, size_t first,
                                     size_t replicates, const double *weights,
                                     double out[][LG_RANK_TILE]);

/* The sums of each wave over the traces, for each replicate of one tile, times scales[replicate]
 * [candidate] if those are given. `waves` has a row for each bin, and one more. */
void lg_score_histograms_transform(const lg_score_histograms *histograms, size_t first,
                                   size_t replicates, const lg_wave_row *waves,
                                   const double *scales, lg_node_tile *out);
