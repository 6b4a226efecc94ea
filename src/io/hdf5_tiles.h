/* Reading an uncompressed HDF5 matrix straight from its chunks. */
#pragma once

#include "io/file.h"
#include "io/hdf5_common.h"

/* `index` is LG_NO_CHUNKS for any other dataset. */
lg_chunks lg_hdf5_get_chunks(hid_t dataset, lg_byte_source *byte_source);

/* Leaves `found` false where the library must do it. */
lg_status lg_chunks_read(const lg_entry *entry, lg_span rows, lg_span columns,
                         lg_view_buffer *view_buffer, lg_matrix *view, bool *is_read,
                         lg_error *error);
