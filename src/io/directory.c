#include "io/directory.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/source_lookup.h"
#include "util/write_policy.h"

/* A project stands for its own files; text beside binary files is taken for notes. Names
 * without an extension count last, and only if they are numbered. */
enum { PROJECT, SEGMENT, BINARY, TEXT, SUBDIRECTORY, BARE, OTHER };

enum { MIN_NUMBERED_FILES = 3 };

bool lg_is_directory(const char *path) {
    struct stat file_status;
    return stat(path, &file_status) == 0 && S_ISDIR(file_status.st_mode);
}

int lg_compare_natural_order(const char *a, const char *b) {
    while (*a && (*a == *b || (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)))) {
        if (!isdigit((unsigned char)*a)) {
            a++, b++;
            continue;
        }
        a += strspn(a, "0"), b += strspn(b, "0");
        size_t length = strspn(a, "0123456789"), other = strspn(b, "0123456789");
        int order = length != other ? (length > other) - (length < other) : strncmp(a, b, length);
        if (order)
            return order;
        a += length, b += length;
    }
    return (unsigned char)*a - (unsigned char)*b;
}

static int compare_items(const struct dirent **a, const struct dirent **b) {
    int order = lg_compare_natural_order((*a)->d_name, (*b)->d_name);
    return order ? order : strcmp((*a)->d_name, (*b)->d_name);
}

static const char DIGITS[] = "0123456789";

static bool is_output_directory(const char *path) {
    LG_OWNED char *result_path = lg_format_string("%s/result.json", path);
    return result_path && access(result_path, F_OK) == 0;
}

static int classify_file(const char *name, const char *path, const char *role) {
    static const char *const SUFFIXES[] = {
        ".cwp ", ".cfg ", ".npy .npz .trs .h5 .hdf5 .ets .mat .trc .wfm .vcd .db .zip .bin .raw ",
        ".csv .tsv .txt .dat .gz  "};
    char stem[256], suffix[8] = "?";
    const char *dot = strrchr(name, '.');
    if (*name == '.' || lg_is_directory(path))
        return *name == '.' || is_output_directory(path) ? OTHER : SUBDIRECTORY;
    if (!dot || dot[1 + strspn(dot + 1, DIGITS)] == '\0')
        return strpbrk(name, DIGITS) ? BARE : OTHER;
    snprintf(stem, sizeof stem, "%.*s", dot ? (int)(dot - name) : 0, name);
    const char *last_word = strrchr(stem, '_');
    const char *inferred_role =
        lg_infer_role(stem) || !last_word ? lg_infer_role(stem) : lg_infer_role(last_word);
    if (inferred_role && !lg_role_equals(inferred_role, role) && lg_role_equals(role, "traces"))
        return OTHER;
    if (dot && strlen(dot) < sizeof suffix - 1)
        snprintf(suffix, sizeof suffix, "%s ", dot);
    int rank = 0;
    while (rank < SUBDIRECTORY && !strcasestr(SUFFIXES[rank], suffix))
        rank++;
    return rank == SUBDIRECTORY || (rank == SEGMENT && strncmp(name, "config_", 7) != 0) ? OTHER
                                                                                         : rank;
}

typedef struct {
    struct dirent **items;
    int count;
} directory_listing;

static void free_listing(directory_listing *list) {
    for (int i = 0; i < list->count; i++)
        free(list->items[i]);
    free((void *)list->items);
}

/* Whether the part of the name before its extension has a digit. */
static bool is_numbered(const char *name) {
    const char *dot = strrchr(name, '.');
    return strcspn(name, DIGITS) <
           (dot && !isdigit((unsigned char)dot[1]) ? (size_t)(dot - name) : strlen(name));
}

static bool has_same_length(const lg_segment *a, const lg_segment *b) {
    size_t length = a->entry.is_vector ? a->rows * a->columns : a->columns;
    size_t other = b->entry.is_vector ? b->rows * b->columns : b->columns;
    return a->entry.is_vector == b->entry.is_vector &&
           2 * lg_min(length, other) > lg_max(length, other);
}

