/* Logarithms of tails against mpmath at 60 digits, and the way back from them. */
#include "check.h"
#include "math/noncentral.h"
#include "math/tails.h"

#define assert_log_p(actual, expected) assert_near(actual, expected, 1e-9 * (1 + fabs(expected)))

TEST(f_tails_match_reference) {
    static const double CASES[][4] = {
        {200, 39, 80000, -3607.99606913221},  {1.1, 255, 10000000.0, -2.03445636173507},
        {0.9, 255, 744, -0.172629876923987},  {5, 8, 91, -10.1966315773974},
        {1000000.0, 3, 4, -26.4270514227116}, {0.01, 2, 3, -0.00996681407800287},
    };
    for (size_t i = 0; i < LG_COUNT(CASES); i++)
        assert_log_p(lg_compute_log_f_tail(CASES[i][0], CASES[i][1], CASES[i][2]), CASES[i][3]);
}

TEST(t_tails_and_thresholds_match_reference) {
    static const double CASES[][3] = {
        {2.19089, 6, -2.64524898286563},        {0.3, 100, -0.268141073756067},
        {4.9, 100, -12.5069160283082},          {5.1, 100, -13.336211750508},
        {7.576892, 19990.5, -30.9296974815573}, {365.147, 399998, -57541.9834203869},
        {60, 4000000000.0, -1804.31960305056},  {10000000000.0, 3, -68.2866821702168},
    };
    for (size_t i = 0; i < LG_COUNT(CASES); i++) {
        assert_log_p(lg_compute_log_t_tails(-CASES[i][0], CASES[i][1]), CASES[i][2]);
        assert_near(lg_compute_t_threshold(CASES[i][2], CASES[i][1]) / CASES[i][0], 1, 1e-8);
    }
}

TEST(gamma_tails_match_reference) {
    static const double CASES[][3] = {
        {5, 0.5, -6.45961245415012},       {0.1, 3, -0.000154665030283861},
        {4000, 2.5, -3987.84323343376},    {21000, 21675, -1.81910290541927e-6},
        {24000, 21675, -120.123734725465}, {1000000.0, 128, -998736.983480354},
    };
    for (size_t i = 0; i < LG_COUNT(CASES); i++)
        assert_log_p(lg_compute_log_gamma_tail(CASES[i][0], CASES[i][1]), CASES[i][2]);
}

TEST(normal_tails_and_thresholds_match_reference) {
    static const double CASES[][2] = {
        {-3, -0.00135080996474819}, {0.5, -1.17591176159362},  {8, -35.0134371599145},
        {29.9, -451.322912458529},  {30.1, -457.329564416382}, {1000, -500007.826694812},
    };
    for (size_t i = 0; i < LG_COUNT(CASES); i++) {
        assert_log_p(lg_compute_log_normal_tail(CASES[i][0]), CASES[i][1]);
        assert_near(lg_compute_normal_threshold(CASES[i][1]), CASES[i][0], 1e-9);
    }
}

TEST(power_with_infinite_degrees_of_freedom_matches_normal) {
    for (int step = 0; step < 9; step++) {
        double shift = 0.5 * step * step;
        double critical = lg_compute_normal_threshold(log(0.5e-5));
        double power = exp(lg_compute_log_normal_tail(critical - shift)) +
                       exp(lg_compute_log_normal_tail(critical + shift));
        assert_near(lg_compute_f_power(1e-5, 1, 1e9, shift * shift), power, 1e-6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f_tails_match_reference),
        cmocka_unit_test(t_tails_and_thresholds_match_reference),
        cmocka_unit_test(gamma_tails_match_reference),
        cmocka_unit_test(normal_tails_and_thresholds_match_reference),
        cmocka_unit_test(power_with_infinite_degrees_of_freedom_matches_normal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
