#include "preprocess/aligner.h"

#include <kiss_fftr.h>
#include <math.h>
#include <string.h>

#include "kernels/correlation.h"
#include "kernels/signal.h"

/* A Fourier transform costs about as much for each sample as this many products. */
enum { PRODUCTS_PER_SAMPLE = 600, ALIGNMENT = 64 };

struct lg_aligner {
    lg_search_layout layout;
    const lg_signal_kernels *signal_kernels;
    const lg_correlation_kernels *correlation_kernels;
    float *pattern, *signal, *products;
    double *window_sums;
    kiss_fft_cpx *pattern_spectrum, *spectrum;
    kiss_fftr_cfg forward, backward;
};

lg_search_layout lg_plan_search(lg_span pattern, size_t max_shift, size_t sample_count) {
    size_t first = pattern.first - lg_min(max_shift, pattern.first);
    size_t end = pattern.first + pattern.count;
    lg_search_layout layout = {pattern,
                               {first, end + lg_min(max_shift, sample_count - end) - first}};
    if ((layout.searched.count - pattern.count) * pattern.count >
        PRODUCTS_PER_SAMPLE * layout.searched.count)
        layout.fft_length = (size_t)kiss_fftr_next_fast_size_real((int)layout.searched.count);
    return layout;
}

static void *reserve_bytes(char *memory, size_t *used, size_t size) {
    void *start = memory ? memory + *used : NULL;
    *used += lg_round_up(size, ALIGNMENT);
    return start;
}

static kiss_fftr_cfg lay_out_fft(char *memory, size_t *used, size_t length, int is_inverse) {
    size_t size = 0;
    kiss_fftr_alloc((int)length, is_inverse, NULL, &size);
    void *start = reserve_bytes(memory, used, size);
    return start ? kiss_fftr_alloc((int)length, is_inverse, start, &size) : NULL;
}

/* Returns the bytes used. With `memory` NULL it only counts them. */
static size_t lay_out_arrays(lg_aligner *aligner, char *memory) {
    const lg_search_layout *layout = &aligner->layout;
    size_t used = lg_round_up(sizeof *aligner, ALIGNMENT), fft_length = layout->fft_length;
    size_t length = lg_max(fft_length, layout->searched.count) + LG_CORRELATION_SLACK;
    aligner->pattern = reserve_bytes(memory, &used, length * sizeof(float));
    aligner->signal = reserve_bytes(memory, &used, length * sizeof(float));
    aligner->products = reserve_bytes(memory, &used, length * sizeof(float));
    aligner->window_sums = reserve_bytes(memory, &used, 2 * length * sizeof(double));
    if (!fft_length)
        return used;
    size_t spectrum_bytes = (fft_length / 2 + 1) * sizeof(kiss_fft_cpx);
    aligner->pattern_spectrum = reserve_bytes(memory, &used, spectrum_bytes);
    aligner->spectrum = reserve_bytes(memory, &used, spectrum_bytes);
    aligner->forward = lay_out_fft(memory, &used, fft_length, 0);
    aligner->backward = lay_out_fft(memory, &used, fft_length, 1);
    return used;
}

size_t lg_aligner_get_size(const lg_search_layout *layout) {
    return lay_out_arrays(&(lg_aligner){*layout}, NULL);
}

lg_aligner *lg_aligner_init(void *memory, const lg_context *context,
                            const lg_search_layout *layout) {
    lg_aligner *aligner = memory;
    *aligner = (lg_aligner){*layout, lg_signal_kernels_select(context),
                            lg_correlation_kernels_select(context)};
    lay_out_arrays(aligner, memory);
    return aligner;
}

/* Scales `values` to mean 0 and norm 1. */
static bool standardize_values(const lg_aligner *aligner, float *values, size_t count) {
    float mean = 0;
    aligner->signal_kernels->centre_values(values, count, &mean); /* twice, for large offsets */
    double squares = aligner->signal_kernels->centre_values(values, count, &mean);
    bool is_varying = squares > 0 && isfinite(squares);
    aligner->signal_kernels->scale_values(values, is_varying ? (float)(1 / sqrt(squares)) : 0,
                                          count, values);
    return is_varying;
}

bool lg_aligner_set_pattern(lg_aligner *aligner, const float *values) {
    size_t count = aligner->layout.pattern.count;
    memcpy(aligner->pattern, values, count * sizeof *values);
    bool is_varying = standardize_values(aligner, aligner->pattern, count);
    if (aligner->layout.fft_length)
        kiss_fftr(aligner->forward, aligner->pattern, aligner->pattern_spectrum);
    return is_varying;
}

static void compute_products(lg_aligner *aligner, size_t starts) {
    size_t fft_length = aligner->layout.fft_length;
    if (!fft_length) {
        aligner->correlation_kernels->correlate_pattern(aligner->signal, starts, aligner->pattern,
                                                        aligner->layout.pattern.count,
                                                        aligner->products);
        return;
    }
    kiss_fftr(aligner->forward, aligner->signal, aligner->spectrum);
    float scale = 1 / (float)fft_length;
    for (size_t i = 0; i <= fft_length / 2; i++) {
        kiss_fft_cpx a = aligner->spectrum[i], b = aligner->pattern_spectrum[i];
        aligner->spectrum[i] =
            (kiss_fft_cpx){scale * (a.r * b.r + a.i * b.i), scale * (a.i * b.r - a.r * b.i)};
    }
    kiss_fftri(aligner->backward, aligner->spectrum, aligner->products);
}

lg_match lg_aligner_match_row(lg_aligner *aligner, lg_matrix row) {
    const lg_search_layout *layout = &aligner->layout;
    size_t starts = layout->searched.count - layout->pattern.count + 1;
    size_t origin = layout->pattern.first - layout->searched.first;
    aligner->signal_kernels->load_row(lg_matrix_slice_columns(row, layout->searched),
                                      aligner->signal);
    standardize_values(aligner, aligner->signal, layout->searched.count);
    compute_products(aligner, starts);
    /* Under 1e-9 of the trace's energy, a window is flat within the products' rounding. */
    lg_correlation_peak peak =
        aligner->signal_kernels->normalize_products(aligner->signal, starts, layout->pattern.count,
                                                    1e-9, aligner->products, aligner->window_sums);
    lg_match match = {(int32_t)peak.start - (int32_t)origin, peak.correlation,
                      aligner->products[origin]};
    match.shift = match.best > 0 && match.best - match.unshifted >= 1e-5F ? match.shift : 0;
    return match;
}
