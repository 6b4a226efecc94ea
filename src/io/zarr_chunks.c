/* Finds, verifies and decompresses the chunks of a Zarr array. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "io/zarr.h"
#include "util/write_policy.h"

enum { CHECKSUM_SIZE = 4, INDEX_ENTRY_SIZE = 16, MAX_PROBED_CHUNKS = 4096 };

static bool has_valid_crc32c(const uint8_t *bytes, size_t size) {
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0x82F63B78;
    }
    for (size_t i = 0; i + CHECKSUM_SIZE < size; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xFF];
    return size >= CHECKSUM_SIZE &&
           ~crc == lg_read_little_endian(bytes + size - CHECKSUM_SIZE, CHECKSUM_SIZE);
}

static char *format_chunk_path(const lg_zarr_storage *storage, const size_t *index) {
    char key[80] = "c";
    size_t length = storage->has_key_prefix;
    for (size_t axis = 0; axis < lg_max(storage->rank, !storage->has_key_prefix); axis++)
        length += (size_t)sprintf(key + length, "%.*s%zu", length > 0, &storage->separator,
                                  index[axis] / storage->chunks_per_shard[axis]);
    return lg_format_string("%s/%s", storage->directory, key);
}

/* Narrows `range` from the shard to the chunk; its count is 0 if the chunk is not stored. Only the
 * shard's first chunk verifies the whole index. */
static bool locate_in_shard(const lg_zarr_storage *storage, int descriptor, const size_t *index,
                            lg_span *range) {
    size_t slot = 0, index_size = INDEX_ENTRY_SIZE, file_size = range->count;
    for (size_t axis = 0; axis < LG_MAX_CHUNK_RANK; axis++) {
        slot =
            slot * storage->chunks_per_shard[axis] + index[axis] % storage->chunks_per_shard[axis];
        index_size *= storage->chunks_per_shard[axis];
    }
    index_size += storage->index_has_checksum ? CHECKSUM_SIZE : 0;
    if (index_size > file_size)
        return false;
    bool verifies = slot == 0 && storage->index_has_checksum;
    size_t size = verifies ? index_size : INDEX_ENTRY_SIZE;
    size_t offset =
        (storage->is_index_first ? 0 : file_size - index_size) + slot * INDEX_ENTRY_SIZE;
    LG_OWNED uint8_t *entry = lg_alloc_scratch(size, 1, NULL);
    if (!entry || lg_read_at_offset(descriptor, offset, size, entry) != 0 ||
        (verifies && !has_valid_crc32c(entry, size)))
        return false;
    *range = (lg_span){lg_read_little_endian(entry, 8), lg_read_little_endian(entry + 8, 8)};
    if (range->first == UINT64_MAX && range->count == UINT64_MAX)
        *range = (lg_span){0};
    return range->first <= file_size && range->count <= file_size - range->first;
}

static lg_status report_damaged_chunk(const char *path, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "%s is cut short or damaged", path);
}

/* `*descriptor` stays -1 or `range->count` 0 if the chunk is not stored. */
static lg_status open_chunk(const lg_zarr_storage *storage, const char *path, const size_t *index,
                            int *descriptor, lg_span *range, lg_error *error) {
    struct stat file;
    *range = (lg_span){0};
    if ((*descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
        return errno == ENOENT ? LG_OK : lg_report_read_error(path, errno, error);
    if (fstat(*descriptor, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0)
        return report_damaged_chunk(path, error);
    range->count = (size_t)file.st_size;
    return !storage->is_sharded || locate_in_shard(storage, *descriptor, index, range)
               ? LG_OK
               : report_damaged_chunk(path, error);
}

bool lg_zarr_has_band(const lg_chunked_array *array, size_t band_index) {
    size_t inner_count = lg_ceil_div(array->shape[2], array->chunk_shape[2]);
    size_t count = lg_ceil_div(array->shape[1], array->chunk_shape[1]) * inner_count;
    for (size_t i = 0; i < lg_min(count, MAX_PROBED_CHUNKS); i++) {
        size_t index[] = {band_index, i / inner_count, i % inner_count};
        LG_OWNED char *path = format_chunk_path(array->format_state, index);
        LG_DESCRIPTOR descriptor = -1;
        lg_span range;
        if (!path || open_chunk(array->format_state, path, index, &descriptor, &range, NULL) ||
            range.count)
            return true;
    }
    return false;
}

lg_status lg_zarr_decode_chunk(lg_chunked_array *array, const size_t index[LG_MAX_CHUNK_RANK],
                               void *out, lg_error *error) {
    const lg_zarr_storage *storage = array->format_state;
    size_t size = lg_chunked_array_get_chunk_size(array),
           value_size = lg_get_type_size(array->type);
    LG_OWNED char *path = format_chunk_path(storage, index);
    if (!path)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_DESCRIPTOR descriptor = -1;
    lg_span range;
    LG_TRY(open_chunk(storage, path, index, &descriptor, &range, error));
    if (!range.count && storage->is_fill_invalid)
        return lg_fail(error, LG_BAD_INPUT, "%s is missing, and the array has no fill value", path);
    for (size_t offset = 0; !range.count && offset < size; offset += value_size)
        memcpy((char *)out + offset, storage->fill_value, value_size);
    if (!range.count)
        return LG_OK;
    LG_TRY(lg_register_input(array->reader_context->context, path, error));
    if (range.count > 2 * size + (1 << 16))
        return report_damaged_chunk(path, error);
    LG_OWNED uint8_t *stored = NULL;
    LG_TRY(LG_NEW_SCRATCH(stored, range.count, error));
    int cause = lg_read_at_offset(descriptor, range.first, range.count, stored);
    if (cause)
        return lg_report_read_error(path, cause, error);
    size_t header_size = storage->codec == LG_CODEC_LZ4 ? 4 : 0; /* the decompressed size */
    size_t overhead = header_size + (storage->has_checksum ? CHECKSUM_SIZE : 0);
    if (range.count <= overhead ||
        (storage->has_checksum && !has_valid_crc32c(stored, range.count)) ||
        lg_decompress_block(storage->codec, stored + header_size, range.count - overhead, out,
                            size) != size)
        return report_damaged_chunk(path, error);
    return LG_OK;
}
