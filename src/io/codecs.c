#include "io/codecs.h"

#include <blosc.h>
#include <libdeflate.h>
#include <limits.h>
#include <lz4.h>
#include <lzf.h>
#include <zlib.h>
#include <zstd.h>

enum { INFLATE_BLOCK_SIZE = 1 << 18, DETECT_ZLIB_OR_GZIP = 32 };

/* Fails unless the stream takes all of `input`. */
static size_t inflate_block(bool is_gzip, const void *input, size_t input_size, void *output,
                            size_t capacity) {
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    size_t size = 0, used = 0;
    bool is_valid =
        state && (is_gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex)(
                     state, input, input_size, output, capacity, &used, &size) == 0;
    libdeflate_free_decompressor(state);
    return is_valid && used == input_size ? size : 0;
}

size_t lg_decompress_block(lg_codec codec, const void *input, size_t input_size, void *output,
                           size_t capacity) {
    size_t size = 0;
    int count = 0, int_capacity = (int)lg_min(capacity, INT_MAX);
    if (input_size == 0 || input_size > INT_MAX)
        return 0;
    switch (codec) {
    case LG_CODEC_NONE:
        return input_size <= capacity && memcpy(output, input, input_size) ? input_size : 0;
    case LG_CODEC_ZLIB:
    case LG_CODEC_GZIP:
        return inflate_block(codec == LG_CODEC_GZIP, input, input_size, output, capacity);
    case LG_CODEC_ZSTD:
        size = ZSTD_decompress(output, capacity, input, input_size);
        return ZSTD_isError(size) ? 0 : size;
    case LG_CODEC_BLOSC:
        if (blosc_cbuffer_validate(input, input_size, &size) == 0)
            count = blosc_decompress_ctx(input, output, (size_t)int_capacity, 1);
        break;
    case LG_CODEC_LZ4:
        count = LZ4_decompress_safe(input, output, (int)input_size, int_capacity);
        break;
    case LG_CODEC_LZF:
        return lzf_decompress(input, (unsigned)input_size, output, (unsigned)int_capacity);
    }
    return count > 0 ? (size_t)count : 0;
}

/* libdeflate is twice as fast as zlib, but needs all the data in memory. */
static lg_status inflate_in_memory(lg_byte_source *input, lg_span range, size_t max_size,
                                   lg_byte_source *output, bool *is_done, lg_error *error) {
    lg_context *context = input->reader_context->context;
    bool is_gzip = max_size == SIZE_MAX && range.count >= 4;
    if (is_gzip) { /* the trailer has the last member's size, modulo 2^32 */
        char trailer[4];
        LG_TRY(lg_byte_source_copy(input, range.first + range.count - 4, 4, trailer, error));
        max_size = lg_read_little_endian(trailer, 4);
    }
    if (!context || max_size < INFLATE_BLOCK_SIZE ||
        lg_max(max_size, range.count) > lg_context_get_memory_limit(context) / 8)
        return LG_OK;
    LG_OWNED char *buffer = NULL;
    LG_TRY(LG_NEW_SCRATCH(buffer, range.count + max_size, error));
    LG_TRY(lg_byte_source_copy(input, range.first, range.count, buffer, error));
    size_t size = lg_decompress_block(is_gzip ? LG_CODEC_GZIP : LG_CODEC_ZLIB, buffer, range.count,
                                      buffer + range.count, max_size);
    *is_done = size > 0;
    return lg_byte_source_append(output, buffer + range.count, size, error);
}

lg_status lg_inflate_to_spool(lg_byte_source *input, lg_span range, size_t max_size,
                              lg_byte_source *output, lg_error *error) {
    bool is_done = false;
    LG_TRY(inflate_in_memory(input, range, max_size, output, &is_done, error));
    if (is_done)
        return LG_OK;
    __attribute__((cleanup(inflateEnd))) z_stream stream = {0};
    size_t block_size = lg_min(max_size, INFLATE_BLOCK_SIZE), read_count = 0;
    LG_OWNED unsigned char *buffer = lg_alloc_scratch(2, block_size, error);
    if (!buffer || inflateInit2(&stream, MAX_WBITS + DETECT_ZLIB_OR_GZIP) != Z_OK)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    for (int code = Z_OK; max_size;) {
        if (!stream.avail_in && read_count < range.count) {
            size_t count = lg_min(block_size, range.count - read_count);
            LG_TRY(
                lg_reader_report_progress(input->reader_context, read_count, range.count, error));
            LG_TRY(lg_byte_source_copy(input, range.first + read_count, count, buffer, error));
            stream.next_in = buffer;
            stream.avail_in = (uInt)count;
            read_count += count;
        }
        if (code == Z_STREAM_END && (!stream.avail_in || !*stream.next_in)) /* zeros are padding */
            break;
        if (code == Z_STREAM_END) /* gzip files may be concatenated */
            inflateReset(&stream);
        size_t capacity = lg_min(block_size, max_size);
        stream.next_out = buffer + block_size;
        stream.avail_out = (uInt)capacity;
        if ((code = inflate(&stream, Z_NO_FLUSH)) != Z_OK && code != Z_STREAM_END)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s: the compressed data at offset %zu are damaged: %s", input->name,
                           range.first, stream.msg ? stream.msg : "they are cut short");
        LG_TRY(
            lg_byte_source_append(output, buffer + block_size, capacity - stream.avail_out, error));
        max_size -= capacity - stream.avail_out;
    }
    return LG_OK;
}
