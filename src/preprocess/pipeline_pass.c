/* Each worker takes a block of rows through all stages while the block is in its cache. */
#include "preprocess/pipeline_pass.h"

#include <fcntl.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "util/descriptor.h"

enum { MAX_BLOCK_VALUES = 1 << 21, MAX_OUTPUT_BYTES = 32 << 20 };

typedef struct {
    lg_pipeline *pipeline;
    lg_span stages;
    lg_matrix input;
    size_t first_row;
    const uint32_t *subset_segments; /* with `subset_features`, for rows of a subset */
    float *subset_features;
    char *output; /* NULL: only the features are needed */
    size_t block_rows, intermediate_bytes;
    char *intermediates; /* [worker][2][intermediate_bytes] */
} transform_args;

size_t lg_find_segment(lg_segment_bounds segments, size_t row) {
    size_t low = 0, high = segments.count ? segments.count - 1 : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (segments.ends[middle] > row)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static size_t get_row_bytes(const lg_source_shape *shape) {
    return shape->samples * lg_get_type_size(shape->type);
}

/* The end of the last of the first `stage_count` stages that changes samples. */
static size_t count_transforming_stages(const lg_pipeline *pipeline, size_t stage_count) {
    while (stage_count && pipeline->stages[stage_count - 1].spec.ops->is_row_rejected)
        stage_count--;
    return stage_count;
}

static void transform_block(void *shared, size_t index, size_t worker) {
    const transform_args *args = shared;
    const lg_pipeline *pipeline = args->pipeline;
    lg_span rows = lg_get_chunk_span(args->input.rows, args->block_rows, index);
    uint32_t segments[LG_BLOCK_ROWS];
    for (size_t i = 0; i < rows.count; i++)
        segments[i] =
            args->subset_segments
                ? args->subset_segments[rows.first + i]
                : (uint32_t)lg_find_segment(pipeline->segments, args->first_row + rows.first + i);
    lg_row_block block = {lg_matrix_slice_rows(args->input, rows), .segments = segments};
    size_t end = args->stages.first + args->stages.count, buffer = 0;
    size_t last_writer = count_transforming_stages(pipeline, end);
    for (size_t i = args->stages.first; i < end; i++) {
        const lg_stage *stage = &pipeline->stages[i];
        const lg_stage_ops *ops = stage->spec.ops;
        float *features = args->subset_segments ? args->subset_features : pipeline->features[i];
        block.feature_stride = lg_stage_count_features(ops);
        block.features =
            features ? features + (args->first_row + rows.first) * block.feature_stride : NULL;
        block.has_features = !args->subset_segments && i < pipeline->measured_stage_count;
        if (ops->is_row_rejected && block.has_features)
            continue;
        block.scratch = (char *)pipeline->scratch[i] + worker * stage->scratch_bytes;
        block.output = args->output && i + 1 == last_writer
                           ? args->output + rows.first * get_row_bytes(&stage->output)
                           : args->intermediates + (2 * worker + buffer) * args->intermediate_bytes;
        ops->transform_rows(stage, &block);
        if (ops->is_row_rejected)
            continue;
        block.input =
            lg_matrix_of(block.output, stage->output.type, rows.count, stage->output.samples);
        buffer = !buffer;
    }
}

/* The thread count may have changed since the last pass. */
static lg_status prepare_scratch(lg_pipeline *pipeline, lg_span stages, lg_error *error) {
    size_t worker_count = lg_context_get_thread_count(pipeline->context);
    for (size_t i = 0; i < pipeline->stage_count && worker_count != pipeline->worker_count; i++)
        lg_release(LG_TAKE(pipeline->scratch[i]));
    pipeline->worker_count = worker_count;
    for (size_t i = stages.first; i < stages.first + stages.count; i++) {
        const lg_stage *stage = &pipeline->stages[i];
        if (pipeline->scratch[i])
            continue;
        if (!(pipeline->scratch[i] = lg_alloc(worker_count, stage->scratch_bytes, error)))
            return LG_NO_MEMORY;
        for (size_t worker = 0; stage->spec.ops->init_scratch && worker < worker_count; worker++)
            stage->spec.ops->init_scratch(stage, (char *)pipeline->scratch[i] +
                                                     worker * stage->scratch_bytes);
    }
    return LG_OK;
}

static lg_status transform_rows(transform_args args, lg_buffer *intermediates, lg_error *error) {
    lg_pipeline *pipeline = args.pipeline;
    LG_TRY(prepare_scratch(pipeline, args.stages, error));
    args.block_rows = lg_max(1, lg_min(LG_BLOCK_ROWS, MAX_BLOCK_VALUES / args.input.columns));
    for (size_t i = args.stages.first; i < args.stages.first + args.stages.count; i++)
        args.intermediate_bytes =
            lg_max(args.intermediate_bytes,
                   lg_round_up(args.block_rows * get_row_bytes(&pipeline->stages[i].output), 64));
    LG_TRY(lg_buffer_reserve(intermediates, 2 * pipeline->worker_count * args.intermediate_bytes,
                             error));
    args.intermediates = intermediates->bytes;
    return lg_run_tasks(pipeline->context, lg_ceil_div(args.input.rows, args.block_rows),
                        transform_block, &args, error);
}

lg_status lg_pipeline_transform_subset(lg_pipeline *pipeline, size_t index, lg_trace_subset subset,
                                       void *output, float *features, lg_error *error) {
    lg_buffer intermediates = {0};
    transform_args args = {pipeline, {index, 1}, subset.traces, 0, subset.segments};
    args.subset_features = features;
    args.output = output;
    lg_status status = transform_rows(args, &intermediates, error);
    lg_release(intermediates.bytes);
    return status;
}

typedef struct {
    lg_pipeline *pipeline;
    size_t stage_count;
    lg_span columns; /* of the output */
    lg_row_filter filter;
    lg_buffer output, intermediates;
    lg_stage *observer;
    char *all_rows; /* where a pass without callback writes its output; may be NULL */
} pass_state;

static void clear_pass_state(pass_state *pass) {
    lg_row_filter_clear(&pass->filter);
    lg_release(pass->output.bytes);
    lg_release(pass->intermediates.bytes);
}

static lg_status transform_batch(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    pass_state *pass = user;
    lg_pipeline *pipeline = pass->pipeline;
    if (!pass->columns.count || !pass->stage_count)
        return lg_row_filter_add_batch(&pass->filter, batch, first_row, error);
    const lg_source_shape *shape = &pipeline->stages[pass->stage_count - 1].output;
    size_t row_bytes = get_row_bytes(shape);
    size_t max_bytes =
        lg_min(MAX_OUTPUT_BYTES, lg_context_get_memory_limit(pipeline->context) / 12);
    size_t step = lg_max(1, max_bytes / row_bytes);
    for (size_t i = 0; i < lg_ceil_div(batch->traces.rows, step); i++) {
        lg_span rows = lg_get_chunk_span(batch->traces.rows, step, i);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        LG_TRY(lg_buffer_reserve(&pass->output, rows.count * row_bytes, error));
        transform_args args = {pipeline,
                               {0, pass->stage_count},
                               part.traces,
                               first_row + rows.first,
                               .output = pass->output.bytes};
        LG_TRY(transform_rows(args, &pass->intermediates, error));
        part.traces = lg_matrix_slice_columns(
            lg_matrix_of(args.output, shape->type, rows.count, shape->samples), pass->columns);
        LG_TRY(lg_row_filter_add_batch(&pass->filter, &part, args.first_row, error));
    }
    return LG_OK;
}

/* Delivers rows of a matrix in memory, together with the input's metadata. */
typedef struct {
    lg_matrix traces;
    lg_batch_callback callback;
    void *user;
} attach_args;

static lg_status attach_traces(void *user, const lg_batch *metadata, size_t first_row,
                               lg_error *error) {
    const attach_args *args = user;
    lg_batch batch = *metadata;
    batch.traces =
        lg_matrix_slice_rows(args->traces, (lg_span){first_row, lg_batch_count_rows(metadata)});
    return args->callback(args->user, &batch, first_row, error);
}

static lg_status run_pass_over_matrix(lg_pipeline *pipeline, lg_matrix traces,
                                      lg_pass_request request, lg_batch_callback callback,
                                      void *user, lg_error *error) {
    attach_args args = {lg_matrix_slice_columns(traces, request.columns), callback, user};
    request.columns = (lg_span){0, 1}; /* gives each batch its row count */
    request.lazy_matrix = NULL;
    for (lg_field field = LG_LABELS; field < LG_KEY; field++)
        if (request.fields >> field & 1 && pipeline->input->shape.width[field])
            request.columns.count = 0;
    return lg_source_run_pass(pipeline->input, request, attach_traces, &args, error);
}

static lg_status run_stages(pass_state *pass, lg_pass_request request, lg_error *error) {
    lg_pipeline *pipeline = pass->pipeline;
    pass->stage_count = count_transforming_stages(pipeline, pass->stage_count);
    pass->columns = request.columns;
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    request.lazy_matrix = NULL;
    if (pass->stage_count && request.columns.count)
        request.columns = (lg_span){0, pipeline->input->shape.samples};
    return lg_source_run_pass(pipeline->input, request, transform_batch, pass, error);
}

static lg_status run_output_pass(lg_batch_source *source, lg_pass_request request,
                                 lg_batch_callback callback, void *user, lg_error *error) {
    lg_pipeline *pipeline = (lg_pipeline *)source;
    __attribute__((cleanup(clear_pass_state)))
    pass_state pass = {pipeline, pipeline->stage_count,
                       .filter = {&pipeline->rejected_rows, callback, user, request.rows.first}};
    request.rows = lg_row_mask_map_span(&pipeline->rejected_rows, request.rows);
    if (pipeline->cached_output && request.columns.count) {
        if (request.lazy_matrix)
            *request.lazy_matrix = NULL;
        lg_matrix traces = lg_matrix_of(pipeline->cached_output, source->shape.type,
                                        pipeline->input->shape.traces, source->shape.samples);
        return run_pass_over_matrix(pipeline, traces, request, lg_row_filter_add_batch,
                                    &pass.filter, error);
    }
    lg_status status = run_stages(&pass, request, error);
    lg_pipeline_update_shapes(pipeline);
    return status;
}

static lg_status run_feature_pass(lg_batch_source *source, lg_pass_request request,
                                  lg_batch_callback callback, void *user, lg_error *error) {
    lg_pipeline *pipeline = (lg_pipeline *)((char *)source - offsetof(lg_pipeline, feature_source));
    if (!request.columns.count)
        return lg_source_run_pass(pipeline->input, request, callback, user, error);
    size_t row_count = source->shape.traces, column_count = pipeline->feature_count;
    LG_OWNED float *values = NULL;
    LG_TRY(LG_NEW(values, row_count * column_count, error));
    for (size_t i = 0; i < pipeline->stage_count; i++) {
        const lg_stage *stage = &pipeline->stages[i];
        size_t count = lg_stage_count_features(stage->spec.ops);
        if (count)
            lg_matrix_copy(lg_matrix_of(pipeline->features[i], LG_F32, row_count, count),
                           values + stage->first_feature, column_count);
    }
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    return run_pass_over_matrix(pipeline, lg_matrix_of(values, LG_F32, row_count, column_count),
                                request, callback, user, error);
}

static lg_status count_output_traces(lg_batch_source *source, lg_error *error) {
    lg_pipeline *pipeline = (lg_pipeline *)source;
    LG_TRY(lg_source_count_traces(pipeline->input, error));
    lg_pipeline_update_shapes(pipeline);
    return LG_OK;
}

static lg_status count_feature_rows(lg_batch_source *source, lg_error *error) {
    return count_output_traces(
        (lg_batch_source *)((char *)source - offsetof(lg_pipeline, feature_source)), error);
}

void lg_pipeline_init_sources(lg_pipeline *pipeline) {
    pipeline->output =
        (lg_batch_source){.count_traces = count_output_traces, .run_pass = run_output_pass};
    pipeline->feature_source =
        (lg_batch_source){.count_traces = count_feature_rows, .run_pass = run_feature_pass};
}

static lg_status observe_batch(void *user, const lg_batch *batch, size_t first_index,
                               lg_error *error) {
    (void)error;
    const pass_state *pass = user;
    const lg_pipeline *pipeline = pass->pipeline;
    const lg_row_mask *rejected = &pipeline->rejected_rows;
    for (lg_span rows = {0, 0}; rows.first < batch->traces.rows; rows.first += rows.count) {
        size_t row = lg_row_mask_find_row(rejected, first_index + rows.first);
        size_t segment = lg_find_segment(pipeline->segments, row);
        size_t end = segment + 1 < pipeline->segments.count ? pipeline->segments.ends[segment]
                                                            : pipeline->input->shape.traces;
        rows.count = lg_min(batch->traces.rows - rows.first,
                            lg_row_mask_count_kept(rejected, (lg_span){row, end - row}));
        pass->observer->spec.ops->observe_rows(pass->observer,
                                               lg_matrix_slice_rows(batch->traces, rows), segment);
    }
    return LG_OK;
}

lg_status lg_pipeline_observe_rows(lg_pipeline *pipeline, lg_stage *stage, lg_error *error) {
    LG_TRY(lg_source_count_traces(pipeline->input, error));
    LG_TRY(lg_pipeline_measure_features(pipeline, false, error));
    __attribute__((cleanup(clear_pass_state))) pass_state pass = {
        pipeline, pipeline->stage_count, .filter = {&pipeline->rejected_rows, observe_batch, &pass},
        .observer = stage};
    lg_pass_request request = {"preprocessing", {0, LG_UNKNOWN}, {0, stage->input.samples}};
    return run_stages(&pass, request, error);
}

static lg_status measure_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    pass_state *pass = user;
    lg_pipeline *pipeline = pass->pipeline;
    transform_args args = {pipeline, {0, pass->stage_count}, batch->traces, first_row};
    if (pass->all_rows)
        args.output = pass->all_rows + first_row * get_row_bytes(&pipeline->output.shape);
    return transform_rows(args, &pass->intermediates, error);
}

