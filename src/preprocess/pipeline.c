/* Building, fitting and serializing a pipeline. */
#include <stdio.h>
#include <string.h>

#include "preprocess/pipeline_pass.h"

enum {
    SUBSET_RUNS = 16,
    MAX_SUBSET_ROWS = 256,
    MIN_SUBSET_ROWS = 16,
    MAX_SUBSET_VALUES = 1 << 22,
    STAGE_NAME_BYTES = 24,
};

void lg_pipeline_update_shapes(lg_pipeline *pipeline) {
    lg_source_shape shape = pipeline->input->shape;
    lg_source_shape *features = &pipeline->feature_source.shape;
    *features = shape;
    features->samples = features->width[LG_TRACES] = pipeline->feature_count;
    features->type = LG_F32;
    features->first_sample = 0;
    features->sample_step = 1;
    features->is_piped = false;
    memset(features->gaps, 0, sizeof features->gaps);
    if (pipeline->stage_count) {
        const lg_source_shape *last = &pipeline->stages[pipeline->stage_count - 1].output;
        shape.samples = shape.width[LG_TRACES] = last->samples;
        shape.type = last->type;
        shape.first_sample = last->first_sample;
        shape.sample_step = last->sample_step;
        shape.is_in_memory = false;
    }
    shape.traces = lg_row_mask_count_kept(&pipeline->rejected_rows, (lg_span){0, shape.traces});
    pipeline->output.shape = shape;
}

lg_status lg_pipeline_create(lg_context *context, lg_batch_source *input,
                             lg_segment_bounds segments, lg_pipeline **pipeline, lg_error *error) {
    LG_TRY(LG_NEW(*pipeline, 1, error));
    (*pipeline)->input = input;
    (*pipeline)->context = context;
    (*pipeline)->segments = segments;
    lg_pipeline_init_sources(*pipeline);
    lg_pipeline_update_shapes(*pipeline);
    return LG_OK;
}

static void clear_subset(lg_trace_subset *subset) {
    lg_release((void *)subset->traces.data);
    lg_release(subset->segments);
    *subset = (lg_trace_subset){0};
}

void lg_pipeline_remove_last_stage(lg_pipeline *pipeline) {
    size_t index = --pipeline->stage_count;
    pipeline->feature_count = pipeline->stages[index].first_feature;
    if (!pipeline->stages[index].spec.ops->is_row_rejected)
        lg_pipeline_release_cache(pipeline);
    pipeline->measured_stage_count = lg_min(pipeline->measured_stage_count, index);
    lg_release(LG_TAKE(pipeline->stages[index].table));
    lg_release(LG_TAKE(pipeline->scratch[index]));
    lg_release(LG_TAKE(pipeline->features[index]));
    clear_subset(&pipeline->subsets[index + 1]);
    lg_pipeline_update_shapes(pipeline);
}

void lg_pipeline_destroy(lg_pipeline *pipeline) {
    if (!pipeline)
        return;
    while (pipeline->stage_count)
        lg_pipeline_remove_last_stage(pipeline);
    clear_subset(pipeline->subsets);
    lg_row_mask_clear(&pipeline->rejected_rows);
    lg_pipeline_release_cache(pipeline);
    lg_release(pipeline);
}

bool lg_pipeline_has_stage(const lg_pipeline *pipeline, const lg_stage_ops *ops) {
    for (size_t i = 0; i < pipeline->stage_count; i++)
        if (pipeline->stages[i].spec.ops == ops)
            return true;
    return false;
}

const lg_stage *lg_pipeline_find_feature(const lg_pipeline *pipeline, size_t column) {
    for (size_t i = pipeline->stage_count; i-- && column < pipeline->feature_count;)
        if (column >= pipeline->stages[i].first_feature)
            return &pipeline->stages[i];
    return NULL;
}

static lg_status allocate_subset(lg_trace_subset *subset, const lg_source_shape *shape,
                                 size_t row_capacity, lg_error *error) {
    LG_TRY(LG_NEW(subset->segments, row_capacity, error));
    void *values = lg_alloc(row_capacity, shape->samples * lg_get_type_size(shape->type), error);
    subset->traces = lg_matrix_of(values, shape->type, 0, shape->samples);
    return values ? LG_OK : LG_NO_MEMORY;
}

