/* The size of a leak, from a pilot capture. */
#pragma once

#include "detect/detect.h"

/* Differences of means, in standard deviations. */
typedef struct {
    double effect, standard_error, largest_peak;
    uint64_t trace_count; /* 0 if there is no pilot */
} lg_pilot;

/* The largest of many noisy peaks is biased upwards, so each half of the traces selects a peak for
 * the other half to measure. */
lg_status lg_estimate_pilot_effect(lg_context *context, lg_batch_source *source,
                                   const lg_partition_params *partition, lg_pilot *pilot,
                                   lg_error *error);
