#include "accumulate/quantization.h"

#include <math.h>

enum { FINEST_STEPS = 1 << 20 };

double lg_estimate_quantization_step(lg_matrix traces) {
    size_t columns = lg_min(traces.columns, 64), count = lg_min(traces.rows * columns, 1024);
    double per_step = 1, largest = 0;
    for (size_t i = 0; i < count; i++) {
        double value =
            fabs(lg_matrix_get_value(traces, i / columns, i % columns * traces.columns / columns));
        largest = fmax(largest, value);
        while (value * per_step != floor(value * per_step) && per_step < FINEST_STEPS)
            per_step *= 2;
        if (per_step == FINEST_STEPS || largest * per_step > INT16_MAX)
            return 0;
    }
    return 1 / per_step;
}
