/* NPZ, and zipped ChipWhisperer projects. Members are streams, so their checksums are verified. */
#include <string.h>
#include <zip.h>

#include "io/npy.h"
#include "io/project.h"

typedef struct {
    zip_t *archive;
    size_t users; /* open members */
} shared_archive;

static void close_handles(lg_file *file) {
    shared_archive *shared = file->handle;
    if (!shared || shared->users)
        return;
    zip_discard(shared->archive);
    lg_release(LG_TAKE(file->handle));
}

static lg_status open_handle(lg_file *file, zip_t **archive, lg_error *error) {
    if (!file->handle) {
        LG_OWNED char *path = NULL;
        LG_OWNED shared_archive *shared = NULL;
        LG_TRY(lg_byte_source_get_path(file->byte_source, &path, error));
        LG_TRY(LG_NEW(shared, 1, error));
        if (!(shared->archive = zip_open(path, ZIP_RDONLY, NULL)))
            return lg_fail(error, LG_BAD_INPUT, "%s is cut short, or not a zip file", file->name);
        file->handle = LG_TAKE(shared);
    }
    *archive = ((shared_archive *)file->handle)->archive;
    return LG_OK;
}

static lg_status pull_member(lg_byte_source *byte_source, void *out, size_t limit,
                             size_t *byte_count, lg_error *error) {
    lg_byte_stream *stream = &byte_source->stream;
    lg_file *file = stream->owner;
    zip_t *archive = NULL;
    LG_TRY(open_handle(file, &archive, error));
    if (!stream->handle && (stream->handle = zip_fopen_index(archive, stream->number, 0)))
        ((shared_archive *)file->handle)->users++;
    if (!stream->handle)
        return lg_fail(error, LG_BAD_INPUT, "%s: %s", byte_source->name, zip_strerror(archive));
    zip_int64_t count = zip_fread(stream->handle, out, limit);
    bool at_end = count >= 0 && byte_source->filled + (uint64_t)count >= byte_source->size;
    if (count < 0 || (at_end && zip_fread(stream->handle, &(char){0}, 1) < 0))
        return lg_fail(error, LG_BAD_INPUT, "%s is damaged: %s", byte_source->name,
                       zip_file_strerror(stream->handle));
    *byte_count = (size_t)count;
    return LG_OK;
}

static void close_member(lg_byte_source *byte_source) {
    lg_file *file = byte_source->stream.owner;
    if (!byte_source->stream.handle)
        return;
    zip_fclose(LG_TAKE(byte_source->stream.handle));
    ((shared_archive *)file->handle)->users--;
}

static lg_status find_member(lg_file *file, const char *path, lg_byte_source **byte_source,
                             uint64_t *offset, uint64_t *size, lg_error *error) {
    zip_t *archive = NULL;
    zip_stat_t member_status;
    LG_OWNED char *name = NULL;
    LG_TRY(open_handle(file, &archive, error));
    if (zip_stat(archive, path, 0, &member_status) != 0)
        return LG_OK;
    LG_TRY(LG_PRINT(name, error, "%s:%s", file->name, path));
    LG_TRY(lg_byte_source_create(file->reader_context, name, byte_source, error));
    (*byte_source)->stream = (lg_byte_stream){pull_member, close_member, file, member_status.index};
    *size = (*byte_source)->size = member_status.size;
    *offset = 0;
    return LG_OK;
}

static lg_status add_array(lg_file *file, const char *path, lg_error *error) {
    LG_OWNED char *name = NULL;
    lg_byte_source *byte_source = NULL;
    uint64_t offset = 0, size = 0;
    LG_TRY(LG_PRINT(name, error, "%.*s", (int)strlen(path) - 4, path));
    LG_TRY(find_member(file, path, &byte_source, &offset, &size, error));
    if (!byte_source)
        return LG_OK;
    LG_TRY(lg_npy_add_entries(file, byte_source, offset, name, error));
    lg_byte_source_close_handles(byte_source);
    return LG_OK;
}

/* An archive of one other file, such as a table, stands for that file. */
static lg_status open_only_member(lg_file *file, zip_t *archive, lg_error *error) {
    const char *only_path = NULL;
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        const char *path = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (!path || lg_file_has_suffix(path, "/") || strstr(path, "__MACOSX"))
            continue;
        if (only_path)
            return lg_fail(error, LG_BAD_INPUT,
                           "%s holds several files and no NPY array; unpack it", file->name);
        only_path = path;
    }
    lg_byte_source *contents = NULL;
    uint64_t offset = 0, size = 0;
    if (only_path)
        LG_TRY(find_member(file, only_path, &contents, &offset, &size, error));
    if (!contents)
        return LG_OK;
    contents->is_shared = true;
    contents->stream.close = NULL; /* its reader may look at any part again */
    lg_status status = lg_byte_source_fill(contents, UINT64_MAX, &size, error);
    close_member(contents);
    return status == LG_OK ? lg_file_open_nested(file, contents, error) : status;
}

static lg_status open_zip(lg_file *file, lg_error *error) {
    static const char *const SUFFIXES[] = {".cwp", ".npy"};
    zip_t *archive = NULL;
    LG_TRY(open_handle(file, &archive, error));
    for (size_t kind = 0; kind < LG_COUNT(SUFFIXES) && !file->count; kind++)
        for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
            const char *path = zip_get_name(archive, (zip_uint64_t)i, 0);
            if (path && zip_name_locate(archive, path, 0) != i)
                return lg_fail(error, LG_BAD_INPUT,
                               "%s holds the member %s twice; save it again with one", file->name,
                               path);
            if (path && lg_file_has_suffix(path, SUFFIXES[kind]) && !strstr(path, "__MACOSX"))
                LG_TRY(kind ? add_array(file, path, error)
                            : lg_project_add_segments(file, path, find_member, error));
        }
    return file->count ? LG_OK : open_only_member(file, archive, error);
}

static bool recognise_format(const lg_file *file, const char *head) {
    return memcmp(head, "PK\3\4", 4) == 0 || lg_file_has_suffix(file->name, ".npz");
}

const lg_reader lg_zip_reader = {"zip", recognise_format, open_zip, lg_npy_decode_strings,
                                 NULL,  close_handles};
