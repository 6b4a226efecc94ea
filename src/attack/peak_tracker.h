/* Reduces a statistic over candidates x columns to peaks and curves, a panel at a time. */
#pragma once

#include "model/hypothesis.h"

/* A candidate's best column. A strength is the magnitude of a correlation, or its equivalent. */
typedef struct {
    double strength, statistic;
    size_t column;
    double mean_square;    /* of the strengths of all candidates in that column */
    double class_fraction; /* of the column's variance, between input values; 0 if not computed */
} lg_peak;

typedef struct {
    const lg_candidate_kernels *kernels;
    size_t subkey_count, candidate_count, column_count, worker_count;
    bool is_squared;                /* the statistic is the square of the strength */
    const uint8_t *correct_subkeys; /* may be NULL */
    lg_attack_result *curves;       /* if NULL, peaks get only their strength */
    lg_peak *peaks;                 /* [worker][subkey][candidate] */
} lg_peak_tracker;

typedef struct {
    size_t subkey;
    lg_span columns;
    const lg_plane *values; /* signed strengths; 0 in unused lanes */
    /* Optional. The statistic is the value times both scales. */
    const double *candidate_scales, *lane_scales;
    const double *class_fractions; /* optional, per lane */
} lg_statistic_panel;

/* Allocates the arrays of `result` that run over columns, unless they have values already. */
lg_status lg_allocate_curves(lg_attack_result *result, size_t column_count,
                             bool has_correct_subkeys, bool needs_candidate_statistic,
                             lg_error *error);

void lg_peak_tracker_add_panel(const lg_peak_tracker *tracker, size_t worker,
                               const lg_statistic_panel *panel);

/* The earliest of the highest peaks of all workers. `index` is subkey * candidates + candidate. */
lg_peak lg_peak_tracker_get_peak(const lg_peak_tracker *tracker, size_t index);

/* `envelope` holds the second-best statistic of each column. Replaces it by the largest magnitude
 * of any candidate except the subkey's best_candidate. */
void lg_compute_envelope(lg_attack_result *result);
