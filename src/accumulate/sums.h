/* Sums of powers of each sample, for each class of each variable. With two classes and up to twelve
 * powers these are the moments of a t-test; with 256 and one power, the class sums of SNR and CPA.
 *
 * Up to squares, integers of 16 bits or fewer are summed exactly. Anything else is summed in
 * doubles, about a pivot taken from the first trace. A sample that is not finite makes its own
 * column NaN and touches no other. */
#pragma once

#include "accumulate/tiler.h"
#include "batch/lazy_matrix.h"
#include "kernels/moments.h"

typedef struct {
    size_t columns;
    size_t variables;
    size_t classes; /* grows when a batch or a merge brings more */
    size_t powers;  /* 1, or even. With 1, the squares are kept for all traces together. */
} lg_sums_layout;

/* See sums_buffered.c. */
typedef struct {
    lg_type type;
    size_t capacity;
    char *samples;
    uint16_t *labels;
    uint32_t *order;
} lg_buffered_traces;

typedef struct lg_sums {
    lg_accumulator base;
    lg_sums_layout layout;
    size_t panels;
    bool exact;
    uint64_t traces;
    uint64_t *counts; /* [variable][class] */
    double *pivots;   /* [panel][variable][class][LG_PANEL]; with one power, [panel][LG_PANEL] */
    lg_tiler tiler;   /* each replica is [panel]([variable][class][power], pooled)[LG_PANEL] */
    lg_buffered_traces buffered; /* all the traces, so long as there is no replica */
    const lg_sum_kernels *kernels;
    const lg_moment_kernels *moments;
} lg_sums;

/* Beyond this, a sum of squares may overflow. */
#define LG_MAX_TRACES UINT32_MAX

size_t lg_sums_get_column_bytes(lg_sums_layout layout);
lg_status lg_sums_create(lg_sums_layout layout, lg_sums **sums, lg_error *error);
void lg_sums_destroy(lg_sums *sums);
LG_DEFINE_SCOPED(lg_sums)

/* Adds at most 2^24 rows, of any type and strides. Changes nothing on failure. */
lg_status lg_sums_update(lg_sums *sums, lg_context *context, lg_matrix traces, lg_labels labels,
                         lg_error *error);

/* The same for the next `rows` of a matrix that is still in its file. For a few classes, each
 * thread then adds what it has just read. A failure to read leaves the sums unusable. */
lg_status lg_sums_update_lazy(lg_sums *sums, lg_context *context, lg_lazy_matrix *lazy_matrix,
                              size_t rows, lg_labels labels, lg_error *error);

/* Call after the last update and before the functions below, which any thread may then use.
 * They work on the columns from panel * LG_PANEL on; lanes past the last column hold garbage. */
void lg_sums_finalize_state(lg_sums *sums, const lg_context *context);

static inline const uint64_t *lg_sums_get_counts(const lg_sums *sums, size_t variable) {
    return sums->counts + variable * sums->layout.classes;
}

/* Of all traces, to the order of the powers and at least 2. */
void lg_sums_compute_total_moments(const lg_sums *sums, size_t panel, lg_moments *total);

/* Of one class. Needs two powers or more. */
void lg_sums_compute_class_moments(const lg_sums *sums, size_t panel, size_t variable, size_t class,
                                   lg_moments *moments);

/* out[class][LG_PANEL] is the sum of x - mean over the class. */
void lg_sums_compute_deviations(const lg_sums *sums, size_t panel, size_t variable,
                                const double mean[LG_PANEL], double *out);

/* The sum of squares between the classes. `scratch` has room for the deviations. */
void lg_sums_compute_between_squares(const lg_sums *sums, size_t panel, size_t variable,
                                     const double mean[LG_PANEL], double *scratch,
                                     double between[LG_PANEL]);
