/* Making, reshaping, merging and saving sums. */
#include "accumulate/sums_state.h"

#include <string.h>

enum { MAX_CLASSES = 1 << 16, MIN_CELLS_TO_BUFFER = 64 };

size_t lg_sums_get_column_bytes(lg_sums_layout layout) {
    return (lg_sums_get_panel_stride(layout) + lg_sums_get_pivot_stride(layout)) / LG_PANEL * 8;
}

static void convert_pooled_to_doubles(lg_sums *sums, size_t panel) {
    lg_moments total;
    lg_sums_load_pooled(sums, panel, &total);
    size_t cells = lg_sums_count_cells(sums->layout);
    for (size_t cell = 0; cell < cells; cell++) {
        lg_sum *stored = lg_sums_get_cell(sums, 0, panel, cell);
        for (size_t j = 0; j < LG_PANEL; j++)
            stored[j].real = (double)stored[j].exact - (double)sums->counts[cell] * total.mean[j];
    }
    memcpy(lg_sums_get_cell(sums, 0, panel, cells), total.sums[2], sizeof total.mean);
    memcpy(lg_sums_get_pivots(sums, panel, 0), total.mean, sizeof total.mean);
}

static void store_cell(lg_sums *sums, size_t panel, size_t cell, const lg_moments *moments) {
    memcpy(lg_sums_get_cell(sums, 0, panel, cell), moments->sums[1],
           sums->layout.powers * sizeof moments->mean);
    memcpy(lg_sums_get_pivots(sums, panel, cell), moments->mean, sizeof moments->mean);
}

lg_status lg_sums_convert_to_doubles(lg_sums *sums, lg_error *error) {
    if (!sums->exact)
        return LG_OK;
    LG_TRY(LG_NEW(sums->pivots, sums->panels * lg_sums_get_pivot_stride(sums->layout), error));
    lg_sums_add_replicas(sums);
    for (size_t panel = 0; panel < sums->panels && sums->traces; panel++) {
        if (lg_sums_are_pooled(sums)) {
            convert_pooled_to_doubles(sums, panel);
            continue;
        }
        for (size_t cell = 0; cell < lg_sums_count_cells(sums->layout); cell++) {
            lg_moments moments;
            lg_sums_load_cell(sums, panel, cell, &moments);
            store_cell(sums, panel, cell, &moments);
        }
    }
    sums->exact = false;
    return LG_OK;
}

static void copy_panel(lg_sums *wider, const lg_sums *sums, size_t panel) {
    const size_t row = LG_PANEL * sizeof(lg_sum), classes = sums->layout.classes;
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        size_t to = variable * wider->layout.classes, from = variable * classes;
        memcpy(lg_sums_get_cell(wider, 0, panel, to), lg_sums_get_cell(sums, 0, panel, from),
               classes * sums->layout.powers * row);
        if (!sums->exact)
            memcpy(lg_sums_get_pivots(wider, panel, to), lg_sums_get_pivots(sums, panel, from),
                   lg_sums_are_pooled(sums) ? row : classes * row);
    }
    if (lg_sums_are_pooled(sums))
        memcpy(lg_sums_get_cell(wider, 0, panel, lg_sums_count_cells(wider->layout)),
               lg_sums_get_cell(sums, 0, panel, lg_sums_count_cells(sums->layout)), row);
}

