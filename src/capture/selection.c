/* Which of the stored rows a capture delivers. */
#include <string.h>
#include <strings.h>

#include "capture/capture_state.h"
#include "util/array.h"
#include "util/parse.h"
#include "util/warnings.h"

enum { MIN_ZERO_RECORD_SAMPLES = 8, MIN_PADDED_SEGMENT_ROWS = 4, MAX_ZERO_SEARCH_STEP = 4096 };

static lg_status exclude_rows(lg_capture *capture, lg_exclusion_reason reason, lg_span rows,
                              lg_error *error) {
    lg_exclusion *exclusion = &capture->exclusions[reason];
    for (size_t row = rows.first; reason >= LG_EXCLUDED_AS_ZERO && row < rows.first + rows.count &&
                                  exclusion->rows.count < LG_MAX_LISTED_ROWS;
         row++)
        if (!lg_row_mask_is_excluded(&capture->excluded_rows, row))
            LG_TRY(lg_index_list_append(&exclusion->rows, row, error));
    exclusion->count += lg_row_mask_count_kept(&capture->excluded_rows, rows);
    return lg_row_mask_exclude(&capture->excluded_rows, rows, error);
}

void lg_capture_update_counts(lg_capture *capture) {
    const lg_row_mask *mask = &capture->excluded_rows;
    size_t row_count = capture->stored_row_count, kept_count = 0;
    for (size_t i = 0; i < capture->arrays->count; i++) {
        const lg_segment *segment = &capture->arrays->items[i];
        size_t count = lg_min(segment->rows, row_count - lg_min(row_count, segment->first));
        kept_count =
            segment->rows == LG_UNKNOWN
                ? LG_UNKNOWN
                : kept_count + lg_row_mask_count_kept(mask, (lg_span){segment->first, count});
        capture->segment_ends[i] = kept_count;
    }
    capture->base.shape.traces = capture->needs_value_scan
                                     ? LG_UNKNOWN
                                     : lg_row_mask_count_kept(mask, (lg_span){0, row_count});
}

typedef struct {
    lg_capture *capture;
    lg_batch_callback callback;
    void *user;
    lg_buffer buffer;
} marker_filter;

static lg_status replace_markers(void *user, const lg_batch *stored, size_t first_row,
                                 lg_error *error) {
    marker_filter *filter = user;
    lg_batch batch = *stored;
    LG_TRY(lg_replace_markers(filter->capture->context, &batch.traces, &filter->buffer, error));
    return filter->callback(filter->user, &batch, first_row, error);
}

lg_status lg_capture_read_selected(lg_capture *capture, lg_pass_request request,
                                   lg_batch_callback callback, void *user, lg_error *error) {
    if (!capture->excluded_rows.excluded_count && !capture->has_markers)
        return lg_capture_read_stored(capture, request, callback, user, error);
    marker_filter markers = {capture, callback, user};
    lg_row_filter filter = {&capture->excluded_rows,
                            capture->has_markers ? replace_markers : callback,
                            capture->has_markers ? &markers : user, request.rows.first};
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    request.lazy_matrix = NULL;
    request.rows = lg_row_mask_map_span(&capture->excluded_rows, request.rows);
    lg_status status =
        lg_capture_read_stored(capture, request, lg_row_filter_add_batch, &filter, error);
    lg_row_filter_clear(&filter);
    lg_release(markers.buffer.bytes);
    return status;
}

lg_status lg_capture_exclude_invalid(lg_capture *capture, const lg_invalid_values *invalid,
                                     lg_error *error) {
    __attribute__((cleanup(lg_row_mask_clear))) lg_row_mask stored_rows = {0};
    for (size_t row = 0, index = 0; stored_rows.excluded_count < invalid->rows.excluded_count;
         row++) {
        if (lg_row_mask_is_excluded(&capture->excluded_rows, row) ||
            !lg_row_mask_is_excluded(&invalid->rows, index++))
            continue;
        LG_TRY(lg_row_mask_exclude(&stored_rows, (lg_span){row, 1}, error));
        LG_TRY(exclude_rows(capture, LG_EXCLUDED_AS_INVALID, (lg_span){row, 1}, error));
    }
    lg_invalid_values_add_warnings(&(lg_invalid_values){.rows = stored_rows, invalid->columns},
                                   capture->base.shape.first_sample,
                                   &capture->reader_context->warnings);
    capture->has_markers = invalid->has_markers && invalid->columns.count;
    capture->needs_value_scan = false;
    lg_capture_update_counts(capture);
    if (invalid->value_count && capture->base.shape.traces == 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: every trace holds NaN, infinite or over-range values",
                       lg_segment_list_get_name(capture->arrays).text);
    return LG_OK;
}

typedef struct {
    lg_batch_source source;
    lg_capture *capture;
} selected_source;

static lg_status run_selected_pass(lg_batch_source *source, lg_pass_request request,
                                   lg_batch_callback callback, void *user, lg_error *error) {
    request.columns.first += source->shape.first_sample;
    return lg_capture_read_selected(((selected_source *)source)->capture, request, callback, user,
                                    error);
}

