/* Which options a state stores, and which of them a later run may change. */
#include <string.h>
#include <strings.h>

#include "command/state_file.h"

/* An option in neither list determines what the accumulators hold, and must not change. */
static const char PER_RUN_OPTIONS[] =
    " outputs priors output save resume state force show-key redact-key figures threads cpu device "
    "first rows "
    "where raw decimal header "
    "transpose clock trigger scope about junit sequential file-per-group search-pairs pair-cost "
    "max-distance ";
static const char RESULT_OPTIONS[] =
    " alpha correction threshold permutations bandwidth bins seed memory every budget key-size "
    "sensitivity require-effect gate-order ";

static bool is_listed(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *match = list; length && (match = strstr(match + 1, name));)
        if (match[-1] == ' ' && match[length] == ' ')
            return true;
    return false;
}

static bool is_stored(const lg_option_help *option) {
    return !is_listed(PER_RUN_OPTIONS, option->name) &&
           !(option->value && strstr(option->value, "SRC"));
}

json_t *lg_state_encode_options(const lg_job *job) {
    json_t *options = json_object();
    lg_option_help option;
    for (size_t i = 0; lg_option_at(job, i, &option); i++)
        if (is_stored(&option) && lg_job_get_option_text(job, option.name))
            json_object_set_new(options, option.name,
                                lg_encode_json_text(lg_job_get_option_text(job, option.name)));
    return options;
}

lg_status lg_state_check_options(const lg_job *expected, const lg_job *actual, lg_error *error) {
    if (expected->command != actual->command)
        return lg_fail(error, LG_BAD_INPUT, "a state of %s cannot be combined with one of %s",
                       expected->name, actual->name);
    lg_option_help option;
    for (size_t i = 0; lg_option_at(expected, i, &option); i++) {
        const char *name = option.name;
        /* Windows are compared by the samples that they cover. */
        if (!is_stored(&option) || is_listed(RESULT_OPTIONS, name) || strcmp(name, "window") == 0 ||
            lg_job_compare_option(expected, actual, name))
            continue;
        const char *first = lg_job_get_option_text(expected, name);
        const char *second = lg_job_get_option_text(actual, name);
        if (lg_is_key_option(name, option.value))
            return lg_fail(error, LG_BAD_INPUT, "--%s differs from that of the traces so far",
                           name);
        return lg_fail(error, LG_BAD_INPUT, "--%s is %s, expected --%s %s as for the traces so far",
                       name, second ? second : "not given", name, first ? first : "not given");
    }
    return LG_OK;
}

/* --threshold and the options of a corrected threshold replace each other. */
static bool is_overridden(const lg_job *request, const char *name) {
    if (!request)
        return false;
    if (strcmp(name, "threshold") == 0)
        return lg_job_is_option_set(request, "alpha") ||
               lg_job_is_option_set(request, "correction") ||
               lg_job_is_option_set(request, "permutations");
    return is_listed(" correction permutations ", name) &&
           lg_job_is_option_set(request, "threshold");
}

/* A saved value that equals the default stays "not given", as it was for its user. */
static lg_status apply_options(lg_job *job, json_t *options, const lg_job *request,
                               lg_error *error) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (options, name, value) {
        const char *text = json_string_value(value), *current = lg_job_get_option_text(job, name);
        /* A state comes from a file, so it must not name outputs or inputs. */
        if (is_listed(PER_RUN_OPTIONS, name) || lg_job_get_sources(job, name))
            return lg_fail(error, LG_BAD_INPUT, "the state's header has the invalid option %s",
                           name);
        if (text && !lg_job_is_option_set(job, name) && !is_overridden(request, name) &&
            !(current && strcasecmp(text, current) == 0))
            LG_TRY(lg_job_set(job, name, text, error));
    }
    return LG_OK;
}

lg_status lg_state_create_job(const char *command, json_t *options, const lg_job *request,
                              lg_job **job, lg_error *error) {
    LG_TRY(lg_job_create(command, job, error));
    LG_TRY(apply_options(*job, options, NULL, error));
    if (!request)
        return LG_OK;
    if (request->command != LG_MERGE && request->command != (*job)->command)
        return lg_fail(error, LG_BAD_INPUT, "this is a state of %s, not of %s", command,
                       request->name);
    LG_SCOPED(lg_job) saved = LG_TAKE(*job);
    LG_TRY(lg_job_derive(request, command, job, error));
    LG_TRY(apply_options(*job, options, request, error));
    return lg_state_check_options(saved, *job, error);
}
