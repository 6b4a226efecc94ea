/* Belief propagation on one block of LG_MESSAGE_LANES traces.
 *
 * The SINGLE part of the graph is one more block, whose lanes are equal. A block sends its messages
 * over the shared edges as sums of logarithms, and receives the belief divided by its own message.
 */
#pragma once

#include "model/factor_graph.h"

/* What all blocks of one call have in common. */
typedef struct {
    const lg_factor_graph *graph;
    const lg_context *context;
    const lg_matrix *inputs;
    double *const *beliefs;
    size_t trace_count;
    size_t stride; /* between messages: the value count, padded for the exp and log kernels */
    lg_factor_update update; /* without operands and scratch */

    /* Indices of messages in a block; the SINGLE and the MULTI part count separately. */
    size_t *edge_slots;     /* from the factor to the variable */
    size_t *evidence_slots; /* SIZE_MAX without evidence */
    size_t slot_counts[2];  /* by is_multi */
    size_t *shared_slots;   /* of a variable with shared edges, in the two tables below */
    size_t shared_count;
    double *shared_logs;    /* shared variables x values: the sum of all traces' log-messages */
    double *shared_beliefs; /* likewise: the latest beliefs */

    uint16_t **public_values; /* of each public variable, padded to whole blocks */
    const lg_element *uniform;
    const size_t *order; /* see lg_order_tree_factors */
    size_t order_count;
} lg_graph_run;

typedef struct {
    const lg_graph_run *run;
    bool is_multi;
    size_t index;
    lg_element *messages; /* slot_counts[is_multi] */
    lg_element *scratch;  /* lg_count_block_scratch elements */
} lg_graph_block;

size_t lg_count_block_scratch(const lg_graph_run *run);

/* Returns the index of a variable whose evidence is invalid, or SIZE_MAX. The SINGLE part takes
 * `shared_logs` as more evidence. */
size_t lg_block_load_evidence(const lg_graph_block *block);

/* Makes the factors' messages uniform. */
void lg_block_reset_messages(const lg_graph_block *block);

/* On a tree: the messages towards the roots, and after those, the ones away from them. */
void lg_block_propagate_up(const lg_graph_block *block);
void lg_block_propagate_down(const lg_graph_block *block);

/* Updates all messages from the previous ones. */
void lg_block_run_iteration(const lg_graph_block *block);

/* Adds the logarithms of a MULTI block's messages over the shared edges to `sums`, which is shared
 * variables x values. */
void lg_block_add_shared_logs(const lg_graph_block *block, lg_element *sums);

/* Sets `shared_beliefs` from the SINGLE part. */
void lg_block_publish_beliefs(const lg_graph_block *block);

void lg_block_write_beliefs(const lg_graph_block *block);
