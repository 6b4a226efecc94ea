#include "io/text_rows.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "io/file.h"
#include "util/parse.h"

enum {
    SURVEYED_BYTES = 1 << 20,
    MAX_SURVEYED_BYTES = 32 << 20,
    MIN_SURVEYED_LINES = 8,
    MAX_SURVEYED_COMMENTS = 8,
    MIN_BLOCK_LENGTH = 8,
};

lg_cell_kind lg_classify_cell(const char *cell, bool holds_bytes, size_t *width) {
    uint8_t block[LG_MAX_HEX_LENGTH];
    bool is_number = lg_parse_cell_number(cell, NULL, &(double){0});
    size_t length = is_number && strchr(cell, ',') ? 0 : lg_parse_hex(cell, block, sizeof block);
    /* In any file, a long run of digits is meant as bytes. */
    bool is_block = length >= (is_number ? 2 * MIN_BLOCK_LENGTH : MIN_BLOCK_LENGTH);
    bool is_hex = is_block || (holds_bytes && length && (!is_number || length > 1));
    *width = is_hex ? length : 1;
    return is_hex                      ? LG_HEX_CELL
           : is_number                 ? LG_NUMBER_CELL
           : lg_is_missing_value(cell) ? LG_MISSING_CELL
                                       : LG_WORD_CELL;
}

lg_heading_stem lg_get_heading_stem(const char *heading) {
    lg_heading_stem stem = {""};
    for (size_t length = 0; *heading && length < sizeof stem.text - 1; heading++)
        if (isalpha((unsigned char)*heading))
            stem.text[length++] = (char)tolower((unsigned char)*heading);
    return stem;
}

const char *lg_infer_heading_role(const char *heading) {
    static const char *const SUFFIXES[] = {"bytes", "byte", "hex"};
    lg_heading_stem stem = lg_get_heading_stem(heading);
    for (size_t i = 0; i < LG_COUNT(SUFFIXES); i++)
        if (lg_file_has_suffix(stem.text, SUFFIXES[i]))
            stem.text[strlen(stem.text) - strlen(SUFFIXES[i])] = '\0';
    const char *role = lg_infer_role(stem.text);
    return lg_role_is_bytes(role) || lg_role_equals(role, "labels") || lg_role_equals(role, "masks")
               ? role
               : NULL;
}

void lg_text_scan_clear(lg_text_scan *scan) {
    for (size_t i = 0; i < scan->line_count; i++)
        lg_release((void *)scan->lines[i].cells);
    scan->line_count = 0;
}

static lg_status copy_line(const lg_text_line *line, lg_text_line *copy, lg_error *error) {
    size_t size = line->count * sizeof *line->cells;
    for (size_t i = 0; i < line->count; i++)
        size += strlen(line->cells[i]) + 1;
    *copy = *line;
    if (!(copy->cells = (char **)lg_alloc(size, 1, error)))
        return LG_NO_MEMORY;
    char *text = (char *)(copy->cells + line->count);
    for (size_t i = 0; i < line->count; i++)
        text = stpcpy(copy->cells[i] = text, line->cells[i]) + 1;
    return LG_OK;
}

/* A comment may be the heading, as NumPy writes it, so the last few before the data are kept. */
static lg_status read_first_lines(lg_line_reader *reader, lg_text_scan *scan, lg_error *error) {
    lg_text_scan_clear(scan);
    lg_line_reader_rewind(reader);
    size_t comment_count = 0;
    while (scan->line_count < LG_MAX_SURVEYED_LINES &&
           reader->offset < (scan->line_count - comment_count < 2 ? UINT64_MAX
                             : scan->line_count - comment_count < MIN_SURVEYED_LINES
                                 ? MAX_SURVEYED_BYTES
                                 : SURVEYED_BYTES)) {
        LG_TRY(lg_line_reader_advance(reader, error));
        if (!reader->line.count)
            break;
        if (reader->line.is_comment && comment_count >= MAX_SURVEYED_COMMENTS) {
            if (!scan->lines[scan->line_count - 1].is_comment)
                continue;
            lg_release((void *)scan->lines[--scan->line_count].cells);
            comment_count--;
        }
        LG_TRY(copy_line(&reader->line, &scan->lines[scan->line_count], error));
        comment_count += scan->lines[scan->line_count++].is_comment;
    }
    if (comment_count == scan->line_count)
        return lg_fail(error, LG_BAD_INPUT, "%s holds no data", reader->byte_source->name);
    return LG_OK;
}

