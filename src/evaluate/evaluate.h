/* The whole evaluation of a capture: a list of stages, cheapest first, each with a share of alpha
 * that depends only on which metadata the capture has. */
#pragma once

#include "attack/attack_result.h"
#include "capture/capture.h"
#include "capture/sample_checks.h"
#include "detect/detect.h"
#include "detect/pair_search.h"

typedef struct {
    /* Of `detect`, the stages use alpha, correction, device, seed, tvla, required_effect,
     * gate_order and the partition. */
    lg_detect_params detect;
    lg_attack_params attack;
    lg_ge_params ge;
    double pair_cost; /* see lg_pair_search_params */
    size_t max_pair_distance;
    lg_capture *mask_capture;        /* optional: the same traces, with their masks as the labels */
    bool is_template_for_raw_traces; /* attack.trained_template is not for preprocessed ones */
} lg_evaluate_params;

typedef enum { LG_STAGE_INAPPLICABLE, LG_STAGE_SKIPPED, LG_STAGE_RAN } lg_stage_status;

typedef struct {
    const char *name, *coverage; /* "means", and a phrase for what it tests; NULL if no test */
    lg_stage_status status;
    double alpha, log10_p_threshold; /* 0 and NaN for a stage without tests */
    uint64_t test_count;
    bool has_leak;
} lg_stage_record;

typedef enum { LG_PREPROCESSED, LG_RAW, LG_FEATURES, LG_SOURCE_KIND_COUNT } lg_source_kind;
typedef enum { LG_MEMBER_TEST, LG_MEMBER_BEST_CANDIDATE, LG_MEMBER_WHOLE_STATE } lg_member_kind;

/* One test statistic on one partition of one source. */
typedef struct {
    lg_member_kind kind;
    lg_source_kind source;
    size_t first_order;          /* lower orders belong to an earlier member */
    lg_detect_result *detection; /* its arrays are released once they are in the family's */
    uint64_t test_count;
    size_t tested_sample_count;
    lg_test_peak strongest;
    bool has_leak;
} lg_family_member;

/* A row of the family's arrays: at each sample, the best over the member's variables. */
typedef struct {
    size_t member_index, order;
} lg_family_row;

enum { LG_MAX_STAGES = 16 };

typedef struct lg_evaluation {
    lg_verdict_reason reason;
    bool has_key_leak; /* an attack or an inner round shows that the leak depends on the key */
    lg_stage_record stages[LG_MAX_STAGES];
    size_t stage_count;
    lg_sample_report samples;

    lg_detect_result *detection; /* of the family; NULL if nothing could be tested */
    lg_family_member *members;
    lg_family_row *rows;
    size_t member_count, row_count;
    lg_target strongest_target;
    lg_index_list leaking_features; /* columns of the feature source */
    lg_pair_search_result *pairs;
    bool has_ungated_leak; /* above `gate_order` */

    lg_attack_result *attack;
    bool is_attack_on_pairs;
    lg_share_result *shares; /* NULL without masks and a key */
    lg_template_ge_result *ge;
    lg_error attack_refusal, detection_refusal, ge_refusal; /* why each is NULL */
    lg_warning_list warnings;
} lg_evaluation;

/* A key that the attack verifies is set in `capture`. */
lg_status lg_evaluate_capture(lg_context *context, lg_capture *capture,
                              const lg_evaluate_params *params, lg_evaluation **evaluation,
                              lg_error *error);
void lg_evaluation_destroy(lg_evaluation *evaluation);
LG_DEFINE_SCOPED(lg_evaluation)
