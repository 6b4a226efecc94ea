#include "math/tails.h"

#include <math.h>

enum { MAX_TERMS = 1000000 };
static const double TINY = 1e-300, PRECISION = 1e-15;

double lg_compute_log_gamma(double x) {
    int sign = 0;
    return lgamma_r(x, &sign); /* lgamma writes a global */
}

double lg_add_logs(double a, double b) {
    double high = fmax(a, b);
    return isinf(high) ? high : high + log1p(exp(fmin(a, b) - high));
}

static double compute_log_complement(double log_p) {
    return log_p > -M_LN2 ? log(-expm1(log_p)) : log1p(-exp(log_p));
}

double lg_compute_log_normal_tail(double x) {
    if (x < 0)
        return log1p(-0.5 * erfc(-x * M_SQRT1_2));
    if (x < 30)
        return log(0.5 * erfc(x * M_SQRT1_2));
    double r = 1 / (x * x); /* erfc is about to underflow: Mills' ratio as a series */
    return -0.5 * x * x - log(x) - 0.5 * log(2 * M_PI) +
           log1p(r * (-1 + r * (3 + r * (-15 + r * 105))));
}

/* A continued fraction, by Lentz's method. */
typedef struct {
    double value, c, d;
} fraction;

static fraction start_fraction(double denominator) {
    return (fraction){1 / denominator, 1 / TINY, 1 / denominator};
}

static double avoid_zero(double x) {
    return fabs(x) < TINY ? TINY : x;
}

/* Returns the relative change that the term made. */
static double add_term(fraction *f, double numerator, double denominator) {
    f->d = 1 / avoid_zero(denominator + numerator * f->d);
    f->c = avoid_zero(denominator + numerator / f->c);
    f->value *= f->c * f->d;
    return fabs(f->c * f->d - 1);
}

double lg_compute_log_gamma_tail(double x, double shape) {
    if (isnan(x) || isnan(shape))
        return NAN;
    if (x <= 0 || isinf(x))
        return x <= 0 ? 0 : -INFINITY;
    double log_front = shape * log(x) - x - lg_compute_log_gamma(shape);
    if (x < shape + 1) {
        double term = 1 / shape, sum = term;
        for (int n = 1; n < MAX_TERMS && term > sum * PRECISION; n++) {
            term *= x / (shape + n);
            sum += term;
        }
        return compute_log_complement(fmin(0, log_front + log(sum)));
    }
    fraction f = start_fraction(x + 1 - shape);
    for (int n = 1; n < MAX_TERMS; n++)
        if (add_term(&f, n * (shape - n), x + 1 - shape + 2 * n) < PRECISION)
            break;
    return log_front + log(f.value);
}

double lg_compute_log_chi2_tail(double x, double degrees_of_freedom) {
    return lg_compute_log_gamma_tail(x / 2, degrees_of_freedom / 2);
}

/* ln B(a, b). With one huge argument the three log-gammas cancel, so Stirling's series steps in. */
static double compute_log_beta(double a, double b) {
    double small = fmin(a, b), large = fmax(a, b), sum = a + b;
    if (large < 1e4)
        return lg_compute_log_gamma(a) + lg_compute_log_gamma(b) - lg_compute_log_gamma(sum);
    return lg_compute_log_gamma(small) + small - small * log(sum) -
           (large - 0.5) * log1p(small / large) + (1 / large - 1 / sum) / 12;
}

/* Converges quickly for x below the mean. */
static double compute_lower_log_beta_cdf(double x, double y, double a, double b) {
    fraction f = start_fraction(1);
    for (int m = 0; m < MAX_TERMS; m++) {
        double at = a + 2 * m;
        double change = add_term(&f, -(a + m) * (a + b + m) * x / (at * (at + 1)), 1);
        change += add_term(&f, (m + 1) * (b - m - 1) * x / ((at + 1) * (at + 2)), 1);
        if (change < 2 * PRECISION)
            break;
    }
    double log_x = x < 0.5 ? log(x) : log1p(-y), log_y = y < 0.5 ? log(y) : log1p(-x);
    return fmin(0, a * log_x + b * log_y - compute_log_beta(a, b) + log(f.value / a));
}

double lg_compute_log_beta_cdf(double x, double y, double a, double b) {
    if (isnan(x + y + a + b))
        return NAN;
    if (x <= 0 || y <= 0)
        return x <= 0 ? -INFINITY : 0;
    if (x < (a + 1) / (a + b + 2))
        return compute_lower_log_beta_cdf(x, y, a, b);
    return compute_log_complement(compute_lower_log_beta_cdf(y, x, b, a));
}

double lg_compute_log_f_tail(double x, double numerator_df, double denominator_df) {
    if (isinf(x))
        return -INFINITY;
    double scaled = numerator_df * x, total = scaled + denominator_df;
    return lg_compute_log_beta_cdf(denominator_df / total, scaled / total, denominator_df / 2,
                                   numerator_df / 2);
}

double lg_compute_log_t_tails(double t, double degrees_of_freedom) {
    return lg_compute_log_f_tail(t * t, 1, degrees_of_freedom);
}

double lg_solve_increasing_function(double (*function)(double x, const void *parameters),
                                    const void *parameters, double target, double low) {
    double high = low + 1, below = -INFINITY, above = function(high, parameters) - target;
    while (above < 0) {
        double step = 2 * (high - low);
        if (step > 1e150)
            return INFINITY;
        low = high;
        below = above;
        high += step;
        above = function(high, parameters) - target;
    }
    /* False position, with the Illinois rule; halving wherever that gives no point inside. */
    for (int step = 0, last_side = 0; step < 200 && high - low > 1e-13 * fabs(high) && above != 0;
         step++) {
        double x = low + (high - low) * below / (below - above);
        x = x > low && x < high && step % 8 != 7 ? x : (low + high) / 2;
        double value = function(x, parameters) - target;
        int side = value < 0 ? -1 : 1;
        *(side < 0 ? &low : &high) = x;
        *(side < 0 ? &below : &above) = value;
        *(side < 0 ? &above : &below) /= side == last_side ? 2 : 1;
        last_side = side;
    }
    return high;
}

static double compute_negative_log_normal_tail(double x, const void *unused) {
    (void)unused;
    return -lg_compute_log_normal_tail(x);
}

static double compute_negative_log_t_tails(double t, const void *degrees_of_freedom) {
    return -lg_compute_log_t_tails(t, *(const double *)degrees_of_freedom);
}

double lg_compute_normal_threshold(double log_p) {
    return (log_p > -M_LN2 ? -1 : 1) *
           lg_solve_increasing_function(compute_negative_log_normal_tail, 0,
                                        -fmin(log_p, compute_log_complement(log_p)), 0);
}

double lg_compute_t_threshold(double log_p, double degrees_of_freedom) {
    return lg_solve_increasing_function(compute_negative_log_t_tails, &degrees_of_freedom, -log_p,
                                        0);
}

double lg_compute_normal_cdf(double x) {
    return exp(lg_compute_log_normal_tail(-x));
}
