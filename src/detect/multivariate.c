/* The bivariate and multivariate t-tests: Welch's test on the product of some samples, each centred
 * on its group. From three samples, each is also divided by its deviation in the group. */
#include <string.h>

#include "accumulate/pair_maps_opencl.h"
#include "detect/product_test.h"
#include "util/array.h"

enum {
    MIN_DENSE_SAMPLES = 96, /* from which a matrix product beats a list of all pairs */
    MAP_BYTES_PER_PAIR = 32,
    RESULT_BYTES_PER_TUPLE = 56,
    MAP_SCRATCH_BYTES = 72 << 20,
};

static const double PAIRS_PER_CPU_SECOND = 2e10;

typedef struct {
    lg_test_state base;
    bool is_listed; /* else all pairs are tested */
    size_t order, count;
    uint32_t *tuples; /* count x order columns; NULL with `maps` */
    uint64_t group_sizes[2];
    /* For all pairs of a source that is read twice. */
    lg_pair_maps *maps;
    lg_device_pair_maps *device_maps; /* if the second pass runs on OpenCL */
    bool is_second_pass;
    /* Accumulator 0 has all traces, and 1 and 2 those of the TVLA sets. */
    size_t slot; /* that is being measured */
    lg_row_queue set_rows;
    lg_buffer set_labels;
} product_state;

static lg_products_layout get_products_layout(const lg_analyzer *analyzer) {
    const product_state *state = analyzer->method_state;
    return (lg_products_layout){(const lg_pair *)state->tuples,
                                state->count,
                                2,
                                true,
                                state->order,
                                !state->is_listed && analyzer->shape.samples >= MIN_DENSE_SAMPLES};
}

static size_t count_slots(const lg_analyzer *analyzer) {
    return ((const product_state *)analyzer->method_state)->base.params.tvla ? 3 : 1;
}

static size_t get_tuple_bytes(const lg_analyzer *analyzer) {
    return count_slots(analyzer) *
           (lg_products_get_pair_bytes(get_products_layout(analyzer)) + RESULT_BYTES_PER_TUPLE);
}

static lg_status plan_all_pairs(lg_analyzer *analyzer, product_state *state, lg_error *error) {
    const lg_source_shape *shape = &analyzer->shape;
    size_t samples = shape->samples, limit = analyzer->memory_limit;
    bool has_two_passes = analyzer->is_rewindable && !analyzer->history_step &&
                          !state->base.params.tvla && samples >= MIN_DENSE_SAMPLES;
    size_t max_pair_count =
        has_two_passes ? (limit - lg_min(limit / 2, MAP_SCRATCH_BYTES)) / (MAP_BYTES_PER_PAIR + 2)
                       : limit / get_tuple_bytes(analyzer);
    if (samples < 2)
        return lg_fail(error, LG_BAD_INPUT, "t2d needs two samples or more");
    size_t max_sample_count = (size_t)(0.5 + sqrt(0.25 + 2 * (double)max_pair_count));
    if (samples > max_sample_count)
        return lg_fail(
            error, LG_NO_MEMORY,
            "all pairs of %zu samples do not fit in --memory %zuMB; those of %zu do, "
            "such as --window %zu:%zu; or name some with --pairs, or pass --search-pairs",
            samples, limit / 1000000, max_sample_count, shape->first_sample,
            lg_get_sample_position(shape, max_sample_count));
    state->count = samples * (samples - 1) / 2;
    analyzer->needs_second_pass = has_two_passes;
    if (has_two_passes)
        return lg_pair_maps_create(samples, &state->maps, error);
    LG_TRY(LG_NEW_SCRATCH(state->tuples, 2 * state->count, error));
    uint32_t *next = state->tuples;
    for (uint32_t x = 0; x < samples; x++)
        for (uint32_t y = x + 1; y < samples; y++)
            *next++ = x, *next++ = y;
    return LG_OK;
}

