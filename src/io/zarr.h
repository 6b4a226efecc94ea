/* Zarr stores of formats 2 and 3 in a directory. */
#pragma once

#include "io/chunked_array.h"
#include "io/codecs.h"

/* How the chunks of one array are stored: the `format_state` of its lg_chunked_array. */
typedef struct {
    size_t rank;
    lg_codec codec;
    bool has_checksum;   /* a CRC-32C follows each chunk */
    bool has_key_prefix; /* "c/0/1" as opposed to "0.1" */
    char separator;
    char fill_value[8];
    bool is_fill_invalid; /* a missing chunk is an error */
    bool is_sharded, is_index_first, index_has_checksum;
    size_t chunks_per_shard[LG_MAX_CHUNK_RANK];
    char directory[];
} lg_zarr_storage;

/* The path of the metadata file if `directory` is a Zarr group or array, else NULL. Release it. */
char *lg_zarr_find_metadata(const char *directory);

lg_status lg_zarr_decode_chunk(lg_chunked_array *array, const size_t index[LG_MAX_CHUNK_RANK],
                               void *out, lg_error *error);

/* Whether any chunk of the band is stored. */
bool lg_zarr_has_band(const lg_chunked_array *array, size_t band_index);
