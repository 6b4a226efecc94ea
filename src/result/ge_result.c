#include "result/ge_result.h"

#include <math.h>
#include <stdio.h>

enum { MAX_TABLE_ROWS = 14 };

static const char *const ESTIMATOR_NAMES[LG_ESTIMATOR_ALL] = {"mgf",       "geea",   "geea-sampled",
                                                              "empirical", "pseudo", "massey"};

#define POINT_OFFSET(member) offsetof(lg_ge_point, member)
static const struct {
    const char *name;
    size_t offset;
} COLUMNS[] = {
    {"log2_ge", POINT_OFFSET(estimate.log2_ge)},
    {"log2_ge_raw", POINT_OFFSET(estimate.log2_ge_raw)},
    {"log2_ge_low", POINT_OFFSET(estimate.log2_low)},
    {"log2_ge_high", POINT_OFFSET(estimate.log2_high)},
    {"log2_median_rank", POINT_OFFSET(attacks.log2_median_rank.value)},
    {"log2_median_rank_low", POINT_OFFSET(attacks.log2_median_rank.low)},
    {"log2_median_rank_high", POINT_OFFSET(attacks.log2_median_rank.high)},
    {"log2_rank_10", POINT_OFFSET(attacks.log2_rank_10)},
    {"log2_rank_90", POINT_OFFSET(attacks.log2_rank_90)},
    {"log2_mean_rank", POINT_OFFSET(attacks.log2_mean_rank)},
    {"success_rate", POINT_OFFSET(attacks.success_rate.value)},
    {"budget_success_rate", POINT_OFFSET(attacks.budget_success_rate.value)},
    {"success_rate_low", POINT_OFFSET(attacks.success_rate.low)},
    {"success_rate_high", POINT_OFFSET(attacks.success_rate.high)},
    {"budget_success_rate_low", POINT_OFFSET(attacks.budget_success_rate.low)},
    {"budget_success_rate_high", POINT_OFFSET(attacks.budget_success_rate.high)},
};

typedef struct {
    char text[48];
} table_cell;

static table_cell format_cell(double value, int decimals) {
    table_cell cell = {"-"};
    if (isfinite(value))
        snprintf(cell.text, sizeof cell.text, "%.*f", decimals, value);
    return cell;
}

static lg_status add_curve(const lg_ge_result *ge, lg_result *result, lg_error *error) {
    double *trace_counts = NULL, *arrays[LG_COUNT(COLUMNS)];
    const size_t shape[4] = {ge->point_count};
    LG_TRY(lg_result_add_array(result, "traces", shape, &trace_counts, error));
    for (size_t i = 0; i < LG_COUNT(COLUMNS); i++)
        LG_TRY(lg_result_add_array(result, COLUMNS[i].name, shape, &arrays[i], error));
    json_t *list = json_array();
    for (size_t index = 0; index < ge->point_count; index++) {
        const lg_ge_point *point = &ge->points[index];
        json_t *entry = json_pack("{s:I}", "traces", (json_int_t)point->trace_count);
        trace_counts[index] = (double)point->trace_count;
        for (size_t i = 0; i < LG_COUNT(COLUMNS); i++) {
            arrays[i][index] = *(const double *)((const char *)point + COLUMNS[i].offset);
            json_object_set_new(entry, COLUMNS[i].name, lg_encode_json_number(arrays[i][index]));
        }
        json_object_set_new(entry, "supported", json_boolean(point->is_supported));
        json_object_set_new(entry, "traces_to_support",
                            lg_encode_json_count(2 * point->trace_count));
        json_array_append_new(list, entry);
    }
    lg_result_set_member(result, "curve", list);
    return LG_OK;
}

static json_t *encode_estimator_curves(const lg_ge_result *ge) {
    json_t *curves = json_object();
    for (lg_estimator estimator = 0; estimator < LG_ESTIMATOR_ALL; estimator++) {
        if (!ge->estimates[estimator])
            continue;
        json_t *list = json_array();
        for (size_t i = 0; i < ge->point_count; i++) {
            lg_ge_estimate estimate = ge->estimates[estimator][i];
            json_array_append_new(
                list, json_pack("{s:I, s:o, s:o, s:o, s:o, s:o}", "traces",
                                (json_int_t)ge->points[i].trace_count, "log2_ge",
                                lg_encode_json_number(estimate.log2_ge), "log2_ge_raw",
                                lg_encode_json_number(estimate.log2_ge_raw), "log2_ge_low",
                                lg_encode_json_number(estimate.log2_low), "log2_ge_high",
                                lg_encode_json_number(estimate.log2_high), "log2_deviation",
                                lg_encode_json_number(estimate.log2_deviation)));
        }
        json_object_set_new(curves, ESTIMATOR_NAMES[estimator], list);
    }
    return curves;
}

static json_t *encode_trace_count(double count) {
    return isfinite(count) ? json_integer((json_int_t)count) : json_null();
}

