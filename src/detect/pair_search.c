#include "detect/pair_search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/partition.h"
#include "detect/pair_models.h"
#include "util/array.h"

enum {
    PILOT_ROWS = 1024,
    MIN_ROWS = 8,
    MIN_COSTED_ROWS = 1000, /* the tests of a pair cost about as much as this many products */

    MAX_ROWS = 1 << 24,     /* class sums of points fit int32 */
    PREFERRED_ROWS = 10000, /* below this many traces, the distance is limited instead */
    MAX_PLAIN_WIDTH = 16,   /* of a point without a clock, unless the memory requires more */
    MIN_DISTANCE = 64,      /* in points */
    MAX_MAP_SIDE = 256,
    MAX_CELL_SIZE = 128,
    MAX_REFINED_PAIRS = 8192,
};

static const double POWER_Z = 1.644854; /* for 95% power */

typedef struct {
    lg_context *context;
    lg_batch_source *source;
    const lg_pair_search_params *params;
    lg_partition partitions[2];
    size_t partition_count;
    double max_cost;
    double product_count;                 /* matrix products per pair and trace */
    lg_matrix pilot;                      /* owned; packed rows */
    lg_point_table *table, *sample_table; /* the latter resolves the leaking points */
    lg_pair_labels *labels;
    size_t row_count, max_distance; /* as planned; the distance is in points */
    lg_buffer label_buffer, selected_rows;
} pair_search;

void lg_pair_search_params_init(lg_pair_search_params *params) {
    *params = (lg_pair_search_params){.alpha = 0.05, .max_cost = NAN};
    lg_partition_params_init(&params->classes);
    lg_partition_params_init(&params->intermediates);
}

double lg_get_default_pair_cost(const lg_source_shape *shape) {
    return fmin(fmax(7000 * (double)shape->traces * (double)shape->samples, 1e11), 4e11);
}

lg_status lg_choose_pair_partitions(lg_pair_search_params *params, lg_partition_params requested,
                                    lg_batch_source *source, lg_error *error) {
    LG_TRY(lg_choose_default_partition(&requested, &source->shape, source, LG_NO_MODEL, error));
    LG_TRY(lg_resolve_label_range(&requested, source, false, error));
    params->classes = requested;
    if (requested.target == LG_NO_TARGET || !lg_target_needs_key(requested.target))
        return LG_OK;
    params->intermediates = requested;
    params->classes.round = 1;
    params->classes.target = lg_target_get_input_field(requested.target) == LG_PLAINTEXT
                                 ? LG_PLAINTEXT_BYTE
                                 : LG_CIPHERTEXT_BYTE;
    return LG_OK;
}

void lg_pair_search_result_destroy(lg_pair_search_result *result) {
    if (!result)
        return;
    lg_release(result->leaks);
    lg_index_list_clear(&result->leaking_pairs);
    lg_index_list_clear(&result->map_positions);
    lg_array_clear(&result->map);
    lg_release(result);
}

static void clear_search(pair_search *search) {
    lg_release((void *)search->pilot.data);
    lg_point_table_destroy(search->table);
    lg_point_table_destroy(search->sample_table);
    lg_pair_labels_destroy(search->labels);
    lg_release(search->label_buffer.bytes);
    lg_release(search->selected_rows.bytes);
}

static lg_status create_partitions(pair_search *search, lg_error *error) {
    search->partition_count = search->params->intermediates.target == LG_NO_TARGET ? 1 : 2;
    for (size_t i = 0; i < search->partition_count; i++) {
        lg_partition_params params = i ? search->params->intermediates : search->params->classes;
        params.class_count = lg_min(params.class_count, LG_PAIR_CLASS_COUNT);
        params.model = params.target == LG_NO_TARGET ? params.model : LG_IDENTITY;
        LG_TRY(lg_partition_create(&params, &search->source->shape, LG_PAIR_CLASS_COUNT,
                                   &search->partitions[i], error));
    }
    /* Two more products give each pair's mean and variance. */
    search->product_count = (double)search->partitions[0].variable_count + 2;
    return LG_OK;
}

static lg_status copy_pilot_batch(void *user, const lg_batch *batch, size_t first_row,
                                  lg_error *error) {
    (void)error;
    const lg_matrix *pilot = user;
    lg_matrix_convert_to_doubles(batch->traces, (double *)pilot->data + first_row * pilot->columns,
                                 pilot->columns);
    return LG_OK;
}

