/* The effect on guessing entropy of subkeys whose scores depend on each other. */
#pragma once

#include "rank/joint_sample.h"
#include "rank/score_distribution.h"

/* Adds log2(GE with dependence / GE without) to each replicate of each point's integral. */
lg_status lg_correct_for_dependence(const lg_joint_sample *sample,
                                    const lg_score_distribution *distribution,
                                    const uint64_t *trace_counts, size_t point_count,
                                    lg_integral *integrals, lg_error *error);
