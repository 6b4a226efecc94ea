/* Options of key rank and guessing entropy. */
#pragma once

#include "command/option.h"
#include "leakgauge/rank.h"

typedef enum { LG_OUTPUTS_AUTO = -1, LG_PROBABILITIES, LG_LOGITS } lg_outputs;
typedef enum { LG_NATURAL_PRIORS, LG_UNIFORM_PRIORS } lg_priors;

typedef struct {
    lg_sources subkeys, scores, predictions, baseline;
    lg_outputs outputs;
    lg_priors priors;
    double accuracy;
    const char *at;
    uint64_t iteration_count;
    lg_ge_params ge; /* the members that options set; see lg_job_get_ge_params */
} lg_rank_params;

extern const lg_option lg_rank_option_table[];
