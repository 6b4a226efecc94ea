#include "kernels/ranks.h"

#include <math.h>

#include "kernels/samples.h"

enum { LANES = LG_DOUBLE_LANES, TILE = LG_RANK_TILE, NODES = LG_RANK_NODES };

static void convolve_counts(const double *in, const uint32_t *shifts, const double *weights,
                            size_t taps, double *out, size_t count) {
    for (size_t first = 0; first < count; first += 8 * LANES) {
        lg_doubles sums[8] = {0};
        for (size_t tap = 0; tap < taps && shifts[tap] < first + 8 * LANES; tap++) {
            const double *from = in + first - shifts[tap];
#pragma GCC unroll 8
            for (size_t i = 0; i < 8; i++)
                sums[i] += weights[tap] * LG_LOAD(lg_doubles, from + i * LANES);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            LG_STORE(lg_doubles, out + first + i * LANES) = sums[i];
    }
}

static double find_highest_score(const double *scores, size_t count, double correct_score,
                                 size_t *equal) {
    lg_doubles best = lg_broadcast_double(correct_score);
    lg_longs ties = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        lg_doubles x = LG_LOAD(lg_doubles, scores + i);
        best = lg_select_doubles(x > best, x, best);
        ties -= x == correct_score;
    }
    double top = correct_score;
    *equal = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        top = best[lane] > top ? best[lane] : top;
        *equal += (size_t)ties[lane];
    }
    for (; i < count; i++) {
        top = scores[i] > top ? scores[i] : top;
        *equal += scores[i] == correct_score;
    }
    return top;
}

static size_t bin_costs(const double *restrict scores, size_t count, double best, double scale,
                        int32_t bins, int32_t *restrict bin_indices) {
    int32_t last = 0;
    for (int32_t i = 0; i < (int32_t)count; i++) {
        double bin_index = (best - scores[i]) * scale;
        int32_t bin = (int32_t)(bin_index < bins ? bin_index : bins);
        bin_indices[i] = bin < bins ? bin : bins + i % LG_SPARE_BINS;
        bin = bin < bins ? bin : 0;
        last = bin > last ? bin : last;
    }
    return (size_t)last + 1;
}

static void add_rows(const double *tile, size_t stride, const uint16_t *rows,
                     const uint32_t *starts, size_t draws, bool overwrites, double *sums,
                     size_t sums_stride) {
    enum { VECTORS = TILE / LANES < 8 ? TILE / LANES : 8, AHEAD = 8 };
    for (size_t draw = 0; draw < draws; draw++, sums += sums_stride) {
        for (size_t i = 0; i < TILE && draw + AHEAD < draws; i += 8)
            __builtin_prefetch(sums + AHEAD * sums_stride + i, 1);
        for (size_t first = 0; first < TILE && (overwrites || starts[draw] < starts[draw + 1]);
             first += VECTORS * LANES) {
            lg_doubles part[VECTORS] = {0};
            for (size_t at = starts[draw]; at < starts[draw + 1]; at++)
#pragma GCC unroll 8
                for (size_t i = 0; i < VECTORS; i++)
                    part[i] += LG_LOAD(lg_doubles, tile + rows[at] * stride + first + i * LANES);
#pragma GCC unroll 8
            for (size_t i = 0; i < VECTORS; i++)
                LG_STORE(lg_doubles, sums + first + i * LANES) =
                    overwrites ? part[i] : part[i] + LG_LOAD(lg_doubles, sums + first + i * LANES);
        }
    }
}

static void transform_counts(const float *counts, size_t bins, const lg_wave_row *waves,
                             lg_node_tile *out) {
    enum { WIDE = LG_LANES == 16 ? 2 : 1 }; /* as many sums as there are registers for */
    for (size_t first = 0; first < TILE; first += WIDE * LANES) {
        lg_doubles sums[WIDE][2 * NODES] = {0};
        for (size_t bin = 0; bin < bins; bin++)
#pragma GCC unroll 8
            for (size_t i = 0; i < WIDE; i++) {
                lg_doubles count = lg_load_doubles(
                    (const char *)(counts + bin * TILE + first + i * LANES), LG_F32);
#pragma GCC unroll 8
                for (size_t part = 0; part < 2 * NODES; part++)
                    sums[i][part] += count * waves[bin].at[part];
            }
#pragma GCC unroll 8
        for (size_t i = 0; i < WIDE; i++)
#pragma GCC unroll 8
            for (size_t node = 0; node < NODES; node++) {
                LG_STORE(lg_doubles, out->real[node] + first + i * LANES) = sums[i][2 * node];
                LG_STORE(lg_doubles, out->imaginary[node] + first + i * LANES) =
                    sums[i][2 * node + 1];
            }
    }
}

