#include "analysis/partition.h"

#include <math.h>
#include <string.h>

enum { LABELS_PER_TASK = 1 << 16, MAX_VARIABLES = 4096, ROWS_PER_CHUNK = 256 };

void lg_partition_params_init(lg_partition_params *params) {
    *params = (lg_partition_params){.target = LG_NO_TARGET, .model = LG_NO_MODEL, .round = 1};
}

static lg_status report_missing_field(lg_field field, const char *purpose, lg_error *error) {
    const char *name = lg_get_field_name(field);
    return lg_fail(error, LG_BAD_INPUT, "%s needs the %s, and none was found; pass --%s", purpose,
                   name, name);
}

static const lg_byte_string *get_fixed_value(const lg_partition *partition) {
    return partition->field == LG_KEY ? &partition->params.fixed_key
                                      : &partition->params.fixed_plaintext;
}

static lg_status create_fixed_partition(const lg_partition_params *params,
                                        const lg_source_shape *shape, lg_partition *partition,
                                        lg_error *error) {
    if ((params->fixed_plaintext.size && params->fixed_key.size) ||
        params->target != LG_NO_TARGET || params->model != LG_NO_MODEL || params->bytes.count)
        return lg_fail(error, LG_BAD_USAGE,
                       "--fixed and --fixed-key make two groups, and go with neither each other "
                       "nor --target, --model or --byte");
    const char *option = params->fixed_key.size ? "--fixed-key" : "--fixed";
    partition->kind = LG_BY_FIXED;
    partition->field = params->fixed_key.size ? LG_KEY : LG_PLAINTEXT;
    partition->variable_count = 1;
    partition->class_count = 2;
    size_t width = shape->width[partition->field];
    if (!width)
        return report_missing_field(partition->field, option, error);
    if (get_fixed_value(partition)->size != width)
        return lg_fail(error, LG_BAD_USAGE, "%s: expected %zu bytes in hexadecimal", option, width);
    return LG_OK;
}

static lg_status create_target_partition(const lg_partition_params *params,
                                         const lg_source_shape *shape, lg_partition *partition,
                                         lg_error *error) {
    lg_target target = params->target;
    partition->kind = LG_BY_TARGET;
    partition->field = lg_target_get_input_field(target);
    partition->class_count = lg_model_count_classes(partition->params.model);
    size_t width = shape->width[partition->field], value_count = 0;
    if (!width)
        return report_missing_field(partition->field, lg_get_target_name(target), error);
    if (lg_target_needs_key(target) && !shape->width[LG_KEY])
        return lg_fail(error, LG_BAD_INPUT,
                       "%s needs the key, and none was found; pass --key, or use --target %s, "
                       "which needs none",
                       lg_get_target_name(target), lg_get_field_name(partition->field));
    LG_TRY(lg_check_target(lg_resolve_cipher(params->cipher), target, params->round, width,
                           shape->width[LG_KEY], &value_count, error));
    LG_TRY(lg_resolve_byte_selection(&params->bytes, value_count, &partition->params.bytes, error));
    partition->variable_count = partition->params.bytes.count;
    return LG_OK;
}

static lg_status create_label_partition(const lg_partition_params *params,
                                        const lg_source_shape *shape, lg_partition *partition,
                                        lg_error *error) {
    size_t width = shape->width[LG_LABELS];
    partition->kind = LG_BY_LABELS;
    partition->field = LG_LABELS;
    partition->variable_count = params->bytes.count ? params->bytes.count : width;
    if (width == 0)
        return report_missing_field(LG_LABELS, "this partition", error);
    if (width > MAX_VARIABLES)
        return lg_fail(
            error, LG_BAD_INPUT,
            "the labels have %zu columns, and the limit is %d; they need one row a trace", width,
            MAX_VARIABLES);
    if (params->bytes.count)
        LG_TRY(lg_resolve_byte_selection(&params->bytes, width, &partition->params.bytes, error));
    if (lg_get_min_label(params) != floor(lg_get_min_label(params)) ||
        params->min_label <= -LG_MAX_CLASSES)
        return lg_fail(error, LG_BAD_USAGE, "--min-label %g: expected a whole number from %d to 0",
                       params->min_label, 1 - LG_MAX_CLASSES);
    partition->class_count = params->class_count;
    if (partition->params.model != LG_IDENTITY) {
        partition->class_count = lg_model_count_classes(partition->params.model);
        partition->label_limit = 256;
        partition->limit_remedy = "--model takes the labels as bytes";
    } else if (partition->class_count) {
        partition->label_limit = lg_min(partition->label_limit, partition->class_count);
    }
    return LG_OK;
}

