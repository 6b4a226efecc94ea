/* File names and file identities. Release every returned string. */
#pragma once

#include <sys/stat.h>

#include "util/base.h"

/* Follows symbolic links in the last component. The target need not exist. */
lg_status lg_resolve_links(const char *path, char **target_path, lg_error *error);

/* "a/b" for "a/b/c" and "." for "c". NULL when out of memory. */
char *lg_get_parent_path(const char *path);

/* Points into `path`, after its last slash. */
const char *lg_get_file_name(const char *path);

/* Creates `path` and its missing ancestors. */
lg_status lg_create_directories(const char *path, lg_error *error);

/* Fails if `path` is neither a writable directory nor one that can be created. */
lg_status lg_check_directory_writable(const char *path, lg_error *error);

static inline bool lg_is_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether both paths exist and name one file or directory. */
bool lg_is_same_file(const char *a, const char *b);
