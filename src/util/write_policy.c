#include "util/write_policy.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "util/descriptor.h"
#include "util/manifest.h"
#include "util/path.h"

enum { LOCK_RETRY_MICROSECONDS = 20000 };

typedef struct {
    char *path;
    char *target_path; /* with links resolved */
    lg_ownership ownership;
    struct stat old_file; /* when it was declared; st_mode is 0 if there was none */

    bool was_private, is_private, is_removed, is_committed;
    lg_output *output;
} declared_file;

typedef struct {
    dev_t device;
    ino_t inode;
} file_id;

struct lg_write_policy {
    lg_context *context;
    bool force;
    const char *directory;       /* the path of the declared one, or NULL */
    int lock;                    /* a descriptor, or -1 */
    pthread_mutex_t input_mutex; /* a read-ahead thread may open files */
    file_id *inputs;
    size_t input_count;
    declared_file *files;
    size_t file_count;
    char **adopted_paths;
    size_t adopted_count;
};

lg_status lg_write_policy_create(lg_context *context, bool force, lg_write_policy **policy,
                                 lg_error *error) {
    LG_TRY(LG_NEW(*policy, 1, error));
    **policy = (lg_write_policy){context, force, NULL, -1, PTHREAD_MUTEX_INITIALIZER};
    lg_context_set_write_policy(context, *policy);
    return LG_OK;
}

void lg_write_policy_destroy(lg_write_policy *policy) {
    if (!policy)
        return;
    lg_context_set_write_policy(policy->context, NULL);
    for (size_t i = 0; i < policy->file_count; i++) {
        lg_output_destroy(policy->files[i].output);
        lg_release(policy->files[i].path);
        lg_release(policy->files[i].target_path);
    }
    for (size_t i = 0; i < policy->adopted_count; i++)
        lg_release(policy->adopted_paths[i]);
    lg_release((void *)policy->adopted_paths);
    lg_unlock_descriptor(policy->lock);
    lg_release(policy->files);
    lg_release(policy->inputs);
    lg_release(policy);
}

static lg_status report_input_conflict(const declared_file *file, lg_error *error) {
    return lg_fail(error, LG_BAD_USAGE,
                   "%s is an input of this run and cannot also be its output; choose another %s",
                   file->path, S_ISDIR(file->old_file.st_mode) ? "directory" : "output path");
}

lg_status lg_register_input(lg_context *context, const char *path, lg_error *error) {
    lg_write_policy *policy = context ? lg_context_get_write_policy(context) : NULL;
    struct stat input;
    if (!policy || (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(path, &input)) != 0)
        return LG_OK;
    for (size_t i = 0; i < policy->file_count; i++)
        if (policy->files[i].old_file.st_mode &&
            lg_is_same_inode(&input, &policy->files[i].old_file))
            return report_input_conflict(&policy->files[i], error);
    pthread_mutex_lock(&policy->input_mutex);
    lg_status status = LG_GROW(policy->inputs, policy->input_count, error);
    if (status == LG_OK)
        policy->inputs[policy->input_count++] = (file_id){input.st_dev, input.st_ino};
    pthread_mutex_unlock(&policy->input_mutex);
    return status;
}

static declared_file *find_file(const lg_write_policy *policy, const char *path) {
    for (size_t i = 0; i < policy->file_count; i++)
        if (strcmp(policy->files[i].path, path) == 0)
            return &policy->files[i];
    return NULL;
}

static lg_status append_file(lg_write_policy *policy, const char *path, declared_file **file,
                             lg_error *error) {
    LG_TRY(LG_GROW(policy->files, policy->file_count, error));
    LG_OWNED char *copy = lg_format_string("%s", path);
    if (!copy)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    *file = &policy->files[policy->file_count++];
    (*file)->path = LG_TAKE(copy);
    LG_TRY(lg_resolve_links(path, &(*file)->target_path, error));
    struct stat *old_file = &(*file)->old_file;
    if (stat(path, old_file) != 0)
        *old_file = (struct stat){0};
    for (size_t i = 0; old_file->st_mode && i < policy->input_count; i++)
        if (policy->inputs[i].device == old_file->st_dev &&
            policy->inputs[i].inode == old_file->st_ino)
            return report_input_conflict(*file, error);
    return LG_OK;
}

