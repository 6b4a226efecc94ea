/* What a capture's metadata allow an evaluation to test. */
#include <string.h>

#include "evaluate/stages.h"
#include "model/default_targets.h"

typedef struct {

    uint8_t first_key[256];
    bool has_varying_key;
} metadata_scan;

static lg_status scan_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    (void)error;
    metadata_scan *scan = user;
    size_t key_size = lg_min(batch->key.columns, sizeof scan->first_key);
    if (batch->key.data && first_row == 0)
        memcpy(scan->first_key, batch->key.data, key_size);
    for (size_t row = 0; batch->key.data && row < batch->key.rows && !scan->has_varying_key; row++)
        scan->has_varying_key =
            memcmp(lg_matrix_get_address(batch->key, row, 0), scan->first_key, key_size) != 0;
    return LG_OK;
}

lg_status lg_plan_from_metadata(lg_evaluator *evaluator, lg_error *error) {
    lg_batch_source *source = lg_capture_get_raw_source(evaluator->capture);
    const lg_partition_params *requested = &evaluator->params.detect.partition;
    const size_t *width = source->shape.width;
    lg_metadata_plan *plan = &evaluator->plan;
    lg_partition_params_init(&plan->groups);
    plan->groups.fixed_plaintext = requested->fixed_plaintext;
    plan->groups.fixed_key = requested->fixed_key;
    LG_TRY(lg_detect_fixed_input(&plan->groups, source, error));
    plan->is_fixed_vs_random = lg_has_fixed_input(&plan->groups);
    if (!plan->is_fixed_vs_random && !width[LG_LABELS] && !width[LG_PLAINTEXT] &&
        !width[LG_CIPHERTEXT])
        return lg_fail(error, LG_BAD_INPUT,
                       "no labels, plaintexts or ciphertexts were found; pass --labels, "
                       "--plaintext or --ciphertext");
    for (lg_field field = LG_PLAINTEXT; field <= LG_CIPHERTEXT; field++)
        plan->has_text[field] = width[field] && !plan->is_fixed_vs_random;
    metadata_scan scan = {0};
    lg_pass_request request = {"reading keys", {0, LG_UNKNOWN}, .fields = 1U << LG_KEY};
    if (width[LG_KEY])
        LG_TRY(lg_source_run_pass(source, request, scan_batch, &scan, error));
    plan->has_fixed_key = !scan.has_varying_key;
    if (width[LG_LABELS] && !lg_has_fixed_input(requested)) {
        lg_label_range range;
        LG_TRY(lg_scan_label_range(source, &range, error));
        lg_partition_params_init(&plan->groups);
        plan->label_class_count = lg_apply_label_range(&plan->groups, range);
        plan->groups.class_count = lg_plan_has_table_groups(plan) ? 0 : plan->label_class_count;
    }
    lg_attack_params attack = evaluator->params.attack;
    return lg_resolve_attack_params(source, &attack, &evaluator->params.attack, error);
}

bool lg_evaluator_has_key(const lg_evaluator *evaluator) {
    return lg_cipher_accepts_key_size(lg_resolve_cipher(evaluator->params.attack.cipher),
                                      evaluator->sources[LG_PREPROCESSED]->shape.width[LG_KEY]);
}

size_t lg_list_tested_targets(const lg_evaluator *evaluator, lg_target targets[LG_TARGETS]) {
    const lg_cipher *cipher = lg_resolve_cipher(evaluator->params.attack.cipher);
    const size_t *width = evaluator->sources[LG_PREPROCESSED]->shape.width;
    lg_target selected[] = {evaluator->result->has_key_leak && evaluator->result->attack
                                ? evaluator->result->attack->target
                                : evaluator->params.attack.target,
                            LG_NO_TARGET};
    size_t count = 0;
    if (!lg_evaluator_has_key(evaluator))
        return 0;
    for (const lg_target *target = selected[0] == LG_NO_TARGET ? cipher->default_targets : selected;
         *target != LG_NO_TARGET; target++) {
        lg_field field = lg_target_get_input_field(*target);
        if (evaluator->plan.has_text[field] && lg_target_needs_key(*target) &&
            (*target != LG_SBOX_IN || count == 0) &&
            lg_check_target(cipher, *target, 1, width[field], width[LG_KEY], &(size_t){0}, NULL) ==
                LG_OK)
            targets[count++] = *target;
    }
    return count;
}
