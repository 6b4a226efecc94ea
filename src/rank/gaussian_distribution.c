/* M(s) = exp(s mean + s^2 variance / 2), which sums equation 13 of Zhang, Ding and Fei. */
#include <math.h>

#include "rank/score_distribution.h"

static void compute_log_mgf(const lg_score_distribution *distribution, size_t subkey,
                            size_t replicates, double tilt, double shrink, double *out) {
    (void)shrink;
    const lg_score_reader *reader = distribution->moments->reader;
    for (size_t replicate = 0; replicate < replicates; replicate++) {
        size_t offset = lg_get_score_offset(reader, replicate, subkey);
        for (size_t i = 0; i < reader->candidate_count; i++)
            out[replicate * reader->width + i] =
                tilt * (distribution->moments->mean[offset + i] +
                        tilt * distribution->moments->variance[offset + i] / 2);
    }
}

static void add_terms(const lg_score_distribution *distribution, const lg_integral_nodes *nodes,
                      double complex *sums) {
    enum { CHUNK_SIZE = 8 * LG_RANK_TILE };
    const lg_score_reader *reader = distribution->moments->reader;
    const lg_rank_kernels *kernels = lg_rank_kernels_select(reader->context);
    for (size_t row = 0; row < nodes->points * nodes->replicates; row++) {
        size_t point = row / nodes->replicates,
               offset = lg_get_score_offset(reader, row % nodes->replicates, nodes->subkey);
        double step = (double)nodes->traces[point] * nodes->step;
        for (size_t first = 0; first < reader->width; first += CHUNK_SIZE) {
            const double *mean = distribution->moments->mean + offset + first,
                         *variance = distribution->moments->variance + offset + first;
            size_t count = lg_min(CHUNK_SIZE, reader->width - first);
            double phases[CHUNK_SIZE], decays[CHUNK_SIZE];
            for (size_t i = 0; i < count; i++) {
                phases[i] = step * (mean[i] + nodes->tilt * variance[i]);
                decays[i] = step * nodes->step / 2 * variance[i];
            }
            kernels->add_waves(nodes->weights + row * reader->width + first, phases, decays, count,
                               (double)nodes->first, (double *)(sums + row * LG_BATCH_NODES));
        }
    }
}

static void destroy_distribution(lg_score_distribution *distribution) {
    lg_release(distribution->log_ties);
    lg_release(distribution);
}

/* A difference that never varies is a point mass, and needs the integral's smoothing. */
static void find_constant_differences(lg_score_distribution *distribution, size_t subkey) {
    const lg_score_moments *moments = distribution->moments;
    size_t offset = lg_get_score_offset(moments->reader, 0, subkey);
    distribution->resolution[subkey] = INFINITY;
    for (size_t i = offset + 1; i < offset + moments->reader->candidate_count; i++) {
        double highest = moments->variance[i] > 0 ? INFINITY : moments->mean[i];
        distribution->highest[subkey] = fmax(distribution->highest[subkey], highest);
        if (moments->variance[i] == 0 && moments->mean[i] != 0) {
            distribution->is_few_valued_subkey[subkey] = true;
            distribution->resolution[subkey] =
                fmin(distribution->resolution[subkey], fabs(moments->mean[i]));
        }
    }
}

lg_status lg_create_gaussian_distribution(const lg_score_moments *moments,
                                          lg_score_distribution **distribution, lg_error *error) {
    const lg_score_reader *reader = moments->reader;
    size_t all = lg_get_score_offset(reader, lg_count_replicates(reader), 0);
    LG_TRY(LG_NEW(*distribution, 1, error));
    **distribution =
        (lg_score_distribution){moments, true, .compute_log_mgf = compute_log_mgf,
                                .add_terms = add_terms, .destroy = destroy_distribution};
    LG_TRY(LG_NEW((*distribution)->log_ties, all, error));
    for (size_t i = 0; i < all; i++)
        (*distribution)->log_ties[i] =
            moments->mean[i] == 0 && moments->variance[i] == 0 ? 0 : -INFINITY;
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
        find_constant_differences(*distribution, subkey);
    return LG_OK;
}
