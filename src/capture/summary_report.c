/* The findings of the integrity checks. */
#include <math.h>
#include <string.h>

#include "capture/summary_state.h"
#include "util/array.h"
#include "util/warnings.h"

enum { MIN_PURE_SEGMENT_ROWS = 20 };

/* Sets the number of grouped traces, and returns the probability that two share a group. */
static double compute_group_coincidence(const lg_summary_totals *totals, double *count) {
    double squares = 0;
    *count = 0;
    for (size_t i = 0; i < LG_GROUP_COUNT; i++) {
        *count += (double)totals->group_sizes[i];
        squares += (double)totals->group_sizes[i] * (double)totals->group_sizes[i];
    }
    return squares / (*count * *count);
}

/* Compares the Gini impurity of the groups within the segments with that of all traces. */
bool lg_summary_groups_follow_segments(const lg_capture_summary *summary) {
    double count = 0, impurity = 1 - compute_group_coincidence(&summary->totals, &count);
    double covered_count = 0, within = 0, pure_count = 0;
    for (size_t i = 0; i < summary->segment_count; i++) {
        const lg_segment_statistics *segment = &summary->segments[i].statistics;
        double size = segment->grouped_count;
        if (size < 2)
            continue;
        covered_count += size;
        within += (size * size - segment->group_squares) / (size - 1);
        if (size >= MIN_PURE_SEGMENT_ROWS && segment->group_squares == size * size)
            pure_count += size;
    }
    return impurity > 0 && covered_count > 0 &&
           (within / covered_count < impurity / 2 ||
            (impurity > 0.2 && pure_count >= covered_count / 4));
}

/* A runs test. */
static void check_order(const lg_summary_totals *totals, lg_integrity_report *report) {
    double count = 0, coincidence = compute_group_coincidence(totals, &count);
    double expected = count * (1 - coincidence), change_count = (double)totals->group_change_count;
    double margin = 5 * sqrt(expected * fmin(coincidence, 1 - coincidence)) + 1;
    bool has_groups = totals->has_labels || coincidence > 0.05;
    report->follows_recording_order = has_groups && change_count < expected - margin;
    report->alternates = has_groups && change_count > expected + margin;
    if (report->follows_recording_order)
        lg_warnings_add(&report->warnings,
                        "The group follows recording order: it changes %.0f times, where a "
                        "shuffled capture would have about %.0f. Any drift then looks like a leak; "
                        "record the groups interleaved at random.",
                        change_count, expected);
}

static void check_offsets(const lg_capture_summary *summary, lg_integrity_report *report) {
    const lg_segment_summary *low = NULL, *high = NULL;
    double squares = 0, degrees_of_freedom = 0;
    for (size_t i = 0; i < summary->segment_count; i++) {
        const lg_segment_summary *segment = &summary->segments[i];
        double mean = segment->statistics.level_mean;
        if (segment->statistics.level_count < 2)
            continue;
        squares += segment->statistics.level_squares;
        degrees_of_freedom += segment->statistics.level_count - 1;
        low = !low || mean < low->statistics.level_mean ? segment : low;
        high = !high || mean > high->statistics.level_mean ? segment : high;
    }
    if (low == high)
        return;
    double gap = high->statistics.level_mean - low->statistics.level_mean;
    if (gap <= 6 * sqrt(squares / degrees_of_freedom *
                        (1 / low->statistics.level_count + 1 / high->statistics.level_count)))
        return;
    report->segment_offset = gap;
    if (!summary->totals.is_centred)
        lg_warnings_add(&report->warnings,
                        "Segments have their own offsets: %s lies %.3g above %s. %s", high->name,
                        gap, low->name,
                        report->groups_follow_segments
                            ? "Each group has its own segments, so an offset cannot be told from a "
                              "leak; record the groups interleaved."
                            : "That adds noise, or a false leak; --centre subtracts each segment's "
                              "mean trace.");
}

