#include "attack/unprofiled.h"

#include <math.h>
#include <string.h>

#include "attack/distinguisher.h"
#include "attack/target_selection.h"
#include "util/array.h"
#include "util/warnings.h"

/* A history step costs as much as the result, so a wide capture gets fewer. */
enum { NARROW_STEPS = 18, WIDE_STEPS = 6, WIDE_DISTANCE_STEPS = 3, WIDE_CELL_COUNT = 1 << 13 };

typedef struct {
    size_t key_size;
    uint64_t budget;
    bool needs_candidate_statistic, has_fixed_key;
    size_t attack_count;
    lg_attack attacks[LG_MAX_DEFAULT_TARGETS];
    lg_warning_list warnings;
} method_state;

_Static_assert(LG_MAX_DEFAULT_TARGETS *LG_SLOTS_PER_TARGET <= LG_MAX_ACCUMULATORS,
               "each target has its slots");

static const lg_distinguisher *const DISTINGUISHERS[] = {&lg_cpa, &lg_dom, &lg_mia, &lg_lra,
                                                         &lg_cpa2};

lg_model lg_get_default_attack_model(lg_attack_method method) {
    return method == LG_TEMPLATE ? LG_NO_MODEL : DISTINGUISHERS[method]->default_model;
}

lg_target_list lg_list_state_targets(const lg_attack_params *params, const lg_source_shape *shape) {
    lg_target_list list = lg_list_default_targets(params, shape);
    while (list.items[list.count - 1].cipher != list.items[0].cipher)
        list.count--;
    return list;
}

static void clear_attack(lg_attack *attack) {
    lg_hypothesis_clear(&attack->hypothesis);
    lg_attack_result_destroy(attack->result);
    lg_release(attack->peaks);
    lg_release(attack->pairs);
    lg_release(attack->inputs.bytes);
    lg_release(attack->scratch.bytes);
    *attack = (lg_attack){0};
}

static void clear_state(void *opaque) {
    method_state *state = opaque;
    for (size_t i = 0; i < LG_COUNT(state->attacks); i++)
        clear_attack(&state->attacks[i]);
    lg_warnings_clear(&state->warnings);
}

static size_t sum_column_bytes(const method_state *state, size_t attack_count) {
    size_t total = 0;
    for (const lg_attack *attack = state->attacks; attack < state->attacks + attack_count; attack++)
        total += attack->shares_slots ? 0 : attack->distinguisher->get_column_bytes(attack);
    return total;
}

static lg_status create_attack(lg_analyzer *analyzer, const lg_attack_params *params,
                               lg_target_choice choice, lg_error *error) {
    method_state *state = analyzer->method_state;
    size_t index = state->attack_count;
    lg_attack *attack = &state->attacks[index];
    *attack = (lg_attack){
        .analyzer = analyzer,
        .distinguisher = DISTINGUISHERS[params->method],
        .model = params->model == LG_NO_MODEL ? lg_get_default_attack_model(params->method)
                                              : params->model,
        .first_slot = index * LG_SLOTS_PER_TARGET,
        .column_count = analyzer->shape.samples,
    };
    const lg_hypothesis *hypothesis = &attack->hypothesis, *first = &state->attacks->hypothesis;
    LG_TRY(lg_hypothesis_init(&attack->hypothesis, params, &analyzer->shape, choice, error));
    if (hypothesis->kind == LG_LABEL_HYPOTHESIS)
        return lg_fail(error, LG_BAD_USAGE,
                       "labels alone give no guesses to score; pass --plaintext or --ciphertext, "
                       "or --intermediates to take the labels as inputs, or --method template");
    attack->shares_slots = index && hypothesis->field == first->field && !hypothesis->is_distance &&
                           !first->is_distance;
    attack->first_slot = attack->shares_slots ? 0 : attack->first_slot;
    attack->remaps_inputs =
        hypothesis->is_xor && analyzer->shape.width[LG_KEY] && !state->has_fixed_key;
    LG_TRY(attack->distinguisher->create_state(attack, error));
    size_t size = sum_column_bytes(state, index + 1) * analyzer->shape.samples;
    if (index && size > analyzer->memory_limit / 4 * 3)
        return lg_fail(error, LG_NO_MEMORY, "it needs --memory %zuMB or more",
                       lg_ceil_div(size / 3 * 4 + 8, 1000000));
    state->attack_count++;
    return LG_OK;
}

