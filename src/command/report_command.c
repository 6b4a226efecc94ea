/* The report command: redraws one saved result, or overlays several. */
#include <string.h>

#include "command/commands.h"
#include "command/job_outputs.h"
#include "report/stored_result.h"
#include "result/redaction.h"
#include "util/path.h"

typedef struct {
    lg_result *at[LG_MAX_VIEWS];
} saved_results;

static void saved_results_destroy(saved_results *saved) {
    for (size_t i = 0; i < LG_MAX_VIEWS; i++)
        lg_result_destroy(saved->at[i]);
}

static lg_status check_usage(const lg_job *job, lg_error *error) {
    size_t count = job->inputs.count;
    if (count == 0 || count > LG_MAX_VIEWS)
        return lg_fail(error, LG_BAD_USAGE,
                       "report takes 1 to %d directories that -o wrote, and got %zu", LG_MAX_VIEWS,
                       count);
    for (size_t i = 0; i < count; i++)
        if (!job->inputs.items[i].text)
            return lg_fail(error, LG_BAD_USAGE,
                           "report takes directories that -o wrote, not arrays");
    if (count > 1 && !job->common.output)
        return lg_fail(error, LG_BAD_USAGE, "a comparison needs -o, the directory to write it to");
    return LG_OK;
}

/* Another command's result may have taken a night to compute. */
static lg_status check_holds_no_result(const char *directory, lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/result.json", directory);
    json_auto_t *existing = path ? json_load_file(path, 0, NULL) : NULL;
    if (existing && !lg_json_has_text(existing, "command", "report"))
        return lg_fail(
            error, LG_BAD_USAGE,
            "-o %s holds a result, which this report would replace; name another directory",
            directory);
    return LG_OK;
}

/* The last name in the path, without slashes after it. Release it. */
static char *get_base_name(const char *path) {
    size_t end = strlen(path), start = 0;
    while (end > 1 && path[end - 1] == '/')
        end--;
    for (size_t i = 0; i + 1 < end; i++)
        start = path[i] == '/' ? i + 1 : start;
    return lg_format_string("%.*s", (int)(end - start), path + start);
}

static json_t *create_label(const lg_sources *directories, size_t index) {
    const char *path = directories->items[index].text;
    LG_OWNED char *name = get_base_name(path);
    for (size_t i = 0; name && i < directories->count; i++) {
        LG_OWNED char *other = get_base_name(directories->items[i].text);
        if (i != index && other && strcmp(name, other) == 0)
            return lg_encode_json_text(path);
    }
    return lg_encode_json_text(name);
}

static lg_view add_result_entry(const lg_job *job, size_t index, const lg_result *saved,
                                lg_result *result) {
    json_t *entry = json_pack(
        "{s:o, s:o, s:O, s:O?}", "folder", lg_encode_json_text(job->inputs.items[index].text),
        "label", create_label(&job->inputs, index), "command",
        lg_result_get_member(saved, "command"), "leak", lg_result_get_member(saved, "leak"));
    json_array_append_new(lg_result_get_member(result, "results"), entry);
    const char *label = lg_json_get_text(entry, "label");
    lg_result_add_summary(result, "%s: %s", label,
                          lg_json_get_text(saved->json, "summary.verdict.0"));
    return (lg_view){saved, saved->json, NULL, job->inputs.count > 1 ? label : NULL, index};
}

lg_status lg_run_report(const lg_job *job, lg_context *context, lg_result *result,
                        lg_error *error) {
    LG_TRY(check_usage(job, error));
    const char *first = job->inputs.items[0].text;
    lg_report_contents contents = {job->common.output ? job->common.output : first};
    __attribute__((cleanup(saved_results_destroy))) saved_results saved = {0};
    lg_result_add_summary(result, "Wrote %s/report.html.", contents.path);
    lg_result_set_member(result, "results", json_array());
    for (size_t i = 0; i < job->inputs.count; i++) {
        LG_TRY(lg_read_stored_result(job->inputs.items[i].text, context, &saved.at[i], error));
        if (job->common.redact_key)
            lg_result_redact_key(saved.at[i]);
        contents.views.at[contents.views.count++] = add_result_entry(job, i, saved.at[i], result);
    }
    contents.saves_result = job->inputs.count > 1 || !lg_is_same_file(first, contents.path);
    if (job->common.redact_key && !contents.saves_result)
        return lg_fail(error, LG_BAD_USAGE,
                       "--redact-key needs -o with another directory, since %s holds the key",
                       first);
    if (job->common.redact_key)
        lg_result_redact_key(result);
    if (contents.saves_result)
        LG_TRY(check_holds_no_result(contents.path, error));
    LG_TRY(lg_job_declare_directory(job, job->name, contents.path, error));
    return lg_job_write_directory(job, context, &contents, result, error);
}
