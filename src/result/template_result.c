#include "result/attack_result.h"
#include "result/ge_result.h"

static json_t *encode_row(const double *values, size_t count, bool is_integer) {
    json_t *row = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(row, is_integer ? json_integer((json_int_t)values[i])
                                              : lg_encode_json_number(values[i]));
    return row;
}

static json_t *encode_positions(const lg_array *positions) {
    json_t *rows = positions->values ? json_array() : NULL;
    for (size_t i = 0; rows && i < positions->shape[0]; i++)
        json_array_append_new(rows, encode_row(positions->values + i * positions->shape[1],
                                               positions->shape[1], true));
    return rows;
}

void lg_serialize_template_info(const lg_template_info *info, lg_result *result) {
    const char *covariance = info->covariance == LG_PER_CLASS ? "per-class" : "pooled";
    json_t *description = json_pack(
        "{s:s, s:s, s:s, s:I, s:f, s:f, s:I, s:I, s:o, s:o, s:o, s:o*, s:I, s:o, s:f, s:I}",
        "target", info->target_name, "model", lg_get_model_name(info->model), "covariance",
        covariance, "points", (json_int_t)info->poi_count, "shrinkage", info->shrinkage, "sharing",
        info->sharing, "trained_on", (json_int_t)info->profiling_count, "validated_on",
        (json_int_t)info->validation_count, "validated_information",
        lg_encode_json_number(info->validated_information), "dimensions",
        encode_row(info->dimensions.values, info->dimensions.shape[0], true), "samples",
        encode_positions(&info->samples), "second_samples", encode_positions(&info->second_samples),
        "scored", (json_int_t)info->scored_count, "key_dependent",
        info->key_dependence == LG_KEY_DEPENDENCE_UNTESTED
            ? json_null()
            : json_boolean(info->key_dependence == LG_KEY_DEPENDENT),
        "gain", info->gain, "shares", (json_int_t)info->share_count);
    bool is_scored = info->subkey_information.values != NULL;
    if (is_scored) {
        json_object_set_new(description, "perceived_information",
                            lg_encode_json_number(info->perceived_information));
        json_object_set_new(
            description, "byte_information",
            encode_row(info->subkey_information.values, info->subkey_information.shape[0], false));
    }
    lg_result_set_member(result, "template", description);
    const char *noun = info->cipher ? info->cipher->subkey_noun : "byte";
    lg_result_add_summary(
        result,
        "The template (%s of %s%s, %s covariance, %zu %s%s a %s) was trained on %zu traces. Its "
        "perceived information is %.3g bit a %s on %s traces.",
        lg_get_model_name(info->model), info->share_count > 1 ? "both shares of " : "",
        info->target_name, covariance, info->poi_count,
        info->second_samples.values && info->share_count == 1 ? "pair" : "point",
        info->poi_count == 1 ? "" : "s", noun, info->profiling_count,
        is_scored ? info->perceived_information : info->validated_information, noun,
        is_scored ? "the scored" : "held-out training");
}

lg_status lg_serialize_template_ge(lg_template_ge_result *ge, bool lists_all_points,
                                   lg_result *result, lg_error *error) {
    lg_result_add_warnings(result, &ge->warnings);
    LG_TRY(lg_serialize_ge_result(ge->ge, lists_all_points, result, error));
    lg_serialize_template_info(&ge->template_info, result);
    return LG_OK;
}

void lg_serialize_shares(const lg_share_result *shares, lg_result *result) {
    json_t *list = json_array();
    if (shares->subkey_count)
        lg_result_add_table(result, "Shares",
                            "byte\tmask\tmask SNR\tsample\tmasked value SNR\tsample");
    for (size_t i = 0; i < shares->subkey_count; i++) {
        const lg_subkey_shares *subkey = &shares->subkeys[i];
        json_array_append_new(
            list, json_pack("{s:I, s:I, s:o, s:I, s:o, s:I}", "byte", (json_int_t)subkey->index,
                            "mask", (json_int_t)subkey->mask_index, "mask_snr",
                            lg_encode_json_number(subkey->mask_snr), "mask_sample",
                            (json_int_t)subkey->mask_sample, "masked_snr",
                            lg_encode_json_number(subkey->masked_snr), "masked_sample",
                            (json_int_t)subkey->masked_sample));
        lg_result_add_row(result, "%zu\t%zu\t%.3g\t%zu\t%.3g\t%zu", subkey->index,
                          subkey->mask_index, subkey->mask_snr, subkey->mask_sample,
                          subkey->masked_snr, subkey->masked_sample);
    }
    lg_result_set_member(result, "shares", list);
}

const char *lg_describe_ge_availability(lg_ge_availability availability) {
    return availability == LG_GE_CIPHERTEXT_MISMATCH
               ? LG_CIPHERTEXT_MISMATCH_REASON
               : "the input leaks, but nothing shows that the leak depends on the key: wrong keys "
                 "explain it as well as the given one; check the key, or profile with random keys";
}
