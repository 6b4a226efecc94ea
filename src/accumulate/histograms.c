/* Adding traces, merging and saving. */
#include <math.h>
#include <string.h>

#include "accumulate/histograms_state.h"
#include "accumulate/tiler.h"

enum {
    MIN_BUFFERED_ROWS = 1 << 13,
    MAX_BUFFERED_ROWS = 1 << 20,
    STRIP_COLUMNS = 64,
    STRIP_ROWS = 1 << 14,
    CACHED_ROWS = 128,
};

static size_t get_counted_bytes(lg_histograms_layout layout, lg_type type) {
    size_t levels = lg_get_type_size(type) == 1 ? 256 : LG_MAX_LEVELS;
    return levels * (8 + layout.variables * layout.classes * 4);
}

/* Enough that a flush costs little beside the counting; all the traces, if those take less memory
 * than buffered and counted ones would together. */
static size_t get_max_buffered_rows(lg_histograms_layout layout, lg_type type) {
    size_t as_large = get_counted_bytes(layout, type) / lg_get_type_size(lg_get_packed_type(type));
    size_t rows = lg_max(MIN_BUFFERED_ROWS, lg_min(as_large / 4, MAX_BUFFERED_ROWS / 4));
    return layout.expected <= lg_min(rows + as_large, MAX_BUFFERED_ROWS)
               ? lg_max(1, layout.expected)
               : rows;
}

size_t lg_histograms_get_column_bytes(lg_histograms_layout layout, lg_type type) {
    size_t buffered_count = get_max_buffered_rows(layout, type);
    return sizeof(lg_counted_column) + buffered_count * lg_get_type_size(lg_get_packed_type(type)) +
           (buffered_count < layout.expected ? get_counted_bytes(layout, type) : 0);
}

static lg_status reserve_rows(lg_histograms *histograms, size_t rows, lg_type type,
                              lg_error *error) {
    if (type == histograms->type && rows <= histograms->capacity)
        return LG_OK;
    lg_histograms_layout layout = histograms->layout;
    size_t max_rows = get_max_buffered_rows(layout, type), size = lg_get_type_size(type);
    size_t capacity =
        lg_max(rows, layout.expected != SIZE_MAX ? max_rows : lg_min(max_rows, 2 * rows));
    capacity += capacity * size % 1024 ? 0 : 64; /* columns must not share their cache sets */
    LG_OWNED char *samples = lg_alloc(layout.columns, capacity * size, error);
    LG_OWNED uint8_t *labels = lg_alloc(layout.variables, capacity, error);
    if (!samples || !labels)
        return LG_NO_MEMORY;
    size_t old = histograms->capacity, buffered_count = histograms->buffered_count;
    for (size_t i = 0; i < layout.columns && buffered_count; i++)
        memcpy(samples + i * capacity * size, histograms->samples + i * old * size,
               buffered_count * size);
    for (size_t i = 0; i < layout.variables && buffered_count; i++)
        memcpy(labels + i * capacity, histograms->labels + i * old, buffered_count);
    lg_release(histograms->samples);
    lg_release(histograms->labels);
    histograms->samples = LG_TAKE(samples);
    histograms->labels = LG_TAKE(labels);
    histograms->capacity = capacity;
    histograms->type = type;
    return LG_OK;
}

typedef struct {
    lg_histograms *histograms;
    lg_matrix traces;
    size_t strips;
} transpose_args;

static void transpose_strip(void *shared, size_t index, size_t worker) {
    (void)worker;
    const transpose_args *args = shared;
    const lg_histograms *histograms = args->histograms;
    const uint32_t *chosen = histograms->layout.chosen;
    lg_span columns =
        lg_get_chunk_span(histograms->layout.columns, STRIP_COLUMNS, index % args->strips);
    lg_span rows = lg_get_chunk_span(args->traces.rows, STRIP_ROWS, index / args->strips);
    size_t size = lg_get_type_size(histograms->type), end = columns.first + columns.count;
    for (size_t block = 0; block * CACHED_ROWS < rows.count; block++) {
        lg_span rows_in_cache = lg_get_chunk_span(rows.count, CACHED_ROWS, block);
        rows_in_cache.first += rows.first;
        for (lg_span run = {columns.first}; run.first < end; run.first += run.count) {
            run.count = chosen ? 1 : end - run.first;
            while (chosen && run.first + run.count < end &&
                   chosen[run.first + run.count] == chosen[run.first] + run.count)
                run.count++;
            lg_span source = {chosen ? chosen[run.first] : run.first, run.count};
            lg_matrix part = lg_matrix_transpose(
                lg_matrix_slice_columns(lg_matrix_slice_rows(args->traces, rows_in_cache), source));
            char *out = histograms->samples + (run.first * histograms->capacity +
                                               histograms->buffered_count + rows_in_cache.first) *
                                                  size;
            lg_copy_packed(part, out, histograms->capacity);
        }
    }
}

static void buffer_traces(lg_histograms *histograms, lg_context *context, lg_matrix traces,
                          const uint16_t *labels) {
    lg_histograms_layout layout = histograms->layout;
    transpose_args args = {histograms, traces, lg_ceil_div(layout.columns, STRIP_COLUMNS)};
    lg_run_tasks_uninterruptible(context, args.strips * lg_ceil_div(traces.rows, STRIP_ROWS),
                                 transpose_strip, &args, traces.rows * layout.columns > 1 << 18);
    for (size_t variable = 0; variable < layout.variables; variable++) {
        uint8_t *out =
            histograms->labels + variable * histograms->capacity + histograms->buffered_count;
        uint64_t *counts = histograms->counts + variable * LG_MAX_TABLE_CLASSES;
        for (size_t row = 0; row < traces.rows; row++) {
            out[row] = (uint8_t)labels[row * layout.variables + variable];
            counts[out[row]]++;
        }
    }
    histograms->buffered_count += traces.rows;
}

