#include "model/template.h"

#include <math.h>
#include <string.h>

#include "kernels/likelihood.h"
#include "model/shares.h"
#include "util/array.h"
#include "util/warnings.h"

/* Bounds the influence of a single trace. */
static const double MIN_SCORE = -500;

lg_status lg_template_create(const lg_attack_params *params, const lg_source_shape *shape,
                             lg_target_choice choice, lg_template **model, lg_error *error) {
    LG_SCOPED(lg_template) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->shape = *shape;
    created->scale = 1;
    created->share_count = 1;
    LG_TRY(lg_hypothesis_init(&created->hypothesis, params, shape, choice, error));
    LG_TRY(LG_NEW(created->subkeys, 2 * created->hypothesis.subkeys.count, error));
    created->info = (lg_template_info){lg_hypothesis_get_name(&created->hypothesis),
                                       created->hypothesis.round.cipher,
                                       .perceived_information = NAN, .gain = 1};
    *model = LG_TAKE(created);
    return LG_OK;
}

void lg_template_destroy(lg_template *model) {
    if (!model)
        return;
    if (!model->is_view) {
        for (size_t i = 0;
             model->subkeys && i < model->hypothesis.subkeys.count * model->share_count; i++) {
            lg_release(model->subkeys[i].projection);
            lg_release(model->subkeys[i].coefficients);
        }
        lg_release(model->samples);
        lg_release(model->deviations);
    }
    lg_release(model->subkeys);
    lg_release(model->means);
    lg_release(model->path);
    lg_hypothesis_clear(&model->hypothesis);
    lg_template_info_clear(&model->info);
    lg_warnings_clear(&model->warnings);
    lg_release(model);
}

const lg_template_info *lg_template_get_info(const lg_template *model) {
    return &model->info;
}

lg_status lg_template_fill_info(lg_template *model, lg_error *error) {
    lg_template_info *info = &model->info;
    size_t subkey_count = model->hypothesis.subkeys.count;
    info->model = model->hyperparams.model;
    info->covariance = model->hyperparams.per_class ? LG_PER_CLASS : LG_POOLED;
    info->poi_count = model->hyperparams.poi_count;
    info->shrinkage = model->hyperparams.shrinkage;
    info->sharing = model->hyperparams.sharing;
    info->share_count = model->share_count;
    LG_TRY(lg_array_allocate(&info->samples, (size_t[4]){subkey_count, info->poi_count}, error));
    LG_TRY(lg_array_allocate(&info->dimensions, (size_t[4]){subkey_count}, error));
    if (model->share_count > 1)
        LG_TRY(lg_array_allocate(&info->second_samples, info->samples.shape, error));
    for (size_t index = 0; index < subkey_count * model->share_count; index++) {
        const lg_subkey_template *fitted = &model->subkeys[index];
        size_t subkey = index / model->share_count;
        lg_array *samples = index % model->share_count ? &info->second_samples : &info->samples;
        for (size_t i = 0; i < info->poi_count; i++)
            samples->values[subkey * info->poi_count + i] =
                (double)lg_get_sample_position(&model->shape, model->samples[fitted->pois[i]]);
        info->dimensions.values[subkey] = (double)fitted->dimension_count;
    }
    return LG_OK;
}

lg_status lg_template_info_copy(const lg_template_info *info, lg_template_info *copy,
                                lg_error *error) {
    *copy = *info;
    lg_array *arrays[] = {&copy->samples, &copy->second_samples, &copy->dimensions,
                          &copy->subkey_information};
    bool is_complete = true;
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        if (arrays[i]->values) {
            arrays[i]->values = lg_duplicate_bytes(
                arrays[i]->values, lg_array_count_values(arrays[i]) * sizeof(double));
            is_complete &= arrays[i]->values != NULL;
        }
    return is_complete ? LG_OK : lg_fail(error, LG_NO_MEMORY, "out of memory");
}

void lg_template_info_clear(lg_template_info *info) {
    lg_array_clear(&info->samples);
    lg_array_clear(&info->second_samples);
    lg_array_clear(&info->dimensions);
    lg_array_clear(&info->subkey_information);
}

