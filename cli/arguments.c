#include "arguments.h"

#include <popt.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 96, MAX_HELP_LENGTH = 320 };

typedef struct {
    struct poptOption entries[MAX_OPTIONS + 4];
    lg_option_help options[MAX_OPTIONS];
    char help[MAX_OPTIONS][MAX_HELP_LENGTH];
} option_table;

void print_commands(FILE *out) {
    fputs("Usage: leakgauge COMMAND [OPTION...]\n\n", out);
    lg_command_help command;
    for (size_t i = 0; lg_command_at(i, &command); i++)
        fprintf(out, "  %-8s %-11s  %s\n", command.name, command.inputs, command.help);
    fputs("\n`leakgauge COMMAND --help` lists a command's options.\n", out);
}

/* Values reach the library as typed, since popt would read 010 as octal. */
static void fill_table(option_table *table, const char *command, const lg_job *job,
                       program_flags *flags) {
    int count = 0;
    for (; count < MAX_OPTIONS && lg_option_at(job, count, &table->options[count]); count++) {
        const lg_option_help *option = &table->options[count];
        bool long_choice = option->value && strlen(option->value) > 12;
        snprintf(table->help[count], MAX_HELP_LENGTH, "%s%s%s%s%s%s", option->help,
                 long_choice ? ": " : "", long_choice ? option->value : "",
                 option->fallback ? " (default " : "", option->fallback ? option->fallback : "",
                 option->fallback ? ")" : "");
        table->entries[count] = (struct poptOption){
            .longName = option->name,
            .shortName = strcmp(option->name, "output") == 0 ? 'o' : '\0',
            .argInfo = option->value ? POPT_ARG_STRING : POPT_ARG_NONE,
            .val = count + 1,
            .descrip = table->help[count],
            .argDescrip = long_choice ? "NAME" : option->value,
        };
    }
    if (!strcmp(command, "detect") || !strcmp(command, "evaluate") || !strcmp(command, "merge"))
        table->entries[count++] =
            (struct poptOption){"fail-on-leak",
                                0,
                                POPT_ARG_NONE,
                                &flags->fail_on_leak,
                                0,
                                "exit with 3 on a leak, and with 4 if the verdict is inconclusive"};
    table->entries[count++] = (struct poptOption){
        "json", 0, POPT_ARG_NONE, &flags->json, 0, "print the result as JSON, and nothing else"};
    table->entries[count] =
        (struct poptOption){"help", 'h', POPT_ARG_NONE, &flags->help, 0, "show this help"};
}

static lg_status apply_arguments(poptContext parser, const option_table *table, lg_job *job,
                                 lg_error *error) {
    const char *open_list = NULL; /* words after a list option belong to it */
    int code = 0;
    while ((code = poptGetNextOpt(parser)) >= 0) {
        char *value = poptGetOptArg(parser);
        const char *option = code ? table->options[code - 1].name : open_list;
        lg_status status = option ? lg_job_set(job, option, value ? value : "true", error)
                                  : lg_job_add_input(job, value, error);
        free(value);
        if (status != LG_OK)
            return status;
        if (code)
            open_list = table->options[code - 1].is_list ? option : NULL;
    }
    if (code == -1)
        return LG_OK;
    snprintf(error->message, sizeof error->message, "%s: %s",
             poptBadOption(parser, POPT_BADOPTION_NOALIAS), poptStrerror(code));
    return error->status = LG_BAD_USAGE;
}

static void print_help(poptContext parser, const char *name) {
    lg_command_help command;
    for (size_t i = 0; lg_command_at(i, &command); i++) {
        if (strcmp(command.name, name) != 0)
            continue;
        char usage[MAX_HELP_LENGTH];
        snprintf(usage, sizeof usage, "leakgauge %s %s [OPTION...]\n%s\n", name, command.inputs,
                 command.help);
        poptSetOtherOptionHelp(parser, usage);
    }
    poptPrintHelp(parser, stdout, 0);
}

lg_status read_arguments(int argc, const char **argv, lg_job *job, program_flags *flags,
                         lg_error *error) {
    option_table table = {0};
    fill_table(&table, argv[0], job, flags);
    poptContext parser = poptGetContext(NULL, argc - 1, argv + 1, table.entries,
                                        POPT_CONTEXT_ARG_OPTS | POPT_CONTEXT_KEEP_FIRST);
    lg_status status = apply_arguments(parser, &table, job, error);
    if (status == LG_OK && flags->help)
        print_help(parser, argv[0]);
    poptFreeContext(parser);
    return status;
}
