/* One batch on its way into sums. */
#pragma once

#include "accumulate/sums_state.h"

typedef struct {
    lg_sums *sums;
    const lg_sum_kernels *kernels;
    size_t strip_panels;
    bool in_place; /* one variable reads each sample once, so packing would only cost */
    double step;   /* see lg_estimate_quantization_step */
    lg_lazy_matrix *lazy_matrix; /* if the traces have no data */
} lg_sums_update_args;

/* Adds the samples that `rows` names, from `column` on, to the sums of every variable. */
void lg_sums_add_variables(const lg_sums_update_args *args, const lg_tile *tile, size_t column,
                           lg_sum_tile *rows);

lg_tiling lg_sums_plan_fetching(lg_sums_update_args *args);
