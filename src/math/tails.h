/* Distribution tails as natural logarithms, so that a strong leak keeps a finite p-value. */
#pragma once

double lg_compute_log_gamma(double x);

/* ln(e^a + e^b) */
double lg_add_logs(double a, double b);

/* ln P(X > x) */
double lg_compute_log_normal_tail(double x);
double lg_compute_log_gamma_tail(double x, double shape);
double lg_compute_log_chi2_tail(double x, double degrees_of_freedom);
double lg_compute_log_f_tail(double x, double numerator_df, double denominator_df);

/* P(X <= x), as it is */
double lg_compute_normal_cdf(double x);

/* ln P(|T| > |t|) */
double lg_compute_log_t_tails(double t, double degrees_of_freedom);

/* ln I_x(a, b), the regularised incomplete beta function; y is 1 - x, given for accuracy. */
double lg_compute_log_beta_cdf(double x, double y, double a, double b);

/* The x at which lg_compute_log_normal_tail, or lg_compute_log_t_tails, equals `log_p`. */
double lg_compute_normal_threshold(double log_p);
double lg_compute_t_threshold(double log_p, double degrees_of_freedom);

/* The x >= low at which a rising function reaches `target`; infinity if it never does. */
double lg_solve_increasing_function(double (*function)(double x, const void *parameters),
                                    const void *parameters, double target, double low);
