#include "kernels/gaussian.h"

#include "kernels/vector.h"

static float compute_log_densities(const float *point, const float *centres, size_t dimension_count,
                                   size_t count, float *out) {
    lg_floats maxima = -INFINITY - (lg_floats){0};
    for (size_t c = 0; c < count; c += LG_LANES) {
        lg_floats squares = {0};
        for (size_t d = 0; d < dimension_count; d++) {
            lg_floats difference = LG_LOAD(lg_floats, centres + d * count + c) - point[d];
            squares += difference * difference;
        }
        squares *= -0.5F;
        LG_STORE(lg_floats, out + c) = squares;
        maxima = lg_select_floats(squares > maxima, squares, maxima);
    }
    float maximum = maxima[0];
    for (size_t lane = 1; lane < LG_LANES; lane++)
        maximum = maxima[lane] > maximum ? maxima[lane] : maximum;
    return maximum;
}

/* For x <= 0, to 3e-7 relative. */
LG_INLINE lg_floats compute_exponential(lg_floats x) {
    static const float TERMS[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    x = lg_select_floats(x > -60, x, -60 - (lg_floats){0});
    lg_floats rounded = x * (float)M_LOG2E + 0x1.8p23F;
    lg_floats rest = x - (rounded - 0x1.8p23F) * (float)M_LN2, series = 1.0F / 720 - (lg_floats){0};
    LG_EACH(i, LG_COUNT(TERMS)) series = series * rest + TERMS[i];
    return series * (lg_floats)(((lg_words)rounded + 127) << 23);
}

static double sum_exponentials(const float *values, size_t count, float maximum) {
    enum { RUN = 256 }; /* bounds the rounding error of a sum in single precision */
    double total = 0;
    for (size_t first = 0; first < count; first += RUN) {
        lg_floats sums = {0};
        for (size_t c = first; c < lg_min(count, first + RUN); c += LG_LANES)
            sums += compute_exponential(LG_LOAD(lg_floats, values + c) - maximum);
        for (size_t lane = 0; lane < LG_LANES; lane++)
            total += sums[lane];
    }
    return total;
}

LG_DEFINE_KERNELS(lg_gaussian_kernels) = {compute_log_densities, sum_exponentials};
