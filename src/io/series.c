#include "io/series.h"

#include <ctype.h>
#include <stdlib.h>

/* Fewer numbered vectors are more likely the channels of an oscilloscope. */
enum { MIN_UNNAMED_SERIES_LENGTH = 9 };

lg_status lg_series_append(lg_entry *series, lg_entry part, bool is_row, lg_error *error) {
    if (!series->parts)
        LG_TRY(LG_NEW(series->parts, 1, error));
    lg_segment_list *parts = series->parts;
    LG_TRY(lg_segment_list_add(parts, part, error));
    lg_segment *segment = &parts->items[parts->count - 1];
    if (is_row && segment->rows > 1)
        lg_segment_transpose(segment);
    if (parts->count == 1)
        *parts = (lg_segment_list){parts->items, 1, part.layout.type, .columns = segment->columns};
    if (part.layout.type != parts->type || segment->columns != parts->columns)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: array %zu has rows of %zu %s values, expected %zu %s as in the first",
                       part.file->name, parts->count, segment->columns,
                       lg_get_type_name(part.layout.type), parts->columns,
                       lg_get_type_name(parts->type));
    segment->first = parts->rows;
    parts->rows += segment->rows;
    series->layout = lg_matrix_of(NULL, parts->type, parts->rows, parts->columns);
    series->is_vector = part.is_vector && !is_row;
    series->is_encoded |= part.is_encoded;
    return LG_OK;
}

lg_status lg_series_decode_parts(lg_entry *series, const char *role, lg_error *error) {
    for (size_t i = 0; i < series->parts->count; i++) {
        lg_entry *part = &series->parts->items[i].entry;
        if (part->is_encoded)
            LG_TRY(part->file->reader->decode(part, role, error));
        part->is_encoded = false;
    }
    if (series->file->reader->close_handles)
        series->file->reader->close_handles(series->file);
    return LG_OK;
}

typedef struct {
    const char *name, *suffix; /* the number lies between them */
    size_t prefix_length, index;
    uint64_t number;
} numbered_name;

static int compare_patterns(const numbered_name *a, const numbered_name *b) {
    if (a->prefix_length != b->prefix_length)
        return a->prefix_length < b->prefix_length ? -1 : 1;
    int order = memcmp(a->name, b->name, a->prefix_length);
    return order ? order : strcmp(a->suffix, b->suffix);
}

static int compare_numbered_names(const void *left, const void *right) {
    const numbered_name *a = left, *b = right;
    int order = compare_patterns(a, b);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

static bool split_name(const lg_entry *entry, size_t index, numbered_name *name) {
    size_t end = strlen(entry->name);
    while (end && !isdigit((unsigned char)entry->name[end - 1]))
        end--;
    size_t start = end;
    while (start && isdigit((unsigned char)entry->name[start - 1]))
        start--;
    *name = (numbered_name){entry->name, entry->name + end, start, index,
                            strtoull(entry->name + start, NULL, 10)};
    return end && !entry->string_size && !entry->is_text &&
           (entry->error_message || entry->layout.rows == 1 || entry->layout.columns == 1);
}

static lg_status add_series(lg_file *file, const numbered_name *names, size_t count,
                            lg_error *error) {
    size_t length = names->prefix_length;
    bool is_bare_number = !length || names->name[length - 1] == '/';
    LG_OWNED char *name = NULL;
    LG_TRY(LG_PRINT(name, error, "%.*s%s", (int)(length - (length && is_bare_number)), names->name,
                    names->suffix + (!length && *names->suffix == '/')));
    if (count < 2 || (count < MIN_UNNAMED_SERIES_LENGTH && !strcasestr(name, "seg") &&
                      !strcasestr(name, "trace")))
        return LG_OK;
    LG_TRY(lg_file_add_entry(file, name, (lg_entry){0}, error));
    lg_entry *series = &file->entries[file->count - 1];
    for (size_t i = 0; i < count; i++) {
        lg_entry *part = &file->entries[names[i].index];
        part->is_named_only = true;
        part->role = NULL;
        if (!series->error_message && part->error_message)
            series->error_message = "has a numbered dataset that cannot be read";
        if (!series->error_message && lg_series_append(series, *part, true, NULL) != LG_OK)
            series->error_message = "has numbered datasets that differ in length or type";
    }
    return LG_OK;
}

lg_status lg_file_add_numbered_series(lg_file *file, lg_error *error) {
    LG_OWNED numbered_name *names = NULL;
    LG_TRY(LG_NEW(names, file->count + 1, error));
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++)
        count += split_name(&file->entries[i], i, &names[count]);
    qsort(names, count, sizeof *names, compare_numbered_names);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_patterns(&names[first], &names[end]) == 0)
            end++;
        LG_TRY(add_series(file, &names[first], end - first, error));
    }
    return LG_OK;
}
