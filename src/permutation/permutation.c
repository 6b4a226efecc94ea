#include "permutation/permutation.h"

#include <math.h>

#include "math/tails.h"

enum {
    MAX_HITS = 10,
    MAX_PERMUTATIONS = 4000,
    SHARED_PERMUTATIONS = 32,
    EARLY_PERMUTATIONS = 280,
    RING_TRACES = 1 << 19,

};

/* Fitted p-values, as log10, that more permutations would not move across any threshold. */
static const double OVERWHELMING = -40, DECISIVE = -16, UNREMARKABLE = -4.3;

/* Tables that differ only in the order of their classes must tie, whatever the rounding. */
static const float TIE = 1e-5F;

typedef struct {
    const lg_pending_test *test;
    uint64_t hits;
    uint64_t stopped_at;
    double origin, sums[3]; /* of the ratio's first three powers */
} test_state;

typedef struct {
    double mean, variance, third;
} null_moments;

static null_moments compute_null_moments(const test_state *state, double permutations) {
    double mean = state->sums[0] / permutations;
    double variance = state->sums[1] / permutations - mean * mean;
    double third = state->sums[2] / permutations - mean * (3 * variance + mean * mean);
    return (null_moments){state->origin + mean, variance, third};
}

/* Pearson's type III, from three moments. The variance and the skewness are raised by part of
 * their standard errors, since far out in the tail an underestimate costs more than an
 * overestimate saves. */
static double compute_fitted_log10_p(double observed, null_moments null, double permutations) {
    double excess = observed - null.mean, variance = null.variance;
    /* Where a few odd traces decide the statistic, the fit may not have seen them meet in one
     * class. A meeting adds at least 2 ln 2 nats, and its chance is about 1 in 256 or more. */
    double bound = -4 * excess;
    if (!(excess > 0 && variance > 1e-12))
        return fmin(0, bound) / M_LN10;
    double deviation = sqrt(variance);
    /* No sum of squares is less skewed than the chi-square with its mean and variance. */
    double skewness = fmax(null.third / variance / deviation, 2 * deviation / null.mean);
    double squared = skewness * skewness;
    skewness += sqrt(6 * (1 + squared / 4) * (1 + 1.25 * squared) / permutations);
    deviation *= sqrt(1 + 0.5 * sqrt((2 + 1.5 * squared) / permutations));
    double shape = 4 / (skewness * skewness);
    double log_p = lg_compute_log_gamma_tail(shape + excess / deviation * sqrt(shape), shape);
    return fmax(log_p, bound) / M_LN10;
}

typedef struct {
    bool fits;
    uint64_t max_hits; /* UINT64_MAX runs every permutation */
    uint64_t fixed;    /* permutations, if they are not to be chosen test by test */
    double level;      /* see lg_detect_params.decision_level */
} stopping_rules;

static void add_null_values(test_state *state, const lg_table_value *values, size_t stride,
                            lg_span shuffles, uint64_t max_hits) {
    float observed = state->test->observed.statistic,
          threshold = observed - TIE * (observed + 0.1F);
    if (shuffles.first == 0)
        state->origin = values->ratio;
    for (size_t i = 0; i < shuffles.count && !state->stopped_at; i++, values += stride) {
        double x = values->ratio - state->origin;
        state->sums[0] += x;
        state->sums[1] += x * x;
        state->sums[2] += x * x * x;
        state->hits += values->statistic >= threshold;
        if (state->hits == max_hits)
            state->stopped_at = shuffles.first + i + 1;
    }
}

/* A test that has outlasted this many permutations is at or below the level. */
static uint64_t count_required_hits(stopping_rules rule) {
    double enough = rule.level ? ceil((double)rule.max_hits / rule.level) - 1 : INFINITY;
    return enough < LG_DEFAULT_PERMUTATIONS ? (uint64_t)enough : UINT64_MAX;
}

static bool is_decided(const test_state *state, stopping_rules rule, uint64_t done) {
    return done >= count_required_hits(rule) ||
           (rule.level && state->hits &&
            (double)(state->hits + 1) / (MAX_PERMUTATIONS + 1) > rule.level);
}

/* Whether the test has its p-value after `done` permutations. */
static bool finalize_test(const test_state *state, stopping_rules rule, uint64_t done) {
    double *log10_p = state->test->log10_p;
    if (state->stopped_at) { /* Besag and Clifford's exact p-value */
        *log10_p = log10((double)state->hits / (double)state->stopped_at);
        return true;
    }
    *log10_p = log10((double)(state->hits + 1) / (double)(done + 1));
    if (!rule.fixed && is_decided(state, rule, done))
        return true;
    if (rule.fixed ? done < rule.fixed : done < LG_MIN_PERMUTATIONS_FOR_FIT)
        return false;
    if (state->hits || !rule.fits || done < LG_MIN_PERMUTATIONS_FOR_FIT)
        return rule.fixed || done >= LG_DEFAULT_PERMUTATIONS;
    *log10_p = fmin(*log10_p, compute_fitted_log10_p(state->test->observed.ratio,
                                                     compute_null_moments(state, (double)done),
                                                     (double)done));
    if (rule.fixed || done >= MAX_PERMUTATIONS || *log10_p < OVERWHELMING)
        return true;
    /* The doubt of a fit, in decades, shrinks with the permutations. */
    if (rule.level && rule.level < 1.0 / MAX_PERMUTATIONS) {
        double margin = 40 / sqrt((double)done), above = *log10_p - log10(rule.level);
        if (above > margin || above < -2 * margin)
            return true;
    }
    return done >= LG_DEFAULT_PERMUTATIONS && (*log10_p > UNREMARKABLE || *log10_p < DECISIVE);
}

