#include "io/source_lookup.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "io/directory.h"
#include "io/name_metadata.h"
#include "io/zarr.h"

enum { MAX_LISTED = 16 };

char *lg_source_split_name(char *text) {
    if (access(text, F_OK) == 0)
        return NULL;
    for (char *colon = text; (colon = strchr(colon, ':')); *colon++ = ':') {
        *colon = '\0';
        if (strcmp(text, "-") == 0 || access(text, F_OK) == 0)
            return colon + 1 + (colon[1] == '/');
    }
    return NULL;
}

bool lg_source_exists(const char *text) {
    LG_OWNED char *path = lg_format_string("%s", text);
    return path &&
           (strcmp(path, "-") == 0 || lg_source_split_name(path) || access(path, F_OK) == 0);
}

static lg_status add_named_entries(lg_file *file, const char *name, const char *role,
                                   lg_segment_list *segments, lg_error *error) {
    for (lg_entry *entry = file->entries; entry < file->entries + file->count; entry++) {
        if (strcmp(entry->name, name) != 0)
            continue;
        if (entry->error_message)
            return lg_fail(error, LG_BAD_INPUT, "%s %s",
                           lg_segment_get_name(&(lg_segment){*entry}).text, entry->error_message);
        LG_TRY(lg_entry_decode(entry, role, error));
        LG_TRY(lg_segment_list_add(segments, *entry, error));
    }
    return LG_OK;
}

/* Entries of one name count once. */
typedef struct {
    const lg_entry *entry;
    bool is_ambiguous;
} entry_match;

static void add_candidate(entry_match *match, const lg_entry *entry) {
    if (!match->entry)
        match->entry = entry;
    match->is_ambiguous |= strcmp(match->entry->name, entry->name) != 0;
}

static bool is_in_group(const lg_entry *entry, const char *group, size_t length) {
    return length == 0 || (strncmp(entry->name, group, length) == 0 && entry->name[length] == '/');
}

/* A scalar or a text is a setting, such as `samples`, and not the traces. */
static bool is_candidate(const lg_entry *entry, const char *role) {
    bool is_scalar = entry->layout.rows == 1 && entry->layout.columns == 1;
    return entry->is_unopenable || (!entry->error_message && !((is_scalar || entry->is_text) &&
                                                               lg_role_equals(role, "traces")));
}

static entry_match find_by_role(const lg_file *file, const char *group, size_t length,
                                const char *role) {
    entry_match usable = {0}, any = {0};
    for (const lg_entry *entry = file->entries; entry < file->entries + file->count; entry++)
        if (is_in_group(entry, group, length) && lg_role_equals(entry->role, role))
            add_candidate(is_candidate(entry, role) ? &usable : &any, entry);
    return usable.entry ? usable : any;
}

/* Scalars and text beside one array, as scopes write them, leave no doubt. */
static entry_match find_only_array(const lg_file *file, const char *group, const char *role) {
    entry_match all = {0}, arrays = {0};
    for (const lg_entry *entry = file->entries; entry < file->entries + file->count; entry++) {
        if (entry->is_named_only || !is_in_group(entry, group, strlen(group)))
            continue;
        add_candidate(&all, entry);
        bool other_role = entry->role && (lg_role_equals(role, "traces") || file->count > 1);
        if (!other_role && is_candidate(entry, "traces"))
            add_candidate(&arrays, entry);
    }
    bool for_another = all.entry && all.entry->role && lg_role_is_bytes(role);
    return !all.is_ambiguous && !for_another ? all
           : lg_role_equals(role, "traces")  ? arrays
                                             : (entry_match){0};
}

static lg_status report_file_contents(const lg_file *file, const char *name, const char *role,
                                      lg_error *error) {
    char list[1200] = "";
    size_t used = 0;
    for (size_t i = 0; i < lg_min(file->count, MAX_LISTED) && used < sizeof list - 140; i++) {
        const lg_entry *entry = &file->entries[i];
        lg_matrix layout = entry->layout;
        used += (size_t)sprintf(list + used, "%s%.60s", i ? ", " : "",
                                *entry->name ? entry->name : "one nameless array");
        if (entry->is_unopenable)
            used += (size_t)sprintf(list + used, " (cannot be opened)");
        if (!entry->error_message && layout.rows != LG_UNKNOWN)
            used += (size_t)sprintf(list + used, " (%zu x %zu %s)", layout.rows, layout.columns,
                                    lg_get_type_name(layout.type));
    }
    bool is_option = lg_role_is_bytes(role) || lg_role_equals(role, "labels");
    return lg_fail(error, LG_BAD_INPUT, "%s: %s %s. It holds %s%s. Pass %s%s%s%s:NAME", file->name,
                   *name ? "nothing to read is named" : "cannot tell which array is the",
                   *name ? name : role, file->count ? list : "no arrays",
                   file->count > MAX_LISTED ? ", ..." : "", is_option ? "--" : "",
                   is_option ? role : "", is_option ? " " : "", file->name);
}

