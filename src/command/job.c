#include "command/job.h"

#include <stdlib.h>
#include <string.h>

#include "io/source_lookup.h"

static const lg_option COMMON_OPTIONS[] = {
    {"every", LG_INTEGER, LG_JOB_OFFSET(common.every), LG_ANALYSES, "N", NULL,
     "also give the result after every N traces", 1, 0x1p32},
    {"save", LG_TEXT, LG_JOB_OFFSET(common.save), LG_ANALYSES | LG_MERGE, "FILE", NULL,
     "write the accumulated state, to resume or merge later"},
    {"resume", LG_TEXT, LG_JOB_OFFSET(common.resume), LG_ANALYSES, "FILE", NULL,
     "start from a saved state and add the traces given"},
    {"state", LG_TEXT, LG_JOB_OFFSET(common.state), LG_ANALYSES, "FILE", NULL,
     "resume this state if it exists, and save it"},
    {"output", LG_TEXT, LG_JOB_OFFSET(common.output), LG_ALL_COMMANDS & ~(LG_DEVICES | LG_SIMULATE),
     "DIR", NULL, "write result.json, arrays, figures and report.html here"},
    {"output", LG_TEXT, LG_JOB_OFFSET(common.output), LG_SIMULATE, "FILE", NULL,
     "the file to write: .npy, .h5 or .ets"},
    {"figures", LG_TEXT, LG_JOB_OFFSET(report.figures),
     LG_ALL_COMMANDS & ~(LG_DEVICES | LG_SIMULATE), "LIST", "svg",
     "formats of the figures: svg, png, pdf or none"},
    {"force", LG_FLAG, LG_JOB_OFFSET(common.force), LG_ALL_COMMANDS & ~LG_DEVICES, NULL, NULL,
     "replace existing output files; an input is never replaced"},
    {"show-key", LG_FLAG, LG_JOB_OFFSET(common.show_key), LG_ALL_COMMANDS & ~LG_DEVICES, NULL, NULL,
     "also write a key that was supplied but not recovered"},
    {"redact-key", LG_FLAG, LG_JOB_OFFSET(common.redact_key),
     LG_ALL_COMMANDS & ~(LG_DEVICES | LG_SIMULATE | LG_PLAN | LG_BELIEFS), NULL, NULL,
     "keep even a recovered key, and what gives it away, out of the result"},
    {"about", LG_ASSIGNMENTS, 0, LG_ALL_COMMANDS & ~(LG_DEVICES | LG_SIMULATE | LG_REPORT),
     "KEY=VALUE", NULL, "a note for the report, such as device=A3; may be repeated"},
    {"junit", LG_TEXT, LG_JOB_OFFSET(common.junit), LG_DETECT | LG_EVALUATE | LG_MERGE, "FILE",
     NULL, "write the verdict as JUnit XML"},
    {"seed", LG_INTEGER, LG_JOB_OFFSET(common.seed), LG_TRACE_READERS | LG_PLAN | LG_SIMULATE, "N",
     "0", "seed of every random choice", 0, 0x1p64},
    {"threads", LG_INTEGER, LG_JOB_OFFSET(common.threads), LG_ALL_COMMANDS, "N", "0",
     "threads to use; 0 is one for each CPU", 0, 1024},
    {"memory", LG_SIZE, LG_JOB_OFFSET(common.memory), LG_ALL_COMMANDS, "SIZE", "768MB",
     "memory for the job; a larger job takes more passes"},
    {"cpu", LG_CHOICE, LG_JOB_OFFSET(common.cpu), LG_ALL_COMMANDS, "scalar|baseline|avx2|avx512",
     "avx512", "the widest vector instructions to use, if the CPU has them"},
    {0},
};

static const lg_option *const TABLES[] = {
    lg_detect_option_table,    lg_attack_option_table,  lg_rank_option_table, lg_plan_option_table,
    lg_partition_option_table, lg_capture_option_table, COMMON_OPTIONS,
};

