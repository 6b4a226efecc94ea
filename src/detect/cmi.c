/* Continuous mutual information, from kernel density estimates. */
#include <string.h>

#include "detect/tables.h"

/* In bandwidths. The reported CMI is integrated finely: more so for few classes, whose errors do
 * not average out. The permutation test is valid for any statistic, and uses a coarser grid. */
static const double FINE_STEP = 0.125, COARSE_BIN = 0.5, COARSE_STEP = 0.6;

static bool create_bins(lg_table_column *column) {
    lg_table_scratch *scratch = column->scratch;
    double bandwidth = lg_get_detect_params(column->analyzer)->bandwidth * 1.06 *
                       lg_levels_compute_deviation(column->levels) *
                       pow((double)column->analyzer->trace_count, -0.2);
    double step = FINE_STEP * bandwidth;
    lg_create_uniform_bins(column->levels, column->class_count <= 64 ? step / 2 : step,
                           &scratch->bins);
    lg_create_uniform_bins(column->levels, COARSE_BIN * bandwidth, &scratch->coarse_bins);
    column->fine_weights = lg_create_smoothed_weights(&scratch->bins, bandwidth, step);
    if (column->permutation_weights)
        *column->permutation_weights =
            lg_create_smoothed_weights(&scratch->coarse_bins, bandwidth, COARSE_STEP * bandwidth);
    return column->fine_weights && (!column->permutation_weights || *column->permutation_weights);
}

/* In place: the index of a coarse bin is never above those of its fine bins. */
static void coarsen_table(const lg_table_column *column) {
    const lg_bins *fine = &column->scratch->bins, *coarse = &column->scratch->coarse_bins;
    uint32_t *table = column->scratch->table;
    size_t stride = column->margins->stride;
    for (size_t level = 1; level < column->levels->count; level++) {
        if (fine->of_level[level] == fine->of_level[level - 1])
            continue;
        uint32_t *destination = table + coarse->of_level[level] * stride;
        const uint32_t *source = table + fine->of_level[level] * stride;
        if (coarse->of_level[level] != coarse->of_level[level - 1])
            memmove(destination, source, stride * sizeof *destination);
        else
            for (size_t c = 0; c < stride; c++)
                destination[c] += source[c];
    }
}

static void measure_table(const lg_table_column *column, size_t row) {
    float nats = column->kernels
                     ->evaluate_table(column->margins, column->fine_weights, column->scratch->table)
                     .ratio;
    column->output->statistic[row * column->output->stride + column->column] =
        nats / (column->margins->traces * M_LN2);
    coarsen_table(column);
}

const lg_test_descriptor lg_cmi_test = {
    "continuous mutual information",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_IDENTITY,
    .max_order = 1,
    .parameter_mask = LG_TAKES_BANDWIDTH,
    .create_bins = create_bins,
    .measure_table = measure_table,
};