lg_status lg_sums_grow(lg_sums *sums, size_t classes, lg_error *error) {
    if (classes <= sums->layout.classes)
        return LG_OK;
    lg_sums_layout layout = sums->layout;
    layout.classes = classes;
    LG_SCOPED(lg_sums) wider = NULL;
    LG_TRY(lg_sums_create(layout, &wider, error));
    bool has_sums = sums->traces && sums->tiler.replicas[0];
    if (has_sums || !sums->exact)
        LG_TRY(lg_sums_allocate(wider, error));
    if (!sums->exact)
        LG_TRY(lg_sums_convert_to_doubles(wider, error));
    lg_sums_add_replicas(sums);
    wider->traces = sums->traces;
    for (size_t variable = 0; variable < layout.variables; variable++)
        memcpy(wider->counts + variable * classes, lg_sums_get_counts(sums, variable),
               sums->layout.classes * sizeof *sums->counts);
    for (size_t panel = 0; panel < sums->panels && has_sums; panel++)
        copy_panel(wider, sums, panel);
    wider->buffered = sums->buffered;
    sums->buffered = (lg_buffered_traces){0};
    lg_sums_swap(sums, wider);
    return LG_OK;
}

void lg_sums_swap(lg_sums *one, lg_sums *other) {
    lg_sums first = *one;
    *one = *other;
    *other = first;
}

/* Adds real sums, moved to the pivots that `sums` has already. */
static void merge_panel(lg_sums *sums, const lg_sums *other, size_t panel) {
    size_t cells = lg_sums_count_cells(sums->layout);
    bool pooled = lg_sums_are_pooled(sums);
    lg_moments part;
    if (pooled && sums->traces == 0)
        memcpy(lg_sums_get_pivots(sums, panel, 0), lg_sums_get_pivots(other, panel, 0),
               sizeof part.mean);
    for (size_t cell = 0; cell < cells; cell++) {
        if (other->counts[cell] == 0)
            continue;
        lg_sums_load_cell(other, panel, cell, &part);
        if (pooled || sums->counts[cell]) {
            sums->moments->move_origin(&part, lg_sums_get_pivots(sums, panel, cell));
            const lg_sum *stored = lg_sums_get_cell(sums, 0, panel, cell);
            for (size_t i = 0; i < part.order * LG_PANEL; i++)
                part.sums[1 + i / LG_PANEL][i % LG_PANEL] += stored[i].real;
        }
        store_cell(sums, panel, cell, &part);
    }
    if (!pooled)
        return;
    lg_sums_load_pooled(other, panel, &part);
    sums->moments->move_origin(&part, lg_sums_get_pivots(sums, panel, 0));
    for (size_t j = 0; j < LG_PANEL; j++)
        lg_sums_get_cell(sums, 0, panel, cells)[j].real += part.sums[2][j];
}

static lg_status merge_sums(lg_accumulator *accumulator, lg_accumulator *added, lg_context *context,
                            lg_error *error) {
    lg_sums *sums = (lg_sums *)accumulator, *other = (lg_sums *)added;
    if (other->traces == 0)
        return LG_OK;
    LG_TRY(lg_sums_grow(sums, other->layout.classes, error));
    LG_TRY(lg_sums_flush_buffered(sums, context, error));
    LG_TRY(lg_sums_flush_buffered(other, context, error));
    LG_TRY(lg_sums_grow(other, sums->layout.classes, error));
    if (!sums->exact || !other->exact) {
        LG_TRY(lg_sums_convert_to_doubles(sums, error));
        LG_TRY(lg_sums_convert_to_doubles(other, error));
    }
    lg_sums_add_replicas(other);
    if (sums->exact)
        lg_sum_kernels_select(context)->merge_sums(
            sums->tiler.replicas[0], other->tiler.replicas[0],
            sums->panels * lg_sums_get_panel_stride(sums->layout), true);
    else
        for (size_t panel = 0; panel < sums->panels; panel++)
            merge_panel(sums, other, panel);
    for (size_t cell = 0; cell < lg_sums_count_cells(sums->layout); cell++)
        sums->counts[cell] += other->counts[cell];
    sums->traces += other->traces;
    return LG_OK;
}

/* Stored as rows x columns, so that the file knows nothing of panels. */
static lg_status transfer_rows(const lg_sums *sums, void *panels, size_t panel_stride,
                               lg_archive *archive, lg_error *error) {
    for (size_t row = 0; row < panel_stride; row += LG_PANEL)
        for (size_t panel = 0; panel < sums->panels; panel++)
            LG_TRY(lg_archive_transfer_bytes(
                archive, (lg_sum *)panels + panel * panel_stride + row,
                lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel).count * 8, error));
    return LG_OK;
}

