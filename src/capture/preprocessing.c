/* From the options to the two pipelines of a capture. */
#include <stdlib.h>
#include <string.h>

#include "capture/capture_state.h"
#include "preprocess/automatic.h"

typedef struct {
    lg_capture_summary *summary;
    lg_context *context;
} group_scan;

static lg_status add_groups(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    (void)first_row;
    const group_scan *scan = user;
    return lg_capture_summary_add_batch(scan->summary, scan->context, batch, error);
}

/* Fails if centring would remove a difference between the groups. This reads the metadata alone,
 * so it tells nothing about their relation to the samples. */
static lg_status check_centring(lg_capture *capture, bool is_automatic, lg_error *error) {
    const lg_segment_list *traces = capture->arrays;
    const size_t *width = capture->base.shape.width;
    LG_TRY(lg_source_count_traces(&capture->base, error));
    for (size_t i = 0; i < traces->count; i++)
        if (traces->items[i].rows < 2)
            return lg_fail(error, LG_BAD_INPUT, "--centre would zero %s, which is a single trace",
                           lg_segment_get_name(&traces->items[i]).text);
    if ((!width[LG_LABELS] && !width[LG_PLAINTEXT]) ||
        (capture->params.allows_centring_groups && !is_automatic))
        return LG_OK;
    LG_SCOPED(lg_capture_summary) summary = NULL;
    LG_TRY(lg_capture_create_summary(capture, false, &summary, error));
    lg_pass_request request = {"reading labels",
                               {0, LG_UNKNOWN},
                               .fields = 1U << (width[LG_LABELS] ? LG_LABELS : LG_PLAINTEXT)};
    LG_TRY(lg_capture_read_selected(capture, request, add_groups,
                                    &(group_scan){summary, capture->context}, error));
    double count = (double)summary->totals.trace_count;
    bool has_one_group = (double)summary->totals.group_sizes[summary->totals.first_group] == count;
    if (!lg_summary_groups_follow_segments(summary) && !has_one_group)
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT,
                   "--centre would erase the difference between the groups, since each group has "
                   "its own files or segments in %s; leave it out, and record the groups "
                   "interleaved",
                   lg_segment_list_get_name(traces).text);
}

static lg_status append_stage(lg_capture *capture, lg_pipeline *pipeline, lg_stage_spec spec,
                              lg_error *error) {
    if (spec.ops == &lg_centre_stage)
        LG_TRY(check_centring(capture, false, error));
    return lg_pipeline_append_stage(pipeline, spec, error);
}

static lg_status append_option_stages(lg_capture *capture, lg_pipeline *pipeline, lg_error *error) {
    const lg_capture_params *params = &capture->params;
    lg_span align = params->align, window = capture->window;
    if (align.count) {
        lg_stage_spec spec = {
            &lg_align_to_first_stage,
            {(double)align.first, (double)(align.first + align.count), (double)params->max_shift},
            params->max_shift ? 3 : 2};
        LG_TRY(append_stage(capture, pipeline, spec, error));
    }
    if (align.count && params->window.range.count) {
        lg_stage_spec spec = {
            &lg_window_stage, {(double)window.first, (double)(window.first + window.count)}, 2};
        LG_TRY(append_stage(capture, pipeline, spec, error));
    }
    for (size_t i = 0; i < LG_MAX_WINDOW_GAPS && params->window.gaps[i].count; i++) {
        lg_span gap = params->window.gaps[i];
        lg_stage_spec spec = {
            &lg_blank_stage, {(double)gap.first, (double)(gap.first + gap.count)}, 2};
        LG_TRY(append_stage(capture, pipeline, spec, error));
    }
    if (params->average > 1)
        LG_TRY(append_stage(capture, pipeline,
                            (lg_stage_spec){&lg_average_stage, {(double)params->average}, 1},
                            error));
    return params->centre
               ? append_stage(capture, pipeline, (lg_stage_spec){&lg_centre_stage}, error)
               : LG_OK;
}

static lg_status append_named_stages(lg_capture *capture, lg_pipeline *pipeline, lg_error *error) {
    const char *text = capture->params.preprocess;
    if (!text || strcmp(text, "none") == 0)
        return LG_OK;
    if (strcmp(text, "auto") == 0)
        return lg_pipeline_select_stages(
            pipeline, capture->arrays->count > 1 && check_centring(capture, true, NULL) == LG_OK,
            error);
    do {
        lg_stage_spec spec;
        LG_TRY(lg_stage_parse_spec(&text, &spec, error));
        LG_TRY(append_stage(capture, pipeline, spec, error));
    } while (*text);
    return LG_OK;
}

