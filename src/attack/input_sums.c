#include "attack/input_sums.h"

#include <string.h>

static lg_sums *get_sums(const lg_attack *attack) {
    return (lg_sums *)*lg_attack_get_slot(attack, 0);
}

static lg_signed_sums *get_signed_sums(const lg_attack *attack) {
    return (lg_signed_sums *)*lg_attack_get_slot(attack, 1);
}

static lg_sums_layout get_layout(const lg_attack *attack, size_t columns) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    if (hypothesis->is_distance)
        return (lg_sums_layout){columns, 1, 1, 1};
    return (lg_sums_layout){columns, hypothesis->subkeys.count, LG_VALUES, 1};
}

size_t lg_input_sums_get_column_bytes(const lg_attack *attack) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    return lg_sums_get_column_bytes(get_layout(attack, 1)) +
           (hypothesis->is_distance ? lg_signed_sums_get_column_bytes(hypothesis->subkeys.count)
                                    : 0);
}

lg_status lg_input_sums_start_block(lg_attack *attack, size_t columns, lg_error *error) {
    const lg_hypothesis *hypothesis = &attack->hypothesis;
    attack->analyzer->cost_per_row +=
        columns * hypothesis->subkeys.count * (hypothesis->is_distance ? 2 : 1);
    /* Detection sums the same classes, if they are the unmodified bytes of a text. */
    bool has_text_classes = hypothesis->round.cipher && hypothesis->round.cipher->has_byte_inputs &&
                            !hypothesis->round.depth && !hypothesis->is_distance &&
                            !attack->pairs && !attack->remaps_inputs;
    lg_sums_key key = {hypothesis->field, hypothesis->subkeys};
    LG_TRY(lg_analyzer_create_sums(attack->analyzer, attack->first_slot,
                                   get_layout(attack, columns), has_text_classes ? &key : NULL,
                                   error));
    if (!hypothesis->is_distance)
        return LG_OK;
    return lg_signed_sums_create(columns, hypothesis->subkeys.count,
                                 (lg_signed_sums **)lg_attack_get_slot(attack, 1), error);
}

lg_status lg_input_sums_add_batch(lg_attack *attack, lg_context *context, lg_matrix traces,
                                  lg_inputs inputs, lg_error *error) {
    lg_labels labels = {inputs.inputs, attack->hypothesis.subkeys.count, LG_VALUES};
    if (get_signed_sums(attack)) {
        LG_TRY(lg_signed_sums_update(get_signed_sums(attack), context, traces, labels,
                                     inputs.previous, error));
        labels = (lg_labels){NULL, 1, 1};
    }
    return lg_analyzer_update_sums(attack->analyzer, attack->first_slot, context, traces, labels,
                                   error);
}

lg_status lg_input_sums_finalize_state(lg_attack *attack, lg_context *context, double **means,
                                       double **squares, lg_error *error) {
    lg_sums *sums = get_sums(attack);
    lg_sums_finalize_state(sums, context);
    if (get_signed_sums(attack))
        lg_signed_sums_finalize_state(get_signed_sums(attack));
    LG_TRY(LG_NEW(*means, sums->panels * LG_PANEL, error));
    LG_TRY(LG_NEW(*squares, sums->panels * LG_PANEL, error));
    for (size_t panel = 0; panel < sums->panels; panel++) {
        lg_moments total;
        lg_sums_compute_total_moments(sums, panel, &total);
        size_t size =
            lg_get_chunk_span(sums->layout.columns, LG_PANEL, panel).count * sizeof(double);
        memcpy(*means + panel * LG_PANEL, total.mean, size);
        memcpy(*squares + panel * LG_PANEL, total.sums[2], size);
    }
    return LG_OK;
}

const uint64_t *lg_get_input_counts(const lg_attack *attack, size_t subkey) {
    return get_signed_sums(attack) ? lg_signed_sums_get_counts(get_signed_sums(attack), subkey)
                                   : lg_sums_get_counts(get_sums(attack), subkey);
}

double lg_get_input_signed_count(const lg_attack *attack, size_t subkey, size_t input,
                                 size_t mask) {
    return get_signed_sums(attack)
               ? lg_signed_sums_get_signed_count(get_signed_sums(attack), subkey, input, mask)
               : (double)lg_sums_get_counts(get_sums(attack), subkey)[input];
}

void lg_compute_input_deviations(const lg_attack *attack, size_t panel, size_t subkey,
                                 const double *means, lg_plane *planes) {
    if (get_signed_sums(attack))
        lg_signed_sums_compute_deviations(get_signed_sums(attack), panel, subkey,
                                          means + panel * LG_PANEL, planes);
    else
        lg_sums_compute_deviations(get_sums(attack), panel, subkey, means + panel * LG_PANEL,
                                   planes->at[0]);
}
