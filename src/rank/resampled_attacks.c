/* Resampled attacks. Each takes a random subset of the traces, without replacement, and so has the
 * distribution of an attack on fresh traces. Whole traces keep the dependence between subkeys. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/scores.h"
#include "rank/curve.h"
#include "rank/resampling.h"

enum { TRACE_FAMILY = 1, GROUP_FAMILY, NORMAL_FAMILY };
enum {
    MAX_DRAWN_TRACES = 20000,
    MIN_WHOLE_GROUPS = 4,
    POINTS_PER_TASK = 16,
    CACHED_BYTES = 2 << 20
};

/* The middle of bounds this far apart is within some tenths of a bit of the rank. */
static const double ATTACK_ACCURACY = 3;

/* An attack's progress through its permutation of the groups. */
typedef struct {
    uint32_t order[LG_MAX_TRACE_GROUPS];
    size_t group_count, trace_count;
} group_cursor;

typedef struct {
    const lg_score_moments *moments;
    lg_attack_request request;
    size_t drawn_points,
        drawn_traces; /* the points that draw single traces, and the last's count */
    double *normal_factors;
    lg_span batch, points;
    double *steps;     /* batch x drawn points x subkeys x width: what each point adds */
    double *totals;    /* batch x 2 x subkeys x width: whole groups, and those with a partial one */
    uint32_t *traces;  /* batch x drawn_traces */
    uint64_t *bitmaps; /* a bit per trace for each worker */
    group_cursor *cursors;
    lg_rank *ranks;
    atomic_bool has_failed;
} attack_batch;

lg_status lg_compute_rank_from_sums(const lg_score_reader *reader, const double *sums,
                                    double accuracy, lg_rank *rank) {
    static const uint16_t FIRST[LG_MAX_SUBKEYS] = {0};
    lg_score_table table = {sums, reader->subkey_count, reader->candidate_count, FIRST};
    return lg_compute_rank_within_cost(reader->context, table, reader->width, accuracy, 2e7, rank);
}

/* The first `count` entries of a random permutation. `bitmap` is zero before and after. */
static void draw_distinct_indices(lg_random random, size_t limit, size_t count, uint64_t *bitmap,
                                  uint32_t *indices) {
    for (size_t i = 0; i < count;) {
        size_t index = lg_random_draw_word(&random) * limit >> 32;
        indices[i] = (uint32_t)index;
        i += !(bitmap[index / 64] >> index % 64 & 1);
        bitmap[index / 64] |= UINT64_C(1) << index % 64;
    }
    for (size_t i = 0; i < count; i++)
        bitmap[indices[i] / 64] = 0;
}

static size_t count_bitmap_words(const lg_score_reader *reader) {
    return lg_round_up(reader->trace_count, 512) / 64;
}

static void draw_attack(void *shared, size_t index, size_t worker) {
    const attack_batch *args = shared;
    const lg_score_reader *reader = args->moments->reader;
    uint64_t *bitmap = args->bitmaps + worker * count_bitmap_words(reader);
    size_t attack = args->batch.first + index;
    size_t group_count =
        args->drawn_points < args->request.point_count ? args->moments->group_count : 0;
    group_cursor *cursor = &args->cursors[index];
    draw_distinct_indices(
        lg_random_create_stream(reader->seed, LG_FOR_GUESSING, TRACE_FAMILY, attack),
        reader->trace_count, args->drawn_traces, bitmap, args->traces + index * args->drawn_traces);
    draw_distinct_indices(
        lg_random_create_stream(reader->seed, LG_FOR_GUESSING, GROUP_FAMILY, attack), group_count,
        group_count, bitmap, cursor->order);
    cursor->group_count = cursor->trace_count = 0;
}

/* Whole groups, and a part of the next one that has the mean and variance of so many traces. */
static const double *sum_groups(const lg_score_moments *moments, group_cursor *cursor,
                                size_t trace_count, double *total) {
    const lg_score_reader *reader = moments->reader;
    size_t size = reader->subkey_count * reader->width;
    if (trace_count >= reader->trace_count)
        return moments->mean;
    if (cursor->group_count == 0)
        memset(total, 0, size * sizeof *total);
    for (;; cursor->group_count++) {
        size_t group = cursor->order[cursor->group_count];
        size_t group_size = lg_get_group_size(moments, group);
        const double *sums = moments->group_sums + group * size;
        double remaining = (double)(trace_count - cursor->trace_count);
        if (remaining < (double)group_size) {
            double weight = sqrt(remaining / (double)group_size);
            double mean_weight = remaining - weight * (double)group_size;
            for (size_t i = 0; i < size; i++)
                total[size + i] = total[i] + weight * sums[i] + mean_weight * moments->mean[i];
            return total + size;
        }
        lg_score_kernels_select(reader->context)->add_row(sums, size, total);
        cursor->trace_count += group_size;
    }
}

static size_t count_previous_traces(const attack_batch *args, size_t point) {
    return point ? args->request.trace_counts[point - 1] : 0;
}

