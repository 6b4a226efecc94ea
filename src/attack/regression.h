/* CPA, difference of means and linear regression. Each correlates the columns with combinations
 * of the value's eight bits, so one finishing step serves all. */
#pragma once

#include "attack/input_sums.h"

typedef struct {
    lg_span columns;       /* of the tracker */
    const double *squares; /* each column's sum of squared deviations, in whole panels */
    /* Fills the lg_count_input_planes planes of a panel. */
    void (*load_planes)(const void *source, size_t panel, size_t subkey, lg_plane *planes);
    const void *source;
} lg_regressand;

lg_status lg_regress_columns(lg_attack *attack, lg_context *context,
                             const lg_regressand *regressand, const lg_peak_tracker *tracker,
                             lg_error *error);

lg_status lg_regression_create_state(lg_attack *attack, lg_error *error);
double lg_compute_correlation_score(double strength, double trace_count);
double lg_compute_correlation_log_p(double strength, double mean_square, double trace_count,
                                    double degrees_of_freedom);