lg_status lg_capture_scan_values(lg_capture *capture, lg_error *error) {
    if (!capture->needs_value_scan)
        return LG_OK;
    __attribute__((cleanup(lg_invalid_values_clear))) lg_invalid_values invalid = {0};
    selected_source selected = {{capture->base.shape, .run_pass = run_selected_pass}, capture};
    LG_TRY(lg_find_invalid_values(capture->context, &selected.source, capture->earlier_trace_count,
                                  &invalid, error));
    return lg_capture_exclude_invalid(capture, &invalid, error);
}

bool lg_capture_is_scan_deferred(const lg_capture *capture) {
    return capture->is_scan_deferred;
}

lg_status lg_capture_run_deferred_scan(lg_capture *capture, lg_error *error) {
    capture->needs_value_scan = capture->is_scan_deferred;
    capture->is_scan_deferred = false;
    lg_capture_summary_destroy(LG_TAKE(capture->summary));
    return lg_capture_scan_values(capture, error);
}

typedef struct {
    lg_capture *capture;
    lg_field field;
    bool is_negated;
    double label;
    uint8_t bytes[LG_MAX_FIXED_KEY_LENGTH];
} row_condition;

static lg_status parse_condition(lg_capture *capture, const char *text, row_condition *condition,
                                 lg_error *error) {
    size_t length = strcspn(text, "!=");
    *condition = (row_condition){capture, LG_LABELS, text[length] == '!'};
    const char *value = text + length + condition->is_negated;
    while (condition->field < LG_FIELD_COUNT &&
           (length < lg_min(5, strlen(lg_get_field_name(condition->field))) ||
            strncasecmp(text, lg_get_field_name(condition->field), length) != 0))
        condition->field++;
    if (condition->field == LG_FIELD_COUNT || *value++ != '=')
        return lg_fail(
            error, LG_BAD_USAGE,
            "--where %.100s: expected FIELD=VALUE or FIELD!=VALUE, where FIELD is label, "
            "plaintext, ciphertext or key",
            text);
    const char *name = lg_get_field_name(condition->field);
    size_t width = capture->arrays[condition->field].columns;
    if (!width)
        return lg_fail(error, LG_BAD_INPUT, "--where: the capture has no %s array", name);
    if (condition->field != LG_LABELS)
        return lg_parse_hex(value, condition->bytes, sizeof condition->bytes) == width
                   ? LG_OK
                   : lg_fail(error, LG_BAD_USAGE, "--where %s: expected %zu hexadecimal bytes",
                             name, width);
    if (width != 1)
        return lg_fail(error, LG_BAD_INPUT, "--where: the labels have %zu columns, expected 1",
                       width);
    size_t number = lg_label_names_find(&capture->reader_context->label_names, value);
    condition->label = (double)number;
    if (number == LG_MAX_LABEL_NAMES && !lg_parse_number(value, &condition->label))
        return lg_fail(error, LG_BAD_INPUT, "--where: no label is named \"%.100s\"", value);
    return LG_OK;
}

static lg_status apply_condition(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    const row_condition *condition = user;
    lg_matrix values = lg_batch_get_field(batch, condition->field);
    for (size_t row = 0; row < values.rows; row++) {
        bool is_equal =
            condition->field == LG_LABELS
                ? lg_matrix_get_value(values, row, 0) == condition->label
                : !memcmp(lg_matrix_get_address(values, row, 0), condition->bytes, values.columns);
        if (is_equal == condition->is_negated)
            LG_TRY(exclude_rows(condition->capture, LG_EXCLUDED_BY_WHERE,
                                (lg_span){first_row + row, 1}, error));
    }
    return LG_OK;
}

typedef struct {
    lg_span rows;
    bool is_backwards;
    size_t zero_count; /* consecutive zero rows at that end of `rows` */
} zero_search;

static lg_status count_zero_rows(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    (void)error;
    zero_search *search = user;
    for (size_t row = 0; row < lg_batch_count_rows(batch); row++) {
        bool is_zero = true;
        for (lg_field field = 0; field < LG_KEY; field++) {
            lg_matrix values = lg_batch_get_field(batch, field);
            for (size_t i = 0; is_zero && i < values.columns; i++)
                is_zero = lg_matrix_get_value(values, row, i) == 0;
        }
        if (search->is_backwards)
            search->zero_count = is_zero ? search->zero_count + 1 : 0;
        else
            search->zero_count +=
                is_zero && search->rows.first + search->zero_count == first_row + row;
    }
    return LG_OK;
}

/* Narrows `rows` to the run, at its start or its end, in which all requested fields are zero. */
static lg_status find_zero_run(lg_capture *capture, lg_pass_request request, bool is_backwards,
                               lg_span *rows, lg_error *error) {
    size_t count = 0;
    for (size_t step = 1; count < rows->count; step = lg_min(4 * step, MAX_ZERO_SEARCH_STEP)) {
        step = lg_min(step, rows->count - count);
        request.rows.first = rows->first + (is_backwards ? rows->count - count - step : count);
        request.rows.count = step;
        zero_search search = {request.rows, is_backwards};
        LG_TRY(lg_capture_read_stored(capture, request, count_zero_rows, &search, error));
        count += search.zero_count;
        if (search.zero_count < step)
            break;
    }
    *rows = (lg_span){rows->first + (is_backwards ? rows->count - count : 0), count};
    return LG_OK;
}

