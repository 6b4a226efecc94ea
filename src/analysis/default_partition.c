/* Selects the partition when the parameters name none. */
#include <string.h>

#include "analysis/partition.h"

/* Finds any value that more than 1 / (CANDIDATES + 1) of the traces share (Misra and Gries). */
enum { CANDIDATE_COUNT = 15 };

typedef struct {
    lg_field field;
    size_t width, row_count;
    bool is_exact_pass; /* the second scan, which counts the candidates exactly */
    uint8_t values[CANDIDATE_COUNT][LG_MAX_KEY_LENGTH];
    size_t counts[CANDIDATE_COUNT];
} frequency_counter;

static void count_value(frequency_counter *counter, const uint8_t *value) {
    size_t unused = CANDIDATE_COUNT;
    for (size_t i = 0; i < CANDIDATE_COUNT; i++) {
        if (value[0] == counter->values[i][0] &&
            !memcmp(value, counter->values[i], counter->width)) {
            counter->counts[i]++;
            return;
        }
        unused = counter->counts[i] ? unused : i;
    }
    if (counter->is_exact_pass)
        return;
    if (unused < CANDIDATE_COUNT) {
        memcpy(counter->values[unused], value, counter->width);
        counter->counts[unused] = 1;
        return;
    }
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        counter->counts[i]--;
}

static lg_status count_batch_values(void *user, const lg_batch *batch, size_t first_row,
                                    lg_error *error) {
    (void)first_row, (void)error;
    frequency_counter *counter = user;
    lg_matrix values = lg_batch_get_field(batch, counter->field);
    for (size_t row = 0; row < values.rows; row++)
        count_value(counter, (const uint8_t *)lg_matrix_get_address(values, row, 0));
    counter->row_count += values.rows;
    return LG_OK;
}

static lg_status find_fixed_value(lg_batch_source *source, lg_field field, lg_byte_string *value,
                                  lg_error *error) {
    frequency_counter counter = {field, source->shape.width[field]};
    if (counter.width < 4 || counter.width > LG_MAX_KEY_LENGTH) /* short values repeat by chance */
        return LG_OK;
    lg_pass_request request = {"looking for a fixed input", {0, LG_UNKNOWN}, .fields = 1U << field};
    LG_TRY(lg_source_run_pass(source, request, count_batch_values, &counter, error));
    size_t max_count = 0;
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        max_count = lg_max(max_count, counter.counts[i]);
    if (max_count < 2 || max_count == counter.row_count)
        return LG_OK;
    counter.is_exact_pass = true;
    counter.row_count = 0;
    memset(counter.counts, 0, sizeof counter.counts);
    LG_TRY(lg_source_run_pass(source, request, count_batch_values, &counter, error));
    size_t best = 0, second = 0;
    for (size_t i = 1; i < CANDIDATE_COUNT; i++) {
        second = lg_max(second, lg_min(counter.counts[i], counter.counts[best]));
        best = counter.counts[i] > counter.counts[best] ? i : best;
    }
    size_t fixed = counter.counts[best], other_count = counter.row_count - fixed;
    /* The rest must be varied, or else one other value: a fixed-against-fixed capture. */
    bool is_dominant = 4 * second <= fixed || second == other_count;
    if (fixed < 2 || other_count < 2 || 10 * lg_min(fixed, other_count) < counter.row_count ||
        !is_dominant)
        return LG_OK;
    memcpy(value->bytes, counter.values[best], value->size = counter.width);
    return LG_OK;
}

lg_status lg_detect_fixed_input(lg_partition_params *params, lg_batch_source *source,
                                lg_error *error) {
    if (!lg_has_fixed_input(params))
        LG_TRY(find_fixed_value(source, LG_PLAINTEXT, &params->fixed_plaintext, error));
    if (!lg_has_fixed_input(params))
        LG_TRY(find_fixed_value(source, LG_KEY, &params->fixed_key, error));
    return LG_OK;
}

static lg_target choose_default_target(const lg_cipher *cipher, const size_t *width) {
    bool has_plaintext = width[LG_PLAINTEXT] > 0;
    lg_target keyed_target = has_plaintext ? LG_SBOX_OUT : LG_LAST_ROUND;
    if (width[LG_KEY] &&
        lg_check_target(cipher, keyed_target, 1, width[lg_target_get_input_field(keyed_target)],
                        width[LG_KEY], &(size_t){0}, NULL) == LG_OK)
        return keyed_target;
    return has_plaintext ? LG_PLAINTEXT_BYTE : LG_CIPHERTEXT_BYTE;
}

lg_status lg_choose_default_partition(lg_partition_params *params, const lg_source_shape *shape,
                                      lg_batch_source *source, lg_model default_model,
                                      lg_error *error) {
    const size_t *width = shape->width;
    bool has_target = params->target != LG_NO_TARGET,
         has_text = width[LG_PLAINTEXT] || width[LG_CIPHERTEXT];
    if (has_target && params->use_labels)
        return lg_fail(error, LG_BAD_USAGE, "--labels and --target both give classes; choose one");
    bool selects_values = params->bytes.count || params->model != LG_NO_MODEL || params->round > 1;
    bool uses_labels =
        width[LG_LABELS] && !has_target && (params->use_labels || !selects_values || !has_text);
    if (!has_target && !uses_labels && !selects_values && source)
        LG_TRY(lg_detect_fixed_input(params, source, error));
    if (lg_has_fixed_input(params) || uses_labels)
        return LG_OK;
    if (!has_target && !has_text)
        return lg_fail(error, LG_BAD_INPUT,
                       "no labels, plaintexts or ciphertexts were found; pass --labels, "
                       "--plaintext or --ciphertext");
    if (!has_target)
        params->target = choose_default_target(lg_resolve_cipher(params->cipher), width);
    if (params->model == LG_NO_MODEL)
        params->model = default_model;
    return LG_OK;
}
