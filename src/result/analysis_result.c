#include "result/analysis_result.h"

static void write_untested_samples(lg_result *result, const char *key, lg_index_list positions,
                                   size_t sample_count, const char *reason) {
    lg_result_set_member(result, key, lg_encode_json_indices(positions));
    if (positions.count == 0)
        return;
    LG_OWNED char *ranges = lg_index_list_format(positions, 12);
    lg_result_add_warning(result, "%zu of %zu samples left out, %s: %s", positions.count,
                          sample_count, reason, ranges);
}

void lg_write_trace_summary(lg_result *result, const lg_trace_summary *summary) {
    lg_result_set_member(result, "traces_used", lg_encode_json_count(summary->trace_count));
    lg_result_set_member(result, "samples", lg_encode_json_count(summary->sample_count));
    lg_result_set_member(result, "first_sample", lg_encode_json_count(summary->first_sample));
    lg_result_set_member(result, "sample_step", lg_encode_json_count(summary->sample_step));
    if (summary->history_traces.count)
        lg_result_set_member(result, "history_traces",
                             lg_encode_json_indices(summary->history_traces));
    write_untested_samples(result, "constant_samples", summary->constant_samples,
                           summary->sample_count, "being constant and so not tested");
    write_untested_samples(result, "non_finite_samples", summary->non_finite_samples,
                           summary->sample_count,
                           "being infinite (over range) or NaN in some trace");
}

lg_phrase lg_format_row_name(const lg_partition_params *params, size_t variable_count, size_t row) {
    lg_phrase name;
    char bit[16] = "";
    if (params->model == LG_EACH_BIT) {
        snprintf(bit, sizeof bit, " bit %zu", row % 8);
        row /= 8;
    }
    size_t index = params->bytes.count ? params->bytes.index[row] : row;
    if (params->target != LG_NO_TARGET)
        snprintf(name.text, sizeof name, "byte %zu%s", index, bit);
    else if (variable_count > 1 || params->bytes.count)
        snprintf(name.text, sizeof name, "label %zu%s", index, bit);
    else
        snprintf(name.text, sizeof name, "%s%s", lg_get_partition_name(params), bit);
    return name;
}

lg_phrase lg_format_partition(const lg_partition_params *params) {
    lg_phrase phrase;
    char model[32] = "", round[32] = "";
    if (params->model >= LG_BIT_0)
        snprintf(model, sizeof model, "bit %d of ", params->model - LG_BIT_0);
    else if (params->model != LG_IDENTITY)
        snprintf(model, sizeof model,
                 params->model == LG_EACH_BIT ? "each bit of " : "the Hamming weight of ");
    if (params->round > 1)
        snprintf(round, sizeof round, " in round %zu", (size_t)params->round);
    if (lg_has_fixed_input(params))
        snprintf(phrase.text, sizeof phrase, "fixed against random %s",
                 params->fixed_key.size ? "keys" : "plaintexts");
    else if (params->target == LG_NO_TARGET)
        snprintf(phrase.text, sizeof phrase, "%sthe labels", model);
    else if (lg_target_needs_key(params->target))
        snprintf(phrase.text, sizeof phrase, "%s%s%s", model, lg_get_target_name(params->target),
                 round);
    else
        snprintf(phrase.text, sizeof phrase, "%sthe %s bytes", model,
                 lg_get_target_name(params->target));
    return phrase;
}