lg_status lg_pipeline_transform_all_rows(lg_pipeline *pipeline, void *output, lg_error *error) {
    __attribute__((cleanup(clear_pass_state)))
    pass_state pass = {pipeline, pipeline->stage_count, .all_rows = output};
    lg_pass_request request = {
        "preprocessing", {0, LG_UNKNOWN}, {0, pipeline->input->shape.samples}};
    return lg_source_run_pass(pipeline->input, request, measure_batch, &pass, error);
}

static lg_status apply_features(lg_pipeline *pipeline, size_t index, lg_error *error) {
    lg_stage *stage = &pipeline->stages[index];
    size_t count = lg_stage_count_features(stage->spec.ops);
    for (size_t i = 0; i < count; i++)
        stage->feature_ranges[i][0] = INFINITY, stage->feature_ranges[i][1] = -INFINITY;
    for (size_t row = 0; count && row < pipeline->input->shape.traces; row++) {
        const float *features = pipeline->features[index] + row * count;
        if (stage->spec.ops->is_row_rejected && stage->spec.ops->is_row_rejected(stage, features))
            LG_TRY(lg_row_mask_exclude(&pipeline->rejected_rows, (lg_span){row, 1}, error));
        for (size_t i = 0; i < count && !lg_row_mask_is_excluded(&pipeline->rejected_rows, row);
             i++) {
            stage->feature_ranges[i][0] = fminf(stage->feature_ranges[i][0], features[i]);
            stage->feature_ranges[i][1] = fmaxf(stage->feature_ranges[i][1], features[i]);
        }
    }
    return LG_OK;
}

