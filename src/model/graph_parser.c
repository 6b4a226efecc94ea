/* The graph language: one statement a line, in any order. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/factor_graph.h"
#include "util/array.h"

enum { MAX_NAMES = 1 << 16, SHOWN_LENGTH = 60 };

/* NC comes before the tables, and all names before the properties. */
typedef enum { SIZE_PASS, NAME_PASS, PROPERTY_PASS, PASS_COUNT } parser_pass;

typedef struct {
    const char *text;
    int length;
} token;

typedef struct {
    token name; /* no text: the slot is free */
    bool is_table;
    size_t index;
} symbol;

typedef struct {
    lg_factor_graph *graph;
    const lg_graph_table *tables;
    size_t table_count;
    symbol *symbols; /* a hash table with linear probing */
    size_t slot_count;
    const char *next;
    size_t line;
    lg_error *error;
} graph_parser;

#define FAIL(parser, format, ...)                                                                  \
    lg_fail((parser)->error, LG_BAD_INPUT, "line %zu: " format, (parser)->line, __VA_ARGS__)
#define SHOW(name) (name).length < SHOWN_LENGTH ? (name).length : SHOWN_LENGTH, (name).text

static char peek_character(graph_parser *parser) {
    parser->next += strspn(parser->next, " \t\r");
    return (char)(*parser->next == '#' || *parser->next == '\n' ? '\0' : *parser->next);
}

static bool accept_character(graph_parser *parser, char expected) {
    bool is_match = peek_character(parser) == expected;
    parser->next += is_match;
    return is_match;
}

static token read_word(graph_parser *parser) {
    peek_character(parser);
    token word = {parser->next, 0};
    for (; word.length < INT32_MAX && isascii(*parser->next) &&
           (isalnum((unsigned char)*parser->next) || *parser->next == '_');
         parser->next++)
        word.length++;
    return word;
}

static bool is_word(token word, const char *text) {
    return strlen(text) == (size_t)word.length && memcmp(word.text, text, strlen(text)) == 0;
}

static lg_status report_unexpected(graph_parser *parser, const char *expected) {
    if (!peek_character(parser))
        return FAIL(parser, "expected %s, and the line ends", expected);
    token rest = {parser->next, 0};
    while (rest.length < SHOWN_LENGTH && isascii(rest.text[rest.length]) &&
           isprint((unsigned char)rest.text[rest.length]))
        rest.length++;
    return FAIL(parser, "expected %s at \"%.*s\"", expected, SHOW(rest));
}

static lg_status read_number(graph_parser *parser, size_t low, size_t high, size_t *number) {
    token word = read_word(parser);
    *number = 0;
    for (int i = 0; i < word.length && *number <= high; i++)
        *number = isdigit((unsigned char)word.text[i]) ? 10 * *number + (size_t)(word.text[i] - '0')
                                                       : SIZE_MAX;
    if (word.length && *number >= low && *number <= high)
        return LG_OK;
    char expected[64];
    snprintf(expected, sizeof expected, "a decimal number from %zu to %zu", low, high);
    parser->next = word.text;
    return report_unexpected(parser, expected);
}

static symbol *find_slot(const graph_parser *parser, token name) {
    uint64_t hash = 0;
    for (int i = 0; i < name.length; i++)
        hash = (hash + (unsigned char)name.text[i]) * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t index = hash >> 32;; index++) {
        symbol *slot = &parser->symbols[index % parser->slot_count];
        if (!slot->name.text || (slot->name.length == name.length &&
                                 memcmp(slot->name.text, name.text, (size_t)name.length) == 0))
            return slot;
    }
}

static lg_status declare_name(graph_parser *parser, bool is_table, size_t index, token *name) {
    *name = read_word(parser);
    if (!name->length)
        return report_unexpected(parser, "a name");
    symbol *slot = find_slot(parser, *name);
    if (slot->name.text)
        return FAIL(parser, "%.*s is declared twice", SHOW(*name));
    if (index >= MAX_NAMES)
        return FAIL(parser, "a graph has at most %d variables and as many tables", MAX_NAMES);
    *slot = (symbol){*name, is_table, index};
    return LG_OK;
}

