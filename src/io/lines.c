#include "io/lines.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_LINE_LENGTH = 256 << 20,
    MAX_CELLS = 1 << 24,
    BLOCK_BYTES = 1 << 18,
    LONG_LINE_LENGTH = 4 << 20
};

/* An instrument that writes its settings beside the data, and not above them. */
struct lg_scope_layout {
    const char *first_cell, *last_cell; /* of the line that identifies it; NULL matches any */
    size_t min_cell_count;
    size_t left_columns;  /* settings on that line and all later ones */
    size_t right_columns; /* settings on that line, whose values follow on a line of their own */
};

static const lg_scope_layout SCOPE_LAYOUTS[] = {
    {"Record Length", NULL, 5, 3, 0}, /* Tektronix */
    {"X", "Increment", 4, 0, 2},      /* Rigol */
};

lg_status lg_line_reader_open(lg_byte_source *byte_source, lg_line_reader *reader,
                              lg_error *error) {
    char head[1 << 14];
    uint64_t size = 0;
    LG_TRY(lg_byte_source_fill(byte_source, UINT64_MAX, &size, error));
    size_t length = lg_min(sizeof head, size);
    LG_TRY(lg_byte_source_copy(byte_source, 0, length, head, error));
    if (memchr(head, '\0', length))
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is in no known format. Save UTF-16 text as UTF-8; for bare binary "
                       "samples pass --raw TYPE:SAMPLES, such as --raw int16:5000",
                       byte_source->name);
    reader->byte_source = byte_source;
    reader->line_ending =
        length && memchr(head, '\r', length - 1) && !memchr(head, '\n', length) ? '\r' : '\n';
    csv_init(&reader->parser, 0);
    return LG_OK;
}

void lg_line_reader_close(lg_line_reader *reader) {
    csv_free(&reader->parser);
    free(reader->buffer);
    lg_release((void *)reader->line.cells);
}

void lg_line_reader_rewind(lg_line_reader *reader) {
    reader->offset = reader->start = reader->end = reader->line.number = 0;
    reader->scope_layout = NULL;
}

static lg_status fill_buffer(lg_line_reader *reader, lg_error *error) {
    lg_byte_source *source = reader->byte_source;
    size_t count = lg_min(BLOCK_BYTES, source->size - reader->offset);
    LG_TRY(lg_reader_report_progress(source->reader_context, reader->offset, source->size, error));
    reader->end -= reader->start;
    if (reader->start)
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
    reader->start = 0;
    if (reader->end + count >= reader->capacity) {
        size_t capacity = (reader->end + count) / 4 * 5 + 8;
        char *buffer = realloc(reader->buffer, capacity);
        if (!buffer)
            return lg_fail(error, LG_NO_MEMORY, "out of memory");
        reader->buffer = buffer, reader->capacity = capacity;
    }
    LG_TRY(lg_byte_source_copy(source, reader->offset, count, reader->buffer + reader->end, error));
    reader->offset += count;
    reader->end += count;
    return LG_OK;
}

/* Looks ahead for the end of a line of which `length` bytes are buffered, so that one past the
 * limit is refused without being held in memory. */
static lg_status measure_long_line(const lg_line_reader *reader, size_t *length, lg_error *error) {
    LG_OWNED char *block = NULL;
    LG_TRY(LG_NEW_SCRATCH(block, BLOCK_BYTES, error));
    for (uint64_t offset = reader->offset;
         offset < reader->byte_source->size && *length <= MAX_LINE_LENGTH; offset += BLOCK_BYTES) {
        size_t count = lg_min(BLOCK_BYTES, reader->byte_source->size - offset);
        LG_TRY(lg_byte_source_copy(reader->byte_source, offset, count, block, error));
        const char *ending = memchr(block, reader->line_ending, count);
        *length += ending ? (size_t)(ending - block) : count;
        if (ending)
            break;
    }
    return LG_OK;
}

