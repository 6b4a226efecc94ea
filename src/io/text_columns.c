#include "io/text_columns.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "io/source_lookup.h"

enum { MIN_COUNTER_ROWS = 8, MIN_SERIES_LENGTH = 4, MIN_BLOCK_LENGTH = 8 };

typedef struct {
    const lg_file *file;
    const lg_text_scan *scan;
    lg_text_columns *columns;
    bool holds_bytes;
    lg_heading_stem series_stem; /* of the numbered headings, such as s0, s1, ... */
    bool has_series;
} table_view;

bool lg_is_time_heading(const char *heading) {
    return !strncasecmp(heading, "time", 4) || !strcasecmp(heading, "second") ||
           !strcasecmp(heading, "seconds");
}

bool lg_suggests_time_axis(const char *heading) {
    return lg_is_time_heading(heading) || !strncasecmp(heading, "sec", 3) ||
           !strncasecmp(heading, "x", 1) || !strcasecmp(heading, "s") ||
           !strcasecmp(heading, "t") || strstr(heading, "s ");
}

/* The cell of a scanned row of data; NULL for a comment, or a row of another width. */
static const char *get_cell(const table_view *table, size_t row, size_t column) {
    const lg_text_line *line = &table->scan->lines[row];
    return line->is_comment || line->count != table->columns->count ? NULL : line->cells[column];
}

static bool has_role(const table_view *table, size_t role) {
    for (size_t i = 0; i < table->columns->count; i++)
        if (table->columns->items[i].role == role)
            return true;
    return false;
}

static bool is_block_size(size_t size) {
    return size % MIN_BLOCK_LENGTH == 0 && size <= 32;
}

/* Each rule below gives a column its role, or LG_TRACES if it does not apply. */