static lg_status add_from_file(lg_file *file, const char *name, const char *role,
                               lg_segment_list *segments, lg_error *error) {
    size_t before = segments->count;
    const char *channel = file->reader_context->params.channel;
    if (!*name && channel && *channel && lg_role_equals(role, "traces"))
        LG_TRY(add_named_entries(file, channel, role, segments, error));
    if (*name)
        LG_TRY(add_named_entries(file, name, role, segments, error));
    if (segments->count > before)
        return LG_OK;
    entry_match match = find_by_role(file, name, strlen(name), role);
    if (!match.entry)
        match = find_only_array(file, name, role);
    if (!match.entry || match.is_ambiguous)
        return report_file_contents(file, match.entry ? "" : name, role, error);
    return add_named_entries(file, match.entry->name, role, segments, error);
}

lg_status lg_source_add_path(lg_reader_context *reader_context, const char *path, const char *name,
                             const char *role, lg_segment_list *segments, lg_error *error) {
    LG_OWNED char *zarr_path = lg_is_directory(path) ? lg_zarr_find_metadata(path) : NULL;
    if (zarr_path)
        path = zarr_path;
    else if (lg_is_directory(path))
        return lg_directory_add_files(reader_context, path, name, role, segments, error);
    lg_file *file = NULL;
    LG_TRY(lg_reader_report_progress(reader_context, 0, LG_UNKNOWN, error));
    LG_TRY(lg_file_open(reader_context, path, role, &file, error));
    return add_from_file(file, name, role, segments, error);
}

lg_status lg_source_add_segments(lg_reader_context *reader_context, const lg_source *source,
                                 const char *role, lg_segment_list *segments, lg_error *error) {
    if (!source->text) {
        lg_entry entry = {.role = role, .layout = source->array, .groups = source->groups};
        return lg_segment_list_add(segments, entry, error);
    }
    LG_OWNED char *path = NULL;
    LG_TRY(LG_PRINT(path, error, "%s", source->text));
    const char *name = lg_source_split_name(path);
    return lg_source_add_path(reader_context, path, name ? name : "", role, segments, error);
}

/* capture.npy has capture_plaintext.npy and so on. */
static lg_status add_sidecar_file(lg_file *traces, const char *role, lg_segment_list *segments,
                                  lg_error *error) {
    if (!lg_file_has_suffix(traces->name, ".npy"))
        return LG_OK;
    LG_OWNED char *path = NULL;
    LG_TRY(LG_PRINT(path, error, "%.*s_%s.npy", (int)strlen(traces->name) - 4, traces->name, role));
    if (access(path, F_OK) != 0)
        return LG_OK;
    return lg_source_add_segments(traces->reader_context, &(lg_source){path}, role, segments,
                                  error);
}

/* A dataset that cannot be opened may be the metadata, unless they are known to lie elsewhere. */
static lg_status check_unopenable_entries(lg_file *file, const char *role, lg_error *error) {
    const lg_capture_params *params = &file->reader_context->params;
    bool has_metadata = params->labels.count || params->plaintext.count || params->ciphertext.count;
    const lg_entry *unopenable = NULL;
    for (const lg_entry *entry = file->entries; entry < file->entries + file->count; entry++) {
        has_metadata |= lg_role_equals(entry->role, "labels") || lg_role_is_bytes(entry->role);
        unopenable = entry->is_unopenable && !entry->role ? entry : unopenable;
    }
    if (unopenable && !has_metadata)
        return lg_fail(error, LG_BAD_INPUT, "%s:%s, which may hold the %s, %s", file->name,
                       unopenable->name, role, unopenable->error_message);
    if (unopenable)
        lg_reader_add_warning(file->reader_context, "%s:%s %s", file->name, unopenable->name,
                              unopenable->error_message);
    return LG_OK;
}

lg_status lg_source_add_companion(const lg_entry *traces, const char *role,
                                  lg_segment_list *segments, lg_error *error) {
    lg_file *file = traces->file;
    if (!file)
        return LG_OK;
    const char *slash = strrchr(traces->name, '/');
    entry_match match =
        find_by_role(file, traces->name, slash ? (size_t)(slash - traces->name) : 0, role);
    if (!match.entry && !find_by_role(file, "", 0, "traces").is_ambiguous)
        match = find_by_role(file, "", 0, role);
    if (!match.entry) {
        LG_TRY(check_unopenable_entries(file, role, error));
        size_t count = segments->count;
        LG_TRY(add_sidecar_file(file, role, segments, error));
        return segments->count > count ? LG_OK
                                       : lg_add_name_metadata(traces, role, segments, error);
    }
    if (strcmp(match.entry->name, traces->name) == 0)
        return LG_OK;
    if (match.is_ambiguous)
        lg_reader_add_warning(file->reader_context,
                              "%s has several arrays that could be the %s, so none is "
                              "used; pass --%s %s:NAME",
                              file->name, role, role, file->name);
    else if (match.entry->error_message && !match.entry->is_unopenable)
        lg_reader_add_warning(file->reader_context, "%s:%s %s; going on without the %s", file->name,
                              match.entry->name, match.entry->error_message, role);
    else
        return add_named_entries(file, match.entry->name, role, segments, error);
    return LG_OK;
}
