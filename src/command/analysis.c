#include "command/analysis.h"

#include "command/state_file.h"
#include "result/capture_result.h"
#include "result/redaction.h"

lg_status lg_analysis_create(const lg_job *job, lg_analysis **analysis, lg_error *error) {
    if (!(job->command & LG_ANALYSES))
        return lg_fail(error, LG_BAD_USAGE, "only detect, snr and attack take batches, not %s",
                       job->name);
    LG_SCOPED(lg_analysis) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    LG_TRY(lg_job_derive(job, job->name, &created->job, error));
    created->type = job->command == LG_DETECT ? &lg_detect_analysis
                    : job->command == LG_SNR  ? &lg_snr_analysis
                                              : &lg_attack_analysis;
    created->notes = json_object();
    created->shared = json_object();

    *analysis = LG_TAKE(created);
    return LG_OK;
}

void lg_analysis_destroy(lg_analysis *analysis) {
    if (!analysis)
        return;
    lg_analyzer_destroy(analysis->analyzer);
    lg_job_destroy(analysis->job);
    json_decref(analysis->notes);
    json_decref(analysis->shared);
    lg_capture_summary_destroy(analysis->summary);
    lg_value_filter_clear(&analysis->value_filter);
    lg_release(analysis);
}

void lg_analysis_count_look(lg_analysis *analysis) {
    uint64_t trace_count = lg_analysis_count_traces(analysis);
    analysis->look_count += trace_count != analysis->last_look_trace_count;
    analysis->last_look_trace_count = trace_count;
}

lg_status lg_analysis_add_summary(lg_analysis *analysis, const lg_capture_summary *summary,
                                  lg_error *error) {
    if (summary && !analysis->summary)
        LG_TRY(lg_capture_summary_create(&analysis->summary, error));
    return summary ? lg_capture_summary_merge(analysis->summary, summary, error) : LG_OK;
}

lg_status lg_analysis_describe_state(lg_analysis *analysis, lg_result *result, lg_error *error) {
    if (!analysis->summary)
        return LG_OK;
    lg_integrity_report report = {0};
    lg_status status = lg_capture_summary_compute_report(analysis->summary, &report, error);
    if (status == LG_OK)
        lg_result_add_integrity(result, &report);
    lg_warnings_clear(&report.warnings);
    lg_result_set_member(result, "state_inputs", lg_encode_json_inputs(analysis->summary));
    return status;
}

void lg_analysis_mark_as_part(lg_analysis *analysis, bool is_one_recording) {
    analysis->job->common.show_key = true; /* so that the combined result has ranks */
    analysis->look_count = analysis->last_look_trace_count = 0;
    if (analysis->summary && is_one_recording)
        lg_capture_summary_join_segments(analysis->summary);
}

static lg_status create_analyzer(lg_analysis *analysis, const lg_source_shape *shape,
                                 bool is_rewindable, lg_error *error) {
    const lg_common_options *options = &analysis->job->common;
    lg_analyzer settings = {NULL, *shape, options->memory, is_rewindable, options->every};
    return analysis->type->create_analyzer(analysis, settings, error);
}

lg_status lg_analysis_open_source(lg_analysis *analysis, lg_batch_source *source, lg_error *error) {
    if (source->shape.samples == 0)
        return lg_fail(error, LG_BAD_USAGE, "%s needs traces", analysis->job->name);
    LG_TRY(analysis->type->resolve_options(analysis->job, &source->shape, source, error));
    return create_analyzer(analysis, &source->shape,
                           !analysis->job->common.save && !analysis->job->is_sequential &&
                               !analysis->job->common.resume,
                           error);
}

lg_status lg_analysis_start_stream(lg_analysis *analysis, const lg_source_shape *shape,
                                   lg_error *error) {
    LG_TRY(create_analyzer(analysis, shape, false, error));
    return lg_analyzer_start_block(analysis->analyzer, analysis->analyzer->requested_columns,
                                   error);
}

static lg_status write_result(lg_analysis *analysis, lg_context *context, lg_batch_source *source,
                              bool may_defer, lg_result *result, lg_error *error) {
    if (lg_analysis_count_traces(analysis) == 0)
        return lg_fail(error, LG_BAD_INPUT, "there are no traces yet");
    uint64_t look_count = analysis->look_count, last_look = analysis->last_look_trace_count;
    lg_analysis_count_look(analysis);
    lg_status status =
        analysis->type->write_result(analysis, context, source, may_defer, result, error);
    if (status != LG_OK) { /* no verdict was read */
        analysis->look_count = look_count;
        analysis->last_look_trace_count = last_look;
    }
    return status;
}

lg_status lg_analysis_write_result(lg_analysis *analysis, lg_context *context,
                                   lg_batch_source *source, lg_result *result, lg_error *error) {
    return write_result(analysis, context, source, false, result, error);
}

