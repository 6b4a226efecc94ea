/* Hardware handles a whole state in one clock cycle. This stage correlates each sample with the
 * Hamming weight of the state in each round, and with its distance to the next. Those are close to
 * Gaussian, so Student's distribution holds whatever the samples' own. */
#include <string.h>

#include "evaluate/column_statistics.h"
#include "evaluate/family.h"
#include "util/array.h"

enum { ROWS_PER_TASK = 256 };

typedef struct {
    const lg_cipher *cipher;
    size_t round_count, state_size;
    bool ends_in_ciphertext; /* the ciphertext has the layout of a state */
    lg_detect_result *result;
} state_params;

/* Variable 2 r is the weight of state r, and 2 r + 1 its distance to state r + 1. */
static size_t count_variables(const state_params *params) {
    return 2 * (params->round_count + params->ends_in_ciphertext) - 1;
}

static lg_sums_layout get_sums_layout(const lg_analyzer *analyzer) {
    const state_params *params = analyzer->method_state;
    return (lg_sums_layout){analyzer->columns.count, count_variables(params),
                            8 * params->state_size + 1, 1};
}

static lg_status create_state(lg_analyzer *analyzer, const void *params, lg_error *error) {
    if (!(analyzer->method_state = lg_duplicate_bytes(params, sizeof(state_params))))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    analyzer->partition =
        lg_partition_create_by_text(LG_PLAINTEXT, &(lg_byte_selection){count_variables(params)});
    analyzer->extra_field_mask = 1U << LG_KEY;
    return LG_OK;
}

static size_t get_column_bytes(const lg_analyzer *analyzer, size_t class_count) {
    (void)class_count;
    return lg_sums_get_column_bytes(get_sums_layout(analyzer));
}

static lg_status start_block(lg_analyzer *analyzer, lg_error *error) {
    return lg_analyzer_create_sums(analyzer, 0, get_sums_layout(analyzer), NULL, error);
}

typedef struct {
    const state_params *params;
    const lg_batch *batch;
    uint16_t *labels;
} label_args;

static void compute_states(const state_params *params, const lg_batch *batch, size_t round,
                           uint8_t *states) {
    if (round < params->round_count) {
        lg_value_calculator calculator;
        lg_value_calculator_init(&calculator, params->cipher, LG_SBOX_IN, round + 1);
        lg_compute_intermediates(&calculator, batch->plaintext, batch->key, states);
        return;
    }
    size_t step = batch->key.rows > 1 ? 1 : batch->plaintext.rows;
    for (size_t row = 0; row < batch->plaintext.rows; row += step)
        params->cipher->encrypt_blocks(
            (const uint8_t *)lg_matrix_get_address(batch->key, row, 0), batch->key.columns,
            (const uint8_t *)lg_matrix_get_address(batch->plaintext, row, 0), step,
            states + row * params->state_size);
}

static uint16_t count_differing_bits(const uint8_t *state, const uint8_t *other, size_t size) {
    int count = 0;
    for (size_t first = 0; first < size; first += sizeof(uint64_t)) {
        uint64_t words[2] = {0};
        memcpy(&words[0], state + first, lg_min(sizeof *words, size - first));
        memcpy(&words[1], other + first, lg_min(sizeof *words, size - first));
        count += __builtin_popcountll(words[0] ^ words[1]);
    }
    return (uint16_t)count;
}

static void compute_labels(void *task_args, size_t index, size_t worker) {
    (void)worker;
    static const uint8_t ZEROS[LG_MAX_ROUND_SUBKEYS];
    const label_args *args = task_args;
    lg_span rows = lg_get_chunk_span(args->batch->traces.rows, ROWS_PER_TASK, index);
    lg_batch batch = lg_batch_slice_rows(args->batch, rows);
    size_t variable_count = count_variables(args->params), size = args->params->state_size;
    uint8_t states[2][ROWS_PER_TASK * LG_MAX_ROUND_SUBKEYS];
    for (size_t round = 0; 2 * round < variable_count; round++) {
        compute_states(args->params, &batch, round, states[round % 2]);
        for (size_t row = 0; row < rows.count; row++) {
            uint16_t *label = args->labels + (rows.first + row) * variable_count + 2 * round;
            const uint8_t *state = states[round % 2] + row * size;
            label[0] = count_differing_bits(state, ZEROS, size);
            if (round)
                label[-1] = count_differing_bits(state, states[1 - round % 2] + row * size, size);
        }
    }
}

static lg_status add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error) {
    lg_sums_layout layout = get_sums_layout(analyzer);
    LG_TRY(lg_buffer_reserve(&analyzer->derived_labels,
                             batch->traces.rows * layout.variables * sizeof(uint16_t), error));
    label_args args = {analyzer->method_state, batch, analyzer->derived_labels.bytes};
    LG_TRY(lg_run_tasks(context, lg_ceil_div(batch->traces.rows, ROWS_PER_TASK), compute_labels,
                        &args, error));
    labels = (lg_labels){args.labels, layout.variables, layout.classes};
    return lg_analyzer_update_sums(analyzer, 0, context, batch->traces, labels, error);
}

