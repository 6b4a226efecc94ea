/* Statistics of a column's bin x class table, and that table under a shuffle of the labels.
 *
 * Sorted by value, a bin is a range of positions. So one shuffle, with running class counts at
 * intervals, gives any column's table in bins x classes steps, however many traces there are. */
#pragma once

#include "kernels/random.h"

/* Rows of a table are padded to a multiple of this many classes. */
enum { LG_CLASS_RUN = 16, LG_TABLE_CLASSES = 256 };

typedef struct {
    uint32_t traces;
    uint32_t stride; /* the padded number of classes */
    uint32_t counts[LG_TABLE_CLASSES];
    float share[LG_TABLE_CLASSES];
    float inverse_fraction[LG_TABLE_CLASSES]; /* 0 for an empty class */
} lg_margins;

typedef enum {
    LG_INFORMATION, /* traces x mutual information in nats, after smoothing along the bins */
    LG_PEARSON,     /* chi-square */
    LG_SCORE_MEANS, /* the likelihood ratio for equal class means of a score given to each bin */
} lg_statistic_kind;

/* All that a statistic needs to know of a column; a shuffle changes none of it. */
typedef struct {
    lg_statistic_kind kind;
    uint32_t bins;
    uint32_t *ends; /* traces in the bins up to and including each */

    /* LG_INFORMATION and LG_PEARSON: point p is the sum of weights[p][t] * bin[first[p] + t]. */
    uint32_t points, taps;
    uint32_t *first;
    float *weights;
    float *totals; /* of each point, over the classes */

    /* LG_SCORE_MEANS: scores of mean 0 and variance 1, and their cumulant function at `tilts`. */
    uint32_t tilt_count;
    float *scores;
    float *tilts, *cumulants;
} lg_table_weights;

/* Rare events make chi-square leap, so no tail can be fitted to it. The likelihood ratio
 * that it approximates has a light tail, and comes along for the fit. It is in nats. */
typedef struct {
    float statistic;
    float ratio;
} lg_table_value;

/* A shuffle of the labels, read as a ring. */
typedef struct {
    unsigned shift;    /* running counts stand every 2^shift positions */
    uint8_t *labels;   /* [traces] */
    uint32_t *running; /* [(traces >> shift) + 1][stride] */
} lg_shuffled_labels;

typedef struct {
    void (*shuffle_labels)(const lg_margins *margins, const lg_random_kernels *draw,
                           lg_random *random, lg_shuffled_labels *ring);
    /* Fills table[bins][stride], with the first bin starting at position `rotation`. */
    void (*build_table)(const lg_margins *margins, const lg_shuffled_labels *ring,
                        const lg_table_weights *table_weights, uint32_t rotation, uint32_t *table);
    lg_table_value (*evaluate_table)(const lg_margins *margins,
                                     const lg_table_weights *table_weights, const uint32_t *table);
    /* Pearson's statistic in double precision, to report. `totals` are those of the bins. */
    double (*compute_chi2)(const lg_margins *margins, const uint32_t *totals, size_t bins,
                           const uint32_t *table);
} lg_table_kernels;

LG_DECLARE_KERNELS(lg_table_kernels)
