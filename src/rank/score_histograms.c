#include "rank/score_histograms.h"

#include <math.h>
#include <string.h>

#include "math/linear.h"
#include "util/pages.h"

enum { TILE = LG_RANK_TILE, FRACTION_BITS = 52 - LG_STEP_BITS };

typedef union {
    double value;
    uint64_t bits;
} double_bits;

/* Grid points from the first above 0 to the one at or below `size`. */
static size_t count_grid_steps(const lg_score_histograms *histograms, double size) {
    return size < histograms->smallest
               ? 0
               : 1 + (((double_bits){size}.bits - (double_bits){histograms->smallest}.bits) >>
                      FRACTION_BITS);
}

static bool is_few_valued(const lg_score_histograms *histograms) {
    return histograms->range->distinct_count <= LG_MAX_DISTINCT_VALUES;
}

static void create_grid(lg_score_histograms *histograms) {
    const lg_score_range *range = histograms->range;
    if (is_few_valued(histograms)) {
        histograms->bins = range->distinct_count;
        memcpy(histograms->values, range->values, histograms->bins * sizeof(double));
        return;
    }
    double largest = fmax(range->highest, -range->lowest);
    histograms->smallest = ldexp(1, ilogb(fmax(lg_score_range_get_quantile(range, 0.02),
                                               fmax(ldexp(largest, -LG_MAX_OCTAVES), 1e-300))));
    histograms->zero =
        count_grid_steps(histograms, -range->lowest) + 2; /* one more for rounding to float */
    histograms->bins = histograms->zero + count_grid_steps(histograms, range->highest) + 3;
    for (size_t bin = 0; bin < histograms->bins; bin++) {
        uint64_t steps = bin < histograms->zero ? histograms->zero - bin : bin - histograms->zero;
        double_bits size = {.bits = (double_bits){histograms->smallest}.bits +
                                    ((steps - 1) << FRACTION_BITS)};
        histograms->values[bin] = steps == 0               ? 0
                                  : bin < histograms->zero ? -size.value
                                                           : size.value;
    }
}

static bool is_listed(const lg_score_histograms *histograms) {
    return histograms->reader->trace_count <= 2 * histograms->bins;
}

static size_t compute_byte_count(const lg_score_histograms *histograms) {
    const lg_score_reader *reader = histograms->reader;
    return is_listed(histograms)
               ? reader->width / TILE * reader->trace_count * sizeof *histograms->list
               : lg_count_replicates(reader) * reader->width * histograms->bins *
                     sizeof *histograms->counts;
}

size_t lg_score_histograms_init(lg_score_histograms *histograms, const lg_score_reader *reader,
                                const lg_score_range *range) {
    histograms->reader = reader;
    histograms->range = range;
    histograms->kernels = lg_score_kernels_select(reader->context);
    create_grid(histograms);
    return compute_byte_count(histograms);
}

lg_status lg_score_histograms_allocate(lg_score_histograms *histograms, lg_error *error) {
    void *memory = lg_alloc(compute_byte_count(histograms), 1, error);
    if (!memory)
        return LG_NO_MEMORY;
    lg_prefault_for_write(memory, compute_byte_count(histograms));
    histograms->list = is_listed(histograms) ? memory : NULL;
    histograms->counts = is_listed(histograms) ? NULL : memory;
    return LG_OK;
}

void lg_score_histograms_clear(lg_score_histograms *histograms) {
    lg_release(histograms->counts);
    lg_release(histograms->list);
}

static float *get_counts(const lg_score_histograms *histograms, size_t replicate, size_t first) {
    return histograms->counts + (replicate * histograms->reader->width + first) * histograms->bins;
}

static lg_listed_tile *get_list(const lg_score_histograms *histograms, size_t first) {
    return histograms->list + first / TILE * histograms->reader->trace_count;
}