lg_status lg_partition_create(const lg_partition_params *params, const lg_source_shape *shape,
                              size_t max_class_count, lg_partition *partition, lg_error *error) {
    *partition = (lg_partition){.params = *params, .label_limit = max_class_count};
    if (params->model == LG_NO_MODEL)
        partition->params.model = LG_IDENTITY;
    if (params->round > 1 && params->target != LG_SBOX_IN && params->target != LG_SBOX_OUT &&
        !lg_target_is_state(params->target))
        return lg_fail(error, LG_BAD_USAGE,
                       "--round goes with --target sbox-in, sbox-out, round-out or round-xor");
    if (lg_has_fixed_input(params))
        return create_fixed_partition(params, shape, partition, error);
    if (params->target != LG_NO_TARGET)
        return create_target_partition(params, shape, partition, error);
    return create_label_partition(params, shape, partition, error);
}

lg_partition lg_partition_create_by_text(lg_field field, const lg_byte_selection *bytes) {
    return (lg_partition){
        .kind = LG_BY_METHOD,
        .field = field,
        .params = {.target = LG_NO_TARGET, .model = LG_IDENTITY, .bytes = *bytes},
        .variable_count = bytes->count,
        .class_count = 256,
    };
}

static bool needs_key(const lg_partition *partition) {
    return partition->kind == LG_BY_TARGET && lg_target_needs_key(partition->params.target);
}

unsigned lg_partition_get_field_mask(const lg_partition *partition) {
    return 1U << partition->field | (needs_key(partition) ? 1U << LG_KEY : 0);
}

typedef struct {
    bool is_invalid;
    size_t row, column; /* of the first invalid label */
    uint16_t max_label;
} label_range;

typedef struct {
    const lg_partition *partition;
    const lg_batch *batch;
    size_t row_count, rows_per_task;
    uint16_t *labels;
    label_range *ranges; /* one for each task */
    uint8_t class_table[256];
} label_args;

static void select_classes(const label_args *args, lg_matrix values, uint16_t *restrict labels) {
    const lg_byte_selection *bytes = &args->partition->params.bytes;
    size_t count = bytes->count;
    for (size_t row = 0; row < values.rows; row++, labels += count) {
        const uint8_t *row_values = (const uint8_t *)lg_matrix_get_address(values, row, 0);
        for (size_t i = 0; i < count; i++)
            labels[i] = args->class_table[row_values[bytes->index[i]]];
    }
}

static void compute_target_labels(const label_args *args, lg_span rows, uint16_t *labels) {
    const lg_partition *partition = args->partition;
    lg_batch batch = lg_batch_slice_rows(args->batch, rows);
    lg_matrix texts = lg_batch_get_field(&batch, partition->field);
    if (!needs_key(partition)) {
        select_classes(args, texts, labels);
        return;
    }
    const lg_cipher *cipher = lg_resolve_cipher(partition->params.cipher);
    lg_value_calculator calculator;
    lg_value_calculator_init(&calculator, cipher, partition->params.target,
                             partition->params.round);
    uint8_t values[ROWS_PER_CHUNK * LG_MAX_ROUND_SUBKEYS];
    for (size_t index = 0; index * ROWS_PER_CHUNK < rows.count; index++) {
        lg_span chunk = lg_get_chunk_span(rows.count, ROWS_PER_CHUNK, index);
        lg_compute_intermediates(
            &calculator, lg_matrix_slice_rows(texts, chunk),
            batch.key.rows > 1 ? lg_matrix_slice_rows(batch.key, chunk) : batch.key, values);
        select_classes(args, lg_matrix_of(values, LG_U8, chunk.count, cipher->subkey_count),
                       labels + chunk.first * partition->variable_count);
    }
}

/* As lg_matrix_convert_to_indices, after subtracting the minimum label. */
static bool convert_labels(const lg_partition *partition, lg_matrix input, uint16_t *labels,
                           size_t *row, size_t *column) {
    double min_label = lg_get_min_label(&partition->params);
    if (min_label == 0)
        return lg_matrix_convert_to_indices(input, partition->label_limit, labels,
                                            partition->variable_count, row, column);
    for (*row = 0; *row < input.rows; ++*row)
        for (*column = 0; *column < input.columns; ++*column) {
            double index = lg_matrix_get_value(input, *row, *column) - min_label;
            if (!(index >= 0 && index < (double)partition->label_limit && index == floor(index)))
                return false;
            labels[*row * partition->variable_count + *column] = (uint16_t)index;
        }
    return true;
}

