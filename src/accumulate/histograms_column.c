/* Quantizing one column's counted levels and buffered samples on a common grid. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "accumulate/histograms_state.h"
#include "kernels/codes.h"

enum { CODES = 1 << 16, LOWEST_EXPONENT = -1000, SOURCES = 2 };

/* In ranges of the central 90% of a column: the span from which outliers are clamped, and the
 * distance of the fences. Clamping needs that range to cover fewer than MIN_CENTRAL_STEPS. */
enum { OUTLIER_SPAN = 256, FENCE_DISTANCE = 32, MIN_CENTRAL_STEPS = 64, MAX_REFINEMENTS = 16 };

/* A code is a value's step on the grid, counted from the column's lowest. */
struct lg_column_reader {
    const lg_histograms *histograms, *other;
    const lg_code_kernels *kernels;
    const lg_counted_column *counted[SOURCES];
    uint16_t counted_level[SOURCES][LG_MAX_LEVELS]; /* first its code, then its new level */
    uint16_t *buffered_levels;                      /* likewise, unless the codes are few */
    size_t few_codes;                               /* their number, or 0 */
    lg_levels levels;
    uint32_t code_counts[CODES]; /* all zero between columns */
    uint16_t occupied[CODES];
    uint16_t level_of_code[CODES];
};

lg_status lg_column_readers_create(const lg_histograms *histograms, const lg_context *context,
                                   lg_column_reader ***readers, lg_error *error) {
    if (histograms->has_failed)
        return lg_fail(error, LG_NO_MEMORY, "the histograms were lost when memory ran out");
    size_t threads = lg_context_get_thread_count(context);
    size_t size = lg_round_up(sizeof(lg_column_reader) + 2 * histograms->buffered_count, 64);
    size_t front = lg_round_up(threads * sizeof **readers, 64);
    char *block = lg_alloc(front + threads * size, 1, error);
    if (!block)
        return LG_NO_MEMORY;
    *readers = (lg_column_reader **)block;
    for (size_t i = 0; i < threads; i++) {
        lg_column_reader *reader = (*readers)[i] = (lg_column_reader *)(block + front + i * size);
        reader->histograms = histograms;
        reader->kernels = lg_code_kernels_select(context);
        reader->buffered_levels = (uint16_t *)(reader + 1);
    }
    return LG_OK;
}

static double compute_grid_step(double value, int exponent) {
    return floor(ldexp(value, -exponent));
}

/* A constant column gets the step of its last bit, which no wider range can undercut. */
static int choose_exponent(double low, double high, int min_exponent) {
    double size = fmax(fabs(low), fabs(high));
    int exponent = (int)fmax(min_exponent, size > 0 ? ilogb(size) - 53 : min_exponent);
    if (high > low)
        exponent = (int)fmax(exponent, ilogb(high / 2 - low / 2) - 16);
    while (compute_grid_step(high, exponent) - compute_grid_step(low, exponent) >= CODES)
        exponent++;
    return exponent;
}

static void add_counted_codes(lg_column_reader *reader, size_t source, const double bounds[2],
                              int exponent, double origin) {
    const lg_counted_column *counted = reader->counted[source];
    for (size_t level = 0; counted && level < counted->levels; level++) {
        double value = fmin(fmax(counted->values[level], bounds[0]), bounds[1]);
        uint16_t code = (uint16_t)(compute_grid_step(value, exponent) - origin);
        reader->counted_level[source][level] = code;
        for (size_t c = 0; c < counted->classes; c++)
            reader->code_counts[code] += counted->counts[level * counted->classes + c];
    }
}

/* The least shift of the codes that leaves few enough levels. */
static int choose_shift(const uint16_t *occupied, size_t count, double origin) {
    uint32_t phase = (uint32_t)(origin - floor(origin / (2.0 * CODES)) * 2 * CODES);
    size_t parted_at[20] = {0}; /* neighbours, by the highest bit in which they differ */
    for (size_t i = 1; i < count; i++)
        parted_at[31 - __builtin_clz((occupied[i] + phase) ^ (occupied[i - 1] + phase))]++;
    int shift = 0;
    while (count > LG_MAX_LEVELS)
        count -= parted_at[shift++];
    return shift;
}

