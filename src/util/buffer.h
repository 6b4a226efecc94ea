/* Memory that is reused from batch to batch, and is not cleared between them. */
#pragma once

#include "util/base.h"

typedef struct {
    void *bytes;
    size_t size;
} lg_buffer;

/* Discards the contents if the buffer must grow to `size` bytes. */
lg_status lg_buffer_reserve(lg_buffer *buffer, size_t size, lg_error *error);
