#include "model/shares.h"

#include <math.h>
#include <string.h>

#include "math/linear.h"
#include "math/tails.h"
#include "model/default_targets.h"
#include "model/poi_selection.h"
#include "util/array.h"

enum { MAX_SEARCH_TRACES = 50000, POIS_PER_SHARE = 3, MAX_SHARED_SUBKEYS = LG_MAX_SUBKEYS / 2 };
#define MASK_ONLY SIZE_MAX

typedef struct {
    size_t subkey; /* index into the hypothesis, or MASK_ONLY */
    size_t mask;   /* column of the labels */
} share;

/* A source whose labels are `shares`, and which has no other metadata. */
typedef struct {
    lg_batch_source base;
    lg_batch_source *inner;
    const lg_hypothesis *hypothesis;
    share shares[LG_MAX_SUBKEYS];
    lg_batch_callback callback;
    void *user;
    lg_buffer inputs, labels;
} share_source;

static lg_status forward_batch(void *user, const lg_batch *batch, size_t first_row,
                               lg_error *error) {
    share_source *source = user;
    size_t row_count = batch->labels.rows, count = source->base.shape.width[LG_LABELS];
    size_t mask_count = batch->labels.columns;
    lg_inputs inputs;
    LG_TRY(lg_hypothesis_read_inputs(source->hypothesis, batch, first_row, true, &source->inputs,
                                     &inputs, error));
    LG_TRY(lg_buffer_reserve(&source->labels, row_count * (count + mask_count), error));
    uint8_t *labels = source->labels.bytes, *masks = labels + row_count * count;
    LG_TRY(lg_matrix_convert_to_bytes(batch->labels, "masks", first_row, masks, error));
    unsigned value_mask = (1U << source->hypothesis->value_bits) - 1;
    for (size_t row = 0; row < row_count; row++)
        for (size_t i = 0; i < count; i++) {
            share item = source->shares[i];
            labels[row * count + i] =
                (masks[row * mask_count + item.mask] & value_mask) ^
                (item.subkey == MASK_ONLY
                     ? 0
                     : lg_get_correct_value(source->hypothesis, inputs, row, item.subkey));
        }
    lg_batch relabelled = {batch->traces, lg_matrix_of(labels, LG_U8, row_count, count)};
    return source->callback(source->user, &relabelled, first_row, error);
}

static lg_status run_pass(lg_batch_source *base, lg_pass_request request,
                          lg_batch_callback callback, void *user, lg_error *error) {
    share_source *source = (share_source *)base;
    source->callback = callback;
    source->user = user;
    request.fields = 1U << LG_LABELS | 1U << LG_KEY | 1U << source->hypothesis->field;
    lg_status status = lg_source_run_pass(source->inner, request, forward_batch, source, error);
    lg_release(source->inputs.bytes);
    lg_release(source->labels.bytes);
    source->inputs = source->labels = (lg_buffer){0};
    return status;
}

static lg_status count_traces(lg_batch_source *base, lg_error *error) {
    return lg_source_count_traces(((share_source *)base)->inner, error);
}

static share_source create_share_source(lg_batch_source *inner, const lg_hypothesis *hypothesis) {
    share_source source = {{inner->shape, count_traces, run_pass}, inner, hypothesis};
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        source.base.shape.width[field] = 0;
    return source;
}

static void append_share(share_source *source, size_t subkey, size_t mask) {
    source->shares[source->base.shape.width[LG_LABELS]++] = (share){subkey, mask};
}

typedef struct {
    size_t count; /* of significant POIs, best first */
    size_t positions[POIS_PER_SHARE];
    double snr;
} share_leak;

typedef struct {
    lg_context *context;
    lg_batch_source *source;
    const lg_hypothesis *hypothesis;
    size_t trace_count;
    double min_z_score;
} search_state;

/* Sets a leak for each share of `source`. */
static lg_status measure_shares(const search_state *state, share_source *source, share_leak *leaks,
                                lg_error *error) {
    lg_attack_params params;
    lg_attack_params_init(&params);
    size_t count = source->base.shape.width[LG_LABELS];
    LG_SCOPED(lg_template) model = NULL;
    LG_OWNED lg_poi_statistics *statistics = NULL;
    LG_TRY(LG_NEW(statistics, count * POIS_PER_SHARE, error));
    LG_TRY(lg_template_create(&params, &source->base.shape, (lg_target_choice){NULL, LG_NO_TARGET},
                              &model, error));
    lg_poi_params poi_params = {state->trace_count, POIS_PER_SHARE, LG_NO_MODEL,
                                .statistics = statistics};
    LG_TRY(lg_select_pois(state->context, &source->base, poi_params, model, &(double){0}, error));
    for (size_t i = 0; i < count; i++) {
        const lg_subkey_template *fitted = &model->subkeys[i];
        leaks[i] = (share_leak){.snr = statistics[i * POIS_PER_SHARE].snr};
        for (size_t j = 0; j < fitted->poi_count; j++)
            if (statistics[i * POIS_PER_SHARE + j].z_score > state->min_z_score)
                leaks[i].positions[leaks[i].count++] =
                    lg_get_sample_position(&model->shape, model->samples[fitted->pois[j]]);
    }
    return LG_OK;
}