static lg_status create_state(lg_analyzer *analyzer, const void *opaque, lg_error *error) {
    const lg_attack_analyzer_params *settings = opaque;
    const lg_attack_params *params = settings->params;
    if (params->method == LG_TEMPLATE || params->hypotheses.data || params->pair_count)
        return lg_fail(error, LG_BAD_USAGE,
                       "templates, --hypotheses and --pairs need a whole capture, not batches");
    method_state *state = analyzer->method_state = lg_alloc(1, sizeof *state, error);
    if (!state)
        return LG_NO_MEMORY;
    state->budget = params->budget;
    state->has_fixed_key = settings->has_fixed_key;
    state->needs_candidate_statistic = params->needs_candidate_statistic;
    LG_TRY(create_attack(analyzer, params, settings->targets.items[0], error));
    for (size_t i = 1; i < lg_min(settings->targets.count, LG_COUNT(state->attacks)); i++) {
        lg_error cause;
        if (create_attack(analyzer, params, settings->targets.items[i], &cause) == LG_OK)
            continue;
        clear_attack(&state->attacks[state->attack_count]);
        lg_warnings_add(&state->warnings, "the target %s was not attacked: %s",
                        lg_get_target_name(settings->targets.items[i].target), cause.message);
    }
    const lg_hypothesis *hypothesis = &state->attacks->hypothesis;
    analyzer->partition = lg_partition_create_by_text(hypothesis->field, &hypothesis->subkeys);
    if (hypothesis->field == LG_LABELS) {
        analyzer->partition.kind = LG_BY_LABELS;
        analyzer->partition.label_limit = hypothesis->input_count;
    }
    analyzer->extra_field_mask = LG_EVIDENCE_FIELDS;
    LG_TRY(lg_resolve_key_size(params, hypothesis, &analyzer->shape, &state->key_size, error));
    analyzer->needs_second_pass |= lg_requires_inner_round(hypothesis, state->key_size);
    size_t cell_count = state->attacks->column_count * hypothesis->subkeys.count;
    if (lg_hypothesis_accepts_key(hypothesis, analyzer->shape.width[LG_KEY]))
        analyzer->default_checkpoint_count = cell_count <= WIDE_CELL_COUNT ? NARROW_STEPS
                                             : hypothesis->is_distance     ? WIDE_DISTANCE_STEPS
                                                                           : WIDE_STEPS;
    return LG_OK;
}

static size_t get_column_bytes(const lg_analyzer *analyzer, size_t class_count) {
    (void)class_count;
    const method_state *state = analyzer->method_state;
    return state->attacks->pairs ? 0 : sum_column_bytes(state, state->attack_count);
}

static lg_status start_block(lg_analyzer *analyzer, lg_error *error) {
    method_state *state = analyzer->method_state;
    analyzer->cost_per_row = 0;
    for (lg_attack *attack = state->attacks; attack < state->attacks + state->attack_count;
         attack++)
        if (!attack->shares_slots)
            LG_TRY(attack->distinguisher->start_block(attack, error));
    return LG_OK;
}

static lg_status add_attack_batch(lg_attack *attack, lg_context *context, const lg_batch *batch,
                                  lg_error *error) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    bool has_key = batch->key.data && lg_hypothesis_accepts_key(hypothesis, batch->key.columns);
    lg_inputs inputs;
    LG_TRY(lg_hypothesis_read_inputs(hypothesis, batch, attack->analyzer->trace_count, has_key,
                                     &attack->inputs, &inputs, error));
    lg_key_evidence_add_batch(&attack->evidence, hypothesis, batch,
                              has_key ? inputs.correct : NULL);
    if (attack->shares_slots)
        return LG_OK;
    /* If keys vary, each input is replaced by the one with the same value under the first key. */
    size_t count = hypothesis->subkeys.count;
    if (has_key && hypothesis->is_xor && attack->evidence.keys_vary)
        for (size_t i = 0; i < batch->traces.rows * count; i++)
            inputs.inputs[i] ^= inputs.correct[i] ^ attack->evidence.correct_subkeys[i % count];
    return attack->distinguisher->add_batch(attack, context, batch->traces, inputs, error);
}

static lg_status add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error) {
    (void)labels;
    method_state *state = analyzer->method_state;
    for (size_t i = 0; i < state->attack_count; i++) {
        lg_field field = state->attacks[i].hypothesis.field;
        lg_matrix texts = lg_batch_get_field(batch, field);
        if (!texts.data || texts.columns != analyzer->shape.width[field])
            return lg_fail(error, LG_BAD_INPUT,
                           "the traces so far came with %zu columns of %s, and these do not; "
                           "supply them, or start again with one --target",
                           analyzer->shape.width[field], lg_get_field_name(field));
        LG_TRY(lg_key_evidence_check_batch(&state->attacks[i].evidence, batch, error));
    }
    for (size_t i = 0; i < state->attack_count; i++)
        LG_TRY(add_attack_batch(&state->attacks[i], context, batch, error));
    return LG_OK;
}

