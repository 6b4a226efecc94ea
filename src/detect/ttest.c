/* t-tests of orders 1 to 6 from the groups' central moments. */
#include <math.h>
#include <string.h>

#include "detect/univariate.h"
#include "kernels/welch.h"
#include "math/tails.h"

enum { NIBBLE_CLASSES = 16, MAX_SCREENED_ORDER = 3, MIN_SCREENED_GROUP = 20 };

/* By order: the group size from which Gaussian samples follow the formula, and their moment of
 * twice that order. */
static const double LARGE_GROUP[] = {0, 0, 500, 2000, 10000, 30000, 100000};
static const double GAUSSIAN_MOMENT[] = {1, 1, 3, 15, 105, 945, 10395};

/* Above this moment of twice the order, a few traces decide the statistic, and it is not normal. */
static const double MAX_SCREENED_MOMENT[] = {0, 0, 5, 40};

/* A guarded p-value this small is a leak under any null. */
static const double CONCLUSIVE_LOG10_P = -16;
/* Outliers dominate a column whose deviation is this many times its robust scale. Without a second
 * pass the consequence is an inconclusive verdict, which a merely heavy tail must not cause. */
static const double RETESTED_OUTLIER_RATIO = 3, OUTLIER_RATIO = 6;

typedef struct {
    const lg_analyzer *analyzer;
    const lg_measurement *output;
    const lg_welch_kernels *kernels;
    const lg_moment_kernels *moments;
    lg_moments *scratch;   /* the classes of one variable, for each worker */
    double z;              /* of the interval for the difference */
    double screen_log10_p; /* see get_screen_log10_p */
} measure_args;

/* The two groups of one variable, over one panel. */
typedef struct {
    const lg_moments *groups;
    lg_moments folded[2];
    size_t label_row;
    lg_span columns;
    bool is_unbalanced;
    double untested[LG_PANEL]; /* 0, or NaN for a column that is not to be tested */
} panel_groups;

typedef struct {
    lg_group groups[2];
    lg_group_shape shapes[2];
    lg_welch welch;
} group_comparison;

static lg_sketch *get_sketch(const measure_args *args) {
    return (lg_sketch *)args->analyzer->accumulators[LG_SKETCH];
}

static size_t get_output_index(const measure_args *args, const panel_groups *panel, size_t order) {
    return (panel->label_row * lg_get_univariate_state(args->analyzer)->order_count + order - 1) *
               args->output->stride +
           panel->columns.first;
}

static void compare_groups(const measure_args *args, const panel_groups *panel, size_t order,
                           group_comparison *comparison, double *statistic) {
    for (size_t g = 0; g < 2; g++)
        args->kernels->compute_powered_group(&panel->groups[g], order, &comparison->groups[g],
                                             &comparison->shapes[g]);
    args->kernels->compare_groups(comparison->groups, &comparison->welch);
    double too_few = fmin(panel->groups[0].count, panel->groups[1].count) < 2 ? NAN : 0;
    for (size_t j = 0; j < LG_PANEL; j++)
        comparison->welch.t[j] += panel->untested[j] + too_few;
    memcpy(statistic + get_output_index(args, panel, order), comparison->welch.t,
           panel->columns.count * sizeof *statistic);
}

static void test_means(const measure_args *args, const panel_groups *panel,
                       group_comparison *comparison, double *log10_p, uint8_t *null_validity) {
    const lg_measurement *output = args->output;
    size_t lanes = panel->columns.count,
           index = panel->label_row * output->stride + panel->columns.first;
    args->kernels->compute_log10_p(&comparison->welch, lanes, log10_p);
    memcpy(output->estimate + index, comparison->welch.difference, lanes * sizeof *log10_p);
    args->kernels->compute_interval(&comparison->welch, lanes,
                                    lg_get_detect_params(args->analyzer)->alpha, args->z,
                                    output->interval_low + index, output->interval_high + index);
    if (!panel->is_unbalanced)
        return;
    double guarded[LG_PANEL];
    args->kernels->apply_pooled_error(comparison->groups, &comparison->welch);
    args->kernels->compute_log10_p(&comparison->welch, lanes, guarded);
    /* A very small group can share one ADC level by chance, and Welch then takes their mean as
     * exact. */
    bool is_tiny_group = fmin(panel->groups[0].count, panel->groups[1].count) < 30 &&
                         lg_get_detect_params(args->analyzer)->null == LG_AUTO_NULL;
    /* Without a second pass, a skewed column keeps the guarded p-value. */
    bool is_skewed[LG_PANEL] = {0};
    if (output->null_validity && !args->analyzer->needs_second_pass)
        lg_sketch_find_skewed_columns(get_sketch(args), panel->columns.first / LG_PANEL, is_skewed);
    for (size_t j = 0; j < lanes; j++) {
        if (is_skewed[j] && log10_p[j] < -2)
            log10_p[j] = fmin(-2, guarded[j]);
        if (is_tiny_group && log10_p[j] < -4)
            log10_p[j] = fmin(-4, guarded[j]);
        null_validity[j] = log10_p[j] < -2 && guarded[j] > CONCLUSIVE_LOG10_P
                               ? LG_NULL_INVALID_IF_SKEWED
                               : LG_NULL_VALID;
    }
}

