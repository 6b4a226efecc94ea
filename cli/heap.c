#include "heap.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGEST_ON_HEAP = 8 << 20, FIRST_HEAP = 24 << 20, HUGE_PAGE = 1 << 21 };

void prepare_heap(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, LARGEST_ON_HEAP);
    mallopt(M_TRIM_THRESHOLD, 2 * FIRST_HEAP);
    mallopt(M_TOP_PAD, FIRST_HEAP);
    char *start = sbrk(0);
    void *volatile growth = malloc(HUGE_PAGE);
    free(growth);
    start += -(uintptr_t)start % HUGE_PAGE;
    if ((char *)sbrk(0) > start)
        madvise(start, (size_t)((char *)sbrk(0) - start), MADV_HUGEPAGE);
    mallopt(M_TOP_PAD, HUGE_PAGE);
#endif
}
