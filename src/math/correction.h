/* Corrections for testing many hypotheses at once. */
#pragma once

#include "leakgauge/correction.h"
#include "util/base.h"

const char *lg_get_correction_name(lg_correction correction);

/* The level, as log10, that the `rank`-th smallest of `tests` p-values must reach. */
double lg_compute_log10_level(lg_correction correction, double alpha, double tests, double rank);

/* The p-values at or below `*log10_threshold` are those that the procedure rejects.
 * NaN stands for a test that was not made. `*tests` comes in as the number of further tests,
 * whose p-values are above alpha, and goes out as the number of all. */
lg_status lg_correct_p_values(lg_correction correction, double alpha, const double *log10_p,
                              size_t count, size_t *tests, double *log10_threshold,
                              lg_error *error);
