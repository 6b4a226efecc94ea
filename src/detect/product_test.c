#include "detect/product_test.h"

#include <string.h>

enum { ROWS_PER_TASK = 16 };

/* Products have heavy tails, and those make the tails of t light: between even groups its excess
 * kurtosis is (6 - 2 x theirs) / traces. Student's few degrees of freedom would only cost power. */
static void adapt_null(const lg_welch_kernels *kernels, const lg_group groups[2], lg_welch *welch) {
    if (lg_are_groups_unbalanced(groups[0].count, groups[1].count))
        kernels->apply_pooled_error(groups, welch);
    else if (fmin(groups[0].count, groups[1].count) >= 30)
        for (size_t j = 0; j < LG_PANEL; j++)
            welch->degrees_of_freedom[j] =
                welch->degrees_of_freedom[j] > 400 ? welch->degrees_of_freedom[j] : 400;
}

void lg_test_products(const lg_product_test *test, const lg_product_panel *panel, size_t count,
                      double *statistic, double *log10_p) {
    lg_group groups[2];
    for (size_t g = 0; g < 2; g++) {
        double n = groups[g].count = (double)test->group_sizes[g];
        double per_trace = n >= 2 ? 1 / n : NAN, per_freedom = 1 / (n - 1);
        for (size_t j = 0; j < LG_PANEL; j++) {
            double mean = groups[g].mean[j] = panel->sums[g][j] * per_trace;
            double squares = panel->squares[g][j] - panel->sums[g][j] * mean;
            groups[g].variance[j] =
                squares > test->rounding * panel->squares[g][j] ? squares * per_freedom : 0;
            groups[g].rounding[j] = (groups[g].variance[j] > 0 ? 1e-12 : 10 * test->rounding) *
                                    (fabs(mean) + panel->scales[g][j]);
        }
    }
    lg_welch welch;
    test->kernels->compare_groups(groups, &welch);
    memcpy(statistic, welch.t, count * sizeof *statistic);
    if (!log10_p)
        return;
    if (test->adapts_null)
        adapt_null(test->kernels, groups, &welch);
    test->kernels->compute_log10_p(&welch, count, log10_p);
}

typedef struct {
    const lg_product_test *test;
    const lg_pair_maps *maps;
} map_args;

static void test_map_panel(const map_args *args, size_t x, lg_span ys) {
    const lg_pair_maps *maps = args->maps;
    lg_product_panel panel = {0};
    double statistic[LG_PANEL], log10_p[LG_PANEL];
    for (size_t g = 0; g < 2; g++)
        lg_pair_maps_read(maps, g, x, ys, panel.sums[g], panel.squares[g]);
    for (size_t j = 0; j < ys.count; j++)
        if (args->test->column_states[x] | args->test->column_states[ys.first + j])
            panel.sums[0][j] = NAN;
    lg_test_products(args->test, &panel, ys.count, statistic, log10_p);
    for (size_t j = 0; j < ys.count; j++) {
        size_t upper = x * maps->sample_count + ys.first + j;
        size_t lower = (ys.first + j) * maps->sample_count + x;
        maps->products[upper] = maps->products[lower] = statistic[j];
        maps->squared_products[upper] = maps->squared_products[lower] = log10_p[j];
    }
}

/* Neighbouring rows share the cache lines below the diagonal. */
static void test_map_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const map_args *args = shared;
    size_t sample_count = args->maps->sample_count;
    lg_span xs = lg_get_chunk_span(sample_count, ROWS_PER_TASK, index);
    for (size_t offset = 1; xs.first + offset < sample_count; offset += LG_PANEL)
        for (size_t x = xs.first; x < xs.first + xs.count && x + offset < sample_count; x++)
            test_map_panel(args, x,
                           (lg_span){x + offset, lg_min(LG_PANEL, sample_count - x - offset)});
}

lg_status lg_test_pair_maps(const lg_product_test *test, const lg_pair_maps *maps,
                            lg_context *context, lg_error *error) {
    return lg_run_tasks(context, lg_ceil_div(maps->sample_count, ROWS_PER_TASK), test_map_rows,
                        &(map_args){test, maps}, error);
}

/* Lists the pairs that can leak, and each one that is the strongest so far. Only counts them if
 * `pairs` is NULL. */
static void list_relevant_pairs(const lg_detect_result *result, uint32_t *pairs, double *values,
                                lg_test_family *family) {
    size_t sample_count = result->statistic.shape[0], capacity = family->tuple_count, count = 0;
    double level = result->params.tvla ? 1 : log10(result->params.alpha) + 1e-9;
    lg_test_peak peak = {.log10_p = NAN};
    family->unlisted_count = 0;
    for (size_t x = 0; x < sample_count; x++)
        for (size_t y = x + 1; y < sample_count; y++) {
            double statistic = result->statistic.values[x * sample_count + y];
            double log10_p = result->log10_p.values[x * sample_count + y];
            bool is_peak =
                !count || (!isnan(log10_p) && lg_is_test_stronger(statistic, log10_p, &peak));
            if (!is_peak && !(log10_p <= level) && !(fabs(statistic) > result->params.threshold)) {
                family->unlisted_count += !isnan(log10_p);
                continue;
            }
            if (is_peak)
                peak.statistic = statistic, peak.log10_p = log10_p;
            if (pairs) {
                pairs[2 * count] = (uint32_t)x, pairs[2 * count + 1] = (uint32_t)y;
                values[count] = statistic, values[capacity + count] = log10_p;
            }
            for (size_t set = 0; pairs && result->params.tvla && set < 2; set++)
                values[(2 + set) * capacity + count] =
                    result->set_statistics[set].values[x * sample_count + y];
            count++;
        }
    family->tuple_count = count;
}

lg_status lg_decide_pair_maps(lg_detect_result *result, lg_error *error) {
    lg_test_family family = {0};
    LG_OWNED uint32_t *pairs = NULL;
    LG_OWNED double *values = NULL;
    list_relevant_pairs(result, NULL, NULL, &family);
    LG_TRY(LG_NEW(pairs, 2 * family.tuple_count, error));
    LG_TRY(LG_NEW(values, (result->params.tvla ? 4 : 2) * family.tuple_count, error));
    list_relevant_pairs(result, pairs, values, &family);
    family.tuples = pairs;
    family.tuple_statistic = values;
    family.tuple_log10_p = values + family.tuple_count;
    for (size_t set = 0; result->params.tvla && set < 2; set++)
        family.tuple_sets[set] = values + (2 + set) * family.tuple_count;
    return lg_decide_leakage(result, &family, error);
}