static lg_status copy_to_subset(void *user, const lg_batch *batch, size_t first_row,
                                lg_error *error) {
    (void)error;
    lg_pipeline *pipeline = user;
    lg_matrix *traces = &pipeline->subsets->traces;
    lg_matrix_copy(batch->traces, (void *)lg_matrix_get_address(*traces, traces->rows, 0),
                   traces->columns);
    for (size_t row = 0; row < batch->traces.rows; row++)
        pipeline->subsets->segments[traces->rows++] =
            (uint32_t)lg_find_segment(pipeline->segments, first_row + row);
    return LG_OK;
}

static lg_status read_subset(lg_pipeline *pipeline, lg_error *error) {
    lg_batch_source *input = pipeline->input;
    LG_TRY(lg_source_count_traces(input, error));
    size_t trace_count = input->shape.traces;
    size_t row_count = lg_min(MAX_SUBSET_ROWS, MAX_SUBSET_VALUES / input->shape.samples);
    row_count = lg_min(trace_count, lg_max(MIN_SUBSET_ROWS, row_count));
    if (row_count == 0)
        return lg_fail(error, LG_BAD_INPUT, "there are no traces to fit the preprocessing to");
    size_t run_count = row_count == trace_count ? 1 : SUBSET_RUNS;
    LG_TRY(allocate_subset(pipeline->subsets, &input->shape, row_count, error));
    for (size_t run = 0; run < run_count; run++) {
        lg_pass_request request = {"preprocessing",
                                   {run * trace_count / run_count, row_count / run_count},
                                   {0, input->shape.samples}};
        LG_TRY(lg_source_run_pass(input, request, copy_to_subset, pipeline, error));
    }
    return LG_OK;
}

static lg_status transform_subset(lg_pipeline *pipeline, size_t index, lg_error *error) {
    const lg_stage *stage = &pipeline->stages[index];
    lg_trace_subset input = pipeline->subsets[index], *output = &pipeline->subsets[index + 1];
    size_t feature_count = lg_stage_count_features(stage->spec.ops);
    LG_OWNED float *features = NULL;
    LG_TRY(LG_NEW(features, input.traces.rows * feature_count, error));
    LG_TRY(allocate_subset(output, &stage->output, input.traces.rows, error));
    LG_TRY(lg_pipeline_transform_subset(pipeline, index, input, (void *)output->traces.data,
                                        features, error));
    bool (*is_rejected)(const lg_stage *, const float *) = stage->spec.ops->is_row_rejected;
    for (size_t row = 0; row < input.traces.rows; row++) {
        if (is_rejected && is_rejected(stage, features + row * feature_count))
            continue;
        if (is_rejected)
            lg_matrix_copy(lg_get_row(input.traces, row),
                           (void *)lg_matrix_get_address(output->traces, output->traces.rows, 0),
                           0);
        output->segments[output->traces.rows++] = input.segments[row];
    }
    if (output->traces.rows == 0)
        return lg_fail(error, LG_BAD_INPUT, "--preprocess %s rejects every trace",
                       lg_stage_format_spec(&stage->spec).text);
    return LG_OK;
}

lg_status lg_pipeline_get_subset(lg_pipeline *pipeline, size_t stage_count, lg_trace_subset *subset,
                                 lg_error *error) {
    for (size_t i = 0; i <= stage_count; i++) {
        lg_status status = pipeline->subsets[i].segments ? LG_OK
                           : i == 0                      ? read_subset(pipeline, error)
                                                         : transform_subset(pipeline, i - 1, error);
        if (status != LG_OK) {
            clear_subset(&pipeline->subsets[i]);
            return status;
        }
    }
    *subset = pipeline->subsets[stage_count];
    return LG_OK;
}

/* Fills the table from `archive` if that is set, and otherwise fits it. */
static lg_status fill_table(lg_pipeline *pipeline, lg_stage *stage, lg_archive *archive,
                            lg_error *error) {
    const lg_stage_ops *ops = stage->spec.ops;
    if (ops->observe_rows)
        return lg_pipeline_observe_rows(pipeline, stage, error);
    if (archive)
        return lg_archive_transfer_bytes(archive, stage->table, stage->table_bytes, error);
    if (!ops->fit_parameters)
        return LG_OK;
    lg_trace_subset subset;
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
    return ops->fit_parameters(stage, subset.traces, error);
}

