/* The perceived information of predictions, and the bound on traces that follows from it. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "math/linear.h"
#include "math/tails.h"
#include "model/information.h"
#include "model/lda.h"

enum { ROWS_PER_TASK = 256, SCORES_PER_BLOCK = 1 << 20 };
/* A probability of 0 counts as the smallest normal float. */
static const double MIN_LOG_PROBABILITY = -87.3, UNIFORMITY_ALPHA = 1e-4;

typedef struct {
    lg_matrix predictions, labels;
    size_t class_count;
    double sign;
    bool has_probabilities;
    double *terms;             /* variables x traces */
    double *rows;              /* one per worker */
    atomic_size_t invalid_row; /* plus 1 */
} term_args;

/* NaN if the row is invalid. */
static double compute_log_probability(const double *row, size_t count, size_t label,
                                      bool has_probabilities) {
    double minimum = INFINITY, maximum = -INFINITY, sum = lg_sum_values(row, count);
    for (size_t c = 0; c < count; c++) {
        minimum = row[c] < minimum ? row[c] : minimum;
        maximum = row[c] > maximum ? row[c] : maximum;
    }
    if (has_probabilities)
        return minimum >= 0 && sum > 0 && isfinite(sum)
                   ? fmax(log(row[label] / sum), MIN_LOG_PROBABILITY)
                   : NAN;
    if (maximum == -INFINITY && !isnan(sum)) /* no class is possible, so none is preferred */
        return -log((double)count);
    sum = 0;
    for (size_t c = 0; c < count; c++)
        sum += expf((float)(row[c] - maximum));
    return (row[label] == -INFINITY ? MIN_LOG_PROBABILITY : row[label] - maximum) - log(sum);
}

/* Whether the first variable's first rows are non-negative and sum to 1. */
static bool holds_probabilities(lg_matrix predictions, size_t class_count) {
    for (size_t row = 0; row < lg_min(predictions.rows, ROWS_PER_TASK); row++) {
        double sum = 0;
        for (size_t c = 0; c < class_count; c++) {
            double value = lg_matrix_get_value(predictions, row, c);
            sum += value < 0 ? INFINITY : value;
        }
        if (fabs(sum - 1) > 0.05)
            return false;
    }
    return true;
}

static void add_terms(void *shared, size_t index, size_t worker) {
    term_args *args = shared;
    lg_span rows = lg_get_chunk_span(args->labels.rows, ROWS_PER_TASK, index);
    double *values = args->rows + worker * args->predictions.columns;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(args->predictions, (lg_span){row, 1}),
                                     values, args->predictions.columns);
        for (size_t i = 0; i < args->labels.columns; i++) {
            double term = compute_log_probability(values + i * args->class_count, args->class_count,
                                                  (size_t)lg_matrix_get_value(args->labels, row, i),
                                                  args->has_probabilities);
            args->terms[i * args->labels.rows + row] += args->sign * term / M_LN2;
            if (!isfinite(term))
                args->invalid_row = row + 1;
        }
    }
}

/* Subtracts log2 of each label's prior from `terms`, and returns the entropy. The prior is uniform
 * unless the labels contradict that; then it is their frequency, with Miller and Madow's
 * correction. */
static double subtract_priors(lg_matrix labels, size_t class_count, double *counts, double *terms) {
    double n = (double)labels.rows, chi2 = -n, nonempty_count = 0, entropy = 0;
    memset(counts, 0, class_count * sizeof *counts);
    for (size_t row = 0; row < labels.rows; row++)
        counts[(size_t)lg_matrix_get_value(labels, row, 0)]++;
    for (size_t c = 0; c < class_count; c++) {
        chi2 += counts[c] * counts[c] * (double)class_count / n;
        nonempty_count += counts[c] > 0;
    }
    bool is_uniform =
        nonempty_count == 1 || n < (double)class_count ||
        lg_compute_log_chi2_tail(fmax(chi2, 0), (double)class_count - 1) > log(UNIFORMITY_ALPHA);
    for (size_t row = 0; row < labels.rows; row++) {
        double surprisal = is_uniform
                               ? log2((double)class_count)
                               : log2(n / counts[(size_t)lg_matrix_get_value(labels, row, 0)]) +
                                     (nonempty_count - 1) / (2 * n * M_LN2);
        terms[row] += surprisal;
        entropy += surprisal / n;
    }
    return entropy;
}

