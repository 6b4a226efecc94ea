#include "attack/peak_tracker.h"

#include <math.h>

#include "util/array.h"

enum { MAX_CANDIDATE_STATISTICS = 1 << 20 };

lg_status lg_allocate_curves(lg_attack_result *result, size_t column_count,
                             bool has_correct_subkeys, bool needs_candidate_statistic,
                             lg_error *error) {
    const size_t shape[4] = {result->subkey_count, column_count};
    const size_t full_shape[4] = {result->subkey_count, result->candidate_count, column_count};
    LG_TRY(lg_array_allocate(&result->statistic, shape, error));
    LG_TRY(lg_array_allocate(&result->leader, shape, error));
    LG_TRY(lg_array_allocate(&result->envelope, shape, error));
    if (has_correct_subkeys)
        LG_TRY(lg_array_allocate(&result->correct_statistic, shape, error));
    if (needs_candidate_statistic &&
        full_shape[0] * full_shape[1] * full_shape[2] <= MAX_CANDIDATE_STATISTICS)
        LG_TRY(lg_array_allocate(&result->candidate_statistic, full_shape, error));
    return LG_OK;
}

static double get_statistic(const lg_peak_tracker *tracker, const lg_statistic_panel *panel,
                            size_t candidate, size_t lane) {
    double value = panel->values->at[candidate][lane];
    if (panel->candidate_scales)
        return value * panel->candidate_scales[candidate] * panel->lane_scales[lane];
    return tracker->is_squared ? value * value : value;
}

static void write_curves(const lg_peak_tracker *tracker, const lg_statistic_panel *panel,
                         const lg_top_candidates *top) {
    const lg_attack_result *result = tracker->curves;
    size_t subkey = panel->subkey, offset = subkey * tracker->column_count + panel->columns.first;
    for (size_t j = 0; j < panel->columns.count; j++, offset++) {
        result->statistic.values[offset] = get_statistic(tracker, panel, top->leader[j], j);
        result->leader.values[offset] = (double)top->leader[j];
        result->envelope.values[offset] = get_statistic(tracker, panel, top->runner_up[j], j);
        if (tracker->correct_subkeys)
            result->correct_statistic.values[offset] =
                get_statistic(tracker, panel, tracker->correct_subkeys[subkey], j);
    }
    for (size_t i = 0; result->candidate_statistic.values && i < tracker->candidate_count; i++) {
        double *row = result->candidate_statistic.values +
                      (subkey * tracker->candidate_count + i) * tracker->column_count;
        for (size_t j = 0; j < panel->columns.count; j++)
            row[panel->columns.first + j] = get_statistic(tracker, panel, i, j);
    }
}

static bool exceeds_peak(double strength, size_t column, const lg_peak *peak) {
    return strength > peak->strength || (strength == peak->strength && column < peak->column);
}

void lg_peak_tracker_add_panel(const lg_peak_tracker *tracker, size_t worker,
                               const lg_statistic_panel *panel) {
    lg_top_candidates top;
    lg_span columns = panel->columns;
    size_t count = tracker->candidate_count;
    tracker->kernels->rank_candidates(panel->values, count, columns.count, &top);
    lg_peak *peaks = tracker->peaks + (worker * tracker->subkey_count + panel->subkey) * count;
    for (size_t candidate = 0; candidate < count; candidate++) {
        double strength = top.peak[candidate];
        if (!exceeds_peak(strength, columns.first, &peaks[candidate]))
            continue;
        peaks[candidate].strength = strength;
        if (!tracker->curves)
            continue;
        size_t j = 0;
        while (j + 1 < columns.count && fabs(panel->values->at[candidate][j]) != strength)
            j++;
        peaks[candidate] = (lg_peak){strength, get_statistic(tracker, panel, candidate, j),
                                     columns.first + j, top.squares[j] / (double)count,
                                     panel->class_fractions ? panel->class_fractions[j] : 0};
    }
    if (tracker->curves)
        write_curves(tracker, panel, &top);
}

lg_peak lg_peak_tracker_get_peak(const lg_peak_tracker *tracker, size_t index) {
    lg_peak best = {0};
    for (size_t worker = 0; worker < tracker->worker_count; worker++) {
        const lg_peak *peak =
            tracker->peaks + worker * tracker->subkey_count * tracker->candidate_count + index;
        if (exceeds_peak(peak->strength, peak->column, &best))
            best = *peak;
    }
    return best;
}

void lg_compute_envelope(lg_attack_result *result) {
    double *envelope = result->envelope.values;
    for (size_t subkey = 0, i = 0; subkey < result->subkey_count; subkey++)
        for (size_t column = 0; column < result->envelope.shape[1]; column++, i++)
            envelope[i] = fabs(result->leader.values[i] == result->subkeys[subkey].best_candidate
                                   ? envelope[i]
                                   : result->statistic.values[i]);
}
