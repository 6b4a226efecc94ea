/* A guessing-entropy curve: the inputs that the estimators and the resampled attacks share. */
#pragma once

#include "rank/key_rank.h"
#include "rank/score_moments.h"

typedef struct {
    const lg_ge_params *params;
    lg_score_reader *reader;
    const lg_score_moments *moments;
    const uint64_t *trace_counts; /* ascending */
    size_t point_count;
    double log2_key_count, budget;
    bool uses_groups_only; /* resampled attacks draw no single traces, which saves passes */
} lg_curve;

/* `estimates` has one entry per point. `subkey_log2_ge` is subkeys x points, or NULL. */
lg_status lg_estimate_by_integral(const lg_curve *curve, lg_estimator estimator,
                                  lg_ge_estimate *estimates, double *subkey_log2_ge,
                                  lg_error *error);
lg_status lg_estimate_by_sampling(const lg_curve *curve, lg_estimator estimator,
                                  lg_ge_estimate *estimates, lg_error *error);

typedef struct {
    const uint64_t *trace_counts; /* ascending */
    size_t point_count, attack_count;
    bool is_normal; /* draw from a fitted normal distribution instead of the traces */
} lg_attack_request;

/* `ranks` is points x attacks. */
lg_status lg_run_attacks(const lg_curve *curve, lg_attack_request request, lg_rank *ranks,
                         lg_error *error);

/* Sets the `attacks` of each point, `attack_log2_ranks` and `traces_to_budget`. */
lg_status lg_compute_attack_statistics(const lg_curve *curve, lg_ge_result *result,
                                       lg_error *error);

/* For qsort on uint64_t, or on structs that start with one. */
int lg_compare_trace_counts(const void *a, const void *b);

/* Sorts, removes repeats, and returns the new count. */
size_t lg_sort_trace_counts(uint64_t *trace_counts, size_t count);

/* The rank of the correct key, given summed differences (subkeys x width). */
lg_status lg_compute_rank_from_sums(const lg_score_reader *reader, const double *sums,
                                    double accuracy, lg_rank *rank);