static void record_subkey(const search_state *state, share found, const share_leak *mask,
                          const share_leak *masked, lg_share_result *result) {
    size_t index = state->hypothesis->subkeys.index[found.subkey], slot = result->subkey_count++;
    for (; slot > 0 && result->subkeys[slot - 1].index > index; slot--)
        result->subkeys[slot] = result->subkeys[slot - 1];
    result->subkeys[slot] = (lg_subkey_shares){
        index, found.mask, mask->positions[0], masked->positions[0], mask->snr, masked->snr};
    for (size_t i = 0; i < mask->count; i++)
        for (size_t j = 0; j < masked->count; j++) {
            size_t x = mask->positions[i], y = masked->positions[j];
            result->pairs[result->pair_count++] = (lg_sample_pair){lg_min(x, y), lg_max(x, y)};
        }
}

/* Each pass tries one mask for every subkey that has none yet, starting with that of its index. */
static lg_status match_masks(const search_state *state, lg_share_result *result, lg_error *error) {
    size_t mask_count = state->source->shape.width[LG_LABELS];
    const lg_byte_selection *subkeys = &state->hypothesis->subkeys;
    share_leak masks[LG_MAX_SUBKEYS] = {0}, masked[LG_MAX_SUBKEYS] = {0};
    share_source source = create_share_source(state->source, state->hypothesis);
    for (size_t mask = 0; mask < mask_count; mask++)
        append_share(&source, MASK_ONLY, mask);
    LG_TRY(measure_shares(state, &source, masks, error));
    size_t leaking[LG_MAX_SUBKEYS], leaking_count = 0;
    for (size_t mask = 0; mask < mask_count; mask++)
        if (masks[mask].count)
            leaking[leaking_count++] = mask;
    bool is_matched[LG_MAX_SUBKEYS] = {0};
    for (size_t pass = 0; pass < leaking_count && result->subkey_count < subkeys->count; pass++) {
        source = create_share_source(state->source, state->hypothesis);
        for (size_t i = 0; i < subkeys->count; i++)
            if (!is_matched[i])
                append_share(&source, i, leaking[(subkeys->index[i] + pass) % leaking_count]);
        LG_TRY(measure_shares(state, &source, masked, error));
        for (size_t i = 0; i < source.base.shape.width[LG_LABELS]; i++)
            if (masked[i].count) {
                share found = source.shares[i];
                is_matched[found.subkey] = true;
                record_subkey(state, found, &masks[found.mask], &masked[i], result);
            }
    }
    return LG_OK;
}