static void create_levels(lg_column_reader *reader, size_t codes, int exponent, double origin) {
    size_t count = reader->kernels->list_nonzero(reader->code_counts, codes, reader->occupied);
    int shift = choose_shift(reader->occupied, count, origin);
    int64_t first = (int64_t)origin, last_step = 0;
    lg_levels *levels = &reader->levels;
    levels->exponent = exponent + shift;
    double width = ldexp(1, levels->exponent);
    for (size_t i = 0; i < count; i++) {
        uint16_t code = reader->occupied[i];
        int64_t step = (first + code) >> shift;
        if (i == 0 || step != last_step) {
            levels->value[levels->count] = (double)step * width;
            levels->total[levels->count++] = 0;
        }
        last_step = step;
        levels->total[levels->count - 1] += reader->code_counts[code];
        reader->level_of_code[code] = (uint16_t)(levels->count - 1);
        reader->code_counts[code] = 0;
    }
}

static bool has_integer_values(const lg_column_reader *reader) {
    bool is_integer =
        !reader->histograms->buffered_count || lg_type_is_short(reader->histograms->type);
    for (size_t source = 0; source < SOURCES; source++) {
        const lg_counted_column *counted = reader->counted[source];
        for (size_t level = 0; is_integer && counted && level < counted->levels; level++)
            is_integer = counted->values[level] == floor(counted->values[level]);
    }
    return is_integer;
}

typedef struct {
    const char *samples; /* the buffered ones */
    int min_exponent;    /* that the counted levels allow */
    double range[2];
} column_view;

/* Sets the levels, and the code of each buffered sample and counted level. */
static void quantize_column(lg_column_reader *reader, const column_view *view,
                            const double *fences) {
    const lg_histograms *histograms = reader->histograms;
    const double *bounds = fences ? fences : view->range;
    int exponent = choose_exponent(bounds[0], bounds[1], view->min_exponent), finest = exponent;
    /* Integers gain nothing from a step below 1, and the shorter scan is quicker. */
    if (exponent < 0 && has_integer_values(reader))
        exponent = 0;
    double origin = compute_grid_step(bounds[0], exponent);
    const uint16_t *codes = reader->buffered_levels;
    reader->kernels->encode_samples(view->samples, histograms->type, histograms->buffered_count,
                                    fences, ldexp(1, -exponent), origin, reader->buffered_levels);
#pragma GCC unroll 8
    for (size_t i = 0, count = histograms->buffered_count; i < count; i++)
        reader->code_counts[codes[i]]++;
    for (size_t source = 0; source < SOURCES; source++)
        add_counted_codes(reader, source, bounds, exponent, origin);
    size_t code_count = (size_t)(compute_grid_step(bounds[1], exponent) - origin) + 1;
    reader->levels.count = 0;
    create_levels(reader, code_count, exponent, origin);
    if (reader->levels.exponent == exponent)
        reader->levels.exponent = finest; /* so that fractions may follow */
    reader->few_codes = code_count <= LG_MAX_LEVELS ? code_count : 0;
}

/* The levels that hold the central 90% of the traces. */
static lg_span find_central_levels(const lg_levels *levels) {
    uint64_t total = 0, below = 0, above = 0;
    for (size_t i = 0; i < levels->count; i++)
        total += levels->total[i];
    size_t first = 0, last = levels->count - 1;
    while (first < last && (below += levels->total[first]) <= total / 20)
        first++;
    while (last > first && (above += levels->total[last]) <= total / 20)
        last--;
    return (lg_span){first, last - first + 1};
}

