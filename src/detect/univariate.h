/* The method for tests of one sample at a time.
 *
 * The t-test and ANOVA come from power sums, with a formula for the p-value. Where a column's
 * moments show that the formula is invalid, the test gets the permutation null from histograms, in
 * a second pass over those columns if the source allows one. CMI, DMI and chi-square come from
 * histograms alone. */
#pragma once

#include "accumulate/histograms.h"
#include "detect/sketch.h"
#include "detect/tests.h"

/* Slots of lg_analyzer.accumulators. */
enum { LG_CLASS_SUMS, LG_COLUMN_SUMS, LG_HISTOGRAMS, LG_SKETCH };

typedef enum {
    LG_NULL_VALID,
    LG_NULL_INVALID,
    LG_NULL_INVALID_IF_SKEWED, /* Welch's test between groups of very different sizes */
} lg_null_validity;

typedef struct lg_test_queue lg_test_queue;

typedef struct {
    lg_test_state base;
    size_t order_count;
    size_t label_row_count, row_count; /* a test's row is label row * order_count + order - 1 */
    size_t set_count;                  /* 2 under --tvla */
    bool has_sums, has_histograms;
    bool is_second_pass;        /* it computes only the p-values whose formula is invalid */
    uint8_t *null_validity;     /* [row][sample], or NULL if no test or every test is permuted */
    uint64_t (*group_sizes)[2]; /* [label row]: of the two groups, or the class and trace counts */
    lg_test_queue *queue;
    bool *has_outliers; /* [sample], or NULL if outliers are not looked for */
    lg_buffer set_labels;
} lg_univariate_state;

/* The output of a block. Each row is `stride` long and starts at the block's first column. For a
 * checkpoint, all but `statistic` are NULL. */
struct lg_measurement {
    size_t stride;
    double *statistic, *log10_p;
    uint8_t *column_states, *null_validity;
    double *estimate, *interval_low, *interval_high; /* by label row */
    double *set_statistics[2];
};

static inline lg_univariate_state *lg_get_univariate_state(const lg_analyzer *analyzer) {
    return analyzer->method_state;
}

static inline const lg_detect_params *lg_get_detect_params(const lg_analyzer *analyzer) {
    return &lg_get_univariate_state(analyzer)->base.params;
}

/* Computes the statistics of table tests, and queues the permutation tests. */
lg_status lg_measure_tables(const lg_analyzer *analyzer, lg_context *context,
                            const lg_measurement *output, lg_error *error);
lg_status lg_run_queued_tests(const lg_analyzer *analyzer, lg_context *context, lg_error *error);
void lg_test_queue_destroy(lg_test_queue *queue);

extern const lg_method lg_univariate_method;
lg_status lg_complete_univariate_result(lg_analyzer *analyzer, lg_context *context,
                                        lg_batch_source *source, lg_error *error);
