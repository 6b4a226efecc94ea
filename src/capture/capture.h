/* The calls on a capture that the rest of the library needs beside the public ones. */
#pragma once

#include "batch/source.h"
#include "capture/summary.h"
#include "leakgauge/capture.h"

LG_DEFINE_SCOPED(lg_capture)

/* Opens the traces that follow those of `earlier`, which may be NULL. Label names keep their
 * numbers, the fitted stages are reused, and a file that has grown contributes only its new rows.
 * Fails as lg_capture_summary_check_merge does, such as for a file without new rows. */
lg_status lg_capture_open_after(lg_context *context, const lg_capture_params *params,
                                const lg_capture_summary *earlier, lg_capture **capture,
                                lg_error *error);

/* With `defers_value_scan`, a plain floating-point capture is not scanned for invalid values until
 * the second call, which may lower its trace count. That suits a caller whose sums reveal them. */
bool lg_capture_is_scan_deferred(const lg_capture *capture);
lg_status lg_capture_run_deferred_scan(lg_capture *capture, lg_error *error);

/* These three act on lg_capture_get_source. */
lg_source_shape lg_capture_get_shape(const lg_capture *capture);
lg_status lg_capture_count_traces(lg_capture *capture, lg_error *error);
lg_status lg_capture_run_pass(lg_capture *capture, lg_pass_request request,
                              lg_batch_callback callback, void *user, lg_error *error);

/* The traces before the `preprocess` stages; the same as lg_capture_get_source without stages. */
lg_batch_source *lg_capture_get_raw_source(lg_capture *capture);

/* The rows and metadata of the raw source. Its float32 columns are what the `preprocess` stages
 * removed from each trace, such as the shift. NULL if there are none. */
lg_batch_source *lg_capture_get_feature_source(lg_capture *capture);

/* The selected traces of the first of two inputs, if both have some; else 0. They must be counted.
 */
size_t lg_capture_count_first_input(const lg_capture *capture);

/* Ends the capture after the `trace_count` traces that an interrupted pass has read. */
void lg_capture_truncate(lg_capture *capture, size_t trace_count);

/* Whether a `preprocess` stage aligns the traces. */
bool lg_capture_has_alignment(const lg_capture *capture);

/* Interference can hide the waveform in the mean of the raw traces, or imitate one. If a stage
 * aligned the traces or removed interference, sets `has_waveform` from its output. */
lg_status lg_capture_detect_waveform(lg_capture *capture, bool *has_waveform, lg_error *error);

/* From now on every batch carries this key, such as one that an attack found. */
void lg_capture_set_key(lg_capture *capture, const uint8_t *key, size_t length);

/* Checks the rows that no pass has read, and completes the summary, which belongs to `capture`.
 * With `is_for_state`, it also gets the file identities and the fitted stages. */
lg_status lg_capture_get_summary(lg_capture *capture, bool is_for_state,
                                 lg_capture_summary **summary, lg_error *error);

/* Whether masks lie beside the traces. False if the labels were named explicitly. */
bool lg_capture_has_masks(const lg_capture *capture);
