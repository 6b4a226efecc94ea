/* Histogram convolution (Glowacz et al. 2015). A candidate's cost is its distance below the best
 * of its subkey, so only costs up to the true key's total matter, and no count is ever negative. */
#include "rank/key_rank.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/ranks.h"

enum { MAX_BINS = 1 << 20, BINS_PER_SUBKEY = 16 };

typedef struct {
    const lg_rank_kernels *kernels;
    lg_score_table table;
    size_t stride;
    double best[LG_MAX_SUBKEYS];
    double limit; /* the true key's cost */
    double ties;  /* keys that score as the true one does in every subkey, itself included */
} cost_table;

typedef struct {
    double low, high;
} rank_bounds;

static cost_table create_cost_table(const lg_rank_kernels *kernels, lg_score_table table,
                                    size_t stride) {
    cost_table result = {kernels, table, .stride = stride, .ties = 1};
    for (size_t subkey = 0; subkey < table.subkey_count; subkey++) {
        const double *row = table.scores + subkey * stride;
        size_t equal = 0;
        double correct = row[table.correct_subkeys[subkey]];
        double best = result.best[subkey] =
            kernels->find_highest_score(row, table.candidate_count, correct, &equal);
        result.limit += correct == -INFINITY ? INFINITY : best - correct;
        result.ties *= (double)equal;
    }
    return result;
}

static double count_scores_above(const cost_table *costs, size_t subkey, double score) {
    size_t count = 0;
    for (size_t i = 0; i < costs->table.candidate_count; i++)
        count += costs->table.scores[subkey * costs->stride + i] > score;
    return (double)count;
}

/* An impossible key ties with every other impossible key. */
static rank_bounds bound_impossible_key(const cost_table *costs) {
    double possible = 1;
    for (size_t subkey = 0; subkey < costs->table.subkey_count; subkey++)
        possible *= count_scores_above(costs, subkey, -INFINITY);
    return (rank_bounds){
        possible + 1, pow((double)costs->table.candidate_count, (double)costs->table.subkey_count)};
}

/* The occupied bins of one subkey. `tally` is zero before and after. */
static size_t list_occupied_bins(const cost_table *costs, size_t subkey, size_t bins,
                                 uint32_t *bin_counts, uint32_t *shifts, double *weights) {
    const double *row = costs->table.scores + subkey * costs->stride;
    /* The limit falls mid-bin, which leaves half a bin for rounding on either side. */
    double scale = fmin(((double)bins - 0.5) / costs->limit, DBL_MAX);
    size_t taps = 0,
           end = costs->kernels->bin_costs(row, costs->table.candidate_count, costs->best[subkey],
                                           scale, (int32_t)bins, (int32_t *)shifts);
    for (size_t i = 0; i < costs->table.candidate_count; i++)
        bin_counts[shifts[i]]++;
    for (size_t bin = 0; bin < end; bin++) {
        shifts[taps] = (uint32_t)bin;
        weights[taps] = bin_counts[bin];
        taps += bin_counts[bin] != 0;
        bin_counts[bin] = 0;
    }
    return taps;
}

/* A key's cost exceeds the sum of its bins by less than one bin for each subkey. */
static lg_status count_keys(const cost_table *costs, size_t bins, rank_bounds *result,
                            double *cost) {
    size_t padded = bins + LG_RANK_RUN, max_taps = costs->table.candidate_count + 1;
    LG_OWNED double *buffer = NULL;
    LG_OWNED uint32_t *bin_counts = NULL;
    LG_TRY(LG_NEW(buffer, 2 * padded + max_taps, NULL));
    LG_TRY(LG_NEW(bin_counts, bins + LG_SPARE_BINS + max_taps, NULL));
    uint32_t *shifts = bin_counts + bins + LG_SPARE_BINS;
    double *keys = buffer + LG_RANK_RUN, *next = keys + padded, *weights = buffer + 2 * padded;
    keys[0] = 1;
    *cost = 0;
    for (size_t subkey = 0; subkey < costs->table.subkey_count; subkey++) {
        size_t taps = list_occupied_bins(costs, subkey, bins, bin_counts, shifts, weights);
        costs->kernels->convolve_counts(keys, shifts, weights, taps, next, bins);
        *cost += (double)((taps + 16) * bins);
        double *previous = keys;
        keys = next;
        next = previous;
    }
    double better = 0, undecided = 0;
    for (size_t bin = 0; bin < bins; bin++)
        *(bin + costs->table.subkey_count < bins ? &better : &undecided) += keys[bin];
    *result = (rank_bounds){better + 1, better + undecided};
    return LG_OK;
}

