/* The permutation null: early stopping, and a fitted tail beyond what can be counted. */
#pragma once

#include "permutation/shuffles.h"

enum { LG_DEFAULT_PERMUTATIONS = 1000, LG_MIN_PERMUTATIONS_FOR_FIT = 100 };

typedef struct {
    uint64_t seed;
    uint64_t permutation_count; /* 0 stops each test early */
    bool fits_tail, has_shared_null;
    double decision_level; /* see lg_detect_params */
} lg_permutation_params;

/* One test, waiting for its p-value. */
typedef struct {
    const lg_table_weights *table_weights;
    lg_table_value observed;
    uint32_t sample;
    double *log10_p;
} lg_pending_test;

/* Finds the p-values of tests that share a variable, and so its shuffles. */
lg_status lg_run_permutation_tests(const lg_permutation_params *params, lg_context *context,
                                   lg_shuffler *shuffler, const lg_margins *margins,
                                   size_t variable, const lg_pending_test *tests, size_t count,
                                   lg_error *error);
