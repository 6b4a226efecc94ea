/* The files that each command may write under -o, so that a conflict is found before the work.
 * A name that is missing here is still protected, but only when it is about to be written. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "report/output_directory.h"
#include "report/page.h"
#include "report/render.h"
#include "util/manifest.h"
#include "util/path.h"

enum { HEAD_SIZE = 512 };

static const struct {
    const char *command, *arrays, *figures;
} OUTPUT_NAMES[] = {
    {"info", "mean deviation traces_before traces_after", "mean preprocessing"},
    {"detect",
     "statistic log10_p plug_in difference difference_low difference_high statistic_low "
     "statistic_high statistic_set0 statistic_set1 history histogram histogram_edges pair_map",
     "histogram detection pairs close-ups tests statistic history"},
    {"snr", "snr nicv history", "snr snr-rows"},
    {"attack",
     "scores statistic leader envelope true_statistic guess_statistic peaks pairs history_scores",
     "guesses guesses-by-traces rank"},
    {"rank", "subkey_ranks", "subkey-ranks"},
    {"ge",
     "traces log2_ge log2_ge_raw log2_ge_low log2_ge_high log2_median_rank log2_rank_10 "
     "log2_rank_90 log2_mean_rank success_rate budget_success_rate byte_log2_ge attack_log2_ranks "
     "log2_median_rank_low log2_median_rank_high success_rate_low success_rate_high "
     "budget_success_rate_low budget_success_rate_high",
     "guessing-entropy success-rate"},
    {"plan", "curve_traces curve_effect curve_snr curve_power",
     "power power-by-effect power-by-snr"},
};

static bool contains_word(const char *list, const char *word, size_t length) {
    for (size_t size = 0; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        if (size == length && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

static bool is_command_in(const char *command, const char *list) {
    return contains_word(list, command, strlen(command));
}

static bool is_figure_extension(const char *extension, unsigned formats) {
    for (unsigned format = 0; format < LG_FIGURE_FORMAT_COUNT; format++)
        if (formats >> format & 1 && strcmp(extension, lg_get_figure_extension(format)) == 0)
            return true;
    return false;
}

/* With `command` NULL, of any command. evaluate prefixes each array with its stage. */
static bool is_output_name(const char *name, const char *command, unsigned figure_formats) {
    const char *dot = strrchr(name, '.');
    if (!dot || strcmp(name, "report.html") == 0 || strcmp(name, "result.json") == 0)
        return dot != NULL;
    bool is_array = strcmp(dot, ".npy") == 0;
    if (!is_array && !is_figure_extension(dot + 1, figure_formats))
        return false;
    for (size_t i = 0; i < LG_COUNT(OUTPUT_NAMES); i++) {
        const char *owner = OUTPUT_NAMES[i].command;
        const char *names = is_array ? OUTPUT_NAMES[i].arrays : OUTPUT_NAMES[i].figures;
        size_t length = (size_t)(dot - name), prefix = strlen(owner) + 1;
        bool is_stage = (!command || strcmp(command, "evaluate") == 0) &&
                        is_command_in(owner, "info detect attack ge");
        bool is_own =
            !command || strcmp(command, owner) == 0 ||
            (strcmp(command, "merge") == 0 && is_command_in(owner, "detect snr attack")) ||
            (!is_array && (is_stage || strcmp(command, "report") == 0));
        if ((is_own && contains_word(names, name, length)) ||
            (is_array && is_stage && length > prefix && strncmp(name, owner, prefix - 1) == 0 &&
             contains_word(names, name + prefix, length - prefix)))
            return true;
    }
    return false;
}

/* Version 0.1 wrote no manifest. Its files are recognised by their headers: the padded length of
 * an NPY header, the policy line of the report, and cairo's output at the figure width. */
static bool has_own_header(const char *path) {
    static const char NPY[] = "\x93NUMPY\1\0\266\0{'descr': '<f8'";
    static const char PNG[] = "\x89PNG\r\n\32\n\0\0\0\rIHDR\0\0\5\240";
    enum { HTML_PREFIX_SIZE = 200 };
    char head[HEAD_SIZE + 1] = {0}, tail[9] = {0};
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return false;
    bool is_read = fread(head, 1, HEAD_SIZE, stream) > 0 && fseek(stream, -8, SEEK_END) == 0 &&
                   fread(tail, 1, 8, stream) == 8;
    fclose(stream);
    return is_read &&
           (memcmp(head, NPY, sizeof NPY - 1) == 0 || memcmp(head, PNG, sizeof PNG - 1) == 0 ||
            (memcmp(head, lg_page_head, HTML_PREFIX_SIZE) == 0 && !strcmp(tail, "</html>\n")) ||
            (strncmp(head, "<?xml", 5) == 0 && strstr(head, "xlink\" width=\"720")) ||
            (strncmp(head, "%PDF-1.", 7) == 0 && strstr(head, "\n%\xb5\xed\xae\xfb\n")));
}

static bool holds_stored_result(const char *directory) {
    LG_OWNED char *path = lg_format_string("%s/result.json", directory);
    struct stat file;
    json_auto_t *document = path && stat(path, &file) == 0 && S_ISREG(file.st_mode)
                                ? json_load_file(path, 0, NULL)
                                : NULL;
    return lg_json_get_member(document, "saved_arrays") &&
           lg_json_get_member(document, "run.version");
}

static lg_status declare_existing_file(lg_write_policy *policy, const char *directory,
                                       const char *name, bool is_written, bool is_unlisted_result,
                                       lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/%s", directory, name);
    if (!path)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    struct stat file;
    bool is_recognised = is_unlisted_result && stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
                         (strcmp(name, "result.json") == 0 || has_own_header(path));
    if (is_written)
        return lg_write_policy_declare_file(
            policy, path, is_recognised ? LG_OWNED_BY_FORMAT : LG_OWNED_IF_LISTED, error);
    return is_recognised ? lg_write_policy_adopt_file(policy, path, error) : LG_OK;
}

lg_status lg_output_directory_declare(lg_write_policy *policy, const char *path,
                                      const char *command, unsigned figure_formats,
                                      lg_error *error) {
    LG_TRY(lg_write_policy_declare_directory(policy, path, error));
    LG_SCOPED(lg_manifest) manifest = NULL;
    LG_TRY(lg_manifest_read(path, false, &manifest, error));
    bool is_unlisted_result =
        !lg_manifest_find_entry(manifest, "result.json") && holds_stored_result(path);
    /* A report that is redrawn in place leaves result.json as it is. */
    bool keeps_result = strcmp(command, "report") == 0 && !is_unlisted_result;
    DIR *directory = opendir(path);
    lg_status status = LG_OK;
    for (const struct dirent *item; status == LG_OK && directory && (item = readdir(directory));)
        if (is_output_name(item->d_name, NULL, ~0U) &&
            !(keeps_result && strcmp(item->d_name, "result.json") == 0))
            status = declare_existing_file(policy, path, item->d_name,
                                           is_output_name(item->d_name, command, figure_formats),
                                           is_unlisted_result, error);
    if (directory)
        closedir(directory);
    return status;
}
