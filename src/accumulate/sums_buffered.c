/* Traces that are buffered unchanged. With thousands of classes and few traces, the sums would be
 * larger than the traces, and touching that much fresh memory costs more than all the additions.
 * So each panel's sums are made when they are read, in cache. */
#include <string.h>

#include "accumulate/sums_state.h"

enum { MAX_PANEL_BYTES = 512 << 10, BYTES_PER_TASK = 1 << 20 };

static lg_matrix get_buffered_rows(const lg_sums *sums) {
    lg_matrix rows = lg_matrix_of(sums->buffered.samples, sums->buffered.type, sums->traces,
                                  sums->layout.columns);
    /* An odd number of panels, so that a panel's rows spread over the cache's sets. */
    rows.row_stride = (ptrdiff_t)((sums->panels | 1) * LG_PANEL * lg_get_type_size(rows.type));
    return rows;
}

static size_t get_max_buffered_rows(const lg_sums *sums, lg_type type) {
    size_t size = lg_get_type_size(type);
    return lg_min(MAX_PANEL_BYTES / LG_PANEL / size, lg_sums_count_cells(sums->layout) * 6 / size);
}

bool lg_sums_can_buffer(const lg_sums *sums, lg_matrix traces) {
    lg_type type = lg_get_packed_type(traces.type);
    return !sums->tiler.replicas[0] && (sums->traces == 0 || type == sums->buffered.type) &&
           sums->traces + traces.rows <= get_max_buffered_rows(sums, type);
}

void lg_sums_release_buffered(lg_sums *sums) {
    lg_release(sums->buffered.samples);
    lg_release(sums->buffered.labels);
    lg_release(sums->buffered.order);
    sums->buffered = (lg_buffered_traces){0};
}

static lg_status reserve_rows(lg_sums *sums, size_t rows, lg_type type, lg_error *error) {
    size_t variables = sums->layout.variables, cells = lg_sums_count_cells(sums->layout);
    sums->buffered.type = type;
    size_t row_bytes = (size_t)get_buffered_rows(sums).row_stride;
    size_t capacity = rows <= sums->buffered.capacity ? 0
                      : sums->traces ? lg_min(4 * rows, get_max_buffered_rows(sums, type))
                                     : rows;
    LG_OWNED uint32_t *order = NULL;
    LG_TRY(LG_NEW(order, (variables + 1) * rows + LG_ORDER_SLACK + cells + variables, error));
    LG_OWNED char *samples = capacity ? lg_alloc(capacity, row_bytes, error) : NULL;
    LG_OWNED uint16_t *labels =
        capacity ? lg_alloc(capacity, variables * sizeof(uint16_t), error) : NULL;
    if (capacity && (!samples || !labels))
        return LG_NO_MEMORY;
    if (capacity && sums->traces) {
        memcpy(samples, sums->buffered.samples, sums->traces * row_bytes);
        memcpy(labels, sums->buffered.labels, sums->traces * variables * sizeof *labels);
    }
    if (capacity) {
        lg_sums_release_buffered(sums);
        sums->buffered = (lg_buffered_traces){type, capacity, LG_TAKE(samples), LG_TAKE(labels)};
    }
    lg_release(sums->buffered.order);
    sums->buffered.order = LG_TAKE(order);
    return LG_OK;
}

typedef struct {
    lg_matrix from, to;
    size_t rows_per_task;
} copy_args;

static void copy_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const copy_args *args = shared;
    lg_span rows = lg_get_chunk_span(args->from.rows, args->rows_per_task, index);
    void *out = (void *)lg_matrix_get_address(args->to, rows.first, 0);
    size_t stride = (size_t)(args->to.row_stride / args->to.column_stride);
    lg_copy_packed(lg_matrix_slice_rows(args->from, rows), out, stride);
}

