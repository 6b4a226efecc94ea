/* The power of tests whose statistic is F, or t (whose square is F with one degree of freedom). */
#pragma once

/* The chance that a noncentral F exceeds the central one's critical value at `level`. */
double lg_compute_f_power(double level, double numerator_df, double denominator_df,
                          double noncentrality);
