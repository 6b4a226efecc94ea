#include "util/matrix.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} TYPES[] = {
    [LG_I8] = {"int8", 1},     [LG_U8] = {"uint8", 1},    [LG_I16] = {"int16", 2},
    [LG_U16] = {"uint16", 2},  [LG_I32] = {"int32", 4},   [LG_U32] = {"uint32", 4},
    [LG_I64] = {"int64", 8},   [LG_U64] = {"uint64", 8},  [LG_F16] = {"float16", 2},
    [LG_F32] = {"float32", 4}, [LG_F64] = {"float64", 8},
};

static const struct {
    const char *name;
    size_t offset;
} FIELDS[LG_FIELD_COUNT] = {
    {"traces", offsetof(lg_batch, traces)},
    {"labels", offsetof(lg_batch, labels)},
    {"plaintext", offsetof(lg_batch, plaintext)},
    {"ciphertext", offsetof(lg_batch, ciphertext)},
    {"key", offsetof(lg_batch, key)},
};

size_t lg_get_type_size(lg_type type) {
    return TYPES[type].size;
}

const char *lg_get_type_name(lg_type type) {
    return TYPES[type].name;
}

const char *lg_get_field_name(lg_field field) {
    return FIELDS[field].name;
}

lg_matrix lg_batch_get_field(const lg_batch *batch, lg_field field) {
    return *(const lg_matrix *)((const char *)batch + FIELDS[field].offset);
}

void lg_batch_set_field(lg_batch *batch, lg_field field, lg_matrix matrix) {
    *(lg_matrix *)((char *)batch + FIELDS[field].offset) = matrix;
}

lg_batch lg_batch_slice_rows(const lg_batch *batch, lg_span rows) {
    lg_batch part = *batch;
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        lg_matrix matrix = lg_batch_get_field(batch, field);
        if (matrix.data && !(field == LG_KEY && matrix.rows == 1))
            lg_batch_set_field(&part, field, lg_matrix_slice_rows(matrix, rows));
    }
    if (batch->traces.rows) /* they may be unread, and so without data */
        part.traces.rows = rows.count;
    return part;
}

lg_matrix lg_matrix_of(const void *data, lg_type type, size_t rows, size_t columns) {
    ptrdiff_t size = (ptrdiff_t)lg_get_type_size(type);
    return (lg_matrix){data, type, rows, columns, size * (ptrdiff_t)columns, size, false};
}

lg_matrix lg_matrix_slice_rows(lg_matrix matrix, lg_span rows) {
    matrix.data = lg_matrix_get_address(matrix, rows.first, 0);
    matrix.rows = rows.count;
    return matrix;
}

lg_matrix lg_matrix_slice_columns(lg_matrix matrix, lg_span columns) {
    matrix.data = lg_matrix_get_address(matrix, 0, columns.first);
    matrix.columns = columns.count;
    return matrix;
}

lg_matrix lg_matrix_transpose(lg_matrix m) {
    return (lg_matrix){m.data, m.type, m.columns, m.rows, m.column_stride, m.row_stride, m.swapped};
}

bool lg_matrix_has_contiguous_rows(lg_matrix matrix) {
    return !matrix.swapped && matrix.column_stride == (ptrdiff_t)lg_get_type_size(matrix.type);
}

#define READ(type, address)                                                                        \
    (*(type *)memcpy(&(type){0}, address, sizeof(type))) // NOLINT(*-macro-parentheses)

/* GCC vectorises a memcpy only if its size is a literal. */
LG_INLINE uint64_t read_word(const char *address, size_t size) {
    return size == 1   ? READ(uint8_t, address)
           : size == 2 ? READ(uint16_t, address)
           : size == 4 ? READ(uint32_t, address)
                       : READ(uint64_t, address);
}

