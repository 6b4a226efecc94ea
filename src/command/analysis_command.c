/* The detect, snr and attack commands: one analysis over one capture, with --save and --resume. */
#include "analysis/random_group.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "command/state_file.h"
#include "detect/sequential.h"

static bool uses_state(const lg_job *job) {
    return job->common.save || job->common.resume;
}

static lg_status open_capture(lg_analysis *analysis, lg_context *context, lg_capture **capture,
                              lg_error *error) {
    const char *state_path = analysis->job->common.resume;
    lg_capture_params params = lg_job_get_capture_params(analysis->job);
    params.defers_value_scan =
        !uses_state(analysis->job) && !analysis->job->is_sequential && !analysis->job->detect.tvla;
    LG_TRY(lg_capture_open_after(context, &params, analysis->summary, capture, error));
    if (!analysis->analyzer)
        return lg_analysis_open_source(analysis, lg_capture_get_source(*capture), error);
    lg_source_shape shape = lg_capture_get_shape(*capture);
    lg_status status = lg_analyzer_check_shape(analysis->analyzer, &shape, error);
    return status == LG_OK || !error ? status
                                     : lg_fail(error, status, "%s: %s", state_path, error->message);
}

/* Classes that are computed from a text assume that it is random. */
static lg_status select_traces(lg_analysis *analysis, lg_capture *capture, lg_batch_source **source,
                               lg_random_group **group, lg_result *result, lg_error *error) {
    lg_partition_kind kind = analysis->analyzer->partition.kind;
    if ((kind != LG_BY_TARGET && kind != LG_BY_METHOD) || (*source)->shape.is_piped)
        return LG_OK;
    LG_SCOPED_WARNINGS warnings = {0};
    LG_TRY(lg_select_random_group(source, group, &warnings, error));
    if (*group && lg_capture_is_scan_deferred(capture)) { /* which may renumber the rows */
        *source = (*group)->inner;
        lg_random_group_destroy(LG_TAKE(*group));
        lg_warnings_clear(&warnings);
        LG_TRY(lg_capture_run_deferred_scan(capture, error));
        LG_TRY(lg_select_random_group(source, group, &warnings, error));
    }
    lg_result_add_warnings(result, &warnings);
    if (!*group || analysis->job->common.resume)
        return LG_OK;
    lg_analyzer_destroy(LG_TAKE(analysis->analyzer));
    return lg_analysis_open_source(analysis, *source, error);
}

static lg_status accumulate_capture(lg_analysis *analysis, lg_context *context, lg_capture *capture,
                                    lg_batch_source *source, lg_error *error) {
    bool has_all_rows = source == lg_capture_get_source(capture);
    if (analysis->job->is_sequential) {
        LG_TRY(
            lg_run_until_leak(analysis->analyzer, context, source, &analysis->look_count, error));
        if (analysis->look_count && has_all_rows)
            lg_capture_truncate(capture, analysis->analyzer->trace_count);
        return LG_OK;
    }
    if (analysis->job->detect.tvla && analysis->job->inputs.count == 2 && has_all_rows) {
        LG_TRY(lg_capture_count_traces(capture, error));
        if (lg_capture_count_first_input(capture))
            lg_set_second_set_start(analysis->analyzer, lg_capture_count_first_input(capture));
    }
    analysis->analyzer->verifies_values = lg_capture_is_scan_deferred(capture);
    lg_status status = lg_run_analyzers(&analysis->analyzer, 1, context, source, true, error);
    if (status == LG_BAD_INPUT && analysis->analyzer->verifies_values) {
        lg_analyzer_destroy(LG_TAKE(analysis->analyzer));
        LG_TRY(lg_capture_run_deferred_scan(capture, error));
        LG_TRY(lg_analysis_open_source(analysis, source, error));
        status = lg_run_analyzers(&analysis->analyzer, 1, context, source, true, error);
    }
    LG_TRY(status);
    analysis->analyzer->verifies_values = false; /* a second pass copies these settings */

    if (!uses_state(analysis->job))
        return LG_OK;
    lg_capture_summary *summary = NULL;
    LG_TRY(lg_capture_get_summary(capture, true, &summary, error));
    return lg_analysis_add_summary(analysis, summary, error);
}

lg_status lg_compute_state_result(lg_analysis *analysis, lg_context *context,
                                  lg_batch_source *source, lg_result *result, lg_error *error) {
    const char *saved_path = analysis->job->common.save;
    lg_error cause;
    lg_status status = lg_analysis_write_result(analysis, context, source, result, &cause);
    if (status == LG_BAD_INPUT && saved_path) {
        lg_result_add_summary(result, "Saved %s. There is no result yet: %s.", saved_path,
                              cause.message);
        return LG_OK;
    }
    return status == LG_OK ? LG_OK : lg_fail(error, status, "%s", cause.message);
}

/* With a state, the integrity checks are those of all its traces. */
static lg_status describe_traces(lg_analysis *analysis, lg_capture *capture, lg_result *result,
                                 lg_error *error) {
    __attribute__((cleanup(lg_capture_description_clear))) lg_capture_description description = {0};
    if (capture) {
        LG_TRY(lg_capture_compute_description(capture, &description, error));
        if (analysis->summary) {
            lg_warnings_clear(&description.integrity.warnings);
            description.integrity = (lg_integrity_report){0};
        }
        lg_result_add_capture(result, &description);
    }
    return lg_analysis_describe_state(analysis, result, error);
}

lg_status lg_run_analysis(const lg_job *job, lg_context *context, lg_result *result,
                          lg_error *error) {
    if (job->inputs.count == 0 && !job->common.resume)
        return lg_fail(error, LG_BAD_USAGE, "%s needs traces", job->name);
    if (job->is_sequential && uses_state(job))
        return lg_fail(error, LG_BAD_USAGE,
                       "--sequential may stop within a file, so it goes with none of --save, "
                       "--resume and --state");
    LG_SCOPED(lg_analysis) analysis = NULL;
    LG_TRY(job->common.resume ? lg_state_read(job->common.resume, job, &analysis, error)
                              : lg_analysis_create(job, &analysis, error));
    LG_SCOPED(lg_capture) capture = NULL;
    LG_SCOPED(lg_random_group) group = NULL;
    lg_batch_source *source = NULL;
    if (job->inputs.count) {
        LG_TRY(open_capture(analysis, context, &capture, error));
        source = lg_capture_get_source(capture);
        LG_TRY(select_traces(analysis, capture, &source, &group, result, error));
        LG_TRY(accumulate_capture(analysis, context, capture, source, error));
    }
    LG_TRY(lg_compute_state_result(analysis, context, source, result, error));
    if (job->common.save)
        LG_TRY(lg_state_write(analysis, context, job->common.save, error));
    LG_TRY(describe_traces(analysis, capture, result, error));
    lg_result_set_member(result, "traces_used",
                         lg_encode_json_count(lg_analysis_count_traces(analysis)));
    lg_job_record_run(analysis->job, result);
    return LG_OK;
}
