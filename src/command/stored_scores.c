#include "command/stored_scores.h"

#include <math.h>
#include <string.h>

#include "attack/score_attack.h"
#include "command/attack_command.h"
#include "command/capture_options.h"
#include "command/correct_subkeys.h"
#include "io/table.h"
#include "model/hypothesis_inputs.h"

enum { INSPECTED_ROWS = 256 };

typedef struct {
    lg_score_source scores;
    const lg_job *job;
    lg_context *context;
    lg_table *tables[LG_MAX_SUBKEYS];
    size_t table_count, rows, table_subkey_count, classes;
    bool probabilities[LG_MAX_SUBKEYS];
    lg_correct_subkeys correct;

    /* For predictions of an intermediate value. */
    lg_model model;
    lg_hypothesis hypothesis;
    lg_inputs inputs; /* of all traces */
    lg_buffer input_buffer;
    lg_key_evidence evidence;
    uint8_t *texts; /* traces x text_width */
    size_t text_width;
    uint8_t class_table[256];
    double log_priors[256]; /* up to a constant; a posterior over its prior is a likelihood */

    lg_span current_rows;
    lg_matrix views[LG_MAX_SUBKEYS];
    double *block;
    size_t block_rows;
} stored_scores;

static void destroy_source(lg_score_source *scores) {
    stored_scores *self = (stored_scores *)scores;
    for (size_t i = 0; i < LG_MAX_SUBKEYS; i++)
        lg_table_destroy(self->tables[i]);
    lg_release(self->correct.candidates);
    lg_release(self->texts);
    lg_release(self->input_buffer.bytes);
    lg_hypothesis_clear(&self->hypothesis);
    lg_release(self->block);
    lg_release(self);
}

static size_t get_table_index(const stored_scores *self, size_t subkey) {
    return self->table_count > 1 ? self->correct.table_indices[subkey] : 0;
}

/* `row` has the log-odds of each bit. */
static void combine_bits(const double *row, size_t bit_count, double *scores) {
    scores[0] = 0;
    for (size_t bit = 0; bit < bit_count; bit++)
        for (size_t value = 0, half = (size_t)1 << bit; value < half; value++) {
            scores[value + half] = scores[value] + (row[bit] > 0 ? 0 : row[bit]);
            scores[value] -= row[bit] < 0 ? 0 : row[bit];
        }
}

static void map_classes(const stored_scores *self, size_t trace, size_t subkey, double *row) {
    size_t cell = trace * self->scores.subkey_count + subkey;
    const uint8_t *values =
        lg_hypothesis_get_table(&self->hypothesis, subkey)->at[self->inputs.inputs[cell]];
    double classes[LG_VALUES];
    if (self->model == LG_EACH_BIT)
        combine_bits(row, self->classes, classes);
    else
        for (size_t i = 0; i < self->classes; i++)
            classes[i] = row[i] - self->log_priors[i];
    for (size_t candidate = 0; candidate < self->scores.candidate_count; candidate++)
        row[candidate] =
            classes[self->class_table[values[candidate] ^ self->inputs.previous[cell]]];
}

static void convert_subkey(void *shared, size_t subkey, size_t worker) {
    const stored_scores *self = shared;
    size_t table = get_table_index(self, subkey),
           stride = self->scores.subkey_count * self->scores.candidate_count;
    lg_span columns = {self->table_count > 1 ? 0
                                             : self->correct.table_indices[subkey] * self->classes,
                       self->classes};
    double *row = self->block + subkey * self->scores.candidate_count;
    (void)worker;
    lg_matrix_convert_to_doubles(lg_matrix_slice_columns(self->views[table], columns), row, stride);
    for (size_t i = 0; i < self->current_rows.count; i++, row += stride) {
        for (size_t k = 0; self->probabilities[table] && k < self->classes; k++)
            row[k] =
                self->model == LG_EACH_BIT ? log(row[k]) - log1p(-fmin(row[k], 1)) : log(row[k]);
        if (self->texts)
            map_classes(self, self->current_rows.first + i, subkey, row);
    }
}

static lg_status read_table(stored_scores *self, size_t table, lg_span rows, lg_error *error) {
    lg_span columns = {0, lg_table_get_shape(self->tables[table]).columns};
    return lg_table_read(self->tables[table], rows, columns, &self->views[table], error);
}

