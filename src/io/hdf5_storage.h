/* Checks that a dataset's values exist. libhdf5 returns the fill value for those that do not. */
#pragma once

#include "io/file.h"
#include "io/hdf5_common.h"

/* Verifies the sources of a virtual dataset and the files of external storage, and registers them
 * as inputs. Sets `entry->has_relative_storage`. */
lg_status lg_hdf5_check_sources(lg_entry *entry, hid_t dataset, lg_error *error);

/* The first of `rows` whose chunk at column 0 was never written, or else their end. */
size_t lg_hdf5_find_unwritten_row(hid_t dataset, lg_span rows);

/* The rows before the unwritten chunks at the end. `*chunk_rows` is 0 if it is not chunked. */
size_t lg_hdf5_count_written_rows(hid_t dataset, size_t row_count, size_t *chunk_rows);
