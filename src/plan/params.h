/* Parameters of the planner and the simulator. */
#pragma once

#include "util/base.h"

typedef struct {
    uint64_t traces, samples;
    const char *leakage;
    double snr;

    double effect, power, share;
    bool simulate, shared_null, sensitivity;
    uint64_t trial_count, max_trace_count;

    uint64_t shares, width, jitter, adc;
    bool shares_apart, fixed_vs_random;
    double full_scale;
    int vectors; /* an lg_vector_kind */
} lg_plan_params;