static lg_status check_options(const lg_capture *capture, lg_error *error) {
    const lg_capture_params *params = &capture->params;
    lg_span align = params->align;
    size_t sample_count = capture->arrays->columns;
    if (params->max_shift && !align.count)
        return lg_fail(error, LG_BAD_USAGE, "--max-shift needs --align");
    if (params->average > capture->window.count)
        return lg_fail(error, LG_BAD_INPUT, "--average %zu is more than the %zu samples",
                       (size_t)params->average, capture->window.count);
    if (align.count &&
        (align.count < 3 || align.first > sample_count || align.count > sample_count - align.first))
        return lg_fail(error, LG_BAD_INPUT,
                       "--align %zu:%.0zu must span 3 or more of the samples 0:%zu", align.first,
                       align.first + align.count == SIZE_MAX ? 0 : align.first + align.count,
                       sample_count);
    return LG_OK;
}

static lg_status check_saved_gaps(const lg_capture *capture, lg_error *error) {
    const lg_pipeline *pipeline = capture->option_stages;
    lg_span gaps[LG_MAX_STAGES] = {0}, *gap = gaps;
    for (const lg_stage *stage = pipeline->stages; stage < pipeline->stages + pipeline->stage_count;
         stage++)
        if (stage->spec.ops == &lg_blank_stage)
            *gap++ = (lg_span){(size_t)stage->spec.arguments[0],
                               (size_t)(stage->spec.arguments[1] - stage->spec.arguments[0])};
    return memcmp(gaps, capture->params.window.gaps, sizeof capture->params.window.gaps) == 0
               ? LG_OK
               : lg_fail(error, LG_BAD_INPUT, "--window has other ranges than the saved state");
}

static lg_status build_pipeline(lg_capture *capture, lg_pipeline *pipeline, lg_archive *archive,
                                lg_error *error) {
    if (archive->next) {
        LG_TRY(lg_pipeline_transfer_stages(pipeline, archive, error));
        if (lg_pipeline_has_stage(pipeline, &lg_centre_stage))
            LG_TRY(check_centring(capture, false, error));
    } else if (pipeline == capture->option_stages) {
        LG_TRY(append_option_stages(capture, pipeline, error));
    } else {
        LG_TRY(append_named_stages(capture, pipeline, error));
    }
    return lg_pipeline_measure_features(pipeline, true, error);
}

lg_status lg_capture_build_pipelines(lg_capture *capture, const lg_capture_summary *earlier,
                                     lg_error *error) {
    lg_segment_bounds segments = {capture->segment_ends, capture->arrays->count};
    lg_archive archive = {0};
    if (earlier && earlier->stage_bytes.size)
        archive = (lg_archive){NULL, earlier->stage_bytes.bytes, earlier->stage_bytes.size};
    LG_TRY(check_options(capture, error));
    LG_TRY(lg_pipeline_create(capture->context, &capture->base, segments, &capture->option_stages,
                              error));
    capture->option_stages->keeps_doubles = true;
    LG_TRY(build_pipeline(capture, capture->option_stages, &archive, error));
    LG_TRY(check_saved_gaps(capture, error));
    LG_TRY(lg_pipeline_create(capture->context, lg_pipeline_get_output(capture->option_stages),
                              segments, &capture->named_stages, error));
    LG_TRY(build_pipeline(capture, capture->named_stages, &archive, error));
    const lg_pipeline *named = capture->named_stages;
    strcpy(capture->stage_text, "none");
    for (size_t i = 0, used = 0; i < named->stage_count; i++)
        used += (size_t)sprintf(capture->stage_text + used, "%s%s", i ? "," : "",
                                lg_stage_format_spec(&named->stages[i].spec).text);
    return LG_OK;
}

lg_status lg_capture_serialize_stages(lg_capture *capture, lg_buffer *bytes, lg_error *error) {
    char *memory = NULL;
    size_t size = 0;
    lg_archive archive = {open_memstream(&memory, &size)};
    if (!archive.sink)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_status status = lg_pipeline_transfer_stages(capture->option_stages, &archive, error);
    if (status == LG_OK)
        status = lg_pipeline_transfer_stages(capture->named_stages, &archive, error);
    if (fclose(archive.sink) != 0)
        status = lg_fail(error, LG_NO_MEMORY, "out of memory");
    if (status == LG_OK)
        status = lg_buffer_reserve(bytes, size, error);
    if (status == LG_OK)
        memcpy(bytes->bytes, memory, size);
    free(memory);
    return status;
}
