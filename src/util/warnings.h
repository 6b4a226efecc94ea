/* The warnings of typed results. A list starts zeroed. */
#pragma once

#include "util/base.h"

/* Appends a message, unless the list has an equal one. */
LG_PRINTF(2) void lg_warnings_add(lg_warning_list *list, const char *format, ...);
void lg_warnings_merge(lg_warning_list *list, const lg_warning_list *other);
void lg_warnings_clear(lg_warning_list *list);
#define LG_SCOPED_WARNINGS __attribute__((cleanup(lg_warnings_clear))) lg_warning_list
