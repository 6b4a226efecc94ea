/* What reading and writing HDF5 share. */
#pragma once

#define H5Dread_chunk_vers 1
#include <hdf5.h>

#include "util/matrix.h"

/* Held around every call of libhdf5; see hdf5_lock.c. It is recursive. */
void lg_hdf5_lock_library(void);
void lg_hdf5_unlock_library(void);

/* A local identifier of any kind, closed when it goes out of scope. */
#define LG_HID __attribute__((cleanup(lg_hdf5_close_id))) hid_t

static inline void lg_hdf5_close_id(const hid_t *id) {
    if (*id <= 0)
        return;
    lg_hdf5_lock_library();
    H5Idec_ref(*id);
    lg_hdf5_unlock_library();
}

/* Until the scope ends, holds the library lock and keeps HDF5 from printing its errors. */
#define LG_HDF5_QUIET                                                                              \
    __attribute__((cleanup(lg_hdf5_restore_errors), unused)) lg_hdf5_printer printer =             \
        lg_hdf5_silence_errors()

typedef struct {
    H5E_auto2_t print;
    void *user;
} lg_hdf5_printer;

static inline lg_hdf5_printer lg_hdf5_silence_errors(void) {
    lg_hdf5_printer old = {0};
    lg_hdf5_lock_library();
    H5Eget_auto2(H5E_DEFAULT, &old.print, &old.user);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    return old;
}

static inline void lg_hdf5_restore_errors(const lg_hdf5_printer *old) {
    H5Eset_auto2(H5E_DEFAULT, old->print, old->user);
    lg_hdf5_unlock_library();
}

/* Not to be closed. HDF5 1.10 has no float16 of its own, so that gives float32. */
static inline hid_t lg_hdf5_get_native_type(lg_type type) {
    const hid_t types[] = {H5T_NATIVE_INT8,  H5T_NATIVE_UINT8,  H5T_NATIVE_INT16, H5T_NATIVE_UINT16,
                           H5T_NATIVE_INT32, H5T_NATIVE_UINT32, H5T_NATIVE_INT64, H5T_NATIVE_UINT64,
                           H5T_NATIVE_FLOAT, H5T_NATIVE_FLOAT,  H5T_NATIVE_DOUBLE};
    return types[type];
}
