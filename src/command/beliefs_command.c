/* The `beliefs` command: belief propagation on a graph file, with inputs from arrays in files. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "command/commands.h"
#include "io/source_lookup.h"
#include "io/table.h"
#include "model/factor_graph.h"
#include "util/parse.h"
#include "util/write_policy.h"

enum { MAX_GRAPH_BYTES = 16 << 20 };

/* One NAME=FILE[@N] or NAME=NUMBER. */
typedef struct {
    char *name; /* owns the text of the source too */
    lg_table *table;
    double number;
    lg_matrix values;
} named_input;

typedef struct {
    named_input *items;
    size_t count;
} input_list;

static void clear_inputs(input_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        lg_table_destroy(list->items[i].table);
        lg_release(list->items[i].name);
    }
    lg_release(list->items);
}

static lg_status read_input(lg_context *context, const char *option, named_input *input,
                            lg_error *error) {
    char *source = strchr(input->name, '='), *selector = strrchr(source, '@');
    uint64_t index = 0;
    *source++ = '\0';
    input->values = lg_matrix_of(&input->number, LG_F64, 1, 1);
    if (lg_parse_number(source, &input->number))
        return LG_OK;
    bool has_index = selector && lg_parse_count(selector + 1, &index);
    if (has_index)
        *selector = '\0';
    LG_OWNED char *path = lg_format_string("%s", source);
    if (!path)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_source_split_name(path);
    LG_TRY(lg_register_input(context, path, error));
    LG_TRY(lg_table_open(&(lg_source){source}, input->name, &input->table, error));
    lg_table_shape shape = lg_table_get_shape(input->table);
    size_t part_count = !has_index ? 1 : shape.groups ? shape.groups : shape.columns;
    if (index >= part_count)
        return lg_fail(error, LG_BAD_USAGE, "--%s %s: @%llu is beyond the %zu of %s", option,
                       input->name, (unsigned long long)index, part_count, shape.name);
    size_t width = shape.columns / part_count;
    return lg_table_read(input->table, (lg_span){0, shape.rows}, (lg_span){index * width, width},
                         &input->values, error);
}

static lg_status read_inputs(const lg_job *job, lg_context *context, const char *option,
                             input_list *list, lg_error *error) {
    const json_t *assignments = json_object_get(job->given, option);
    LG_TRY(LG_NEW(list->items, json_array_size(assignments), error));
    while (list->count < json_array_size(assignments)) {
        named_input *input = &list->items[list->count];
        input->name =
            lg_format_string("%s", json_string_value(json_array_get(assignments, list->count++)));
        LG_TRY(input->name ? read_input(context, option, input, error)
                           : lg_fail(error, LG_NO_MEMORY, "out of memory"));
    }
    return LG_OK;
}

static lg_status read_graph(const lg_job *job, lg_context *context, lg_factor_graph **graph,
                            lg_error *error) {
    const char *path = job->inputs.items->text;
    LG_OWNED char *text = NULL;
    LG_TRY(LG_NEW(text, MAX_GRAPH_BYTES + 2, error));
    FILE *stream = fopen(path, "rbe");
    size_t size = stream ? fread(text, 1, MAX_GRAPH_BYTES + 1, stream) : 0;
    int failure = !stream || ferror(stream) ? errno : 0;
    if (stream)
        fclose(stream);
    if (failure)
        return lg_fail(error, LG_FILE_ERROR, "%s: %s", path, strerror(failure));
    if (size > MAX_GRAPH_BYTES || strlen(text) != size)
        return lg_fail(error, LG_BAD_INPUT, "%s: a graph is UTF-8 text of at most 16 MiB", path);

    __attribute__((cleanup(clear_inputs))) input_list inputs = {0};
    LG_OWNED lg_graph_table *tables = NULL;
    LG_TRY(read_inputs(job, context, "table", &inputs, error));
    LG_TRY(LG_NEW(tables, inputs.count, error));
    for (size_t i = 0; i < inputs.count; i++)
        tables[i] = (lg_graph_table){inputs.items[i].name, inputs.items[i].values};
    lg_error cause;
    lg_status status = lg_factor_graph_create(text, tables, inputs.count, graph, &cause);
    return status == LG_OK ? LG_OK : lg_fail(error, status, "%s: %s", path, cause.message);
}

