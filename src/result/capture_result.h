/* A capture's description and checks, as members of a result. */
#pragma once

#include "capture/description.h"
#include "capture/sample_checks.h"
#include "result/result.h"

/* Sets "traces_used", "samples" and "capture", and adds the warnings. */
void lg_result_add_capture(lg_result *result, const lg_capture_description *description);

/* The same for an open capture. Call after the passes. */
lg_status lg_capture_describe(lg_capture *capture, lg_result *result, lg_error *error);

/* Sets the integrity members of "capture", which it creates if necessary, and adds the warnings. */
void lg_result_add_integrity(lg_result *result, const lg_integrity_report *report);

/* Sets "checks", takes over the arrays "mean" and "deviation", and adds the warnings. With
 * `is_aligned_later`, a stage has corrected any misalignment of the checked traces. */
lg_status lg_result_add_sample_report(lg_result *result, lg_sample_report *report,
                                      bool is_aligned_later, lg_error *error);

/* For the figure "preprocessing": adds the arrays "traces_before" and "traces_after", if any. */
lg_status lg_result_add_examples(lg_result *result, lg_capture *capture, lg_error *error);

/* A list of {"name", "bytes", "sha256"}. */
json_t *lg_encode_json_files(const lg_file_list *files);

/* A list of {"name", "traces", "id"}. */
json_t *lg_encode_json_inputs(const lg_capture_summary *summary);
