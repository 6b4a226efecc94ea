#include "io/hdf5_filters.h"

#include <blosc.h>
#include <zstd.h>

#include "io/chunked_array.h"
#include "io/codecs.h"

enum { FILTER_LZF = 32000, FILTER_BLOSC = 32001, FILTER_LZ4 = 32004, FILTER_ZSTD = 32015 };

/* Hands `output` to libhdf5 in place of `*buffer` if `size` is not 0, and else frees it. */
static size_t replace_buffer(void *output, size_t size, size_t *capacity, void **buffer) {
    H5free_memory(size ? *buffer : output);
    if (size) {
        *buffer = output;
        *capacity = size;
    }
    return size;
}

static size_t decompress_chunk(lg_codec codec, unsigned flags, size_t input_size, size_t max_size,
                               size_t *capacity, void **buffer) {
    bool is_valid = flags & H5Z_FLAG_REVERSE && max_size && max_size <= LG_MAX_CHUNK_SIZE;
    void *output = is_valid ? H5allocate_memory(max_size, false) : NULL;
    size_t size = output ? lg_decompress_block(codec, *buffer, input_size, output, max_size) : 0;
    return replace_buffer(output, size, capacity, buffer);
}

/* h5py stores the chunk's size as the third parameter. A checksum filter may have added to it. */
static size_t apply_lzf(unsigned flags, size_t parameter_count, const unsigned *parameters,
                        size_t size, size_t *capacity, void **buffer) {
    size_t max_size = parameter_count > 2 && parameters[2] ? parameters[2] + 64UL
                                                           : lg_min(100 * size, LG_MAX_CHUNK_SIZE);
    return decompress_chunk(LG_CODEC_LZF, flags, size, max_size, capacity, buffer);
}

static size_t apply_blosc(unsigned flags, size_t parameter_count, const unsigned *parameters,
                          size_t size, size_t *capacity, void **buffer) {
    (void)parameter_count, (void)parameters;
    size_t max_size = 0;
    return blosc_cbuffer_validate(*buffer, size, &max_size) == 0
               ? decompress_chunk(LG_CODEC_BLOSC, flags, size, max_size, capacity, buffer)
               : 0;
}

static size_t apply_zstd(unsigned flags, size_t parameter_count, const unsigned *parameters,
                         size_t size, size_t *capacity, void **buffer) {
    (void)parameter_count, (void)parameters;
    return decompress_chunk(LG_CODEC_ZSTD, flags, size, ZSTD_getFrameContentSize(*buffer, size),
                            capacity, buffer);
}

static size_t read_big_endian(const char *bytes, size_t count) {
    return __builtin_bswap64(lg_read_little_endian(bytes, count)) >> (64 - 8 * count);
}

/* The total size (8 bytes) and the block size (4), then each block after its stored size (4). A
 * block that did not shrink is stored as it is. */
static size_t apply_lz4(unsigned flags, size_t parameter_count, const unsigned *parameters,
                        size_t size, size_t *capacity, void **buffer) {
    (void)parameter_count, (void)parameters;
    const char *input = *buffer;
    if (size < 12 || !(flags & H5Z_FLAG_REVERSE))
        return 0;
    size_t total = read_big_endian(input, 8), block_size = read_big_endian(input + 8, 4), done = 0;
    char *output =
        block_size && total <= LG_MAX_CHUNK_SIZE ? H5allocate_memory(total, false) : NULL;
    for (size_t offset = 12; output && done < total && offset + 4 <= size;) {
        size_t stored = read_big_endian(input + offset, 4),
               expected = lg_min(block_size, total - done);
        offset += 4 + stored;
        if (offset > size || lg_decompress_block(stored == expected ? LG_CODEC_NONE : LG_CODEC_LZ4,
                                                 input + offset - stored, stored, output + done,
                                                 expected) != expected)
            break;
        done += expected;
    }
    return replace_buffer(output, done == total ? total : 0, capacity, buffer);
}

static const H5Z_class2_t FILTERS[] = {
    {H5Z_CLASS_T_VERS, FILTER_LZF, 0, 1, "lzf", .filter = apply_lzf},
    {H5Z_CLASS_T_VERS, FILTER_BLOSC, 0, 1, "blosc", .filter = apply_blosc},
    {H5Z_CLASS_T_VERS, FILTER_LZ4, 0, 1, "lz4", .filter = apply_lz4},
    {H5Z_CLASS_T_VERS, FILTER_ZSTD, 0, 1, "zstd", .filter = apply_zstd},
};

lg_status lg_hdf5_load_filters(hid_t creation, const char *path, const char *name,
                               lg_error *error) {
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        char description[80] = "";
        H5Z_filter_t id = H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){0}, NULL,
                                         sizeof description, description, NULL);
        for (size_t known = 0; known < LG_COUNT(FILTERS); known++)
            if (FILTERS[known].id == id && H5Zfilter_avail(id) <= 0)
                H5Zregister(&FILTERS[known]);
        if (H5Zfilter_avail(id) <= 0)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s:%s uses the HDF5 filter %d (%s); gzip, szip, LZF, Zstandard, Blosc "
                           "and LZ4 are supported, and others through HDF5_PLUGIN_PATH",
                           path, name, id, description);
    }
    return LG_OK;
}
