/* Value change dumps (IEEE 1364, section 18). A sample is the number of bits that toggle between
 * 0 and 1 in one clock cycle. The file is one trace, or is split at a trigger signal. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "io/file.h"

enum { BLOCK_SIZE = 1 << 18, MAX_WIDTH = 1 << 16, MAX_PATH_LENGTH = 4096, MAX_CODE_LENGTH = 8 };
enum { MAX_TOTAL_WIDTH = 1 << 28, MAX_CYCLES = 1 << 27 };

typedef struct {
    uint64_t code; /* the identifier's characters; 0 marks a free slot of the hash table */
    uint32_t width, first_bit;
    bool is_counted;
} vcd_signal;

/* The best match so far for the clock or the trigger: the one in the outermost scope. */
typedef struct {
    uint64_t code;
    size_t depth;
    bool is_ambiguous;
} signal_match;

typedef struct vcd_parser {
    lg_file *file;
    char *buffer, *next, *end;
    uint64_t offset; /* of `end` in the file */
    bool is_at_end;

    char path[MAX_PATH_LENGTH]; /* of the current scope, with a dot after each name */
    size_t depth;
    vcd_signal *signals;
    size_t signal_count, capacity, bit_count, counted_count;
    signal_match clock, trigger;

    char *bits;
    uint32_t *samples;
    lg_span *triggers; /* the cycles in which the trigger is high */
    size_t cycle_count, trigger_count;
    uint32_t step_toggles; /* at the current time */
    char previous_clock, previous_trigger;
} vcd_parser;

static void clear_parser(vcd_parser *parser) {
    lg_release(parser->buffer);
    lg_release(parser->signals);
    lg_release(parser->bits);
    lg_release(parser->samples);
    lg_release(parser->triggers);
}

static lg_status report_syntax_error(const vcd_parser *parser, const char *cause, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "%s: %s before offset %zu", parser->file->name, cause,
                   (size_t)parser->offset - (size_t)(parser->end - parser->next));
}

/* Keeps a widest vector and its identifier ahead of `next`, unless the file ends. */
static lg_status refill_buffer(vcd_parser *parser, lg_error *error) {
    size_t remaining = (size_t)(parser->end - parser->next);
    if (remaining > MAX_WIDTH + MAX_PATH_LENGTH || parser->is_at_end)
        return LG_OK;
    lg_byte_source *source = parser->file->byte_source;
    uint64_t available = 0;
    memmove(parser->buffer, parser->next, remaining);
    LG_TRY(lg_reader_report_progress(source->reader_context, parser->offset, source->size, error));
    LG_TRY(lg_byte_source_fill(source, parser->offset + BLOCK_SIZE, &available, error));
    size_t count = available - parser->offset;
    LG_TRY(lg_byte_source_copy(source, parser->offset, count, parser->buffer + remaining, error));
    parser->is_at_end = count < BLOCK_SIZE;
    parser->offset = available;
    parser->next = parser->buffer;
    parser->end = parser->buffer + remaining + count;
    *parser->end = '\0';
    return LG_OK;
}

/* Terminates the next token in place and returns its length: 0 at the end of the buffer. */
static size_t take_token(vcd_parser *parser, char **token) {
    char *next = parser->next;
    while (next < parser->end && (unsigned char)*next <= ' ')
        next++;
    for (*token = next; (unsigned char)*next > ' ';)
        next++;
    *next = '\0';
    parser->next = next + (next < parser->end);
    return (size_t)(next - *token);
}

/* The token is valid until the next call, and empty at the end of the file. */
static lg_status read_token(vcd_parser *parser, char **token, size_t *length, lg_error *error) {
    do {
        while (parser->next < parser->end && (unsigned char)*parser->next <= ' ')
            parser->next++;
        LG_TRY(refill_buffer(parser, error));
    } while (parser->next < parser->end && (unsigned char)*parser->next <= ' ');
    *length = take_token(parser, token);
    return LG_OK;
}

static lg_status skip_section(vcd_parser *parser, lg_error *error) {
    char *token = "";
    for (size_t length = 1; strcmp(token, "$end") != 0;) {
        LG_TRY(read_token(parser, &token, &length, error));
        if (!length)
            return report_syntax_error(parser, "a section lacks its $end", error);
    }
    return LG_OK;
}

static uint64_t encode_identifier(const char *text, size_t length) {
    uint64_t code = 0;
    for (size_t i = 0; i < length && length <= MAX_CODE_LENGTH; i++)
        code = code << 8 | (unsigned char)text[i];
    return code;
}