/* The permutation test's statistic has a known mean and variance, and between even groups it is
 * symmetric with light tails. So the normal p-value serves wherever it is far from a threshold. */
static void screen_higher_order(const measure_args *args, const panel_groups *panel, size_t order,
                                double *log10_p, uint8_t *null_validity) {
    const lg_moments *first = &panel->groups[0];
    lg_moments pooled = *first;
    args->moments->add_moments(&pooled, &panel->groups[1]);
    lg_group group;
    lg_group_shape shape;
    args->kernels->compute_powered_group(&pooled, order, &group, &shape);
    double scale = panel->groups[1].count / first->count / (pooled.count - 1);
    lg_welch screen;
    double screen_log10_p[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++) {
        /* The first group's mean of the score that lg_create_moment_weights gives each trace. */
        double offset = first->mean[j] - pooled.mean[j],
               own_variance = first->sums[2][j] / first->count;
        double variance = pooled.sums[2][j] / pooled.count;
        double second = own_variance + offset * offset, excess = second - variance;
        if (order == 3) {
            double third = first->sums[3][j] / first->count + offset * (second + 2 * own_variance);
            excess = (third - 3 * variance * offset) / (variance * sqrt(variance)) -
                     group.mean[j] * (1.5 * second / variance - 0.5);
        }
        screen.t[j] = shape.top_moment[j] < MAX_SCREENED_MOMENT[order] &&
                              shape.true_variance[j] > 1e-6 * group.variance[j]
                          ? excess / sqrt(shape.true_variance[j] * scale)
                          : NAN;
        screen.degrees_of_freedom[j] = 1e9;
    }
    args->kernels->compute_log10_p(&screen, panel->columns.count, screen_log10_p);
    for (size_t j = 0; j < panel->columns.count; j++)
        if (null_validity[j] == LG_NULL_INVALID && screen_log10_p[j] > args->screen_log10_p &&
            log10_p[j] > args->screen_log10_p) {
            log10_p[j] = screen_log10_p[j];
            null_validity[j] = LG_NULL_VALID;
        }
}

/* Where the formula is valid, the test takes the true variance. Elsewhere it keeps the published
 * one, which a few outliers cannot shrink, and is guarded. */
static void test_higher_order(const measure_args *args, const panel_groups *panel, size_t order,
                              group_comparison *comparison, double *log10_p,
                              uint8_t *null_validity) {
    double min_group_size = fmin(panel->groups[0].count, panel->groups[1].count);
    bool is_formula_valid[LG_PANEL] = {0};
    lg_welch guarded;
    /* For few-valued samples, the published variance is too small. */
    for (size_t g = 0; g < 2; g++)
        for (size_t j = 0; j < LG_PANEL; j++)
            comparison->groups[g].variance[j] =
                fmax(comparison->groups[g].variance[j], comparison->shapes[g].true_variance[j]);
    if (!panel->is_unbalanced && min_group_size >= LARGE_GROUP[order]) {
        double limit = GAUSSIAN_MOMENT[order] * (1.3 + min_group_size / 1e5);
        for (size_t j = 0; j < LG_PANEL; j++) {
            is_formula_valid[j] = comparison->shapes[0].top_moment[j] < limit &&
                                  comparison->shapes[1].top_moment[j] < limit;
            /* Two-valued samples have no first-order variance at all: keep a tenth of the
             * published. */
            for (size_t g = 0; g < 2 && is_formula_valid[j]; g++)
                comparison->groups[g].variance[j] = fmax(comparison->shapes[g].true_variance[j],
                                                         comparison->groups[g].variance[j] / 10);
        }
    }
    args->kernels->compare_groups(comparison->groups, &guarded);
    args->kernels->apply_pooled_error(comparison->groups, &guarded);
    for (size_t j = 0; j < LG_PANEL; j++)
        guarded.t[j] = (is_formula_valid[j] && order == 2) || isnan(comparison->welch.t[j])
                           ? comparison->welch.t[j]
                           : guarded.t[j];
    args->kernels->compute_log10_p(&guarded, panel->columns.count, log10_p);
    for (size_t j = 0; j < panel->columns.count; j++)
        null_validity[j] = !is_formula_valid[j] && log10_p[j] > CONCLUSIVE_LOG10_P ? LG_NULL_INVALID
                                                                                   : LG_NULL_VALID;
    if (args->screen_log10_p < 0 && order <= MAX_SCREENED_ORDER && !panel->is_unbalanced &&
        min_group_size >= MIN_SCREENED_GROUP)
        screen_higher_order(args, panel, order, log10_p, null_validity);
}

