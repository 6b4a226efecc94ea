#include "util/descriptor.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/pages.h"

void lg_close_descriptor(const int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
}

void lg_unlock_descriptor(int descriptor) {
    if (descriptor >= 0)
        flock(descriptor, LOCK_UN);
    lg_close_descriptor(&descriptor);
}

int lg_read_at_offset(int descriptor, uint64_t offset, size_t count, void *out) {
    return lg_read_vectored(descriptor, offset, &(struct iovec){out, count}, count > 0);
}

int lg_read_vectored(int descriptor, uint64_t offset, struct iovec *buffers, size_t count) {
    while (count) {
        ssize_t read_count = preadv(descriptor, buffers, (int)count, (off_t)offset);
        if (read_count <= 0)
            return read_count ? errno : ENODATA;
        size_t remaining = (size_t)read_count;
        for (offset += remaining; count && remaining >= buffers->iov_len; buffers++, count--)
            remaining -= buffers->iov_len;
        if (count)
            *buffers =
                (struct iovec){(char *)buffers->iov_base + remaining, buffers->iov_len - remaining};
    }
    return 0;
}

lg_status lg_report_read_error(const char *name, int cause, lg_error *error) {
    return lg_fail(error, LG_FILE_ERROR, "%s: cannot read: %s", name, strerror(cause));
}

ssize_t lg_read_cached_bytes(int descriptor, uint64_t offset, size_t count, void *out) {
    ssize_t read_count =
        preadv2(descriptor, &(struct iovec){out, count}, 1, (off_t)offset, RWF_NOWAIT);
    return read_count < 0 && errno != EAGAIN ? 0 : read_count;
}

void lg_prefetch_file_range(int descriptor, uint64_t offset, size_t count) {
    size_t lead = offset % LG_HUGE_PAGE;
    void *mapping =
        mmap(NULL, lead + count, PROT_READ, MAP_SHARED, descriptor, (off_t)(offset - lead));
    if (mapping == MAP_FAILED)
        return;
    lg_prefault_from_disk(mapping, lead + count);
    munmap(mapping, lead + count);
}
