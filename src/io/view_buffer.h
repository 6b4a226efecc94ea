/* Memory that a view of a file points to: a mapping or a buffer. */
#pragma once

#include "batch/lazy_matrix.h"
#include "io/mapping_guard.h"

/* When the samples of a view are to be there. */
typedef enum {
    LG_READ_EAGER,
    LG_READ_DEFERRED, /* by lg_view_buffer_complete_read */
    LG_READ_LAZY, /* where it can be: the view then has no data, and `lazy_matrix` stands for it */
} lg_read_mode;

/* Holds what a view points to, until it is used again or cleared. Starts zeroed. */
typedef struct {
    void *mapping;
    size_t mapped;
    lg_mapping_guard *guard;
    const char *mapped_name;
    uint64_t mapped_end; /* in the file */
    char *buffer;
    size_t capacity;
    lg_read_mode read_mode;
    lg_lazy_matrix *lazy_matrix;
} lg_view_buffer;

void lg_view_buffer_clear(lg_view_buffer *view_buffer);
lg_status lg_view_buffer_reserve(lg_view_buffer *view_buffer, size_t bytes, lg_error *error);
lg_status lg_view_buffer_map_file(lg_view_buffer *view_buffer, int descriptor, const char *name,
                                  uint64_t offset, size_t count, const char **bytes,
                                  lg_error *error);

/* Call after a view was used: fails if its file was truncated meanwhile. */
lg_status lg_view_buffer_check_mapping(const lg_view_buffer *view_buffer, lg_error *error);

/* Takes `lazy_matrix` over, and gives the view of it that `read_mode` asks for. */
lg_status lg_view_buffer_attach_lazy(lg_view_buffer *view_buffer, lg_lazy_matrix *lazy_matrix,
                                     lg_matrix *view, lg_error *error);

/* For a thread that reads ahead: fetches from the disk what does not seem to be cached. */
void lg_view_buffer_prefetch(const lg_view_buffer *view_buffer, lg_matrix view);

/* Fills the buffer, or maps the pages in: the kernels' prefetching skips a page that is not.
 * Uses all threads, or just this one if `context` is NULL. */
lg_status lg_view_buffer_complete_read(lg_view_buffer *view_buffer, lg_matrix view,
                                       lg_context *context, lg_error *error);
