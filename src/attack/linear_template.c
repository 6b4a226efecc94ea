#include "attack/linear_template.h"

#include <math.h>
#include <string.h>

#include "accumulate/cross_covariance.h"
#include "math/linear.h"
#include "math/tails.h"
#include "model/template.h"
#include "util/array.h"
#include "util/gather.h"

enum { MIN_TRACES = 16, TRACES_PER_POI = 16, FEATURES = LG_MAX_LINEAR_POIS + 1 };
static const double POI_ALPHA = 0.01, MIN_SCORE = -500;

typedef struct {
    lg_linear_scores *scores;
    lg_cross_covariance *covariance;
    double (*products)[FEATURES * FEATURES]; /* per subkey, of the POIs and then the prediction */
    lg_matrix traces;
} training_state;

/* The key is that of the first batch, and must not change. */
static lg_status load_batch(lg_linear_scores *scores, const lg_batch *batch, size_t first_row,
                            lg_error *error) {
    bool has_key = false;
    for (size_t row = 0; row < batch->key.rows; row++) {
        LG_TRY(lg_predictions_read_key(&scores->predictions,
                                       lg_matrix_slice_rows(batch->key, (lg_span){row, 1}),
                                       scores->subkeys, &has_key, error));
        for (size_t i = 0; i < scores->base.subkey_count && has_key; i++) {
            if (first_row + row == 0)
                scores->correct[i] = (uint16_t)scores->subkeys[i].correct_candidate;
            if (scores->correct[i] != scores->subkeys[i].correct_candidate)
                return lg_fail(
                    error, LG_BAD_INPUT,
                    "key: row %zu differs from row 0; a template on predictions needs one key",
                    first_row + row);
        }
    }
    if (!has_key)
        return lg_fail(error, LG_BAD_INPUT,
                       "training a template needs the correct candidate of each of the %zu "
                       "subkeys; pass --key, with two bytes each beyond 256 candidates",
                       scores->predictions.available_count);
    return lg_prediction_batch_load(&scores->batch, batch, first_row, error);
}

static lg_status run_pass(lg_linear_scores *scores, lg_span rows, lg_batch_callback callback,
                          void *user, lg_error *error) {
    const lg_predictions *predictions = &scores->predictions;
    lg_pass_request request = {"applying the template", rows, scores->columns,
                               1U << LG_KEY |
                                   (predictions->is_table ? 1U << predictions->field : 0)};
    return lg_source_run_pass(scores->source, request, callback, user, error);
}

static void read_correct_predictions(const void *user, size_t row, double *values) {
    const lg_linear_scores *scores = user;
    for (size_t i = 0; i < scores->base.subkey_count; i++)
        lg_read_predictions(&scores->batch, row, i, (lg_span){scores->correct[i], 1}, values + i);
}

static lg_status correlate_batch(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    training_state *state = user;
    LG_TRY(load_batch(state->scores, batch, first_row, error));
    return lg_cross_covariance_add_rows(state->covariance, state->scores->context,
                                        read_correct_predictions, state->scores, batch->traces,
                                        error);
}