static lg_status copy_listed_tuples(const lg_analyzer *analyzer, lg_matrix positions,
                                    product_state *state, lg_error *error) {
    const lg_source_shape *shape = &analyzer->shape;
    bool is_bivariate = state->base.params.test == LG_BIVARIATE_T;
    const char *option = is_bivariate ? "pairs" : "tuples";
    if (positions.rows == 0 || positions.columns < 2 ||
        positions.columns > (is_bivariate ? 2 : LG_MAX_TUPLE_ORDER))
        return lg_fail(error, LG_BAD_USAGE,
                       "--%s: expected rows of two samples for t2d, or of 2 to %d for --test "
                       "multivariate",
                       option, LG_MAX_TUPLE_ORDER);
    state->order = positions.columns;
    if (positions.rows > analyzer->memory_limit / get_tuple_bytes(analyzer))
        return lg_fail(error, LG_NO_MEMORY, "%zu tuples of %zu samples need --memory %zuMB",
                       positions.rows, state->order,
                       positions.rows * get_tuple_bytes(analyzer) / 1000000 + 1);
    LG_TRY(LG_NEW(state->tuples, (state->count = positions.rows) * state->order, error));
    size_t end = lg_get_sample_position(shape, shape->samples);
    for (size_t i = 0; i < state->count * state->order; i++) {
        double position = lg_matrix_get_value(positions, i / state->order, i % state->order);
        if (!(position >= (double)shape->first_sample && position < (double)end))
            return lg_fail(error, LG_BAD_USAGE, "--%s: entry %zu has sample %.15g, outside %zu:%zu",
                           option, i / state->order + 1, position, shape->first_sample, end);
        state->tuples[i] =
            (uint32_t)(((size_t)position - shape->first_sample) / shape->sample_step);
    }
    return LG_OK;
}

static lg_status create_state(lg_analyzer *analyzer, const void *method_params, lg_error *error) {
    const lg_detect_params *params = method_params;
    product_state *state = NULL;
    LG_TRY(LG_NEW(state, 1, error));
    analyzer->method_state = state;
    LG_TRY(lg_test_state_init(&state->base, analyzer, params, error));
    if (lg_partition_count_rows(&analyzer->partition) > 1)
        return lg_fail(error, LG_BAD_USAGE,
                       "%s takes one labelling, and this makes %zu; choose with --byte and --model",
                       lg_get_test_name(params->test),
                       lg_partition_count_rows(&analyzer->partition));
    state->is_listed = params->pairs.data || params->test == LG_MULTIVARIATE_T;
    state->order = 2;
    LG_TRY(state->is_listed ? copy_listed_tuples(analyzer, params->pairs, state, error)
                            : plan_all_pairs(analyzer, state, error));
    analyzer->cost_per_row = get_products_layout(analyzer).is_dense
                                 ? state->count / 4
                                 : state->count * lg_count_tuple_terms(state->order);
    return LG_OK;
}

static void clear_state(void *method_state) {
    product_state *state = method_state;
    lg_detect_result_destroy(state->base.result);
    lg_device_pair_maps_destroy(state->device_maps);
    lg_pair_maps_destroy(state->maps);
    lg_release(state->tuples);
    lg_release(state->set_rows.buffer.bytes);
    lg_release(state->set_labels.bytes);
}

static lg_products *get_products(const lg_analyzer *analyzer) {
    return (lg_products *)
        analyzer->accumulators[((const product_state *)analyzer->method_state)->slot];
}

static lg_status start_block(lg_analyzer *analyzer, lg_error *error) {
    const product_state *state = analyzer->method_state;
    for (size_t slot = 0; !state->maps && slot < count_slots(analyzer); slot++)
        LG_TRY(lg_products_create(get_products_layout(analyzer),
                                  (lg_products **)&analyzer->accumulators[slot], error));
    return LG_OK;
}

static lg_status add_to_set(lg_analyzer *analyzer, lg_context *context, size_t set,
                            lg_matrix traces, lg_labels labels, lg_error *error) {
    product_state *state = analyzer->method_state;
    lg_row_queue *queue = &state->set_rows;
    queue->rows.rows = 0;
    LG_TRY(lg_row_queue_reserve(queue, traces, traces.rows, error));
    LG_TRY(lg_buffer_reserve(&state->set_labels, traces.rows * sizeof *labels.values, error));
    uint16_t *groups = state->set_labels.bytes;
    for (size_t row = 0; row < traces.rows; row++)
        if (lg_get_tvla_set(analyzer, row) == set) {
            groups[queue->rows.rows] = labels.values[row];
            lg_row_queues_append(queue, lg_matrix_slice_rows(traces, (lg_span){row, 1}),
                                 (lg_labels){0});
        }
    return queue->rows.rows
               ? lg_products_update((lg_products *)analyzer->accumulators[1 + set], context,
                                    queue->rows, (lg_labels){groups, 1, 2}, error)
               : LG_OK;
}

