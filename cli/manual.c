#include "manual.h"

#include <stdio.h>
#include <string.h>

#include <leakgauge/leakgauge.h>

static void visit_options(const char *command,
                          void (*print)(const char *command, const lg_option_help *option)) {
    lg_job *job = NULL;
    lg_option_help option;
    if (lg_job_create(command, &job, NULL) == LG_OK)
        for (size_t i = 0; lg_option_at(job, i, &option); i++)
            print(command, &option);
    lg_job_destroy(job);
}

static void print_roff(const char *text) {
    for (; *text; text++)
        printf(*text == '-' ? "\\%c" : "%c", *text);
}

static void print_option_entry(const char *command, const lg_option_help *option) {
    (void)command;
    printf(".TP\n\\fB\\-\\-");
    print_roff(option->name);
    printf("\\fR \\fI");
    print_roff(option->value ? option->value : "");
    printf("\\fR\n\\&");
    print_roff(option->help);
    if (option->fallback)
        printf(" (default %s)", option->fallback);
    putchar('\n');
}

void print_man_page(void) {
    printf(".TH LEAKGAUGE 1 \"\" \"leakgauge %s\"\n", lg_version());
    puts(".SH NAME\nleakgauge \\- side\\-channel leakage detection, statistical power and guessing "
         "entropy\n"
         ".SH SYNOPSIS\n.B leakgauge\n.I command\n[\\fIinput\\fR...] [\\fIoption\\fR...]\n"
         ".SH DESCRIPTION\nAn input or SRC is \\fIfile\\fR or \\fIfile\\fR:\\fIname\\fR. "
         "Samples and bytes count from 0.\n"
         "With \\fB\\-\\-json\\fR, a command prints its result as JSON and nothing else. "
         "\\fB\\-o\\fR is short for \\fB\\-\\-output\\fR.\n"
         ".SH EXIT STATUS\n0 done; 1 unusable input; 2 wrong usage; "
         "3 a leak, under \\fB\\-\\-fail\\-on\\-leak\\fR (evaluate, detect and merge); 130 "
         "interrupted.\n"
         ".SH COMMANDS");
    lg_command_help command;
    for (size_t i = 0; lg_command_at(i, &command); i++) {
        printf(".SS \"%s %s\"\n%s\n", command.name, command.inputs, command.help);
        visit_options(command.name, print_option_entry);
    }
}

static void print_choices(const char *command, const lg_option_help *option) {
    if (!option->value || !strchr(option->value, '|') || strstr(option->value, "SRC"))
        return;
    printf("    %s,--%s,*) words='", command, option->name);
    for (const char *at = option->value; *at; at++)
        putchar(*at == '|' ? ' ' : *at);
    puts("' ;;");
}

static void print_name(const char *command, const lg_option_help *option) {
    (void)command;
    printf(" --%s", option->name);
}

void print_bash_completion(void) {
    puts("_leakgauge() {\n    local words=\n    case \"${COMP_WORDS[1]},$3,$2\" in");
    lg_command_help command;
    for (size_t i = 0; lg_command_at(i, &command); i++) {
        visit_options(command.name, print_choices);
        printf("    %s,*,-*) words='--help --json", command.name);
        visit_options(command.name, print_name);
        puts("' ;;");
    }
    printf("    esac\n    [ \"$COMP_CWORD\" = 1 ] && words='");
    for (size_t i = 0; lg_command_at(i, &command); i++)
        printf(" %s", command.name);
    puts("'\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "complete -o default -F _leakgauge leakgauge");
}
