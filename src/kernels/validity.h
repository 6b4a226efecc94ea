/* The fast test for NaN, infinity and over-range markers. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

/* Oscilloscopes store about 9.9e37, or its negative, for a sample that is out of range. */
#define LG_MIN_OVER_RANGE 9.8e37
#define LG_MAX_OVER_RANGE 1e38

static inline bool lg_is_over_range_marker(double value) {
    return __builtin_fabs(value) >= LG_MIN_OVER_RANGE && __builtin_fabs(value) <= LG_MAX_OVER_RANGE;
}

static inline bool lg_is_valid_value(double value) {
    return __builtin_isfinite(value) && !lg_is_over_range_marker(value);
}

typedef struct {
    /* False only if all values are valid. `matrix` has contiguous rows of a floating-point type. */
    bool (*has_suspect_value)(lg_matrix matrix);
} lg_validity_kernels;

LG_DECLARE_KERNELS(lg_validity_kernels)