typedef struct {
    size_t table, row;
} option_cursor;

static const lg_option *get_next_option(option_cursor *at, unsigned commands) {
    while (at->table < LG_COUNT(TABLES)) {
        const lg_option *option = &TABLES[at->table][at->row++];
        if (!option->name)
            *at = (option_cursor){at->table + 1, 0};
        else if (option->commands & commands)
            return option;
    }
    return NULL;
}

static const lg_option *lookup_option(const lg_job *job, const char *name) {
    option_cursor at = {0};
    const lg_option *option = get_next_option(&at, job->command);
    while (option && strcmp(option->name, name) != 0)
        option = get_next_option(&at, job->command);
    return option;
}

static void *get_option_field(const lg_job *job, const lg_option *option) {
    return (char *)job + option->offset;
}

static bool is_source(const lg_option *option) {
    return option->kind == LG_SOURCE || option->kind == LG_SOURCES;
}

static void set_default(lg_job *job, const lg_option *option) {
    lg_option_clear(option, get_option_field(job, option));
    if (option->fallback)
        lg_option_parse(option, option->fallback, get_option_field(job, option), NULL);
}

static void set_defaults(lg_job *job, unsigned commands) {
    option_cursor at = {0};
    for (const lg_option *option; (option = get_next_option(&at, commands));)
        set_default(job, option);
}

lg_status lg_job_create(const char *command, lg_job **job, lg_error *error) {
    const lg_command_entry *entry = lg_find_command(command);
    if (!entry)
        return lg_fail(error, LG_BAD_USAGE, "there is no command \"%.200s\"", command);
    LG_SCOPED(lg_job) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->command = entry->command;
    created->name = entry->help.name;
    created->given = json_object();
    created->texts = json_array();
    /* Other commands' fields get their defaults too, since commands call each other's code. */
    set_defaults(created, ~created->command);
    set_defaults(created, created->command);
    *job = LG_TAKE(created);
    return LG_OK;
}

void lg_job_destroy(lg_job *job) {
    if (!job || job->sharers--)
        return;
    option_cursor at = {0};
    for (const lg_option *option;
         job->has_sources && (option = get_next_option(&at, job->command));)
        if (is_source(option))
            lg_release(((lg_sources *)get_option_field(job, option))->items);
    lg_release(job->inputs.items);
    json_decref(job->given);
    json_decref(job->texts);
    lg_release(job);
}

lg_job *lg_job_share(lg_job *job) {
    job->sharers++;
    return job;
}

static lg_status intern_text(lg_job *job, const char **text, lg_error *error) {
    json_t *interned = json_string_nocheck(*text); /* a file name need not be UTF-8 */
    if (json_array_append_new(job->texts, interned) != 0)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    *text = json_string_value(interned);
    return LG_OK;
}

static lg_status append_source(lg_job *job, lg_sources *list, lg_source source, lg_error *error) {
    job->has_sources = true;
    if (source.text)
        LG_TRY(intern_text(job, &source.text, error));
    LG_TRY(LG_GROW(list->items, list->count, error));
    list->items[list->count++] = source;
    return LG_OK;
}

static json_t *encode_source_name(lg_source source) {
    return lg_encode_json_text(source.text ? source.text : "(array)");
}

static lg_status add_source(lg_job *job, const lg_option *option, lg_source source,
                            lg_error *error) {
    if (!option && !*lg_find_command(job->name)->help.inputs)
        return lg_fail(error, LG_BAD_USAGE, "%s takes options only, and %s is not one", job->name,
                       source.text ? source.text : "an array");
    if (!option)
        return append_source(job, &job->inputs, source, error);
    if (!is_source(option))
        return lg_fail(error, LG_BAD_USAGE, "--%s does not take an array", option->name);
    lg_sources *list = get_option_field(job, option);
    if (option->kind == LG_SOURCE)
        list->count = 0;
    LG_TRY(append_source(job, list, source, error));
    if (list->count == 1)
        json_object_set_new(job->given, option->name, json_array());
    json_array_append_new(json_object_get(job->given, option->name), encode_source_name(source));
    return LG_OK;
}

