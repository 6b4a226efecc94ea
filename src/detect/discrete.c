/* Discrete mutual information and Pearson's chi-square, on a column's levels or quantile bins. */
#include "detect/tables.h"
#include "math/tails.h"

static bool create_bins(lg_table_column *column, lg_statistic_kind kind) {
    lg_bins *bins = &column->scratch->bins;
    lg_create_quantile_bins(column->levels, lg_get_detect_params(column->analyzer)->bin_count,
                            bins);
    return !column->permutation_weights ||
           (*column->permutation_weights = lg_create_identity_weights(bins, kind));
}

static bool create_dmi_bins(lg_table_column *column) {
    return create_bins(column, LG_INFORMATION);
}

static bool create_chi2_bins(lg_table_column *column) {
    return create_bins(column, LG_PEARSON);
}

static void set_formula_p_value(const lg_table_column *column, size_t index, double chi2) {
    if (!column->output->log10_p || column->permutation_weights)
        return;
    double degrees_of_freedom =
        lg_count_table_degrees_of_freedom(column->margins, &column->scratch->bins);
    column->output->log10_p[index] =
        degrees_of_freedom ? lg_compute_log_chi2_tail(chi2, degrees_of_freedom) / M_LN10 : 0;
}

static void measure_dmi(const lg_table_column *column, size_t row) {
    const lg_measurement *output = column->output;
    size_t index = row * output->stride + column->column;
    lg_information information = lg_compute_table_information(
        column->margins, &column->scratch->bins, column->scratch->table, column->logarithms);
    double corrected = information.bits - information.bias;
    double margin = column->interval_z * information.standard_error;
    output->statistic[index] = fmax(0, corrected);
    if (output->estimate) {
        output->estimate[index] = information.bits;
        output->interval_low[index] = fmax(0, corrected - margin);
        output->interval_high[index] = fmax(0, corrected + margin);
    }
    set_formula_p_value(column, index, 2 * M_LN2 * column->margins->traces * information.bits);
}

static void measure_chi2(const lg_table_column *column, size_t row) {
    const lg_bins *bins = &column->scratch->bins;
    size_t index = row * column->output->stride + column->column;
    double chi2 = column->kernels->compute_chi2(column->margins, bins->total, bins->count,
                                                column->scratch->table);
    column->output->statistic[index] = chi2;
    set_formula_p_value(column, index, chi2);
}

const lg_test_descriptor lg_dmi_test = {
    "discrete mutual information",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_IDENTITY,
    .max_order = 1,
    .parameter_mask = LG_TAKES_BINS,

    .has_formula = true,
    .estimate_names = {"plug_in", "statistic_low", "statistic_high"},
    .create_bins = create_dmi_bins,
    .measure_table = measure_dmi,
};

const lg_test_descriptor lg_chi2_test = {
    "Pearson's chi-square",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_IDENTITY,
    .max_order = 1,
    .parameter_mask = LG_TAKES_BINS,
    .has_formula = true,
    .create_bins = create_chi2_bins,
    .measure_table = measure_chi2,
};