lg_status lg_analysis_result(lg_analysis *analysis, lg_context *context, lg_result **result,
                             lg_error *error) {
    LG_SCOPED(lg_result) created = NULL;
    LG_TRY(lg_result_create(analysis->job->name, &created, error));
    lg_job_configure_context(analysis->job, context);
    LG_TRY(write_result(analysis, context, NULL, !analysis->summary, created, error));
    LG_TRY(lg_analysis_describe_state(analysis, created, error));
    if (!created->postponed)
        lg_job_record_run(analysis->job, created);
    if (analysis->job->common.redact_key)
        lg_result_redact_key(created);
    *result = LG_TAKE(created);
    return LG_OK;
}

static lg_status get_batch_shape(const lg_job *job, const lg_batch *batch, lg_source_shape *shape,
                                 lg_error *error) {
    lg_matrix traces = batch->traces;
    if (!traces.data || traces.columns == 0)
        return lg_fail(error, LG_BAD_INPUT, "the batch has no samples");
    *shape = (lg_source_shape){LG_UNKNOWN, traces.columns, traces.type, .sample_step = 1};
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        lg_matrix matrix = lg_batch_get_field(batch, field);
        if (matrix.data && matrix.type > LG_F64)
            return lg_fail(error, LG_BAD_USAGE, "%s: unknown type", lg_get_field_name(field));
        if (matrix.data && matrix.rows != traces.rows && !(field == LG_KEY && matrix.rows == 1))
            return lg_fail(error, LG_BAD_INPUT, "the batch has %zu traces but %zu rows of %s",
                           traces.rows, matrix.rows, lg_get_field_name(field));
        shape->width[field] = matrix.data ? matrix.columns : 0;
    }
    lg_span window = job->capture.window.range;
    if (job->capture.window.gaps->count)
        return lg_fail(error, LG_BAD_USAGE,
                       "several --window ranges apply to a whole capture, not to batches");
    if (window.count == 0)
        return LG_OK;
    bool is_open_ended = window.first + window.count == SIZE_MAX;
    if (window.first >= traces.columns ||
        (!is_open_ended && window.first + window.count > traces.columns))
        return lg_fail(error, LG_BAD_INPUT, "the window %s reaches past the batch's %zu samples",
                       lg_job_get_option_text(job, "window"), traces.columns);
    shape->first_sample = window.first;
    shape->samples = lg_min(window.count, traces.columns - window.first);
    return LG_OK;
}

static lg_batch slice_window(const lg_analyzer *analyzer, const lg_batch *batch,
                             const lg_source_shape *shape) {
    lg_batch windowed = *batch;
    windowed.traces = lg_matrix_slice_columns(
        batch->traces,
        (lg_span){shape->first_sample + analyzer->columns.first, analyzer->columns.count});
    return windowed;
}

static lg_status add_batch(lg_analysis *analysis, lg_context *context, const lg_batch *batch,
                           const lg_source_shape *shape, lg_error *error) {
    lg_analyzer *analyzer = analysis->analyzer;
    LG_TRY(lg_analyzer_check_shape(analyzer, shape, error));
    lg_batch windowed = slice_window(analyzer, batch, shape);
    LG_TRY(lg_value_filter_apply(&analysis->value_filter, context, &windowed, analyzer->trace_count,
                                 error));
    if (windowed.traces.rows)
        LG_TRY(lg_analyzer_add_batch(analyzer, context, &windowed, 0, true, error));
    size_t excluded_rows = batch->traces.rows - windowed.traces.rows;
    size_t excluded_columns = analysis->value_filter.totals.columns.count;
    if (!excluded_rows && !excluded_columns)
        return LG_OK;
    if (!analysis->summary)
        LG_TRY(lg_capture_summary_create(&analysis->summary, error));
    lg_capture_summary_add_invalid_counts(analysis->summary, excluded_rows, excluded_columns);
    return LG_OK;
}

static void swap_analyses(lg_analysis *analysis, lg_analysis *other) {
    lg_analysis copy = *analysis;
    *analysis = *other;
    *other = copy;
}

/* Scanning a large floating-point batch for invalid values would cost a third of a t-test. So it is
 * summed by itself first, and kept if the sums show that it had none. */
static lg_status add_unscanned_batch(lg_analysis *analysis, lg_context *context,
                                     const lg_batch *batch, const lg_source_shape *shape,
                                     bool *is_added, lg_error *error) {
    enum { MIN_VALUES = 1 << 18, MIN_ROWS_PER_STATE_BYTE = 4 };
    lg_analyzer *analyzer = analysis->analyzer;
    lg_matrix traces = batch->traces;
    if (lg_type_is_integer(traces.type) || traces.rows * traces.columns < MIN_VALUES ||
        analysis->summary || analysis->job->command == LG_ATTACK)
        return LG_OK;
    if (analyzer && (!analyzer->method->get_column_bytes ||
                     lg_analyzer_check_shape(analyzer, shape, NULL) != LG_OK ||
                     traces.rows < MIN_ROWS_PER_STATE_BYTE *
                                       analyzer->method->get_column_bytes(
                                           analyzer, lg_max(2, analyzer->partition.class_count))))
        return LG_OK;
    LG_SCOPED(lg_analysis) part = NULL;
    LG_TRY(lg_analysis_create(analysis->job, &part, error));
    LG_TRY(analyzer ? LG_OK : part->type->resolve_options(part->job, shape, NULL, error));
    LG_TRY(lg_analysis_start_stream(part, analyzer ? &analyzer->shape : shape, error));
    if (!lg_analyzer_can_verify_values(part->analyzer))
        return LG_OK;
    lg_batch windowed = slice_window(part->analyzer, batch, shape);
    lg_status status = lg_analyzer_add_batch(part->analyzer, context, &windowed, 0, true, NULL);
    if (status == LG_INTERRUPTED)
        return lg_fail(error, status, "interrupted after adding 0 of the batch's traces");
    *is_added = status == LG_OK && lg_analyzer_has_only_valid_values(part->analyzer, context);
    if (*is_added && !analyzer)
        swap_analyses(analysis, part);
    return *is_added && analyzer ? lg_analyzer_merge(analyzer, context, part->analyzer, error)
                                 : LG_OK;
}

