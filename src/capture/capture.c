#include <string.h>

#include "capture/capture_state.h"
#include "preprocess/automatic.h"
#include "util/array.h"

void lg_capture_params_init(lg_capture_params *params) {
    *params = (lg_capture_params){.struct_size = sizeof *params};
}

static lg_status apply_window(lg_capture *capture, lg_error *error) {
    size_t sample_count = capture->arrays->columns;
    lg_span window = capture->params.window.range;
    bool is_open_ended = window.first + window.count == SIZE_MAX;
    if (window.count == 0)
        window = (lg_span){0, sample_count};
    else if (is_open_ended && window.first < sample_count)
        window.count = sample_count - window.first;
    if (window.first > sample_count || window.count > sample_count - window.first)
        return lg_fail(error, LG_BAD_INPUT,
                       "--window %zu:%.0zu reaches past the %zu samples of a trace; the widest is "
                       "0:%zu",
                       window.first, is_open_ended ? 0 : window.first + window.count, sample_count,
                       sample_count);
    capture->window = window;
    if (capture->params.align.count) /* shifts bring in samples from outside the window */
        window = (lg_span){0, sample_count};
    lg_source_shape *shape = &capture->base.shape;
    shape->first_sample = window.first;
    shape->samples = shape->width[LG_TRACES] = window.count;
    shape->sample_step = 1;
    memcpy(shape->gaps, capture->params.window.gaps, sizeof shape->gaps);
    shape->type = capture->arrays->type;
    return LG_OK;
}

lg_status lg_capture_count_stored_rows(lg_capture *capture, lg_error *error) {
    lg_segment_list *traces = capture->arrays;
    if (capture->stored_row_count != LG_UNKNOWN)
        return LG_OK;
    lg_segment *last = &traces->items[traces->count - 1];
    uint64_t byte_count = 0, stride = (uint64_t)last->entry.layout.row_stride;
    size_t row_count = capture->first - lg_min(capture->first, last->first);
    LG_TRY(lg_byte_source_fill(last->entry.byte_source,
                               lg_min(row_count, UINT64_MAX / stride) * stride, &byte_count,
                               error));
    last->rows = last->entry.layout.rows = lg_ceil_div(byte_count, stride);
    LG_TRY(lg_segment_list_join(traces, error));
    LG_TRY(lg_capture_check_counts(capture, error));
    lg_capture_update_counts(capture);
    return LG_OK;
}

static lg_status count_base_traces(lg_batch_source *source, lg_error *error) {
    LG_TRY(lg_capture_count_stored_rows((lg_capture *)source, error));
    return lg_capture_scan_values((lg_capture *)source, error);
}

static lg_status open_arrays(lg_capture *capture, const lg_capture_summary *earlier,
                             lg_error *error) {
    const lg_capture_params *params = &capture->params;
    lg_source_shape *shape = &capture->base.shape;
    capture->first = params->first ? params->first : LG_UNKNOWN;
    if (params->rows.count)
        capture->first = lg_min(capture->first, params->rows.first + params->rows.count);
    LG_TRY(lg_reader_context_create(capture->context, params, &capture->reader_context, error));
    if (earlier)
        LG_TRY(lg_label_names_merge(&capture->reader_context->label_names, &earlier->label_names,
                                    error));
    LG_TRY(lg_capture_assemble(capture, error));
    LG_TRY(LG_NEW(capture->segment_ends, capture->arrays->count, error));
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        if (capture->arrays[field].count)
            shape->width[field] = capture->arrays[field].columns;
    shape->is_in_memory = params->traces.count == 1 && !params->traces.items[0].text;
    for (size_t i = 0; i < capture->arrays->count; i++) {
        lg_segment *segment = &capture->arrays->items[i];
        shape->is_piped |= lg_segment_is_piped(segment);
        if (lg_segment_is_piped(segment)) /* its first rows will be discarded */
            LG_TRY(lg_segment_compute_identity(capture, segment, error));
    }
    return apply_window(capture, error);
}

lg_status lg_capture_open_after(lg_context *context, const lg_capture_params *params,
                                const lg_capture_summary *earlier, lg_capture **capture,
                                lg_error *error) {
    if (params->struct_size != sizeof *params)
        return lg_fail(error, LG_BAD_USAGE, "struct_size is %zu; call lg_capture_params_init first",
                       params->struct_size);
    if (!params->traces.count && !params->labels.count && !params->plaintext.count &&
        !params->ciphertext.count && !params->key.count)
        return lg_fail(error, LG_BAD_USAGE, "a capture needs traces: name a file or a directory");
    LG_SCOPED(lg_capture) opened = NULL;
    LG_TRY(LG_NEW(opened, 1, error));
    opened->base =
        (lg_batch_source){.count_traces = count_base_traces, .run_pass = lg_capture_run_base_pass};
    opened->params = *params;
    opened->context = context;
    LG_TRY(open_arrays(opened, earlier, error));
    if (params->caches_traces || (params->preprocess && strcmp(params->preprocess, "auto") == 0))
        LG_TRY(lg_capture_cache_traces(opened, error));
    LG_TRY(lg_capture_select_rows(opened, earlier, error));
    if (earlier) {
        LG_SCOPED(lg_capture_summary) added = NULL;
        LG_TRY(lg_capture_create_summary(opened, true, &added, error));
        LG_TRY(lg_capture_summary_check_merge(earlier, added, error));
    }
    LG_TRY(lg_capture_build_pipelines(opened, earlier, error));
    *capture = LG_TAKE(opened);
    return LG_OK;
}

