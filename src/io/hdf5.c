/* HDF5, which includes eShard's .ets, ASCAD and MATLAB 7.3. Each dataset is an entry, and so is
 * each field of a compound one. Uncompressed numbers are not read through the library. */
#include <limits.h>
#include <string.h>

#include "io/hdf5_tiles.h"
#include "io/hdf5_values.h"
#include "io/series.h"

enum { MAX_DEPTH = 32, MAX_LINKS = 4 * LG_MAX_ENTRIES };

static const char MAGIC[] = "\x89HDF\r\n\x1a\n";

static bool recognise_format(const lg_file *file, const char *head) {
    return memcmp(head, MAGIC, 8) == 0 || memcmp(head + 512, MAGIC, 8) == 0 ||
           lg_file_has_suffix(file->name, ".h5") || lg_file_has_suffix(file->name, ".hdf5") ||
           lg_file_has_suffix(file->name, ".ets");
}

/* Our type for values of `stored`, and whether their bytes are such values as they lie. */
static bool find_number_type(hid_t stored, lg_type *type, bool *as_stored, bool *swapped) {
    H5T_class_t class = H5Tget_class(stored);
    LG_HID base = class == H5T_ENUM ? H5Tget_super(stored) : H5Tcopy(stored);
    if (class != H5T_INTEGER && class != H5T_FLOAT && class != H5T_ENUM)
        return false;
    int kind = class == H5T_FLOAT ? 'f' : H5Tget_sign(base) == H5T_SGN_NONE ? 'u' : 'i';
    size_t size = lg_max(H5Tget_size(base), class == H5T_FLOAT ? 4 : 1);
    for (*type = LG_I8; *type < LG_F64; ++*type)
        if (lg_get_type_name(*type)[0] == kind && lg_get_type_size(*type) == size)
            break;
    H5T_order_t native = H5Tget_order(lg_hdf5_get_native_type(*type));
    *swapped = size > 1 && H5Tget_order(base) != native;
    H5Tset_order(base, native);
    *as_stored = H5Tequal(base, lg_hdf5_get_native_type(*type)) > 0;
    return true;
}

typedef struct {
    hsize_t length[2 * H5S_MAX_RANK];
    int rank;
    haddr_t address; /* HADDR_UNDEF unless the values lie in one run */
    size_t record;   /* bytes of one element */
    lg_chunks chunks;
    lg_byte_source *byte_source; /* another file, behind an external link */
} dataset_layout;

static lg_status add_values(lg_file *file, const char *name, hid_t stored, dataset_layout storage,
                            lg_entry entry, lg_error *error) {
    bool is_array = H5Tget_class(stored) == H5T_ARRAY, as_stored = false, swapped = false;
    LG_HID element = is_array ? H5Tget_super(stored) : H5Tcopy(stored);
    if ((is_array || entry.detail) && storage.rank > 1)
        entry.error_message = "holds records in more than one dimension";
    if (is_array && storage.rank == 0)
        storage.length[storage.rank++] = 1;
    if (is_array)
        storage.rank += H5Tget_array_dims2(stored, storage.length + storage.rank);
    lg_type type = LG_U8;
    if (H5Tget_class(element) == H5T_STRING && !is_array)
        entry.is_encoded = true;
    else if (!find_number_type(element, &type, &as_stored, &swapped))
        entry.error_message = H5Tget_class(element) == H5T_VLEN
                                  ? "has rows of variable length; save it as a matrix"
                                  : "does not hold real numbers";
    if (entry.is_encoded)
        entry.string_size =
            H5Tis_variable_str(element) > 0 ? H5T_VARIABLE : H5Tget_size(element) + 1;
    entry.is_utf8 = entry.is_encoded && H5Tget_cset(element) == H5T_CSET_UTF8;
    size_t lengths[LG_COUNT(storage.length)] = {0};
    for (int i = 0; i < storage.rank; i++)
        lengths[i] = storage.length[i];
    lg_entry_set_shape(&entry, type, lengths, (size_t)storage.rank, false);
    entry.is_vector |= file->is_matlab && entry.layout.rows == 1;
    if (as_stored && storage.address != HADDR_UNDEF) {
        entry.byte_source = storage.byte_source;
        entry.offset += storage.address;
        entry.layout.swapped = swapped;
        if (entry.detail)
            entry.layout.row_stride = (ptrdiff_t)storage.record;
    }
    if (as_stored && !is_array && !entry.detail) {
        entry.chunks = storage.chunks;
        entry.layout.swapped = swapped;
    }
    entry.is_encoded |= !entry.byte_source || entry.is_text;
    return lg_file_add_entry(file, name, entry, error);
}

