/* Plain loops over the lanes, without branches, for the compiler to vectorise. */
#include "kernels/welch.h"

#include "kernels/vector.h"
#include "math/tails.h"

/* The published variance leaves out that the mean and deviation are estimated. For Gaussian noise
 * at order 3 it is 15 where the truth is 6. This is the delta method's. */
LG_INLINE double compute_true_variance(const double u[][LG_PANEL], size_t order, size_t j) {
    double d = (double)order, moment = u[order][j], below = u[order - 1][j];
    return u[2 * order][j] - moment * moment - 2 * d * below * u[order + 1][j] +
           d * d * below * below - d * moment * (u[order + 2][j] - moment) +
           d * d * moment * below * u[3][j] + d * d / 4 * moment * moment * (u[4][j] - 1);
}

static void compute_powered_group(const lg_moments *restrict moments, size_t order,
                                  lg_group *restrict group, lg_group_shape *restrict shape) {
    double n = group->count = moments->count, inverse = 1 / n, unbiased = n / (n - 1);
    if (order == 1) {
        for (size_t j = 0; j < LG_PANEL; j++) {
            group->mean[j] = moments->mean[j];
            group->variance[j] = moments->sums[2][j] * (inverse * unbiased);
            group->rounding[j] = 0;
        }
        return;
    }
    /* u[k] is the standardised moment of order k. */
    double u[LG_MAX_POWERS + 1][LG_PANEL], scale[LG_PANEL], factor[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++) {
        scale[j] = moments->sums[2][j] > 0 ? sqrt(n / moments->sums[2][j]) : 0;
        factor[j] = inverse * scale[j];
        u[1][j] = 0;
    }
    for (size_t k = 2; k <= 2 * order; k++)
        for (size_t j = 0; j < LG_PANEL; j++)
            u[k][j] = moments->sums[k][j] * (factor[j] *= scale[j]);
    for (size_t j = 0; j < LG_PANEL; j++) {
        double unit =
            order == 2 ? moments->sums[2][j] * inverse : 1; /* order 2 is not standardised */
        double top = u[2 * order][j], variance = top - u[order][j] * u[order][j];
        group->mean[j] = u[order][j] * unit;
        group->variance[j] = variance > 1e-13 * top ? variance * unbiased * unit * unit : 0;
        group->rounding[j] = 1e-12 * (1 + top) * unit;
        shape->top_moment[j] = top;
        shape->true_variance[j] =
            order == 2 ? group->variance[j] : compute_true_variance(u, order, j);
    }
}

static void compare_groups(const lg_group groups[restrict 2], lg_welch *restrict test) {
    const lg_group *a = &groups[0], *b = &groups[1];
    double per_a = 1 / a->count, per_b = 1 / b->count, all = a->count + b->count - 2;
    double per_freedom_a = 1 / (a->count - 1), per_freedom_b = 1 / (b->count - 1);
    for (size_t j = 0; j < LG_PANEL; j++) {
        double sum = a->variance[j] * per_a + b->variance[j] * per_b;
        double first = a->variance[j] * per_a / sum, second = 1 - first;
        double difference = test->difference[j] = a->mean[j] - b->mean[j];
        double t = difference / (test->error[j] = sqrt(sum));
        double degrees_of_freedom =
            1 / (first * first * per_freedom_a + second * second * per_freedom_b);
        test->t[j] = fabs(difference) <= a->rounding[j] + b->rounding[j] ? 0 : t;
        test->degrees_of_freedom[j] = sum > 0 ? degrees_of_freedom : all;
    }
}

static void apply_pooled_error(const lg_group groups[restrict 2], lg_welch *restrict test) {
    const lg_group *a = &groups[0], *b = &groups[1];
    double scale = (1 / a->count + 1 / b->count) / (a->count + b->count - 2);
    for (size_t j = 0; j < LG_PANEL; j++) {
        double pooled =
            sqrt(((a->count - 1) * a->variance[j] + (b->count - 1) * b->variance[j]) * scale);
        double shrink = test->error[j] / pooled;
        test->t[j] *= pooled > test->error[j] ? shrink : 1;
    }
}

