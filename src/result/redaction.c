#include "result/redaction.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_KEY_DIGITS = 16 };
static const char HEX_DIGITS[] = "0123456789abcdefABCDEF";
static const char REDACTED[] = "(redacted)";

static bool is_name_listed(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names;
}

/* Replaces every long hexadecimal number, since a key may also be part of a file name, and the
 * word `subkeys` (which may be NULL) where it ends a sentence. */
static void redact_text(json_t *string, const char *subkeys) {
    char *buffer = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&buffer, &size);
    for (const char *text = json_string_value(string); out && *text;) {
        size_t length = strspn(text, HEX_DIGITS);
        bool is_subkeys = subkeys && length == strlen(subkeys) &&
                          strncmp(text, subkeys, length) == 0 && strcmp(text + length, ".") == 0;
        if (length >= MIN_KEY_DIGITS || (length && is_subkeys))
            fputs(REDACTED, out);
        else
            fwrite(text, 1, length = lg_max(length, 1), out);
        text += length;
    }
    json_string_set(string, out && fclose(out) == 0 ? buffer : REDACTED);
    free(buffer);
}

static void redact_table(const json_t *table) {
    const json_t *columns = json_object_get(table, "columns"),
                 *rows = json_object_get(table, "rows");
    for (size_t row = 0; row < json_array_size(rows); row++)
        for (size_t column = 0; column < json_array_size(columns); column++) {
            json_t *cell = json_array_get(json_array_get(rows, row), column);
            const char *heading = json_string_value(json_array_get(columns, column));
            const char *text = json_string_value(cell),
                       *tie = text ? strstr(text, ", ties with") : NULL;
            if (heading && (strstr(heading, "best guess") || strstr(heading, "candidate")))
                json_string_set(cell, "-");
            else if (tie)
                json_string_setn(cell, text, (size_t)(tie - text));
        }
}

static bool is_key_value(const json_t *value) {
    const char *text = json_string_value(value);
    return json_is_integer(value) || json_is_integer(json_array_get(value, 0)) ||
           (text && !text[strspn(text, HEX_DIGITS)]);
}

// NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of a document
static void redact_value(json_t *value, const char *subkeys) {
    static const char *const KEY_MEMBERS[] = {"key",       "subkeys",   "subkey", "true_subkey",
                                              "tied_with", "outer-key", NULL};
    static const char *const PUBLIC_MEMBERS[] = {"sha256", "id", "fixed", NULL};
    if (json_is_string(value))
        redact_text(value, subkeys);
    for (size_t i = 0; i < json_array_size(value); i++)
        redact_value(json_array_get(value, i), subkeys);
    if (!json_is_object(value))
        return;
    json_auto_t *own_subkeys = json_incref(json_object_get(value, "subkeys"));
    subkeys = json_is_string(own_subkeys) ? json_string_value(own_subkeys) : subkeys;
    redact_table(value);
    /* With known inputs, the sizes of an intermediate's classes identify each subkey. */
    json_object_del(value, "class_sizes");
    const char *name = NULL;
    json_t *member = NULL;
    json_object_foreach (value, name, member)
        if (is_name_listed(name, KEY_MEMBERS) && is_key_value(member))
            json_object_set_new(value, name, json_null());
        else if (!is_name_listed(name, PUBLIC_MEMBERS))
            redact_value(member, subkeys);
}

/* Of an attack's arrays, only those that neither list candidates nor hold one stay. */
static bool reveals_candidates(const char *command, const char *name) {
    static const char *const PUBLIC_ARRAYS[] = {"statistic", "envelope", "pairs", "true_statistic",
                                                NULL};
    if (strncmp(name, "attack_", 7) == 0 && strcmp(command, "evaluate") == 0)
        name += 7;
    else if (strcmp(command, "attack") != 0)
        return false;
    return !is_name_listed(name, PUBLIC_ARRAYS);
}

void lg_result_redact_key(lg_result *result) {
    json_t *document = lg_result_get_document(result);
    json_auto_t *subkeys = json_incref(lg_result_get_member(result, "attack.subkeys"));
    redact_value(document, json_string_value(subkeys));
    for (size_t i = result->array_count; i--;)
        if (reveals_candidates(lg_result_string(result, "command"), result->arrays[i]->name))
            lg_result_remove_array(result, result->arrays[i]->name);
    json_object_del(document, "reveals_key");
    lg_result_set_member(result, "key_redacted", json_true());
}
