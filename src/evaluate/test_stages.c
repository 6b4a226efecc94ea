/* The stages that test single samples. */
#include <stdlib.h>

#include "evaluate/column_statistics.h"
#include "evaluate/family.h"
#include "math/tails.h"
#include "util/array.h"

enum {
    MIN_TRACES_FOR_BYTE_CMI = 256, /* with fewer traces than classes, CMI finds nothing */
    MIN_TRACES_FOR_CANDIDATES = 20,
    MAX_TIMING_SAMPLES = 16,
    MAX_BYTE_CMI_SAMPLES = 128,
};

static void add_request(lg_test_requests *requests, lg_test test, size_t first_order,
                        size_t last_order, lg_partition_params partition) {
    size_t index = requests->count++;
    requests->items[index].test = test;
    requests->items[index].first_order = first_order;
    requests->items[index].last_order = last_order;
    requests->items[index].partition = partition;
}

static lg_partition_params get_target_partition(const lg_evaluator *evaluator, lg_target target,
                                                lg_model model) {
    return (lg_partition_params){evaluator->params.attack.cipher, target, model,
                                 evaluator->params.detect.partition.bytes, 1};
}

static void request_text_bytes(const lg_evaluator *evaluator, lg_test_requests *requests,
                               lg_test test, size_t order) {
    for (lg_field field = LG_PLAINTEXT; field <= LG_CIPHERTEXT; field++)
        if (evaluator->plan.has_text[field])
            add_request(
                requests, test, order, order,
                get_target_partition(evaluator,
                                     field == LG_PLAINTEXT ? LG_PLAINTEXT_BYTE : LG_CIPHERTEXT_BYTE,
                                     LG_IDENTITY));
}

static lg_test_requests request_means(const lg_evaluator *evaluator, size_t group_order) {
    const lg_metadata_plan *plan = &evaluator->plan;
    lg_test_requests requests = {0};
    if (lg_plan_has_groups(plan))
        add_request(&requests, plan->label_class_count > 2 ? LG_ANOVA : LG_T_TEST, 1, group_order,
                    plan->groups);
    request_text_bytes(evaluator, &requests, LG_ANOVA, 1);
    lg_target targets[LG_TARGETS];
    for (size_t i = 0, count = lg_list_tested_targets(evaluator, targets); i < count; i++)
        add_request(&requests, LG_ANOVA, 1, 1,
                    get_target_partition(evaluator, targets[i], LG_HAMMING_WEIGHT));
    return requests;
}

static lg_status add_to_both_sources(lg_evaluator *evaluator, const lg_test_requests *requests,
                                     lg_error *error) {
    LG_TRY(lg_add_requests(evaluator, LG_PREPROCESSED, requests, NULL, error));
    return lg_add_requests(evaluator, LG_RAW, requests, NULL, error);
}

/* Without the key: the correlation of a subkey's best candidate, as one test. If the leak resembles
 * the Hamming weight, this needs far fewer traces than 256 classes do. */
static lg_status add_best_candidates(lg_evaluator *evaluator, const lg_attack_result *attack,
                                     lg_error *error) {
    LG_SCOPED(lg_detect_result) detection = NULL;
    LG_TRY(lg_detect_result_create(&evaluator->params.detect, &detection, error));
    detection->params.tvla = false;
    detection->params.partition =
        get_target_partition(evaluator, attack->target, LG_HAMMING_WEIGHT);
    LG_TRY(lg_array_allocate(&detection->statistic, attack->statistic.shape, error));
    LG_TRY(lg_array_allocate(&detection->log10_p, attack->statistic.shape, error));
    double degrees_of_freedom = (double)attack->traces.trace_count - 2;
    double log_trial_count =
        log((double)(attack->candidate_count * lg_max(1, attack->tried_target_count) *
                     (evaluator->sources[LG_RAW] ? 2 : 1)));
    for (size_t i = 0; i < lg_array_count_values(&attack->statistic); i++) {
        double r = detection->statistic.values[i] = attack->statistic.values[i];
        bool is_testable =
            attack->subkeys[i / attack->statistic.shape[1]].is_attackable && fabs(r) > 0;
        detection->log10_p.values[i] =
            is_testable ? fmin(0, log_trial_count +
                                      lg_compute_log_correlation_tails(r, degrees_of_freedom)) /
                              M_LN10
                        : NAN;
    }
    return lg_add_member(evaluator,
                         (lg_family_member){LG_MEMBER_BEST_CANDIDATE, evaluator->attacked_source, 1,
                                            LG_TAKE(detection)},
                         NULL, error);
}

lg_status lg_run_means_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_test_requests requests = request_means(evaluator, 2);
    LG_TRY(add_to_both_sources(evaluator, &requests, error));
    const lg_attack_result *attack = evaluator->result->attack;
    bool has_candidates = attack && attack->statistic.values &&
                          attack->traces.trace_count >= MIN_TRACES_FOR_CANDIDATES;
    return has_candidates && evaluator->result->member_count && !lg_evaluator_has_key(evaluator)
               ? add_best_candidates(evaluator, attack, error)
               : LG_OK;
}

