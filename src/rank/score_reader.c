#include "rank/score_reader.h"

#include <math.h>
#include <stdatomic.h>

#include "kernels/scores.h"
#include "util/pages.h"

enum {
    BLOCK_VALUES = 1 << 22,
    MAX_BLOCK_ROWS = 2048,
    STRIDE_PADDING = 8,
    PREFETCH_ROWS = 4,
    ROWS_PER_TASK = 128,
    MAX_CACHED_VALUES = 1 << 20
};

typedef struct {
    lg_score_reader *reader;
    lg_difference_visitor visit;
    void *user;
    lg_score_observer observer;
    lg_score_block block;
    lg_span rows;
    size_t stride;
    bool is_caching;
    double *values, *row_buffers; /* a block and a row for each worker */
    atomic_size_t floored;
    atomic_bool has_bad_subkey;
    atomic_size_t bad_trace[LG_MAX_SUBKEYS]; /* counted from 1 */
} score_pass;

lg_score_reader lg_score_reader_create(lg_context *context, lg_score_source *source,
                                       size_t trace_count, uint64_t seed) {
    size_t width = lg_round_up(source->candidate_count, LG_RANK_TILE);
    size_t block_rows = MAX_BLOCK_ROWS;
    while (block_rows > 1 && (block_rows / 2 >= trace_count ||
                              block_rows * width * source->subkey_count > BLOCK_VALUES))
        block_rows /= 2;
    return (lg_score_reader){
        .context = context,
        .source = source,
        .seed = seed,
        .trace_count = trace_count,
        .subkey_count = source->subkey_count,
        .candidate_count = source->candidate_count,
        .width = width,
        .fold_count = lg_min(trace_count, LG_MAX_FOLDS),
        .block_rows = block_rows,
    };
}

static bool has_moderate_scores(const double *row, size_t count) {
    /* On the bits, so that it compiles to vector code: the top one is set from 2^257 up. */
    uint64_t carried = 0;
    for (size_t i = 0; i < count; i++) {
        union {
            double value;
            uint64_t bits;
        } score = {row[i]};
        carried |= (score.bits & INT64_MAX) + (UINT64_C(0x300) << 52);
    }
    return carried >> 63 == 0;
}

/* Returns false on meeting NaN or +infinity. */
static bool apply_floor(double *row, size_t count, size_t *floored) {
    const double huge = 0x1p257;
    double best = -INFINITY, worst = INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (!(row[i] < huge))
            return false;
        best = fmax(best, row[i]);
        worst = row[i] > -huge ? fmin(worst, row[i]) : worst;
    }
    double floor = best > -huge ? fmin(best + log(LG_PROBABILITY_FLOOR), worst) : 0;
    for (size_t i = 0; i < count; i++)
        if (row[i] <= -huge) {
            row[i] = floor;
            ++*floored;
        }
    return true;
}

/* Candidates are lined up by XOR with the true one, or by distance if XOR would leave the range. */
static void subtract_correct_score(const double *row, size_t count, size_t correct_subkey,
                                   double *out) {
    double correct = row[correct_subkey];
    if ((count & (count - 1)) == 0)
        for (size_t i = 0; i < count; i++)
            out[i] = row[i ^ correct_subkey] - correct;
    else
        for (size_t i = 0; i < count; i++)
            out[i] =
                row[i + correct_subkey < count ? i + correct_subkey : i + correct_subkey - count] -
                correct;
}

/* Returns false on meeting a bad score. */
static bool compute_differences(score_pass *args, size_t subkey, lg_span rows, double *scores,
                                double *values) {
    size_t count = args->reader->candidate_count, floored = 0;
    lg_matrix columns =
        lg_matrix_slice_columns(args->block.scores, (lg_span){subkey * count, count});
    bool has_fast_path = columns.type == LG_F32 && lg_matrix_has_contiguous_rows(columns) &&
                         !columns.swapped && count >= LG_MIN_XOR_CANDIDATES &&
                         (count & (count - 1)) == 0;
    const lg_score_kernels *kernels = lg_score_kernels_select(args->reader->context);
    const lg_matrix correct_subkeys = args->block.correct_subkeys;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        double *out = values + row * args->stride;
        double correct =
            lg_matrix_get_value(correct_subkeys, correct_subkeys.rows > 1 ? row : 0, subkey);
        if (!(correct >= 0 && correct < (double)count)) {
            args->has_bad_subkey = true;
            return false;
        }
        /* The rows of one subkey lie too far apart for the hardware prefetcher. */
        for (size_t i = 0;
             has_fast_path && row + PREFETCH_ROWS < columns.rows && i < lg_min(count, 256); i += 16)
            __builtin_prefetch(lg_matrix_get_address(columns, row + PREFETCH_ROWS, i));
        if (has_fast_path && kernels->subtract_correct_score(lg_matrix_get_address(columns, row, 0),
                                                             count, (size_t)correct, out))
            continue;
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(columns, (lg_span){row, 1}), scores,
                                     count);
        if (!has_moderate_scores(scores, count) && !apply_floor(scores, count, &floored)) {
            args->bad_trace[subkey] = args->rows.first + row + 1;
            return false;
        }
        subtract_correct_score(scores, count, (size_t)correct, out);
    }
    args->floored += floored;
    return true;
}

