/* The distribution of a single sample, such as a running time, in each class. */
#pragma once

#include "detect/detect.h"

/* Sets `histogram` and `histogram_edges` if `source` has one sample and `result` one variable of a
 * few classes. */
lg_status lg_compute_class_histogram(lg_context *context, lg_batch_source *source,
                                     const lg_detect_result *variable, lg_detect_result *result,
                                     lg_error *error);
