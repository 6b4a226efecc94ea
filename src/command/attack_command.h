/* From a job of attack, ge or evaluate to typed attack parameters. */
#pragma once

#include "command/job.h"
#include "result/attack_result.h"

/* The options that need no file and no allocation. */
lg_attack_params lg_job_get_attack_params(const lg_job *job);

/* Complete parameters, and the tables, pairs and template that they borrow. */
typedef struct lg_attack_inputs {
    lg_attack_params params;
    struct lg_table *intermediates, *hypotheses;
    lg_sample_pair *pairs;
    lg_template *model;
} lg_attack_inputs;

/* Trains the template of --profile, for which it needs `context`. */
lg_status lg_job_load_attack_inputs(const lg_job *job, lg_context *context,
                                    lg_attack_inputs **inputs, lg_error *error);
void lg_attack_inputs_destroy(lg_attack_inputs *inputs);
LG_DEFINE_SCOPED(lg_attack_inputs)

/* Opens the capture that `params` attack. If they train a template on it, its labels are its masks.
 */
lg_status lg_job_open_attack_capture(const lg_job *job, lg_context *context,
                                     lg_attack_params *params, lg_capture **capture,
                                     lg_error *error);

static inline lg_key_disclosure lg_job_get_key_disclosure(const lg_job *job) {
    return job->common.show_key                            ? LG_SHOW_KEY
           : job->common.output && !job->common.redact_key ? LG_HIDE_KEY
                                                           : LG_SHOW_RANKS;
}

/* Parses --pairs into a uint64 matrix of two columns. Release `pairs->data`. */
lg_status lg_parse_pairs(const char *text, lg_matrix *pairs, lg_error *error);
