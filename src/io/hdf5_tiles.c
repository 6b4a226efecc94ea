#include "io/hdf5_tiles.h"

enum { MAX_CHUNKS_AT_ONCE = 1 << 20 };

lg_chunks lg_hdf5_get_chunks(hid_t dataset, lg_byte_source *byte_source) {
    LG_HID creation = H5Dget_create_plist(dataset);
    LG_HID space = H5Dget_space(dataset);
    LG_HID type = H5Dget_type(dataset);
    LG_HID file = H5Iget_file_id(dataset);
    LG_HID file_creation = H5Fget_create_plist(file);
    hsize_t shape[2] = {0}, size[2] = {0}, max_size[2] = {0}, base = 0;
    size_t address_bytes = 0, length_bytes = 0;
    hobj_ref_t header = 0; /* a reference is an object's address, in every version of HDF5 */
    if (H5Pget_chunk(creation, 2, shape) != 2 || H5Pget_nfilters(creation) != 0 || !shape[0] ||
        !shape[1] || H5Sget_simple_extent_ndims(space) != 2 ||
        H5Sget_simple_extent_dims(space, size, max_size) < 0 ||
        H5Pget_sizes(file_creation, &address_bytes, &length_bytes) < 0 || address_bytes != 8 ||
        length_bytes != 8 || H5Pget_userblock(file_creation, &base) < 0 ||
        H5Rcreate(&header, dataset, ".", H5R_OBJECT, -1) < 0)
        return (lg_chunks){0};
    LG_DESCRIPTOR descriptor = -1;
    if (lg_byte_source_open_descriptor(byte_source, &descriptor, NULL) != LG_OK)
        return (lg_chunks){0};
    lg_chunks chunks = {descriptor, byte_source->size, base,
                        shape[0],   shape[1],          lg_ceil_div(max_size[1], shape[1])};
    lg_chunks_find_index(&chunks, header);
    if (chunks.index == LG_CHUNK_TREE)
        return chunks;
    /* An array has arbitrary bytes for chunks that were never written, and it lists them column by
     * column if the columns can grow. Measuring the storage also verifies its checksums. */
    size_t padded_count = lg_round_up(size[0], shape[0]) * lg_round_up(size[1], shape[1]);
    bool usable = max_size[1] != H5S_UNLIMITED &&
                  H5Dget_storage_size(dataset) == padded_count * H5Tget_size(type);
    return usable ? chunks : (lg_chunks){0};
}

/* The chunks of `length` that hold `wanted`. */
static lg_span get_chunk_range(lg_span requested, size_t length) {
    size_t first = requested.first / length;
    return (lg_span){first, lg_ceil_div(requested.first + requested.count, length) - first};
}

lg_status lg_chunks_read(const lg_entry *entry, lg_span rows, lg_span columns,
                         lg_view_buffer *view_buffer, lg_matrix *view, bool *is_read,
                         lg_error *error) {
    lg_chunks chunks = entry->chunks;
    lg_byte_source *byte_source = entry->file->byte_source;
    if (chunks.index == LG_NO_CHUNKS)
        return LG_OK;
    lg_span down = get_chunk_range(rows, chunks.rows),
            across = get_chunk_range(columns, chunks.columns);
    if (down.count * across.count > MAX_CHUNKS_AT_ONCE)
        return LG_OK;
    lg_matrix shape = lg_matrix_of(NULL, entry->layout.type, rows.count, columns.count);
    shape.swapped = entry->layout.swapped;
    lg_tile_grid grid = {chunks.rows, chunks.columns, chunks.columns * lg_get_type_size(shape.type),
                         rows.first % chunks.rows, columns.first % chunks.columns};
    LG_SCOPED(lg_lazy_matrix) lazy_matrix = NULL;
    LG_TRY(lg_lazy_matrix_create(byte_source->name, shape, grid, &lazy_matrix, error));
    LG_TRY(lg_byte_source_open_descriptor(byte_source, &lazy_matrix->descriptor, error));
    chunks.descriptor = lazy_matrix->descriptor;
    chunks.reads_ahead = columns.count >= entry->layout.columns / 4;
    *is_read = lg_chunks_locate(&chunks, down, across, lazy_matrix->grid.offsets);
    return *is_read ? lg_view_buffer_attach_lazy(view_buffer, LG_TAKE(lazy_matrix), view, error)
                    : LG_OK;
}
