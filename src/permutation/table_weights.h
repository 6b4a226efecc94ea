/* From a column's levels to the bins, kernel weights and scores of a table statistic. */
#pragma once

#include "accumulate/histograms.h"
#include "kernels/tables.h"

/* Runs of neighbouring levels. */
typedef struct {
    size_t count;
    uint16_t of_level[LG_MAX_LEVELS];
    uint32_t total[LG_MAX_LEVELS];
    double centre[LG_MAX_LEVELS]; /* of gravity, measured from the lowest level */
} lg_bins;

/* The sample standard deviation, and the skewness. */
double lg_levels_compute_deviation(const lg_levels *levels);
double lg_levels_compute_skewness(const lg_levels *levels);

/* Bins of a given width; those of twice the width are unions of these. */
void lg_create_uniform_bins(const lg_levels *levels, double width, lg_bins *bins);

/* At most `most` bins, about evenly filled. With `most` 0, the levels of discrete data stay as
 * they are, and continuous data get a usual number of bins. */
void lg_create_quantile_bins(const lg_levels *levels, size_t most, lg_bins *bins);

void lg_compute_margins(const uint64_t counts[LG_TABLE_CLASSES], lg_margins *margins);

/* Each returns one block, for lg_release, or NULL when out of memory. */

/* Epanechnikov's kernel, at points `step` apart. */
lg_table_weights *lg_create_smoothed_weights(const lg_bins *bins, double bandwidth, double step);

lg_table_weights *lg_create_identity_weights(const lg_bins *bins, lg_statistic_kind kind);

/* Scores by how far a trace moves the standardised moment of this order. */
lg_table_weights *lg_create_moment_weights(const lg_levels *levels, const lg_bins *bins,
                                           size_t order);

size_t lg_get_table_weights_size(const lg_table_weights *table_weights);
