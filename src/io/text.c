/* CSV and other text, decoded once into rows of doubles: first the dialect and the role of each row
 * (text_rows.c), then the role of each column (text_columns.c), then the layout of the traces. */
#include "io/text.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "io/text_columns.h"
#include "util/parse.h"

enum {
    VALUES_PER_WRITE = 1 << 15,
    MAX_SCOPE_COLUMNS = 9,
    MAX_NAMED_SAMPLES = 64,
    MIN_ROUNDED_STEPS = 16
};

/* How regularly a column rises. */
typedef struct {
    double previous, min_step, max_step, min_rise;
    size_t rise_count;
} axis_profile;

typedef struct {
    lg_file *file;
    lg_line_reader reader;
    lg_text_scan scan;
    lg_text_columns columns;
    size_t row_count, width;
    size_t axis; /* the column that may hold times: the first, unless a heading names another */
    axis_profile profile;
} text_decoder;

static void close_decoder(text_decoder *text) {
    lg_line_reader_close(&text->reader);
    lg_text_scan_clear(&text->scan);
    lg_release(text->columns.items);
}

static bool decode_bytes(const text_decoder *text, const char *cell, size_t width, double *values) {
    uint8_t bytes[LG_MAX_HEX_LENGTH];
    bool is_whole = text->reader.keeps_lines_whole;
    if ((is_whole ? strlen(cell) : lg_parse_hex(cell, bytes, sizeof bytes)) != width)
        return false;
    for (size_t i = 0; i < width; i++)
        values[i] = is_whole ? (uint8_t)cell[i] : bytes[i];
    return true;
}

static lg_status decode_cell(text_decoder *text, size_t index, double *row, lg_error *error) {
    const lg_text_column *column = &text->columns.items[index];
    const char *cell = text->reader.line.cells[index], *expected = "a number";
    row += column->offset;
    if (column->kind == LG_HEX_CELL) {
        expected = "as many bytes as in the first row";
        if (decode_bytes(text, cell, column->width, row))
            return LG_OK;
    } else if (column->kind == LG_WORD_CELL && column->role == LG_LABELS) {
        expected = "one of at most 256 label names in UTF-8, and no row of totals";
        if (strcasecmp(cell, "total") != 0 &&
            lg_label_names_assign(&text->file->reader_context->label_names, cell, row))
            return LG_OK;
    } else if (lg_parse_cell_number(cell, &text->reader.dialect, row)) {
        return LG_OK;
    } else if (column->role >= LG_INDEX_COLUMN && strcasecmp(cell, "total") != 0) {
        *row = NAN;
        if (column->kind == LG_WORD_CELL && column->is_option_source)
            lg_label_names_assign(&text->file->reader_context->label_names, cell, row);
        return LG_OK;
    } else if (lg_parse_cell_number(cell, NULL, row)) {
        expected = "a number like those of the first rows; pass --decimal comma or --decimal point";
    }
    return lg_fail(error, LG_BAD_INPUT, "%s: line %zu, column %zu holds \"%.80s\"; expected %s",
                   text->file->name, text->reader.line.number, index + 1, cell, expected);
}

static void add_axis_value(axis_profile *profile, double value, bool is_first) {
    double step = value - profile->previous;
    profile->previous = value;
    if (is_first)
        return;
    profile->min_step = fmin(profile->min_step, isnan(step) ? -INFINITY : step);
    profile->max_step = fmax(profile->max_step, step);
    profile->min_rise = step > 0 ? fmin(profile->min_rise, step) : profile->min_rise;
    profile->rise_count += step > 0;
}

/* Times that were printed with too few digits rise by 0 or 1, or by 1 or 2, units of the last. That
 * unit grows with the exponent. */
static bool is_evenly_spaced(const axis_profile *profile) {
    if (profile->min_step > 0 && profile->max_step < 1.4 * profile->min_step)
        return true;
    bool has_repeats = profile->min_step == 0;
    return profile->min_step >= 0 && profile->rise_count >= MIN_ROUNDED_STEPS &&
           profile->max_step < (has_repeats ? 101 : 2.1) * profile->min_rise;
}

