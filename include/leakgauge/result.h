/* What a job found: a JSON document and named arrays. */
#ifndef LEAKGAUGE_RESULT_H
#define LEAKGAUGE_RESULT_H

#include <stdbool.h>
#include <stddef.h>

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_result lg_result;

LG_API void lg_result_destroy(lg_result *result);

/* Paths name members and list positions: "leak", "ge.curve.0.log2_ge".
 * Booleans read as 0 or 1; what is missing or null reads as NaN or NULL. */
LG_API double lg_result_number(const lg_result *result, const char *path);
LG_API const char *lg_result_string(const lg_result *result, const char *path);

/* NULL once `index` is past the last warning. */
LG_API const char *lg_result_get_warning(const lg_result *result, size_t index);

/* NULL when there is no such array. */
LG_API const lg_array *lg_result_array(const lg_result *result, const char *name);
LG_API const lg_array *lg_result_array_at(const lg_result *result, size_t index);

/* The whole document, or its verdict, tables and warnings as plain text.
 * Release with lg_release. NULL when out of memory. */
LG_API char *lg_result_json(const lg_result *result);
LG_API char *lg_result_text(const lg_result *result);

/* Releases text or bytes that the library handed out. */
LG_API void lg_release(void *memory);

#ifdef __cplusplus
}
#endif
#endif
