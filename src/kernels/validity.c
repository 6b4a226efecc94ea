#include "kernels/validity.h"

#include "kernels/vector.h"

/* The bits of a magnitude order as integers do. Adding the distance from the smallest suspect
 * magnitude to the sign bit sets that bit for every suspect value. */
static bool has_suspect_value(lg_matrix matrix) {
    const uint64_t signs = matrix.type == LG_F16   ? 0x8000800080008000
                           : matrix.type == LG_F32 ? 0x8000000080000000
                                                   : 0x8000000000000000;
    const uint64_t limits = matrix.type == LG_F16   ? 0x7C007C007C007C00
                            : matrix.type == LG_F32 ? 0x7E9000007E900000 /* 9.57e37 */
                                                    : 0x47D2000000000000;
    const uint64_t distances = signs - limits;
    size_t byte_count = matrix.columns * lg_get_type_size(matrix.type);
    if (matrix.row_stride == (ptrdiff_t)byte_count)
        byte_count *= matrix.rows, matrix.rows = 1;
    uint64_t flags = 0;
    for (size_t row = 0; row < matrix.rows; row++) {
        const char *bytes = lg_matrix_get_address(matrix, row, 0);
        for (size_t i = 0; i < byte_count / 8; i++)
            flags |= (LG_LOAD(uint64_t, bytes + 8 * i) & ~signs) + distances;
        for (size_t i = byte_count / 8 * 8; i < byte_count; i += lg_get_type_size(matrix.type)) {
            uint64_t tail =
                matrix.type == LG_F16 ? LG_LOAD(uint16_t, bytes + i) : LG_LOAD(uint32_t, bytes + i);
            flags |= (tail & ~signs) + distances;
        }
    }
    return flags & signs;
}

LG_DEFINE_KERNELS(lg_validity_kernels) = {has_suspect_value};
