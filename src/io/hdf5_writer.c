#include "io/hdf5_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "io/hdf5_common.h"
#include "util/output_file.h"

struct lg_hdf5_writer {
    lg_output *output;
    hid_t file;
    uint64_t reserved_bytes;
};

enum { OBJECT_OVERHEAD_BYTES = 8192 };

/* libhdf5 cannot close a file after a failed write, and then crashes at exit. So the space is
 * reserved before the library needs it. */
static lg_status reserve_space(lg_hdf5_writer *writer, uint64_t byte_count, lg_error *error) {
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    writer->reserved_bytes += byte_count + OBJECT_OVERHEAD_BYTES;
    int cause = writer->reserved_bytes > limit.rlim_cur ? EFBIG : 0;
    if (!cause && fallocate(fileno(writer->output->stream), FALLOC_FL_KEEP_SIZE, 0,
                            (off_t)writer->reserved_bytes) != 0)
        cause = errno;
    if (cause == EFBIG || cause == ENOSPC || cause == EDQUOT)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot write %llu bytes: %s",
                       writer->output->path, (unsigned long long)writer->reserved_bytes,
                       strerror(cause));
    return LG_OK;
}

static lg_status check_hdf5_status(const lg_hdf5_writer *writer, hid_t hdf5_status,
                                   const char *object_name, lg_error *error) {
    if (hdf5_status < 0)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot write %s; is the disk full?",
                       writer->output->path, object_name);
    return LG_OK;
}

lg_status lg_hdf5_writer_create(lg_output *output, lg_hdf5_writer **writer, lg_error *error) {
    LG_HDF5_QUIET;
    LG_SCOPED(lg_hdf5_writer) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->output = output;
    LG_TRY(reserve_space(created, 0, error));
    created->file = H5Fcreate(created->output->draft_path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    LG_TRY(check_hdf5_status(created, created->file, "the file", error));
    *writer = LG_TAKE(created);
    return LG_OK;
}

void lg_hdf5_writer_destroy(lg_hdf5_writer *writer) {
    if (!writer)
        return;
    LG_HDF5_QUIET;
    lg_hdf5_close_id(&writer->file);

    lg_release(writer);
}

lg_status lg_hdf5_writer_add(lg_hdf5_writer *writer, const char *name, lg_type type, size_t rows,
                             size_t columns, lg_error *error) {
    LG_HDF5_QUIET;
    LG_TRY(reserve_space(
        writer, rows * lg_max(1, columns) * lg_max(lg_get_type_size(type), type == LG_F16 ? 4 : 1),
        error));
    LG_HID space = H5Screate_simple(columns ? 2 : 1, (hsize_t[]){rows, columns}, NULL);
    LG_HID link_properties = H5Pcreate(H5P_LINK_CREATE);
    LG_HID creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(link_properties, 1);
    H5Pset_obj_track_times(creation, false); /* the same seed gives the same file */
    LG_HID dataset = H5Dcreate2(writer->file, name, lg_hdf5_get_native_type(type), space,
                                link_properties, creation, H5P_DEFAULT);
    return check_hdf5_status(writer, dataset, name, error);
}

lg_status lg_hdf5_writer_write(lg_hdf5_writer *writer, const char *name, lg_span rows,
                               const void *values, lg_error *error) {
    LG_HDF5_QUIET;
    LG_HID dataset = H5Dopen2(writer->file, name, H5P_DEFAULT);
    LG_HID type = H5Dget_type(dataset);
    LG_HID space = H5Dget_space(dataset);
    hsize_t count[2] = {0};
    int rank = H5Sget_simple_extent_dims(space, count, NULL);
    count[0] = rows.count;
    LG_HID block = H5Screate_simple(rank, count, NULL);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){rows.first, 0}, NULL, count, NULL);
    return check_hdf5_status(writer, H5Dwrite(dataset, type, block, space, H5P_DEFAULT, values),
                             name, error);
}

lg_status lg_hdf5_writer_set_attribute(lg_hdf5_writer *writer, const char *name, const char *text,
                                       lg_error *error) {
    LG_HDF5_QUIET;
    LG_TRY(reserve_space(writer, strlen(text), error));
    LG_HID type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    LG_HID space = H5Screate(H5S_SCALAR);
    LG_HID attribute = H5Acreate2(writer->file, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    return check_hdf5_status(writer, H5Awrite(attribute, type, (const void *)&text), name, error);
}

lg_status lg_hdf5_writer_commit(lg_hdf5_writer *writer, lg_error *error) {
    LG_HDF5_QUIET;
    hid_t file = writer->file;
    writer->file = 0;
    return check_hdf5_status(writer, H5Fclose(file), "the file", error);
}
