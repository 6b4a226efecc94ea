#include "io/hdf5_values.h"

#include "io/hdf5_filters.h"
#include "io/hdf5_storage.h"
#include "io/hdf5_tiles.h"
#include "io/npy.h"
#include "io/text.h"

/* A batch spans many smaller bands of chunks, so decoding the two at its ends twice costs little.
 */
enum { MIN_CACHED_BAND_SIZE = 1 << 20, ROWS_PER_COPY = 4096 };

void lg_hdf5_close_handles(lg_file *file) {
    if (file->handle)
        lg_hdf5_close_id(file->handle);
    lg_release(LG_TAKE(file->handle));
}

lg_status lg_hdf5_open_handle(lg_file *file, hid_t *id, lg_error *error) {
    if (!file->handle) {
        LG_OWNED char *path = NULL;
        hid_t *handle = NULL;
        LG_TRY(lg_byte_source_get_path(file->byte_source, &path, error));
        LG_TRY(LG_NEW(handle, 1, error));
        file->handle = handle;
        LG_HID access = H5Pcreate(H5P_FILE_ACCESS);

        if (file->byte_source
                ->is_spool) /* the default driver resolves links, and a spool has no name */
            H5Pset_fapl_stdio(access);
        *handle = H5Fopen(path, H5F_ACC_RDONLY, access);
        if (*handle < 0) /* a single writer may still be appending, or may have been killed */
            *handle = H5Fopen(path, H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access);
    }
    *id = *(hid_t *)file->handle;
    if (*id < 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s cannot be opened as HDF5: it is cut short, damaged, or still open in "
                       "the program that writes it",
                       file->name);
    return LG_OK;
}

/* The type in memory that picks the entry's values, as `element`s, from its dataset's. */
static hid_t create_memory_type(const lg_entry *entry, hid_t stored, hid_t element) {
    const char *field = entry->name + entry->detail + 1;
    LG_HID member = entry->detail
                        ? H5Tget_member_type(stored, (unsigned)H5Tget_member_index(stored, field))
                        : H5Tcopy(stored);
    hsize_t lengths[H5S_MAX_RANK];
    int rank = H5Tget_class(member) == H5T_ARRAY ? H5Tget_array_dims2(member, lengths) : 0;
    LG_HID values =
        rank > 0 ? H5Tarray_create2(element, (unsigned)rank, lengths) : H5Tcopy(element);
    if (!entry->detail)
        return H5Tcopy(values);
    hid_t record = H5Tcreate(H5T_COMPOUND, H5Tget_size(values));
    H5Tinsert(record, field, 0, values);
    return record;
}

static lg_status open_dataset(const lg_entry *entry, hid_t *dataset, lg_error *error) {
    hid_t id = 0;
    LG_OWNED char *name = NULL;
    LG_TRY(lg_hdf5_open_handle(entry->file, &id, error));
    LG_TRY(LG_PRINT(name, error, "%.*s", entry->detail ? (int)entry->detail : -1, entry->name));
    LG_HID access = H5Pcreate(H5P_DATASET_ACCESS);
    if (entry->has_relative_storage)
        H5Pset_efile_prefix(access, "${ORIGIN}");
    if ((*dataset = H5Dopen2(id, name, access)) < 0)
        return lg_fail(error, LG_BAD_INPUT, "%s:%s cannot be opened any more", entry->file->name,
                       name);
    return LG_OK;
}

/* Reads `columns` alone where the dataset has two dimensions; else it sets them to all. */
static lg_status read_block(const lg_entry *entry, hid_t element, lg_span rows, lg_span *columns,
                            lg_view_buffer *view_buffer, lg_error *error) {
    LG_HID dataset = -1;
    LG_TRY(open_dataset(entry, &dataset, error));
    size_t unwritten_row = lg_hdf5_find_unwritten_row(dataset, rows);
    if (unwritten_row < rows.first + rows.count && !lg_role_equals(entry->role, "labels"))
        return lg_fail(error, LG_BAD_INPUT, "%s:%s: the chunk at row %zu was never written",
                       entry->file->name, entry->name, unwritten_row);
    LG_HID stored = H5Dget_type(dataset);
    LG_HID type = create_memory_type(entry, stored, element);
    LG_HID space = H5Dget_space(dataset);
    hsize_t start[H5S_MAX_RANK] = {rows.first}, count[H5S_MAX_RANK] = {0};
    int rank = H5Sget_simple_extent_dims(space, count, NULL);
    if (rank != 2)
        *columns = (lg_span){0, entry->layout.columns};
    count[0] = rows.count;
    start[1] = columns->first;
    count[1] = rank == 2 ? columns->count : count[1];
    LG_HID block = H5Screate_simple(rank, count, NULL);
    if (rank > 0)
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
    LG_TRY(lg_view_buffer_reserve(view_buffer, rows.count * columns->count * H5Tget_size(element),
                                  error));
    if (H5Dread(dataset, type, block, space, H5P_DEFAULT, view_buffer->buffer) < 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s:%s: cannot read rows %zu to %zu: the file is damaged", entry->file->name,
                       entry->name, rows.first, rows.first + rows.count - 1);
    return LG_OK;
}

