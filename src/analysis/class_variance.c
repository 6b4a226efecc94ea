#include "analysis/class_variance.h"

double lg_compute_within_class_squares(double total, double between) {
    return total - between > 1e-13 * total ? total - between : 0;
}

size_t lg_count_nonempty_classes(const uint64_t *counts, size_t classes) {
    size_t count = 0;
    for (size_t c = 0; c < classes; c++)
        count += counts[c] > 0;
    return count;
}