/* Lines of one pattern have as many cells, with words at the same positions. */
typedef struct {
    const lg_text_line *line;
    size_t pattern, word_count, number_count;
    bool counts_up; /* its numbers are 0, 1, 2, ... */
    bool has_point;
} row_profile;

static row_profile profile_row(const lg_text_line *line, bool holds_bytes) {
    row_profile profile = {line, line->count, .counts_up = true};
    for (size_t i = 0, width = 0; i < line->count; i++) {
        const char *cell = line->cells[i];
        lg_cell_kind kind = lg_classify_cell(cell, holds_bytes, &width);
        profile.pattern = profile.pattern * 31 + (kind == LG_WORD_CELL);
        profile.word_count += kind == LG_WORD_CELL;
        profile.has_point |= strchr(cell, '.') != NULL;
        if (kind == LG_WORD_CELL || kind == LG_MISSING_CELL)
            continue;
        char expected[24] = "";
        if (profile.counts_up)
            snprintf(expected, sizeof expected, "%zu", profile.number_count);
        profile.counts_up &= strcmp(cell, expected) == 0;
        profile.number_count++;
    }
    profile.counts_up &= profile.number_count > 0;
    return profile;
}

/* A row of the commonest pattern, where rows without words count for more. */
static size_t find_typical_row(const row_profile *rows, size_t count) {
    size_t best = 0, max_votes = 0;
    for (size_t i = 0; i < count; i++) {
        size_t votes = 0;
        for (size_t j = 0; j < count; j++)
            votes += rows[j].pattern == rows[i].pattern ? 1 + 3 * !rows[i].word_count : 0;
        if (votes >= max_votes)
            best = i, max_votes = votes;
    }
    return best;
}

/* Whether a cell of `line` starts with a word that a row of data has in its first or last cell. */
static bool has_label_name(const lg_text_line *line, const row_profile *rows, size_t count) {
    for (size_t i = 0; i < 2 * count; i++) {
        const lg_text_line *data = rows[i / 2].line;
        const char *name = data->cells[i % 2 ? data->count - 1 : 0],
                   *cell = line->cells[i % 2 ? line->count - 1 : 0];
        if (data->count > 1 && lg_classify_cell(name, false, &(size_t){0}) == LG_WORD_CELL &&
            strncasecmp(cell, name, strlen(name)) == 0 &&
            !isalnum((unsigned char)cell[strlen(name)]))
            return true;
    }
    return false;
}

/* Whether the last line with words before the data is a damaged row, and so an error. */
static bool is_damaged_row(const row_profile *rows, size_t index, const row_profile *typical) {
    const row_profile *row = &rows[index];
    size_t width = typical->line->count, count = row->line->count;
    if (row->counts_up && row->number_count > 1)
        return false;
    if (row->number_count > 1 && row->number_count + 1 >= typical->number_count && count >= width)
        return true;
    /* Under the headings, these cannot be their units. */
    bool is_under_heading =
        index > 0 && rows[index - 1].line->count == width && !rows[index - 1].number_count;
    return is_under_heading &&
           (width == 2 ? count == 2 && lg_parse_cell_number(row->line->cells[0], NULL, &(double){0})
                       : width > 2 && row->has_point && count != width);
}

static size_t find_first_data_row(const row_profile *rows, size_t count,
                                  const row_profile *typical) {
    size_t first = 0;
    while (first + 1 < count && (rows[first].word_count || !rows[first].number_count) &&
           !rows[first].line->is_data && rows[first].pattern != typical->pattern)
        first++;
    if (first && first + 1 < count && !rows[first].word_count && !rows[first].number_count &&
        rows[first].line->count > 1)
        first++; /* units, all of them "-" or blank */
    if (first && has_label_name(rows[first - 1].line, rows + first, count - first))
        return first - 1;
    if (first && is_damaged_row(rows, first - 1, typical))
        return first - 1;
    /* Above a column of label names, the heading has their pattern. */
    const lg_text_line *line = rows[first].line;
    return first + (first + 1 < count && line->count == 1 && lg_infer_role(line->cells[0]));
}