/* Returns whether outliers coarsen the levels, and then narrows `fences`. */
static bool narrow_fences(const lg_column_reader *reader, const column_view *view,
                          double fences[2]) {
    const lg_levels *levels = &reader->levels;
    if (levels->exponent <= view->min_exponent ||
        (levels->exponent <= 0 && has_integer_values(reader)))
        return false;
    lg_span central = find_central_levels(levels);
    double width = ldexp(1, levels->exponent), low = levels->value[central.first];
    double high = levels->value[central.first + central.count - 1] + width;
    if (!(high > low) || high - low >= MIN_CENTRAL_STEPS * width ||
        !((fences[1] / 2 - fences[0] / 2) / (high - low) > 0.5 * OUTLIER_SPAN))
        return false;
    /* Fences on a coarse grid change rarely from one flush to the next. */
    double step = ldexp(FENCE_DISTANCE, ilogb(high - low));
    fences[0] = fmax(fences[0], (floor(low / step) - 1) * step);
    fences[1] = fmin(fences[1], (ceil(high / step) + 1) * step);
    return true;
}

/* A few far values would leave the others a single level. Clamping them ignores the labels, so a
 * permutation test stays valid. Each round resolves the centre about a thousand times finer. */
static void clamp_outliers(lg_column_reader *reader, const column_view *view) {
    double fences[2] = {view->range[0], view->range[1]}, best[2] = {fences[0], fences[1]};
    size_t round = 0, best_count = reader->levels.count;
    for (; round < MAX_REFINEMENTS && narrow_fences(reader, view, fences); round++) {
        quantize_column(reader, view, fences);
        if (reader->levels.count > best_count) {
            best_count = reader->levels.count;
            memcpy(best, fences, sizeof best);
        }
    }
    /* If the centre is one value, the differences lie in the others. */
    if (round && find_central_levels(&reader->levels).count == 1)
        quantize_column(reader, view, best);
}

const lg_levels *lg_column_open(lg_column_reader *reader, size_t column) {
    const lg_histograms *histograms = reader->histograms;
    size_t buffered_count = histograms->buffered_count;
    const char *samples = buffered_count
                              ? histograms->samples + column * histograms->capacity *
                                                          lg_get_type_size(histograms->type)
                              : NULL;
    reader->counted[0] = &histograms->counted[column];
    reader->counted[1] = reader->other ? &reader->other->counted[column] : NULL;
    reader->levels.count = reader->few_codes = 0;
    double low = INFINITY, high = -INFINITY;
    bool finite = !buffered_count || reader->kernels->find_range(samples, histograms->type,
                                                                 buffered_count, &low, &high);
    int min_exponent = LOWEST_EXPONENT;
    for (size_t source = 0; source < SOURCES; source++) {
        const lg_counted_column *counted = reader->counted[source];
        finite &= !(counted && counted->not_finite);
        if (!counted || !counted->levels)
            continue;
        low = fmin(low, counted->values[0]);
        high = fmax(high, counted->values[counted->levels - 1]);
        min_exponent = (int)fmax(min_exponent, counted->exponent);
    }
    if (!finite || low > high)
        return &reader->levels;
    const column_view view = {samples, min_exponent, {low, high}};
    quantize_column(reader, &view, NULL);
    if (!histograms->layout.keeps_outliers)
        clamp_outliers(reader, &view);
    uint16_t *levels = reader->buffered_levels;
    if (!reader->few_codes) {
#pragma GCC unroll 8
        for (size_t i = 0; i < buffered_count; i++)
            levels[i] = reader->level_of_code[levels[i]];
    }
    for (size_t source = 0; source < SOURCES; source++)
        for (size_t i = 0; reader->counted[source] && i < reader->counted[source]->levels; i++)
            reader->counted_level[source][i] =
                reader->level_of_code[reader->counted_level[source][i]];
    return &reader->levels;
}

