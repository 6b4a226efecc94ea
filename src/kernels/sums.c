#include "kernels/sums.h"

#include "kernels/samples.h"

/* Rows summed in registers at a time. Streamed from main memory, few run best. Packed, the limit is
 * that 2^15 samples of 16 bits fill a 32-bit sum. */
enum { STREAMS = 16, LEAD_BYTES = 768, MAX_RUN_LENGTH = 1 << 15, CACHE_LINE = 64 };
enum { ROWS_AHEAD = 8 }; /* from the level-2 cache */
enum { REGISTERS = LG_LANES == 16 ? 32 : 16 };

typedef struct {
    uintptr_t samples; /* where row 0 would be; when LG_STREAMED, the panel's offset in a row */
    ptrdiff_t row_stride;
    const uint32_t *rows;
    size_t count, safe_in_shorts;
    const uintptr_t *streams, *later; /* the rows' addresses, and those to prefetch */
} row_run;

LG_INLINE const char *offset_address(const row_run *rows, uintptr_t row) {
    return (const char *)(rows->samples + row); // NOLINT(performance-no-int-to-ptr)
}

LG_INLINE const char *get_row(const row_run *rows, size_t i, lg_placement placement) {
    return offset_address(rows, placement == LG_STREAMED
                                    ? rows->streams[i]
                                    : (uintptr_t)(rows->rows[i] * rows->row_stride));
}

/* A fetched row starts anywhere in a line, and the last panel has brought that line. */
LG_INLINE void prefetch_row(const row_run *rows, size_t i, size_t offset, size_t bytes,
                            lg_placement placement) {
    size_t upcoming_address = lg_min(i + ROWS_AHEAD, rows->count - 1);
    for (size_t at = offset; at < offset + bytes && placement >= LG_FETCHED; at += CACHE_LINE)
        if (placement == LG_STREAMED)
            __builtin_prefetch(offset_address(rows, rows->later[i]) + at);
        else if (placement == LG_FETCHED)
            __builtin_prefetch(get_row(rows, upcoming_address, placement) + at + CACHE_LINE - 1);
        else
            __builtin_prefetch(get_row(rows, i + LG_ORDER_SLACK, placement) + at, 0, 2);
}

enum { MAX_VECTORS = 4, MIN_IN_SHORTS = 8 };

typedef struct {
    lg_ints sum[MAX_VECTORS];
    lg_words square[MAX_VECTORS], high[MAX_VECTORS];
} exact_sums;

LG_INLINE void add_terms(exact_sums *to, size_t v, lg_ints sum, lg_words squared) {
    to->sum[v] += sum;
    to->square[v] += squared;
    to->high[v] += squared >> 16;
}

/* x86 multiplies and adds the samples of two rows in one step. Returns the rows that it took. */
LG_INLINE size_t add_pairs(exact_sums *to, const row_run *rows, size_t offset, size_t vectors,
                           lg_type type, lg_placement placement) {
    size_t i = 0;
#if LG_LANES >= 8
    const size_t bytes = LG_LANES * lg_get_sample_size(type);
    for (; i + 1 < rows->count; i += 2) {
        const char *one = get_row(rows, i, placement) + offset,
                   *other = get_row(rows, i + 1, placement) + offset;
        prefetch_row(rows, i, offset, vectors * bytes, placement);
        prefetch_row(rows, i + 1, offset, vectors * bytes, placement);
        LG_EACH(v, vectors / 2) {
            lg_ints pairs[2];
            lg_load_pairs(one + 2 * v * bytes, other + 2 * v * bytes, type, pairs);
            LG_EACH(half, 2)
            add_terms(to, 2 * v + half, lg_multiply_pairs(pairs[half], (lg_ints){0} + 0x10001),
                      (lg_words)lg_multiply_pairs(pairs[half], pairs[half]));
        }
    }
    LG_EACH(v, vectors / 2) {
        lg_order_pairs(to->sum + 2 * v);
        lg_order_pairs((lg_ints *)to->square + 2 * v);
        lg_order_pairs((lg_ints *)to->high + 2 * v);
    }
#else
    (void)to, (void)rows, (void)offset, (void)vectors, (void)type, (void)placement;
#endif
    return i;
}