lg_status lg_subkey_template_allocate(lg_subkey_template *subkey,
                                      lg_template_hyperparams hyperparams, lg_error *error) {
    lg_release(LG_TAKE(subkey->projection));
    lg_release(LG_TAKE(subkey->coefficients));
    LG_TRY(LG_NEW(subkey->projection, subkey->poi_count * lg_pad_count(subkey->dimension_count),
                  error));
    return LG_NEW(subkey->coefficients,
                  lg_count_features(hyperparams, subkey->dimension_count) *
                      lg_pad_count(lg_model_count_classes(hyperparams.model)),
                  error);
}

static void compute_share_scores(const lg_template *model, const lg_context *context,
                                 const lg_subkey_template *fitted, const double *values,
                                 size_t row_count, double *out) {
    enum { MAX_FEATURES = (LG_MAX_DIMENSIONS + 1) * (LG_MAX_DIMENSIONS + 2) / 2 };

    const lg_candidate_kernels *kernels = lg_candidate_kernels_select(context);
    size_t poi_count = fitted->poi_count, width = lg_pad_count(fitted->dimension_count);
    size_t feature_count = lg_count_features(model->hyperparams, fitted->dimension_count);
    double pois[LG_SCORING_ROWS * LG_MAX_POINTS], projected[LG_SCORING_ROWS * LG_MAX_DIMENSIONS];
    double features[LG_SCORING_ROWS * MAX_FEATURES];
    for (size_t row = 0; row < row_count; row++)
        for (size_t i = 0; i < poi_count; i++)
            pois[row * poi_count + i] = values[row * model->sample_count + fitted->pois[i]];
    kernels->multiply_planes((lg_factors){pois, poi_count, 1, fitted->projection, width}, row_count,
                             poi_count, width, projected);
    for (size_t row = 0; row < row_count; row++) {
        double *next = features + row * feature_count;
        const double *z = projected + row * width;
        *next++ = 1;
        for (size_t i = 0; i < fitted->dimension_count; i++)
            *next++ = z[i];
        for (size_t i = 0; i < fitted->dimension_count && model->hyperparams.per_class; i++)
            for (size_t j = 0; j <= i; j++)
                *next++ = z[i] * z[j];
    }
    size_t class_count = lg_model_count_classes(model->hyperparams.model);
    size_t stride = lg_pad_count(class_count);
    kernels->multiply_planes((lg_factors){features, feature_count, 1, fitted->coefficients, stride},
                             row_count, feature_count, stride, out);
    for (size_t row = 0; row < row_count; row++)
        for (size_t c = class_count; c < stride; c++)
            out[row * stride + c] = out[row * stride];
    lg_likelihood_kernels_select(context)->normalise_scores(out, row_count, stride, fitted->prior,
                                                            MIN_SCORE);
}

void lg_template_compute_scores(const lg_template *model, const lg_context *context, size_t subkey,
                                const double *values, size_t row_count, double *out) {
    const lg_subkey_template *shares = &model->subkeys[subkey * model->share_count];
    compute_share_scores(model, context, shares, values, row_count, out);
    if (model->share_count == 1)
        return;
    double masked_scores[LG_SCORING_ROWS * LG_VALUES];
    compute_share_scores(model, context, shares + 1, values, row_count, masked_scores);
    lg_model class_model = model->hyperparams.model;
    lg_combine_share_scores(class_model, model->hypothesis.value_bits, row_count,
                            lg_pad_count(lg_model_count_classes(class_model)), out, masked_scores);
}

static lg_status check_view_shape(const lg_source_shape *trained, const lg_source_shape *shape,
                                  lg_error *error) {
    /* The first sample may differ, since the trigger may come at another time. */
    if (trained->samples == shape->samples && trained->sample_step == shape->sample_step)
        return LG_OK;
    return lg_fail(
        error, LG_BAD_INPUT,
        "it was trained on traces of %zu samples (%zu:%zu), and these have %zu (%zu:%zu); "
        "pass a --window and --average that make them equal",
        trained->samples, trained->first_sample, lg_get_sample_position(trained, trained->samples),
        shape->samples, shape->first_sample, lg_get_sample_position(shape, shape->samples));
}