/* Sets `*text` to the next line without its ending, or to NULL at the end of the file. */
static lg_status read_line(lg_line_reader *reader, char **text, lg_error *error) {
    char *ending = NULL;
    size_t length = 0;
    for (;;) {
        size_t searched = length;
        length = reader->end - reader->start;
        if (length > searched)
            ending = memchr(reader->buffer + reader->start + searched, reader->line_ending,
                            length - searched);
        if (ending || reader->offset == reader->byte_source->size)
            break;
        size_t full_length = length;
        if (length >= LONG_LINE_LENGTH && searched < LONG_LINE_LENGTH)
            LG_TRY(measure_long_line(reader, &full_length, error));
        if (full_length > MAX_LINE_LENGTH)
            return lg_fail(error, LG_BAD_INPUT, "%s: line %zu is over %d MB long",
                           reader->byte_source->name, reader->line.number + 1,
                           MAX_LINE_LENGTH >> 20);
        LG_TRY(fill_buffer(reader, error));
    }
    *text = length ? reader->buffer + reader->start : NULL;
    if (!length)
        return LG_OK;
    length = ending ? (size_t)(ending - *text) : length;
    reader->start += length + (ending != NULL);
    reader->line.number++;
    if (memchr(*text, '\0', length))
        return lg_fail(error, LG_BAD_INPUT, "%s: line %zu is not text: it holds a NUL byte",
                       reader->byte_source->name, reader->line.number);
    length -= length && (*text)[length - 1] == '\r';
    (*text)[length] = '\0';
    *text += strncmp(*text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    return LG_OK;
}

/* Cells go back into the line, which the parser has passed by then. */
static void store_quoted_cell(void *text, size_t length, void *user) {
    lg_line_reader *reader = user;
    if (length == 0 && reader->line.separator == ' ')
        return;
    char *cell = reader->line.cells[reader->line.count++] = reader->cell_text + reader->used_bytes;
    if (length)
        memcpy(cell, text, length);
    cell[length] = '\0';
    reader->used_bytes += length + 1;
}

static void cut_unquoted_cells(lg_text_line *line, char *text) {
    for (char *next = text; next;) {
        char *cell = next, *end = strchrnul(cell, line->separator);
        next = *end ? end + 1 : NULL;
        while (cell < end && (*cell == ' ' || *cell == '\t'))
            cell++;
        while (end > cell && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        *end = '\0';
        if (*cell || line->separator != ' ')
            line->cells[line->count++] = cell;
    }
}

/* Lists and tuples as Python prints them. Other brackets stay: (1.5) may mean -1.5. */
static void blank_out_brackets(char *text) {
    bool is_tuple =
        *text == '(' && !strchr(text + 1, '(') && strcspn(text, ", ") < strcspn(text, ")");
    for (char *found = text; (found = strpbrk(found, is_tuple ? "()[]{}'\r" : "[]{}'\r"));)
        *found = ' ';
    char *output = strstr(text, "\xC2\xA0"); /* no-break spaces become plain ones */
    for (const char *input = output; output && (*output = *input); input++, output++)
        if (input[0] == '\xC2' && input[1] == '\xA0')
            *output = ' ', input++;
}

static lg_status reserve_cells(lg_line_reader *reader, size_t count, lg_error *error) {
    if (count > MAX_CELLS)
        return lg_fail(error, LG_BAD_INPUT, "%s: line %zu is past the limit of %d values",
                       reader->byte_source->name, reader->line.number, MAX_CELLS);
    if (count <= reader->cell_capacity)
        return LG_OK;
    lg_release(LG_TAKE(reader->line.cells));
    reader->cell_capacity = count;
    return LG_NEW(reader->line.cells, count, error);
}

static lg_status split_line(lg_line_reader *reader, char *text, lg_error *error) {
    lg_text_line *line = &reader->line;
    blank_out_brackets(text);
    size_t length = strlen(text), max_count = 1, tab_count = 0;
    for (; length && (text[length - 1] == ' ' || text[length - 1] == '\t'); text[--length] = '\0')
        tab_count += text[length - 1] == '\t';
    line->separator = lg_find_separator(text, reader->dialect.separator);
    for (size_t i = 0; i < length; i++)
        max_count += text[i] == line->separator;
    LG_TRY(reserve_cells(reader, max_count, error));
    bool is_quoted = memchr(text, '"', length);
    if (is_quoted) {
        reader->cell_text = text;
        reader->used_bytes = 0;
        csv_set_delim(&reader->parser, (unsigned char)line->separator);
        csv_parse(&reader->parser, text, length, store_quoted_cell, NULL, reader);
        csv_fini(&reader->parser, store_quoted_cell, NULL, reader);
    } else {
        cut_unquoted_cells(line, text);
    }
    line->blank_count = line->separator == '\t' ? tab_count : 0;
    for (; line->count && !*line->cells[line->count - 1]; line->count--)
        line->blank_count++;
    if (is_quoted && max_count == 1 &&
        line->count == 0) { /* "" is a missing value, not a blank line */
        *text = '\0';
        line->cells[line->count++] = text;
    }
    return LG_OK;
}

static bool is_number(const char *cell) {
    return lg_parse_cell_number(cell, NULL, &(double){0});
}

static bool matches_layout(const lg_text_line *line, const lg_scope_layout *layout) {
    size_t left = layout->left_columns;
    return line->count >= layout->min_cell_count &&
           !strcasecmp(line->cells[0], layout->first_cell) &&
           (!layout->last_cell || !strcasecmp(line->cells[line->count - 1], layout->last_cell)) &&
           (!left || (!is_number(line->cells[left - 1]) && is_number(line->cells[left])));
}

static void drop_scope_settings(lg_line_reader *reader) {
    lg_text_line *line = &reader->line;
    for (size_t i = 0; !reader->scope_layout && i < LG_COUNT(SCOPE_LAYOUTS); i++)
        if (matches_layout(line, &SCOPE_LAYOUTS[i]))
            reader->scope_layout = &SCOPE_LAYOUTS[i], reader->scope_line_count = 0;
    const lg_scope_layout *layout = reader->scope_layout;
    if (!layout || !line->count)
        return;
    line->count -= lg_min(layout->left_columns, line->count);
    memmove((void *)line->cells, (void *)(line->cells + layout->left_columns),
            line->count * sizeof *line->cells);
    line->is_data = layout->left_columns > 0;
    if (reader->scope_line_count == 0)
        line->count -= layout->right_columns;
    else if (reader->scope_line_count == 1 && layout->right_columns && !is_number(line->cells[0]))
        line->count = 0;
    reader->scope_line_count++;
}

lg_status lg_line_reader_advance(lg_line_reader *reader, lg_error *error) {
    lg_text_line *line = &reader->line;
    for (line->count = 0; line->count == 0;) {
        char *text = NULL;
        LG_TRY(read_line(reader, &text, error));
        if (!text)
            return LG_OK;
        line->is_comment = line->is_data = false;
        if (reader->keeps_lines_whole) {
            LG_TRY(reserve_cells(reader, 1, error));
            line->cells[0] = text;
            line->count = *text != '\0';
        } else if (strncmp(text += strspn(text, " "), "```", 3) != 0) {
            size_t word = strcspn(text, "!?,; \t");
            bool is_error_value =
                !strncmp(text, "#N/A", 4) || (word < 8 && (text[word] == '!' || text[word] == '?'));
            line->is_comment = (*text == '#' && !is_error_value) || *text == '%';
            LG_TRY(split_line(reader, text + line->is_comment, error));
            drop_scope_settings(reader);
        }
        if (!line->count && !reader->first_skipped_line)
            reader->first_skipped_line = line->number;
    }
    return LG_OK;
}