/* Beside numbered files, one without a number counts only if it holds traces like theirs. */
static lg_status add_unnumbered_file(lg_reader_context *reader_context, const char *path,
                                     const char *numbered_path, const char *name, const char *role,
                                     lg_segment_list *segments, lg_error *error) {
    __attribute__((cleanup(lg_segment_list_clear))) lg_segment_list model = {0}, candidate = {0};
    LG_TRY(lg_source_add_path(reader_context, numbered_path, name, role, &model, error));
    lg_error cause = {0};
    lg_status status = lg_source_add_path(reader_context, path, name, role, &candidate, &cause);
    if (status != LG_OK && status != LG_BAD_INPUT)
        return lg_fail(error, status, "%s", cause.message);
    if (status == LG_OK && has_same_length(model.items, candidate.items))
        return lg_source_add_path(reader_context, path, name, role, segments, error);
    lg_reader_add_warning(
        reader_context, "%s is left out: it has no number in its name, and %s%s", path,
        status == LG_OK ? "another shape than the numbered files" : "cannot be read: ",
        cause.message);
    return LG_OK;
}

static char *join_path(const char *directory, const char *name) {
    return lg_format_string("%s%s%s", directory, lg_file_has_suffix(directory, "/") ? "" : "/",
                            name);
}

lg_status lg_directory_add_files(lg_reader_context *reader_context, const char *directory,
                                 const char *name, const char *role, lg_segment_list *segments,
                                 lg_error *error) {
    __attribute__((cleanup(free_listing))) directory_listing list = {0};
    if ((list.count = scandir(directory, &list.items, NULL, compare_items)) < 0)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot read: %m", directory);
    LG_TRY(lg_register_input(reader_context->context, directory, error));
    size_t before = segments->count;
    LG_OWNED int *ranks = NULL;
    LG_OWNED char *numbered_path = NULL;
    LG_TRY(LG_NEW(ranks, (size_t)list.count, error));
    int best_rank = OTHER, numbered_count = 0;
    for (int i = 0; i < list.count; i++) {
        LG_OWNED char *path = join_path(directory, list.items[i]->d_name);
        if (!path)
            return lg_fail(error, LG_NO_MEMORY, "out of memory");
        ranks[i] = classify_file(list.items[i]->d_name, path, role);
        best_rank = ranks[i] < best_rank ? ranks[i] : best_rank;
    }
    int bare_count = 0, best_count = 0;
    for (int i = 0; i < list.count; i++)
        bare_count += ranks[i] == BARE, best_count += ranks[i] == best_rank;
    if (best_rank >= TEXT && bare_count > MIN_NUMBERED_FILES * best_count)
        best_rank = BARE; /* the text files are notes */
    for (int i = 0; i < list.count && best_rank > SEGMENT; i++)
        if (ranks[i] == best_rank && is_numbered(list.items[i]->d_name) &&
            ++numbered_count == MIN_NUMBERED_FILES)
            numbered_path = join_path(directory, list.items[i]->d_name);
    for (int i = 0; i < list.count && best_rank != OTHER; i++) {
        LG_OWNED char *path =
            ranks[i] == best_rank ? join_path(directory, list.items[i]->d_name) : NULL;
        if (ranks[i] == best_rank && !path)
            return lg_fail(error, LG_NO_MEMORY, "out of memory");
        if (path && numbered_path && best_rank != SUBDIRECTORY &&
            !is_numbered(list.items[i]->d_name))
            LG_TRY(add_unnumbered_file(reader_context, path, numbered_path, name, role, segments,
                                       error));
        else if (path)
            LG_TRY(lg_source_add_path(reader_context, path, name, role, segments, error));
    }
    if (segments->count == before)
        return lg_fail(error, LG_BAD_INPUT, "%s holds no files of a known format", directory);
    return LG_OK;
}
