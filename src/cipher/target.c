#include "cipher/target.h"

#include "util/parse.h"

const char *lg_get_target_name(lg_target target) {
    static const char *const NAMES[] = {"sbox-out",       "sbox-in",   "last-round",
                                        "last-round-xor", "plaintext", "ciphertext",
                                        "sbox-out-xor",   "round-out", "round-xor"};
    return NAMES[target];
}

const char *lg_get_model_name(lg_model model) {
    static const char *const NAMES[] = {"hw",   "id",   "bits", "bit0", "bit1", "bit2",
                                        "bit3", "bit4", "bit5", "bit6", "bit7"};
    return NAMES[model];
}

bool lg_target_is_last_round(lg_target target) {
    return target == LG_LAST_ROUND || target == LG_LAST_ROUND_XOR;
}

lg_field lg_target_get_input_field(lg_target target) {
    return lg_target_is_last_round(target) || target == LG_CIPHERTEXT_BYTE ? LG_CIPHERTEXT
                                                                           : LG_PLAINTEXT;
}

bool lg_target_needs_key(lg_target target) {
    return target != LG_PLAINTEXT_BYTE && target != LG_CIPHERTEXT_BYTE;
}

bool lg_target_is_distance(lg_target target) {
    return target == LG_LAST_ROUND_XOR || target == LG_SBOX_OUT_XOR;
}

size_t lg_model_count_classes(lg_model model) {
    return model == LG_HAMMING_WEIGHT ? 9 : model >= LG_BIT_0 ? 2 : 256;
}

size_t lg_model_count_narrow_classes(lg_model model, size_t value_bits) {
    return lg_model_get_class(model, (uint8_t)((1U << value_bits) - 1)) + 1U;
}

uint8_t lg_model_get_class(lg_model model, uint8_t value) {
    if (model == LG_HAMMING_WEIGHT)
        return (uint8_t)__builtin_popcount(value);
    return model >= LG_BIT_0 ? value >> (model - LG_BIT_0) & 1 : value;
}

void lg_model_fill_class_table(lg_model model, uint8_t class_table[256]) {
    for (size_t value = 0; value < 256; value++)
        class_table[value] = lg_model_get_class(model, (uint8_t)value);
}

lg_status lg_select_bytes(const char *list, size_t available, lg_byte_selection *bytes,
                          lg_error *error) {
    bool chosen[256] = {0};
    available = lg_min(available, LG_COUNT(chosen));
    LG_OWNED uint64_t *listed = NULL;
    size_t count = 0;
    if (list)
        LG_TRY(lg_parse_list("byte", list, available - 1, &listed, &count, error));
    for (size_t i = 0; i < count; i++)
        chosen[listed[i]] = true;
    bytes->count = 0;
    for (size_t byte = 0; byte < available; byte++)
        if (!list || chosen[byte])
            bytes->index[bytes->count++] = (uint8_t)byte;
    return LG_OK;
}

lg_status lg_resolve_byte_selection(const lg_byte_selection *requested, size_t available,
                                    lg_byte_selection *bytes, lg_error *error) {
    if (requested->count == 0)
        return lg_select_bytes(NULL, available, bytes, error);
    for (size_t i = 0; i < requested->count; i++)
        if (i >= LG_COUNT(requested->index) || requested->index[i] >= available ||
            (i > 0 && requested->index[i] <= requested->index[i - 1]))
            return lg_fail(error, LG_BAD_USAGE, "--byte: expected ascending indices from 0 to %zu",
                           available - 1);
    *bytes = *requested;
    return LG_OK;
}
