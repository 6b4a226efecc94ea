/* The verdict, its reason and its remedy, as JSON and text. */
#include "detect/decision.h"
#include "result/detect_result.h"

static const struct {
    const char *name, *cause, *remedy;
} REASONS[] = {
    [LG_REASON_NOTHING_TESTED] = {"nothing-tested", "nothing could be tested",
                                  "check that the samples vary and are finite, and that the labels "
                                  "or inputs split the traces into classes"},
    [LG_REASON_NO_SIGNIFICANT_TEST] = {"no-significant-test"},
    [LG_REASON_SIGNIFICANT_TEST] = {"significant-test"},
    [LG_REASON_KEY_RECOVERED] = {"key-recovered"},
    [LG_REASON_INPUT_LEAKS] = {"input-leaks"},
    [LG_REASON_NO_DEVICE_SIGNAL] =
        {"no-device-signal",
         "the traces show no sign of a device, only noise around a constant level",
         "check the probe, the gain and the trigger, and record again"},
    [LG_REASON_LABELS_SHIFTED] =
        {"labels-shifted",
         "the labels fit the traces one row earlier or later, and not in their own row",
         "check whether the oscilloscope returns the previous trace, and shift the labels and "
         "inputs by that row"},
    [LG_REASON_RECORDING_ORDER] = {"recording-order",
                                   "the groups follow the recording order, and drift or a common "
                                   "offset explains their difference",
                                   "record the groups in random order"},
    [LG_REASON_OUTLIERS] = {"outliers",
                            "outliers dominate the variance, so the t-test could miss a leak",
                            "use --test rank, or test all traces in one run"},
    [LG_REASON_TOO_FEW_TRACES] =
        {"too-few-traces", "no leak was found, but the required effect could have been missed",
         "record more traces"},
};

void lg_write_verdict(lg_result *result, lg_verdict_reason reason) {
    static const char *const NAMES[] = {"inconclusive", "no-leak-found", "leak"};
    lg_verdict verdict = lg_compute_verdict(reason);
    lg_result_set_member(result, "verdict", json_string(NAMES[verdict]));
    lg_result_set_member(result, "verdict_reason", json_string(REASONS[reason].name));
    lg_result_set_member(result, "remedy", lg_encode_json_text(REASONS[reason].remedy));
    lg_result_set_member(result, "leak", json_boolean(verdict == LG_VERDICT_LEAK));
}

void lg_add_inconclusive_summary(lg_result *result, lg_verdict_reason reason) {
    lg_result_add_summary(result, "Inconclusive: %s. Remedy: %s.", REASONS[reason].cause,
                          REASONS[reason].remedy);
}
