/* Mutual information analysis: between the model's class and the sample, in bins of equal count. */
#include <math.h>
#include <string.h>

#include "accumulate/histograms.h"
#include "attack/distinguisher.h"
#include "kernels/likelihood.h"
#include "math/tails.h"
#include "model/hypothesis_weights.h"

/* A panel holds the bins of a group of columns. */
enum { BINS = 8, GROUP = LG_PANEL / BINS, LABELLED_ROWS = 1024, MAX_CLASSES = 9 };

/* The first two tell which columns and which subkeys vary. */
enum { COLUMN_SUMS, INPUT_COUNTS, HISTOGRAMS };

static lg_sums *get_sums(const lg_attack *attack, size_t slot) {
    return (lg_sums *)*lg_attack_get_slot(attack, slot);
}

static lg_histograms *get_histograms(const lg_attack *attack) {
    return (lg_histograms *)*lg_attack_get_slot(attack, HISTOGRAMS);
}

static size_t count_classes(const lg_attack *attack) {
    return lg_model_count_classes(attack->model);
}

/* The variables are the input subkeys. For a distance the input does not determine the class, so
 * each candidate of each subkey is a variable of its own. */
static lg_histograms_layout get_layout(const lg_attack *attack, size_t traces) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    bool is_per_candidate = hypothesis->is_distance;
    return (lg_histograms_layout){attack->analyzer->columns.count, NULL,
                                  hypothesis->subkeys.count *
                                      (is_per_candidate ? hypothesis->candidate_count : 1),
                                  is_per_candidate ? count_classes(attack) : LG_VALUES, traces};
}

static lg_status create_state(lg_attack *attack, lg_error *error) {
    if (count_classes(attack) > MAX_CLASSES)
        return lg_fail(error, LG_BAD_USAGE,
                       "with --model %s, guesses only rename the classes and mia cannot tell them "
                       "apart; use --model hw, or bit0 to bit7",
                       lg_get_model_name(attack->model));
    attack->degrees_of_freedom =
        lg_min(count_classes(attack) - 1, attack->hypothesis.value_bits) * (BINS - 1);
    return LG_OK;
}

/* With a variable for each candidate, the labels of buffered traces would outgrow their counts. */
static size_t get_expected_trace_count(const lg_attack *attack) {
    size_t traces = lg_min(attack->analyzer->shape.traces, attack->analyzer->rows.count);
    size_t variables = get_layout(attack, traces).variables;
    return traces <= attack->analyzer->memory_limit / 4 / variables ? traces : SIZE_MAX;
}

static size_t get_column_bytes(const lg_attack *attack) {
    return lg_histograms_get_column_bytes(get_layout(attack, get_expected_trace_count(attack)),
                                          attack->analyzer->shape.type);
}

static lg_status start_block(lg_attack *attack, lg_error *error) {
    lg_accumulator **slots = lg_attack_get_slot(attack, 0);
    lg_histograms_layout layout = get_layout(attack, get_expected_trace_count(attack));
    size_t bytes = attack->hypothesis.subkeys.count;
    attack->analyzer->cost_per_row += 8 * layout.columns * layout.variables;
    LG_TRY(lg_sums_create((lg_sums_layout){layout.columns, 1, 1, 1},
                          (lg_sums **)&slots[COLUMN_SUMS], error));
    LG_TRY(lg_sums_create((lg_sums_layout){1, bytes, LG_VALUES, 1},
                          (lg_sums **)&slots[INPUT_COUNTS], error));
    return lg_histograms_create(layout, (lg_histograms **)&slots[HISTOGRAMS], error);
}

static lg_status add_by_candidate(lg_attack *attack, lg_context *context, lg_matrix traces,
                                  lg_inputs inputs, lg_error *error) {
    size_t bytes = attack->hypothesis.subkeys.count;
    LG_TRY(lg_buffer_reserve(&attack->analyzer->derived_labels,
                             LABELLED_ROWS * bytes * LG_VALUES * sizeof(uint16_t), error));
    uint8_t class[LG_VALUES];
    lg_model_fill_class_table(attack->model, class);
    for (size_t chunk = 0; chunk * LABELLED_ROWS < traces.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(traces.rows, LABELLED_ROWS, chunk);
        uint16_t *next = attack->analyzer->derived_labels.bytes;
        for (size_t cell = rows.first * bytes; cell < (rows.first + rows.count) * bytes; cell++)
            for (size_t candidate = 0; candidate < attack->hypothesis.candidate_count; candidate++)
                *next++ = class[lg_hypothesis_get_table(&attack->hypothesis, cell % bytes)
                                    ->at[inputs.inputs[cell]][candidate] ^
                                inputs.previous[cell]];
        lg_labels labels = {attack->analyzer->derived_labels.bytes,
                            bytes * attack->hypothesis.candidate_count, count_classes(attack)};
        LG_TRY(lg_histograms_update(get_histograms(attack), context,
                                    lg_matrix_slice_rows(traces, rows), labels, error));
    }
    return LG_OK;
}

