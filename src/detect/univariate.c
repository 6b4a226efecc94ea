#include "detect/univariate.h"
#include "kernels/tables.h"

#include "detect/decision.h"
#include "detect/validity.h"
#include "kernels/welch.h"
#include "math/correction.h"
#include "opencl/runtime.h"
#include "util/array.h"

/* With more invalid formulas than this, only tests that could decide the verdict are permuted. */
enum { MAX_SECOND_PASS_TESTS = 1 << 16 };
/* Outliers are looked for where that costs little beside the t-test: in timings and short traces.
 */
enum { MAX_OUTLIER_SAMPLES = 2048, MAX_STREAMED_OUTLIER_SAMPLES = 64 };

static void clear_state(void *method_state) {
    lg_univariate_state *state = method_state;
    lg_detect_result_destroy(state->base.result);
    lg_test_queue_destroy(state->queue);
    lg_release(state->null_validity);
    lg_release(state->group_sizes);
    lg_release(state->has_outliers);
    lg_release(state->set_labels.bytes);
}

static lg_status create_state(lg_analyzer *analyzer, const void *method_params, lg_error *error) {
    const lg_detect_params *params = method_params;
    lg_univariate_state *state = NULL;
    LG_TRY(LG_NEW(state, 1, error));
    analyzer->method_state = state;
    LG_TRY(lg_test_state_init(&state->base, analyzer, params, error));
    const lg_test_descriptor *test = state->base.test;
    size_t sample_count = analyzer->shape.samples;
    state->order_count = params->order;
    state->label_row_count = lg_partition_count_rows(&analyzer->partition);
    state->row_count = state->label_row_count * state->order_count;
    state->set_count = params->tvla ? 2 : 1;
    state->has_sums = test->measure_sums != NULL;
    bool checks_formula = state->has_sums && params->null == LG_AUTO_NULL &&
                          !params->permutation_count && !lg_has_fixed_threshold(params) &&
                          analyzer->partition.class_count <= LG_TABLE_CLASSES;
    /* Without a second pass, a t keeps its guarded p-value. F has no such guard. */
    state->has_histograms = !state->has_sums || params->permutation_count ||
                            params->null == LG_FITTED || params->null == LG_COUNTED ||
                            (checks_formula && !test->is_t && !analyzer->is_rewindable);
    /* At order 1 a t-test rarely needs a second pass, so a pipe is not spooled for it. */
    analyzer->needs_second_pass = checks_formula && analyzer->is_rewindable &&
                                  (params->order > 1 || !test->is_t || !analyzer->shape.is_piped);
    analyzer->reads_lazily = analyzer->is_rewindable && !state->has_histograms && test->is_t &&
                             state->label_row_count == 1;
    analyzer->cost_per_row = sample_count * state->row_count * (state->has_histograms ? 32 : 1);
    if (checks_formula)
        LG_TRY(LG_NEW(state->null_validity, state->row_count * sample_count, error));
    if (checks_formula && test->is_t && !params->skips_outlier_check &&
        sample_count <=
            (analyzer->is_rewindable ? MAX_OUTLIER_SAMPLES : MAX_STREAMED_OUTLIER_SAMPLES))
        LG_TRY(LG_NEW(state->has_outliers, sample_count, error));
    bool controls_discoveries = params->correction == LG_BH || params->correction == LG_BY;
    if (state->has_histograms && !controls_discoveries && analyzer->is_rewindable)
        LG_TRY(lg_check_resolution(params, state->row_count * sample_count, error));
    return LG_NEW(state->group_sizes, state->label_row_count, error);
}

static lg_histograms_layout get_histograms_layout(const lg_analyzer *analyzer, size_t class_count) {
    return (lg_histograms_layout){
        analyzer->columns.count,
        NULL,
        lg_get_univariate_state(analyzer)->label_row_count,
        lg_partition_splits_bits(&analyzer->partition) ? 2 : lg_max(2, class_count),
        lg_min(analyzer->shape.traces, analyzer->rows.count),
        lg_get_detect_params(analyzer)->test == LG_CMI};
}

static size_t get_column_bytes(const lg_analyzer *analyzer, size_t class_count) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    size_t bytes = 0;
    if (state->has_sums && !state->is_second_pass)
        bytes += lg_sums_get_column_bytes(state->base.test->get_sums_layout(analyzer, class_count));
    if (state->has_histograms)
        bytes += lg_histograms_get_column_bytes(get_histograms_layout(analyzer, class_count),
                                                analyzer->shape.type);
    return bytes;
}