static lg_status check_ownership(lg_write_policy *policy, declared_file *file, lg_error *error) {
    const char *reason = "leakgauge did not write it";
    bool is_owned = file->ownership == LG_OWNED_VERIFIED;
    file->was_private = is_owned;
    if (file->ownership == LG_NOT_OWNED) {
        reason = "it is neither a state that this run resumes or merges nor a template that it "
                 "retrains";
    } else if (!is_owned) {
        LG_OWNED char *directory = lg_get_parent_path(file->target_path);
        LG_SCOPED(lg_manifest) manifest = NULL;
        LG_TRY(lg_manifest_read(directory ? directory : ".", false, &manifest, error));
        lg_manifest_entry attribute;
        const lg_manifest_entry *entry =
            lg_read_checksum_attribute(file->target_path, &attribute)
                ? &attribute
                : lg_manifest_find_entry(manifest, lg_get_file_name(file->target_path));
        bool is_adopted = !entry && file->ownership == LG_OWNED_BY_FORMAT;
        if (is_adopted)
            LG_TRY(lg_write_policy_adopt_file(policy, file->path, error));
        is_owned = entry ? lg_manifest_entry_matches(entry, file->target_path) : is_adopted;
        file->was_private = is_owned && entry && entry->is_private;
        reason = entry ? "it was modified after leakgauge wrote it" : reason;
    }
    if (is_owned || policy->force)
        return LG_OK;
    return lg_fail(error, LG_BAD_USAGE,
                   "%s exists and %s; choose another output path, or pass --force to replace it",
                   file->path, reason);
}

static bool have_same_target(const declared_file *a, const declared_file *b) {
    if (strcmp(lg_get_file_name(a->target_path), lg_get_file_name(b->target_path)) != 0)
        return false;
    LG_OWNED char *first = lg_get_parent_path(a->target_path);
    LG_OWNED char *second = lg_get_parent_path(b->target_path);
    return first && second && lg_is_same_file(first, second);
}

lg_status lg_write_policy_declare_file(lg_write_policy *policy, const char *path,
                                       lg_ownership ownership, lg_error *error) {
    declared_file *file = NULL;
    LG_TRY(append_file(policy, path, &file, error));
    file->ownership = ownership;
    for (const declared_file *other = policy->files; other < file; other++)
        if (have_same_target(other, file))
            return lg_fail(error, LG_BAD_USAGE, "the outputs %s and %s are the same file",
                           other->path, path);
    mode_t mode = file->old_file.st_mode;
    if (mode && !S_ISREG(mode))
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot write: it is %s", path,
                       S_ISDIR(mode) ? "a directory" : "not a regular file");
    return mode ? check_ownership(policy, file, error) : LG_OK;
}

lg_status lg_write_policy_declare_directory(lg_write_policy *policy, const char *path,
                                            lg_error *error) {
    declared_file *directory = NULL;

    LG_TRY(lg_check_directory_writable(path, error));
    LG_TRY(append_file(policy, path, &directory, error));
    policy->directory = directory->path;
    return LG_OK;
}

lg_status lg_write_policy_adopt_file(lg_write_policy *policy, const char *path, lg_error *error) {
    LG_TRY(LG_GROW(policy->adopted_paths, policy->adopted_count, error));
    return lg_resolve_links(path, &policy->adopted_paths[policy->adopted_count++], error);
}

/* The previous holder renames a new file over the locked one, so the inode is checked again. */
lg_status lg_write_policy_lock_file(lg_write_policy *policy, const char *path, lg_error *error) {
    for (struct stat locked, current; stat(path, &current) == 0 && S_ISREG(current.st_mode);) {
        lg_unlock_descriptor(policy->lock);
        if ((policy->lock = open(path, O_RDWR | O_CLOEXEC)) < 0) /* NFS requires write access */
            policy->lock = open(path, O_RDONLY | O_CLOEXEC);
        if (flock(policy->lock, LOCK_EX | LOCK_NB) != 0) {
            if (errno != EWOULDBLOCK)
                break; /* no lock support: the commit still detects another writer */
            LG_TRY(lg_context_report_progress(policy->context, "waiting for the state's lock", "",
                                              0, 0, error));
            usleep(LOCK_RETRY_MICROSECONDS);
        } else if (fstat(policy->lock, &locked) == 0 && stat(path, &current) == 0 &&
                   lg_is_same_inode(&locked, &current)) {
            break;
        }
    }
    return LG_OK;
}

static lg_status get_declared_file(lg_write_policy *policy, const char *path, declared_file **file,
                                   lg_error *error) {
    if (!find_file(policy, path))
        LG_TRY(lg_write_policy_declare_file(policy, path, LG_OWNED_IF_LISTED, error));
    *file = find_file(policy, path);
    return LG_OK;
}

