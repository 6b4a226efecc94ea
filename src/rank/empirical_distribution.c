/* M(s) as the mean of exp(s D) over the traces. */
#include <math.h>
#include <string.h>

#include "rank/score_distribution.h"
#include "rank/score_histograms.h"
#include "util/pages.h"

enum { TILE = LG_RANK_TILE, REPLICATES = LG_MAX_FOLDS + 1 };

typedef struct {
    lg_score_distribution distribution;
    lg_score_histograms *histograms;
    double (*bin_totals)[LG_MAX_BINS];
    double *totals; /* replicates x subkeys x width: what the rounded counts add up to */
} empirical_distribution;

typedef struct {
    empirical_distribution *self;
    lg_differences block;
} binning_args;

/* Each fold's ties are counted in the memory of its replicate's logarithms, until `finish_tile`. */
static void bin_tile(void *shared, size_t tile, size_t worker) {
    (void)worker;
    empirical_distribution *self = ((binning_args *)shared)->self;
    lg_differences block = ((binning_args *)shared)->block;
    const lg_score_reader *reader = self->distribution.moments->reader;
    for (size_t i = 0, first = tile * TILE; i < block.rows.count; i++) {
        const double *row = block.values + i * block.stride + first;
        size_t replicate =
            reader->fold_count > 1 ? 1 + lg_get_fold_index(reader, block.rows.first + i) : 0;
        double *ties = self->distribution.log_ties +
                       lg_get_score_offset(reader, replicate, block.subkey) + first;
        for (size_t k = 0; k < TILE; k++)
            ties[k] += row[k] == 0 ? 1.0 : 0.0;
        lg_score_histograms_add_row(&self->histograms[block.subkey], first, block.rows.first + i,
                                    replicate, row);
    }
}

static void bin_block(void *user, lg_differences block) {
    empirical_distribution *self = user;
    lg_run_tile_tasks(self->distribution.moments->reader, bin_tile, &(binning_args){self, block});
}

static void finish_tile(empirical_distribution *self, size_t subkey, size_t first,
                        const lg_wave_row *ones) {
    const lg_score_reader *reader = self->distribution.moments->reader;
    size_t replicates = lg_count_replicates(reader), step = lg_get_score_offset(reader, 1, 0);
    size_t offset = lg_get_score_offset(reader, 0, subkey) + first;
    double *ties = self->distribution.log_ties + offset;
    lg_node_tile sums[REPLICATES];
    lg_score_histograms_transform(&self->histograms[subkey], first, replicates, ones, NULL, sums);
    for (size_t replicate = 1; replicate < replicates; replicate++)
        for (size_t i = 0; i < TILE; i++)
            ties[i] += ties[replicate * step + i];
    for (size_t replicate = replicates; replicate-- > 0;) {
        double count = (double)(reader->trace_count -
                                (replicate ? lg_get_fold_size(reader, replicate - 1) : 0));
        memcpy(self->totals + offset + replicate * step, sums[replicate].real[0],
               sizeof sums->real[0]);
        for (size_t i = 0; i < TILE; i++) {
            double tied = replicate ? ties[i] - ties[replicate * step + i] : ties[i];
            ties[replicate * step + i] = tied > 0 ? log(tied / count) : -INFINITY;
        }
    }
}

static void finish_subkey(void *shared, size_t subkey, size_t worker) {
    empirical_distribution *self = shared;
    (void)worker;
    lg_wave_row ones[LG_MAX_BINS];
    for (size_t bin = 0; bin <= self->histograms[subkey].bins; bin++)
        ones[bin] = (lg_wave_row){{1}};
    lg_score_histograms_finalize(&self->histograms[subkey], self->bin_totals[subkey]);
    for (size_t first = 0; first < self->distribution.moments->reader->width; first += TILE)
        finish_tile(self, subkey, first, ones);
}

/* e^(tilt D) for each bin. Empty bins above the highest difference must not overflow. */
static void compute_bin_exponentials(const empirical_distribution *self, size_t subkey, double tilt,
                                     double shrink, double *shrunk, double *sizes) {
    const lg_score_histograms *histograms = &self->histograms[subkey];
    for (size_t bin = 0; bin <= histograms->bins; bin++) {
        shrunk[bin] = lg_shrink_outlier(&self->distribution, shrink, histograms->values[bin]);
        sizes[bin] = fmin(tilt * shrunk[bin], 650);
    }
    lg_rank_kernels_select(histograms->reader->context)->apply_exp(sizes, histograms->bins + 1);
}

