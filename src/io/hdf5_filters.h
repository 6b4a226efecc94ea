/* The compression filters of h5py and hdf5plugin, for reading. */
#pragma once

#include "io/hdf5_common.h"

/* Registers with libhdf5 the filters that `creation` lists and it lacks. Fails, naming `path`,
 * `name` and the filter, if one is unknown. */
lg_status lg_hdf5_load_filters(hid_t creation, const char *path, const char *name, lg_error *error);
