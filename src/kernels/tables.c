#include "kernels/tables.h"

#include "kernels/vector.h"

/* Vectors of classes that are worked on together. */
enum { WIDE = 4, NARROW = LG_CLASS_RUN / LG_LANES < WIDE ? LG_CLASS_RUN / LG_LANES : WIDE };

static void permute_labels(const lg_margins *margins, const lg_random_kernels *draw,
                           lg_random *random, uint8_t *labels) {
    enum { DRAWS = 16 * LG_RANDOM_RUN };
    for (size_t c = 0, at = 0; c < margins->stride; at += margins->counts[c++])
        memset(labels + at, (int)c, margins->counts[c]);
    for (size_t first = 0; first < margins->traces; first += DRAWS) {
        uint32_t positions[DRAWS];
        size_t count = lg_min(DRAWS, margins->traces - first);
        draw->draw_words(random, positions, lg_round_up(count, LG_RANDOM_RUN));
        for (size_t i = 0; i < count; i++)
            positions[i] = (uint32_t)((uint64_t)positions[i] * (uint32_t)(first + i + 1) >> 32);
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++) { /* Fisher and Yates */
            uint8_t label = labels[first + i];
            labels[first + i] = labels[positions[i]];
            labels[positions[i]] = label;
        }
    }
}

#if LG_LANES == 16
/* With one vector of classes, a label is a lane to count in. */
LG_INLINE __m512i count_labels(__m512i counts, const uint8_t *labels, size_t count) {
    static const _Alignas(64) int32_t ONE_HOT[LG_CLASS_RUN][LG_CLASS_RUN] = {
        {[0] = 1},  {[1] = 1},  {[2] = 1},  {[3] = 1}, {[4] = 1},  {[5] = 1},
        {[6] = 1},  {[7] = 1},  {[8] = 1},  {[9] = 1}, {[10] = 1}, {[11] = 1},
        {[12] = 1}, {[13] = 1}, {[14] = 1}, {[15] = 1}};
    for (size_t i = 0; i < count; i++)
        counts = _mm512_add_epi32(counts, LG_LOAD(__m512i, ONE_HOT[labels[i]]));
    return counts;
}
#endif

/* Copies a row of counts, and adds or takes away `count` labels. */
LG_INLINE void move_counts(uint32_t *restrict to, const uint32_t *restrict from, size_t stride,
                           const uint8_t *restrict labels, size_t count, bool forwards) {
#if LG_LANES == 16
    if (stride == LG_CLASS_RUN) {
        lg_words counted = (lg_words)count_labels(_mm512_setzero_si512(), labels, count);
        LG_STORE(lg_words, to) = LG_LOAD(lg_words, from) + (forwards ? counted : -counted);
        return;
    }
#endif
    for (size_t c = 0; c < stride; c += LG_LANES)
        LG_STORE(lg_words, to + c) = LG_LOAD(lg_words, from + c);
    uint32_t step = forwards ? 1 : UINT32_MAX;
    for (size_t i = 0; i < count; i++)
        to[labels[i]] += step;
}

static void shuffle_labels(const lg_margins *margins, const lg_random_kernels *draw,
                           lg_random *random, lg_shuffled_labels *ring) {
    permute_labels(margins, draw, random, ring->labels);
    size_t stride = margins->stride, spacing = (size_t)1 << ring->shift;
    memset(ring->running, 0, stride * sizeof *ring->running);
    for (size_t i = 0, marks = margins->traces >> ring->shift; i < marks; i++)
        move_counts(ring->running + (i + 1) * stride, ring->running + i * stride, stride,
                    ring->labels + i * spacing, spacing, true);
}

