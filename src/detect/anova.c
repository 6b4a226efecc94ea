/* One-way ANOVA of the samples (order 1) and of their squared distances from the mean (order 2). */
#include <math.h>

#include "analysis/class_variance.h"
#include "detect/univariate.h"
#include "kernels/tables.h"
#include "math/tails.h"

typedef struct {
    const lg_analyzer *analyzer;
    const lg_measurement *output;
    double *scratch;
} measure_args;

/* Of the quantity under test, over all traces. */
typedef struct {
    double total;        /* sum of squares about its mean */
    double non_gaussian; /* 0 if its skewness and kurtosis are consistent with a Gaussian */
    double excess_kurtosis;
} column_variation;

static column_variation compute_variation(const lg_moments *column, size_t lane, size_t order) {
    double n = column->count, m[LG_MAX_POWERS + 1] = {0};
    for (size_t k = 2; k <= 4 * order; k++)
        m[k] = column->sums[k][lane] / n;
    double second = m[2], third = m[3], fourth = m[4];
    if (order == 2) {
        second = m[4] - m[2] * m[2];
        third = m[6] - m[2] * (3 * m[4] - 2 * m[2] * m[2]);
        fourth = m[8] - m[2] * (4 * m[6] - m[2] * (6 * m[4] - 3 * m[2] * m[2]));
        if (second <= 1e-12 * m[4])
            return (column_variation){0, 0};
    }
    double skewness_squared = third * third / (second * second * second);
    double excess_kurtosis = fourth / (second * second) - 3, kurtosis = fabs(excess_kurtosis);
    bool is_gaussian = skewness_squared < 5 * 6 / n && kurtosis * kurtosis < 5 * 24 / n;
    return (column_variation){second * n, is_gaussian ? 0 : kurtosis + 4 * skewness_squared,
                              excess_kurtosis};
}

static void compute_second_order_squares(const lg_sums *sums, size_t panel, size_t variable,
                                         const lg_moments *column, double between[LG_PANEL]) {
    for (size_t lane = 0; lane < LG_PANEL; lane++)
        between[lane] = 0;
    for (size_t c = 0; c < sums->layout.classes; c++) {
        if (lg_sums_get_counts(sums, variable)[c] == 0)
            continue;
        lg_moments class;
        lg_sums_compute_class_moments(sums, panel, variable, c, &class);
        double inverse = 1 / class.count, inverse_all = 1 / column->count;
        for (size_t lane = 0; lane < LG_PANEL; lane++) {
            double offset = class.mean[lane] - column->mean[lane];
            double excess = class.sums[2][lane] * inverse + offset * offset -
                            column->sums[2][lane] * inverse_all;
            between[lane] += class.count * excess * excess;
        }
    }
}

typedef struct {
    double count, min_size, inverse_size_sum; /* of the classes that are not empty */
} class_summary;

static class_summary summarize_classes(const uint64_t *counts, size_t class_count) {
    class_summary summary = {.min_size = INFINITY};
    for (size_t c = 0; c < class_count; c++)
        if (counts[c]) {
            summary.count++;
            summary.min_size = fmin(summary.min_size, (double)counts[c]);
            summary.inverse_size_sum += 1 / (double)counts[c];
        }
    return summary;
}

/* F is exact for Gaussian samples. Otherwise its error grows with skewness and kurtosis over the
 * smallest class, and matters less the more classes share the statistic. */
static double compute_tolerance(class_summary classes) {
    return 0.002 * sqrt(classes.count - 1) * classes.min_size;
}

/* Replaces permutations where there are too many classes for them: a tail of Bernstein's form, from
 * the permutation variance of the between-class squares and the step that one outlier can cause. */
static double compute_guarded_log10_p(class_summary classes, double n, column_variation variation,
                                      double between) {
    double k = classes.count, kurtosis = fmax(0, variation.excess_kurtosis);
    double excess = between * (n - 1) / variation.total - (k - 1);
    double variance = 2 * (k - 1) * (n - k) / n + kurtosis * (classes.inverse_size_sum - k * k / n);
    double step = 2 + sqrt(kurtosis * n) / classes.min_size / 3;
    return excess > 0 ? -excess * excess / (2 * (variance + step * excess)) / M_LN10 : 0;
}

