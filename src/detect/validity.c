#include "detect/validity.h"

#include "batch/views.h"
#include "detect/decision.h"
#include "detect/tests.h"

/* How often a sound capture without a leak is called inconclusive for its labels. */
static const double SHIFT_ALPHA = 1e-4;
/* The check for shifted labels reads a hundredth of the traces, or this many samples if that is
 * more. */
enum {
    SHIFT_FRACTION = 100,
    SHIFT_SAMPLES = 1 << 21,
    MIN_SHIFT_ROWS = 32,
    MAX_SHIFT_ROWS = 1 << 16
};

lg_status lg_find_label_shift(lg_batch_source *source, size_t row_count, lg_source_test test_source,
                              void *user, int *shift, lg_error *error) {
    *shift = 0;
    if (row_count < MIN_SHIFT_ROWS)
        return LG_OK;
    __attribute__((cleanup(lg_shifted_view_clear))) lg_shifted_view view = {0};
    LG_TRY(lg_shifted_view_open(&view, source, row_count, error));
    for (int candidate = -1; candidate <= 1 && !*shift; candidate += 2) {
        bool has_leak = false;
        lg_shifted_view_set_shift(&view, candidate);
        lg_status status = test_source(user, &view.base, SHIFT_ALPHA / 2, &has_leak, error);
        if (status != LG_BAD_INPUT) /* the leading traces may lack a group */
            LG_TRY(status);
        *shift = has_leak ? candidate : 0;
    }
    return LG_OK;
}

typedef struct {
    lg_context *context;
    const lg_detect_result *result;
} shift_test_args;

/* Whatever the test of the run, the cheapest one serves to find the row that the labels fit. */
static lg_status test_means(void *user, lg_batch_source *source, double alpha, bool *has_leak,
                            lg_error *error) {
    const shift_test_args *args = user;
    lg_detect_params params;
    lg_detect_params_init(&params);
    params.test = args->result->class_count > 2 ? LG_ANOVA : LG_T_TEST;
    params.partition = lg_get_requested_partition(&args->result->params.partition);
    params.alpha = alpha;
    params.skips_outlier_check = true;
    params.decision_level = alpha / (double)(source->shape.samples * args->result->peak_count);
    LG_SCOPED(lg_detect_result) result = NULL;
    lg_status status = lg_run_test(args->context, source, &params, &result, error);
    *has_leak = status == LG_OK && result->verdict == LG_VERDICT_LEAK;
    return status == LG_BAD_USAGE ? LG_BAD_INPUT : status; /* such as two of 256 classes */
}

lg_status lg_retest_outlier_columns(lg_context *context, lg_batch_source *source,
                                    const lg_detect_params *params, lg_detect_result *result,
                                    lg_error *error) {
    lg_index_list columns = result->outlier_columns;
    lg_column_view view = lg_create_column_view(source, columns);
    lg_detect_params rank_params = *params;
    rank_params.test = LG_RANK_TEST;
    rank_params.order = 1;
    rank_params.history_step = 0;
    LG_SCOPED(lg_detect_result) ranks = NULL;
    LG_TRY(lg_run_test(context, &view.base, &rank_params, &ranks, error));
    /* Such a t is too small to add to the false positive rate, and the factor 2 covers it. */
    for (size_t row = 0; row < ranks->peak_count; row++)
        for (size_t i = 0; i < columns.count; i++) {
            double *log10_p =
                &result->log10_p
                     .values[row * params->order * source->shape.samples + columns.items[i]];
            *log10_p = fmin(*log10_p, log10(2) + ranks->log10_p.values[row * columns.count + i]);
        }
    result->has_rank_p_values = true;
    return LG_OK;
}

void lg_check_required_effect(lg_detect_result *result) {
    double required_effect = result->params.required_effect;
    if (isnan(required_effect) || result->verdict != LG_VERDICT_NO_LEAK_FOUND)
        return;
    lg_compute_sensitivity(result);
    if (result->detectable_effect <= required_effect)
        return;
    double ratio = result->detectable_effect / required_effect;
    result->missing_trace_count = ceil((double)result->traces.trace_count * (ratio * ratio - 1));
    lg_set_verdict(result, LG_REASON_TOO_FEW_TRACES);
}

lg_status lg_validate_verdict(lg_context *context, lg_batch_source *source,
                              lg_detect_result *result, lg_error *error) {
    bool can_read = source && !source->shape.is_piped;
    const lg_partition_params *partition = &result->params.partition;
    if (result->verdict == LG_VERDICT_LEAK && can_read &&
        source->shape.traces == result->traces.trace_count && !result->tuple_size &&
        result->class_sizes.shape[0] == 1 && result->class_sizes.shape[1] == 2) {
        bool is_confounded = false;
        LG_TRY(lg_check_recording_order(context, source, partition, result, &is_confounded, error));
        lg_set_verdict(result, is_confounded ? LG_REASON_RECORDING_ORDER : result->reason);
    }
    if (result->verdict == LG_VERDICT_NO_LEAK_FOUND && result->outlier_columns.count &&
        !result->has_rank_p_values)
        lg_set_verdict(result, LG_REASON_OUTLIERS);
    if (result->verdict == LG_VERDICT_NO_LEAK_FOUND && can_read) {
        size_t trace_count = source->shape.traces;
        size_t row_count = lg_max(trace_count / SHIFT_FRACTION,
                                  SHIFT_SAMPLES / (source->shape.samples * result->variable_count));
        LG_TRY(lg_find_label_shift(source, lg_min(lg_min(row_count, MAX_SHIFT_ROWS), trace_count),
                                   test_means, &(shift_test_args){context, result},
                                   &result->label_shift, error));
        lg_set_verdict(result, result->label_shift ? LG_REASON_LABELS_SHIFTED : result->reason);
    }
    lg_check_required_effect(result);
    return LG_OK;
}