static bool is_matlab_text(hid_t dataset) {
    char class_name[16] = "";
    LG_HID attribute = H5Aopen(dataset, "MATLAB_class", H5P_DEFAULT);
    LG_HID space = H5Aget_space(attribute);
    LG_HID type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, sizeof class_name);
    return H5Sget_simple_extent_npoints(space) == 1 && H5Aread(attribute, type, class_name) >= 0 &&
           strcmp(class_name, "char") == 0;
}

/* The file that holds `dataset`. */
static lg_status find_byte_source(lg_file *file, hid_t dataset, lg_byte_source **source,
                                  lg_error *error) {
    char path[PATH_MAX] = "", own_path[PATH_MAX] = "";
    H5Fget_name(dataset, path, sizeof path);
    H5Fget_name(*(hid_t *)file->handle, own_path, sizeof own_path);
    *source = file->byte_source;
    return strcmp(path, own_path) == 0
               ? LG_OK
               : lg_byte_source_open(file->reader_context, path, source, error);
}

/* A field's `detail` is the length of its dataset's name. */
static lg_status add_dataset(lg_file *file, const char *name, hid_t dataset, lg_error *error) {
    LG_HID type = H5Dget_type(dataset);
    LG_HID space = H5Dget_space(dataset);
    dataset_layout storage = {.address = H5Dget_offset(dataset), .record = H5Tget_size(type)};
    storage.rank = H5Sget_simple_extent_dims(space, storage.length, NULL);
    if (storage.rank < 0 || H5Sget_simple_extent_npoints(space) == 0)
        return lg_file_add_entry(file, name, (lg_entry){.error_message = "is empty"}, error);
    if (storage.address != HADDR_UNDEF && H5Dget_storage_size(dataset) == 0)
        storage.address = HADDR_UNDEF;
    LG_TRY(find_byte_source(file, dataset, &storage.byte_source, error));
    if (storage.byte_source == file->byte_source)
        storage.chunks = lg_hdf5_get_chunks(dataset, file->byte_source);
    if (H5Tget_class(type) != H5T_COMPOUND)
        return add_values(file, name, type, storage,
                          (lg_entry){.is_text = file->is_matlab && is_matlab_text(dataset)}, error);
    for (int i = 0; i < H5Tget_nmembers(type); i++) {
        char *field = H5Tget_member_name(type, (unsigned)i);
        LG_OWNED char *path = NULL;
        lg_status status = LG_PRINT(path, error, "%s/%s", name, field);
        H5free_memory(field);
        LG_TRY(status);
        LG_HID member = H5Tget_member_type(type, (unsigned)i);
        lg_entry entry = {.offset = H5Tget_member_offset(type, (unsigned)i),
                          .detail = strlen(name)};
        LG_TRY(add_values(file, path, member, storage, entry, error));
    }
    return LG_OK;
}

typedef struct {
    lg_file *file;
    lg_error *error;
    lg_status status;
    const char *prefix; /* the path of the external link that led here */
    size_t link_count;
} link_visitor;

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link_info, void *user);

