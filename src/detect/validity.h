/* Checks of whether a capture supports a verdict. */
#pragma once

#include "detect/detect.h"

/* Changes the verdict to inconclusive where a check fails. `source` may be NULL, or hold only the
 * latest traces of the result. */
lg_status lg_validate_verdict(lg_context *context, lg_batch_source *source,
                              lg_detect_result *result, lg_error *error);

/* Sets `*shift` to 1 or -1 if `test_source` finds a leak at `alpha` once the metadata of the first
 * `row_count` traces are moved by that many rows; else to 0. */
typedef lg_status (*lg_source_test)(void *user, lg_batch_source *source, double alpha,
                                    bool *has_leak, lg_error *error);
lg_status lg_find_label_shift(lg_batch_source *source, size_t row_count, lg_source_test test_source,
                              void *user, int *shift, lg_error *error);

/* Whether the two groups of `partition` follow the recording order, and drift or a change of
 * offset and gain explains the leak in `result`. */
lg_status lg_check_recording_order(lg_context *context, lg_batch_source *source,
                                   const lg_partition_params *partition,
                                   const lg_detect_result *result, bool *is_confounded,
                                   lg_error *error);

/* The same for a state, whose sums show a change of offset and gain, but no drift. */
lg_status lg_check_common_change(const lg_analyzer *analyzer, const lg_detect_result *result,
                                 bool *is_confounded, lg_error *error);

/* Replaces the p-values of t-tests that outliers dominate with those of the rank test. */
lg_status lg_retest_outlier_columns(lg_context *context, lg_batch_source *source,
                                    const lg_detect_params *params, lg_detect_result *result,
                                    lg_error *error);

/* Applies `params.required_effect` to a verdict of no leak found. */
void lg_check_required_effect(lg_detect_result *result);
