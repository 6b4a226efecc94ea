/* The hidden file in each output directory that lists the checksums of leakgauge's own files. */
#pragma once

#include "util/base.h"

#define LG_MANIFEST_NAME ".leakgauge-manifest"

typedef struct {
    char *name;
    uint64_t size, checksum;
    bool is_private; /* a key follows from the contents */
} lg_manifest_entry;

typedef struct lg_manifest {
    char *directory;
    lg_manifest_entry *entries;
    size_t count;
    int lock; /* a descriptor of the directory, or -1 */
} lg_manifest;

/* A missing or unreadable manifest is empty. With `for_update` the directory stays locked until
 * lg_manifest_destroy. */
lg_status lg_manifest_read(const char *directory, bool for_update, lg_manifest **manifest,
                           lg_error *error);
void lg_manifest_destroy(lg_manifest *manifest);
LG_DEFINE_SCOPED(lg_manifest)

/* NULL if `name` is not listed. */
const lg_manifest_entry *lg_manifest_find_entry(const lg_manifest *manifest, const char *name);

/* Whether the file at `path` has the size and checksum of `entry`. */
bool lg_manifest_entry_matches(const lg_manifest_entry *entry, const char *path);

/* Lists the current contents of the file `name`, if it exists. */
lg_status lg_manifest_add_file(lg_manifest *manifest, const char *name, bool is_private,
                               lg_error *error);

/* The same entry as an extended attribute of the file itself, which adds nothing to a directory of
 * captures. Both return false where the file system has no such attributes. */
bool lg_write_checksum_attribute(const char *path, bool is_private);
bool lg_read_checksum_attribute(const char *path, lg_manifest_entry *entry);

/* Omits the files that no longer exist. */
lg_status lg_manifest_write(lg_manifest *manifest, lg_error *error);