static lg_status search_shares(lg_context *context, lg_batch_source *source,
                               const lg_attack_params *params, size_t trace_count,
                               lg_share_result **result, lg_error *error) {
    lg_source_shape shape = source->shape;
    size_t mask_count = shape.width[LG_LABELS];
    shape.width[LG_LABELS] = 0;
    __attribute__((cleanup(lg_hypothesis_clear))) lg_hypothesis hypothesis = {0};
    LG_TRY(lg_hypothesis_init(&hypothesis, params, &shape,
                              lg_list_default_targets(params, &shape).items[0], error));
    size_t subkey_count = hypothesis.subkeys.count;
    if (mask_count == 0 || mask_count > LG_MAX_SUBKEYS || subkey_count > MAX_SHARED_SUBKEYS ||
        !lg_hypothesis_accepts_key(&hypothesis, shape.width[LG_KEY]))
        return lg_fail(error, LG_BAD_INPUT,
                       "the shares need the key, 1 to %d bytes of masks (there are %zu), and at "
                       "most %d subkeys",
                       LG_MAX_SUBKEYS, mask_count, MAX_SHARED_SUBKEYS);
    LG_SCOPED(lg_share_result) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    created->target = (lg_target_choice){hypothesis.round.cipher, hypothesis.round.target};
    LG_TRY(LG_NEW(created->subkeys, subkey_count, error));
    LG_TRY(LG_NEW(created->pairs, subkey_count * POIS_PER_SHARE * POIS_PER_SHARE, error));
    /* Each sample has three tests, one for each model of the class means. */
    double test_count = 3 * (double)shape.samples * (double)(mask_count * subkey_count);
    search_state state = {context, source, &hypothesis, lg_min(trace_count, MAX_SEARCH_TRACES),
                          lg_compute_normal_threshold(log(0.001 / test_count))};
    LG_TRY(match_masks(&state, created, error));
    *result = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_analyze_shares(lg_context *context, lg_batch_source *source,
                            const lg_attack_params *params, lg_share_result **result,
                            lg_error *error) {
    lg_attack_params resolved;
    LG_TRY(lg_resolve_attack_params(source, params, &resolved, error));
    LG_TRY(lg_source_count_traces(source, error));
    return search_shares(context, source, &resolved, source->shape.traces, result, error);
}

void lg_share_result_destroy(lg_share_result *result) {
    if (!result)
        return;
    lg_release(result->subkeys);
    lg_release(result->pairs);
    lg_release(result);
}

/* Swaps the fitted parts of the two, whose other members then fit `model`. */
static lg_status adopt_share_model(lg_template *model, lg_template *shares, lg_error *error) {
    lg_template original = *model;
    *model = *shares;
    *shares = original;
    shares->hypothesis = model->hypothesis;
    shares->share_count = 0; /* its `subkeys` hold no matrices */
    model->hypothesis = original.hypothesis;
    model->shape = original.shape;
    model->share_count = 2;
    model->info.target_name = original.info.target_name;
    model->info.cipher = original.info.cipher;
    model->info.validated_information = NAN;
    model->info.key_dependence = LG_KEY_DEPENDENT;
    lg_template_info_clear(&model->info);
    return lg_template_fill_info(model, error);
}

lg_status lg_template_profile_shares(lg_context *context, lg_batch_source *source,
                                     const lg_attack_params *params, size_t trace_count,
                                     lg_template **model, lg_error *error) {
    LG_SCOPED(lg_share_result) found = NULL;
    LG_TRY(search_shares(context, source, params, trace_count, &found, error));
    if (found->subkey_count == 0)
        return LG_OK;
    lg_attack_params subkey_params = *params;
    subkey_params.subkeys.count = found->subkey_count;
    for (size_t i = 0; i < found->subkey_count; i++)
        subkey_params.subkeys.index[i] = (uint8_t)found->subkeys[i].index;
    LG_SCOPED(lg_template) created = NULL;
    LG_TRY(lg_template_create(&subkey_params, &source->shape, found->target, &created, error));
    share_source labelled = create_share_source(source, &created->hypothesis);
    for (size_t i = 0; i < found->subkey_count; i++) {
        append_share(&labelled, MASK_ONLY, found->subkeys[i].mask_index);
        append_share(&labelled, i, found->subkeys[i].mask_index);
    }
    lg_attack_params share_params;
    lg_attack_params_init(&share_params);
    share_params.model = params->model;
    share_params.poi_count = params->poi_count;
    share_params.covariance = params->covariance;
    LG_SCOPED(lg_template) shares = NULL;
    LG_TRY(lg_template_profile_rows(context, &labelled.base, &share_params, trace_count, &shares,
                                    error));
    LG_TRY(adopt_share_model(created, shares, error));
    *model = LG_TAKE(created);
    return LG_OK;
}

static void transform_likelihoods(const uint8_t *classes, size_t class_count, size_t value_count,
                                  const double *scores, double *spectrum) {
    double likelihoods[LG_VALUES];
    for (size_t c = 0; c < class_count; c++)
        likelihoods[c] = exp(scores[c]);
    for (size_t value = 0; value < value_count; value++)
        spectrum[value] = likelihoods[classes[value]];
    lg_apply_hadamard_transform(spectrum, value_count);
}

void lg_combine_share_scores(lg_model model, size_t value_bits, size_t row_count, size_t stride,
                             double *mask_scores, const double *masked_scores) {
    /* Below this, the transforms leave only rounding errors. */
    static const double MIN_RATIO = 1e-13;
    size_t value_count = (size_t)1 << value_bits, class_count = lg_model_count_classes(model);
    uint8_t classes[LG_VALUES], representatives[LG_VALUES] = {0};
    lg_model_fill_class_table(model, classes);
    for (size_t value = 0; value < value_count; value++)
        representatives[classes[value]] = (uint8_t)value;
    for (size_t row = 0; row < row_count; row++, mask_scores += stride, masked_scores += stride) {
        double product[LG_VALUES], other[LG_VALUES];
        transform_likelihoods(classes, class_count, value_count, mask_scores, product);
        transform_likelihoods(classes, class_count, value_count, masked_scores, other);
        double scale = 1 / (product[0] * other[0]);
        for (size_t i = 0; i < value_count; i++)
            product[i] *= other[i] * scale;
        lg_apply_hadamard_transform(product, value_count);
        for (size_t c = 0; c < class_count; c++)
            mask_scores[c] = log(fmax(product[representatives[c]], MIN_RATIO));
    }
}
