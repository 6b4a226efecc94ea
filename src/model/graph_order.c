/* A breadth-first order of the factors, if the graph is a forest. */
#include "model/factor_graph.h"

typedef struct {
    const lg_factor_graph *graph;
    size_t *order, count;
    bool *is_variable_seen, *is_factor_seen;
    bool is_tree;
} tree_search;

/* Queues the factors of `variable` other than that of `parent_edge`. */
static void visit_variable(tree_search *search, size_t variable, size_t parent_edge) {
    lg_index_list edges = search->graph->variable_edges[variable];
    search->is_tree &= !search->is_variable_seen[variable];
    search->is_variable_seen[variable] = true;
    for (size_t i = 0; i < edges.count && search->is_tree; i++) {
        size_t factor = search->graph->edges[edges.items[i]].factor;
        if (edges.items[i] == parent_edge)
            continue;
        search->is_tree = !search->is_factor_seen[factor];
        search->is_factor_seen[factor] = true;
        if (search->is_tree)
            search->order[search->count++] = edges.items[i];
    }
}

static void visit_tree(tree_search *search, size_t root) {
    const lg_factor_graph *graph = search->graph;
    size_t next = search->count;
    visit_variable(search, root, SIZE_MAX);
    for (; next < search->count && search->is_tree; next++) {
        size_t parent_edge = search->order[next];
        lg_span edges = graph->factors[graph->edges[parent_edge].factor].edges;
        for (size_t edge = edges.first; edge < edges.first + edges.count; edge++) {
            if (edge == parent_edge || lg_is_edge_public(graph, edge))
                continue;
            /* A second SINGLE variable closes a cycle through any two traces. */
            search->is_tree &= !lg_is_edge_shared(graph, edge);
            visit_variable(search, graph->edges[edge].variable, edge);
        }
    }
}

lg_status lg_order_tree_factors(const lg_factor_graph *graph, size_t *order, size_t *order_count,
                                bool *is_tree, lg_error *error) {
    LG_OWNED bool *is_seen = NULL;
    LG_TRY(LG_NEW(is_seen, graph->variable_count + graph->factor_count, error));
    tree_search search = {graph, order, 0, is_seen, is_seen + graph->variable_count, true};
    for (int is_multi = 0; is_multi < 2; is_multi++)
        for (size_t i = 0; i < graph->variable_count && search.is_tree; i++)
            if (!is_seen[i] && graph->variables[i].is_multi == is_multi)
                visit_tree(&search, i);
    *order_count = search.count;
    *is_tree = search.is_tree;
    return LG_OK;
}
