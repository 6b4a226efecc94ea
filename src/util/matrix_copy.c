/* Copying a view into plain rows of the same type, which may transpose it. */
#include <string.h>

#include "util/matrix.h"

LG_INLINE void copy_element(void *out, const char *in, size_t size, bool swapped) {
    if (!swapped) {
        memcpy(out, in, size);
        return;
    }
    for (size_t byte = 0; byte < size; byte++)
        ((char *)out)[byte] = in[size - 1 - byte];
}

/* Square blocks keep both sides in cache when the copy is a transposition. */
LG_INLINE void copy_blocks(lg_matrix matrix, char *out, size_t stride, size_t size, bool swapped) {
    enum { BLOCK = 32 };
    for (size_t left = 0; left < matrix.columns; left += BLOCK) {
        size_t width = lg_min(BLOCK, matrix.columns - left);
        for (size_t row = 0; row < matrix.rows; row++) {
            const char *from = lg_matrix_get_address(matrix, row, left);
            char *to = out + (row * stride + left) * size;
            for (size_t i = 0; i < width; i++, from += matrix.column_stride)
                copy_element(to + i * size, from, size, swapped);
        }
    }
}

typedef uint8_t byte_vector __attribute__((vector_size(16)));

/* Interleaves the elements in one half of `a` with those in that half of `b`. */
#define SHUFFLE_INDEX(i, size, half)                                                               \
    ((i) / (size) % 2 * 16 + (half)*8 + (i) / (size) / 2 * (size) + (i) % (size))
#define SHUFFLE_INDICES(i, ...)                                                                    \
    SHUFFLE_INDEX(i, __VA_ARGS__), SHUFFLE_INDEX((i) + 1, __VA_ARGS__),                            \
        SHUFFLE_INDEX((i) + 2, __VA_ARGS__), SHUFFLE_INDEX((i) + 3, __VA_ARGS__)
#define INTERLEAVE(a, b, ...)                                                                      \
    __builtin_shufflevector(a, b, SHUFFLE_INDICES(0, __VA_ARGS__),                                 \
                            SHUFFLE_INDICES(4, __VA_ARGS__), SHUFFLE_INDICES(8, __VA_ARGS__),      \
                            SHUFFLE_INDICES(12, __VA_ARGS__))

LG_INLINE void interleave_vectors(byte_vector a, byte_vector b, size_t size, byte_vector out[2]) {
    out[0] = size == 1   ? INTERLEAVE(a, b, 1, 0)
             : size == 2 ? INTERLEAVE(a, b, 2, 0)
             : size == 4 ? INTERLEAVE(a, b, 4, 0)
                         : INTERLEAVE(a, b, 8, 0);
    out[1] = size == 1   ? INTERLEAVE(a, b, 1, 1)
             : size == 2 ? INTERLEAVE(a, b, 2, 1)
             : size == 4 ? INTERLEAVE(a, b, 4, 1)
                         : INTERLEAVE(a, b, 8, 1);
}

/* Interleaving a square's halves, once for each bit of its side, transposes it. */
LG_INLINE void transpose_square(const char *from, ptrdiff_t from_stride, char *to, size_t to_stride,
                                size_t size) {
    const size_t side = 16 / size, rounds = (size_t)__builtin_ctzl(side);
    byte_vector lines[5][16];
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(&lines[0][i], from + (ptrdiff_t)i * from_stride, 16);
#pragma GCC unroll 4
    for (size_t round = 0; round < rounds; round++)
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            interleave_vectors(lines[round][i], lines[round][i + side / 2], size,
                               &lines[round + 1][2 * i]);
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(to + i * to_stride, &lines[rounds][i], 16);
}

LG_INLINE void copy_elements(lg_matrix matrix, char *out, size_t stride, size_t size) {
    if (matrix.swapped) {
        copy_blocks(matrix, out, stride, size, true);
        return;
    }
    enum { BAND = 64 }; /* columns, so that whole cache lines are written */
    size_t side = 16 / size, columns = matrix.columns / side * side;
    size_t rows = matrix.row_stride == (ptrdiff_t)size ? matrix.rows / side * side : 0;
    for (size_t left = 0; left < columns; left += BAND)
        for (size_t row = 0; row < rows; row += side)
            for (size_t column = left; column < lg_min(left + BAND, columns); column += side)
                transpose_square(lg_matrix_get_address(matrix, row, column), matrix.column_stride,
                                 out + (row * stride + column) * size, stride * size, size);
    lg_matrix remainder =
        lg_matrix_slice_columns(matrix, (lg_span){columns, matrix.columns - columns});
    copy_blocks(lg_matrix_slice_rows(remainder, (lg_span){0, rows}), out + columns * size, stride,
                size, false);
    copy_blocks(lg_matrix_slice_rows(matrix, (lg_span){rows, matrix.rows - rows}),
                out + rows * stride * size, stride, size, false);
}

/* A call of memcpy costs more than a short row does. The last chunk overlaps the one before it. */
LG_INLINE void copy_short_rows(lg_matrix matrix, char *to, size_t row_stride_bytes, size_t bytes,
                               size_t chunk_size, size_t chunk_count) {
    const char *from = matrix.data;
    for (size_t left = matrix.rows; left;
         left--, from += matrix.row_stride, to += row_stride_bytes) {
        memcpy(to, from, chunk_size * (chunk_count - 1));
        memcpy(to + bytes - chunk_size, from + bytes - chunk_size, chunk_size);
    }
}

static void copy_rows(lg_matrix matrix, char *to, size_t row_stride_bytes, size_t bytes) {
    if (bytes < 2 || bytes > 128)
        for (size_t row = 0; row < matrix.rows; row++)
            memcpy(to + row * row_stride_bytes, lg_matrix_get_address(matrix, row, 0), bytes);
    else if (bytes > 96)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 32, 4);
    else if (bytes > 80)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 32, 3);
    else if (bytes > 64)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 16, 5);
    else if (bytes > 48)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 16, 4);
    else if (bytes > 32)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 16, 3);
    else if (bytes > 16)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 16, 2);
    else if (bytes > 8)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 8, 2);
    else if (bytes > 4)
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 4, 2);
    else
        copy_short_rows(matrix, to, row_stride_bytes, bytes, 2, 2);
}

void lg_matrix_copy(lg_matrix matrix, void *out, size_t stride) {
    size_t size = lg_get_type_size(matrix.type);
    if (lg_matrix_has_contiguous_rows(matrix)) {
        copy_rows(matrix, out, stride * size, matrix.columns * size);
    } else if (size == 1) {
        copy_elements(matrix, out, stride, 1);
    } else if (size == 2) {
        copy_elements(matrix, out, stride, 2);
    } else if (size == 4) {
        copy_elements(matrix, out, stride, 4);
    } else {
        copy_elements(matrix, out, stride, 8);
    }
}
