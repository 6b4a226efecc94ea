/* One entry made of many arrays: datasets with numbered names, or NPY arrays in one file. */
#pragma once

#include "io/segment_list.h"

/* Appends `part` to `series`; with `is_row`, all its values are one row. The parts must have the
 * same type and width. */
lg_status lg_series_append(lg_entry *series, lg_entry part, bool is_row, lg_error *error);

/* For each set of vectors whose names differ only in their last number, adds an entry with a row
 * for each, in numeric order, under the name without that number. */
lg_status lg_file_add_numbered_series(lg_file *file, lg_error *error);

/* Runs the reader's `decode` on each part that needs it. */
lg_status lg_series_decode_parts(lg_entry *series, const char *role, lg_error *error);
