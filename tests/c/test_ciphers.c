/* Each cipher against its standard's test vectors, and its descriptor against itself. */
#include <string.h>

#include "check.h"
#include "cipher/target.h"
#include "math/random.h"
#include "util/parse.h"

TEST(ciphers_match_published_vectors) {
    static const char COUNTING[] = "000102030405060708090a0b0c0d0e0f";
    static const char *const VECTORS[][4] = {
        {"aes", COUNTING, "00112233445566778899aabbccddeeff", "69c4e0d86a7b0430d8cdb78070b4c55a"},
        {"des", "133457799bbcdff1", "0123456789abcdef", "85e813540f0ab405"},
        {"des", "0101010101010101", "8000000000000000", "95f8a5e5dd31d900"},
        {"tdes", "0123456789abcdef23456789abcdef01456789abcdef0123", "5468652071756663",
         "a826fd8ce53b855f"},
        {"present", "00000000000000000000", "0000000000000000", "5579c1387b228445"},
        {"present", "ffffffffffffffffffff", "0000000000000000", "e72c46c0f5945049"},
        {"present", "00000000000000000000", "ffffffffffffffff", "a112ffc72f68417b"},
        {"present", "ffffffffffffffffffff", "ffffffffffffffff", "3333dcd3213210d2"},
        {"present", "00000000000000000000000000000000", "0000000000000000", "96db702a2e6900af"},
        {"ascon128", COUNTING, COUNTING, "e355159f292911f794cb1432a0103a8a"},
        {"ascon-aead128", COUNTING, "101112131415161718191a1b1c1d1e1f",
         "4f9c278211bec9316bf68f46ee8b2ec6"},
    };
    for (size_t i = 0; i < LG_COUNT(VECTORS); i++) {
        const lg_cipher *cipher = lg_find_cipher(VECTORS[i][0]);
        uint8_t key[LG_MAX_KEY_LENGTH], plaintext[LG_MAX_BLOCK_SIZE], ciphertext[LG_MAX_BLOCK_SIZE];
        size_t key_size = lg_parse_hex(VECTORS[i][1], key, sizeof key);
        lg_parse_hex(VECTORS[i][2], plaintext, sizeof plaintext);
        cipher->encrypt_blocks(key, key_size, plaintext, 1, ciphertext);
        char actual[2 * LG_MAX_BLOCK_SIZE + 1];
        lg_format_hex(ciphertext, cipher->block_size, actual);
        assert_string_equal(actual, VECTORS[i][3]);
    }
}

static void draw_key_and_pair(const lg_cipher *cipher, size_t key_size, uint64_t seed, uint8_t *key,
                              lg_text_pair *pair) {
    lg_random random = lg_random_create_stream(seed, LG_FOR_TESTS, 0, 0);
    for (size_t i = 0; i < key_size + cipher->block_size; i++)
        *(i < key_size ? &key[i] : &pair->plaintext[i - key_size]) =
            (uint8_t)(int64_t)(1e6 * lg_random_draw_normal(&random));
    cipher->encrypt_blocks(key, key_size, pair->plaintext, 1, pair->ciphertext);
}

TEST(correct_subkeys_yield_the_key_for_each_cipher_size_and_target) {
    const lg_cipher *cipher = NULL;
    for (size_t i = 0; (cipher = lg_get_cipher(i)); i++)
        for (const lg_key_variant *variant = cipher->key_variants; variant->size; variant++)
            for (const lg_target *target = cipher->default_targets; *target != LG_NO_TARGET;
                 target++) {
                lg_cipher_round round = {cipher, *target, variant->attack_count - 1};
                lg_key_trial trial = {&round, variant->size};
                uint8_t key[LG_MAX_KEY_LENGTH], recovered[LG_MAX_KEY_LENGTH];
                draw_key_and_pair(cipher, variant->size, i + 8 * (size_t)*target, key, &trial.pair);
                cipher->derive_subkeys(*target, round.depth, key, variant->size,
                                       round.outer_subkeys);
                assert_true(lg_complete_key(
                    &trial, round.outer_subkeys + round.depth * cipher->subkey_count, recovered));
                for (size_t j = 0; j < variant->size; j++) /* DES ignores bit 0 */
                    assert_in_range(key[j] ^ recovered[j], 0, cipher->candidate_bits == 6);
            }
}

/* Each S-box lookup of DES is reached from both texts, so this covers all tables. */
TEST(des_rounds_agree_from_plaintext_and_ciphertext) {
    const lg_cipher *des = lg_find_cipher("des");
    for (uint64_t seed = 0; seed < 64; seed++) {
        uint8_t key[8], forward[8], backward[8];
        lg_text_pair pair;
        draw_key_and_pair(des, sizeof key, seed, key, &pair);
        for (size_t round = 1; round <= 16; round++) {
            lg_value_calculator calculator;
            lg_value_calculator_init(&calculator, des, LG_SBOX_OUT, round);
            lg_compute_intermediates(&calculator, lg_matrix_of(pair.plaintext, LG_U8, 1, 8),
                                     lg_matrix_of(key, LG_U8, 1, 8), forward);
            lg_value_calculator_init(&calculator, des, LG_LAST_ROUND, 17 - round);
            lg_compute_intermediates(&calculator, lg_matrix_of(pair.ciphertext, LG_U8, 1, 8),
                                     lg_matrix_of(key, LG_U8, 1, 8), backward);
            assert_memory_equal(forward, backward, sizeof forward);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ciphers_match_published_vectors),
        cmocka_unit_test(correct_subkeys_yield_the_key_for_each_cipher_size_and_target),
        cmocka_unit_test(des_rounds_agree_from_plaintext_and_ciphertext),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
