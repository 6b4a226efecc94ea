/* Signal-to-noise ratio and normalised inter-class variance, with classes weighted by size. */
#include "analysis/class_variance.h"
#include "detect/detect.h"
#include "util/array.h"

typedef struct {
    lg_array snr, nicv;
} snr_state;

static lg_status create_state(lg_analyzer *analyzer, const void *params, lg_error *error) {
    if (!(analyzer->method_state = lg_alloc(1, sizeof(snr_state), error)))
        return LG_NO_MEMORY;
    return lg_partition_create(params, &analyzer->shape, LG_MAX_CLASSES, &analyzer->partition,
                               error);
}

static void clear_state(void *method_state) {
    snr_state *state = method_state;
    lg_array_clear(&state->snr);
    lg_array_clear(&state->nicv);
}

static lg_sums_layout get_sums_layout(const lg_analyzer *analyzer, size_t class_count) {
    const lg_partition *partition = &analyzer->partition;
    return (lg_sums_layout){analyzer->columns.count, lg_partition_count_rows(partition),
                            lg_partition_splits_bits(partition) ? 2 : lg_max(2, class_count), 1};
}

static size_t get_column_bytes(const lg_analyzer *analyzer, size_t class_count) {
    return lg_sums_get_column_bytes(get_sums_layout(analyzer, class_count));
}

static lg_status start_block(lg_analyzer *analyzer, lg_error *error) {
    return lg_analyzer_create_sums(
        analyzer, 0, get_sums_layout(analyzer, analyzer->partition.class_count), NULL, error);
}

static lg_status add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error) {
    if (lg_partition_splits_bits(&analyzer->partition))
        LG_TRY(lg_labels_split(&labels, batch->traces.rows, 1, &analyzer->derived_labels, error));
    return lg_analyzer_update_sums(analyzer, 0, context, batch->traces, labels, error);
}

typedef struct {
    const lg_analyzer *analyzer;
    double *scratch;
} measure_args;

static void measure_panel(void *task_args, size_t panel, size_t worker) {
    const measure_args *args = task_args;
    const lg_analyzer *analyzer = args->analyzer;
    const snr_state *state = analyzer->method_state;
    const lg_sums *sums = lg_analyzer_get_sums(analyzer, 0);
    lg_span lanes = lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel);
    size_t first = analyzer->columns.first + lanes.first;
    lg_moments total;
    lg_sums_compute_total_moments(sums, panel, &total);
    for (size_t j = 0; j < lanes.count; j++)
        analyzer->column_states[first + j] = lg_classify_column(&total, j);
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        double between[LG_PANEL];
        lg_sums_compute_between_squares(sums, panel, variable, total.mean,
                                        args->scratch + worker * sums->layout.classes * LG_PANEL,
                                        between);
        size_t index = variable * analyzer->shape.samples + first;
        for (size_t j = 0; j < lanes.count; j++) {
            bool is_usable = analyzer->column_states[first + j] == LG_USABLE;
            double within = lg_compute_within_class_squares(total.sums[2][j], between[j]);
            state->snr.values[index + j] = is_usable ? between[j] / within : NAN;
            state->nicv.values[index + j] = is_usable ? between[j] / (between[j] + within) : NAN;
        }
    }
}

static lg_status measure_block(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    snr_state *state = analyzer->method_state;
    lg_sums *sums = lg_analyzer_get_sums(analyzer, 0);
    lg_sums_finalize_state(sums, context);
    size_t shape[4] = {sums->layout.variables, analyzer->shape.samples};
    LG_OWNED double *scratch = NULL;
    LG_TRY(LG_NEW_SCRATCH(
        scratch, lg_context_get_thread_count(context) * sums->layout.classes * LG_PANEL, error));
    LG_TRY(lg_array_allocate(&state->snr, shape, error));
    LG_TRY(lg_array_allocate(&state->nicv, shape, error));
    return lg_run_tasks(context, sums->panels, measure_panel, &(measure_args){analyzer, scratch},
                        error);
}

lg_status lg_create_snr_analyzer(lg_analyzer settings, const lg_partition_params *params,
                                 lg_analyzer **analyzer, lg_error *error) {
    static const lg_method METHOD = {create_state, get_column_bytes, start_block,
                                     add_batch,    measure_block,    .clear_state = clear_state};
    settings.method = &METHOD;
    return lg_analyzer_create(&settings, params, analyzer, error);
}

static void find_row_peak(const lg_analyzer *analyzer, lg_snr_result *result, size_t row) {
    const lg_sums *sums = lg_analyzer_get_sums(analyzer, 0);
    size_t sample_count = analyzer->shape.samples, best = 0;
    const double *snr = result->snr.values + row * sample_count;
    for (size_t i = 1; i < sample_count; i++)
        best = snr[i] > snr[best] || isnan(snr[best]) ? i : best;
    const uint64_t *counts = lg_sums_get_counts(sums, row);
    size_t class_count = lg_count_nonempty_classes(counts, sums->layout.classes);
    result->peaks[row] = (lg_snr_peak){
        lg_get_sample_position(&analyzer->shape, best), snr[best],
        result->nicv.values[row * sample_count + best],
        (double)(class_count - 1) / (double)(sums->traces - class_count), class_count};
    result->empty_class_count += sums->layout.classes - class_count;
    for (size_t c = 0; c < sums->layout.classes; c++)
        result->singleton_class_count += counts[c] == 1;
}

lg_status lg_compute_snr_result(lg_analyzer *analyzer, lg_context *context, lg_snr_result **result,
                                lg_error *error) {
    snr_state *state = analyzer->method_state;
    LG_SCOPED(lg_snr_result) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    LG_TRY(lg_analyzer_complete_measurement(analyzer, context, &created->traces, error));
    created->partition = analyzer->partition.params;
    created->variable_count = analyzer->partition.variable_count;
    created->snr = state->snr;
    created->nicv = state->nicv;
    *state = (snr_state){0};
    LG_TRY(LG_NEW(created->peaks, created->peak_count = created->snr.shape[0], error));
    for (size_t row = 0; row < created->peak_count; row++)
        find_row_peak(analyzer, created, row);
    *result = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_compute_snr(lg_context *context, lg_batch_source *source,
                         const lg_partition_params *params, lg_snr_result **result,
                         lg_error *error) {
    lg_partition_params resolved = *params;
    LG_SCOPED(lg_analyzer) analyzer = NULL;
    LG_TRY(lg_choose_default_partition(&resolved, &source->shape, source, LG_IDENTITY, error));
    LG_TRY(lg_resolve_label_range(&resolved, source, false, error));
    LG_TRY(lg_create_snr_analyzer(lg_get_single_run_settings(context, source), &resolved, &analyzer,
                                  error));
    LG_TRY(lg_run_analyzers(&analyzer, 1, context, source, false, error));
    return lg_compute_snr_result(analyzer, context, result, error);
}

void lg_snr_result_destroy(lg_snr_result *result) {
    if (!result)
        return;
    lg_trace_summary_clear(&result->traces);
    lg_array_clear(&result->snr);
    lg_array_clear(&result->nicv);
    lg_release(result->peaks);
    lg_release(result);
}
