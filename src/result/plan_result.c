#include "result/plan_result.h"

#include <math.h>

#include "detect/tests.h"
#include "math/correction.h"
#include "math/tails.h"

enum { CURVE_POINTS = 33 };

static void format_leak(const lg_scenario *scenario, double snr, char *text, size_t size) {
    if (scenario->product_variance)
        snprintf(text, size, "%s leakage of %zu shares, each at an SNR of %.3g,",
                 scenario->leakage.name, (size_t)scenario->plan->shares, snr);
    else if (!scenario->effect_per_snr)
        snprintf(text, size, "%s leakage at an SNR of %.3g", scenario->leakage.name, snr);
    else
        snprintf(text, size,
                 scenario->share ? "a difference of means of %.3g sigma"
                                 : "class means that spread by %.3g sigma",
                 lg_scenario_compute_effect(scenario, snr));
}

static void add_plan_summary(const lg_scenario *scenario, const lg_plan_result *plan,
                             lg_unknown unknown, double alpha, lg_result *result) {
    lg_operating_point point = plan->point;
    const char *test = lg_get_test_name(scenario->test.test);
    char leak[512];
    format_leak(scenario, point.snr, leak, sizeof leak);
    if (isinf(point.traces) && plan->simulated)
        lg_result_add_summary(result,
                              "Even %llu traces do not give the %s test %.0f%% power against %s; "
                              "--most-traces searches further.",
                              (unsigned long long)scenario->plan->max_trace_count, test,
                              100 * point.power, leak);
    else if (isinf(point.traces))
        lg_result_add_summary(
            result,
            "No number of traces lets the %s test find %s: the means of its classes do "
            "not differ. Try --order 2 or --test cmi.",
            test, leak);
    else if (isinf(point.snr))
        lg_result_add_summary(
            result, "With %.0f traces, the %s test does not reach %.0f%% power at any SNR.",
            point.traces, test, 100 * point.power);
    else if (unknown == LG_FIND_TRACES)
        lg_result_add_summary(
            result, "Record %.0f traces in all: the %s test then finds %s with %.4g%% power.",
            point.traces, test, leak, 100 * point.power);
    else
        lg_result_add_summary(result,
                              "With %.0f traces in all%s, the %s test finds %s with %.4g%% power.",
                              point.traces, unknown == LG_FIND_LEVEL ? " and the alpha below" : "",
                              test, leak, 100 * point.power);
    if (scenario->test.tvla)
        lg_result_add_summary(
            result, "A leak is |t| above 4.5, with the same sign, in each half of these traces.");
    else
        lg_result_add_summary(
            result,
            "Alpha is %.3g over %.0f test%s (%s), so each test runs at %.3g; it has %zu classes.",
            alpha, lg_scenario_count_tests(scenario),
            lg_scenario_count_tests(scenario) == 1 ? "" : "s",
            lg_get_correction_name(scenario->test.correction), point.level, scenario->classes);
}

static lg_status add_curve(const lg_scenario *scenario, const lg_plan_result *plan,
                           lg_unknown unknown, lg_result *result, lg_error *error) {
    lg_operating_point point = plan->point;
    if (!isfinite(point.traces + point.snr + plan->slope))
        return LG_OK;
    bool by_snr = unknown == LG_FIND_SNR;
    double *along = NULL, *power = NULL, reach = plan->simulated ? 1 : 3;
    LG_TRY(lg_result_add_array(result,
                               !by_snr                    ? "curve_traces"
                               : scenario->effect_per_snr ? "curve_effect"
                                                          : "curve_snr",
                               (size_t[4]){CURVE_POINTS}, &along, error));
    LG_TRY(lg_result_add_array(result, "curve_power", (size_t[4]){CURVE_POINTS}, &power, error));
    double z = lg_compute_normal_threshold(log1p(-fmax(0.001, fmin(0.999, point.power))));
    for (size_t i = 0; i < CURVE_POINTS; i++) {
        double shift = reach * (2.0 * (double)i / (CURVE_POINTS - 1) - 1);
        lg_operating_point moved = point;
        *(by_snr ? &moved.snr : &moved.traces) *= exp2(shift);
        along[i] = by_snr ? lg_scenario_compute_effect(scenario, moved.snr) : moved.traces;
        power[i] = plan->simulated ? lg_compute_normal_cdf(z + plan->slope * shift)
                                   : lg_compute_formula_power(scenario, moved);
    }
    return LG_OK;
}

