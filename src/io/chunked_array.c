#include "io/chunked_array.h"

#include <sys/mman.h>

size_t lg_chunked_array_get_chunk_size(const lg_chunked_array *array) {
    size_t size = lg_get_type_size(array->type);
    for (size_t axis = 0; axis < LG_MAX_CHUNK_RANK; axis++)
        if (__builtin_mul_overflow(size, array->chunk_shape[axis], &size))
            return SIZE_MAX;
    return size;
}

static size_t count_chunks(const lg_chunked_array *array, size_t axis) {
    return lg_ceil_div(array->shape[axis], array->chunk_shape[axis]);
}

static lg_status allocate_band(lg_chunked_array *array, lg_error *error) {
    size_t chunk_count = count_chunks(array, 1) * count_chunks(array, 2);
    LG_OWNED bool *is_decoded = NULL;
    LG_TRY(LG_NEW(is_decoded, chunk_count, error));
    array->band_size = chunk_count * lg_chunked_array_get_chunk_size(array);
    LG_TRY(lg_map_work_memory(array->reader_context->context, "a band of chunks", array->band_size,
                              (void **)&array->band, error));
    array->is_decoded = LG_TAKE(is_decoded);
    return LG_OK;
}

static lg_status get_chunk(lg_chunked_array *array, const size_t index[LG_MAX_CHUNK_RANK],
                           const char **chunk, lg_error *error) {
    if (!array->band)
        LG_TRY(allocate_band(array, error));
    if (array->band_index != index[0])
        memset(array->is_decoded, 0, count_chunks(array, 1) * count_chunks(array, 2));
    array->band_index = index[0];
    size_t slot = index[1] * count_chunks(array, 2) + index[2];
    char *values = array->band + slot * lg_chunked_array_get_chunk_size(array);
    if (!array->is_decoded[slot])
        LG_TRY(array->decode_chunk(array, index, values, error));
    array->is_decoded[slot] = true;
    *chunk = values;
    return LG_OK;
}

/* Views `rows` of one band, from `column` of the flattened array to the end of its chunk's line. */
static lg_status view_tile(lg_chunked_array *array, lg_span rows, size_t column, lg_matrix *tile,
                           lg_error *error) {
    const size_t *chunk_shape = array->chunk_shape;
    size_t position[] = {rows.first, column / array->shape[2], column % array->shape[2]};
    size_t index[LG_MAX_CHUNK_RANK], strides[LG_MAX_CHUNK_RANK], offset = 0;
    for (size_t i = 0, stride = lg_get_type_size(array->type); i < LG_MAX_CHUNK_RANK; i++) {
        size_t axis = array->is_column_major ? i : LG_MAX_CHUNK_RANK - 1 - i;
        index[axis] = position[axis] / chunk_shape[axis];
        offset += position[axis] % chunk_shape[axis] * stride;
        strides[axis] = stride;
        stride *= chunk_shape[axis];
    }
    const char *chunk = NULL;
    LG_TRY(get_chunk(array, index, &chunk, error));
    size_t last_axis = array->shape[2] > 1 ? 2 : 1;
    size_t end = lg_min((index[last_axis] + 1) * chunk_shape[last_axis], array->shape[last_axis]);
    *tile = (lg_matrix){chunk + offset,
                        array->type,
                        rows.count,
                        end - position[last_axis],
                        (ptrdiff_t)strides[0],
                        (ptrdiff_t)strides[last_axis],
                        array->is_swapped};
    return LG_OK;
}

lg_status lg_chunked_array_read(lg_chunked_array *array, lg_span rows, lg_span columns,
                                lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    size_t size = lg_get_type_size(array->type), band_rows = array->chunk_shape[0];
    LG_TRY(lg_view_buffer_reserve(view_buffer, rows.count * columns.count * size, error));
    for (size_t row = 0, count = 0; row < rows.count; row += count) {
        count = lg_min(rows.count - row, band_rows - (rows.first + row) % band_rows);
        lg_matrix tile;
        for (size_t column = 0; column < columns.count; column += tile.columns) {
            LG_TRY(view_tile(array, (lg_span){rows.first + row, count}, columns.first + column,
                             &tile, error));
            tile.columns = lg_min(tile.columns, columns.count - column);
            lg_matrix_copy(tile, view_buffer->buffer + (row * columns.count + column) * size,
                           columns.count);
        }
    }
    *view = lg_matrix_of(view_buffer->buffer, array->type, rows.count, columns.count);
    if (rows.first + rows.count == array->shape[0]) /* a capture may have many such arrays */
        lg_chunked_array_clear_cache(array);
    return LG_OK;
}

void lg_chunked_array_clear_cache(lg_chunked_array *array) {
    if (array->band)
        munmap(LG_TAKE(array->band), array->band_size);
    lg_release(LG_TAKE(array->is_decoded));
}

void lg_chunked_array_destroy(lg_chunked_array *array) {
    if (!array)
        return;
    lg_chunked_array_clear_cache(array);
    lg_release(array->format_state);
    lg_release(array);
}