/* The samples that correlate significantly, best first; at least the best one. */
static void select_pois(const lg_cross_covariance *covariance, size_t subkey,
                        lg_linear_subkey *model) {
    const lg_covariance_factor *samples = &covariance->right;
    double n = (double)covariance->row_count, squares[LG_MAX_LINEAR_POIS];
    double threshold =
        lg_compute_t_threshold(log(POI_ALPHA / (double)samples->column_count), n - 2);
    double prediction_squares = lg_get_centred_squares(covariance, &covariance->left, subkey);
    size_t max_count =
               lg_min(LG_MAX_LINEAR_POIS, lg_max(1, covariance->row_count / TRACES_PER_POI)),
           count = 0;
    for (size_t sample = 0; sample < samples->column_count; sample++) {
        double r2 = pow(lg_get_centred_product(covariance, subkey, sample), 2) /
                    prediction_squares / lg_get_centred_squares(covariance, samples, sample);
        if (!isfinite(r2) || (count && count == max_count && r2 <= squares[count - 1]))
            continue;
        size_t slot = count && count == max_count ? count - 1 : count++;
        for (; slot > 0 && squares[slot - 1] < r2; slot--) {
            squares[slot] = squares[slot - 1];
            model->pois[slot] = model->pois[slot - 1];
        }
        squares[slot] = r2;
        model->pois[slot] = (uint32_t)sample;
    }
    while (count > 1 &&
           squares[count - 1] * (n - 2) < threshold * threshold * (1 - squares[count - 1]))
        count--;
    model->poi_count = count;
    model->prediction_mean = covariance->left.pivots[subkey] + covariance->left.sums[subkey] / n;
    for (size_t i = 0; i < count; i++)
        model->means[i] = samples->pivots[model->pois[i]] + samples->sums[model->pois[i]] / n;
}

static void read_centred_pois(const lg_linear_scores *scores, lg_matrix traces, size_t row,
                              const lg_linear_subkey *model, double *values) {
    lg_matrix_gather_row(traces, row, model->pois, model->poi_count, scores->columns.first, values);
    lg_add_scaled_vector(values, model->means, -1, model->poi_count);
}

static void add_subkey_products(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    const training_state *state = shared;
    const lg_linear_scores *scores = state->scores;
    const lg_linear_subkey *model = &scores->models[subkey];
    size_t size = model->poi_count + 1;
    for (size_t row = 0; row < state->traces.rows; row++) {
        double features[FEATURES];
        read_centred_pois(scores, state->traces, row, model, features);
        lg_read_predictions(&scores->batch, row, subkey, (lg_span){scores->correct[subkey], 1},
                            features + size - 1);
        features[size - 1] -= model->prediction_mean;
        for (size_t i = 0; i < size; i++)
            lg_add_scaled_vector(state->products[subkey] + i * size, features, features[i], i + 1);
    }
}

static lg_status add_batch_products(void *user, const lg_batch *batch, size_t first_row,
                                    lg_error *error) {
    training_state *state = user;
    LG_TRY(load_batch(state->scores, batch, first_row, error));
    state->traces = batch->traces;
    return lg_run_tasks(state->scores->context, state->scores->base.subkey_count,
                        add_subkey_products, state, error);
}

/* The best linear estimate of the prediction is the matched filter of the POIs. The last row of the
 * whitening matrix holds it, scaled by the inverse of its residual. */
static void fit_subkey(double *products, double trace_count, lg_linear_subkey *model) {
    size_t count = model->poi_count, size = count + 1;
    double total = products[size * size - 1];
    products[size * size - 1] *= 1 + 1e-12; /* keeps a noiseless fit finite */
    lg_compute_whitening_matrix(products, size, 0);
    const double *row = products + count * size;
    double r2 = row[count] > 0 ? 1 - 1 / (row[count] * row[count] * total) : 0;
    if (!(r2 > 0 && r2 < 1))
        return;
    double noise = sqrt(r2 * (1 - r2) * total / (trace_count - (double)size));
    for (size_t i = 0; i < count; i++)
        model->weights[i] = -row[i] / row[count] / noise;
    model->slope = r2 / noise;
}

