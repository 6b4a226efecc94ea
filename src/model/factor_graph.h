/* A parsed factor graph, and the order in which its messages are updated. */
#pragma once

#include "kernels/messages.h"
#include "leakgauge/graph.h"
#include "util/matrix.h"

enum { LG_MAX_GRAPH_VALUES = 1 << 16, LG_MAX_OPERANDS = 64 };

/* Operand 0 is the result. The relation holds after the operands' negations. */
typedef enum {
    LG_FACTOR_XOR,     /* all operands XOR to 0 */
    LG_FACTOR_SUM,     /* all operands sum to 0 */
    LG_FACTOR_AND,     /* also OR, with every operand negated */
    LG_FACTOR_PRODUCT, /* of two operands */
    LG_FACTOR_LOOKUP,
} lg_factor_kind;

typedef struct {
    size_t variable, factor;
    bool is_negated; /* a minus in a sum, else the bitwise complement */
} lg_graph_edge;

typedef struct {
    lg_factor_kind kind;
    lg_span edges;
    bool is_multi;
    const uint16_t *table;
} lg_factor;

struct lg_factor_graph {
    size_t value_count;
    lg_graph_variable *variables;
    lg_index_list *variable_edges; /* of each variable; none for a public one */
    lg_factor *factors;
    lg_graph_edge *edges;
    uint16_t **tables;
    size_t variable_count, factor_count, edge_count, table_count;
};

LG_DEFINE_SCOPED(lg_factor_graph)

static inline bool lg_is_edge_public(const lg_factor_graph *graph, size_t edge) {
    return graph->variables[graph->edges[edge].variable].is_public;
}

/* Whether the edge joins one unknown SINGLE variable to a factor of each trace. */
static inline bool lg_is_edge_shared(const lg_factor_graph *graph, size_t edge) {
    const lg_graph_variable *variable = &graph->variables[graph->edges[edge].variable];
    return !variable->is_public && !variable->is_multi &&
           graph->factors[graph->edges[edge].factor].is_multi;
}

/* Returns whether the graph is a forest once its MULTI part is repeated. If so,
 * `order` (one entry per factor) lists each factor's edge to its parent, parents first. Every path
 * from a MULTI factor to the root leaves its trace through the one shared edge. */
lg_status lg_order_tree_factors(const lg_factor_graph *graph, size_t *order, size_t *order_count,
                                bool *is_tree, lg_error *error);

/* One update of a factor's messages, for LG_MESSAGE_LANES traces. */
typedef struct {
    const lg_message_kernels *kernels;
    size_t value_count;
    const double *twiddles; /* for the graph's Fourier size */
    size_t fourier_size;
    lg_element *scratch; /* lg_count_factor_scratch elements */

    /* By operand. An input is NULL if no output needs it, and an output if it is not requested. */
    const lg_element *inputs[LG_MAX_OPERANDS];
    lg_element *outputs[LG_MAX_OPERANDS];
    const uint16_t *public_values[LG_MAX_OPERANDS]; /* NULL unless the operand is public */
} lg_factor_update;

/* A power of two for which no sum of the graph wraps around wrongly; 0 without sums. */
size_t lg_get_fourier_size(const lg_factor_graph *graph);
size_t lg_count_factor_scratch(const lg_factor_graph *graph);

/* Writes the requested outputs, normalised. */
void lg_update_factor(const lg_factor_graph *graph, const lg_factor *factor,
                      const lg_factor_update *update);