static lg_status parse_variable(graph_parser *parser, bool is_public) {
    lg_factor_graph *graph = parser->graph;
    token kind = read_word(parser), name;
    if (!is_word(kind, "SINGLE") && !is_word(kind, "MULTI")) {
        parser->next = kind.text;
        return report_unexpected(parser, "SINGLE or MULTI");
    }
    LG_TRY(declare_name(parser, false, graph->variable_count, &name));
    LG_TRY(LG_GROW(graph->variables, graph->variable_count, parser->error));
    char *copy = lg_format_string("%.*s", name.length, name.text);
    if (!copy)
        return lg_fail(parser->error, LG_NO_MEMORY, "out of memory for the graph");
    graph->variables[graph->variable_count++] =
        (lg_graph_variable){copy, is_word(kind, "MULTI"), is_public};
    return LG_OK;
}

static lg_status copy_table(graph_parser *parser, token name, lg_matrix values, uint16_t *table) {
    size_t count = parser->graph->value_count, row = 0, column = 0;
    values = values.columns == 1 ? lg_matrix_transpose(values) : values;
    if (!values.data || values.rows != 1 || values.columns != count)
        return FAIL(parser, "table %.*s has %zu x %zu values; expected NC = %zu", SHOW(name),
                    values.rows, values.columns, count);
    if (!lg_matrix_convert_to_indices(values, count, table, count, &row, &column))
        return FAIL(parser, "table %.*s has %g at index %zu; expected 0 to %zu", SHOW(name),
                    lg_matrix_get_value(values, row, column), column, count - 1);
    return LG_OK;
}

static lg_status parse_table(graph_parser *parser) {
    lg_factor_graph *graph = parser->graph;
    token name;
    LG_TRY(declare_name(parser, true, graph->table_count, &name));
    LG_TRY(LG_GROW(graph->tables, graph->table_count, parser->error));
    LG_TRY(LG_NEW(graph->tables[graph->table_count], graph->value_count, parser->error));
    uint16_t *table = graph->tables[graph->table_count++];
    bool has_values = accept_character(parser, '=');
    for (size_t i = 0; i < parser->table_count; i++)
        if (is_word(name, parser->tables[i].name))
            return has_values ? FAIL(parser, "table %.*s has values in both the text and `tables`",
                                     SHOW(name))
                              : copy_table(parser, name, parser->tables[i].values, table);
    if (!has_values)
        return FAIL(parser, "table %.*s has no values; list them, or pass them in `tables`",
                    SHOW(name));
    if (!accept_character(parser, '['))
        return report_unexpected(parser, "[");
    size_t count = 0;
    for (; peek_character(parser) != ']'; count++) {
        size_t value = 0;
        LG_TRY(read_number(parser, 0, graph->value_count - 1, &value));
        table[lg_min(count, graph->value_count - 1)] = (uint16_t)value;
        if (!accept_character(parser, ',') && peek_character(parser) != ']')
            return report_unexpected(parser, "a comma or ]");
    }
    parser->next++;
    return count == graph->value_count
               ? LG_OK
               : FAIL(parser, "table %.*s has %zu values; expected NC = %zu", SHOW(name), count,
                      graph->value_count);
}

