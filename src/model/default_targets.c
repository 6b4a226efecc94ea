#include "model/default_targets.h"

#include "analysis/cipher_identification.h"

void lg_attack_params_init(lg_attack_params *params) {
    *params = (lg_attack_params){
        .struct_size = sizeof *params,
        .target = LG_NO_TARGET,
        .model = LG_NO_MODEL,
        .budget = LG_DEFAULT_BUDGET,
        .covariance = LG_ANY_COVARIANCE,
    };
}

static bool has_block(const lg_source_shape *shape, const lg_cipher *cipher, lg_field field) {
    return shape->width[field] == cipher->block_size;
}

static void append_target(lg_target_list *list, const lg_cipher *cipher, lg_target target) {
    if (list->count < LG_COUNT(list->items))
        list->items[list->count++] = (lg_target_choice){cipher, target};
}

static void append_cipher_targets(lg_target_list *list, const lg_attack_params *params,
                                  const lg_source_shape *shape, const lg_cipher *cipher) {
    size_t first = list->count;
    bool has_both_texts =
        has_block(shape, cipher, LG_PLAINTEXT) && has_block(shape, cipher, LG_CIPHERTEXT);
    if (params->target != LG_NO_TARGET) {
        append_target(list, cipher, params->target);
        return;
    }
    for (const lg_target *target = cipher->default_targets; *target != LG_NO_TARGET; target++) {
        lg_field field = lg_target_get_input_field(*target);
        bool is_available = list->count == first
                                ? shape->width[field] > 0
                                : has_block(shape, cipher, field) && !params->outer_key_size;
        /* A leak of the plaintext resembles a key of zeros there, so it needs confirmation. */
        if (*target == LG_SBOX_IN)
            is_available &= has_both_texts || (shape->width[LG_KEY] && !shape->is_piped);
        if (is_available)
            append_target(list, cipher, *target);
    }
    if (list->count == first)
        append_target(list, cipher, cipher->default_targets[0]);
}

lg_target_list lg_list_default_targets(const lg_attack_params *params,
                                       const lg_source_shape *shape) {
    lg_target_list list = {0};
    const size_t *width = shape->width;
    bool has_text = width[LG_PLAINTEXT] || width[LG_CIPHERTEXT];
    if (params->target == LG_NO_TARGET && width[LG_LABELS] &&
        (params->prefers_labels || !has_text)) {
        append_target(&list, NULL, LG_NO_TARGET);
    } else if (params->intermediates.data) {
        bool is_plaintext = width[LG_PLAINTEXT] || !has_text;
        append_target(&list, NULL,
                      params->target != LG_NO_TARGET ? params->target
                      : is_plaintext                 ? LG_PLAINTEXT_BYTE
                                                     : LG_CIPHERTEXT_BYTE);
    } else {
        /* Texts of another block size than the default cipher's: verification picks the cipher. */
        const lg_cipher *cipher = NULL, *default_cipher = lg_resolve_cipher(params->cipher);
        for (size_t i = 0; !params->cipher && (cipher = lg_get_cipher(i)); i++)
            if (cipher->block_size != default_cipher->block_size &&
                has_block(shape, cipher, LG_PLAINTEXT) && has_block(shape, cipher, LG_CIPHERTEXT) &&
                (!width[LG_KEY] || lg_cipher_accepts_key_size(cipher, width[LG_KEY])) &&
                (params->target == LG_NO_TARGET || cipher->target_mask >> params->target & 1))
                append_cipher_targets(&list, params, shape, cipher);
        if (list.count == 0 || params->target == LG_NO_TARGET)
            append_cipher_targets(&list, params, shape, default_cipher);
    }
    return list;
}

lg_status lg_resolve_attack_params(lg_batch_source *source, const lg_attack_params *params,
                                   lg_attack_params *resolved, lg_error *error) {
    if (params->struct_size != sizeof *params)
        return lg_fail(error, LG_BAD_USAGE, "struct_size is %zu; call lg_attack_params_init",
                       params->struct_size);
    if (params->method > LG_TEMPLATE || params->target < LG_NO_TARGET ||
        params->target >= LG_TARGETS || params->model < LG_NO_MODEL ||
        params->model >= LG_BIT_0 + LG_BITS || params->outer_key_size > LG_MAX_OUTER_KEY_SIZE)
        return lg_fail(error, LG_BAD_USAGE,
                       "method, target, model or outer_key_size is out of range");
    if (source->shape.samples == 0)
        return lg_fail(error, LG_BAD_USAGE, "an attack needs traces");
    *resolved = *params;
    if (params->cipher || params->intermediates.data || params->trained_template)
        return LG_OK;
    return lg_identify_cipher(source, &resolved->cipher, error);
}

lg_status lg_select_attack_set(lg_batch_source **source, const lg_attack_params *params,
                               lg_random_group **group, lg_warning_list *warnings,
                               lg_error *error) {
    lg_target_list targets = lg_list_default_targets(params, &(*source)->shape);
    bool is_read_once = params->method != LG_TEMPLATE && targets.count == 1 && !params->pair_count;
    if (params->hypotheses.data || targets.items[0].target == LG_NO_TARGET ||
        ((*source)->shape.is_piped && is_read_once))
        return LG_OK;
    LG_TRY(lg_source_count_traces(*source, error));
    return lg_select_random_group(source, group, warnings, error);
}