/* pandas names columns 0, 1, 2, ... Such a line is a heading if it is unlike the rows after it;
 * "0" and "0,1" are too likely as data, unless a blank cell above an index precedes them. */
static void classify_numbered_row(const row_profile *rows, size_t count, size_t *first,
                                  lg_header_mode mode, lg_text_scan *scan) {
    const row_profile *row = &rows[*first];
    if (!row->counts_up || *first + 1 == count || row->line->is_data)
        return;
    bool is_unlike_data =
        (row->number_count > 2 && !rows[*first + 1].counts_up) || !*row->line->cells[0];
    bool is_under_heading = *first && rows[*first - 1].line->count == row->line->count;
    if (is_under_heading)
        return;
    scan->has_numbered_heading = mode == LG_HEADER_AUTO ? is_unlike_data : mode == LG_HEADER_YES;
    scan->may_start_with_heading = !scan->has_numbered_heading && mode == LG_HEADER_AUTO;
    *first += scan->has_numbered_heading;
}

static bool has_time_heading(const lg_text_line *line) {
    for (size_t i = 0; i < line->count; i++)
        if (!strcasecmp(line->cells[i], "time"))
            return true;
    return false;
}

/* The last line of the data's width names the columns. It holds units instead if an earlier one
 * gave them roles, or if the one just above it names the time. An unused channel may be named too.
 */
static const lg_text_line *find_heading(const lg_text_scan *scan) {
    const lg_text_line *heading = NULL, *typical = &scan->lines[scan->typical];
    for (size_t i = 0; i < scan->first_data; i++) {
        const lg_text_line *line = &scan->lines[i];
        bool is_units = heading && heading + 1 == line && i + 1 == scan->first_data &&
                        has_time_heading(heading) && !has_time_heading(line);
        if (is_units || line->count < typical->count ||
            line->count > typical->count + typical->blank_count)
            continue;
        heading = line;
        for (size_t column = 0; column < typical->count; column++)
            if (lg_infer_heading_role(line->cells[column]))
                return heading;
    }
    return heading;
}

static void classify_rows(const lg_line_reader *reader, bool holds_bytes, lg_text_scan *scan) {
    row_profile rows[LG_MAX_SURVEYED_LINES] = {{scan->lines}};
    size_t count = 0;
    for (size_t i = 0; i < scan->line_count; i++)
        if (!scan->lines[i].is_comment)
            rows[count++] = profile_row(&scan->lines[i], holds_bytes);
    const row_profile *typical = &rows[find_typical_row(rows, count)];
    size_t first = find_first_data_row(rows, count, typical);
    scan->has_numbered_heading = scan->may_start_with_heading = false;
    classify_numbered_row(rows, count, &first, reader->byte_source->reader_context->params.header,
                          scan);
    scan->first_data = (size_t)(rows[first].line - scan->lines);
    scan->typical = (size_t)(typical->line - scan->lines);
    scan->heading = find_heading(scan);
}

/* One column with decimal commas looks like two of integers. No integer is written as 03. */
static bool is_decimal_comma_column(const lg_text_scan *scan, lg_decimal_mark mark) {
    bool has_padding = mark == LG_DECIMAL_COMMA, has_pair = false;
    for (size_t i = scan->first_data; i < scan->line_count; i++) {
        const lg_text_line *line = &scan->lines[i];
        if (line->is_comment)
            continue;
        if (line->count > 2 || (line->count == 2 && line->separator != ',') ||
            strchr(line->cells[0], '.'))
            return false;
        const char *fraction = line->cells[line->count - 1];
        if (line->count == 2 && (!isdigit((unsigned char)*fraction) || strchr(fraction, '.') ||
                                 !lg_parse_cell_number(line->cells[0], NULL, &(double){0})))
            return false;
        has_pair |= line->count == 2;
        has_padding |=
            line->count == 2 && ((*fraction == '0' && isdigit((unsigned char)fraction[1])) ||
                                 !strcmp(line->cells[0], "-0"));
    }
    bool has_two_headings = scan->heading && scan->heading->count == 2;
    return has_pair && has_padding && mark != LG_DECIMAL_POINT && !has_two_headings;
}