static lg_status refine_bounds(const cost_table *costs, double accuracy, double max_cost,
                               rank_bounds *result, bool *has_stalled) {
    double requested = (double)(BINS_PER_SUBKEY * costs->table.subkey_count), last_gap = INFINITY;
    for (;;) {
        size_t bins = lg_round_up((size_t)requested, LG_RANK_RUN);
        double cost = 0;
        LG_TRY(count_keys(costs, bins, result, &cost));
        double gap = log2(result->high / result->low);
        *has_stalled = gap > 0.7 * last_gap || result->high - result->low < costs->ties;
        /* Small ranks cost little, so they are counted more finely than was asked. */
        bool is_cheap = result->high < 1024 && cost < 1e5;
        if ((gap <= accuracy && !is_cheap) || result->high - result->low < costs->ties)
            return LG_OK;
        requested = (double)bins * fmin(fmax(1.15 * gap / accuracy, 2), 16);
        requested = fmin(requested, fmin(MAX_BINS, (double)bins * max_cost / cost));
        if (requested < 1.5 * (double)bins)
            return LG_OK;
        last_gap = gap;
    }
}

lg_status lg_compute_rank_within_cost(const lg_context *context, lg_score_table table,
                                      size_t stride, double accuracy, double cost, lg_rank *rank) {
    cost_table costs = create_cost_table(lg_rank_kernels_select(context), table, stride);
    rank_bounds result = {1, costs.ties};
    bool by_ties = true;
    if (table.subkey_count == 1) {
        double better = count_scores_above(&costs, 0, table.scores[table.correct_subkeys[0]]);
        result = (rank_bounds){better + 1, better + costs.ties};
    } else if (costs.limit == INFINITY) {
        result = bound_impossible_key(&costs);
    } else if (costs.limit > 0) {
        LG_TRY(refine_bounds(&costs, accuracy, cost, &result, &by_ties));
    }
    double low = log2(result.low), high = log2(result.high);
    /* Half of the tied keys come first; without ties, counts grow geometrically across the gap. */
    double middle =
        by_ties || high - low <= 1 ? log2((result.low + result.high) / 2) : (low + high) / 2;
    *rank = (lg_rank){middle, low, high, high - low > accuracy && by_ties};
    return LG_OK;
}

lg_status lg_check_key_space(size_t subkey_count, size_t candidate_count, lg_error *error) {
    if (subkey_count >= 1 && subkey_count <= LG_MAX_SUBKEYS && candidate_count >= 1 &&
        candidate_count <= LG_MAX_CANDIDATES &&
        (double)subkey_count * log2((double)candidate_count) <= LG_MAX_KEY_BITS)
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT,
                   "cannot rank %zu subkeys of %zu candidates; expected 1 to %d subkeys of at most "
                   "%d candidates, and at most 2^%d keys",
                   subkey_count, candidate_count, LG_MAX_SUBKEYS, LG_MAX_CANDIDATES,
                   LG_MAX_KEY_BITS);
}

lg_status lg_compute_key_rank(lg_context *context, lg_score_table table, double accuracy,
                              lg_rank *rank, lg_error *error) {
    if (!(accuracy > 0))
        return lg_fail(error, LG_BAD_USAGE, "accuracy is %g; expected more than 0 bits", accuracy);
    LG_TRY(lg_check_key_space(table.subkey_count, table.candidate_count, error));
    for (size_t i = 0; i < table.subkey_count; i++)
        if (table.correct_subkeys[i] >= table.candidate_count)
            return lg_fail(error, LG_BAD_INPUT,
                           "correct subkey %zu is not among the %zu candidates", i,
                           table.candidate_count);
    for (size_t i = 0; i < table.subkey_count * table.candidate_count; i++)
        if (!(table.scores[i] < 1e300))
            return lg_fail(error, LG_BAD_INPUT,
                           "candidate %zu of subkey %zu scores %s; give log-likelihoods, with -inf "
                           "for an impossible candidate",
                           i % table.candidate_count, i / table.candidate_count,
                           isnan(table.scores[i]) ? "NaN" : "infinity");
    if (lg_compute_rank_within_cost(context, table, table.candidate_count, accuracy, 4e9, rank) !=
        LG_OK)
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the key rank");
    return LG_OK;
}