static lg_status add_operand(graph_parser *parser, lg_factor *factor, token name, bool is_negated) {
    lg_factor_graph *graph = parser->graph;
    if (!name.length)
        return report_unexpected(parser, "a variable");
    const symbol *slot = find_slot(parser, name);
    if (!slot->name.text || slot->is_table)
        return FAIL(parser, "%.*s is not a declared variable", SHOW(name));
    for (size_t edge = factor->edges.first; edge < graph->edge_count; edge++)
        if (graph->edges[edge].variable == slot->index)
            return FAIL(parser, "%.*s occurs twice in one property", SHOW(name));
    if (factor->edges.count++ == LG_MAX_OPERANDS)
        return FAIL(parser, "a property has at most %d variables", LG_MAX_OPERANDS);
    const lg_graph_variable *variable = &graph->variables[slot->index];
    factor->is_multi |= variable->is_multi;
    if (!variable->is_public)
        LG_TRY(lg_index_list_append(&graph->variable_edges[slot->index], graph->edge_count,
                                    parser->error));
    LG_TRY(LG_GROW(graph->edges, graph->edge_count, parser->error));
    graph->edges[graph->edge_count++] =
        (lg_graph_edge){slot->index, graph->factor_count, is_negated};
    return LG_OK;
}

static lg_status parse_lookup(graph_parser *parser, lg_factor *factor, token name) {
    const symbol *slot = find_slot(parser, name);
    if (!slot->name.text || !slot->is_table)
        return FAIL(parser, "%.*s is not a declared table", SHOW(name));
    factor->kind = LG_FACTOR_LOOKUP;
    factor->table = parser->graph->tables[slot->index];
    LG_TRY(add_operand(parser, factor, read_word(parser), false));
    return accept_character(parser, ']') ? LG_OK : report_unexpected(parser, "]");
}

/* Operands joined by one operator; + and - count as one. */
static lg_status parse_expression(graph_parser *parser, lg_factor *factor) {
    lg_factor_graph *graph = parser->graph;
    bool is_subtracted = accept_character(parser, '-'), has_complement = false;
    char operator= is_subtracted ? '+' : '\0';
    for (;;) {
        bool is_complemented = accept_character(parser, '!');
        token name = read_word(parser);
        if (factor->edges.count == 1 && !operator&& !is_complemented &&
                                        accept_character(parser, '['))
            return parse_lookup(parser, factor, name);
        has_complement |= is_complemented;
        LG_TRY(add_operand(parser, factor, name, is_complemented || is_subtracted));
        char next = peek_character(parser);
        if (!next || !strchr("^&|+-*", next))
            break;
        is_subtracted = next == '-';
        next = (char)(is_subtracted ? '+' : next);
        if (operator&& next != operator)
            return FAIL(parser, "%c and %c need a property each", operator, * parser->next);
        operator= next;
        parser->next++;
    }
    bool is_arithmetic = operator== '+' || operator== '*' ||(!operator&& !has_complement);
    if (is_arithmetic && has_complement)
        return FAIL(parser, "! and %c need a property each", operator);
    if (!is_arithmetic && graph->value_count & (graph->value_count - 1))
        return FAIL(parser, "bitwise operators need a power of two for NC, not %zu",
                    graph->value_count);
    if (operator== '*' && factor->edges.count != 3)
        return FAIL(parser, "a product has 2 operands, not %zu", factor->edges.count - 1);
    factor->kind = operator== '*'                   ? LG_FACTOR_PRODUCT :
                   operator== '&' || operator== '|' ? LG_FACTOR_AND
                   : is_arithmetic                  ? LG_FACTOR_SUM
                                                    : LG_FACTOR_XOR;
    lg_graph_edge *edges = graph->edges + factor->edges.first;
    edges->is_negated = factor->kind == LG_FACTOR_SUM;
    for (size_t i = 0; operator== '|' && i<factor->edges.count; i++)
        edges[i].is_negated ^= true;
    return LG_OK;
}

static lg_status parse_property(graph_parser *parser) {
    lg_factor_graph *graph = parser->graph;
    lg_factor factor = {.edges = {graph->edge_count}};
    token result = read_word(parser);
    if (result.length && accept_character(parser, ':'))
        result = read_word(parser); /* after the property's own name */
    LG_TRY(add_operand(parser, &factor, result, false));
    if (!accept_character(parser, '='))
        return report_unexpected(parser, "=");
    LG_TRY(parse_expression(parser, &factor));
    LG_TRY(LG_GROW(graph->factors, graph->factor_count, parser->error));
    graph->factors[graph->factor_count++] = factor;
    return LG_OK;
}