static lg_status create_histograms(lg_analyzer *analyzer, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    lg_histograms_layout layout = get_histograms_layout(analyzer, analyzer->partition.class_count);
    LG_OWNED uint32_t *selected_columns = NULL;
    if (state->is_second_pass) {
        LG_TRY(LG_NEW(selected_columns, layout.columns, error));
        layout = (lg_histograms_layout){0,
                                        selected_columns,
                                        layout.variables,
                                        layout.classes,
                                        layout.expected,
                                        layout.keeps_outliers};
        for (size_t column = 0; column < analyzer->columns.count; column++) {
            const uint8_t *validity = state->null_validity + analyzer->columns.first + column;
            bool is_invalid = false;
            for (size_t row = 0; row < state->row_count && !is_invalid; row++)
                is_invalid = validity[row * analyzer->shape.samples];
            if (is_invalid)
                selected_columns[layout.columns++] = (uint32_t)column;
        }
    }
    return lg_histograms_create(layout, (lg_histograms **)&analyzer->accumulators[LG_HISTOGRAMS],
                                error);
}

static lg_status start_block(lg_analyzer *analyzer, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    const lg_test_descriptor *test = state->base.test;
    const lg_partition *partition = &analyzer->partition;
    if (state->has_histograms)
        LG_TRY(create_histograms(analyzer, error));
    if (!state->has_sums || state->is_second_pass)
        return LG_OK;
    if (test->is_t)
        LG_TRY(lg_sketch_create(analyzer->columns.count,
                                (lg_sketch **)&analyzer->accumulators[LG_SKETCH], error));
    lg_sums_layout column_layout = {analyzer->columns.count, 1, 1,
                                    test->column_powers_per_order * state->order_count};
    if (column_layout.powers)
        LG_TRY(lg_analyzer_create_sums(analyzer, LG_COLUMN_SUMS, column_layout,
                                       &(lg_sums_key){LG_TRACES}, error));
    bool has_text_classes = partition->kind == LG_BY_TARGET &&
                            partition->params.model == LG_IDENTITY &&
                            !lg_target_needs_key(partition->params.target);
    return lg_analyzer_create_sums(
        analyzer, LG_CLASS_SUMS, test->get_sums_layout(analyzer, partition->class_count),
        has_text_classes ? &(lg_sums_key){partition->field, partition->params.bytes} : NULL, error);
}

static lg_status split_into_sets(lg_analyzer *analyzer, size_t row_count, lg_labels *labels,
                                 lg_error *error) {
    lg_buffer *buffer = &lg_get_univariate_state(analyzer)->set_labels;
    LG_TRY(lg_buffer_reserve(buffer, row_count * labels->variables * sizeof(uint16_t), error));
    uint16_t *values = buffer->bytes;
    for (size_t row = 0, i = 0; row < row_count; row++) {
        size_t set = lg_get_tvla_set(analyzer, row);
        for (size_t end = i + labels->variables; i < end; i++)
            values[i] = (uint16_t)(labels->values[i] + set * labels->classes);
    }
    *labels = (lg_labels){values, labels->variables, 2 * labels->classes};
    return LG_OK;
}

static bool has_unbalanced_groups(const lg_sums *sums) {
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        const uint64_t *counts = lg_sums_get_counts(sums, variable);
        if (sums->layout.classes == 2 &&
            lg_are_groups_unbalanced((double)counts[0], (double)counts[1]))
            return true;
    }
    return false;
}

static lg_status update_sketch(lg_analyzer *analyzer, lg_context *context, lg_matrix traces,
                               lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    lg_sketch *sketch = (lg_sketch *)analyzer->accumulators[LG_SKETCH];
    if (state->has_outliers)
        LG_TRY(lg_sketch_update_scale(sketch, traces, error));
    bool needs_skewness = sketch && state->null_validity && !analyzer->needs_second_pass &&
                          has_unbalanced_groups(lg_analyzer_get_sums(analyzer, LG_CLASS_SUMS));
    return needs_skewness ? lg_sketch_update_skewness(sketch, context, traces, error) : LG_OK;
}

