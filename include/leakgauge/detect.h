/* Leakage detection and the signal-to-noise ratio. See docs/detection.md. */
#ifndef LEAKGAUGE_DETECT_H
#define LEAKGAUGE_DETECT_H

#include "context.h"
#include "correction.h"
#include "partition.h"
#include "summary.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LG_T_TEST,
    LG_BIVARIATE_T,
    LG_CMI,
    LG_DMI,
    LG_CHI2,
    LG_ANOVA,
    LG_RANK_TEST,
    LG_MULTIVARIATE_T
} lg_test;

/* The source of p-values: permutations with a fitted tail or only counted, or a formula. */
typedef enum { LG_AUTO_NULL, LG_FITTED, LG_COUNTED, LG_FORMULA } lg_null;

/* The fields are the options of `leakgauge detect`. A count of 0, NaN or NULL is "not set". */
typedef struct {
    size_t struct_size;
    lg_test test;
    uint64_t order; /* orders 1 to this are tested */
    double alpha;
    lg_correction correction;
    double threshold; /* on |t|, instead of `alpha` and `correction` */
    bool tvla;
    uint64_t second_set_start; /* the first trace of TVLA's second set; 0 for the middle */
    uint64_t gate_order;       /* if not 0, leaks of a higher order do not count for the verdict */
    double required_effect;    /* in standard deviations; a less sensitive run is inconclusive */
    /* Earlier verdicts on a part of these traces. If not 0, alpha is spent so that all later
     * verdicts together add a tenth to it. */
    uint64_t earlier_look_count;
    lg_null null;
    uint64_t permutation_count, bin_count, seed;
    double bandwidth;
    /* Rows of positions in the file: two for t2d (all pairs if it has no data), and two to six for
     * the multivariate test. */
    lg_matrix pairs;
    const char *device;
    lg_partition_params partition;
    uint64_t history_step; /* traces between the steps of the history */
    /* Approximations that save time. If `decision_level` is not 0, a p-value is exact only as far
     * as it is at most that level or not. With `has_shared_null`, all samples are assumed to have
     * the same null variance and skewness. */
    double decision_level;
    bool has_shared_null;
    bool skips_outlier_check;
} lg_detect_params;

typedef enum {
    LG_REASON_NOTHING_TESTED,
    LG_REASON_NO_SIGNIFICANT_TEST,
    LG_REASON_SIGNIFICANT_TEST,
    LG_REASON_KEY_RECOVERED,
    LG_REASON_INPUT_LEAKS,
    LG_REASON_NO_DEVICE_SIGNAL,
    LG_REASON_LABELS_SHIFTED,
    LG_REASON_RECORDING_ORDER,
    LG_REASON_OUTLIERS,
    LG_REASON_TOO_FEW_TRACES,
} lg_verdict_reason;

/* The most significant test of a row. */
typedef struct {
    size_t row;
    size_t sample, second_sample; /* positions in the file; the second only for a pair */
    double statistic, log10_p;
    size_t leak_count; /* of the row */
    size_t column;     /* of the arrays, unless they are a map */
} lg_test_peak;

/* Row r of the arrays is order r % order + 1 of variable r / order: a label column, a byte or, with
 * LG_EACH_BIT, a bit. All pairs of t2d form a symmetric samples x samples map. */
typedef struct lg_detect_result {
    lg_verdict verdict;
    lg_verdict_reason reason;
    lg_detect_params params; /* with the partition resolved; `pairs` and `device` are cleared */
    size_t variable_count;   /* of the partition, before bits are split */
    lg_trace_summary traces;

    lg_array statistic, log10_p;
    /* t: the difference of means with its interval. DMI: the plug-in value, and the interval of
     * the statistic. */
    lg_array estimate, interval_low, interval_high;
    lg_array set_statistics[2]; /* with `tvla` */
    lg_array history;           /* steps x rows: the largest statistic */
    lg_array class_sizes;       /* variables x classes */
    lg_index_list pairs;        /* that `params.pairs` listed, row after row */
    size_t tuple_size;          /* positions per row of `pairs` and `leaking_pairs`; 0: none */
    lg_array histogram, histogram_edges; /* of a single sample: classes x bins, as fractions */
    /* Of the variable with the smallest group; 0 without a t-test. */
    uint64_t group_sizes[2];
    size_t class_count, untested_variable_count;

    /* Columns whose variance is due to outliers, and whether the rank test gave their p-values. */
    lg_index_list outlier_columns;
    bool has_rank_p_values;
    bool has_ungated_leak; /* above `params.gate_order` */
    /* With `tvla`: the group sizes of each set, and the samples that pass the threshold in only
     * one. */
    uint64_t set_sizes[2][2];
    double set_peaks[2]; /* the t of the largest magnitude */
    size_t disagreeing_test_count;
    int label_shift; /* 1 or -1 if trace i fits the labels of row i + label_shift */

    uint64_t test_count;
    /* The level that decides the verdict, and the last one of a stepwise correction. Both are NaN
     * under a fixed threshold. */
    double log10_p_threshold, log10_p_last_step;
    lg_test_peak *peaks, strongest; /* one for each row; the strongest of those */
    size_t peak_count;
    lg_index_list leaking_samples, leaking_pairs;

    /* NaN where they do not apply. */
    double t_threshold;
    double false_positive_rate; /* of the run, under a fixed threshold */
    double detectable_effect;   /* in standard deviations, at 95% power */
    double single_set_effect;   /* with `tvla`: that of one test on all traces */
    double detectable_snr;
    double missing_trace_count; /* for `params.required_effect` */
} lg_detect_result;

LG_API void lg_detect_params_init(lg_detect_params *params);
LG_API lg_status lg_detect_leakage(lg_context *context, lg_batch_source *source,
                                   const lg_detect_params *params, lg_detect_result **result,
                                   lg_error *error);
LG_API void lg_detect_result_destroy(lg_detect_result *result);

typedef struct {
    size_t sample; /* position in the file */
    double snr, nicv, noise_floor;
    size_t class_count;
} lg_snr_peak;

typedef struct lg_snr_result {
    lg_partition_params partition; /* resolved */
    size_t variable_count;
    lg_trace_summary traces;
    lg_array snr, nicv; /* rows x samples */
    lg_snr_peak *peaks; /* one for each row */
    size_t peak_count, empty_class_count, singleton_class_count;
} lg_snr_result;

LG_API lg_status lg_compute_snr(lg_context *context, lg_batch_source *source,
                                const lg_partition_params *params, lg_snr_result **result,
                                lg_error *error);
LG_API void lg_snr_result_destroy(lg_snr_result *result);

#ifdef __cplusplus
}
#endif

#endif
