/* Pages: taking their faults ahead of time, many at once, and placing buffers on them. */
#pragma once

#include "util/context.h"

/* For a mapped file, on all threads. */
void lg_prefault_for_read(lg_context *context, void *start, size_t bytes);

/* For fresh memory. Adding to such a page faults twice, to read and then to write, and the second
 * stops all cores. Does nothing for a small range. */
void lg_prefault_for_write(void *start, size_t bytes);

/* For a mapped file that is not cached. It stays cached in huge pages where the file system has
 * them, and those are the quickest to read again. */
void lg_prefault_from_disk(void *start, size_t bytes);

/* Within a huge page, a buffer does not collide with itself in the cache. Allocate
 * lg_get_page_aligned_size bytes, and use them from lg_align_to_page on. */
static inline size_t lg_get_page_aligned_size(size_t bytes, size_t page) {
    return lg_round_up(bytes, page) + page;
}
static inline char *lg_align_to_page(void *memory, size_t page) {
    return (char *)memory + -(uintptr_t)memory % page;
}
