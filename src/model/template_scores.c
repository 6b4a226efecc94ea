#include "model/template_scores.h"

#include <math.h>

#include "util/array.h"
#include "util/warnings.h"

static void score_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const lg_template_scores *scores = shared;
    const lg_template *model = scores->model;
    const lg_inputs inputs = scores->reader.inputs;
    const size_t subkey_count = scores->base.subkey_count, subkey = index % subkey_count;
    const size_t candidate_count = scores->base.candidate_count;
    const size_t width = lg_pad_count(lg_model_count_classes(model->hyperparams.model));
    const lg_value_table *table = lg_hypothesis_get_table(&model->hypothesis, subkey);
    lg_span rows =
        lg_get_chunk_span(scores->block_rows.count, LG_SCORING_ROWS, index / subkey_count);
    double class_scores[LG_SCORING_ROWS * LG_VALUES];
    size_t first_row = scores->block_rows.first + rows.first;
    lg_template_compute_scores(model, scores->reader.context, subkey,
                               scores->reader.values + first_row * model->sample_count, rows.count,
                               class_scores);
    for (size_t i = 0; i < rows.count; i++) {
        size_t cell = (first_row + i) * subkey_count + subkey;
        const uint8_t *values = table->at[inputs.inputs[cell]];
        const size_t previous = inputs.previous[cell];
        float *restrict out = (float *)scores->block.bytes +
                              ((rows.first + i) * subkey_count + subkey) * candidate_count;
        float row[LG_VALUES];
        for (size_t c = 0; c < width; c++)
            row[c] = (float)class_scores[i * width + c];
        if (width == LG_VALUES)
#pragma GCC unroll 4
            for (size_t candidate = 0; candidate < candidate_count; candidate++)
                out[candidate] = row[values[candidate] ^ previous];
        else
#pragma GCC unroll 4
            for (size_t candidate = 0; candidate < candidate_count; candidate++)
                out[candidate] = row[scores->classes[values[candidate] ^ previous]];
    }
}

static lg_status update_information(lg_template_scores *scores, lg_span rows,
                                    const uint8_t *correct, lg_error *error) {
    size_t subkey_count = scores->base.subkey_count, end = rows.first + rows.count;
    if (rows.first > scores->measured_count || end <= scores->measured_count)
        return LG_OK;
    const float *block = scores->block.bytes;
    for (size_t row = scores->measured_count - rows.first; row < rows.count; row++)
        for (size_t subkey = 0, i = row * subkey_count; subkey < subkey_count; subkey++, i++)
            scores->score_sums[subkey] += block[i * scores->base.candidate_count + correct[i]];
    scores->measured_count = end;
    lg_template_info *info = &scores->model->info;
    LG_TRY(lg_array_allocate(&info->subkey_information, (size_t[4]){subkey_count}, error));
    info->perceived_information = 0;
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        double bits = scores->score_sums[subkey] / (double)end / M_LN2;
        info->subkey_information.values[subkey] = bits;
        info->perceived_information += bits / (double)subkey_count;
    }
    return LG_OK;
}

static lg_status read_pois(lg_template_scores *scores, lg_span rows, lg_error *error) {
    static const char OVERLAP[] = "these traces include some that trained the template, and "
                                  "their scores overstate the leak";
    LG_TRY(lg_poi_reader_read_rows(&scores->reader, rows, error));
    if (scores->reader.non_finite_count)
        lg_warnings_add(&scores->model->warnings,
                        "some scored traces are infinite (over range) or NaN at the template's "
                        "samples; those values are replaced by the sample's mean");
    if (!lg_template_match_fingerprints(&scores->reader, scores->is_matched))
        return LG_OK;
    if (scores->rejects_profiling_traces)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s; score another capture, or omit --template to split this one", OVERLAP);
    lg_warnings_add(&scores->model->warnings, "%s", OVERLAP);
    return LG_OK;
}

