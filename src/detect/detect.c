/* The entry points of detection, and what all tests share. */
#include <string.h>

#include "detect/class_histogram.h"
#include "detect/decision.h"
#include "detect/tests.h"
#include "detect/validity.h"
#include "permutation/table_weights.h"
#include "util/array.h"

#define TEST_ROW(name, descriptor) {name, &(descriptor)},
static const struct {
    const char *name;
    const lg_test_descriptor *descriptor;
} TESTS[] = {LG_TEST_TABLE(TEST_ROW)};

const lg_test_descriptor *lg_get_test_descriptor(lg_test test) {
    return TESTS[test].descriptor;
}

const char *lg_get_test_name(lg_test test) {
    return TESTS[test].name;
}

void lg_detect_params_init(lg_detect_params *params) {
    *params = (lg_detect_params){sizeof *params, LG_T_TEST,        .order = 1,
                                 .alpha = 0.05,  .threshold = NAN, .required_effect = NAN,
                                 .bandwidth = 1, .device = "cpu"};
    lg_partition_params_init(&params->partition);
}

static bool has_valid_ranges(const lg_detect_params *params) {
    const lg_partition_params *partition = &params->partition;
    return params->struct_size == sizeof *params && (size_t)params->test < LG_COUNT(TESTS) &&
           params->order >= 1 && params->alpha > 0 && params->alpha < 1 &&
           (size_t)params->correction <= LG_UNCORRECTED && (size_t)params->null <= LG_FORMULA &&
           !(params->threshold <= 0) && !(params->required_effect <= 0) &&
           params->bandwidth > 0.009 && params->bandwidth < 101 && params->bin_count != 1 &&
           params->bin_count <= LG_MAX_LEVELS && partition->target >= LG_NO_TARGET &&
           partition->target < LG_TARGETS && partition->model >= LG_NO_MODEL &&
           partition->model < LG_BIT_0 + 8;
}

lg_status lg_check_detect_params(const lg_detect_params *params, lg_error *error) {
    if (!has_valid_ranges(params))
        return lg_fail(error, LG_BAD_USAGE,
                       "a field of lg_detect_params is out of range; start from "
                       "lg_detect_params_init");
    const lg_test_descriptor *test = lg_get_test_descriptor(params->test);
    const struct {
        bool is_ignored;
        const char *option, *tests;
    } scopes[] = {
        {params->bandwidth != 1 && !(test->parameter_mask & LG_TAKES_BANDWIDTH), "bandwidth",
         "cmi"},
        {params->bin_count && !(test->parameter_mask & LG_TAKES_BINS), "bins", "dmi or chi2"},
        {params->pairs.data && !(test->parameter_mask & LG_TAKES_PAIRS), "pairs or --tuples",
         "t2d or multivariate"},
        {!isnan(params->threshold) && !test->is_t, "threshold", "t, t2d or multivariate"},
        {params->tvla && !(test->parameter_mask & LG_TAKES_TVLA), "tvla", "t, t2d or multivariate"},
    };
    for (size_t i = 0; i < LG_COUNT(scopes); i++)
        if (scopes[i].is_ignored)
            return lg_fail(error, LG_BAD_USAGE, "--%s goes with --test %s", scopes[i].option,
                           scopes[i].tests);
    const char *name = lg_get_test_name(params->test);
    if (params->order > test->max_order)
        return lg_fail(error, LG_BAD_USAGE, "--test %s goes up to --order %zu", name,
                       test->max_order);
    bool permutes =
        params->null == LG_FITTED || params->null == LG_COUNTED || params->permutation_count;
    bool can_permute = test->measure_sums || test->measure_table;
    if (permutes && (!can_permute || params->null == LG_FORMULA || lg_has_fixed_threshold(params)))
        return lg_fail(error, LG_BAD_USAGE,
                       "permutations go with none of --test t2d, --null chi2, --tvla, --threshold");
    if (lg_has_fixed_threshold(params) && params->correction != LG_HOLM)
        return lg_fail(error, LG_BAD_USAGE,
                       "--tvla and --threshold set the threshold, so --correction has none to set");
    if (!test->has_formula && params->null == LG_FORMULA)
        return lg_fail(error, LG_BAD_USAGE, "%s has no formula for its null; use fitted or counted",
                       name);
    return LG_OK;
}

lg_status lg_resolve_detect_params(lg_detect_params *params, const lg_source_shape *shape,
                                   lg_batch_source *source, lg_error *error) {
    LG_TRY(lg_check_detect_params(params, error));
    if (source && params->tvla)
        LG_TRY(lg_source_count_traces(source, error));
    const lg_test_descriptor *test = lg_get_test_descriptor(params->test);
    lg_partition_params *partition = &params->partition;
    LG_TRY(lg_choose_default_partition(partition, shape, source, test->default_model, error));
    bool has_model = partition->model != LG_NO_MODEL && partition->model != LG_IDENTITY;
    return test->is_t && !has_model
               ? LG_OK
               : lg_resolve_label_range(partition, source, params->test == LG_ANOVA && !has_model,
                                        error);
}

