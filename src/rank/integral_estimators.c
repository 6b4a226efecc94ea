/* The estimators that sum over every key, mgf and geea, with their jackknife. */
#include <math.h>
#include <stdatomic.h>

#include "math/tails.h"
#include "rank/curve.h"
#include "rank/dependence.h"

/* Points share nodes only with neighbours up to this many times their number of traces. */
enum { MAX_GROUP_RATIO = 8 };
enum { JOINT_ROWS = 1 << 15, COST_LIMITED_JOINT_ROWS = 1 << 13 };

typedef struct {
    const lg_curve *curve;
    const lg_score_distribution *distribution;
    lg_span *groups;
    size_t group_count;
    lg_integral *integrals; /* of the full key */
    double *subkey_log2_ge;
    atomic_bool has_failed;
} integration_args;

/* log2 GE is convex in the estimated distribution, so its raw value is biased upward. */
static lg_ge_estimate apply_jackknife(const lg_integral *integral, size_t fold_count,
                                      double log2_key_count) {
    double raw = integral->log2_ge[0], count = (double)fold_count, mean = 0, squares = 0;
    if (fold_count < 2)
        return (lg_ge_estimate){raw, raw, NAN, NAN, NAN, integral->is_coarse};
    for (size_t fold = 1; fold <= fold_count; fold++)
        mean += integral->log2_ge[fold] / count;
    for (size_t fold = 1; fold <= fold_count; fold++)
        squares += pow(integral->log2_ge[fold] - mean, 2);
    double bias = fmax(0, (count - 1) * (mean - raw));
    double margin =
        lg_compute_t_threshold(log(0.05), count - 1) * sqrt(squares * (count - 1) / count);
    return (lg_ge_estimate){fmax(0, raw - bias),
                            raw,
                            fmax(0, raw - bias - margin),
                            fmin(log2_key_count, raw + margin),
                            NAN,
                            integral->is_coarse};
}

/* The full key's groups come first, then each subkey's. */
static void integrate_group(void *shared, size_t index, size_t worker) {
    integration_args *args = shared;
    const lg_curve *curve = args->curve;
    size_t row = index / args->group_count;
    lg_span points = args->groups[index % args->group_count];
    lg_span subkeys = row ? (lg_span){row - 1, 1} : (lg_span){0, curve->reader->subkey_count};
    lg_integral integrals[LG_GROUP_POINTS] = {0};
    (void)worker;
    if (lg_integrate_distribution(
            args->distribution, subkeys, row ? 1 : lg_count_replicates(curve->reader),
            curve->trace_counts + points.first, points.count, integrals) != LG_OK)
        args->has_failed = true;
    for (size_t k = 0; k < points.count; k++) {
        if (row == 0)
            args->integrals[points.first + k] = integrals[k];
        if (args->subkey_log2_ge && subkeys.count == 1)
            args->subkey_log2_ge[subkeys.first * curve->point_count + points.first + k] =
                integrals[k].log2_ge[0];
    }
}

static size_t group_points(const lg_curve *curve, lg_span *groups) {
    const lg_score_reader *reader = curve->reader;
    size_t weights = lg_get_score_offset(reader, lg_count_replicates(reader), 0), count = 0;
    size_t max_points = lg_min(LG_GROUP_POINTS, lg_max(1, (1 << 21) / weights));
    for (size_t point = 0; point < curve->point_count; point++) {
        if (!count || groups[count - 1].count == max_points ||
            curve->trace_counts[point] >
                MAX_GROUP_RATIO * curve->trace_counts[groups[count - 1].first])
            groups[count++].first = point;
        groups[count - 1].count++;
    }
    return count;
}

lg_status lg_estimate_by_integral(const lg_curve *curve, lg_estimator estimator,
                                  lg_ge_estimate *estimates, double *subkey_log2_ge,
                                  lg_error *error) {
    lg_score_reader *reader = curve->reader;
    LG_SCOPED(lg_score_distribution) distribution = NULL;
    LG_OWNED lg_span *groups = NULL;
    LG_OWNED lg_integral *integrals = NULL;
    LG_SCOPED(lg_joint_sample) sample = NULL;
    /* geea stays as published, except where it stands in for mgf. */
    if (curve->moments->clusters.count < reader->subkey_count &&
        !curve->params->assumes_independence &&
        (estimator == LG_ESTIMATOR_MGF || curve->params->estimator == LG_ESTIMATOR_MGF))
        LG_TRY(lg_joint_sample_create(
            reader, curve->moments,
            curve->params->is_cost_limited ? COST_LIMITED_JOINT_ROWS : JOINT_ROWS, &sample, error));
    LG_TRY(LG_NEW(integrals, curve->point_count, error));
    LG_TRY(estimator == LG_ESTIMATOR_GEEA
               ? lg_create_gaussian_distribution(curve->moments, &distribution, error)
               : lg_create_empirical_distribution(reader, curve->moments, &distribution, error));
    distribution->is_cost_limited = curve->params->is_cost_limited;
    LG_TRY(LG_NEW(groups, curve->point_count, error));
    integration_args args = {curve,     distribution,  groups, group_points(curve, groups),
                             integrals, subkey_log2_ge};
    size_t rows = subkey_log2_ge && reader->subkey_count > 1 ? 1 + reader->subkey_count : 1;
    LG_TRY(lg_context_report_progress(reader->context, "summing over keys", "points", 0, 0, error));
    LG_TRY(lg_run_tasks(reader->context, rows * args.group_count, integrate_group, &args, error));
    if (args.has_failed)
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the integral");
    LG_TRY(lg_score_reader_flush_observer(reader, error));
    if (sample)
        LG_TRY(lg_correct_for_dependence(sample, distribution, curve->trace_counts,
                                         curve->point_count, integrals, error));
    for (size_t i = 0; i < curve->point_count; i++)
        estimates[i] = apply_jackknife(&integrals[i], reader->fold_count, curve->log2_key_count);
    return LG_OK;
}