static lg_status read_block(lg_score_source *base, lg_span rows, lg_score_block *block,
                            lg_error *error) {
    lg_template_scores *scores = (lg_template_scores *)base;
    const lg_poi_reader *reader = &scores->reader;
    size_t first = scores->first_row + rows.first;
    size_t width = base->subkey_count * base->candidate_count;
    if (first < reader->rows.first ||
        first + rows.count > reader->rows.first + reader->rows.count) {
        size_t count = lg_max(rows.count, lg_poi_reader_get_batch_rows(reader));
        LG_TRY(read_pois(scores, (lg_span){first, lg_min(count, base->trace_count - rows.first)},
                         error));
    }
    scores->block_rows = (lg_span){first - reader->rows.first, rows.count};
    LG_TRY(lg_buffer_reserve(&scores->block, rows.count * width * sizeof(float), error));
    LG_TRY(lg_run_tasks(reader->context,
                        lg_ceil_div(rows.count, LG_SCORING_ROWS) * base->subkey_count, score_rows,
                        scores, error));
    *block = (lg_score_block){lg_matrix_of(scores->block.bytes, LG_F32, rows.count, width)};
    if (!reader->needs_correct)
        return LG_OK;
    const uint8_t *correct = reader->inputs.correct + scores->block_rows.first * base->subkey_count;
    block->correct_subkeys = lg_matrix_of(correct, LG_U8, rows.count, base->subkey_count);
    return update_information(scores, rows, correct, error);
}

void lg_template_scores_destroy(lg_template_scores *scores) {
    if (!scores)
        return;
    lg_template_destroy(scores->model);
    lg_poi_reader_clear(&scores->reader);
    lg_release(scores->block.bytes);
    lg_release(scores);
}

static void destroy_source(lg_score_source *base) {
    lg_template_scores_destroy((lg_template_scores *)base);
}

static lg_status obtain_template(lg_template_scores *scores, lg_context *context,
                                 lg_batch_source *source, const lg_attack_params *params,
                                 lg_error *error) {
    size_t trace_count = source->shape.traces;
    scores->first_row = params->profiling_count    ? params->profiling_count
                        : params->trained_template ? 0
                                                   : trace_count / 2;
    if (params->profiling_count >= trace_count)
        return lg_fail(error, LG_BAD_INPUT, "--train %zu leaves none of the %zu traces to score",
                       scores->first_row, trace_count);
    if (!params->trained_template)
        return lg_template_profile_rows(context, source, params, scores->first_row, &scores->model,
                                        error);
    LG_TRY(lg_template_create_view(params->trained_template, params, &source->shape, &scores->model,
                                   error));
    return scores->first_row ? LG_OK
                             : lg_template_calibrate_view(scores->model, context, source, error);
}

lg_status lg_template_scores_create(lg_context *context, lg_batch_source *source,
                                    const lg_attack_params *params, lg_template_scores **scores,
                                    lg_error *error) {
    LG_SCOPED(lg_template_scores) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    LG_TRY(lg_source_count_traces(source, error));
    LG_TRY(obtain_template(created, context, source, params, error));
    lg_template *model = created->model;
    const lg_hypothesis *hypothesis = &model->hypothesis;
    created->base = (lg_score_source){
        .name = "the template's scores",
        .trace_count = source->shape.traces - created->first_row,
        .subkey_count = hypothesis->subkeys.count,
        .candidate_count = hypothesis->candidate_count,
        .read_block = read_block,
        .destroy = destroy_source,
    };
    for (size_t i = 0; i < hypothesis->subkeys.count; i++)
        created->base.subkey_indices[i] = hypothesis->subkeys.index[i];
    bool has_key = hypothesis->kind == LG_LABEL_HYPOTHESIS ||
                   lg_hypothesis_accepts_key(hypothesis, source->shape.width[LG_KEY]);
    created->reader =
        (lg_poi_reader){model, context, source, has_key, model->fingerprint_count > 0};
    lg_model_fill_class_table(model->hyperparams.model, created->classes);
    model->info.scored_count = created->base.trace_count;
    *scores = LG_TAKE(created);
    return LG_OK;
}
