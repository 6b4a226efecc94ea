#include "util/array.h"

#include <stdio.h>

lg_status lg_array_allocate(lg_array *array, const size_t shape[4], lg_error *error) {
    if (array->values)
        return LG_OK;
    *array = (lg_array){0};
    for (; array->dimensions < 4 && shape[array->dimensions]; array->dimensions++)
        array->shape[array->dimensions] = shape[array->dimensions];
    return LG_NEW(array->values, lg_array_count_values(array), error);
}

void lg_array_clear(lg_array *array) {
    lg_release(array->values);
    *array = (lg_array){0};
}

size_t lg_array_count_values(const lg_array *array) {
    size_t count = 1;
    for (size_t i = 0; i < array->dimensions; i++)
        if (__builtin_mul_overflow(count, array->shape[i], &count))
            return SIZE_MAX;
    return count;
}

lg_status lg_index_list_append(lg_index_list *list, size_t index, lg_error *error) {
    LG_TRY(LG_GROW(list->items, list->count, error));
    list->items[list->count++] = index;
    return LG_OK;
}

void lg_index_list_clear(lg_index_list *list) {
    lg_release(list->items);
    *list = (lg_index_list){0};
}

char *lg_index_list_format(lg_index_list list, size_t max_ranges) {
    char text[4096] = "";
    size_t length = 0, range_count = 0;
    for (size_t i = 0; i < list.count; range_count++) {
        size_t first = list.items[i], last = first;
        while (++i < list.count && list.items[i] == last + 1)
            last++;
        if (range_count >= max_ranges || length > sizeof text - 64) {
            max_ranges = lg_min(max_ranges, range_count);
            continue;
        }
        length += (size_t)sprintf(text + length, "%s%zu", range_count ? ", " : "", first);
        if (last > first)
            length += (size_t)sprintf(text + length, "-%zu", last);
    }
    return range_count > max_ranges
               ? lg_format_string("%s and %zu more", text, range_count - max_ranges)
               : lg_format_string("%s", text);
}