static lg_status check_view_params(const lg_hypothesis *trained, const lg_hypothesis *requested,
                                   const lg_attack_params *params, lg_error *error) {
    if (params->target != LG_NO_TARGET && params->target != trained->round.target)
        return lg_fail(error, LG_BAD_INPUT, "it was trained for %s, not for %s",
                       lg_hypothesis_get_name(trained), lg_get_target_name(params->target));
    if (params->cipher && trained->round.cipher && params->cipher != trained->round.cipher)
        return lg_fail(error, LG_BAD_INPUT, "it was trained for %s, not for %s",
                       trained->round.cipher->title, params->cipher->title);
    if (requested->round.depth != trained->round.depth)
        return lg_fail(error, LG_BAD_INPUT,
                       "it was trained with %zu round keys in --outer-key, and %zu were given",
                       trained->round.depth, requested->round.depth);
    if (requested->kind != trained->kind || requested->input_count != trained->input_count ||
        requested->candidate_count != trained->candidate_count ||
        memcmp(requested->tables, trained->tables, sizeof *trained->tables) != 0)
        return lg_fail(error, LG_BAD_INPUT, "--intermediates differs from the saved table");
    return LG_OK;
}

/* Without --byte, the view has the trained subkeys that the source has inputs for. */
static lg_status select_view_subkeys(const lg_template *trained, bool is_explicit,
                                     lg_template *view, lg_error *error) {
    const lg_byte_selection *available = &trained->hypothesis.subkeys;
    lg_byte_selection *selected = &view->hypothesis.subkeys;
    size_t count = 0, share_count = view->share_count = trained->share_count;
    for (size_t i = 0; i < selected->count; i++) {
        const uint8_t *match = memchr(available->index, selected->index[i], available->count);
        if (!match && is_explicit)
            return lg_fail(error, LG_BAD_INPUT, "it was not trained for byte %d",
                           selected->index[i]);
        if (!match)
            continue;
        memcpy(view->subkeys + count * share_count,
               trained->subkeys + (size_t)(match - available->index) * share_count,
               share_count * sizeof *view->subkeys);
        selected->index[count++] = selected->index[i];
    }
    selected->count = count;
    return count ? LG_OK
                 : lg_fail(error, LG_BAD_INPUT, "it was trained for none of the capture's bytes");
}

static lg_status fill_view(const lg_template *trained, const lg_attack_params *params,
                           const lg_source_shape *shape, lg_template **view, lg_error *error) {
    const lg_hypothesis *hypothesis = &trained->hypothesis;
    LG_TRY(check_view_shape(&trained->shape, shape, error));
    lg_attack_params view_params = *params;
    if (!params->intermediates.data)
        view_params.intermediates = lg_hypothesis_get_intermediates(hypothesis);
    lg_target_choice choice = {hypothesis->round.cipher, hypothesis->round.target};
    LG_TRY(lg_template_create(&view_params, shape, choice, view, error));
    lg_template *model = *view;
    model->is_view = true;
    LG_TRY(check_view_params(hypothesis, &model->hypothesis, params, error));
    LG_TRY(select_view_subkeys(trained, params->subkeys.count > 0, model, error));
    model->hyperparams = trained->hyperparams;
    model->sample_count = trained->sample_count;
    model->samples = trained->samples;
    model->deviations = trained->deviations;
    model->fingerprint_count = trained->fingerprint_count;
    memcpy(model->fingerprints, trained->fingerprints, sizeof model->fingerprints);
    LG_TRY(LG_NEW(model->means, model->sample_count, error));
    memcpy(model->means, trained->means, model->sample_count * sizeof *model->means);
    lg_warnings_merge(&model->warnings, &trained->warnings);
    return lg_template_info_copy(&trained->info, &model->info, error);
}

lg_status lg_template_create_view(const lg_template *trained, const lg_attack_params *params,
                                  const lg_source_shape *shape, lg_template **view,
                                  lg_error *error) {
    LG_SCOPED(lg_template) created = NULL;
    lg_error cause;
    if (fill_view(trained, params, shape, &created, &cause) != LG_OK)
        return lg_fail(error, cause.status, "%s: %s", trained->path ? trained->path : "template",
                       cause.message);
    *view = LG_TAKE(created);
    return LG_OK;
}
