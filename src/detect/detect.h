/* The detection and SNR analyzers, for callers that add batches or share passes. */
#pragma once

#include "analysis/analyzer.h"
#include "leakgauge/detect.h"

LG_DEFINE_SCOPED(lg_detect_result)
LG_DEFINE_SCOPED(lg_snr_result)

/* Refuses parameters that contradict each other, or that the test would ignore. */
lg_status lg_check_detect_params(const lg_detect_params *params, lg_error *error);

/* Completes the partition. `source` is NULL if batches are streamed. */
lg_status lg_resolve_detect_params(lg_detect_params *params, const lg_source_shape *shape,
                                   lg_batch_source *source, lg_error *error);

/* `params` are resolved. For `settings`, see lg_analyzer_create. */
lg_status lg_create_detect_analyzer(lg_analyzer settings, const lg_detect_params *params,
                                    lg_analyzer **analyzer, lg_error *error);
lg_status lg_create_snr_analyzer(lg_analyzer settings, const lg_partition_params *params,
                                 lg_analyzer **analyzer, lg_error *error);

/* `source` is read again only if the analyzer is rewindable. See also lg_validate_verdict. */
lg_status lg_compute_detect_result(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_detect_result **result,
                                   lg_error *error);
lg_status lg_compute_snr_result(lg_analyzer *analyzer, lg_context *context, lg_snr_result **result,
                                lg_error *error);

/* lg_detect_leakage without the checks of the verdict and the sensitivity. */
lg_status lg_run_test(lg_context *context, lg_batch_source *source, const lg_detect_params *params,
                      lg_detect_result **result, lg_error *error);

/* An inconclusive result without tests. */
lg_status lg_detect_result_create(const lg_detect_params *params, lg_detect_result **result,
                                  lg_error *error);

/* Sets `params.earlier_look_count` for the next result of a detection analyzer. */
void lg_set_earlier_look_count(lg_analyzer *analyzer, uint64_t count);

/* TVLA's second set starts at `row` of the source that is added next. */
void lg_set_second_set_start(lg_analyzer *analyzer, size_t row);
