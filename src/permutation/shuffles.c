#include "permutation/shuffles.h"

#include "accumulate/histograms.h"
#include "permutation/shuffles_opencl.h"

enum { MAX_RUNNING_BYTES = 8 << 20, COLUMNS_PER_TASK = 1 << 13, MIN_THREADED_COST = 1 << 16 };

enum { VALUES_PER_ROUND = 1 << 21 };
static const double CPU_SECONDS_PER_CELL = 1e-9;

struct lg_shuffler {
    lg_buffer scratch;
    const char *device;
    lg_permuter *permuter; /* created when OpenCL first takes a round */
};

typedef struct {
    const lg_shuffle_round *round;
    const lg_table_kernels *kernels;
    const lg_context *context;
    lg_table_value *values;
    size_t groups;
    unsigned shift;
    char *scratch;
    size_t table_bytes, running_bytes, worker_bytes;
} shuffle_args;

lg_status lg_shuffler_create(const char *device, lg_shuffler **shuffler, lg_error *error) {
    LG_TRY(LG_NEW(*shuffler, 1, error));
    (*shuffler)->device = device;
    return LG_OK;
}

size_t lg_shuffler_get_round_capacity(const lg_shuffler *shuffler) {
    /* Each round sends its columns to the device again, so a device gets longer rounds. */
    return shuffler->permuter ? 8 * VALUES_PER_ROUND : VALUES_PER_ROUND;
}

void lg_shuffler_destroy(lg_shuffler *shuffler) {
    if (!shuffler)
        return;
    lg_permuter_destroy(shuffler->permuter);
    lg_release(shuffler->scratch.bytes);
    lg_release(shuffler);
}

/* Columns with like margins would share a Monte Carlo error, so each starts at a
 * place of its own in the ring. */
uint32_t lg_draw_rotation(const lg_shuffle_round *round, uint64_t shuffle, uint32_t sample) {
    lg_random random = lg_random_create_stream(round->seed, LG_FOR_ROTATIONS, round->variable,
                                               shuffle << 32 | sample);
    return (uint32_t)((uint64_t)lg_random_draw_word(&random) * round->margins->traces >> 32);
}

void lg_draw_shuffled_labels(const lg_shuffle_round *round, const lg_context *context,
                             uint64_t shuffle, uint32_t number, lg_shuffled_labels *ring) {
    lg_random random = lg_random_create_stream(round->seed, LG_FOR_SHUFFLES, round->variable,
                                               shuffle << 32 | number);
    lg_table_kernels_select(context)->shuffle_labels(
        round->margins, lg_random_kernels_select(context), &random, ring);
}

static void run_shuffle(void *shared, size_t index, size_t worker) {
    const shuffle_args *args = shared;
    const lg_shuffle_round *round = args->round;
    char *scratch = args->scratch + worker * args->worker_bytes;
    uint32_t *table = (uint32_t *)scratch;
    lg_shuffled_labels ring = {args->shift,
                               (uint8_t *)scratch + args->table_bytes + args->running_bytes,
                               (uint32_t *)(scratch + args->table_bytes)};
    size_t row = index / args->groups / round->rings, shuffle = round->shuffles.first + row;
    uint32_t number = (uint32_t)(index / args->groups % round->rings);
    bool shuffled = false;
    for (size_t i = index % args->groups; i < round->column_count; i += args->groups) {
        const lg_shuffled_column *column = &round->columns[i];
        if (lg_get_permutation_index(round, column->sample) != number)
            continue;
        if (!shuffled)
            lg_draw_shuffled_labels(round, args->context, shuffle, number, &ring);
        shuffled = true;
        args->kernels->build_table(round->margins, &ring, column->table_weights,
                                   lg_draw_rotation(round, shuffle, column->sample), table);
        args->values[row * round->column_count + i] =
            args->kernels->evaluate_table(round->margins, column->table_weights, table);
    }
}

/* Closer running counts make a table cheaper and a shuffle dearer. */
static unsigned get_count_interval_shift(const lg_shuffle_round *round) {
    const lg_margins *margins = round->margins;
    size_t cuts =
        lg_ceil_div(round->column_count, round->rings) * round->columns[0].table_weights->bins;
    unsigned shift = margins->stride > LG_CLASS_RUN ? 5 : 2;
    while (
        (size_t)(margins->traces >> shift) * margins->stride * 4 > MAX_RUNNING_BYTES / 8 &&
        (shift < 6 || (size_t)(margins->traces >> shift) * margins->stride * 4 > MAX_RUNNING_BYTES))
        shift++;
    while (shift < 6 && margins->traces >> shift > 4 * cuts)
        shift++;
    return shift;
}

/* The CPU time that a device would save: the tables, less its indexing of each shuffle. */
static double estimate_saved_seconds(const lg_shuffle_round *round) {
    const lg_margins *margins = round->margins;
    double cells =
        (double)round->column_count * round->columns[0].table_weights->bins * margins->stride;
    double indexing = 16.0 * round->rings * margins->traces;
    return CPU_SECONDS_PER_CELL * (double)round->shuffles.count * (cells - indexing);
}

lg_status lg_shuffler_run(lg_shuffler *shuffler, lg_context *context, const lg_shuffle_round *round,
                          lg_table_value *values, lg_error *error) {
    const lg_opencl *opencl = NULL;
    LG_TRY(lg_opencl_get_runtime(shuffler->device, context, estimate_saved_seconds(round), &opencl,
                                 error));
    if (opencl && !shuffler->permuter)
        LG_TRY(lg_permuter_create(opencl, &shuffler->permuter, error));
    if (opencl)
        return lg_permuter_run(shuffler->permuter, context, round, values, error);
    const lg_margins *margins = round->margins;
    size_t threads = lg_context_get_thread_count(context),
           row_bytes = margins->stride * sizeof(uint32_t);
    shuffle_args args = {round, lg_table_kernels_select(context), context, values};
    args.groups =
        lg_max(lg_ceil_div(round->column_count / round->rings + 1, COLUMNS_PER_TASK),
               lg_min(threads / round->shuffles.count / round->rings, round->column_count / 64));
    args.shift = get_count_interval_shift(round);
    args.table_bytes = LG_MAX_LEVELS * row_bytes;
    args.running_bytes = ((margins->traces >> args.shift) + 1) * row_bytes;
    args.worker_bytes = args.table_bytes + args.running_bytes + lg_round_up(margins->traces, 64);
    LG_TRY(lg_buffer_reserve(&shuffler->scratch, threads * args.worker_bytes, error));
    args.scratch = shuffler->scratch.bytes;
    size_t tasks = round->shuffles.count * round->rings * args.groups;
    size_t cost =
        round->shuffles.count * (margins->traces + round->column_count * 32 * margins->stride);
    return lg_run_tasks_threaded_if(cost >= MIN_THREADED_COST, context, tasks, run_shuffle, &args,
                                    error);
}