static lg_status decode_row(text_decoder *text, double *row, lg_error *error) {
    const lg_text_line *line = &text->reader.line;
    if (line->count != text->columns.count)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: line %zu has %zu values, but line %zu has %zu; correct or remove it%s",
                       text->file->name, line->number, line->count,
                       text->scan.lines[text->scan.typical].number, text->columns.count,
                       line->count + text->columns.count == 3
                           ? ", or pass --decimal comma if a comma is the decimal mark"
                           : "");
    for (size_t i = 0; i < line->count; i++)
        LG_TRY(decode_cell(text, i, row, error));
    add_axis_value(&text->profile, row[text->columns.items[text->axis].offset],
                   text->row_count++ == 0);
    if (!text->file->skipped_line)
        text->file->skipped_line = text->reader.first_skipped_line;
    return LG_OK;
}

static lg_status decode_rows(text_decoder *text, lg_byte_source *output, lg_error *error) {
    const lg_text_line *line = &text->reader.line;
    LG_OWNED double *block = NULL;
    LG_TRY(LG_NEW_SCRATCH(block, VALUES_PER_WRITE + text->width, error));
    for (size_t used = 0; line->count;) {
        if (!line->is_comment) {
            LG_TRY(decode_row(text, block + used, error));
            used += text->width;
        } else if (!text->reader.first_skipped_line) {
            text->reader.first_skipped_line = line->number;
        }
        LG_TRY(lg_line_reader_advance(&text->reader, error));
        if (used >= VALUES_PER_WRITE || !line->count) {
            LG_TRY(lg_byte_source_append(output, block, used * sizeof *block, error));
            used = 0;
        }
    }
    return LG_OK;
}

/* Anything but samples and an index. */
static bool has_metadata(const text_decoder *text) {
    return text->width > text->columns.widths[LG_TRACES] + text->columns.widths[LG_INDEX_COLUMN];
}

/* A scope's export of one trace: a time axis, then a column for each channel. */
static bool is_scope_export(const text_decoder *text) {
    const lg_text_column *axis = &text->columns.items[text->axis];
    return axis->role == LG_TRACES && is_evenly_spaced(&text->profile) && text->row_count > 3 &&
           text->columns.count <= MAX_SCOPE_COLUMNS && text->columns.widths[LG_TRACES] > 1 &&
           !has_metadata(text) &&
           (lg_suggests_time_axis(axis->heading) || text->profile.max_step < 0.1);
}

/* Why the rows are no traces either, or NULL. Several such headings are the times of samples. */
static const char *check_time_column(const text_decoder *text) {
    size_t time_count = 0;
    for (size_t i = 0; i < text->columns.count; i++)
        time_count += text->columns.items[i].role == LG_TRACES &&
                      lg_is_time_heading(text->columns.items[i].heading);
    if (time_count != 1 || text->columns.widths[LG_TRACES] == 1)
        return NULL;
    if (!is_evenly_spaced(&text->profile) || text->row_count <= 3)
        return "has a column of times, but they are too few or too uneven for a scope's export of "
               "one trace; correct them, or remove or rename the column if each line is a trace";
    return "has evenly spaced times, as a scope's export of one trace has, and words, metadata or "
           "over 8 other columns, as a table of many traces has; remove what does not belong";
}

static lg_entry slice_entry(const text_decoder *text, lg_entry table, size_t offset, size_t width) {
    table.offset += offset * sizeof(double);
    table.layout = lg_matrix_of(NULL, LG_F64, text->row_count, width);
    table.layout.row_stride = (ptrdiff_t)(text->width * sizeof(double));
    table.is_vector = width == 1 && !has_metadata(text);
    return table;
}

static const char *get_role_name(size_t role) {
    return role == LG_MASK_COLUMN ? "masks" : lg_get_field_name(role);
}

static lg_status add_role_entries(const text_decoder *text, lg_entry table, lg_error *error) {
    const size_t *widths = text->columns.widths;
    bool serves_any_role = !has_metadata(text) || lg_role_is_bytes(text->file->purpose);
    for (size_t role = 0, offset = 0; role <= LG_MASK_COLUMN; offset += widths[role++]) {
        lg_entry entry = slice_entry(text, table, offset, widths[role]);
        entry.error_message = role == LG_TRACES ? check_time_column(text) : NULL;
        if (role == LG_TRACES && !widths[role] && widths[LG_LABELS] &&
            lg_role_equals(text->file->purpose, "traces"))
            entry.error_message = "has no column of numbers beside its labels";
        if (widths[role] || entry.error_message)
            LG_TRY(lg_file_add_entry(
                text->file, role == LG_TRACES && serves_any_role ? "" : get_role_name(role), entry,
                error));
    }
    return LG_OK;
}

