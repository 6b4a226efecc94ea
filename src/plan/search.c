/* Solving a plan by simulation: bracket the answer with a few trials, then spend the rest near it
 * and fit a probit line through them all. */
#include <math.h>
#include <stdlib.h>

#include "math/tails.h"
#include "plan/scenario.h"

enum { MAX_PROBES = 96, BRACKET_TRIALS = 48 };

static const double Z_95 = 1.959964, NEAR = 1.1; /* probes this far off, in log2, enter the fit */
static const double DEFAULT_SLOPE = 1.6, SLOPE_SPREAD = 1.5, LOWEST_SNR = -50, HIGHEST_SNR = 24;

typedef struct {
    double x; /* log2 of the unknown */
    double detected, trials;
    double weight; /* below 1 where trials that share labels go together */
} probe;

typedef struct {
    const lg_scenario *scenario;
    lg_context *context;
    lg_operating_point point;
    lg_unknown unknown;
    double lowest, highest;
    probe probes[MAX_PROBES];
    uint32_t count;
} search;

static probe count_detections(const double *log10_p, size_t trials, size_t group, double level) {
    probe created = {.trials = (double)trials, .weight = 1};
    double squares = 0, groups = (double)lg_ceil_div(trials, group);
    for (size_t first = 0; first < trials; first += group) {
        double detected = 0, size = (double)lg_min(group, trials - first);
        for (size_t i = first; i < first + (size_t)size; i++)
            detected += log10_p[i] <= log10(level) + 1e-12;
        created.detected += detected;
        squares += detected * detected / size;
    }
    double power = created.detected / created.trials, spread = squares - created.detected * power;
    if (groups >= 4 && spread > 0)
        created.weight = fmin(1, power * (1 - power) * (groups - 1) / spread);
    return created;
}

static lg_status run_probe(search *args, double x, size_t trials, double *power, lg_error *error) {
    lg_operating_point point = args->point;
    x = fmax(args->lowest, fmin(args->highest, x));
    if (args->unknown == LG_FIND_SNR)
        point.snr = exp2(x);
    else
        x = log2(point.traces = round(exp2(x)));
    LG_OWNED double *log10_p = NULL;
    size_t group = 1;
    LG_TRY(LG_NEW(log10_p, trials, error));
    LG_TRY(lg_run_trials(args->scenario, args->context, point, trials, args->count, log10_p, &group,
                         error));
    probe *created = &args->probes[args->count++];
    *created = count_detections(log10_p, trials, group, point.level);
    created->x = x;
    *power = created->detected / created->trials;
    return LG_OK;
}

typedef struct {
    double x, slope, error; /* where the line meets the target power, and that x's standard error */
} line;

/* Fisher scoring, with a wide prior on the slope so that probes close together suffice. */
static line fit_line(const search *args, double centre) {
    double goal = lg_compute_normal_threshold(log1p(-args->point.power)), height = goal,
           slope = DEFAULT_SLOPE;
    double hh = 1, hs = 0, ss = 1;
    for (int step = 0; step < 40; step++) {
        hh = 0.05, hs = 0, ss = 1 / (SLOPE_SPREAD * SLOPE_SPREAD);
        double by_height = (goal - height) * hh, by_slope = (DEFAULT_SLOPE - slope) * ss;
        for (const probe *at = args->probes; at < args->probes + args->count; at++) {
            double dx = at->x - centre, z = fmax(-4, fmin(4, height + slope * dx)),
                   p = lg_compute_normal_cdf(z);
            double density = exp(-z * z / 2) / sqrt(2 * M_PI);
            double factor = fabs(dx) <= NEAR ? at->weight * density / (p * (1 - p)) : 0;
            by_height += factor * (at->detected - at->trials * p);
            by_slope += factor * (at->detected - at->trials * p) * dx;
            hh += factor * at->trials * density;
            hs += factor * at->trials * density * dx;
            ss += factor * at->trials * density * dx * dx;
        }
        double determinant = hh * ss - hs * hs;
        height += 0.5 * (ss * by_height - hs * by_slope) / determinant;
        slope = fmax(0.1, slope + 0.5 * (hh * by_slope - hs * by_height) / determinant);
    }
    double dx = fmax(-NEAR, fmin(NEAR, (goal - height) / slope));
    double error = sqrt((ss - 2 * hs * dx + hh * dx * dx) / (hh * ss - hs * hs));
    return (line){centre + dx, slope, error / slope};
}

/* Steps until the target power is passed. `*x` is infinite if even the limit falls short. */
static lg_status bracket_solution(search *args, double *x, lg_error *error) {
    double goal = args->point.power, power = 0, below = -INFINITY, above = INFINITY;
    for (*x = fmax(args->lowest, fmin(args->highest, *x)); above - below > 1.01;) {
        LG_TRY(run_probe(args, *x, BRACKET_TRIALS, &power, error));
        if (*x >= args->highest && power < goal && power > goal - 0.2)
            LG_TRY(run_probe(args, *x, args->scenario->plan->trial_count / 2, &power, error));
        *(power >= goal ? &above : &below) = *x;
        if (below >= args->highest || above <= args->lowest) {
            *x = power >= goal ? args->lowest : INFINITY;
            return LG_OK;
        }
        double stride = power < 0.15 || power == 1 ? 2 : 1;
        *x = isinf(above)   ? fmin(args->highest, *x + stride)
             : isinf(below) ? fmax(args->lowest, *x - stride)
                            : (above + below) / 2;
    }
    return LG_OK;
}

