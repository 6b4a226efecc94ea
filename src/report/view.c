#include "report/view.h"

#include <stdio.h>
#include <string.h>

lg_views lg_get_result_views(const lg_result *result) {
    return (lg_views){{{result, lg_result_get_document(result)}}, 1};
}

lg_views lg_views_select_command(const lg_views *full, const char *command) {
    lg_views selected = {0};
    for (size_t i = 0; i < full->count; i++) {
        lg_view view = full->at[i];
        if (!lg_json_has_text(view.json, "command", command)) {
            view.json = json_object_get(view.json, command);
            view.part = command;
        }
        if (json_is_object(view.json))
            selected.at[selected.count++] = view;
    }
    return selected;
}

lg_grid lg_view_get_grid(const lg_view *view, const char *name) {
    char full[96];
    snprintf(full, sizeof full, "%s%s%s", view->part ? view->part : "", view->part ? "_" : "",
             name);
    const lg_array *array = lg_result_array(view->result, full);
    if (!array || array->dimensions == 0)
        return (lg_grid){0};
    size_t columns = array->shape[array->dimensions - 1];
    return (lg_grid){array->values, lg_array_count_values(array) / columns, columns};
}

json_t *lg_json_get_member(const json_t *json, const char *path) {
    return lg_result_get_member(&(lg_result){.json = (json_t *)json}, path);
}

double lg_json_get_number(const json_t *json, const char *path) {
    return lg_result_number(&(lg_result){.json = (json_t *)json}, path);
}

const char *lg_json_get_text(const json_t *json, const char *path) {
    const char *text = json_string_value(lg_json_get_member(json, path));
    return text ? text : "";
}

bool lg_json_has_text(const json_t *json, const char *path, const char *text) {
    return strcmp(lg_json_get_text(json, path), text) == 0;
}
