/* Success rates and rank quantiles of the resampled attacks, and the traces that a budget needs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "math/tails.h"
#include "rank/curve.h"
#include "util/array.h"

enum { MAX_ROUNDS = 3, POINTS_PER_BRACKET = 8, BOUND_COUNT = 3 };

static const double Z_95 = 1.959964;

/* The widest ratio of trace counts across which the estimate, and then each end of its interval,
 * is interpolated. */
static const double MAX_BRACKET_RATIOS[BOUND_COUNT] = {1.2, 2, 2};

/* Among tied keys, the correct one is equally likely to come at any position. */
static double compute_success_probability(lg_rank rank, double budget) {
    double low = round(exp2(rank.log2_low)), high = round(exp2(rank.log2_high));
    if (!rank.is_tied && rank.log2_high - rank.log2_low > 1 && low > 1)
        return rank.log2_rank <= log2(budget);
    return fmin(1, fmax(0, (floor(budget) - low + 1) / (high - low + 1)));
}

static double get_quantile(const double *sorted, size_t count, double fraction) {
    double position = fraction * (double)(count - 1);
    return (sorted[(size_t)floor(position)] + sorted[(size_t)ceil(position)]) / 2;
}

/* Wilson's interval for a rate whose variance is `relative_variance` * p (1 - p). */
static lg_interval compute_rate_interval(double rate, double relative_variance) {
    double k = Z_95 * Z_95 * relative_variance;
    double centre = (rate + k / 2) / (1 + k);
    double margin = sqrt(k * rate * (1 - rate) + k * k / 4) / (1 + k);
    return (lg_interval){rate, fmin(rate, fmax(0, centre - margin)),
                         fmax(rate, fmin(1, centre + margin))};
}

/* A rate over all subsets of q of n traces has a variance of at most p (1 - p) q / n (Hoeffding
 * 1948). Subsets spread less than fresh attacks do, by a factor of sqrt(1 - q / n). */
static lg_attack_statistics summarize_attacks(const lg_curve *curve, uint64_t trace_count,
                                              const lg_rank *ranks, double *sorted) {
    size_t attack_count = curve->params->attack_count;
    double total = 0, first = 0, within = 0, count = (double)attack_count;
    for (size_t i = 0; i < attack_count; i++) {
        sorted[i] = ranks[i].log2_rank;
        total += exp2(ranks[i].log2_rank);
        first += compute_success_probability(ranks[i], 1);
        within += compute_success_probability(ranks[i], curve->budget);
    }
    qsort(sorted, attack_count, sizeof *sorted, lg_compare_doubles);
    double fraction = (double)trace_count / (double)curve->reader->trace_count;
    lg_interval median = {get_quantile(sorted, attack_count, 0.5), 0, curve->log2_key_count};
    double tail =
        fraction < 1
            ? lg_compute_normal_cdf(-Z_95 * sqrt((fraction + M_PI_2 / count) / (1 - fraction)))
            : 0;
    if (tail * (count + 1) >= 1) {
        median.low = get_quantile(sorted, attack_count, tail);
        median.high = get_quantile(sorted, attack_count, 1 - tail);
    }
    return (lg_attack_statistics){median,
                                  get_quantile(sorted, attack_count, 0.1),
                                  get_quantile(sorted, attack_count, 0.9),
                                  log2(total / count),
                                  compute_rate_interval(first / count, fraction + 1 / count),
                                  compute_rate_interval(within / count, fraction + 1 / count)};
}

/* `sorted` is points x attacks. */
static lg_status run_points(const lg_curve *curve, const uint64_t *trace_counts, size_t count,
                            lg_ge_point *points, double *sorted, lg_error *error) {
    size_t attack_count = curve->params->attack_count;
    LG_OWNED lg_rank *ranks = NULL;
    LG_TRY(LG_NEW(ranks, count * attack_count, error));
    LG_TRY(lg_run_attacks(curve, (lg_attack_request){trace_counts, count, attack_count}, ranks,
                          error));
    for (size_t i = 0; i < count; i++) {
        points[i].trace_count = trace_counts[i];
        points[i].attacks = summarize_attacks(curve, trace_counts[i], ranks + i * attack_count,
                                              sorted + i * attack_count);
    }
    return LG_OK;
}

/* The rate that gives the trace count's estimate, its lower bound and its upper bound. */
static double get_budget_rate(const lg_ge_point *point, size_t bound) {
    lg_interval rate = point->attacks.budget_success_rate;
    return bound == 0 ? rate.value : bound == 1 ? rate.high : rate.low;
}

/* The first point that reaches the requested rate, or `count`. */
static size_t find_crossing(const lg_curve *curve, const lg_ge_point *points, size_t count,
                            size_t bound) {
    size_t index = 0;
    while (index < count && get_budget_rate(&points[index], bound) < curve->params->success_rate)
        index++;
    return index;
}

