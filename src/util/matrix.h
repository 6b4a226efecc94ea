/* Slicing and converting matrix views: the only code that knows types, strides and byte order. */
#pragma once

#include "leakgauge/matrix.h"
#include "util/base.h"

/* The members of a batch, in their order. */
typedef enum { LG_TRACES, LG_LABELS, LG_PLAINTEXT, LG_CIPHERTEXT, LG_KEY, LG_FIELD_COUNT } lg_field;

const char *lg_get_field_name(lg_field field);
lg_matrix lg_batch_get_field(const lg_batch *batch, lg_field field);
void lg_batch_set_field(lg_batch *batch, lg_field field, lg_matrix matrix);

/* Some rows of every member. A single key row stays as it is. */
lg_batch lg_batch_slice_rows(const lg_batch *batch, lg_span rows);

size_t lg_get_type_size(lg_type type);
const char *lg_get_type_name(lg_type type); /* as in NumPy: "int16" */

static inline bool lg_type_is_integer(lg_type type) {
    return type < LG_F16;
}

/* Integers of at most 16 bits: the types whose sums are kept exactly. */
static inline bool lg_type_is_short(lg_type type) {
    return type <= LG_U16;
}

static inline const char *lg_matrix_get_address(lg_matrix matrix, size_t row, size_t column) {
    return (const char *)matrix.data + (ptrdiff_t)row * matrix.row_stride +
           (ptrdiff_t)column * matrix.column_stride;
}

lg_matrix lg_matrix_slice_rows(lg_matrix matrix, lg_span rows);
lg_matrix lg_matrix_slice_columns(lg_matrix matrix, lg_span columns);
lg_matrix lg_matrix_transpose(lg_matrix matrix);

/* Whether each row is a plain C array. */
bool lg_matrix_has_contiguous_rows(lg_matrix matrix);

double lg_matrix_get_value(lg_matrix matrix, size_t row, size_t column);

/* Copy into plain rows that lie `stride` elements apart: in the same type, or as doubles. */
void lg_matrix_copy(lg_matrix matrix, void *out, size_t stride);
void lg_matrix_convert_to_doubles(lg_matrix matrix, double *out, size_t stride);

/* The same for whole numbers below `limit` (at most 65,536). On meeting another value, returns
 * false with its place in `bad_row` and `bad_column`. */
bool lg_matrix_convert_to_indices(lg_matrix matrix, size_t limit, uint16_t *out, size_t stride,
                                  size_t *bad_row, size_t *bad_column);

/* Packed bytes of a plaintext, ciphertext or key matrix. int8 counts modulo 256. `name` and
 * `first_row` are for the message. */
lg_status lg_matrix_convert_to_bytes(lg_matrix matrix, const char *name, size_t first_row,
                                     uint8_t *out, lg_error *error);
