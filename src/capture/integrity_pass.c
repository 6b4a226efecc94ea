/* Passes over the selected rows. The first that covers them also feeds the integrity summary. */
#include <string.h>

#include "capture/capture_state.h"
#include "util/warnings.h"

/* Sets the identity and the row range of each segment of `summary`. */
static lg_status identify_segments(lg_capture *capture, lg_capture_summary *summary,
                                   lg_error *error) {
    for (size_t i = 0; i < summary->segment_count && i < capture->arrays->count; i++)
        if (capture->arrays->items[i].first < capture->stored_row_count)
            LG_TRY(lg_segment_identify_rows(capture, &capture->arrays->items[i],
                                            &summary->segments[i].statistics, error));
    return LG_OK;
}

lg_status lg_capture_create_summary(lg_capture *capture, bool has_identities,
                                    lg_capture_summary **summary, lg_error *error) {
    const lg_segment_list *traces = capture->arrays;
    LG_TRY(lg_capture_summary_create(summary, error));
    for (size_t i = 0; i < traces->count && traces->items[i].first < capture->stored_row_count;
         i++) {
        const lg_file *first_file = traces->items->entry.file;
        size_t end = capture->segment_ends[i];
        lg_segment_statistics statistics = {
            .trace_count = end == LG_UNKNOWN ? end : end - (i ? capture->segment_ends[i - 1] : 0),
            .type = 1 + (uint64_t)traces->items[i].entry.layout.type,
            .scale = first_file ? first_file->axes[1].scale : 0,
            .offset = first_file ? first_file->axes[1].offset : 0};
        LG_TRY(lg_summary_add_segment(*summary, lg_segment_get_name(&traces->items[i]).text,
                                      statistics, error));
    }
    return has_identities ? identify_segments(capture, *summary, error) : LG_OK;
}

/* Whether `request` continues the checks. If so, it gains the fields that they need. */
static lg_status join_checks(lg_capture *capture, lg_pass_request *request, bool *is_checked,
                             lg_error *error) {
    const size_t *width = capture->base.shape.width;
    size_t checked_count = capture->summary ? capture->summary->totals.trace_count : 0;
    *is_checked = false;
    if (!request->columns.count || capture->is_summary_complete ||
        checked_count == capture->base.shape.traces)
        return LG_OK;
    if (request->rows.first == 0 && request->rows.count > checked_count) {
        lg_capture_summary_destroy(LG_TAKE(capture->summary));
        lg_fingerprints_clear(&capture->row_fingerprints);
        LG_TRY(lg_capture_create_summary(capture, false, &capture->summary, error));
        capture->checked_columns = request->columns;
        checked_count = 0;
    }
    *is_checked = capture->summary && request->rows.first == checked_count &&
                  memcmp(&request->columns, &capture->checked_columns, sizeof(lg_span)) == 0;
    if (*is_checked)
        request->fields |= 1U << LG_LABELS;
    if (*is_checked &&
        lg_find_cipher_by_sizes(width[LG_PLAINTEXT], width[LG_CIPHERTEXT], width[LG_KEY]))
        request->fields |= 1U << LG_PLAINTEXT | 1U << LG_CIPHERTEXT | 1U << LG_KEY;
    return LG_OK;
}

static lg_span get_fingerprint_columns(const lg_capture *capture) {
    return lg_get_fingerprint_columns(capture->checked_columns.count, capture->arrays->type);
}

static bool has_partial_fingerprints(const lg_capture *capture) {
    return get_fingerprint_columns(capture).count < capture->checked_columns.count;
}

static lg_status add_row_fingerprints(void *user, const lg_batch *batch, size_t first_row,
                                      lg_error *error) {
    (void)first_row;
    lg_capture *capture = user;
    return lg_fingerprints_add_rows(&capture->row_fingerprints, capture->context, batch->traces,
                                    error);
}

static lg_status check_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    lg_capture *capture = user;
    capture->summary->fingerprints.is_small =
        capture->base.shape.is_piped && has_partial_fingerprints(capture);
    if (capture->summary->fingerprints.is_small)
        LG_TRY(add_row_fingerprints(capture, batch, first_row, error));
    return lg_capture_summary_add_batch(capture->summary, capture->context, batch, error);
}

typedef struct {
    lg_capture *capture;
    lg_pass_request request; /* as the caller made it */
    lg_batch_callback callback;
    void *user;
    bool is_checked, filters_values;
} base_pass;