enum { PLAIN_VECTORS = LG_PANEL / LG_LANES < 8 ? LG_PANEL / LG_LANES : 8 };

/* Small samples are summed in 16 bits for as long as that is safe, twice as many at a time. */
LG_INLINE void sum_integers(lg_ints sum[PLAIN_VECTORS], const row_run *rows, size_t offset,
                            lg_type type, lg_placement placement) {
    const size_t size = lg_get_sample_size(type);
    size_t i = 0;
#if LG_LANES >= 8
    const size_t safe = size == 1 ? 128 : placement == LG_PACKED ? rows->safe_in_shorts : 0;
    while (safe >= MIN_IN_SHORTS && i < rows->count) {
        lg_shorts part[PLAIN_VECTORS / 2] = {0};
        for (size_t end = lg_min(i + safe, rows->count); i < end; i++) {
            const char *row = get_row(rows, i, placement) + offset;
            prefetch_row(rows, i, offset, PLAIN_VECTORS * LG_LANES * size, placement);
            LG_EACH(v, PLAIN_VECTORS / 2)
            part[v] += lg_load_shorts(row + 2 * v * LG_LANES * size, type);
        }
        LG_EACH(v, PLAIN_VECTORS) sum[v] += lg_widen_half_to_ints(part[v / 2], v % 2);
    }
#endif
    for (; i < rows->count; i++) {
        const char *row = get_row(rows, i, placement) + offset;
        prefetch_row(rows, i, offset, PLAIN_VECTORS * LG_LANES * size, placement);
        LG_EACH(v, PLAIN_VECTORS) sum[v] += lg_load_ints(row + v * LG_LANES * size, type);
    }
}

/* A square of 16 bits fills 32, so the high halves are summed apart. The wrapped sum of the
 * whole squares then gives back the sum of the low halves. */
LG_INLINE void add_exact(const row_run *rows, lg_sum *sums, lg_sum *squares, lg_type type,
                         lg_placement placement) {
    const size_t size = lg_get_sample_size(type);
    const size_t vectors = lg_min(LG_PANEL / LG_LANES, MAX_VECTORS);
    for (size_t left = 0; left < LG_PANEL; left += vectors * LG_LANES) {
        exact_sums run_sums = {0}, *to = &run_sums;
        size_t i = type != LG_U16 ? add_pairs(to, rows, left * size, vectors, type, placement) : 0;
        for (; i < rows->count; i++) {
            const char *row = get_row(rows, i, placement) + left * size;
            prefetch_row(rows, i, left * size, vectors * LG_LANES * size, placement);
            LG_EACH(v, vectors) {
                lg_ints x = lg_load_ints(row + v * LG_LANES * size, type);
                add_terms(to, v, x, (lg_words)x * (lg_words)x);
            }
        }
        LG_EACH(v, vectors) {
            size_t at = left + v * LG_LANES;
            lg_add_widened(&sums[at].exact, to->sum[v], true, 0);
            if (size == 2) {
                to->square[v] -= to->high[v] << 16;
                lg_add_widened(&squares[at].exact, (lg_ints)to->high[v], false, 16);
            }
            lg_add_widened(&squares[at].exact, (lg_ints)to->square[v], false, 0);
        }
    }
}