lg_status lg_sums_buffer_traces(lg_sums *sums, lg_context *context, lg_matrix traces,
                                lg_labels labels, lg_error *error) {
    LG_TRY(reserve_rows(sums, sums->traces + traces.rows, lg_get_packed_type(traces.type), error));
    copy_args args = {traces, lg_matrix_slice_rows(get_buffered_rows(sums),
                                                   (lg_span){sums->traces, traces.rows})};
    args.rows_per_task = lg_ceil_div(BYTES_PER_TASK, (size_t)args.to.row_stride);
    lg_run_tasks_uninterruptible(context, lg_ceil_div(traces.rows, args.rows_per_task), copy_rows,
                                 &args, true);
    size_t variables = sums->layout.variables;
    uint16_t *kept = sums->buffered.labels + sums->traces * variables;
    for (size_t row = 0, i = 0; row < traces.rows; row++)
        for (size_t variable = 0; variable < variables; variable++, i++)
            sums->counts[variable * sums->layout.classes +
                         (kept[i] = labels.values ? labels.values[i] : 0)]++;
    sums->traces += traces.rows;
    return LG_OK;
}

lg_status lg_sums_flush_buffered(lg_sums *sums, lg_context *context, lg_error *error) {
    if (sums->tiler.replicas[0])
        return LG_OK;
    LG_SCOPED(lg_sums) counted = NULL;
    LG_TRY(lg_sums_create(sums->layout, &counted, error));
    LG_TRY(lg_sums_allocate(counted, error));
    if (sums->traces)
        LG_TRY(lg_sums_update(
            counted, context, get_buffered_rows(sums),
            (lg_labels){sums->buffered.labels, sums->layout.variables, sums->layout.classes},
            error));
    lg_sums_swap(sums, counted);
    return LG_OK;
}

/* `order` has the rows by class for each variable, then all rows, some slack, and the starts. */
static uint32_t *get_starts(const lg_sums *sums, size_t variable) {
    return sums->buffered.order + (sums->layout.variables + 1) * sums->traces + LG_ORDER_SLACK +
           variable * (sums->layout.classes + 1);
}

void lg_sums_sort_buffered(lg_sums *sums) {
    size_t rows = sums->traces, variables = sums->layout.variables;
    for (size_t variable = 0; variable < variables; variable++) {
        uint32_t *starts = get_starts(sums, variable),
                 *order = sums->buffered.order + variable * rows;
        starts[0] = starts[1] = 0;
        for (size_t c = 1; c < sums->layout.classes; c++)
            starts[c + 1] = starts[c] + (uint32_t)lg_sums_get_counts(sums, variable)[c - 1];
        for (size_t row = 0; row < rows; row++)
            order[starts[sums->buffered.labels[row * variables + variable] + 1]++] = (uint32_t)row;
    }
    for (size_t row = 0; row < rows; row++)
        sums->buffered.order[variables * rows + row] = (uint32_t)row;
}

bool lg_sums_add_buffered(const lg_sums *sums, size_t panel, size_t variable, lg_sum *out,
                          double pivots[LG_PANEL]) {
    lg_matrix rows =
        lg_matrix_slice_columns(get_buffered_rows(sums), (lg_span){panel * LG_PANEL, LG_PANEL});
    bool exact = lg_type_is_short(rows.type), pooled = variable == sums->layout.variables;
    const uint32_t all[] = {0, (uint32_t)sums->traces};
    lg_sum_tile tile = {
        .samples = rows.data,
        .row_stride = rows.row_stride,
        .type = rows.type,
        .panels = 1,
        .placement = pooled ? LG_SCATTERED : LG_CACHED, /* the first to read them */
        .order = sums->buffered.order + variable * sums->traces,
        .starts = pooled ? all : get_starts(sums, variable),
        .classes = pooled ? 1 : sums->layout.classes,
        .powers = pooled ? 2 : 1,
        .sums = out,
        .pivots = exact ? NULL : pivots,
        .unit = 1,
    };
    if (!exact)
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(rows, (lg_span){0, 1}), pivots, LG_PANEL);
    memset(out, 0, tile.classes * tile.powers * LG_PANEL * sizeof *out);
    sums->kernels->add_tile(&tile);
    return exact;
}
