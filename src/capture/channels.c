/* Several channels of one measurement, such as power and EM; traces of unequal length; and labels
 * that the input files stand for. */
#include <string.h>
#include <strings.h>

#include "capture/capture_state.h"
#include "util/parse.h"

enum { MAX_CHANNELS = 8, MAX_FILE_GROUPS = 256 };

static bool requests_all_channels(const lg_capture *capture) {
    return capture->params.channel && strcmp(capture->params.channel, "all") == 0;
}

/* Replaces `*result` by a segment whose columns are those of `channels`, one after another. */
static lg_status join_channels(lg_capture *capture, const lg_segment *channels, size_t count,
                               lg_segment *result, lg_error *error) {
    LG_TRY(LG_GROW(capture->channel_lists, capture->channel_list_count, error));
    lg_segment_list *parts = NULL;
    LG_TRY(LG_NEW(parts, 1, error));
    capture->channel_lists[capture->channel_list_count++] = parts;
    LG_TRY(LG_NEW(parts->items, count, error));
    for (; parts->count < count; parts->count++) {
        parts->items[parts->count] = channels[parts->count];
        lg_segment_transpose(&parts->items[parts->count]);
    }
    LG_TRY(lg_segment_list_join(parts, error));
    const lg_entry *first = &channels->entry;
    lg_entry joined = {first->file, first->name, first->role,
                       .layout = lg_matrix_of(NULL, parts->type, parts->rows, parts->columns),
                       .parts = parts};
    *result = (lg_segment){joined, .rows = parts->rows, .columns = parts->columns};
    lg_segment_transpose(result);
    return LG_OK;
}

static void warn_of_channels(lg_capture *capture, const lg_segment *channels, size_t count) {
    char ranges[MAX_CHANNELS * 48] = "";
    for (size_t i = 0, first = 0, used = 0; i < count; first += channels[i++].columns)
        used += (size_t)sprintf(ranges + used, "%s%zu:%zu", i ? ", " : "", first,
                                first + channels[i].columns);
    lg_reader_add_warning(
        capture->reader_context,
        "%s is read as %zu channels, which are tested side by side as samples %s; "
        "--channel N picks one.",
        lg_segment_get_name(channels).text, count, ranges);
}

/* Sets `segment` to the channel that --channel picks, or else to all of them. */
static lg_status select_channels(lg_capture *capture, const lg_segment *channels, size_t count,
                                 lg_segment *segment, lg_error *error) {
    const char *text = capture->params.channel;
    uint64_t index = 0;
    capture->has_channels = true;
    if (!text || requests_all_channels(capture)) {
        if (segment == capture->arrays->items)
            warn_of_channels(capture, channels, count);
        return join_channels(capture, channels, count, segment, error);
    }
    if (!lg_parse_count(text, &index) || index >= count)
        return lg_fail(error, LG_BAD_INPUT, "--channel %.60s: expected all, or 0 to %zu for %s",
                       text, count - 1, lg_segment_get_name(channels).text);
    *segment = channels[index];
    return LG_OK;
}

/* Of the second and third axis, the shorter holds the channels. */
static lg_status split_third_axis(lg_capture *capture, lg_segment *segment, lg_error *error) {
    size_t outer = segment->entry.groups, inner = outer ? segment->columns / outer : 0;
    size_t count = lg_min(outer, inner);
    if (count < 2 || segment->is_transposed)
        return LG_OK;
    if (count > MAX_CHANNELS) {
        lg_reader_add_warning(
            capture->reader_context,
            "%s has three dimensions; each %zu x %zu block is read as one trace, row by row.",
            lg_segment_get_name(segment).text, outer, inner);
        return LG_OK;
    }
    lg_segment channels[MAX_CHANNELS];
    for (size_t i = 0; i < count; i++) {
        channels[i] = *segment;
        channels[i].columns = segment->columns / count;
        channels[i].first_column = outer == count ? i * inner : i;
        channels[i].column_step = outer == count ? 1 : count;
    }
    if (outer > count || (capture->params.channel && !requests_all_channels(capture)))
        return select_channels(capture, channels, count, segment, error);
    capture->has_channels = true;
    if (segment == capture->arrays->items)
        warn_of_channels(capture, channels, count); /* they are side by side already */
    return LG_OK;
}

/* Arrays of one file that share one array of metadata are simultaneous, not consecutive. */
static bool are_arrays_simultaneous(const lg_capture *capture) {
    const lg_segment_list *traces = capture->arrays;
    if (traces->count < 2)
        return false;
    bool shares_metadata = false, is_one_file = true;
    for (size_t i = 1; i < traces->count; i++) {
        const lg_entry *entry = &traces->items[i].entry, *first = &traces->items->entry;
        if (traces->items[i].rows != traces->items->rows)
            return false;
        is_one_file &=
            entry->file && entry->file == first->file && strcmp(entry->name, first->name) != 0;
    }
    for (lg_field field = LG_LABELS; field < LG_KEY; field++) {
        const lg_segment_list *metadata = &capture->arrays[field];
        const lg_segment *last = metadata->count ? &metadata->items[metadata->count - 1] : NULL;
        shares_metadata |= last && last->entry.name == metadata->items->entry.name &&
                           (metadata->count > 1 || last->rows == traces->items->rows);
    }
    return traces->count <= MAX_CHANNELS &&
           ((is_one_file && shares_metadata) ||
            (requests_all_channels(capture) && !capture->has_channels));
}