/* Appends trace counts that narrow the bracket of one bound. */
static size_t list_bracket_points(const lg_curve *curve, const lg_ge_point *points, size_t count,
                                  size_t bound, uint64_t *trace_counts) {
    size_t index = find_crossing(curve, points, count, bound), listed = 0;
    double low = index ? (double)points[index - 1].trace_count : 0;
    double high = (double)(index < count ? points[index].trace_count : curve->reader->trace_count);
    double start = fmax(low, 0.999);
    double steps = ceil(log(high / start) / log(MAX_BRACKET_RATIOS[bound]));
    steps = fmin(steps, POINTS_PER_BRACKET);
    for (size_t step = 1; (double)step <= steps; step++) {
        double value = round(start * pow(high / start, (double)step / steps));
        if (value > low && (value < high || index == count))
            trace_counts[listed++] = (uint64_t)value;
    }
    return listed;
}

static double compute_probit(double rate, double attack_count) {
    double limit = 0.25 / attack_count, clamped = fmin(fmax(rate, limit), 1 - limit);
    return copysign(lg_compute_normal_threshold(log(fmin(clamped, 1 - clamped))), clamped - 0.5);
}

/* Interpolates the probit of the rate linearly in the logarithm of the trace count. */
static double solve_trace_count(const lg_curve *curve, const lg_ge_point *points, size_t count,
                                size_t bound) {
    size_t index = find_crossing(curve, points, count, bound);
    if (index == count || index == 0)
        return index ? NAN : (double)points->trace_count;
    double attack_count = (double)curve->params->attack_count;
    double below = compute_probit(get_budget_rate(&points[index - 1], bound), attack_count);
    double above = compute_probit(get_budget_rate(&points[index], bound), attack_count);
    double goal = compute_probit(curve->params->success_rate, attack_count);
    double low = (double)points[index - 1].trace_count, high = (double)points[index].trace_count;
    double fraction = above > below ? (goal - below) / (above - below) : 1;
    return fmin(high, fmax(low + 1, ceil(low * pow(high / low, fraction))));
}

static lg_status solve_traces_to_budget(const lg_curve *curve, lg_ge_result *result,
                                        lg_error *error) {
    enum { MAX_ADDED = BOUND_COUNT * POINTS_PER_BRACKET };
    LG_OWNED lg_ge_point *points = NULL;
    LG_OWNED double *sorted = NULL;
    LG_TRY(LG_NEW(points, curve->point_count + (size_t)MAX_ROUNDS * MAX_ADDED, error));
    LG_TRY(LG_NEW_SCRATCH(sorted, MAX_ADDED * curve->params->attack_count, error));
    size_t count = 0;
    for (; count < curve->point_count && curve->trace_counts[count] <= curve->reader->trace_count;
         count++)
        points[count] = result->points[count];
    for (size_t round = 0; round < MAX_ROUNDS; round++) {
        uint64_t trace_counts[MAX_ADDED];
        size_t added = 0;
        for (size_t bound = 0; bound < BOUND_COUNT; bound++)
            added += list_bracket_points(curve, points, count, bound, trace_counts + added);
        if (!added)
            break;
        added = lg_sort_trace_counts(trace_counts, added);
        LG_TRY(run_points(curve, trace_counts, added, points + count, sorted, error));
        count += added;
        qsort(points, count, sizeof *points, lg_compare_trace_counts);
    }
    result->traces_to_budget = (lg_interval){solve_trace_count(curve, points, count, 0),
                                             solve_trace_count(curve, points, count, 1),
                                             solve_trace_count(curve, points, count, 2)};
    /* The crossings of different brackets come from different Monte Carlo errors. */
    lg_interval *traces = &result->traces_to_budget;
    traces->low = traces->low > traces->value ? traces->value : traces->low;
    traces->high = traces->high < traces->value ? traces->value : traces->high;
    return LG_OK;
}

/* An attack that improves with more traces keeps the bounds that it had with fewer. */
static void carry_rate_bound(lg_interval previous, lg_interval *rate) {
    rate->low = fmax(rate->low, fmin(previous.low, rate->value));
}

lg_status lg_compute_attack_statistics(const lg_curve *curve, lg_ge_result *result,
                                       lg_error *error) {
    LG_TRY(lg_array_allocate(&result->attack_log2_ranks,
                             (size_t[4]){curve->point_count, curve->params->attack_count}, error));
    LG_TRY(run_points(curve, curve->trace_counts, curve->point_count, result->points,
                      result->attack_log2_ranks.values, error));
    LG_TRY(solve_traces_to_budget(curve, result, error));
    for (size_t i = 1; i < curve->point_count; i++) {
        const lg_attack_statistics *previous = &result->points[i - 1].attacks;
        lg_attack_statistics *current = &result->points[i].attacks;
        carry_rate_bound(previous->success_rate, &current->success_rate);
        carry_rate_bound(previous->budget_success_rate, &current->budget_success_rate);
        if (current->log2_median_rank.value <= previous->log2_median_rank.value)
            current->log2_median_rank.high =
                fmin(current->log2_median_rank.high, previous->log2_median_rank.high);
    }
    return LG_OK;
}
