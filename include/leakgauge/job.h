/* A command with its options and inputs. The names are those of the program. */
#ifndef LEAKGAUGE_JOB_H
#define LEAKGAUGE_JOB_H

#include <stdbool.h>
#include <stddef.h>

#include "capture.h"
#include "context.h"
#include "matrix.h"
#include "result.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_job lg_job;

/* `command` is "detect", "ge", "evaluate", ... */
LG_API lg_status lg_job_create(const char *command, lg_job **job, lg_error *error);
LG_API void lg_job_destroy(lg_job *job);

/* Sets an option as on the command line, without dashes: ("alpha", "0.01"), ("tvla", "true").
 * A list option gains a value with each call. A rejected value leaves `job` as it was. */
LG_API lg_status lg_job_set(lg_job *job, const char *option, const char *value, lg_error *error);

/* Adds what the program takes without an option name: "capture.trs" or "file.h5:traces". */
LG_API lg_status lg_job_add_input(lg_job *job, const char *source, lg_error *error);

/* Gives an array in place of a file, for an option that names a source or, with `option` NULL,
 * as an input. The data are borrowed until the job is destroyed. An array of traces x bytes x
 * candidates goes in as a matrix of traces x (bytes * candidates), with `groups` = bytes;
 * `groups` is 0 otherwise. */
LG_API lg_status lg_job_add_array(lg_job *job, const char *option, lg_matrix array, size_t groups,
                                  lg_error *error);

/* For a caller that will not read the result's arrays or figures: spares those that are dear and
 * that nothing else needs. It has no effect beside "output". */
LG_API void lg_job_spare_arrays(lg_job *job);

LG_API lg_status lg_job_run(const lg_job *job, lg_context *context, lg_result **result,
                            lg_error *error);

/* lg_capture_open with the job's inputs and options. The capture borrows `job` and `context`. */
LG_API lg_status lg_job_open_traces(const lg_job *job, lg_context *context, lg_capture **capture,
                                    lg_error *error);

/* The commands and their options, for help texts and bindings. */
typedef struct {
    const char *name;
    const char *inputs; /* as in a usage line; "" for none */
    const char *help;
} lg_command_help;

typedef struct {
    const char *name;
    const char *value;    /* as in a usage line; NULL for a flag; "a|b|c" for a choice */
    const char *fallback; /* the default, or NULL */
    const char *help;
    bool is_list;
} lg_option_help;

/* Both return false once `index` is past the end. */
LG_API bool lg_command_at(size_t index, lg_command_help *command);
LG_API bool lg_option_at(const lg_job *job, size_t index, lg_option_help *option);

#ifdef __cplusplus
}
#endif
#endif
