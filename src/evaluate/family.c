#include "evaluate/family.h"

#include <stdlib.h>
#include <string.h>

#include "batch/views.h"
#include "detect/decision.h"
#include "detect/tests.h"
#include "math/correction.h"
#include "util/array.h"
#include "util/warnings.h"

/* The order of a test that sees every moment. */
enum { ANY_ORDER = 1000 };

static lg_status tolerate_refusal(lg_evaluator *evaluator, const lg_partition_params *partition,
                                  lg_status status, const lg_error *cause, lg_error *error) {
    if (status != LG_BAD_INPUT)
        return status == LG_OK ? LG_OK : lg_fail(error, status, "%s", cause->message);
    evaluator->result->detection_refusal = *cause;
    if (evaluator->stage)
        lg_warnings_add(&evaluator->result->warnings, "not tested on %s: %s",
                        lg_get_partition_name(partition), cause->message);
    return LG_OK;
}

/* In a large family, only p-values near the first level need to be exact. */
static double estimate_decision_level(const lg_evaluator *evaluator, const lg_source_shape *shape,
                                      const lg_test_requests *requests, double alpha) {
    size_t row_count = 0;
    for (size_t i = 0; i < requests->count; i++) {
        const lg_partition_params *partition = &requests->items[i].partition;
        size_t variable_count = partition->bytes.count ? partition->bytes.count
                                : partition->target == LG_NO_TARGET
                                    ? lg_max(1, shape->width[LG_LABELS])
                                    : shape->width[lg_target_get_input_field(partition->target)];
        row_count += variable_count * (partition->model == LG_EACH_BIT ? 8 : 1) *
                     (requests->items[i].last_order - requests->items[i].first_order + 1);
    }
    double level = alpha / (double)(row_count * shape->samples);
    return evaluator->params.detect.correction <= LG_SIDAK && level < 1e-4 ? level : 0;
}

static void destroy_analyzers(lg_analyzer *(*analyzers)[LG_MAX_REQUESTS]) {
    for (size_t i = 0; i < LG_MAX_REQUESTS; i++)
        lg_analyzer_destroy((*analyzers)[i]);
}

lg_status lg_run_requests(lg_evaluator *evaluator, lg_batch_source *source,
                          const lg_test_requests *requests, double alpha,
                          lg_detect_result *results[LG_MAX_REQUESTS], lg_error *error) {
    lg_analyzer settings = lg_get_single_run_settings(evaluator->context, source);
    LG_SCOPED(lg_sums_cache) pass_cache = NULL;
    if (source != evaluator->sources[LG_PREPROCESSED])
        LG_TRY(lg_sums_cache_create(0, &pass_cache, error));
    settings.cache = pass_cache ? pass_cache : evaluator->cache;
    __attribute__((cleanup(destroy_analyzers))) lg_analyzer *analyzers[LG_MAX_REQUESTS] = {0};
    size_t request_indices[LG_MAX_REQUESTS], count = 0;
    lg_error cause;
    for (size_t i = 0; i < requests->count; i++) {
        lg_detect_params params = evaluator->params.detect;
        params.test = requests->items[i].test;
        params.order = requests->items[i].last_order;
        params.partition = requests->items[i].partition;
        params.tvla &=
            params.test == LG_T_TEST && params.partition.target == LG_NO_TARGET && evaluator->stage;
        params.correction = params.tvla ? LG_HOLM : params.correction;
        params.decision_level = estimate_decision_level(evaluator, &source->shape, requests, alpha);
        params.skips_outlier_check = true; /* preprocessing and the rank test see to outliers */
        LG_TRY(tolerate_refusal(
            evaluator, &params.partition,
            lg_create_detect_analyzer(settings, &params, &analyzers[count], &cause), &cause,
            error));
        if (analyzers[count])
            request_indices[count++] = i;
    }
    LG_TRY(lg_run_analyzers(analyzers, count, evaluator->context, source, false, error));
    for (size_t i = 0; i < count; i++) {
        size_t index = request_indices[i];
        lg_status status = lg_compute_detect_result(analyzers[i], evaluator->context, source,
                                                    &results[index], &cause);
        LG_TRY(
            tolerate_refusal(evaluator, &requests->items[index].partition, status, &cause, error));
        lg_analyzer_destroy(LG_TAKE(analyzers[i]));
    }
    return LG_OK;
}

