/* Measures columns from their histograms, and queues their permutation tests. */
#include "detect/tables.h"

#include <stdatomic.h>
#include <string.h>

#include "accumulate/histograms.h"

#include "analysis/class_variance.h"
#include "math/tails.h"
#include "permutation/permutation.h"

enum { MAX_ORDER = LG_MAX_POWERS / 2, COLUMNS_PER_STEP = 1024 };
static const double BINS_PER_DEVIATION = 8; /* for the permutation null of t and F */

/* A column whose tests await their permutations. Shuffling many traces is expensive, so the columns
 * of several passes are queued together. */
typedef struct {
    lg_table_weights *weights[MAX_ORDER];
    lg_pending_test tests[]; /* [row]; without weights if the test needs no permutations */
} queued_column;

struct lg_test_queue {
    lg_margins *margins; /* [label row] */
    queued_column **columns;
    size_t count;
    atomic_size_t byte_count;
};

typedef struct {
    lg_table_column common; /* the fields that all columns share */
    const lg_histograms *histograms;
    lg_column_reader **readers;

    size_t first_column;
    atomic_bool has_failed;
} measure_args;

static void clear_queue(lg_test_queue *queue) {
    for (size_t i = 0; i < queue->count; i++) {
        for (size_t order = 0; order < MAX_ORDER && queue->columns[i]; order++)
            lg_release(queue->columns[i]->weights[order]);
        lg_release(LG_TAKE(queue->columns[i]));
    }
    queue->count = 0;
    queue->byte_count = 0;
}

void lg_test_queue_destroy(lg_test_queue *queue) {
    if (!queue)
        return;
    clear_queue(queue);
    lg_release(queue->margins);
    lg_release(queue->columns);
    lg_release(queue);
}

static bool needs_permutations(const lg_table_column *column, size_t row) {
    const lg_measurement *output = column->output;
    size_t index = row * output->stride + column->column;
    if (!column->permutation_weights || !lg_get_univariate_state(column->analyzer)->has_sums)
        return column->permutation_weights != NULL;
    if (!output->null_validity)
        return !isnan(output->log10_p[index]);
    if (output->null_validity[index] != LG_NULL_INVALID_IF_SKEWED)
        return output->null_validity[index] == LG_NULL_INVALID;
    return lg_is_skewed(lg_levels_compute_skewness(column->levels),
                        (double)column->analyzer->trace_count);
}

static bool queue_test(const lg_table_column *column, queued_column *queued, size_t row,
                       size_t order) {
    const lg_analyzer *analyzer = column->analyzer;
    lg_table_weights **weights = &queued->weights[order - 1];
    if (!*weights &&
        !(*weights = lg_create_moment_weights(column->levels, &column->scratch->bins, order)))
        return false;
    queued->tests[row] = (lg_pending_test){
        *weights,
        column->kernels->evaluate_table(column->margins, *weights, column->scratch->table),
        (uint32_t)lg_get_sample_position(&analyzer->shape,
                                         analyzer->columns.first + column->column),
        &column->output->log10_p[row * column->output->stride + column->column]};
    return true;
}

static void mark_untested(const lg_measurement *output, size_t index) {
    double *arrays[] = {output->statistic, output->log10_p, output->estimate, output->interval_low,
                        output->interval_high};
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        if (arrays[i])
            arrays[i][index] = NAN;
}

static void fill_table(const lg_column_reader *reader, const lg_table_column *column,
                       size_t variable) {
    const lg_bins *bins = &column->scratch->bins;
    uint32_t *table = column->scratch->table;
    size_t stride = column->margins->stride;
    memset(table, 0, bins->count * stride * sizeof *table);
    lg_column_count_classes(reader, variable, bins->of_level, stride, table);
}

static bool measure_variable(const measure_args *args, lg_table_column *column,
                             queued_column *queued, size_t variable, size_t worker) {
    const lg_univariate_state *state = lg_get_univariate_state(column->analyzer);
    size_t first_row = variable * state->order_count;
    column->margins = &state->queue->margins[variable];
    bool needs_table = !state->has_sums;
    if (needs_table && (column->levels->count < 2 || state->group_sizes[variable][0] < 2)) {
        mark_untested(column->output, first_row * column->output->stride + column->column);
        return true;
    }
    for (size_t order = 0; order < state->order_count; order++)
        needs_table |= column->levels->count >= 2 && needs_permutations(column, first_row + order);
    if (!needs_table)
        return true;
    fill_table(args->readers[worker], column, variable);
    if (!state->has_sums)
        state->base.test->measure_table(column, first_row);
    for (size_t order = 1; order <= state->order_count && queued; order++)
        if (needs_permutations(column, first_row + order - 1) &&
            !queue_test(column, queued, first_row + order - 1, order))
            return false;
    return true;
}

