/* Saved state. docs/state.md describes the format. */
#pragma once

#include "command/analysis.h"

/* Replaces the file whole or not at all. */
lg_status lg_state_write(lg_analysis *analysis, lg_context *context, const char *path,
                         lg_error *error);

/* The options that `job` was given win over the saved ones, if they leave the state's meaning. */
lg_status lg_state_read(const char *path, const lg_job *job, lg_analysis **analysis,
                        lg_error *error);

/* In state_options.c. */

/* Refuses two jobs whose accumulators would mean different things. */
lg_status lg_state_check_options(const lg_job *expected, const lg_job *actual, lg_error *error);

json_t *lg_state_encode_options(const lg_job *job);

/* The job of a state with these `options`, changed as `request` asks; that may be NULL. */
lg_status lg_state_create_job(const char *command, json_t *options, const lg_job *request,
                              lg_job **job, lg_error *error);