static lg_status read_block(lg_score_source *scores, lg_span rows, lg_score_block *block,
                            lg_error *error) {
    stored_scores *self = (stored_scores *)scores;
    for (size_t table = 0; table < self->table_count; table++)
        LG_TRY(read_table(self, table, rows, error));
    block->correct_subkeys =
        lg_matrix_of(self->correct.candidates, LG_U16, self->correct.rows, scores->subkey_count);
    block->correct_subkeys = self->correct.rows > 1
                                 ? lg_matrix_slice_rows(block->correct_subkeys, rows)
                                 : block->correct_subkeys;
    block->scores = self->views[0];
    if (self->job->rank.scores.count && self->table_subkey_count == scores->subkey_count)
        return LG_OK;

    size_t columns = scores->subkey_count * scores->candidate_count;
    if (rows.count > self->block_rows) {
        lg_release(self->block);
        self->block_rows = 0;
        LG_TRY(LG_NEW(self->block, rows.count * columns, error));
        self->block_rows = rows.count;
    }
    self->current_rows = rows;
    block->scores = lg_matrix_of(self->block, LG_F64, rows.count, columns);
    return lg_run_tasks(self->context, scores->subkey_count, convert_subkey, self, error);
}

static lg_status open_tables(stored_scores *self, const lg_sources *sources, const char *role,
                             lg_error *error) {
    if (sources->count > LG_MAX_SUBKEYS)
        return lg_fail(error, LG_BAD_USAGE,
                       "%zu files of predictions; give one for each of at "
                       "most %d bytes",
                       sources->count, LG_MAX_SUBKEYS);
    self->table_count = sources->count;
    for (size_t i = 0; i < sources->count; i++) {
        LG_TRY(lg_table_open(&sources->items[i], role, &self->tables[i], error));
        lg_table_shape shape = lg_table_get_shape(self->tables[i]);
        lg_table_shape first = lg_table_get_shape(self->tables[0]);
        if (shape.rows != first.rows || shape.columns != first.columns ||
            (sources->count > 1 && shape.groups > 1))
            return lg_fail(error, LG_BAD_INPUT,
                           "%s is %zu x %zu and %s is %zu x %zu; each file must be traces x "
                           "classes for one byte, and all alike",
                           first.name, first.rows, first.columns, shape.name, shape.rows,
                           shape.columns);
        self->scores.name = first.name;
        self->rows = shape.rows;
        self->table_subkey_count = sources->count * lg_max(1, shape.groups);
        self->classes = shape.columns / lg_max(1, shape.groups);
    }
    return LG_OK;
}

/* Log-probabilities and logits differ by a constant in each trace, which no rank depends on. */
static lg_status inspect_outputs(stored_scores *self, size_t table, lg_error *error) {
    lg_outputs requested = self->job->rank.outputs;
    self->probabilities[table] = requested == LG_PROBABILITIES;
    if (requested != LG_OUTPUTS_AUTO)
        return LG_OK;
    LG_TRY(read_table(self, table, (lg_span){0, lg_min(self->rows, INSPECTED_ROWS)}, error));
    lg_matrix view = self->views[table];
    bool within = true, normalised = true;
    for (size_t row = 0; row < view.rows && within; row++) {
        double total = 0;
        for (size_t i = 0; i < self->classes; i++) {
            double value = lg_matrix_get_value(view, row, i);
            within &= !(value < 0 || value > 1.01);
            total += value;
        }
        normalised &= !(fabs(total - 1) > 0.05);
    }
    if (within && !normalised && self->model != LG_EACH_BIT)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s lies between 0 and 1, but its rows do not sum to 1; pass --outputs "
                       "probabilities or --outputs logits",
                       lg_table_get_shape(self->tables[table]).name);
    self->probabilities[table] = within;
    return LG_OK;
}

/* Texts with a column for each table of predictions are spread to the bytes that they stand for. */
static lg_status copy_texts(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    stored_scores *self = user;
    (void)error;
    lg_matrix texts = lg_batch_get_field(batch, self->hypothesis.field);
    uint8_t *out = self->texts + first_row * self->text_width;
    lg_key_evidence_add_batch(&self->evidence, &self->hypothesis, batch, NULL);
    if (texts.columns >= self->text_width || texts.columns != self->table_subkey_count) {
        lg_matrix_copy(
            lg_matrix_slice_columns(texts, (lg_span){0, lg_min(texts.columns, self->text_width)}),
            out, self->text_width);
        return LG_OK;
    }
    for (size_t i = 0; i < self->correct.subkey_count; i++)
        lg_matrix_copy(lg_matrix_slice_columns(texts, (lg_span){self->correct.table_indices[i], 1}),
                       out + self->correct.subkey_indices[i], self->text_width);
    return LG_OK;
}

