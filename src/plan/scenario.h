/* A test, a leak, and the four quantities of which a plan finds one from the other three. */
#pragma once

#include "detect/detect.h"
#include "plan/leakage.h"
#include "plan/params.h"

typedef enum { LG_FIND_TRACES, LG_FIND_POWER, LG_FIND_SNR, LG_FIND_LEVEL } lg_unknown;

typedef struct {
    double traces;
    double power;
    double snr;
    double level; /* of a single test, after correction */
} lg_operating_point;

/* A byte is uniform; it leaks through `leakage`, and `class_table` gives its class. */
typedef struct {
    lg_detect_params test; /* its partition is ignored */
    const lg_plan_params *plan;
    lg_leakage leakage;
    uint8_t class_table[256];
    size_t classes;
    double share; /* of group 0, where the leak is a plain difference of two groups; else 0 */
    /* For a masked device, `leakage` is the mean product of the shares' signals, scaled from this
     * variance. */
    double product_variance;
    bool is_fixed_vs_random; /* group 0, a `share` of the traces, has the value 0 */
    double effect_per_snr;   /* for the user's --effect: effect^2 = this * snr; 0 with a model */
} lg_scenario;

/* Two groups whose means differ, or classes whose means rise evenly (256: as Hamming weights). */
void lg_scenario_set_mean_effect(lg_scenario *scenario, size_t classes, double share);

/* Replaces the leakage of one share by that of the centred product of `plan->shares` of them. */
lg_status lg_scenario_apply_masking(lg_scenario *scenario, lg_error *error);

/* With shares apart, each tuple of samples is a test. */
double lg_scenario_count_tests(const lg_scenario *scenario);

/* The level of each test at a family-wise `alpha`, in the form of lg_solve_increasing_function. */
double lg_scenario_compute_level(double alpha, const void *scenario);

typedef struct {
    lg_operating_point point; /* the unknown is infinite if no value within the limits suffices */
    double low, high;         /* a 95% interval for the unknown; the value itself if exact */
    bool simulated;
    size_t trials;
    /* The power curve against traces (or SNR, where that is the unknown), for simulated plans:
     * power = Phi(z(point.power) + slope * log2(x / point's x)). */
    double slope;
} lg_plan_result;

/* In the user's terms: --effect, or else the SNR itself. */
double lg_scenario_compute_effect(const lg_scenario *scenario, double snr);

/* By formula where one applies, else by simulation. */
lg_status lg_scenario_solve(const lg_scenario *scenario, lg_context *context,
                            lg_operating_point point, lg_unknown unknown, lg_plan_result *plan,
                            lg_error *error);

/* Whether a noncentral distribution gives the power at this point. */
bool lg_is_formula_valid(const lg_scenario *scenario, lg_operating_point point);
double lg_compute_formula_power(const lg_scenario *scenario, lg_operating_point point);
lg_plan_result lg_solve_by_formula(const lg_scenario *scenario, lg_operating_point point,
                                   lg_unknown unknown);

/* Runs the test itself on simulated traces. `log10_p` takes `trials` values; `batch` names the
 * random streams; `group` says how many trials in a row share their labels. */
lg_status lg_run_trials(const lg_scenario *scenario, lg_context *context, lg_operating_point point,
                        size_t trials, uint32_t batch, double *log10_p, size_t *group,
                        lg_error *error);

lg_status lg_solve_by_simulation(const lg_scenario *scenario, lg_context *context,
                                 lg_unknown unknown, lg_plan_result *plan, lg_error *error);