static void add_budget_summary(const lg_ge_result *ge, lg_result *result) {
    lg_interval traces = ge->traces_to_budget;
    lg_result_set_member(result, "traces_to_budget", encode_trace_count(traces.value));
    lg_result_set_member(result, "traces_to_budget_low", encode_trace_count(traces.low));
    lg_result_set_member(result, "traces_to_budget_high", encode_trace_count(traces.high));
    lg_result_set_member(result, "required_success_rate", json_real(ge->success_rate));
    if (!ge->attack_count)
        return;
    table_cell goal = {"to rank 1"}, upper_bound = {"or more"};
    if (ge->budget >= 2)
        snprintf(goal.text, sizeof goal.text, "within 2^%.3g guesses", log2(ge->budget));
    if (isfinite(traces.high))
        snprintf(upper_bound.text, sizeof upper_bound.text, "to %.0f", traces.high);
    if (isnan(traces.value))
        lg_result_add_summary(result,
                              "With %s, no attack on up to %zu traces brings the key %s at a "
                              "success rate of %.3g%%.",
                              ge->source_name, ge->trace_count, goal.text, 100 * ge->success_rate);
    else
        lg_result_add_summary(result,
                              "With %s, %.0f trace%s the key %s in %.3g%% of attacks (95%% "
                              "interval: %.0f %s).",
                              ge->source_name, traces.value,
                              traces.value == 1 ? " brings" : "s bring", goal.text,
                              100 * ge->success_rate, traces.low, upper_bound.text);
}

static void add_entropy_summary(const lg_ge_result *ge, lg_result *result) {
    const lg_ge_point *point = &ge->points[ge->point_count - 1];
    while (point > ge->points && !point->is_supported)
        point--;
    if (isfinite(point->estimate.log2_ge))
        lg_result_add_summary(
            result,
            "Guessing entropy (the mean rank, by %s) at %llu traces is 2^%.1f of 2^%.4g "
            "keys. With all %zu scored traces the key ranks at 2^%.1f.",
            ESTIMATOR_NAMES[ge->estimator], (unsigned long long)point->trace_count,
            point->estimate.log2_ge, ge->log2_key_count, ge->trace_count, ge->rank.log2_rank);
}

static void add_curve_table(const lg_ge_result *ge, bool lists_all_points, lg_result *result) {
    size_t step = lists_all_points ? 1 : lg_ceil_div(ge->point_count, MAX_TABLE_ROWS);
    bool has_bounds = ge->estimator == LG_ESTIMATOR_MASSEY && ge->subkey_count > 1;
    lg_result_add_table(result, "Guessing entropy and resampled attacks (ranks as log2)",
                        has_bounds
                            ? "traces\tGM\tbounds\tmedian rank\trank 1\tin budget\tnote"
                            : "traces\tGE\t95% interval\tmedian rank\trank 1\tin budget\tnote");
    for (size_t i = (ge->point_count - 1) % step; i < ge->point_count; i += step) {
        const lg_ge_point *point = &ge->points[i];
        lg_result_add_row(result, "%llu\t%s\t%s to %s\t%s\t%s\t%s\t%s",
                          (unsigned long long)point->trace_count,
                          format_cell(point->estimate.log2_ge, 1).text,
                          format_cell(point->estimate.log2_low, 1).text,
                          format_cell(point->estimate.log2_high, 1).text,
                          format_cell(point->attacks.log2_median_rank.value, 1).text,
                          format_cell(point->attacks.success_rate.value, 2).text,
                          format_cell(point->attacks.budget_success_rate.value, 2).text,
                          point->is_supported ? "" : "extrapolated");
    }
}

static void add_comparison_table(const lg_ge_result *ge, lg_result *result) {
    for (lg_estimator estimator = 0; estimator < LG_ESTIMATOR_ALL; estimator++)
        if (!ge->estimates[estimator])
            return;
    lg_result_add_table(result, "Estimators side by side (log2)",
                        "traces\tmgf\tgeea\tgeea-sampled\tempirical\tpseudo\tmassey");
    for (size_t i = 0; i < ge->point_count; i++) {
        table_cell cells[LG_ESTIMATOR_ALL];
        for (lg_estimator estimator = 0; estimator < LG_ESTIMATOR_ALL; estimator++)
            cells[estimator] = format_cell(ge->estimates[estimator][i].log2_ge, 1);
        lg_result_add_row(result, "%llu\t%s\t%s\t%s\t%s\t%s\t%s",
                          (unsigned long long)ge->points[i].trace_count, cells[0].text,
                          cells[1].text, cells[2].text, cells[3].text, cells[4].text,
                          cells[5].text);
    }
}