/* Plain sums of integers stay integers until the end of the run. */
LG_INLINE void add_first_powers(const row_run *rows, lg_sum *restrict sums,
                                const double *restrict pivots, double unit, lg_type type,
                                bool exact, lg_placement placement) {
    enum { WIDTH = PLAIN_VECTORS * LG_LANES };
    for (size_t left = 0; left < LG_PANEL; left += WIDTH) {
        lg_ints sum[PLAIN_VECTORS] = {0};
        sum_integers(sum, rows, left * lg_get_sample_size(type), type, placement);
        if (exact) {
            LG_EACH(v, PLAIN_VECTORS)
            lg_add_widened(&sums[left + v * LG_LANES].exact, sum[v], true, 0);
            continue;
        }
        LG_EACH(part, WIDTH / LG_DOUBLE_LANES) {
            size_t at = left + part * LG_DOUBLE_LANES, halves = LG_LANES / LG_DOUBLE_LANES;
            LG_STORE(lg_doubles, sums + at) +=
                lg_widen_half_to_doubles(sum[part / halves], part % halves) * unit -
                (double)(int)rows->count * LG_LOAD(lg_doubles, pivots + at);
        }
    }
}

/* `higher` takes the sums of powers 2 and up. */
LG_INLINE void add_real(const row_run *rows, lg_sum *sums, lg_sum *higher, const double *pivots,
                        double unit, lg_type type, size_t powers, lg_placement placement) {
    enum { MAX_REAL_VECTORS = 8 };
    /* A double holds a run's plain sum of floats with bits to spare. */
    const bool pivots_late = powers == 1 && type == LG_F32;
    const size_t size = lg_get_sample_size(type),
                 register_count = (REGISTERS - 4) / (powers + !pivots_late);
    const size_t width = placement == LG_SLICED ? LG_SLICE_BYTES / size : LG_PANEL;
    const size_t vectors = lg_min(width / LG_DOUBLE_LANES, register_count >= 8   ? 8
                                                           : register_count >= 4 ? 4
                                                           : register_count >= 2 ? 2
                                                                                 : 1);
    for (size_t left = 0; left < width; left += vectors * LG_DOUBLE_LANES) {
        lg_doubles sum[LG_MAX_POWERS][MAX_REAL_VECTORS];
#pragma GCC unroll 80
        for (size_t i = 0; i < powers * vectors; i++)
            sum[i / vectors][i % vectors] = (lg_doubles){0};
        for (size_t i = 0; i < rows->count; i++) {
            const char *row = get_row(rows, i, placement) + left * size;
            prefetch_row(rows, i, left * size, vectors * LG_DOUBLE_LANES * size, placement);
#pragma GCC unroll 8
            for (size_t v = 0; v < vectors; v++) {
                lg_doubles x[LG_MAX_POWERS + 1];
                x[1] = lg_load_doubles(row + v * LG_DOUBLE_LANES * size, type);
                if (type <= LG_U16)
                    x[1] *= unit;
                if (!pivots_late)
                    x[1] -= LG_LOAD(lg_doubles, pivots + left + v * LG_DOUBLE_LANES);
                sum[0][v] += x[1];
#pragma GCC unroll 12
                for (size_t p = 2; p <= powers; p++) {
                    x[p] = x[p / 2] * x[p - p / 2];
                    sum[p - 1][v] += x[p];
                }
            }
        }
#pragma GCC unroll 80
        for (size_t i = 0; i < powers * vectors; i++) {
            size_t p = i / vectors, v = i % vectors;
            lg_sum *out = p == 0 ? sums : higher + (p - 1) * LG_PANEL;
            size_t at = left + v * LG_DOUBLE_LANES;
            if (pivots_late)
                sum[p][v] -= (double)(int)rows->count * LG_LOAD(lg_doubles, pivots + at);
            LG_STORE(lg_doubles, out + at) += sum[p][v];
        }
    }
}

LG_INLINE void fetch_row(lg_matrix *upcoming, size_t bytes) {
    const char *from = upcoming->data;
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(from + at, 0, 2);
    __builtin_prefetch(from + bytes - 1, 0, 2);
    upcoming->data = from + upcoming->row_stride;
}

