#include "util/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "util/descriptor.h"
#include "util/output_file.h"

enum { BYTES_PER_READ = 1 << 18, LOCK_ATTEMPTS = 2000, LOCK_RETRY_MICROSECONDS = 5000 };
static const char HEADER[] = "leakgauge manifest 1: XXH3 checksum, size, is private, name\n";

static bool compute_checksum(const char *path, lg_manifest_entry *entry) {
    LG_DESCRIPTOR descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    LG_OWNED char *block = lg_alloc_scratch(BYTES_PER_READ, 1, NULL);
    if (descriptor < 0 || !block)
        return false;
    XXH3_state_t hash = {0};
    XXH3_64bits_reset(&hash);
    ssize_t count = 0;
    for (entry->size = 0; (count = read(descriptor, block, BYTES_PER_READ)) > 0;
         entry->size += (uint64_t)count)
        XXH3_64bits_update(&hash, block, (size_t)count);
    entry->checksum = XXH3_64bits_digest(&hash);
    return count == 0;
}

bool lg_manifest_entry_matches(const lg_manifest_entry *entry, const char *path) {
    struct stat file;
    lg_manifest_entry actual = {0};
    return stat(path, &file) == 0 && (uint64_t)file.st_size == entry->size &&
           compute_checksum(path, &actual) && actual.checksum == entry->checksum;
}

static const char ATTRIBUTE_NAME[] = "user.leakgauge.checksum";

bool lg_write_checksum_attribute(const char *path, bool is_private) {
    lg_manifest_entry entry = {0};
    return compute_checksum(path, &entry) &&
           setxattr(path, ATTRIBUTE_NAME, (uint64_t[]){entry.size, entry.checksum, is_private},
                    3 * sizeof(uint64_t), 0) == 0;
}

bool lg_read_checksum_attribute(const char *path, lg_manifest_entry *entry) {
    uint64_t fields[3];
    if (getxattr(path, ATTRIBUTE_NAME, fields, sizeof fields) != sizeof fields)
        return false;
    *entry = (lg_manifest_entry){NULL, fields[0], fields[1], fields[2]};
    return true;
}

const lg_manifest_entry *lg_manifest_find_entry(const lg_manifest *manifest, const char *name) {
    for (size_t i = 0; i < manifest->count; i++)
        if (strcmp(manifest->entries[i].name, name) == 0)
            return &manifest->entries[i];
    return NULL;
}

static lg_status append_entry(lg_manifest *manifest, const char *name, lg_manifest_entry entry,
                              lg_error *error) {
    LG_TRY(LG_GROW(manifest->entries, manifest->count, error));
    if (!(entry.name = lg_format_string("%s", name)))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    manifest->entries[manifest->count++] = entry;
    return LG_OK;
}

static lg_status read_entries(FILE *stream, lg_manifest *manifest, lg_error *error) {
    char line[NAME_MAX + 64];
    if (!fgets(line, sizeof line, stream) || strcmp(line, HEADER) != 0)
        return LG_OK;
    while (fgets(line, sizeof line, stream)) {
        char *next = line;
        lg_manifest_entry entry = {.checksum = strtoull(next, &next, 16)};
        entry.size = strtoull(next, &next, 10);
        entry.is_private = strtoul(next, &next, 10);
        next[strcspn(next, "\n")] = '\0';
        if (*next == ' ')
            LG_TRY(append_entry(manifest, next + 1, entry, error));
    }
    return LG_OK;
}

/* With a timeout, because `flock DIRECTORY leakgauge ...` holds the same lock for the whole run. */
static int lock_directory(const char *directory) {
    int descriptor = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int attempt = 0; descriptor >= 0 && attempt < LOCK_ATTEMPTS; attempt++) {
        if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(LOCK_RETRY_MICROSECONDS);
    }
    return descriptor;
}

lg_status lg_manifest_read(const char *directory, bool for_update, lg_manifest **manifest,
                           lg_error *error) {
    LG_SCOPED(lg_manifest) loaded = NULL;
    LG_TRY(LG_NEW(loaded, 1, error));
    loaded->lock = for_update ? lock_directory(directory) : -1;
    LG_OWNED char *path = lg_format_string("%s/" LG_MANIFEST_NAME, directory);
    if (!path || !(loaded->directory = lg_format_string("%s", directory)))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    struct stat file;
    FILE *stream = lstat(path, &file) == 0 && S_ISREG(file.st_mode) ? fopen(path, "re") : NULL;
    if (stream) {
        lg_status status = read_entries(stream, loaded, error);
        fclose(stream);
        LG_TRY(status);
    }
    *manifest = LG_TAKE(loaded);
    return LG_OK;
}

void lg_manifest_destroy(lg_manifest *manifest) {
    if (!manifest)
        return;
    lg_unlock_descriptor(manifest->lock);
    for (size_t i = 0; i < manifest->count; i++)
        lg_release(manifest->entries[i].name);
    lg_release(manifest->entries);
    lg_release(manifest->directory);
    lg_release(manifest);
}

lg_status lg_manifest_add_file(lg_manifest *manifest, const char *name, bool is_private,
                               lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/%s", manifest->directory, name);
    lg_manifest_entry entry = {.is_private = is_private};
    if (!path || strchr(name, '\n') || !compute_checksum(path, &entry))
        return LG_OK;
    const lg_manifest_entry *listed = lg_manifest_find_entry(manifest, name);
    if (!listed)
        return append_entry(manifest, name, entry, error);
    entry.name = listed->name;
    manifest->entries[listed - manifest->entries] = entry;
    return LG_OK;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const lg_manifest_entry *)a)->name, ((const lg_manifest_entry *)b)->name);
}

lg_status lg_manifest_write(lg_manifest *manifest, lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/" LG_MANIFEST_NAME, manifest->directory);
    struct stat file;
    if (!path || (lstat(path, &file) == 0 && !S_ISREG(file.st_mode)))
        return lg_fail(error, LG_FILE_ERROR, "%s/" LG_MANIFEST_NAME " is not a regular file",
                       manifest->directory);
    LG_SCOPED(lg_output) output = NULL;
    LG_TRY(lg_output_create(path, LG_ACCESS_DEFAULT, &output, error));
    if (manifest->count)
        qsort(manifest->entries, manifest->count, sizeof *manifest->entries, compare_entries);
    fputs(HEADER, output->stream);
    for (size_t i = 0; i < manifest->count; i++) {
        const lg_manifest_entry *entry = &manifest->entries[i];
        if (faccessat(manifest->lock, entry->name, F_OK, 0) == 0)
            fprintf(output->stream, "%016" PRIx64 " %" PRIu64 " %d %s\n", entry->checksum,
                    entry->size, entry->is_private, entry->name);
    }
    return lg_output_commit(output, false, error);
}