/* A vector runs along the nodes here, so the sums are transposed at the end. */
static void transform_list(const lg_listed_tile *list, size_t traces, const lg_wave_row *waves,
                           lg_node_tile *out) {
    enum { VECTORS = 2 * NODES / LANES };
    for (size_t first = 0; first < TILE; first += LANES) {
        lg_doubles sums[VECTORS][LANES] = {0};
        for (const lg_listed_tile *trace = list; trace < list + traces; trace++)
            LG_EACH(i, LANES) {
                const lg_wave_row *below = waves + trace->bin[first + i];
                LG_EACH(v, VECTORS) {
                    lg_doubles low = LG_LOAD(lg_doubles, below[0].at + v * LANES);
                    sums[v][i] += low + trace->upper_weight[first + i] *
                                            (LG_LOAD(lg_doubles, below[1].at + v * LANES) - low);
                }
            }
        LG_EACH(v, VECTORS) {
            lg_transpose_square(sums[v]);
            LG_EACH(i, LANES) {
                size_t part = v * LANES + i;
                LG_STORE(lg_doubles, (part % 2 ? out->imaginary : out->real)[part / 2] + first) =
                    sums[v][i];
            }
        }
    }
}

/* It adds and never subtracts, since one fold may outweigh the rest by many orders. */
static void leave_out_folds(lg_node_tile *tiles, size_t replicates, const double *scales) {
    for (size_t at = 0; at < 2 * NODES * TILE && (replicates > 1 || scales); at += LANES) {
        lg_doubles before[LG_MAX_FOLDS + 1], sum = {0}, after = {0};
        for (size_t part = replicates > 1; part < replicates; part++) {
            before[part] = sum;
            sum += LG_LOAD(lg_doubles, (double *)&tiles[part] + at);
        }
        for (size_t part = replicates; part-- > 0;) {
            double *bin_index = (double *)&tiles[part] + at;
            lg_doubles others = part ? before[part] + after : sum;
            after += part ? LG_LOAD(lg_doubles, bin_index) : (lg_doubles){0};
            LG_STORE(lg_doubles, bin_index) =
                scales ? others * LG_LOAD(lg_doubles, scales + part * TILE + at % TILE) : others;
        }
    }
}

static void add_powers(const lg_node_tile *values, const double *weights, uint64_t power,
                       double *sums) {
    lg_doubles totals[2 * NODES] = {0};
    for (size_t first = 0; first < TILE; first += LANES) {
        lg_doubles real[NODES], imaginary[NODES];
#pragma GCC unroll 8
        for (size_t node = 0; node < NODES; node++) {
            real[node] = LG_LOAD(lg_doubles, values->real[node] + first);
            imaginary[node] = LG_LOAD(lg_doubles, values->imaginary[node] + first);
        }
        for (int bit = 62 - __builtin_clzll(power); bit >= 0; bit--)
#pragma GCC unroll 8
            for (size_t node = 0; node < NODES; node++) {
                /* The tiny term keeps a vanishing power clear of slow subnormal numbers. */
                lg_doubles a = real[node] * real[node] + 1e-60 - imaginary[node] * imaginary[node];
                lg_doubles b = (real[node] + real[node]) * imaginary[node] + 1e-60;
                real[node] = a;
                imaginary[node] = b;
                if (power >> bit & 1) {
                    lg_doubles c = LG_LOAD(lg_doubles, values->real[node] + first);
                    lg_doubles d = LG_LOAD(lg_doubles, values->imaginary[node] + first);
                    real[node] = a * c - b * d;
                    imaginary[node] = a * d + b * c;
                }
            }
#pragma GCC unroll 8
        for (size_t node = 0; node < NODES; node++) {
            totals[2 * node] += real[node] * LG_LOAD(lg_doubles, weights + first);
            totals[2 * node + 1] += imaginary[node] * LG_LOAD(lg_doubles, weights + first);
        }
    }
    for (size_t part = 0; part < 2 * NODES; part += LANES) {
        lg_transpose_square(totals + part);
        lg_doubles sum = {0};
        LG_EACH(i, LANES) sum += totals[part + i];
        LG_STORE(lg_doubles, sums + part) += sum;
    }
}

/* Adding this leaves the nearest whole number in the low bits. */
static const double ROUNDER = 0x1.8p52;

/* e^x for x up to 700, to 1e-15; 0 below `min_exponent`, which is above -700. */
LG_INLINE lg_doubles compute_exponential(lg_doubles x, double min_exponent) {
    lg_longs is_in_range = x > min_exponent;
    x = lg_select_doubles(is_in_range, x, (lg_doubles){0});
    lg_doubles rounded = x * M_LOG2E + ROUNDER, whole = rounded - ROUNDER,
               series = lg_broadcast_double(1);
    lg_doubles remainder = x - whole * 0x1.62e42feep-1 - whole * 0x1.a39ef35793c76p-33;
#pragma GCC unroll 12
    for (int k = 12; k >= 1; k--)
        series = 1 + series * (remainder * (1.0 / k));
    typedef uint64_t bits __attribute__((vector_size(sizeof(lg_doubles))));
    return (lg_doubles)((lg_longs)((bits)series + ((bits)rounded << 52)) & is_in_range);
}