/* `powers` counts pooled squares too. */
LG_INLINE void add_run(const lg_sum_tile *tile, const row_run *rows, size_t panel, size_t class,
                       lg_type type, size_t powers, bool exact, lg_placement placement) {
    lg_sum *sums = tile->sums + panel * tile->panel_stride + class * tile->powers * LG_PANEL;
    lg_sum *higher = tile->pooled ? tile->pooled + panel * tile->panel_stride : sums + LG_PANEL;
    size_t pivots =
        panel * tile->pivot_stride + (powers > 1 && !tile->pooled ? class * LG_PANEL : 0);
    if (type <= LG_U16 && powers == 1)
        add_first_powers(rows, sums, exact ? NULL : tile->pivots + pivots, tile->unit, type, exact,
                         placement);
    else if (exact)
        add_exact(rows, sums, higher, type, placement);
    else
        add_real(rows, sums, higher, tile->pivots + pivots, tile->unit, type, powers, placement);
}

/* Prefetches along each row, and near its end along the row that takes its place. */
LG_INLINE void stream_classes(const lg_sum_tile *source_tile, lg_type type, size_t powers,
                              bool exact) {
    const lg_sum_tile tile = *source_tile;
    const size_t bytes = LG_PANEL * lg_get_sample_size(type),
                 lead = lg_min(LEAD_BYTES / bytes, tile.panels);
    const uintptr_t origin = (uintptr_t)tile.samples - tile.first_row * (size_t)tile.row_stride;
    uintptr_t streams[STREAMS], along[STREAMS], next[STREAMS];
    row_run rows = {.streams = streams};
    for (size_t c = 0; c < tile.classes; c++)
        for (size_t i = tile.starts[c], end = tile.starts[c + 1]; i < end; i += rows.count) {
            rows.count = lg_ceil_div(end - i, lg_ceil_div(end - i, STREAMS));
            for (size_t k = 0; k < rows.count; k++) {
                streams[k] = origin + (uintptr_t)(tile.order[i + k] * tile.row_stride);
                along[k] = streams[k] + lead * bytes;
                next[k] = origin + (uintptr_t)(tile.order[i + rows.count + k] * tile.row_stride) -
                          (tile.panels - lead) * bytes;
            }
            for (size_t panel = 0; panel < tile.panels; panel++) {
                rows.samples = panel * bytes;
                rows.later = panel + lead < tile.panels ? along : next;
                add_run(&tile, &rows, panel, c, type, powers, exact, LG_STREAMED);
            }
        }
}

LG_INLINE void add_classes(const lg_sum_tile *source_tile, lg_type type, size_t powers, bool exact,
                           lg_placement placement) {
    lg_sum_tile tile = *source_tile;
    const size_t due_bytes = tile.upcoming.rows,
                 fetched_bytes = LG_PANEL * lg_get_sample_size(tile.upcoming.type);
    size_t prefetch_budget = 0;
    const uintptr_t origin = (uintptr_t)tile.samples - tile.first_row * (size_t)tile.row_stride;
    const size_t bytes =
        placement == LG_SLICED ? LG_SLICE_BYTES : LG_PANEL * lg_get_sample_size(type);
    row_run rows = {.row_stride = placement <= LG_PACKED ? (ptrdiff_t)bytes : tile.row_stride,
                    .safe_in_shorts = tile.bound ? (1U << 15) / tile.bound : 0};
    for (size_t c = 0; c < tile.classes; c++) {
        /* The fetching of the next tile is spread over the classes of this one. */
        for (prefetch_budget += due_bytes;
             placement <= LG_PACKED && prefetch_budget >= tile.classes;
             prefetch_budget -= tile.classes)
            fetch_row(&tile.upcoming, fetched_bytes);
        __builtin_prefetch(tile.order + tile.starts[c] + 128);
        __builtin_prefetch(tile.starts + c + 64);
        for (size_t i = tile.starts[c], end = tile.starts[c + 1]; i < end; i += rows.count) {
            rows.rows = tile.order + i;
            rows.count = lg_min(MAX_RUN_LENGTH, end - i);
            for (size_t panel = 0; panel < (placement == LG_FETCHED ? tile.panels : 1); panel++) {
                rows.samples = origin + panel * bytes;
                add_run(&tile, &rows, panel, c, type, powers, exact, placement);
            }
        }
    }
}