static vcd_signal *find_slot(vcd_signal *signals, size_t capacity, uint64_t code) {
    size_t slot = code * 0x9E3779B97F4A7C15 >> 32 & (capacity - 1);
    while (signals[slot].code && signals[slot].code != code)
        slot = (slot + 1) & (capacity - 1);
    return &signals[slot];
}

static lg_status grow_signal_table(vcd_parser *parser, lg_error *error) {
    size_t capacity = lg_max(64, 2 * parser->capacity);
    LG_OWNED vcd_signal *old_signals = LG_TAKE(parser->signals);
    LG_TRY(LG_NEW(parser->signals, capacity, error));
    for (size_t i = 0; i < parser->capacity; i++)
        if (old_signals[i].code)
            *find_slot(parser->signals, capacity, old_signals[i].code) = old_signals[i];
    parser->capacity = capacity;
    return LG_OK;
}

/* Whether `name` is a run of whole components of `path`; with `is_last`, the last ones. */
static bool contains_components(const char *path, const char *name, bool is_last) {
    size_t length = strlen(name);
    for (const char *start = path; start; start = strchr(start, '.'), start += start != NULL)
        if (strncmp(start, name, length) == 0 && start[length] == (is_last ? '\0' : '.'))
            return true;
    return false;
}

static bool is_clock_name(const char *name) {
    static const char *const NAMES[] = {"clk", "clock", "clk_i", "i_clk", "clk_in", "sys_clk"};
    for (size_t i = 0; i < LG_COUNT(NAMES); i++)
        if (strcasecmp(name, NAMES[i]) == 0)
            return true;
    return false;
}

static void add_match(signal_match *match, uint64_t code, size_t depth) {
    if (!match->code || depth < match->depth)
        *match = (signal_match){code, depth};
    match->is_ambiguous |= depth == match->depth && code != match->code;
}

/* $var TYPE WIDTH IDENTIFIER NAME ... $end. Names with one identifier are one net. */
static lg_status declare_variable(vcd_parser *parser, lg_error *error) {
    const lg_capture_params *params = &parser->file->reader_context->params;
    char *type = NULL, *width_text = NULL, *identifier = NULL, *name = NULL;
    take_token(parser, &type);
    take_token(parser, &width_text);
    size_t length = take_token(parser, &identifier), width = strtoul(width_text, NULL, 10);
    uint64_t code = encode_identifier(identifier, length);
    if (!take_token(parser, &name) || !code || width > MAX_WIDTH ||
        parser->bit_count + width > MAX_TOTAL_WIDTH)
        return report_syntax_error(
            parser, "a $var is invalid, or past the limit of 65,536 bits or 2^28 in all", error);
    if (2 * parser->signal_count >= parser->capacity)
        LG_TRY(grow_signal_table(parser, error));
    vcd_signal *signal = find_slot(parser->signals, parser->capacity, code);
    if (!signal->code) {
        *signal = (vcd_signal){code, (uint32_t)width, (uint32_t)parser->bit_count};
        parser->bit_count += width;
        parser->signal_count++;
    }
    char path[2 * MAX_PATH_LENGTH];
    snprintf(path, sizeof path, "%s%s", parser->path, name);
    signal->is_counted |= strcmp(type, "event") != 0 &&
                          (!params->scope || contains_components(path, params->scope, false));
    parser->counted_count += signal->is_counted;
    if (signal->width == 1 &&
        (params->clock ? contains_components(path, params->clock, true) : is_clock_name(name)))
        add_match(&parser->clock, code, parser->depth);
    if (signal->width == 1 && params->trigger && contains_components(path, params->trigger, true))
        add_match(&parser->trigger, code, parser->depth);
    return LG_OK;
}

static lg_status enter_scope(vcd_parser *parser, lg_error *error) {
    char *name = NULL;
    size_t used = strlen(parser->path);
    take_token(parser, &name); /* the type */
    if (used + take_token(parser, &name) + 2 > sizeof parser->path)
        return report_syntax_error(parser, "scope names are past the limit of 4,096 characters",
                                   error);
    for (; *name; name++)
        parser->path[used++] = (char)(*name == '.' ? '_' : *name);
    memcpy(parser->path + used, ".", 2);
    parser->depth++;
    return LG_OK;
}

static void leave_scope(vcd_parser *parser) {
    char *dot = parser->depth ? memrchr(parser->path, '.', strlen(parser->path) - 1) : NULL;
    *(dot ? dot + 1 : parser->path) = '\0';
    parser->depth -= parser->depth > 0;
}

