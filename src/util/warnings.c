#include "util/warnings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void lg_warnings_add(lg_warning_list *list, const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return;
    LG_OWNED char *copy = lg_format_string("%s", text);
    if (copy && LG_GROW(list->items, list->count, NULL) == LG_OK)
        list->items[list->count++] = LG_TAKE(copy);
}

void lg_warnings_merge(lg_warning_list *list, const lg_warning_list *other) {
    for (size_t i = 0; i < other->count; i++)
        lg_warnings_add(list, "%s", other->items[i]);
}

void lg_warnings_clear(lg_warning_list *list) {
    for (size_t i = 0; i < list->count; i++)
        lg_release(list->items[i]);
    lg_release(list->items);
    *list = (lg_warning_list){0};
}
