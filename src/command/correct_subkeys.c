#include "command/correct_subkeys.h"

#include <string.h>

#include "io/table.h"
#include "util/parse.h"

enum { MAX_HEX_LENGTH = 512 };

lg_status lg_select_subkeys(const lg_job *job, const char *name, size_t table_subkey_count,
                            size_t candidates, lg_correct_subkeys *correct, lg_error *error) {
    lg_byte_selection bytes = {0};
    LG_TRY(lg_resolve_byte_selection(
        &job->partition.bytes, job->partition.bytes.count ? 256 : lg_min(table_subkey_count, 256),
        &bytes, error));
    if (bytes.count == 0 || bytes.count > LG_MAX_SUBKEYS || candidates < 2 ||
        candidates > LG_MAX_CANDIDATES)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s holds %zu subkeys of %zu candidates; expected 1 to %d subkeys, each "
                       "with 2 to %d candidates along the last axis",
                       name, table_subkey_count, candidates, LG_MAX_SUBKEYS, LG_MAX_CANDIDATES);
    correct->subkey_count = bytes.count;
    for (size_t i = 0; i < bytes.count; i++) {
        correct->subkey_indices[i] = bytes.index[i];
        correct->table_indices[i] = bytes.count == table_subkey_count ? i : bytes.index[i];
        if (correct->table_indices[i] >= table_subkey_count)
            return lg_fail(error, LG_BAD_USAGE, "--byte %s: %s holds %zu subkeys, counted from 0",
                           lg_job_get_option_text(job, "byte"), name, table_subkey_count);
    }
    return LG_OK;
}

/* Typed values, as a matrix over `values`. No data if the text is not hexadecimal. */
static lg_matrix parse_hex_values(const char *text, bool wide, uint16_t values[MAX_HEX_LENGTH]) {
    uint8_t bytes[MAX_HEX_LENGTH];
    size_t count = text ? lg_parse_hex(text, bytes, sizeof bytes) : 0;
    count = !wide ? count : count % 2 ? 0 : count / 2;
    for (size_t i = 0; i < count; i++)
        values[i] = wide ? (uint16_t)(bytes[2 * i] << 8 | bytes[2 * i + 1]) : bytes[i];
    return lg_matrix_of(count ? values : NULL, LG_U16, 1, count);
}

static lg_status read_stored_values(const lg_source *source, const char *option, lg_table **table,
                                    lg_matrix *values, lg_error *error) {
    const char *text = source->text;
    if (text && text[strspn(text, "0123456789abcdefABCDEFxX ,:")] == '\0')
        return lg_fail(error, LG_BAD_USAGE,
                       "--%s %.200s: expected two hexadecimal digits for each subkey (four if "
                       "there are over 256 candidates), or a file",
                       option, text);
    LG_TRY(lg_table_open(source, "key", table, error));
    lg_table_shape shape = lg_table_get_shape(*table);
    return lg_table_read(*table, (lg_span){0, shape.rows}, (lg_span){0, shape.columns}, values,
                         error);
}

static lg_status copy_subkeys(lg_matrix values, size_t round_size, const char *name,
                              size_t table_subkey_count, size_t candidates,
                              lg_correct_subkeys *correct, lg_error *error) {
    bool by_byte = values.columns == round_size && table_subkey_count < round_size &&
                   correct->subkey_count == table_subkey_count &&
                   correct->subkey_indices[table_subkey_count - 1] < round_size &&
                   correct->subkey_indices[table_subkey_count - 1] != table_subkey_count - 1;
    if (values.columns != table_subkey_count && values.columns != correct->subkey_count && !by_byte)
        return lg_fail(error, LG_BAD_INPUT,
                       "--subkeys gives %zu values but %s holds %zu subkeys; give one for each",
                       values.columns, name, table_subkey_count);
    for (size_t i = 0; i < correct->subkey_count; i++) {
        size_t column = by_byte                                ? correct->subkey_indices[i]
                        : values.columns == table_subkey_count ? correct->table_indices[i]
                                                               : i;
        size_t row = 0, unused = 0;
        if (!lg_matrix_convert_to_indices(lg_matrix_slice_columns(values, (lg_span){column, 1}),
                                          candidates, correct->candidates + i,
                                          correct->subkey_count, &row, &unused))
            return lg_fail(error, LG_BAD_INPUT,
                           "--subkeys has %g for subkey %zu, but the candidates of %s are 0 to %zu",
                           lg_matrix_get_value(values, row, column), column, name, candidates - 1);
    }
    return LG_OK;
}