static lg_status read_pilot(pair_search *search, lg_error *error) {
    const lg_source_shape *shape = &search->source->shape;
    size_t affordable = lg_context_get_memory_limit(search->context) / 4 / (8 * shape->samples);
    size_t row_count = lg_min(shape->traces, lg_min(PILOT_ROWS, lg_max(MIN_ROWS, affordable)));
    double *values = NULL;
    LG_TRY(LG_NEW_SCRATCH(values, row_count * shape->samples, error));
    search->pilot = lg_matrix_of(values, LG_F64, row_count, shape->samples);
    lg_pass_request request = {"scaling samples", {0, row_count}, {0, shape->samples}};
    return lg_source_run_pass(search->source, request, copy_pilot_batch, &search->pilot, error);
}

static double count_pairs(size_t point_count, size_t max_distance) {
    double distance = (double)lg_min(max_distance, point_count - 1);
    return distance * ((double)point_count - (distance + 1) / 2);
}

static size_t get_requested_distance(const pair_search *search, double width, size_t point_count) {
    double requested = (double)search->params->max_distance;
    return lg_min(point_count - 1, requested > 0 ? (size_t)ceil(requested / width) : SIZE_MAX);
}

/* The traces that the cost and the memory allow, with points of `width` samples. */
static double count_affordable_rows(const pair_search *search, size_t point_count,
                                    size_t distance) {
    double row_bytes = (double)lg_round_up(point_count, LG_POINT_BLOCK) + 6 * search->product_count;
    return fmin(search->max_cost / search->product_count / count_pairs(point_count, distance),
                0.6 * (double)lg_context_get_memory_limit(search->context) / row_bytes);
}

/* The narrowest points with which `row_count` traces are affordable. */
static size_t find_point_width(const pair_search *search, size_t row_count, size_t max_distance) {
    size_t sample_count = search->source->shape.samples, width = 1;
    for (; 2 * width < sample_count; width += 1 + width / 16) {
        size_t point_count = lg_ceil_div(sample_count, width);
        size_t distance =
            lg_min(max_distance, get_requested_distance(search, (double)width, point_count));
        if (count_affordable_rows(search, point_count, distance) >= (double)row_count)
            break;
    }
    return width;
}

/* Gives up, in this order: resolution within a clock cycle, traces, and distant pairs. */
static lg_status plan_reduction(pair_search *search, lg_pair_search_result *result,
                                lg_error *error) {
    size_t sample_count = search->source->shape.samples, period = 0;
    size_t row_count = lg_min(search->source->shape.traces, MAX_ROWS);
    size_t preferred_rows = lg_min(row_count, PREFERRED_ROWS);
    size_t width = find_point_width(search, lg_max(row_count, MIN_COSTED_ROWS), SIZE_MAX);
    LG_OWNED double *mean_trace = NULL;
    if (width > 1) {
        LG_TRY(LG_NEW(mean_trace, sample_count, error));
        const double *values = search->pilot.data;
        for (size_t row = 0; row < search->pilot.rows; row++)
            for (size_t i = 0; i < sample_count; i++, values++)
                mean_trace[i] += isfinite(*values) ? *values : 0;
        period = lg_find_clock_period(mean_trace, sample_count);
    }
    size_t min_width = find_point_width(search, preferred_rows, MIN_DISTANCE);
    result->is_clocked = period >= min_width && period <= 3 * width;
    width = result->is_clocked ? period
                               : lg_max(min_width, period ? width : lg_min(width, MAX_PLAIN_WIDTH));
    LG_TRY(lg_point_table_create(sample_count, width, result->is_clocked ? mean_trace : NULL,
                                 &search->table, error));
    size_t point_count = result->point_count = search->table->point_count;
    result->samples_per_point = (double)sample_count / (double)point_count;
    size_t distance = get_requested_distance(search, result->samples_per_point, point_count);
    while (distance > MIN_DISTANCE &&
           count_affordable_rows(search, point_count, distance) < (double)preferred_rows)
        distance -= 1 + distance / 32;
    search->max_distance = distance;
    search->row_count = (size_t)fmin(
        (double)row_count, fmax(MIN_ROWS, count_affordable_rows(search, point_count, distance)));
    return LG_OK;
}

