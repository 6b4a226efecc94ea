/* Reading from a file descriptor at an offset, which any number of threads may do at once. */
#pragma once

#include <sys/uio.h>

#include "util/base.h"

/* A local descriptor, or -1, that is closed when it goes out of scope. */
#define LG_DESCRIPTOR __attribute__((cleanup(lg_close_descriptor))) int
void lg_close_descriptor(const int *descriptor);

/* Releases a flock, also for forked children, and closes `descriptor` unless it is -1. */
void lg_unlock_descriptor(int descriptor);

/* Both read all the bytes, and return 0 or an errno, which lg_report_read_error formats.
 * The second modifies `buffers`. */
int lg_read_at_offset(int descriptor, uint64_t offset, size_t count, void *out);
int lg_read_vectored(int descriptor, uint64_t offset, struct iovec *buffers, size_t count);
lg_status lg_report_read_error(const char *name, int cause, lg_error *error);

/* Reads those of the leading bytes that it can without waiting, and returns their number: -1 if
 * the first must come from the disk, 0 if the system cannot tell. */
ssize_t lg_read_cached_bytes(int descriptor, uint64_t offset, size_t count, void *out);

/* Has the system fetch these bytes into its cache. */
void lg_prefetch_file_range(int descriptor, uint64_t offset, size_t count);
