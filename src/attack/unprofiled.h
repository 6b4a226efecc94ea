/* Attacks without a template, as analyzers. */
#pragma once

#include "analysis/analyzer.h"
#include "attack/key_search.h"
#include "model/default_targets.h"

enum { LG_MAX_PAIRED_SAMPLES = 1024 };

/* The `params` of lg_attack_analyzer_method. */
typedef struct {
    const lg_attack_params *params;
    /* Of one cipher. Those after the first are omitted if they exceed the memory limit. */
    lg_target_list targets;
    bool has_fixed_key; /* known beforehand */
} lg_attack_analyzer_params;

extern const lg_method lg_attack_analyzer_method;

/* The targets that a persistent state keeps. */
lg_target_list lg_list_state_targets(const lg_attack_params *params, const lg_source_shape *shape);

lg_model lg_get_default_attack_model(lg_attack_method method);

/* The result of the best target. `source` is NULL unless the analyzer is rewindable. */
lg_status lg_compute_attack_result(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_attack_result **result,
                                   lg_error *error);

/* For saved states. Returns NULL after the last target. */
const lg_hypothesis *lg_get_attack_hypothesis(const lg_analyzer *analyzer, size_t target_index);
lg_key_evidence *lg_get_attack_evidence(const lg_analyzer *analyzer, size_t target_index);
