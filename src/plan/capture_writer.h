/* A simulated capture on its way to NPY files or one HDF5 file. */
#pragma once

#include "io/hdf5_writer.h"
#include "plan/simulator.h"
#include "util/write_policy.h"

typedef struct lg_capture_writer {
    const char *path;
    lg_write_policy *policy;      /* owns the outputs */
    lg_output *truth_file;        /* the HDF5 file, or the JSON file beside the arrays */
    size_t width[LG_FIELD_COUNT]; /* 0 for a field that is not written */
    lg_type type[LG_FIELD_COUNT];
    void *block[LG_FIELD_COUNT];
    lg_hdf5_writer *hdf5;
    lg_output *npy[LG_FIELD_COUNT];
} lg_capture_writer;

/* `recording` is zeroed except for its path and policy. */
lg_status lg_capture_writer_open(lg_capture_writer *writer, const lg_simulator *simulator,
                                 size_t block_rows, lg_error *error);
void lg_capture_writer_destroy(lg_capture_writer *writer);
LG_DEFINE_SCOPED(lg_capture_writer)

/* Writes what the caller has put in `block`. */
lg_status lg_capture_writer_write_rows(lg_capture_writer *writer, lg_span rows, lg_error *error);

/* Adds `truth`, a JSON text, and commits the files. */
lg_status lg_capture_writer_commit(lg_capture_writer *writer, const char *truth, lg_error *error);
