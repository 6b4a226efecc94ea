#include "util/buffer.h"

lg_status lg_buffer_reserve(lg_buffer *buffer, size_t size, lg_error *error) {
    if (buffer->bytes && size <= buffer->size)
        return LG_OK;
    lg_release(buffer->bytes);
    buffer->bytes = lg_alloc(size, 1, error);
    buffer->size = size;
    return buffer->bytes ? LG_OK : LG_NO_MEMORY;
}
