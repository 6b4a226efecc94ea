#include "io/byte_source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/write_policy.h"

enum {
    SPOOL_IN_MEMORY = 64 << 20,
    PULL_BYTES = 1 << 18,
    MIN_MAPPED_BYTES = 1 << 17, /* below this, copying is cheaper */
    POLL_MILLISECONDS = 100,
};

lg_status lg_byte_source_create(lg_reader_context *reader_context, const char *name,
                                lg_byte_source **byte_source, lg_error *error) {
    LG_TRY(LG_NEW(*byte_source, 1, error));
    **byte_source = (lg_byte_source){reader_context, reader_context->byte_sources, .is_spool = true,
                                     .spool = -1, .pipe = -1};
    reader_context->byte_sources = *byte_source;
    return LG_PRINT((*byte_source)->name, error, "%s", name);
}

static lg_status pull_pipe(lg_byte_source *byte_source, void *out, size_t limit, size_t *byte_count,
                           lg_error *error) {
    for (;;) {
        struct pollfd poll_request = {byte_source->pipe, POLLIN};
        if (poll(&poll_request, 1, POLL_MILLISECONDS) > 0) {
            ssize_t count = read(byte_source->pipe, out, limit);
            *byte_count = count < 0 ? 0 : (size_t)count;
            if (count >= 0)
                return LG_OK;
            if (errno != EINTR && errno != EAGAIN)
                return lg_report_read_error(byte_source->name, errno, error);
        }
        LG_TRY(lg_reader_report_progress(byte_source->reader_context, byte_source->filled,
                                         LG_UNKNOWN, error));
    }
}

lg_status lg_byte_source_open(lg_reader_context *reader_context, const char *path,
                              lg_byte_source **byte_source, lg_error *error) {
    bool is_stdin = strcmp(path, "-") == 0;
    struct stat file_status = {0};
    if (!is_stdin && stat(path, &file_status) != 0)
        return lg_report_read_error(path, errno, error);
    LG_TRY(lg_register_input(reader_context->context, path, error));
    LG_TRY(lg_byte_source_create(reader_context, is_stdin ? "standard input" : path, byte_source,
                                 error));
    lg_byte_source *opened = *byte_source;
    opened->is_spool = !S_ISREG(file_status.st_mode);
    opened->size = opened->is_spool ? LG_UNKNOWN : (uint64_t)file_status.st_size;
    if (!opened->is_spool)
        return LG_OK;
    opened->stream.pull = pull_pipe;
    opened->pipe = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                            : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened->pipe < 0)
        return lg_report_read_error(opened->name, errno, error);
    fcntl(opened->pipe, F_SETPIPE_SZ, 1 << 20); /* fewer switches between writer and reader */
    return LG_OK;
}

void lg_byte_source_release_spool(lg_byte_source *byte_source) {
    lg_close_descriptor(&byte_source->spool);
    byte_source->spool = -1;
}

void lg_byte_source_close_handles(lg_byte_source *byte_source) {
    if (!byte_source->stream.close)
        return;
    byte_source->stream.close(byte_source);
    lg_byte_source_release_spool(byte_source);
    byte_source->filled = byte_source->discarded = 0;
    byte_source->on_disk = false;
}

lg_byte_source *lg_byte_source_destroy(lg_byte_source *byte_source) {
    lg_byte_source *next = byte_source->next;
    lg_byte_source_close_handles(byte_source);
    lg_close_descriptor(&byte_source->spool);
    lg_close_descriptor(&byte_source->pipe);

    lg_release(byte_source->name);
    lg_release(byte_source);
    return next;
}

lg_status lg_get_decoded_spool(lg_reader_context *reader_context, lg_byte_source **byte_source,
                               lg_error *error) {
    if (!reader_context->decoded)
        LG_TRY(lg_byte_source_create(reader_context, "decoded input", &reader_context->decoded,
                                     error));
    *byte_source = reader_context->decoded;
    return LG_OK;
}

static const char *get_temporary_directory(void) {
    const char *directory = getenv("TMPDIR");
    return directory && *directory ? directory : "/tmp";
}

