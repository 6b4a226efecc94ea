#include "result/evaluate_result.h"

#include "result/capture_result.h"
#include "result/detect_result.h"

enum { MAX_CURVE_ROWS = 6 };

static void add_curve_table(lg_result *result) {
    static const char *const KEYS[] = {"traces",       "log2_ge",          "log2_ge_low",
                                       "log2_ge_high", "log2_median_rank", "success_rate"};
    const json_t *curve = lg_result_get_member(result, "ge.curve");
    size_t point_count = json_array_size(curve), stride = lg_ceil_div(point_count, MAX_CURVE_ROWS);
    if (point_count == 0)
        return;
    lg_result_add_table(result, "Work left for an attacker (log2 of keys to try)",
                        "traces\tguessing entropy\t95% interval\tmedian rank\tsuccess rate");
    for (size_t i = (point_count - 1) % stride; i < point_count; i += stride) {
        const json_t *point = json_array_get(curve, i);
        double values[LG_COUNT(KEYS)];
        for (size_t k = 0; k < LG_COUNT(KEYS); k++)
            values[k] = json_is_number(json_object_get(point, KEYS[k]))
                            ? json_number_value(json_object_get(point, KEYS[k]))
                            : NAN;
        lg_result_add_row(result, "%.0f\t%.1f%s\t%.1f to %.1f\t%.1f\t%.0f%%", values[0], values[1],
                          json_is_false(json_object_get(point, "supported")) ? " (extrapolated)"
                                                                             : "",
                          values[2], values[3], values[4], 100 * values[5]);
    }
}

static void quote_sentences(lg_result *result, const char *path, size_t first, size_t end) {
    const json_t *sentences = lg_result_get_member(result, path);
    for (size_t i = first; i < lg_min(end, json_array_size(sentences)); i++)
        lg_result_add_summary(result, "%s", json_string_value(json_array_get(sentences, i)));
}

static void write_summary(lg_result *result, const lg_evaluation *evaluation) {
    const lg_detect_result *detection = evaluation->detection;
    if (evaluation->reason == LG_REASON_KEY_RECOVERED &&
        (!detection || detection->verdict != LG_VERDICT_LEAK))
        lg_result_add_summary(
            result,
            "The device leaks: an attack recovered its key, though no single test is significant.");
    else if (!detection)
        lg_add_inconclusive_summary(result, evaluation->reason);
    else
        quote_sentences(result, "detect.summary.verdict", 0, 1);
    if (evaluation->reason == LG_REASON_INPUT_LEAKS)
        lg_result_add_summary(result,
                              "The input leaks: nothing that was found depends on the key.");
    else if (evaluation->reason == LG_REASON_SIGNIFICANT_TEST && evaluation->attack &&
             !evaluation->attack->significant_count && !evaluation->has_key_leak)
        lg_result_add_summary(result, "A leak of the plaintext or ciphertext may be those bytes "
                                      "being moved, and not the key.");
    const lg_attack_result *attack = evaluation->attack;
    size_t key_sentence = attack && attack->verification == LG_REFUTED ? 2 : 1;
    quote_sentences(result, "attack.summary.verdict", 0, 1);
    if (attack && attack->verification != LG_VERIFIED &&
        2 * attack->significant_count > attack->subkey_count)
        quote_sentences(result, "attack.summary.verdict", key_sentence, key_sentence + 1);
    quote_sentences(result, "ge.summary.verdict", 0, 1);
    quote_sentences(result, "detect.summary.verdict", 1, SIZE_MAX);
    add_curve_table(result);
}

static void write_stages(lg_result *result, const lg_evaluation *evaluation) {
    static const char *const STATUS_NAMES[] = {"not-applicable", "skipped", "ran"};
    json_t *stages = json_array();
    for (const lg_stage_record *stage = evaluation->stages;
         stage < evaluation->stages + evaluation->stage_count; stage++)
        json_array_append_new(stages, json_pack("{s:s, s:s, s:f, s:I, s:o, s:b}", "name",
                                                stage->name, "status", STATUS_NAMES[stage->status],
                                                "alpha", stage->alpha, "tests",
                                                (json_int_t)stage->test_count, "log10_p_threshold",
                                                lg_encode_json_number(stage->log10_p_threshold),
                                                "leak", stage->has_leak));
    lg_result_set_member(result, "stages", stages);
}

/* A stage without a result is null, with the reason among the warnings. */
static lg_status nest_stage(lg_result *result, const char *name, lg_result *part, const char *title,
                            const char *refusal, lg_error *error) {
    if (!refusal)
        return lg_result_nest_result(result, name, part, error);
    lg_result_set_member(result, name, json_null());
    lg_result_add_warning(result, "no %s: %s", title, refusal);
    return LG_OK;
}

lg_status lg_write_evaluation(lg_result *result, lg_evaluation *evaluation, lg_capture *capture,
                              lg_key_disclosure disclosure, lg_error *error) {
    LG_SCOPED(lg_result) info = NULL, attack = NULL, detect = NULL, ge = NULL;
    lg_write_verdict(result, evaluation->reason);
    LG_TRY(lg_result_create("info", &info, error));
    LG_TRY(lg_result_add_sample_report(info, &evaluation->samples,
                                       lg_capture_has_alignment(capture), error));
    LG_TRY(lg_result_add_examples(info, capture, error));
    LG_TRY(lg_capture_describe(capture, info, error));
    LG_TRY(lg_result_nest_result(result, "info", info, error));

    LG_TRY(lg_result_create("attack", &attack, error));
    if (evaluation->attack)
        LG_TRY(lg_serialize_attack_result(evaluation->attack, disclosure, attack, error));
    LG_TRY(nest_stage(result, "attack", attack, "attack",
                      evaluation->attack ? NULL : evaluation->attack_refusal.message, error));

    LG_TRY(lg_result_create("detect", &detect, error));
    if (evaluation->detection)
        LG_TRY(lg_write_family(detect, evaluation, capture, error));
    lg_result_add_warnings(evaluation->detection ? detect : result, &evaluation->warnings);
    LG_TRY(nest_stage(result, "detect", detect, "detection",
                      evaluation->detection ? NULL : evaluation->detection_refusal.message, error));

    const char *ge_refusal = !evaluation->ge ? evaluation->ge_refusal.message
                             : evaluation->ge->ge
                                 ? NULL
                                 : lg_describe_ge_availability(evaluation->ge->availability);
    LG_TRY(lg_result_create("ge", &ge, error));
    if (!ge_refusal)
        LG_TRY(lg_serialize_template_ge(evaluation->ge, false, ge, error));
    LG_TRY(nest_stage(result, "ge", ge, "guessing entropy", ge_refusal, error));

    write_stages(result, evaluation);
    write_summary(result, evaluation);
    if (evaluation->shares)
        lg_serialize_shares(evaluation->shares, result);
    return lg_capture_describe(capture, result, error);
}
