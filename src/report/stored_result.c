#include "report/stored_result.h"

#include <errno.h>
#include <string.h>

#include "io/table.h"
#include "report/view.h"

enum { VALUES_PER_READ = 1 << 20, MAX_NAME_LENGTH = 64 };

static lg_status report_invalid_member(const char *directory, const char *member, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT,
                   "%s/result.json: \"%s\" is missing or is not as leakgauge wrote it; run the "
                   "command again with -o",
                   directory, member);
}

static bool is_uniform_list(const json_t *list, bool (*is_valid)(const json_t *)) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!is_valid(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static bool is_text(const json_t *value) {
    return json_is_string(value);
}

static bool is_text_list(const json_t *value) {
    return is_uniform_list(value, is_text);
}

static bool is_table(const json_t *table) {
    return is_text(lg_json_get_member(table, "title")) &&
           is_text_list(lg_json_get_member(table, "columns")) &&
           is_uniform_list(lg_json_get_member(table, "rows"), is_text_list);
}

static bool is_table_list(const json_t *value) {
    return is_uniform_list(value, is_table);
}

static bool is_object(const json_t *value) {
    return json_is_object(value);
}

static bool is_optional_boolean(const json_t *value) {
    return !value || json_is_boolean(value) || json_is_null(value);
}

static bool is_length(const json_t *value) {
    return json_integer_value(value) > 0;
}

static lg_status check_schema(const char *directory, const json_t *json, lg_error *error) {
    static const struct {
        const char *path;
        bool (*is_valid)(const json_t *);
    } SCHEMA[] = {
        {"command", is_text},
        {"summary.verdict", is_text_list},
        {"summary.tables", is_table_list},
        {"warnings", is_text_list},
        {"run.version", is_text},
        {"run.inputs", is_text_list},
        {"run.given", is_text_list},
        {"run.settings", is_object},
        {"saved_arrays", is_object},
        {"leak", is_optional_boolean},
    };
    for (size_t i = 0; i < LG_COUNT(SCHEMA); i++)
        if (!SCHEMA[i].is_valid(lg_json_get_member(json, SCHEMA[i].path)))
            return report_invalid_member(directory, SCHEMA[i].path, error);
    if (lg_json_has_text(json, "command", "report"))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s holds a report alone; name the directories that it was drawn from",
                       directory);
    return LG_OK;
}

static lg_status read_values(lg_table *table, lg_context *context, double *values,
                             lg_error *error) {
    lg_table_shape shape = lg_table_get_shape(table);
    size_t rows_per_read = lg_ceil_div(VALUES_PER_READ, shape.columns);
    for (size_t chunk = 0; chunk < lg_ceil_div(shape.rows, rows_per_read); chunk++) {
        lg_span rows = lg_get_chunk_span(shape.rows, rows_per_read, chunk);
        lg_matrix view;
        LG_TRY(lg_context_report_progress(context, "reading", "rows", (double)rows.first,
                                          (double)shape.rows, error));
        LG_TRY(lg_table_read(table, rows, (lg_span){0, shape.columns}, &view, error));
        lg_matrix_convert_to_doubles(view, values + rows.first * shape.columns, shape.columns);
    }
    return LG_OK;
}

static lg_status read_array(const char *directory, const char *name, const json_t *lengths,
                            lg_context *context, lg_result *result, lg_error *error) {
    size_t valid_length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    lg_array listed = {.dimensions = json_array_size(lengths)};
    if (name[valid_length] || valid_length > MAX_NAME_LENGTH ||
        !is_uniform_list(lengths, is_length) || listed.dimensions > LG_COUNT(listed.shape))
        return report_invalid_member(directory, "saved_arrays", error);
    if (listed.dimensions == 0 || listed.dimensions > 3)
        return LG_OK; /* no figure shows such an array */
    for (size_t i = 0; i < listed.dimensions; i++)
        listed.shape[i] = (size_t)json_integer_value(json_array_get(lengths, i));
    LG_OWNED char *path = lg_format_string("%s/%s.npy", directory, name);
    if (!path)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_SCOPED(lg_table) table = NULL;
    LG_TRY(lg_table_open(&(lg_source){.text = path}, "scores", &table, error));
    lg_table_shape shape = lg_table_get_shape(table);
    if (shape.rows != listed.shape[0] ||
        shape.rows * shape.columns != lg_array_count_values(&listed))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s holds %zu x %zu values, which is not the shape that result.json lists; "
                       "run the command again with -o",
                       path, shape.rows, shape.columns);
    double *values = NULL;
    LG_TRY(lg_result_add_array(result, name, listed.shape, &values, error));
    return read_values(table, context, values, error);
}

static lg_status read_document(const char *directory, json_t **json, lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/result.json", directory);
    FILE *in = path ? fopen(path, "re") : NULL;
    if (!in)
        return lg_fail(error, LG_FILE_ERROR, "%s/result.json: %s; name a directory that -o wrote",
                       directory, strerror(errno));
    json_error_t parse_error;
    *json = json_loadf(in, JSON_REJECT_DUPLICATES, &parse_error);
    fclose(in);
    if (!*json)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: not JSON, at byte %d; run the command again with -o", path,
                       parse_error.position);
    return check_schema(directory, *json, error);
}

lg_status lg_read_stored_result(const char *directory, lg_context *context, lg_result **result,
                                lg_error *error) {
    LG_SCOPED(lg_result) stored = NULL;
    LG_TRY(LG_NEW(stored, 1, error));
    LG_TRY(read_document(directory, &stored->json, error));
    const char *name = NULL;
    json_t *lengths = NULL;
    json_object_foreach (lg_result_get_member(stored, "saved_arrays"), name, lengths)
        LG_TRY(read_array(directory, name, lengths, context, stored, error));
    *result = LG_TAKE(stored);
    return LG_OK;
}