/* Names the first segment whose sample type, or fixed input, differs from an earlier one. */
static void check_consistency(const lg_capture_summary *summary, lg_warning_list *warnings) {
    const lg_segment_summary *typed = NULL, *fixed = NULL;
    bool has_type_warning = false, has_input_warning = false;
    for (size_t i = 0; i < summary->segment_count; i++) {
        const lg_segment_summary *segment = &summary->segments[i];
        uint64_t type = segment->statistics.type, input = segment->statistics.fixed_input;
        typed = !typed && type ? segment : typed;
        fixed = !fixed && input ? segment : fixed;
        if (type && !has_type_warning && (has_type_warning = type != typed->statistics.type))
            lg_warnings_add(warnings,
                            "Sample types differ: %s holds %s and %s holds %s. Check that both "
                            "are on one scale.",
                            typed->name, lg_get_type_name((lg_type)(typed->statistics.type - 1)),
                            segment->name, lg_get_type_name((lg_type)(type - 1)));
        if (input && !has_input_warning &&
            (has_input_warning = input != fixed->statistics.fixed_input))
            lg_warnings_add(warnings,
                            "Fixed inputs differ: %s has another fixed plaintext than %s. In one "
                            "fixed group their leakage can cancel; test them separately.",
                            segment->name, fixed->name);
    }
}

static void check_ciphertexts(const lg_summary_totals *totals, lg_integrity_report *report) {
    report->encrypted_count = totals->encrypted_count;
    report->mismatch_count = totals->mismatch_count;
    memcpy(report->mismatched_rows, totals->mismatched_rows, sizeof report->mismatched_rows);
    if (!totals->mismatch_count)
        return;
    size_t rows[LG_MAX_LISTED_MISMATCHES];
    lg_index_list list = {rows, lg_min(totals->mismatch_count, LG_MAX_LISTED_MISMATCHES)};
    for (size_t i = 0; i < list.count; i++)
        rows[i] = totals->mismatched_rows[i];
    LG_OWNED char *row_text = lg_index_list_format(list, LG_MAX_LISTED_MISMATCHES);
    const char *cause = "Those records are damaged.";
    if (2 * lg_max(totals->late_count, totals->early_count) > totals->mismatch_count)
        cause = totals->late_count > totals->early_count
                    ? "The ciphertexts are shifted: each stands one row late."
                    : "The ciphertexts are shifted: each stands one row early.";
    else if (totals->mismatch_count == totals->encrypted_count)
        cause = "The key is wrong, the texts are swapped, or the cipher or its mode is another.";
    lg_warnings_add(&report->warnings,
                    "Ciphertext mismatch: %zu of %zu do not match the encryption of their "
                    "plaintext (row%s %s%s). %s",
                    (size_t)totals->mismatch_count, (size_t)totals->encrypted_count,
                    list.count > 1 ? "s" : "", row_text ? row_text : "?",
                    totals->mismatch_count > list.count ? ", ..." : "", cause);
}

lg_status lg_capture_summary_compute_report(lg_capture_summary *summary,
                                            lg_integrity_report *report, lg_error *error) {
    const lg_summary_totals *totals = &summary->totals;
    size_t repeat_count = 0;
    LG_TRY(lg_fingerprints_count_repeats(&summary->fingerprints, false, &repeat_count, error));
    if (repeat_count && lg_are_repeats_coincidental(lg_summary_get_collision_rate(summary),
                                                    totals->trace_count, repeat_count))
        repeat_count = 0;
    *report = (lg_integrity_report){
        .trace_count = totals->trace_count,
        .duplicate_count = lg_min(totals->duplicate_count + repeat_count, totals->trace_count),
        .groups_follow_segments = lg_summary_groups_follow_segments(summary)};
    lg_warnings_merge(&report->warnings, &summary->warnings);
    if (totals->invalid_trace_count || totals->invalid_sample_count)
        lg_warnings_add(&report->warnings,
                        "Invalid values (NaN, infinite or over-range) in the batches: left out %zu "
                        "of the traces and %zu of the samples, which loses the least.",
                        (size_t)totals->invalid_trace_count, (size_t)totals->invalid_sample_count);
    if (report->duplicate_count)
        lg_warnings_add(&report->warnings,
                        "%s%zu of %zu traces are duplicates of earlier ones. They count as new "
                        "evidence and can make a false leak; is a file listed twice?",
                        totals->are_duplicates_sampled ||
                                (repeat_count && summary->fingerprints.sample_bits)
                            ? "About "
                            : "",
                        (size_t)report->duplicate_count, (size_t)totals->trace_count);
    check_ciphertexts(totals, report);
    check_order(totals, report);
    check_offsets(summary, report);
    check_consistency(summary, &report->warnings);
    return LG_OK;
}
