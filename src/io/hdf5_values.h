/* Reading the values of an HDF5 entry through the library. */
#pragma once

#include "io/file.h"
#include "io/hdf5_common.h"

/* `*id` belongs to `file`, until lg_hdf5_close_handles. */
lg_status lg_hdf5_open_handle(lg_file *file, hid_t *id, lg_error *error);
void lg_hdf5_close_handles(lg_file *file);

/* The reader's `decode`: loads the filters, checks that the values exist, and converts text. */
lg_status lg_hdf5_prepare_entry(lg_entry *entry, const char *role, lg_error *error);

lg_status lg_hdf5_read_values(const lg_entry *entry, lg_span rows, lg_span columns,
                              lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error);