static size_t match_role_heading(const table_view *table, size_t index) {
    const char *role = lg_infer_heading_role(table->columns->items[index].heading);
    size_t field = LG_LABELS;
    while (field < LG_FIELD_COUNT && !lg_role_equals(role, lg_get_field_name(field)))
        field++;
    return role ? field : LG_TRACES;
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat one, other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* As in --labels table.csv:fixed. */
static size_t match_option(const table_view *table, size_t index) {
    const lg_capture_params *params = &table->file->reader_context->params;
    const lg_sources options[] = {params->labels, params->plaintext, params->ciphertext,
                                  params->key};
    for (size_t i = 0; i < LG_COUNT(options); i++) {
        const char *text = options[i].count ? options[i].items->text : NULL;
        const char *name = text ? strrchr(text, ':') : NULL;
        char numbered[32] = "";
        if (name && strncmp(name, ":column", 7) == 0)
            snprintf(numbered, sizeof numbered, "column%zu", index + 1);
        if (!name || !name[1] ||
            (strcmp(name + 1, table->columns->items[index].heading) != 0 &&
             strcmp(name + 1, numbered) != 0))
            continue;
        LG_OWNED char *path = lg_format_string("%.*s", (int)(name - text), text);
        if (path &&
            (strcmp(path, table->file->name) == 0 || is_same_file(path, table->file->name))) {
            table->columns->items[index].is_option_source = true;
            return LG_UNUSED_COLUMN;
        }
    }
    return LG_TRACES;
}

static size_t match_index_heading(const table_view *table, size_t index) {
    static const char NAMES[] =
        " index idx unnamed traceid traceidx traceindex traceno tracenumber rowid ";
    const char *heading = table->columns->items[index].heading;
    char word[sizeof(lg_heading_stem) + 2];
    snprintf(word, sizeof word, " %s ", lg_get_heading_stem(heading).text);
    /* Past the first column, "Id" or "I(d)" is a drain current. */
    bool is_id =
        index == 0 ? !strcmp(word, " id ") : !strcmp(heading, "id") || !strcmp(heading, "ID");
    bool is_blank = index == 0 && table->scan->heading && !*heading;
    bool is_series =
        table->has_series && !strcmp(lg_get_heading_stem(heading).text, table->series_stem.text);
    return table->columns->count > 1 && (is_id || is_blank || (strstr(NAMES, word) && !is_series))
               ? LG_INDEX_COLUMN
               : LG_TRACES;
}

/* Among bytes, the first may well count, so it must also be one too many. */
static size_t match_counter(const table_view *table, size_t index) {
    size_t count = table->columns->count, row_count = 0;
    if (index > 0 || count < 2 || lg_suggests_time_axis(table->columns->items->heading) ||
        (table->holds_bytes && !is_block_size(count - 1)))
        return LG_TRACES;
    double previous = 0, value = 0;
    for (size_t row = table->scan->first_data; row < table->scan->line_count;
         row++, previous = value) {
        const char *cell = get_cell(table, row, 0);
        if (cell &&
            (cell[strspn(cell, "0123456789")] || !lg_parse_cell_number(cell, NULL, &value) ||
             (row_count++ && value != previous + 1)))
            return LG_TRACES;
    }
    return row_count >= MIN_COUNTER_ROWS ? LG_INDEX_COLUMN : LG_TRACES;
}

static size_t match_label_names(const table_view *table, size_t index) {
    bool is_outer = index + 1 == table->columns->count || index == 0 ||
                    (index == 1 && table->columns->items->role == LG_INDEX_COLUMN);
    if (table->holds_bytes || table->columns->items[index].kind != LG_WORD_CELL || !is_outer)
        return LG_TRACES;
    return has_role(table, LG_LABELS) ? LG_UNUSED_COLUMN : LG_LABELS;
}

/* Unnamed blocks beside the samples are by custom the plaintext, the ciphertext and the key. */
static size_t match_hex_block(const table_view *table, size_t index) {
    const lg_text_column *column = &table->columns->items[index];
    if (table->holds_bytes || column->kind != LG_HEX_CELL || table->columns->count == 1)
        return LG_TRACES;
    size_t role = LG_PLAINTEXT;
    while (role < LG_FIELD_COUNT && has_role(table, role))
        role++;
    return role < LG_FIELD_COUNT && !table->scan->heading && is_block_size(column->width)
               ? role
               : LG_UNUSED_COLUMN;
}

/* Such as "temperature" beside s0, s1, ... */
static size_t match_heading_outside_series(const table_view *table, size_t index) {
    const char *heading = table->columns->items[index].heading;
    return table->has_series && !strpbrk(heading, "0123456789") && !lg_is_time_heading(heading) &&
                   strcmp(lg_get_heading_stem(heading).text, table->series_stem.text) != 0
               ? LG_UNUSED_COLUMN
               : LG_TRACES;
}

/* The first rule that applies decides. A column that none applies to holds samples. */
static const struct {
    size_t (*match)(const table_view *table, size_t index);
    const char *reason; /* for the warning; NULL where the user or the heading says so */
} COLUMN_RULES[] = {
    {match_role_heading, NULL},
    {match_option, NULL},
    {match_index_heading, NULL},
    {match_counter, "counts the rows"},
    {match_label_names, "holds words"},
    {match_hex_block, "holds hexadecimal bytes"},
    {match_heading_outside_series, "is not numbered as the samples are"},
};

static void warn_of_role(const table_view *table, size_t index, const char *reason) {
    const lg_text_column *column = &table->columns->items[index];
    if (!reason || column->role == LG_LABELS) /* the result lists the label names */
        return;
    lg_reader_add_warning(table->file->reader_context, "%s: column %zu%s%.60s%s %s, and is %s%s",
                          table->file->name, index + 1, *column->heading ? " (\"" : "",
                          column->heading, *column->heading ? "\")" : "", reason,
                          column->role < LG_FIELD_COUNT ? "read as the " : "not read as a sample",
                          column->role < LG_FIELD_COUNT ? lg_get_field_name(column->role) : "");
}

static void find_series(table_view *table) {
    size_t count = 0;
    table->series_stem =
        lg_get_heading_stem(table->columns->items[table->columns->count / 2].heading);
    for (size_t i = 0; i < table->columns->count; i++) {
        const char *heading = table->columns->items[i].heading;
        count += strpbrk(heading, "0123456789") &&
                 !strcmp(lg_get_heading_stem(heading).text, table->series_stem.text);
    }
    table->has_series = count >= MIN_SERIES_LENGTH && 2 * count > table->columns->count;
}

/* The commonest kind of the column's cells. Digits alone count as hexadecimal beside such cells. */
static void classify_column(const table_view *table, size_t index) {
    lg_text_column *column = &table->columns->items[index];
    size_t votes[LG_MISSING_CELL + 1] = {0}, hex_width = 0, width = 0;
    for (size_t row = table->scan->first_data; row < table->scan->line_count; row++) {
        const char *cell = get_cell(table, row, index);
        lg_cell_kind kind =
            cell ? lg_classify_cell(cell, table->holds_bytes, &width) : LG_MISSING_CELL;
        votes[kind]++;
        hex_width = kind == LG_HEX_CELL && !hex_width ? width : hex_width;
    }
    column->kind = votes[LG_WORD_CELL] > votes[LG_NUMBER_CELL] + votes[LG_HEX_CELL] ? LG_WORD_CELL
                   : 2 * votes[LG_HEX_CELL] > votes[LG_NUMBER_CELL]                 ? LG_HEX_CELL
                                                                    : LG_NUMBER_CELL;
    column->width = column->kind == LG_HEX_CELL ? hex_width : 1;
}

/* Cells of two digits each are hexadecimal if any has a letter or a leading zero. */
static lg_status detect_hex_pairs(const table_view *table, bool *has_pairs, lg_error *error) {
    bool is_hex = false;
    *has_pairs = table->holds_bytes;
    for (size_t row = table->scan->first_data; row < table->scan->line_count && *has_pairs; row++)
        for (size_t i = 0; i < table->columns->count && get_cell(table, row, i); i++) {
            const char *cell = get_cell(table, row, i);
            *has_pairs &= strlen(cell) == 2;
            is_hex |= *cell == '0' || lg_classify_cell(cell, true, &(size_t){0}) == LG_HEX_CELL;
        }
    const lg_text_line *line = &table->scan->lines[table->scan->typical];
    if (*has_pairs && !is_hex && line->count >= MIN_BLOCK_LENGTH)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: \"%s %s ...\" could be decimal or hexadecimal; write 0x before each "
                       "byte, or a hexadecimal row without spaces",
                       table->file->name, line->cells[0], line->cells[1]);
    *has_pairs &= is_hex;
    return LG_OK;
}

