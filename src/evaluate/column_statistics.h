/* Statistics of each sample that only an evaluation needs. */
#pragma once

#include "batch/source.h"

/* ln P(|R| > |r|) for Pearson's correlation; 0 where it is far from significant. */
double lg_compute_log_correlation_tails(double r, double degrees_of_freedom);

/* Jarque and Bera's statistic per trace, from the leading traces; NaN for a constant sample. */
lg_status lg_measure_non_gaussianity(lg_context *context, lg_batch_source *source, lg_array *scores,
                                     lg_error *error);
