/* The sums that a template is fitted from. */
#pragma once

#include "accumulate/products.h"
#include "model/poi_reader.h"

/* Of one subkey, over its POIs in order. Rows are `stride` long and padded with zeros. */
typedef struct {
    size_t poi_count, stride; /* the points that were admitted; the others read as zeros */
    double trace_count;
    uint64_t counts[LG_VALUES];
    double *mean;
    double *common_slope;        /* on the Hamming weight, averaged over all subkeys */
    double *deviations;          /* [value]: the sum of x - mean */
    double *scatter;             /* [point] */
    const lg_products *by_class; /* of the first points, in the order of lg_count_features */
} lg_profile;

typedef struct lg_profiler lg_profiler;

/* Also keeps the products of the first `class_poi_count` points within each class of `class_model`.
 */
lg_status lg_profiler_create(const lg_template *model, size_t class_poi_count, lg_model class_model,
                             lg_profiler **profiler, lg_error *error);
void lg_profiler_destroy(lg_profiler *profiler);
LG_DEFINE_SCOPED(lg_profiler)

lg_status lg_profiler_add_rows(lg_profiler *profiler, const lg_poi_reader *reader, lg_error *error);

/* One profile for each subkey, of the traces so far. They last until the next call. */
lg_status lg_profiler_read_profiles(lg_profiler *profiler, lg_context *context,
                                    const lg_profile **profiles, lg_error *error);

/* Sets all of `fitted` but `pois` and `prior`. `subkey_count` subkeys share the common slope. */
lg_status lg_template_fit_subkey(const lg_profile *profile, lg_template_hyperparams hyperparams,
                                 size_t subkey_count, const lg_candidate_kernels *kernels,
                                 lg_subkey_template *fitted);
