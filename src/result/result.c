#include "result/result.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SENTENCE_LENGTH = 4096 };

lg_status lg_result_create(const char *command, lg_result **result, lg_error *error) {
    LG_SCOPED(lg_result) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->json = json_pack("{s:s, s:{s:[], s:[]}, s:[]}", "command", command, "summary",
                              "verdict", "tables", "warnings");
    if (!created->json)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    *result = LG_TAKE(created);
    return LG_OK;
}

static void release_array(lg_array *array) {
    if (array)
        lg_release(array->values);
    lg_release(array);
}

void lg_result_destroy(lg_result *result) {
    if (!result)
        return;
    for (size_t i = 0; i < result->array_count; i++)
        release_array(result->arrays[i]);
    lg_release(result->arrays);

    if (result->postponed)
        result->postponed->destroy(result->postponed);
    json_decref(result->json);
    lg_release(result);
}

json_t *lg_result_get_document(const lg_result *result) {
    lg_postponed *postponed = result->postponed;
    if (!postponed)
        return result->json;
    pthread_mutex_lock(&postponed->lock);
    if (!postponed->is_written)
        postponed->write(postponed, result->json);
    postponed->is_written = true;
    pthread_mutex_unlock(&postponed->lock);
    return result->json;
}

void lg_result_set_member(lg_result *result, const char *key, json_t *value) {
    json_object_set_new(result->json, key, value);
}

json_t *lg_result_get_member(const lg_result *result, const char *path) {
    json_t *at = lg_result_get_document(result);
    while (at && *path) {
        size_t length = strcspn(path, ".");
        at = json_is_array(at) ? json_array_get(at, strtoul(path, NULL, 10))
                               : json_object_getn(at, path, length);
        path += length + (path[length] == '.');
    }
    return at;
}

double lg_result_number(const lg_result *result, const char *path) {
    const json_t *value = lg_result_get_member(result, path);
    if (json_is_boolean(value))
        return json_is_true(value);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *lg_result_string(const lg_result *result, const char *path) {
    return json_string_value(lg_result_get_member(result, path));
}

const char *lg_result_get_warning(const lg_result *result, size_t index) {
    if (result->postponed && !result->postponed->may_warn)
        return NULL;
    return json_string_value(json_array_get(lg_result_get_member(result, "warnings"), index));
}

char *lg_result_json(const lg_result *result) {
    char *dumped = json_dumps(lg_result_get_document(result), JSON_REAL_PRECISION(15));
    char *text = dumped ? lg_format_string("%s", dumped) : NULL;
    free(dumped);
    return text;
}

const lg_array *lg_result_array_at(const lg_result *result, size_t index) {
    return index < result->array_count ? result->arrays[index] : NULL;
}

static size_t find_array_index(const lg_result *result, const char *name) {
    size_t index = 0;
    while (index < result->array_count && strcmp(result->arrays[index]->name, name) != 0)
        index++;
    return index;
}

const lg_array *lg_result_array(const lg_result *result, const char *name) {
    return lg_result_array_at(result, find_array_index(result, name));
}

/* Takes over the values, even when it fails. The name is `prefix`_`array.name`, or the latter. */
static lg_status append_array(lg_result *result, const char *prefix, lg_array array,
                              lg_error *error) {
    size_t length = (prefix ? strlen(prefix) + 1 : 0) + strlen(array.name) + 1;
    lg_array *stored = array.values ? lg_alloc(sizeof array + length, 1, error) : NULL;
    if (!stored || LG_GROW(result->arrays, result->array_count, error) != LG_OK) {
        lg_release(stored);
        lg_release(array.values);
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the result's arrays");
    }
    char *name = (char *)(stored + 1);
    stpcpy(prefix ? stpcpy(stpcpy(name, prefix), "_") : name, array.name);
    *stored = array;
    stored->name = name;
    result->arrays[result->array_count++] = stored;
    return LG_OK;
}

lg_status lg_result_add_array(lg_result *result, const char *name, const size_t shape[4],
                              double **values, lg_error *error) {
    lg_array array = {0};
    LG_TRY(lg_array_allocate(&array, shape, error));
    *values = array.values;
    return lg_result_move_array(result, name, &array, error);
}

lg_status lg_result_move_array(lg_result *result, const char *name, lg_array *array,
                               lg_error *error) {
    lg_array moved = *array;
    moved.name = name;
    *array = (lg_array){0};
    return moved.values ? append_array(result, NULL, moved, error) : LG_OK;
}

lg_status lg_result_ensure_array(lg_result *result, const char *name, const size_t shape[4],
                                 double **values, lg_error *error) {
    const lg_array *array = lg_result_array(result, name);
    if (!array)
        return lg_result_add_array(result, name, shape, values, error);
    *values = array->values;
    return LG_OK;
}

void lg_result_remove_array(lg_result *result, const char *name) {
    size_t index = find_array_index(result, name);
    if (index == result->array_count)
        return;
    release_array(result->arrays[index]);
    for (result->array_count--; index < result->array_count; index++)
        result->arrays[index] = result->arrays[index + 1];
}

json_t *lg_encode_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *lg_encode_json_count(uint64_t count) {
    return json_integer((json_int_t)count);
}

json_t *lg_encode_json_indices(lg_index_list list) {
    json_t *indices = json_array();
    for (size_t i = 0; i < list.count; i++)
        json_array_append_new(indices, lg_encode_json_count(list.items[i]));
    return indices;
}

json_t *lg_encode_json_text(const char *text) {
    json_t *string = json_string(text);
    if (string || !text)
        return string ? string : json_null();
    LG_OWNED char *ascii = lg_alloc(strlen(text) + 1, 4, NULL);
    for (char *end = ascii; end && *text; text++)
        end += sprintf(end, (unsigned char)*text > 127 ? "\\x%02x" : "%c", (unsigned char)*text);
    return json_string(ascii);
}

#define FORMAT_ARGUMENTS(text, format)                                                             \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(text, sizeof(text), format, arguments);                                          \
        va_end(arguments);                                                                         \
    } while (0)