lg_status lg_add_requests(lg_evaluator *evaluator, lg_source_kind kind,
                          const lg_test_requests *requests, const lg_index_list *columns,
                          lg_error *error) {
    lg_batch_source *source = evaluator->sources[kind];
    if (!source || requests->count == 0)
        return LG_OK;
    lg_column_view view;
    if (columns) {
        view = lg_create_column_view(source, *columns);
        source = &view.base;
    }
    lg_detect_result *results[LG_MAX_REQUESTS] = {0};
    lg_status status =
        lg_run_requests(evaluator, source, requests, evaluator->stage->alpha, results, error);
    for (size_t i = 0; i < requests->count; i++)
        if (results[i] && status == LG_OK)
            status = lg_add_member(evaluator,
                                   (lg_family_member){LG_MEMBER_TEST, kind,
                                                      requests->items[i].first_order, results[i]},
                                   columns, error);
        else
            lg_detect_result_destroy(results[i]);
    return status;
}

static const lg_source_shape *get_family_shape(const lg_evaluator *evaluator) {
    return &lg_capture_get_raw_source(evaluator->capture)->shape;
}

static lg_status append_row(lg_evaluator *evaluator, lg_family_row row, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    size_t count = result->row_count, sample_count = get_family_shape(evaluator)->samples;
    LG_TRY(LG_GROW(result->rows, count, error));
    LG_TRY(LG_GROW(evaluator->row_levels, count, error));
    LG_TRY(LG_GROW(evaluator->statistic_rows, count, error));
    LG_TRY(LG_GROW(evaluator->log10_p_rows, count, error));
    double *values = NULL;
    LG_TRY(LG_NEW(values, 2 * sample_count, error));
    for (size_t i = 0; i < 2 * sample_count; i++)
        values[i] = NAN;
    evaluator->statistic_rows[count] = values;
    evaluator->log10_p_rows[count] = values + sample_count;
    result->rows[result->row_count++] = row;
    return LG_OK;
}

/* Counts one row of a member, and folds it into the last row of the family. */
static lg_status fold_row(lg_evaluator *evaluator, lg_family_member *member, size_t row,
                          const lg_index_list *columns, lg_error *error) {
    const lg_source_shape *family = get_family_shape(evaluator),
                          *shape = &evaluator->sources[member->source]->shape;
    size_t column_count = member->tested_sample_count, last_row = evaluator->result->row_count - 1;
    const double *statistic = member->detection->statistic.values + row * column_count;
    const double *log10_p = member->detection->log10_p.values + row * column_count;
    double log10_alpha = log10(evaluator->stage->alpha);
    for (size_t i = 0; i < column_count; i++) {
        if (isnan(log10_p[i]))
            continue;
        member->test_count++;
        size_t position = lg_get_sample_position(shape, columns ? columns->items[i] : i);
        if (lg_is_test_stronger(statistic[i], log10_p[i], &member->strongest))
            member->strongest = (lg_test_peak){row, position, position, statistic[i], log10_p[i]};
        if (log10_p[i] <= log10_alpha) {
            LG_TRY(LG_GROW(evaluator->small_log10_p, evaluator->small_count, error));
            evaluator->small_log10_p[evaluator->small_count++] = log10_p[i];
        }
        if (member->source == LG_FEATURES)
            continue;
        size_t column =
            lg_min((position - family->first_sample) / family->sample_step, family->samples - 1);
        if (!(evaluator->log10_p_rows[last_row][column] <= log10_p[i])) {
            evaluator->log10_p_rows[last_row][column] = log10_p[i];
            evaluator->statistic_rows[last_row][column] = statistic[i];
        }
    }
    return LG_OK;
}

static void clear_member_arrays(lg_detect_result *detection) {
    lg_array *arrays[] = {&detection->statistic, &detection->log10_p, &detection->estimate,
                          &detection->interval_low, &detection->interval_high};
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        lg_array_clear(arrays[i]);
}

