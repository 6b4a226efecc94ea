/* The stage that searches pairs of samples, as two shares leak. */
#include "evaluate/stages.h"
#include "util/array.h"
#include "util/warnings.h"

/* A search that cannot change the verdict gets this fraction of the usual cost. */
static const double DECIDED_COST_FRACTION = 0.1;

static lg_pair_search_params get_search_params(const lg_evaluator *evaluator) {
    const lg_metadata_plan *plan = &evaluator->plan;
    lg_pair_search_params params;
    lg_pair_search_params_init(&params);
    params.alpha = evaluator->stage->alpha;
    params.max_cost = evaluator->params.pair_cost > 0
                          ? evaluator->params.pair_cost
                          : lg_get_default_pair_cost(&evaluator->sources[LG_PREPROCESSED]->shape);
    params.max_distance = evaluator->params.max_pair_distance;
    params.classes = plan->groups;
    if (!lg_plan_has_texts(plan)) {
        params.max_cost *= evaluator->has_leak ? DECIDED_COST_FRACTION : 1;
        return params;
    }
    lg_target targets[LG_TARGETS];
    if (!lg_plan_has_groups(plan) || plan->label_class_count > 2) {
        params.classes.target =
            plan->has_text[LG_PLAINTEXT] ? LG_PLAINTEXT_BYTE : LG_CIPHERTEXT_BYTE;
        params.classes.bytes = evaluator->params.detect.partition.bytes;
    }
    if (lg_list_tested_targets(evaluator, targets)) {
        params.intermediates.cipher = evaluator->params.attack.cipher;
        params.intermediates.target = targets[0];
        params.intermediates.bytes = evaluator->params.detect.partition.bytes;
    }
    return params;
}

lg_status lg_run_pair_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    lg_pair_search_params params = get_search_params(evaluator);
    lg_error cause;
    bool has_too_many_classes = params.classes.target == LG_NO_TARGET && params.classes.class_count;
    lg_status status =
        has_too_many_classes
            ? lg_fail(&cause, LG_BAD_INPUT, "the labels have more than 256 classes")
            : lg_search_pairs(evaluator->context, evaluator->sources[LG_PREPROCESSED], &params,
                              &result->pairs, &cause);
    if (status == LG_BAD_INPUT) {
        lg_warnings_add(&result->warnings, "pairs were not tested: %s", cause.message);
        evaluator->stage->status = LG_STAGE_INAPPLICABLE;
        return LG_OK;
    }
    if (status != LG_OK)
        return lg_fail(error, status, "%s", cause.message);
    lg_index_list positions = result->pairs->leaking_pairs;
    bool is_gated = evaluator->params.detect.gate_order != 1;
    evaluator->stage->test_count = result->pairs->test_count;
    evaluator->stage->has_leak = positions.count && is_gated;
    result->has_ungated_leak |= positions.count && !is_gated;
    for (size_t i = 0; i < positions.count && is_gated; i++)
        LG_TRY(lg_index_list_append(&evaluator->extra_leaking_samples, positions.items[i], error));
    return LG_OK;
}
