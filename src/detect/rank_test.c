/* The Kruskal-Wallis test, which for two classes is Mann and Whitney's. It sees only the order of
 * the values, so outliers cannot mask a difference. */
#include "detect/tables.h"
#include "math/tails.h"

/* Each level is a bin, whose centre is its midrank. */
static bool create_bins(lg_table_column *column) {
    lg_levels ranks = *column->levels;
    double lower_count = 0;
    for (size_t level = 0; level < ranks.count; lower_count += ranks.total[level++])
        ranks.value[level] = lower_count + (ranks.total[level] + 1) / 2.0;
    lg_create_quantile_bins(&ranks, LG_MAX_LEVELS, &column->scratch->bins);
    return !column->permutation_weights || (*column->permutation_weights = lg_create_moment_weights(
                                                &ranks, &column->scratch->bins, 1));
}

static void measure_table(const lg_table_column *column, size_t row) {
    const lg_bins *bins = &column->scratch->bins;
    const lg_margins *margins = column->margins;
    double trace_count = margins->traces, mean = 0, total_squares = 0, sums[LG_TABLE_CLASSES] = {0};
    for (size_t bin = 0; bin < bins->count; bin++)
        mean += bins->total[bin] * bins->centre[bin] / trace_count;
    for (size_t bin = 0; bin < bins->count; bin++) {
        double rank = bins->centre[bin] - mean;
        total_squares += bins->total[bin] * rank * rank;
        for (size_t c = 0; c < margins->stride; c++)
            sums[c] += column->scratch->table[bin * margins->stride + c] * rank;
    }
    double between_squares = 0, degrees_of_freedom = -1;
    for (size_t c = 0; c < margins->stride; c++) {
        between_squares += margins->counts[c] ? sums[c] * sums[c] / margins->counts[c] : 0;
        degrees_of_freedom += margins->counts[c] > 0;
    }
    size_t index = row * column->output->stride + column->column;
    double h = column->output->statistic[index] =
        (trace_count - 1) * between_squares / total_squares;
    if (column->output->log10_p && !column->permutation_weights)
        column->output->log10_p[index] = lg_compute_log_chi2_tail(h, degrees_of_freedom) / M_LN10;
}

const lg_test_descriptor lg_rank_test = {
    "the Kruskal-Wallis rank test",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_IDENTITY,
    .max_order = 1,
    .has_formula = true,
    .create_bins = create_bins,
    .measure_table = measure_table,
};