/* The class counts before `position`, from the nearest running count. */
LG_INLINE void load_counts_before(const lg_margins *margins, const lg_shuffled_labels *ring,
                                  size_t position, size_t stride, uint32_t *counts) {
    size_t mark = (position + ((size_t)1 << ring->shift >> 1)) >> ring->shift;
    mark = lg_min(mark, margins->traces >> ring->shift);
    size_t at = mark << ring->shift, low = lg_min(at, position);
    move_counts(counts, ring->running + mark * stride, stride, ring->labels + low,
                lg_max(at, position) - low, at <= position);
}

/* The table first takes the counts before each bin's end, then their differences, so that no
 * vector load has to wait for a scalar store. */
LG_INLINE void build_strided_table(const lg_margins *margins, const lg_shuffled_labels *ring,
                                   const lg_table_weights *table_weights, size_t rotation,
                                   size_t stride, uint32_t *table) {
    uint32_t before[LG_TABLE_CLASSES];
    load_counts_before(margins, ring, rotation, stride, before);
    size_t wrapped = table_weights->bins;
    for (size_t bin = 0; bin < table_weights->bins; bin++) {
        size_t end = rotation + table_weights->ends[bin];
        if (end > margins->traces) {
            end -= margins->traces;
            wrapped = lg_min(wrapped, bin);
        }
        load_counts_before(margins, ring, end, stride, table + bin * stride);
    }
    for (size_t bin = table_weights->bins; bin-- > 0;) {
        uint32_t *row = table + bin * stride;
        const uint32_t *previous = bin ? row - stride : before;
        for (size_t c = 0; c < stride; c += LG_LANES)
            LG_STORE(lg_words, row + c) -= LG_LOAD(lg_words, previous + c);
    }
    for (size_t c = 0; c < stride && wrapped < table_weights->bins; c++)
        table[wrapped * stride + c] += margins->counts[c];
}

static void build_table(const lg_margins *margins, const lg_shuffled_labels *ring,
                        const lg_table_weights *table_weights, uint32_t rotation, uint32_t *table) {
    if (margins->stride == LG_CLASS_RUN)
        build_strided_table(margins, ring, table_weights, rotation, LG_CLASS_RUN, table);
    else if (margins->stride == LG_TABLE_CLASSES)
        build_strided_table(margins, ring, table_weights, rotation, LG_TABLE_CLASSES, table);
    else
        build_strided_table(margins, ring, table_weights, rotation, margins->stride, table);
}

/* sums[v] = the sum over `count` rows of weight x vector v of the row */
LG_INLINE void weigh_rows(const uint32_t *rows, size_t stride, const float *weights, size_t count,
                          size_t vectors, lg_floats sums[WIDE]) {
    for (size_t v = 0; v < vectors; v++)
        sums[v] = (lg_floats){0};
    for (size_t i = 0; i < count; i++, rows += stride)
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++)
            sums[v] += weights[i] *
                       __builtin_convertvector(LG_LOAD(lg_ints, rows + v * LG_LANES), lg_floats);
}

/* Each cell adds expected * (r ln r - r + 1), with r = observed / expected. No term is negative,
 * so single precision is enough at any number of traces. */
LG_INLINE lg_table_value compare_cells(const lg_margins *margins,
                                       const lg_table_weights *table_weights, const uint32_t *table,
                                       size_t vectors, bool pearson) {
    lg_floats ratio = {0}, squares = {0};
    size_t stride = margins->stride, taps = table_weights->taps;
    for (size_t point = 0; point < table_weights->points; point++) {
        const uint32_t *rows = table + table_weights->first[point] * stride;
        float total = table_weights->totals[point], inverse_total = 1 / total;
        lg_floats point_ratio = {0}, point_squares = {0};
        for (size_t c = 0; c < stride; c += vectors * LG_LANES) {
            lg_floats observed[WIDE];
            weigh_rows(rows + c, stride, table_weights->weights + point * taps, taps, vectors,
                       observed);
#pragma GCC unroll 4
            for (size_t v = 0; v < vectors; v++) {
                size_t at = c + v * LG_LANES;
                lg_floats share = LG_LOAD(lg_floats, margins->share + at);
                lg_floats r = observed[v] * inverse_total *
                                  LG_LOAD(lg_floats, margins->inverse_fraction + at) +
                              1e-12F;
                point_ratio += share * (r * lg_compute_float_logs(r) - (r - 1));
                point_squares += share * (r - 1) * (r - 1);
            }
        }
        ratio += total * point_ratio;
        squares += total * point_squares;
    }
    float nats = (float)lg_sum_floats(ratio);
    return (lg_table_value){pearson ? (float)lg_sum_floats(squares) : nats, nats};
}