static lg_status add_batch(lg_attack *attack, lg_context *context, lg_matrix traces,
                           lg_inputs inputs, lg_error *error) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    lg_labels labels = {inputs.inputs, hypothesis->subkeys.count, LG_VALUES};
    LG_TRY(hypothesis->is_distance
               ? add_by_candidate(attack, context, traces, inputs, error)
               : lg_histograms_update(get_histograms(attack), context, traces, labels, error));
    LG_TRY(lg_sums_update(get_sums(attack, COLUMN_SUMS), context, traces, (lg_labels){NULL, 1, 1},
                          error));
    return lg_sums_update(get_sums(attack, INPUT_COUNTS), context,
                          lg_matrix_slice_columns(traces, (lg_span){0, 1}), labels, error);
}

static const uint64_t *get_input_counts(const lg_attack *attack, size_t subkey) {
    return lg_sums_get_counts(get_sums(attack, INPUT_COUNTS), subkey);
}

typedef struct {
    lg_plane inputs, information,
        classes[MAX_CLASSES];   /* the last at [candidate][column and bin] */
    double fractions[LG_PANEL]; /* of the traces in each bin */
} worker_tables;

typedef struct {
    const lg_attack *attack;
    const lg_peak_tracker *tracker;
    const lg_likelihood_kernels *kernels;
    lg_column_reader **readers;
    worker_tables *worker_tables;
    double *weights; /* of each class's indicator */
} measure_args;

/* A level goes to the bin in which its middle trace falls. */
static void count_column(const measure_args *state, lg_column_reader *reader, size_t column,
                         size_t subkey, size_t lane, worker_tables *scratch) {
    const lg_levels *levels = lg_column_open(reader, column);
    uint64_t traces = state->attack->analyzer->trace_count, below = 0;
    uint16_t level_to_bin[LG_MAX_LEVELS];
    for (size_t level = 0; level < levels->count; below += levels->total[level++]) {
        level_to_bin[level] = (uint16_t)((2 * below + levels->total[level]) * BINS / (2 * traces));
        scratch->fractions[lane + level_to_bin[level]] += levels->total[level] / (double)traces;
    }
    bool is_per_candidate = state->attack->hypothesis.is_distance;
    size_t width = is_per_candidate ? count_classes(state->attack) : LG_VALUES;
    for (size_t candidate = 0; candidate < (is_per_candidate ? state->tracker->candidate_count : 1);
         candidate++) {
        uint32_t counts[BINS * LG_VALUES];
        memset(counts, 0, BINS * width * sizeof *counts);
        if (levels->count)
            lg_column_count_classes(
                reader,
                is_per_candidate ? subkey * state->tracker->candidate_count + candidate : subkey,
                level_to_bin, width, counts);
        for (size_t c = 0; c < width; c++)
            for (size_t bin = 0; bin < BINS; bin++)
                (is_per_candidate ? scratch->classes[c].at[candidate]
                                  : scratch->inputs.at[c])[lane + bin] = counts[bin * width + c];
    }
}

static void add_class(const measure_args *state, size_t subkey, size_t class, size_t lanes,
                      worker_tables *scratch) {
    const lg_hypothesis *hypothesis = &state->attack->hypothesis;
    lg_plane *counts = &scratch->classes[hypothesis->is_distance ? class : 0];
    if (!hypothesis->is_distance)
        lg_apply_weights(
            hypothesis, state->tracker->kernels, &scratch->inputs, 1, LG_PANEL,
            state->weights +
                (lg_hypothesis_get_table_index(hypothesis, subkey) * MAX_CLASSES + class) *
                    lg_get_weights_size(hypothesis),
            counts);
    size_t usable = 0; /* any column that holds the traces gives the class's size */
    while (usable + 1 < lanes && scratch->fractions[usable] == 0)
        usable++;
    double totals[LG_VALUES] = {0};
    for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++)
        for (size_t bin = 0; bin < BINS; bin++)
            totals[candidate] += counts->at[candidate][usable / BINS * BINS + bin];
    state->kernels->add_information(counts, hypothesis->candidate_count, totals, scratch->fractions,
                                    &scratch->information);
}

