#include "math/noncentral.h"

#include <math.h>

#include "math/tails.h"

static double compute_negative_log_f_tail(double x, const void *degrees) {
    const double *degrees_of_freedom = degrees;
    return -lg_compute_log_f_tail(x, degrees_of_freedom[0], degrees_of_freedom[1]);
}

/* A Poisson mixture of central tails. Its terms vary smoothly, so a wide one is taken in strides.
 */
double lg_compute_f_power(double level, double numerator_df, double denominator_df,
                          double noncentrality) {
    double critical = lg_solve_increasing_function(
        compute_negative_log_f_tail, (double[]){numerator_df, denominator_df}, -log(level), 0);
    double mean = noncentrality / 2, half_width = 9 * sqrt(mean) + 20;
    if (!(mean > 0))
        return level;
    double first = floor(fmax(0, mean - half_width)), stride = first > 0 ? ceil(sqrt(mean) / 8) : 1;
    double power = 0, weights = 0;
    for (int i = 0; first + i * stride <= mean + half_width; i++) {
        double j = first + i * stride, degrees_of_freedom = numerator_df + 2 * j;
        double weight = mean > 1e8 ? exp(-(j - mean) * (j - mean) / (2 * mean))
                                   : exp(j * log(mean) - mean - lg_compute_log_gamma(j + 1));
        weights += weight;
        power += weight * exp(lg_compute_log_f_tail(critical * numerator_df / degrees_of_freedom,
                                                    degrees_of_freedom, denominator_df));
    }
    return power / weights;
}
