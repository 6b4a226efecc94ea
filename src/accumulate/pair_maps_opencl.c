#include "accumulate/pair_maps_opencl.h"

#include <math.h>
#include <string.h>

#include "opencl/command_queue.h"

enum { SAMPLES, ROWS, SCALING, SUMS, ERRORS };
/* A launch sums at most this many rows without compensation. */
enum { SQUARE_SIDE = 64, MAX_BLOCK_ROWS = 4096 };

_Static_assert(LG_I8 == 0 && LG_U8 == 1 && LG_I16 == 2 && LG_U16 == 3,
               "see load_sample in pairs.cl");

struct lg_device_pair_maps {
    lg_pair_maps *maps;
    lg_command_queue queue;
    float *scaling; /* [group][sample]: centre, scale */
    bool has_sums[2];
    uint32_t rows[MAX_BLOCK_ROWS];
    lg_buffer packed;
};

static bool is_device_type(lg_type type) {
    return lg_type_is_short(type) || type == LG_F32;
}

lg_status lg_device_pair_maps_create(const lg_opencl *opencl, lg_pair_maps *maps, lg_type type,
                                     lg_device_pair_maps **device, lg_error *error) {
    size_t count = maps->sample_count, bytes = count * count * 2 * sizeof(float);
    if (!is_device_type(type) || bytes > opencl->devices[0].largest_buffer ||
        3 * bytes > opencl->devices[0].memory)
        return LG_OK;
    LG_TRY(LG_NEW(*device, 1, error));
    lg_device_pair_maps *self = *device;
    self->maps = maps;
    LG_TRY(LG_NEW(self->scaling, 4 * count, error));
    for (size_t i = 0; i < 2 * count; i++) {
        size_t group = i / count;
        double variance = maps->squares[i] / (double)maps->counts[group];
        /* The host corrects the products for this rounding of the centre. */
        maps->centres[i] = self->scaling[2 * i] = (float)maps->means[i];
        self->scaling[2 * i + 1] =
            isnormal(variance) ? ldexpf(1, (int)fmin(-logb(variance) / 2, 120)) : 1;
    }
    lg_queue_open(&self->queue, opencl, 0,
                  (const char *[LG_QUEUE_KERNEL_COUNT]){"add_pair_products"});
    lg_queue_write_buffer(&self->queue, SCALING, self->scaling, 4 * count * sizeof(float));
    lg_queue_reserve_buffer(&self->queue, SUMS, bytes);
    lg_queue_reserve_buffer(&self->queue, ERRORS, bytes);
    lg_queue_reserve_buffer(&self->queue, ROWS, sizeof self->rows);
    return lg_queue_finish(&self->queue, error);
}

void lg_device_pair_maps_destroy(lg_device_pair_maps *device) {
    if (!device)
        return;
    lg_queue_close(&device->queue);
    lg_release(device->scaling);
    lg_release(device->packed.bytes);
    lg_release(device);
}

static lg_status add_block(lg_device_pair_maps *device, lg_matrix traces, const uint16_t *groups,
                           lg_error *error) {
    lg_command_queue *queue = &device->queue;
    size_t row_bytes = traces.columns * lg_get_type_size(traces.type);
    if (traces.swapped || !lg_matrix_has_contiguous_rows(traces) ||
        traces.row_stride != (ptrdiff_t)row_bytes) {
        LG_TRY(lg_buffer_reserve(&device->packed, traces.rows * row_bytes, error));
        lg_matrix_copy(traces, device->packed.bytes, traces.columns);
        traces.data = device->packed.bytes;
    }
    cl_uint starts[3] = {0}, type = traces.type, sample_count = (cl_uint)traces.columns;
    for (size_t group = 0; group < 2; group++) {
        starts[group + 1] = starts[group];
        for (uint32_t row = 0; row < traces.rows; row++)
            if (groups[row] == group)
                device->rows[starts[group + 1]++] = row;
    }
    lg_queue_write_buffer(queue, SAMPLES, traces.data, traces.rows * row_bytes);
    lg_queue_write_buffer(queue, ROWS, device->rows, traces.rows * sizeof *device->rows);
    LG_TRY(lg_queue_finish(queue, error));
    size_t side = lg_ceil_div(traces.columns, SQUARE_SIDE);
    for (cl_uint group = 0; group < 2; group++) {
        cl_uint row_count = starts[group + 1] - starts[group], is_first = !device->has_sums[group];
        const lg_argument arguments[] = {LG_ARGUMENT(queue->buffers[SAMPLES]),
                                         LG_ARGUMENT(type),
                                         LG_ARGUMENT(sample_count),
                                         LG_ARGUMENT(queue->buffers[ROWS]),
                                         LG_ARGUMENT(starts[group]),
                                         LG_ARGUMENT(row_count),
                                         LG_ARGUMENT(group),
                                         LG_ARGUMENT(is_first),
                                         LG_ARGUMENT(queue->buffers[SCALING]),
                                         LG_ARGUMENT(queue->buffers[SUMS]),
                                         LG_ARGUMENT(queue->buffers[ERRORS])};
        if (row_count)
            lg_queue_run_kernel(queue, 0, side * side * SQUARE_SIDE, SQUARE_SIDE, arguments,
                                LG_COUNT(arguments));
        device->has_sums[group] |= row_count > 0;
    }
    lg_queue_flush(queue);
    return LG_OK;
}

lg_status lg_device_pair_maps_add_batch(lg_device_pair_maps *device, lg_matrix traces,
                                        lg_labels labels, lg_error *error) {
    if (!is_device_type(traces.type))
        return lg_fail(error, LG_BAD_INPUT,
                       "some traces are %s, which OpenCL does not take; use --device cpu",
                       lg_get_type_name(traces.type));
    for (size_t i = 0; i * MAX_BLOCK_ROWS < traces.rows; i++) {
        lg_span rows = lg_get_chunk_span(traces.rows, MAX_BLOCK_ROWS, i);
        LG_TRY(add_block(device, lg_matrix_slice_rows(traces, rows), labels.values + rows.first,
                         error));
    }
    return LG_OK;
}

/* Each double of `products` arrives holding the pair's two floats. */
static void expand_row(void *shared, size_t row, size_t worker) {
    (void)worker;
    const lg_device_pair_maps *device = shared;
    size_t count = device->maps->sample_count;
    double *products = device->maps->products + row * count;
    for (size_t column = 0; column < count; column++) {
        const float *scaling = device->scaling + (column < row ? 2 * count : 0);
        double factor = 1 / ((double)scaling[2 * row + 1] * scaling[2 * column + 1]);
        float sums[2] = {0};
        if (column != row)
            memcpy(sums, &products[column], sizeof sums);
        products[column] = sums[0] * factor;
        device->maps->squared_products[row * count + column] = sums[1] * factor * factor;
    }
}

lg_status lg_device_pair_maps_finish(lg_device_pair_maps *device, lg_context *context,
                                     lg_error *error) {
    size_t count = device->maps->sample_count;
    lg_queue_read_buffer(&device->queue, SUMS, device->maps->products,
                         count * count * sizeof(double));
    LG_TRY(lg_queue_finish(&device->queue, error));
    return lg_run_tasks(context, count, expand_row, device, error);
}
