/* The variance between classes: the step that SNR, NICV and ANOVA share. */
#pragma once

#include "accumulate/sums.h"

/* The part of `total` that is left within the classes; 0 if it is only rounding. */
double lg_compute_within_class_squares(double total, double between);

size_t lg_count_nonempty_classes(const uint64_t *counts, size_t classes);
