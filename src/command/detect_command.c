/* The detect and snr commands: from a job to typed parameters, and from typed results to JSON. */
#include <string.h>

#include "command/analysis.h"
#include "command/attack_command.h"
#include "command/tuple_options.h"
#include "detect/class_histogram.h"
#include "detect/decision.h"
#include "detect/validity.h"
#include "plan/sensitivity.h"
#include "result/detect_result.h"
#include "util/parse.h"

lg_partition_params lg_job_get_partition_params(const lg_job *job) {
    lg_partition_params params = job->partition;
    params.use_labels = job->capture.labels.count > 0;
    return params;
}

lg_detect_params lg_job_get_detect_params(const lg_job *job) {
    lg_detect_params params = job->detect;
    params.struct_size = sizeof params;
    params.partition = lg_job_get_partition_params(job);
    params.seed = job->common.seed;
    params.history_step = job->common.every;
    return params;
}

static lg_status record_fixed_value(lg_job *job, const char *option, const lg_byte_string *value,
                                    lg_error *error) {
    if (!value->size || lg_job_is_option_set(job, option))
        return LG_OK;
    char text[2 * sizeof value->bytes + 1];
    lg_format_hex(value->bytes, value->size, text);
    return lg_job_set(job, option, text, error);
}

static lg_status record_number(lg_job *job, const char *option, double value, lg_error *error) {
    char text[32];
    snprintf(text, sizeof text, "%.0f", value);
    return lg_job_set(job, option, text, error);
}

static lg_status record_partition(lg_job *job, const lg_partition_params *params, lg_error *error) {
    if (lg_get_min_label(params) != lg_get_min_label(&job->partition))
        LG_TRY(record_number(job, "min-label", params->min_label, error));
    if (params->class_count != job->partition.class_count)
        LG_TRY(record_number(job, "classes", (double)params->class_count, error));
    if (params->target != job->partition.target)
        LG_TRY(lg_job_set(job, "target", lg_get_target_name(params->target), error));
    if (params->model != job->partition.model)
        LG_TRY(lg_job_set(job, "model", lg_get_model_name(params->model), error));
    LG_TRY(record_fixed_value(job, "fixed", &params->fixed_plaintext, error));
    return record_fixed_value(job, "fixed-key", &params->fixed_key, error);
}

static lg_status resolve_detect_options(lg_job *job, const lg_source_shape *shape,
                                        lg_batch_source *source, lg_error *error) {
    LG_TRY(lg_job_load_tuples(job, error));
    lg_detect_params params = lg_job_get_detect_params(job);
    LG_TRY(lg_resolve_detect_params(&params, shape, source, error));
    return record_partition(job, &params.partition, error);
}

static lg_status create_detect_analyzer(lg_analysis *analysis, lg_analyzer settings,
                                        lg_error *error) {
    lg_detect_params params = lg_job_get_detect_params(analysis->job);
    if (analysis->job->pairs && analysis->job->tuples)
        return lg_fail(error, LG_BAD_USAGE, "pass either --pairs or --tuples");
    if (analysis->job->tuples)
        LG_TRY(lg_parse_tuples(analysis->job->tuples, &params.pairs, error));
    if (analysis->job->pairs)
        LG_TRY(lg_parse_pairs(analysis->job->pairs, &params.pairs, error));
    lg_status status = lg_create_detect_analyzer(settings, &params, &analysis->analyzer, error);
    lg_release((void *)params.pairs.data);
    return status;
}

/* On a small job the document takes longer than the statistics, and a caller in a loop may read
 * only the arrays. */
typedef struct {
    lg_postponed base;
    lg_job *job;
    lg_detect_result *detection;
} deferred_document;

static void write_deferred_document(lg_postponed *postponed, json_t *document) {
    const deferred_document *deferred = (deferred_document *)postponed;
    lg_job_record_run(deferred->job, &(lg_result){document});
    lg_write_detect_document(&(lg_result){document}, deferred->detection);
}

static void destroy_deferred_document(lg_postponed *postponed) {
    deferred_document *deferred = (deferred_document *)postponed;
    lg_job_destroy(deferred->job);
    lg_detect_result_destroy(deferred->detection);
    lg_release(deferred);
}

