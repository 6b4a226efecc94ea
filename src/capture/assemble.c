/* Assembling a capture: its arrays, their orientation, and the agreement of their row counts. */
#include "capture/capture_state.h"
#include "io/source_lookup.h"
#include "io/table.h"

static const lg_sources *get_sources(const lg_capture *capture, lg_field field) {
    const lg_capture_params *params = &capture->params;
    const lg_sources *const all[LG_FIELD_COUNT] = {
        &params->traces, &params->labels, &params->plaintext, &params->ciphertext, &params->key};
    return all[field];
}

static lg_status add_explicit_sources(lg_capture *capture, lg_field field, size_t *input_ends,
                                      lg_error *error) {
    const lg_sources *sources = get_sources(capture, field);
    if (field == LG_KEY && sources->count && lg_key_is_typed(sources->items)) {
        capture->key_is_fixed = true;
        return lg_key_read(sources->items, "key", capture->key, sizeof capture->key,
                           &capture->base.shape.width[LG_KEY], error);
    }
    for (size_t i = 0; i < sources->count; i++) {
        LG_TRY(lg_source_add_segments(capture->reader_context, &sources->items[i],
                                      lg_get_field_name(field), &capture->arrays[field], error));
        if (field == LG_TRACES)
            input_ends[i] = capture->arrays->count;
        if (field == LG_TRACES && i == 0)
            capture->first_input_segment_count = capture->arrays->count;
    }
    return LG_OK;
}

/* Metadata in the traces' own files counts only if every file has it. */
static lg_status add_companions(lg_capture *capture, lg_field field, lg_error *error) {
    const lg_segment_list *traces = &capture->arrays[LG_TRACES];
    lg_segment_list *segments = &capture->arrays[field];
    if (field == LG_LABELS && traces->count) {
        LG_TRY(lg_source_add_companion(&traces->items->entry, "masks", segments, error));
        capture->has_masks = segments->count > 0;
        lg_segment_list_clear(segments);
    }
    bool reads_masks = field == LG_LABELS && capture->has_masks && capture->params.reads_masks;
    const char *role = reads_masks ? "masks" : lg_get_field_name(field);
    for (size_t i = 0; i < traces->count; i++) {
        if (segments->count > i) /* came with an earlier segment of its file */
            continue;
        LG_TRY(lg_source_add_companion(&traces->items[i].entry, role, segments, error));
        if (segments->count > i)
            continue;
        if (i > 0)
            lg_reader_add_warning(
                capture->reader_context, "%s has no %s, so that of the other files is not used",
                lg_segment_get_name(&traces->items[i]).text, lg_get_field_name(field));
        break;
    }
    if (segments->count != traces->count)
        lg_segment_list_clear(segments);
    return LG_OK;
}

static bool is_block_size(size_t bytes) {
    return bytes == 16 || bytes == 24 || bytes == 32;
}

/* A row of labels, a key as a column, or MATLAB's 16 x traces. */
static void orient_metadata(lg_segment *segment, lg_field field, size_t traces) {
    bool fits = segment->rows == traces;
    bool needs_transpose = segment->columns == traces && !fits && is_block_size(segment->rows);
    if (field == LG_LABELS)
        needs_transpose = segment->rows == 1 && traces != 1;
    else if (segment->columns == 1)
        needs_transpose = is_block_size(segment->rows) && (field == LG_KEY || traces == 1);
    if (needs_transpose)
        lg_segment_transpose(segment);
    if (field == LG_KEY && segment->rows == 1 && traces != 1) {
        segment->is_repeated = true;
        segment->rows = traces;
    }
}

/* The rows of the labels or texts that go with segment `index`; 0 if it has none of its own. With
 * `index` LG_UNKNOWN, of those that an option gives for all. */
static size_t count_metadata_rows(const lg_capture *capture, size_t index) {
    for (lg_field field = LG_LABELS; field < LG_KEY; field++) {
        const lg_segment_list *segments = &capture->arrays[field];
        if (!segments->count || (index == LG_UNKNOWN) != (get_sources(capture, field)->count > 0))
            continue;
        size_t rows = 0;
        for (size_t i = 0; i < segments->count; i++) {
            const lg_segment *segment = &segments->items[i];
            bool is_column_wise = field == LG_LABELS ? segment->rows == 1
                                                     : is_block_size(segment->rows) &&
                                                           !is_block_size(segment->columns);
            if (index == LG_UNKNOWN || index == i)
                rows += is_column_wise ? segment->columns : segment->rows;
        }
        return rows;
    }
    return 0;
}

/* A lone vector is a sample of many traces, and each of several is a trace, unless the metadata
 * say otherwise. So it is with MATLAB's matrices, which come either way round. */
