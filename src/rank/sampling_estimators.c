/* The estimators that average a sample: geea-sampled, empirical, pseudo and massey. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "math/tails.h"
#include "rank/curve.h"
#include "rank/resampling.h"

enum { TERM_FAMILY = 4, TERMS_PER_TASK = 4096, TASKS_PER_ROUND = 256 };

/* Of values given as fractions of the key space, so that their squares stay in range. */
typedef struct {
    double count, sum, squares;
} running_sums;

static void add_observation(running_sums *sums, double fraction) {
    *sums =
        (running_sums){sums->count + 1, sums->sum + fraction, sums->squares + fraction * fraction};
}

/* The estimate is offset + scale * mean, with Student's interval. */
static lg_ge_estimate compute_mean_estimate(running_sums sums, double offset, double scale,
                                            double log2_key_count) {
    double mean = sums.sum / sums.count, ge = sums.count ? log2(offset + scale * mean) : NAN;
    if (sums.count < 2)
        return (lg_ge_estimate){ge, ge, NAN, NAN, NAN};
    double deviation = sqrt(fmax(0, sums.squares - sums.sum * mean) / (sums.count - 1));
    double margin =
        lg_compute_t_threshold(log(0.05), sums.count - 1) * deviation / sqrt(sums.count);
    return (lg_ge_estimate){ge, ge, log2(fmax(1, offset + scale * (mean - margin))),
                            fmin(log2_key_count, log2(offset + scale * (mean + margin))),
                            log2(scale * deviation)};
}

typedef struct {
    const lg_curve *curve;
    size_t first_task;
    running_sums *term_sums; /* tasks x points */
} term_args;

/* The mean over the deviation of a uniformly drawn wrong key's difference. */
static double draw_wrong_key(const lg_score_moments *moments, lg_random *random) {
    const lg_score_reader *reader = moments->reader;
    double mean = 0, variance = 0;
    for (bool wrong = false; !wrong;)
        for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
            size_t candidate = lg_random_draw_word(random) * reader->candidate_count >> 32;
            wrong |= candidate != 0;
            mean += moments->mean[subkey * reader->width + candidate];
            variance += moments->variance[subkey * reader->width + candidate];
        }
    return mean == 0 ? 0 : mean / sqrt(variance);
}

static void add_terms(void *shared, size_t index, size_t worker) {
    const term_args *round = shared;
    const lg_curve *curve = round->curve;
    size_t task = round->first_task + index;
    lg_random random =
        lg_random_create_stream(curve->reader->seed, LG_FOR_GUESSING, TERM_FAMILY, task);
    (void)worker;
    for (size_t i = 0; i < lg_get_chunk_span(curve->params->term_count, TERMS_PER_TASK, task).count;
         i++) {
        double ratio = draw_wrong_key(curve->moments, &random);
        for (size_t point = 0; point < curve->point_count; point++)
            add_observation(&round->term_sums[index * curve->point_count + point],
                            erfc(-ratio * sqrt((double)curve->trace_counts[point] / 2)) / 2);
    }
}

/* Algorithm 1 of Zhang, Ding and Fei. */
static lg_status sample_terms(const lg_curve *curve, lg_ge_estimate *estimates, lg_error *error) {
    lg_context *context = curve->reader->context;
    size_t tasks = lg_ceil_div(curve->params->term_count, TERMS_PER_TASK);
    size_t slot_count = lg_min(tasks, TASKS_PER_ROUND);
    LG_OWNED running_sums *term_sums = NULL;
    LG_TRY(LG_NEW(term_sums, slot_count * curve->point_count, error));
    for (term_args round = {curve, 0, term_sums}; round.first_task < tasks;
         round.first_task += slot_count) {
        LG_TRY(lg_context_report_progress(context, "sampling keys", "batches",
                                          (double)round.first_task, (double)tasks, error));
        LG_TRY(lg_run_tasks(context, lg_min(slot_count, tasks - round.first_task), add_terms,
                            &round, error));
    }
    for (size_t point = 0; point < curve->point_count; point++) {
        running_sums all = {0};
        for (size_t slot = 0; slot < slot_count; slot++) {
            running_sums partial_sums = term_sums[slot * curve->point_count + point];
            all = (running_sums){all.count + partial_sums.count, all.sum + partial_sums.sum,
                                 all.squares + partial_sums.squares};
        }
        estimates[point] =
            compute_mean_estimate(all, 1, exp2(curve->log2_key_count) - 1, curve->log2_key_count);
    }
    return LG_OK;
}

static lg_status sample_normal_attacks(const lg_curve *curve, lg_ge_estimate *estimates,
                                       lg_error *error) {
    size_t attacks = curve->params->pseudo_attack_count;
    LG_OWNED lg_rank *ranks = NULL;
    LG_TRY(LG_NEW(ranks, curve->point_count * attacks, error));
    LG_TRY(lg_run_attacks(
        curve, (lg_attack_request){curve->trace_counts, curve->point_count, attacks, true}, ranks,
        error));
    for (size_t point = 0; point < curve->point_count; point++) {
        running_sums all = {0};
        for (size_t i = 0; i < attacks; i++)
            add_observation(&all,
                            exp2(ranks[point * attacks + i].log2_rank - curve->log2_key_count));
        estimates[point] =
            compute_mean_estimate(all, 0, exp2(curve->log2_key_count), curve->log2_key_count);
    }
    return LG_OK;
}

