#include "model/key_dependence.h"

#include <math.h>
#include <string.h>

#include "math/linear.h"
#include "math/tails.h"
#include "model/contrasts.h"
#include "model/hypothesis_weights.h"

enum { MAX_TESTED_POIS = 16 };
/* In nats: the evidence for a subkey to be tested, and for the template to be informative. */
static const double MIN_SUBKEY_EVIDENCE = 2, MIN_TOTAL_EVIDENCE = 5;
static const double RANK_ALPHA = 0.001, RESIDUAL_ALPHA = 0.001;

typedef struct {
    bool is_tested;
    double rank;       /* of the correct candidate by explained variance; ties count half */
    double residual_z; /* of the class variance that the correct candidate leaves unexplained */
} subkey_test;

typedef struct {
    lg_plane inputs, candidates;
    double weights[LG_VALUES * LG_VALUES];
} test_scratch;

typedef struct {
    const lg_poi_reader *reader;
    subkey_test *tests;
    test_scratch *scratch; /* per worker */
} test_args;

/* Standardised POIs, summed by input. */
typedef struct {
    size_t poi_count;
    uint64_t counts[LG_VALUES];
    double sums[LG_VALUES][MAX_TESTED_POIS];
} class_sums;

static void sum_by_input(const lg_poi_reader *reader, size_t subkey, class_sums *out) {
    const lg_template *model = reader->model;
    const lg_subkey_template *fitted = &model->subkeys[subkey];
    size_t poi_count = lg_min(lg_min(fitted->poi_count, fitted->admitted_count), MAX_TESTED_POIS);
    double totals[MAX_TESTED_POIS] = {0}, squares[MAX_TESTED_POIS] = {0};
    double n = (double)reader->rows.count;
    *out = (class_sums){poi_count};
    for (size_t row = 0; row < reader->rows.count; row++) {
        size_t input = reader->inputs.inputs[row * model->hypothesis.subkeys.count + subkey];
        out->counts[input]++;
        for (size_t i = 0; i < poi_count; i++) {
            double x = reader->values[row * model->sample_count + fitted->pois[i]];
            out->sums[input][i] += x, totals[i] += x, squares[i] += x * x;
        }
    }
    for (size_t i = 0; i < poi_count; i++) {
        double variance = (squares[i] - totals[i] * totals[i] / n) / (n - 1);
        double scale = variance > 0 ? 1 / sqrt(variance) : 0;
        for (size_t input = 0; input < LG_VALUES; input++)
            out->sums[input][i] =
                (out->sums[input][i] - (double)out->counts[input] * totals[i] / n) * scale;
    }
}

/* The sum of squares at the best POI that a weight for each bit explains under `candidate`. */
static double explain_by_bits(const class_sums *sums, const lg_value_table *table,
                              size_t candidate) {
    uint64_t counts[LG_VALUES] = {0};
    double value_sums[LG_VALUES] = {0}, explained = 0;
    for (size_t input = 0; input < LG_VALUES; input++) {
        counts[table->at[input][candidate]] += sums->counts[input];
        value_sums[table->at[input][candidate]] += sums->sums[input][0];
    }
    lg_contrasts contrasts;
    lg_contrasts_compute(LG_EACH_BIT, counts, &contrasts);
    for (size_t i = 0; i < contrasts.count; i++)
        explained += pow(lg_compute_dot_product(contrasts.at[i], value_sums, LG_VALUES), 2);
    return explained;
}

/* Adds to totals[candidate] the sum of squares, over the POIs, of a regression on `model`. */
static void add_explained_squares(const test_args *args, size_t subkey, lg_model model,
                                  size_t poi_count, test_scratch *scratch, double *totals) {
    const lg_hypothesis *hypothesis = &args->reader->model->hypothesis;
    double function[LG_VALUES], squares[LG_VALUES];
    for (size_t power = 2; power > 0; power--) {
        for (size_t value = 0; value < LG_VALUES; value++) {
            double class = lg_model_get_class(model, (uint8_t)value);
            function[value] = power == 2 ? class * class : class;
        }
        lg_fill_weights(hypothesis, lg_hypothesis_get_table_index(hypothesis, subkey), function,
                        scratch->weights);
        lg_apply_weights(hypothesis, lg_candidate_kernels_select(args->reader->context),
                         &scratch->inputs, 1, poi_count + 1, scratch->weights,
                         &scratch->candidates);
        for (size_t candidate = 0; candidate < hypothesis->candidate_count && power == 2;
             candidate++)
            squares[candidate] = scratch->candidates.at[candidate][0];
    }
    for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++) {
        const double *row = scratch->candidates.at[candidate];
        double scatter = squares[candidate] - row[0] * row[0] / (double)args->reader->rows.count;
        totals[candidate] +=
            scatter > 1e-6 ? lg_compute_dot_product(row + 1, row + 1, poi_count) / scatter : 0;
    }
}

