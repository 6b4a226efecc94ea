/* Decompression, through each codec's own library. */
#pragma once

#include "io/byte_source.h"

typedef enum {
    LG_CODEC_NONE,
    LG_CODEC_ZLIB,
    LG_CODEC_GZIP,
    LG_CODEC_ZSTD,
    LG_CODEC_BLOSC,
    LG_CODEC_LZ4, /* one block without a header */
    LG_CODEC_LZF,
} lg_codec;

/* Returns the bytes written, or 0 if `input` is damaged or needs more than `capacity`. */
size_t lg_decompress_block(lg_codec codec, const void *input, size_t input_size, void *output,
                           size_t capacity);

/* Appends to the spool `output` the zlib or gzip data in `range` of `input`. Stops after
 * `max_size` bytes; if it reaches the end, the checksum has been verified. */
lg_status lg_inflate_to_spool(lg_byte_source *input, lg_span range, size_t max_size,
                              lg_byte_source *output, lg_error *error);
