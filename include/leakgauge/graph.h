/* Belief propagation on factor graphs. See docs/belief-propagation.md. */
#ifndef LEAKGAUGE_GRAPH_H
#define LEAKGAUGE_GRAPH_H

#include "context.h"
#include "matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_factor_graph lg_factor_graph;

/* The values of a TABLE that the text declares without any: one row or column of NC integers. */
typedef struct {
    const char *name;
    lg_matrix values;
} lg_graph_table;

typedef struct {
    const char *name; /* owned by the graph */
    bool is_multi, is_public;
} lg_graph_variable;

typedef struct {
    size_t value_count; /* NC */
    size_t variable_count;
    const lg_graph_variable *variables; /* in the order of their declarations */
} lg_graph_info;

/* An error in `text` is LG_BAD_INPUT, and its message starts with the line number. */
LG_API lg_status lg_factor_graph_create(const char *text, const lg_graph_table *tables,
                                        size_t table_count, lg_factor_graph **graph,
                                        lg_error *error);
LG_API void lg_factor_graph_destroy(lg_factor_graph *graph);
LG_API lg_graph_info lg_factor_graph_get_info(const lg_factor_graph *graph);

/* `inputs` and `beliefs` have one entry for each variable. A MULTI variable has `trace_count` rows,
 * and a SINGLE one has one row.
 *
 * The input of a public variable is one column of values. That of any other is NC columns of
 * log-probabilities, or has no data. A belief that is not NULL receives NC normalised
 * log-probabilities in each row. They are exact if the graph is a tree; otherwise they are those
 * after `iteration_count` parallel updates of all messages. */
LG_API lg_status lg_compute_beliefs(lg_context *context, const lg_factor_graph *graph,
                                    const lg_matrix *inputs, size_t trace_count,
                                    size_t iteration_count, double *const *beliefs,
                                    lg_error *error);

#ifdef __cplusplus
}
#endif
#endif