lg_status lg_add_member(lg_evaluator *evaluator, lg_family_member member,
                        const lg_index_list *columns, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    LG_SCOPED(lg_detect_result) owner = member.detection;
    LG_TRY(LG_GROW(result->members, result->member_count, error));
    lg_detect_result *detection = LG_TAKE(owner);
    lg_family_member *added = &result->members[result->member_count++];
    *added = member;
    added->strongest.log10_p = NAN;
    added->tested_sample_count = detection->statistic.shape[1];
    size_t order_count = detection->params.order;
    for (size_t order = member.first_order; order <= order_count; order++) {
        if (member.source != LG_FEATURES)
            LG_TRY(append_row(evaluator, (lg_family_row){result->member_count - 1, order}, error));
        for (size_t row = order - 1; row < detection->statistic.shape[0]; row += order_count)
            LG_TRY(fold_row(evaluator, added, row, columns, error));
    }
    if (member.source != LG_FEATURES)
        clear_member_arrays(detection);
    return LG_OK;
}

static bool is_gated_order(const lg_evaluator *evaluator, const lg_family_member *member,
                           size_t order) {
    uint64_t gate_order = evaluator->params.detect.gate_order;
    return !gate_order ||
           (member->detection->params.test == LG_CMI ? ANY_ORDER : order) <= gate_order;
}

static lg_status judge_features(lg_evaluator *evaluator, lg_family_member *member, double level,
                                lg_error *error) {
    const lg_array *log10_p = &member->detection->log10_p;
    lg_index_list *features = &evaluator->result->leaking_features;
    for (size_t i = 0; i < lg_array_count_values(log10_p); i++) {
        if (!(log10_p->values[i] <= level))
            continue;
        size_t column = i % log10_p->shape[1], known = 0;
        member->has_leak = true;
        while (known < features->count && features->items[known] != column)
            known++;
        if (known == features->count)
            LG_TRY(lg_index_list_append(features, column, error));
    }
    return LG_OK;
}

static lg_status judge_tvla(lg_evaluator *evaluator, lg_family_member *member, lg_error *error) {
    const lg_detect_result *detection = member->detection;
    member->has_leak = detection->verdict == LG_VERDICT_LEAK;
    for (size_t i = 0; i < detection->leaking_samples.count; i++)
        LG_TRY(lg_index_list_append(&evaluator->extra_leaking_samples,
                                    detection->leaking_samples.items[i], error));
    return LG_OK;
}

static void judge_row(lg_evaluator *evaluator, size_t row, double level) {
    lg_evaluation *result = evaluator->result;
    lg_family_member *member = &result->members[result->rows[row].member_index];
    bool is_significant = false,
         is_gated = is_gated_order(evaluator, member, result->rows[row].order);
    for (size_t i = 0; i < get_family_shape(evaluator)->samples; i++)
        is_significant |= evaluator->log10_p_rows[row][i] <= level + 1e-12;
    evaluator->row_levels[row] = is_gated && !member->detection->params.tvla ? level : -INFINITY;
    member->has_leak |= is_significant && is_gated;
    result->has_ungated_leak |= is_significant && !is_gated;
}

lg_status lg_correct_stage(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    lg_stage_record *stage = evaluator->stage;
    lg_family_member *first = result->members + evaluator->first_stage_member,
                     *end = result->members + result->member_count;
    if (first == end)
        return LG_OK;
    for (const lg_family_member *member = first; member < end; member++)
        stage->test_count += member->test_count;
    lg_correction correction = evaluator->params.detect.correction;
    size_t test_count = stage->test_count - evaluator->small_count;
    double level = 0;
    LG_TRY(lg_correct_p_values(correction, stage->alpha, evaluator->small_log10_p,
                               evaluator->small_count, &test_count, &level, error));
    stage->log10_p_threshold =
        correction == LG_HOLM
            ? lg_compute_log10_level(LG_HOLM, stage->alpha, (double)lg_max(1, test_count), 1)
            : level;
    for (size_t row = evaluator->first_stage_row; row < result->row_count; row++)
        judge_row(evaluator, row, level);
    for (lg_family_member *member = first; member < end; member++) {
        if (member->source == LG_FEATURES)
            LG_TRY(judge_features(evaluator, member, level, error));
        else if (member->detection->params.tvla)
            LG_TRY(judge_tvla(evaluator, member, error));
        stage->has_leak |= member->has_leak;
    }
    lg_release(LG_TAKE(evaluator->small_log10_p));
    evaluator->small_count = 0;
    evaluator->first_stage_member = result->member_count;
    evaluator->first_stage_row = result->row_count;
    return LG_OK;
}

