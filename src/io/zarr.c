/* Zarr's metadata, by the specifications of formats 2 and 3. Each array of a group is an entry. */
#include "io/zarr.h"

#include <dirent.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "io/file.h"
#include "io/npy.h"
#include "util/path.h"
#include "util/write_policy.h"

enum { MAX_DEPTH = 32, MAX_CHUNKS_PER_SHARD = 1 << 24 };
static const char *const METADATA_NAMES[] = {"zarr.json", ".zarray", ".zgroup"};
static const char INVALID_METADATA[] = "has invalid Zarr metadata";
static const char UNSUPPORTED_CODEC[] =
    "uses a Zarr codec other than blosc, zstd, gzip, zlib, lz4, crc32c, transpose and sharding";

char *lg_zarr_find_metadata(const char *directory) {
    for (size_t i = 0; i < LG_COUNT(METADATA_NAMES); i++) {
        LG_OWNED char *path = lg_format_string("%s/%s", directory, METADATA_NAMES[i]);
        struct stat file;
        if (path && stat(path, &file) == 0 && S_ISREG(file.st_mode))
            return LG_TAKE(path);
    }
    return NULL;
}

static const char *get_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool has_text(const json_t *object, const char *key, const char *text) {
    return strcmp(get_text(object, key), text) == 0;
}

static const json_t *get_configuration(const json_t *object, const char *key) {
    return json_object_get(json_object_get(object, key), "configuration");
}

static bool parse_shape(const json_t *list, size_t rank, json_int_t min_length, size_t *shape) {
    for (size_t axis = 0; axis < LG_MAX_CHUNK_RANK; axis++) {
        json_int_t length = axis < rank ? json_integer_value(json_array_get(list, axis)) : 1;
        if (length < min_length)
            return false;
        shape[axis] = (size_t)length;
    }
    return json_is_array(list) && json_array_size(list) == rank;
}

static bool parse_compressor(const char *name, lg_zarr_storage *storage) {
    static const char *const NAMES[] = {"", "zlib", "gzip", "zstd", "blosc", "lz4"};
    name += strncmp(name, "numcodecs.", 10) == 0 ? 10 : 0;
    for (lg_codec codec = LG_CODEC_ZLIB; codec < LG_COUNT(NAMES); codec++)
        if (strcmp(name, NAMES[codec]) == 0 && !storage->codec && !storage->has_checksum) {
            storage->codec = codec;
            return true;
        }
    return false;
}

static const char *parse_format_2(const json_t *metadata, lg_chunked_array *array) {
    lg_zarr_storage *storage = array->format_state;
    const json_t *compressor = json_object_get(metadata, "compressor");
    if (!lg_npy_parse_number_type(get_text(metadata, "dtype"), &array->type, &array->is_swapped))
        return "does not hold real numbers";
    array->is_column_major = has_text(metadata, "order", "F");
    storage->separator = has_text(metadata, "dimension_separator", "/") ? '/' : '.';
    if (json_array_size(json_object_get(metadata, "filters")) ||
        (json_is_object(compressor) && !parse_compressor(get_text(compressor, "id"), storage)))
        return UNSUPPORTED_CODEC;
    return parse_shape(json_object_get(metadata, "chunks"), storage->rank, 1, array->chunk_shape)
               ? NULL
               : INVALID_METADATA;
}

static const char *parse_codecs(const json_t *codecs, lg_chunked_array *array);

static const char *parse_sharding(const json_t *settings, lg_chunked_array *array) {
    lg_zarr_storage *storage = array->format_state;
    const json_t *index_codecs = json_object_get(settings, "index_codecs");
    size_t inner_shape[LG_MAX_CHUNK_RANK];
    double chunk_count = 1;
    if (!parse_shape(json_object_get(settings, "chunk_shape"), storage->rank, 1, inner_shape))
        return INVALID_METADATA;
    for (size_t axis = 0; axis < LG_MAX_CHUNK_RANK; axis++) {
        if (array->chunk_shape[axis] % inner_shape[axis])
            return INVALID_METADATA;
        storage->chunks_per_shard[axis] = array->chunk_shape[axis] / inner_shape[axis];
        chunk_count *= (double)storage->chunks_per_shard[axis];
        array->chunk_shape[axis] = inner_shape[axis];
    }
    storage->is_sharded = true;
    storage->is_index_first = has_text(settings, "index_location", "start");
    storage->index_has_checksum = has_text(json_array_get(index_codecs, 1), "name", "crc32c");
    if (json_array_size(index_codecs) != 1U + storage->index_has_checksum ||
        has_text(json_object_get(json_array_get(index_codecs, 0), "configuration"), "endian",
                 "big"))
        return UNSUPPORTED_CODEC;
    return chunk_count > MAX_CHUNKS_PER_SHARD
               ? "has shards past the limit of 2^24 chunks"
               : parse_codecs(json_object_get(settings, "codecs"), array);
}

