#include "result/capture_result.h"

#include <stdio.h>
#include <string.h>

static const char *const EXCLUSION_REASONS[LG_EXCLUSION_REASON_COUNT] = {
    "--first",        "--rows",  "already in the state", "--where", "all-zero records",
    "invalid values", "outliers"};
static const char *const EXCLUSION_KEYS[LG_EXCLUSION_REASON_COUNT] = {
    [LG_EXCLUDED_AS_ZERO] = "zero", "invalid", "outlier"};

json_t *lg_encode_json_files(const lg_file_list *files) {
    json_t *list = json_array();
    for (const lg_file_description *file = files->items; file < files->items + files->count; file++)
        json_array_append_new(list,
                              json_pack("{s:o, s:I, s:s*}", "name", lg_encode_json_text(file->name),
                                        "bytes", (json_int_t)file->byte_count, "sha256",
                                        *file->sha256 ? file->sha256 : NULL));
    return list;
}

json_t *lg_encode_json_inputs(const lg_capture_summary *summary) {
    json_t *list = json_array();
    const char *name = NULL;
    uint64_t trace_count = 0, identity = 0;
    for (size_t i = 0; lg_capture_summary_get_input(summary, i, &name, &trace_count, &identity);
         i++) {
        char id[17];
        snprintf(id, sizeof id, "%016llx", (unsigned long long)identity);
        if (identity)
            json_array_append_new(list,
                                  json_pack("{s:o, s:I, s:s}", "name", lg_encode_json_text(name),
                                            "traces", (json_int_t)trace_count, "id", id));
    }
    return list;
}

void lg_result_add_integrity(lg_result *result, const lg_integrity_report *report) {
    lg_result_add_warnings(result, &report->warnings);
    if (!report->trace_count)
        return;
    if (!lg_result_get_member(result, "capture"))
        lg_result_set_member(result, "capture", json_object());
    json_t *capture = lg_result_get_member(result, "capture");
    json_object_set_new(capture, "duplicates", lg_encode_json_count(report->duplicate_count));
    if (report->encrypted_count) {
        json_t *rows = json_array();
        for (size_t i = 0; i < lg_min(report->mismatch_count, LG_MAX_LISTED_MISMATCHES); i++)
            json_array_append_new(rows, lg_encode_json_count(report->mismatched_rows[i]));
        json_object_set_new(capture, "ciphertexts",
                            json_pack("{s:I, s:I, s:o}", "checked",
                                      (json_int_t)report->encrypted_count, "mismatched",
                                      (json_int_t)report->mismatch_count, "rows", rows));
    }
    json_object_set_new(capture, "follows_recording_order",
                        json_boolean(report->follows_recording_order));
    if (report->segment_offset > 0)
        json_object_set_new(capture, "segment_offset",
                            lg_encode_json_number(report->segment_offset));
}

static json_t *encode_usage(size_t read_count, size_t used_count, const char *reason) {
    return json_pack("{s:I, s:I, s:I, s:s?}", "read", (json_int_t)read_count, "used",
                     (json_int_t)used_count, "left_out", (json_int_t)(read_count - used_count),
                     "reason", read_count > used_count ? reason : NULL);
}

static void add_exclusions(const lg_capture_description *description, json_t *capture) {
    char reasons[200] = "";
    json_auto_t *rows = json_object();
    for (size_t reason = 0, used = 0; reason < LG_EXCLUSION_REASON_COUNT; reason++) {
        const lg_exclusion *exclusion = &description->exclusions[reason];
        if (exclusion->count)
            used += (size_t)sprintf(reasons + used, "%s%s", used ? ", " : "",
                                    EXCLUSION_REASONS[reason]);
        if (exclusion->rows.count)
            json_object_set_new(rows, EXCLUSION_KEYS[reason],
                                lg_encode_json_indices(exclusion->rows));
    }
    json_object_set_new(
        capture, "traces",
        encode_usage(description->stored_trace_count, description->shape.traces, reasons));
    if (json_object_size(rows))
        json_object_set(capture, "excluded_traces", rows);
    json_object_set_new(capture, "samples",
                        encode_usage(description->stored_sample_count,
                                     description->used_sample_count,
                                     description->has_window ? "--window" : "--average"));
}

static void add_sources(const lg_capture_description *description, json_t *capture) {
    json_auto_t *sources = json_object(), *names = json_object(), *units = json_object();
    for (size_t i = 0; i < description->array_count && description->arrays[i].role; i++)
        json_object_set_new(sources, description->arrays[i].role,
                            lg_encode_json_text(description->arrays[i].name));
    json_object_set(capture, "sources", sources);
    for (size_t i = 0; description->label_names->count && i < LG_MAX_LABEL_NAMES; i++)
        if (description->label_names->names[i])
            json_object_set_new(names, description->label_names->names[i], lg_encode_json_count(i));
    if (json_object_size(names))
        json_object_set(capture, "label_names", names);
    json_object_set_new(capture, "format", json_string(description->format));
    for (size_t i = 0; i < 2; i++) {
        const lg_axis_scale *axis = &description->axes[i];
        if (axis->is_set)
            json_object_set_new(units, i ? "y" : "x",
                                json_pack("{s:o, s:o, s:o}", "unit",
                                          lg_encode_json_text(axis->unit), "scale",
                                          lg_encode_json_number(axis->scale), "offset",
                                          lg_encode_json_number(axis->offset)));
    }
    if (json_object_size(units))
        json_object_set(capture, "units", units);
}

