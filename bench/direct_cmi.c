/* CMI as the formula reads, for comparison: every trace's kernel at every grid point.
 *
 * direct_cmi FILE TRACES ESTIMATES reads that many int8 samples and then as many uint8 labels. It
 * prints the estimate in bits, the mean of the permuted ones, and the seconds that each takes. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double estimate(const int8_t *samples, const uint8_t *labels, size_t traces) {
    double sum = 0, squares = 0, low = 127, high = -128, counts[256] = {0}, n = (double)traces;
    for (size_t i = 0; i < traces; i++) {
        sum += samples[i];
        squares += samples[i] * samples[i];
        low = fmin(low, samples[i]);
        high = fmax(high, samples[i]);
        counts[labels[i]]++;
    }
    double bandwidth = 1.06 * sqrt((squares - sum * sum / n) / (n - 1)) * pow(n, -0.2);
    double step = bandwidth / 4, bits = 0;
    for (int point = -4; low + point * step < high + bandwidth; point++) {
        double joint[256] = {0}, marginal = 0, inverse = 1 / bandwidth;
        for (size_t i = 0; i < traces; i++) {
            double u = (low + point * step - samples[i]) * inverse;
            if (u * u < 1)
                joint[labels[i]] += 0.75 * (1 - u * u);
        }
        for (int c = 0; c < 256; c++)
            marginal += joint[c];
        for (int c = 0; c < 256; c++)
            if (joint[c] > 0)
                bits += joint[c] * log2(joint[c] * n / (marginal * counts[c]));
    }
    return bits * step / (bandwidth * n);
}

int main(int argc, char **argv) {
    enum { MAX_TRACES = 1 << 20 };
    static uint8_t bytes[2 * MAX_TRACES];
    FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
    size_t traces = file ? strtoul(argv[2], NULL, 10) : 0;
    if (!traces || traces > MAX_TRACES || fread(bytes, 2, traces, file) != traces)
        return 2;
    uint8_t *labels = bytes + traces;
    double observed = estimate((int8_t *)bytes, labels, traces), permuted = 0;
    long estimates = strtol(argv[3], NULL, 10);
    clock_t start = clock();
    for (long round = 0; round < estimates; round++) {
        for (size_t i = 1; i < traces; i++) {
            size_t other = (size_t)lrand48() % (i + 1);
            uint8_t label = labels[i];
            labels[i] = labels[other];
            labels[other] = label;
        }
        permuted += estimate((int8_t *)bytes, labels, traces) / (double)estimates;
    }
    printf("%.9g %.9g %.9g\n", observed, permuted,
           (double)(clock() - start) / CLOCKS_PER_SEC / (double)estimates);
    return fclose(file);
}