/* Moves exponent and fraction into a float's fields and lets a product fix the bias. */
LG_INLINE double convert_half(uint16_t half) {
    uint32_t bits = (uint32_t)(half & 0x7FFF) << 13;
    bits |= (half & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    bits |= (uint32_t)(half & 0x8000) << 16;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return (double)value * 0x1p112;
}

LG_INLINE double load_value(const char *address, lg_type type, bool swapped) {
    char native[8];
    if (swapped) {
        for (size_t byte = 0; byte < TYPES[type].size; byte++)
            native[byte] = address[TYPES[type].size - 1 - byte];
        address = native;
    }
    switch (type) {
    case LG_I8:
        return READ(int8_t, address);
    case LG_U8:
        return READ(uint8_t, address);
    case LG_I16:
        return READ(int16_t, address);
    case LG_U16:
        return READ(uint16_t, address);
    case LG_I32:
        return READ(int32_t, address);
    case LG_U32:
        return READ(uint32_t, address);
    case LG_I64:
        return (double)READ(int64_t, address);
    case LG_U64:
        return (double)READ(uint64_t, address);
    case LG_F16:
        return convert_half(READ(uint16_t, address));
    case LG_F32:
        return READ(float, address);
    default:
        return READ(double, address);
    }
}

double lg_matrix_get_value(lg_matrix matrix, size_t row, size_t column) {
    return load_value(lg_matrix_get_address(matrix, row, column), matrix.type, matrix.swapped);
}

/* A single column, or packed rows, are walked as one row, so that the inner loops are long. */
static lg_matrix flatten_rows(lg_matrix matrix, size_t stride) {
    if (stride == matrix.columns && matrix.row_stride == matrix.column_stride * (ptrdiff_t)stride) {
        matrix.columns *= matrix.rows;
        matrix.rows = 1;
        return matrix;
    }
    return matrix.columns == 1 && stride == 1 ? lg_matrix_transpose(matrix) : matrix;
}

LG_INLINE void convert_rows(lg_matrix matrix, double *out, size_t stride, lg_type type) {
    bool is_contiguous = lg_matrix_has_contiguous_rows(matrix);
    for (size_t row = 0; row < matrix.rows; row++, out += stride) {
        const char *from = lg_matrix_get_address(matrix, row, 0);
        if (is_contiguous)
            for (size_t i = 0; i < matrix.columns; i++)
                out[i] = load_value(from + i * TYPES[type].size, type, false);
        else
            for (size_t i = 0; i < matrix.columns; i++, from += matrix.column_stride)
                out[i] = load_value(from, type, matrix.swapped);
    }
}

void lg_matrix_convert_to_doubles(lg_matrix matrix, double *out, size_t stride) {
    matrix = flatten_rows(matrix, stride);
#pragma GCC unroll 16
    for (lg_type type = LG_I8; type <= LG_F64; type++)
        if (matrix.type == type)
            convert_rows(matrix, out, stride, type);
}

/* Whole numbers in plain rows need no floating point: a negative one has its high bits set. */
LG_INLINE bool narrow_contiguous_row(const char *from, size_t count, size_t limit, uint16_t *out,
                                     lg_type type) {
    const size_t size = TYPES[type].size;
    uint64_t bits = 0;
    limit = lg_min(limit, type == LG_I8 ? 128 : type == LG_I16 ? 32768 : 65536);
    uint16_t last = (uint16_t)(limit - 1), overflow_mask = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t word = read_word(from + i * size, size);
        uint16_t value = out[i] = (uint16_t)word;
        bits |= size > 2 ? word : 0;
        overflow_mask |= value > last ? UINT16_MAX : 0;
    }
    return bits <= UINT16_MAX && !overflow_mask && limit;
}

LG_INLINE bool narrow_rows(lg_matrix matrix, size_t limit, uint16_t *out, size_t stride,
                           lg_type type) {
    bool fits = true,
         is_contiguous = lg_type_is_integer(type) && lg_matrix_has_contiguous_rows(matrix);
    for (size_t row = 0; row < matrix.rows; row++, out += stride) {
        const char *from = lg_matrix_get_address(matrix, row, 0);
        if (is_contiguous)
            fits &= narrow_contiguous_row(from, matrix.columns, limit, out, type);
        for (size_t i = 0; i < matrix.columns && !is_contiguous;
             i++, from += matrix.column_stride) {
            double value = load_value(from, type, matrix.swapped);
            out[i] = value >= 0 && value < (double)limit ? (uint16_t)value : 0;
            fits &= value == out[i];
        }
    }
    return fits;
}

bool lg_matrix_convert_to_indices(lg_matrix matrix, size_t limit, uint16_t *out, size_t stride,
                                  size_t *bad_row, size_t *bad_column) {
    bool fits = false;
#pragma GCC unroll 16
    for (lg_type type = LG_I8; type <= LG_F64; type++)
        if (matrix.type == type)
            fits = narrow_rows(flatten_rows(matrix, stride), limit, out, stride, type);
    if (fits)
        return true;
    for (*bad_row = 0; *bad_row < matrix.rows; ++*bad_row)
        for (*bad_column = 0; *bad_column < matrix.columns; ++*bad_column) {
            double value = lg_matrix_get_value(matrix, *bad_row, *bad_column);
            if (!(value >= 0 && value < (double)limit && value == floor(value)))
                return false;
        }
    return true;
}

static void keep_low_bytes(const uint16_t *restrict values, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (uint8_t)values[i];
}

lg_status lg_matrix_convert_to_bytes(lg_matrix matrix, const char *name, size_t first_row,
                                     uint8_t *out, lg_error *error) {
    if (lg_get_type_size(matrix.type) == 1) {
        lg_matrix_copy(matrix, out, matrix.columns);
        return LG_OK;
    }
    enum { CACHED_ROWS = 512 };
    LG_OWNED uint16_t *values = NULL;
    LG_TRY(LG_NEW(values, lg_min(CACHED_ROWS, matrix.rows) * matrix.columns, error));
    for (size_t first = 0, row = 0, column = 0; first < matrix.rows; first += CACHED_ROWS) {
        lg_matrix part = lg_matrix_slice_rows(
            matrix, lg_get_chunk_span(matrix.rows, CACHED_ROWS, first / CACHED_ROWS));
        if (!lg_matrix_convert_to_indices(part, 256, values, part.columns, &row, &column))
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: row %zu, column %zu holds %g, which is not a byte (0 to 255)", name,
                           first_row + first + row, column, lg_matrix_get_value(part, row, column));
        keep_low_bytes(values, part.rows * part.columns, out + first * part.columns);
    }
    return LG_OK;
}