/* Lines of one length that are no numbers or digits, such as 16 letters, are the bytes themselves.
 */
static lg_status detect_character_blocks(lg_line_reader *reader, lg_text_scan *scan,
                                         lg_error *error) {
    reader->keeps_lines_whole = true;
    LG_TRY(read_first_lines(reader, scan, error));
    size_t length = strlen(scan->lines->cells[0]), text_count = 0;
    for (size_t i = 0; i < scan->line_count; i++) {
        const char *text = scan->lines[i].cells[0];
        reader->keeps_lines_whole &= strlen(text) == length;
        text_count += text[strspn(text, "0123456789abcdefABCDEFxX \t,;:|.[]()\"'")] != '\0';
    }
    reader->keeps_lines_whole &= length % 8 == 0 && length <= 32 &&
                                 2 * text_count > scan->line_count && scan->line_count > 1;
    return LG_OK;
}

static lg_status detect_dialect(lg_line_reader *reader, bool holds_bytes, lg_text_scan *scan,
                                lg_error *error) {
    lg_decimal_mark mark = reader->byte_source->reader_context->params.decimal;
    LG_TRY(read_first_lines(reader, scan, error));
    classify_rows(reader, holds_bytes, scan);
    reader->dialect.separator = scan->lines[scan->typical].separator;
    if (!holds_bytes && is_decimal_comma_column(scan, mark)) {
        reader->dialect.separator = ';';
        LG_TRY(read_first_lines(reader, scan, error));
        classify_rows(reader, holds_bytes, scan);
    }
    lg_number_scan numbers = {0};
    for (size_t column = 0; column < scan->lines[scan->typical].count; column++) {
        lg_number_scan own = {0};
        for (const lg_text_line *line = scan->lines + scan->first_data;
             line < scan->lines + scan->line_count; line++)
            if (!line->is_comment && column < line->count)
                lg_number_scan_add_cell(&own, line->cells[column]);
        lg_number_scan_add_column(&numbers, &own);
    }
    return lg_dialect_choose_marks(&reader->dialect, &numbers, "\0.,"[mark],
                                   reader -> byte_source -> name, error);
}

lg_status lg_scan_text_rows(lg_line_reader *reader, bool holds_bytes, lg_text_scan *scan,
                            lg_error *error) {
    const char *name = reader->byte_source->name;
    if (holds_bytes)
        LG_TRY(detect_character_blocks(reader, scan, error));
    if (!reader->keeps_lines_whole)
        LG_TRY(detect_dialect(reader, holds_bytes, scan, error));
    const lg_text_line *first = &scan->lines[scan->first_data];
    if (!reader->keeps_lines_whole && scan->line_count == 1 &&
        !profile_row(first, holds_bytes).number_count)
        return lg_fail(error, LG_BAD_INPUT, "%s holds no data: line %zu has only words", name,
                       first->number);
    if (!holds_bytes && scan->first_data && !first[-1].is_comment && !scan->has_numbered_heading &&
        (first->count == 2 ? first[-1].count == 2 : scan->heading && scan->heading < first - 1) &&
        profile_row(first - 1, false).number_count)
        lg_reader_add_warning(reader->byte_source->reader_context,
                              "%s: line %zu has a word in it, and is skipped as a heading", name,
                              first[-1].number);
    char separator = reader->dialect.separator;
    reader->dialect.separator = separator == ';' ? separator : 0; /* as the lines were scanned */
    lg_line_reader_rewind(reader);
    do
        LG_TRY(lg_line_reader_advance(reader, error));
    while (reader->line.count && reader->line.number < first->number);
    reader->dialect.separator = separator;
    reader->first_skipped_line = 0;
    return reader->line.number == first->number && reader->line.count
               ? LG_OK
               : lg_fail(error, LG_BAD_INPUT, "%s changed while it was read", name);
}
