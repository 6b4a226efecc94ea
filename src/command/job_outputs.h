/* Applies the write policy to a job. */
#pragma once

#include "command/job.h"
#include "report/output_directory.h"

/* Registers the job's inputs and declares --save and -o, before any long work. */
lg_status lg_job_declare_outputs(const lg_job *job, lg_context *context, lg_error *error);

/* Whether --save names a template, as opposed to a state. */
bool lg_job_saves_template(const lg_job *job);

/* Declares `path` and every file that `command` may write there. */
lg_status lg_job_declare_directory(const lg_job *job, const char *command, const char *path,
                                   lg_error *error);

/* Writes `contents`, after setting its figure formats, privacy and option lookup from `job`. */
lg_status lg_job_write_directory(const lg_job *job, lg_context *context,
                                 lg_report_contents *contents, lg_result *result, lg_error *error);

lg_status lg_job_write_junit(const lg_job *job, const lg_result *result, lg_error *error);
