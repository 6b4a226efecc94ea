#include "model/graph_blocks.h"

#include <math.h>
#include <string.h>

#include "kernels/ranks.h"
#include "kernels/tiles.h"

enum { LANES = LG_MESSAGE_LANES };

typedef enum { TO_PARENT, TO_CHILDREN, TO_ALL } update_targets;

/* The scratch holds two messages, a message for each operand, a copy of the block's messages, and
 * the factors' own scratch. */
static size_t count_operand_slots(const lg_graph_run *run) {
    return 2 + lg_min(LG_MAX_OPERANDS, run->graph->edge_count);
}

static size_t count_copied_slots(const lg_graph_run *run) {
    return run->order ? 0 : lg_max(run->slot_counts[0], run->slot_counts[1]);
}

size_t lg_count_block_scratch(const lg_graph_run *run) {
    return (count_operand_slots(run) + count_copied_slots(run)) * run->stride +
           lg_count_factor_scratch(run->graph);
}

static size_t count_lanes(const lg_graph_block *block) {
    return block->is_multi ? lg_min(LANES, block->run->trace_count - block->index * LANES) : 1;
}

static bool has_variable(const lg_graph_block *block, size_t variable) {
    const lg_graph_variable *info = &block->run->graph->variables[variable];
    return !info->is_public && info->is_multi == block->is_multi;
}

static bool has_edge(const lg_graph_block *block, size_t edge) {
    const lg_factor_graph *graph = block->run->graph;
    return !lg_is_edge_public(graph, edge) &&
           graph->factors[graph->edges[edge].factor].is_multi == block->is_multi;
}

/* The rows of a variable's log-evidence. Lanes without a trace repeat the last one. */
static void load_rows(const lg_graph_block *block, size_t variable, double *rows) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count, shared = run->shared_slots[variable];
    if (!run->inputs[variable].data)
        memset(rows, 0, count * sizeof *rows);
    for (size_t lane = 0; run->inputs[variable].data && lane < count_lanes(block); lane++)
        lg_tile_kernels_select(run->context)
            ->load_row(run->inputs[variable], block->index * LANES + lane, rows + lane * count);
    for (size_t i = 0; shared != SIZE_MAX && i < count; i++)
        rows[i] += run->shared_logs[shared * count + i];
}

size_t lg_block_load_evidence(const lg_graph_block *block) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count;
    double *rows = (double *)block->scratch;
    for (size_t variable = 0; variable < run->graph->variable_count; variable++) {
        if (!has_variable(block, variable) || run->evidence_slots[variable] == SIZE_MAX)
            continue;
        lg_element *out = block->messages + run->evidence_slots[variable] * run->stride;
        load_rows(block, variable, rows);
        for (size_t lane = count_lanes(block); lane < LANES; lane++)
            memcpy(rows + lane * count, rows, count * sizeof *rows);
        if (!run->update.kernels->interleave_logs(rows, count, out))
            return variable;
        lg_rank_kernels_select(run->context)->apply_exp((double *)out, count * LANES);
    }
    return SIZE_MAX;
}

void lg_block_reset_messages(const lg_graph_block *block) {
    const lg_graph_run *run = block->run;
    for (size_t edge = 0; edge < run->graph->edge_count; edge++)
        if (has_edge(block, edge))
            memcpy(block->messages + run->edge_slots[edge] * run->stride, run->uniform,
                   run->stride * sizeof *run->uniform);
}

/* The product of a variable's evidence and messages, without that of `excluded_edge`. Returns
 * `buffer`, normalised, or the only factor of the product. */
static const lg_element *multiply_messages(const lg_graph_block *block, const lg_element *messages,
                                           size_t variable, size_t excluded_edge,
                                           bool uses_evidence, lg_element *buffer) {
    const lg_graph_run *run = block->run;
    lg_index_list edges = run->graph->variable_edges[variable];
    size_t count = run->graph->value_count, evidence = run->evidence_slots[variable];
    const lg_element *product =
        evidence == SIZE_MAX || !uses_evidence ? NULL : block->messages + evidence * run->stride;
    for (size_t i = 0; i < edges.count; i++) {
        if (edges.items[i] == excluded_edge || !has_edge(block, edges.items[i]))
            continue;
        const lg_element *message = messages + run->edge_slots[edges.items[i]] * run->stride;
        if (product) {
            run->update.kernels->multiply_elements(product, message, count, buffer);
            run->update.kernels->normalise_message(buffer, count, LG_MESSAGE_FLOOR);
        }
        product = product ? buffer : message;
    }
    return product ? product : run->uniform;
}

static const lg_element *compute_variable_message(const lg_graph_block *block,
                                                  const lg_element *messages, size_t edge,
                                                  lg_element *buffer) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count, variable = run->graph->edges[edge].variable;
    if (!lg_is_edge_shared(run->graph, edge))
        return multiply_messages(block, messages, variable, edge, true, buffer);
    run->update.kernels->divide_elements(run->shared_beliefs + run->shared_slots[variable] * count,
                                         messages + run->edge_slots[edge] * run->stride, count,
                                         buffer);
    run->update.kernels->normalise_message(buffer, count, LG_MESSAGE_FLOOR);
    return buffer;
}

