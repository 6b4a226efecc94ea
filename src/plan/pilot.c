#include "plan/pilot.h"

#include "util/array.h"

static size_t find_peak_index(const lg_array *t) {
    size_t best = 0;
    for (size_t i = 1; i < lg_array_count_values(t); i++)
        best = fabs(t->values[i]) > fabs(t->values[best]) || isnan(t->values[best]) ? i : best;
    return best;
}

/* Standard deviations for each unit of t, in the row of `peak`, over a `fraction` of the traces. */
static double compute_standard_error(const lg_detect_result *result, size_t peak, double fraction) {
    const double *sizes = result->class_sizes.values + 2 * (peak / result->traces.sample_count);
    return sqrt((1 / sizes[0] + 1 / sizes[1]) / fraction);
}

lg_status lg_estimate_pilot_effect(lg_context *context, lg_batch_source *source,
                                   const lg_partition_params *partition, lg_pilot *pilot,
                                   lg_error *error) {
    lg_detect_params params;
    lg_detect_params_init(&params);
    params.partition = *partition;
    params.tvla = true;
    LG_SCOPED(lg_detect_result) result = NULL;
    LG_TRY(lg_run_test(context, source, &params, &result, error));
    const lg_array *halves = result->set_statistics;
    size_t peak = find_peak_index(&result->statistic);
    double standard_error = compute_standard_error(result, peak, 1);
    *pilot = (lg_pilot){0, standard_error, fabs(result->statistic.values[peak]) * standard_error,
                        result->traces.trace_count};
    for (size_t half = 0; half < 2; half++) {
        peak = find_peak_index(&halves[half]);
        pilot->effect += copysign(0.5, halves[half].values[peak]) * halves[1 - half].values[peak] *
                         compute_standard_error(result, peak, 0.5);
    }
    if (pilot->effect > 3 * standard_error && isfinite(pilot->effect))
        return LG_OK;
    return lg_fail(
        error, LG_BAD_INPUT,
        "the pilot shows no leak of a size to plan for: its largest peak is %.3g sigma, but "
        "measured on traces that did not pick it, it is %.3g +- %.3g; record a longer "
        "pilot, or give the smallest --effect that matters",
        pilot->largest_peak, pilot->effect, standard_error);
}