static void measure_group(void *shared, size_t index, size_t worker) {
    const measure_args *state = shared;
    const lg_attack *attack = state->attack;
    size_t subkey = index % state->tracker->subkey_count;
    lg_span columns = lg_get_chunk_span(attack->analyzer->columns.count, GROUP,
                                        index / state->tracker->subkey_count);
    worker_tables *scratch = &state->worker_tables[worker];
    memset(scratch->fractions, 0, sizeof scratch->fractions);
    memset(&scratch->information, 0, sizeof scratch->information);
    for (size_t i = 0; i < columns.count; i++)
        count_column(state, state->readers[worker], columns.first + i, subkey, i * BINS, scratch);
    for (size_t class = 0; class < count_classes(attack); class ++)
        add_class(state, subkey, class, columns.count * BINS, scratch);
    for (size_t candidate = 0; candidate < state->tracker->candidate_count; candidate++) {
        double *row = scratch->information.at[candidate];
        for (size_t i = 0; i < columns.count; i++) {
            double nats = 0;
            for (size_t bin = 0; bin < BINS; bin++)
                nats += row[i * BINS + bin];
            row[i] = sqrt(fmax(0, nats) / (double)attack->analyzer->trace_count / M_LN2);
        }
        memset(row + columns.count, 0, (LG_PANEL - columns.count) * sizeof *row);
    }
    columns.first += attack->analyzer->columns.first;
    lg_peak_tracker_add_panel(state->tracker, worker,
                              &(lg_statistic_panel){subkey, columns, &scratch->information});
}

static lg_status track_bin_peaks(lg_attack *attack, lg_context *context,
                                 const lg_peak_tracker *tracker, lg_error *error) {
    size_t size = lg_get_weights_size(&attack->hypothesis);
    LG_OWNED double *weights = NULL;
    LG_OWNED lg_column_reader **readers = NULL;
    LG_TRY(LG_NEW(weights, attack->hypothesis.table_count * MAX_CLASSES * size, error));
    LG_TRY(lg_column_readers_create(get_histograms(attack), context, &readers, error));
    LG_TRY(
        lg_buffer_reserve(&attack->scratch, tracker->worker_count * sizeof(worker_tables), error));
    for (size_t class = 0; class < count_classes(attack); class ++) {
        double indicator[LG_VALUES];
        for (size_t value = 0; value < LG_VALUES; value++)
            indicator[value] = lg_model_get_class(attack->model, (uint8_t)value) == class;
        for (size_t table = 0; table < attack->hypothesis.table_count; table++)
            lg_fill_weights(&attack->hypothesis, table, indicator,
                            weights + (table * MAX_CLASSES + class) * size);
    }
    lg_sums_finalize_state(get_sums(attack, COLUMN_SUMS), context);
    measure_args state = {
        attack, tracker, lg_likelihood_kernels_select(context), readers, attack->scratch.bytes,
        weights};
    return lg_run_tasks(context,
                        lg_ceil_div(attack->analyzer->columns.count, GROUP) * tracker->subkey_count,
                        measure_group, &state, error);
}

/* A strength is the square root of the information in bits. */
static double compute_score(double strength, double traces) {
    return traces * strength * strength * M_LN2;
}

static double compute_log_p(double strength, double mean_square, double traces,
                            double degrees_of_freedom) {
    double inflation = fmax(1, 2 * traces * mean_square * M_LN2 / degrees_of_freedom);
    return lg_compute_log_chi2_tail(2 * compute_score(strength, traces) / inflation,
                                    degrees_of_freedom);
}

const lg_distinguisher lg_mia = {
    .title = "MIA",
    .statistic_name = "bits",
    .is_squared = true,
    .default_model = LG_HAMMING_WEIGHT,
    .create_state = create_state,
    .get_column_bytes = get_column_bytes,
    .start_block = start_block,
    .add_batch = add_batch,
    .track_peaks = track_bin_peaks,

    .get_input_counts = get_input_counts,
    .compute_score = compute_score,
    .compute_log_p = compute_log_p,
};