lg_status lg_capture_open(lg_context *context, const lg_capture_params *params,
                          lg_capture **capture, lg_error *error) {
    return lg_capture_open_after(context, params, NULL, capture, error);
}

void lg_capture_destroy(lg_capture *capture) {
    if (!capture)
        return;
    lg_pipeline_destroy(capture->named_stages);
    lg_pipeline_destroy(capture->option_stages);
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
        lg_segment_list_clear(&capture->arrays[field]);
    for (size_t reason = 0; reason < LG_EXCLUSION_REASON_COUNT; reason++)
        lg_index_list_clear(&capture->exclusions[reason].rows);
    for (size_t i = 0; i < capture->channel_list_count; i++) {
        lg_segment_list_clear(capture->channel_lists[i]);
        lg_release(capture->channel_lists[i]);
    }
    lg_release((void *)capture->channel_lists);
    lg_release(capture->input_labels);
    lg_row_mask_clear(&capture->excluded_rows);
    lg_release(capture->segment_ends);
    lg_value_filter_clear(&capture->pipe_filter);
    lg_capture_summary_destroy(capture->summary);
    lg_fingerprints_clear(&capture->row_fingerprints);
    lg_batch_copy_clear(&capture->last_batch);
    lg_reader_context_destroy(capture->reader_context);
    lg_release(capture);
}

lg_batch_source *lg_capture_get_source(lg_capture *capture) {
    return lg_pipeline_get_output(capture->named_stages);
}

lg_batch_source *lg_capture_get_raw_source(lg_capture *capture) {
    return capture->named_stages->input;
}

lg_batch_source *lg_capture_get_feature_source(lg_capture *capture) {
    return capture->named_stages->feature_count ? &capture->named_stages->feature_source : NULL;
}

bool lg_capture_has_alignment(const lg_capture *capture) {
    return lg_pipeline_has_stage(capture->named_stages, &lg_align_stage) ||
           lg_pipeline_has_stage(capture->named_stages, &lg_elastic_stage);
}

lg_status lg_capture_detect_waveform(lg_capture *capture, bool *has_waveform, lg_error *error) {
    lg_pipeline *pipeline = capture->named_stages;
    bool has_projection = lg_pipeline_has_stage(pipeline, &lg_detrend_stage) ||
                          lg_pipeline_has_stage(pipeline, &lg_components_stage);
    if (!has_projection && (*has_waveform || !lg_capture_has_alignment(capture)))
        return LG_OK;
    return lg_pipeline_detect_waveform(pipeline, has_waveform, error);
}

const char *lg_capture_get_stages(const lg_capture *capture) {
    return capture->stage_text;
}

const char *lg_capture_get_feature_name(const lg_capture *capture, size_t index) {
    const lg_stage *stage = lg_pipeline_find_feature(capture->named_stages, index);
    return stage ? stage->spec.ops->feature_names[index - stage->first_feature] : NULL;
}

void lg_capture_copy_feature(const lg_capture *capture, size_t index, float *values) {
    const lg_pipeline *pipeline = capture->named_stages;
    const lg_stage *stage = lg_pipeline_find_feature(pipeline, index);
    for (size_t row = 0; stage && row < pipeline->input->shape.traces; row++)
        if (!lg_row_mask_is_excluded(&pipeline->rejected_rows, row))
            *values++ = pipeline->features[stage - pipeline->stages]
                                          [row * lg_stage_count_features(stage->spec.ops) + index -
                                           stage->first_feature];
}

void lg_capture_list_rows(const lg_capture *capture, size_t *rows) {
    for (size_t row = 0, index = 0; row < capture->stored_row_count; row++)
        if (!lg_row_mask_is_excluded(&capture->excluded_rows, row) &&
            !lg_row_mask_is_excluded(&capture->named_stages->rejected_rows, index++))
            *rows++ = row;
}

lg_source_shape lg_capture_get_shape(const lg_capture *capture) {
    return lg_pipeline_get_output(capture->named_stages)->shape;
}

lg_status lg_capture_count_traces(lg_capture *capture, lg_error *error) {
    return lg_source_count_traces(lg_capture_get_source(capture), error);
}

lg_status lg_capture_run_pass(lg_capture *capture, lg_pass_request request,
                              lg_batch_callback callback, void *user, lg_error *error) {
    return lg_source_run_pass(lg_capture_get_source(capture), request, callback, user, error);
}

