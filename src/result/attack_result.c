#include "result/attack_result.h"

#include <math.h>

#include "result/analysis_result.h"
#include "util/array.h"
#include "util/parse.h"

typedef struct {
    char text[4 * LG_MAX_SUBKEYS + 1];
} hex_text;

static int count_hex_digits(const lg_attack_result *attack) {
    return attack->candidate_count > LG_VALUES ? 4 : 2;
}

/* The best candidates under `scores`, or the selected ones if that is NULL. */
static hex_text format_subkeys(const lg_attack_result *attack, const double *scores) {
    hex_text hex;
    int digits = count_hex_digits(attack);
    for (size_t i = 0; i < attack->subkey_count; i++) {
        uint16_t best = scores ? 0 : (uint16_t)attack->subkeys[i].selected_candidate;
        const double *row = scores ? scores + i * attack->candidate_count : NULL;
        for (size_t candidate = 1; row && candidate < attack->candidate_count; candidate++)
            best = row[candidate] > row[best] ? (uint16_t)candidate : best;
        snprintf(hex.text + i * digits, digits + 1, "%0*x", digits, best);
    }
    return hex;
}

static const char *get_subkey_noun(const lg_attack_result *attack) {
    return attack->cipher                        ? attack->cipher->subkey_noun
           : attack->candidate_count > LG_VALUES ? "subkey"
                                                 : "byte";
}

static json_t *encode_position(size_t position) {
    return position == SIZE_MAX ? json_null() : json_integer((json_int_t)position);
}

static json_t *list_ties(const lg_attack_result *attack, size_t row) {
    const double *scores = attack->scores.values + row * attack->candidate_count;
    size_t best = attack->subkeys[row].best_candidate;
    json_t *ties = json_array();
    for (size_t i = 0; i < attack->candidate_count; i++)
        if (i != best && scores[i] == scores[best])
            json_array_append_new(ties, json_integer((json_int_t)i));
    return ties;
}

static void add_subkey_row(const lg_attack_result *attack, const lg_subkey_result *subkey,
                           const json_t *ties, bool shows_rank, lg_result *result) {
    char position[48] = "-", tie[32] = "", rank[32] = "";
    int digits = count_hex_digits(attack);
    if (subkey->second_sample != SIZE_MAX)
        snprintf(position, sizeof position, "%zu x %zu", subkey->sample, subkey->second_sample);
    else if (subkey->sample != SIZE_MAX)
        snprintf(position, sizeof position, "%zu", subkey->sample);
    if (json_array_size(ties) == 1)
        snprintf(tie, sizeof tie, ", ties with %0*x", digits,
                 (int)json_integer_value(json_array_get(ties, 0)));
    else if (json_array_size(ties))
        snprintf(tie, sizeof tie, ", ties with %zu", json_array_size(ties));
    if (attack->has_correct_subkeys)
        snprintf(rank, sizeof rank, shows_rank ? "\t%g" : "\t-", subkey->rank);
    lg_result_add_row(result, "%zu\t%0*x\t%s\t%.4g\t%.1f\t%s%s%s", subkey->index, digits,
                      subkey->best_candidate, position, subkey->statistic, subkey->log10_p,
                      !subkey->is_attackable   ? "cannot be attacked"
                      : subkey->is_significant ? "yes"
                                               : "no",
                      subkey->is_attackable ? tie : "", rank);
}

static void write_subkeys(const lg_attack_result *attack, lg_key_disclosure disclosure,
                          lg_result *result) {
    char headings[128];
    snprintf(headings, sizeof headings, "%s\tbest guess\tsample\t%s\tlog10 p\tstands out%s",
             get_subkey_noun(attack), attack->statistic_name,
             attack->has_correct_subkeys ? "\ttrue rank" : "");
    lg_result_add_table(result, "Subkeys", headings);
    json_t *list = json_array();
    for (size_t i = 0; i < attack->subkey_count; i++) {
        const lg_subkey_result *subkey = &attack->subkeys[i];
        bool shows_rank = subkey->is_recovered || disclosure != LG_HIDE_KEY;
        json_t *ties = list_ties(attack, i);
        add_subkey_row(attack, subkey, ties, shows_rank, result);
        json_t *entry = json_pack(
            "{s:i, s:i, s:o, s:o, s:o, s:b, s:b, s:o}", "byte", (int)subkey->index, "subkey",
            (int)subkey->best_candidate, "sample", encode_position(subkey->sample), "statistic",
            lg_encode_json_number(subkey->statistic), "log10_p",
            lg_encode_json_number(subkey->log10_p), "stands_out", subkey->is_significant,
            "attackable", subkey->is_attackable, "tied_with", ties);
        if (subkey->second_sample != SIZE_MAX)
            json_object_set_new(entry, "second_sample", encode_position(subkey->second_sample));
        if (attack->has_correct_subkeys && (subkey->is_recovered || disclosure == LG_SHOW_KEY))
            json_object_set_new(entry, "true_subkey", json_integer(subkey->correct_candidate));
        if (attack->has_correct_subkeys && shows_rank)
            json_object_set_new(entry, "rank", json_real(subkey->rank));
        json_array_append_new(list, entry);
    }
    lg_result_set_member(result, "bytes", list);
}

