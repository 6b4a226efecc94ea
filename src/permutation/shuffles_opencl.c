#include "permutation/shuffles_opencl.h"

#include <string.h>

#include "opencl/command_queue.h"
#include "permutation/table_weights.h"

_Static_assert((int)LG_OPENCL_TABLE_CLASSES == LG_TABLE_CLASSES &&
                   (int)LG_OPENCL_PEARSON == LG_PEARSON &&
                   (int)LG_OPENCL_SCORE_MEANS == LG_SCORE_MEANS,
               "the device program and the CPU kernels use the same constants");

enum { MARGINS, COLUMNS, RINGS, RING_INDEX, ROTATIONS, VALUES };
enum { INDEX_RINGS, PERMUTE_TABLES };
enum { TURNS = 2, HEADER_WORDS = 6, MAX_STEP_BYTES = 256 << 20 };
enum { BLOCK_TRACES = 32 }; /* of a ring's index, as in tables.cl */

/* Table cells in one launch, so that a cancellation, or a display's watchdog, need not wait. */
static const size_t CELLS_ON_A_GPU = (size_t)1 << 33, CELLS_ON_A_CPU = (size_t)1 << 26;

/* One device's part of one turn. */
typedef struct {
    lg_command_queue command_queue;
    lg_span columns, shuffles; /* in flight */
    lg_buffer table_buffers, rotations, values;
} device_state;

struct lg_permuter {
    const lg_opencl *opencl;
    device_state device_states[TURNS][LG_MAX_DEVICES];
    lg_buffer rings[TURNS];
};

typedef struct {
    lg_permuter *permuter;
    lg_context *context;
    const lg_shuffle_round *round;
    lg_table_value *values;
    size_t budget;      /* for each of a turn's large buffers */
    size_t block_count; /* of a ring */
    size_t turn;
    lg_span shuffles; /* of this turn, within the round */
} permutation_args;

lg_status lg_permuter_create(const lg_opencl *opencl, lg_permuter **permuter, lg_error *error) {
    LG_TRY(LG_NEW(*permuter, 1, error));
    (*permuter)->opencl = opencl;
    for (size_t i = 0; i < TURNS * opencl->count; i++)
        lg_queue_open(&(*permuter)->device_states[i % TURNS][i / TURNS].command_queue, opencl,
                      i / TURNS, (const char *[]){"index_rings", "permute_tables"});
    return LG_OK;
}

void lg_permuter_destroy(lg_permuter *permuter) {
    for (size_t turn = 0; permuter && turn < TURNS; turn++) {
        for (size_t device = 0; device < permuter->opencl->count; device++) {
            device_state *part = &permuter->device_states[turn][device];
            lg_queue_close(&part->command_queue);
            lg_release(part->table_buffers.bytes);
            lg_release(part->rotations.bytes);
            lg_release(part->values.bytes);
        }
        lg_release(permuter->rings[turn].bytes);
    }
    lg_release(permuter);
}

static size_t count_array_words(const lg_table_weights *table_weights) {
    return (lg_get_table_weights_size(table_weights) - sizeof *table_weights) / 4;
}

static size_t get_index_size(const permutation_args *args) {
    return args->block_count * args->round->margins->stride * sizeof(cl_uint2);
}

static lg_status send_columns(const permutation_args *args, device_state *part, lg_span columns,
                              lg_error *error) {
    const lg_shuffled_column *request = args->round->columns + columns.first;
    size_t size = columns.count;
    for (size_t i = 0; i < columns.count; i++)
        size += HEADER_WORDS + count_array_words(request[i].table_weights);
    LG_TRY(lg_buffer_reserve(&part->table_buffers, 4 * size, error));
    uint32_t *words = part->table_buffers.bytes;
    for (size_t i = 0, at = columns.count; i < columns.count; i++) {
        const lg_table_weights *table_weights = request[i].table_weights;
        const uint32_t header[HEADER_WORDS] = {
            table_weights->kind,       table_weights->bins,
            table_weights->points,     table_weights->taps,
            table_weights->tilt_count, lg_get_permutation_index(args->round, request[i].sample)};
        if (table_weights->taps > LG_MAX_KERNEL_WIDTH)
            return lg_fail(error, LG_BAD_USAGE,
                           "the smoothing kernel is too wide for OpenCL; use --device cpu");
        words[i] = (uint32_t)at;
        memcpy(words + at, header, sizeof header);
        memcpy(words + at + HEADER_WORDS, table_weights->ends,
               4 * count_array_words(table_weights));
        at += HEADER_WORDS + count_array_words(table_weights);
    }
    part->columns = columns;
    lg_queue_write_buffer(&part->command_queue, MARGINS, args->round->margins, sizeof(lg_margins));
    lg_queue_write_buffer(&part->command_queue, COLUMNS, words, 4 * size);
    return LG_OK;
}

