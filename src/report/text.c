/* A result as text for a terminal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "result/result.h"

enum { LINE_WIDTH = 100, MAX_COLUMNS = 32 };

/* Control characters in a file's own text must not reach the terminal. */
static void write_text(FILE *out, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        bool is_c1 = text[i] == '\xC2' && (text[i + 1] & 0xE0) == 0x80;
        fputc((unsigned char)text[i] < ' ' || text[i] == 127 || is_c1 ? '?' : text[i], out);
        i += is_c1;
    }
}

static void write_wrapped_text(FILE *out, const char *prefix, const char *text) {
    fputs(prefix, out);
    size_t at = strlen(prefix);
    for (bool first = true; *text; first = false) {
        size_t length = strcspn(text, " ");
        if (!first) {
            bool breaks = at + 1 + length > LINE_WIDTH;
            fputs(breaks ? "\n  " : " ", out);
            at = breaks ? 2 : at + 1;
        }
        write_text(out, text, length);
        at += length;
        text += length + (text[length] == ' ');
    }
    fputc('\n', out);
}

static void write_row(FILE *out, const json_t *cells, const size_t *widths) {
    size_t count = lg_min(json_array_size(cells), MAX_COLUMNS), padding = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *cell = json_array_get(cells, i);
        fprintf(out, "%*s", (int)padding + 2, "");
        write_text(out, json_string_value(cell), json_string_length(cell));
        padding = widths[i] - json_string_length(cell);
    }
    fputc('\n', out);
}

static void update_column_widths(size_t *widths, const json_t *cells) {
    for (size_t i = 0; i < lg_min(json_array_size(cells), MAX_COLUMNS); i++)
        widths[i] = lg_max(widths[i], json_string_length(json_array_get(cells, i)));
}

static void write_table(FILE *out, const json_t *table) {
    const json_t *rows = json_object_get(table, "rows");
    size_t widths[MAX_COLUMNS] = {0};
    update_column_widths(widths, json_object_get(table, "columns"));
    for (size_t i = 0; i < json_array_size(rows); i++)
        update_column_widths(widths, json_array_get(rows, i));
    write_wrapped_text(out, "\n", json_string_value(json_object_get(table, "title")));
    write_row(out, json_object_get(table, "columns"), widths);
    for (size_t i = 0; i < json_array_size(rows); i++)
        write_row(out, json_array_get(rows, i), widths);
}

static void write_sentences(FILE *out, const char *prefix, const json_t *sentences) {
    for (size_t i = 0; i < json_array_size(sentences); i++)
        write_wrapped_text(out, prefix, json_string_value(json_array_get(sentences, i)));
}

char *lg_result_text(const lg_result *result) {
    char *buffer = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&buffer, &length);
    if (!out)
        return NULL;
    write_sentences(out, "", lg_result_get_member(result, "summary.verdict"));
    const json_t *tables = lg_result_get_member(result, "summary.tables");
    for (size_t i = 0; i < json_array_size(tables); i++)
        write_table(out, json_array_get(tables, i));
    const json_t *warnings = lg_result_get_member(result, "warnings");
    if (json_array_size(warnings))
        fputc('\n', out);
    write_sentences(out, "Warning: ", warnings);
    char *text = fclose(out) == 0 ? lg_format_string("%s", buffer) : NULL;
    free(buffer);
    return text;
}
