/* The result of snr as JSON, arrays and sentences. */
#include "result/detect_result.h"

enum { MAX_ROWS_SHOWN = 16 };

lg_status lg_write_snr_result(lg_result *result, lg_snr_result *snr, lg_error *error) {
    json_t *rows = json_array(), *peaks = json_array();
    lg_result_set_member(result, "rows", rows);
    lg_result_set_member(result, "peaks", peaks);
    lg_result_add_table(result, "Peaks", "row\tsample\tSNR\tNICV\tSNR of noise alone");
    const lg_snr_peak *best = snr->peaks;
    for (size_t row = 0; row < snr->peak_count; row++) {
        const lg_snr_peak *peak = &snr->peaks[row];
        lg_phrase name = lg_format_row_name(&snr->partition, snr->variable_count, row);
        json_array_append_new(rows, json_string(name.text));
        json_array_append_new(
            peaks, json_pack("{s:I, s:o, s:o, s:b, s:o, s:I}", "sample", (json_int_t)peak->sample,
                             "snr", lg_encode_json_number(peak->snr), "nicv",
                             lg_encode_json_number(peak->nicv), "noiseless", isinf(peak->snr) != 0,
                             "noise_floor", lg_encode_json_number(peak->noise_floor), "classes",
                             (json_int_t)peak->class_count));
        if (row < MAX_ROWS_SHOWN)
            lg_result_add_row(result, "%s\t%zu\t%.4g\t%.4g\t%.3g", name.text, peak->sample,
                              peak->snr, peak->nicv, peak->noise_floor);
        best = peak->snr > best->snr || isnan(best->snr) ? peak : best;
    }
    if (isnan(best->snr))
        lg_result_add_summary(result, "No sample has an SNR: each is constant or not finite.");
    else
        lg_result_add_summary(
            result,
            "The highest SNR of %s is %.4g, at sample %zu (%s), from %llu traces. Noise "
            "alone averages %.3g.",
            lg_format_partition(&snr->partition).text, best->snr, best->sample,
            json_string_value(json_array_get(rows, (size_t)(best - snr->peaks))),
            (unsigned long long)snr->traces.trace_count, best->noise_floor);
    if (snr->empty_class_count || snr->singleton_class_count)
        lg_result_add_warning(
            result,
            "classes that are empty (%zu) are left out, and those with a single trace "
            "(%zu) add signal but no noise, which raises the SNR",
            snr->empty_class_count, snr->singleton_class_count);
    lg_write_trace_summary(result, &snr->traces);
    LG_TRY(lg_result_move_array(result, "snr", &snr->snr, error));
    return lg_result_move_array(result, "nicv", &snr->nicv, error);
}