/* Updates `best` with the peaks of the current columns. */
static lg_status update_peaks(lg_attack *attack, lg_context *context, bool needs_curves,
                              lg_peak *best, lg_error *error) {
    const method_state *state = attack->analyzer->method_state;
    lg_peak_tracker tracker = {
        .kernels = lg_candidate_kernels_select(context),
        .subkey_count = attack->hypothesis.subkeys.count,
        .candidate_count = attack->hypothesis.candidate_count,
        .column_count = attack->column_count,
        .worker_count = lg_context_get_thread_count(context),
        .is_squared = attack->distinguisher->is_squared,
        .correct_subkeys =
            attack->evidence.has_correct_subkeys ? attack->evidence.correct_subkeys : NULL,
        .curves = needs_curves ? attack->result : NULL,
    };
    size_t size = tracker.subkey_count * tracker.candidate_count;
    LG_OWNED lg_peak *peaks = NULL;
    LG_TRY(LG_NEW(peaks, tracker.worker_count * size, error));
    tracker.peaks = peaks;
    if (needs_curves)
        LG_TRY(lg_allocate_curves(attack->result, attack->column_count, tracker.correct_subkeys,
                                  state->needs_candidate_statistic, error));
    LG_TRY(attack->distinguisher->track_peaks(attack, context, &tracker, error));
    for (size_t i = 0; i < size; i++) {
        lg_peak peak = lg_peak_tracker_get_peak(&tracker, i);
        best[i] = peak.strength > best[i].strength ? peak : best[i];
    }
    return LG_OK;
}

static lg_status ensure_result(lg_attack *attack, lg_error *error) {
    if (attack->result)
        return LG_OK;
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    lg_release(LG_TAKE(attack->peaks));
    LG_TRY(LG_NEW(attack->peaks, hypothesis->subkeys.count * hypothesis->candidate_count, error));
    return lg_attack_result_create_for_hypothesis(hypothesis, &attack->result, error);
}

static lg_status measure_block(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    method_state *state = analyzer->method_state;
    for (lg_attack *attack = state->attacks; attack < state->attacks + state->attack_count;
         attack++) {
        LG_TRY(ensure_result(attack, error));
        if (!analyzer->is_rewindable) /* an earlier measurement may have been interrupted */
            memset(attack->peaks, 0,
                   lg_array_count_values(&attack->result->scores) * sizeof *attack->peaks);
        LG_TRY(update_peaks(attack, context, true, attack->peaks, error));
    }
    lg_moments total;
    for (size_t i = 0; i < analyzer->columns.count; i++) {
        if (i % LG_PANEL == 0)
            lg_sums_compute_total_moments(lg_analyzer_get_sums(analyzer, 0), i / LG_PANEL, &total);
        analyzer->column_states[analyzer->columns.first + i] =
            lg_classify_column(&total, i % LG_PANEL);
    }
    return LG_OK;
}

static lg_status record_attack_step(lg_attack *attack, lg_context *context, size_t step,
                                    lg_error *error) {
    const lg_analyzer *analyzer = attack->analyzer;
    LG_TRY(ensure_result(attack, error));
    LG_TRY(lg_attack_result_allocate_history(attack->result, context, analyzer->checkpoints.count,
                                             error));
    if (step + 1 == analyzer->checkpoints.count &&
        (analyzer->is_rewindable || !analyzer->history_step))
        return LG_OK; /* a copy of the final scores */
    size_t size = lg_array_count_values(&attack->result->scores);
    LG_OWNED lg_peak *peaks = NULL;
    LG_TRY(LG_NEW(peaks, size, error));
    LG_TRY(update_peaks(attack, context, false, peaks, error));
    double *scores = attack->result->history_scores.values + step * size;
    for (size_t i = 0; i < size; i++)
        scores[i] = fmax(scores[i], attack->distinguisher->compute_score(
                                        peaks[i].strength, (double)analyzer->trace_count));
    return LG_OK;
}

static lg_status record_checkpoint(lg_analyzer *analyzer, lg_context *context, size_t index,
                                   lg_error *error) {
    method_state *state = analyzer->method_state;
    for (size_t i = 0; i < state->attack_count; i++)
        LG_TRY(record_attack_step(&state->attacks[i], context, index, error));
    return LG_OK;
}

static lg_array *get_history(lg_analyzer *analyzer, size_t index) {
    method_state *state = analyzer->method_state;
    lg_attack_result *result = index < state->attack_count ? state->attacks[index].result : NULL;
    return result ? &result->history_scores : NULL;
}

