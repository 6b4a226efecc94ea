/* The typed attack API, on simulated AES traces. */
#include <string.h>

#include "attack/attack_result.h"
#include "batch/memory_source.h"
#include "check.h"
#include "math/random.h"
#include "model/template.h"

enum { TRACE_COUNT = 600, SUBKEY_COUNT = 16 };

typedef struct {
    uint8_t key[16], plaintexts[TRACE_COUNT][16], ciphertexts[TRACE_COUNT][16];
    double traces[TRACE_COUNT][SUBKEY_COUNT];
} simulated_capture;

static lg_batch simulate_batch(simulated_capture *capture, uint64_t seed) {
    const lg_cipher *aes = lg_find_cipher("aes");
    lg_random random = lg_random_create_stream(seed, LG_FOR_TESTS, 0, 0);
    for (size_t i = 0; i < SUBKEY_COUNT; i++) {
        capture->key[i] = (uint8_t)(17 * i + seed);
        for (size_t row = 0; row < TRACE_COUNT; row++) {
            uint8_t input = (uint8_t)(int64_t)(1e6 * lg_random_draw_normal(&random));
            capture->plaintexts[row][i] = input;
            capture->traces[row][i] =
                lg_random_draw_normal(&random) +
                __builtin_popcount(aes->compute_value(LG_SBOX_OUT, i, input, capture->key[i]));
        }
    }
    aes->encrypt_blocks(capture->key, 16, capture->plaintexts[0], TRACE_COUNT,
                        capture->ciphertexts[0]);
    return (lg_batch){.traces = lg_matrix_of(capture->traces, LG_F64, TRACE_COUNT, SUBKEY_COUNT),
                      .plaintext = lg_matrix_of(capture->plaintexts, LG_U8, TRACE_COUNT, 16),
                      .ciphertext = lg_matrix_of(capture->ciphertexts, LG_U8, TRACE_COUNT, 16)};
}

TEST(cpa_recovers_and_verifies_the_key) {
    static simulated_capture capture;
    lg_batch batch = simulate_batch(&capture, 1);
    lg_memory_source source = lg_create_memory_source(&batch);
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_attack_result) result = NULL;
    assert_ok(lg_context_create(&context, &error));
    lg_attack_params params = {0};
    assert_int_equal(lg_recover_key(context, &source.base, &params, &result, NULL), LG_BAD_USAGE);
    lg_attack_params_init(&params);
    assert_ok(lg_recover_key(context, &source.base, &params, &result, &error));
    assert_int_equal(result->verification, LG_VERIFIED);
    assert_int_equal(result->key_size, sizeof capture.key);
    assert_memory_equal(result->key, capture.key, sizeof capture.key);
    assert_int_equal(result->significant_count, SUBKEY_COUNT);
    assert_int_equal(result->subkeys[5].sample, 5);
}

TEST(trained_template_gives_guessing_entropy_under_another_key) {
    static simulated_capture captures[2];
    lg_memory_source sources[2];
    for (size_t i = 0; i < 2; i++) {
        lg_batch batch = simulate_batch(&captures[i], 2 + i);
        batch.key = lg_matrix_of(captures[i].key, LG_U8, 1, 16);
        sources[i] = lg_create_memory_source(&batch);
    }
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_template) model = NULL;
    LG_SCOPED(lg_template_ge_result) result = NULL;
    assert_ok(lg_context_create(&context, &error));
    lg_attack_params params;
    lg_attack_params_init(&params);
    assert_ok(lg_template_train(context, &sources[0].base, &params, &model, &error));
    assert_int_equal(lg_template_get_info(model)->key_dependence, LG_KEY_DEPENDENT);
    params.trained_template = model;
    lg_ge_params ge_params;
    lg_ge_params_init(&ge_params);
    ge_params.trace_counts = (const uint64_t[]){1, 100};
    ge_params.point_count = 2;
    assert_ok(
        lg_estimate_template_ge(context, &sources[1].base, &params, &ge_params, &result, &error));
    assert_true(result->ge->points[0].estimate.log2_ge > 100);
    assert_near(result->ge->points[1].estimate.log2_ge, 0, 0.1);
    assert_near(result->template_info.perceived_information, log2(3) / 2, 0.05); /* SNR 2 */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpa_recovers_and_verifies_the_key),
        cmocka_unit_test(trained_template_gives_guessing_entropy_under_another_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