/* Records that were allocated but never written have zeros for both texts and samples. Without
 * texts they cannot be told from the traces of a noiseless simulation. */
static lg_status exclude_zero_records(lg_capture *capture, lg_error *error) {
    const lg_source_shape *shape = &capture->base.shape;
    if (capture->arrays->columns < MIN_ZERO_RECORD_SAMPLES || shape->is_piped ||
        !(shape->width[LG_PLAINTEXT] || shape->width[LG_CIPHERTEXT]))
        return LG_OK;
    for (size_t i = 0; i < 2 * capture->arrays->count; i++) {
        const lg_segment *segment = &capture->arrays->items[i / 2];
        size_t end = lg_min(segment->first + segment->rows, capture->stored_row_count);
        if (end < segment->first + MIN_PADDED_SEGMENT_ROWS)
            continue;
        lg_span rows = {segment->first, end - segment->first};
        lg_pass_request request = {"checking", .fields = 1U << LG_PLAINTEXT | 1U << LG_CIPHERTEXT};
        lg_status status = find_zero_run(capture, request, i % 2, &rows, error);
        if (status == LG_BAD_INPUT) /* an error only for a command that uses the texts */
            return LG_OK;
        LG_TRY(status);
        request = (lg_pass_request){"checking", .columns = {0, capture->arrays->columns}};
        LG_TRY(find_zero_run(capture, request, i % 2, &rows, error));
        LG_TRY(exclude_rows(capture, LG_EXCLUDED_AS_ZERO, rows, error));
    }
    const lg_exclusion *zeros = &capture->exclusions[LG_EXCLUDED_AS_ZERO];
    LG_OWNED char *row_text = zeros->count ? lg_index_list_format(zeros->rows, 8) : NULL;
    if (row_text)
        lg_reader_add_warning(capture->reader_context,
                              "All-zero records: left out %zu (row %s%s), whose texts and samples "
                              "were never written.",
                              zeros->count, row_text,
                              zeros->count > zeros->rows.count ? ", ..." : "");
    return LG_OK;
}

lg_status lg_capture_select_rows(lg_capture *capture, const lg_capture_summary *earlier,
                                 lg_error *error) {
    const lg_capture_params *params = &capture->params;
    if (params->rows.count && params->rows.first >= capture->stored_row_count)
        return lg_fail(error, LG_BAD_INPUT, "--rows starts at %zu, but there are only %zu traces",
                       params->rows.first, capture->stored_row_count);
    if (params->rows.count && params->rows.first > LG_MAX_ROWS / 256)
        return lg_fail(error, LG_BAD_USAGE, "--rows must start at or before row 2^32");
    if (params->rows.count)
        LG_TRY(exclude_rows(capture, LG_EXCLUDED_BY_ROWS, (lg_span){0, params->rows.first}, error));
    for (size_t i = 0; earlier && i < capture->arrays->count; i++) {
        lg_span rows = {0};
        if (capture->arrays->items[i].first < capture->stored_row_count)
            LG_TRY(lg_segment_find_saved_rows(capture, &capture->arrays->items[i], earlier, &rows,
                                              error));
        rows.count = lg_min(rows.count, capture->stored_row_count - rows.first);
        LG_TRY(exclude_rows(capture, LG_EXCLUDED_AS_SAVED, rows, error));
    }
    if (params->where) {
        row_condition condition;
        LG_TRY(parse_condition(capture, params->where, &condition, error));
        lg_pass_request request = {"selecting", {0, LG_UNKNOWN}, .fields = 1U << condition.field};
        LG_TRY(lg_capture_read_stored(capture, request, apply_condition, &condition, error));
    }
    LG_TRY(exclude_zero_records(capture, error));
    lg_capture_update_counts(capture);
    if (capture->excluded_rows.excluded_count && capture->base.shape.traces == 0)
        return lg_fail(error, LG_BAD_INPUT, "no trace is left: %s",
                       params->where ? "none matches --where"
                       : capture->exclusions[LG_EXCLUDED_AS_SAVED].count
                           ? "the selected rows are in the state already"
                           : "all records are zero");
    capture->earlier_trace_count = earlier ? earlier->totals.trace_count : 0;
    capture->needs_value_scan =
        capture->arrays->count && !lg_type_is_integer(capture->arrays->type);
    capture->is_scan_deferred = capture->needs_value_scan && params->defers_value_scan &&
                                !capture->base.shape.is_piped && !params->preprocess &&
                                !params->align.count && !params->average && !params->centre;
    capture->needs_value_scan &= !capture->is_scan_deferred;
    lg_capture_update_counts(capture);
    return capture->base.shape.is_piped ? LG_OK : lg_capture_scan_values(capture, error);
}