/* What a single run finds by reading its traces again, a state must remember or infer. */
static lg_status validate_state_verdict(lg_analysis *analysis, const lg_batch_source *source,
                                        lg_detect_result *detection, lg_error *error) {
    if (detection->label_shift)
        json_object_set_new(analysis->notes, "label_shift", json_integer(detection->label_shift));
    int label_shift = (int)json_integer_value(json_object_get(analysis->notes, "label_shift"));
    if (label_shift && detection->verdict == LG_VERDICT_NO_LEAK_FOUND) {
        detection->label_shift = label_shift;
        lg_set_verdict(detection, LG_REASON_LABELS_SHIFTED);
    }
    if (!analysis->summary || detection->verdict != LG_VERDICT_LEAK ||
        (source && source->shape.traces == detection->traces.trace_count))
        return LG_OK;
    lg_integrity_report report = {0};
    lg_status status = lg_capture_summary_compute_report(analysis->summary, &report, error);
    lg_warnings_clear(&report.warnings);
    bool is_confounded = false;
    if (status == LG_OK && (report.follows_recording_order || report.alternates))
        status = lg_check_common_change(analysis->analyzer, detection, &is_confounded, error);
    if (is_confounded)
        lg_set_verdict(detection, LG_REASON_RECORDING_ORDER);
    return status;
}

static lg_status write_detect_result(lg_analysis *analysis, lg_context *context,
                                     lg_batch_source *source, bool may_defer, lg_result *result,
                                     lg_error *error) {
    LG_SCOPED(lg_detect_result) detection = NULL;
    lg_set_earlier_look_count(analysis->analyzer,
                              analysis->look_count - (analysis->look_count > 0));
    LG_TRY(lg_compute_detect_result(analysis->analyzer, context, source, &detection, error));
    bool needs_sensitivity =
        analysis->job->plan.sensitivity || !isnan(detection->params.required_effect);
    if (needs_sensitivity && !detection->group_sizes[0] && detection->params.test != LG_ANOVA)
        LG_TRY(lg_simulate_sensitivity(context, analysis->job->detect.device, detection, error));
    LG_TRY(lg_validate_verdict(context, source, detection, error));
    LG_TRY(validate_state_verdict(analysis, source, detection, error));
    if (source && source->shape.traces == detection->traces.trace_count &&
        lg_job_needs_arrays(analysis->job))
        LG_TRY(lg_compute_class_histogram(context, source, detection, detection, error));
    LG_TRY(lg_move_detect_arrays(result, detection, error));
    if (!may_defer) {
        lg_write_detect_document(result, detection);
        return LG_OK;
    }
    deferred_document *deferred = NULL;
    LG_TRY(LG_NEW(deferred, 1, error));
    *deferred = (deferred_document){
        {write_deferred_document, destroy_deferred_document, PTHREAD_MUTEX_INITIALIZER},
        lg_job_share(analysis->job),
        LG_TAKE(detection)};
    deferred->base.may_warn = json_array_size(json_object_get(result->json, "warnings")) ||
                              lg_detect_result_may_warn(deferred->detection);
    result->postponed = &deferred->base;
    return LG_OK;
}

const lg_analysis_type lg_detect_analysis = {resolve_detect_options, create_detect_analyzer,
                                             write_detect_result};

static lg_status resolve_snr_options(lg_job *job, const lg_source_shape *shape,
                                     lg_batch_source *source, lg_error *error) {
    lg_partition_params params = lg_job_get_partition_params(job);
    LG_TRY(lg_choose_default_partition(&params, shape, source, LG_IDENTITY, error));
    LG_TRY(lg_resolve_label_range(&params, source, false, error));
    return record_partition(job, &params, error);
}

static lg_status create_snr_analyzer(lg_analysis *analysis, lg_analyzer settings, lg_error *error) {
    return lg_create_snr_analyzer(settings, &analysis->job->partition, &analysis->analyzer, error);
}

static lg_status write_snr_result(lg_analysis *analysis, lg_context *context,
                                  lg_batch_source *source, bool may_defer, lg_result *result,
                                  lg_error *error) {
    (void)source, (void)may_defer;
    LG_SCOPED(lg_snr_result) snr = NULL;
    LG_TRY(lg_compute_snr_result(analysis->analyzer, context, &snr, error));
    return lg_write_snr_result(result, snr, error);
}

const lg_analysis_type lg_snr_analysis = {resolve_snr_options, create_snr_analyzer,
                                          write_snr_result};
