#include "util/gather.h"

#include <string.h>

#define GATHER_AS(type)                                                                            \
    for (size_t i = 0; i < count; i++) {                                                           \
        type value;                                                                                \
        memcpy(&value, start + (ptrdiff_t)(columns[i] - offset) * matrix.column_stride,            \
               sizeof value);                                                                      \
        out[i] = value;                                                                            \
    }                                                                                              \
    return

void lg_matrix_gather_row(lg_matrix matrix, size_t row, const uint32_t *columns, size_t count,
                          size_t offset, double *restrict out) {
    const char *start = lg_matrix_get_address(matrix, row, 0);
    switch (matrix.swapped ? LG_F16 : matrix.type) {
    case LG_I8:
        GATHER_AS(int8_t);
    case LG_U8:
        GATHER_AS(uint8_t);
    case LG_I16:
        GATHER_AS(int16_t);
    case LG_U16:
        GATHER_AS(uint16_t);
    case LG_F32:
        GATHER_AS(float);
    case LG_F64:
        GATHER_AS(double);
    default:
        for (size_t i = 0; i < count; i++)
            out[i] = lg_matrix_get_value(matrix, row, columns[i] - offset);
    }
}