static lg_status parse_statement(graph_parser *parser, parser_pass pass) {
    token keyword = read_word(parser);
    bool is_variable = is_word(keyword, "VAR") || is_word(keyword, "PUB");
    parser_pass own_pass = is_word(keyword, "NC")                     ? SIZE_PASS
                           : is_variable || is_word(keyword, "TABLE") ? NAME_PASS
                           : is_word(keyword, "PROPERTY")             ? PROPERTY_PASS
                                                                      : PASS_COUNT;
    if (own_pass == PASS_COUNT) {
        parser->next = keyword.text;
        return report_unexpected(parser, "NC, VAR, PUB, TABLE or PROPERTY");
    }
    if (own_pass != pass)
        return LG_OK;
    if (pass == SIZE_PASS && parser->graph->value_count)
        return FAIL(parser, "NC is %zu already", parser->graph->value_count);
    LG_TRY(pass == SIZE_PASS
               ? read_number(parser, 2, LG_MAX_GRAPH_VALUES, &parser->graph->value_count)
           : pass == PROPERTY_PASS ? parse_property(parser)
           : is_variable           ? parse_variable(parser, is_word(keyword, "PUB"))
                                   : parse_table(parser));
    return peek_character(parser) ? report_unexpected(parser, "the end of the line") : LG_OK;
}

static lg_status parse_lines(graph_parser *parser, const char *text, parser_pass pass) {
    parser->next = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    for (parser->line = 1;; parser->line++, parser->next++) {
        if (peek_character(parser))
            LG_TRY(parse_statement(parser, pass));
        parser->next += strcspn(parser->next, "\n");
        if (!*parser->next)
            return LG_OK;
    }
}

lg_status lg_factor_graph_create(const char *text, const lg_graph_table *tables, size_t table_count,
                                 lg_factor_graph **graph, lg_error *error) {
    LG_SCOPED(lg_factor_graph) created = NULL;
    LG_OWNED symbol *symbols = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    graph_parser parser = {created, tables, table_count, .error = error};
    LG_TRY(parse_lines(&parser, text, SIZE_PASS));
    if (!created->value_count)
        return FAIL(&parser, "the graph ends without %s, the number of values of a variable", "NC");
    LG_TRY(LG_NEW(symbols, parser.slot_count = 2 * lg_min(parser.line, (size_t)2 * MAX_NAMES) + 1,
                  error));
    parser.symbols = symbols;
    LG_TRY(parse_lines(&parser, text, NAME_PASS));
    for (size_t i = 0; i < table_count; i++)
        if (!find_slot(&parser, (token){tables[i].name, (int)strlen(tables[i].name)})->is_table)
            return lg_fail(error, LG_BAD_INPUT, "the graph declares no TABLE %.60s",
                           tables[i].name);
    LG_TRY(LG_NEW(created->variable_edges, created->variable_count, error));
    LG_TRY(parse_lines(&parser, text, PROPERTY_PASS));
    *graph = LG_TAKE(created);
    return LG_OK;
}

void lg_factor_graph_destroy(lg_factor_graph *graph) {
    if (!graph)
        return;
    for (size_t i = 0; i < graph->variable_count; i++) {
        lg_release((void *)graph->variables[i].name);
        if (graph->variable_edges)
            lg_index_list_clear(&graph->variable_edges[i]);
    }
    for (size_t i = 0; i < graph->table_count; i++)
        lg_release(graph->tables[i]);
    lg_release(graph->variables);
    lg_release(graph->variable_edges);
    lg_release(graph->factors);
    lg_release(graph->edges);
    lg_release((void *)graph->tables);
    lg_release(graph);
}

lg_graph_info lg_factor_graph_get_info(const lg_factor_graph *graph) {
    return (lg_graph_info){graph->value_count, graph->variable_count, graph->variables};
}
