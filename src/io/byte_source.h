/* Bytes that can be viewed in any order: a file, or a spool. A spool lies in memory while it is
 * small and in a nameless temporary file after that. A stream is a spool that fills on demand. */
#pragma once

#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "io/reader_context.h"
#include "io/view_buffer.h"
#include "util/descriptor.h"

/* A source of bytes in order. `pull` gives none at the end. */
typedef struct {
    lg_status (*pull)(lg_byte_source *byte_source, void *out, size_t limit, size_t *byte_count,
                      lg_error *error);
    void (*close)(
        lg_byte_source *byte_source); /* a pull after this starts over; NULL if it cannot */
    void *owner;
    uint64_t number;
    void *handle;
} lg_byte_stream;

struct lg_byte_source {
    lg_reader_context *reader_context;
    lg_byte_source *next;
    char *name;    /* the path of a file */
    uint64_t size; /* LG_UNKNOWN for a pipe that has not ended */
    bool is_spool, on_disk;
    bool is_shared;  /* a library reads it too, so nothing may be dropped */
    int spool, pipe; /* descriptors, or -1 */
    uint64_t filled, discarded;
    lg_byte_stream stream;
    char sha256[65]; /* hexadecimal; empty until it is computed */
};

/* Byte sources belong to `reader_context`. The path "-" is standard input. */
lg_status lg_byte_source_open(lg_reader_context *reader_context, const char *path,
                              lg_byte_source **byte_source, lg_error *error);
lg_status lg_byte_source_create(lg_reader_context *reader_context, const char *name,
                                lg_byte_source **byte_source, lg_error *error);
lg_byte_source *lg_byte_source_destroy(lg_byte_source *byte_source); /* returns the next */

/* Zeroed memory, to be released with munmap. Above a quarter of the memory limit it lies in a
 * temporary file. `context` may be NULL. */
lg_status lg_map_work_memory(const lg_context *context, const char *purpose, size_t size,
                             void **memory, lg_error *error);

/* The spool that decoders share. */
lg_status lg_get_decoded_spool(lg_reader_context *reader_context, lg_byte_source **byte_source,
                               lg_error *error);
lg_status lg_byte_source_append(lg_byte_source *byte_source, const void *bytes, size_t count,
                                lg_error *error);

/* Sets `available` to how many of the first `end` bytes exist. */
lg_status lg_byte_source_fill(lg_byte_source *byte_source, uint64_t end, uint64_t *available,
                              lg_error *error);

/* Both fail, naming the offset, when the bytes are not all there. */
lg_status lg_byte_source_copy(lg_byte_source *byte_source, uint64_t offset, size_t count, void *out,
                              lg_error *error);
lg_status lg_byte_source_get_view(lg_byte_source *byte_source, uint64_t offset, size_t count,
                                  lg_view_buffer *view_buffer, const char **bytes, lg_error *error);

/* A new descriptor of all the bytes, for the caller to close. */
lg_status lg_byte_source_open_descriptor(lg_byte_source *byte_source, int *descriptor,
                                         lg_error *error);

/* Frees a stream's bytes before `offset`, which no view may still use. */
void lg_byte_source_discard_prefix(lg_byte_source *byte_source, uint64_t offset);

/* Frees all that a stream holds, if it can start over. */
void lg_byte_source_close_handles(lg_byte_source *byte_source);

/* Frees a spool that will not be read again. */
void lg_byte_source_release_spool(lg_byte_source *byte_source);

/* A path to all the bytes, for a library that opens files itself. Release it. */
lg_status lg_byte_source_get_path(lg_byte_source *byte_source, char **path, lg_error *error);

/* An unsigned little-endian number of up to 8 bytes. */
static inline uint64_t lg_read_little_endian(const void *bytes, size_t count) {
    uint64_t value = 0;
    memcpy(&value, bytes, count);
    return le64toh(value);
}
