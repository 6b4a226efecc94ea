/* Floats often hold a digitiser's codes, as they are or over a power of two, as ChipWhisperer's do.
 * Those are summed as integers, faster and to the same result. */
#pragma once

#include "util/matrix.h"

/* The step that the first samples suggest, or 0. Each tile is checked again as it is packed. */
double lg_estimate_quantization_step(lg_matrix traces);
