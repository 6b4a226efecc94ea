/* The magnitude of the discrete Fourier transform, which a shift of the trace does not change. The
 * trace is padded with its mean to the next even length whose prime factors are 2, 3 and 5. */
#include <kiss_fftr.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "preprocess/float_rows.h"

typedef struct {
    kiss_fftr_cfg plan;
    float *values;
    kiss_fft_cpx *bins;
} spectrum_scratch;

static size_t get_fft_length(const lg_stage *stage) {
    return (size_t)kiss_fftr_next_fast_size_real((int)lg_max(4, stage->input.samples));
}

static size_t get_array_bytes(size_t fft_length) {
    return lg_round_up(sizeof(spectrum_scratch) + (2 * fft_length + 2) * sizeof(float), 64);
}

static lg_status configure_spectrum(lg_stage *stage, lg_error *error) {
    (void)error;
    size_t fft_length = get_fft_length(stage), plan_bytes = 0;
    kiss_fftr_alloc((int)fft_length, 0, NULL, &plan_bytes);
    stage->output.samples = fft_length / 2 + 1;
    stage->output.type = LG_F32;
    stage->output.first_sample = 0;
    stage->output.sample_step = 1;
    stage->scratch_bytes = get_array_bytes(fft_length) + plan_bytes;
    return LG_OK;
}

static void init_plan(const lg_stage *stage, void *memory) {
    spectrum_scratch *scratch = memory;
    size_t fft_length = get_fft_length(stage), offset = get_array_bytes(fft_length);
    scratch->values = (float *)(scratch + 1);
    scratch->bins = (kiss_fft_cpx *)(scratch->values + fft_length);
    scratch->plan = kiss_fftr_alloc((int)fft_length, 0, (char *)memory + offset,
                                    &(size_t){stage->scratch_bytes - offset});
}

static void compute_magnitudes(const lg_stage *stage, const lg_row_block *block) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    const spectrum_scratch *scratch = block->scratch;
    for (size_t row = 0; row < block->input.rows; row++) {
        float *magnitudes = lg_get_output_row(stage, block, row), mean = 0;
        kernels->load_row(lg_get_row(block->input, row), scratch->values);
        kernels->centre_values(scratch->values, stage->input.samples, &mean);
        kiss_fftr(scratch->plan, scratch->values, scratch->bins);
        scratch->bins[0].r += mean * (float)(2 * stage->output.samples - 2);
        for (size_t i = 0; i < stage->output.samples; i++)
            magnitudes[i] = sqrtf(scratch->bins[i].r * scratch->bins[i].r +
                                  scratch->bins[i].i * scratch->bins[i].i);
    }
}

static void describe_spectrum(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "spectrum magnitude (sample k is k/%zu cycles per sample)",
             get_fft_length(stage));
}

const lg_stage_ops lg_spectrum_stage = {
    "spectrum",
    "",
    .configure = configure_spectrum,
    .init_scratch = init_plan,
    .transform_rows = compute_magnitudes,
    .describe = describe_spectrum,
};
