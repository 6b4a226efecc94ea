#include "kernels/scores.h"

#include "kernels/samples.h"

enum { LANES = LG_DOUBLE_LANES, VECTORS = LG_DEPENDENCE_ROWS / LANES };

static bool subtract_correct_score(const void *scores, size_t count, size_t correct, double *out) {
    const char *bytes = scores;
    const double correct_score = LG_LOAD(float, bytes + 4 * correct);
    const size_t high_bits = correct / LG_LANES * LG_LANES;
    lg_ints order = {0}, is_invalid = {0};
    for (int lane = 0; lane < LG_LANES; lane++)
        order[lane] = lane ^ (int)(correct - high_bits);
    for (size_t i = 0; i < count; i += LG_LANES) {
        lg_floats values = LG_LOAD(lg_floats, bytes + 4 * (i ^ high_bits));
        is_invalid |= ((lg_ints)values & 0x7F800000) == 0x7F800000;
        float permuted[LG_LANES];
#if defined(__AVX2__) && !defined(__clang__)
        LG_STORE(lg_floats, permuted) = __builtin_shuffle(values, order);
#else
        for (int lane = 0; lane < LG_LANES; lane++)
            permuted[lane] = values[order[lane]];
#endif
        for (size_t lane = 0; lane < LG_LANES; lane++)
            out[i + lane] = (double)permuted[lane] - correct_score;
    }
    for (int lane = 0; lane < LG_LANES; lane++)
        if (is_invalid[lane])
            return false;
    return true;
}

static double add_moments(const double *row, size_t width, lg_moment_rows moments) {
    lg_doubles totals[2] = {0};
    for (size_t first = 0; first < width; first += 2 * LANES)
        LG_EACH(half, 2) {
            size_t i = first + half * LANES;
            lg_doubles value = LG_LOAD(lg_doubles, row + i);
            lg_doubles centred = value - LG_LOAD(lg_doubles, moments.origin + i);
            lg_doubles lowest = LG_LOAD(lg_doubles, moments.lowest + i);
            lg_doubles highest = LG_LOAD(lg_doubles, moments.highest + i);
            totals[half] += value;
            LG_STORE(lg_doubles, moments.sums + i) += centred;
            LG_STORE(lg_doubles, moments.squares + i) += centred * centred;
            LG_STORE(lg_doubles, moments.lowest + i) =
                lg_select_doubles(value < lowest, value, lowest);
            LG_STORE(lg_doubles, moments.highest + i) =
                lg_select_doubles(value > highest, value, highest);
        }
    return lg_sum_doubles(totals[0] + totals[1]);
}

/* The grid points are the floats whose mantissa has LG_STEP_BITS bits. */
LG_INLINE void locate_tile(const double *restrict row, double scale, int32_t zero,
                           int32_t *restrict bins, float *restrict upper_weights) {
    enum { SHIFT = 23 - LG_STEP_BITS, ONE = 0x3F800000 };
    float scaled[LG_RANK_TILE];
    for (size_t i = 0; i < LG_RANK_TILE; i++)
        scaled[i] = (float)(row[i] * scale);
    for (size_t i = 0; i < LG_RANK_TILE; i += LG_LANES) {
        lg_floats value = LG_LOAD(lg_floats, scaled + i);
        lg_ints size = (lg_ints)value & INT32_MAX, is_small = size < ONE, is_negative = value < 0;
        lg_ints steps = (((size - ONE) >> SHIFT) + 1) & ~is_small;
        lg_floats fraction = __builtin_convertvector(size & ((1 << SHIFT) - 1), lg_floats);
        lg_floats outer =
            lg_select_floats(is_small, (lg_floats)size, fraction * (1.0F / (1 << SHIFT)));
        LG_STORE(lg_ints, bins + i) = zero + (steps ^ is_negative);
        LG_STORE(lg_floats, upper_weights + i) = lg_select_floats(is_negative, 1 - outer, outer);
    }
}

static void split_tile(const double *row, double scale, int32_t zero, lg_listed_tile *out) {
    int32_t bins[LG_RANK_TILE];
    float upper_weights[LG_RANK_TILE];
    locate_tile(row, scale, zero, bins, upper_weights);
    for (size_t i = 0; i < LG_RANK_TILE; i++) {
        out->bin[i] = (uint16_t)bins[i];
        out->upper_weight[i] = upper_weights[i];
    }
}

static void count_tile(const double *row, double scale, int32_t zero, float *counts) {
    int32_t offsets[LG_RANK_TILE];
    float upper_weights[LG_RANK_TILE], lower_weights[LG_RANK_TILE];
    locate_tile(row, scale, zero, offsets, upper_weights);
    for (int32_t i = 0; i < LG_RANK_TILE; i++) {
        offsets[i] = offsets[i] * LG_RANK_TILE + i;
        lower_weights[i] = 1 - upper_weights[i];
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < LG_RANK_TILE; i++) {
        counts[offsets[i]] += lower_weights[i];
        counts[offsets[i] + LG_RANK_TILE] += upper_weights[i];
    }
}

static void weigh_counts(const float *counts, size_t bins, const double *weights, double *out) {
    lg_doubles totals[LG_RANK_TILE / LANES] = {0};
    for (size_t bin = 0; bin < bins; bin++)
        LG_EACH(i, LG_RANK_TILE / LANES) {
            const float *address = counts + bin * LG_RANK_TILE + i * LANES;
            totals[i] += weights[bin] * lg_load_doubles((const char *)address, LG_F32);
        }
    memcpy(out, totals, sizeof totals);
}

static void add_row(const double *row, size_t count, double *sums) {
    for (size_t i = 0; i < count; i += LANES)
        LG_STORE(lg_doubles, sums + i) += LG_LOAD(lg_doubles, row + i);
}

static void combine_rows(const lg_trace_values *rows, const double *weights, size_t count,
                         lg_trace_values *out) {
    lg_doubles totals[VECTORS] = {0};
    for (size_t row = 0; row < count; row++)
        LG_EACH(i, VECTORS) {
            totals[i] += weights[row] * LG_LOAD(lg_doubles, rows[row].values + i * LANES);
        }
    memcpy(out->values, totals, sizeof totals);
}

static void add_symmetric_polynomials(const lg_trace_values *factors, size_t count, double *sums) {
    lg_doubles totals[LG_MAX_FACTORS + 1], polynomials[LG_MAX_FACTORS + 1];
    memset(totals, 0, (count + 1) * sizeof *totals);
    for (size_t first = 0; first < LG_DEPENDENCE_ROWS; first += LANES) {
        polynomials[0] = lg_broadcast_double(1);
        for (size_t i = 0; i < count; i++) {
            lg_doubles factor = LG_LOAD(lg_doubles, factors[i].values + first);
            polynomials[i + 1] = factor * polynomials[i];
            for (size_t degree = i; degree > 0; degree--)
                polynomials[degree] += factor * polynomials[degree - 1];
        }
        for (size_t degree = 0; degree <= count; degree++)
            totals[degree] += polynomials[degree];
    }
    for (size_t degree = 0; degree <= count; degree++)
        sums[degree] += lg_sum_doubles(totals[degree]);
}

LG_DEFINE_KERNELS(lg_score_kernels) = {
    subtract_correct_score, add_moments, split_tile,   count_tile,
    weigh_counts,           add_row,     combine_rows, add_symmetric_polynomials};