static lg_status add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error) {
    const product_state *state = analyzer->method_state;
    for (size_t set = 0; set + 1 < count_slots(analyzer); set++)
        LG_TRY(add_to_set(analyzer, context, set, batch->traces, labels, error));
    if (!state->maps)
        return lg_products_update(get_products(analyzer), context, batch->traces, labels, error);
    if (state->device_maps)
        return lg_device_pair_maps_add_batch(state->device_maps, batch->traces, labels, error);
    if (state->is_second_pass)
        return lg_pair_maps_add_batch(state->maps, context, batch->traces, labels, error);
    lg_pair_maps_add_means(state->maps, context, batch->traces, labels, 0);
    return LG_OK;
}

static lg_product_test create_test(const lg_analyzer *analyzer, const lg_context *context) {
    const product_state *state = analyzer->method_state;
    bool is_single =
        state->device_maps ||
        (!state->is_listed && analyzer->shape.samples >= LG_MIN_SINGLE_PRECISION_SAMPLES);
    return (lg_product_test){lg_welch_kernels_select(context),
                             {state->group_sizes[0], state->group_sizes[1]},
                             analyzer->column_states,
                             state->base.params.null == LG_AUTO_NULL,
                             is_single          ? 1e-5
                             : state->order > 2 ? 1e-11
                                                : 1e-13};
}

typedef struct {
    const lg_analyzer *analyzer;
    lg_product_test test;
    double *statistic, *log10_p; /* the latter may be NULL */
    bool is_map;
} measure_args;

static void read_standardised_tuple(const measure_args *args, size_t tuple, size_t lane,
                                    lg_product_panel *panel) {
    const product_state *state = args->analyzer->method_state;
    const lg_products *products = get_products(args->analyzer);
    for (size_t g = 0; g < 2; g++) {
        double sum = 0, squares = 0, precision = 1;
        lg_products_read_tuple(products, g, tuple, &sum, &squares);
        for (size_t i = 0; i < state->order; i++) {
            lg_product_column column =
                lg_products_get_column(products, g, state->tuples[tuple * state->order + i]);
            precision *= column.squares > 0 ? (double)state->group_sizes[g] / column.squares : 0;
        }
        panel->sums[g][lane] = sum * sqrt(precision);
        panel->squares[g][lane] = squares * precision;
        panel->scales[g][lane] = 1;
    }
}

static void measure_tuples(void *task_args, size_t index, size_t worker) {
    (void)worker;
    const measure_args *args = task_args;
    const product_state *state = args->analyzer->method_state;
    lg_span span = lg_get_chunk_span(state->count, LG_PANEL, index);
    const uint32_t *tuples = state->tuples + span.first * state->order;
    lg_product_panel panel = {0};
    for (size_t g = 0; g < 2 && state->order == 2; g++)
        lg_products_read(get_products(args->analyzer), g, span, panel.sums[g], panel.squares[g]);
    for (size_t j = 0; j < span.count; j++) {
        if (state->order > 2)
            read_standardised_tuple(args, span.first + j, j, &panel);
        for (size_t i = 0; i < state->order; i++)
            if (args->test.column_states[tuples[j * state->order + i]])
                panel.sums[0][j] = NAN;
    }
    double values[2][LG_PANEL], *outputs[2] = {args->statistic, args->log10_p};
    lg_test_products(&args->test, &panel, span.count, values[0], args->log10_p ? values[1] : NULL);
    /* All pairs read best as a symmetric map. Its diagonal is not tested and stays 0. */
    size_t samples = args->analyzer->shape.samples;
    for (size_t k = 0; k < 2 && outputs[k]; k++)
        for (size_t j = 0; j < span.count; j++)
            if (args->is_map)
                outputs[k][tuples[2 * j] * samples + tuples[2 * j + 1]] =
                    outputs[k][tuples[2 * j + 1] * samples + tuples[2 * j]] = values[k][j];
            else
                outputs[k][span.first + j] = values[k][j];
}

