/* An attack that takes batches or keeps a state: its part of the state's header. */
#include <string.h>

#include "analysis/cipher_identification.h"
#include "attack/predictions.h"
#include "attack/unprofiled.h"
#include "command/analysis.h"
#include "command/attack_command.h"
#include "util/parse.h"

static json_t *encode_hex(const void *bytes, size_t count) {
    char hex[2 * LG_VALUES + 1];
    lg_format_hex(bytes, count, hex);
    return json_string(hex);
}

static size_t decode_hex(const json_t *hex, void *bytes, size_t capacity) {
    return json_is_string(hex) ? lg_parse_hex(json_string_value(hex), bytes, capacity) : 0;
}

static lg_status resolve_options(lg_job *job, const lg_source_shape *shape, lg_batch_source *source,
                                 lg_error *error) {
    lg_attack_params params = lg_job_get_attack_params(job);
    if (params.method == LG_TEMPLATE || job->attack.template_path || job->attack.profile.count)
        return lg_fail(error, LG_BAD_USAGE, "a template needs a whole capture, not batches");
    if (params.model == LG_NO_MODEL)
        LG_TRY(lg_job_set(job, "model",
                          lg_get_model_name(lg_get_default_attack_model(params.method)), error));
    if (job->attack.intermediates.count)
        params.intermediates.data = job; /* only its presence matters here */
    else if (source && !params.cipher)
        LG_TRY(lg_identify_cipher(source, &params.cipher, error));
    lg_target_list targets = lg_list_state_targets(&params, shape);
    lg_target_choice first = targets.items[0];
    if (first.cipher && first.cipher != lg_resolve_cipher(job->partition.cipher))
        LG_TRY(lg_job_set(job, "cipher", first.cipher->name, error));
    if (targets.count == 1 && first.target != job->partition.target)
        LG_TRY(lg_job_set(job, "target", lg_get_target_name(first.target), error));
    return LG_OK;
}

static lg_status decode_intermediates(const json_t *rows, lg_value_table *table, lg_matrix *matrix,
                                      lg_error *error) {
    size_t row_count = lg_min(json_array_size(rows), LG_VALUES), column_count = 0;
    for (size_t input = 0; input < row_count; input++)
        column_count = decode_hex(json_array_get(rows, input), table->at[input], LG_VALUES);
    if (row_count < 2 || column_count < 2)
        return lg_fail(error, LG_BAD_INPUT, "the saved table of intermediates is damaged");
    *matrix = lg_matrix_slice_columns(lg_matrix_of(table, LG_U8, row_count, LG_VALUES),
                                      (lg_span){0, column_count});
    return LG_OK;
}

/* Keeps the saved targets, whatever the memory limit is now. */
static void restrict_targets(lg_target_list *targets, const json_t *saved) {
    size_t count = 0;
    for (size_t i = 0; i < targets->count; i++) {
        const char *name = json_string_value(json_array_get(saved, count));
        if (name && strcmp(name, lg_get_target_name(targets->items[i].target)) == 0)
            targets->items[count++] = targets->items[i];
    }
    targets->count = lg_max(count, 1);
}

/* Records what determines the accumulators, and checks it against a loaded state. */
static lg_status share_definition(lg_analysis *analysis, bool has_many_targets, lg_error *error) {
    json_auto_t *definition = json_object();
    const lg_hypothesis *hypothesis = lg_get_attack_hypothesis(analysis->analyzer, 0);
    if (hypothesis->kind == LG_TABLE_HYPOTHESIS) {
        json_t *rows = json_array();
        for (size_t input = 0; input < hypothesis->input_count; input++)
            json_array_append_new(
                rows, encode_hex(hypothesis->tables->at[input], hypothesis->candidate_count));
        json_object_set_new(definition, "intermediates", rows);
    }
    if (has_many_targets) {
        json_t *names = json_array();
        for (size_t i = 0; (hypothesis = lg_get_attack_hypothesis(analysis->analyzer, i)); i++)
            json_array_append_new(names, json_string(lg_hypothesis_get_name(hypothesis)));
        json_object_set_new(definition, "targets", names);
    }
    const json_t *saved = json_object_get(analysis->shared, "intermediates");
    if (saved && !json_equal(saved, json_object_get(definition, "intermediates")))
        return lg_fail(error, LG_BAD_INPUT, "--intermediates differs from the saved table");
    saved = json_object_get(analysis->shared, "targets");
    if (saved && !json_equal(saved, json_object_get(definition, "targets")))
        return lg_fail(error, LG_BAD_INPUT,
                       "the state holds %zu targets: it needs its --memory, and no --target",
                       json_array_size(saved));
    json_object_update(analysis->shared, definition);
    return LG_OK;
}

