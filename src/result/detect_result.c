#include "result/detect_result.h"

#include <string.h>

#include "detect/decision.h"
#include "detect/tests.h"
#include "math/correction.h"

enum { MAX_RANGES_SHOWN = 8, MAX_ROWS_SHOWN = 8, MAX_STEPS_SHOWN = 12 };

static bool tests_pairs(const lg_detect_result *detection) {
    return detection->tuple_size > 0;
}

lg_status lg_move_detect_arrays(lg_result *result, lg_detect_result *detection, lg_error *error) {
    const char *const *names = lg_get_test_descriptor(detection->params.test)->estimate_names;
    LG_TRY(lg_result_move_array(result, "statistic", &detection->statistic, error));
    LG_TRY(lg_result_move_array(result, "log10_p", &detection->log10_p, error));
    LG_TRY(lg_result_move_array(result, names[0], &detection->estimate, error));
    LG_TRY(lg_result_move_array(result, names[1], &detection->interval_low, error));
    LG_TRY(lg_result_move_array(result, names[2], &detection->interval_high, error));
    LG_TRY(lg_result_move_array(result, "statistic_set0", &detection->set_statistics[0], error));
    LG_TRY(lg_result_move_array(result, "statistic_set1", &detection->set_statistics[1], error));
    LG_TRY(lg_result_move_array(result, "histogram", &detection->histogram, error));
    LG_TRY(lg_result_move_array(result, "histogram_edges", &detection->histogram_edges, error));
    if (!detection->history.values)
        return LG_OK;
    double *history = NULL; /* a copy, since the document tabulates it */
    LG_TRY(lg_result_add_array(result, "history", detection->history.shape, &history, error));
    memcpy(history, detection->history.values,
           lg_array_count_values(&detection->history) * sizeof *history);
    return LG_OK;
}

static json_t *encode_pair(size_t first, size_t second) {
    return json_pack("[II]", (json_int_t)first, (json_int_t)second);
}

static json_t *encode_tuples(lg_index_list positions, size_t size) {
    json_t *tuples = json_array();
    for (size_t i = 0; i < positions.count; i += size)
        json_array_append_new(tuples,
                              lg_encode_json_indices((lg_index_list){positions.items + i, size}));
    return tuples;
}

static lg_index_list get_peak_tuple(const lg_detect_result *detection, const lg_test_peak *peak) {
    return (lg_index_list){detection->pairs.items + peak->column * detection->tuple_size,
                           detection->tuple_size};
}

static json_t *encode_ranges(lg_index_list positions, size_t step) {
    json_t *ranges = json_array();
    for (size_t i = 0, first = 0; i < positions.count; i++)
        if (i + 1 == positions.count || positions.items[i + 1] != positions.items[i] + step) {
            json_array_append_new(ranges,
                                  encode_pair(positions.items[first], positions.items[i] + step));
            first = i + 1;
        }
    return ranges;
}

json_t *lg_encode_test_peak(const lg_test_peak *peak, const char *row_name, bool is_pair) {
    return json_pack("{s:s, s:o, s:o, s:o, s:b, s:I}", "row", row_name, "sample",
                     is_pair ? encode_pair(peak->sample, peak->second_sample)
                             : lg_encode_json_count(peak->sample),
                     "statistic", lg_encode_json_number(peak->statistic), "log10_p",
                     lg_encode_json_number(peak->log10_p), "infinite", isinf(peak->statistic) != 0,
                     "leaking", (json_int_t)peak->leak_count);
}

static const char *get_row_name(const json_t *row_names, const lg_test_peak *peak) {
    return json_string_value(json_array_get(row_names, peak->row));
}