lg_status lg_write_policy_open_file(lg_write_policy *policy, const char *path, bool is_private,
                                    lg_output **output, lg_error *error) {
    declared_file *file = NULL;
    LG_TRY(get_declared_file(policy, path, &file, error));
    file->is_private = is_private;
    /* The permissions of a file without a key say nothing about who may read one. */
    lg_file_access file_access = !is_private         ? LG_ACCESS_DEFAULT
                                 : file->was_private ? LG_ACCESS_PRIVATE
                                                     : LG_ACCESS_RESTRICTED;
    lg_output_destroy(LG_TAKE(file->output));
    LG_TRY(lg_output_create(path, file_access, &file->output, error));
    *output = file->output;
    return LG_OK;
}

lg_status lg_write_policy_remove_file(lg_write_policy *policy, const char *path, lg_error *error) {
    declared_file *file = NULL;
    LG_TRY(get_declared_file(policy, path, &file, error));
    file->is_removed = true;
    return LG_OK;
}

static bool uses_manifest(const declared_file *file) {
    return file->ownership < LG_OWNED_VERIFIED;
}

static bool is_pending(const declared_file *file) {
    return (file->output || file->is_removed) && !file->is_committed;
}

static lg_status check_target_unchanged(lg_write_policy *policy, declared_file *file,
                                        lg_error *error) {
    struct stat current;
    const struct stat *old_file = &file->old_file;
    if (policy->force || stat(file->path, &current) != 0 ||
        (old_file->st_mode && lg_is_same_inode(&current, old_file) &&
         current.st_size == old_file->st_size &&
         memcmp(&current.st_mtim, &old_file->st_mtim, sizeof current.st_mtim) == 0))
        return LG_OK;
    if (!uses_manifest(file))
        return lg_fail(error, LG_FILE_ERROR,
                       "%s was written by another process during this run; repeat the run",
                       file->path);
    file->ownership = LG_OWNED_IF_LISTED; /* another run may have written it */
    return check_ownership(policy, file, error);
}

/* Replaces `*manifest`, after writing it, unless it is that of the directory of `path`. */
static lg_status select_manifest(const char *path, lg_manifest **manifest, lg_error *error) {
    LG_OWNED char *directory = lg_get_parent_path(path);
    if (!directory)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    if (*manifest && strcmp(directory, (*manifest)->directory) == 0)
        return LG_OK;
    if (*manifest)
        lg_manifest_write(*manifest, NULL);
    lg_manifest_destroy(LG_TAKE(*manifest));
    return lg_manifest_read(directory, true, manifest, error);
}

/* A result directory has a manifest, since that survives copying and archiving. */
static lg_status commit_file(const lg_write_policy *policy, declared_file *file,
                             lg_manifest **manifest, lg_error *error) {
    if (file->output)
        LG_TRY(lg_output_commit(file->output, !uses_manifest(file), error));
    else if (unlink(file->path) != 0 && errno != ENOENT)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot delete: %m", file->path);
    file->is_committed = true;
    LG_OWNED char *parent = lg_get_parent_path(file->path);
    bool is_in_directory =
        policy->directory && parent && lg_is_same_file(parent, policy->directory);
    if (!file->output || !uses_manifest(file) ||
        (!is_in_directory && lg_write_checksum_attribute(file->target_path, file->is_private)))
        return LG_OK;
    LG_TRY(select_manifest(file->target_path, manifest, error));
    return lg_manifest_add_file(*manifest, lg_get_file_name(file->target_path), file->is_private,
                                error);
}

lg_status lg_write_policy_commit(lg_write_policy *policy, lg_error *error) {
    declared_file *end = policy->files + policy->file_count;
    bool has_listed_file = false;
    for (declared_file *file = policy->files; file < end; file++)
        if (is_pending(file)) {
            if (file->output)
                LG_TRY(lg_output_flush(file->output, error));
            LG_TRY(check_target_unchanged(policy, file, error));
            has_listed_file |= uses_manifest(file);
        }
    LG_SCOPED(lg_manifest) manifest = NULL;
    lg_status status = LG_OK;
    for (size_t i = 0; has_listed_file && i < policy->adopted_count; i++) {
        const char *path = policy->adopted_paths[i];
        LG_TRY(select_manifest(path, &manifest, error));
        LG_TRY(lg_manifest_add_file(manifest, lg_get_file_name(path), false, error));
    }
    for (declared_file *file = policy->files; file < end && status == LG_OK; file++)
        if (is_pending(file))
            status = commit_file(policy, file, &manifest, error);
    /* Without a manifest the outputs are still valid; the next run asks for --force. */
    if (manifest)
        lg_manifest_write(manifest, NULL);
    return status;
}

bool lg_write_policy_is_committed(const lg_write_policy *policy, const char *path) {
    const declared_file *file = find_file(policy, path);
    return file && file->is_committed;
}