static void update_factor(const lg_graph_block *block, const lg_element *messages,
                          const lg_factor *factor, update_targets targets, size_t parent_edge) {
    const lg_graph_run *run = block->run;
    const lg_factor_graph *graph = run->graph;
    if (factor->is_multi != block->is_multi)
        return;
    lg_factor_update update = run->update;
    update.scratch =
        block->scratch + (count_operand_slots(run) + count_copied_slots(run)) * run->stride;
    size_t output_count = 0;
    for (size_t i = 0, edge = factor->edges.first; i < factor->edges.count; i++, edge++) {
        const uint16_t *values = run->public_values[graph->edges[edge].variable];
        if (values)
            update.public_values[i] =
                values +
                (graph->variables[graph->edges[edge].variable].is_multi ? block->index * LANES : 0);
        else if (targets == TO_ALL || (targets == TO_PARENT) == (edge == parent_edge))
            update.outputs[i] = block->messages + run->edge_slots[edge] * run->stride;
        output_count += update.outputs[i] != NULL;
    }
    if (!output_count)
        return;
    for (size_t i = 0; i < factor->edges.count; i++)
        if (!update.public_values[i] && output_count > (update.outputs[i] != NULL))
            update.inputs[i] = compute_variable_message(block, messages, factor->edges.first + i,
                                                        block->scratch + (2 + i) * run->stride);
    lg_update_factor(graph, factor, &update);
}

static void update_tree_factor(const lg_graph_block *block, size_t index, update_targets targets) {
    const lg_factor_graph *graph = block->run->graph;
    size_t edge = block->run->order[index];
    update_factor(block, block->messages, &graph->factors[graph->edges[edge].factor], targets,
                  edge);
}

void lg_block_propagate_up(const lg_graph_block *block) {
    for (size_t i = block->run->order_count; i-- > 0;)
        update_tree_factor(block, i, TO_PARENT);
}

void lg_block_propagate_down(const lg_graph_block *block) {
    for (size_t i = 0; i < block->run->order_count; i++)
        update_tree_factor(block, i, TO_CHILDREN);
}

void lg_block_run_iteration(const lg_graph_block *block) {
    const lg_graph_run *run = block->run;
    lg_element *previous = block->scratch + count_operand_slots(run) * run->stride;
    memcpy(previous, block->messages,
           run->slot_counts[block->is_multi] * run->stride * sizeof *previous);
    for (size_t i = 0; i < run->graph->factor_count; i++)
        update_factor(block, previous, &run->graph->factors[i], TO_ALL, SIZE_MAX);
}

/* `scratch` gets the logarithms of `message`, normalised. */
static lg_element *compute_logs(const lg_graph_block *block, const lg_element *message) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count;
    if (message != block->scratch) {
        memcpy(block->scratch, message, count * sizeof *message);
        run->update.kernels->normalise_message(block->scratch, count, LG_MESSAGE_FLOOR);
    }
    lg_rank_kernels_select(run->context)->apply_log((double *)block->scratch, count * LANES);
    return block->scratch;
}

void lg_block_add_shared_logs(const lg_graph_block *block, lg_element *sums) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count;
    lg_element weights = {0};
    for (size_t lane = 0; lane < count_lanes(block); lane++)
        weights[lane] = 1;
    for (size_t edge = 0; edge < run->graph->edge_count; edge++) {
        if (!lg_is_edge_shared(run->graph, edge))
            continue;
        const lg_element *logs =
            compute_logs(block, block->messages + run->edge_slots[edge] * run->stride);
        lg_element *out = sums + run->shared_slots[run->graph->edges[edge].variable] * count;
        for (size_t i = 0; i < count; i++)
            out[i] += weights * logs[i];
    }
}

/* In logarithms, so that the evidence of thousands of traces meets no floor. */
static void compute_single_belief(const lg_graph_block *block, size_t variable, double *belief) {
    size_t count = block->run->graph->value_count;
    const lg_element *logs =
        compute_logs(block, multiply_messages(block, block->messages, variable, SIZE_MAX, false,
                                              block->scratch));
    double top = -INFINITY, total = 0;
    load_rows(block, variable, belief);
    for (size_t i = 0; i < count; i++)
        top = fmax(top, belief[i] += logs[i][0]);
    for (size_t i = 0; i < count; i++)
        total += exp(belief[i] - top);
    for (size_t i = 0; i < count; i++)
        belief[i] = belief[i] - top - log(total);
}

void lg_block_publish_beliefs(const lg_graph_block *block) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count;
    for (size_t variable = 0; variable < run->graph->variable_count; variable++) {
        if (run->shared_slots[variable] == SIZE_MAX)
            continue;
        double *belief = run->shared_beliefs + run->shared_slots[variable] * count;
        compute_single_belief(block, variable, belief);
        /* A message at the floor divides this, and must leave it at the floor. */
        for (size_t i = 0; i < count; i++)
            belief[i] = exp(fmax(belief[i], 2 * LG_LOG_MESSAGE_FLOOR));
    }
}

void lg_block_write_beliefs(const lg_graph_block *block) {
    const lg_graph_run *run = block->run;
    size_t count = run->graph->value_count;
    for (size_t variable = 0; variable < run->graph->variable_count; variable++) {
        if (!has_variable(block, variable) || !run->beliefs[variable])
            continue;
        if (!block->is_multi) {
            compute_single_belief(block, variable, run->beliefs[variable]);
            continue;
        }
        const lg_element *belief =
            multiply_messages(block, block->messages, variable, SIZE_MAX, true, block->scratch);
        run->update.kernels->split_lanes(compute_logs(block, belief), count, count_lanes(block),
                                         run->beliefs[variable] + block->index * LANES * count);
    }
}
