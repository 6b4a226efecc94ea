/* Leakage models as orthonormal functions of the value, given how often each value occurs. */
#pragma once

#include "model/hypothesis.h"

/* Over the traces, each contrast sums to 0 and its square to 1, unless it is all zero. */
typedef struct {
    size_t count; /* of rows in use: 1, or 8 for a weight on each bit */
    size_t rank;
    double at[LG_BITS][LG_VALUES];
} lg_contrasts;

/* Replaces any `count` functions in `contrasts` by contrasts that span the same. */
void lg_contrasts_orthonormalise(const uint64_t counts[LG_VALUES], lg_contrasts *contrasts);

/* LG_IDENTITY counts as LG_EACH_BIT here: that is its linear part. */
void lg_contrasts_compute(lg_model model, const uint64_t counts[LG_VALUES],
                          lg_contrasts *contrasts);