static void orient_traces(lg_capture *capture) {
    lg_segment_list *traces = capture->arrays;
    size_t explicit_count = count_metadata_rows(capture, LG_UNKNOWN), rows = 0, columns = 0;
    for (size_t i = 0; i < traces->count; i++)
        rows += traces->items[i].rows, columns += traces->items[i].columns;
    for (size_t i = 0; i < traces->count; i++) {
        lg_segment *segment = &traces->items[i];
        size_t companion_rows = count_metadata_rows(capture, i);
        bool as_stored = companion_rows ? companion_rows == segment->rows : explicit_count == rows;
        bool is_column_wise = !as_stored && (companion_rows ? companion_rows == segment->columns
                                                            : explicit_count == columns);
        bool is_matlab = segment->entry.file && segment->entry.file->is_matlab;
        bool needs_transpose =
            segment->entry.is_vector && !as_stored && (is_column_wise || traces->count > 1);
        if (is_column_wise && is_matlab && !needs_transpose && i == 0 && !capture->params.transpose)
            lg_reader_add_warning(
                capture->reader_context,
                "%s is %zu x %zu; each column is read as a trace, as the metadata have "
                "a row for each",
                lg_segment_get_name(segment).text, segment->rows, segment->columns);
        if (needs_transpose || (is_column_wise && is_matlab) || capture->params.transpose)
            lg_segment_transpose(segment);
    }
}

static lg_status report_count_mismatch(lg_name traces, size_t count, lg_name metadata,
                                       lg_field field, size_t rows, size_t usable, size_t samples,
                                       lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT,
                   "%s holds %zu traces, but %s holds %zu rows of %s; pass --first %zu to use the "
                   "traces that have both%s",
                   traces.text, count, metadata.text, rows, lg_get_field_name(field), usable,
                   rows == samples ? ", or --transpose if each column is a trace"
                   : rows && count > rows && count % rows == 0
                       ? ", or --channel all if the inputs are simultaneous channels"
                       : "");
}

/* A line of text that was read in the wrong way shifts all later rows, so --first is no remedy. */
static lg_status check_doubtful_lines(const lg_segment_list *array, const lg_segment_list *other,
                                      lg_error *error) {
    bool is_short = array->rows < other->rows;
    size_t difference = is_short ? other->rows - array->rows : array->rows - other->rows,
           numbered_count = 0;
    const lg_file *numbered = NULL, *skipping = NULL;
    for (size_t i = 0; i < array->count; i++) {
        const lg_file *file = array->items[i].entry.file;
        if (file && file->numbered_line && file->skips_numbered_line == is_short)
            numbered = file, numbered_count++;
        skipping = file && file->skipped_line && is_short ? file : skipping;
    }
    char cause[800] = "";
    if (numbered && difference <= numbered_count)
        snprintf(cause, sizeof cause, "line %zu of %.600s %s", numbered->numbered_line,
                 numbered->name,
                 is_short ? "was skipped as a heading; pass --header no if it is data"
                          : "may be a heading; pass --header yes if it is");
    else if (skipping)
        snprintf(cause, sizeof cause,
                 "line %zu of %.600s was skipped as blank or a comment, and may be a missing row",
                 skipping->skipped_line, skipping->name);
    return *cause ? lg_fail(error, LG_BAD_INPUT, "%s holds %zu rows, but %s holds %zu: %s",
                            lg_segment_list_get_name(array).text, array->rows,
                            lg_segment_list_get_name(other).text, other->rows, cause)
                  : LG_OK;
}

static lg_status check_row_counts(lg_capture *capture, const lg_segment_list *traces,
                                  lg_field field, lg_error *error) {
    const lg_segment_list *segments = &capture->arrays[field];
    if (segments->rows != traces->rows && segments->rows != LG_UNKNOWN &&
        capture->first > lg_min(segments->rows, traces->rows)) {
        LG_TRY(check_doubtful_lines(segments, traces, error));
        LG_TRY(check_doubtful_lines(traces, segments, error));
    }
    for (size_t i = 0; i < segments->count && !get_sources(capture, field)->count; i++) {
        const lg_segment *segment = &segments->items[i], *trace_segment = &traces->items[i];
        size_t usable = trace_segment->first + lg_min(segment->rows, trace_segment->rows);
        if (segment->rows != trace_segment->rows && capture->first > usable)
            return report_count_mismatch(lg_segment_get_name(trace_segment), trace_segment->rows,
                                         lg_segment_get_name(segment), field, segment->rows, usable,
                                         trace_segment->columns, error);
    }
    size_t usable = lg_min(segments->rows, traces->rows);
    if (segments->rows == traces->rows || capture->first <= usable || segments->rows == LG_UNKNOWN)
        return LG_OK;
    /* A scope that saves a file a trace works through a list of inputs, and may stop early. */
    if (segments->rows < traces->rows || traces->count == 1 || traces->count != traces->rows)
        return report_count_mismatch(lg_segment_list_get_name(traces), traces->rows,
                                     lg_segment_list_get_name(segments), field, segments->rows,
                                     usable, traces->columns, error);
    lg_reader_add_warning(
        capture->reader_context, "%s has %zu rows for %zu trace files; the first %zu are used",
        lg_segment_list_get_name(segments).text, segments->rows, traces->rows, usable);
    return LG_OK;
}