size_t lg_capture_count_first_input(const lg_capture *capture) {
    size_t count = capture->params.traces.count == 2
                       ? capture->segment_ends[capture->first_input_segment_count - 1]
                       : 0;
    return count < capture->base.shape.traces ? count : 0;
}

void lg_capture_truncate(lg_capture *capture, size_t trace_count) {
    lg_segment *last = &capture->arrays->items[capture->arrays->count - 1];
    capture->first = capture->stored_row_count =
        lg_row_mask_find_row(&capture->excluded_rows, trace_count - 1) + 1;
    if (last->rows == LG_UNKNOWN) {
        last->rows = capture->first - lg_min(capture->first, last->first);
        capture->arrays->rows = last->first + last->rows;
    }
    capture->needs_value_scan = false;
    lg_capture_update_counts(capture);
    lg_pipeline_update_shapes(capture->option_stages);
    lg_pipeline_update_shapes(capture->named_stages);
}

void lg_capture_set_key(lg_capture *capture, const uint8_t *key, size_t length) {
    capture->base.shape.width[LG_KEY] = lg_min(length, sizeof capture->key);
    memcpy(capture->key, key, capture->base.shape.width[LG_KEY]);
    capture->key_is_fixed = true;
    lg_pipeline_update_shapes(capture->option_stages);
    lg_pipeline_update_shapes(capture->named_stages);
}

lg_status lg_capture_get_dimensions(lg_capture *capture, lg_capture_dimensions *dimensions,
                                    lg_error *error) {
    LG_TRY(lg_capture_count_traces(capture, error));
    lg_source_shape shape = lg_capture_get_shape(capture);
    *dimensions = (lg_capture_dimensions){shape.traces,
                                          shape.samples,
                                          shape.type,
                                          shape.first_sample,
                                          shape.sample_step,
                                          shape.width[LG_LABELS],
                                          shape.width[LG_PLAINTEXT],
                                          shape.width[LG_CIPHERTEXT],
                                          shape.width[LG_KEY]};
    return LG_OK;
}

typedef struct {
    lg_batch_copy *copy;
    lg_span rows;
} copy_args;

static lg_status copy_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    const copy_args *args = user;
    if (first_row == args->rows.first)
        LG_TRY(lg_batch_copy_reset(args->copy, batch, args->rows.count, error));
    lg_batch_copy_append(args->copy, batch, &(lg_row_mask){0}, first_row);
    return LG_OK;
}

static lg_status read_fields(lg_capture *capture, lg_span rows, bool reads_traces, lg_batch *batch,
                             lg_error *error) {
    LG_TRY(lg_capture_count_traces(capture, error));
    lg_source_shape shape = lg_capture_get_shape(capture);
    rows.count = lg_min(rows.count, shape.traces - lg_min(shape.traces, rows.first));
    capture->last_batch.batch = (lg_batch){0};
    lg_pass_request request = {
        "reading", rows, {0, reads_traces ? shape.samples : 0}, (1U << LG_FIELD_COUNT) - 2};
    LG_TRY(lg_capture_run_pass(capture, request, copy_batch,
                               &(copy_args){&capture->last_batch, rows}, error));
    *batch = capture->last_batch.batch;
    return LG_OK;
}

bool lg_capture_has_masks(const lg_capture *capture) {
    return capture->has_masks;
}

lg_status lg_capture_read_batch(lg_capture *capture, lg_span rows, lg_batch *batch,
                                lg_error *error) {
    return read_fields(capture, rows, true, batch, error);
}

lg_status lg_capture_read_metadata(lg_capture *capture, lg_span rows, lg_batch *batch,
                                   lg_error *error) {
    return read_fields(capture, rows, false, batch, error);
}

static lg_status append_traces(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    (void)first_row, (void)error;
    char **next = user;
    lg_matrix traces = batch->traces;
    lg_matrix_copy(traces, *next, traces.columns);
    *next += traces.rows * traces.columns * lg_get_type_size(traces.type);
    return LG_OK;
}

lg_status lg_capture_copy_traces(lg_capture *capture, lg_span rows, void *out, lg_error *error) {
    LG_TRY(lg_capture_count_traces(capture, error));
    lg_source_shape shape = lg_capture_get_shape(capture);
    if (rows.first > shape.traces || rows.count > shape.traces - rows.first)
        return lg_fail(error, LG_BAD_USAGE, "rows %zu:%zu are past the capture's %zu traces",
                       rows.first, rows.first + rows.count, shape.traces);
    /* Where that is all of its output, the threads of the last pipeline write to `out` themselves.
     */
    lg_pipeline *last =
        capture->named_stages->stage_count ? capture->named_stages : capture->option_stages;
    if (last->stage_count && rows.count == last->input->shape.traces && !last->cached_output &&
        !lg_pipeline_has_stage(last, &lg_reject_stage))
        return lg_pipeline_transform_all_rows(last, out, error);
    return lg_capture_run_pass(capture, (lg_pass_request){"reading", rows, {0, shape.samples}},
                               append_traces, (void *)&out, error);
}