/* Only the identity and the reversal of the axes. */
static bool parse_transpose(const json_t *order, size_t rank, bool *is_reversed) {
    size_t identical_count = 0, reversed_count = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        size_t source_axis = (size_t)json_integer_value(json_array_get(order, axis));
        identical_count += source_axis == axis;
        reversed_count += source_axis == rank - 1 - axis;
    }
    *is_reversed ^= identical_count < rank;
    return identical_count == rank || reversed_count == rank;
}

static const char *parse_codecs(const json_t *codecs, lg_chunked_array *array) {
    lg_zarr_storage *storage = array->format_state;
    for (size_t i = 0; i < json_array_size(codecs); i++) {
        const char *name = get_text(json_array_get(codecs, i), "name");
        const json_t *settings = json_object_get(json_array_get(codecs, i), "configuration");
        bool is_supported = true;
        if (strcmp(name, "sharding_indexed") == 0 && json_array_size(codecs) == 1 &&
            !storage->is_sharded)
            return parse_sharding(settings, array);
        if (strcmp(name, "bytes") == 0)
            array->is_swapped =
                has_text(settings, "endian", BYTE_ORDER == BIG_ENDIAN ? "little" : "big");
        else if (strcmp(name, "transpose") == 0)
            is_supported = parse_transpose(json_object_get(settings, "order"), storage->rank,
                                           &array->is_column_major);
        else if (strcmp(name, "crc32c") == 0 && !storage->has_checksum)
            storage->has_checksum = true;
        else
            is_supported = parse_compressor(name, storage);
        if (!is_supported)
            return UNSUPPORTED_CODEC;
    }
    return json_array_size(codecs) ? NULL : INVALID_METADATA;
}

static const char *parse_format_3(const json_t *metadata, lg_chunked_array *array) {
    lg_zarr_storage *storage = array->format_state;
    const char *type_name =
        has_text(metadata, "data_type", "bool") ? "uint8" : get_text(metadata, "data_type");
    while (array->type < LG_F64 && strcmp(lg_get_type_name(array->type), type_name) != 0)
        array->type++;
    if (strcmp(lg_get_type_name(array->type), type_name) != 0)
        return "does not hold real numbers";
    storage->has_key_prefix =
        !has_text(json_object_get(metadata, "chunk_key_encoding"), "name", "v2");
    const char *separator =
        get_text(get_configuration(metadata, "chunk_key_encoding"), "separator");
    storage->separator = (*separator ? *separator == '/' : storage->has_key_prefix) ? '/' : '.';
    if (!has_text(json_object_get(metadata, "chunk_grid"), "name", "regular") ||
        json_array_size(json_object_get(metadata, "storage_transformers")) ||
        !parse_shape(json_object_get(get_configuration(metadata, "chunk_grid"), "chunk_shape"),
                     storage->rank, 1, array->chunk_shape))
        return "has an irregular chunk grid or a storage transformer";
    return parse_codecs(json_object_get(metadata, "codecs"), array);
}

static void parse_fill_value(const json_t *value, lg_chunked_array *array) {
    lg_zarr_storage *storage = array->format_state;
    size_t size = lg_get_type_size(array->type);
    const char *text = json_string_value(value);
    double real = text ? strtod(text, NULL) : json_number_value(value) + json_is_true(value);
    float single = (float)real;
    uint64_t bits = (uint64_t)json_integer_value(value) + json_is_true(value);
    if (array->type >= LG_F32)
        memcpy(&bits, array->type == LG_F32 ? (void *)&single : &real, size);
    bits = array->is_swapped ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
    memcpy(storage->fill_value, &bits, size);
    storage->is_fill_invalid = !value || json_is_null(value) || (text && *text == '0') ||
                               (array->type == LG_F16 && real != 0);
}

static lg_status add_array(lg_file *file, const char *directory, const char *name,
                           const json_t *metadata, lg_error *error) {
    lg_entry entry = {.is_encoded = true};
    LG_SCOPED(lg_chunked_array) array = NULL;
    LG_TRY(LG_NEW(array, 1, error));
    lg_zarr_storage *storage = lg_alloc(sizeof *storage + strlen(directory) + 1, 1, error);
    *array = (lg_chunked_array){file->reader_context, .decode_chunk = lg_zarr_decode_chunk,
                                .format_state = storage};
    if (!storage)
        return LG_NO_MEMORY;
    const json_t *shape = json_object_get(metadata, "shape");
    *storage = (lg_zarr_storage){json_array_size(shape), .chunks_per_shard = {1, 1, 1}};
    memcpy(storage->directory, directory, strlen(directory));
    entry.error_message = storage->rank > LG_MAX_CHUNK_RANK ? "has more than three dimensions"
                          : !parse_shape(shape, storage->rank, 0, array->shape) ? INVALID_METADATA
                          : json_object_get(metadata, "dtype") ? parse_format_2(metadata, array)
                                                               : parse_format_3(metadata, array);
    if (!entry.error_message && lg_chunked_array_get_chunk_size(array) > LG_MAX_CHUNK_SIZE)
        entry.error_message = "has chunks past the limit of 1 GB";
    array->is_swapped &= lg_get_type_size(array->type) > 1;
    parse_fill_value(json_object_get(metadata, "fill_value"), array);
    lg_entry_set_shape(&entry, array->type, array->shape, lg_min(storage->rank, LG_MAX_CHUNK_RANK),
                       false);
    LG_TRY(lg_file_add_entry(file, name, entry, error));
    file->entries[file->count - 1].chunked_array = LG_TAKE(array);
    return LG_OK;
}

