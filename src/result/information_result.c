#include "result/information_result.h"

#include <math.h>

static json_t *encode_interval(const lg_information *information) {
    return json_pack("{s:o, s:o, s:o}", "value", lg_encode_json_number(information->value), "low",
                     lg_encode_json_number(information->low), "high",
                     lg_encode_json_number(information->high));
}

static json_t *encode_information(const lg_score_information *information, size_t subkey_count) {
    json_t *encoded = encode_interval(&information->mean), *subkeys = json_array();
    for (size_t i = 0; i < subkey_count; i++)
        json_array_append_new(subkeys, encode_interval(&information->subkeys[i]));
    json_object_set_new(encoded, "bytes", subkeys);
    return encoded;
}

void lg_serialize_score_information(const lg_score_information *information,
                                    const lg_score_information *difference, size_t subkey_count,
                                    double success_rate, lg_result *result) {
    const lg_information *mean = &information->mean;
    json_t *encoded = encode_information(information, subkey_count);
    json_object_set_new(encoded, "min_traces", lg_encode_json_number(ceil(mean->min_trace_count)));
    json_object_set_new(encoded, "difference",
                        difference ? encode_information(difference, subkey_count) : json_null());
    lg_result_set_member(result, "information", encoded);
    lg_result_add_summary(
        result, "The perceived information is %.3g bit a subkey (95%% interval: %.3g to %.3g).",
        mean->value, mean->low, mean->high);
    if (isfinite(mean->min_trace_count))
        lg_result_add_summary(result,
                              "If that bounds the leak, ranking each subkey first in %g%% of "
                              "attacks needs at least %.0f traces.",
                              100 * success_rate, ceil(mean->min_trace_count));
    if (difference)
        lg_result_add_summary(result,
                              "On the same traces, it differs from the baseline's by %+.3g bit "
                              "(95%% interval: %+.3g to %+.3g).",
                              difference->mean.value, difference->mean.low, difference->mean.high);
}