static lg_status create_hypothesis(stored_scores *self, lg_error *error) {
    lg_target_choice choice = {lg_resolve_cipher(self->job->partition.cipher),
                               self->job->partition.target};
    lg_attack_params params;
    lg_attack_params_init(&params);
    params.subkeys.count = self->correct.subkey_count;
    for (size_t i = 0; i < params.subkeys.count; i++)
        params.subkeys.index[i] = (uint8_t)self->correct.subkey_indices[i];
    lg_source_shape shape = {0};
    self->text_width = shape.width[lg_target_get_input_field(choice.target)] =
        choice.cipher->block_size;
    return lg_hypothesis_init(&self->hypothesis, &params, &shape, choice, error);
}

static lg_status choose_model(stored_scores *self, lg_error *error) {
    lg_target target = self->job->partition.target;
    if (target == LG_NO_TARGET || !lg_target_needs_key(target))
        return lg_fail(error, LG_BAD_USAGE,
                       "pass the --target that the network predicts, such as sbox-out");
    const lg_cipher *cipher = lg_resolve_cipher(self->job->partition.cipher);
    size_t bit_count = cipher->value_bits, value_count = (size_t)1 << bit_count;
    self->scores.candidate_count = (size_t)1 << cipher->candidate_bits;
    self->model = self->job->partition.model != LG_NO_MODEL ? self->job->partition.model
                  : self->classes == bit_count + 1          ? LG_HAMMING_WEIGHT
                  : self->classes == bit_count              ? LG_EACH_BIT
                                                            : LG_IDENTITY;
    if (self->classes != (self->model == LG_EACH_BIT
                              ? bit_count
                              : lg_model_count_narrow_classes(self->model, bit_count)))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has %zu classes, which does not fit --model %s: id has %zu, hw has %zu, "
                       "bits has %zu, and one bit has 2",
                       self->scores.name, self->classes, lg_get_model_name(self->model),
                       value_count, bit_count + 1, bit_count);
    for (size_t value = 0; value < value_count; value++) {
        self->class_table[value] = lg_model_get_class(self->model, (uint8_t)value);
        self->log_priors[self->class_table[value]]++;
    }
    for (size_t i = 0; i < self->classes; i++)
        self->log_priors[i] =
            self->job->rank.priors == LG_NATURAL_PRIORS ? log(self->log_priors[i]) : 0;
    return LG_OK;
}

static lg_status read_texts(stored_scores *self, lg_error *error) {
    lg_job texts_only = *self->job;
    texts_only.capture.key.count = 0;
    LG_SCOPED(lg_capture) capture = NULL;
    LG_TRY(lg_job_open_capture(&texts_only, self->context, &capture, error));
    LG_TRY(lg_capture_count_traces(capture, error));
    lg_source_shape shape = lg_capture_get_shape(capture);
    LG_TRY(create_hypothesis(self, error));
    const lg_hypothesis *hypothesis = &self->hypothesis;
    const char *field = lg_get_field_name(hypothesis->field);
    size_t width = shape.width[hypothesis->field];
    if (!width)
        return lg_fail(error, LG_BAD_USAGE, "--target %s needs --%s",
                       lg_get_target_name(self->job->partition.target), field);
    if (shape.traces != self->scores.trace_count)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has %zu traces but --%s has %zu; pass --first %zu to use those",
                       self->scores.name, self->rows, field, shape.traces,
                       lg_min(self->rows, shape.traces));
    bool needs_block = hypothesis->is_distance || !hypothesis->round.cipher->has_byte_inputs;
    size_t needed = needs_block ? self->text_width
                                : self->correct.subkey_indices[self->correct.subkey_count - 1] + 1;
    if (width < needed && (needs_block || width != self->table_subkey_count))
        return lg_fail(error, LG_BAD_INPUT, "--%s has %zu bytes a trace, and %zu are needed", field,
                       width, needed);
    LG_TRY(LG_NEW(self->texts, shape.traces * self->text_width, error));
    lg_pass_request scan = {
        "reading texts", {0, shape.traces}, {0, 0}, 1U << LG_PLAINTEXT | 1U << LG_CIPHERTEXT, true};
    LG_TRY(lg_capture_run_pass(capture, scan, copy_texts, self, error));
    lg_batch batch = {0};
    lg_batch_set_field(&batch, hypothesis->field,
                       lg_matrix_of(self->texts, LG_U8, shape.traces, self->text_width));
    return lg_hypothesis_read_inputs(hypothesis, &batch, 0, false, &self->input_buffer,
                                     &self->inputs, error);
}