static lg_status read_metadata(lg_byte_source *source, json_t **metadata, lg_error *error) {
    LG_OWNED char *text = NULL;
    if (source->size <= LG_MAX_HEADER_LENGTH) {
        LG_TRY(LG_NEW(text, source->size + 1, error));
        LG_TRY(lg_byte_source_copy(source, 0, source->size, text, error));
    }
    /* Python writes NaN in attributes, which is not JSON. */
    for (char *nan = text; nan && (nan = strstr(nan, " NaN"));)
        memcpy(nan, "null", 4); // NOLINT(bugprone-not-null-terminated-result)
    *metadata = text ? json_loads(text, 0, NULL) : NULL;
    if (!json_is_object(*metadata))
        return lg_fail(error, LG_BAD_INPUT, "%s is not a JSON object of at most 16 MB",
                       source->name);
    return LG_OK;
}

static lg_status add_node(lg_file *file, lg_byte_source *metadata_source, const char *name,
                          int depth, lg_error *error);

/* Links to groups are not followed, since they could form a cycle. */
static lg_status add_child(lg_file *file, const char *directory, const char *group,
                           const char *child, int depth, lg_error *error) {
    LG_OWNED char *path = NULL, *name = NULL;
    LG_TRY(LG_PRINT(path, error, "%s/%s", directory, child));
    LG_TRY(LG_PRINT(name, error, "%s%s%s", group, *group ? "/" : "", child));
    LG_OWNED char *metadata_path = *child == '.' ? NULL : lg_zarr_find_metadata(path);
    struct stat link;
    if (!metadata_path || lstat(path, &link) != 0)
        return LG_OK;
    lg_byte_source *source = NULL;
    LG_TRY(lg_byte_source_open(file->reader_context, metadata_path, &source, error));
    return add_node(file, source, name, S_ISLNK(link.st_mode) ? MAX_DEPTH : depth + 1, error);
}

static lg_status add_node(lg_file *file, lg_byte_source *metadata_source, const char *name,
                          int depth, lg_error *error) {
    json_auto_t *metadata = NULL;
    LG_TRY(read_metadata(metadata_source, &metadata, error));
    LG_OWNED char *directory = lg_get_parent_path(metadata_source->name);
    if (!directory)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_TRY(lg_register_input(file->reader_context->context, directory, error));
    if (json_object_get(metadata, "shape"))
        return add_array(file, directory, name, metadata, error);
    if (depth >= MAX_DEPTH)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is a link to a group, or is nested past the limit of %d levels",
                       directory, MAX_DEPTH);
    struct dirent **children = NULL;
    int count = metadata_source->is_spool ? 0 : scandir(directory, &children, NULL, versionsort);
    lg_status status =
        count < 0 ? lg_fail(error, LG_FILE_ERROR, "%s: cannot read: %m", directory) : LG_OK;
    for (int i = 0; i < count; i++) {
        if (status == LG_OK)
            status = add_child(file, directory, name, children[i]->d_name, depth, error);
        free(children[i]);
    }
    free((void *)children);
    return status;
}

static lg_status open_zarr(lg_file *file, lg_error *error) {
    LG_OWNED char *directory = lg_get_parent_path(file->name);
    lg_byte_source *name_owner = NULL;
    LG_TRY(lg_byte_source_create(file->reader_context, directory ? directory : "", &name_owner,
                                 error));
    file->name = name_owner->name;
    return add_node(file, file->byte_source, "", 0, error);
}

/* Zarr omits chunks that hold only the fill value. In labels that is normal; whole traces of it
 * were never recorded. */
static lg_status count_written_rows(lg_entry *entry, const char *role, lg_error *error) {
    const lg_chunked_array *array = entry->chunked_array;
    size_t band_rows = array->chunk_shape[0], row = 0;
    if (!lg_role_equals(role, "traces"))
        return LG_OK;
    for (; row < array->shape[0] && lg_zarr_has_band(array, row / band_rows); row += band_rows)
        LG_TRY(lg_reader_report_progress(array->reader_context, row, array->shape[0], error));
    return row < array->shape[0] ? lg_entry_set_written_rows(entry, row, band_rows, error) : LG_OK;
}

static bool recognise_format(const lg_file *file, const char *head) {
    (void)head;
    for (size_t i = 0; i < LG_COUNT(METADATA_NAMES); i++)
        if (strcmp(lg_get_file_name(file->name), METADATA_NAMES[i]) == 0)
            return true;
    return false;
}

const lg_reader lg_zarr_reader = {"Zarr", recognise_format, open_zarr, count_written_rows};