static lg_status check_match(const vcd_parser *parser, signal_match match, const char *option,
                             const char *name, lg_error *error) {
    if (match.code && !match.is_ambiguous) {
        find_slot(parser->signals, parser->capacity, match.code)->is_counted = false;
        return LG_OK;
    }
    return lg_fail(error, LG_BAD_INPUT, "%s has %s one-bit signal named %s; pass --%s SCOPE.NAME",
                   parser->file->name, match.code ? "more than one" : "no",
                   name ? name : "clk or clock", option);
}

static lg_status read_declarations(vcd_parser *parser, lg_error *error) {
    const lg_capture_params *params = &parser->file->reader_context->params;
    for (bool is_last = false; !is_last;) {
        char *token = NULL;
        size_t length = 0;
        LG_TRY(read_token(parser, &token, &length, error));
        if (*token != '$')
            return report_syntax_error(parser, "a declaration or $enddefinitions is missing",
                                       error);
        is_last = strcmp(token, "$enddefinitions") == 0;
        if (strcmp(token, "$var") == 0)
            LG_TRY(declare_variable(parser, error));
        else if (strcmp(token, "$scope") == 0)
            LG_TRY(enter_scope(parser, error));
        else if (strcmp(token, "$upscope") == 0)
            leave_scope(parser);
        LG_TRY(skip_section(parser, error));
    }
    if (params->scope && !parser->counted_count)
        return lg_fail(error, LG_BAD_INPUT, "%s has no signal in --scope %s", parser->file->name,
                       params->scope);
    LG_TRY(check_match(parser, parser->clock, "clock", params->clock, error));
    return params->trigger ? check_match(parser, parser->trigger, "trigger", params->trigger, error)
                           : LG_OK;
}

static char get_level(const vcd_parser *parser, signal_match match) {
    return (
        char)(match.code
                  ? parser
                        ->bits[find_slot(parser->signals, parser->capacity, match.code)->first_bit]
                  : 0);
}

/* Changes at the time of a rising edge belong to the cycle that it starts, in whatever order the
 * file lists them. */
static lg_status finish_time_step(vcd_parser *parser, lg_error *error) {
    char clock = get_level(parser, parser->clock), trigger = get_level(parser, parser->trigger);
    if (clock == '1' && parser->previous_clock != '1') {
        if (parser->cycle_count == MAX_CYCLES)
            return report_syntax_error(parser, "the limit of 2^27 clock cycles is reached", error);
        LG_TRY(LG_GROW(parser->samples, parser->cycle_count, error));
        if (trigger == '1' && parser->previous_trigger != '1') {
            LG_TRY(LG_GROW(parser->triggers, parser->trigger_count, error));
            parser->triggers[parser->trigger_count++].first = parser->cycle_count;
        }
        if (trigger == '1')
            parser->triggers[parser->trigger_count - 1].count++;
        parser->previous_trigger = trigger;
        parser->cycle_count++;
    }
    if (parser->cycle_count)
        parser->samples[parser->cycle_count - 1] += parser->step_toggles;
    parser->step_toggles = 0;
    parser->previous_clock = clock;
    return LG_OK;
}

static lg_status apply_change(vcd_parser *parser, const char *value, size_t length, uint64_t code,
                              lg_error *error) {
    const vcd_signal *signal = find_slot(parser->signals, parser->capacity, code);
    if (!signal->code || !length || length > signal->width)
        return report_syntax_error(parser, "a value has no $var or is wider than it", error);
    char *bits = parser->bits + signal->first_bit, padding = (char)(*value == '1' ? '0' : *value);
    uint32_t toggles = 0;
    size_t padding_length = signal->width - length;
    for (size_t i = 0; i < padding_length; i++) {
        toggles += bits[i] + padding == '0' + '1';
        bits[i] = padding;
    }
    bits += padding_length;
    for (size_t i = 0; i < length; i++) {
        toggles += bits[i] + value[i] == '0' + '1';
        bits[i] = value[i];
    }
    parser->step_toggles += signal->is_counted ? toggles : 0;
    return LG_OK;
}

