/* The sum of the samples of each clock cycle. The arguments are the period and the start of the
 * first cycle, in samples; a boundary inside a sample splits it. */
#include <kiss_fftr.h>
#include <math.h>
#include <stdio.h>

#include "preprocess/float_rows.h"

enum {
    FITTED_ROWS = 16,
    MIN_CYCLES = 8,
    OVERSAMPLING = 8,
    MAX_HARMONIC = 4,
    MAX_SEARCHED_SAMPLES = 1 << 18
};

static double sum_interval(const float *values, double start, double end) {
    size_t first = (size_t)start, last = (size_t)ceil(end) - 1;
    double sum = -(start - (double)first) * values[first] - ((double)last + 1 - end) * values[last];
    for (size_t i = first; i <= last; i++)
        sum += values[i];
    return sum;
}

static size_t find_peak(const double *power, size_t first, size_t end) {
    for (size_t i = first + 1; i < end; i++)
        first = power[i] > power[first] ? i : first;
    return first;
}

/* The clock is the strongest line of the mean periodogram, or a subharmonic of it that is a line.
 */
static lg_status estimate_period(const lg_float_rows *rows, double *period, lg_error *error) {
    size_t count = lg_min(rows->columns, MAX_SEARCHED_SAMPLES);
    size_t length = (size_t)kiss_fftr_next_fast_size_real((int)(OVERSAMPLING * count));
    size_t end = length / 2, first = MIN_CYCLES * length / count, plan_bytes = 0;
    LG_OWNED float *values = NULL;
    LG_OWNED kiss_fft_cpx *bins = NULL;
    LG_OWNED double *power = NULL;
    LG_OWNED char *plan_memory = NULL;
    kiss_fftr_alloc((int)length, 0, NULL, &plan_bytes);
    LG_TRY(LG_NEW(values, length, error));
    LG_TRY(LG_NEW(bins, end + 1, error));
    LG_TRY(LG_NEW(power, end + 1, error));
    LG_TRY(LG_NEW(plan_memory, plan_bytes, error));
    kiss_fftr_cfg plan = kiss_fftr_alloc((int)length, 0, plan_memory, &plan_bytes);
    double total = 0;
    for (size_t row = 0; row < rows->rows && first + 2 < end; row++) {
        rows->kernels->scale_values(lg_float_rows_get_row(rows, row), 1, count, values);
        rows->kernels->centre_values(values, count, &(float){0});
        kiss_fftr(plan, values, bins);
        for (size_t i = first; i <= end; i++) {
            double bin_power = (double)bins[i].r * bins[i].r + (double)bins[i].i * bins[i].i;
            power[i] += bin_power, total += bin_power;
        }
    }
    size_t strongest = total > 0 ? find_peak(power, first + 1, end) : 0, peak = strongest;
    double min_line_power = 8 * total / (double)end;
    if (!strongest || power[strongest] < min_line_power)
        return lg_fail(
            error, LG_BAD_INPUT,
            "--preprocess integrate: the spectrum has no clock line; pass integrate:PERIOD");
    for (size_t harmonic = 2; harmonic <= MAX_HARMONIC && strongest / harmonic > first + 2;
         harmonic++) {
        size_t candidate = find_peak(power, strongest / harmonic - 2, strongest / harmonic + 3);
        peak = power[candidate] > fmax(min_line_power, power[strongest] / 10) ? candidate : peak;
    }
    double curvature = power[peak - 1] - 2 * power[peak] + power[peak + 1];
    double offset = curvature < 0 ? (power[peak - 1] - power[peak + 1]) / (2 * curvature) : 0;
    *period = (double)length / ((double)peak + fmax(-1, fmin(1, offset)));
    bool is_whole = fabs(*period - round(*period)) * (double)count / *period < 0.1 * *period;
    *period = is_whole ? round(*period) : round(*period * 1e6) / 1e6;
    return LG_OK;
}

/* A cycle starts after the quietest phase, at which the traces vary least from cycle to cycle. */
static double estimate_phase(const lg_float_rows *rows, double period) {
    double best_phase = 0, min_squares = INFINITY;
    for (size_t phase = 0; (double)phase < period; phase++) {
        double squares = 0, count = 0;
        for (size_t row = 0; row < rows->rows; row++) {
            const float *values = lg_float_rows_get_row(rows, row) + phase;
            for (size_t cycle = 1;
                 (double)cycle * period + (double)phase + 1 < (double)rows->columns; cycle++) {
                double change = values[lround((double)cycle * period)] -
                                values[lround((double)(cycle - 1) * period)];
                squares += change * change, count++;
            }
        }
        if (squares / count < min_squares)
            min_squares = squares / count, best_phase = (double)phase + 1;
    }
    return best_phase < period ? best_phase : 0;
}

static lg_status choose_clock(lg_stage *stage, lg_matrix subset, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, FITTED_ROWS, &rows, error));
    LG_TRY(estimate_period(&rows, &stage->spec.arguments[0], error));
    stage->spec.arguments[1] = estimate_phase(&rows, stage->spec.arguments[0]);
    stage->spec.argument_count = 2;
    return LG_OK;
}

static lg_status configure_integration(lg_stage *stage, lg_error *error) {
    double count = (double)stage->input.samples, period = lg_stage_get_argument(stage, 0, 1);
    LG_TRY(lg_stage_check_argument(stage, 0, 1, count, false, error));
    LG_TRY(lg_stage_check_argument(stage, 1, 0, count - period, false, error));
    double phase = lg_stage_get_argument(stage, 1, 0);
    stage->output.samples = lg_max(1, (size_t)((count - phase) / period));
    stage->output.type = LG_F32;
    stage->output.first_sample = lg_get_sample_position(&stage->input, (size_t)phase);
    stage->output.sample_step *= (size_t)round(period);
    stage->scratch_bytes = (stage->input.samples + 1) * sizeof(float);
    return LG_OK;
}

static void integrate_rows(const lg_stage *stage, const lg_row_block *block) {
    double period = lg_stage_get_argument(stage, 0, 1), phase = lg_stage_get_argument(stage, 1, 0);
    for (size_t row = 0; row < block->input.rows; row++) {
        float *sums = lg_get_output_row(stage, block, row);
        lg_signal_kernels_select(stage->context)
            ->load_row(lg_get_row(block->input, row), block->scratch);
        for (size_t i = 0; i < stage->output.samples; i++)
            sums[i] = (float)sum_interval(block->scratch, phase + (double)i * period,
                                          phase + (double)(i + 1) * period);
    }
}

static void describe_integration(const lg_stage *stage, char *text, size_t capacity) {
    snprintf(text, capacity, "sum of each clock cycle of %g samples", stage->spec.arguments[0]);
}

const lg_stage_ops lg_integrate_stage = {
    "integrate",
    "[:PERIOD[:START]]",
    0,
    2,
    .choose_arguments = choose_clock,
    .configure = configure_integration,
    .transform_rows = integrate_rows,
    .describe = describe_integration,
};