static void add_warnings(const lg_ge_result *ge, lg_result *result) {
    const lg_ge_point *last = &ge->points[ge->point_count - 1];
    lg_result_add_warnings(result, &ge->warnings);
    if (ge->contradicted_subkeys.count) {
        LG_OWNED char *bytes = lg_index_list_format(ge->contradicted_subkeys, 8);
        lg_result_add_warning(result,
                              "The scores contradict the given key: another candidate scores "
                              "significantly higher for byte %s. Check the key, its byte order and "
                              "the target; if they are wrong, these figures overstate security.",
                              bytes ? bytes : "?");
    }
    if (!last->is_supported)
        lg_result_add_warning(
            result,
            "Points above %zu traces are extrapolations from %zu scored traces, and "
            "overstate security. Scoring %llu traces would support the last.",
            ge->trace_count / 2, ge->trace_count, 2 * (unsigned long long)last->trace_count);
    if (last->trace_count > ge->trace_count &&
        (ge->estimates[LG_ESTIMATOR_EMPIRICAL] || ge->estimates[LG_ESTIMATOR_MASSEY]))
        lg_result_add_warning(result,
                              "empirical and massey have no figure beyond the %zu scored traces.",
                              ge->trace_count);
    if (ge->floored_count)
        lg_result_add_warning(
            result,
            "%zu scores were zero probabilities (-inf), and got a floor of %g times "
            "the best probability of their trace.",
            ge->floored_count, LG_PROBABILITY_FLOOR);
    if (ge->is_dependent && !ge->is_dependence_included)
        lg_result_add_warning(
            result,
            "The bytes' scores rise and fall together from trace to trace (correlation "
            "%.2g). This estimator takes them as independent, so it may be many bits off; "
            "the resampled attacks keep the dependence.",
            ge->subkey_correlation);
    for (size_t i = 0; i < ge->point_count; i++)
        if (ge->points[i].estimate.is_coarse)
            lg_result_add_warning(result,
                                  "The scores span too many scales for a fine integral: some "
                                  "points may be off by more than 0.1 bit.");
}

lg_status lg_serialize_ge_result(lg_ge_result *ge, bool lists_all_points, lg_result *result,
                                 lg_error *error) {
    json_object_update_missing_new(
        result->json,
        json_pack(
            "{s:s, s:I, s:I, s:o, s:I, s:f, s:f, s:I, s:f, s:I, s:f, s:o, s:o, s:o}", "method",
            ESTIMATOR_NAMES[ge->estimator], "traces_used", (json_int_t)ge->trace_count,
            "traces_scored", (json_int_t)ge->trace_count, "bytes",
            lg_encode_json_indices((lg_index_list){ge->subkey_indices, ge->subkey_count}),
            "candidates", (json_int_t)ge->candidate_count, "log2_keys", ge->log2_key_count,
            "log2_budget", log2(ge->budget), "attacks", (json_int_t)ge->attack_count, "log2_rank",
            ge->rank.log2_rank, "floored", (json_int_t)ge->floored_count, "floor",
            LG_PROBABILITY_FLOOR, "byte_correlation", lg_encode_json_number(ge->subkey_correlation),
            "contradicted_bytes", lg_encode_json_indices(ge->contradicted_subkeys), "methods",
            encode_estimator_curves(ge)));
    lg_result_set_member(result, "bytes_dependent", json_boolean(ge->is_dependent));
    LG_TRY(lg_result_move_array(result, "byte_log2_ge", &ge->subkey_log2_ge, error));
    LG_TRY(lg_result_move_array(result, "attack_log2_ranks", &ge->attack_log2_ranks, error));
    LG_TRY(add_curve(ge, result, error));
    add_budget_summary(ge, result);
    add_entropy_summary(ge, result);
    add_curve_table(ge, lists_all_points, result);
    add_comparison_table(ge, result);
    add_warnings(ge, result);
    return LG_OK;
}

void lg_serialize_key_rank(lg_rank rank, double log2_key_count, double accuracy,
                           lg_result *result) {
    lg_result_set_member(result, "log2_rank", json_real(rank.log2_rank));
    lg_result_set_member(result, "log2_rank_low", json_real(rank.log2_low));
    lg_result_set_member(result, "log2_rank_high", json_real(rank.log2_high));
    lg_result_set_member(result, "log2_keys", json_real(log2_key_count));
    lg_result_set_member(result, "tied", json_boolean(rank.is_tied));
    lg_result_add_summary(result,
                          "The key ranks at 2^%.1f of 2^%.4g keys (proven: 2^%.2f to 2^%.2f).",
                          rank.log2_rank, log2_key_count, rank.log2_low, rank.log2_high);
    if (rank.is_tied)
        lg_result_add_warning(result,
                              "Ties keep the bounds apart: many keys have the true key's score, "
                              "or all but. They count half.");
    else if (rank.log2_high - rank.log2_low > accuracy)
        lg_result_add_warning(result,
                              "The finest histogram leaves the bounds %.3g bits apart, not %g.",
                              rank.log2_high - rank.log2_low, accuracy);
}