static lg_status derive_subkeys(lg_matrix values, const lg_cipher *cipher, lg_target target,
                                const char *name, size_t candidates, lg_correct_subkeys *correct,
                                lg_error *error) {
    if (!lg_cipher_accepts_key_size(cipher, values.columns))
        return lg_fail(error, LG_BAD_INPUT,
                       "--key has %zu bytes, and a key of %s has %s; for other tables, pass "
                       "--cipher or --subkeys",
                       values.columns, cipher->title, lg_cipher_format_key_sizes(cipher).text);
    size_t candidate_count = (size_t)1 << cipher->candidate_bits;
    LG_TRY(lg_check_target(cipher, target, 1, cipher->block_size, 0, &(size_t){0}, error));
    if (candidates != candidate_count ||
        correct->subkey_indices[correct->subkey_count - 1] >= cipher->subkey_count)
        return lg_fail(error, LG_BAD_INPUT,
                       "--key fits up to %zu subkeys of %zu candidates, which %s does not hold; "
                       "pass --subkeys",
                       cipher->subkey_count, candidate_count, name);
    for (size_t row = 0; row < values.rows; row++) {
        uint8_t key[LG_MAX_KEY_LENGTH], subkeys[LG_MAX_ROUND_SUBKEYS];
        LG_TRY(lg_matrix_convert_to_bytes(lg_matrix_slice_rows(values, (lg_span){row, 1}), "key",
                                          row, key, error));
        cipher->derive_subkeys(target, 0, key, values.columns, subkeys);
        for (size_t i = 0; i < correct->subkey_count; i++)
            correct->candidates[row * correct->subkey_count + i] =
                subkeys[correct->subkey_indices[i]];
    }
    return LG_OK;
}

static lg_status check_usage(const lg_job *job, lg_error *error) {
    lg_target target = job->partition.target;
    if (job->capture.key.count == job->rank.subkeys.count)
        return lg_fail(error, LG_BAD_USAGE,
                       "name the true key once: with --subkeys HEX, or with --key HEX --target T");
    if (job->rank.subkeys.count && target != LG_NO_TARGET && !job->rank.predictions.count)
        return lg_fail(error, LG_BAD_USAGE,
                       "--target converts --key, and --subkeys is taken as it stands: drop one");
    if (job->capture.key.count &&
        (target == LG_NO_TARGET || !lg_target_needs_key(target) || lg_target_is_state(target)))
        return lg_fail(error, LG_BAD_USAGE,
                       "--key needs the --target that was attacked, such as sbox-out or "
                       "last-round, to tell which round key the scores are of; or pass --subkeys");
    return LG_OK;
}

lg_status lg_read_correct_subkeys(const lg_job *job, const char *name, size_t traces,
                                  size_t table_subkey_count, size_t candidates,
                                  lg_correct_subkeys *correct, lg_error *error) {
    LG_TRY(check_usage(job, error));
    const lg_cipher *cipher = lg_resolve_cipher(job->partition.cipher);
    bool is_key = job->capture.key.count;
    const char *option = is_key ? "key" : "subkeys";
    const lg_source *source = is_key ? job->capture.key.items : job->rank.subkeys.items;
    uint16_t hex_values[MAX_HEX_LENGTH];
    LG_SCOPED(lg_table) table = NULL;
    lg_matrix values = parse_hex_values(source->text, !is_key && candidates > 256, hex_values);
    if (!values.data)
        LG_TRY(read_stored_values(source, option, &table, &values, error));
    if (values.columns == 1 && (is_key || table_subkey_count > 1))
        values = lg_matrix_transpose(values);
    if (values.rows != 1 && values.rows != traces)
        return lg_fail(error, LG_BAD_INPUT,
                       "--%s has %zu rows; give one, or one for each of the %zu traces of %s",
                       option, values.rows, traces, name);
    correct->rows = values.rows;
    LG_TRY(LG_NEW(correct->candidates, correct->rows * correct->subkey_count, error));
    return is_key ? derive_subkeys(values, cipher, job->partition.target, name, candidates, correct,
                                   error)
                  : copy_subkeys(values, cipher->subkey_count, name, table_subkey_count, candidates,
                                 correct, error);
}