static lg_status add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error) {
    const lg_test_state *state = analyzer->method_state;
    lg_histograms *histograms = (lg_histograms *)analyzer->accumulators[LG_HISTOGRAMS];
    size_t row_count = batch->traces.rows;
    const lg_opencl *opencl = NULL;
    if (analyzer->trace_count == 0) /* report a missing device before the pass, not after it */
        LG_TRY(lg_opencl_select_devices(state->params.device, context, &opencl, error));
    bool splits_bits = lg_partition_splits_bits(&analyzer->partition);
    lg_labels parts = labels;
    if (splits_bits && (histograms || !state->test->is_t))
        LG_TRY(lg_labels_split(&parts, row_count, 1, &analyzer->derived_labels, error));
    if (histograms)
        LG_TRY(lg_histograms_update(histograms, context, batch->traces, parts, error));
    if (analyzer->accumulators[LG_COLUMN_SUMS])
        LG_TRY(lg_analyzer_update_sums(analyzer, LG_COLUMN_SUMS, context, batch->traces,
                                       (lg_labels){0}, error));
    if (!analyzer->accumulators[LG_CLASS_SUMS])
        return LG_OK;
    if (splits_bits && state->test->is_t) { /* bits from nibbles, which keeps the state small */
        parts = labels;
        LG_TRY(lg_labels_split(&parts, row_count, 4, &analyzer->derived_labels, error));
    }
    if (state->params.tvla)
        LG_TRY(split_into_sets(analyzer, row_count, &parts, error));
    LG_TRY(lg_analyzer_update_sums(analyzer, LG_CLASS_SUMS, context, batch->traces, parts, error));
    return update_sketch(analyzer, context, batch->traces, error);
}

static lg_status measure_columns(lg_analyzer *analyzer, lg_context *context,
                                 const lg_measurement *output, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    if (analyzer->accumulators[LG_CLASS_SUMS])
        LG_TRY(state->base.test->measure_sums(analyzer, context, output, error));
    return state->has_histograms && (output->log10_p || !state->has_sums)
               ? lg_measure_tables(analyzer, context, output, error)
               : LG_OK;
}

static lg_status measure_block(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    lg_detect_result *result = NULL;
    LG_TRY(lg_get_pending_result(analyzer, &result, error));
    size_t sample_count = analyzer->shape.samples, first = analyzer->columns.first;
    size_t estimate_rows = state->base.test->estimate_names[0] ? state->label_row_count : 0;
    size_t set_rows = state->set_count == 2 ? state->row_count : 0;
    lg_measurement output = {sample_count, .column_states = analyzer->column_states + first,
                             .null_validity =
                                 state->null_validity ? state->null_validity + first : NULL};
    const struct {
        lg_array *array;
        double **values;
        size_t row_count;
    } arrays[] = {
        {&result->statistic, &output.statistic, state->row_count},
        {&result->log10_p, &output.log10_p, state->row_count},
        {&result->estimate, &output.estimate, estimate_rows},
        {&result->interval_low, &output.interval_low, estimate_rows},
        {&result->interval_high, &output.interval_high, estimate_rows},
        {&result->set_statistics[0], &output.set_statistics[0], set_rows},
        {&result->set_statistics[1], &output.set_statistics[1], set_rows},
    };
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        if (arrays[i].row_count) {
            LG_TRY(lg_array_allocate(arrays[i].array,
                                     (size_t[4]){arrays[i].row_count, sample_count}, error));
            *arrays[i].values = arrays[i].array->values + first;
        }
    return measure_columns(analyzer, context, &output, error);
}

static lg_status record_checkpoint(lg_analyzer *analyzer, lg_context *context, size_t index,
                                   lg_error *error) {
    size_t row_count = lg_get_univariate_state(analyzer)->row_count;
    size_t column_count = analyzer->columns.count;
    LG_OWNED double *statistic = NULL;
    LG_TRY(LG_NEW(statistic, row_count * column_count, error));
    LG_TRY(measure_columns(analyzer, context, &(lg_measurement){column_count, statistic}, error));
    return lg_record_history_peaks(analyzer, statistic, row_count, column_count, index, error);
}

const lg_method lg_univariate_method = {
    create_state,
    get_column_bytes,
    start_block,
    add_batch,
    measure_block,
    record_checkpoint,
    .clear_state = clear_state,
    .get_history = lg_get_pending_history,
};

