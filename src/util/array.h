/* The arrays and index lists of typed results. */
#pragma once

#include "util/base.h"

/* Allocates zeros, unless `array` has values already. `shape` ends at its first zero: {rows,
 * samples} has two dimensions. */
lg_status lg_array_allocate(lg_array *array, const size_t shape[4], lg_error *error);
void lg_array_clear(lg_array *array);
/* SIZE_MAX on overflow. */
size_t lg_array_count_values(const lg_array *array);

lg_status lg_index_list_append(lg_index_list *list, size_t index, lg_error *error);
void lg_index_list_clear(lg_index_list *list);
/* Formats `list` as "3, 7-9", with at most `max_ranges` ranges. Release the text. */
char *lg_index_list_format(lg_index_list list, size_t max_ranges);