static void visit_differences(const score_pass *args, lg_differences block) {
    if (args->visit)
        args->visit(args->user, block);
    if (args->observer.visit)
        args->observer.visit(args->observer.user, block);
}

static void visit_subkey(void *shared, size_t subkey, size_t worker) {
    score_pass *args = shared;
    double *values = args->values +
                     (args->is_caching ? subkey : worker) * args->reader->block_rows * args->stride;
    if (compute_differences(args, subkey, (lg_span){0, args->rows.count},
                            args->row_buffers + worker * args->stride, values))
        visit_differences(args, (lg_differences){subkey, args->rows, values, args->stride});
}

static void compute_row_chunk(void *shared, size_t index, size_t worker) {
    score_pass *args = shared;
    compute_differences(args, 0, lg_get_chunk_span(args->rows.count, ROWS_PER_TASK, index),
                        args->row_buffers + worker * args->stride, args->values);
}

/* A single subkey would occupy one thread, so its rows and then its tiles are shared out. */
static lg_status visit_block(score_pass *args, lg_error *error) {
    lg_context *context = args->reader->context;
    if (args->reader->subkey_count > 1)
        return lg_run_tasks(context, args->reader->subkey_count, visit_subkey, args, error);
    LG_TRY(lg_run_tasks(context, lg_ceil_div(args->rows.count, ROWS_PER_TASK), compute_row_chunk,
                        args, error));
    if (!args->bad_trace[0])
        visit_differences(args, (lg_differences){0, args->rows, args->values, args->stride});
    return LG_OK;
}

void lg_run_tile_tasks(const lg_score_reader *reader, lg_task task, void *shared) {
    lg_run_tasks_uninterruptible(reader->context, reader->width / LG_RANK_TILE, task, shared,
                                 reader->subkey_count == 1);
}

static void visit_cached_subkey(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    const score_pass *args = shared;
    const lg_score_reader *reader = args->reader;
    visit_differences(args, (lg_differences){subkey,
                                             {0, reader->trace_count},
                                             reader->cached_differences +
                                                 subkey * reader->block_rows * args->stride,
                                             args->stride});
}

void lg_score_reader_clear(lg_score_reader *reader) {
    lg_release(LG_TAKE(reader->cached_differences));
}

lg_status lg_score_reader_run_pass(lg_score_reader *reader, const char *stage,
                                   lg_difference_visitor visit, void *user, lg_error *error) {
    score_pass args = {reader, visit, user, reader->observer,
                       .stride = reader->width + STRIDE_PADDING};
    reader->observer = (lg_score_observer){0};
    if (reader->cached_differences)
        return lg_run_tasks(reader->context, reader->subkey_count, visit_cached_subkey, &args,
                            error);
    size_t threads = lg_context_get_thread_count(reader->context),
           size = reader->block_rows * args.stride;
    args.is_caching = reader->trace_count <= reader->block_rows &&
                      reader->subkey_count * size <= MAX_CACHED_VALUES;
    size_t blocks = args.is_caching ? reader->subkey_count : lg_min(threads, reader->subkey_count);
    LG_OWNED double *scratch = NULL;
    LG_TRY(LG_NEW(scratch, blocks * size + threads * args.stride, error));
    lg_prefault_for_write(scratch, blocks * size * sizeof *scratch);
    args.values = scratch;
    args.row_buffers = scratch + blocks * size;
    for (size_t block = 0; block * reader->block_rows < reader->trace_count; block++) {
        args.rows = lg_get_chunk_span(reader->trace_count, reader->block_rows, block);
        LG_TRY(reader->source->read_block(reader->source, args.rows, &args.block, error));
        LG_TRY(lg_context_report_progress(reader->context, stage, "traces", (double)args.rows.first,
                                          (double)reader->trace_count, error));
        LG_TRY(visit_block(&args, error));
        if (args.has_bad_subkey)
            return lg_fail(error, LG_BAD_INPUT, "%s: a correct subkey is outside 0 to %zu",
                           reader->source->name, reader->candidate_count - 1);
        for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
            if (args.bad_trace[subkey])
                return lg_fail(error, LG_BAD_INPUT,
                               "%s: trace %zu has a score of NaN or +infinity for byte %zu; give "
                               "log-likelihoods, with -inf for an impossible candidate",
                               reader->source->name, args.bad_trace[subkey] - 1,
                               reader->source->subkey_indices[subkey]);
    }
    reader->floored_count = args.floored;
    reader->cached_differences = args.is_caching ? LG_TAKE(scratch) : NULL;
    return LG_OK;
}

lg_status lg_score_reader_flush_observer(lg_score_reader *reader, lg_error *error) {
    return reader->observer.visit
               ? lg_score_reader_run_pass(reader, "sampling scores", NULL, NULL, error)
               : LG_OK;
}

lg_status lg_score_reader_check_memory(const lg_score_reader *reader, const char *table_name,
                                       double bytes, lg_error *error) {
    if (bytes <= (double)lg_context_get_memory_limit(reader->context))
        return LG_OK;
    return lg_fail(error, LG_NO_MEMORY,
                   "%s: the %s of %zu subkeys of %zu candidates do not fit the memory limit; pass "
                   "--memory %.0fMB, or fewer bytes with --byte",
                   reader->source->name, table_name, reader->subkey_count, reader->candidate_count,
                   ceil(bytes / 1e6));
}
