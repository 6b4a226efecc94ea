/* ChipWhisperer projects, on disk or zipped. */
#pragma once

#include "io/file.h"

/* Finds a member by its path. `byte_source` is NULL if there is none. */
typedef lg_status lg_member_finder(lg_file *file, const char *path, lg_byte_source **byte_source,
                                   uint64_t *offset, uint64_t *size, lg_error *error);

/* Adds the segments of the .cwp, or the one of the .cfg, at `path`. */
lg_status lg_project_add_segments(lg_file *file, const char *path, lg_member_finder *find,
                                  lg_error *error);