static void write_step(const lg_attack_step *step, json_t *object) {
    json_object_update_new(
        object, json_pack("{s:I, s:f, s:f, s:f}", "bytes_right", (json_int_t)step->correct_count,
                          "log2_rank", step->rank.log2_rank, "log2_rank_low", step->rank.log2_low,
                          "log2_rank_high", step->rank.log2_high));
}

static void write_history(const lg_attack_result *attack, lg_result *result) {
    lg_index_list trace_counts = attack->traces.history_traces;
    if (!attack->history_scores.values)
        return;
    json_t *history = json_array();
    size_t size = lg_array_count_values(&attack->scores);
    for (size_t step = 0; step < trace_counts.count; step++) {
        hex_text subkeys = format_subkeys(attack, attack->history_scores.values + step * size);
        json_t *point = json_pack("{s:I, s:s}", "traces", (json_int_t)trace_counts.items[step],
                                  "subkeys", subkeys.text);
        if (attack->history)
            write_step(&attack->history[step], point);
        json_array_append_new(history, point);
    }
    lg_result_set_member(result, "history", history);
}

/* `key` is NULL if the subkeys determine none. */
static void write_headline(const lg_attack_result *attack, const char *key, const char *subkeys,
                           lg_result *result) {
    char method[160], cipher[32] = "";
    if (attack->cipher && attack->cipher != lg_get_cipher(0))
        snprintf(cipher, sizeof cipher, " of %s", attack->cipher->title);
    snprintf(method, sizeof method, "%s on %s%s, %llu traces", attack->method_title,
             attack->target_name, cipher, (unsigned long long)attack->traces.trace_count);
    unsigned long long tested_count = attack->tested_key_count;
    if (attack->verification == LG_VERIFIED)
        lg_result_add_summary(
            result, "Recovered the key %s (%s); a plaintext and its ciphertext confirm it.", key,
            method);
    else if (attack->significant_count == 0)
        lg_result_add_summary(result, "No guess stands out from chance (%s).", method);
    else
        lg_result_add_summary(
            result, "The best guess stands out from chance for %zu of %zu %ss (%s).",
            attack->significant_count, attack->subkey_count, get_subkey_noun(attack), method);
    if (attack->verification == LG_VERIFIED && tested_count > 1)
        lg_result_add_summary(
            result, "The best guesses were not all right: it took %llu keys in score order.",
            tested_count);
    else if (attack->verification == LG_REFUTED && tested_count > 1)
        lg_result_add_summary(
            result, "None of the %llu best keys encrypts the plaintext to its ciphertext.",
            tested_count);
    else if (attack->verification == LG_REFUTED)
        lg_result_add_summary(result,
                              "The best key does not encrypt the plaintext to its ciphertext.");
    if (attack->verification == LG_UNTESTED && attack->significant_count)
        lg_result_add_summary(result, "Best %s, not verified: %s.", key ? "key" : "subkeys",
                              key ? key : subkeys);
    else if (attack->verification == LG_REFUTED && attack->significant_count)
        lg_result_add_summary(result,
                              "Best key, unconfirmed: %s. The ciphertexts may come from a mode of "
                              "operation, such as CTR.",
                              key);
    if (attack->needs_inner_round && !attack->inner)
        lg_result_add_summary(result, "A longer key needs %s round: attack again with %s %s.",
                              attack->depth ? "a further" : "a second",
                              attack->depth ? "--outer-key extended by" : "--outer-key", subkeys);
}

static void write_key(const lg_attack_result *attack, lg_result *result) {
    hex_text subkeys = format_subkeys(attack, NULL), key = subkeys;
    if (attack->key_size)
        lg_format_hex(attack->key, attack->key_size, key.text);
    const char *key_text = attack->key_size || !attack->cipher ? key.text : NULL;
    json_object_update_new(result->json,
                           json_pack("{s:s, s:s?, s:o, s:I}", "subkeys", subkeys.text, "key",
                                     key_text, "key_verified",
                                     attack->verification == LG_UNTESTED
                                         ? json_null()
                                         : json_boolean(attack->verification == LG_VERIFIED),
                                     "keys_tried", (json_int_t)attack->tested_key_count));
    write_headline(attack, key_text, subkeys.text, result);
}

