#include "kernels/interleaved.h"

#include "kernels/vector.h"

enum { ROWS = LG_INTERLEAVED_ROWS, VECTORS = ROWS / LG_LANES, MAX_GROUP = 2 };

/* The sections of a group share one loop, which hides the latency of each recurrence. */
LG_INLINE void apply_section_group(const lg_filter_section *sections, size_t section_count,
                                   float *values, size_t count, bool is_backwards) {
    float a1[MAX_GROUP], a2[MAX_GROUP], a3[MAX_GROUP];
    float input_gain[MAX_GROUP], low_gain[MAX_GROUP], band_gain[MAX_GROUP];
    lg_floats band_state[MAX_GROUP][VECTORS] = {0}, low_state[MAX_GROUP][VECTORS];
    ptrdiff_t step = is_backwards ? -ROWS : ROWS;
    values += is_backwards ? (count - 1) * ROWS : 0;
    float dc_gain = 1;
    LG_EACH(s, section_count) {
        float g = sections[s].warped_cutoff;
        a1[s] = 1 / (1 + g * (g + sections[s].damping)), a2[s] = g * a1[s], a3[s] = g * a2[s];
        input_gain[s] = sections[s].is_highpass;
        low_gain[s] = sections[s].is_highpass ? -1 : 1;
        band_gain[s] = sections[s].is_highpass ? -sections[s].damping : 0;
        LG_EACH(v, VECTORS) low_state[s][v] = dc_gain * LG_LOAD(lg_floats, values + v * LG_LANES);
        dc_gain = sections[s].is_highpass ? 0 : dc_gain;
    }
    for (; count; count--, values += count ? step : 0)
        LG_EACH(v, VECTORS) {
            lg_floats value = LG_LOAD(lg_floats, values + v * LG_LANES);
            LG_EACH(s, section_count) {
                lg_floats excess = value - low_state[s][v];
                lg_floats band = a2[s] * excess + a1[s] * band_state[s][v];
                lg_floats low_change = a3[s] * excess + a2[s] * band_state[s][v];
                value = input_gain[s] * value + low_gain[s] * (low_state[s][v] + low_change) +
                        band_gain[s] * band;
                band_state[s][v] = 2 * band - band_state[s][v];
                low_state[s][v] += 2 * low_change;
            }
            LG_STORE(lg_floats, values + v * LG_LANES) = value;
        }
}

static void apply_sections(const lg_filter_section *sections, size_t section_count, float *values,
                           size_t count, bool is_backwards) {
    for (; section_count >= MAX_GROUP; section_count -= MAX_GROUP, sections += MAX_GROUP)
        apply_section_group(sections, MAX_GROUP, values, count, is_backwards);
    if (section_count)
        apply_section_group(sections, 1, values, count, is_backwards);
}

#if LG_LANES == 16
#define ZIP_FLOATS(h) ZIP_FOUR(h), ZIP_FOUR((h) + 4)
#elif LG_LANES == 8
#define ZIP_FLOATS(h) ZIP_FOUR(h)
#elif LG_LANES == 4
#define ZIP_FLOATS(h) ZIP_TWO(h)
#else
#define ZIP_FLOATS(h) (h)
#endif
#define ZIP_TWO(h) (h), (h) + LG_LANES, (h) + 1, (h) + 1 + LG_LANES
#define ZIP_FOUR(h) ZIP_TWO(h), ZIP_TWO((h) + 2)

/* Zipping a square's halves, once for each bit of its side, transposes it. */
LG_INLINE void transpose_square(const float *input, size_t input_stride, float *output,
                                size_t output_stride) {
    enum { HALF = LG_LANES / 2, ROUNDS = __builtin_ctz(LG_LANES) };
    lg_floats lines[ROUNDS + 1][LG_LANES];
    LG_EACH(i, LG_LANES) lines[0][i] = LG_LOAD(lg_floats, input + i * input_stride);
#pragma GCC unroll 4
    for (int round = 0; round < ROUNDS; round++)
        LG_EACH(i, LG_LANES) {
            lg_floats a = lines[round][i / 2], b = lines[round][i / 2 + HALF];
            lines[round + 1][i] = i % 2 ? __builtin_shufflevector(a, b, ZIP_FLOATS(HALF))
                                        : __builtin_shufflevector(a, b, ZIP_FLOATS(0));
        }
    LG_EACH(i, LG_LANES) LG_STORE(lg_floats, output + i * output_stride) = lines[ROUNDS][i];
}

