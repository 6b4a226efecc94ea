/* The files of a directory as one input. */
#pragma once

#include "io/segment_list.h"

/* Appends the directory's files for `role`, in numeric order. Files named after metadata, such as
 * plaintexts.txt, are not traces. Subdirectories count only if there is nothing else. */
lg_status lg_directory_add_files(lg_reader_context *reader_context, const char *directory,
                                 const char *name, const char *role, lg_segment_list *segments,
                                 lg_error *error);

/* Orders names as people number them: 2 before 10, and 01 with 1. */
int lg_compare_natural_order(const char *a, const char *b);

bool lg_is_directory(const char *path);
