/* The perceived information about the subkeys in a source of scores. */
#pragma once

#include "leakgauge/lda.h"
#include "rank/score_source.h"

typedef struct {
    lg_information subkeys[LG_MAX_SUBKEYS];
    lg_information mean; /* over the subkeys; its min_trace_count is their maximum */
} lg_score_information;

/* With a `baseline` of the same shape, the paired difference to that source's information. */
lg_status lg_estimate_score_information(lg_context *context, lg_score_source *scores,
                                        lg_score_source *baseline, double success_rate,
                                        lg_score_information *information, lg_error *error);