static lg_status report_spool_error(const lg_byte_source *byte_source, lg_error *error) {
    return lg_fail(
        error, LG_FILE_ERROR,
        "%s: cannot keep a temporary copy in %s: %s; set TMPDIR to a directory with free space",
        byte_source->name, get_temporary_directory(), strerror(errno));
}

static lg_status create_temporary_file(const char *purpose, size_t size, int *descriptor,
                                       lg_error *error) {
    LG_OWNED char *path = NULL;
    LG_TRY(LG_PRINT(path, error, "%s/leakgauge-XXXXXX", get_temporary_directory()));
    if ((*descriptor = mkostemp(path, O_CLOEXEC)) < 0 || unlink(path) != 0 ||
        (size && (errno = posix_fallocate(*descriptor, 0, (off_t)size)) != 0))
        return report_spool_error(&(lg_byte_source){.name = (char *)purpose}, error);
    return LG_OK;
}

lg_status lg_map_work_memory(const lg_context *context, const char *purpose, size_t size,
                             void **memory, lg_error *error) {
    LG_DESCRIPTOR descriptor = -1;
    if (size > (context ? lg_context_get_memory_limit(context) / 4 : SPOOL_IN_MEMORY))
        LG_TRY(create_temporary_file(purpose, size, &descriptor, error));
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE,
                         descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED)
        return lg_fail(error, LG_NO_MEMORY, "out of memory: %s needs %zu bytes", purpose, size);
    *memory = mapping;
    return LG_OK;
}

static lg_status move_to_disk(lg_byte_source *byte_source, lg_error *error) {
    LG_DESCRIPTOR disk_descriptor = -1;
    LG_TRY(create_temporary_file(byte_source->name, 0, &disk_descriptor, error));
    off_t offset = (off_t)byte_source->discarded;
    if (lseek(disk_descriptor, offset, SEEK_SET) < 0)
        return report_spool_error(byte_source, error);
    while ((uint64_t)offset < byte_source->filled)
        if (sendfile(disk_descriptor, byte_source->spool, &offset,
                     byte_source->filled - (uint64_t)offset) <= 0)
            return report_spool_error(byte_source, error);
    int in_memory = byte_source->spool;
    byte_source->spool = disk_descriptor;
    disk_descriptor = in_memory; // NOLINT(clang-analyzer-deadcode.DeadStores): closed on leaving
    byte_source->on_disk = true;
    return LG_OK;
}

lg_status lg_byte_source_append(lg_byte_source *byte_source, const void *bytes, size_t count,
                                lg_error *error) {
    if (byte_source->spool < 0 && (byte_source->spool = memfd_create("leakgauge", MFD_CLOEXEC)) < 0)
        return report_spool_error(byte_source, error);
    if (!byte_source->on_disk &&
        byte_source->filled + count - byte_source->discarded > SPOOL_IN_MEMORY)
        LG_TRY(move_to_disk(byte_source, error));
    for (size_t done = 0; done < count;) {
        ssize_t written = pwrite(byte_source->spool, (const char *)bytes + done, count - done,
                                 (off_t)byte_source->filled);
        if (written <= 0)
            return report_spool_error(byte_source, error);
        done += (size_t)written;
        byte_source->filled += (uint64_t)written;
    }
    if (!byte_source->stream.pull)
        byte_source->size = byte_source->filled;
    return LG_OK;
}

lg_status lg_byte_source_fill(lg_byte_source *byte_source, uint64_t end, uint64_t *available,
                              lg_error *error) {
    LG_OWNED char *block = NULL;
    while (byte_source->stream.pull && byte_source->filled < lg_min(end, byte_source->size)) {
        size_t byte_count = 0;
        if (!block)
            LG_TRY(LG_NEW(block, PULL_BYTES, error));
        if (end - byte_source->filled >
            SPOOL_IN_MEMORY / 2) /* otherwise a pass reports its progress */
            LG_TRY(lg_reader_report_progress(byte_source->reader_context, byte_source->filled,
                                             byte_source->size, error));
        LG_TRY(byte_source->stream.pull(byte_source, block, PULL_BYTES, &byte_count, error));
        LG_TRY(lg_byte_source_append(byte_source, block, byte_count, error));
        if (byte_count == 0)
            byte_source->size = byte_source->filled;
    }
    *available = lg_min(end, byte_source->size);
    return LG_OK;
}