lg_status lg_assign_column_roles(const lg_file *file, const lg_text_scan *scan,
                                 bool has_character_blocks, lg_text_columns *columns,
                                 lg_error *error) {
    table_view table = {file, scan, columns, lg_role_is_bytes(file->purpose)};
    bool has_pairs = false;
    LG_TRY(LG_NEW(columns->items, scan->lines[scan->typical].count, error));
    columns->count = scan->lines[scan->typical].count;
    LG_TRY(detect_hex_pairs(&table, &has_pairs, error));
    for (size_t i = 0; i < columns->count; i++) {
        lg_text_column *column = &columns->items[i];
        *column =
            (lg_text_column){scan->heading ? scan->heading->cells[i] : "", LG_HEX_CELL, .width = 1};
        if (has_character_blocks)
            column->width = strlen(scan->lines->cells[0]);
        else if (!has_pairs)
            classify_column(&table, i);
    }
    find_series(&table);
    for (size_t rule = 0; rule < LG_COUNT(COLUMN_RULES); rule++)
        for (size_t i = 0; i < columns->count; i++)
            if (columns->items[i].role == LG_TRACES &&
                (columns->items[i].role = COLUMN_RULES[rule].match(&table, i)) != LG_TRACES)
                warn_of_role(&table, i, COLUMN_RULES[rule].reason);
    for (size_t role = 0, offset = 0; role < LG_COLUMN_ROLE_COUNT; role++)
        for (lg_text_column *column = columns->items; column < columns->items + columns->count;
             column++)
            if (column->role == role) {
                column->offset = offset;
                offset += column->width;
                columns->widths[role] += column->width;
            }
    return LG_OK;
}
