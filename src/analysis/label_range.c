/* Scans the labels for their range. */
#include <math.h>

#include "analysis/partition.h"

enum { CHUNK_VALUES = 1024 };

static lg_status read_label_type(void *user, const lg_batch *batch, size_t first_row,
                                 lg_error *error) {
    (void)first_row, (void)error;
    *(lg_type *)user = batch->labels.type;
    return LG_OK;
}

static lg_status update_range(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    (void)first_row, (void)error;
    lg_label_range *range = user, local = *range;
    lg_matrix labels = lg_matrix_slice_columns(
        batch->labels, (lg_span){0, lg_min(batch->labels.columns, CHUNK_VALUES)});
    size_t chunk_rows = CHUNK_VALUES / lg_max(1, labels.columns);
    double values[CHUNK_VALUES];
    for (size_t chunk = 0; chunk * chunk_rows < labels.rows; chunk++) {
        lg_matrix part =
            lg_matrix_slice_rows(labels, lg_get_chunk_span(labels.rows, chunk_rows, chunk));
        lg_matrix_convert_to_doubles(part, values, part.columns);
        for (size_t i = 0; i < part.rows * part.columns; i++) {
            if (values[i] < local.min)
                local.min = values[i];
            if (values[i] > local.max)
                local.max = values[i];
        }
    }
    *range = local;
    return LG_OK;
}

lg_status lg_scan_label_range(lg_batch_source *source, lg_label_range *range, lg_error *error) {
    *range = (lg_label_range){0, 1};
    lg_pass_request request = {"reading labels", {0, LG_UNKNOWN}, .fields = 1U << LG_LABELS};
    return lg_source_run_pass(source, request, update_range, range, error);
}

size_t lg_apply_label_range(lg_partition_params *params, lg_label_range range) {
    if (!(params->min_label < 0) && range.min < 0 && range.max - range.min < LG_MAX_CLASSES)
        params->min_label = floor(range.min);
    return (size_t)fmin(range.max - lg_get_min_label(params) + 1, LG_MAX_CLASSES);
}

lg_status lg_resolve_label_range(lg_partition_params *params, lg_batch_source *source,
                                 bool needs_class_count, lg_error *error) {
    if (!source || source->shape.is_piped || !source->shape.width[LG_LABELS] ||
        params->target != LG_NO_TARGET || lg_has_fixed_input(params) || params->class_count)
        return LG_OK;
    lg_type type = LG_U8;
    lg_pass_request first_row = {"reading labels", {0, 1}, .fields = 1U << LG_LABELS};
    LG_TRY(lg_source_run_pass(source, first_row, read_label_type, &type, error));
    if (type == LG_U8 || (!needs_class_count && (type == LG_U16 || type == LG_U32)))
        return LG_OK;
    lg_label_range range;
    LG_TRY(lg_scan_label_range(source, &range, error));
    size_t class_count = lg_apply_label_range(params, range);
    if (needs_class_count && class_count > UINT8_MAX + 1)
        params->class_count = class_count;
    return LG_OK;
}