/* The ends of the rounds depend on nothing but the rules, so no test's p-value depends on which
 * others are run beside it. */
static uint64_t get_next_decision_count(stopping_rules rule, uint64_t done) {
    if (rule.fixed)
        return rule.fixed;
    if (done >= LG_DEFAULT_PERMUTATIONS)
        return MAX_PERMUTATIONS;
    uint64_t first = rule.level && rule.level < 1.0 / MAX_PERMUTATIONS ? 2 : MAX_HITS * 3 / 2 + 1;
    uint64_t next = done ? done + lg_round_up(done / 2, 2) : first;
    return lg_min(lg_min(next, count_required_hits(rule)), LG_DEFAULT_PERMUTATIONS);
}

/* Each test keeps its own mean, which follows its margins, and all share the rest. */
static void finalize_with_shared_null(const test_state *tests, size_t count, double permutations) {
    null_moments shared = {0};
    double n = permutations;
    for (size_t i = 0; i < count; i++) {
        null_moments own = compute_null_moments(&tests[i], n);
        shared.variance += own.variance * (n + 1) / (n - 1) / (double)count;
        shared.third += own.third * n * n / ((n - 1) * (n - 2)) / (double)count;
    }
    for (size_t i = 0; i < count; i++) {
        shared.mean = compute_null_moments(&tests[i], n).mean;
        *tests[i].test->log10_p =
            compute_fitted_log10_p(tests[i].test->observed.ratio, shared, MAX_PERMUTATIONS);
    }
}

lg_status lg_run_permutation_tests(const lg_permutation_params *params, lg_context *context,
                                   lg_shuffler *shuffler, const lg_margins *margins,
                                   size_t variable, const lg_pending_test *tests, size_t count,
                                   lg_error *error) {

    stopping_rules rule = {params->fits_tail, MAX_HITS, params->permutation_count,
                           params->decision_level};
    if (params->has_shared_null)
        rule.fixed = SHARED_PERMUTATIONS;
    if (!rule.fits && !rule.fixed)
        rule.fixed = LG_DEFAULT_PERMUTATIONS;
    if (rule.fixed)
        rule.max_hits = UINT64_MAX;
    LG_OWNED test_state *active = NULL;
    LG_OWNED lg_shuffled_column *columns = NULL;

    LG_TRY(LG_NEW(active, count, error));
    LG_TRY(LG_NEW(columns, count, error));
    for (size_t i = 0; i < count; i++)
        active[i].test = &tests[i];
    /* Rotations do not part columns fully: with one ring, a run's rate of p-values below 0.05
     * swings by 12%. So the early shuffles, which decide those, come from several. */
    size_t max_active = params->decision_level ? 1 : RING_TRACES / margins->traces;
    uint32_t rings = (uint32_t)lg_max(1, lg_min(LG_MAX_PERMUTATIONS_PER_SHUFFLE, max_active));
    lg_shuffle_round round = {params->seed, (uint32_t)variable, margins, columns, count};
    for (uint64_t done = 0, decision = 0; round.column_count;) {
        size_t left = round.column_count, kept = 0;
        size_t capacity = lg_max(left, lg_shuffler_get_round_capacity(shuffler));
        decision = done == decision ? get_next_decision_count(rule, done) : decision;
        round.shuffles = (lg_span){done, lg_min(decision - done, capacity / left)};
        round.rings = done < EARLY_PERMUTATIONS ? rings : 1;
        if (done < EARLY_PERMUTATIONS)
            round.shuffles.count = lg_min(round.shuffles.count, EARLY_PERMUTATIONS - done);
        double share = rule.fixed ? (double)done / (double)rule.fixed : 1 - (double)left / count;
        LG_TRY(lg_context_report_progress(context, "permuting", "tests", share * (double)count,
                                          (double)count, error));
        for (size_t i = 0; i < left; i++)
            columns[i] =
                (lg_shuffled_column){active[i].test->table_weights, active[i].test->sample};
        LG_OWNED lg_table_value *values = NULL;
        LG_TRY(LG_NEW_SCRATCH(values, left * round.shuffles.count, error));
        LG_TRY(lg_shuffler_run(shuffler, context, &round, values, error));
        done += round.shuffles.count;
        for (size_t i = 0; i < left; i++) {
            add_null_values(&active[i], values + i, left, round.shuffles, rule.max_hits);
            if (done < decision || !finalize_test(&active[i], rule, done))
                active[kept++] = active[i];
        }
        round.column_count = kept;
    }
    if (params->has_shared_null)
        finalize_with_shared_null(active, count, SHARED_PERMUTATIONS);
    return LG_OK;
}