void lg_score_histograms_add_row(const lg_score_histograms *histograms, size_t first, size_t trace,
                                 size_t replicate, const double *row) {
    const lg_score_kernels *kernels = histograms->kernels;
    double scale = 1 / histograms->smallest;
    if (histograms->list) {
        lg_listed_tile *entry = get_list(histograms, first) + trace;
        if (!is_few_valued(histograms))
            kernels->split_tile(row, scale, (int32_t)histograms->zero, entry);
        for (size_t i = 0; is_few_valued(histograms) && i < TILE; i++)
            entry->bin[i] = (uint16_t)lg_score_range_find_value(histograms->range, row[i]);
        return;
    }
    float *counts = get_counts(histograms, replicate, first);
    if (!is_few_valued(histograms))
        kernels->count_tile(row, scale, (int32_t)histograms->zero, counts);
    for (size_t i = 0; is_few_valued(histograms) && i < TILE; i++)
        counts[lg_score_range_find_value(histograms->range, row[i]) * TILE + i]++;
}

static void finish_counts(const lg_score_histograms *histograms, size_t first, double *totals) {
    float *restrict all = get_counts(histograms, 0, first);
    for (size_t replicate = 1; replicate < lg_count_replicates(histograms->reader); replicate++) {
        const float *restrict fold = get_counts(histograms, replicate, first);
        for (size_t i = 0; i < histograms->bins * TILE; i++)
            all[i] += fold[i];
    }
    for (size_t i = 0; i < TILE; i++)
        for (size_t bin = 0; bin < histograms->bins; bin++)
            totals[bin] += all[bin * TILE + i];
}

void lg_score_histograms_finalize(const lg_score_histograms *histograms,
                                  double totals[LG_MAX_BINS]) {
    const lg_score_reader *reader = histograms->reader;
    for (size_t first = 0; histograms->counts && first < reader->width; first += TILE)
        finish_counts(histograms, first, totals);
    for (size_t index = 0; histograms->list && index < reader->width / TILE * reader->trace_count;
         index++)
        for (size_t i = 0; i < TILE; i++) {
            const lg_listed_tile *entry = &histograms->list[index];
            totals[entry->bin[i]] += 1 - entry->upper_weight[i];
            totals[entry->bin[i] + 1] += entry->upper_weight[i];
        }
}

void lg_score_histograms_sum_weights(const lg_score_histograms *histograms, size_t first,
                                     size_t replicates, const double *weights,
                                     double out[][LG_RANK_TILE]) {
    const lg_score_reader *reader = histograms->reader;
    double folds[LG_MAX_FOLDS + 1][TILE] = {0};
    for (size_t replicate = replicates > 1, trace = 0; replicate < replicates; replicate++) {
        size_t end =
            trace + (replicate ? lg_get_fold_size(reader, replicate - 1) : reader->trace_count);
        if (!histograms->list)
            histograms->kernels->weigh_counts(get_counts(histograms, replicate, first),
                                              histograms->bins, weights, folds[replicate]);
        for (; histograms->list && trace < end; trace++) {
            const lg_listed_tile *entry = get_list(histograms, first) + trace;
            for (size_t i = 0; i < TILE; i++)
                folds[replicate][i] += (1 - entry->upper_weight[i]) * weights[entry->bin[i]] +
                                       entry->upper_weight[i] * weights[entry->bin[i] + 1];
        }
    }
    /* Subtracting a fold from the total would cancel when it holds the largest term. */
    memset(out, 0, replicates * sizeof *out);
    for (size_t replicate = 0; replicate < replicates; replicate++)
        for (size_t fold = replicates > 1; fold < replicates; fold++)
            if (fold != replicate || replicates == 1)
                lg_add_scaled_vector(out[replicate], folds[fold], 1, TILE);
}

void lg_score_histograms_transform(const lg_score_histograms *histograms, size_t first,
                                   size_t replicates, const lg_wave_row *waves,
                                   const double *scales, lg_node_tile *out) {
    const lg_score_reader *reader = histograms->reader;
    const lg_rank_kernels *kernels = lg_rank_kernels_select(reader->context);
    for (size_t replicate = replicates > 1, trace = 0; replicate < replicates; replicate++) {
        size_t traces = replicate ? lg_get_fold_size(reader, replicate - 1) : reader->trace_count;
        if (histograms->list)
            kernels->transform_list(get_list(histograms, first) + trace, traces, waves,
                                    out + replicate);
        else
            kernels->transform_counts(get_counts(histograms, replicate, first), histograms->bins,
                                      waves, out + replicate);
        trace += traces;
    }
    kernels->leave_out_folds(out, replicates, scales);
}