/* Files are opened for each access, so that a capture may have any number of them. */
static lg_status access_bytes(lg_byte_source *byte_source, uint64_t offset, size_t count,
                              int *descriptor, lg_error *error) {
    uint64_t end = 0, available = 0;
    if (offset < byte_source->discarded)
        lg_byte_source_close_handles(byte_source);
    if (offset < byte_source->discarded)
        return lg_fail(error, LG_BAD_USAGE, "%s cannot be read twice; save it to a file first",
                       byte_source->name);
    if (__builtin_add_overflow(offset, count, &end))
        end = UINT64_MAX;
    LG_TRY(lg_byte_source_fill(byte_source, end, &available, error));
    if (available < end)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: cut short or damaged: %zu bytes are due at offset %zu, but it ends "
                       "at %zu",
                       byte_source->name, count, (size_t)offset, (size_t)available);
    *descriptor = byte_source->is_spool ? fcntl(byte_source->spool, F_DUPFD_CLOEXEC, 0)
                                        : open(byte_source->name, O_RDONLY | O_CLOEXEC);
    struct stat file_status;
    if (*descriptor < 0 || fstat(*descriptor, &file_status) != 0)
        return lg_report_read_error(byte_source->name, errno, error);
    if ((uint64_t)file_status.st_size < end)
        return lg_fail(error, LG_BAD_INPUT, "%s became shorter while it was read",
                       byte_source->name);
    return LG_OK;
}

lg_status lg_byte_source_copy(lg_byte_source *byte_source, uint64_t offset, size_t count, void *out,
                              lg_error *error) {
    LG_DESCRIPTOR descriptor = -1;
    if (count)
        LG_TRY(access_bytes(byte_source, offset, count, &descriptor, error));
    int failure = lg_read_at_offset(descriptor, offset, count, out);
    return failure ? lg_report_read_error(byte_source->name, failure, error) : LG_OK;
}

lg_status lg_byte_source_get_view(lg_byte_source *byte_source, uint64_t offset, size_t count,
                                  lg_view_buffer *view_buffer, const char **bytes,
                                  lg_error *error) {
    if (count < MIN_MAPPED_BYTES) {
        LG_TRY(lg_view_buffer_reserve(view_buffer, count, error));
        *bytes = view_buffer->buffer;
        return lg_byte_source_copy(byte_source, offset, count, view_buffer->buffer, error);
    }
    LG_DESCRIPTOR descriptor = -1;
    LG_TRY(access_bytes(byte_source, offset, count, &descriptor, error));
    /* The name of a spool may be that of the smaller file that it was decompressed from. */
    const char *name = byte_source->is_spool ? "a temporary copy" : byte_source->name;
    return lg_view_buffer_map_file(view_buffer, descriptor, name, offset, count, bytes, error);
}

lg_status lg_byte_source_open_descriptor(lg_byte_source *byte_source, int *descriptor,
                                         lg_error *error) {
    return access_bytes(byte_source, 0, byte_source->size, descriptor, error);
}

void lg_byte_source_discard_prefix(lg_byte_source *byte_source, uint64_t offset) {
    offset = lg_min(offset, byte_source->filled) / LG_HUGE_PAGE * LG_HUGE_PAGE;
    if (byte_source->stream.pull && !byte_source->is_shared && offset > byte_source->discarded &&
        fallocate(byte_source->spool, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)byte_source->discarded, (off_t)(offset - byte_source->discarded)) == 0)
        byte_source->discarded = offset;
}

lg_status lg_byte_source_get_path(lg_byte_source *byte_source, char **path, lg_error *error) {
    uint64_t available = 0;
    byte_source->is_shared = true;
    LG_TRY(lg_byte_source_fill(byte_source, UINT64_MAX, &available, error));
    return byte_source->is_spool ? LG_PRINT(*path, error, "/proc/self/fd/%d", byte_source->spool)
                                 : LG_PRINT(*path, error, "%s", byte_source->name);
}