static void measure_panel(void *task_args, size_t panel, size_t worker) {
    const measure_args *args = task_args;
    const lg_measurement *output = args->output;
    const lg_univariate_state *state = lg_get_univariate_state(args->analyzer);
    const lg_sums *sums = lg_analyzer_get_sums(args->analyzer, LG_CLASS_SUMS);
    lg_span columns = lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel);
    lg_moments column;
    lg_sums_compute_total_moments(lg_analyzer_get_sums(args->analyzer, LG_COLUMN_SUMS), panel,
                                  &column);
    for (size_t lane = 0; lane < columns.count && output->column_states; lane++)
        output->column_states[columns.first + lane] = lg_classify_column(&column, lane);
    for (size_t row = 0; row < state->row_count; row++) {
        size_t variable = row / state->order_count, order = row % state->order_count + 1;
        double classes = (double)state->group_sizes[variable][0], between[LG_PANEL];
        class_summary summary =
            summarize_classes(lg_sums_get_counts(sums, variable), sums->layout.classes);
        double tolerance = compute_tolerance(summary);
        /* With most traces alone in their class, a few chance ties leave no variance within. */
        bool is_sparse = column.count < 2 * classes;
        if (order == 1)
            lg_sums_compute_between_squares(
                sums, panel, variable, column.mean,
                args->scratch + worker * sums->layout.classes * LG_PANEL, between);
        else
            compute_second_order_squares(sums, panel, variable, &column, between);
        for (size_t lane = 0; lane < columns.count; lane++) {
            size_t index = row * output->stride + columns.first + lane;
            column_variation variation = compute_variation(&column, lane, order);
            double f = variation.total > 0
                           ? between[lane] /
                                 lg_compute_within_class_squares(variation.total, between[lane])
                           : 0;
            bool is_testable = classes >= 2 && classes < column.count &&
                               lg_classify_column(&column, lane) == LG_USABLE;
            output->statistic[index] =
                is_testable ? f * (column.count - classes) / (classes - 1) : NAN;
            if (!output->log10_p)
                continue;
            double log10_p = lg_compute_log_f_tail(output->statistic[index], classes - 1,
                                                   column.count - classes) /
                             M_LN10;
            bool is_null_invalid =
                is_testable && (variation.non_gaussian > tolerance || (is_sparse && log10_p < -3));
            if (is_null_invalid && sums->layout.classes > LG_TABLE_CLASSES)
                log10_p = fmax(log10_p, compute_guarded_log10_p(summary, column.count, variation,
                                                                between[lane]));
            output->log10_p[index] = log10_p;
            if (output->null_validity)
                output->null_validity[index] = is_null_invalid;
        }
    }
}

static lg_sums_layout get_sums_layout(const lg_analyzer *analyzer, size_t class_count) {
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    return (lg_sums_layout){analyzer->columns.count, state->label_row_count,
                            lg_partition_splits_bits(&analyzer->partition) ? 2
                                                                           : lg_max(2, class_count),
                            state->order_count};
}

static lg_status measure_sums(const lg_analyzer *analyzer, lg_context *context,
                              const lg_measurement *output, lg_error *error) {
    lg_sums *sums = lg_analyzer_get_sums(analyzer, LG_CLASS_SUMS);
    lg_sums_finalize_state(sums, context);
    lg_sums_finalize_state(lg_analyzer_get_sums(analyzer, LG_COLUMN_SUMS), context);
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        uint64_t *groups = lg_get_univariate_state(analyzer)->group_sizes[variable];
        groups[0] =
            lg_count_nonempty_classes(lg_sums_get_counts(sums, variable), sums->layout.classes);
        groups[1] = sums->traces;
    }
    LG_OWNED double *scratch = NULL;
    LG_TRY(LG_NEW_SCRATCH(
        scratch, lg_context_get_thread_count(context) * sums->layout.classes * LG_PANEL, error));
    measure_args args = {analyzer, output, scratch};
    return lg_run_tasks(context, sums->panels, measure_panel, &args, error);
}

const lg_test_descriptor lg_anova_test = {
    "ANOVA",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_IDENTITY,
    .max_order = 2,
    .has_formula = true,
    .get_sums_layout = get_sums_layout,
    .column_powers_per_order = 4,
    .measure_sums = measure_sums,
};