/* A Weyl sequence, which meets every group however the traces are ordered or interleaved. */
static bool is_row_selected(const pair_search *search, uint64_t row) {
    double position = (double)(row * UINT64_C(0x9E3779B97F4A7C15) >> 11) * 0x1p-53;
    return position * (double)search->source->shape.traces < (double)search->row_count;
}

static lg_status add_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    pair_search *search = user;
    lg_point_table *table = search->sample_table ? search->sample_table : search->table;
    LG_TRY(lg_buffer_reserve(&search->selected_rows, batch->traces.rows * sizeof(uint32_t), error));
    uint32_t *rows = search->selected_rows.bytes;
    size_t count = 0;
    for (size_t row = 0; row < batch->traces.rows && table->row_count + count < table->capacity;
         row++)
        if (is_row_selected(search, first_row + row))
            rows[count++] = (uint32_t)row;
    uint8_t *classes = search->labels->classes + table->row_count;
    for (size_t i = 0; !search->sample_table && i < search->partition_count; i++) {
        lg_labels labels;
        LG_TRY(lg_partition_compute_labels(&search->partitions[i], search->context, batch,
                                           first_row, &search->label_buffer, &labels, error));
        for (size_t variable = 0; variable < labels.variables;
             variable++, classes += table->capacity)
            for (size_t k = 0; k < count; k++)
                classes[k] = (uint8_t)labels.values[rows[k] * labels.variables + variable];
    }
    return lg_point_table_add_rows(table, search->context, batch->traces, rows, count, error);
}

static lg_status read_points(pair_search *search, lg_point_table *table, lg_error *error) {
    lg_pass_request request = {
        "reducing traces", {0, LG_UNKNOWN}, {0, search->source->shape.samples}};
    for (size_t i = 0; i < search->partition_count; i++)
        request.fields |= lg_partition_get_field_mask(&search->partitions[i]);
    LG_TRY(lg_point_table_fit(table, search->context, search->pilot, search->row_count, error));
    return lg_source_run_pass(search->source, request, add_batch, search, error);
}

static lg_status read_labelled_points(pair_search *search, lg_error *error) {
    LG_TRY(LG_NEW(search->labels, 1, error));
    lg_pair_labels *labels = search->labels;
    labels->capacity = search->row_count;
    labels->input_count = search->partitions[0].variable_count;
    size_t count = labels->input_count + search->partitions[1].variable_count;
    LG_TRY(LG_NEW(labels->classes, count * labels->capacity, error));
    LG_TRY(LG_NEW(labels->variables, count, error));
    for (size_t i = 0; i < search->partition_count; i++) {
        const lg_byte_selection *bytes = &search->partitions[i].params.bytes;
        for (size_t k = 0; k < search->partitions[i].variable_count; k++)
            labels->variables[labels->variable_count++].index = bytes->count ? bytes->index[k] : k;
    }
    LG_TRY(read_points(search, search->table, error));
    labels->row_count = search->table->row_count;
    bool has_words = search->partitions[0].kind == LG_BY_TARGET &&
                     labels->variables[labels->input_count - 1].index == labels->input_count - 1;
    LG_TRY(lg_list_pair_tests(labels, has_words, error));
    return lg_point_table_centre(search->table, search->context, labels->classes,
                                 labels->variable_count, error);
}

static int compare_candidates(const void *a, const void *b) {
    const lg_pair_candidate *left = a, *right = b;
    const double keys[2][4] = {
        {left->log_p, (double)left->first, (double)left->second, (double)left->test},
        {right->log_p, (double)right->first, (double)right->second, (double)right->test}};
    int order = 0;
    for (size_t i = 0; i < 4 && !order; i++)
        order = lg_compare_doubles(&keys[0][i], &keys[1][i]);
    return order;
}

/* Replaces each leak's points with their columns. The most significant leaks get the pair of
 * samples that leaks most, and the others the middle of each point. */