static lg_status transfer_sums(lg_accumulator *accumulator, lg_archive *archive,
                               lg_context *context, lg_error *error) {
    lg_sums *sums = (lg_sums *)accumulator;
    if (sums->traces)
        LG_TRY(lg_sums_flush_buffered(sums, context, error));
    uint64_t classes = sums->layout.classes, exact = sums->exact;
    LG_TRY(lg_archive_transfer_count(archive, &classes, MAX_CLASSES, error));
    LG_TRY(lg_archive_transfer_count(archive, &exact, sums->exact, error));
    LG_TRY(lg_sums_grow(sums, classes, error));
    LG_TRY(lg_sums_allocate(sums, error));
    if (!exact)
        LG_TRY(lg_sums_convert_to_doubles(sums, error));
    lg_sums_add_replicas(sums);
    LG_TRY(lg_archive_transfer_count(archive, &sums->traces, LG_MAX_TRACES, error));
    LG_TRY(lg_archive_transfer_bytes(archive, sums->counts, lg_sums_count_cells(sums->layout) * 8,
                                     error));
    if (!exact)
        LG_TRY(transfer_rows(sums, sums->pivots, lg_sums_get_pivot_stride(sums->layout), archive,
                             error));
    return transfer_rows(sums, sums->tiler.replicas[0], lg_sums_get_panel_stride(sums->layout),
                         archive, error);
}

static void destroy_sums(lg_accumulator *accumulator) {
    lg_sums_destroy((lg_sums *)accumulator);
}

lg_status lg_sums_allocate(lg_sums *sums, lg_error *error) {
    if (!sums->tiler.replicas[0])
        sums->tiler.replicas[0] =
            lg_alloc(sums->panels, lg_sums_get_panel_stride(sums->layout) * sizeof(lg_sum), error);
    return sums->tiler.replicas[0] ? LG_OK : LG_NO_MEMORY;
}

static bool has_only_valid_values(lg_accumulator *accumulator, const lg_context *context) {
    lg_sums *sums = (lg_sums *)accumulator;
    bool is_valid = true;
    lg_sums_finalize_state(sums, context);
    for (size_t panel = 0; panel < sums->panels && is_valid; panel++) {
        lg_moments total;
        lg_sums_compute_total_moments(sums, panel, &total);
        for (size_t i = 0; i < lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel).count; i++)
            is_valid &= total.sums[2][i] + total.mean[i] * total.mean[i] < 1e70;
    }
    return is_valid;
}

lg_status lg_sums_create(lg_sums_layout layout, lg_sums **sums, lg_error *error) {
    static const lg_accumulator_ops OPS = {merge_sums, transfer_sums, destroy_sums,
                                           has_only_valid_values};
    LG_SCOPED(lg_sums) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_sums){{&OPS},
                         layout,
                         lg_ceil_div(layout.columns, LG_PANEL),
                         .exact = true,
                         .moments = &lg_moment_kernels_baseline};
    LG_TRY(LG_NEW(created->counts, lg_sums_count_cells(layout), error));
    if (layout.powers > 1 || lg_sums_count_cells(layout) < MIN_CELLS_TO_BUFFER)
        LG_TRY(lg_sums_allocate(created, error));
    if (layout.powers > 2)
        LG_TRY(lg_sums_convert_to_doubles(created, error));
    *sums = LG_TAKE(created);
    return LG_OK;
}

void lg_sums_destroy(lg_sums *sums) {
    if (!sums)
        return;
    lg_tiler_release(&sums->tiler);
    lg_sums_release_buffered(sums);
    lg_release(sums->counts);
    lg_release(sums->pivots);
    lg_release(sums);
}
