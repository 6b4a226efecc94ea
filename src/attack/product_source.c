#include "attack/product_source.h"

#include "analysis/analyzer.h"
#include "util/array.h"

enum { ROWS_PER_TASK = 64, BATCH_BYTES = 32 << 20 };

typedef struct {
    lg_product_source *source;
    lg_span columns; /* pairs */
    lg_batch_callback callback;
    void *user;
    lg_matrix traces;
    double *rows; /* one per worker */
} pass_state;

static void multiply_rows(void *shared, size_t index, size_t worker) {
    const pass_state *state = shared;
    const lg_product_source *source = state->source;
    const lg_sample_pair *offsets = source->offsets + state->columns.first;
    lg_span rows = lg_get_chunk_span(state->traces.rows, ROWS_PER_TASK, index);
    double *restrict samples = state->rows + worker * source->columns.count;
    float *restrict out = (float *)source->products.bytes + rows.first * state->columns.count;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(state->traces, (lg_span){row, 1}),
                                     samples, source->columns.count);
        for (size_t i = 0; i < source->columns.count; i++)
            samples[i] -= source->means[i];
        for (size_t i = 0; i < state->columns.count; i++)
            *out++ = (float)(samples[offsets[i].first] * samples[offsets[i].second]);
    }
}

static lg_status forward_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    pass_state *state = user;
    lg_product_source *source = state->source;
    size_t row_bytes = state->columns.count * sizeof(float);
    size_t size = lg_max(ROWS_PER_TASK, BATCH_BYTES / row_bytes);
    LG_TRY(
        lg_buffer_reserve(&source->products, lg_min(size, batch->traces.rows) * row_bytes, error));
    for (size_t chunk = 0; chunk * size < batch->traces.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(batch->traces.rows, size, chunk);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        state->traces = part.traces;
        LG_TRY(lg_run_tasks(source->context, lg_ceil_div(rows.count, ROWS_PER_TASK), multiply_rows,
                            state, error));
        part.traces =
            lg_matrix_of(source->products.bytes, LG_F32, rows.count, state->columns.count);
        LG_TRY(state->callback(state->user, &part, first_row + rows.first, error));
    }
    return LG_OK;
}

static lg_status run_pass(lg_batch_source *base, lg_pass_request request,
                          lg_batch_callback callback, void *user, lg_error *error) {
    lg_product_source *source = (lg_product_source *)base;
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    request.lazy_matrix = NULL;
    if (request.columns.count == 0)
        return lg_source_run_pass(source->inner, request, callback, user, error);
    LG_OWNED double *rows = NULL;
    LG_TRY(
        LG_NEW(rows, lg_context_get_thread_count(source->context) * source->columns.count, error));
    pass_state state = {source, request.columns, callback, user, .rows = rows};
    request.columns = source->columns;
    return lg_source_run_pass(source->inner, request, forward_batch, &state, error);
}

static lg_status count_traces(lg_batch_source *base, lg_error *error) {
    (void)base, (void)error;
    return LG_OK; /* counted on creation */
}

typedef struct {
    lg_context *context;
    lg_sums *sums;
} mean_state;

static lg_status add_to_means(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    (void)first_row;
    const mean_state *state = user;
    size_t size = 1 << 20;
    for (size_t chunk = 0; chunk * size < batch->traces.rows; chunk++)
        LG_TRY(lg_sums_update(
            state->sums, state->context,
            lg_matrix_slice_rows(batch->traces, lg_get_chunk_span(batch->traces.rows, size, chunk)),
            (lg_labels){NULL, 1, 1}, error));
    return LG_OK;
}

static lg_status compute_means(lg_product_source *source, lg_error *error) {
    LG_SCOPED(lg_sums) sums = NULL;
    LG_TRY(lg_sums_create((lg_sums_layout){source->columns.count, 1, 1, 1}, &sums, error));
    LG_TRY(LG_NEW(source->means, source->columns.count, error));
    lg_pass_request request = {"centring the samples", {0, LG_UNKNOWN}, source->columns};
    LG_TRY(lg_source_run_pass(source->inner, request, add_to_means,
                              &(mean_state){source->context, sums}, error));
    if (sums->traces == 0)
        return lg_fail(error, LG_BAD_INPUT, "there are no traces");
    lg_sums_finalize_state(sums, source->context);
    lg_moments total;
    for (size_t i = 0; i < source->columns.count; i++) {
        if (i % LG_PANEL == 0)
            lg_sums_compute_total_moments(sums, i / LG_PANEL, &total);
        source->means[i] = total.mean[i % LG_PANEL];
    }
    return LG_OK;
}

