#include "detect/class_histogram.h"

#include <stdlib.h>

#include "util/array.h"

/* Evenly spread runs of traces stand for a long capture. */
enum { MAX_CLASSES = 6, MAX_BINS = 80, RUN_COUNT = 16, RUN_ROWS = 2048 };
static const double TAIL_FRACTION = 0.005;

typedef struct {
    lg_context *context;
    lg_partition partition;
    lg_buffer labels;
    size_t count;
    double values[RUN_COUNT * RUN_ROWS], sorted[RUN_COUNT * RUN_ROWS];
    uint16_t classes[RUN_COUNT * RUN_ROWS];
} value_sample;

static lg_status collect_values(void *user, const lg_batch *batch, size_t first_row,
                                lg_error *error) {
    value_sample *sample = user;
    lg_labels labels;
    LG_TRY(lg_partition_compute_labels(&sample->partition, sample->context, batch, first_row,
                                       &sample->labels, &labels, error));
    for (size_t row = 0; row < batch->traces.rows; row++) {
        double value = lg_matrix_get_value(batch->traces, row, 0);
        sample->values[sample->count] = sample->sorted[sample->count] = value;
        sample->classes[sample->count] = labels.values[row];
        sample->count += isfinite(value) != 0;
    }
    return LG_OK;
}

/* The bins cover the central values, and have a whole width if those are whole numbers. */
static lg_status count_values(value_sample *sample, size_t class_count, lg_detect_result *result,
                              lg_error *error) {
    qsort(sample->sorted, sample->count, sizeof(double), lg_compare_doubles);
    size_t tail = (size_t)(TAIL_FRACTION * (double)sample->count);
    double low = sample->sorted[tail], high = sample->sorted[sample->count - 1 - tail];
    double width = high > low ? (high - low) / (MAX_BINS - 1) : 1;
    bool is_whole = true;
    for (size_t i = tail; i < sample->count - tail; i++)
        is_whole &= sample->sorted[i] == floor(sample->sorted[i]);
    width = is_whole ? ceil(width) : width;
    low -= is_whole ? 0.5 : width / 2;
    size_t bin_count = lg_min(MAX_BINS, (size_t)((high - low) / width) + 1);
    LG_TRY(lg_array_allocate(&result->histogram, (size_t[4]){class_count, bin_count}, error));
    LG_TRY(lg_array_allocate(&result->histogram_edges, (size_t[4]){bin_count + 1}, error));
    for (size_t bin = 0; bin <= bin_count; bin++)
        result->histogram_edges.values[bin] = low + (double)bin * width;
    double class_sizes[MAX_CLASSES] = {0};
    for (size_t i = 0; i < sample->count; i++)
        class_sizes[sample->classes[i]]++;
    for (size_t i = 0; i < sample->count; i++) {
        double bin = floor((sample->values[i] - low) / width);
        if (bin >= 0 && bin < (double)bin_count)
            result->histogram.values[sample->classes[i] * bin_count + (size_t)bin] +=
                1 / class_sizes[sample->classes[i]];
    }
    return LG_OK;
}

lg_status lg_compute_class_histogram(lg_context *context, lg_batch_source *source,
                                     const lg_detect_result *variable, lg_detect_result *result,
                                     lg_error *error) {
    size_t class_count = variable->class_sizes.shape[1], trace_count = source->shape.traces;
    if (source->shape.samples != 1 || source->shape.is_piped ||
        variable->class_sizes.shape[0] != 1 || class_count > MAX_CLASSES)
        return LG_OK;
    LG_OWNED value_sample *sample = NULL;
    LG_TRY(LG_NEW(sample, 1, error));
    sample->context = context;
    lg_partition_params params = lg_get_requested_partition(&variable->params.partition);
    lg_status status =
        lg_partition_create(&params, &source->shape, class_count, &sample->partition, error);
    size_t stride = lg_max(RUN_ROWS, lg_ceil_div(trace_count, RUN_COUNT));
    for (size_t first = 0; first < trace_count && status == LG_OK; first += stride) {
        lg_pass_request request = {"drawing timings",
                                   {first, RUN_ROWS},
                                   {0, 1},
                                   lg_partition_get_field_mask(&sample->partition)};
        status = lg_source_run_pass(source, request, collect_values, sample, error);
    }
    lg_release(sample->labels.bytes);
    return status == LG_OK && sample->count ? count_values(sample, class_count, result, error)
                                            : status;
}