static lg_status merge_state(lg_analyzer *analyzer, const lg_analyzer *other, lg_error *error) {
    method_state *state = analyzer->method_state;
    const method_state *added = other->method_state;
    lg_key_evidence merged[LG_COUNT(state->attacks)];
    for (size_t i = 0; i < state->attack_count; i++) {
        const lg_hypothesis *expected = &state->attacks[i].hypothesis;
        const lg_hypothesis *actual = &added->attacks[i].hypothesis;
        if (added->attack_count != state->attack_count ||
            actual->round.target != expected->round.target ||
            actual->round.cipher != expected->round.cipher)
            return lg_fail(error, LG_BAD_INPUT,
                           "the two states differ in their targets; save both with one --target");
        if (memcmp(actual->tables, expected->tables, sizeof *actual->tables) != 0)
            return lg_fail(error, LG_BAD_INPUT,
                           "the two sets of traces differ in their intermediates");
        merged[i] = state->attacks[i].evidence;
        LG_TRY(lg_key_evidence_merge(&merged[i], &added->attacks[i].evidence, error));
    }
    for (size_t i = 0; i < state->attack_count; i++)
        state->attacks[i].evidence = merged[i];
    return LG_OK;
}

const lg_method lg_attack_analyzer_method = {
    .create_state = create_state,
    .get_column_bytes = get_column_bytes,
    .start_block = start_block,
    .add_batch = add_batch,
    .measure_block = measure_block,
    .record_checkpoint = record_checkpoint,
    .merge_state = merge_state,
    .get_history = get_history,
    .clear_state = clear_state,
};

static lg_status measure_remaining_pairs(lg_attack *attack, lg_context *context,
                                         lg_batch_source *source, lg_error *error) {
    size_t size = attack->pair_block.count;
    for (size_t block = 1; attack->pairs && block * size < attack->column_count; block++) {
        attack->pair_block = lg_get_chunk_span(attack->column_count, size, block);
        LG_TRY(lg_run_analyzers(&attack->analyzer, 1, context, source, false, error));
    }
    return LG_OK;
}

static lg_status complete_attack(lg_attack *attack, lg_context *context, lg_error *error) {
    const method_state *state = attack->analyzer->method_state;
    const lg_source_shape *shape = &attack->analyzer->shape;
    lg_attack_result *result = attack->result;
    while (DISTINGUISHERS[result->method] != attack->distinguisher)
        result->method++;
    result->model = attack->model;
    result->method_title = attack->distinguisher->title;
    result->statistic_name = attack->distinguisher->statistic_name;
    if (attack->pairs)
        LG_TRY(lg_array_allocate(&result->pairs, (size_t[4]){attack->column_count, 2}, error));
    for (size_t i = 0; attack->pairs && i < attack->column_count; i++) {
        result->pairs.values[2 * i] = (double)lg_get_sample_position(shape, attack->pairs[i].x);
        result->pairs.values[2 * i + 1] = (double)lg_get_sample_position(shape, attack->pairs[i].y);
    }
    lg_select_best_candidates(attack);
    lg_compute_envelope(result);
    return lg_complete_attack_result(result, context, &attack->hypothesis, &attack->evidence,
                                     state->key_size, state->budget, error);
}

lg_status lg_compute_attack_result(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_attack_result **result,
                                   lg_error *error) {
    method_state *state = analyzer->method_state;
    LG_TRY(measure_remaining_pairs(state->attacks, context, source, error));
    __attribute__((cleanup(lg_trace_summary_clear))) lg_trace_summary summary = {0};
    lg_status status = lg_analyzer_complete_measurement(analyzer, context, &summary, error);
    LG_SCOPED(lg_attack_result) best = NULL;
    for (size_t i = 0; i < state->attack_count; i++) {
        lg_attack *attack = &state->attacks[i];
        if (status == LG_OK && !lg_is_attack_decisive(best) &&
            (status = complete_attack(attack, context, error)) == LG_OK)
            lg_keep_better_result(&best, LG_TAKE(attack->result));
        lg_attack_result_destroy(LG_TAKE(attack->result));
    }
    LG_TRY(status);
    if (!best)
        return lg_fail(error, LG_BAD_USAGE, "the state holds no target");
    best->traces = summary;
    summary = (lg_trace_summary){0};
    if (!lg_is_attack_decisive(best))
        lg_warnings_merge(&best->warnings, &state->warnings);
    *result = LG_TAKE(best);
    return LG_OK;
}

const lg_hypothesis *lg_get_attack_hypothesis(const lg_analyzer *analyzer, size_t target_index) {
    const method_state *state = analyzer->method_state;
    return target_index < state->attack_count ? &state->attacks[target_index].hypothesis : NULL;
}

lg_key_evidence *lg_get_attack_evidence(const lg_analyzer *analyzer, size_t target_index) {
    return &((method_state *)analyzer->method_state)->attacks[target_index].evidence;
}
