#include <stdio.h>
#include <string.h>

#include "capture/capture_state.h"
#include "util/array.h"
#include "util/warnings.h"

enum { MAX_LISTED_ARRAYS = 64 };

void lg_capture_description_clear(lg_capture_description *description) {
    for (size_t reason = 0; reason < LG_EXCLUSION_REASON_COUNT; reason++)
        lg_index_list_clear(&description->exclusions[reason].rows);
    lg_warnings_clear(&description->steps);
    lg_warnings_clear(&description->integrity.warnings);
    lg_release(description->preprocess);
    lg_release(description->arrays);
    lg_file_list_clear(&description->files);
    *description = (lg_capture_description){0};
}

static void describe_stages(const lg_pipeline *pipeline, lg_warning_list *steps) {
    for (const lg_stage *stage = pipeline->stages; stage < pipeline->stages + pipeline->stage_count;
         stage++) {
        char text[200];
        stage->spec.ops->describe(stage, text, sizeof text);
        lg_warnings_add(steps, "%s", text);
    }
}

static lg_status describe_preprocessing(const lg_capture *capture,
                                        lg_capture_description *description, lg_error *error) {
    const lg_pipeline *named = capture->named_stages;
    if (capture->params.window.range.count && !capture->params.align.count)
        lg_warnings_add(&description->steps, "window %zu:%zu", capture->window.first,
                        capture->window.first + capture->window.count);
    describe_stages(capture->option_stages, &description->steps);
    describe_stages(named, &description->steps);
    description->has_automatic_stages = named->stage_count && capture->params.preprocess &&
                                        strcmp(capture->params.preprocess, "auto") == 0;
    return capture->params.preprocess || named->stage_count
               ? LG_PRINT(description->preprocess, error, "%s", capture->stage_text)
               : LG_OK;
}

static lg_status describe_exclusions(const lg_capture *capture, lg_capture_description *description,
                                     lg_error *error) {
    lg_exclusion *exclusions = description->exclusions;
    for (size_t reason = 0; reason < LG_EXCLUSION_REASON_COUNT; reason++) {
        const lg_exclusion *exclusion = &capture->exclusions[reason];
        exclusions[reason].count = exclusion->count;
        for (size_t i = 0; i < exclusion->rows.count; i++)
            LG_TRY(lg_index_list_append(&exclusions[reason].rows, exclusion->rows.items[i], error));
    }
    exclusions[capture->first == capture->params.first ? LG_EXCLUDED_BY_FIRST : LG_EXCLUDED_BY_ROWS]
        .count += description->stored_trace_count - capture->stored_row_count;
    lg_exclusion *outliers = &exclusions[LG_EXCLUDED_AS_OUTLIER];
    const lg_row_mask *rejected = &capture->named_stages->rejected_rows;
    outliers->count = rejected->excluded_count;
    LG_TRY(lg_row_mask_list_excluded(rejected, LG_MAX_LISTED_ROWS, &outliers->rows, error));
    for (size_t i = 0; i < outliers->rows.count; i++)
        outliers->rows.items[i] =
            lg_row_mask_find_row(&capture->excluded_rows, outliers->rows.items[i]);
    return LG_OK;
}

static lg_status add_array(lg_capture_description *description, const char *name,
                           lg_array_description array, lg_error *error) {
    snprintf(array.name, sizeof array.name, "%s", name);
    LG_TRY(LG_GROW(description->arrays, description->array_count, error));
    description->arrays[description->array_count++] = array;
    return LG_OK;
}

static lg_status describe_arrays(const lg_capture *capture, lg_capture_description *description,
                                 lg_error *error) {
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        const lg_segment_list *array = &capture->arrays[field];
        lg_array_description used = {.role = lg_get_field_name(field),
                                     lg_get_type_name(array->type),
                                     lg_min(array->rows, capture->stored_row_count),
                                     array->columns};
        if (array->count)
            LG_TRY(add_array(description, lg_segment_list_get_name(array).text, used, error));
    }
    const lg_entry *traces = capture->arrays->count ? &capture->arrays->items->entry : NULL;
    const lg_file *file = traces ? traces->file : NULL;
    description->format = file ? file->reader->name : "array";
    if (file)
        memcpy(description->axes, file->axes, sizeof file->axes);
    for (size_t i = 0; file && i < lg_min(file->count, MAX_LISTED_ARRAYS); i++) {
        const lg_entry *entry = &file->entries[i];
        lg_array_description unused = {
            .type_name = entry->string_size ? "text" : lg_get_type_name(entry->layout.type),
            entry->layout.rows,
            entry->layout.columns};
        if (!entry->role && !entry->error_message && !entry->is_named_only &&
            entry->name != traces->name)
            LG_TRY(add_array(description, entry->name, unused, error));
    }
    return LG_OK;
}