/* Fano's inequality: the information that identifying one of `class_count` values needs. */
static double compute_required_bits(double entropy, size_t class_count, double success_rate) {
    double failure_rate = 1 - success_rate;
    if (success_rate <= 1 / (double)class_count)
        return 0;
    return fmax(0, entropy - failure_rate * log2((double)class_count - 1) +
                       success_rate * log2(success_rate) + failure_rate * log2(failure_rate));
}

static lg_information compute_interval(double n, double mean, double squares) {
    double margin = lg_compute_t_threshold(log(0.05), n - 1) * sqrt(squares / (n - 1) / n);
    return (lg_information){mean, mean - margin, mean + margin, NAN, NAN};
}

static lg_information summarize_terms(const double *terms, size_t count) {
    double n = (double)count, mean = lg_sum_values(terms, count) / n, squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (terms[i] - mean) * (terms[i] - mean);
    return compute_interval(n, mean, squares);
}

static void set_trace_bound(lg_information *information, double entropy, size_t class_count,
                            double success_rate) {
    information->entropy = entropy;
    information->min_trace_count =
        information->high > 0
            ? compute_required_bits(entropy, class_count, success_rate) / information->high
            : INFINITY;
}

/* Adds `sign` times log2 of each label's probability to args->terms. */
static lg_status add_log_probabilities(lg_context *context, term_args *args, const char *name,
                                       size_t first_row, lg_error *error) {
    LG_TRY(lg_run_tasks(context, lg_ceil_div(args->labels.rows, ROWS_PER_TASK), add_terms, args,
                        error));
    return args->invalid_row ? lg_fail(error, LG_BAD_INPUT,
                                       "%s: row %zu has NaN, +infinity or a negative probability",
                                       name, first_row + args->invalid_row - 1)
                             : LG_OK;
}

lg_status lg_estimate_information(lg_context *context, lg_matrix predictions, lg_matrix baseline,
                                  lg_matrix labels, double success_rate,
                                  lg_information *information, lg_error *error) {
    if (!(success_rate > 0 && success_rate < 1))
        return lg_fail(error, LG_BAD_USAGE, "success_rate is %g; expected above 0 and below 1",
                       success_rate);
    if (labels.rows != predictions.rows || labels.rows < 2 || labels.columns == 0 ||
        predictions.columns % labels.columns || predictions.columns < 2 * labels.columns)
        return lg_fail(error, LG_BAD_INPUT,
                       "predictions are %zu x %zu and labels %zu x %zu; expected 2 or more traces, "
                       "each with 2 or more classes for each label",
                       predictions.rows, predictions.columns, labels.rows, labels.columns);
    if (baseline.data &&
        (baseline.rows != predictions.rows || baseline.columns != predictions.columns))
        return lg_fail(error, LG_BAD_INPUT, "the baseline differs in shape from the predictions");
    size_t class_count = predictions.columns / labels.columns;
    LG_TRY(lg_check_class_values(labels, "labels", class_count, error));
    LG_OWNED double *terms = NULL;
    LG_OWNED double *rows = NULL;
    LG_TRY(LG_NEW(terms, labels.rows * labels.columns, error));
    LG_TRY(LG_NEW(rows, lg_context_get_thread_count(context) * predictions.columns, error));
    for (int i = 0; i < (baseline.data ? 2 : 1); i++) {
        term_args args = {
            i ? baseline : predictions, labels, class_count, i ? -1 : 1, .terms = terms, rows};
        args.has_probabilities = holds_probabilities(args.predictions, class_count);
        LG_TRY(add_log_probabilities(context, &args, i ? "baseline" : "predictions", 0, error));
    }
    for (size_t i = 0; i < labels.columns; i++) {
        double *variable_terms = terms + i * labels.rows;
        double entropy = baseline.data
                             ? NAN
                             : subtract_priors(lg_matrix_slice_columns(labels, (lg_span){i, 1}),
                                               class_count, rows, variable_terms);
        information[i] = summarize_terms(variable_terms, labels.rows);
        if (!baseline.data)
            set_trace_bound(&information[i], entropy, class_count, success_rate);
    }
    return LG_OK;
}

