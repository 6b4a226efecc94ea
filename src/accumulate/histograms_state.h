/* The state of lg_histograms, for the files that implement it. */
#pragma once

#include "accumulate/histograms.h"

/* What has been counted of one column. */
typedef struct {
    bool not_finite;
    int exponent;
    size_t levels, classes;
    double *values;   /* owns the block that `counts` lies in too */
    uint32_t *counts; /* [variable][level][class] */
} lg_counted_column;

struct lg_histograms {
    lg_accumulator base;
    lg_histograms_layout layout;
    uint64_t *counts; /* [variable][LG_MAX_TABLE_CLASSES], buffered traces included */
    lg_counted_column *counted;
    bool has_failed; /* memory ran out halfway through a flush */

    lg_type type; /* of the buffered samples */
    size_t buffered_count, capacity;
    char *samples;   /* [column][capacity] */
    uint8_t *labels; /* [variable][capacity] */
};

/* Replaces the column's storage with zeroed memory for `levels` levels. */
bool lg_counted_column_allocate(lg_counted_column *column, size_t levels, size_t variables,
                                size_t classes);

/* Counts the buffered traces, and those that `other` (if given) has counted. */
lg_status lg_histograms_count_buffered(lg_histograms *histograms, const lg_histograms *other,
                                       lg_context *context, lg_error *error);