/* By Taylor's series on half the angle, once whole turns are gone. */
LG_INLINE void compute_sin_cos(lg_doubles angle, lg_doubles *cosine, lg_doubles *sine) {
    lg_doubles turns = angle * (0.5 / M_PI);
    lg_doubles half = (turns - ((turns + ROUNDER) - ROUNDER)) * M_PI, squared = half * half;
    lg_doubles even = lg_broadcast_double(1), odd = even;
#pragma GCC unroll 10
    for (int k = 20; k >= 2; k -= 2) {
        even = 1 - even * (squared * (1.0 / (k * (k - 1))));
        odd = 1 - odd * (squared * (1.0 / (k * (k + 1))));
    }
    odd *= half;
    *cosine = even * even - odd * odd;
    *sine = 2 * even * odd;
}

static void apply_exp(double *values, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        LG_STORE(lg_doubles, values + i) =
            compute_exponential(LG_LOAD(lg_doubles, values + i), -699);
}

static void apply_log(double *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] > 0x1p-1022 ? lg_compute_log(values[i], values[i] - 1) : -INFINITY;
}

static void compute_waves(const double *values, const double *sizes, size_t bins, double step,
                          double first, lg_wave_row *waves, size_t stride) {
    for (size_t bin = 0; bin < bins; bin += LANES) {
        lg_doubles angle = step * LG_LOAD(lg_doubles, values + bin), cosine, sine,
                   parts[2 * LG_BATCH_NODES];
        compute_sin_cos(first * angle, &cosine, &sine);
        parts[0] = cosine * LG_LOAD(lg_doubles, sizes + bin);
        parts[1] = sine * LG_LOAD(lg_doubles, sizes + bin);
        compute_sin_cos(angle, &cosine, &sine);
        for (size_t k = 2; k < 2 * LG_BATCH_NODES; k += 2) {
            parts[k] = parts[k - 2] * cosine - parts[k - 1] * sine;
            parts[k + 1] = parts[k - 2] * sine + parts[k - 1] * cosine;
        }
        for (size_t k = 0; k < 2 * LG_BATCH_NODES; k += LANES) {
            lg_transpose_square(parts + k);
            LG_EACH(i, LANES) {
                LG_STORE(lg_doubles, waves[k / 2 / NODES * stride + bin + i].at + k % (2 * NODES)) =
                    parts[k + i];
            }
        }
    }
}

static double sum_exponentials(const double *logs, size_t count, double scale, double top,
                               double *out) {
    lg_doubles total = {0};
    for (size_t i = 0; i < count; i += LANES) {
        size_t lanes = lg_min(LANES, count - i);
        lg_doubles x = lg_broadcast_double(-INFINITY);
        if (lanes == LANES)
            x = LG_LOAD(lg_doubles, logs + i);
        else
            memcpy(&x, logs + i, lanes * sizeof *logs);
        total += x = compute_exponential(scale * (x - top), -45);
        if (out && lanes == LANES)
            LG_STORE(lg_doubles, out + i) = x;
        else if (out)
            memcpy(out + i, &x, lanes * sizeof *out);
    }
    return lg_sum_doubles(total);
}

/* Each term comes from the one before. Vanishing ones are cut off before they turn subnormal. */
static void add_waves(const double *weights, const double *turns, const double *decays,
                      size_t count, double first, double *sums) {
    lg_doubles totals[2 * LG_BATCH_NODES] = {0};
    for (size_t i = 0; i < count; i += LANES) {
        lg_doubles turn = LG_LOAD(lg_doubles, turns + i), decay = LG_LOAD(lg_doubles, decays + i);
        lg_doubles real = LG_LOAD(lg_doubles, weights + i), imaginary = {0}, cosine, sine;
        lg_doubles shrink = compute_exponential(-decay, -60), twice = shrink * shrink;
        if (first > 0) {
            lg_doubles size = real * compute_exponential(-first * first * decay, -60);
            compute_sin_cos(first * turn, &cosine, &sine);
            real = size * cosine;
            imaginary = size * sine;
            shrink = compute_exponential(-(2 * first + 1) * decay, -60);
        }
        compute_sin_cos(turn, &cosine, &sine);
        for (size_t k = 0; k < LG_BATCH_NODES; k++) {
            totals[2 * k] += real;
            totals[2 * k + 1] += imaginary;
            lg_doubles next = shrink * (real * cosine - imaginary * sine);
            imaginary = shrink * (real * sine + imaginary * cosine);
            real = next;
            shrink = lg_select_doubles(shrink > 1e-12, shrink * twice, (lg_doubles){0});
        }
    }
    for (size_t part = 0; part < 2 * LG_BATCH_NODES; part++)
        sums[part] += lg_sum_doubles(totals[part]);
}

LG_DEFINE_KERNELS(lg_rank_kernels) = {
    convolve_counts, find_highest_score, bin_costs,     add_rows,  transform_counts,
    transform_list,  leave_out_folds,    compute_waves, apply_exp, apply_log,
    add_powers,      sum_exponentials,   add_waves};