typedef struct {
    double mean, squares; /* about the mean */
} running_moments;

static void add_value(running_moments *moments, size_t earlier_count, double value) {
    double deviation = value - moments->mean;
    moments->mean += deviation / (double)(earlier_count + 1);
    moments->squares += deviation * (value - moments->mean);
}

static lg_status add_score_block(lg_context *context, lg_score_source *scores, lg_span rows,
                                 term_args args, lg_error *error) {
    lg_score_block block;
    LG_TRY(scores->read_block(scores, rows, &block, error));
    args.predictions = block.scores;
    args.labels = block.correct_subkeys;
    if (args.labels.rows == 1) {
        args.labels.rows = rows.count;
        args.labels.row_stride = 0;
    }
    return add_log_probabilities(context, &args, scores->name, rows.first, error);
}

lg_status lg_estimate_score_information(lg_context *context, lg_score_source *scores,
                                        lg_score_source *baseline, double success_rate,
                                        lg_score_information *information, lg_error *error) {
    size_t subkey_count = scores->subkey_count, class_count = scores->candidate_count,
           trace_count = scores->trace_count;
    if (baseline &&
        (baseline->trace_count != trace_count || baseline->subkey_count != subkey_count ||
         baseline->candidate_count != class_count))
        return lg_fail(
            error, LG_BAD_INPUT,
            "the baseline has %zu traces x %zu subkeys x %zu candidates; expected %zu x %zu x %zu",
            baseline->trace_count, baseline->subkey_count, baseline->candidate_count, trace_count,
            subkey_count, class_count);
    size_t block_rows = lg_ceil_div(SCORES_PER_BLOCK, subkey_count * class_count);
    LG_OWNED double *terms = NULL;
    LG_OWNED double *scratch = NULL;
    LG_TRY(LG_NEW(terms, block_rows * subkey_count, error));
    LG_TRY(
        LG_NEW(scratch, lg_context_get_thread_count(context) * subkey_count * class_count, error));
    running_moments moments[LG_MAX_SUBKEYS] = {0}, overall = {0};
    double entropy = baseline ? 0 : log2((double)class_count);
    for (size_t chunk = 0; chunk * block_rows < trace_count; chunk++) {
        lg_span rows = lg_get_chunk_span(trace_count, block_rows, chunk);
        memset(terms, 0, block_rows * subkey_count * sizeof *terms);
        for (int i = 0; i < (baseline ? 2 : 1); i++)
            LG_TRY(add_score_block(
                context, i ? baseline : scores, rows,
                (term_args){.class_count = class_count, i ? -1 : 1, .terms = terms, scratch},
                error));
        for (size_t row = 0; row < rows.count; row++) {
            double sum = 0;
            for (size_t i = 0; i < subkey_count; i++) {
                add_value(&moments[i], rows.first + row, entropy + terms[i * rows.count + row]);
                sum += terms[i * rows.count + row];
            }
            add_value(&overall, rows.first + row, entropy + sum / (double)subkey_count);
        }
    }
    information->mean = compute_interval((double)trace_count, overall.mean, overall.squares);
    for (size_t i = 0; i < subkey_count; i++) {
        lg_information *subkey = &information->subkeys[i];
        *subkey = compute_interval((double)trace_count, moments[i].mean, moments[i].squares);
        if (!baseline)
            set_trace_bound(subkey, entropy, class_count, success_rate);
        information->mean.min_trace_count =
            fmax(information->mean.min_trace_count, subkey->min_trace_count);
    }
    return LG_OK;
}