lg_status lg_hdf5_read_values(const lg_entry *entry, lg_span rows, lg_span columns,
                              lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    bool is_read = false;
    LG_TRY(lg_chunks_read(entry, rows, columns, view_buffer, view, &is_read, error));
    if (is_read)
        return LG_OK;
    LG_HDF5_QUIET;
    lg_span read_columns = columns;
    LG_TRY(read_block(entry, lg_hdf5_get_native_type(entry->layout.type), rows, &read_columns,
                      view_buffer, error));
    *view = lg_matrix_slice_columns(
        lg_matrix_of(view_buffer->buffer, entry->layout.type, rows.count, read_columns.count),
        (lg_span){columns.first - read_columns.first, columns.count});
    return LG_OK;
}

static lg_status append_strings(const lg_entry *entry, lg_span rows, lg_byte_source *strings,
                                lg_error *error) {
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    LG_HID type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, entry->string_size);
    H5Tset_cset(type, entry->is_utf8 ? H5T_CSET_UTF8 : H5T_CSET_ASCII);
    lg_span columns = {0, entry->layout.columns};
    LG_TRY(read_block(entry, type, rows, &columns, &view_buffer, error));
    lg_status status = LG_OK;
    for (size_t i = 0; i < rows.count * columns.count; i++) {
        bool variable = entry->string_size == H5T_VARIABLE;
        char *text = variable ? ((char **)view_buffer.buffer)[i]
                              : view_buffer.buffer + i * entry->string_size;
        if (status == LG_OK && text)
            status = lg_byte_source_append(strings, text, strlen(text), error);
        if (status == LG_OK)
            status = lg_byte_source_append(strings, (i + 1) % columns.count ? "," : "\n", 1, error);
        if (variable)
            H5free_memory(text);
    }
    return status;
}

static lg_status decode_strings(lg_entry *entry, const char *role, lg_error *error) {
    LG_HDF5_QUIET;
    lg_byte_source *strings = NULL;
    size_t rows = entry->layout.rows, step = 4096;
    LG_TRY(lg_byte_source_create(entry->file->reader_context, entry->file->name, &strings, error));
    for (size_t i = 0; i < lg_ceil_div(rows, step); i++) {
        LG_TRY(lg_reader_report_progress(entry->file->reader_context, strings->size, LG_UNKNOWN,
                                         error));
        LG_TRY(append_strings(entry, lg_get_chunk_span(rows, step, i), strings, error));
    }
    return lg_text_decode_strings(strings, role, entry, error);
}

/* Replaces the entry's values by a copy in the decoded spool, as `element`s of `layout`. */
static lg_status copy_to_spool(lg_entry *entry, hid_t element, lg_matrix layout, lg_error *error) {
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    lg_byte_source *spool = NULL;
    LG_TRY(lg_get_decoded_spool(entry->file->reader_context, &spool, error));
    uint64_t start = spool->size;
    for (size_t i = 0; i < lg_ceil_div(layout.rows, ROWS_PER_COPY); i++) {
        lg_span rows = lg_get_chunk_span(layout.rows, ROWS_PER_COPY, i);
        LG_TRY(lg_reader_report_progress(spool->reader_context, rows.first, layout.rows, error));
        LG_TRY(read_block(entry, element, rows, &(lg_span){0, entry->layout.columns}, &view_buffer,
                          error));
        LG_TRY(lg_byte_source_append(spool, view_buffer.buffer,
                                     rows.count * (size_t)layout.row_stride, error));
    }
    entry->byte_source = spool;
    entry->offset = start;
    entry->layout = layout;
    return LG_OK;
}

/* NumPy stores a list of `bytes` as strings of their length. */
static lg_status decode_string_entry(lg_entry *entry, const char *role, lg_error *error) {
    size_t length = entry->string_size - 1;
    if (entry->string_size == H5T_VARIABLE || entry->layout.columns != 1 || length > 32 ||
        !lg_role_is_bytes(role))
        return decode_strings(entry, role, error);
    LG_HID type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, length);
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    H5Tset_cset(type, entry->is_utf8 ? H5T_CSET_UTF8 : H5T_CSET_ASCII);
    LG_TRY(
        copy_to_spool(entry, type, lg_matrix_of(NULL, LG_U8, entry->layout.rows, length), error));
    entry->is_vector = false;
    return lg_npy_decode_strings(entry, role, error);
}