LG_INLINE void add_by_placement(const lg_sum_tile *tile, lg_type type, size_t powers, bool exact) {
    if (tile->placement == LG_STREAMED)
        stream_classes(tile, type, powers, exact);
    else if (tile->placement == LG_CACHED && powers == 1)
        add_classes(tile, type, powers, exact, LG_CACHED);
    else if (tile->placement == LG_FETCHED)
        add_classes(tile, type, powers, exact, LG_FETCHED);
    else if (tile->placement == LG_SLICED && type >= LG_F32 && powers <= 2)
        add_classes(tile, type, powers, exact, LG_SLICED);
    else if (tile->placement == LG_SCATTERED || powers > 4)
        add_classes(tile, type, powers, exact, LG_SCATTERED);
    else
        add_classes(tile, type, powers, exact, LG_PACKED);
}

LG_INLINE void add_typed(lg_type type, const lg_sum_tile *tile, size_t powers, bool exact) {
    if (type <= LG_U16 || !exact)
        add_by_placement(tile, type, powers, exact);
}

/* One function for each number of powers: all of them in one take minutes to compile. */
#define DEFINE_ADD(name, powers, exact)                                                            \
    __attribute__((noinline)) static void name(const lg_sum_tile *tile) {                          \
        LG_WITH_SAMPLE_TYPE(tile->type, add_typed, tile, powers, exact);                           \
    }

DEFINE_ADD(add_exact_sums, 1, true)
DEFINE_ADD(add_exact_squares, 2, true)
DEFINE_ADD(add_1_power, 1, false)
DEFINE_ADD(add_2_powers, 2, false)
DEFINE_ADD(add_4_powers, 4, false)
DEFINE_ADD(add_6_powers, 6, false)
DEFINE_ADD(add_8_powers, 8, false)
DEFINE_ADD(add_10_powers, 10, false)
DEFINE_ADD(add_12_powers, 12, false)

static void add_tile(const lg_sum_tile *tile) {
    static void (*const ADD_REAL[])(const lg_sum_tile *) = {
        add_1_power,  add_2_powers,  add_4_powers, add_6_powers,
        add_8_powers, add_10_powers, add_12_powers};
    size_t powers = tile->pooled ? 2 : tile->powers;
    if (tile->type <= LG_U16 && !tile->pivots)
        (powers == 1 ? add_exact_sums : add_exact_squares)(tile);
    else
        ADD_REAL[powers / 2](tile);
}

LG_INLINE uint32_t pack_typed_steps(lg_type type, lg_matrix rows, double unit, int16_t *out) {
    typedef int16_t shorts __attribute__((vector_size(2 * LG_LANES)));
    const float per_unit = (float)(1 / unit);
    lg_ints bits[LG_PANEL / LG_LANES] = {0}; /* all set by a misfit */
    for (size_t row = 0; row < rows.rows; row++, out += LG_PANEL)
        for (size_t v = 0; v < LG_PANEL / LG_LANES; v++) {
            lg_ints lost = {0};
            lg_floats x =
                lg_load_floats(lg_matrix_get_address(rows, row, v * LG_LANES), type, &lost) *
                per_unit;
            /* Adding this leaves the nearest whole number in the low bits. */
            lg_floats rounded = x + 0x1.8p23F;
            lg_ints steps = (lg_ints)((lg_words)rounded - 0x4B400000);
            bits[v] |= -lost | (rounded - 0x1.8p23F != x) | (steps ^ steps >> 31);
            LG_STORE(shorts, out + v * LG_LANES) = __builtin_convertvector(steps, shorts);
        }
    uint32_t all = 0;
    for (size_t j = 0; j < rows.columns; j++)
        all |= (uint32_t)bits[j / LG_LANES][j % LG_LANES];
    return all <= INT16_MAX ? all + 1 : 0;
}