static void draw_ring(void *shared, size_t index, size_t worker) {
    (void)worker;
    const permutation_args *args = shared;
    const lg_shuffle_round *round = args->round;
    size_t row = index / round->rings, shuffle = round->shuffles.first + args->shuffles.first + row;
    uint32_t number = (uint32_t)(index % round->rings);
    bool used = false;
    for (size_t device = 0; device < args->permuter->opencl->count; device++) {
        const device_state *part = &args->permuter->device_states[args->turn][device];
        uint32_t *rotations = (uint32_t *)part->rotations.bytes + row * part->columns.count;
        for (size_t i = 0; i < part->columns.count; i++) {
            uint32_t sample = round->columns[part->columns.first + i].sample;
            if (lg_get_permutation_index(round, sample) == number) {
                rotations[i] = lg_draw_rotation(round, shuffle, sample);
                used = true;
            }
        }
    }
    uint8_t *labels = (uint8_t *)args->permuter->rings[args->turn].bytes +
                      index * args->block_count * BLOCK_TRACES;
    memset(labels, 0, args->block_count * BLOCK_TRACES);
    /* The device counts the labels, so the shift leaves the host only the first row of counts. */
    uint32_t counts[LG_TABLE_CLASSES];
    if (used)
        lg_draw_shuffled_labels(round, args->context, shuffle, number,
                                &(lg_shuffled_labels){31, labels, counts});
}

static void launch_kernel(const permutation_args *args, device_state *part) {
    const lg_shuffle_round *round = args->round;
    lg_command_queue *command_queue = &part->command_queue;
    cl_uint columns = (cl_uint)part->columns.count,
            values = columns * (cl_uint)args->shuffles.count;
    cl_uint lanes = round->margins->stride >= LG_WORK_GROUP ? LG_WORK_GROUP : LG_CLASS_RUN;
    cl_uint block_count = (cl_uint)args->block_count,
            ring_count = round->rings * (cl_uint)args->shuffles.count;
    lg_queue_write_buffer(command_queue, RINGS, args->permuter->rings[args->turn].bytes,
                          BLOCK_TRACES * args->block_count * ring_count);
    lg_queue_reserve_buffer(command_queue, RING_INDEX, get_index_size(args) * ring_count);
    const lg_argument index_arguments[] = {
        LG_ARGUMENT(command_queue->buffers[RINGS]),
        LG_ARGUMENT(ring_count),
        LG_ARGUMENT(block_count),
        LG_ARGUMENT(round->margins->stride),
        LG_ARGUMENT(command_queue->buffers[RING_INDEX]),
    };
    lg_queue_run_kernel(command_queue, INDEX_RINGS, (size_t)ring_count * round->margins->stride,
                        LG_WORK_GROUP, index_arguments, LG_COUNT(index_arguments));
    lg_queue_write_buffer(command_queue, ROTATIONS, part->rotations.bytes, 4 * (size_t)values);
    lg_queue_reserve_buffer(command_queue, VALUES, values * sizeof(lg_table_value));
    const lg_argument arguments[] = {
        LG_ARGUMENT(command_queue->buffers[MARGINS]),
        LG_ARGUMENT(command_queue->buffers[COLUMNS]),
        LG_ARGUMENT(columns),
        LG_ARGUMENT(command_queue->buffers[RING_INDEX]),
        LG_ARGUMENT(block_count),
        LG_ARGUMENT(round->rings),
        LG_ARGUMENT(command_queue->buffers[ROTATIONS]),
        LG_ARGUMENT(values),
        LG_ARGUMENT(lanes),
        LG_ARGUMENT(command_queue->buffers[VALUES]),
    };
    lg_queue_run_kernel(command_queue, PERMUTE_TABLES, (size_t)values * lanes, LG_WORK_GROUP,
                        arguments, LG_COUNT(arguments));
    lg_queue_read_buffer(command_queue, VALUES, part->values.bytes,
                         values * sizeof(lg_table_value));
    part->shuffles = args->shuffles;
}

