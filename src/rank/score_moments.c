#include "rank/score_moments.h"

#include <math.h>
#include <string.h>

#include "kernels/scores.h"
#include "math/linear.h"
#include "util/pages.h"

enum { SAMPLED_ROWS = 1024, CORRELATED_ROWS = 1 << 15, MIN_TRACE_GROUPS = 16 };

typedef struct {
    lg_score_moments *moments;
    double *origin, *lowest, *highest; /* subkeys x width */
    double *features;                  /* LG_ROW_FEATURES x subkeys x correlated_rows */
    size_t correlated_rows;
} moment_pass;

size_t lg_score_range_find_value(const lg_score_range *range, double value) {
    size_t first = 0, count = range->distinct_count;
    for (; count > 1; count -= count / 2)
        first += range->values[first + count / 2 - 1] < value ? count / 2 : 0;
    return first + (count && range->values[first] < value);
}

static void record_distinct_values(lg_score_range *range, const double *row, size_t count) {
    for (size_t i = 0; i < count && range->distinct_count <= LG_MAX_DISTINCT_VALUES; i++) {
        size_t offset = lg_score_range_find_value(range, row[i]);
        if ((offset < range->distinct_count && range->values[offset] == row[i]) ||
            ++range->distinct_count > LG_MAX_DISTINCT_VALUES)
            continue;
        memmove(range->values + offset + 1, range->values + offset,
                (range->distinct_count - 1 - offset) * sizeof(double));
        range->values[offset] = row[i];
    }
}

double lg_score_range_get_quantile(const lg_score_range *range, double fraction) {
    uint64_t total = 0, below = 0;
    for (size_t i = 0; i < LG_OCTAVES; i++)
        total += range->octaves[i];
    for (int i = 0; i < LG_OCTAVES; i++)
        if ((double)(below += range->octaves[i]) > fraction * (double)total)
            return ldexp(1, i - 1023);
    return fmax(range->highest, -range->lowest);
}

/* Fold f is summed in the memory of replicate f, until `finish_candidate`. */
static void accumulate_block(void *user, lg_differences block) {
    moment_pass *args = user;
    const lg_score_moments *moments = args->moments;
    const lg_score_reader *reader = moments->reader;
    const lg_score_kernels *kernels = lg_score_kernels_select(reader->context);
    lg_score_range *range = &moments->range[block.subkey];
    size_t subkey_offset = block.subkey * reader->width,
           sampling_step = lg_ceil_div(reader->trace_count, SAMPLED_ROWS);
    if (block.rows.first == 0)
        memcpy(args->origin + subkey_offset, block.values, reader->width * sizeof(double));
    for (size_t i = 0, trace = block.rows.first; i < block.rows.count; i++, trace++) {
        const double *row = block.values + i * block.stride;
        size_t offset = lg_get_score_offset(reader, lg_get_fold_index(reader, trace), block.subkey);
        double total = kernels->add_moments(
            row, reader->width,
            (lg_moment_rows){args->origin + subkey_offset, moments->mean + offset,
                             moments->variance + offset, args->lowest + subkey_offset,
                             args->highest + subkey_offset});
        record_distinct_values(range, row, reader->candidate_count);
        if (moments->group_count)
            kernels->add_row(
                row, reader->width,
                moments->group_sums +
                    lg_get_score_offset(reader, trace * moments->group_count / reader->trace_count,
                                        block.subkey));
        if (trace < args->correlated_rows) {
            double *features = args->features + block.subkey * args->correlated_rows + trace;
            features[0] = total;
            features[reader->subkey_count * args->correlated_rows] =
                sqrt(lg_compute_dot_product(row, row, LG_RANK_TILE));
        }
        for (size_t k = 0; trace % sampling_step == 0 && k < reader->candidate_count; k++)
            range->octaves[lg_get_octave(row[k])] += row[k] != 0;
    }
}

static void finish_candidate(const moment_pass *args, size_t index) {
    const lg_score_reader *reader = args->moments->reader;
    size_t step = reader->subkey_count * reader->width;
    double *mean = args->moments->mean + index, *variance = args->moments->variance + index;
    double sums[LG_MAX_FOLDS], squares[LG_MAX_FOLDS];
    for (size_t fold = 0; fold < reader->fold_count; fold++) {
        sums[fold] = mean[fold * step];
        squares[fold] = variance[fold * step];
    }
    for (size_t replicate = 0; replicate < lg_count_replicates(reader); replicate++) {
        double sum = 0, square = 0;
        for (size_t fold = 0; fold < reader->fold_count; fold++)
            if (fold + 1 != replicate) {
                sum += sums[fold];
                square += squares[fold];
            }
        double count = (double)(reader->trace_count - (replicate && reader->fold_count
                                                           ? lg_get_fold_size(reader, replicate - 1)
                                                           : 0));
        mean[replicate * step] = args->origin[index] + sum / count;
        variance[replicate * step] = fmax(0, (square - sum * sum / count) / count);
    }
    lg_score_range *range = &args->moments->range[index / reader->width];
    range->lowest = fmin(range->lowest, args->lowest[index]);
    range->highest = fmax(range->highest, args->highest[index]);
}

lg_status lg_score_moments_measure(lg_score_reader *reader, bool needs_groups,
                                   lg_score_moments **moments, lg_error *error) {
    size_t row = reader->subkey_count * reader->width, all = lg_count_replicates(reader) * row;
    LG_TRY(
        lg_score_reader_check_memory(reader, "moments", 8.0 * (double)(2 * all + 3 * row), error));
    LG_SCOPED(lg_score_moments) created = NULL;
    LG_OWNED double *buffer = NULL;
    size_t correlated_rows = lg_min(reader->trace_count, CORRELATED_ROWS);
    LG_TRY(LG_NEW(created, 1, error));
    LG_TRY(LG_NEW(created->mean, all, error));
    LG_TRY(LG_NEW(created->variance, all, error));
    LG_TRY(LG_NEW(created->range, reader->subkey_count, error));
    LG_TRY(
        LG_NEW(buffer, 3 * row + LG_ROW_FEATURES * reader->subkey_count * correlated_rows, error));
    if (needs_groups) {
        size_t max_groups =
            lg_context_get_memory_limit(reader->context) / 4 / (row * sizeof(double));
        created->group_count = lg_min(lg_min(reader->trace_count, LG_MAX_TRACE_GROUPS),
                                      lg_max(MIN_TRACE_GROUPS, max_groups));
        LG_TRY(LG_NEW(created->group_sums, created->group_count * row, error));
        lg_prefault_for_write(created->group_sums, created->group_count * row * sizeof(double));
    }
    created->reader = reader;
    moment_pass args = {created,          buffer,           buffer + row,
                        buffer + 2 * row, buffer + 3 * row, correlated_rows};
    LG_TRY(lg_score_reader_run_pass(reader, "measuring scores", accumulate_block, &args, error));
    for (size_t index = 0; index < row; index++)
        finish_candidate(&args, index);
    created->clusters = lg_cluster_subkeys(args.features, reader->subkey_count, correlated_rows);
    *moments = LG_TAKE(created);
    return LG_OK;
}

void lg_score_moments_destroy(lg_score_moments *moments) {
    if (!moments)
        return;
    lg_release(moments->mean);
    lg_release(moments->variance);
    lg_release(moments->range);
    lg_release(moments->group_sums);
    lg_release(moments);
}