lg_status lg_create_detect_analyzer(lg_analyzer settings, const lg_detect_params *params,
                                    lg_analyzer **analyzer, lg_error *error) {
    LG_TRY(lg_check_detect_params(params, error));
    settings.method = lg_get_test_descriptor(params->test)->method;
    settings.history_step = params->history_step;
    return lg_analyzer_create(&settings, params, analyzer, error);
}

/* Tables, and so permutations, have at most LG_TABLE_CLASSES columns. */
static lg_status check_class_count(const lg_detect_params *params, lg_partition *partition,
                                   lg_error *error) {
    if (!partition->limit_remedy)
        partition->limit_remedy = "--test anova takes --classes up to 65536";
    bool permutes =
        params->permutation_count || params->null == LG_FITTED || params->null == LG_COUNTED;
    if (partition->class_count > LG_TABLE_CLASSES && (params->test != LG_ANOVA || permutes))
        return lg_fail(error, LG_BAD_USAGE,
                       "%zu classes: a test takes at most 256 classes, except --test anova without "
                       "permutations",
                       partition->class_count);
    return LG_OK;
}

lg_status lg_test_state_init(lg_test_state *state, lg_analyzer *analyzer,
                             const lg_detect_params *params, lg_error *error) {
    *state = (lg_test_state){*params, lg_get_test_descriptor(params->test)};
    lg_partition *partition = &analyzer->partition;
    size_t class_limit =
        state->test->is_t ? 2 : lg_max(LG_TABLE_CLASSES, params->partition.class_count);
    LG_TRY(lg_partition_create(&params->partition, &analyzer->shape,
                               lg_min(class_limit, LG_MAX_CLASSES), partition, error));
    if (!state->test->is_t)
        return check_class_count(params, partition, error);
    if (!partition->limit_remedy)
        partition->limit_remedy =
            "a t-test compares groups 0 and 1, and --test anova or cmi takes more classes";
    partition->class_count = partition->class_count ? partition->class_count : 2;
    if (partition->class_count > 2 && !lg_partition_splits_bits(partition))
        return lg_fail(
            error, LG_BAD_USAGE,
            "a t-test compares two groups, and this makes %zu classes; use --model bits, "
            "or --test anova or cmi",
            partition->class_count);
    return LG_OK;
}

lg_status lg_detect_result_create(const lg_detect_params *params, lg_detect_result **result,
                                  lg_error *error) {
    LG_TRY(LG_NEW(*result, 1, error));
    lg_detect_result *created = *result;
    created->params = *params;
    created->params.pairs = (lg_matrix){0};
    created->params.device = NULL;
    created->t_threshold = created->false_positive_rate = created->detectable_effect = NAN;
    created->missing_trace_count = created->single_set_effect = created->detectable_snr = NAN;
    return LG_OK;
}

void lg_detect_result_destroy(lg_detect_result *result) {
    if (!result)
        return;
    lg_array *arrays[] = {
        &result->statistic,         &result->log10_p,        &result->estimate,
        &result->interval_low,      &result->interval_high,  &result->set_statistics[0],
        &result->set_statistics[1], &result->history,        &result->class_sizes,
        &result->histogram,         &result->histogram_edges};
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        lg_array_clear(arrays[i]);
    lg_trace_summary_clear(&result->traces);
    lg_index_list_clear(&result->pairs);
    lg_index_list_clear(&result->outlier_columns);
    lg_index_list_clear(&result->leaking_samples);
    lg_index_list_clear(&result->leaking_pairs);
    lg_release(result->peaks);
    lg_release(result);
}

lg_status lg_get_pending_result(const lg_analyzer *analyzer, lg_detect_result **result,
                                lg_error *error) {
    lg_test_state *state = analyzer->method_state;
    if (!state->result) {
        LG_TRY(lg_detect_result_create(&state->params, &state->result, error));
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): created above */
        state->result->params.partition = analyzer->partition.params;
        state->result->variable_count = analyzer->partition.variable_count;
    }
    *result = state->result;
    return LG_OK;
}

/* By default TVLA's sets are the halves of a whole capture. If more traces may follow, the set is
 * the parity of the trace index's bits, which is uncorrelated with any alternation of the groups.
 */
