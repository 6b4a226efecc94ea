/* The text of a factor graph, and one propagation on it if it is small. */
#include <string.h>

#include "model/factor_graph.h"

enum { MAX_VALUES = 32, MAX_VARIABLES = 16, TRACE_COUNT = 5 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const double ZEROS[TRACE_COUNT * MAX_VALUES];
    static double values[MAX_VARIABLES][TRACE_COUNT * MAX_VALUES];
    LG_OWNED char *text = lg_alloc(size + 1, 1, NULL);
    LG_SCOPED(lg_factor_graph) graph = NULL;
    LG_SCOPED(lg_context) context = NULL;
    if (!bytes ||
        lg_factor_graph_create(memcpy(text, bytes, size), NULL, 0, &graph, NULL) != LG_OK ||
        graph->value_count > MAX_VALUES || graph->variable_count > MAX_VARIABLES ||
        lg_context_create(&context, NULL) != LG_OK)
        return 0;
    lg_matrix inputs[MAX_VARIABLES];
    double *beliefs[MAX_VARIABLES];
    for (size_t i = 0; i < graph->variable_count; i++) {
        inputs[i] = lg_matrix_of(ZEROS, LG_F64, graph->variables[i].is_multi ? TRACE_COUNT : 1,
                                 graph->variables[i].is_public ? 1 : graph->value_count);
        beliefs[i] = values[i];
    }
    lg_context_set_thread_count(context, 1);
    lg_compute_beliefs(context, graph, inputs, TRACE_COUNT, 2, beliefs, NULL);
    return 0;
}