static void test_subkey(void *shared, size_t subkey, size_t worker) {
    const test_args *args = shared;
    const lg_template *model = args->reader->model;
    const lg_hypothesis *hypothesis = &model->hypothesis;
    subkey_test *test = &args->tests[subkey];
    if (!test->is_tested)
        return;
    class_sums sums;
    sum_by_input(args->reader, subkey, &sums);
    const lg_value_table *table = lg_hypothesis_get_table(hypothesis, subkey);
    size_t correct = args->reader->evidence.correct_subkeys[subkey];
    double totals[LG_VALUES] = {0}, between = 0, class_count = 0;
    test_scratch *scratch = &args->scratch[worker];
    for (size_t input = 0; input < LG_VALUES; input++) { /* lane 0 has the counts */
        scratch->inputs.at[input][0] = (double)sums.counts[input];
        memcpy(scratch->inputs.at[input] + 1, sums.sums[input], sizeof sums.sums[input]);
    }
    bool has_bit_weights = lg_model_count_classes(model->hyperparams.model) == LG_VALUES;
    for (size_t bit = 0; bit < (has_bit_weights ? hypothesis->value_bits : 1); bit++)
        add_explained_squares(args, subkey,
                              has_bit_weights ? LG_BIT_0 + (int)bit : model->hyperparams.model,
                              sums.poi_count, scratch, totals);
    test->rank = 0.5;
    for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++) {
        double difference = totals[candidate] - totals[correct];
        test->rank += fabs(difference) <= 1e-9 * totals[correct] ? 0.5 : difference > 0;
    }
    /* At the best POI, under the model with a weight for each bit. */
    for (size_t input = 0; input < LG_VALUES; input++)
        if (sums.counts[input]) {
            between += pow(sums.sums[input][0], 2) / (double)sums.counts[input];
            class_count++;
        }

    double n = (double)args->reader->rows.count;
    double residual_df = class_count - 1 - (double)hypothesis->value_bits;
    if (residual_df < 1 || n - class_count < 1)
        return;
    double noise = fmax(n - 1 - between, 1e-9) / (n - class_count);
    double f = fmax(between - explain_by_bits(&sums, table, correct), 0) / residual_df / noise;
    test->residual_z = (f - 1) / sqrt(2 / residual_df + 2 / (n - class_count));
}

lg_status lg_test_key_dependence(const lg_poi_reader *reader, const double *log_ratios,
                                 lg_key_dependence *dependence, lg_error *error) {
    const lg_hypothesis *hypothesis = &reader->model->hypothesis;
    size_t subkey_count = hypothesis->subkeys.count;
    *dependence = LG_KEY_DEPENDENCE_UNTESTED;
    subkey_test tests[LG_MAX_SUBKEYS] = {0};
    double max_ratio = 0;
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        tests[subkey].is_tested = log_ratios[subkey] > MIN_SUBKEY_EVIDENCE;
        max_ratio = fmax(max_ratio, log_ratios[subkey] - log((double)subkey_count));
    }
    if (hypothesis->kind == LG_LABEL_HYPOTHESIS ||
        fmax(max_ratio, lg_sum_values(log_ratios, subkey_count)) < MIN_TOTAL_EVIDENCE)
        return LG_OK;
    /* A distance is independent of each of the two bytes that determine it. */
    if (reader->evidence.keys_vary || hypothesis->is_distance) {
        *dependence = LG_KEY_DEPENDENT;
        return LG_OK;
    }
    LG_OWNED test_scratch *scratch = NULL;
    LG_TRY(LG_NEW(scratch, lg_context_get_thread_count(reader->context), error));
    LG_TRY(lg_run_tasks(reader->context, subkey_count, test_subkey,
                        &(test_args){reader, tests, scratch}, error));
    /* If the leak does not depend on the key, each rank is uniform: Fisher's method. */
    double fisher = 0, tested_count = 0, z_sum = 0, max_rank = 0;
    for (const subkey_test *test = tests; test < tests + subkey_count; test++)
        if (test->is_tested) {
            fisher -= 2 * log(test->rank / (double)hypothesis->candidate_count);
            z_sum += test->residual_z;
            max_rank = fmax(max_rank, test->rank);
            tested_count++;
        }
    if (tested_count == 0)
        return LG_OK;
    if (max_rank <= 1.5 || lg_compute_log_chi2_tail(fisher, 2 * tested_count) < log(RANK_ALPHA))
        *dependence = LG_KEY_DEPENDENT;
    else if (reader->model->hyperparams.model == LG_IDENTITY ||
             hypothesis->round.target == LG_SBOX_IN ||
             lg_compute_log_normal_tail(z_sum / sqrt(tested_count)) < log(RESIDUAL_ALPHA))
        *dependence = LG_INPUT_DEPENDENT;
    return LG_OK;
}