static void advance_attack(void *shared, size_t index, size_t worker) {
    (void)worker;
    attack_batch *args = shared;
    const lg_score_reader *reader = args->moments->reader;
    size_t size = reader->subkey_count * reader->width, attack = args->batch.first + index;
    double *total = args->totals + 2 * index * size;
    for (size_t point = args->points.first; point < args->points.first + args->points.count;
         point++) {
        size_t trace_count = args->request.trace_counts[point];
        const double *sums = total;
        if (point == 0)
            memset(total, 0, size * sizeof *total);
        if (args->normal_factors) {
            lg_random random = lg_random_create_stream(reader->seed, LG_FOR_GUESSING, NORMAL_FAMILY,
                                                       attack << 32 | point);
            lg_add_normal_sum(args->moments, args->normal_factors, &random,
                              (double)(trace_count - count_previous_traces(args, point)), total);
        } else if (point < args->drawn_points) {
            lg_score_kernels_select(reader->context)
                ->add_row(args->steps + (index * args->drawn_points + point) * size, size, total);
        } else {
            sums = sum_groups(args->moments, &args->cursors[index], trace_count, total);
        }
        lg_rank *rank = &args->ranks[point * args->request.attack_count + attack];
        if (lg_compute_rank_from_sums(reader, sums, ATTACK_ACCURACY, rank) != LG_OK)
            args->has_failed = true;
    }
}

static lg_status run_batch(attack_batch *args, lg_score_reader *reader, lg_error *error) {
    size_t count = args->batch.count * args->drawn_points, point_count = args->request.point_count;
    LG_OWNED lg_draw *draws = NULL;
    LG_TRY(LG_NEW(draws, count, error));
    LG_TRY(lg_run_tasks(reader->context, args->batch.count, draw_attack, args, error));
    for (size_t i = 0; i < count; i++) {
        size_t point = i % args->drawn_points, first = count_previous_traces(args, point);
        draws[i] = (lg_draw){args->traces + i / args->drawn_points * args->drawn_traces + first,
                             args->request.trace_counts[point] - first};
    }
    LG_TRY(lg_sum_draws(reader, draws, count, args->steps, error));
    for (size_t i = 0; i * POINTS_PER_TASK < point_count; i++) {
        args->points = lg_get_chunk_span(point_count, POINTS_PER_TASK, i);
        LG_TRY(lg_context_report_progress(reader->context, "ranking attacks", "points",
                                          (double)args->points.first, (double)point_count, error));
        LG_TRY(lg_run_tasks(reader->context, args->batch.count, advance_attack, args, error));
    }
    return args->has_failed ? lg_fail(error, LG_NO_MEMORY, "out of memory for a key rank") : LG_OK;
}

/* Attacks on more traces than this draw groups of traces, which needs no pass. */
static size_t get_max_drawn_traces(const lg_curve *curve) {
    size_t trace_count = curve->reader->trace_count, group_count = curve->moments->group_count;
    if (group_count == trace_count)
        return 0;
    size_t limit = curve->uses_groups_only
                       ? 0
                       : lg_max(LG_MAX_TRACE_GROUPS, MIN_WHOLE_GROUPS * trace_count / group_count);
    return lg_min(lg_min(limit, MAX_DRAWN_TRACES), trace_count - 1);
}

lg_status lg_run_attacks(const lg_curve *curve, lg_attack_request request, lg_rank *ranks,
                         lg_error *error) {
    lg_score_reader *reader = curve->reader;
    attack_batch args = {curve->moments, request, .ranks = ranks};
    LG_OWNED double *normal_factors = NULL;
    if (request.is_normal)
        LG_TRY(lg_fit_normal_distribution(curve->moments, &normal_factors, error));
    while (!request.is_normal && args.drawn_points < request.point_count &&
           request.trace_counts[args.drawn_points] <= get_max_drawn_traces(curve))
        args.drawn_traces = request.trace_counts[args.drawn_points++];

    size_t size = reader->subkey_count * reader->width;
    size_t bytes = 8 * ((args.drawn_points + 2) * size + args.drawn_traces) + sizeof(group_cursor);
    size_t thread_count = lg_context_get_thread_count(reader->context);
    LG_TRY(lg_score_reader_check_memory(reader, "attacks", (double)bytes, error));
    /* If a batch needs no pass over the source, it can be small enough for the cache. */
    size_t capacity =
        reader->cached_differences || !args.drawn_points ? CACHED_BYTES * thread_count : SIZE_MAX;
    capacity = lg_min(lg_max(capacity, 4 * thread_count * bytes),
                      lg_context_get_memory_limit(reader->context) / 2);
    size_t batch = lg_min(request.attack_count, lg_max(1, capacity / bytes));
    LG_OWNED double *buffer = NULL;
    LG_OWNED uint32_t *traces = NULL;
    LG_OWNED uint64_t *bitmaps = NULL;
    LG_OWNED group_cursor *cursors = NULL;
    LG_TRY(LG_NEW_SCRATCH(buffer, batch * (args.drawn_points + 2) * size, error));
    LG_TRY(LG_NEW_SCRATCH(traces, batch * args.drawn_traces, error));
    LG_TRY(LG_NEW_SCRATCH(cursors, batch, error));
    LG_TRY(LG_NEW(bitmaps, thread_count * count_bitmap_words(reader), error));
    args.normal_factors = normal_factors;
    args.totals = buffer;
    args.steps = buffer + 2 * batch * size;
    args.traces = traces;
    args.bitmaps = bitmaps;
    args.cursors = cursors;
    for (size_t i = 0; i * batch < request.attack_count; i++) {
        args.batch = lg_get_chunk_span(request.attack_count, batch, i);
        LG_TRY(run_batch(&args, reader, error));
    }
    return LG_OK;
}