static void write_tried_targets(const lg_attack_result *attack, lg_result *result) {
    json_t *names = json_array();
    for (size_t i = 0; i < attack->tried_target_count; i++) {
        lg_target_choice choice = attack->tried_targets[i];
        const char *name = choice.cipher ? lg_get_target_name(choice.target) : attack->target_name;
        json_array_append_new(names, !choice.cipher || choice.cipher == attack->cipher
                                         ? json_string(name)
                                         : json_sprintf("%s:%s", choice.cipher->name, name));
    }
    lg_result_set_member(result, "targets_tried", names);
    if (attack->tried_target_count > 1)
        lg_result_add_summary(result,
                              "No --target was given; this is the best of the %zu that were tried.",
                              attack->tried_target_count);
}

/* The curve of a supplied subkey identifies it among those of all candidates. */
static void hide_correct_statistic(lg_attack_result *attack) {
    lg_array *curves = &attack->correct_statistic;
    size_t recovered_count = 0;
    for (size_t i = 0; curves->values && i < attack->subkey_count; i++) {
        recovered_count += attack->subkeys[i].is_recovered;
        for (size_t j = 0; j < curves->shape[1] && !attack->subkeys[i].is_recovered; j++)
            curves->values[i * curves->shape[1] + j] = NAN;
    }
    if (recovered_count == 0)
        lg_array_clear(curves);
}

static lg_status move_arrays(lg_attack_result *attack, lg_result *result, lg_error *error) {
    const struct {
        const char *name;
        lg_array *array;
    } arrays[] = {
        {"history_scores", &attack->history_scores},
        {"statistic", &attack->statistic},
        {"leader", &attack->leader},
        {"envelope", &attack->envelope},
        {"true_statistic", &attack->correct_statistic},
        {"guess_statistic", &attack->candidate_statistic},
        {"pairs", &attack->pairs},
        {"scores", &attack->scores},
    };
    for (size_t i = 0; i < LG_COUNT(arrays); i++)
        LG_TRY(lg_result_move_array(result, arrays[i].name, arrays[i].array, error));
    return LG_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): one level per round key
lg_status lg_serialize_attack_result(lg_attack_result *attack, lg_key_disclosure disclosure,
                                     lg_result *result, lg_error *error) {
    static const char *const METHODS[] = {"cpa", "dom", "mia", "lra", "cpa2", "template"};
    lg_write_trace_summary(result, &attack->traces);
    lg_result_add_warnings(result, &attack->warnings);
    json_object_update_new(
        result->json,
        json_pack("{s:s, s:s?, s:s, s:s, s:s, s:I}", "method",
                  attack->method == LG_TEMPLATE && !attack->template_info ? "predictions"
                                                                          : METHODS[attack->method],
                  "cipher", attack->cipher ? attack->cipher->name : NULL, "target",
                  attack->target_name, "model", lg_get_model_name(attack->model), "statistic_name",
                  attack->statistic_name, "bytes_standing_out",
                  (json_int_t)attack->significant_count));
    write_key(attack, result);
    write_subkeys(attack, disclosure, result);
    if (attack->has_correct_subkeys) {
        bool is_whole_key =
            attack->cipher && attack->key_size && !attack->inner &&
            attack->subkey_count * attack->cipher->candidate_bits == 8 * attack->key_size;
        write_step(&attack->total, result->json);
        lg_result_add_summary(result, "The true %s rank 2^%.1f, with %zu of %zu %ss right.",
                              is_whole_key ? "key has" : "subkeys have",
                              attack->total.rank.log2_rank, attack->total.correct_count,
                              attack->subkey_count, get_subkey_noun(attack));
    }
    write_history(attack, result);
    if (attack->template_info)
        lg_serialize_template_info(attack->template_info, result);
    if (attack->tried_target_count)
        write_tried_targets(attack, result);
    if (disclosure != LG_SHOW_KEY)
        hide_correct_statistic(attack);
    LG_TRY(move_arrays(attack, result, error));
    if (!attack->inner)
        return LG_OK;
    LG_SCOPED(lg_result) inner = NULL;
    LG_TRY(lg_result_create("attack", &inner, error));
    LG_TRY(lg_serialize_attack_result(attack->inner, disclosure, inner, error));
    return lg_result_nest_result(result, "inner", inner, error);
}