static int compare_indices(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static lg_status merge_indices(lg_index_list *list, lg_index_list added, lg_error *error) {
    for (size_t i = 0; i < added.count; i++)
        LG_TRY(lg_index_list_append(list, added.items[i], error));
    if (added.count)
        qsort(list->items, list->count, sizeof *list->items, compare_indices);
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (count == 0 || list->items[i] != list->items[count - 1])
            list->items[count++] = list->items[i];
    list->count = count;
    return LG_OK;
}

/* The first member tests means, and so states the traces, the groups and the sensitivity. */
static lg_status copy_first_member(const lg_evaluator *evaluator, lg_detect_result *family,
                                   lg_error *error) {
    const lg_detect_result *first = evaluator->result->members[0].detection;
    const lg_source_shape *shape = get_family_shape(evaluator);
    family->traces = (lg_trace_summary){first->traces.trace_count, shape->samples,
                                        shape->first_sample, shape->sample_step};
    memcpy(family->group_sizes, first->group_sizes, sizeof family->group_sizes);
    family->class_count = first->class_count;
    family->params.test = first->params.test;
    LG_TRY(merge_indices(&family->traces.constant_samples, first->traces.constant_samples, error));
    return merge_indices(&family->traces.non_finite_samples, first->traces.non_finite_samples,
                         error);
}

lg_status lg_complete_family(lg_evaluator *evaluator, lg_error *error) {
    lg_evaluation *result = evaluator->result;
    if (result->row_count == 0)
        return LG_OK;
    LG_TRY(lg_detect_result_create(&evaluator->params.detect, &result->detection, error));
    lg_detect_result *family = result->detection;
    family->params.tvla = false;
    family->params.gate_order = 0;
    LG_TRY(copy_first_member(evaluator, family, error));
    size_t sample_count = family->traces.sample_count, row_size = sample_count * sizeof(double);
    LG_TRY(
        lg_array_allocate(&family->statistic, (size_t[4]){result->row_count, sample_count}, error));
    LG_TRY(lg_array_allocate(&family->log10_p, family->statistic.shape, error));
    for (size_t row = 0; row < result->row_count; row++) {
        memcpy(family->statistic.values + row * sample_count, evaluator->statistic_rows[row],
               row_size);
        memcpy(family->log10_p.values + row * sample_count, evaluator->log10_p_rows[row], row_size);
    }
    for (size_t i = 0; i < result->member_count; i++)
        family->test_count += result->members[i].test_count;
    for (size_t i = result->stage_count; i--;)
        if (!isnan(result->stages[i].log10_p_threshold))
            family->log10_p_threshold = family->log10_p_last_step =
                result->stages[i].log10_p_threshold;
    LG_TRY(lg_decide_leakage(family, &(lg_test_family){.row_log10_levels = evaluator->row_levels},
                             error));
    for (size_t i = 0; result->pairs && i < result->pairs->leaking_pairs.count; i++)
        LG_TRY(lg_index_list_append(&family->leaking_pairs, result->pairs->leaking_pairs.items[i],
                                    error));
    return merge_indices(&family->leaking_samples, evaluator->extra_leaking_samples, error);
}

void lg_clear_family(lg_evaluator *evaluator) {
    for (size_t row = 0; row < evaluator->result->row_count; row++)
        lg_release(evaluator->statistic_rows[row]);
    lg_release(evaluator->statistic_rows);
    lg_release(evaluator->log10_p_rows);
    lg_release(evaluator->row_levels);
    lg_release(evaluator->small_log10_p);
    lg_index_list_clear(&evaluator->extra_leaking_samples);
}
