#include "accumulate/pair_maps.h"

#include <math.h>

#include "kernels/tiles.h"

enum { STRIP = 512, QUEUE_BYTES = 16 << 20, MIN_QUEUE_ROWS = 256, MAX_QUEUE_ROWS = 2048 };

lg_status lg_pair_maps_create(size_t sample_count, lg_pair_maps **maps, lg_error *error) {
    LG_TRY(LG_NEW(*maps, 1, error));
    lg_pair_maps *self = *maps;
    self->sample_count = sample_count;
    self->is_integer = true;
    LG_TRY(LG_NEW(self->centres, 6 * sample_count, error));
    self->means = self->centres + 2 * sample_count;
    self->squares = self->means + 2 * sample_count;
    return LG_OK;
}

void lg_pair_maps_destroy(lg_pair_maps *maps) {
    if (!maps)
        return;
    lg_release(maps->centres);
    lg_release(maps->queues[0].buffer.bytes);
    lg_release(maps->queues[1].buffer.bytes);
    lg_release(maps->scratch.bytes);
    lg_release(maps);
}

typedef struct {
    const lg_pair_maps *maps;
    lg_matrix traces;
    const uint16_t *labels;
    size_t group;
    const lg_tile_kernels *kernels;
} mean_args;

/* A group's first trace is the origin of its sums. */
static void add_strip(void *shared, size_t index, size_t worker) {
    (void)worker;
    const mean_args *args = shared;
    const lg_pair_maps *maps = args->maps;
    lg_span columns = lg_get_chunk_span(maps->sample_count, STRIP, index);
    lg_matrix strip = lg_matrix_slice_columns(args->traces, columns);
    bool has_origin[2] = {maps->counts[0] > 0, maps->counts[1] > 0};
    double values[STRIP];
    for (size_t row = 0; row < strip.rows; row++) {
        size_t group = args->labels ? args->labels[row] : args->group;
        size_t offset = group * maps->sample_count + columns.first;
        double *origin = maps->centres + offset;
        args->kernels->load_row(strip, row, has_origin[group] ? values : origin);
        if (has_origin[group])
            args->kernels->add_deviations(values, origin, columns.count, maps->means + offset,
                                          maps->squares + offset);
        has_origin[group] = true;
    }
}

void lg_pair_maps_add_means(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                            lg_labels labels, size_t group) {
    lg_run_tasks_uninterruptible(
        context, lg_ceil_div(maps->sample_count, STRIP), add_strip,
        &(mean_args){maps, traces, labels.values, group, lg_tile_kernels_select(context)}, true);
    for (size_t row = 0; row < traces.rows; row++)
        maps->counts[labels.values ? labels.values[row] : group]++;
    maps->is_integer &= !traces.rows || lg_type_is_integer(traces.type);
}

void lg_pair_maps_finish_means(lg_pair_maps *maps) {
    for (size_t i = 0; i < 2 * maps->sample_count; i++) {
        double shift = maps->means[i] / (double)lg_max(1, maps->counts[i / maps->sample_count]);
        maps->squares[i] -= shift * maps->means[i];
        maps->means[i] = maps->centres[i] + shift;
        maps->centres[i] = maps->is_integer ? round(maps->means[i]) : maps->means[i];
    }
}

typedef struct {
    double *values;
    size_t x_stride, y_stride;
} map_triangle;

static map_triangle get_triangle(const lg_pair_maps *maps, double *map, size_t group) {
    return (map_triangle){map, group ? 1 : maps->sample_count, group ? maps->sample_count : 1};
}

static void add_to_triangle(void *user, size_t x, lg_span ys, const double *sums) {
    const map_triangle *triangle = user;
    double *out = triangle->values + x * triangle->x_stride + ys.first * triangle->y_stride;
    for (size_t i = 0; i < ys.count; i++)
        out[i * triangle->y_stride] += sums[i];
}

lg_status lg_pair_maps_add_group(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                                 size_t group, lg_error *error) {
    map_triangle products = get_triangle(maps, maps->products, group);
    map_triangle squares = get_triangle(maps, maps->squared_products, group);
    const lg_cross_term terms[] = {
        {maps->centres + group * maps->sample_count, 1, 1, add_to_triangle, &products},
        {maps->means + group * maps->sample_count, 2, 2, add_to_triangle, &squares}};
    for (size_t i = 0; i * MAX_QUEUE_ROWS < traces.rows; i++) {
        lg_span rows = lg_get_chunk_span(traces.rows, MAX_QUEUE_ROWS, i);
        LG_TRY(lg_context_poll(context, error));
        LG_TRY(lg_add_cross_products(context, lg_matrix_slice_rows(traces, rows), terms,
                                     LG_COUNT(terms), &maps->scratch, error));
    }
    return LG_OK;
}

static lg_status flush_queue(lg_pair_maps *maps, lg_context *context, size_t group,
                             lg_error *error) {
    LG_TRY(lg_pair_maps_add_group(maps, context, maps->queues[group].rows, group, error));
    maps->queues[group].rows.rows = 0;
    return LG_OK;
}

lg_status lg_pair_maps_flush(lg_pair_maps *maps, lg_context *context, lg_error *error) {
    LG_TRY(flush_queue(maps, context, 0, error));
    return flush_queue(maps, context, 1, error);
}

lg_status lg_pair_maps_add_batch(lg_pair_maps *maps, lg_context *context, lg_matrix traces,
                                 lg_labels labels, lg_error *error) {
    size_t capacity = QUEUE_BYTES / (traces.columns * lg_get_type_size(traces.type));
    capacity = lg_min(MAX_QUEUE_ROWS, lg_max(MIN_QUEUE_ROWS, capacity));
    for (size_t row = 0; row < traces.rows; row++) {
        size_t group = labels.values[row];
        lg_row_queue *queue = &maps->queues[group];
        if (queue->rows.rows >= capacity || queue->rows.type != traces.type)
            LG_TRY(flush_queue(maps, context, group, error));
        if (queue->rows.rows == 0)
            LG_TRY(lg_row_queue_reserve(queue, traces, capacity, error));
        lg_row_queues_append(queue, lg_matrix_slice_rows(traces, (lg_span){row, 1}),
                             (lg_labels){0});
    }
    return LG_OK;
}

void lg_pair_maps_read(const lg_pair_maps *maps, size_t group, size_t x, lg_span ys, double *sums,
                       double *squares) {
    const double *means = maps->means + group * maps->sample_count;
    const double *centres = maps->centres + group * maps->sample_count;
    map_triangle triangle = get_triangle(maps, NULL, group);
    double excess = (double)maps->counts[group] * (means[x] - centres[x]);
    for (size_t i = 0, y = ys.first; i < ys.count; i++, y++) {
        size_t index = x * triangle.x_stride + y * triangle.y_stride;
        sums[i] = maps->products[index] - excess * (means[y] - centres[y]);
        squares[i] = maps->squared_products[index];
    }
}
