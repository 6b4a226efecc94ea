#include "model/poi_reader.h"

#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "util/gather.h"

enum { ROWS_PER_TASK = 64, BATCH_BYTES = 16 << 20 };

typedef struct {
    lg_poi_reader *reader;
    lg_matrix traces, texts;
    size_t first_row; /* within the reader's rows */
} gather_args;

static void gather_samples(const lg_template *model, lg_matrix traces, double *values) {
    const uint32_t *samples = model->samples;
    size_t count = model->sample_count;
    if (samples[count - 1] - samples[0] + 1 == count)
        lg_matrix_convert_to_doubles(traces, values, count);
    else
        for (size_t row = 0; row < traces.rows; row++)
            lg_matrix_gather_row(traces, row, samples, count, samples[0], values + row * count);
}

static void gather_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const gather_args *args = shared;
    lg_poi_reader *reader = args->reader;
    const lg_template *model = reader->model;
    lg_span rows = lg_get_chunk_span(args->traces.rows, ROWS_PER_TASK, index);
    size_t count = model->sample_count, non_finite_count = 0;
    double *values = reader->values + (args->first_row + rows.first) * count;
    gather_samples(model, lg_matrix_slice_rows(args->traces, rows), values);
    for (size_t row = 0; row < rows.count && reader->needs_hashes; row++) {
        uint64_t seed =
            args->texts.data
                ? XXH3_64bits_withSeed(lg_matrix_get_address(args->texts, rows.first + row, 0),
                                       args->texts.columns, 0)
                : 0;
        reader->hashes[args->first_row + rows.first + row] =
            XXH3_64bits_withSeed(values + row * count, count * sizeof *values, seed);
    }
    for (size_t row = 0; row < rows.count; row++)
        for (size_t i = 0; i < count; i++)
            values[row * count + i] = (values[row * count + i] - model->means[i]) * model->scale;
    for (size_t i = 0; i < rows.count * count && !lg_type_is_integer(args->traces.type); i++)
        if (!isfinite(values[i])) {
            values[i] = 0;
            non_finite_count++;
        }
    reader->non_finite_count += non_finite_count;
}

static lg_status read_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    lg_poi_reader *reader = user;
    const lg_hypothesis *hypothesis = &reader->model->hypothesis;
    gather_args args = {reader, batch->traces, .first_row = first_row - reader->rows.first};
    if (hypothesis->field != LG_LABELS)
        args.texts = lg_batch_get_field(batch, hypothesis->field);
    size_t offset = args.first_row * hypothesis->subkeys.count;
    size_t count = batch->traces.rows * hypothesis->subkeys.count;
    lg_inputs inputs;
    LG_TRY(lg_hypothesis_read_inputs(hypothesis, batch, first_row, reader->needs_correct,
                                     &reader->batch_buffer, &inputs, error));
    memcpy(reader->inputs.inputs + offset, inputs.inputs, count * sizeof *inputs.inputs);
    memcpy(reader->inputs.previous + offset, inputs.previous, count);
    if (reader->needs_correct)
        memcpy(reader->inputs.correct + offset, inputs.correct, count);
    lg_key_evidence_add_batch(&reader->evidence, hypothesis, batch,
                              reader->needs_correct ? inputs.correct : NULL);
    return lg_run_tasks(reader->context, lg_ceil_div(batch->traces.rows, ROWS_PER_TASK),
                        gather_rows, &args, error);
}

lg_status lg_poi_reader_read_rows(lg_poi_reader *reader, lg_span rows, lg_error *error) {
    const lg_template *model = reader->model;
    size_t count = model->sample_count;
    LG_TRY(
        lg_buffer_reserve(&reader->value_buffer, rows.count * (count + 1) * sizeof(double), error));
    LG_TRY(lg_inputs_reserve(&model->hypothesis, rows.count, &reader->input_buffer, &reader->inputs,
                             error));
    reader->values = reader->value_buffer.bytes;
    reader->hashes = (uint64_t *)(reader->values + rows.count * count);
    reader->rows = (lg_span){rows.first, 0};
    lg_pass_request request = {
        "applying the template",
        rows,
        {model->samples[0], model->samples[count - 1] - model->samples[0] + 1},
        LG_EVIDENCE_FIELDS | 1U << model->hypothesis.field};
    LG_TRY(lg_source_run_pass(reader->source, request, read_batch, reader, error));
    reader->rows = rows;
    return LG_OK;
}

void lg_poi_reader_clear(lg_poi_reader *reader) {
    lg_release(reader->value_buffer.bytes);
    lg_release(reader->input_buffer.bytes);
    lg_release(reader->batch_buffer.bytes);
}

size_t lg_poi_reader_get_batch_rows(const lg_poi_reader *reader) {
    const lg_template *model = reader->model;
    size_t row_bytes = (model->sample_count + model->hypothesis.subkeys.count) * sizeof(double);
    return lg_max(LG_SCORING_ROWS,
                  lg_min(lg_max(4096, BATCH_BYTES / row_bytes),
                         lg_context_get_memory_limit(reader->context) / 8 / row_bytes));
}