/* The statistics know a label only by its number. */
static void append_label_names(const lg_capture *capture, lg_error *error) {
    const lg_label_names *labels = &capture->reader_context->label_names;
    char names[600] = "";
    for (size_t i = 0; i < LG_MAX_LABEL_NAMES && strlen(names) < sizeof names - 64; i++)
        if (labels->names[i])
            sprintf(names + strlen(names), "%s\"%.40s\" is %zu", *names ? ", " : "",
                    labels->names[i], i);
    size_t length = strlen(error->message);
    if (*names && capture->arrays[LG_LABELS].count)
        snprintf(error->message + length, sizeof error->message - length, " (in %s, %s)",
                 lg_segment_list_get_name(&capture->arrays[LG_LABELS]).text, names);
}

static lg_status deliver_batch(void *user, const lg_batch *selected, size_t first_row,
                               lg_error *error) {
    const base_pass *pass = user;
    lg_capture *capture = pass->capture;
    lg_batch checked = *selected;
    if (pass->filters_values) {
        first_row -= capture->pipe_filter.totals.rows.excluded_count;
        LG_TRY(lg_value_filter_apply(&capture->pipe_filter, capture->context, &checked,
                                     capture->earlier_trace_count + first_row, error));
        if (checked.traces.rows == 0)
            return LG_OK;
    }
    lg_batch batch = checked;
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        if (!(pass->request.fields & 1U << field))
            lg_batch_set_field(&batch, field, (lg_matrix){0});
    lg_lazy_matrix *lazy_matrix = pass->request.lazy_matrix ? *pass->request.lazy_matrix : NULL;
    if (lazy_matrix)
        LG_TRY(lg_lazy_matrix_begin_fetch(
            lazy_matrix, lg_context_get_thread_count(capture->context),
            pass->is_checked ? get_fingerprint_columns(capture) : (lg_span){0}, error));
    lg_status status = pass->callback(pass->user, &batch, first_row, error);
    if (status == LG_BAD_INPUT && error && strncmp(error->message, "labels:", 7) == 0)
        append_label_names(capture, error);
    LG_TRY(status);
    if (lazy_matrix)
        checked.traces = lazy_matrix->retained;
    return pass->is_checked ? check_batch(capture, &checked, first_row, error) : LG_OK;
}

static lg_status compare_keys(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    (void)error;
    lg_capture *capture = user;
    if (first_row == 0)
        memcpy(capture->key, batch->key.data, batch->key.columns);
    for (size_t row = 0; row < batch->key.rows; row++)
        if (memcmp(capture->key, lg_matrix_get_address(batch->key, row, 0), batch->key.columns) !=
            0)
            return LG_BAD_USAGE; /* ends the pass */
    return LG_OK;
}

/* Skipped where it would spool a pipe that is otherwise read once. */
static lg_status find_fixed_key(lg_capture *capture, lg_pass_request request, lg_error *error) {
    const lg_segment_list *keys = &capture->arrays[LG_KEY];
    if (capture->key_is_fixed || capture->keys_compared || !keys->count ||
        keys->columns > sizeof capture->key || (request.last && lg_segment_is_piped(keys->items)))
        return LG_OK;
    capture->keys_compared = true;
    size_t row_count = keys->count == 1 && keys->items->is_repeated ? 1 : LG_UNKNOWN;
    lg_pass_request key_request = {request.stage, {0, row_count}, .fields = 1U << LG_KEY};
    lg_status status = lg_capture_read_selected(capture, key_request, compare_keys, capture, error);
    capture->key_is_fixed = status == LG_OK;
    return status == LG_BAD_USAGE ? LG_OK : status;
}

lg_status lg_capture_run_base_pass(lg_batch_source *source, lg_pass_request request,
                                   lg_batch_callback callback, void *user, lg_error *error) {
    lg_capture *capture = (lg_capture *)source;
    base_pass pass = {capture, request, callback, user};
    pass.filters_values = capture->needs_value_scan && request.last && request.rows.first == 0 &&
                          request.columns.count == source->shape.samples;
    if (request.columns.count && !pass.filters_values)
        LG_TRY(lg_capture_scan_values(capture, error));
    if (request.fields & 1U << LG_KEY)
        LG_TRY(find_fixed_key(capture, request, error));
    request.columns.first += source->shape.first_sample;
    LG_TRY(join_checks(capture, &request, &pass.is_checked, error));
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    if (source->shape.is_piped || (pass.is_checked && !has_partial_fingerprints(capture)))
        request.lazy_matrix = NULL;
    lg_status status = lg_capture_read_selected(capture, request, deliver_batch, &pass, error);
    if (pass.filters_values)
        LG_TRY(lg_capture_exclude_invalid(capture, &capture->pipe_filter.totals,
                                          status == LG_OK ? error : NULL));
    return status;
}

