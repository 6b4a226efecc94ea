/* The verdict of an evaluation, from its stages and the checks of the capture. */
#include "detect/class_histogram.h"
#include "detect/decision.h"
#include "detect/validity.h"
#include "evaluate/stages.h"

/* The check for shifted labels reads at most about this many samples. */
enum { SHIFT_SAMPLES = 1 << 25, MIN_SHIFT_ROWS = 2000, MAX_SHIFT_ROWS = 1 << 17 };

static bool tests_two_groups(const lg_family_member *member) {
    const lg_detect_result *detection = member->detection;
    return member->kind == LG_MEMBER_TEST && detection->params.partition.target == LG_NO_TARGET &&
           detection->class_sizes.shape[0] == 1 && detection->class_sizes.shape[1] == 2;
}

/* Whether every leak is a difference of the groups that their recording order explains. */
static lg_status check_recording_order(const lg_evaluator *evaluator, bool *is_confounded,
                                       lg_error *error) {
    const lg_evaluation *result = evaluator->result;
    const lg_family_member *strongest[LG_SOURCE_KIND_COUNT] = {0};
    *is_confounded = false;
    for (const lg_family_member *member = result->members;
         member < result->members + result->member_count; member++) {
        if (member->has_leak && !tests_two_groups(member))
            return LG_OK;
        const lg_family_member **best = &strongest[member->source];
        if (member->has_leak && (!*best || member->strongest.log10_p < (*best)->strongest.log10_p))
            *best = member;
    }
    for (lg_source_kind kind = 0; kind < LG_SOURCE_KIND_COUNT; kind++) {
        if (!strongest[kind])
            continue;
        LG_TRY(lg_check_recording_order(evaluator->context, evaluator->sources[kind],
                                        &evaluator->plan.groups, strongest[kind]->detection,
                                        is_confounded, error));
        if (!*is_confounded)
            break;
    }
    return LG_OK;
}

/* The state of an inner round is no function of single text bytes, so it leaks through the key. */
static bool has_inner_round_leak(const lg_evaluation *result) {
    for (const lg_family_member *member = result->members;
         member < result->members + result->member_count; member++)
        if (member->kind == LG_MEMBER_WHOLE_STATE && member->has_leak &&
            member->strongest.row > 0 &&
            member->strongest.row + 1 < member->detection->variable_count)
            return true;
    return false;
}

static bool has_only_input_leak(const lg_evaluation *result) {
    return !result->has_key_leak && result->ge && result->ge->availability == LG_GE_INPUT_LEAK_ONLY;
}

static lg_status explain_absent_leak(lg_evaluator *evaluator, lg_detect_result *detection,
                                     lg_error *error) {
    lg_batch_source *source = evaluator->sources[LG_PREPROCESSED];
    size_t row_count =
        lg_min(lg_max(SHIFT_SAMPLES / source->shape.samples, MIN_SHIFT_ROWS), MAX_SHIFT_ROWS);
    LG_TRY(lg_find_label_shift(source, lg_min(row_count, source->shape.traces),
                               lg_test_source_means, evaluator, &detection->label_shift, error));
    bool *has_device_signal = &evaluator->result->samples.has_device_signal;
    if (evaluator->result->samples.is_signal_weak)
        LG_TRY(lg_capture_detect_waveform(evaluator->capture, has_device_signal, error));
    lg_set_verdict(detection, detection->label_shift ? LG_REASON_LABELS_SHIFTED
                              : !*has_device_signal  ? LG_REASON_NO_DEVICE_SIGNAL
                                                     : LG_REASON_NO_SIGNIFICANT_TEST);
    lg_check_required_effect(detection);
    return LG_OK;
}

lg_status lg_decide_evaluation(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    lg_detect_result *detection = result->detection;
    bool is_recovered = result->attack && result->attack->verification == LG_VERIFIED &&
                        !(result->is_attack_on_pairs && evaluator->params.detect.gate_order == 1);
    bool is_confounded = false;
    result->has_key_leak |= has_inner_round_leak(result);
    if (evaluator->has_leak && !is_recovered && detection)
        LG_TRY(check_recording_order(evaluator, &is_confounded, error));
    if (detection && evaluator->has_leak)
        lg_set_verdict(detection, is_confounded                 ? LG_REASON_RECORDING_ORDER
                                  : has_only_input_leak(result) ? LG_REASON_INPUT_LEAKS
                                                                : LG_REASON_SIGNIFICANT_TEST);
    else if (detection && detection->test_count && !is_recovered)
        LG_TRY(explain_absent_leak(evaluator, detection, error));
    if (detection)
        LG_TRY(lg_compute_class_histogram(evaluator->context,
                                          lg_capture_get_raw_source(evaluator->capture),
                                          result->members[0].detection, detection, error));
    /* With few traces an attack can succeed where no single test is significant. */
    result->reason = is_recovered ? LG_REASON_KEY_RECOVERED
                     : detection  ? detection->reason
                                  : LG_REASON_NOTHING_TESTED;
    return LG_OK;
}