/* A single column, or a scope's channel, has the name of its heading if that is unique. */
static lg_status add_column_entries(const text_decoder *text, lg_entry table, bool is_export,
                                    lg_error *error) {
    const lg_text_columns *columns = &text->columns;
    for (size_t i = 0, named_count = 0; i < columns->count && named_count < 2 * MAX_NAMED_SAMPLES;
         i++) {
        const lg_text_column *column = &columns->items[i];
        if (is_export ? i == text->axis || column->role != LG_TRACES
                      : column->role == LG_TRACES && columns->count > MAX_NAMED_SAMPLES)
            continue;
        lg_entry entry = slice_entry(text, table, column->offset, column->width);
        entry.layout = is_export ? lg_matrix_transpose(entry.layout) : entry.layout;
        entry.is_vector = text->width == 1;
        entry.is_named_only = !is_export;
        char numbered[32];
        snprintf(numbered, sizeof numbered, "column%zu", i + 1);
        bool is_unique =
            *column->heading && (column->role > LG_MASK_COLUMN ||
                                 strcmp(column->heading, get_role_name(column->role)) != 0);
        for (size_t other = 0; other < columns->count && is_unique; other++)
            is_unique = other == i || strcmp(column->heading, columns->items[other].heading) != 0;
        LG_TRY(lg_file_add_entry(text->file, is_unique ? column->heading : numbered, entry, error));
        named_count++;
    }
    return LG_OK;
}

static lg_status open_text(lg_file *file, lg_error *error) {
    __attribute__((cleanup(close_decoder)))
    text_decoder text = {file, .profile = {.min_step = INFINITY, .min_rise = INFINITY}};
    lg_entry table = {0};
    LG_TRY(lg_line_reader_open(file->byte_source, &text.reader, error));
    LG_TRY(lg_scan_text_rows(&text.reader, lg_role_is_bytes(file->purpose), &text.scan, error));
    LG_TRY(lg_assign_column_roles(file, &text.scan, text.reader.keeps_lines_whole, &text.columns,
                                  error));
    for (size_t role = 0; role < LG_COLUMN_ROLE_COUNT; role++)
        text.width += text.columns.widths[role];
    text.axis = text.columns.items->role == LG_INDEX_COLUMN;
    for (size_t i = lg_min(text.columns.count, MAX_SCOPE_COLUMNS); i-- > 0;)
        text.axis = lg_is_time_heading(text.columns.items[i].heading) ? i : text.axis;
    if (text.scan.has_numbered_heading || text.scan.may_start_with_heading)
        file->numbered_line =
            text.scan.lines[text.scan.first_data - text.scan.has_numbered_heading].number;
    file->skips_numbered_line = text.scan.has_numbered_heading;
    LG_TRY(lg_get_decoded_spool(file->reader_context, &table.byte_source, error));
    table.offset = table.byte_source->size;
    LG_TRY(decode_rows(&text, table.byte_source, error));
    bool is_export = is_scope_export(&text);
    LG_TRY(is_export ? LG_OK : add_role_entries(&text, table, error));
    return add_column_entries(&text, table, is_export, error);
}

lg_status lg_text_decode_strings(lg_byte_source *strings, const char *role, lg_entry *entry,
                                 lg_error *error) {
    lg_file *inner = NULL;
    LG_TRY(lg_file_open_byte_source(strings, role, &lg_text_reader, &inner, error));
    lg_byte_source_release_spool(strings);
    if (inner->count == 0)
        return lg_fail(error, LG_BAD_INPUT, "%s holds no data", strings->name);
    entry->layout = inner->entries->layout;
    entry->byte_source = inner->entries->byte_source;
    entry->offset = inner->entries->offset;
    return LG_OK;
}

static bool recognise_format(const lg_file *file, const char *head) {
    (void)file, (void)head;
    return true;
}

const lg_reader lg_text_reader = {"text", recognise_format, open_text};