LG_INLINE double compute_log1p(double x) {
    return lg_compute_log(1 + x, x);
}

/* ln P(|Z| > z) + z^2 / 2 + ln(1 + z / 4), to 1e-12. It is smooth in 4 / (4 + z). */
LG_INLINE double compute_tail_residual(double z) {
    static const double FIT[] = {
        -4.8799108222578831e-7,  -7.6028080470161895e-7,  3.7043996617647927e-6,
        7.2141495249994438e-6,   -1.443976991496572e-5,   -4.0013617791119039e-5,
        3.5199544166229573e-5,   0.00017729145379563261,  -1.5383025902998682e-5,
        -0.00068497650503153024, -0.00049305175393495782, 0.0022588092978134399,
        0.0043244443419576101,   -0.0048949972037311603,  -0.027926822876713416,
        -0.019723703458912764,   0.16894996949265287,     0.97380712540831828};
    double below_one = -2 * z / (4 + z), series = 0;
#pragma GCC unroll 18
    for (size_t k = 0; k < LG_COUNT(FIT); k++)
        series = series * (1 + below_one) + FIT[k];
    return series * below_one;
}

/* Hill's transformation to a normal deviate is good to 1e-9 from 20 degrees of freedom, while t^2
 * is below them. Other lanes take the continued fraction. Short loops let the lanes' steps overlap.
 */
static void compute_log10_p(const lg_welch *restrict test, size_t lanes, double *restrict out) {
    double all[LG_PANEL], ratio[LG_PANEL], z[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++)
        ratio[j] = test->t[j] * test->t[j] / test->degrees_of_freedom[j];
    for (size_t j = 0; j < LG_PANEL; j++)
        all[j] = compute_log1p(ratio[j]);
    for (size_t j = 0; j < LG_PANEL; j++) {
        double a = test->degrees_of_freedom[j] - 0.5, b = 48 * a * a, y = a * all[j];
        double correction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b);
        z[j] = ((correction + y + 3) / b + 1) * sqrt(y);
    }
    for (size_t j = 0; j < LG_PANEL; j++)
        all[j] = compute_tail_residual(z[j]) - z[j] * z[j] / 2;
    int64_t exceptions = 0;
    for (size_t j = 0; j < LG_PANEL; j++) {
        double log_p = all[j] - compute_log1p(z[j] / 4);
        bool is_accurate = (test->degrees_of_freedom[j] >= 20) & (ratio[j] < 1);
        all[j] = is_accurate ? log_p * (1 / M_LN10) : 1;
        exceptions += !is_accurate;
    }
    memcpy(out, all, lanes * sizeof *out);
    for (size_t j = 0; j < lanes && exceptions; j++)
        if (all[j] == 1)
            out[j] = lg_compute_log_t_tails(test->t[j], test->degrees_of_freedom[j]) / M_LN10;
}

/* The Cornish-Fisher series where it is good to five digits. */
static void compute_interval(const lg_welch *restrict test, size_t lanes, double alpha, double z,
                             double *restrict low, double *restrict high) {
    double s = z * z, margin[LG_PANEL];
    const double terms[] = {(s + 1) / 4, ((5 * s + 16) * s + 3) / 96,
                            (((3 * s + 19) * s + 17) * s - 15) / 384,
                            ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160};
    for (size_t j = 0; j < LG_PANEL; j++) {
        double r = 1 / test->degrees_of_freedom[j];
        margin[j] = test->error[j] * z *
                    (1 + r * (terms[0] + r * (terms[1] + r * (terms[2] + r * terms[3]))));
    }
    for (size_t j = 0; j < lanes; j++)
        if (test->degrees_of_freedom[j] < 3 * s + 3)
            margin[j] =
                test->error[j] * lg_compute_t_threshold(log(alpha), test->degrees_of_freedom[j]);
    for (size_t j = 0; j < lanes; j++) {
        low[j] = test->difference[j] - margin[j];
        high[j] = test->difference[j] + margin[j];
    }
}

LG_DEFINE_KERNELS(lg_welch_kernels) = {compute_powered_group, compare_groups, apply_pooled_error,
                                       compute_log10_p, compute_interval};