void lg_pipeline_release_cache(lg_pipeline *pipeline) {
    if (pipeline->cached_output)
        munmap(LG_TAKE(pipeline->cached_output), pipeline->cached_bytes);
}

/* Past a third of the memory limit, the cache is a nameless temporary file. If there is no space
 * for that either, each pass repeats the stages. */
static void allocate_cache(lg_pipeline *pipeline, size_t byte_count) {
    const char *directory = getenv("TMPDIR");
    bool is_file = byte_count > lg_context_get_memory_limit(pipeline->context) / 3;
    LG_DESCRIPTOR descriptor = is_file ? open(directory && *directory ? directory : "/tmp",
                                              O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                                       : -1;
    if (is_file && (descriptor < 0 || fallocate(descriptor, 0, 0, (off_t)byte_count) != 0))
        return;
    void *memory = mmap(NULL, byte_count, PROT_READ | PROT_WRITE,
                        is_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, descriptor, 0);
    pipeline->cached_output = memory == MAP_FAILED ? NULL : memory;
    pipeline->cached_bytes = byte_count;
}

lg_status lg_pipeline_measure_features(lg_pipeline *pipeline, bool is_final, lg_error *error) {
    __attribute__((cleanup(clear_pass_state))) pass_state pass = {pipeline};
    bool is_costly = false;
    for (size_t i = 0; i < pipeline->stage_count; i++) {
        const lg_stage_ops *ops = pipeline->stages[i].spec.ops;
        is_costly |= ops->is_costly && is_final && !pipeline->cached_output;
        if (i >= pipeline->measured_stage_count && lg_stage_count_features(ops))
            pass.stage_count = i + 1;
    }
    if (!pass.stage_count && !is_costly)
        return LG_OK;
    LG_TRY(count_output_traces(&pipeline->output, error));
    size_t row_count = pipeline->input->shape.traces;
    size_t row_bytes = get_row_bytes(&pipeline->output.shape);
    if (is_costly)
        allocate_cache(pipeline, row_count * row_bytes);
    pass.all_rows = pipeline->cached_output;
    if (pipeline->cached_output)
        pass.stage_count = pipeline->stage_count;
    for (size_t i = pipeline->measured_stage_count; i < pass.stage_count; i++) {
        size_t count = lg_stage_count_features(pipeline->stages[i].spec.ops);
        if (count && !pipeline->features[i])
            LG_TRY(LG_NEW(pipeline->features[i], row_count * count, error));
    }
    lg_pass_request request = {
        "preprocessing", {0, LG_UNKNOWN}, {0, pipeline->input->shape.samples}};
    if (pass.stage_count)
        LG_TRY(lg_source_run_pass(pipeline->input, request, measure_batch, &pass, error));
    while (pipeline->measured_stage_count < pass.stage_count)
        LG_TRY(apply_features(pipeline, pipeline->measured_stage_count++, error));
    lg_pipeline_update_shapes(pipeline);
    return LG_OK;
}
