/* Guessing entropy from the scores of a template. */
#include "analysis/cipher_identification.h"
#include "attack/attack_result.h"
#include "attack/linear_template.h"
#include "attack/product_source.h"
#include "model/default_targets.h"
#include "model/template_scores.h"
#include "util/warnings.h"

/* A template that outscores wrong keys confirms cipher and key, whatever the ciphertexts are: they
 * may come from a mode of operation. */
static lg_status check_availability(const lg_template *model, lg_batch_source *source,
                                    lg_ge_availability *availability, lg_error *error) {
    bool is_mismatch = false;
    if (model->hypothesis.round.cipher && model->info.key_dependence != LG_KEY_DEPENDENT)
        LG_TRY(lg_check_ciphertexts(source, model->hypothesis.round.cipher, &is_mismatch, error));
    *availability = is_mismatch                                        ? LG_GE_CIPHERTEXT_MISMATCH
                    : model->info.key_dependence == LG_INPUT_DEPENDENT ? LG_GE_INPUT_LEAK_ONLY
                                                                       : LG_GE_AVAILABLE;
    return LG_OK;
}

/* A template that was trained under a wrong key learns nothing, which looks like a device without
 * a leak. Without ciphertexts to check the key, an unprofiled attack tells the two apart. */
static lg_status check_key_by_correlation(lg_context *context, lg_batch_source *source,
                                          const lg_attack_params *params, const lg_template *model,
                                          lg_warning_list *warnings, lg_error *error) {
    if (model->info.key_dependence != LG_KEY_DEPENDENCE_UNTESTED ||
        !model->hypothesis.round.cipher || params->pair_count || params->trained_template ||
        params->labels_are_masks ||
        (source->shape.width[LG_PLAINTEXT] && source->shape.width[LG_CIPHERTEXT]))
        return LG_OK;
    lg_attack_params correlation;
    lg_attack_params_init(&correlation);
    correlation.cipher = model->hypothesis.round.cipher;
    correlation.target = model->hypothesis.round.target;
    correlation.subkeys = params->subkeys;
    correlation.budget = 0;
    LG_SCOPED(lg_attack_result) attack = NULL;
    lg_status status = lg_recover_key(context, source, &correlation, &attack, error);
    if (status != LG_OK) /* such as a key that varies, or a lower memory limit */
        return status == LG_INTERRUPTED || status == LG_FILE_ERROR ? status : LG_OK;
    size_t contradicted_count = 0;
    for (size_t i = 0; attack->has_correct_subkeys && i < attack->subkey_count; i++)
        contradicted_count += attack->subkeys[i].is_significant && attack->subkeys[i].rank > 2;
    if (contradicted_count)
        lg_warnings_add(warnings,
                        "The traces contradict the given key: correlation finds another candidate "
                        "for %zu of %zu subkeys. If the key is wrong, this guessing entropy says "
                        "nothing of the device; run attack.",
                        contradicted_count, attack->subkey_count);
    return LG_OK;
}

/* Says so if the subkeys are less than the whole key. */
static void format_attack_name(const lg_template *model, bool has_products, char *name,
                               size_t size) {
    const lg_cipher *cipher = model->hypothesis.round.cipher;
    size_t bit_count = cipher ? model->hypothesis.subkeys.count * cipher->candidate_bits : 0;
    char coverage[48] = "";
    if (cipher && bit_count < 8 * lg_max(cipher->key_variants->size, model->shape.width[LG_KEY]))
        snprintf(coverage, sizeof coverage, " for %zu bits of the key", bit_count);
    snprintf(name, size, "%s%s",
             has_products             ? "the second-order template's scores"
             : model->share_count > 1 ? "the two-share template's scores"
                                      : "the template's scores",
             coverage);
}

static lg_status estimate_from_classes(lg_context *context, lg_batch_source *source,
                                       const lg_attack_params *params,
                                       const lg_ge_params *ge_params, lg_template_ge_result *result,
                                       lg_error *error) {
    LG_SCOPED(lg_template_scores) scores = NULL;
    LG_TRY(lg_template_scores_create(context, source, params, &scores, error));
    if (!scores->reader.needs_correct)
        return lg_fail(
            error, LG_BAD_INPUT,
            "guessing entropy needs the key of the scored traces, and none was found; pass --key");
    scores->rejects_profiling_traces = true;
    char name[128];
    format_attack_name(scores->model, params->pair_count > 0, name, sizeof name);
    scores->base.name = name;
    LG_TRY(check_availability(scores->model, source, &result->availability, error));
    if (result->availability == LG_GE_AVAILABLE)
        LG_TRY(lg_estimate_guessing_entropy(context, &scores->base, ge_params, &result->ge, error));
    LG_TRY(
        check_key_by_correlation(context, source, params, scores->model, &result->warnings, error));
    lg_warnings_merge(&result->warnings, &scores->model->warnings);
    return lg_template_info_copy(&scores->model->info, &result->template_info, error);
}

static lg_status estimate_from_predictions(lg_context *context, lg_batch_source *source,
                                           const lg_attack_params *params,
                                           const lg_ge_params *ge_params,
                                           lg_template_ge_result *result, lg_error *error) {
    LG_SCOPED(lg_linear_scores) scores = NULL;
    LG_TRY(lg_linear_scores_create(context, source, params, &scores, error));
    LG_TRY(lg_estimate_guessing_entropy(context, &scores->base, ge_params, &result->ge, error));
    return lg_template_info_copy(&scores->info, &result->template_info, error);
}

lg_status lg_estimate_template_ge(lg_context *context, lg_batch_source *source,
                                  const lg_attack_params *params, const lg_ge_params *ge_params,
                                  lg_template_ge_result **result, lg_error *error) {
    lg_attack_params resolved;
    LG_TRY(lg_resolve_attack_params(source, params, &resolved, error));
    resolved.method = LG_TEMPLATE;
    const lg_cipher *cipher =
        params->trained_template ? params->trained_template->info.cipher : resolved.cipher;
    for (uint64_t mask = cipher && !params->subkeys.count ? cipher->disjoint_subkeys : 0; mask;
         mask &= mask - 1)
        resolved.subkeys.index[resolved.subkeys.count++] = (uint8_t)__builtin_ctzll(mask);
    LG_SCOPED(lg_template_ge_result) created = NULL;
    LG_SCOPED(lg_random_group) group = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    LG_TRY(lg_select_attack_set(&source, &resolved, &group, &created->warnings, error));
    LG_SCOPED(lg_product_source) products = NULL;
    if (params->pair_count)
        LG_TRY(lg_product_source_create(context, source, params->pairs, params->pair_count,
                                        &products, error));
    source = products ? &products->base : source;
    LG_TRY((lg_uses_predictions(params) ? estimate_from_predictions : estimate_from_classes)(
        context, source, &resolved, ge_params, created, error));
    if (products)
        LG_TRY(lg_product_source_map_template(products, &created->template_info, error));

    if (cipher && cipher->disjoint_subkeys && params->subkeys.count)
        lg_warnings_add(&created->warnings, LG_OVERLAP_WARNING);
    *result = LG_TAKE(created);
    return LG_OK;
}

void lg_template_ge_result_destroy(lg_template_ge_result *result) {
    if (!result)
        return;
    lg_ge_result_destroy(result->ge);
    lg_template_info_clear(&result->template_info);
    lg_warnings_clear(&result->warnings);
    lg_release(result);
}