static uint32_t pack_steps(lg_matrix rows, double unit, int16_t *out) {
    return rows.type == LG_F32 ? pack_typed_steps(LG_F32, rows, unit, out)
                               : pack_typed_steps(LG_F64, rows, unit, out);
}

static uint32_t pack_rows(lg_matrix rows, size_t bytes, char *out) {
    enum { AHEAD = 32 };
    const int16_t is_signed = rows.type == LG_I16 ? -1 : 0;
    const char *from = rows.data;
    lg_shorts bits = {0};
    for (size_t row = 0; row < rows.rows; row++, from += rows.row_stride, out += bytes) {
        const char *later = row + AHEAD < rows.rows ? from + AHEAD * rows.row_stride : from;
        __builtin_prefetch(later + bytes - 1);
        for (size_t line = 0; line < bytes; line += CACHE_LINE) {
            __builtin_prefetch(later + line);
            for (size_t at = line; at < line + CACHE_LINE; at += sizeof bits) {
                lg_shorts x = LG_STORE(lg_shorts, out + at) = LG_LOAD(lg_shorts, from + at);
                bits |= x ^ (x >> 15 & is_signed);
            }
        }
    }
    uint32_t all = 0;
    for (size_t lane = 0; lane < 2 * LG_LANES; lane++)
        all |= (uint16_t)bits[lane];
    return lg_get_sample_size(rows.type) == 2 ? all + 1 : 0;
}

static void merge_sums(lg_sum *restrict to, const lg_sum *restrict from, size_t count, bool exact) {
    if (exact)
        for (size_t i = 0; i < count; i++)
            ((int64_t *)to)[i] += ((const int64_t *)from)[i];
    else
        for (size_t i = 0; i < count; i++)
            ((double *)to)[i] += ((const double *)from)[i];
}

/* Sums are far below 2^51, so adding one to the bits of 1.5 * 2^52 converts it, on any CPU. */
static void compute_deviations(const lg_sum *sums, size_t stride, const double *pivots,
                               size_t pivot_stride, const uint64_t *counts, size_t classes,
                               const double *mean, double *out) {
    const lg_doubles shifter = lg_broadcast_double(0x1.8p52);
    for (size_t c = 0; c < classes; c++, sums += stride, out += LG_PANEL) {
        double count = (double)(int64_t)counts[c];
        for (size_t j = 0; j < LG_PANEL; j += LG_DOUBLE_LANES) {
            lg_doubles centre = LG_LOAD(lg_doubles, mean + j);
            LG_STORE(lg_doubles, out + j) =
                pivots ? LG_LOAD(lg_doubles, sums + j) +
                             count * (LG_LOAD(lg_doubles, pivots + c * pivot_stride + j) - centre)
                       : (lg_doubles)(LG_LOAD(lg_longs, sums + j) + (lg_longs)shifter) - shifter -
                             count * centre;
        }
    }
}

static void add_weighted_squares(const double *values, const uint64_t *counts, size_t classes,
                                 double *restrict total) {
    for (size_t c = 0; c < classes; c++, values += LG_PANEL) {
        if (counts[c] == 0)
            continue;
        double weight = 1 / (double)counts[c];
        for (size_t j = 0; j < LG_PANEL; j++)
            total[j] += values[j] * values[j] * weight;
    }
}

LG_DEFINE_KERNELS(lg_sum_kernels) = {add_tile,   pack_rows,          pack_steps,
                                     merge_sums, compute_deviations, add_weighted_squares};
