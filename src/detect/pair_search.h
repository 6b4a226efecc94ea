/* The search for leaking pairs of samples, as a masked implementation with two shares has them.
 *
 * Traces are reduced to standardised, clipped points without looking at the labels. The product of
 * each pair of points is tested against the classes. The few pairs that pass get a p-value that
 * holds for any distribution of the noise. */
#pragma once

#include "batch/source.h"
#include "leakgauge/partition.h"

typedef struct {
    /* Variables of at most 256 classes each: labels, fixed against random inputs, or the bytes of a
     * text (target LG_PLAINTEXT_BYTE or LG_CIPHERTEXT_BYTE). Leave the model unset. */
    lg_partition_params classes;
    /* Optional: a keyed target, whose Hamming weights are tested too. The source has the key. */
    lg_partition_params intermediates;
    double alpha; /* for the whole search */
    double
        max_cost; /* multiplications, of which a core does about 4e10 a second; NaN: the default */
    size_t
        max_distance; /* between the samples of a pair, in columns; 0: as far as the cost allows */
} lg_pair_search_params;

typedef enum {
    LG_PAIR_INTERMEDIATE, /* the Hamming weight of a keyed intermediate value */
    LG_PAIR_BITS,         /* the Hamming weight of `bit_mask` of `variable_count` variables */
    LG_PAIR_CLASSES,      /* any function of one variable (ANOVA) */
    LG_PAIR_MODEL_KINDS,
} lg_pair_model_kind;

typedef struct {
    lg_pair_model_kind kind;
    size_t variable, variable_count; /* the first is a byte index or a label column */
    uint8_t bit_mask;
} lg_pair_model;

typedef struct {
    size_t first, second; /* positions in the file; first < second */
    lg_pair_model model;
    double z;       /* signed for a Hamming weight; the equivalent normal deviate for classes */
    double log10_p; /* uncorrected */
} lg_pair_leak;

typedef struct lg_pair_search_result {
    /* By descending significance; at most 32 for each kind of model and variable. A pair can recur
     * with another model. */
    lg_pair_leak *leaks;
    size_t leak_count;
    lg_index_list leaking_pairs; /* distinct and ascending: first, second, first, ... */

    /* What was covered. */
    lg_target class_target, intermediate_target; /* LG_NO_TARGET: labels or groups, and none */
    size_t trace_count, available_trace_count, sample_count, point_count;
    double samples_per_point;
    bool is_clocked;     /* a point is one clock cycle */
    size_t max_distance; /* in positions of the file; 0 if all pairs of points were tested */
    uint64_t pair_count, test_count;
    size_t model_counts[LG_PAIR_MODEL_KINDS];
    double cost, full_cost;        /* spent, and for all pairs of samples in all traces */
    double z_threshold;            /* of the most sensitive kind of model */
    double detectable_correlation; /* of a product with such a model, at 95% power */

    /* The largest |z| in each cell of a symmetric map; cell i starts at map_positions.items[i]. */
    lg_array map;
    lg_index_list map_positions;
} lg_pair_search_result;

void lg_pair_search_params_init(lg_pair_search_params *params);

/* Proportional to the size of the capture, within 1e11 to 4e11. */
double lg_get_default_pair_cost(const lg_source_shape *shape);

/* Sets `classes` and `intermediates` from `requested` and the source: labels, else fixed against
 * random inputs, else the text's bytes and, if there is a key, a keyed target. */
lg_status lg_choose_pair_partitions(lg_pair_search_params *params, lg_partition_params requested,
                                    lg_batch_source *source, lg_error *error);

/* Reads the source two or three times. `test_count` is 0 if nothing varies enough to be tested. */
lg_status lg_search_pairs(lg_context *context, lg_batch_source *source,
                          const lg_pair_search_params *params, lg_pair_search_result **result,
                          lg_error *error);
void lg_pair_search_result_destroy(lg_pair_search_result *result);
LG_DEFINE_SCOPED(lg_pair_search_result)