static void add_peak_table(lg_result *result, const lg_detect_result *detection,
                           const json_t *row_names) {
    const lg_test_peak *shown[MAX_ROWS_SHOWN + 1];
    size_t count = 0;
    for (const lg_test_peak *peak = detection->peaks;
         peak < detection->peaks + detection->peak_count; peak++) {
        if (isnan(peak->log10_p))
            continue;
        size_t rank = count;
        for (; rank && lg_is_test_stronger(peak->statistic, peak->log10_p, shown[rank - 1]); rank--)
            shown[rank] = shown[rank - 1];
        shown[rank] = peak;
        count += count < MAX_ROWS_SHOWN;
    }
    lg_result_add_table(
        result, detection->peak_count > MAX_ROWS_SHOWN ? "Strongest tests" : "Peak of each test",
        "test\tsample\tstatistic\tlog10 p\tleaks");
    for (size_t i = 0; i < count; i++) {
        char partner[128] = "";
        if (tests_pairs(detection))
            snprintf(partner, sizeof partner, " and %zu", shown[i]->second_sample);
        for (size_t k = 2; k < detection->tuple_size; k++)
            snprintf(partner + strlen(partner), sizeof partner - strlen(partner), " and %zu",
                     get_peak_tuple(detection, shown[i]).items[k]);
        lg_result_add_row(result, "%s\t%zu%s\t%.5g\t%.2f\t%zu", get_row_name(row_names, shown[i]),
                          shown[i]->sample, partner, shown[i]->statistic, shown[i]->log10_p,
                          shown[i]->leak_count);
    }
}

static void add_headline(lg_result *result, const lg_detect_result *detection) {
    unsigned long long trace_count = detection->traces.trace_count;
    LG_OWNED char *ranges = lg_index_list_format(detection->leaking_samples, MAX_RANGES_SHOWN);
    if (detection->verdict == LG_VERDICT_INCONCLUSIVE)
        lg_add_inconclusive_summary(result, detection->reason);
    else if (detection->verdict == LG_VERDICT_NO_LEAK_FOUND)
        lg_result_add_summary(
            result, "No leak found in %llu traces, at the sensitivity of this run.", trace_count);
    else if (detection->leaking_samples.count)
        lg_result_add_summary(result, "Leak found in %llu traces, at %zu of %zu samples: %s.",
                              trace_count, detection->leaking_samples.count,
                              detection->traces.sample_count, ranges);
    else
        lg_result_add_summary(result,
                              "Leak found in %llu traces, in what preprocessing removed from them.",
                              trace_count);
}

static void write_validity(lg_result *result, const lg_detect_result *detection) {
    if (detection->label_shift) {
        lg_result_set_member(result, "label_shift", json_integer(detection->label_shift));
        lg_result_add_summary(result, "Trace i leaks the labels or inputs of row i %c 1.",
                              detection->label_shift > 0 ? '+' : '-');
    }
    if (isfinite(detection->missing_trace_count)) {
        lg_result_set_member(result, "traces_missing",
                             lg_encode_json_count((uint64_t)detection->missing_trace_count));
        lg_result_add_summary(result, "An effect of %g sigma needs about %.0f more traces.",
                              detection->params.required_effect, detection->missing_trace_count);
    }
    if (detection->outlier_columns.count)
        lg_result_add_warning(
            result,
            "outliers or drift dominate the variance of %zu of %zu samples, where the t-test has "
            "little power%s",
            detection->outlier_columns.count, detection->traces.sample_count,
            detection->has_rank_p_values ? "; their p-values also take the rank test" : "");
}

static void format_rule(const lg_detect_result *detection, bool is_t, char *rule, size_t size) {
    const lg_detect_params *params = &detection->params;
    char on_t[48] = "", last_step[96] = "", look[128] = "";
    if (lg_has_fixed_threshold(params)) {
        snprintf(rule, size, "|t| above %g%s, which noise alone gives in %.2g%% of such runs",
                 detection->t_threshold, params->tvla ? " with the same sign in both sets" : "",
                 100 * detection->false_positive_rate);
        return;
    }
    if (is_t)
        snprintf(on_t, sizeof on_t, " (|t| about %.2f)", detection->t_threshold);
    if (detection->log10_p_last_step > detection->log10_p_threshold + 0.05)
        snprintf(last_step, sizeof last_step, ", whose later steps list further samples");
    if (params->earlier_look_count)
        snprintf(look, sizeof look,
                 ", with an anytime-valid boundary for verdict %llu on these growing traces",
                 (unsigned long long)params->earlier_look_count + 1);
    snprintf(rule, size, "p at most %.3g%s: %s at alpha %g%s%s",
             pow(10, detection->log10_p_threshold), on_t,
             lg_get_correction_name(params->correction), params->alpha, look, last_step);
}

