/* The tests of an evaluation, as one result of detect. */
#include "detect/tests.h"
#include "math/correction.h"
#include "result/detect_result.h"
#include "result/evaluate_result.h"
#include "result/pair_search_result.h"

static const char *const SOURCE_SUFFIXES[] = {"", ", raw", ", features"};

static json_t *encode_row_name(const lg_family_member *member, size_t order) {
    const lg_detect_params *params = &member->detection->params;
    const char *suffix = SOURCE_SUFFIXES[member->source],
               *subject = lg_get_partition_name(&params->partition);
    if (member->kind == LG_MEMBER_WHOLE_STATE)
        return json_sprintf("correlation, whole state%s", suffix);
    if (member->kind == LG_MEMBER_BEST_CANDIDATE)
        return json_sprintf("best guess, %s", subject);
    if (params->test == LG_T_TEST || params->test == LG_ANOVA)
        return json_sprintf("%s order %zu, %s%s", lg_get_test_name(params->test), order, subject,
                            suffix);
    return json_sprintf("%s, %s%s", lg_get_test_name(params->test), subject, suffix);
}

static json_t *encode_member(const lg_family_member *member) {
    const lg_detect_result *detection = member->detection;
    size_t variable = member->strongest.row / detection->params.order;
    lg_phrase name =
        lg_format_row_name(&detection->params.partition, detection->variable_count, variable);
    if (member->kind == LG_MEMBER_WHOLE_STATE)
        snprintf(name.text, sizeof name,
                 variable % 2 ? "distance from state %zu to the next" : "weight of state %zu",
                 variable / 2);
    json_t *description =
        json_sprintf("%s%s",
                     member->kind == LG_MEMBER_TEST ? lg_describe_tests(detection).text
                     : member->kind == LG_MEMBER_WHOLE_STATE
                         ? "correlation with the weight and distance of the whole state"
                         : "correlation with the best candidate of each subkey",
                     SOURCE_SUFFIXES[member->source]);
    json_t *encoded =
        json_pack("{s:o, s:I, s:I, s:b, s:o}", "description", description, "tests",
                  (json_int_t)member->test_count, "samples",
                  (json_int_t)member->tested_sample_count, "leak", member->has_leak, "strongest",
                  member->test_count ? lg_encode_test_peak(&member->strongest, name.text, false)
                                     : json_null());
    return encoded;
}

static void describe_stages(const lg_evaluation *evaluation, char *text, size_t size) {
    size_t length = 0;
    for (const lg_stage_record *stage = evaluation->stages;
         stage < evaluation->stages + evaluation->stage_count; stage++)
        if (stage->coverage && stage->test_count && length < size)
            length += (size_t)snprintf(text + length, size - length, "%s%s", length ? ", " : "",
                                       stage->coverage);
}

static void write_features(lg_result *result, const lg_evaluation *evaluation,
                           const lg_capture *capture) {
    json_t *names = json_array();
    for (size_t i = 0; i < evaluation->leaking_features.count; i++) {
        const char *name =
            lg_capture_get_feature_name(capture, evaluation->leaking_features.items[i]);
        json_array_append_new(names, json_string(name));
        lg_result_add_summary(result, "What preprocessing removed from each trace leaks: its %s.",
                              name);
    }
    lg_result_set_member(result, "leaking_features", names);
}

static lg_status write_tvla(lg_result *result, const lg_evaluation *evaluation, lg_error *error) {
    lg_detect_result *tvla = evaluation->members[0].detection;
    if (!tvla->params.tvla)
        return LG_OK;
    lg_result_add_summary(result,
                          "TVLA at orders 1 and 2: |t| is above 4.5 in both sets at %zu samples.",
                          tvla->leaking_samples.count);
    lg_write_tvla_sets(result, tvla);
    LG_TRY(lg_result_move_array(result, "statistic_set0", &tvla->set_statistics[0], error));
    return lg_result_move_array(result, "statistic_set1", &tvla->set_statistics[1], error);
}

lg_status lg_write_family(lg_result *result, lg_evaluation *evaluation, const lg_capture *capture,
                          lg_error *error) {
    lg_detect_result *family = evaluation->detection;
    json_t *row_names = json_array(), *members = json_array();
    for (const lg_family_row *row = evaluation->rows;
         row < evaluation->rows + evaluation->row_count; row++)
        json_array_append_new(row_names,
                              encode_row_name(&evaluation->members[row->member_index], row->order));
    for (size_t i = 0; i < evaluation->member_count; i++)
        json_array_append_new(members, encode_member(&evaluation->members[i]));
    char description[512] = "", rule[256];
    describe_stages(evaluation, description, sizeof description);
    snprintf(rule, sizeof rule,
             "p at most %.3g for the means: %s within each stage's share of alpha %g",
             pow(10, family->log10_p_threshold), lg_get_correction_name(family->params.correction),
             family->params.alpha);
    lg_write_decision(result, family, row_names, description, false, rule);
    lg_result_set_member(result, "test", json_string("family"));
    lg_result_set_member(result, "members", members);
    if (evaluation->strongest_target != LG_NO_TARGET)
        lg_result_set_member(result, "strongest_target",
                             json_string(lg_get_target_name(evaluation->strongest_target)));
    write_features(result, evaluation, capture);
    LG_TRY(write_tvla(result, evaluation, error));
    lg_result_set_member(result, "leaking_pairs", json_array());
    if (evaluation->pairs)
        LG_TRY(lg_write_pair_search(result, evaluation->pairs, error));
    if (evaluation->has_ungated_leak)
        lg_result_add_summary(
            result, "There is a leak above --gate-order, which the verdict does not count.");
    lg_result_set_member(result, "leak_above_gate_order",
                         json_boolean(evaluation->has_ungated_leak));
    return lg_move_detect_arrays(result, family, error);
}
