#include "io/hdf5_storage.h"

#include <limits.h>
#include <unistd.h>

#include "io/hdf5_filters.h"
#include "util/path.h"

/* Beside the file that names it, or else as it stands. NULL if neither exists. Release it. */
static char *find_source_file(hid_t dataset, const char *name, bool *is_beside) {
    char owner[PATH_MAX] = "";
    H5Fget_name(dataset, owner, sizeof owner);
    LG_OWNED char *directory = lg_get_parent_path(owner);
    LG_OWNED char *path = strcmp(name, ".") == 0 ? lg_format_string("%s", owner)
                          : *name == '/' && access(name, F_OK) == 0
                              ? lg_format_string("%s", name)
                              : lg_format_string("%s/%s", directory ? directory : ".",
                                                 *name == '/' ? lg_get_file_name(name) : name);
    *is_beside = path && access(path, F_OK) == 0;
    return *is_beside                ? LG_TAKE(path)
           : access(name, F_OK) == 0 ? lg_format_string("%s", name)
                                     : NULL;
}

static lg_status open_source_file(const lg_entry *entry, hid_t dataset, const char *name,
                                  bool *is_beside, lg_byte_source **source, lg_error *error) {
    LG_OWNED char *path = find_source_file(dataset, name, is_beside);
    if (!path)
        return lg_fail(error, LG_BAD_INPUT, "%s:%s takes its values from %s, which does not exist",
                       entry->file->name, entry->name, name);
    return lg_byte_source_open(entry->file->reader_context, path, source, error);
}

static bool covers_selection(hid_t source, hid_t selection, hid_t destination) {
    hsize_t lengths[H5S_MAX_RANK], start[H5S_MAX_RANK], end[H5S_MAX_RANK];
    LG_HID space = H5Dget_space(source);
    int rank = H5Sget_simple_extent_dims(space, lengths, NULL);
    if (H5Sget_select_type(selection) == H5S_SEL_ALL)
        return H5Sget_simple_extent_npoints(space) >= H5Sget_select_npoints(destination);
    bool is_bounded = H5Sget_select_bounds(selection, start, end) >= 0;
    for (int axis = 0; is_bounded && axis < rank; axis++)
        if (end[axis] != H5S_UNLIMITED && end[axis] >= lengths[axis])
            return false;
    return rank >= 0;
}

/* libhdf5 sizes a mapping with a name pattern or an unlimited selection by the sources it finds. */
static lg_status check_virtual_sources(lg_entry *entry, hid_t dataset, hid_t creation,
                                       lg_error *error) {
    size_t count = 0;
    LG_HID space = H5Dget_space(dataset);
    double unmapped_count = (double)H5Sget_simple_extent_npoints(space);
    H5Pget_virtual_count(creation, &count);
    for (size_t i = 0; i < count; i++) {
        char file_name[PATH_MAX] = "", dataset_name[PATH_MAX] = "";
        H5Pget_virtual_filename(creation, i, file_name, sizeof file_name - 1);
        H5Pget_virtual_dsetname(creation, i, dataset_name, sizeof dataset_name - 1);
        LG_HID destination = H5Pget_virtual_vspace(creation, i);
        LG_HID selection = H5Pget_virtual_srcspace(creation, i);
        hssize_t mapped_count = H5Sget_select_npoints(destination);
        unmapped_count -= mapped_count < 0 ? unmapped_count : (double)mapped_count;
        if (strchr(file_name, '%') || strchr(dataset_name, '%'))
            continue;
        lg_byte_source *source = NULL;
        LG_TRY(lg_reader_report_progress(entry->file->reader_context, i, count, error));
        LG_TRY(open_source_file(entry, dataset, file_name, &(bool){0}, &source, error));
        LG_HID file = H5Fopen(source->name, H5F_ACC_RDONLY, H5P_DEFAULT);
        LG_HID values = H5Dopen2(file, dataset_name, H5P_DEFAULT);
        if (values < 0 || !covers_selection(values, selection, destination))
            return lg_fail(error, LG_BAD_INPUT, "%s:%s takes its values from %s:%s, which %s",
                           entry->file->name, entry->name, source->name, dataset_name,
                           values < 0 ? "cannot be opened" : "is too short");
        LG_HID source_creation = H5Dget_create_plist(values);
        LG_TRY(lg_hdf5_load_filters(source_creation, source->name, dataset_name, error));
    }
    if (unmapped_count > 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s:%s is virtual, and %.0f of its values have no source", entry->file->name,
                       entry->name, unmapped_count);
    return LG_OK;
}

static lg_status check_external_files(lg_entry *entry, hid_t dataset, hid_t creation,
                                      lg_error *error) {
    LG_HID space = H5Dget_space(dataset);
    LG_HID type = H5Dget_type(dataset);
    size_t remaining = (size_t)H5Sget_simple_extent_npoints(space) * H5Tget_size(type);
    for (int i = 0; i < H5Pget_external_count(creation) && remaining; i++) {
        char name[PATH_MAX] = "";
        off_t offset = 0;
        hsize_t size = 0;
        lg_byte_source *source = NULL;
        H5Pget_external(creation, (unsigned)i, sizeof name - 1, name, &offset, &size);
        LG_TRY(
            open_source_file(entry, dataset, name, &entry->has_relative_storage, &source, error));
        size = lg_min(size, remaining);
        if (source->is_spool || (uint64_t)offset + size > source->size)
            return lg_fail(error, LG_BAD_INPUT, "%s:%s needs %zu bytes of %s, which is cut short",
                           entry->file->name, entry->name, (size_t)offset + (size_t)size,
                           source->name);
        remaining -= size;
    }
    return LG_OK;
}

lg_status lg_hdf5_check_sources(lg_entry *entry, hid_t dataset, lg_error *error) {
    LG_HID creation = H5Dget_create_plist(dataset);
    H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_VIRTUAL)
        return check_virtual_sources(entry, dataset, creation, error);
    if (layout == H5D_CONTIGUOUS && !H5Pget_external_count(creation) &&
        !H5Dget_storage_size(dataset))
        return lg_fail(error, LG_BAD_INPUT, "%s:%s was created but never written",
                       entry->file->name, entry->name);
    return check_external_files(entry, dataset, creation, error);
}

static size_t get_chunk_rows(hid_t dataset) {
    hsize_t shape[H5S_MAX_RANK] = {0};
    LG_HID creation = H5Dget_create_plist(dataset);
    return H5Pget_layout(creation) == H5D_CHUNKED && H5Pget_chunk(creation, H5S_MAX_RANK, shape) > 0
               ? shape[0]
               : 0;
}

static bool is_chunk_written(hid_t dataset, size_t first_row) {
    hsize_t size = 0;
    return H5Dget_chunk_storage_size(dataset, (hsize_t[H5S_MAX_RANK]){first_row}, &size) >= 0 &&
           size;
}

size_t lg_hdf5_find_unwritten_row(hid_t dataset, lg_span rows) {
    size_t step = get_chunk_rows(dataset), end = rows.first + rows.count;
    for (size_t row = step ? rows.first / step * step : end; row < end; row += step)
        if (!is_chunk_written(dataset, row))
            return row;
    return end;
}

size_t lg_hdf5_count_written_rows(hid_t dataset, size_t row_count, size_t *chunk_rows) {
    size_t step = *chunk_rows = get_chunk_rows(dataset);
    if (!step || is_chunk_written(dataset, (row_count - 1) / step * step))
        return row_count;
    size_t low = 0, high = (row_count - 1) / step;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (is_chunk_written(dataset, middle * step))
            low = middle + 1;
        else
            high = middle;
    }
    return low * step;
}