/* Turns summed differences into posterior probabilities, in place. */
static void convert_to_posterior(double *row, size_t count) {
    double best = 0, total = 0;
    for (size_t i = 0; i < count; i++)
        best = fmax(best, row[i]);
    for (size_t i = 0; i < count; i++)
        total += row[i] = exp(row[i] - best);
    for (size_t i = 0; i < count; i++)
        row[i] /= total;
}

/* Massey's GM: exact for one subkey, within the bounds of Choudary and Popescu for more. */
static lg_rank compute_massey_entropy(const lg_score_reader *reader, double *sums,
                                      double log2_key_count) {
    size_t count = reader->candidate_count;
    double product = 1, entropy = 0;
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
        double *row = sums + subkey * reader->width, roots = 0;
        convert_to_posterior(row, count);
        for (size_t i = 0; i < count; i++)
            roots += sqrt(row[i]);
        product *= roots * roots;
    }
    if (reader->subkey_count > 1)
        return (lg_rank){NAN, log2(fmax(1, product / (1 + log2_key_count * M_LN2))),
                         log2((product + 1) / 2)};
    qsort(sums, count, sizeof *sums, lg_compare_doubles);
    for (size_t i = 0; i < count; i++)
        entropy += (double)(count - i) * sums[i];
    return (lg_rank){log2(entropy), log2(entropy), log2(entropy)};
}

typedef struct {
    const lg_curve *curve;
    bool uses_massey;
    size_t batch;
    double *sums;
    lg_rank *ranks;
    atomic_bool has_failed;
} disjoint_sets;

static void rank_set(void *shared, size_t index, size_t worker) {
    disjoint_sets *sets = shared;
    const lg_score_reader *reader = sets->curve->reader;
    double *sums = sets->sums + lg_get_score_offset(reader, index, 0);
    (void)worker;
    if (sets->uses_massey)
        sets->ranks[index] = compute_massey_entropy(reader, sums, sets->curve->log2_key_count);
    else if (lg_compute_rank_from_sums(reader, sums, 1, &sets->ranks[index]) != LG_OK)
        sets->has_failed = true;
}

static lg_status average_sets(disjoint_sets *sets, uint64_t traces, lg_ge_estimate *estimate,
                              lg_error *error) {
    lg_score_reader *reader = sets->curve->reader;
    double bits = sets->curve->log2_key_count, keys = exp2(bits);
    size_t count = reader->trace_count / traces;
    running_sums middle = {0}, low = {0}, high = {0};
    for (size_t first = 0; first < count; first += sets->batch) {
        size_t set_count = lg_min(sets->batch, count - first);
        LG_TRY(
            lg_sum_disjoint_sets(reader, (lg_span){first, set_count}, traces, sets->sums, error));
        LG_TRY(lg_run_tasks(reader->context, set_count, rank_set, sets, error));
        for (size_t i = 0; i < set_count; i++) {
            add_observation(&middle, exp2(sets->ranks[i].log2_rank - bits));
            add_observation(&low, exp2(sets->ranks[i].log2_low - bits));
            add_observation(&high, exp2(sets->ranks[i].log2_high - bits));
        }
    }
    *estimate = compute_mean_estimate(middle, 0, keys, bits);
    if (sets->uses_massey && reader->subkey_count > 1) {
        double lowest = compute_mean_estimate(low, 0, keys, bits).log2_ge,
               highest = compute_mean_estimate(high, 0, keys, bits).log2_ge;
        *estimate =
            (lg_ge_estimate){(lowest + highest) / 2, (lowest + highest) / 2, lowest, highest, NAN};
    }
    return sets->has_failed ? lg_fail(error, LG_NO_MEMORY, "out of memory for a key rank") : LG_OK;
}

static lg_status sample_sets(const lg_curve *curve, bool uses_massey, lg_ge_estimate *estimates,
                             lg_error *error) {
    const lg_score_reader *reader = curve->reader;
    size_t size = reader->subkey_count * reader->width;
    size_t batch =
        lg_min(reader->trace_count / curve->trace_counts[0],
               lg_context_get_memory_limit(reader->context) / 4 / (size * sizeof(double))) +
        1;
    LG_OWNED double *sums = NULL;
    LG_OWNED lg_rank *ranks = NULL;
    LG_TRY(LG_NEW(sums, batch * size, error));
    LG_TRY(LG_NEW(ranks, batch, error));
    disjoint_sets sets = {curve, uses_massey, batch, sums, ranks};
    for (size_t point = 0; point < curve->point_count; point++)
        LG_TRY(average_sets(&sets, curve->trace_counts[point], &estimates[point], error));
    return LG_OK;
}

lg_status lg_estimate_by_sampling(const lg_curve *curve, lg_estimator estimator,
                                  lg_ge_estimate *estimates, lg_error *error) {
    if (estimator == LG_ESTIMATOR_GEEA_SAMPLED)
        return sample_terms(curve, estimates, error);
    if (estimator == LG_ESTIMATOR_PSEUDO)
        return sample_normal_attacks(curve, estimates, error);
    return sample_sets(curve, estimator == LG_ESTIMATOR_MASSEY, estimates, error);
}
