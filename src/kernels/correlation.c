#include "kernels/correlation.h"

#include "kernels/vector.h"

enum { VECTORS = LG_LANES == 16 ? 8 : 7 }; /* twice as many must fit the registers */

/* Taps a vector apart read the same vectors of the signal, one element further. So each is loaded
 * once. */
static void correlate_pattern(const float *signal, size_t starts, const float *pattern,
                              size_t width, float *out) {
    for (size_t first = 0; first < starts; first += VECTORS * LG_LANES) {
        lg_floats sums[VECTORS] = {0}, seen[VECTORS];
        for (size_t phase = 0; phase < lg_min(LG_LANES, width); phase++) {
            const float *from = signal + first + phase;
            LG_EACH(v, VECTORS) seen[v] = LG_LOAD(lg_floats, from + (v ? v - 1 : 0) * LG_LANES);
            for (size_t tap = phase; tap < width; tap += LG_LANES, from += LG_LANES)
                LG_EACH(v, VECTORS) {
                    seen[v] =
                        v + 1 < VECTORS ? seen[v + 1] : LG_LOAD(lg_floats, from + v * LG_LANES);
                    sums[v] += pattern[tap] * seen[v];
                }
        }
        LG_EACH(v, VECTORS) LG_STORE(lg_floats, out + first + v * LG_LANES) = sums[v];
    }
}

LG_DEFINE_KERNELS(lg_correlation_kernels) = {correlate_pattern};