static lg_status visit_group(link_visitor *visitor, hid_t group, const char *prefix) {
    const char *outer_prefix = visitor->prefix;
    visitor->prefix = prefix;
    herr_t outcome = H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, visit_link, visitor);
    visitor->prefix = outer_prefix;
    return outcome < 0 ? lg_fail(visitor->error, LG_BAD_INPUT,
                                 "%s: its list of datasets is damaged", visitor->file->name)
                       : visitor->status;
}

static lg_status add_link(link_visitor *visitor, hid_t group, const char *name, H5L_type_t type,
                          lg_error *error) {
    lg_file *file = visitor->file;
    LG_OWNED char *path = NULL;
    LG_TRY(LG_PRINT(path, error, "%s%s%s", visitor->prefix, *visitor->prefix ? "/" : "", name));
    LG_TRY(lg_reader_report_progress(file->reader_context, 0, LG_UNKNOWN, error));
    size_t depth = 0;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        depth++;
    if (depth > MAX_DEPTH || ++visitor->link_count > MAX_LINKS)
        return lg_fail(error, LG_BAD_INPUT, "%s is past the limit of %d nested groups or %d links",
                       file->name, MAX_DEPTH, MAX_LINKS);
    LG_HID object = H5Oopen(group, name, H5P_DEFAULT);
    if (object < 0) {
        lg_entry entry = {.is_unopenable = true};
        entry.error_message =
            type == H5L_TYPE_EXTERNAL
                ? "is a link to another file, which is missing or cannot be opened"
            : type == H5L_TYPE_SOFT ? "is a link to an object that is missing or cannot be opened"
                                    : "cannot be opened by HDF5 " H5_VERSION
                                      ": it is damaged, or needs a later HDF5; write it without "
                                      "libver=\"latest\", or build leakgauge with HDF5 2";
        return lg_file_add_entry(file, path, entry, error);
    }
    if (H5Iget_type(object) == H5I_DATASET)
        return add_dataset(file, path, object, error);
    return type == H5L_TYPE_EXTERNAL && H5Iget_type(object) == H5I_GROUP
               ? visit_group(visitor, object, path)
               : LG_OK;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link_info, void *user) {
    link_visitor *visitor = user;
    if (*name != '#') /* MATLAB's own groups start so */
        visitor->status = add_link(visitor, group, name, link_info->type, visitor->error);
    return visitor->status != LG_OK;
}

static lg_status open_hdf5(lg_file *file, lg_error *error) {
    LG_HDF5_QUIET;
    hid_t id = 0;
    char head[6];
    LG_TRY(lg_hdf5_open_handle(file, &id, error));
    LG_TRY(lg_byte_source_copy(file->byte_source, 0, sizeof head, head, error));
    file->is_matlab = memcmp(head, "MATLAB", sizeof head) == 0;
    link_visitor visitor = {file, error, LG_OK};
    LG_TRY(visit_group(&visitor, id, ""));
    return lg_file_add_numbered_series(file, error);
}

/* A user block of 1,024 bytes or any larger power of two precedes the signature. */
static bool recognise_user_block(const lg_file *file, const char *head) {
    lg_byte_source *source = file->byte_source;
    if (source->is_spool ||
        (!memchr(head, 0, LG_HEAD_BYTES) && !lg_file_has_suffix(file->name, ".hdf")))
        return false;
    char signature[8];
    for (uint64_t offset = 1024; offset + sizeof signature <= source->size; offset *= 2)
        if (lg_byte_source_copy(source, offset, sizeof signature, signature, NULL) == LG_OK &&
            memcmp(signature, MAGIC, sizeof signature) == 0)
            return true;
    return false;
}

const lg_reader lg_hdf5_reader = {"HDF5",
                                  recognise_format,
                                  open_hdf5,
                                  lg_hdf5_prepare_entry,
                                  lg_hdf5_read_values,
                                  lg_hdf5_close_handles};
const lg_reader lg_hdf5_user_block_reader = {"HDF5",
                                             recognise_user_block,
                                             open_hdf5,
                                             lg_hdf5_prepare_entry,
                                             lg_hdf5_read_values,
                                             lg_hdf5_close_handles};