size_t lg_get_tvla_set(const lg_analyzer *analyzer, size_t row) {
    uint64_t boundary = ((const lg_test_state *)analyzer->method_state)->params.second_set_start;
    uint64_t trace_index = analyzer->trace_count + row;
    if (!boundary && analyzer->is_rewindable)
        boundary = analyzer->shape.traces / 2;
    return boundary ? trace_index >= boundary : (size_t)__builtin_parityll(trace_index);
}

lg_status lg_check_tvla_sets(const lg_detect_result *result, lg_error *error) {
    const lg_array *sets = result->set_statistics;
    for (size_t i = 0; sets[0].values && i < lg_array_count_values(sets); i++)
        if (!isnan(result->statistic.values[i]) &&
            (isnan(sets[0].values[i]) || isnan(sets[1].values[i])))
            return lg_fail(
                error, LG_BAD_INPUT,
                "--tvla tests each half of the traces apart, and one half lacks a group: "
                "record the groups in random order");
    return LG_OK;
}

lg_status lg_set_group_sizes(lg_detect_result *result, const uint64_t sizes[2], lg_error *error) {
    if (sizes[0] < 2 || sizes[1] < 2)
        return lg_fail(error, LG_BAD_INPUT,
                       "a t-test needs two traces or more in each group, and groups 0 and 1 have "
                       "%llu and %llu",
                       (unsigned long long)sizes[0], (unsigned long long)sizes[1]);
    memcpy(result->group_sizes, sizes, sizeof result->group_sizes);
    return LG_OK;
}

void lg_set_second_set_start(lg_analyzer *analyzer, size_t row) {
    ((lg_test_state *)analyzer->method_state)->params.second_set_start =
        analyzer->trace_count + row;
}

void lg_set_earlier_look_count(lg_analyzer *analyzer, uint64_t count) {
    lg_test_state *state = analyzer->method_state;
    state->params.earlier_look_count = count;
    if (state->result)
        state->result->params.earlier_look_count = count;
}

lg_array *lg_get_pending_history(lg_analyzer *analyzer, size_t index) {
    lg_test_state *state = analyzer->method_state;
    return index == 0 && state->result ? &state->result->history : NULL;
}

lg_status lg_record_history_peaks(const lg_analyzer *analyzer, const double *statistic,
                                  size_t row_count, size_t column_count, size_t index,
                                  lg_error *error) {
    lg_detect_result *result = NULL;
    LG_TRY(lg_get_pending_result(analyzer, &result, error));
    LG_TRY(lg_array_allocate(&result->history, (size_t[4]){analyzer->checkpoints.count, row_count},
                             error));
    double *peaks = result->history.values + index * row_count;

    for (size_t row = 0; row < row_count; row++, statistic += column_count) {
        peaks[row] = analyzer->columns.first == 0 ? NAN : peaks[row];
        for (size_t i = 0; i < column_count; i++)
            peaks[row] = fmax(peaks[row], fabs(statistic[i]));
    }
    return LG_OK;
}

lg_status lg_compute_detect_result(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_detect_result **result,
                                   lg_error *error) {
    lg_test_state *state = analyzer->method_state;
    lg_detect_result *pending = NULL;
    LG_TRY(lg_get_pending_result(analyzer, &pending, error));
    lg_status status = lg_analyzer_complete_measurement(analyzer, context, &pending->traces, error);
    if (status == LG_OK)
        status = state->test->complete_result(analyzer, context,
                                              analyzer->is_rewindable ? source : NULL, error);
    LG_SCOPED(lg_detect_result) finished = LG_TAKE(state->result);
    LG_TRY(status);
    *result = LG_TAKE(finished);
    return LG_OK;
}

lg_status lg_run_test(lg_context *context, lg_batch_source *source, const lg_detect_params *params,
                      lg_detect_result **result, lg_error *error) {
    lg_detect_params resolved = *params;
    LG_SCOPED(lg_analyzer) analyzer = NULL;
    LG_TRY(lg_resolve_detect_params(&resolved, &source->shape, source, error));
    LG_TRY(lg_create_detect_analyzer(lg_get_single_run_settings(context, source), &resolved,
                                     &analyzer, error));
    LG_TRY(lg_run_analyzers(&analyzer, 1, context, source, false, error));
    return lg_compute_detect_result(analyzer, context, source, result, error);
}

lg_status lg_detect_leakage(lg_context *context, lg_batch_source *source,
                            const lg_detect_params *params, lg_detect_result **result,
                            lg_error *error) {
    LG_SCOPED(lg_detect_result) detection = NULL;
    LG_TRY(lg_run_test(context, source, params, &detection, error));
    LG_TRY(lg_validate_verdict(context, source, detection, error));
    LG_TRY(lg_compute_class_histogram(context, source, detection, detection, error));
    lg_compute_sensitivity(detection);
    *result = LG_TAKE(detection);
    return LG_OK;
}
