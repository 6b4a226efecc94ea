/* The best candidate of each subkey, and the probability that chance explains it. */
#include <math.h>

#include "analysis/class_variance.h"
#include "attack/distinguisher.h"
#include "math/tails.h"

/* The mean fraction of a true leak that a wrong candidate explains: 1/8 for sbox-in. */
static double compute_ghost_fraction(const lg_attack *attack, size_t subkey, size_t best) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    if (hypothesis->is_distance || attack->degrees_of_freedom > 1)
        return 0;
    const lg_value_table *table = lg_hypothesis_get_table(hypothesis, subkey);
    double total = 0, n = (double)hypothesis->input_count;
    uint8_t classes[LG_VALUES];
    lg_model_fill_class_table(attack->model == LG_EACH_BIT ? LG_HAMMING_WEIGHT : attack->model,
                              classes);
    for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++) {
        int64_t a = 0, b = 0, aa = 0, ab = 0, bb = 0;
        for (size_t input = 0; input < hypothesis->input_count; input++) {
            int x = classes[table->at[input][best]], y = classes[table->at[input][candidate]];
            a += x, b += y, aa += x * x, ab += x * y, bb += y * y;
        }
        double product = (n * aa - a * a) * (n * bb - b * b);
        total += candidate != best && product > 0 ? pow(n * ab - a * b, 2) / product : 0;
    }
    return total / (double)(hypothesis->candidate_count - 1);
}

/* With few distinct inputs all candidates correlate, so the best one is tested against its lack of
 * fit: the variance between inputs that it leaves unexplained. */
static double compute_lack_of_fit_log_p(const lg_attack *attack, const lg_peak *peak,
                                        size_t input_count) {
    double n = (double)attack->analyzer->trace_count, df = (double)attack->degrees_of_freedom;
    double residual_df = (double)input_count - 1 - df, explained = peak->strength * peak->strength;
    if (residual_df < 1)
        return 0;
    double noise = fmax(1 - peak->class_fraction, 1e-12) / (n - (double)input_count);
    double residual = fmax(peak->class_fraction - explained, 1e-12) / residual_df;
    double log_p = attack->distinguisher->compute_log_p(peak->strength, 0, n, df);
    if (lg_compute_log_f_tail(residual / noise, residual_df, n - (double)input_count) > log(0.01))
        return log_p;
    return fmax(log_p, lg_compute_log_f_tail(explained / df / residual, df, residual_df));
}

static size_t fill_scores(const lg_attack *attack, const lg_peak *peaks, double *scores) {
    size_t count = attack->hypothesis.candidate_count, best = 0;
    double top = 0;
    for (size_t i = 0; i < count; i++)
        top = fmax(top, peaks[i].strength);
    /* Candidates that differ only by rounding tie. Of those, a positive correlation is preferred.
     */
    for (size_t i = 0, tie_count = 0; i < count; i++) {
        bool is_tied = peaks[i].strength >= top * (1 - 1e-11);
        scores[i] = attack->distinguisher->compute_score(is_tied ? top : peaks[i].strength,
                                                         (double)attack->analyzer->trace_count);
        if (is_tied && (tie_count++ == 0 || (peaks[best].statistic < 0 && peaks[i].statistic > 0)))
            best = i;
    }
    return best;
}

/* An alias leaks as strongly as the correct subkey, which may also equal it. The weight ranks it
 * between that subkey and the others. */
static void weaken_aliases(const lg_attack *attack) {
    static const double ALIAS_WEIGHT = 0.85;
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    const lg_cipher *cipher = hypothesis->round.cipher;
    uint8_t aliases[LG_MAX_ROUND_SUBKEYS];
    if (!cipher || !cipher->derive_alias_subkeys ||
        !cipher->derive_alias_subkeys(&hypothesis->round, aliases))
        return;
    for (size_t i = 0; i < hypothesis->subkeys.count; i++)
        attack->peaks[i * hypothesis->candidate_count + aliases[hypothesis->subkeys.index[i]]]
            .strength *= ALIAS_WEIGHT;
}

void lg_select_best_candidates(const lg_attack *attack) {
    weaken_aliases(attack);
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    const lg_source_shape *shape = &attack->analyzer->shape;
    size_t count = hypothesis->candidate_count;
    double n = (double)attack->analyzer->trace_count, ghost_fraction = 0;
    for (size_t i = 0; i < hypothesis->subkeys.count; i++) {
        lg_subkey_result *subkey = &attack->result->subkeys[i];
        size_t best = fill_scores(attack, attack->peaks + i * count,
                                  attack->result->scores.values + i * count);
        const lg_peak *peak = &attack->peaks[i * count + best];
        size_t input_count = lg_count_nonempty_classes(
            attack->distinguisher->get_input_counts(attack, i), LG_VALUES);
        if (i == 0 || !hypothesis->is_xor || hypothesis->table_count > 1)
            ghost_fraction = compute_ghost_fraction(attack, i, best);
        /* A sample that is another function of the input raises the statistic of all candidates. */
        double square = peak->strength * peak->strength;
        double mean_square = (peak->mean_square * (double)count - square) / (double)(count - 1) -
                             ghost_fraction * square;
        double log_p =
            peak->class_fraction > 0
                ? compute_lack_of_fit_log_p(attack, peak, input_count)
                : attack->distinguisher->compute_log_p(peak->strength, mean_square, n,
                                                       (double)attack->degrees_of_freedom);
        log_p = fmax(log_p, -(n - 1) * log((double)lg_model_count_classes(attack->model)));
        subkey->best_candidate = (uint32_t)best;
        subkey->is_attackable = input_count > 1;
        subkey->sample = lg_get_sample_position(shape, attack->pairs ? attack->pairs[peak->column].x
                                                                     : peak->column);
        if (attack->pairs)
            subkey->second_sample = lg_get_sample_position(shape, attack->pairs[peak->column].y);
        subkey->statistic = peak->statistic;
        subkey->log10_p =
            fmin(0, log_p + log((double)count * (double)attack->column_count)) / M_LN10;
    }
}