static lg_status find_option(const lg_job *job, const char *name, const lg_option **option,
                             lg_error *error) {
    *option = lookup_option(job, name);
    if (!*option)
        return lg_fail(error, LG_BAD_USAGE, "%s has no option --%.200s", job->name, name);
    return LG_OK;
}

lg_status lg_job_set(lg_job *job, const char *option, const char *value, lg_error *error) {
    const lg_option *match = NULL;
    LG_TRY(find_option(job, option, &match, error));
    if (is_source(match))
        return add_source(job, match, (lg_source){.text = value}, error);
    LG_TRY(intern_text(job, &value, error));
    LG_TRY(lg_option_parse(match, value, get_option_field(job, match), error));
    json_t *given = json_string_nocheck(value);
    if (match->kind == LG_ASSIGNMENTS) { /* a new list, since a derived job shares the old one */
        json_t *list = json_array();
        json_array_extend(list, json_object_get(job->given, option));
        json_array_append_new(list, lg_encode_json_text(value));
        json_decref(given);
        given = list;
    }
    json_object_set_new(job->given, match->name, given);
    return LG_OK;
}

lg_status lg_job_add_input(lg_job *job, const char *source, lg_error *error) {
    return add_source(job, NULL, (lg_source){.text = source}, error);
}

lg_status lg_job_add_array(lg_job *job, const char *option, lg_matrix array, size_t groups,
                           lg_error *error) {
    const lg_option *match = NULL;
    if (option)
        LG_TRY(find_option(job, option, &match, error));
    if (!array.data || array.type > LG_F64 || (groups && array.columns % groups))
        return lg_fail(error, LG_BAD_USAGE,
                       "the array has no data, no known type or uneven groups");
    return add_source(job, match, (lg_source){.array = array, .groups = groups}, error);
}

void lg_job_spare_arrays(lg_job *job) {
    job->spares_arrays = true;
}

bool lg_job_is_option_set(const lg_job *job, const char *option) {
    return json_object_get(job->given, option) != NULL;
}

const char *lg_job_get_option_text(const lg_job *job, const char *option) {
    const char *given = json_string_value(json_object_get(job->given, option));
    const lg_option *match = lookup_option(job, option);
    return given || !match ? given : match->fallback;
}

const lg_sources *lg_job_get_sources(const lg_job *job, const char *option) {
    const lg_option *match = lookup_option(job, option);
    return match && is_source(match) ? get_option_field(job, match) : NULL;
}

bool lg_job_compare_option(const lg_job *job, const lg_job *other, const char *option) {
    const lg_option *match = lookup_option(job, option);
    return !match || lg_option_compare_fields(match, get_option_field(job, match),
                                              get_option_field(other, match));
}

void lg_job_reset_option(lg_job *job, const char *option) {
    const lg_option *match = lookup_option(job, option);
    if (match && json_object_del(job->given, option) == 0)
        set_default(job, match);
}

static lg_status copy_sources(lg_job *job, const lg_option *option, const lg_sources *from,
                              lg_error *error) {
    for (size_t i = 0; i < from->count; i++)
        LG_TRY(add_source(job, option, from->items[i], error));
    return LG_OK;
}

/* Spares parsing every option again. The texts are shared, so fields may go on pointing to them. */
static lg_status copy_job(const lg_job *job, lg_job **copy, lg_error *error) {
    LG_TRY(LG_NEW(*copy, 1, error));
    memcpy(*copy, job, offsetof(lg_job, sharers));
    (*copy)->given = json_copy(job->given);
    (*copy)->texts = json_copy(job->texts);
    return LG_OK;
}