lg_status lg_capture_arrange_channels(lg_capture *capture, lg_error *error) {
    lg_segment_list *traces = capture->arrays;
    for (size_t i = 0; i < traces->count; i++)
        LG_TRY(split_third_axis(capture, &traces->items[i], error));
    if (are_arrays_simultaneous(capture)) {
        LG_TRY(select_channels(capture, traces->items, traces->count, traces->items, error));
        for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
            capture->arrays[field].count = lg_min(1, capture->arrays[field].count);
    }
    const char *name = capture->params.channel;
    if (name && !capture->has_channels && !requests_all_channels(capture) && traces->count &&
        (!traces->items->entry.name || strcmp(traces->items->entry.name, name) != 0))
        return lg_fail(error, LG_BAD_INPUT, "--channel %.60s: %s has no such channel", name,
                       lg_segment_get_name(traces->items).text);
    return LG_OK;
}

/* The length may be the leak, so traces are cut only on request. */
lg_status lg_capture_equalize_lengths(lg_capture *capture, lg_error *error) {
    lg_segment_list *traces = capture->arrays;
    lg_segment *shortest = traces->items, *longest = traces->items;
    for (size_t i = 1; i < traces->count; i++) {
        shortest = traces->items[i].columns < shortest->columns ? &traces->items[i] : shortest;
        longest = traces->items[i].columns > longest->columns ? &traces->items[i] : longest;
    }
    if (shortest == longest)
        return LG_OK;
    lg_span window = capture->params.window.range;
    size_t length = shortest->columns;
    if (!window.count || window.first + window.count > length)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has %zu values a row, but %s has %zu; pass --window 0:%zu to use the "
                       "samples that all traces have",
                       lg_segment_get_name(shortest).text, length,
                       lg_segment_get_name(longest).text, longest->columns, length);
    lg_reader_add_warning(
        capture->reader_context,
        "The traces have %zu to %zu samples. Their length is not tested, and may leak.", length,
        longest->columns);
    for (size_t i = 0; i < traces->count; i++)
        traces->items[i].columns = length;
    return LG_OK;
}

/* "fixed" or "random" if the last part of the path has just one of those words; else NULL. */
static const char *infer_group_name(const lg_source *source) {
    const char *name = source->text ? source->text : "";
    for (const char *slash; (slash = strchr(name, '/')) && slash[1];)
        name = slash + 1;
    bool is_fixed = strcasestr(name, "fix"),
         is_random = strcasestr(name, "rand") || strcasestr(name, "rnd");
    return is_fixed == is_random ? NULL : is_fixed ? "fixed" : "random";
}

lg_status lg_capture_label_inputs(lg_capture *capture, const size_t *input_ends, lg_error *error) {
    const lg_capture_params *params = &capture->params;
    const lg_sources *inputs = &params->traces;
    bool has_metadata = capture->arrays[LG_LABELS].count || capture->arrays[LG_PLAINTEXT].count ||
                        capture->arrays[LG_CIPHERTEXT].count;
    bool are_named = inputs->count > 1, has_both = false;
    for (size_t i = 0; i < inputs->count && are_named; i++) {
        are_named = infer_group_name(&inputs->items[i]);
        has_both |= infer_group_name(&inputs->items[i]) != infer_group_name(inputs->items);
    }
    are_named &= has_both;
    if (!params->file_per_group && (has_metadata || !are_named))
        return LG_OK;
    if (params->labels.count || inputs->count < 2 || inputs->count > MAX_FILE_GROUPS ||
        capture->arrays->count < inputs->count)
        return lg_fail(error, LG_BAD_USAGE,
                       "--file-per-group needs 2 to %d inputs, and no --labels", MAX_FILE_GROUPS);
    LG_TRY(LG_NEW(capture->input_labels, inputs->count, error));
    lg_segment_list *labels = &capture->arrays[LG_LABELS];
    lg_segment_list_clear(labels);
    for (size_t input = 0, i = 0; i < capture->arrays->count; i++) {
        input += i == input_ends[input];
        double *label = &capture->input_labels[input];
        *label = (double)input;
        if (are_named)
            lg_label_names_assign(&capture->reader_context->label_names,
                                  infer_group_name(&inputs->items[input]), label);
        LG_TRY(lg_segment_list_add(
            labels, (lg_entry){.role = "input number", .layout = lg_matrix_of(label, LG_F64, 1, 1)},
            error));
        labels->items[i].is_repeated = true;
        labels->items[i].rows = capture->arrays->items[i].rows;
    }
    return LG_OK;
}