lg_status lg_test_source_means(void *evaluator, lg_batch_source *source, double alpha,
                               bool *has_leak, lg_error *error) {
    lg_test_requests requests = request_means(evaluator, 1);
    lg_detect_result *results[LG_MAX_REQUESTS] = {0};
    lg_status status = lg_run_requests(evaluator, source, &requests, alpha, results, error);
    double test_count = 0, log10_p = 0;
    for (size_t i = 0; i < requests.count; i++) {
        test_count += results[i] ? (double)results[i]->test_count : 0;
        log10_p = fmin(log10_p, results[i] ? results[i]->strongest.log10_p : 0);
        lg_detect_result_destroy(results[i]);
    }
    *has_leak = test_count && log10_p <= log10(alpha / test_count);
    return status;
}

/* Running time is a leak too, and alignment removes it from the traces. */
lg_status lg_run_features_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_test_requests requests = request_means(evaluator, 2);
    if (lg_plan_has_table_groups(&evaluator->plan))
        add_request(&requests, LG_RANK_TEST, 1, 1, evaluator->plan.groups);
    return lg_add_requests(evaluator, LG_FEATURES, &requests, NULL, error);
}

lg_status lg_run_moments_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_test_requests requests = {0};
    request_text_bytes(evaluator, &requests, LG_ANOVA, 2);
    lg_target targets[LG_TARGETS];
    for (size_t i = 0, count = lg_list_tested_targets(evaluator, targets); i < count; i++) {
        /* The variance by each bit needs four powers, so only the most likely target gets it. */
        add_request(&requests, LG_T_TEST, 1, i == 0 ? 2 : 1,
                    get_target_partition(evaluator, targets[i], LG_EACH_BIT));
        add_request(&requests, LG_ANOVA, 2, 2,
                    get_target_partition(evaluator, targets[i], LG_HAMMING_WEIGHT));
    }
    return add_to_both_sources(evaluator, &requests, error);
}

static bool holds_timings(const lg_evaluator *evaluator) {
    return evaluator->sources[LG_PREPROCESSED]->shape.samples <= MAX_TIMING_SAMPLES;
}

lg_status lg_run_group_distribution_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_test_requests requests = {0};
    add_request(&requests, LG_CMI, 1, 1, evaluator->plan.groups);
    if (holds_timings(evaluator))
        add_request(&requests, LG_RANK_TEST, 1, 1, evaluator->plan.groups);
    return add_to_both_sources(evaluator, &requests, error);
}

typedef struct {
    double score;
    size_t column;
} scored_column;

static int compare_scores(const void *a, const void *b) {
    double first = ((const scored_column *)a)->score, second = ((const scored_column *)b)->score;
    return (first < second) - (first > second);
}

static int compare_columns(const void *a, const void *b) {
    size_t first = ((const scored_column *)a)->column, second = ((const scored_column *)b)->column;
    return (first > second) - (first < second);
}

/* A leak in neither the means nor the variances of 256 classes shows only if it is strong, and then
 * the sample is far from Gaussian. The selection sees no labels, so the tests stay valid. */
static lg_status select_least_gaussian(const lg_array *scores, lg_index_list *columns,
                                       lg_error *error) {
    size_t count = scores->shape[0];
    LG_OWNED scored_column *scored = NULL;
    LG_TRY(LG_NEW(scored, count, error));
    for (size_t i = 0; i < count; i++)
        scored[i] = (scored_column){isfinite(scores->values[i]) ? scores->values[i] : -1, i};
    qsort(scored, count, sizeof *scored, compare_scores);
    qsort(scored, MAX_BYTE_CMI_SAMPLES, sizeof *scored, compare_columns);
    for (size_t i = 0; i < MAX_BYTE_CMI_SAMPLES; i++)
        LG_TRY(lg_index_list_append(columns, scored[i].column, error));
    return LG_OK;
}

lg_status lg_run_byte_distribution_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_batch_source *source = evaluator->sources[LG_PREPROCESSED];
    lg_test_requests requests = {0};
    if (source->shape.traces >= MIN_TRACES_FOR_BYTE_CMI)
        request_text_bytes(evaluator, &requests, LG_CMI, 1);
    if (holds_timings(evaluator))
        request_text_bytes(evaluator, &requests, LG_RANK_TEST, 1);
    if (source->shape.samples <= MAX_BYTE_CMI_SAMPLES || requests.count == 0)
        return add_to_both_sources(evaluator, &requests, error);
    __attribute__((cleanup(lg_array_clear))) lg_array scores = {0};
    __attribute__((cleanup(lg_index_list_clear))) lg_index_list columns = {0};
    LG_TRY(lg_measure_non_gaussianity(evaluator->context, source, &scores, error));
    LG_TRY(select_least_gaussian(&scores, &columns, error));
    return lg_add_requests(evaluator, LG_PREPROCESSED, &requests, &columns, error);
}