lg_status lg_job_derive(const lg_job *job, const char *command, lg_job **derived, lg_error *error) {
    if (!job->has_sources && strcmp(command, job->name) == 0)
        return copy_job(job, derived, error);
    LG_SCOPED(lg_job) created = NULL;
    LG_TRY(lg_job_create(command, &created, error));
    if (*lg_find_command(command)->help.inputs)
        LG_TRY(copy_sources(created, NULL, &job->inputs, error));
    option_cursor at = {0};
    for (const lg_option *option; (option = get_next_option(&at, job->command));) {
        if (!(option->commands & created->command) || !lg_job_is_option_set(job, option->name))
            continue;
        if (option->kind == LG_ASSIGNMENTS)
            json_object_set(created->given, option->name,
                            json_object_get(job->given, option->name));
        else if (is_source(option))
            LG_TRY(copy_sources(created, option, get_option_field(job, option), error));
        else
            LG_TRY(lg_job_set(created, option->name, lg_job_get_option_text(job, option->name),
                              error));
    }
    created->write_policy = job->write_policy;
    created->spares_arrays = !lg_job_needs_arrays(job);
    created->detect.decision_level = job->detect.decision_level;
    *derived = LG_TAKE(created);
    return LG_OK;
}

/* A key in hexadecimal, as opposed to the name of a file that holds one. */
static bool is_literal_key(const lg_option *option, const json_t *given) {
    const char *text = json_string_value(json_is_array(given) ? json_array_get(given, 0) : given);
    return text && lg_is_key_option(option->name, option->value) && strcmp(text, "(array)") != 0 &&
           !lg_source_exists(text);
}

json_t *lg_job_list_settings(const lg_job *job, bool sources) {
    json_t *settings = json_object();
    option_cursor at = {0};
    for (const lg_option *option; (option = get_next_option(&at, job->command));) {
        const json_t *given = json_object_get(job->given, option->name);
        if (!job->common.show_key && is_literal_key(option, given))
            json_object_set_new(settings, option->name,
                                is_source(option) ? json_pack("[s]", LG_HIDDEN_KEY)
                                                  : json_string(LG_HIDDEN_KEY));
        else if (json_is_array(given) && sources)
            json_object_set_new(settings, option->name, json_deep_copy(given));
        else if (json_is_string(given) || option->fallback)
            json_object_set_new(
                settings, option->name,
                lg_encode_json_text(given ? json_string_value(given) : option->fallback));
    }
    return settings;
}

static void record_notes(const json_t *assignments, lg_result *result) {
    json_t *notes = json_object();
    for (size_t i = 0; i < json_array_size(assignments); i++) {
        const char *text = json_string_value(json_array_get(assignments, i));
        size_t length = strcspn(text, "=");
        json_object_setn_new(notes, text, length, json_string(text + length + 1));
    }
    lg_result_set_member(result, "about", notes);
}

void lg_job_record_run(const lg_job *job, lg_result *result) {
    if (lg_job_is_option_set(job, "about"))
        record_notes(json_object_get(job->given, "about"), result);
    json_t *inputs = json_array(), *given = json_array();
    for (size_t i = 0; i < job->inputs.count; i++)
        json_array_append_new(inputs, encode_source_name(job->inputs.items[i]));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (job->given, name, value)
        json_array_append_new(given, json_string(name));
    lg_result_set_member(result, "run",
                         json_pack("{s:s, s:o, s:o, s:o}", "version", lg_version(), "inputs",
                                   inputs, "given", given, "settings",
                                   lg_job_list_settings(job, true)));
}

void lg_job_configure_context(const lg_job *job, lg_context *context) {
    lg_context_configure(context, job->common.threads, job->common.cpu);
    lg_context_set_memory_limit(context, job->common.memory);
}

bool lg_option_at(const lg_job *job, size_t index, lg_option_help *option) {
    option_cursor at = {0};
    const lg_option *match = get_next_option(&at, job->command);
    for (; match && index; index--)
        match = get_next_option(&at, job->command);
    if (match)
        *option = (lg_option_help){match->name, match->value, match->fallback, match->help,
                                   match->kind == LG_SOURCES};
    return match != NULL;
}
