#include "rank/joint_sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = LG_DEPENDENCE_ROWS };

/* exp(tilt D) / M(tilt) is at most the number of traces. This limit keeps 32 factors finite. */
static const double MAX_EXPONENT = 12;

typedef struct {
    double signal; /* mean over deviation; the first member, for lg_compare_doubles */
    size_t candidate;
} ranked_candidate;

/* The candidates that are hardest to reject decide a low guessing entropy, so the strata grow
 * geometrically from them. */
static void choose_strata(lg_joint_sample *sample, size_t subkey, ranked_candidate *ranked) {
    const lg_score_moments *moments = sample->moments;
    size_t wrong_count = moments->reader->candidate_count - 1;
    size_t offset = lg_get_score_offset(moments->reader, 0, subkey);
    for (size_t i = 0; i < wrong_count; i++)
        ranked[i] = (ranked_candidate){-moments->mean[offset + i + 1] /
                                           sqrt(moments->variance[offset + i + 1] + 1e-300),
                                       i + 1};
    qsort(ranked, wrong_count, sizeof *ranked, lg_compare_doubles);
    for (size_t stratum = 0, first = 0; stratum < sample->stratum_count; stratum++) {
        double exponent = (double)(stratum + 1) / (double)sample->stratum_count;
        size_t end = lg_max(first + 1, (size_t)round(pow((double)wrong_count, exponent)));
        sample->candidates[subkey][stratum] = ranked[(first + end) / 2].candidate;
        for (; first < end; first++)
            sample->strata[offset + ranked[first].candidate] = (uint8_t)stratum;
    }
}

static void copy_block(void *user, lg_differences block) {
    const lg_joint_sample *sample = user;
    const lg_score_reader *reader = sample->moments->reader;
    for (size_t i = 0; i < block.rows.count; i++) {
        size_t trace = block.rows.first + i, fold = lg_get_fold_index(reader, trace);
        size_t position = trace - lg_ceil_div(fold * reader->trace_count, reader->fold_count);
        if (position % sample->row_step)
            continue;
        size_t row = position / sample->row_step;
        float *out = lg_joint_sample_get_block(sample, fold, row / ROWS, block.subkey) + row % ROWS;
        for (size_t stratum = 0; stratum < sample->stratum_count; stratum++) {
            double value =
                block.values[i * block.stride + sample->candidates[block.subkey][stratum]];
            out[stratum * ROWS] = (float)(value < -1e38 ? -1e38 : value > 1e38 ? 1e38 : value);
        }
    }
}

lg_status lg_joint_sample_create(lg_score_reader *reader, const lg_score_moments *moments,
                                 size_t max_rows, lg_joint_sample **sample, lg_error *error) {
    LG_TRY(LG_NEW(*sample, 1, error));
    lg_joint_sample *self = *sample;
    self->moments = moments;
    self->stratum_count = lg_min(LG_MAX_STRATA, reader->candidate_count - 1);
    self->row_step = lg_ceil_div(reader->trace_count, max_rows);
    for (size_t fold = 0; fold < reader->fold_count; fold++) {
        self->row_counts[fold] = lg_ceil_div(lg_get_fold_size(reader, fold), self->row_step);
        self->blocks_per_fold =
            lg_max(self->blocks_per_fold, lg_ceil_div(self->row_counts[fold], ROWS));
    }
    size_t count = reader->fold_count * self->blocks_per_fold * reader->subkey_count *
                   self->stratum_count * ROWS;
    LG_OWNED ranked_candidate *ranked = NULL;
    LG_TRY(lg_score_reader_check_memory(reader, "joint scores", 4.0 * (double)count, error));
    LG_TRY(LG_NEW(self->differences, count, error));
    LG_TRY(LG_NEW(self->strata, reader->subkey_count * reader->width, error));
    LG_TRY(LG_NEW(ranked, reader->candidate_count, error));
    for (size_t subkey = 0; subkey < reader->subkey_count; subkey++)
        choose_strata(self, subkey, ranked);
    reader->observer = (lg_score_observer){copy_block, self};
    return LG_OK;
}

void lg_joint_sample_destroy(lg_joint_sample *sample) {
    if (!sample)
        return;
    lg_release(sample->differences);
    lg_release(sample->strata);
    lg_release(sample);
}

/* Over the traces of one fold, for one weighting. */
typedef struct {
    double factors[LG_MAX_DEPENDENT_SUBKEYS], polynomials[2 * LG_MAX_DEPENDENT_SUBKEYS];
} fold_sums;

typedef struct {
    const lg_joint_sample *sample;
    double tilt;
    const double *log_mgfs;
    size_t stride;
    const lg_joint_ratios *ratios;
    size_t count;
    fold_sums *sums;          /* folds x count */
    lg_trace_values *factors; /* workers x count x subkeys */
} ratio_args;

