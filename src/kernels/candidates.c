#include "kernels/candidates.h"

#include <math.h>

#include "kernels/vector.h"

/* A transform of 256 points is two rounds of 16, each done in registers. */
enum { RADIX = 16 };

LG_INLINE void apply_butterflies(lg_doubles x[RADIX]) {
    LG_EACH(stage, 4) {
        LG_EACH(i, RADIX) {
            size_t other = i ^ (size_t)1 << stage;
            if (i < other) {
                lg_doubles sum = x[i] + x[other];
                x[other] = x[i] - x[other];
                x[i] = sum;
            }
        }
    }
}

LG_INLINE void add_spectrum(const lg_plane *plane, size_t lane, const double *spectrum, bool first,
                            lg_doubles total[LG_VALUES]) {
    lg_doubles half_done[LG_VALUES], x[RADIX];
    for (size_t high = 0; high < LG_VALUES; high += RADIX) {
        LG_EACH(i, RADIX) x[i] = LG_LOAD(lg_doubles, &plane->at[high + i][lane]);
        apply_butterflies(x);
        LG_EACH(i, RADIX) half_done[i * RADIX + high / RADIX] = x[i];
    }
    for (size_t low = 0; low < RADIX; low++) {
        LG_EACH(i, RADIX) x[i] = half_done[low * RADIX + i];
        apply_butterflies(x);
        LG_EACH(i, RADIX) {
            lg_doubles product = x[i] * spectrum[i * RADIX + low];
            total[low * RADIX + i] = first ? product : total[low * RADIX + i] + product;
        }
    }
}

static void convolve_planes(const lg_plane *planes, size_t count, size_t lanes,
                            const double *spectra, lg_plane *out) {
    for (size_t lane = 0; lane < lanes; lane += LG_DOUBLE_LANES) {
        lg_doubles total[LG_VALUES], x[RADIX];
        add_spectrum(planes, lane, spectra, true, total);
        for (size_t p = 1; p < count; p++)
            add_spectrum(planes + p, lane, spectra + p * LG_VALUES, false, total);
        for (size_t low = 0; low < RADIX; low++)
            apply_butterflies(total + low * RADIX);
        for (size_t high = 0; high < RADIX; high++) {
            LG_EACH(i, RADIX) x[i] = total[i * RADIX + high];
            apply_butterflies(x);
            LG_EACH(i, RADIX) LG_STORE(lg_doubles, &out->at[high * RADIX + i][lane]) = x[i];
        }
    }
}

LG_INLINE void multiply_rows(lg_factors of, size_t rows, size_t inner, size_t columns,
                             double *out) {
    for (size_t column = 0; column < columns; column += LG_DOUBLE_LANES) {
        lg_doubles sum[8] = {0};
        for (size_t k = 0; k < inner; k++) {
            lg_doubles right = LG_LOAD(lg_doubles, of.right + k * of.right_row + column);
            LG_EACH(i, rows) sum[i] += right * of.left[i * of.left_row + k * of.left_column];
        }
        LG_EACH(i, rows) LG_STORE(lg_doubles, out + i * columns + column) = sum[i];
    }
}

static void multiply_planes(lg_factors of, size_t rows, size_t inner, size_t columns, double *out) {
    for (; rows >= 8; rows -= 8, of.left += 8 * of.left_row, out += 8 * columns)
        multiply_rows(of, 8, inner, columns, out);
    for (; rows; rows--, of.left += of.left_row, out += columns)
        multiply_rows(of, 1, inner, columns, out);
}

static void combine_planes(lg_plane *planes, size_t count, const double *weights, size_t outputs,
                           size_t candidate_count, size_t lanes, const double *scale) {
    for (size_t candidate = 0; candidate < candidate_count; candidate++, weights += outputs * count)
        for (size_t lane = 0; lane < lanes; lane += LG_DOUBLE_LANES) {
            lg_doubles mixed = {0}, squares = {0}, factor = LG_LOAD(lg_doubles, scale + lane);
            for (size_t output = 0; output < outputs; output++) {
                mixed = (lg_doubles){0};
                for (size_t p = 0; p < count; p++)
                    mixed += weights[output * count + p] *
                             LG_LOAD(lg_doubles, &planes[p].at[candidate][lane]);
                squares += mixed * mixed;
            }
            if (outputs > 1)
                for (size_t i = 0; i < LG_DOUBLE_LANES; i++)
                    mixed[i] = sqrt(squares[i]);
            LG_STORE(lg_doubles, &planes->at[candidate][lane]) =
                lg_select_doubles(factor > 0, mixed * factor, (lg_doubles){0});
        }
}

LG_INLINE lg_longs select_longs(lg_longs mask, lg_longs yes, lg_longs no) {
    return (yes & mask) | (no & ~mask);
}

static void rank_candidates(const lg_plane *values, size_t candidate_count, size_t lanes,
                            lg_top_candidates *top_candidates) {
    lg_doubles peaks[LG_VALUES] = {0};
    for (size_t lane = 0; lane < lanes; lane += LG_DOUBLE_LANES) {
        lg_doubles first = lg_broadcast_double(-1), second = first, squares = {0};
        lg_longs leader = {0}, runner_up = {0}, index = {0};
        for (size_t candidate = 0; candidate < candidate_count; candidate++, index += 1) {
            lg_doubles x =
                (lg_doubles)((lg_longs)LG_LOAD(lg_doubles, &values->at[candidate][lane]) &
                             INT64_MAX);
            runner_up = select_longs(x > first, leader, select_longs(x > second, index, runner_up));
            second = lg_select_doubles(x > first, first, lg_select_doubles(x > second, x, second));
            leader = select_longs(x > first, index, leader);
            first = lg_select_doubles(x > first, x, first);
            squares += x * x;
            peaks[candidate] = lg_select_doubles(x > peaks[candidate], x, peaks[candidate]);
        }
        LG_STORE(lg_longs, top_candidates->leader + lane) = leader;
        LG_STORE(lg_longs, top_candidates->runner_up + lane) = runner_up;
        LG_STORE(lg_doubles, top_candidates->squares + lane) = squares;
    }
    for (size_t candidate = 0; candidate < candidate_count; candidate++) {
        double peak = 0;
        for (size_t i = 0; i < LG_DOUBLE_LANES; i++)
            peak = peaks[candidate][i] > peak ? peaks[candidate][i] : peak;
        top_candidates->peak[candidate] = peak;
    }
}

LG_DEFINE_KERNELS(lg_candidate_kernels) = {convolve_planes, multiply_planes, combine_planes,
                                           rank_candidates};