static void add_counted_traces(const lg_column_reader *reader, size_t variable,
                               const uint16_t *row_of_level, size_t stride,
                               uint32_t *restrict table) {
    for (size_t source = 0; source < SOURCES; source++) {
        const lg_counted_column *counted = reader->counted[source];
        for (size_t old = 0; counted && old < counted->levels; old++) {
            size_t level = reader->counted_level[source][old];
            uint32_t *row = table + (row_of_level ? row_of_level[level] : level) * stride;
            const uint32_t *counts =
                counted->counts + (variable * counted->levels + old) * counted->classes;
            for (size_t c = 0, classes = lg_min(counted->classes, stride); c < classes; c++)
                row[c] += counts[c];
        }
    }
}

void lg_column_count_classes(const lg_column_reader *reader, size_t variable,
                             const uint16_t *row_of_level, size_t stride,
                             uint32_t *restrict table) {
    add_counted_traces(reader, variable, row_of_level, stride, table);
    const lg_histograms *histograms = reader->histograms;
    if (histograms->buffered_count == 0)
        return;
    uint32_t *rows[LG_MAX_LEVELS];
    size_t code_count = reader->few_codes ? reader->few_codes : reader->levels.count;
    for (size_t code = 0; code < code_count; code++) {
        /* A code that no trace has may still hold another column's level. */
        size_t level = reader->few_codes
                           ? lg_min(reader->level_of_code[code], reader->levels.count - 1)
                           : code;
        rows[code] = table + (row_of_level ? row_of_level[level] : level) * stride;
    }
    const uint16_t *codes = reader->buffered_levels;
    const uint8_t *labels = histograms->labels + variable * histograms->capacity;
#pragma GCC unroll 4
    for (size_t i = 0, count = histograms->buffered_count; i < count; i++)
        rows[codes[i]][labels[i]]++;
}

bool lg_counted_column_allocate(lg_counted_column *column, size_t levels, size_t variables,
                                size_t classes) {
    column->levels = levels;
    column->classes = classes;
    column->values =
        lg_alloc(levels, sizeof(double) + variables * classes * sizeof(uint32_t), NULL);
    column->counts = column->values ? (uint32_t *)(column->values + levels) : NULL;
    return column->values != NULL;
}

typedef struct {
    lg_histograms *histograms;
    lg_column_reader **readers;
    atomic_bool failed;
} counting_args;

static void count_column(void *shared, size_t column, size_t worker) {
    counting_args *args = shared;
    lg_column_reader *reader = args->readers[worker];
    lg_histograms_layout layout = args->histograms->layout;
    const lg_levels *levels = lg_column_open(reader, column);
    lg_counted_column counted_column = {.not_finite = levels->count == 0,
                                        .exponent = levels->exponent};
    if (!lg_counted_column_allocate(&counted_column, levels->count, layout.variables,
                                    layout.classes)) {
        args->failed = true;
        return;
    }
    memcpy(counted_column.values, levels->value, levels->count * sizeof(double));
    for (size_t variable = 0; variable < layout.variables && levels->count; variable++)
        lg_column_count_classes(reader, variable, NULL, layout.classes,
                                counted_column.counts + variable * levels->count * layout.classes);
    lg_release(args->histograms->counted[column].values);
    args->histograms->counted[column] = counted_column;
}

lg_status lg_histograms_count_buffered(lg_histograms *histograms, const lg_histograms *other,
                                       lg_context *context, lg_error *error) {
    if (!histograms->buffered_count && !other && !histograms->has_failed)
        return LG_OK;
    LG_OWNED lg_column_reader **readers = NULL;
    LG_TRY(lg_column_readers_create(histograms, context, &readers, error));
    for (size_t i = 0; i < lg_context_get_thread_count(context); i++)
        readers[i]->other = other;
    counting_args args = {histograms, readers, false};
    lg_run_tasks_uninterruptible(context, histograms->layout.columns, count_column, &args, true);
    histograms->buffered_count = 0;
    histograms->has_failed = args.failed;
    return args.failed ? lg_fail(error, LG_NO_MEMORY, "out of memory for the histograms") : LG_OK;
}
