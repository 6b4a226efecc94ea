/* Which subkeys of a score table are used, and their true candidates. */
#pragma once

#include "command/job.h"
#include "rank/score_source.h"

typedef struct lg_correct_subkeys {
    size_t subkey_count;
    size_t table_indices[LG_MAX_SUBKEYS];  /* each one's place in the table */
    size_t subkey_indices[LG_MAX_SUBKEYS]; /* and in the key */
    size_t rows;                           /* 1, or one for each trace */
    uint16_t *candidates;                  /* rows x subkeys */
} lg_correct_subkeys;

/* Applies --byte to a table of `held` subkeys: it names them if it lists as many as there are,
 * and otherwise picks among them. */
lg_status lg_select_subkeys(const lg_job *job, const char *name, size_t table_subkey_count,
                            size_t candidates, lg_correct_subkeys *correct, lg_error *error);

/* Then reads --subkeys, or --key with --target. Release `truth->candidates`, even on failure. */
lg_status lg_read_correct_subkeys(const lg_job *job, const char *name, size_t traces,
                                  size_t table_subkey_count, size_t candidates,
                                  lg_correct_subkeys *correct, lg_error *error);