static lg_status resolve_columns(pair_search *search, lg_pair_candidate *leaks, size_t count,
                                 lg_error *error) {
    const lg_span *spans = search->table->spans;
    size_t sample_count = search->source->shape.samples, refined = 0, pair_count = 0,
           column_count = 0;
    size_t max_columns = lg_context_get_memory_limit(search->context) / 5 / search->row_count;
    LG_OWNED size_t *indices = NULL; /* of each column in the sample table, from 1 */
    LG_OWNED size_t *columns = NULL;
    LG_OWNED lg_pair_candidate *pairs = NULL;
    LG_TRY(LG_NEW(indices, sample_count, error));
    LG_TRY(LG_NEW(columns, sample_count, error));
    LG_TRY(LG_NEW(pairs, MAX_REFINED_PAIRS, error));
    for (; refined < count && search->table->point_count < sample_count; refined++) {
        lg_span x = spans[leaks[refined].first], y = spans[leaks[refined].second];
        if (pair_count + x.count * y.count > MAX_REFINED_PAIRS || column_count >= max_columns)
            break;
        for (size_t i = 0; i < x.count * y.count; i++) {
            lg_pair_candidate *pair = &pairs[pair_count++];
            *pair = (lg_pair_candidate){0, 0, x.first + i / y.count, y.first + i % y.count,
                                        leaks[refined].test};
            column_count += !indices[pair->first] + !indices[pair->second];
            indices[pair->first] = indices[pair->second] = 1;
        }
    }
    if (pair_count) {
        for (size_t column = 0, index = 0; column < sample_count; column++)
            if (indices[column])
                columns[indices[column] = index++] = column;
        for (size_t i = 0; i < pair_count; i++) {
            pairs[i].first = indices[pairs[i].first];
            pairs[i].second = indices[pairs[i].second];
        }
        LG_TRY(lg_point_table_create_listed((lg_index_list){columns, column_count},
                                            &search->sample_table, error));
        LG_TRY(read_points(search, search->sample_table, error));
        LG_TRY(lg_point_table_centre(search->sample_table, search->context, search->labels->classes,
                                     search->labels->variable_count, error));
        LG_TRY(lg_verify_pairs(search->context, search->sample_table, search->labels, pairs,
                               pair_count, error));
    }
    for (size_t i = 0, offset = 0; i < count; i++) {
        lg_span x = spans[leaks[i].first], y = spans[leaks[i].second];
        if (i < refined)
            qsort(pairs + offset, x.count * y.count, sizeof *pairs, compare_candidates);
        leaks[i].first = i < refined ? columns[pairs[offset].first] : x.first + x.count / 2;
        leaks[i].second = i < refined ? columns[pairs[offset].second] : y.first + y.count / 2;
        offset += x.count * y.count;
    }
    return LG_OK;
}

static lg_status list_leaks(const pair_search *search, lg_pair_candidate *leaks, size_t count,
                            lg_pair_search_result *result, lg_error *error) {
    const lg_source_shape *shape = &search->source->shape;
    LG_TRY(LG_NEW(result->leaks, result->leak_count = count, error));
    for (size_t i = 0; i < count; i++) {
        lg_pair_model model = search->labels->tests[leaks[i].test].model;
        const lg_pair_variable *variable = &search->labels->variables[model.variable];
        model.variable =
            model.kind == LG_PAIR_INTERMEDIATE ? variable->intermediate_index : variable->index;
        leaks[i].first = lg_get_sample_position(shape, leaks[i].first);
        leaks[i].second = lg_get_sample_position(shape, leaks[i].second);
        result->leaks[i] = (lg_pair_leak){leaks[i].first, leaks[i].second, model, leaks[i].z,
                                          leaks[i].log_p / M_LN10};
        leaks[i].log_p = 0;
    }
    qsort(leaks, count, sizeof *leaks, compare_candidates);
    for (size_t i = 0; i < count; i++)
        if (!i || leaks[i].first != leaks[i - 1].first || leaks[i].second != leaks[i - 1].second) {
            LG_TRY(lg_index_list_append(&result->leaking_pairs, leaks[i].first, error));
            LG_TRY(lg_index_list_append(&result->leaking_pairs, leaks[i].second, error));
        }
    return LG_OK;
}

static lg_status create_map(const pair_search *search, size_t *cell_size,
                            lg_pair_search_result *result, lg_error *error) {
    const lg_point_table *table = search->table;
    for (*cell_size = 1; *cell_size * MAX_MAP_SIDE < table->point_count;)
        *cell_size *= 2;
    if (*cell_size > MAX_CELL_SIZE)
        return LG_OK;
    size_t side = lg_ceil_div(table->point_count, *cell_size);
    LG_TRY(lg_array_allocate(&result->map, (size_t[4]){side, side}, error));
    for (size_t i = 0; i < side * side; i++)
        result->map.values[i] = NAN;
    for (size_t i = 0; i < side; i++)
        LG_TRY(lg_index_list_append(
            &result->map_positions,
            lg_get_sample_position(&search->source->shape, table->spans[i * *cell_size].first),
            error));
    return LG_OK;
}