static void import_evidence(lg_analysis *analysis) {
    const json_t *notes = analysis->notes, *pairs = json_object_get(notes, "pairs");
    const lg_hypothesis *hypothesis = NULL;
    for (size_t i = 0; (hypothesis = lg_get_attack_hypothesis(analysis->analyzer, i)); i++) {
        lg_key_evidence *evidence = lg_get_attack_evidence(analysis->analyzer, i);
        /* Format 1 has one target, and its subkeys in `shared`. */
        const json_t *subkeys = json_object_get(analysis->shared, "true subkeys");
        subkeys = subkeys ? subkeys : json_array_get(json_object_get(notes, "subkeys"), i);
        bool is_valid = decode_hex(subkeys, evidence->correct_subkeys, LG_MAX_SUBKEYS) ==
                        hypothesis->subkeys.count;
        for (size_t j = 0; j < hypothesis->subkeys.count; j++)
            is_valid &= evidence->correct_subkeys[j] < hypothesis->candidate_count;
        evidence->has_correct_subkeys = is_valid;
        evidence->keys_vary = json_object_get(notes, "keys_vary") != NULL;
        decode_hex(json_object_get(notes, "key_digest"), evidence->key_digest, LG_KEY_DIGEST_SIZE);
        for (size_t j = 0; j < LG_MAX_TEXT_PAIRS; j++)
            evidence->pair_count +=
                decode_hex(json_array_get(pairs, j), &evidence->pairs[evidence->pair_count],
                           sizeof(lg_text_pair)) == sizeof(lg_text_pair);
    }
    json_object_del(analysis->shared, "true subkeys");
}

static void export_state(lg_analysis *analysis) {
    const lg_key_evidence *evidence = lg_get_attack_evidence(analysis->analyzer, 0);
    json_t *notes = analysis->notes, *pairs = json_array(), *subkeys = json_array();
    for (size_t i = 0; i < evidence->pair_count; i++)
        json_array_append_new(pairs, encode_hex(&evidence->pairs[i], sizeof(lg_text_pair)));
    json_object_set_new(notes, "pairs", pairs);
    if (evidence->keys_vary)
        json_object_set_new(notes, "keys_vary", json_true());
    if (lg_key_evidence_has_digest(evidence))
        json_object_set_new(notes, "key_digest",
                            encode_hex(evidence->key_digest, LG_KEY_DIGEST_SIZE));
    const lg_hypothesis *hypothesis = NULL;
    for (size_t i = 0; (hypothesis = lg_get_attack_hypothesis(analysis->analyzer, i)); i++) {
        evidence = lg_get_attack_evidence(analysis->analyzer, i);
        if (analysis->job->common.show_key && evidence->has_correct_subkeys)
            json_array_append_new(subkeys,
                                  encode_hex(evidence->correct_subkeys, hypothesis->subkeys.count));
    }
    json_object_set_new(notes, "subkeys", subkeys);
}

static lg_status create_analyzer(lg_analysis *analysis, lg_analyzer settings, lg_error *error) {
    LG_SCOPED(lg_attack_inputs) inputs = NULL;
    LG_TRY(lg_job_load_attack_inputs(analysis->job, NULL, &inputs, error));
    lg_attack_params *params = &inputs->params;
    LG_OWNED lg_value_table *table = NULL;
    const json_t *rows = json_object_get(analysis->shared, "intermediates");
    if (rows && !params->intermediates.data) {
        LG_TRY(LG_NEW(table, 1, error));
        LG_TRY(decode_intermediates(rows, table, &params->intermediates, error));
    }
    if (lg_uses_predictions(params))
        return lg_fail(error, LG_BAD_USAGE,
                       "--hypotheses, and --intermediates with real values or more than 256 rows "
                       "or columns, need a whole capture, not batches or a state");
    /* A resolved job has no target only for the labels, or for all default targets. */
    params->cipher = lg_resolve_cipher(params->cipher);
    params->prefers_labels |= params->intermediates.data && params->target == LG_NO_TARGET;
    lg_source_shape shape = settings.shape;
    const json_t *saved_targets = json_object_get(analysis->shared, "targets");
    shape.is_piped &= !saved_targets;
    lg_attack_analyzer_params method_params = {params, lg_list_state_targets(params, &shape)};
    bool has_many_targets = method_params.targets.count > 1;
    if (saved_targets)
        restrict_targets(&method_params.targets, saved_targets);
    settings.method = &lg_attack_analyzer_method;
    LG_TRY(lg_analyzer_create(&settings, &method_params, &analysis->analyzer, error));
    import_evidence(analysis);
    return share_definition(analysis, has_many_targets, error);
}

static lg_status write_result(lg_analysis *analysis, lg_context *context, lg_batch_source *source,
                              bool may_defer, lg_result *result, lg_error *error) {
    (void)may_defer;
    LG_SCOPED(lg_attack_result) attack = NULL;
    LG_TRY(lg_compute_attack_result(analysis->analyzer, context, source, &attack, error));
    return lg_serialize_attack_result(attack, lg_job_get_key_disclosure(analysis->job), result,
                                      error);
}

const lg_analysis_type lg_attack_analysis = {
    .resolve_options = resolve_options,
    .create_analyzer = create_analyzer,
    .write_result = write_result,
    .export_state = export_state,
};
