/* The members of an LDA accumulator and of its model. */
#pragma once

#include "leakgauge/lda.h"
#include "util/context.h"
#include "util/matrix.h"

enum { LG_MAX_LDA_POIS = 2048, LG_MAX_LDA_DIMENSIONS = 256, LG_MAX_LDA_BITS = 32 };

/* The features of a trace are its POIs less `pivots`, then 1, then the label's bits if any. */
typedef struct {
    size_t poi_count, feature_count, stride;
    uint32_t *pois;
    double *pivots;
    /* Offsets into a replica: the features' sums of products, of which the lower triangle counts,
     * and without bits the sum of the first poi_count + 1 features over each class. */
    size_t product_offset, class_offset;
} lg_lda_variable;

struct lg_lda {
    uint64_t class_count, bit_count, dimension_count, trace_count;
    uint64_t variable_count; /* 0 until the first batch, if no POIs were given */
    uint64_t sample_count;   /* of each batch, if no POIs were given; else 0 */
    lg_lda_variable *variables;
    /* A fixed number of copies of the sums, so that results do not depend on the thread count. */
    size_t replica_count, replica_size;
    double *replicas;
};

LG_DEFINE_SCOPED(lg_lda)

/* Moves all sums into replica 0. */
void lg_lda_reduce_replicas(lg_lda *lda);

/* Rejects traces that lack one of `pois`. */
lg_status lg_lda_check_width(const uint32_t *pois, size_t poi_count, size_t sample_count,
                             lg_matrix traces, lg_error *error);

/* Rejects a value that is not a whole number below `class_count`. */
lg_status lg_check_class_values(lg_matrix values, const char *name, uint64_t class_count,
                                lg_error *error);

/* The noise has unit covariance after the projection. */
typedef struct {
    size_t poi_count, dimension_count;
    uint32_t *pois;
    double *means;      /* of the POIs */
    double *projection; /* dimensions x POIs */
    /* dimensions x table_stride: the mean of each class, or of each value of the low bits */
    float *centres;
    double *bit_effects; /* bits x dimensions: what setting a bit adds to the mean */
} lg_lda_variable_model;

struct lg_lda_model {
    lg_lda_info info;
    size_t bit_count, sample_count;
    size_t table_count, table_stride; /* classes in `centres`, and that number padded */
    lg_lda_variable_model *variables;
};

LG_DEFINE_SCOPED(lg_lda_model)