static double estimate_initial_value(const search *args) {
    const lg_scenario *scenario = args->scenario;
    lg_operating_point point = args->point;
    double degrees_of_freedom = (double)scenario->classes - 1,
           z = lg_compute_normal_threshold(log(point.level / 2)) + 0.84;
    double needed = z * z + z * sqrt(2 * (degrees_of_freedom - 1)); /* noncentrality, roughly */
    lg_test test = scenario->test.test;
    needed *= test == LG_T_TEST || test == LG_ANOVA ? 1 : 2;
    return log2(args->unknown == LG_FIND_SNR ? needed / point.traces
                                             : needed / point.snr + degrees_of_freedom / 4);
}

static lg_status find_crossing(search *args, lg_plan_result *plan, lg_error *error) {
    static const struct {
        double offset, share;
    } STAGES[] = {{0, 0.1}, {-0.2, 0.2}, {0.2, 0.2}, {0, 0.5}};
    line fitted = {estimate_initial_value(args), DEFAULT_SLOPE};
    LG_TRY(bracket_solution(args, &fitted.x, error));
    for (size_t i = 0; i < LG_COUNT(STAGES) && isfinite(fitted.x); i++) {
        double power = 0, trials = STAGES[i].share * (double)args->scenario->plan->trial_count;
        fitted = fit_line(args, fitted.x);
        double offset = STAGES[i].offset * fmin(1, DEFAULT_SLOPE / fitted.slope);
        LG_TRY(run_probe(args, fitted.x + offset, (size_t)ceil(trials), &power, error));
    }
    if (isfinite(fitted.x))
        fitted = fit_line(args, fitted.x);
    double values[3];
    for (int side = -1; side <= 1; side++) {
        double value = exp2(fmax(args->lowest, fitted.x + side * Z_95 * fitted.error));
        values[side + 1] = args->unknown == LG_FIND_SNR ? value
                           : side < 0                   ? floor(value)
                                                        : ceil(value);
    }
    *(args->unknown == LG_FIND_SNR ? &plan->point.snr : &plan->point.traces) = values[1];
    plan->low = values[0];
    plan->high = values[2];
    plan->slope = fitted.slope;
    return LG_OK;
}

/* Wilson's interval. Two smaller probes on either side give the curve its slope. */
static lg_status find_power(search *args, lg_plan_result *plan, lg_error *error) {
    size_t trials = args->scenario->plan->trial_count;
    double x = log2(args->point.traces), power = 0, beside = 0;
    args->highest = x + 1;
    LG_TRY(run_probe(args, x, trials, &power, error));
    double n = (double)trials * args->probes[0].weight, s = Z_95 * Z_95 / n;
    double margin = sqrt(s * power * (1 - power) + s * s / 4);
    plan->point.power = power;
    plan->low = (power + s / 2 - margin) / (1 + s);
    plan->high = (power + s / 2 + margin) / (1 + s);
    args->point.power = fmax(0.001, fmin(0.999, power));
    for (int side = -1; side <= 1; side += 2)
        LG_TRY(run_probe(args, x + 0.5 * side, trials / 10, &beside, error));
    plan->slope = fit_line(args, x).slope;
    return LG_OK;
}

/* The level that gives a power is that quantile of the p-values. */
static lg_status find_level(search *args, lg_plan_result *plan, lg_error *error) {
    size_t trials = args->scenario->plan->trial_count, group = 1;
    LG_OWNED double *log10_p = NULL;
    LG_TRY(LG_NEW(log10_p, trials, error));
    args->point.level = 0;
    LG_TRY(lg_run_trials(args->scenario, args->context, args->point, trials, 0, log10_p, &group,
                         error));
    qsort(log10_p, trials, sizeof *log10_p, lg_compare_doubles);
    double n = (double)trials, power = args->point.power,
           *ends[] = {&plan->low, &plan->point.level, &plan->high};
    for (int side = -1; side <= 1; side++) {
        double rank = ceil(n * power + side * Z_95 * sqrt(n * power * (1 - power)));
        *ends[side + 1] = pow(10, log10_p[(size_t)fmax(1, fmin(n, rank)) - 1]);
    }
    plan->slope = NAN;
    plan->trials = trials;
    return LG_OK;
}

lg_status lg_solve_by_simulation(const lg_scenario *scenario, lg_context *context,
                                 lg_unknown unknown, lg_plan_result *plan, lg_error *error) {
    double max_trace_count = (double)scenario->plan->max_trace_count;
    if (unknown != LG_FIND_TRACES && plan->point.traces > max_trace_count)
        return lg_fail(error, LG_BAD_USAGE,
                       "%.0f traces are more than a simulation takes; see --most-traces",
                       plan->point.traces);
    search args = {scenario, context, plan->point, unknown, 2, log2(max_trace_count)};
    if (unknown == LG_FIND_SNR) {
        args.lowest = LOWEST_SNR;
        args.highest = HIGHEST_SNR;
    }
    *plan = (lg_plan_result){plan->point, .simulated = true};
    LG_TRY(unknown == LG_FIND_POWER   ? find_power(&args, plan, error)
           : unknown == LG_FIND_LEVEL ? find_level(&args, plan, error)
                                      : find_crossing(&args, plan, error));
    for (size_t i = 0; i < args.count; i++)
        plan->trials += (size_t)args.probes[i].trials;
    return LG_OK;
}
