#include "io/view_buffer.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "util/descriptor.h"
#include "util/pages.h"

static void release_mapping(lg_view_buffer *view_buffer) {
    lg_mapping_guard_release(LG_TAKE(view_buffer->guard));
    if (view_buffer->mapping)
        munmap(LG_TAKE(view_buffer->mapping), view_buffer->mapped);
    lg_lazy_matrix_destroy(LG_TAKE(view_buffer->lazy_matrix));
}

void lg_view_buffer_clear(lg_view_buffer *view_buffer) {
    release_mapping(view_buffer);
    lg_release(LG_TAKE(view_buffer->buffer));
}

lg_status lg_view_buffer_reserve(lg_view_buffer *view_buffer, size_t bytes, lg_error *error) {
    release_mapping(view_buffer);
    if (view_buffer->buffer && view_buffer->capacity >= bytes)
        return LG_OK;
    lg_view_buffer_clear(view_buffer);
    view_buffer->capacity = bytes;
    return LG_NEW(view_buffer->buffer, bytes, error);
}

lg_status lg_view_buffer_map_file(lg_view_buffer *view_buffer, int descriptor, const char *name,
                                  uint64_t offset, size_t count, const char **bytes,
                                  lg_error *error) {
    release_mapping(view_buffer);
    size_t lead = offset % LG_HUGE_PAGE; /* lets the system map its large pages whole */
    void *mapping =
        mmap(NULL, lead + count, PROT_READ, MAP_SHARED, descriptor, (off_t)(offset - lead));
    if (mapping == MAP_FAILED)
        return lg_report_read_error(name, errno, error);
    view_buffer->mapping = mapping;
    view_buffer->mapped = lead + count;
    view_buffer->guard = lg_mapping_guard_acquire(mapping, lead + count);
    view_buffer->mapped_name = name;
    view_buffer->mapped_end = offset + count;
    *bytes = (const char *)mapping + lead;
    return LG_OK;
}

/* A cut within the last page raises no fault, so the size is checked too. */
lg_status lg_view_buffer_check_mapping(const lg_view_buffer *view_buffer, lg_error *error) {
    struct stat file_status;
    if (view_buffer->mapping &&
        (lg_mapping_guard_has_faulted(view_buffer->guard) ||
         (stat(view_buffer->mapped_name, &file_status) == 0 && S_ISREG(file_status.st_mode) &&
          (uint64_t)file_status.st_size < view_buffer->mapped_end)))
        return lg_fail(error, LG_BAD_INPUT, "%s became shorter while it was read",
                       view_buffer->mapped_name);
    return LG_OK;
}

lg_status lg_view_buffer_attach_lazy(lg_view_buffer *view_buffer, lg_lazy_matrix *lazy_matrix,
                                     lg_matrix *view, lg_error *error) {
    LG_SCOPED(lg_lazy_matrix) owned = lazy_matrix;
    lg_matrix shape = lazy_matrix->shape;
    bool is_lazy = view_buffer->read_mode == LG_READ_LAZY;
    release_mapping(view_buffer);
    if (!is_lazy)
        LG_TRY(lg_view_buffer_reserve(
            view_buffer, shape.rows * shape.columns * lg_get_type_size(shape.type), error));
    view_buffer->lazy_matrix = LG_TAKE(owned);
    *view =
        lg_matrix_of(is_lazy ? NULL : view_buffer->buffer, shape.type, shape.rows, shape.columns);
    return view_buffer->read_mode == LG_READ_EAGER
               ? lg_view_buffer_complete_read(view_buffer, *view, NULL, error)
               : LG_OK;
}

/* A narrow range of columns touches few of the pages. */
static bool is_dense_view(const lg_view_buffer *view_buffer, lg_matrix view) {
    return view_buffer->mapping && view.data &&
           view.rows * view.columns * lg_get_type_size(view.type) >= view_buffer->mapped / 4;
}

void lg_view_buffer_prefetch(const lg_view_buffer *view_buffer, lg_matrix view) {
    if (view_buffer->lazy_matrix)
        lg_lazy_matrix_prefetch(view_buffer->lazy_matrix);
    unsigned char probe = 0;
    char *start = view_buffer->mapping;
    if (!is_dense_view(view_buffer, view) ||
        mincore(start + view_buffer->mapped / 2 / LG_HUGE_PAGE * LG_HUGE_PAGE, 1, &probe) != 0 ||
        probe & 1)
        return;
    lg_prefault_from_disk(start, view_buffer->mapped);
}

lg_status lg_view_buffer_complete_read(lg_view_buffer *view_buffer, lg_matrix view,
                                       lg_context *context, lg_error *error) {
    if (view_buffer->lazy_matrix && view.data) {
        LG_SCOPED(lg_lazy_matrix) lazy_matrix = LG_TAKE(view_buffer->lazy_matrix);
        return lg_lazy_matrix_copy(lazy_matrix, context, view_buffer->buffer, error);
    }
    if (is_dense_view(view_buffer, view) && context)
        lg_prefault_for_read(context, view_buffer->mapping, view_buffer->mapped);
    return LG_OK;
}