lg_status lg_open_stored_scores(const lg_job *job, lg_context *context, lg_score_source **scores,
                                lg_error *error) {
    stored_scores *self = NULL;
    LG_TRY(LG_NEW(self, 1, error));
    *self = (stored_scores){{.read_block = read_block, .destroy = destroy_source}, job, context};
    *scores = &self->scores;
    bool predicted = job->rank.predictions.count;
    bool mapped = job->capture.plaintext.count || job->capture.ciphertext.count;
    if (predicted && !mapped &&
        (job->partition.target != LG_NO_TARGET || lg_job_is_option_set(job, "model")))
        return lg_fail(error, LG_BAD_USAGE,
                       "predictions of a --target need --plaintext or --ciphertext; if their "
                       "classes are the key candidates, pass --subkeys alone");
    LG_TRY(open_tables(self, predicted ? &job->rank.predictions : &job->rank.scores,
                       predicted ? "predictions" : "scores", error));
    self->scores.trace_count =
        job->capture.first ? lg_min(job->capture.first, self->rows) : self->rows;
    self->scores.candidate_count = self->classes;
    if (mapped)
        LG_TRY(choose_model(self, error));
    const char *name = self->scores.name;
    LG_TRY(lg_select_subkeys(job, name, self->table_subkey_count, self->scores.candidate_count,
                             &self->correct, error));
    if (job->command != LG_ATTACK || job->capture.key.count)
        LG_TRY(lg_read_correct_subkeys(job, name, self->rows, self->table_subkey_count,
                                       self->scores.candidate_count, &self->correct, error));
    self->scores.subkey_count = self->correct.subkey_count;
    memcpy(self->scores.subkey_indices, self->correct.subkey_indices,
           sizeof self->correct.subkey_indices);
    for (size_t table = 0; predicted && table < self->table_count; table++)
        LG_TRY(inspect_outputs(self, table, error));
    return mapped ? read_texts(self, error) : LG_OK;
}

lg_status lg_check_stored_scores(const lg_score_source *scores, lg_error *error) {
    const stored_scores *self = (const stored_scores *)scores;
    for (size_t table = 0; table < self->table_count; table++)
        LG_TRY(lg_table_check_last_read(self->tables[table], error));
    return LG_OK;
}

lg_status lg_attack_predictions(const lg_job *job, lg_context *context, lg_attack_result **result,
                                lg_error *error) {
    if (job->inputs.count || !(job->capture.plaintext.count || job->capture.ciphertext.count) ||
        job->common.save || job->common.resume || lg_job_is_option_set(job, "method"))
        return lg_fail(error, LG_BAD_USAGE,
                       "--predictions needs --target with --plaintext or --ciphertext, and "
                       "replaces traces, --method and states");
    LG_SCOPED(lg_score_source) scores = NULL;
    LG_TRY(lg_open_stored_scores(job, context, &scores, error));
    stored_scores *self = (stored_scores *)scores;
    self->evidence.has_correct_subkeys = self->correct.candidates != NULL;
    for (size_t i = 0; self->correct.candidates && i < self->correct.rows * scores->subkey_count;
         i++) {
        size_t subkey = i % scores->subkey_count;
        self->evidence.correct_subkeys[subkey] = (uint8_t)self->correct.candidates[subkey];
        self->evidence.keys_vary |= self->correct.candidates[i] != self->correct.candidates[subkey];
    }
    lg_attack_params params = lg_job_get_attack_params(job);
    params.model = self->model;
    return lg_run_score_attack(context, scores, &self->hypothesis, &self->evidence, &params, result,
                               error);
}