static void write_sensitivity(lg_result *result, const lg_detect_result *detection) {
    if (isnan(detection->detectable_effect))
        return;
    lg_result_set_member(result, "detectable_effect",
                         lg_encode_json_number(detection->detectable_effect));
    lg_result_set_member(result, "detectable_power", json_real(LG_SENSITIVITY_POWER));
    if (!isnan(detection->detectable_snr))
        lg_result_set_member(result, "detectable_snr",
                             lg_encode_json_number(detection->detectable_snr));
    char single_set[96] = "";
    if (detection->params.tvla)
        snprintf(single_set, sizeof single_set, " (a single test on all traces would find %.3g)",
                 detection->single_set_effect);
    if (isinf(detection->detectable_effect))
        lg_result_add_summary(
            result, "These traces are too few for this test to find a leak of any size reliably.");
    else if (isnan(detection->detectable_snr))
        lg_result_add_summary(
            result,
            "With groups of %llu and %llu traces, a difference of means of %.3g sigma would "
            "have been found with %.0f%% power%s.",
            (unsigned long long)detection->group_sizes[0],
            (unsigned long long)detection->group_sizes[1], detection->detectable_effect,
            100 * LG_SENSITIVITY_POWER, single_set);
    else
        lg_result_add_summary(
            result,
            "In Gaussian noise, %s %.3g sigma (an SNR of %.3g) would have been found with %.0f%% "
            "power.",
            detection->class_count > 2 ? "class means that spread by" : "a difference of means of",
            detection->detectable_effect, detection->detectable_snr, 100 * LG_SENSITIVITY_POWER);
}

void lg_write_decision(lg_result *result, lg_detect_result *detection, json_t *row_names,
                       const char *description, bool is_t, const char *rule) {
    const lg_detect_params *params = &detection->params;
    bool has_fixed_threshold = lg_has_fixed_threshold(params), is_pair = tests_pairs(detection);
    lg_compute_sensitivity(detection);
    lg_write_verdict(result, detection->reason);
    lg_write_trace_summary(result, &detection->traces);
    json_t *peaks = json_array();
    for (const lg_test_peak *peak = detection->peaks;
         peak < detection->peaks + detection->peak_count; peak++)
        json_array_append_new(peaks,
                              lg_encode_test_peak(peak, get_row_name(row_names, peak), is_pair));
    if (detection->tuple_size > 2)
        json_object_set_new(json_array_get(peaks, 0), "sample",
                            lg_encode_json_indices(get_peak_tuple(detection, detection->peaks)));
    json_auto_t *members = json_pack(
        "{s:o, s:s, s:I, s:o, s:s?, s:o, s:o, s:o, s:o, s:O, s:o, s:o}", "rows", row_names,
        "description", description, "tests", (json_int_t)detection->test_count, "alpha",
        lg_encode_json_number(has_fixed_threshold ? NAN : params->alpha), "correction",
        has_fixed_threshold ? NULL : lg_get_correction_name(params->correction),
        "log10_p_threshold", lg_encode_json_number(detection->log10_p_threshold),
        "log10_p_last_step", lg_encode_json_number(detection->log10_p_last_step), "threshold",
        lg_encode_json_number(is_t ? detection->t_threshold : NAN), "peaks", peaks, "strongest",
        detection->test_count ? json_array_get(peaks, detection->strongest.row) : json_null(),
        "leaking_samples", lg_encode_json_indices(detection->leaking_samples), "leaking_ranges",
        encode_ranges(detection->leaking_samples, detection->traces.sample_step));
    json_object_update(result->json, members);
    if (detection->group_sizes[0])
        lg_result_set_member(result, "groups",
                             encode_pair(detection->group_sizes[0], detection->group_sizes[1]));
    if (params->test == LG_MULTIVARIATE_T)
        lg_result_set_member(result, "leaking_tuples",
                             encode_tuples(detection->leaking_pairs, detection->tuple_size));
    if (is_pair ? detection->tuple_size == 2 : detection->leaking_pairs.count > 0)
        lg_result_set_member(result, "leaking_pairs", encode_tuples(detection->leaking_pairs, 2));
    add_headline(result, detection);
    write_validity(result, detection);
    char correction_rule[384];
    format_rule(detection, is_t, correction_rule, sizeof correction_rule);
    lg_result_add_summary(result, "Tested: %s; %llu test%s in all. A leak is %s.", description,
                          (unsigned long long)detection->test_count,
                          detection->test_count == 1 ? "" : "s", rule ? rule : correction_rule);
    write_sensitivity(result, detection);
    if (detection->test_count)
        add_peak_table(result, detection, row_names);
}