lg_status lg_histograms_update(lg_histograms *histograms, lg_context *context, lg_matrix traces,
                               lg_labels labels, lg_error *error) {
    lg_type type = lg_get_packed_type(traces.type);
    histograms->layout.classes = lg_max(histograms->layout.classes, labels.classes);
    size_t max_rows = get_max_buffered_rows(histograms->layout, type);
    for (lg_span rows = {0}; rows.first < traces.rows; rows.first += rows.count) {
        if (histograms->buffered_count >= max_rows || type != histograms->type)
            LG_TRY(lg_histograms_count_buffered(histograms, NULL, context, error));
        rows.count = lg_min(traces.rows - rows.first, max_rows - histograms->buffered_count);
        LG_TRY(reserve_rows(histograms, histograms->buffered_count + rows.count, type, error));
        buffer_traces(histograms, context, lg_matrix_slice_rows(traces, rows),
                      labels.values + rows.first * histograms->layout.variables);
    }
    return LG_OK;
}

lg_histograms_layout lg_histograms_get_layout(const lg_histograms *histograms) {
    return histograms->layout;
}

const uint64_t *lg_histograms_get_counts(const lg_histograms *histograms, size_t variable) {
    return histograms->counts + variable * LG_MAX_TABLE_CLASSES;
}

static lg_status merge_histograms(lg_accumulator *accumulator, lg_accumulator *added,
                                  lg_context *context, lg_error *error) {
    lg_histograms *histograms = (lg_histograms *)accumulator, *other = (lg_histograms *)added;
    histograms->layout.classes = lg_max(histograms->layout.classes, other->layout.classes);
    LG_TRY(lg_histograms_count_buffered(other, NULL, context, error));
    LG_TRY(lg_histograms_count_buffered(histograms, other, context, error));
    for (size_t i = 0; i < histograms->layout.variables * LG_MAX_TABLE_CLASSES; i++)
        histograms->counts[i] += other->counts[i];
    return LG_OK;
}

static lg_status transfer_column(lg_counted_column *column, lg_histograms_layout layout,
                                 lg_archive *archive, lg_error *error) {
    enum { BIAS = 1024 };
    uint64_t levels = column->levels, classes = column->classes;
    uint64_t exponent = (uint64_t)(column->exponent + BIAS), not_finite = column->not_finite;
    LG_TRY(lg_archive_transfer_count(archive, &not_finite, 1, error));
    LG_TRY(lg_archive_transfer_count(archive, &exponent, 2 * BIAS, error));
    LG_TRY(lg_archive_transfer_count(archive, &levels, LG_MAX_LEVELS, error));
    LG_TRY(lg_archive_transfer_count(archive, &classes, layout.classes, error));
    if (lg_archive_is_loading(archive)) {
        *column = (lg_counted_column){not_finite, (int)exponent - BIAS};
        if (!lg_counted_column_allocate(column, levels, layout.variables, classes))
            return lg_fail(error, LG_NO_MEMORY, "out of memory for the histograms");
    }
    return lg_archive_transfer_bytes(archive, column->values,
                                     levels * (8 + layout.variables * classes * 4), error);
}

static lg_status transfer_histograms(lg_accumulator *accumulator, lg_archive *archive,
                                     lg_context *context, lg_error *error) {
    lg_histograms *histograms = (lg_histograms *)accumulator;
    LG_TRY(lg_histograms_count_buffered(histograms, NULL, context, error));
    uint64_t classes = histograms->layout.classes;
    LG_TRY(lg_archive_transfer_count(archive, &classes, LG_MAX_TABLE_CLASSES, error));
    histograms->layout.classes = classes;
    LG_TRY(lg_archive_transfer_bytes(archive, histograms->counts,
                                     histograms->layout.variables * LG_MAX_TABLE_CLASSES * 8,
                                     error));
    for (size_t i = 0; i < histograms->layout.columns; i++)
        LG_TRY(transfer_column(&histograms->counted[i], histograms->layout, archive, error));
    return LG_OK;
}

static void destroy_histograms(lg_accumulator *accumulator) {
    lg_histograms_destroy((lg_histograms *)accumulator);
}

lg_status lg_histograms_create(lg_histograms_layout layout, lg_histograms **histograms,
                               lg_error *error) {
    static const lg_accumulator_ops OPS = {merge_histograms, transfer_histograms,
                                           destroy_histograms};
    LG_SCOPED(lg_histograms) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_histograms){{&OPS}, layout};
    created->layout.chosen = NULL;
    if (layout.chosen) {
        uint32_t *chosen = NULL;
        LG_TRY(LG_NEW(chosen, layout.columns, error));
        created->layout.chosen = memcpy(chosen, layout.chosen, layout.columns * sizeof *chosen);
    }
    LG_TRY(LG_NEW(created->counts, layout.variables * LG_MAX_TABLE_CLASSES, error));
    LG_TRY(LG_NEW(created->counted, layout.columns, error));
    *histograms = LG_TAKE(created);
    return LG_OK;
}

void lg_histograms_destroy(lg_histograms *histograms) {
    if (!histograms)
        return;
    for (size_t i = 0; histograms->counted && i < histograms->layout.columns; i++)
        lg_release(histograms->counted[i].values);
    lg_release((void *)histograms->layout.chosen);
    lg_release(histograms->counted);
    lg_release(histograms->counts);
    lg_release(histograms->samples);
    lg_release(histograms->labels);
    lg_release(histograms);
}