static lg_status read_values(const permutation_args *args, size_t turn, lg_error *error) {
    for (size_t device = 0; device < args->permuter->opencl->count; device++) {
        device_state *part = &args->permuter->device_states[turn][device];
        LG_TRY(lg_queue_finish(&part->command_queue, error));
        size_t width = part->columns.count;
        for (size_t row = 0; row < part->shuffles.count; row++)
            memcpy(args->values + (part->shuffles.first + row) * args->round->column_count +
                       part->columns.first,
                   (const lg_table_value *)part->values.bytes + row * width,
                   width * sizeof(lg_table_value));
        part->shuffles.count = 0;
    }
    return LG_OK;
}

static lg_status prepare_step(const permutation_args *args, lg_span block, size_t shuffles,
                              lg_error *error) {
    size_t devices = args->permuter->opencl->count;
    for (size_t device = 0; device < devices; device++) {
        device_state *part = &args->permuter->device_states[args->turn][device];
        size_t first = block.count * device / devices,
               count = block.count * (device + 1) / devices - first;
        part->columns.count = 0;
        LG_TRY(lg_buffer_reserve(&part->rotations, 4 * shuffles * count, error));
        LG_TRY(lg_buffer_reserve(&part->values, sizeof(lg_table_value) * shuffles * count, error));
        if (count)
            LG_TRY(send_columns(args, part, (lg_span){block.first + first, count}, error));
    }
    return lg_buffer_reserve(&args->permuter->rings[args->turn],
                             BLOCK_TRACES * args->block_count * args->round->rings * shuffles,
                             error);
}

static lg_status run_block(permutation_args *args, lg_span block, size_t cells, lg_error *error) {
    const lg_shuffle_round *round = args->round;
    const lg_opencl *opencl = args->permuter->opencl;
    size_t max_count = lg_min(args->budget / (get_index_size(args) * round->rings),
                              args->budget / sizeof(lg_table_value) / block.count);
    max_count =
        lg_min(max_count, (opencl->devices[0].is_cpu ? CELLS_ON_A_CPU : CELLS_ON_A_GPU) / cells);
    size_t size = lg_max(1, lg_min(max_count, lg_ceil_div(round->shuffles.count, TURNS)));
    for (size_t step = 0; step * size < round->shuffles.count; step++) {
        args->turn = step % TURNS;
        args->shuffles = lg_get_chunk_span(round->shuffles.count, size, step);
        LG_TRY(step < TURNS ? prepare_step(args, block, size, error)
                            : read_values(args, args->turn, error));
        LG_TRY(lg_run_tasks(args->context, args->shuffles.count * round->rings, draw_ring, args,
                            error));
        for (size_t device = 0; device < opencl->count; device++)
            if (args->permuter->device_states[args->turn][device].columns.count)
                launch_kernel(args, &args->permuter->device_states[args->turn][device]);
    }
    for (size_t turn = 0; turn < TURNS; turn++)
        LG_TRY(read_values(args, turn, error));
    return LG_OK;
}

lg_status lg_permuter_run(lg_permuter *permuter, lg_context *context, const lg_shuffle_round *round,
                          lg_table_value *values, lg_error *error) {
    permutation_args args = {permuter, context,        round,
                             values,   MAX_STEP_BYTES, round->margins->traces / BLOCK_TRACES + 1};
    for (size_t i = 0; i < permuter->opencl->count; i++) {
        const lg_opencl_device *device = &permuter->opencl->devices[i];
        args.budget =
            lg_min(args.budget, lg_min(device->largest_buffer, device->memory / (4 * TURNS)));
    }
    for (lg_span block = {0}; block.first < round->column_count; block.first += block.count) {
        size_t bytes = 0, cells = 0;
        for (block.count = 0; block.first + block.count < round->column_count; block.count++) {
            const lg_table_weights *table_weights =
                round->columns[block.first + block.count].table_weights;
            if (block.count && bytes + lg_get_table_weights_size(table_weights) > args.budget)
                break;
            bytes += lg_get_table_weights_size(table_weights);
            cells += (size_t)table_weights->bins * round->margins->stride;
        }
        LG_TRY(run_block(&args, block, lg_max(1, cells), error));
    }
    return LG_OK;
}