/* Short, coarse traces repeat by chance; then only a file that repeats as a whole counts. */
static lg_status count_repeated_segments(lg_capture *capture, uint64_t *count, lg_error *error) {
    const lg_capture_summary *summary = capture->summary;
    *count = 0;
    for (size_t i = 0; i < lg_min(summary->segment_count, capture->arrays->count); i++) {
        lg_segment *segment = &capture->arrays->items[i];
        if (segment->rows < 2 || capture->arrays->count == 1)
            continue;
        LG_TRY(lg_segment_compute_identity(capture, segment, error));
        const lg_segment *earlier = capture->arrays->items;
        while (earlier->identity != segment->identity)
            earlier++;
        *count += earlier < segment ? summary->segments[i].statistics.trace_count : 0;
    }
    return LG_OK;
}

/* The summary's fingerprints cover a few columns, so repeats are confirmed on whole rows. */
static lg_status count_duplicates(lg_capture *capture, lg_error *error) {
    lg_capture_summary *summary = capture->summary;
    uint64_t trace_count = summary->totals.trace_count;
    size_t repeat_count = 0;
    LG_TRY(lg_fingerprints_count_repeats(&summary->fingerprints, true, &repeat_count, error));
    summary->totals.are_duplicates_sampled = summary->fingerprints.sample_bits;
    if ((repeat_count || capture->base.shape.is_piped) && has_partial_fingerprints(capture)) {
        lg_pass_request request = {
            "confirming duplicates", {0, trace_count}, capture->checked_columns};
        if (!capture->base.shape.is_piped)
            LG_TRY(
                lg_capture_read_selected(capture, request, add_row_fingerprints, capture, error));
        LG_TRY(
            lg_fingerprints_count_repeats(&capture->row_fingerprints, false, &repeat_count, error));
        summary->totals.are_duplicates_sampled = capture->row_fingerprints.sample_bits;
    }
    lg_fingerprints_clear(&capture->row_fingerprints);
    summary->totals.duplicate_count = repeat_count;
    if (repeat_count && lg_are_repeats_coincidental(lg_estimate_collision_rate(summary->row_probe),
                                                    trace_count, repeat_count))
        return count_repeated_segments(capture, &summary->totals.duplicate_count, error);
    return LG_OK;
}

static lg_status complete_summary(lg_capture *capture, lg_error *error) {
    const lg_source_shape *shape = &capture->base.shape;
    LG_TRY(lg_source_count_traces(&capture->base, error));
    lg_pass_request request = {"checking", {0, LG_UNKNOWN}, {shape->first_sample, shape->samples}};
    if (capture->summary && capture->summary->totals.trace_count) {
        request.rows.first = capture->summary->totals.trace_count;
        request.columns = capture->checked_columns;
    }
    bool is_checked = false;
    if (!capture->is_pipe_consumed)
        LG_TRY(join_checks(capture, &request, &is_checked, error));
    if (is_checked)
        LG_TRY(lg_capture_read_selected(capture, request, check_batch, capture, error));
    if (!capture->summary)
        LG_TRY(lg_capture_create_summary(capture, false, &capture->summary, error));
    lg_capture_summary *summary = capture->summary;
    for (size_t i = 0; i < lg_min(summary->segment_count, capture->arrays->count); i++)
        summary->segments[i].statistics.trace_count =
            capture->segment_ends[i] - (i ? capture->segment_ends[i - 1] : 0);
    for (size_t i = 0; i < lg_min(summary->totals.mismatch_count, LG_MAX_LISTED_MISMATCHES); i++)
        summary->totals.mismatched_rows[i] =
            lg_row_mask_find_row(&capture->excluded_rows, summary->totals.mismatched_rows[i]);
    summary->totals.is_centred = lg_pipeline_has_stage(capture->option_stages, &lg_centre_stage) ||
                                 lg_pipeline_has_stage(capture->named_stages, &lg_centre_stage);
    LG_TRY(count_duplicates(capture, error));
    const size_t *width = shape->width;
    if (width[LG_PLAINTEXT] && width[LG_CIPHERTEXT] && width[LG_PLAINTEXT] != width[LG_CIPHERTEXT])
        lg_reader_add_warning(capture->reader_context,
                              "The plaintexts have %zu bytes, but the ciphertexts have %zu.",
                              width[LG_PLAINTEXT], width[LG_CIPHERTEXT]);
    lg_warnings_merge(&summary->warnings, &capture->reader_context->warnings);
    capture->is_summary_complete = true;
    return lg_label_names_merge(&summary->label_names, &capture->reader_context->label_names,
                                error);
}

lg_status lg_capture_get_summary(lg_capture *capture, bool is_for_state,
                                 lg_capture_summary **summary, lg_error *error) {
    if (!capture->is_summary_complete)
        LG_TRY(complete_summary(capture, error));
    *summary = capture->summary;
    if (!is_for_state)
        return LG_OK;
    LG_TRY(identify_segments(capture, capture->summary, error));
    return lg_capture_serialize_stages(capture, &capture->summary->stage_bytes, error);
}