static void compute_log_mgf(const lg_score_distribution *distribution, size_t subkey,
                            size_t replicates, double tilt, double shrink, double *out) {
    const empirical_distribution *self = (const empirical_distribution *)distribution;
    const lg_score_reader *reader = distribution->moments->reader;
    const lg_score_histograms *histograms = &self->histograms[subkey];
    double shrunk[LG_MAX_BINS], sizes[LG_MAX_BINS] = {0};
    double sums[REPLICATES][TILE];
    compute_bin_exponentials(self, subkey, tilt, shrink, shrunk, sizes);
    for (size_t first = 0; first < reader->width; first += TILE) {
        lg_score_histograms_sum_weights(histograms, first, replicates, sizes, sums);
        for (size_t replicate = 0; replicate < replicates; replicate++)
            for (size_t i = 0; i < TILE; i++)
                out[replicate * reader->width + first + i] =
                    sums[replicate][i] /
                    self->totals[lg_get_score_offset(reader, replicate, subkey) + first + i];
    }
    lg_rank_kernels_select(reader->context)->apply_log(out, replicates * reader->width);
}

typedef lg_wave_row wave_table[LG_BATCH_NODES / LG_RANK_NODES][LG_MAX_BINS];

static bool has_positive_weight(const double *weights) {
    for (size_t i = 0; i < TILE; i++)
        if (weights[i] > 0)
            return true;
    return false;
}

static void add_tile(const empirical_distribution *self, const lg_integral_nodes *nodes,
                     size_t first, wave_table waves, double complex *sums) {
    const lg_score_reader *reader = self->distribution.moments->reader;
    const lg_rank_kernels *kernels = lg_rank_kernels_select(reader->context);
    size_t rows = nodes->points * nodes->replicates;
    double scales[REPLICATES * TILE];
    lg_node_tile values[REPLICATES];
    for (size_t replicate = 0; replicate < nodes->replicates; replicate++)
        for (size_t i = 0; i < TILE; i++) {
            double logarithm = nodes->log_m[replicate * reader->width + first + i];
            scales[replicate * TILE + i] = logarithm > -600 ? -logarithm : -INFINITY;
        }
    kernels->apply_exp(scales, nodes->replicates * TILE);
    for (size_t replicate = 0; replicate < nodes->replicates; replicate++)
        for (size_t i = 0; i < TILE; i++)
            scales[replicate * TILE + i] /=
                self->totals[lg_get_score_offset(reader, replicate, nodes->subkey) + first + i];
    for (size_t node = 0; node < LG_BATCH_NODES; node += LG_RANK_NODES) {
        lg_score_histograms_transform(&self->histograms[nodes->subkey], first, nodes->replicates,
                                      waves[node / LG_RANK_NODES], scales, values);
        for (size_t row = 0; row < rows; row++)
            if (has_positive_weight(nodes->weights + row * reader->width + first))
                kernels->add_powers(&values[row % nodes->replicates],
                                    nodes->weights + row * reader->width + first,
                                    nodes->traces[row / nodes->replicates],
                                    (double *)(sums + row * LG_BATCH_NODES + node));
    }
}

static void add_terms(const lg_score_distribution *distribution, const lg_integral_nodes *nodes,
                      double complex *sums) {
    const empirical_distribution *self = (const empirical_distribution *)distribution;
    const lg_score_reader *reader = distribution->moments->reader;
    double shrunk[LG_MAX_BINS] = {0}, sizes[LG_MAX_BINS] = {0};
    wave_table waves;
    compute_bin_exponentials(self, nodes->subkey, nodes->tilt, nodes->shrink, shrunk, sizes);
    lg_rank_kernels_select(reader->context)
        ->compute_waves(shrunk, sizes, self->histograms[nodes->subkey].bins + 1, nodes->step,
                        (double)nodes->first, waves[0], LG_MAX_BINS);
    for (size_t first = 0; first < reader->width; first += TILE)
        add_tile(self, nodes, first, waves, sums);
}