static lg_status bind_inputs(const lg_factor_graph *graph, input_list list, bool is_public,
                             lg_matrix *matrices, size_t *trace_count, lg_error *error) {
    for (const named_input *input = list.items; input < list.items + list.count; input++) {
        size_t index = 0;
        while (index < graph->variable_count &&
               strcmp(graph->variables[index].name, input->name) != 0)
            index++;
        if (index == graph->variable_count || graph->variables[index].is_public != is_public ||
            matrices[index].data)
            return lg_fail(
                error, LG_BAD_USAGE, "--%s %s: expected each %s of the graph at most once",
                is_public ? "public" : "evidence", input->name, is_public ? "PUB" : "VAR");
        bool is_one_row = !is_public && input->values.columns == 1;
        matrices[index] = is_one_row ? lg_matrix_transpose(input->values) : input->values;
        *trace_count = graph->variables[index].is_multi ? matrices[index].rows : *trace_count;
    }
    return LG_OK;
}

static void write_single_beliefs(const lg_factor_graph *graph, double *const *beliefs,
                                 lg_result *result) {
    json_t *members = json_object();
    lg_result_add_table(result, "Most probable value of each SINGLE variable",
                        "variable\tvalue\tprobability\tentropy (bits)");
    for (size_t i = 0; i < graph->variable_count; i++) {
        if (graph->variables[i].is_multi || !beliefs[i])
            continue;
        size_t best = 0;
        double entropy = 0;
        for (size_t value = 0; value < graph->value_count; value++) {
            best = beliefs[i][value] > beliefs[i][best] ? value : best;
            entropy -= isfinite(beliefs[i][value])
                           ? exp(beliefs[i][value]) * beliefs[i][value] / M_LN2
                           : 0;
        }
        json_object_set_new(members, graph->variables[i].name,
                            json_pack("{s:I, s:f, s:f}", "value", (json_int_t)best, "probability",
                                      exp(beliefs[i][best]), "entropy", entropy));
        lg_result_add_row(result, "%s\t%zu\t%.3g\t%.2f", graph->variables[i].name, best,
                          exp(beliefs[i][best]), entropy);
    }
    lg_result_set_member(result, "variables", members);
    lg_result_set_member(result, "reveals_key", json_true());
}

lg_status lg_run_beliefs(const lg_job *job, lg_context *context, lg_result *result,
                         lg_error *error) {
    if (job->inputs.count != 1 || !job->inputs.items->text)
        return lg_fail(error, LG_BAD_USAGE, "beliefs takes one file with a factor graph");
    LG_SCOPED(lg_factor_graph) graph = NULL;
    __attribute__((cleanup(clear_inputs))) input_list evidence = {0};
    __attribute__((cleanup(clear_inputs))) input_list public_values = {0};
    LG_OWNED lg_matrix *matrices = NULL;
    LG_OWNED double **beliefs = NULL;
    size_t trace_count = 1;
    LG_TRY(read_graph(job, context, &graph, error));
    LG_TRY(read_inputs(job, context, "evidence", &evidence, error));
    LG_TRY(read_inputs(job, context, "public", &public_values, error));
    LG_TRY(LG_NEW(matrices, graph->variable_count, error));
    LG_TRY(LG_NEW(beliefs, graph->variable_count, error));
    LG_TRY(bind_inputs(graph, evidence, false, matrices, &trace_count, error));
    LG_TRY(bind_inputs(graph, public_values, true, matrices, &trace_count, error));
    for (size_t i = 0; i < graph->variable_count; i++) {
        const lg_graph_variable *variable = &graph->variables[i];
        if (variable->is_public || (variable->is_multi && !lg_job_needs_arrays(job)))
            continue;
        LG_OWNED char *name = lg_format_string("belief_%s", variable->name);
        const size_t shape[5] = {trace_count, graph->value_count};
        LG_TRY(name ? lg_result_add_array(result, name, shape + !variable->is_multi, &beliefs[i],
                                          error)
                    : lg_fail(error, LG_NO_MEMORY, "out of memory"));
    }
    LG_TRY(lg_compute_beliefs(context, graph, matrices, trace_count, job->rank.iteration_count,
                              beliefs, error));
    lg_result_set_member(result, "traces_used", lg_encode_json_count(trace_count));
    lg_result_add_summary(
        result, "Propagated the evidence on %zu variables of %zu traces through %zu properties.",
        evidence.count, trace_count, graph->factor_count);
    write_single_beliefs(graph, beliefs, result);
    return LG_OK;
}