static void measure_panel(void *task_args, size_t panel, size_t worker) {
    (void)worker;
    const lg_analyzer *analyzer = task_args;
    lg_detect_result *result = ((const state_params *)analyzer->method_state)->result;
    const lg_sums *sums = lg_analyzer_get_sums(analyzer, 0);
    lg_span lanes = lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel);
    lg_moments total;
    lg_sums_compute_total_moments(sums, panel, &total);
    _Alignas(64) double deviations[(8 * LG_MAX_ROUND_SUBKEYS + 1) * LG_PANEL];
    for (size_t variable = 0; variable < sums->layout.variables; variable++) {
        const uint64_t *counts = lg_sums_get_counts(sums, variable);
        double mean = 0, squares = 0, products[LG_PANEL] = {0};
        lg_sums_compute_deviations(sums, panel, variable, total.mean, deviations);
        for (size_t weight = 0; weight < sums->layout.classes; weight++)
            mean += (double)(counts[weight] * weight) / total.count;
        for (size_t weight = 0; weight < sums->layout.classes; weight++) {
            double x = (double)weight - mean;
            squares += (double)counts[weight] * x * x;
            for (size_t j = 0; j < LG_PANEL && counts[weight]; j++)
                products[j] += x * deviations[weight * LG_PANEL + j];
        }
        size_t index = variable * analyzer->shape.samples + analyzer->columns.first + lanes.first;
        for (size_t j = 0; j < lanes.count; j++) {
            bool is_testable =
                lg_classify_column(&total, j) == LG_USABLE && squares > 0.5 && total.count > 2;
            double r = result->statistic.values[index + j] =
                is_testable ? products[j] / sqrt(squares * total.sums[2][j]) : NAN;
            result->log10_p.values[index + j] =
                is_testable ? lg_compute_log_correlation_tails(r, total.count - 2) / M_LN10 : NAN;
        }
    }
}

static lg_status measure_block(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    lg_sums *sums = lg_analyzer_get_sums(analyzer, 0);
    lg_sums_finalize_state(sums, context);
    return lg_run_tasks(context, sums->panels, measure_panel, analyzer, error);
}

static lg_status test_source(lg_evaluator *evaluator, lg_source_kind kind, state_params params,
                             lg_error *error) {
    static const lg_method METHOD = {create_state, get_column_bytes, start_block, add_batch,
                                     measure_block};
    lg_batch_source *source = evaluator->sources[kind];
    LG_SCOPED(lg_detect_result) detection = NULL;
    LG_TRY(lg_detect_result_create(&evaluator->params.detect, &detection, error));
    detection->params.tvla = false;
    LG_TRY(lg_array_allocate(&detection->statistic,
                             (size_t[4]){count_variables(&params), source->shape.samples}, error));
    LG_TRY(lg_array_allocate(&detection->log10_p, detection->statistic.shape, error));
    params.result = detection;
    detection->variable_count = count_variables(&params);
    lg_analyzer settings = lg_get_single_run_settings(evaluator->context, source);
    settings.method = &METHOD;
    LG_SCOPED(lg_analyzer) analyzer = NULL;
    LG_TRY(lg_analyzer_create(&settings, &params, &analyzer, error));
    LG_TRY(lg_run_analyzers(&analyzer, 1, evaluator->context, source, false, error));
    return lg_add_member(evaluator,
                         (lg_family_member){LG_MEMBER_WHOLE_STATE, kind, 1, LG_TAKE(detection)},
                         NULL, error);
}

lg_status lg_run_whole_state_stage(lg_evaluator *evaluator, lg_error *error) {
    const lg_cipher *cipher = lg_resolve_cipher(evaluator->params.attack.cipher);
    const size_t *width = evaluator->sources[LG_PREPROCESSED]->shape.width;
    const lg_key_variant *variant = lg_cipher_find_key_variant(cipher, width[LG_KEY]);
    state_params params = {cipher, variant ? variant->round_count : 0,
                           .ends_in_ciphertext = cipher->has_byte_inputs};
    if (!variant || width[LG_PLAINTEXT] != cipher->block_size ||
        lg_check_target(cipher, LG_SBOX_IN, params.round_count, width[LG_PLAINTEXT], width[LG_KEY],
                        &params.state_size, NULL) != LG_OK) {
        evaluator->stage->status = LG_STAGE_INAPPLICABLE;
        return LG_OK;
    }
    for (lg_source_kind kind = LG_PREPROCESSED; kind <= LG_RAW; kind++)
        if (evaluator->sources[kind])
            LG_TRY(test_source(evaluator, kind, params, error));
    return LG_OK;
}