static void describe_coverage(const pair_search *search, lg_pair_search_result *result) {
    const lg_pair_labels *labels = search->labels;
    const lg_source_shape *shape = &search->source->shape;
    double products = (double)labels->variable_count + 2;
    result->trace_count = labels->row_count;
    bool has_varying_pair = lg_point_table_count_varying(search->table) >= 2;
    result->test_count = has_varying_pair ? result->pair_count * labels->test_count : 0;
    memcpy(result->model_counts, labels->kind_counts, sizeof result->model_counts);
    if (search->max_distance + 1 < result->point_count)
        result->max_distance =
            (size_t)((double)search->max_distance * result->samples_per_point) * shape->sample_step;
    result->cost = products * (double)result->pair_count * (double)labels->row_count;
    result->full_cost = products * count_pairs(shape->samples, SIZE_MAX) * (double)shape->traces;
    for (size_t i = 0; i < labels->test_count; i++)
        if (labels->tests[i].model.kind != LG_PAIR_CLASSES)
            result->z_threshold = fmin(result->z_threshold, labels->tests[i].min_z);
    result->detectable_correlation =
        (result->z_threshold + POWER_Z) / sqrt((double)labels->row_count);
}

static lg_status find_leaks(pair_search *search, lg_pair_search_result *result, lg_error *error) {
    lg_pair_labels *labels = search->labels;
    size_t capacity = labels->variable_count * LG_PAIR_MODEL_KINDS * LG_CANDIDATES_PER_LIST;
    size_t cell_size = 1, count = 0, leak_count = 0;
    LG_OWNED lg_pair_candidate *candidates = NULL;
    LG_TRY(LG_NEW(candidates, capacity, error));
    LG_TRY(create_map(search, &cell_size, result, error));
    LG_TRY(lg_screen_pairs(search->context, search->table, labels, search->max_distance, candidates,
                           &result->map, cell_size, error));
    for (size_t i = 0; i < capacity; i++)
        if (candidates[i].second)
            candidates[count++] = candidates[i];
    LG_TRY(lg_verify_pairs(search->context, search->table, labels, candidates, count, error));
    for (size_t i = 0; i < count; i++)
        if (candidates[i].log_p <= labels->tests[candidates[i].test].log_level)
            candidates[leak_count++] = candidates[i];
    qsort(candidates, leak_count, sizeof *candidates, compare_candidates);
    LG_TRY(resolve_columns(search, candidates, leak_count, error));
    return list_leaks(search, candidates, leak_count, result, error);
}

lg_status lg_search_pairs(lg_context *context, lg_batch_source *source,
                          const lg_pair_search_params *params, lg_pair_search_result **result,
                          lg_error *error) {
    if (!(params->alpha > 0 && params->alpha < 1 && !(params->max_cost <= 0)))
        return lg_fail(error, LG_BAD_USAGE,
                       "the pair search needs an alpha between 0 and 1, and a positive max_cost");
    __attribute__((cleanup(clear_search))) pair_search search = {context, source, params};
    LG_SCOPED(lg_pair_search_result) created = NULL;
    LG_TRY(lg_source_count_traces(source, error));
    search.max_cost =
        isnan(params->max_cost) ? lg_get_default_pair_cost(&source->shape) : params->max_cost;
    LG_TRY(create_partitions(&search, error));
    LG_TRY(LG_NEW(created, 1, error));
    created->class_target = params->classes.target;
    created->intermediate_target = params->intermediates.target;
    created->available_trace_count = source->shape.traces;
    created->sample_count = source->shape.samples;
    created->z_threshold = created->detectable_correlation = NAN;
    if (source->shape.samples >= 2 && source->shape.traces >= MIN_ROWS) {
        LG_TRY(read_pilot(&search, error));
        LG_TRY(plan_reduction(&search, created, error));
        LG_TRY(read_labelled_points(&search, error));
        created->pair_count = (uint64_t)count_pairs(created->point_count, search.max_distance);
        lg_set_pair_levels(search.labels, params->alpha, (double)created->pair_count);
        describe_coverage(&search, created);
    }
    if (created->test_count)
        LG_TRY(find_leaks(&search, created, error));
    *result = LG_TAKE(created);
    return LG_OK;
}
