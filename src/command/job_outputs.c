#include "command/job_outputs.h"

#include <string.h>

#include "io/source_lookup.h"
#include "model/template.h"
#include "report/junit.h"
#include "util/path.h"
#include "util/write_policy.h"

static lg_status register_sources(const lg_sources *sources, lg_context *context, lg_error *error) {
    for (size_t i = 0; sources && i < sources->count; i++) {
        LG_OWNED char *path =
            sources->items[i].text ? lg_format_string("%s", sources->items[i].text) : NULL;
        if (path) {
            lg_source_split_name(path);
            LG_TRY(lg_register_input(context, path, error));
        }
    }
    return LG_OK;
}

/* A state that is read may be the --save target; every other one is an input like any. */
static lg_status register_state(const lg_job *job, const char *path, lg_context *context,
                                bool *is_saved_again, lg_error *error) {
    if (path && job->common.save && lg_is_same_file(path, job->common.save))
        *is_saved_again = true;
    else if (path)
        return lg_register_input(context, path, error);
    return LG_OK;
}

static lg_status register_inputs(const lg_job *job, lg_context *context, bool *is_saved_again,
                                 lg_error *error) {
    LG_TRY(register_state(job, job->common.resume, context, is_saved_again, error));
    for (size_t i = 0; job->command == LG_MERGE && i < job->inputs.count; i++)
        LG_TRY(register_state(job, job->inputs.items[i].text, context, is_saved_again, error));
    if (!(job->command & (LG_MERGE | LG_REPORT)))
        LG_TRY(register_sources(&job->inputs, context, error));
    lg_option_help option;
    for (size_t i = 0; lg_option_at(job, i, &option); i++)
        LG_TRY(register_sources(lg_job_get_sources(job, option.name), context, error));
    const char *template_path = lg_job_get_option_text(job, "template");
    return template_path ? lg_register_input(context, template_path, error) : LG_OK;
}

bool lg_job_saves_template(const lg_job *job) {
    const char *method = lg_job_get_option_text(job, "method");
    return job->command == LG_ATTACK &&
           ((method && strcasecmp(method, "template") == 0) || lg_job_is_option_set(job, "train") ||
            lg_job_is_option_set(job, "points") || lg_job_is_option_set(job, "covariance"));
}

static lg_status declare_save_target(const lg_job *job, bool is_saved_again, lg_error *error) {
    const char *path = job->common.save;
    bool is_owned = lg_job_saves_template(job) ? lg_is_intact_template_file(path) : is_saved_again;
    LG_TRY(lg_write_policy_declare_file(job->write_policy, path,
                                        is_owned ? LG_OWNED_VERIFIED : LG_NOT_OWNED, error));
    LG_SCOPED(lg_output) probe = NULL;
    return lg_output_open(path, &probe, error);
}

lg_status lg_job_declare_directory(const lg_job *job, const char *command, const char *path,
                                   lg_error *error) {
    unsigned formats = 0;
    LG_TRY(lg_parse_figure_formats(job->report.figures, &formats, error));
    if (!*path)
        return lg_fail(error, LG_BAD_USAGE, "-o needs the name of a directory");
    return lg_output_directory_declare(job->write_policy, path, command, formats, error);
}

lg_status lg_job_declare_outputs(const lg_job *job, lg_context *context, lg_error *error) {
    const lg_common_options *options = &job->common;
    unsigned formats = 0;
    LG_TRY(lg_parse_figure_formats(job->report.figures, &formats, error));
    if (formats && lg_job_is_option_set(job, "figures") && !options->output &&
        job->command != LG_REPORT)
        return lg_fail(error, LG_BAD_USAGE, "--figures needs -o, the directory to write them to");
    if (options->redact_key && options->show_key)
        return lg_fail(error, LG_BAD_USAGE, "--redact-key and --show-key exclude each other");
    if (!job->write_policy)
        return LG_OK;
    if (options->save && (options->resume || job->command == LG_MERGE))
        LG_TRY(lg_write_policy_lock_file(job->write_policy, options->save, error));
    bool is_saved_again = false;
    LG_TRY(register_inputs(job, context, &is_saved_again, error));
    if (options->output && !(job->command & (LG_SIMULATE | LG_REPORT))) {
        LG_TRY(lg_job_declare_directory(job, job->name, options->output, error));
        if (options->save || options->junit) /* which may lie in that directory */
            LG_TRY(lg_create_directories(options->output, error));
    }
    if (options->junit) {
        LG_SCOPED(lg_output) probe = NULL;
        LG_TRY(lg_write_policy_declare_file(job->write_policy, options->junit, LG_OWNED_IF_LISTED,
                                            error));
        LG_TRY(lg_output_open(options->junit, &probe, error));
    }
    return options->save ? declare_save_target(job, is_saved_again, error) : LG_OK;
}

static bool is_flag_option(const char *command, const char *name) {
    LG_SCOPED(lg_job) job = NULL;
    lg_job_create(command, &job, NULL);
    lg_option_help option;
    for (size_t i = 0; job && lg_option_at(job, i, &option); i++)
        if (strcmp(option.name, name) == 0)
            return !option.value;
    return false;
}

/* Scores and best candidates give the key away even when it is not printed. */
static bool may_reveal_key(const json_t *document) {
    if (lg_json_get_number(document, "key_redacted") == 1)
        return false;
    const json_t *given = lg_json_get_member(document, "run.settings.show-key");
    return lg_json_has_text(document, "command", "attack") ||
           json_is_object(lg_json_get_member(document, "attack")) ||
           lg_json_has_text(given, "", "true") || lg_json_get_number(document, "reveals_key") == 1;
}

lg_status lg_job_write_directory(const lg_job *job, lg_context *context,
                                 lg_report_contents *contents, lg_result *result, lg_error *error) {
    LG_TRY(lg_parse_figure_formats(job->report.figures, &contents->figure_formats, error));
    for (size_t i = 0; i < contents->views.count; i++) {
        contents->is_private |= may_reveal_key(contents->views.at[i].json);
        contents->views.at[i].is_flag_option = is_flag_option;
    }
    return lg_output_directory_write(job->write_policy, context, contents, result, error);
}

lg_status lg_job_write_junit(const lg_job *job, const lg_result *result, lg_error *error) {
    const json_t *document = lg_result_get_document(result);
    lg_output *output = NULL;
    LG_TRY(lg_write_policy_open_file(job->write_policy, job->common.junit, may_reveal_key(document),
                                     &output, error));
    lg_write_junit(output->stream, document);
    return lg_write_policy_commit(job->write_policy, error);
}
