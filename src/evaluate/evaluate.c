/* The table of stages, and the loop over it. */
#include "evaluate/family.h"
#include "util/array.h"
#include "util/warnings.h"

/* A stage is skipped only if it costs more than reading about this many samples. */
static const double NEGLIGIBLE_COST = 5e6, TRACES_PER_TEST = 20000;

typedef enum {
    NEEDS_NOTHING,
    NEEDS_GROUPS,
    NEEDS_TEXTS,
    NEEDS_PLAINTEXT,
    NEEDS_FEATURES,
    NEEDS_PAIRS
} stage_requirement;

/* The finding after which a stage cannot change the answer. Without random texts, a leak cannot be
 * attributed to the key, so any leak counts as decisive. */
typedef enum { NEVER_SKIPPED, AFTER_DECISIVE_LEAK, AFTER_KEY_LEAK } stage_skip_rule;

static lg_status run_info_stage(lg_evaluator *evaluator, lg_error *error) {
    return lg_check_samples(evaluator->context, lg_capture_get_raw_source(evaluator->capture),
                            &evaluator->result->samples, error);
}

/* The attack comes first, since a key that it finds lets the tests use intermediate values. */
static const struct {
    const char *name;
    lg_stage_function *run;
    stage_requirement requirement;
    stage_skip_rule skip_rule;
    double alpha_weight;
    double cost; /* in passes of a first-order test */
    const char *coverage;
} STAGES[] = {
    {"info", run_info_stage},
    {"attack", lg_run_attack_stage},
    {"means", lg_run_means_stage, NEEDS_NOTHING, NEVER_SKIPPED, 8, 0, "class means"},
    {"features", lg_run_features_stage, NEEDS_FEATURES, NEVER_SKIPPED, 1, 0,
     "what preprocessing removed"},
    {"whole-state", lg_run_whole_state_stage, NEEDS_PLAINTEXT, AFTER_DECISIVE_LEAK, 1, 10,
     "the whole state in each round"},
    {"group-distributions", lg_run_group_distribution_stage, NEEDS_GROUPS, AFTER_DECISIVE_LEAK, 3,
     3, "the classes' distributions"},
    {"moments", lg_run_moments_stage, NEEDS_TEXTS, AFTER_DECISIVE_LEAK, 3, 100,
     "variances and single bits"},
    {"byte-distributions", lg_run_byte_distribution_stage, NEEDS_TEXTS, AFTER_DECISIVE_LEAK, 1,
     1000, "the distributions by text byte"},
    {"pairs", lg_run_pair_stage, NEEDS_PAIRS, AFTER_KEY_LEAK, 4, 1000},
    {"pair-attack", lg_run_pair_attack_stage, NEEDS_TEXTS, AFTER_KEY_LEAK, 0, 1000},
    {"shares", lg_run_share_stage, NEEDS_TEXTS},
    {"ge", lg_run_ge_stage},
};
_Static_assert(LG_COUNT(STAGES) <= LG_MAX_STAGES, "every stage has a record");

static bool is_requirement_met(const lg_evaluator *evaluator, stage_requirement requirement) {
    switch (requirement) {
    case NEEDS_GROUPS:
        return lg_plan_has_table_groups(&evaluator->plan);
    case NEEDS_TEXTS:
        return lg_plan_has_texts(&evaluator->plan);
    case NEEDS_PLAINTEXT:
        return evaluator->plan.has_text[LG_PLAINTEXT];
    case NEEDS_FEATURES:
        return evaluator->sources[LG_FEATURES];
    case NEEDS_PAIRS:
        return evaluator->sources[LG_PREPROCESSED]->shape.samples > 1;
    default:
        return true;
    }
}

static void plan_stages(const lg_evaluator *evaluator) {
    lg_evaluation *result = evaluator->result;
    const lg_detect_params *params = &evaluator->params.detect;
    double total_weight = 0;
    for (size_t i = 0; i < LG_COUNT(STAGES); i++)
        total_weight +=
            is_requirement_met(evaluator, STAGES[i].requirement) ? STAGES[i].alpha_weight : 0;
    for (size_t i = 0; i < LG_COUNT(STAGES); i++) {
        bool applies = is_requirement_met(evaluator, STAGES[i].requirement);
        double share = params->correction == LG_UNCORRECTED ? STAGES[i].alpha_weight > 0
                                                            : STAGES[i].alpha_weight / total_weight;
        result->stages[result->stage_count++] = (lg_stage_record){
            STAGES[i].name, STAGES[i].coverage, applies ? LG_STAGE_RAN : LG_STAGE_INAPPLICABLE,
            applies ? params->alpha * share : 0, NAN};
    }
}

