#include "result/pair_search_result.h"

#include <math.h>
#include <stdio.h>

#include "result/analysis_result.h"

enum { MAX_ROWS_SHOWN = 8 };

static lg_phrase format_model(const lg_pair_search_result *search, lg_pair_model model) {
    lg_target target =
        model.kind == LG_PAIR_INTERMEDIATE ? search->intermediate_target : search->class_target;
    const char *name = target == LG_NO_TARGET ? "label" : lg_get_target_name(target);
    char variables[48];
    lg_phrase phrase;
    if (model.variable_count > 1)
        snprintf(variables, sizeof variables, "%s %zu-%zu", name, model.variable,
                 model.variable + model.variable_count - 1);
    else
        snprintf(variables, sizeof variables, "%s %zu", name, model.variable);
    if (model.kind == LG_PAIR_CLASSES)
        snprintf(phrase.text, sizeof phrase, "value of %s", variables);
    else if (search->test_count == search->pair_count && target == LG_NO_TARGET)
        snprintf(phrase.text, sizeof phrase, "groups");
    else if (__builtin_popcount(model.bit_mask) == 1)
        snprintf(phrase.text, sizeof phrase, "bit %d of %s", __builtin_ctz(model.bit_mask),
                 variables);
    else
        snprintf(phrase.text, sizeof phrase, "weight of %s%s",
                 model.bit_mask == 0xFF ? ""
                 : model.bit_mask & 1   ? "even bits of "
                                        : "odd bits of ",
                 variables);
    return phrase;
}

static json_t *encode_leaks(const lg_pair_search_result *search, lg_result *result) {
    json_t *leaks = json_array();
    if (search->leak_count)
        lg_result_add_table(result, "Strongest pairs", "samples\tmodel\tz\tlog10 p");
    for (size_t i = 0; i < search->leak_count; i++) {
        const lg_pair_leak *leak = &search->leaks[i];
        lg_phrase model = format_model(search, leak->model);
        json_array_append_new(leaks,
                              json_pack("{s:[II], s:s, s:I, s:b, s:o, s:o}", "samples",
                                        (json_int_t)leak->first, (json_int_t)leak->second, "model",
                                        model.text, "byte", (json_int_t)leak->model.variable,
                                        "keyed", leak->model.kind == LG_PAIR_INTERMEDIATE, "z",
                                        lg_encode_json_number(leak->z), "log10_p",
                                        lg_encode_json_number(leak->log10_p)));
        if (i < MAX_ROWS_SHOWN)
            lg_result_add_row(result, "%zu and %zu\t%s\t%.1f\t%.1f", leak->first, leak->second,
                              model.text, leak->z, leak->log10_p);
    }
    return leaks;
}

static void add_coverage_summary(const lg_pair_search_result *search, lg_result *result) {
    char points[96], distance[64] = "", remainder[128] = "";
    if (search->point_count == search->sample_count)
        snprintf(points, sizeof points, "%zu samples", search->sample_count);
    else
        snprintf(points, sizeof points, "%zu %s of %.3g samples", search->point_count,
                 search->is_clocked ? "clock cycles" : "sums", search->samples_per_point);
    if (search->max_distance)
        snprintf(distance, sizeof distance, " at most %zu samples apart", search->max_distance);
    if (search->full_cost > 1.01 * search->cost)
        snprintf(remainder, sizeof remainder,
                 " All pairs of samples in all traces would cost %.3g times as much (--pair-cost "
                 "%.1e).",
                 search->full_cost / search->cost, 1.1 * search->full_cost);
    lg_result_add_summary(
        result,
        "Pairs covered (order 2): all pairs of %s%s, in %zu traces. A correlation "
        "of %.2g between a product and a tested model would have been found with "
        "95%% power.%s",
        points, distance, search->trace_count, search->detectable_correlation, remainder);
}

lg_status lg_write_pair_search(lg_result *result, lg_pair_search_result *search, lg_error *error) {
    json_t *pairs = json_array();
    const size_t *positions = search->leaking_pairs.items;
    for (size_t i = 0; i < search->leaking_pairs.count; i += 2)
        json_array_append_new(
            pairs, json_pack("[II]", (json_int_t)positions[i], (json_int_t)positions[i + 1]));
    lg_result_set_member(result, "leaking_pairs", pairs);
    lg_result_set_member(
        result, "pair_search",
        json_pack("{s:I, s:I, s:f, s:b, s:o, s:I, s:I, s:f, s:f, s:o, s:o, s:o, s:o}", "traces",
                  (json_int_t)search->trace_count, "points", (json_int_t)search->point_count,
                  "samples_per_point", search->samples_per_point, "clocked", search->is_clocked,
                  "max_distance",
                  search->max_distance ? lg_encode_json_count(search->max_distance) : json_null(),
                  "pairs", (json_int_t)search->pair_count, "tests", (json_int_t)search->test_count,
                  "cost", search->cost, "full_cost", search->full_cost, "threshold",
                  lg_encode_json_number(search->z_threshold), "detectable_correlation",
                  lg_encode_json_number(search->detectable_correlation), "map_samples",
                  lg_encode_json_indices(search->map_positions), "leaks",
                  encode_leaks(search, result)));
    if (search->test_count)
        add_coverage_summary(search, result);
    return lg_result_move_array(result, "pair_map", &search->map, error);
}
