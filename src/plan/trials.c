/* Trials of a test: each is one column of a simulated capture that goes through `detect`. */
#include <math.h>
#include <string.h>

#include "batch/memory_source.h"
#include "kernels/random.h"
#include "plan/scenario.h"

enum { MIN_COLUMNS = 16, MAX_COLUMNS = 250, SAMPLES_PER_TASK = 1 << 14 };

/* Trials share labels, so that they can share shuffles. To keep them apart, each draws its own
 * value within the class, or with 256 classes has its own key. */
typedef struct {
    const lg_scenario *scenario;
    const lg_random_kernels *draw;
    uint32_t family;
    size_t rows, columns, rows_per_task, first_stream;
    float gain;
    float *traces;
    uint8_t *labels;
    uint8_t members[256], keys[MAX_COLUMNS];
    uint16_t starts[257];
} draw_args;

static void list_members(draw_args *args) {
    const lg_scenario *scenario = args->scenario;
    uint16_t count = 0;
    for (size_t c = 0; c < scenario->classes; c++) {
        args->starts[c] = count;
        for (size_t value = 0; value < 256; value++)
            if (scenario->class_table[value] == c)
                args->members[count++] = (uint8_t)value;
    }
    args->starts[scenario->classes] = count;
}

static void add_signal(const draw_args *args, size_t row, const uint32_t *words, float *samples) {
    const lg_scenario *scenario = args->scenario;
    uint8_t label = args->labels[row];
    if (scenario->share) {
        float level = args->gain * (float)((label - (1 - scenario->share)) /
                                           sqrt(scenario->share * (1 - scenario->share)));
        for (size_t i = 0; i < args->columns; i++)
            samples[i] += level;
        return;
    }
    const uint8_t *members = args->members + args->starts[label];
    uint32_t size = (uint32_t)(args->starts[label + 1] - args->starts[label]);
    for (size_t i = 0; i < args->columns; i++) {
        uint8_t value = members[(words[i] >> 8) * size >> 24] ^ args->keys[i];
        samples[i] +=
            args->gain * lg_leakage_get_level(&scenario->leakage, value, (uint8_t)words[i]);
    }
}

static void draw_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const draw_args *args = shared;
    const lg_scenario *scenario = args->scenario;
    lg_span rows = lg_get_chunk_span(args->rows, args->rows_per_task, index);
    lg_random random = lg_random_create_stream(scenario->test.seed, LG_FOR_PLANS, args->family,
                                               args->first_stream + 1 + index);
    size_t count = lg_round_up(rows.count * args->columns, LG_RANDOM_RUN);
    uint32_t words[SAMPLES_PER_TASK];
    float *samples = args->traces + rows.first * args->columns;
    args->draw->draw_normals(&random, samples, count);
    args->draw->draw_words(&random, words, count);
    for (size_t i = 0, row = rows.first; i < rows.count; i++, row++) {
        double share = scenario->share;
        args->labels[row] =
            share ? floor(((double)row + 1) * share + 0.5) == floor((double)row * share + 0.5)
                  : scenario->class_table[lg_random_draw_word(&random) & 255];
        add_signal(args, row, words + i * args->columns, samples + i * args->columns);
    }
}

static lg_status test_columns(const draw_args *args, lg_context *context, double level,
                              double *log10_p, lg_error *error) {
    lg_detect_params params = args->scenario->test;
    lg_random random =
        lg_random_create_stream(params.seed, LG_FOR_PLANS, args->family, args->first_stream);
    lg_partition_params_init(&params.partition);
    params.seed = lg_random_draw_word(&random);
    params.correction = LG_UNCORRECTED;
    params.alpha = level > 1e-18 ? level : params.alpha;
    params.history_step = 0;
    params.skips_outlier_check = true;
    params.decision_level = level;
    params.has_shared_null = args->scenario->plan->shared_null;
    lg_memory_source source = lg_create_memory_source(
        &(lg_batch){lg_matrix_of(args->traces, LG_F32, args->rows, args->columns),
                    lg_matrix_of(args->labels, LG_U8, args->rows, 1)});
    LG_SCOPED(lg_detect_result) result = NULL;
    lg_status status = lg_run_test(context, &source.base, &params, &result, error);
    if (status != LG_OK && status != LG_BAD_INPUT) /* too few traces for a test find no leak */
        return status;
    const lg_array *p_values = status == LG_OK ? &result->log10_p : NULL;
    for (size_t i = 0; i < args->columns; i++) {
        log10_p[i] = 0;
        for (size_t row = 0; p_values && row < p_values->shape[0]; row++)
            log10_p[i] = fmin(log10_p[i], p_values->values[row * args->columns + i]);
    }
    return LG_OK;
}

lg_status lg_run_trials(const lg_scenario *scenario, lg_context *context, lg_operating_point point,
                        size_t trials, uint32_t batch, double *log10_p, size_t *group,
                        lg_error *error) {
    draw_args args = {scenario, lg_random_kernels_select(context), batch, (size_t)point.traces};
    args.gain = (float)sqrt(point.snr);
    list_members(&args);
    /* A shuffle costs as much as 200 traces' worth of tables, so long captures get more columns. */
    size_t fitting =
        lg_max(1, lg_context_get_memory_limit(context) / 3 / sizeof(float) / args.rows);
    *group = lg_min(fitting, lg_min(MAX_COLUMNS, lg_max(MIN_COLUMNS, args.rows / 200)));
    *group = lg_ceil_div(trials, lg_ceil_div(trials, *group));
    LG_OWNED float *traces = NULL;
    LG_OWNED uint8_t *labels = NULL;
    LG_TRY(LG_NEW(traces, args.rows * *group + LG_RANDOM_RUN, error));
    LG_TRY(LG_NEW(labels, args.rows, error));
    args.traces = traces;
    args.labels = labels;
    for (size_t first = 0; first < trials; first += *group) {
        LG_TRY(lg_context_report_progress(context, "simulating", "trials", (double)first,
                                          (double)trials, error));
        args.columns = lg_min(*group, trials - first);
        args.rows_per_task = SAMPLES_PER_TASK / args.columns / LG_RANDOM_RUN * LG_RANDOM_RUN;
        args.first_stream = first << 32;
        lg_random random =
            lg_random_create_stream(scenario->test.seed, LG_FOR_PLANS, batch, args.first_stream);
        for (size_t i = 0; i < args.columns && scenario->classes == 256; i++)
            args.keys[i] = (uint8_t)lg_random_draw_word(&random);
        LG_TRY(lg_run_tasks(context, lg_ceil_div(args.rows, args.rows_per_task), draw_rows, &args,
                            error));
        LG_TRY(test_columns(&args, context, point.level, log10_p + first, error));
    }
    return LG_OK;
}
