#include "check.h"
#include "cipher/aes.h"
#include "math/random.h"
#include "util/parse.h"

TEST(aes_matches_fips_197_vector) {
    uint8_t key[16], plaintext[16], ciphertext[16];
    char text[33];
    lg_parse_hex("2b7e151628aed2a6abf7158809cf4f3c", key, 16);
    lg_parse_hex("3243f6a8885a308d313198a2e0370734", plaintext, 16);
    lg_aes_encrypt(key, 16, plaintext, 1, ciphertext);
    lg_format_hex(ciphertext, 16, text);
    assert_string_equal(text, "3925841d02dc09fbdc118597196a0b32");
}

TEST(aes_rounds_match_nettle_and_key_schedule_inverts) {
    lg_random random = lg_random_create_stream(1, LG_FOR_TESTS, 0, 0);
    for (size_t trial = 0; trial < 300; trial++) {
        uint8_t drawn[48], ours[16], theirs[16];
        for (size_t i = 0; i < sizeof drawn; i++)
            drawn[i] = (uint8_t)lg_random_draw_word(&random);
        size_t length = 16 + trial % 3 * 8;
        lg_aes aes;
        lg_aes_expand_key(&aes, drawn, length);
        lg_aes_run_rounds(&aes, drawn + 32, aes.rounds, ours);
        lg_aes_encrypt(drawn, length, drawn + 32, 1, theirs);
        assert_memory_equal(ours, theirs, 16);
        if (length == 16) {
            lg_aes_invert_key_schedule(aes.round_keys[10], 16, ours);
            assert_memory_equal(ours, drawn, 16);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aes_matches_fips_197_vector),
        cmocka_unit_test(aes_rounds_match_nettle_and_key_schedule_inverts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