static void add_sentences(lg_result *result, const lg_capture_description *description) {
    char text[400] = "";
    for (size_t i = 0; description->label_names->count && i < LG_MAX_LABEL_NAMES; i++)
        if (description->label_names->names[i])
            snprintf(text + strlen(text), sizeof text - strlen(text), "%s\"%s\" is %zu",
                     *text ? ", " : "", description->label_names->names[i], i);
    if (*text)
        lg_result_add_summary(result, "Labels: %s.", text);
    for (size_t i = 0; i < description->steps.count; i++)
        lg_result_add_summary(result, "Preprocessing: %s.", description->steps.items[i]);
    const lg_exclusion *outliers = &description->exclusions[LG_EXCLUDED_AS_OUTLIER];
    LG_OWNED char *rows = outliers->count ? lg_index_list_format(outliers->rows, 12) : NULL;
    if (rows)
        lg_result_add_summary(result, "Excluded as outliers: %zu of the traces (row %s%s).",
                              outliers->count, rows,
                              outliers->count > outliers->rows.count ? ", ..." : "");
    if (description->has_automatic_stages)
        lg_result_add_summary(result, "To repeat that preprocessing, pass --preprocess %s.",
                              description->preprocess);
}

void lg_result_add_capture(lg_result *result, const lg_capture_description *description) {
    const lg_source_shape *shape = &description->shape;
    bool is_repeated = lg_result_get_member(result, "capture.format");
    json_t *capture = json_object(), *steps = json_array();
    lg_result_set_member(result, "traces_used", lg_encode_json_count(shape->traces));
    lg_result_set_member(result, "samples", lg_encode_json_count(shape->samples));
    lg_result_set_member(result, "first_sample", lg_encode_json_count(shape->first_sample));
    lg_result_set_member(result, "sample_step", lg_encode_json_count(shape->sample_step));
    add_exclusions(description, capture);
    json_object_set_new(capture, "type", json_string(lg_get_type_name(description->stored_type)));
    json_object_set_new(capture, "segments", lg_encode_json_count(description->segment_count));
    for (size_t i = 0; i < description->steps.count; i++)
        json_array_append_new(steps, json_string(description->steps.items[i]));
    json_object_set_new(capture, "preprocessing", steps);
    if (description->preprocess)
        json_object_set_new(capture, "preprocess", json_string(description->preprocess));
    add_sources(description, capture);
    json_object_set_new(capture, "files", lg_encode_json_files(&description->files));
    lg_result_set_member(result, "capture", capture);
    lg_result_add_integrity(result, &description->integrity);
    if (!is_repeated && json_array_size(lg_result_get_member(result, "summary.verdict")))
        add_sentences(result, description);
}

lg_status lg_capture_describe(lg_capture *capture, lg_result *result, lg_error *error) {
    __attribute__((cleanup(lg_capture_description_clear))) lg_capture_description description = {0};
    LG_TRY(lg_capture_compute_description(capture, &description, error));
    lg_result_add_capture(result, &description);
    return LG_OK;
}

lg_status lg_result_add_sample_report(lg_result *result, lg_sample_report *report,
                                      bool is_aligned_later, lg_error *error) {
    lg_result_set_member(
        result, "checks",
        json_pack("{s:I, s:b, s:o, s:o, s:o, s:o, s:o, s:I, s:b}", "zero_traces",
                  (json_int_t)report->zero_trace_count, "misaligned", report->is_misaligned,
                  "clipped_samples", lg_encode_json_indices(report->clipped_samples), "minimum",
                  lg_encode_json_number(report->minimum), "maximum",
                  lg_encode_json_number(report->maximum), "constant_samples",
                  lg_encode_json_indices(report->constant_samples), "non_finite_samples",
                  lg_encode_json_indices(report->non_finite_samples), "non_finite_values",
                  (json_int_t)report->non_finite_value_count, "has_device_signal",
                  report->has_device_signal));
    lg_result_add_warnings(result, &report->warnings);
    if (report->is_misaligned && !is_aligned_later)
        lg_result_add_warning(
            result,
            "The traces are misaligned: %zu of %zu match the first much better when "
            "shifted. Pass --preprocess auto, or --align A:B with samples that hold a clear "
            "feature.",
            report->shifted_count, report->compared_count);
    LG_TRY(lg_result_move_array(result, "mean", &report->mean, error));
    return lg_result_move_array(result, "deviation", &report->deviation, error);
}

lg_status lg_result_add_examples(lg_result *result, lg_capture *capture, lg_error *error) {
    __attribute__((cleanup(lg_array_clear))) lg_array before = {0}, after = {0};
    LG_TRY(lg_capture_read_examples(capture, &before, &after, error));
    const lg_source_shape *raw = &lg_capture_get_raw_source(capture)->shape;
    lg_source_shape shape = lg_capture_get_shape(capture);
    if (after.values)
        lg_result_set_member(result, "examples",
                             json_pack("{s:[II], s:[II]}", "before", (json_int_t)raw->first_sample,
                                       (json_int_t)raw->sample_step, "after",
                                       (json_int_t)shape.first_sample,
                                       (json_int_t)shape.sample_step));
    LG_TRY(lg_result_move_array(result, "traces_before", &before, error));
    return lg_result_move_array(result, "traces_after", &after, error);
}