static void measure_column(void *task_args, size_t index, size_t worker) {
    measure_args *args = task_args;
    lg_table_column column = args->common;
    const lg_univariate_state *state = lg_get_univariate_state(column.analyzer);
    lg_test_queue *queue = state->queue;
    const uint32_t *selected_columns = lg_histograms_get_layout(args->histograms).chosen;
    size_t histogram = args->first_column + index;
    column.scratch += worker;
    column.levels = lg_column_open(args->readers[worker], histogram);
    column.column = selected_columns ? selected_columns[histogram] : histogram;
    if (column.output->column_states && !state->has_sums)
        column.output->column_states[column.column] = column.levels->count == 0   ? LG_NOT_FINITE
                                                      : column.levels->count == 1 ? LG_CONSTANT
                                                                                  : LG_USABLE;
    size_t byte_count = sizeof(queued_column) + state->row_count * sizeof(lg_pending_test);
    queued_column *queued = NULL;
    bool succeeded = true;
    if (column.output->log10_p && state->base.params.null != LG_FORMULA)
        succeeded = (queued = queue->columns[queue->count + index] = lg_alloc(byte_count, 1, NULL));
    column.permutation_weights = queued ? queued->weights : NULL;
    if (column.levels->count >= 2 && state->has_sums)
        lg_create_uniform_bins(column.levels,
                               lg_levels_compute_deviation(column.levels) / BINS_PER_DEVIATION,
                               &column.scratch->bins);
    else if (column.levels->count >= 2 && succeeded)
        succeeded = state->base.test->create_bins(&column);
    for (size_t variable = 0; variable < state->label_row_count && succeeded; variable++)
        succeeded = measure_variable(args, &column, queued, variable, worker);
    lg_release(column.fine_weights);
    for (size_t order = 0; order < MAX_ORDER && queued; order++)
        byte_count +=
            queued->weights[order] ? lg_get_table_weights_size(queued->weights[order]) : 0;
    queue->byte_count += byte_count;
    if (!succeeded)
        args->has_failed = true;
}

static lg_status prepare_queue(const lg_analyzer *analyzer, const lg_histograms *histograms,
                               lg_error *error) {
    lg_univariate_state *state = lg_get_univariate_state(analyzer);
    if (!state->queue)
        LG_TRY(LG_NEW(state->queue, 1, error));
    lg_test_queue *queue = state->queue;
    if (!queue->margins)
        LG_TRY(LG_NEW(queue->margins, state->label_row_count, error));
    if (!queue->columns)
        LG_TRY(LG_NEW(queue->columns, analyzer->shape.samples, error));
    if (analyzer->columns.first == analyzer->requested_columns.first)
        clear_queue(queue); /* an interrupted result may have left entries */
    for (size_t variable = 0; variable < state->label_row_count; variable++) {
        const uint64_t *counts = lg_histograms_get_counts(histograms, variable);
        lg_compute_margins(counts, &queue->margins[variable]);
        if (state->has_sums)
            continue;
        state->group_sizes[variable][0] = lg_count_nonempty_classes(counts, LG_TABLE_CLASSES);
        state->group_sizes[variable][1] = analyzer->trace_count;
    }
    return LG_OK;
}

lg_status lg_measure_tables(const lg_analyzer *analyzer, lg_context *context,
                            const lg_measurement *output, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    const lg_histograms *histograms = (const lg_histograms *)analyzer->accumulators[LG_HISTOGRAMS];
    LG_TRY(prepare_queue(analyzer, histograms, error));
    LG_OWNED lg_column_reader **readers = NULL;
    LG_OWNED lg_table_scratch *scratch = NULL;
    LG_OWNED lg_logarithms *logarithms = NULL;
    LG_TRY(lg_column_readers_create(histograms, context, &readers, error));
    LG_TRY(LG_NEW_SCRATCH(scratch, lg_context_get_thread_count(context), error));
    if (!state->has_sums && state->base.test->estimate_names[0])
        LG_TRY(lg_logarithms_create(&logarithms, error));
    lg_histograms_layout layout = lg_histograms_get_layout(histograms);
    measure_args args = {{analyzer, output, lg_table_kernels_select(context), logarithms,
                          lg_compute_normal_threshold(log(state->base.params.alpha / 2)), scratch,
                          .class_count = layout.classes},
                         histograms,
                         readers};
    for (; args.first_column < layout.columns; args.first_column += COLUMNS_PER_STEP) {
        size_t count = lg_min(COLUMNS_PER_STEP, layout.columns - args.first_column);
        LG_TRY(lg_context_report_progress(context, "measuring", "samples",
                                          (double)(analyzer->columns.first + args.first_column),
                                          (double)analyzer->shape.samples, error));
        lg_status status = lg_run_tasks(context, count, measure_column, &args, error);
        state->queue->count += output->log10_p ? count : 0;
        LG_TRY(status);

        if (args.has_failed)
            return lg_fail(error, LG_NO_MEMORY, "out of memory for the permutation tests");
        if (output->log10_p && state->queue->byte_count > analyzer->memory_limit / 8)
            LG_TRY(lg_run_queued_tests(analyzer, context, error));
    }
    return LG_OK;
}

lg_status lg_run_queued_tests(const lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    const lg_detect_params *params = &state->base.params;
    lg_test_queue *queue = state->queue;
    if (!queue)
        return LG_OK;
    LG_SCOPED(lg_shuffler) shuffler = NULL;
    LG_OWNED lg_pending_test *tests = NULL;
    LG_TRY(lg_shuffler_create(params->device, &shuffler, error));
    LG_TRY(LG_NEW(tests, queue->count * state->order_count, error));
    lg_permutation_params permutation = {params->seed, params->permutation_count,
                                         params->null != LG_COUNTED, params->has_shared_null,
                                         params->decision_level};
    for (size_t variable = 0; variable < state->label_row_count; variable++) {
        size_t count = 0;
        for (size_t i = 0; i < queue->count * state->order_count; i++) {
            const queued_column *column = queue->columns[i / state->order_count];
            size_t row = variable * state->order_count + i % state->order_count;
            if (column && column->tests[row].table_weights)
                tests[count++] = column->tests[row];
        }
        LG_TRY(lg_run_permutation_tests(&permutation, context, shuffler, &queue->margins[variable],
                                        variable, tests, count, error));
    }
    clear_queue(queue);
    return LG_OK;
}