static json_t *encode_row_names(const lg_detect_result *detection) {
    size_t order_count = detection->params.order;
    json_t *names = json_array();
    for (size_t row = 0; row < detection->peak_count; row++) {
        lg_phrase name = lg_format_row_name(&detection->params.partition, detection->variable_count,
                                            row / order_count);
        json_array_append_new(names, order_count == 1 ? json_string(name.text)
                                                      : json_sprintf("%s, order %zu", name.text,
                                                                     row % order_count + 1));
    }
    return names;
}

lg_test_description lg_describe_tests(const lg_detect_result *detection) {
    const lg_detect_params *params = &detection->params;
    char orders[48] = "", classes[48] = "";
    if (params->order > 1)
        snprintf(orders, sizeof orders, " at orders 1 %s %zu", params->order > 2 ? "to" : "and",
                 (size_t)params->order);
    if (detection->class_count)
        snprintf(classes, sizeof classes, " (%zu classes)", detection->class_count);
    lg_test_description description;
    snprintf(description.text, sizeof description, "%s%s on %s%s",
             lg_get_test_descriptor(params->test)->title, orders,
             lg_format_partition(&params->partition).text, classes);
    return description;
}

static json_t *encode_class_sizes(const lg_array *sizes) {
    json_t *rows = json_array();
    for (size_t row = 0; row < sizes->shape[0]; row++) {
        json_t *counts = json_array();
        for (size_t c = 0; c < sizes->shape[1]; c++)
            json_array_append_new(
                counts, lg_encode_json_count((uint64_t)sizes->values[row * sizes->shape[1] + c]));
        json_array_append_new(rows, counts);
    }
    return rows;
}

static void write_history(lg_result *result, const lg_detect_result *detection) {
    size_t step_count = detection->history.shape[0], row_count = detection->history.shape[1];
    json_t *peaks = json_array();
    lg_result_add_table(result, "Largest statistic against traces", "traces\tstatistic");
    for (size_t step = 0; step < step_count; step++) {
        double peak = NAN;
        for (size_t row = 0; row < row_count; row++)
            peak = fmax(peak, detection->history.values[step * row_count + row]);
        json_array_append_new(peaks, lg_encode_json_number(peak));
        if ((step_count - 1 - step) % lg_ceil_div(step_count, MAX_STEPS_SHOWN) == 0)
            lg_result_add_row(result, "%zu\t%.5g", detection->traces.history_traces.items[step],
                              peak);
    }
    lg_result_set_member(result, "history_peaks", peaks);
}

static void add_input_caveat(lg_result *result, const lg_partition_params *partition) {
    lg_target target = partition->target;
    /* Under one key, the 256 classes of a keyed value are a permutation of the text's. */
    bool follows_text =
        target != LG_NO_TARGET &&
        (!lg_target_needs_key(target) || (partition->model == LG_IDENTITY &&
                                          partition->round == 1 && !lg_target_is_distance(target)));
    if (!follows_text && !partition->fixed_plaintext.size)
        return;
    const char *text =
        lg_get_field_name(follows_text ? lg_target_get_input_field(target) : LG_PLAINTEXT);
    lg_result_add_summary(
        result, "These classes follow the %s, so a leak may be the %s being moved and not the key.",
        text, text);
}

