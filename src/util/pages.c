#include "util/pages.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MIN_BYTES = 1 << 18, FAULT_AROUND_BYTES = 64 << 10, BYTES_PER_TASK = 4 * LG_HUGE_PAGE };

typedef struct {
    char *start;
    size_t bytes;
} range;

/* MADV_POPULATE_READ takes twice as long, since it also visits each small page. */
static void prefault_chunk(void *shared, size_t index, size_t worker) {
    (void)worker;
    const range *pages = shared;
    lg_span chunk = lg_get_chunk_span(pages->bytes, BYTES_PER_TASK, index);
    const volatile char *start = pages->start + chunk.first;
    for (size_t at = 0; at < chunk.count; at += FAULT_AROUND_BYTES)
        (void)start[at];
}

void lg_prefault_for_read(lg_context *context, void *start, size_t bytes) {
    lg_run_tasks_uninterruptible(context, lg_ceil_div(bytes, BYTES_PER_TASK), prefault_chunk,
                                 &(range){start, bytes}, true);
}

void lg_prefault_for_write(void *start, size_t bytes) {
    size_t lead = (uintptr_t)start % (size_t)getpagesize();
    if (bytes >= MIN_BYTES)
        madvise((char *)start - lead, lead + bytes, MADV_POPULATE_WRITE);
}

void lg_prefault_from_disk(void *start, size_t bytes) {
    madvise(start, bytes, MADV_HUGEPAGE);
    madvise(start, bytes, MADV_POPULATE_READ);
}