static void copy_user_labels(const label_args *args, lg_span rows, uint16_t *labels,
                             label_range *range) {
    const lg_partition *partition = args->partition;
    const lg_byte_selection *bytes = &partition->params.bytes;
    lg_matrix input = lg_matrix_slice_rows(args->batch->labels, rows);
    for (size_t i = 0; i < lg_max(1, bytes->count) && !range->is_invalid; i++) {
        lg_span columns =
            bytes->count ? (lg_span){bytes->index[i], 1} : (lg_span){0, input.columns};
        range->is_invalid = !convert_labels(partition, lg_matrix_slice_columns(input, columns),
                                            labels + i, &range->row, &range->column);
        range->column += range->is_invalid ? columns.first : 0;
    }
    range->row += rows.first;
    size_t count = range->is_invalid ? 0 : rows.count * partition->variable_count;
    int min_label = (int)lg_get_min_label(&partition->params);
    for (size_t i = 0; i < count && partition->params.model != LG_IDENTITY; i++)
        labels[i] = args->class_table[(uint8_t)(labels[i] + min_label)];
    uint16_t max_label = 0;
    for (size_t i = 0; i < count && !partition->class_count; i++)
        max_label = labels[i] > max_label ? labels[i] : max_label;
    range->max_label = max_label;
}

static void compute_row_labels(void *task_args, size_t index, size_t worker) {
    (void)worker;
    const label_args *args = task_args;
    const lg_partition *partition = args->partition;
    lg_span rows = lg_get_chunk_span(args->row_count, args->rows_per_task, index);
    uint16_t *labels = args->labels + rows.first * partition->variable_count;
    lg_matrix values = lg_batch_get_field(args->batch, partition->field);
    if (partition->kind == LG_BY_LABELS)
        copy_user_labels(args, rows, labels, &args->ranges[index]);
    else if (partition->kind == LG_BY_TARGET)
        compute_target_labels(args, rows, labels);
    else
        for (size_t i = 0; i < rows.count; i++)
            labels[i] =
                memcmp(lg_matrix_get_address(values, values.rows > 1 ? rows.first + i : 0, 0),
                       get_fixed_value(partition)->bytes, values.columns) != 0;
}

static lg_status report_invalid_label(const lg_partition *partition, size_t row, double label,
                                      lg_error *error) {
    double min_label = lg_get_min_label(&partition->params);
    const char *remedy = label < min_label && partition->label_limit > 2
                             ? "--min-label sets the lowest label"
                             : partition->limit_remedy;
    return lg_fail(error, LG_BAD_INPUT,
                   "labels: row %zu holds %g, where a whole number from %g to %g is expected%s%s",
                   row, label, min_label, min_label + (double)partition->label_limit - 1,
                   remedy ? "; " : "", remedy ? remedy : "");
}

lg_status lg_partition_compute_labels(const lg_partition *partition, lg_context *context,
                                      const lg_batch *batch, size_t first_row, lg_buffer *buffer,
                                      lg_labels *labels, lg_error *error) {
    *labels = (lg_labels){0};
    if (partition->kind == LG_BY_METHOD)
        return LG_OK;
    size_t row_count = lg_max(batch->traces.rows, lg_batch_get_field(batch, partition->field).rows);
    size_t variable_count = partition->variable_count;
    LG_TRY(lg_buffer_reserve(buffer, row_count * variable_count * sizeof(uint16_t), error));
    label_args args = {partition, batch, row_count, LABELS_PER_TASK / variable_count,
                       buffer->bytes};
    size_t task_count = lg_ceil_div(row_count, args.rows_per_task);
    LG_OWNED label_range *ranges = NULL;
    LG_TRY(LG_NEW(ranges, task_count, error));
    args.ranges = ranges;
    if (partition->kind == LG_BY_TARGET || partition->params.model != LG_IDENTITY)
        lg_model_fill_class_table(partition->params.model, args.class_table);
    lg_run_tasks_uninterruptible(context, task_count, compute_row_labels, &args, task_count > 2);
    *labels = (lg_labels){args.labels, variable_count, lg_max(2, partition->class_count)};
    for (const label_range *range = ranges; range < ranges + task_count; range++) {
        if (range->is_invalid)
            return report_invalid_label(
                partition, first_row + range->row,
                lg_matrix_get_value(batch->labels, range->row, range->column), error);
        labels->classes = lg_max(labels->classes, range->max_label + 1U);
    }
    return LG_OK;
}

lg_status lg_labels_split(lg_labels *labels, size_t row_count, size_t bit_count, lg_buffer *buffer,
                          lg_error *error) {
    size_t part_count = 8 / bit_count, count = row_count * labels->variables;
    LG_TRY(lg_buffer_reserve(buffer, count * part_count * sizeof(uint16_t), error));
    uint16_t *parts = buffer->bytes;
    for (size_t part = 0; part < part_count; part++)
        for (size_t i = 0; i < count; i++)
            parts[i * part_count + part] =
                labels->values[i] >> (part * bit_count) & ((1U << bit_count) - 1);
    *labels = (lg_labels){parts, labels->variables * part_count, 1U << bit_count};
    return LG_OK;
}