lg_status lg_analysis_update(lg_analysis *analysis, lg_context *context, const lg_batch *batch,
                             lg_error *error) {
    static const char *const CAPTURE_OPTIONS[] = {
        "every",  "first",     "state",      "save", "resume", "output", "align",     "average",
        "centre", "transpose", "sequential", "raw",  "rows",   "where",  "preprocess"};
    lg_job_configure_context(analysis->job, context);
    if (batch->traces.rows == 0 && batch->traces.columns)
        return LG_OK;
    lg_source_shape shape;
    LG_TRY(get_batch_shape(analysis->job, batch, &shape, error));
    /* A loaded state has its capture's preprocessing options, which batches would not get. */
    static const char *const STAGE_OPTIONS[] = {"align", "average", "centre", "preprocess"};
    for (size_t i = 0; analysis->summary && i < LG_COUNT(STAGE_OPTIONS); i++)
        if (lg_job_is_option_set(analysis->job, STAGE_OPTIONS[i]))
            return lg_fail(error, LG_BAD_USAGE,
                           "the state was saved with --%s, which does not apply to batches; add "
                           "traces with --resume",
                           STAGE_OPTIONS[i]);
    for (size_t i = 0; !analysis->analyzer && i < LG_COUNT(CAPTURE_OPTIONS); i++)
        if (lg_job_is_option_set(analysis->job, CAPTURE_OPTIONS[i]))
            return lg_fail(error, LG_BAD_USAGE, "--%s applies to a whole capture, not to batches",
                           CAPTURE_OPTIONS[i]);
    bool is_added = false;
    LG_TRY(add_unscanned_batch(analysis, context, batch, &shape, &is_added, error));
    if (is_added || analysis->analyzer)
        return is_added ? LG_OK : add_batch(analysis, context, batch, &shape, error);
    /* A first batch that is refused must not determine the shape or the options. */
    LG_SCOPED(lg_analysis) trial = NULL;
    LG_TRY(lg_analysis_create(analysis->job, &trial, error));
    LG_TRY(trial->type->resolve_options(trial->job, &shape, NULL, error));
    LG_TRY(lg_analysis_start_stream(trial, &shape, error));
    lg_status status = add_batch(trial, context, batch, &shape, error);
    if (trial->analyzer->trace_count || trial->summary)
        swap_analyses(analysis, trial);
    return status;
}

/* An analysis without traces takes its shape, and its unresolved options, from the other. */
static lg_status adopt_shape(lg_analysis *analysis, const lg_analysis *other, lg_error *error) {
    LG_SCOPED(lg_analysis) trial = NULL;
    LG_TRY(lg_analysis_create(analysis->job, &trial, error));
    LG_TRY(trial->type->resolve_options(trial->job, &other->analyzer->shape, NULL, error));
    LG_TRY(lg_state_check_options(trial->job, other->job, error));
    json_object_update(trial->shared, other->shared);
    LG_TRY(lg_analysis_start_stream(trial, &other->analyzer->shape, error));
    swap_analyses(analysis, trial);
    return LG_OK;
}

lg_status lg_analysis_merge(lg_analysis *analysis, lg_context *context, lg_analysis *other,
                            lg_error *error) {
    if (analysis == other)
        return lg_fail(error, LG_BAD_USAGE, "an analysis cannot be merged into itself");
    if (lg_analysis_count_traces(other) == 0)
        return LG_OK;
    lg_job_configure_context(analysis->job, context);
    if (!analysis->analyzer)
        LG_TRY(adopt_shape(analysis, other, error));
    LG_TRY(lg_state_check_options(analysis->job, other->job, error));
    if (analysis->summary && other->summary)
        LG_TRY(lg_capture_summary_check_merge(analysis->summary, other->summary, error));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (other->shared, name, value) {
        const json_t *expected = json_object_get(analysis->shared, name);
        if (expected && !json_equal(expected, value))
            return lg_fail(error, LG_BAD_INPUT, "the two sets of traces differ in their %s", name);
    }
    LG_TRY(lg_analyzer_merge(analysis->analyzer, context, other->analyzer, error));
    json_object_update_missing(analysis->notes, other->notes);
    json_object_update_missing(analysis->shared, other->shared);
    analysis->look_count = lg_max(analysis->look_count, other->look_count);
    return lg_analysis_add_summary(analysis, other->summary, error);
}
