/* The power of the t-test and ANOVA in Gaussian noise, from the noncentral F distribution. */
#include <math.h>

#include "detect/decision.h"
#include "math/noncentral.h"
#include "math/tails.h"
#include "plan/scenario.h"

static const double MAX_TRACES = 1e18;
/* From this size on, Welch's test has the power of Student's, to within two points. */
static const double SMALL_GROUP_SIZE = 100;

/* Of the unit signal: the variance between the classes, and its fourth moment. */
static double compute_explained_variance(const lg_scenario *scenario, double *fourth) {
    double sums[256] = {0}, counts[256] = {0}, explained = 0;
    *fourth = 0;
    for (size_t value = 0; value < 256 && !scenario->leakage.is_masked; value++) {
        sums[scenario->class_table[value]] += scenario->leakage.level[value];
        counts[scenario->class_table[value]]++;
        *fourth += pow(scenario->leakage.level[value], 4) / 256;
    }
    for (size_t c = 0; c < scenario->classes; c++)
        explained += counts[c] ? sums[c] * sums[c] / counts[c] / 256 : 0;
    return scenario->effect_per_snr ? 1 : explained > 1e-12 ? fmin(1, explained) : 0;
}

/* The SNR of the shares' centred product. At one sample that is the Hermite polynomial of their
 * sum. */
static double compute_product_snr(const lg_scenario *scenario, double snr) {
    double share_count = (double)scenario->plan->shares;
    double fraction =
        scenario->product_variance *
        (scenario->plan->shares_apart
             ? pow(snr / (1 + snr), share_count)
             : tgamma(share_count + 1) * pow(snr / (1 + share_count * snr), share_count));
    return fraction / (1 - fraction);
}

static double compute_single_test_power(const lg_scenario *scenario, lg_operating_point point) {
    point.snr = scenario->product_variance ? compute_product_snr(scenario, point.snr) : point.snr;
    double fourth = 0, explained = compute_explained_variance(scenario, &fourth);
    double classes = (double)scenario->classes;
    if (point.traces <= classes)
        return 0;
    double noise = 1 + point.snr * (1 - explained); /* what the classes leave out is noise too */
    if (scenario->is_fixed_vs_random) {
        explained = scenario->share * (1 - scenario->share) * pow(scenario->leakage.level[0], 2);
        double mean = scenario->leakage.level[0] * sqrt(point.snr); /* of the fixed group */
        /* The spread of a product grows with its mean; a square's most of all. */
        double fixed_variance = !scenario->product_variance ? 1
                                : scenario->plan->shares == 2 && !scenario->plan->shares_apart
                                    ? pow(1 + M_SQRT2 * mean, 2)
                                    : 1 + mean * mean;
        noise = (1 - scenario->share) * fixed_variance + scenario->share * (1 + point.snr);
    }
    double degrees_of_freedom = point.traces - classes, group_size = scenario->share * point.traces;
    if (scenario->share && scenario->test.test == LG_T_TEST &&
        fmin(group_size, point.traces - group_size) < SMALL_GROUP_SIZE) {
        if (fmin(group_size, point.traces - group_size) < 2)
            return 0;
        degrees_of_freedom =
            lg_compute_welch_degrees_of_freedom(group_size, point.traces - group_size);
    }
    return lg_compute_f_power(point.level, classes - 1, degrees_of_freedom,
                              point.traces * point.snr * explained / noise);
}

double lg_compute_formula_power(const lg_scenario *scenario, lg_operating_point point) {
    if (!scenario->test.tvla)
        return compute_single_test_power(scenario, point);
    point.traces /= 2;
    point.level = exp(lg_compute_log_t_tails(LG_TVLA_THRESHOLD, fmax(1, point.traces - 2)));
    return pow(compute_single_test_power(scenario, point), 2);
}

bool lg_is_formula_valid(const lg_scenario *scenario, lg_operating_point point) {
    const lg_detect_params *test = &scenario->test;
    if ((test->test != LG_T_TEST && test->test != LG_ANOVA) || test->order > 1 ||
        test->null == LG_FITTED || test->null == LG_COUNTED || test->permutation_count ||
        scenario->plan->simulate)
        return false;
    if (scenario->effect_per_snr || !isfinite(point.traces))
        return true;
    /* The formula takes every class as filled, and the signal that a capture happens to hold as
     * its average. Neither is so for few traces, or for a leak of rare values. */
    double fourth = 0;
    compute_explained_variance(scenario, &fourth);
    return point.traces >= 3 * (double)scenario->classes && point.traces >= 100 * (fourth - 1);
}

typedef struct {
    const lg_scenario *scenario;
    lg_operating_point point;
    lg_unknown unknown;
} solver_args;

/* Each unknown is searched on a scale on which power rises, from 0 up. */
static lg_operating_point get_operating_point(const solver_args *args, double x) {
    lg_operating_point point = args->point;
    if (args->unknown == LG_FIND_TRACES)
        point.traces = fmin(x, MAX_TRACES);
    else if (args->unknown == LG_FIND_SNR)
        point.snr = fmin(x, 1e15);
    else
        point.level = exp(-fmin(1 / x, 690));
    return point;
}

static double compute_power_at(double x, const void *args) {
    return lg_compute_formula_power(((const solver_args *)args)->scenario,
                                    get_operating_point(args, x));
}

lg_plan_result lg_solve_by_formula(const lg_scenario *scenario, lg_operating_point point,
                                   lg_unknown unknown) {
    solver_args args = {scenario, point, unknown};
    double value = 0;
    if (unknown == LG_FIND_POWER) {
        value = point.power = lg_compute_formula_power(scenario, point);
        return (lg_plan_result){point, value, value};
    }
    bool reachable = unknown == LG_FIND_LEVEL || compute_power_at(MAX_TRACES, &args) >= point.power;
    double x = reachable ? lg_solve_increasing_function(compute_power_at, &args, point.power, 0)
                         : INFINITY;
    if (unknown == LG_FIND_TRACES)
        value = point.traces = fmax(4, ceil(x));
    else if (unknown == LG_FIND_SNR)
        value = point.snr = x;
    else
        value = point.level = get_operating_point(&args, x).level;
    return (lg_plan_result){point, value, value};
}