/* MATLAB stores every matrix transposed, and the segment list transposes it back. */
static lg_status decode_matlab_text(lg_entry *entry, const char *role, lg_error *error) {
    LG_TRY(copy_to_spool(entry, H5T_NATIVE_UINT16,
                         lg_matrix_of(NULL, LG_U16, entry->layout.rows, entry->layout.columns),
                         error));
    entry->layout = lg_matrix_transpose(entry->layout);
    LG_TRY(lg_npy_decode_strings(entry, role, error));
    entry->layout = lg_matrix_transpose(entry->layout);
    return LG_OK;
}

static lg_status decode_chunk(lg_chunked_array *array, const size_t index[LG_MAX_CHUNK_RANK],
                              void *out, lg_error *error) {
    LG_HDF5_QUIET;
    const lg_entry *entry = array->format_state;
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    lg_span rows = lg_get_chunk_span(array->shape[0], array->chunk_shape[0], index[0]);
    lg_span columns = lg_get_chunk_span(array->shape[1], array->chunk_shape[1], index[1]);
    LG_TRY(read_block(entry, lg_hdf5_get_native_type(array->type), rows, &columns, &view_buffer,
                      error));
    lg_matrix_copy(lg_matrix_of(view_buffer.buffer, array->type, rows.count, columns.count), out,
                   array->chunk_shape[1]);
    return LG_OK;
}

/* libhdf5 would decompress a tall chunk again for each batch. */
static lg_status cache_tall_chunks(lg_entry *entry, hid_t creation, lg_error *error) {
    hsize_t shape[2] = {0, 1};
    lg_matrix layout = entry->layout;
    int rank = H5Pget_nfilters(creation) > 0 ? H5Pget_chunk(creation, 2, shape) : 0;
    if (rank < 1 || rank > 2 || (rank == 1 && layout.columns > 1) || entry->detail ||
        entry->file->is_matlab || shape[0] < 2 ||
        shape[0] * (size_t)layout.row_stride < MIN_CACHED_BAND_SIZE)
        return LG_OK;
    /* Narrow chunks are read several at a time, since each read opens the dataset. */
    shape[1] *=
        lg_ceil_div(MIN_CACHED_BAND_SIZE, shape[0] * shape[1] * lg_get_type_size(layout.type));
    lg_entry *copy = lg_duplicate_bytes(entry, sizeof *entry);
    if (!copy || LG_NEW(entry->chunked_array, 1, error) != LG_OK) {
        lg_release(copy);
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    }
    *entry->chunked_array = (lg_chunked_array){
        entry->file->reader_context,
        layout.type,
        .shape = {layout.rows, layout.columns, 1},
        .chunk_shape = {lg_min(shape[0], layout.rows), lg_min(shape[1], layout.columns), 1},
        decode_chunk,
        copy};
    return LG_OK;
}

static lg_status prepare_entry(lg_entry *entry, const char *role, lg_error *error) {
    LG_HID dataset = -1;
    LG_TRY(open_dataset(entry, &dataset, error));
    LG_HID creation = H5Dget_create_plist(dataset);
    LG_TRY(lg_hdf5_load_filters(creation, entry->file->name, entry->name, error));
    LG_TRY(lg_hdf5_check_sources(entry, dataset, error));
    size_t chunk_rows = 0;
    size_t row_count = lg_hdf5_count_written_rows(dataset, entry->layout.rows, &chunk_rows);
    if (row_count < entry->layout.rows) {
        if (entry->string_size || entry->is_text)
            entry->layout.rows = row_count;
        else
            LG_TRY(lg_entry_set_written_rows(entry, row_count, chunk_rows, error));
    }
    return entry->is_text         ? decode_matlab_text(entry, role, error)
           : entry->string_size   ? decode_string_entry(entry, role, error)
           : entry->is_named_only ? LG_OK
                                  : cache_tall_chunks(entry, creation, error);
}

lg_status lg_hdf5_prepare_entry(lg_entry *entry, const char *role, lg_error *error) {
    LG_HDF5_QUIET;
    lg_status status = prepare_entry(entry, role, error);
    if (!entry->is_named_only) /* else more of its series follow */
        lg_hdf5_close_handles(entry->file);
    return status;
}