static lg_status train_template(lg_linear_scores *scores, size_t trace_count, lg_error *error) {
    size_t subkey_count = scores->base.subkey_count, first = SIZE_MAX, last = 0;
    LG_SCOPED(lg_cross_covariance) covariance = NULL;
    LG_OWNED double(*products)[FEATURES * FEATURES] = NULL;
    scores->columns = (lg_span){0, scores->source->shape.samples};
    LG_TRY(lg_cross_covariance_create(scores->context, subkey_count, scores->columns.count,
                                      &covariance, error));
    LG_TRY(LG_NEW(products, subkey_count, error));
    training_state state = {scores, covariance, products};
    LG_TRY(run_pass(scores, (lg_span){0, trace_count}, correlate_batch, &state, error));
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        lg_linear_subkey *model = &scores->models[subkey];
        select_pois(covariance, subkey, model);
        if (model->poi_count == 0)
            return lg_fail(error, LG_BAD_INPUT,
                           "no template can be trained: the samples, or the predictions of subkey "
                           "%zu, are constant or not finite",
                           scores->subkeys[subkey].index);
        scores->info.poi_count = lg_max(scores->info.poi_count, model->poi_count);
        for (size_t i = 0; i < model->poi_count; i++) {
            first = lg_min(first, model->pois[i]);
            last = lg_max(last, model->pois[i]);
        }
    }
    scores->columns = (lg_span){first, last - first + 1};
    LG_TRY(run_pass(scores, (lg_span){0, trace_count}, add_batch_products, &state, error));
    lg_template_info *info = &scores->info;
    LG_TRY(lg_array_allocate(&info->samples, (size_t[4]){subkey_count, info->poi_count}, error));
    LG_TRY(lg_array_allocate(&info->dimensions, (size_t[4]){subkey_count}, error));
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        lg_linear_subkey *model = &scores->models[subkey];
        fit_subkey(products[subkey], (double)trace_count, model);
        info->dimensions.values[subkey] = 1;
        for (size_t i = 0; i < info->poi_count; i++) /* a shorter list repeats its last POI */
            info->samples.values[subkey * info->poi_count + i] = (double)lg_get_sample_position(
                &scores->source->shape, model->pois[lg_min(i, model->poi_count - 1)]);
    }
    return lg_array_allocate(&info->subkey_information, (size_t[4]){subkey_count}, error);
}

static void score_cell(void *shared, size_t index, size_t worker) {
    const lg_linear_scores *scores = shared;
    size_t subkey_count = scores->base.subkey_count, count = scores->base.candidate_count;
    size_t row = index / subkey_count, subkey = index % subkey_count;
    const lg_linear_subkey *model = &scores->models[subkey];
    double pois[LG_MAX_LINEAR_POIS], *values = scores->rows + worker * count, maximum = -INFINITY,
                                     sum = 0;
    read_centred_pois(scores, scores->traces, row, model, pois);
    double z = lg_compute_dot_product(pois, model->weights, model->poi_count);
    lg_read_predictions(&scores->batch, row, subkey, (lg_span){0, count}, values);
    for (size_t i = 0; i < count; i++) {
        values[i] = -pow(z - model->slope * (values[i] - model->prediction_mean), 2) / 2;
        maximum = values[i] > maximum ? values[i] : maximum;
    }
    for (size_t i = 0; i < count; i++)
        sum += expf((float)(values[i] - maximum));
    double log_mean = maximum + log(sum / (double)count);
    size_t offset = (scores->batch.first_row - scores->block_first_row) * subkey_count + index;
    float *out = (float *)scores->block.bytes + offset * count;
    for (size_t i = 0; i < count; i++)
        out[i] = (float)(values[i] - log_mean < MIN_SCORE ? MIN_SCORE : values[i] - log_mean);
}

static lg_status score_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    lg_linear_scores *scores = user;
    LG_TRY(load_batch(scores, batch, first_row, error));
    scores->traces = batch->traces;
    return lg_run_tasks(scores->context, batch->traces.rows * scores->base.subkey_count, score_cell,
                        scores, error);
}

