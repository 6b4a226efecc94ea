/* Reads rows of an array that is stored as a grid of compressed chunks. The chunks of one band
 * (a row of the grid) are cached, so that a sequential pass decodes each once, however tall. */
#pragma once

#include "io/byte_source.h"

enum { LG_MAX_CHUNK_RANK = 3, LG_MAX_CHUNK_SIZE = 1 << 30 };

typedef struct lg_chunked_array lg_chunked_array;
struct lg_chunked_array {
    lg_reader_context *reader_context;
    lg_type type;
    bool is_swapped, is_column_major;                                /* of the values in a chunk */
    size_t shape[LG_MAX_CHUNK_RANK], chunk_shape[LG_MAX_CHUNK_RANK]; /* padded with 1 */
    /* Fills a whole chunk; at an edge of the array its excess is ignored. */
    lg_status (*decode_chunk)(lg_chunked_array *array, const size_t index[LG_MAX_CHUNK_RANK],
                              void *out, lg_error *error);
    void *format_state; /* from lg_alloc; released with the array */

    char *band;
    size_t band_size, band_index;
    bool *is_decoded;
};

/* In bytes; SIZE_MAX if that overflows. */
size_t lg_chunked_array_get_chunk_size(const lg_chunked_array *array);

lg_status lg_chunked_array_read(lg_chunked_array *array, lg_span rows, lg_span columns,
                                lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error);

void lg_chunked_array_clear_cache(lg_chunked_array *array);
void lg_chunked_array_destroy(lg_chunked_array *array);
LG_DEFINE_SCOPED(lg_chunked_array)