/* The arrays of all pairs are a map, whose rows are samples. */
static void write_pair_rows(lg_result *result, const lg_detect_result *detection) {
    const lg_trace_summary *traces = &detection->traces;
    if (detection->pairs.count) {
        lg_result_set_member(result,
                             detection->params.test == LG_MULTIVARIATE_T ? "tuples" : "pairs",
                             encode_tuples(detection->pairs, detection->tuple_size));
        return;
    }
    json_t *names = json_array();
    for (size_t i = 0; i < traces->sample_count; i++)
        json_array_append_new(
            names, json_sprintf("sample %zu", traces->first_sample + i * traces->sample_step));
    lg_result_set_member(result, "rows", names);
}

bool lg_detect_result_may_warn(const lg_detect_result *detection) {
    return detection->disagreeing_test_count || detection->untested_variable_count ||
           detection->outlier_columns.count || detection->traces.constant_samples.count ||
           detection->traces.non_finite_samples.count ||
           detection->verdict == LG_VERDICT_INCONCLUSIVE;
}

void lg_write_tvla_sets(lg_result *result, const lg_detect_result *detection) {
    json_t *sets = json_array();
    lg_result_add_table(result, "The two sets", "set\tgroup 0\tgroup 1\tlargest t");
    for (size_t set = 0; set < 2; set++) {
        const uint64_t *sizes = detection->set_sizes[set];
        json_array_append_new(sets, json_pack("{s:I, s:o, s:o}", "traces",
                                              (json_int_t)(sizes[0] + sizes[1]), "groups",
                                              encode_pair(sizes[0], sizes[1]), "statistic",
                                              lg_encode_json_number(detection->set_peaks[set])));
        lg_result_add_row(result, "%zu\t%llu\t%llu\t%.4g", set, (unsigned long long)sizes[0],
                          (unsigned long long)sizes[1], detection->set_peaks[set]);
    }
    lg_result_set_member(result, "sets", sets);
    lg_result_set_member(result, "sets_disagree",
                         lg_encode_json_count(detection->disagreeing_test_count));
    if (detection->disagreeing_test_count)
        lg_result_add_warning(
            result,
            "the two sets disagree: %zu tests pass the threshold in only one set, or with opposite "
            "signs; record more traces, and check that the set-up did not change",
            detection->disagreeing_test_count);
}

void lg_write_detect_document(lg_result *result, lg_detect_result *detection) {
    lg_test test = detection->params.test;
    if (detection->untested_variable_count)
        lg_result_add_warning(
            result,
            "%zu of %zu labellings were not tested, as they do not split the traces "
            "into classes of some size",
            detection->untested_variable_count, detection->class_sizes.shape[0]);
    lg_write_decision(result, detection, encode_row_names(detection),
                      lg_describe_tests(detection).text, lg_get_test_descriptor(test)->is_t, NULL);
    lg_result_set_member(result, "test", json_string(lg_get_test_name(test)));
    if (tests_pairs(detection))
        write_pair_rows(result, detection);
    else
        lg_result_set_member(result, "class_sizes", encode_class_sizes(&detection->class_sizes));
    if (detection->verdict == LG_VERDICT_LEAK)
        add_input_caveat(result, &detection->params.partition);
    if (detection->params.tvla)
        lg_write_tvla_sets(result, detection);
    if (detection->has_ungated_leak)
        lg_result_add_summary(
            result, "There is a leak above --gate-order, which the verdict does not count.");
    if (detection->params.gate_order)
        lg_result_set_member(result, "leak_above_gate_order",
                             json_boolean(detection->has_ungated_leak));
    if (detection->history.values)
        write_history(result, detection);
}
