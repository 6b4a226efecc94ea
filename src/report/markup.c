#include "report/markup.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ITEMS = 2000, MAX_DEPTH = 5, SHORT_TEXT = 12 };

static void write_character(FILE *out, char character) {
    if (strchr("<>&\"'", character))
        fprintf(out, "&#%d;", character);
    else
        fputc((unsigned char)character < ' ' && !strchr("\t\n", character) ? '?' : character, out);
}

void lg_html_write_text(FILE *out, const char *text) {
    for (; *text; text++)
        write_character(out, *text);
}

void lg_html_write_element(FILE *out, const char *tag, const char *text) {
    fprintf(out, "<%s>", tag);
    lg_html_write_text(out, text);
    fprintf(out, "</%s>\n", tag);
}

/* Each cell carries its heading, since a narrow screen shows a wide table as a list. */
void lg_html_write_table(FILE *out, const json_t *table) {
    const json_t *columns = lg_json_get_member(table, "columns"),
                 *rows = lg_json_get_member(table, "rows");
    fprintf(out, "<table%s>\n", json_array_size(columns) > 5 ? " class=\"wide\"" : "");
    lg_html_write_element(out, "caption", lg_json_get_text(table, "title"));
    fputs("<thead><tr>", out);
    for (size_t i = 0; i < json_array_size(columns); i++)
        lg_html_write_element(out, "th", lg_json_get_text(json_array_get(columns, i), ""));
    fputs("</tr></thead>\n<tbody>\n", out);
    for (size_t row = 0; row < json_array_size(rows); row++) {
        const json_t *cells = json_array_get(rows, row);
        fputs("<tr>", out);
        for (size_t i = 0; i < json_array_size(cells); i++) {
            bool is_long = json_string_length(json_array_get(cells, i)) > SHORT_TEXT;
            fprintf(out, "<td%s data-heading=\"", is_long ? " class=\"long\"" : "");
            lg_html_write_text(out, lg_json_get_text(json_array_get(columns, i), ""));
            fputs("\">", out);
            lg_html_write_text(out, lg_json_get_text(json_array_get(cells, i), ""));
            fputs("</td>", out);
        }
        fputs("</tr>\n", out);
    }
    fputs("</tbody></table>\n", out);
}

static void write_value(FILE *out, json_t *value, int depth);

static bool is_empty_value(const json_t *value) {
    return json_is_null(value) || ((json_is_array(value) || json_is_object(value)) &&
                                   json_array_size(value) + json_object_size(value) == 0);
}

static bool has_long_members(json_t *object) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (object, name, value)
        if (json_is_object(value) || json_is_array(value) || json_string_length(value) > SHORT_TEXT)
            return true;
    return false;
}

/* An inner object of a few numbers goes on one line. */
static void write_members(FILE *out, json_t *object, int depth) {
    bool is_list = depth == 0 || has_long_members(object);
    const char *name = NULL, *comma = "";
    json_t *value = NULL;
    fputs(is_list ? "<dl>\n" : "", out);
    json_object_foreach (object, name, value) {
        if (is_empty_value(value))
            continue;
        fputs(is_list ? "<div><dt>" : comma, out);
        for (const char *at = name; *at; at++)
            write_character(out, *at == '_' ? ' ' : *at);
        fputs(is_list ? "</dt><dd>" : ": ", out);
        write_value(out, value, depth + 1);
        fputs(is_list ? "</dd></div>\n" : "", out);
        comma = ", ";
    }
    fputs(is_list ? "</dl>\n" : "", out);
}

