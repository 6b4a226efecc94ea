/* A .cwp lists segments; each has a .cfg, and NPY files that share a prefix. */
#include "io/project.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "io/npy.h"

enum { MAX_SETTINGS_LENGTH = 1 << 20 };

/* The "name = value" lines of a file, cut in place. */
typedef struct {
    char *text;
    struct {
        const char *name, *value;
    } * items;
    size_t count;
} setting_list;

static void clear_settings(setting_list *settings) {
    lg_release(settings->text);
    lg_release(settings->items);
}

static lg_status read_settings(lg_file *file, const char *path, lg_member_finder *find,
                               setting_list *settings, lg_error *error) {
    lg_byte_source *byte_source = NULL;
    uint64_t offset = 0, size = 0;
    LG_TRY(find(file, path, &byte_source, &offset, &size, error));
    if (!byte_source || size > MAX_SETTINGS_LENGTH)
        return lg_fail(error, LG_BAD_INPUT, "%s: %s is %s", file->name, path,
                       byte_source ? "past the limit of 1 MB" : "missing");
    LG_TRY(LG_NEW(settings->text, size + 1, error));
    char *text = settings->text;
    LG_TRY(lg_byte_source_copy(byte_source, offset, size, text, error));
    lg_byte_source_close_handles(byte_source);
    for (char *remainder = text, *value; (value = strsep(&remainder, "\r\n"));) {
        char *key = strsep(&value, "=");
        key += strspn(key, " \t");
        if (!value)
            continue;
        value += strspn(value, " \t\"");
        for (size_t end = strlen(value); end && strchr(" \t\"", value[end - 1]);)
            value[--end] = '\0';
        for (char *at = value; (at = strchr(at, '\\'));)
            *at = '/';
        key[strcspn(key, " \t")] = '\0';
        LG_TRY(LG_GROW(settings->items, settings->count, error));
        settings->items[settings->count].name = key;
        settings->items[settings->count++].value = value;
    }
    return LG_OK;
}

static const char *get_setting(const setting_list *settings, const char *key, size_t number) {
    char name[32];
    snprintf(name, sizeof name, number == LG_UNKNOWN ? "%s" : "%s%zu", key, number);
    for (size_t i = settings->count; i--;)
        if (strcmp(settings->items[i].name, name) == 0)
            return settings->items[i].value;
    return NULL;
}

static int get_directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* The arrays are allocated ahead, so only the .cfg knows how many rows were recorded. */
static lg_status add_segment(lg_file *file, const char *path, lg_member_finder *find,
                             lg_error *error) {
    static const char *const ARRAYS[] = {"traces", "textin", "textout", "keylist"};
    __attribute__((cleanup(clear_settings))) setting_list settings = {0};
    LG_TRY(read_settings(file, path, find, &settings, error));
    const char *prefix = get_setting(&settings, "prefix", LG_UNKNOWN);
    const char *count = get_setting(&settings, "numTraces", LG_UNKNOWN);
    if (!prefix || !count)
        return lg_fail(error, LG_BAD_INPUT, "%s gives no prefix and numTraces", path);
    size_t rows = lg_min(strtoull(count, NULL, 10), LG_MAX_ROWS);
    for (size_t i = 0; rows && i < LG_COUNT(ARRAYS); i++) {
        LG_OWNED char *member = NULL;
        lg_byte_source *byte_source = NULL;
        uint64_t offset = 0, size = 0;
        LG_TRY(LG_PRINT(member, error, "%.*s%s%s.npy", get_directory_length(path), path, prefix,
                        ARRAYS[i]));
        LG_TRY(find(file, member, &byte_source, &offset, &size, error));
        if (!byte_source && i == 0)
            return lg_fail(error, LG_BAD_INPUT, "%s: %s is missing", file->name, member);
        if (!byte_source)
            continue;
        size_t first = file->count;
        LG_TRY(lg_npy_add_entries(file, byte_source, offset, ARRAYS[i], error));
        lg_byte_source_close_handles(byte_source);
        for (lg_entry *entry = file->entries + first; entry < file->entries + file->count; entry++)
            entry->layout.rows = lg_min(entry->layout.rows, rows);
    }
    return LG_OK;
}

lg_status lg_project_add_segments(lg_file *file, const char *path, lg_member_finder *find,
                                  lg_error *error) {
    if (lg_file_has_suffix(path, ".cfg"))
        return add_segment(file, path, find, error);
    __attribute__((cleanup(clear_settings))) setting_list settings = {0};
    LG_TRY(read_settings(file, path, find, &settings, error));
    const char *listed = NULL;
    for (size_t i = 0; (listed = get_setting(&settings, "tracefile", i)); i++) {
        const char *enabled = get_setting(&settings, "enabled", i);
        LG_OWNED char *segment = NULL;
        LG_TRY(LG_PRINT(segment, error, "%.*s%s", get_directory_length(path), path, listed));
        if (enabled && strcasecmp(enabled, "true") != 0)
            lg_reader_add_warning(file->reader_context, "%s: segment %zu is disabled, and left out",
                                  file->name, i);
        else
            LG_TRY(add_segment(file, segment, find, error));
    }
    return LG_OK;
}

static lg_status find_on_disk(lg_file *file, const char *path, lg_byte_source **byte_source,
                              uint64_t *offset, uint64_t *size, lg_error *error) {
    *offset = 0;
    if (access(path, F_OK) != 0)
        return LG_OK;
    *byte_source = file->byte_source;
    if (strcmp(path, file->name) != 0)
        LG_TRY(lg_byte_source_open(file->reader_context, path, byte_source, error));
    *size = (*byte_source)->size;
    return LG_OK;
}

static bool recognise_format(const lg_file *file, const char *head) {
    (void)head;
    return lg_file_has_suffix(file->name, ".cwp") || lg_file_has_suffix(file->name, ".cfg");
}

static lg_status open_project(lg_file *file, lg_error *error) {
    return lg_project_add_segments(file, file->name, find_on_disk, error);
}

const lg_reader lg_project_reader = {"ChipWhisperer", recognise_format, open_project,
                                     lg_npy_decode_strings};