static lg_status measure_products(measure_args args, lg_context *context, lg_error *error) {
    lg_products *products = get_products(args.analyzer);
    product_state *state = args.analyzer->method_state;
    LG_TRY(lg_products_flush(products, context, error));
    lg_products_finalize_state(products);
    for (size_t sample = 0; sample < args.analyzer->shape.samples; sample++)
        if (lg_products_has_column(products, sample))
            args.analyzer->column_states[sample] =
                lg_classify_product_column(lg_products_get_column(products, 0, sample),
                                           lg_products_get_column(products, 1, sample));
    for (size_t g = 0; g < 2; g++)
        state->group_sizes[g] = lg_products_get_count(products, g);
    args.test = create_test(args.analyzer, context);
    return lg_run_tasks_threaded_if(state->count * state->order > 16384, context,
                                    lg_ceil_div(state->count, LG_PANEL), measure_tuples, &args,
                                    error);
}

/* Ends the first pass, and makes the result's arrays the destination of the second. */
static void start_products(lg_analyzer *analyzer, lg_pair_maps *maps) {
    product_state *state = analyzer->method_state;
    lg_pair_maps_finish_means(maps);
    for (size_t i = 0, k = maps->sample_count; i < maps->sample_count; i++, k++)
        analyzer->column_states[i] =
            lg_classify_product_column((lg_product_column){maps->means[i], maps->squares[i]},
                                       (lg_product_column){maps->means[k], maps->squares[k]});
    memcpy(state->group_sizes, maps->counts, sizeof maps->counts);
    maps->products = state->base.result->statistic.values;
    maps->squared_products = state->base.result->log10_p.values;
}

static lg_status measure_queued_traces(lg_analyzer *analyzer, lg_context *context,
                                       const lg_matrix groups[2], lg_error *error) {
    LG_SCOPED(lg_pair_maps) maps = NULL;
    LG_TRY(lg_pair_maps_create(analyzer->shape.samples, &maps, error));
    for (size_t g = 0; g < 2; g++)
        lg_pair_maps_add_means(maps, context, groups[g], (lg_labels){0}, g);
    start_products(analyzer, maps);
    for (size_t g = 0; g < 2; g++)
        LG_TRY(lg_pair_maps_add_group(maps, context, groups[g], g, error));
    lg_product_test test = create_test(analyzer, context);
    return lg_test_pair_maps(&test, maps, context, error);
}

static lg_status measure_sets(lg_analyzer *analyzer, lg_context *context, const size_t shape[4],
                              lg_error *error) {
    product_state *state = analyzer->method_state;
    lg_detect_result *result = state->base.result;
    for (size_t set = 0; set < 2; set++) {
        LG_TRY(lg_array_allocate(&result->set_statistics[set], shape, error));
        state->slot = 1 + set;
        lg_status status = measure_products(
            (measure_args){analyzer, .statistic = result->set_statistics[set].values,
                           .is_map = !state->is_listed},
            context, error);
        state->slot = 0;
        LG_TRY(status);
        memcpy(result->set_sizes[set], state->group_sizes, sizeof state->group_sizes);
    }
    return LG_OK;
}

static lg_status measure_block(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    const product_state *state = analyzer->method_state;
    lg_detect_result *result = NULL;
    LG_TRY(lg_get_pending_result(analyzer, &result, error));
    size_t sample_count = analyzer->shape.samples;
    const size_t shape[4] = {state->is_listed ? 1 : sample_count,
                             state->is_listed ? state->count : sample_count};
    LG_TRY(lg_array_allocate(&result->statistic, shape, error));
    LG_TRY(lg_array_allocate(&result->log10_p, shape, error));
    if (state->base.params.tvla)
        LG_TRY(measure_sets(analyzer, context, shape, error));
    lg_matrix groups[2];
    if (state->maps) {
        start_products(analyzer, state->maps);
        return LG_OK;
    }
    if (lg_products_get_queued_traces(get_products(analyzer), groups))
        return measure_queued_traces(analyzer, context, groups, error);
    return measure_products((measure_args){analyzer, .statistic = result->statistic.values,
                                           result->log10_p.values, !state->is_listed},
                            context, error);
}