static lg_status find_column(const lg_source_shape *shape, size_t position, size_t *column,
                             lg_error *error) {
    *column = (position - shape->first_sample) / shape->sample_step;
    if (position >= shape->first_sample && *column < shape->samples)
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT, "--pairs: sample %zu is outside the window %zu:%zu",
                   position, shape->first_sample, lg_get_sample_position(shape, shape->samples));
}

lg_status lg_product_source_create(lg_context *context, lg_batch_source *inner,
                                   const lg_sample_pair *pairs, size_t pair_count,
                                   lg_product_source **source, lg_error *error) {
    LG_TRY(lg_source_count_traces(inner, error));
    LG_SCOPED(lg_product_source) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_product_source){{inner->shape, count_traces, run_pass}, inner, context, pairs};
    lg_source_shape *shape = &created->base.shape;
    shape->width[LG_TRACES] = shape->samples = pair_count;
    shape->type = LG_F32;
    shape->first_sample = 0;
    shape->sample_step = 1;
    shape->is_in_memory = false;
    LG_TRY(LG_NEW(created->offsets, pair_count, error));
    size_t first = SIZE_MAX, last = 0;
    for (size_t i = 0; i < pair_count; i++) {
        lg_sample_pair *offset = &created->offsets[i];
        LG_TRY(find_column(&inner->shape, pairs[i].first, &offset->first, error));
        LG_TRY(find_column(&inner->shape, pairs[i].second, &offset->second, error));
        first = lg_min(first, lg_min(offset->first, offset->second));
        last = lg_max(last, lg_max(offset->first, offset->second));
    }
    for (size_t i = 0; i < pair_count; i++) {
        created->offsets[i].first -= first;
        created->offsets[i].second -= first;
    }
    created->columns = (lg_span){first, last - first + 1};
    LG_TRY(compute_means(created, error));
    *source = LG_TAKE(created);
    return LG_OK;
}

void lg_product_source_destroy(lg_product_source *source) {
    if (!source)
        return;
    lg_release(source->offsets);
    lg_release(source->means);
    lg_release(source->products.bytes);
    lg_release(source);
}

lg_status lg_product_source_map_template(const lg_product_source *source, lg_template_info *info,
                                         lg_error *error) {
    LG_TRY(lg_array_allocate(&info->second_samples, info->samples.shape, error));
    for (size_t i = 0; i < lg_array_count_values(&info->samples); i++) {
        lg_sample_pair pair = source->pairs[(size_t)info->samples.values[i]];
        info->samples.values[i] = (double)pair.first;
        info->second_samples.values[i] = (double)pair.second;
    }
    return LG_OK;
}

lg_status lg_product_source_map_result(const lg_product_source *source, lg_attack_result *result,
                                       lg_error *error) {
    const lg_source_shape *shape = &source->inner->shape;
    size_t pair_count = source->base.shape.samples;
    result->traces.sample_count = shape->samples;
    result->traces.first_sample = shape->first_sample;
    result->traces.sample_step = shape->sample_step;
    lg_index_list_clear(&result->traces.constant_samples);
    lg_index_list_clear(&result->traces.non_finite_samples);
    if (result->template_info) {
        result->method_title = "a second-order template";
        return lg_product_source_map_template(source, result->template_info, error);
    }
    if (result->method == LG_CPA) {
        result->method = LG_CPA2;
        result->method_title = "second-order CPA";
    }
    LG_TRY(lg_array_allocate(&result->pairs, (size_t[4]){pair_count, 2}, error));
    for (size_t i = 0; i < pair_count; i++) {
        result->pairs.values[2 * i] = (double)source->pairs[i].first;
        result->pairs.values[2 * i + 1] = (double)source->pairs[i].second;
    }
    for (size_t i = 0; i < result->subkey_count; i++) {
        lg_sample_pair pair = source->pairs[result->subkeys[i].sample];
        result->subkeys[i].sample = pair.first;
        result->subkeys[i].second_sample = pair.second;
    }
    return LG_OK;
}
