/* The label-blind reduction of traces to points: weighted sums of neighbouring samples, which are
 * standardised, clipped and held in memory as int8. */
#pragma once

#include "batch/source.h"
#include "kernels/tiles.h"

enum { LG_POINT_DEVIATION = 32, LG_POINT_LIMIT = 112 }; /* clipped at 3.5 standard deviations */

typedef struct lg_point_table {
    size_t point_count;
    lg_span *spans;           /* the columns of each point */
    float *weights;           /* of each column; NULL: all 1 */
    double *centres, *scales; /* of each point */
    size_t row_count, capacity;
    /* blocks x (capacity + 1) x LG_POINT_BLOCK. Row `capacity` and the padding are zero. */
    int8_t *values;
} lg_point_table;

/* The clock period in samples, from the autocorrelation of the mean trace; 0 if it shows none. */
size_t lg_find_clock_period(const double *mean_trace, size_t sample_count);

/* Points of `width` samples each, or with `mean_trace`, one for each clock cycle of about that
 * many. Destroy `*table` even on failure. */
lg_status lg_point_table_create(size_t sample_count, size_t width, const double *mean_trace,
                                lg_point_table **table, lg_error *error);

/* One point for each of `columns`. */
lg_status lg_point_table_create_listed(lg_index_list columns, lg_point_table **table,
                                       lg_error *error);
void lg_point_table_destroy(lg_point_table *table);
LG_DEFINE_SCOPED(lg_point_table)

/* Fits the centres and scales to the traces of `pilot`, and allocates `capacity` rows. */
lg_status lg_point_table_fit(lg_point_table *table, lg_context *context, lg_matrix pilot,
                             size_t capacity, lg_error *error);

/* Appends the listed rows of `traces`. */
lg_status lg_point_table_add_rows(lg_point_table *table, lg_context *context, lg_matrix traces,
                                  const uint32_t *rows, size_t count, lg_error *error);

/* Centres each point. Where it leaks one of the variables at first order, subtracts the class means
 * instead, so that pairs show only what single points do not. `classes` is variables x capacity. */
lg_status lg_point_table_centre(lg_point_table *table, lg_context *context, const uint8_t *classes,
                                size_t variable_count, lg_error *error);

/* The number of points that are not zero throughout; call after centring. */
size_t lg_point_table_count_varying(const lg_point_table *table);

static inline int8_t *lg_point_table_get_column(const lg_point_table *table, size_t point) {
    return table->values + point / LG_POINT_BLOCK * (table->capacity + 1) * LG_POINT_BLOCK +
           point % LG_POINT_BLOCK;
}