static json_t *encode_count(double count) {
    return isfinite(count) ? json_integer((json_int_t)count) : json_null();
}

static void write_plan_members(const lg_scenario *scenario, const lg_plan_result *plan,
                               lg_unknown unknown, lg_result *result) {

    const char *names[] = {"traces", "power", scenario->effect_per_snr ? "effect" : "snr", "alpha"};
    lg_operating_point point = plan->point;
    double alpha = scenario->test.alpha, ends[] = {plan->low, plan->high};
    if (unknown == LG_FIND_LEVEL)
        alpha = lg_solve_increasing_function(lg_scenario_compute_level, scenario, point.level, 0);
    for (size_t i = 0; i < 2; i++) {
        ends[i] =
            unknown == LG_FIND_SNR ? lg_scenario_compute_effect(scenario, ends[i])
            : unknown == LG_FIND_LEVEL
                ? lg_solve_increasing_function(lg_scenario_compute_level, scenario, ends[i], 0)
                : ends[i];
        char key[32];
        snprintf(key, sizeof key, "%s_%s", names[unknown], i ? "high" : "low");
        lg_result_set_member(result, key,
                             unknown == LG_FIND_TRACES ? encode_count(ends[i])
                                                       : lg_encode_json_number(ends[i]));
    }
    json_auto_t *members = json_pack(
        "{s:o, s:f, s:o, s:o, s:f, s:f, s:I, s:I, s:s, s:s, s:b, s:I}", "traces",
        encode_count(point.traces), "power", point.power, "effect",
        lg_encode_json_number(
            scenario->effect_per_snr ? lg_scenario_compute_effect(scenario, point.snr) : NAN),
        "snr", lg_encode_json_number(point.snr), "alpha", alpha, "level", point.level, "tests",
        (json_int_t)lg_scenario_count_tests(scenario), "classes", (json_int_t)scenario->classes,
        "test", lg_get_test_name(scenario->test.test), "solved_for", names[unknown], "simulated",
        plan->simulated, "trials", (json_int_t)plan->trials);
    json_object_update(result->json, members);
    add_plan_summary(scenario, plan, unknown, alpha, result);
    if (plan->simulated && isfinite(ends[1]))
        lg_result_add_summary(
            result,
            "From %zu simulated runs of the test; the 95%% interval for %s is %.*g to %.*g.",
            plan->trials, names[unknown], unknown == LG_FIND_TRACES ? 12 : 3, ends[0],
            unknown == LG_FIND_TRACES ? 12 : 3, ends[1]);
}

static void write_pilot(lg_result *result, const lg_pilot *pilot) {
    lg_result_set_member(result, "pilot",
                         json_pack("{s:f, s:f, s:f, s:I}", "effect", pilot->effect,
                                   "standard_error", pilot->standard_error, "largest_peak",
                                   pilot->largest_peak, "traces_used",
                                   (json_int_t)pilot->trace_count));
    lg_result_add_summary(result,
                          "The pilot's largest peak is %.3g sigma; measured on traces that did not "
                          "pick it, it is %.3g +- %.3g.",
                          pilot->largest_peak, pilot->effect, pilot->standard_error);
}

lg_status lg_write_plan_result(lg_result *result, const lg_scenario *scenario,
                               const lg_plan_result *plan, lg_unknown unknown,
                               const lg_pilot *pilot, lg_error *error) {
    write_plan_members(scenario, plan, unknown, result);
    if (pilot->trace_count)
        write_pilot(result, pilot);
    return add_curve(scenario, plan, unknown, result, error);
}
