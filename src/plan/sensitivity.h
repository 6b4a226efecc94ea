/* The smallest leak that a finished test would have found, by simulation. */
#pragma once

#include "detect/detect.h"

/* Sets `detectable_effect` and `detectable_snr`. `device` is as in lg_detect_params. */
lg_status lg_simulate_sensitivity(lg_context *context, const char *device, lg_detect_result *result,
                                  lg_error *error);