/* Outliers lie above the first empty range of octaves that has most differences below it. */
static void find_outlier_gap(empirical_distribution *self) {
    double mass[LG_OCTAVES] = {0}, total = 0, below = 0;
    for (size_t subkey = 0; subkey < self->distribution.moments->reader->subkey_count; subkey++)
        for (size_t bin = 0; bin < self->histograms[subkey].bins; bin++) {
            double value = self->histograms[subkey].values[bin],
                   count = value != 0 ? self->bin_totals[subkey][bin] : 0;
            mass[lg_get_octave(value)] += count;
            total += count;
        }
    for (int octave = 0, last = 0; octave < LG_OCTAVES; below += mass[octave++]) {
        if (mass[octave] > 0 && below > total / 2 && octave > last + 3) {
            self->distribution.outliers.min_magnitude = ldexp(1, octave - 1023);
            self->distribution.outliers.max_inlier = ldexp(2, last - 1023);
            return;
        }
        last = mass[octave] > 0 ? octave : last;
    }
}

static void measure_inliers(empirical_distribution *self, const lg_score_histograms *histograms) {
    const lg_score_reader *reader = self->distribution.moments->reader;
    lg_wave_row powers[LG_MAX_BINS];
    for (size_t bin = 0; bin <= histograms->bins; bin++) {
        double value = fabs(histograms->values[bin]) < self->distribution.outliers.min_magnitude
                           ? histograms->values[bin]
                           : 0;
        powers[bin] = (lg_wave_row){{value, value * value}};
    }
    double inlier_mean = 0, inlier_mean_square = 0;
    for (size_t first = 0; first < reader->width; first += TILE) {
        lg_node_tile sums;
        lg_score_histograms_transform(histograms, first, 1, powers, NULL, &sums);
        for (size_t i = 0; i < TILE; i++) {
            inlier_mean = fmax(inlier_mean, fabs(sums.real[0][i]));
            inlier_mean_square = fmax(inlier_mean_square, sums.imaginary[0][i]);
        }
    }
    self->distribution.outliers.inlier_mean += inlier_mean / (double)reader->trace_count;
    self->distribution.outliers.inlier_mean_square +=
        inlier_mean_square / (double)reader->trace_count;
}

static void destroy_distribution(lg_score_distribution *distribution) {
    empirical_distribution *self = (empirical_distribution *)distribution;
    for (size_t subkey = 0;
         self->histograms && subkey < distribution->moments->reader->subkey_count; subkey++)
        lg_score_histograms_clear(&self->histograms[subkey]);
    lg_release(self->histograms);
    lg_release(self->bin_totals);
    lg_release(self->totals);
    lg_release(distribution->log_ties);
    lg_release(self);
}

lg_status lg_create_empirical_distribution(lg_score_reader *reader, const lg_score_moments *moments,
                                           lg_score_distribution **distribution, lg_error *error) {
    empirical_distribution *self = NULL;
    LG_TRY(LG_NEW(self, 1, error));
    *distribution = &self->distribution;
    **distribution =
        (lg_score_distribution){moments, .compute_log_mgf = compute_log_mgf, .add_terms = add_terms,
                                .destroy = destroy_distribution};
    LG_TRY(LG_NEW(self->histograms, reader->subkey_count, error));
    LG_TRY(LG_NEW(self->bin_totals, reader->subkey_count, error));
    size_t columns = lg_get_score_offset(reader, lg_count_replicates(reader), 0), bytes = 0;
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++) {
        const lg_score_range *range = &moments->range[subkey];
        bytes += lg_score_histograms_init(&self->histograms[subkey], reader, range);
        self->distribution.highest[subkey] = range->highest;
        self->distribution.is_few_valued_subkey[subkey] =
            range->distinct_count <= LG_MAX_DISTINCT_VALUES;
        self->distribution.resolution[subkey] =
            range->distinct_count > 1 ? lg_score_range_get_quantile(range, 0.1) : INFINITY;
    }
    LG_TRY(lg_score_reader_check_memory(reader, "histograms", (double)bytes, error));
    LG_TRY(LG_NEW(self->distribution.log_ties, columns, error));
    LG_TRY(LG_NEW_SCRATCH(self->totals, columns, error));
    lg_prefault_for_write(self->distribution.log_ties, columns * sizeof(double));
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
        LG_TRY(lg_score_histograms_allocate(&self->histograms[subkey], error));
    LG_TRY(lg_score_reader_run_pass(reader, "binning scores", bin_block, self, error));
    LG_TRY(lg_run_tasks(reader->context, reader->subkey_count, finish_subkey, self, error));
    find_outlier_gap(self);
    for (size_t subkey = 0;
         self->distribution.outliers.min_magnitude > 0 && subkey < reader->subkey_count; subkey++)
        measure_inliers(self, &self->histograms[subkey]);
    return LG_OK;
}