static lg_status append_stage(lg_pipeline *pipeline, lg_stage_spec spec, lg_archive *archive,
                              lg_error *error) {
    if (pipeline->stage_count == LG_MAX_STAGES)
        return lg_fail(error, LG_BAD_USAGE, "--preprocess takes at most %d stages", LG_MAX_STAGES);
    if (pipeline->output.shape.samples == 0)
        return lg_fail(error, LG_BAD_USAGE, "preprocessing needs traces");
    lg_stage stage = {spec,
                      pipeline->context,
                      pipeline->output.shape,
                      pipeline->output.shape,
                      lg_max(1, pipeline->segments.count),
                      pipeline->keeps_doubles,
                      .first_feature = pipeline->feature_count};
    if (spec.ops->choose_arguments && !spec.argument_count && !archive) {
        lg_trace_subset subset;
        LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
        LG_TRY(spec.ops->choose_arguments(&stage, subset.traces, error));
    }
    LG_TRY(spec.ops->configure(&stage, error));
    stage.scratch_bytes = lg_round_up(stage.scratch_bytes, 64);
    LG_OWNED char *table = NULL;
    LG_TRY(LG_NEW(table, stage.table_bytes, error));
    stage.table = table;
    LG_TRY(fill_table(pipeline, &stage, archive, error));
    stage.table = LG_TAKE(table);
    pipeline->stages[pipeline->stage_count++] = stage;
    pipeline->feature_count += lg_stage_count_features(spec.ops);
    lg_pipeline_update_shapes(pipeline);
    return LG_OK;
}

lg_status lg_pipeline_append_stage(lg_pipeline *pipeline, lg_stage_spec spec, lg_error *error) {
    return append_stage(pipeline, spec, NULL, error);
}

static lg_status transfer_spec(lg_stage_spec *spec, lg_archive *archive, lg_error *error) {
    char name[STAGE_NAME_BYTES] = "";
    uint64_t argument_count = spec->argument_count;
    snprintf(name, sizeof name, "%s", spec->ops ? spec->ops->name : "");
    LG_TRY(lg_archive_transfer_bytes(archive, name, sizeof name - 1, error));
    LG_TRY(lg_archive_transfer_count(archive, &argument_count, LG_MAX_STAGE_ARGUMENTS, error));
    LG_TRY(lg_archive_transfer_bytes(archive, spec->arguments, argument_count * sizeof(double),
                                     error));
    spec->argument_count = argument_count;
    for (size_t i = 0; (spec->ops = lg_get_stage_ops(i)); i++)
        if (strcmp(spec->ops->name, name) == 0 && argument_count >= spec->ops->min_arguments)
            return LG_OK;
    return lg_fail(error, LG_BAD_INPUT, "the state holds the unknown preprocessing stage \"%s\"",
                   name);
}

lg_status lg_pipeline_transfer_stages(lg_pipeline *pipeline, lg_archive *archive, lg_error *error) {
    uint64_t stage_count = pipeline->stage_count, sample_count = pipeline->input->shape.samples;
    LG_TRY(lg_archive_transfer_count(archive, &stage_count, LG_MAX_STAGES, error));
    if (stage_count)
        LG_TRY(lg_archive_transfer_count(archive, &sample_count, UINT64_MAX, error));
    if (sample_count != pipeline->input->shape.samples)
        return lg_fail(error, LG_BAD_INPUT,
                       "the saved preprocessing stages take %zu samples, and these traces have %zu",
                       (size_t)sample_count, pipeline->input->shape.samples);
    for (size_t i = 0; i < stage_count; i++) {
        const lg_stage *stage = &pipeline->stages[i];
        lg_stage_spec spec = lg_archive_is_loading(archive) ? (lg_stage_spec){0} : stage->spec;
        LG_TRY(transfer_spec(&spec, archive, error));
        if (lg_archive_is_loading(archive))
            LG_TRY(append_stage(pipeline, spec, archive, error));
        else if (!spec.ops->observe_rows)
            LG_TRY(lg_archive_transfer_bytes(archive, stage->table, stage->table_bytes, error));
    }
    return LG_OK;
}
