/* The table of test statistics. A test is one descriptor and one row in LG_TEST_TABLE. */
#pragma once

#include "detect/detect.h"

/* The name for --test and the descriptor, in the order of lg_test. */
#define LG_TEST_TABLE(ROW)                                                                         \
    ROW("t", lg_t_test)                                                                            \
    ROW("t2d", lg_bivariate_t_test)                                                                \
    ROW("cmi", lg_cmi_test)                                                                        \
    ROW("dmi", lg_dmi_test)                                                                        \
    ROW("chi2", lg_chi2_test)                                                                      \
    ROW("anova", lg_anova_test)                                                                    \
    ROW("rank", lg_rank_test)                                                                      \
    ROW("multivariate", lg_multivariate_t_test)

typedef struct lg_measurement lg_measurement;
typedef struct lg_table_column lg_table_column;

enum { LG_TAKES_BANDWIDTH = 1, LG_TAKES_BINS = 2, LG_TAKES_PAIRS = 4, LG_TAKES_TVLA = 8 };

typedef struct {
    const char *title; /* "Welch's t-test" */
    const lg_method *method;
    /* Completes a result whose columns are measured. */
    lg_status (*complete_result)(lg_analyzer *analyzer, lg_context *context,
                                 lg_batch_source *source, lg_error *error);
    lg_model default_model;
    size_t max_order;
    unsigned parameter_mask;
    bool is_t; /* it compares two groups, and its statistic is a t */

    bool has_formula;              /* for its null distribution */
    const char *estimate_names[3]; /* of the arrays estimate, interval_low and interval_high */

    /* A univariate test is computed from power sums, with these three... */
    lg_sums_layout (*get_sums_layout)(const lg_analyzer *analyzer, size_t class_count);
    size_t column_powers_per_order; /* of additional sums over all traces; may be 0 */
    lg_status (*measure_sums)(const lg_analyzer *analyzer, lg_context *context,
                              const lg_measurement *output, lg_error *error);
    /* ...or from each column's table of bins x classes, with these two. The first creates the bins
     * and the weights of the permutation test, and returns false if memory runs out. */
    bool (*create_bins)(lg_table_column *column);
    void (*measure_table)(const lg_table_column *column, size_t row);
} lg_test_descriptor;

#define LG_DECLARE_TEST(name, descriptor) extern const lg_test_descriptor descriptor;
LG_TEST_TABLE(LG_DECLARE_TEST)

const lg_test_descriptor *lg_get_test_descriptor(lg_test test);
const char *lg_get_test_name(lg_test test);

/* The first member of each test method's state. */
typedef struct {
    lg_detect_params params;
    const lg_test_descriptor *test;
    lg_detect_result *result; /* unfinished; see lg_get_pending_result */
} lg_test_state;

/* Copies `params` into `state`, and creates a partition that the test can take. */
lg_status lg_test_state_init(lg_test_state *state, lg_analyzer *analyzer,
                             const lg_detect_params *params, lg_error *error);

/* The result that measurements go into; it is created if necessary. */
lg_status lg_get_pending_result(const lg_analyzer *analyzer, lg_detect_result **result,
                                lg_error *error);

/* The TVLA set, 0 or 1, of row `row` of the batch that is being added. */
size_t lg_get_tvla_set(const lg_analyzer *analyzer, size_t row);

/* Refuses a result in which one TVLA set could not be tested. */
lg_status lg_check_tvla_sets(const lg_detect_result *result, lg_error *error);

/* Sets `group_sizes`, or refuses the groups as too small. */
lg_status lg_set_group_sizes(lg_detect_result *result, const uint64_t sizes[2], lg_error *error);

/* Folds the largest statistic of each row into step `index` of the history. */
lg_status lg_record_history_peaks(const lg_analyzer *analyzer, const double *statistic,
                                  size_t row_count, size_t column_count, size_t index,
                                  lg_error *error);

/* The `get_history` of every test. */
lg_array *lg_get_pending_history(lg_analyzer *analyzer, size_t index);