/* A class's ratio is its count times the Cramer rate of its mean: the highest of the tangents. */
LG_INLINE lg_table_value compare_means(const lg_margins *margins,
                                       const lg_table_weights *table_weights, const uint32_t *table,
                                       size_t vectors) {
    lg_floats ratio = {0};
    float traces = (float)margins->traces;
    for (size_t c = 0; c < margins->stride; c += vectors * LG_LANES) {
        lg_floats sums[WIDE], best[WIDE] = {0};
        weigh_rows(table + c, margins->stride, table_weights->scores, table_weights->bins, vectors,
                   sums);
        for (size_t k = 0; k < table_weights->tilt_count; k++)
#pragma GCC unroll 4
            for (size_t v = 0; v < vectors; v++) {
                lg_floats share = LG_LOAD(lg_floats, margins->share + c + v * LG_LANES);
                lg_floats tangent = table_weights->tilts[k] * sums[v] -
                                    traces * table_weights->cumulants[k] * share;
                best[v] = lg_select_floats(tangent > best[v], tangent, best[v]);
            }
        for (size_t v = 0; v < vectors; v++)
            ratio += best[v];
    }
    float nats = (float)lg_sum_floats(ratio);
    return (lg_table_value){nats, nats};
}

LG_INLINE lg_table_value evaluate_typed_table(const lg_margins *margins,
                                              const lg_table_weights *table_weights,
                                              const uint32_t *table, size_t vectors) {
    if (table_weights->kind == LG_SCORE_MEANS)
        return compare_means(margins, table_weights, table, vectors);
    return table_weights->kind == LG_PEARSON
               ? compare_cells(margins, table_weights, table, vectors, true)
               : compare_cells(margins, table_weights, table, vectors, false);
}

static lg_table_value evaluate_table(const lg_margins *margins,
                                     const lg_table_weights *table_weights, const uint32_t *table) {
    return margins->stride % (WIDE * LG_LANES) == 0
               ? evaluate_typed_table(margins, table_weights, table, WIDE)
               : evaluate_typed_table(margins, table_weights, table, NARROW);
}

static double compute_exact_chi2(const lg_margins *margins, const uint32_t *totals, size_t bins,
                                 const uint32_t *table) {
    double traces = margins->traces, compute_chi2 = 0;
    double counts[LG_TABLE_CLASSES] = {0}, inverse[LG_TABLE_CLASSES] = {0};
    for (size_t c = 0; c < margins->stride; c++) {
        counts[c] = margins->counts[c];
        inverse[c] = margins->counts[c] ? traces / counts[c] : 0;
    }
    for (size_t bin = 0; bin < bins; bin++, table += margins->stride) {
        double share = totals[bin] / traces, lanes[LG_CLASS_RUN] = {0}, deviations = 0;
        for (size_t first = 0; first < margins->stride; first += LG_CLASS_RUN)
            for (size_t lane = 0, c = first; lane < LG_CLASS_RUN; lane++, c++) {
                double excess = table[c] - share * counts[c];
                lanes[lane] += excess * excess * inverse[c];
            }
        for (size_t lane = 0; lane < LG_CLASS_RUN; lane++)
            deviations += lanes[lane];
        compute_chi2 += deviations / totals[bin];
    }
    return compute_chi2;
}

LG_DEFINE_KERNELS(lg_table_kernels) = {shuffle_labels, build_table, evaluate_table,
                                       compute_exact_chi2};
