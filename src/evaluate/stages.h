/* What the stages of an evaluation share. */
#pragma once

#include "evaluate/evaluate.h"

/* What the metadata allow. */
typedef struct {
    size_t label_class_count; /* 0 without labels */
    bool is_fixed_vs_random;
    lg_partition_params groups;    /* by the labels, else by the fixed input */
    bool has_text[LG_FIELD_COUNT]; /* a random plaintext or ciphertext */
    bool has_fixed_key;
} lg_metadata_plan;

typedef struct {
    lg_context *context;
    lg_capture *capture;
    lg_evaluate_params params;
    lg_metadata_plan plan;
    lg_batch_source *sources[LG_SOURCE_KIND_COUNT]; /* NULL where there is none */
    lg_sums_cache *cache;                           /* of the preprocessed source */
    lg_evaluation *result;
    lg_stage_record *stage; /* that is running */
    bool has_leak;
    lg_source_kind attacked_source;

    /* The family's rows so far, on the samples of the raw traces. */
    double **statistic_rows, **log10_p_rows, *row_levels;
    size_t first_stage_member, first_stage_row;
    double *small_log10_p; /* of the running stage, at most its alpha */
    size_t small_count;
    lg_index_list extra_leaking_samples; /* of TVLA and of pairs */
} lg_evaluator;

typedef lg_status lg_stage_function(lg_evaluator *evaluator, lg_error *error);

lg_status lg_plan_from_metadata(lg_evaluator *evaluator, lg_error *error);

static inline bool lg_plan_has_groups(const lg_metadata_plan *plan) {
    return plan->label_class_count || plan->is_fixed_vs_random;
}

/* Tests of distributions take at most 256 classes. */
static inline bool lg_plan_has_table_groups(const lg_metadata_plan *plan) {
    return lg_plan_has_groups(plan) && plan->label_class_count <= UINT8_MAX + 1;
}

static inline bool lg_plan_has_texts(const lg_metadata_plan *plan) {
    return plan->has_text[LG_PLAINTEXT] || plan->has_text[LG_CIPHERTEXT];
}

/* Whether the capture has a key of the cipher, supplied or recovered. */
bool lg_evaluator_has_key(const lg_evaluator *evaluator);

/* The keyed targets to test; returns their number. */
size_t lg_list_tested_targets(const lg_evaluator *evaluator, lg_target targets[LG_TARGETS]);

lg_stage_function lg_run_attack_stage, lg_run_means_stage, lg_run_whole_state_stage,
    lg_run_features_stage, lg_run_moments_stage, lg_run_group_distribution_stage,
    lg_run_byte_distribution_stage, lg_run_pair_stage, lg_run_pair_attack_stage, lg_run_share_stage,
    lg_run_ge_stage;

/* Whether the tests of the means find a leak in `source`, which stands for the preprocessed one. */
lg_status lg_test_source_means(void *evaluator, lg_batch_source *source, double alpha,
                               bool *has_leak, lg_error *error);

/* Sets the verdict of the family and of the evaluation. */
lg_status lg_decide_evaluation(lg_evaluator *evaluator, lg_error *error);
