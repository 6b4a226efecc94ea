/* From the command line to a job. The options come from the library's own tables. */
#pragma once

#include <stdio.h>

#include <leakgauge/leakgauge.h>

/* The options that concern the program alone. */
typedef struct {
    int json;
    int fail_on_leak;
    int help;
} program_flags;

/* argv[0] is the command. Prints its help if that is asked for. */
lg_status read_arguments(int argc, const char **argv, lg_job *job, program_flags *flags,
                         lg_error *error);

void print_commands(FILE *out);
