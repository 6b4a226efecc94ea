/* Where the chunks of an uncompressed HDF5 matrix lie, so that all threads can read them.
 *
 * Debian's HDF5 1.10 gives a chunk's address only by walking the whole index, and reads on one
 * thread. So the index is read here, as the HDF5 File Format Specification 3.0 lays it out. What
 * is not understood, or not there, is left to the library. */
#pragma once

#include "io/byte_source.h"

typedef enum { LG_NO_CHUNKS, LG_CHUNK_TREE, LG_FIXED_ARRAY, LG_EXTENSIBLE_ARRAY } lg_chunk_index;

typedef struct {
    int descriptor; /* open during each call */
    uint64_t file_size;
    uint64_t base;        /* addresses count from here */
    size_t rows, columns; /* of a chunk */
    size_t across;        /* chunks side by side, once the dataset has all its columns */
    lg_chunk_index index;
    uint64_t root;
    bool reads_ahead; /* most of what lies around the index will be read too */
} lg_chunks;

/* Sets `index` and `root` from the dataset's object header. */
void lg_chunks_find_index(lg_chunks *chunks, uint64_t header);

/* Fills offsets[down][across] for a block of the grid of chunks. False if one was not found. */
bool lg_chunks_locate(const lg_chunks *chunks, lg_span down, lg_span across, uint64_t *offsets);
