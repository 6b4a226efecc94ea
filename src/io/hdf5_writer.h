/* Writing an HDF5 file block by block, so that it is either whole or not there. */
#pragma once

#include "util/matrix.h"
#include "util/output_file.h"

typedef struct lg_hdf5_writer lg_hdf5_writer;

/* Borrows `output`, which the caller commits after lg_hdf5_writer_commit. */
lg_status lg_hdf5_writer_create(lg_output *output, lg_hdf5_writer **writer, lg_error *error);

/* Removes the draft unless it was committed. */
void lg_hdf5_writer_destroy(lg_hdf5_writer *writer);
LG_DEFINE_SCOPED(lg_hdf5_writer)

/* Adds a contiguous dataset such as "metadata/key". With `columns` 0 it has one dimension. */
lg_status lg_hdf5_writer_add(lg_hdf5_writer *writer, const char *name, lg_type type, size_t rows,
                             size_t columns, lg_error *error);

/* Writes packed rows of the dataset's type. */
lg_status lg_hdf5_writer_write(lg_hdf5_writer *writer, const char *name, lg_span rows,
                               const void *values, lg_error *error);

/* Sets a text attribute of the file. */
lg_status lg_hdf5_writer_set_attribute(lg_hdf5_writer *writer, const char *name, const char *text,
                                       lg_error *error);

lg_status lg_hdf5_writer_commit(lg_hdf5_writer *writer, lg_error *error);
