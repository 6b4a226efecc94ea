/* Small value types that parameters and results share. */
#ifndef LEAKGAUGE_TYPES_H
#define LEAKGAUGE_TYPES_H

#include <stddef.h>

#include "matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The indices first, ..., first + count - 1. */
typedef struct {
    size_t first;
    size_t count;
} lg_span;

/* Row-major doubles, owned by a result. NaN marks a sample that was not tested. In a typed
 * result `name` is NULL, and `values` is NULL if the array was not computed. */
typedef struct {
    const char *name;
    double *values;
    size_t dimensions;
    size_t shape[4];
} lg_array;

/* Indices in ascending order, owned by a result. */
typedef struct {
    size_t *items;
    size_t count;
} lg_index_list;

/* Distinct messages, owned by a result. */
typedef struct {
    char **items;
    size_t count;
} lg_warning_list;

/* An input: a file, or an array that the caller owns. */
typedef struct {
    const char *text; /* "file" or "file:name" (or hexadecimal, for a key); NULL for an array */
    lg_matrix array;
    size_t groups; /* see lg_job_add_array */
} lg_source;

typedef struct {
    lg_source *items;
    size_t count;
} lg_sources;

/* Zero is inconclusive, so a verdict that was never set does not pass a device. */
typedef enum { LG_VERDICT_INCONCLUSIVE, LG_VERDICT_NO_LEAK_FOUND, LG_VERDICT_LEAK } lg_verdict;

#ifdef __cplusplus
}
#endif

#endif
