#include "plan/scenario.h"

#include <string.h>

#include "math/correction.h"

double lg_scenario_count_tests(const lg_scenario *scenario) {
    const lg_plan_params *plan = scenario->plan;
    if (!plan->shares_apart)
        return (double)plan->samples * (double)lg_max(scenario->test.order, plan->shares);
    double count = 1;
    for (size_t i = 0; i < plan->shares; i++)
        count *= (double)(plan->samples - lg_min(plan->samples, i)) / (double)(i + 1);
    return fmax(1, round(count));
}

lg_status lg_scenario_apply_masking(lg_scenario *scenario, lg_error *error) {
    const float *level = scenario->leakage.level;
    double products[256], variance = 0;
    for (size_t value = 0; value < 256; value++)
        products[value] = level[value];
    for (size_t share = 1; share < scenario->plan->shares; share++) {
        double convolved[256] = {0};
        for (size_t value = 0; value < 256; value++)
            for (size_t mask = 0; mask < 256; mask++)
                convolved[value] += products[value ^ mask] * level[mask] / 256;
        memcpy(products, convolved, sizeof products);
    }
    for (size_t value = 0; value < 256; value++)
        variance += products[value] * products[value] / 256;
    scenario->product_variance = variance;
    if (scenario->leakage.is_masked || !lg_leakage_set_levels(products, &scenario->leakage))
        return lg_fail(error, LG_BAD_USAGE,
                       "the variance model has two shares already; drop --shares");
    return LG_OK;
}

double lg_scenario_compute_level(double alpha, const void *parameters) {
    const lg_scenario *scenario = parameters;
    return alpha >= 1 ? INFINITY
                      : pow(10, lg_compute_log10_level(scenario->test.correction, alpha,
                                                       lg_scenario_count_tests(scenario), 1));
}

void lg_scenario_set_mean_effect(lg_scenario *scenario, size_t classes, double share) {
    *scenario =
        (lg_scenario){scenario->test, scenario->plan, .classes = classes, .effect_per_snr = 1};
    double values[256];
    for (size_t value = 0; value < 256; value++) {
        scenario->class_table[value] = (uint8_t)(value * classes / 256);
        values[value] = classes == 256 ? __builtin_popcount(value) : scenario->class_table[value];
    }
    lg_leakage_set_levels(values, &scenario->leakage);
    if (classes == 2) {
        scenario->share = share;
        scenario->effect_per_snr = 1 / (share * (1 - share));
    }
}

double lg_scenario_compute_effect(const lg_scenario *scenario, double snr) {
    return scenario->effect_per_snr ? sqrt(snr * scenario->effect_per_snr) : snr;
}

lg_status lg_scenario_solve(const lg_scenario *scenario, lg_context *context,
                            lg_operating_point point, lg_unknown unknown, lg_plan_result *plan,
                            lg_error *error) {
    if (scenario->test.test == LG_T_TEST && scenario->classes != 2)
        return lg_fail(error, LG_BAD_USAGE, "a t-test compares two groups, not %zu",
                       scenario->classes);
    if (unknown != LG_FIND_POWER && unknown != LG_FIND_LEVEL && point.power <= point.level)
        return lg_fail(error, LG_BAD_USAGE,
                       "--power must be above the false-alarm rate of a test, %g", point.level);
    if (unknown == LG_FIND_TRACES)
        point.traces = INFINITY;
    if (scenario->product_variance || scenario->is_fixed_vs_random || scenario->test.tvla) {
        if ((scenario->test.test != LG_T_TEST && scenario->test.test != LG_ANOVA) ||
            scenario->plan->simulate || (scenario->test.tvla && unknown == LG_FIND_LEVEL))
            return lg_fail(error, LG_BAD_USAGE,
                           "--shares, --fixed-vs-random and --tvla are planned by formula, for "
                           "--test t or anova; --tvla fixes alpha");
        *plan = lg_solve_by_formula(scenario, point, unknown);
        return LG_OK;
    }
    if (lg_is_formula_valid(scenario, point)) {
        *plan = lg_solve_by_formula(scenario, point, unknown);
        if (lg_is_formula_valid(scenario, plan->point) ||
            plan->point.traces > (double)scenario->plan->max_trace_count)
            return LG_OK;
    }
    plan->point = point;
    return lg_solve_by_simulation(scenario, context, unknown, plan, error);
}
