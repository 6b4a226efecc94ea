#include "cipher/cipher.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DECLARE_CIPHER(name, descriptor) extern const lg_cipher descriptor;
#define LIST_CIPHER(name, descriptor) &(descriptor),
LG_CIPHER_TABLE(DECLARE_CIPHER)
static const lg_cipher *const CIPHERS[] = {LG_CIPHER_TABLE(LIST_CIPHER)};

const lg_cipher *lg_get_cipher(size_t index) {
    return index < LG_COUNT(CIPHERS) ? CIPHERS[index] : NULL;
}

const lg_cipher *lg_find_cipher(const char *name) {
    for (size_t i = 0; name && i < LG_COUNT(CIPHERS); i++)
        if (strcasecmp(CIPHERS[i]->name, name) == 0)
            return CIPHERS[i];
    return NULL;
}

const char *lg_cipher_get_name(const lg_cipher *cipher) {
    return lg_resolve_cipher(cipher)->name;
}

const lg_key_variant *lg_cipher_find_key_variant(const lg_cipher *cipher, size_t key_size) {
    for (const lg_key_variant *variant = cipher->key_variants; variant->size; variant++)
        if (variant->size == key_size)
            return variant;
    return NULL;
}

lg_key_size_list lg_cipher_format_key_sizes(const lg_cipher *cipher) {
    lg_key_size_list list = {""};
    for (const lg_key_variant *variant = cipher->key_variants; variant->size; variant++) {
        size_t length = strlen(list.text);
        const char *separator = length == 0 ? "" : variant[1].size ? ", " : " or ";
        snprintf(list.text + length, sizeof list.text - length, "%s%zu", separator, variant->size);
    }
    return list;
}

bool lg_cipher_verify_key(const lg_cipher *cipher, const uint8_t *key, size_t key_size,
                          const lg_text_pair *pair) {
    uint8_t ciphertext[LG_MAX_BLOCK_SIZE];
    cipher->encrypt_blocks(key, key_size, pair->plaintext, 1, ciphertext);
    return memcmp(ciphertext, pair->ciphertext, cipher->block_size) == 0;
}

bool lg_complete_key(const lg_key_trial *trial, const uint8_t *subkeys, uint8_t *key) {
    const lg_cipher *cipher = trial->round->cipher;
    size_t free_bit_count = lg_cipher_find_key_variant(cipher, trial->key_size)->free_bit_count;
    for (uint32_t free_bits = 1U << free_bit_count; free_bits-- > 0;) {
        cipher->derive_key(trial->round, subkeys, trial->key_size, free_bits, key);
        if (lg_cipher_verify_key(cipher, key, trial->key_size, &trial->pair))
            return true;
    }
    return false;
}

size_t lg_test_candidates(const void *trial, const uint8_t *candidates, size_t count) {
    size_t subkey_count = ((const lg_key_trial *)trial)->round->cipher->subkey_count, row = 0;
    uint8_t key[LG_MAX_KEY_LENGTH];
    while (row < count && !lg_complete_key(trial, candidates + row * subkey_count, key))
        row++;
    return row;
}