static void test_orders(const measure_args *args, const panel_groups *panel) {
    const lg_measurement *output = args->output;
    bool lower_leaks[LG_PANEL] = {0};
    for (size_t order = 1; order <= lg_get_univariate_state(args->analyzer)->order_count; order++) {
        group_comparison comparison;
        compare_groups(args, panel, order, &comparison, output->statistic);
        if (!output->log10_p)
            continue;
        size_t index = get_output_index(args, panel, order);
        double *log10_p = output->log10_p + index;
        uint8_t null_validity[LG_PANEL] = {0};
        if (order == 1)
            test_means(args, panel, &comparison, log10_p, null_validity);
        else if (lg_get_detect_params(args->analyzer)->null == LG_FORMULA)
            args->kernels->compute_log10_p(&comparison.welch, panel->columns.count, log10_p);
        else
            test_higher_order(args, panel, order, &comparison, log10_p, null_validity);
        /* Shuffling assumes that the groups are alike in every way, lower orders included. */
        for (size_t j = 0; j < panel->columns.count && order > 1; j++) {
            lower_leaks[j] |= (log10_p - output->stride)[j] < -4;
            null_validity[j] = lower_leaks[j] ? LG_NULL_VALID : null_validity[j];
        }
        if (output->null_validity)
            memcpy(output->null_validity + index, null_validity, panel->columns.count);
    }
}

/* Joins the classes of the given sets into the two groups of a bit. */
static void fold_classes(const measure_args *args, const lg_moments *classes,
                         size_t classes_per_set, lg_span sets, size_t bit, panel_groups *panel) {
    panel->groups = classes + sets.first * classes_per_set;
    if (classes_per_set == 2 && sets.count == 1)
        return;
    lg_moments_clear(&panel->folded[0], classes->order);
    lg_moments_clear(&panel->folded[1], classes->order);
    for (size_t c = 0; c < sets.count * classes_per_set; c++)
        args->moments->add_moments(&panel->folded[c % classes_per_set >> bit & 1],
                                   &panel->groups[c]);
    panel->groups = panel->folded;
}

static void mark_untested_columns(const measure_args *args, panel_groups *panel) {
    const lg_moments *a = &panel->groups[0], *b = &panel->groups[1];
    double weight = a->count * b->count / (a->count + b->count);
    lg_moments total;
    int64_t untested = 0;
    for (size_t j = 0; j < LG_PANEL; j++) {
        double difference = a->mean[j] - b->mean[j];
        total.sums[2][j] = a->sums[2][j] + b->sums[2][j] + weight * difference * difference;
        panel->untested[j] = total.sums[2][j] > 0 ? 0 * total.sums[2][j] : NAN;
    }
    for (size_t j = 0; j < LG_PANEL; j++)
        untested |= panel->untested[j] != 0;
    for (size_t j = 0; untested && args->output->column_states && j < panel->columns.count; j++)
        args->output->column_states[panel->columns.first + j] = lg_classify_column(&total, j);
}

static void mark_outlier_columns(const measure_args *args, const panel_groups *panel,
                                 bool *has_outliers) {
    double ratio = args->analyzer->is_rewindable ? RETESTED_OUTLIER_RATIO : OUTLIER_RATIO;
    const lg_moments *a = &panel->groups[0], *b = &panel->groups[1];
    for (size_t j = 0, column = panel->columns.first; j < panel->columns.count; j++, column++) {
        double difference = a->mean[j] - b->mean[j], count = a->count + b->count;
        double variance = (a->sums[2][j] + b->sums[2][j] +
                           a->count * b->count / count * difference * difference) /
                          count;
        double scale = lg_sketch_get_scale(get_sketch(args), column);
        has_outliers[column] = scale > 0 && isfinite(variance) && sqrt(variance) > ratio * scale;
    }
}

