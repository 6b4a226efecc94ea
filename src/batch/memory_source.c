#include "batch/memory_source.h"

static lg_status count_traces(lg_batch_source *source, lg_error *error) {
    (void)source, (void)error;
    return LG_OK;
}

static lg_status run_pass(lg_batch_source *source, lg_pass_request request,
                          lg_batch_callback callback, void *user, lg_error *error) {
    size_t first_row = lg_min(request.rows.first, source->shape.traces);
    lg_span rows = {first_row, lg_min(request.rows.count, source->shape.traces - first_row)};
    lg_batch batch = lg_batch_slice_rows(&((lg_memory_source *)source)->batch, rows);
    batch.traces = request.columns.count ? lg_matrix_slice_columns(batch.traces, request.columns)
                                         : (lg_matrix){0};
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        if (!(request.fields >> field & 1))
            lg_batch_set_field(&batch, field, (lg_matrix){0});
    return rows.count ? callback(user, &batch, first_row, error) : LG_OK;
}

lg_memory_source lg_create_memory_source(const lg_batch *batch) {
    lg_source_shape shape = {batch->traces.rows, batch->traces.columns, batch->traces.type,
                             .sample_step = 1, .is_in_memory = true};
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
        shape.width[field] =
            lg_batch_get_field(batch, field).data ? lg_batch_get_field(batch, field).columns : 0;
    return (lg_memory_source){{shape, count_traces, run_pass}, *batch};
}
