/* The LDA API at each CPU level, against the closed form for two Gaussian classes. */
#include "check.h"
#include "math/random.h"
#include "model/lda.h"

enum { TRACE_COUNT = 20001, SAMPLE_COUNT = 3 };

TEST(posteriors_match_the_closed_form_for_integers_and_reals) {
    static double traces[TRACE_COUNT][SAMPLE_COUNT];
    static uint8_t labels[TRACE_COUNT];
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    for (size_t run = 0; run < 2 * LG_CPU_LEVEL_COUNT; run++) {
        lg_context_configure(context, 1 + run % 3, (lg_cpu_level)(run / 2));
        lg_random random = lg_random_create_stream(1, LG_FOR_TESTS, 0, 0);
        for (size_t row = 0; row < TRACE_COUNT; row++) {
            labels[row] = row % 2;
            for (size_t i = 0; i < SAMPLE_COUNT; i++) {
                double value = 100 * (lg_random_draw_normal(&random) + (i == 1) * labels[row]);
                traces[row][i] = run % 2 ? round(value) : value;
            }
        }
        lg_lda_params params;
        lg_lda_params_init(&params);
        params.class_count = 2;
        LG_SCOPED(lg_lda) lda = NULL;
        LG_SCOPED(lg_lda_model) model = NULL;
        assert_ok(lg_lda_create(&params, &lda, &error));
        assert_ok(lg_lda_update(lda, context,
                                lg_matrix_of(traces, LG_F64, TRACE_COUNT, SAMPLE_COUNT),
                                lg_matrix_of(labels, LG_U8, TRACE_COUNT, 1), &error));
        assert_ok(lg_lda_fit_model(lda, context, &model, &error));
        float posteriors[2];
        assert_ok(lg_lda_predict_log_proba(
            model, context, lg_matrix_of((double[]){0, 150, 0}, LG_F64, 1, SAMPLE_COUNT),
            (lg_matrix){0}, posteriors, &error));
        assert_near(posteriors[0], -log1p(exp(1)), 0.04); /* the log-odds are 1.5 - 0.5 */
        assert_near(posteriors[1], -log1p(exp(-1)), 0.04);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(posteriors_match_the_closed_form_for_integers_and_reals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