static void test_bit(const measure_args *args, const lg_moments *classes, size_t classes_per_set,
                     size_t bit, panel_groups *panel) {
    const lg_univariate_state *state = lg_get_univariate_state(args->analyzer);
    fold_classes(args, classes, classes_per_set, (lg_span){0, state->set_count}, bit, panel);
    if (panel->label_row == 0)
        mark_untested_columns(args, panel);
    if (panel->label_row == 0 && state->has_outliers)
        mark_outlier_columns(args, panel, state->has_outliers + args->analyzer->columns.first);
    for (size_t g = 0; g < 2 && panel->columns.first == 0; g++)
        state->group_sizes[panel->label_row][g] = (uint64_t)panel->groups[g].count;
    panel->is_unbalanced = lg_are_groups_unbalanced(panel->groups[0].count, panel->groups[1].count);
    test_orders(args, panel);
    for (size_t set = 0; set < 2 && args->output->set_statistics[set]; set++) {
        fold_classes(args, classes, classes_per_set, (lg_span){set, 1}, bit, panel);
        for (size_t g = 0; g < 2 && panel->columns.first == 0 && panel->label_row == 0; g++)
            state->base.result->set_sizes[set][g] = (uint64_t)panel->groups[g].count;
        group_comparison comparison;
        for (size_t order = 1; order <= state->order_count; order++)
            compare_groups(args, panel, order, &comparison, args->output->set_statistics[set]);
    }
}

static void measure_panel(void *task_args, size_t panel_index, size_t worker) {
    const measure_args *args = task_args;
    const lg_sums *sums = lg_analyzer_get_sums(args->analyzer, LG_CLASS_SUMS);
    lg_moments *classes = args->scratch + worker * sums->layout.classes;
    size_t classes_per_set =
        sums->layout.classes / lg_get_univariate_state(args->analyzer)->set_count;
    panel_groups panel;
    panel.columns = lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel_index);
    panel.label_row = 0;
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        for (size_t c = 0; c < sums->layout.classes; c++)
            lg_sums_compute_class_moments(sums, panel_index, variable, c, &classes[c]);
        for (size_t bit = 0; bit < (classes_per_set == NIBBLE_CLASSES ? 4 : 1);
             bit++, panel.label_row++)
            test_bit(args, classes, classes_per_set, bit, &panel);
    }
}

/* The bits of a byte come from its two nibbles. */
static lg_sums_layout get_sums_layout(const lg_analyzer *analyzer, size_t class_count) {
    (void)class_count;
    const lg_univariate_state *state = lg_get_univariate_state(analyzer);
    bool splits_bits = lg_partition_splits_bits(&analyzer->partition);
    return (lg_sums_layout){
        analyzer->columns.count, analyzer->partition.variable_count * (splits_bits ? 2 : 1),
        (splits_bits ? NIBBLE_CLASSES : 2) * state->set_count, 2 * state->order_count};
}

/* The p-value above which a test of a large family cannot affect the verdict; 0 permutes all. */
static double get_screen_log10_p(const lg_analyzer *analyzer) {
    const lg_detect_params *params = lg_get_detect_params(analyzer);
    double test_count =
        (double)(lg_get_univariate_state(analyzer)->row_count * analyzer->shape.samples);
    if (!analyzer->needs_second_pass || params->null != LG_AUTO_NULL ||
        params->correction > LG_SIDAK)
        return 0;
    return log10(fmax(2e-3, 100 * params->alpha / test_count));
}

static lg_status measure_sums(const lg_analyzer *analyzer, lg_context *context,
                              const lg_measurement *output, lg_error *error) {
    lg_sums *sums = lg_analyzer_get_sums(analyzer, LG_CLASS_SUMS);
    lg_sums_finalize_state(sums, context);
    lg_sketch_finalize_state((lg_sketch *)analyzer->accumulators[LG_SKETCH], context);
    LG_OWNED lg_moments *scratch = NULL;
    LG_TRY(LG_NEW_SCRATCH(scratch, lg_context_get_thread_count(context) * sums->layout.classes,
                          error));
    measure_args args = {
        analyzer,
        output,
        lg_welch_kernels_select(context),
        sums->moments,
        scratch,
        lg_compute_normal_threshold(log(lg_get_detect_params(analyzer)->alpha / 2)),
        get_screen_log10_p(analyzer)};
    return lg_run_tasks_threaded_if(
        sums->layout.columns * lg_get_univariate_state(analyzer)->row_count > 8192, context,
        sums->panels, measure_panel, &args, error);
}

const lg_test_descriptor lg_t_test = {
    "Welch's t-test",
    &lg_univariate_method,
    lg_complete_univariate_result,
    .default_model = LG_EACH_BIT,
    .max_order = 6,
    .parameter_mask = LG_TAKES_TVLA,
    .is_t = true,
    .has_formula = true,
    .estimate_names = {"difference", "difference_low", "difference_high"},
    .get_sums_layout = get_sums_layout,
    .measure_sums = measure_sums,
};