static lg_status read_changes(vcd_parser *parser, lg_error *error) {
    LG_TRY(LG_NEW(parser->bits, parser->bit_count, error));
    for (uint64_t time = 0;;) {
        char *token = NULL, *identifier = NULL;
        size_t length = 0;
        LG_TRY(read_token(parser, &token, &length, error));
        int kind = tolower((unsigned char)*token);
        if (!length)
            return finish_time_step(parser, error);
        if (kind == '#') {
            uint64_t previous_time = time;
            if ((time = strtoull(token + 1, NULL, 10)) != previous_time)
                LG_TRY(finish_time_step(parser, error));
        } else if (kind == 'b' || kind == 'r' || kind == 's') {
            size_t identifier_length = take_token(parser, &identifier);
            if (kind == 'b')
                LG_TRY(apply_change(parser, token + 1, length - 1,
                                    encode_identifier(identifier, identifier_length), error));
        } else if (kind != '$') {
            LG_TRY(apply_change(parser, token, 1, encode_identifier(token + 1, length - 1), error));
        } else if (strcmp(token, "$comment") == 0) {
            LG_TRY(skip_section(parser, error));
        }
    }
}

/* A trigger that is high for one cycle only marks the start of a trace. Returns the longest. */
static size_t measure_traces(vcd_parser *parser) {
    lg_span *traces = parser->triggers;
    size_t count = parser->trigger_count, max_length = 0;
    for (size_t i = 0; i < count; i++)
        max_length = lg_max(max_length, traces[i].count);
    if (max_length > 1)
        return max_length;
    for (size_t i = 0; i + 1 < count; i++)
        max_length = lg_max(max_length, traces[i].count = traces[i + 1].first - traces[i].first);
    size_t remaining = parser->cycle_count - traces[count - 1].first;
    traces[count - 1].count = count > 1 ? lg_min(remaining, max_length) : remaining;
    return lg_max(max_length, traces[count - 1].count);
}

/* Short traces are padded, not cut, so that a duration that depends on the data stays visible. */
static lg_status add_traces(vcd_parser *parser, lg_error *error) {
    lg_file *file = parser->file;
    bool is_split = parser->trigger.code;
    if (!parser->cycle_count || (is_split && !parser->trigger_count))
        return lg_fail(error, LG_BAD_INPUT, "%s: the %s is never high", file->name,
                       parser->cycle_count ? "trigger, at a rising clock edge," : "clock");
    size_t length = is_split ? measure_traces(parser) : parser->cycle_count;
    size_t count = is_split ? parser->trigger_count : 1, padded_count = 0;
    if (count * length > 4 * parser->cycle_count + (1 << 20))
        return lg_fail(
            error, LG_BAD_INPUT,
            "%s: the longest trigger interval, of %zu cycles, is far longer than the others",
            file->name, length);
    lg_entry entry = {0};
    LG_TRY(lg_get_decoded_spool(file->reader_context, &entry.byte_source, error));
    entry.offset = entry.byte_source->size;
    LG_OWNED uint32_t *values = NULL;
    LG_TRY(LG_NEW(values, count * length, error));
    for (size_t i = 0; i < count; i++) {
        lg_span trace = is_split ? parser->triggers[i] : (lg_span){0, length};
        memcpy(values + i * length, parser->samples + trace.first, trace.count * sizeof *values);
        padded_count += trace.count < length;
    }
    LG_TRY(
        lg_byte_source_append(entry.byte_source, values, count * length * sizeof *values, error));
    if (padded_count)
        lg_reader_add_warning(
            file->reader_context,
            "%s: %zu of %zu traces are shorter than %zu cycles and are padded with zeros",
            file->name, padded_count, count, length);
    lg_entry_set_shape(&entry, LG_U32, (size_t[]){count, length}, 2, false);
    lg_file_set_axis(file, "x", "cycles", 1, 0);
    lg_file_set_axis(file, "y", "toggles", 1, 0);
    return lg_file_add_entry(file, "traces", entry, error);
}

static lg_status open_vcd(lg_file *file, lg_error *error) {
    __attribute__((cleanup(clear_parser))) vcd_parser parser = {file};
    LG_TRY(LG_NEW_SCRATCH(parser.buffer, 2 * (size_t)BLOCK_SIZE, error));
    parser.next = parser.end = parser.buffer;
    LG_TRY(read_declarations(&parser, error));
    LG_TRY(read_changes(&parser, error));
    return add_traces(&parser, error);
}

static bool recognise_format(const lg_file *file, const char *head) {
    static const char *const KEYWORDS[] = {"$date",    "$version", "$timescale",
                                           "$comment", "$scope",   "$var"};
    size_t start = 0;
    while (start < LG_HEAD_BYTES / 2 && isspace((unsigned char)head[start]))
        start++;
    for (size_t i = 0; i < LG_COUNT(KEYWORDS); i++)
        if (strncmp(head + start, KEYWORDS[i], strlen(KEYWORDS[i])) == 0)
            return true;
    return lg_file_has_suffix(file->name, ".vcd");
}

const lg_reader lg_vcd_reader = {"VCD", recognise_format, open_vcd};