/* Each weighting's factor of one subkey: the weighted mean of exp(tilt D) / M(tilt). */
static void compute_factors(const ratio_args *args, size_t fold, size_t block, size_t subkey,
                            lg_trace_values *factors) {
    const lg_joint_sample *sample = args->sample;
    const lg_score_reader *reader = sample->moments->reader;
    const float *differences = lg_joint_sample_get_block(sample, fold, block, subkey);
    size_t row_count = lg_min(ROWS, sample->row_counts[fold] - block * ROWS);
    lg_trace_values terms[LG_MAX_STRATA];
    for (size_t stratum = 0; stratum < sample->stratum_count; stratum++) {
        double log_mgf =
            fmax(args->log_mgfs[subkey * args->stride + sample->candidates[subkey][stratum]], -700);
        for (size_t row = 0; row < ROWS; row++) {
            double exponent = args->tilt * differences[stratum * ROWS + row] - log_mgf;
            terms[stratum].values[row] = exponent < MAX_EXPONENT ? exponent : MAX_EXPONENT;
        }
    }
    lg_rank_kernels_select(reader->context)->apply_exp(terms->values, sample->stratum_count * ROWS);
    for (size_t i = 0; i < args->count; i++) {
        lg_trace_values *factor = &factors[i * reader->subkey_count];
        lg_score_kernels_select(reader->context)
            ->combine_rows(terms, args->ratios[i].weights[subkey], sample->stratum_count, factor);
        double total = 0;
        for (size_t row = 0; row < ROWS; row++)
            total += factor->values[row] *= row < row_count ? args->ratios[i].scales[subkey] : 0;
        args->sums[fold * args->count + i].factors[subkey] += total;
    }
}

static void sum_fold(void *shared, size_t fold, size_t worker) {
    const ratio_args *args = shared;
    const lg_score_reader *reader = args->sample->moments->reader;
    const lg_subkey_clusters *clusters = &args->sample->moments->clusters;
    lg_trace_values *factors = args->factors + worker * args->count * reader->subkey_count;
    for (size_t block = 0; block * ROWS < args->sample->row_counts[fold]; block++)
        for (size_t cluster = 0, offset = 0; cluster < clusters->count; cluster++) {
            uint32_t members = clusters->members[cluster];
            size_t size = (size_t)__builtin_popcount(members);
            for (size_t i = 0; size > 1 && i < size; i++, members &= members - 1)
                compute_factors(args, fold, block, (size_t)__builtin_ctz(members), factors + i);
            for (size_t i = 0; size > 1 && i < args->count; i++)
                lg_score_kernels_select(reader->context)
                    ->add_symmetric_polynomials(factors + i * reader->subkey_count, size,
                                                args->sums[fold * args->count + i].polynomials +
                                                    offset);
            offset += size + 1;
        }
}

/* The mean of the polynomials over the polynomials of the means. */
static void compute_log_ratios(const ratio_args *args, size_t weighting, size_t replicate,
                               double *log_ratios) {
    const lg_score_moments *moments = args->sample->moments;
    fold_sums total = {0};
    double row_count = 0;
    for (size_t fold = 0; fold < moments->reader->fold_count; fold++) {
        if (fold + 1 == replicate)
            continue;
        const fold_sums *sums = &args->sums[fold * args->count + weighting];
        for (size_t i = 0; i < LG_MAX_DEPENDENT_SUBKEYS; i++)
            total.factors[i] += sums->factors[i];
        for (size_t i = 0; i < LG_COUNT(total.polynomials); i++)
            total.polynomials[i] += sums->polynomials[i];
        row_count += (double)args->sample->row_counts[fold];
    }
    for (size_t cluster = 0, offset = 0; cluster < moments->clusters.count; cluster++) {
        double independent[LG_MAX_DEPENDENT_SUBKEYS + 1] = {1};
        size_t size = 0;
        for (uint32_t rest = moments->clusters.members[cluster]; rest; rest &= rest - 1)
            for (size_t degree = ++size; degree > 0; degree--)
                independent[degree] +=
                    total.factors[__builtin_ctz(rest)] / row_count * independent[degree - 1];
        for (size_t degree = 0; degree <= size; degree++, offset++) {
            double ratio = total.polynomials[offset] / row_count / independent[degree];
            log_ratios[offset] = degree > 1 && isnormal(ratio) ? log(ratio) : 0;
        }
    }
}

lg_status lg_joint_sample_compute_ratios(const lg_joint_sample *sample, double tilt,
                                         const double *log_mgfs, size_t stride,
                                         lg_joint_ratios *ratios, size_t count, lg_error *error) {
    const lg_score_reader *reader = sample->moments->reader;
    LG_OWNED fold_sums *sums = NULL;
    LG_OWNED lg_trace_values *factors = NULL;
    LG_TRY(LG_NEW(sums, reader->fold_count * count, error));
    LG_TRY(LG_NEW(factors,
                  lg_context_get_thread_count(reader->context) * count * reader->subkey_count,
                  error));
    ratio_args args = {sample, tilt, log_mgfs, stride, ratios, count, sums, factors};
    LG_TRY(lg_run_tasks(reader->context, reader->fold_count, sum_fold, &args, error));
    for (size_t i = 0; i < count; i++)
        for (size_t replicate = 0; replicate < lg_count_replicates(reader); replicate++)
            compute_log_ratios(&args, i, replicate, ratios[i].log_ratios[replicate]);
    return LG_OK;
}
