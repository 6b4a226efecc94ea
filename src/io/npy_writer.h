/* Writing NPY files: this header, then the values in C order. */
#pragma once

#include <stdio.h>

#include "util/matrix.h"

void lg_npy_write_header(FILE *stream, lg_type type, const size_t *shape, size_t dimensions);