static bool is_stage_needless(const lg_evaluator *evaluator, size_t index) {
    const lg_source_shape *shape = &evaluator->sources[LG_PREPROCESSED]->shape;
    bool is_decided = evaluator->result->has_key_leak ||
                      (STAGES[index].skip_rule == AFTER_DECISIVE_LEAK && evaluator->has_leak &&
                       !lg_plan_has_texts(&evaluator->plan));
    double cost =
        STAGES[index].cost * ((double)shape->traces + TRACES_PER_TEST) * (double)shape->samples;
    return STAGES[index].skip_rule != NEVER_SKIPPED && is_decided && cost > NEGLIGIBLE_COST;
}

static void find_strongest_target(lg_evaluation *result) {
    double log10_p = INFINITY;
    for (const lg_family_member *member = result->members;
         member < result->members + result->member_count; member++) {
        lg_target target = member->detection->params.partition.target;
        if (member->kind == LG_MEMBER_TEST && target != LG_NO_TARGET &&
            lg_target_needs_key(target) && member->strongest.log10_p < log10_p) {
            log10_p = member->strongest.log10_p;
            result->strongest_target = target;
        }
    }
}

static lg_status run_stages(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    for (lg_source_kind kind = 0; kind < LG_SOURCE_KIND_COUNT; kind++)
        if (evaluator->sources[kind])
            LG_TRY(lg_source_count_traces(evaluator->sources[kind], error));
    LG_TRY(lg_plan_from_metadata(evaluator, error));
    evaluator->params.detect.second_set_start = lg_capture_count_first_input(evaluator->capture);
    plan_stages(evaluator);
    for (size_t i = 0; i < LG_COUNT(STAGES); i++) {
        lg_stage_record *stage = evaluator->stage = &result->stages[i];
        if (stage->status == LG_STAGE_RAN && is_stage_needless(evaluator, i))
            stage->status = LG_STAGE_SKIPPED;
        if (stage->status != LG_STAGE_RAN)
            continue;
        LG_TRY(STAGES[i].run(evaluator, error));
        LG_TRY(lg_correct_stage(evaluator, error));
        evaluator->has_leak |= stage->has_leak;
        find_strongest_target(result);
        if (STAGES[i].run == lg_run_means_stage) /* no later stage reads the attack's sums */
            lg_sums_cache_drop_unused(evaluator->cache);
    }
    evaluator->stage = NULL;
    LG_TRY(lg_complete_family(evaluator, error));
    return lg_decide_evaluation(evaluator, error);
}

lg_status lg_evaluate_capture(lg_context *context, lg_capture *capture,
                              const lg_evaluate_params *params, lg_evaluation **evaluation,
                              lg_error *error) {
    LG_SCOPED(lg_evaluation) result = NULL;
    LG_SCOPED(lg_sums_cache) cache = NULL;
    LG_TRY(lg_check_detect_params(&params->detect, error));
    LG_TRY(LG_NEW(result, 1, error));
    LG_TRY(lg_sums_cache_create(lg_context_get_memory_limit(context) / 2, &cache, error));
    result->strongest_target = LG_NO_TARGET;
    lg_batch_source *source = lg_capture_get_source(capture),
                    *raw_source = lg_capture_get_raw_source(capture);
    lg_evaluator evaluator = {context,
                              capture,
                              *params,
                              .sources = {source, raw_source == source ? NULL : raw_source,
                                          lg_capture_get_feature_source(capture)},
                              .cache = cache,
                              .result = result};
    lg_status status = run_stages(&evaluator, error);
    lg_clear_family(&evaluator);
    LG_TRY(status);
    *evaluation = LG_TAKE(result);
    return LG_OK;
}

void lg_evaluation_destroy(lg_evaluation *evaluation) {
    if (!evaluation)
        return;
    for (size_t i = 0; i < evaluation->member_count; i++)
        lg_detect_result_destroy(evaluation->members[i].detection);
    lg_release(evaluation->members);
    lg_release(evaluation->rows);
    lg_sample_report_clear(&evaluation->samples);
    lg_detect_result_destroy(evaluation->detection);
    lg_index_list_clear(&evaluation->leaking_features);
    lg_pair_search_result_destroy(evaluation->pairs);
    lg_attack_result_destroy(evaluation->attack);
    lg_share_result_destroy(evaluation->shares);
    lg_template_ge_result_destroy(evaluation->ge);
    lg_warnings_clear(&evaluation->warnings);
    lg_release(evaluation);
}
