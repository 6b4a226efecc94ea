/* Serialization in either direction, so that one function both saves and loads a state. */
#pragma once

#include <stdio.h>

#include "util/base.h"

typedef struct {
    FILE *sink; /* NULL when loading */
    const unsigned char *next;
    size_t remaining_bytes;
} lg_archive;

static inline bool lg_archive_is_loading(const lg_archive *archive) {
    return !archive->sink;
}

/* Writes `bytes`, or fills them. */
lg_status lg_archive_transfer_bytes(lg_archive *archive, void *bytes, size_t size, lg_error *error);
/* The same for one count. Loading rejects a value above `max_count`. */
lg_status lg_archive_transfer_count(lg_archive *archive, uint64_t *count, uint64_t max_count,
                                    lg_error *error);