static lg_status record_checkpoint(lg_analyzer *analyzer, lg_context *context, size_t index,
                                   lg_error *error) {
    const product_state *state = analyzer->method_state;
    LG_OWNED double *statistic = NULL;
    LG_TRY(LG_NEW(statistic, state->count, error));
    LG_TRY(measure_products((measure_args){analyzer, .statistic = statistic}, context, error));
    return lg_record_history_peaks(analyzer, statistic, 1, state->count, index, error);
}

typedef struct {
    lg_analyzer *analyzer;
    lg_context *context;
} pass_args;

static lg_status add_batch_again(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    const pass_args *args = user;
    return lg_analyzer_add_batch(args->analyzer, args->context, batch, first_row, false, error);
}

static lg_status run_second_pass(lg_analyzer *analyzer, lg_context *context,
                                 lg_batch_source *source, lg_error *error) {
    product_state *state = analyzer->method_state;
    const lg_opencl *opencl = NULL;
    double cpu_seconds =
        (double)state->count * (double)analyzer->trace_count / PAIRS_PER_CPU_SECOND;
    LG_TRY(lg_opencl_get_runtime(state->base.params.device, context, cpu_seconds, &opencl, error));
    if (opencl)
        LG_TRY(lg_device_pair_maps_create(opencl, state->maps, analyzer->shape.type,
                                          &state->device_maps, error));
    state->is_second_pass = true;
    analyzer->trace_count = 0;
    lg_pass_request request = {"multiplying samples",
                               analyzer->rows,
                               {0, analyzer->shape.samples},
                               lg_partition_get_field_mask(&analyzer->partition)};
    LG_TRY(lg_source_run_pass(source, request, add_batch_again, &(pass_args){analyzer, context},
                              error));
    LG_TRY(state->device_maps ? lg_device_pair_maps_finish(state->device_maps, context, error)
                              : lg_pair_maps_flush(state->maps, context, error));
    lg_product_test test = create_test(analyzer, context);
    return lg_test_pair_maps(&test, state->maps, context, error);
}

static lg_status complete_result(lg_analyzer *analyzer, lg_context *context,
                                 lg_batch_source *source, lg_error *error) {
    const product_state *state = analyzer->method_state;
    lg_detect_result *result = state->base.result;
    result->tuple_size = state->order;
    LG_TRY(lg_set_group_sizes(result, state->group_sizes, error));
    if (lg_min(lg_min(result->set_sizes[0][0], result->set_sizes[0][1]),
               lg_min(result->set_sizes[1][0], result->set_sizes[1][1])) < 2)
        LG_TRY(lg_check_tvla_sets(result, error));
    if (state->maps)
        LG_TRY(run_second_pass(analyzer, context, source, error));
    if (!state->is_listed)
        return lg_decide_pair_maps(result, error);
    LG_TRY(LG_NEW(result->pairs.items, result->pairs.count = state->order * state->count, error));
    for (size_t i = 0; i < result->pairs.count; i++)
        result->pairs.items[i] = lg_get_sample_position(&analyzer->shape, state->tuples[i]);
    lg_test_family family = {state->tuples,
                             state->count,
                             result->statistic.values,
                             result->log10_p.values,
                             {result->set_statistics[0].values, result->set_statistics[1].values}};
    return lg_decide_leakage(result, &family, error);
}

static const lg_method METHOD = {create_state,
                                 NULL,
                                 start_block,
                                 add_batch,
                                 measure_block,
                                 record_checkpoint,
                                 .clear_state = clear_state,
                                 .get_history = lg_get_pending_history};

const lg_test_descriptor lg_bivariate_t_test = {
    "the bivariate t-test", &METHOD,
    complete_result,        .default_model = LG_BIT_0,
    .max_order = 1,         .parameter_mask = LG_TAKES_PAIRS | LG_TAKES_TVLA,
    .is_t = true,           .has_formula = true,
};

const lg_test_descriptor lg_multivariate_t_test = {
    "the multivariate t-test",
    &METHOD,
    complete_result,
    .default_model = LG_BIT_0,
    .max_order = 1,
    .parameter_mask = LG_TAKES_PAIRS | LG_TAKES_TVLA,
    .is_t = true,
    .has_formula = true,
};
