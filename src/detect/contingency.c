#include "detect/contingency.h"

#include <math.h>

/* That of 0 stays 0: it is only ever multiplied by that count. */
lg_status lg_logarithms_create(lg_logarithms **logarithms, lg_error *error) {
    LG_TRY(LG_NEW(*logarithms, 1, error));
    for (size_t count = 1; count < LG_SMALL_COUNTS; count++)
        (*logarithms)->values[count] = log((double)count);
    return LG_OK;
}

double lg_count_table_degrees_of_freedom(const lg_margins *margins, const lg_bins *bins) {
    size_t classes = 0;
    for (size_t c = 0; c < margins->stride; c++)
        classes += margins->counts[c] > 0;
    return (double)(classes - 1) * (double)(bins->count - 1);
}

static double get_logarithm(const lg_logarithms *logarithms, uint32_t count) {
    return count < LG_SMALL_COUNTS ? logarithms->values[count] : log(count);
}

lg_information lg_compute_table_information(const lg_margins *margins, const lg_bins *bins,
                                            const uint32_t *table,
                                            const lg_logarithms *logarithms) {
    size_t width = 0;
    for (size_t c = 0; c < margins->stride; c++)
        width = margins->counts[c] ? c + 1 : width;
    double traces = margins->traces, log_priors[LG_TABLE_CLASSES], nats = 0, squares = 0;
    for (size_t c = 0; c < width; c++)
        log_priors[c] = get_logarithm(logarithms, margins->counts[c]) - log(traces);
    for (size_t bin = 0; bin < bins->count; bin++, table += margins->stride) {
        double log_total = get_logarithm(logarithms, bins->total[bin]);
        for (size_t c = 0; c < width; c++) {
            double log_ratio = get_logarithm(logarithms, table[c]) - log_total - log_priors[c];
            nats += table[c] * log_ratio;
            squares += table[c] * log_ratio * log_ratio;
        }
    }
    double mean = fmax(0, nats / traces);
    return (lg_information){mean / M_LN2,
                            lg_count_table_degrees_of_freedom(margins, bins) / (2 * traces * M_LN2),
                            sqrt(fmax(0, squares / traces - mean * mean) / traces) / M_LN2};
}
