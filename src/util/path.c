#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINK_DEPTH = 40 };

const char *lg_get_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *lg_get_parent_path(const char *path) {
    int length = (int)(lg_get_file_name(path) - path);
    return length ? lg_format_string("%.*s", length - (length > 1), path) : lg_format_string(".");
}

lg_status lg_resolve_links(const char *path, char **target_path, lg_error *error) {
    LG_OWNED char *current = lg_format_string("%s", path);
    for (int depth = 0; current; depth++) {
        char link[PATH_MAX];
        ssize_t length = readlink(current, link, sizeof link);
        if (length <= 0) {
            *target_path = LG_TAKE(current);
            return LG_OK;
        }
        if (depth == MAX_LINK_DEPTH)
            return lg_fail(error, LG_FILE_ERROR, "%s: cannot write: %s", path, strerror(ELOOP));
        LG_OWNED char *previous = LG_TAKE(current);
        int prefix_length = *link == '/' ? 0 : (int)(lg_get_file_name(previous) - previous);
        current = lg_format_string("%.*s%.*s", prefix_length, previous, (int)length, link);
    }
    return lg_fail(error, LG_NO_MEMORY, "out of memory");
}

lg_status lg_create_directories(const char *path, lg_error *error) {
    LG_OWNED char *prefix = lg_format_string("%s/", path);
    if (!prefix)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    for (char *slash = prefix; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return lg_fail(error, LG_FILE_ERROR, "%s: cannot create the directory: %m", prefix);
    }
    return LG_OK;
}

lg_status lg_check_directory_writable(const char *path, lg_error *error) {
    LG_OWNED char *ancestor = lg_format_string("%s", path);
    while (ancestor && access(ancestor, F_OK) != 0 && errno == ENOENT &&
           strcmp(ancestor, ".") != 0) {
        LG_OWNED char *child = LG_TAKE(ancestor);
        ancestor = lg_get_parent_path(child);
    }
    LG_OWNED char *directory = ancestor ? lg_format_string("%s/", ancestor) : NULL;
    if (!directory || access(directory, W_OK | X_OK) != 0)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot write there: %m", path);
    return LG_OK;
}

bool lg_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && lg_is_same_inode(&first, &second);
}