static lg_status read_block(lg_score_source *base, lg_span rows, lg_score_block *block,
                            lg_error *error) {
    lg_linear_scores *scores = (lg_linear_scores *)base;
    size_t subkey_count = base->subkey_count, width = subkey_count * base->candidate_count;
    LG_TRY(lg_buffer_reserve(&scores->block, rows.count * width * sizeof(float), error));
    scores->block_first_row = scores->info.profiling_count + rows.first;
    LG_TRY(run_pass(scores, (lg_span){scores->block_first_row, rows.count}, score_batch, scores,
                    error));
    const float *values = scores->block.bytes;
    *block = (lg_score_block){lg_matrix_of(values, LG_F32, rows.count, width),
                              lg_matrix_of(scores->correct, LG_U16, 1, subkey_count)};
    for (size_t row = scores->measured_count; row >= rows.first && row < rows.first + rows.count;
         scores->measured_count = ++row)
        for (size_t i = 0; i < subkey_count; i++)
            scores->score_sums[i] +=
                values[(row - rows.first) * width + i * base->candidate_count + scores->correct[i]];
    double *information = scores->info.subkey_information.values;
    for (size_t i = 0; i < subkey_count; i++)
        information[i] = scores->score_sums[i] / (double)scores->measured_count / M_LN2;
    scores->info.perceived_information =
        lg_sum_values(information, subkey_count) / (double)subkey_count;
    if (isnan(scores->info.perceived_information))
        return lg_fail(error, LG_BAD_INPUT,
                       "a scored trace or its predictions are infinite or NaN");
    return LG_OK;
}

void lg_linear_scores_destroy(lg_linear_scores *scores) {
    if (!scores)
        return;
    lg_template_info_clear(&scores->info);
    lg_release(scores->subkeys);
    lg_release(scores->models);
    lg_release(scores->rows);
    lg_release(scores->batch.inputs.bytes);
    lg_release(scores->block.bytes);
    lg_release(scores);
}

static void destroy_source(lg_score_source *base) {
    lg_linear_scores_destroy((lg_linear_scores *)base);
}

lg_status lg_linear_scores_create(lg_context *context, lg_batch_source *source,
                                  const lg_attack_params *params, lg_linear_scores **scores,
                                  lg_error *error) {
    if (params->trained_template || params->poi_count || params->covariance == LG_PER_CLASS)
        return lg_fail(error, LG_BAD_USAGE,
                       "a template on these predictions takes no --template, --profile, --points "
                       "or --covariance");
    LG_TRY(lg_source_count_traces(source, error));
    size_t trace_count = source->shape.traces;
    size_t profiling_count = params->profiling_count ? params->profiling_count : trace_count / 2;
    if (profiling_count < MIN_TRACES || profiling_count >= trace_count)
        return lg_fail(
            error, LG_BAD_INPUT,
            "%zu of the %zu traces would train the template; it needs %d, and one more to score",
            profiling_count, trace_count, MIN_TRACES);
    LG_SCOPED(lg_linear_scores) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    lg_predictions *predictions = &created->predictions;
    LG_TRY(lg_predictions_init(predictions, params, &source->shape, error));
    size_t subkey_count = predictions->subkeys.count;
    created->base = (lg_score_source){
        "the template's scores",      trace_count - profiling_count, subkey_count,
        predictions->candidate_count, .read_block = read_block,      .destroy = destroy_source};
    created->context = context;
    created->source = source;
    created->batch = (lg_prediction_batch){predictions, {0, subkey_count}};
    created->info = (lg_template_info){lg_predictions_get_name(predictions),
                                       .model = predictions->model,
                                       .profiling_count = profiling_count,
                                       .scored_count = created->base.trace_count,
                                       .validated_information = NAN,
                                       .share_count = 1,
                                       .gain = 1};
    LG_TRY(LG_NEW(created->subkeys, subkey_count, error));
    LG_TRY(LG_NEW(created->models, subkey_count, error));
    LG_TRY(LG_NEW(created->rows,
                  lg_context_get_thread_count(context) * predictions->candidate_count, error));
    for (size_t i = 0; i < subkey_count; i++)
        created->subkeys[i].index = created->base.subkey_indices[i] = predictions->subkeys.index[i];
    LG_TRY(train_template(created, profiling_count, error));
    *scores = LG_TAKE(created);
    return LG_OK;
}
