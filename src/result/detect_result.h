/* The results of detect and snr as JSON, arrays and sentences. */
#pragma once

#include "detect/detect.h"
#include "result/analysis_result.h"

/* Both take over the arrays of the typed result. The document can be written after that. */
lg_status lg_move_detect_arrays(lg_result *result, lg_detect_result *detection, lg_error *error);
lg_status lg_write_snr_result(lg_result *result, lg_snr_result *snr, lg_error *error);

void lg_write_detect_document(lg_result *result, lg_detect_result *detection);

/* The part of the document that any family of tests has: verdict, thresholds, peaks and leaks.
 * `row_names` are taken over. `rule` replaces the sentence on the correction if it is not NULL. */
void lg_write_decision(lg_result *result, lg_detect_result *detection, json_t *row_names,
                       const char *description, bool is_t, const char *rule);

/* Sets "sets" and "sets_disagree". */
void lg_write_tvla_sets(lg_result *result, const lg_detect_result *detection);

json_t *lg_encode_test_peak(const lg_test_peak *peak, const char *row_name, bool is_pair);

/* Sets "verdict", "verdict_reason", "remedy" and "leak". */
void lg_write_verdict(lg_result *result, lg_verdict_reason reason);

/* The sentence that explains an inconclusive verdict and its remedy. */
void lg_add_inconclusive_summary(lg_result *result, lg_verdict_reason reason);

/* "Welch's t-test on the labels" */
typedef struct {
    char text[256];
} lg_test_description;
lg_test_description lg_describe_tests(const lg_detect_result *detection);

/* False only if lg_write_detect_document would add no warning. */
bool lg_detect_result_may_warn(const lg_detect_result *detection);