/* Narrows `requested_columns` to the tests that are worth permuting, and counts those. */
static size_t select_second_pass_tests(lg_analyzer *analyzer, const double *log10_p) {
    const lg_detect_params *params = lg_get_detect_params(analyzer);
    uint8_t *validity = lg_get_univariate_state(analyzer)->null_validity;
    size_t sample_count = analyzer->shape.samples, count = 0;
    size_t test_count = lg_get_univariate_state(analyzer)->row_count * sample_count;
    for (size_t i = 0; i < test_count; i++)
        count += validity[i] != LG_NULL_VALID;
    double max_log10_p = 0;
    if (params->decision_level)
        max_log10_p = 2 + log10(params->decision_level);
    else if (count > MAX_SECOND_PASS_TESTS)
        max_log10_p =
            params->correction > LG_SIDAK
                ? log10(params->alpha)
                : 2 + lg_compute_log10_level(LG_HOLM, params->alpha, (double)test_count, 1);
    size_t first = sample_count, end = 0;
    for (size_t i = 0; i < test_count && count; i++) {
        if (validity[i] && log10_p[i] > max_log10_p) {
            validity[i] = LG_NULL_VALID;
            count--;
        } else if (validity[i]) {
            first = lg_min(first, i % sample_count);
            end = lg_max(end, i % sample_count + 1);
        }
    }
    if (count)
        analyzer->requested_columns = (lg_span){first, end - first};
    return count;
}

static lg_status run_second_pass(lg_analyzer *analyzer, lg_context *context,
                                 lg_batch_source *source, lg_error *error) {
    lg_univariate_state *state = lg_get_univariate_state(analyzer);
    if (!source || !analyzer->needs_second_pass ||
        !select_second_pass_tests(analyzer, state->base.result->log10_p.values))
        return LG_OK;
    state->is_second_pass = state->has_histograms = true;
    analyzer->reads_lazily = analyzer->verifies_values = false;
    analyzer->history_step = 0;
    analyzer->shape.traces = analyzer->trace_count;
    return lg_run_analyzers(&analyzer, 1, context, source, false, error);
}

static lg_status copy_class_sizes(const lg_analyzer *analyzer, lg_array *sizes, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    const lg_sums *sums = lg_analyzer_get_sums(analyzer, LG_CLASS_SUMS);
    const lg_histograms *histograms = (const lg_histograms *)analyzer->accumulators[LG_HISTOGRAMS];
    bool is_t = state->base.test->is_t;
    size_t class_count = is_t   ? 2
                         : sums ? sums->layout.classes
                                : lg_histograms_get_layout(histograms).classes;
    LG_TRY(lg_array_allocate(sizes, (size_t[4]){state->label_row_count, class_count}, error));
    for (size_t row = 0; row < state->label_row_count; row++) {
        const uint64_t *counts = is_t   ? state->group_sizes[row]
                                 : sums ? lg_sums_get_counts(sums, row)
                                        : lg_histograms_get_counts(histograms, row);
        for (size_t c = 0; c < class_count; c++)
            sizes->values[row * class_count + c] = (double)counts[c];
    }
    return LG_OK;
}

/* Records the sizes of the least testable variable, and refuses a run that can test none. */
static lg_status check_class_sizes(const lg_univariate_state *state, lg_detect_result *result,
                                   lg_error *error) {
    bool is_t = state->base.test->is_t;
    const uint64_t *smallest = NULL;
    for (size_t row = 0; row < state->label_row_count; row++) {
        const uint64_t *sizes = state->group_sizes[row];
        if (sizes[0] < 2 || (is_t ? sizes[1] < 2 : sizes[0] >= sizes[1]))
            result->untested_variable_count++;
        else if (!smallest || lg_min(sizes[0], sizes[1]) < lg_min(smallest[0], smallest[1]))
            smallest = sizes;
    }
    if (is_t)
        return lg_set_group_sizes(result, smallest ? smallest : state->group_sizes[0], error);
    if (!smallest)
        return lg_fail(
            error, LG_BAD_INPUT,
            "the test needs two classes or more, and more traces than classes; there are "
            "%llu traces in %llu",
            (unsigned long long)state->group_sizes[0][1],
            (unsigned long long)state->group_sizes[0][0]);
    result->class_count = smallest[0];
    return LG_OK;
}

lg_status lg_complete_univariate_result(lg_analyzer *analyzer, lg_context *context,
                                        lg_batch_source *source, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    lg_detect_result *result = state->base.result;
    LG_TRY(check_class_sizes(state, result, error));
    LG_TRY(lg_check_tvla_sets(result, error));
    LG_TRY(copy_class_sizes(analyzer, &result->class_sizes, error));
    LG_TRY(run_second_pass(analyzer, context, source, error));
    LG_TRY(lg_run_queued_tests(analyzer, context, error));
    for (size_t column = 0; state->has_outliers && column < analyzer->shape.samples; column++)
        if (state->has_outliers[column])
            LG_TRY(lg_index_list_append(&result->outlier_columns, column, error));
    if (result->outlier_columns.count && source && !source->shape.is_piped)
        LG_TRY(lg_retest_outlier_columns(context, source, &state->base.params, result, error));
    return lg_decide_leakage(result, &(lg_test_family){0}, error);
}