void lg_result_add_summary(lg_result *result, const char *format, ...) {
    char text[MAX_SENTENCE_LENGTH];
    FORMAT_ARGUMENTS(text, format);
    json_array_append_new(lg_result_get_member(result, "summary.verdict"),
                          lg_encode_json_text(text));
}

void lg_result_add_warning(lg_result *result, const char *format, ...) {
    char text[MAX_SENTENCE_LENGTH];
    FORMAT_ARGUMENTS(text, format);
    json_auto_t *warning = lg_encode_json_text(text);
    json_t *warnings = lg_result_get_member(result, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), warning))
            return;
    json_array_append(warnings, warning);
}

void lg_result_add_warnings(lg_result *result, const lg_warning_list *warnings) {
    for (size_t i = 0; i < warnings->count; i++)
        lg_result_add_warning(result, "%s", warnings->items[i]);
}

void lg_result_merge_warnings(lg_result *result, const lg_result *other) {
    const json_t *warnings = lg_result_get_member(other, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        lg_result_add_warning(result, "%s", json_string_value(json_array_get(warnings, i)));
}

static json_t *split_cells(char *line) {
    json_t *cells = json_array();
    while (line)
        json_array_append_new(cells, lg_encode_json_text(strsep(&line, "\t")));
    return cells;
}

void lg_result_add_table(lg_result *result, const char *title, const char *headings) {
    LG_OWNED char *line = lg_format_string("%s", headings);
    json_array_append_new(lg_result_get_member(result, "summary.tables"),
                          json_pack("{s:o, s:o, s:[]}", "title", lg_encode_json_text(title),
                                    "columns", split_cells(line), "rows"));
}

void lg_result_add_row(lg_result *result, const char *format, ...) {
    char line[MAX_SENTENCE_LENGTH];
    FORMAT_ARGUMENTS(line, format);
    json_t *tables = lg_result_get_member(result, "summary.tables");
    json_t *table = json_array_get(tables, json_array_size(tables) - 1);
    json_array_append_new(json_object_get(table, "rows"), split_cells(line));
}

lg_status lg_result_nest_result(lg_result *result, const char *key, lg_result *part,
                                lg_error *error) {
    json_object_set(result->json, key, part->json);
    lg_result_merge_warnings(result, part);
    for (size_t i = 0; i < part->array_count; i++) {
        LG_OWNED lg_array *array = LG_TAKE(part->arrays[i]);
        LG_TRY(append_array(result, key, *array, error));
    }
    part->array_count = 0;
    return LG_OK;
}

char *lg_format_ranges(const json_t *positions, size_t max_ranges) {
    __attribute__((cleanup(lg_index_list_clear))) lg_index_list list = {0};
    for (size_t i = 0; i < json_array_size(positions); i++)
        lg_index_list_append(&list, (size_t)json_integer_value(json_array_get(positions, i)), NULL);
    return lg_index_list_format(list, max_ranges);
}
