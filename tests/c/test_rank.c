/* The typed key-rank and guessing-entropy API. */
#include "check.h"
#include "math/random.h"
#include "rank/score_source.h"

enum { SUBKEY_COUNT = 2, CANDIDATE_COUNT = 16, TRACE_COUNT = 40000 };

TEST(key_rank_counts_better_keys) {
    const double scores[] = {3, 2, 0, 10, 30, 20};
    LG_SCOPED(lg_context) context = NULL;
    lg_rank rank;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_compute_key_rank(context, (lg_score_table){scores, 2, 3, (uint16_t[]){1, 2}}, 0.1,
                                  &rank, &error));
    assert_near(exp2(rank.log2_rank), 5, 1e-9);
    assert_int_equal(lg_compute_key_rank(context,
                                         (lg_score_table){scores, 2, 3, (uint16_t[]){1, 3}}, 1,
                                         &rank, NULL),
                     LG_BAD_INPUT);
}

static lg_ge_result *estimate_ge(double advantage, bool is_cost_limited) {
    static float scores[TRACE_COUNT][SUBKEY_COUNT][CANDIDATE_COUNT];
    const uint8_t key[SUBKEY_COUNT] = {3, 12};
    lg_random random = lg_random_create_stream(1, LG_FOR_TESTS, 0, 0);
    for (size_t trace = 0; trace < TRACE_COUNT; trace++)
        for (size_t subkey = 0; subkey < SUBKEY_COUNT; subkey++)
            for (size_t i = 0; i < CANDIDATE_COUNT; i++)
                scores[trace][subkey][i] =
                    (float)(lg_random_draw_normal(&random) + (i == key[subkey]) * advantage);
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_score_source) source = NULL;
    lg_ge_result *result = NULL;
    lg_ge_params params;
    lg_ge_params_init(&params);
    params.is_cost_limited = is_cost_limited;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_score_source_create(
        lg_matrix_of(scores, LG_F32, TRACE_COUNT, sizeof *scores / sizeof(float)),
        lg_matrix_of(key, LG_U8, 1, SUBKEY_COUNT), &source, &error));
    assert_ok(lg_estimate_guessing_entropy(context, source, &params, &result, &error));
    return result;
}

/* A key with w wrong subkeys wins with probability Phi(-advantage sqrt(q w / 2)). */
static void check_curve(const lg_ge_result *result, double advantage) {
    for (const lg_ge_point *point = result->points; point < result->points + result->point_count;
         point++) {
        double z = advantage * sqrt((double)point->trace_count / 2);
        double expected = log2(1 + 15 * erfc(z / M_SQRT2) + 112.5 * erfc(z));
        assert_near(point->estimate.log2_ge, expected, 0.6);
    }
}

TEST(ge_curve_matches_closed_form) {
    LG_SCOPED(lg_ge_result) result = estimate_ge(0.5, false);
    check_curve(result, 0.5);
    assert_int_equal(result->trace_count, TRACE_COUNT);
    assert_int_equal(result->contradicted_subkeys.count, 0);
}

TEST(cost_limit_reads_fewer_traces_or_uses_gaussian_estimator) {
    LG_SCOPED(lg_ge_result) strong = estimate_ge(0.5, true);
    LG_SCOPED(lg_ge_result) weak = estimate_ge(0.08, true);
    check_curve(strong, 0.5);
    check_curve(weak, 0.08);
    assert_in_range(strong->trace_count, 1000, TRACE_COUNT / 4);
    assert_int_equal(strong->points[strong->point_count - 1].trace_count, TRACE_COUNT / 2);
    assert_true(strong->points[strong->point_count - 1].is_supported);
    assert_int_equal(weak->estimator, LG_ESTIMATOR_GEEA);
    assert_near(weak->traces_to_budget.value / strong->traces_to_budget.value, 39, 14);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(key_rank_counts_better_keys),
        cmocka_unit_test(ge_curve_matches_closed_form),
        cmocka_unit_test(cost_limit_reads_fewer_traces_or_uses_gaussian_estimator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
