/* What a test that is computed from a table of bins x classes sees of one column. */
#pragma once

#include "detect/contingency.h"
#include "detect/univariate.h"

typedef struct {
    lg_bins bins, coarse_bins;
    uint32_t table[LG_MAX_LEVELS * LG_TABLE_CLASSES];
} lg_table_scratch;

struct lg_table_column {
    const lg_analyzer *analyzer;
    const lg_measurement *output;
    const lg_table_kernels *kernels;
    const lg_logarithms *logarithms; /* for tests with an interval */
    double interval_z;
    lg_table_scratch *scratch;
    const lg_levels *levels;
    const lg_margins *margins; /* of the variable that `scratch->table` counts */
    size_t column, class_count;
    lg_table_weights **permutation_weights; /* by order; NULL if no permutations follow */
    lg_table_weights *fine_weights;         /* the test's own; released after the column */
};
