/* Atomic file output: a temporary file beside the target, renamed on commit. */
#pragma once

#include <stdio.h>

#include "util/base.h"

typedef struct lg_output {
    FILE *stream;
    char *path;
    char *target_path; /* `path` with its symbolic links resolved */
    char *draft_path;  /* NULL after the commit */
} lg_output;

typedef enum {
    LG_ACCESS_DEFAULT,    /* a new file gets 0666 less the umask; a replaced one keeps its mode */
    LG_ACCESS_PRIVATE,    /* a new file gets 0600; a replaced one keeps its mode */
    LG_ACCESS_RESTRICTED, /* 0600 in both cases */
} lg_file_access;

lg_status lg_output_create(const char *path, lg_file_access file_access, lg_output **output,
                           lg_error *error);

/* lg_output_create with LG_ACCESS_PRIVATE. */
lg_status lg_output_open(const char *path, lg_output **output, lg_error *error);

/* Reports any earlier write that failed. */
lg_status lg_output_flush(lg_output *output, lg_error *error);

/* Flushes and renames the file. With `is_durable` the data reach the disk first, so that a power
 * failure cannot lose both versions. */
lg_status lg_output_commit(lg_output *output, bool is_durable, lg_error *error);

/* Removes the temporary file unless it was committed. */
void lg_output_destroy(lg_output *output);
LG_DEFINE_SCOPED(lg_output)
