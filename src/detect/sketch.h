/* The shape of each column's distribution, from a few traces and without labels: what a t-test
 * needs to know beyond its two moments. */
#pragma once

#include <math.h>

#include "accumulate/sums.h"

typedef struct lg_sketch lg_sketch;

lg_status lg_sketch_create(size_t column_count, lg_sketch **sketch, lg_error *error);

/* Each takes traces only until it has enough, and ignores traces that are still in their file. */
lg_status lg_sketch_update_scale(lg_sketch *sketch, lg_matrix traces, lg_error *error);
lg_status lg_sketch_update_skewness(lg_sketch *sketch, lg_context *context, lg_matrix traces,
                                    lg_error *error);

/* A standard deviation that outliers do not inflate; 0 if it is not known. */
double lg_sketch_get_scale(const lg_sketch *sketch, size_t column);

/* Call before lg_sketch_find_skewed_columns, which any thread may then use. */
void lg_sketch_finalize_state(lg_sketch *sketch, const lg_context *context);

/* A column counts as skewed also if too few traces were sketched. */
void lg_sketch_find_skewed_columns(const lg_sketch *sketch, size_t panel, bool is_skewed[LG_PANEL]);

/* Whether a skewness estimated from `trace_count` traces invalidates Welch's null. */
static inline bool lg_is_skewed(double skewness, double trace_count) {
    return fabs(skewness) > 0.25 + 3 * sqrt(6 / trace_count);
}