lg_status lg_capture_compute_description(lg_capture *capture, lg_capture_description *description,
                                         lg_error *error) {
    const lg_segment_list *traces = capture->arrays;
    lg_capture_summary *summary = NULL;
    LG_TRY(lg_capture_get_summary(capture, false, &summary, error));
    LG_TRY(lg_capture_summary_compute_report(summary, &description->integrity, error));
    LG_TRY(lg_capture_count_traces(capture, error));
    description->shape = lg_capture_get_shape(capture);
    description->stored_trace_count =
        traces->count && traces->rows != LG_UNKNOWN ? traces->rows : capture->stored_row_count;
    description->stored_sample_count = traces->columns;
    description->segment_count = traces->count;
    description->stored_type = traces->type;
    description->has_window = capture->params.window.range.count;
    const lg_source_shape *raw = &lg_capture_get_raw_source(capture)->shape;
    description->used_sample_count = raw->samples * raw->sample_step;
    for (size_t i = 0; i < LG_MAX_WINDOW_GAPS; i++)
        description->used_sample_count -=
            lg_min(description->used_sample_count, raw->gaps[i].count);
    description->label_names = &capture->reader_context->label_names;
    LG_TRY(describe_preprocessing(capture, description, error));
    LG_TRY(describe_exclusions(capture, description, error));
    LG_TRY(describe_arrays(capture, description, error));
    return lg_list_opened_files(capture->reader_context, capture->params.computes_checksums,
                                &description->files, error);
}

static lg_status copy_example(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    (void)first_row, (void)error;
    lg_matrix_convert_to_doubles(batch->traces, user, batch->traces.columns);
    return LG_OK;
}

static lg_status read_examples(lg_batch_source *source, const size_t *rows, size_t count,
                               lg_array *examples, lg_error *error) {
    size_t sample_count = source->shape.samples;
    LG_TRY(lg_array_allocate(examples, (size_t[4]){count, sample_count}, error));
    for (size_t i = 0; i < count; i++) {
        lg_pass_request request = {"reading", {rows[i], 1}, {0, sample_count}};
        LG_TRY(lg_source_run_pass(source, request, copy_example,
                                  examples->values + i * sample_count, error));
    }
    return LG_OK;
}

lg_status lg_capture_read_examples(lg_capture *capture, lg_array *before, lg_array *after,
                                   lg_error *error) {
    enum { EXAMPLE_COUNT = 5, MAX_EXAMPLE_SAMPLES = 1 << 20 };
    lg_pipeline *pipeline = capture->named_stages;
    if (!pipeline->stage_count || capture->is_pipe_consumed ||
        pipeline->input->shape.samples > MAX_EXAMPLE_SAMPLES)
        return LG_OK;
    LG_TRY(lg_capture_count_traces(capture, error));
    size_t trace_count = pipeline->output.shape.traces, count = lg_min(EXAMPLE_COUNT, trace_count);
    size_t rows[EXAMPLE_COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        rows[i] = i * trace_count / count;
    LG_TRY(read_examples(&pipeline->output, rows, count, after, error));
    for (size_t i = 0; i < count; i++)
        rows[i] = lg_row_mask_find_row(&pipeline->rejected_rows, rows[i]);
    while (pipeline->rejected_rows.excluded_count &&
           !lg_row_mask_is_excluded(&pipeline->rejected_rows, rows[count]))
        rows[count]++;
    return read_examples(pipeline->input, rows,
                         count + (pipeline->rejected_rows.excluded_count > 0), before, error);
}
