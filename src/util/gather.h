/* Reading scattered columns of a matrix. */
#pragma once

#include "util/matrix.h"

/* out[i] is the value in `row` at column columns[i] - offset. */
void lg_matrix_gather_row(lg_matrix matrix, size_t row, const uint32_t *columns, size_t count,
                          size_t offset, double *out);
