#include "util/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/path.h"

enum { MAX_DRAFT_ATTEMPTS = 100 };

static lg_status report_write_error(const char *path, lg_error *error) {
    return lg_fail(error, LG_FILE_ERROR, "%s: cannot write: %m", path);
}

/* O_EXCL, because a file or a link may have the name already. */
static int create_draft(lg_output *output, mode_t mode) {
    for (int attempt = 0; attempt < MAX_DRAFT_ATTEMPTS; attempt++) {
        LG_OWNED char *path =
            lg_format_string("%s.%d%.0d.part", output->target_path, (int)gettid(), attempt);
        int descriptor = path ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode) : -1;
        if (descriptor >= 0)
            output->draft_path = LG_TAKE(path);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
    return -1;
}

/* Without the old group, its permission bits would apply to other users. */
static void copy_permissions(int descriptor, const struct stat *old_file) {
    bool has_group = fchown(descriptor, (uid_t)-1, old_file->st_gid) == 0;
    fchmod(descriptor, old_file->st_mode & (has_group ? 0777 : 0707));
}

lg_status lg_output_create(const char *path, lg_file_access file_access, lg_output **output,
                           lg_error *error) {
    LG_SCOPED(lg_output) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    if (!(created->path = lg_format_string("%s", path)))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_TRY(lg_resolve_links(path, &created->target_path, error));
    struct stat old_file;
    bool exists = stat(created->target_path, &old_file) == 0;
    int descriptor =
        create_draft(created, exists || file_access != LG_ACCESS_DEFAULT ? 0600 : 0666);
    if (descriptor < 0)
        return report_write_error(path, error);
    if (exists && file_access != LG_ACCESS_RESTRICTED)
        copy_permissions(descriptor, &old_file);
    if (!(created->stream = fdopen(descriptor, "w+b"))) {
        close(descriptor);
        return report_write_error(path, error);
    }
    *output = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_output_open(const char *path, lg_output **output, lg_error *error) {
    return lg_output_create(path, LG_ACCESS_PRIVATE, output, error);
}

lg_status lg_output_flush(lg_output *output, lg_error *error) {
    if (fflush(output->stream) != 0 || ferror(output->stream))
        return report_write_error(output->path, error);
    return LG_OK;
}

lg_status lg_output_commit(lg_output *output, bool is_durable, lg_error *error) {
    LG_TRY(lg_output_flush(output, error));
    if ((is_durable && fsync(fileno(output->stream)) != 0) ||
        fclose(LG_TAKE(output->stream)) != 0 ||
        rename(output->draft_path, output->target_path) != 0)
        return report_write_error(output->path, error);
    lg_release(LG_TAKE(output->draft_path));
    return LG_OK;
}

void lg_output_destroy(lg_output *output) {
    if (!output)
        return;
    if (output->stream)
        fclose(output->stream);
    if (output->draft_path)
        unlink(output->draft_path);
    lg_release(output->path);
    lg_release(output->target_path);
    lg_release(output->draft_path);
    lg_release(output);
}
