/* Reading sums as moments. */
#include <string.h>

#include "accumulate/sums_state.h"

void lg_sums_add_replicas(lg_sums *sums) {
    lg_tiler_reduce_replicas(&sums->tiler, sums->panels * lg_sums_get_panel_stride(sums->layout),
                             sums->exact);
}

void lg_sums_finalize_state(lg_sums *sums, const lg_context *context) {
    lg_sums_add_replicas(sums);
    if (sums->buffered.samples)
        lg_sums_sort_buffered(sums);
    sums->kernels = lg_sum_kernels_select(context);
    sums->moments = lg_moment_kernels_select(context);
}

void lg_sums_load_cell(const lg_sums *sums, size_t panel, size_t cell, lg_moments *moments) {
    const lg_sum *stored = lg_sums_get_cell(sums, 0, panel, cell);
    moments->count = (double)sums->counts[cell];
    moments->order = sums->layout.powers;
    if (sums->exact) {
        sums->moments->convert_exact_sums(stored, sums->counts[cell], moments);
        return;
    }
    memcpy(moments->mean, lg_sums_get_pivots(sums, panel, cell), sizeof moments->mean);
    memcpy(moments->sums[1], stored, moments->order * sizeof moments->sums[1]);
}

void lg_sums_load_pooled(const lg_sums *sums, size_t panel, lg_moments *moments) {
    lg_sum both[2 * LG_PANEL] = {0};
    bool exact = sums->exact;
    if (sums->buffered.samples) {
        exact = lg_sums_add_buffered(sums, panel, sums->layout.variables, both, moments->mean);
    } else if (sums->traces) {
        sums->moments->sum_classes(lg_sums_get_cell(sums, 0, panel, 0), sums->layout.classes, exact,
                                   both);
        memcpy(both + LG_PANEL, lg_sums_get_cell(sums, 0, panel, lg_sums_count_cells(sums->layout)),
               sizeof both / 2);
        if (!exact)
            memcpy(moments->mean, lg_sums_get_pivots(sums, panel, 0), sizeof moments->mean);
    }
    moments->count = (double)sums->traces;
    moments->order = 2;
    if (exact)
        sums->moments->convert_exact_sums(both, sums->traces, moments);
    else
        memcpy(moments->sums + 1, both, sizeof both);
}

void lg_sums_compute_class_moments(const lg_sums *sums, size_t panel, size_t variable, size_t class,
                                   lg_moments *moments) {
    lg_sums_load_cell(sums, panel, variable * sums->layout.classes + class, moments);
    sums->moments->centre_moments(moments);
}

void lg_sums_compute_total_moments(const lg_sums *sums, size_t panel, lg_moments *total) {
    if (lg_sums_are_pooled(sums)) {
        lg_sums_load_pooled(sums, panel, total);
        sums->moments->centre_moments(total);
        return;
    }
    lg_moments_clear(total, sums->layout.powers);
    for (size_t c = 0; c < sums->layout.classes; c++) {
        lg_moments part;
        lg_sums_compute_class_moments(sums, panel, 0, c, &part);
        sums->moments->add_moments(total, &part);
    }
}

/* Buffered traces give all classes at once. */
static void compute_deviations(const lg_sums *sums, size_t panel, size_t variable, lg_span classes,
                               const double mean[LG_PANEL], double *out) {
    size_t cell = variable * sums->layout.classes + classes.first;
    if (sums->buffered.samples) {
        double pivots[LG_PANEL];
        bool exact = lg_sums_add_buffered(sums, panel, variable, (lg_sum *)out, pivots);
        sums->kernels->compute_deviations((lg_sum *)out, LG_PANEL, exact ? NULL : pivots, 0,
                                          sums->counts + cell, classes.count, mean, out);
        return;
    }
    sums->kernels->compute_deviations(
        lg_sums_get_cell(sums, 0, panel, cell), sums->layout.powers * LG_PANEL,
        sums->exact ? NULL : lg_sums_get_pivots(sums, panel, cell),
        lg_sums_are_pooled(sums) ? 0 : LG_PANEL, sums->counts + cell, classes.count, mean, out);
}

void lg_sums_compute_deviations(const lg_sums *sums, size_t panel, size_t variable,
                                const double mean[LG_PANEL], double *out) {
    compute_deviations(sums, panel, variable, (lg_span){0, sums->layout.classes}, mean, out);
}

void lg_sums_compute_between_squares(const lg_sums *sums, size_t panel, size_t variable,
                                     const double mean[LG_PANEL], double *scratch,
                                     double between[LG_PANEL]) {
    enum { CACHED_CLASSES = 32 };
    size_t class_count = sums->layout.classes;
    size_t step = sums->buffered.samples ? class_count : CACHED_CLASSES;
    memset(between, 0, LG_PANEL * sizeof *between);
    for (size_t chunk = 0; chunk * step < class_count; chunk++) {
        lg_span classes = lg_get_chunk_span(class_count, step, chunk);
        compute_deviations(sums, panel, variable, classes, mean, scratch);
        sums->kernels->add_weighted_squares(
            scratch, lg_sums_get_counts(sums, variable) + classes.first, classes.count, between);
    }
}
