/* A borrowed, strided view of numbers: the one way that arrays enter the library. */
#ifndef LEAKGAUGE_MATRIX_H
#define LEAKGAUGE_MATRIX_H

#include <stdbool.h>
#include <stddef.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LG_I8,
    LG_U8,
    LG_I16,
    LG_U16,
    LG_I32,
    LG_U32,
    LG_I64,
    LG_U64,
    LG_F16,
    LG_F32,
    LG_F64,
} lg_type;

/* Strides are in bytes and may be zero or negative. The data need no alignment. */
typedef struct {
    const void *data; /* NULL: no matrix */
    lg_type type;
    size_t rows;
    size_t columns;
    ptrdiff_t row_stride;
    ptrdiff_t column_stride;
    bool swapped; /* stored in the byte order that is not this machine's */
} lg_matrix;

/* Traces (one a row) and what is known about each. Leave out what the job does not need.
 * `key` may have a single row, which then holds for every trace. */
typedef struct {
    lg_matrix traces;
    lg_matrix labels;
    lg_matrix plaintext;
    lg_matrix ciphertext;
    lg_matrix key;
} lg_batch;

/* A view of a packed, row-major array. */
LG_API lg_matrix lg_matrix_of(const void *data, lg_type type, size_t rows, size_t columns);

#ifdef __cplusplus
}
#endif
#endif
