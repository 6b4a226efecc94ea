/* Opening the capture of a job. */
#pragma once

#include "command/job.h"
#include "result/capture_result.h"

/* The result borrows from `job`. */
lg_capture_params lg_job_get_capture_params(const lg_job *job);

lg_status lg_job_open_capture(const lg_job *job, lg_context *context, lg_capture **capture,
                              lg_error *error);

/* Under -o, sets "files" for a job that reads tables of scores and no capture. */
lg_status lg_list_table_files(const lg_job *job, lg_context *context, lg_result *result,
                              lg_error *error);