/* Without traces, the first field that there is stands in for them. */
static const lg_segment_list *get_primary_array(const lg_capture *capture) {
    const lg_segment_list *primary = capture->arrays;
    while (!primary->count && primary < &capture->arrays[LG_KEY])
        primary++;
    return primary;
}

lg_status lg_capture_check_counts(lg_capture *capture, lg_error *error) {
    const lg_segment_list *primary = get_primary_array(capture);
    capture->stored_row_count = primary->rows;
    if (primary->rows == LG_UNKNOWN && primary == capture->arrays)
        return LG_OK;
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        LG_TRY(
            lg_segment_list_check_complete(&capture->arrays[field], capture->first, true, error));
        if (capture->arrays[field].count && &capture->arrays[field] != primary)
            LG_TRY(check_row_counts(capture, primary, field, error));
    }
    if (capture->first != LG_UNKNOWN && capture->first > primary->rows)
        lg_reader_add_warning(capture->reader_context, "--first %zu: there are only %zu traces",
                              capture->first, primary->rows);
    capture->stored_row_count =
        primary->rows == LG_UNKNOWN ? 0 : lg_min(primary->rows, capture->first);
    return LG_OK;
}

static lg_status split_text_pairs(lg_capture *capture, lg_error *error) {
    lg_segment_list *plaintexts = &capture->arrays[LG_PLAINTEXT],
                    *ciphertexts = &capture->arrays[LG_CIPHERTEXT];
    size_t size = capture->params.block_size;
    if (!capture->params.splits_text_pairs || !plaintexts->count ||
        plaintexts->columns != 2 * size || ciphertexts->count || plaintexts->items->is_transposed)
        return LG_OK;
    *ciphertexts =
        (lg_segment_list){NULL, 0, plaintexts->type, plaintexts->rows, plaintexts->columns = size};
    LG_TRY(LG_NEW(ciphertexts->items, plaintexts->count, error));
    for (; ciphertexts->count < plaintexts->count; ciphertexts->count++) {
        plaintexts->items[ciphertexts->count].columns = size;
        ciphertexts->items[ciphertexts->count] = plaintexts->items[ciphertexts->count];
        ciphertexts->items[ciphertexts->count].first_column = size;
    }
    capture->params.ciphertext = capture->params.plaintext;
    lg_reader_add_warning(
        capture->reader_context,
        "%s has %zu bytes a row, which are read as the plaintext and then the ciphertext.",
        lg_segment_list_get_name(plaintexts).text, 2 * size);
    return LG_OK;
}

lg_status lg_capture_assemble(lg_capture *capture, lg_error *error) {
    lg_segment_list *traces = capture->arrays;
    LG_OWNED size_t *input_ends = NULL;
    LG_TRY(LG_NEW(input_ends, capture->params.traces.count, error));
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        LG_TRY(add_explicit_sources(capture, field, input_ends, error));
        if (field != LG_TRACES && !get_sources(capture, field)->count)
            LG_TRY(add_companions(capture, field, error));
    }
    LG_TRY(lg_capture_arrange_channels(capture, error));
    orient_traces(capture);
    LG_TRY(lg_capture_equalize_lengths(capture, error));
    LG_TRY(lg_segment_list_join(traces, error));
    LG_TRY(lg_capture_label_inputs(capture, input_ends, error));
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++) {
        lg_segment_list *segments = &capture->arrays[field];
        const lg_segment_list *primary = get_primary_array(capture);
        bool is_companion = !get_sources(capture, field)->count;
        for (size_t i = 0; i < segments->count && !segments->items[i].is_repeated; i++)
            orient_metadata(&segments->items[i], field,
                            is_companion                        ? traces->items[i].rows
                            : primary == segments               ? LG_UNKNOWN
                            : segments->count == primary->count ? primary->items[i].rows
                                                                : primary->rows);
        LG_TRY(lg_segment_list_join(segments, error));
    }
    LG_TRY(split_text_pairs(capture, error));
    return lg_capture_check_counts(capture, error);
}