static void transpose_values(const float *input, size_t rows, size_t columns, size_t input_stride,
                             float *output, size_t output_stride) {
    size_t square_rows = rows / LG_LANES * LG_LANES, square_columns = columns / LG_LANES * LG_LANES;
    for (size_t row = 0; row < square_rows; row += LG_LANES)
        for (size_t column = 0; column < square_columns; column += LG_LANES)
            transpose_square(input + row * input_stride + column, input_stride,
                             output + column * output_stride + row, output_stride);
    for (size_t row = square_columns < columns ? 0 : square_rows; row < rows; row++)
        for (size_t column = row < square_rows ? square_columns : 0; column < columns; column++)
            output[column * output_stride + row] = input[row * input_stride + column];
}

LG_INLINE lg_floats select_minimum(lg_floats a, lg_floats b) {
#if LG_LANES == 16
    return _mm512_min_ps(a, b);
#elif LG_LANES == 8
    return _mm256_min_ps(a, b);
#else
    return lg_select_floats(a < b, a, b);
#endif
}

/* `costs` holds the previous row until each cell is replaced: cell k is the diagonal predecessor,
 * and cell k + 1 the one that repeats the trace sample. */
static void fill_warp_costs(const lg_warp_problem *problem, const float *traces, float *costs,
                            uint32_t *steps) {
    const size_t band = problem->band, width = 2 * band + 1, count = problem->sample_count;
    const float penalty = problem->step_penalty;
    const lg_floats zero = {0}, outside_cost = zero + problem->outside_cost;
    const lg_floats max_skip_cost = zero + problem->max_skip_cost;
    for (size_t i = 0; i < (width + 1) * ROWS; i++)
        costs[i] = i < width * ROWS ? 0 : INFINITY;
    for (size_t i = 0; i < count; i++) {
        lg_floats left[VECTORS];
        LG_EACH(v, VECTORS) left[v] = zero + INFINITY;
        const float reference = problem->reference[i];
        for (size_t first = 0; first < width; first += LG_STEPS_PER_WORD, steps += ROWS) {
            lg_words words[VECTORS] = {0};
            size_t end = lg_min(first + LG_STEPS_PER_WORD, width);
            for (size_t k = first; k < end; k++) {
                size_t sample = i + k - band; /* wraps around before the trace */
                LG_EACH(v, VECTORS) {
                    float *cell = costs + k * ROWS + v * LG_LANES;
                    lg_floats cost = outside_cost;
                    if (sample < count) {
                        cost =
                            LG_LOAD(lg_floats, traces + sample * ROWS + v * LG_LANES) - reference;
                        cost *= cost;
                    }
                    lg_floats diagonal = LG_LOAD(lg_floats, cell);
                    lg_floats above = LG_LOAD(lg_floats, cell + ROWS) + penalty;
                    lg_floats from_row = select_minimum(diagonal, above) + cost;
                    lg_floats from_left = left[v] + (select_minimum(cost, max_skip_cost) + penalty);
                    words[v] = words[v] >> 2 | ((lg_words)(above < diagonal) & 1U << 30) |
                               ((lg_words)(from_left < from_row) & 1U << 31);
                    LG_STORE(lg_floats, cell) = left[v] = select_minimum(from_row, from_left);
                }
            }
            LG_EACH(v, VECTORS) {
                LG_STORE(lg_words, steps + v * LG_LANES) =
                    words[v] >> (uint32_t)(2 * (first + LG_STEPS_PER_WORD - end));
            }
        }
    }
}

LG_DEFINE_KERNELS(lg_interleaved_kernels) = {transpose_values, apply_sections, fill_warp_costs};