static void write_value(FILE *out, json_t *value, int depth) {
    if (depth > MAX_DEPTH)
        fputs("…", out);
    else if (json_is_object(value))
        write_members(out, value, depth);
    else if (json_is_string(value))
        lg_html_write_text(out, json_string_value(value));
    else if (json_is_number(value))
        fprintf(out, "%.*g", json_is_integer(value) ? 17 : 7, json_number_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", out);
    size_t count = depth > MAX_DEPTH ? 0 : json_array_size(value);
    for (size_t i = 0; i < lg_min(count, MAX_ITEMS); i++) {
        fputs(i == 0 ? "" : json_is_object(json_array_get(value, i)) ? "<br>" : ", ", out);
        write_value(out, json_array_get(value, i), depth + 1);
    }
    if (count > MAX_ITEMS)
        fprintf(out, " and %zu more in result.json", count - MAX_ITEMS);
}

void lg_html_write_properties(FILE *out, const json_t *properties) {
    write_value(out, (json_t *)properties, 0);
}

void lg_html_write_checksums(FILE *out, const json_t *files) {
    size_t count = json_array_size(files);
    fputs("<pre class=\"checksums\">", out);
    for (size_t i = 0; i < lg_min(count, MAX_ITEMS); i++) {
        const json_t *file = json_array_get(files, i);
        lg_html_write_text(out, lg_json_get_member(file, "sha256")
                                    ? lg_json_get_text(file, "sha256")
                                    : "(no checksum)");
        fputs("  ", out);
        lg_html_write_text(out, lg_json_get_text(file, "name"));
        fputc('\n', out);
    }
    fputs("</pre>\n", out);
    if (count > MAX_ITEMS)
        fprintf(out, "<p>result.json lists %zu more.</p>\n", count - MAX_ITEMS);
}

/* lg_encode_json_text writes a byte that is not UTF-8 as \xHH. Returns 0 for other text. */
static unsigned parse_byte_escape(const char *text) {
    if (strncmp(text, "\\x", 2) != 0 || strspn(text + 2, "0123456789abcdef") < 2 || text[2] < '8')
        return 0;
    return (unsigned)strtoul((char[]){text[2], text[3], 0}, NULL, 16);
}

static void write_shell_word(FILE *out, const char *prefix, const char *word) {
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%";
    const char *quote = *word && !word[strspn(word, PLAIN)] ? "" : "'";
    fprintf(out, " <span>%s%s", prefix, quote);
    for (; *word; word++) {
        if (parse_byte_escape(word)) {
            fprintf(out, "'\"$(printf '\\%o')\"'", parse_byte_escape(word));
            word += 3;
            continue;
        }
        if (*word == '\'')
            fputs("'\\'", out);
        write_character(out, *word);
    }
    fprintf(out, "%s</span>", quote);
}

static void write_option(FILE *out, bool is_flag, const char *name, const json_t *value) {
    if (lg_json_has_text(json_is_array(value) ? json_array_get(value, 0) : value, "",
                         LG_HIDDEN_KEY)) {
        write_shell_word(out, "--", name);
        fputs(" <span>\"$", out);
        for (; *name; name++)
            fputc(isalpha((unsigned char)*name) ? toupper((unsigned char)*name) : '_', out);
        fputs("\"</span>", out);
        return;
    }
    if (is_flag) {
        if (lg_json_has_text(value, "", "true"))
            write_shell_word(out, "--", name);
        return;
    }
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        write_shell_word(out, "--", name);
        write_shell_word(
            out, "", lg_json_get_text(json_is_array(value) ? json_array_get(value, i) : value, ""));
    }
}

void lg_html_write_command(FILE *out, const lg_view *view) {
    const json_t *result = view->json;
    const char *command =
        lg_json_get_text(result, lg_json_get_member(result, "merged_by") ? "merged_by" : "command");
    const json_t *inputs = lg_json_get_member(result, "run.inputs"),
                 *given = lg_json_get_member(result, "run.given");

    fputs("<pre>leakgauge", out);
    write_shell_word(out, "", command);
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *input = lg_json_get_text(json_array_get(inputs, i), "");
        write_shell_word(out, input[0] == '-' && input[1] && input[1] != ':' ? "./" : "", input);
    }
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *name = lg_json_get_text(json_array_get(given, i), "");
        write_option(out, view->is_flag_option(command, name), name,
                     json_object_get(lg_json_get_member(result, "run.settings"), name));
    }
    fputs("</pre>\n", out);
}
