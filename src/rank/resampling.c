#include "rank/resampling.h"

#include <math.h>
#include <string.h>

#include "kernels/random.h"
#include "math/linear.h"

enum { DRAWS_PER_TASK = 256 };

/* The drawn traces, sorted by the block that holds them and then by draw. */
typedef struct {
    const lg_score_reader *reader;
    const lg_draw *draws;
    size_t count;
    uint32_t *starts; /* [block][draw], and one more */
    uint16_t *rows;
    double *sums;
} draw_schedule;

/* The counting pass (no `rows`) counts two entries ahead, so that the filling pass leaves each
 * start at its own index. */
static void schedule_draws(void *shared, size_t index, size_t worker) {
    (void)worker;
    const draw_schedule *schedule = shared;
    const lg_score_reader *reader = schedule->reader;
    lg_span draws = lg_get_chunk_span(schedule->count, DRAWS_PER_TASK, index);
    unsigned shift = (unsigned)__builtin_ctzll(reader->block_rows);
    for (size_t number = draws.first; number < draws.first + draws.count; number++) {
        lg_draw draw = schedule->draws[number];
        for (size_t i = 0; i < draw.count; i++) {
            size_t trace = draw.traces[i];
            uint32_t *start = schedule->starts + (trace >> shift) * schedule->count + number;
            if (schedule->rows)
                schedule->rows[start[1]++] = (uint16_t)(trace & (reader->block_rows - 1));
            else
                start[2]++;
        }
    }
}

typedef struct {
    const draw_schedule *schedule;
    lg_differences block;
} tile_args;

/* One tile of a block stays in the level-2 cache for all the draws. */
static void add_tile(void *shared, size_t tile, size_t worker) {
    (void)worker;
    const draw_schedule *schedule = ((const tile_args *)shared)->schedule;
    lg_differences block = ((const tile_args *)shared)->block;
    const lg_score_reader *reader = schedule->reader;
    const lg_rank_kernels *kernels = lg_rank_kernels_select(reader->context);
    size_t number = block.rows.first / reader->block_rows, left = tile * LG_RANK_TILE;
    const uint32_t *starts = schedule->starts + number * schedule->count;
    double *sums = schedule->sums + lg_get_score_offset(reader, 0, block.subkey) + left;
    kernels->add_rows(block.values + left, block.stride, schedule->rows, starts, schedule->count,
                      number == 0, sums, lg_get_score_offset(reader, 1, 0));
}

static void add_drawn_rows(void *user, lg_differences block) {
    const draw_schedule *schedule = user;
    lg_run_tile_tasks(schedule->reader, add_tile, &(tile_args){schedule, block});
}

lg_status lg_sum_draws(lg_score_reader *reader, const lg_draw *draws, size_t count, double *sums,
                       lg_error *error) {
    size_t cells = lg_ceil_div(reader->trace_count, reader->block_rows) * count, total = 0;
    for (size_t i = 0; i < count; i++)
        total += draws[i].count;
    LG_TRY(lg_score_reader_check_memory(reader, "draws", 4.0 * (double)cells + 2.0 * (double)total,
                                        error));
    if (total > UINT32_MAX)
        return lg_fail(error, LG_BAD_USAGE,
                       "the attacks draw over 2^32 traces at once; pass fewer --attacks");
    LG_OWNED uint32_t *starts = NULL;
    LG_OWNED uint16_t *rows = NULL;
    LG_TRY(LG_NEW(starts, cells + 2, error));
    draw_schedule schedule = {reader, draws, count, starts, .sums = sums};
    LG_TRY(lg_run_tasks(reader->context, lg_ceil_div(count, DRAWS_PER_TASK), schedule_draws,
                        &schedule, error));
    for (size_t i = 2; i < cells + 2; i++)
        starts[i] += starts[i - 1];
    LG_TRY(LG_NEW(rows, total, error));
    schedule.rows = rows;
    LG_TRY(lg_run_tasks(reader->context, lg_ceil_div(count, DRAWS_PER_TASK), schedule_draws,
                        &schedule, error));
    return count ? lg_score_reader_run_pass(reader, "running attacks", add_drawn_rows, &schedule,
                                            error)
                 : LG_OK;
}

typedef struct {
    const lg_score_reader *reader;
    lg_span sets;
    size_t size;
    double *sums;
} set_sums;

static void add_to_sets(void *user, lg_differences block) {
    const set_sums *args = user;
    for (size_t row = 0; row < block.rows.count; row++) {
        size_t set = (block.rows.first + row) / args->size - args->sets.first;
        if (set >= args->sets.count)
            continue;
        double *sums = args->sums + lg_get_score_offset(args->reader, set, block.subkey);
        for (size_t i = 0; i < args->reader->width; i++)
            sums[i] += block.values[row * block.stride + i];
    }
}

lg_status lg_sum_disjoint_sets(lg_score_reader *reader, lg_span sets, size_t size, double *sums,
                               lg_error *error) {
    memset(sums, 0, lg_get_score_offset(reader, sets.count, 0) * sizeof *sums);
    return lg_score_reader_run_pass(reader, "running attacks", add_to_sets,
                                    &(set_sums){reader, sets, size, sums}, error);
}

lg_status lg_fit_normal_distribution(const lg_score_moments *moments, double **factors,
                                     lg_error *error) {
    const lg_score_reader *reader = moments->reader;
    size_t size = reader->subkey_count * reader->width;
    LG_TRY(LG_NEW(*factors, moments->group_count * size, error));
    for (size_t i = 0; i < size; i++) {
        double squares = 0;
        for (size_t group = 0; group < moments->group_count; group++) {
            size_t group_size = lg_get_group_size(moments, group);
            double centred =
                moments->group_sums[group * size + i] - (double)group_size * moments->mean[i];
            (*factors)[group * size + i] = centred;
            squares += centred * centred;
        }
        double scale = squares > 0 ? sqrt(moments->variance[i] / squares) : 0;
        for (size_t group = 0; group < moments->group_count; group++)
            (*factors)[group * size + i] *= scale;
    }
    return LG_OK;
}

void lg_add_normal_sum(const lg_score_moments *moments, const double *factors, lg_random *random,
                       double trace_count, double *sums) {
    const lg_score_reader *reader = moments->reader;
    float normals[LG_MAX_TRACE_GROUPS];
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++, sums += reader->width) {
        lg_random_kernels_select(reader->context)
            ->draw_normals(random, normals, LG_MAX_TRACE_GROUPS);
        lg_add_scaled_vector(sums, moments->mean + subkey * reader->width, trace_count,
                             reader->width);
        for (size_t group = 0; group < moments->group_count; group++)
            lg_add_scaled_vector(sums, factors + lg_get_score_offset(reader, group, subkey),
                                 sqrt(trace_count) * normals[group], reader->width);
    }
}
