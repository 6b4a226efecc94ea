/* --pairs and --tuples */
#pragma once

#include "command/job.h"

/* "1:2:3,4:5:6" as rows of positions. Release `tuples->data`. */
lg_status lg_parse_tuples(const char *text, lg_matrix *tuples, lg_error *error);

/* If --tuples names a file, replaces the option with the list that the file holds. */
lg_status lg_job_load_tuples(lg_job *job, lg_error *error);
