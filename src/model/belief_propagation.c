/* The sweeps of belief propagation over all traces. On a tree no block is stored: a first sweep
 * runs towards the SINGLE part, and a second repeats that and then runs back. */
#include <math.h>
#include <string.h>

#include "model/graph_blocks.h"

enum { LANES = LG_MESSAGE_LANES, MAX_CHUNKS = 64, MIN_CHUNK_ELEMENTS = 1 << 15 };

typedef struct {
    lg_graph_run run;
    lg_context *context;
    lg_graph_variable *variables; /* of `graph`, in a call with one trace */
    lg_factor *factors;
    lg_factor_graph graph;
    size_t block_count, chunk_blocks, chunk_count;
    size_t block_size, worker_size; /* in elements */
    lg_element *single_messages;
    lg_element *stored_messages; /* of all blocks, if the iterations share their results */
    lg_element *worker_memory;   /* each worker's messages and scratch */
    lg_element *chunk_logs;      /* chunks x shared variables x values */
    size_t invalid_variables[MAX_CHUNKS];

    /* Of the current sweep. */
    lg_span iterations;
    bool sums_logs, writes_beliefs;
} propagation;

static void clear_propagation(propagation *state) {
    lg_graph_run *run = &state->run;
    for (size_t i = 0; run->public_values && i < run->graph->variable_count; i++)
        lg_release(run->public_values[i]);
    void *allocations[] = {
        (void *)run->public_values, run->edge_slots,      run->shared_logs,
        (void *)run->uniform,       (void *)run->order,   (void *)run->update.twiddles,
        state->variables,           state->factors,       state->single_messages,
        state->stored_messages,     state->worker_memory, state->chunk_logs};
    for (size_t i = 0; i < LG_COUNT(allocations); i++)
        lg_release(allocations[i]);
}

static lg_status read_public_values(lg_graph_run *run, size_t index, lg_error *error) {
    lg_matrix input = run->inputs[index];
    size_t row = 0, column = 0;
    uint16_t *values = NULL;
    LG_TRY(LG_NEW(values, lg_round_up(input.rows, LANES), error));
    run->public_values[index] = values;
    if (!lg_matrix_convert_to_indices(input, run->graph->value_count, values, 1, &row, &column))
        return lg_fail(error, LG_BAD_INPUT,
                       "public variable %s has %g in row %zu; expected 0 to %zu",
                       run->graph->variables[index].name, lg_matrix_get_value(input, row, 0), row,
                       run->graph->value_count - 1);
    for (row = input.rows; row % LANES; row++)
        values[row] = values[input.rows - 1];
    return LG_OK;
}

static lg_status read_inputs(lg_graph_run *run, lg_error *error) {
    const lg_factor_graph *graph = run->graph;
    LG_TRY(LG_NEW(run->public_values, graph->variable_count, error));
    for (size_t i = 0; i < graph->variable_count; i++) {
        const lg_graph_variable *variable = &graph->variables[i];
        lg_matrix input = run->inputs[i];
        size_t rows = variable->is_multi ? run->trace_count : 1;
        size_t columns = variable->is_public ? 1 : graph->value_count;
        if (variable->is_public && !input.data)
            return lg_fail(error, LG_BAD_INPUT, "public variable %s has no values", variable->name);
        if (input.data && (input.rows != rows || input.columns != columns))
            return lg_fail(error, LG_BAD_INPUT, "the input of %s is %zu x %zu; expected %zu x %zu",
                           variable->name, input.rows, input.columns, rows, columns);
        if (variable->is_public)
            LG_TRY(read_public_values(run, i, error));
    }
    return LG_OK;
}

/* With one trace nothing is repeated, so several SINGLE variables in a factor make no cycle. */
static lg_status treat_all_as_single(propagation *state, lg_error *error) {
    lg_factor_graph *graph = &state->graph;
    LG_TRY(LG_NEW(state->variables, graph->variable_count, error));
    LG_TRY(LG_NEW(state->factors, graph->factor_count, error));
    for (size_t i = 0; i < graph->variable_count; i++) {
        state->variables[i] = graph->variables[i];
        state->variables[i].is_multi = false;
    }
    for (size_t i = 0; i < graph->factor_count; i++) {
        state->factors[i] = graph->factors[i];
        state->factors[i].is_multi = false;
    }
    graph->variables = state->variables;
    graph->factors = state->factors;
    return LG_OK;
}

static lg_status assign_slots(lg_graph_run *run, lg_error *error) {
    const lg_factor_graph *graph = run->graph;
    LG_TRY(LG_NEW(run->edge_slots, graph->edge_count + 2 * graph->variable_count, error));
    run->evidence_slots = run->edge_slots + graph->edge_count;
    run->shared_slots = run->evidence_slots + graph->variable_count;
    for (size_t i = 0; i < graph->variable_count; i++) {
        bool is_shared = false;
        for (size_t k = 0; k < graph->variable_edges[i].count; k++) {
            size_t edge = graph->variable_edges[i].items[k];
            run->edge_slots[edge] =
                run->slot_counts[graph->factors[graph->edges[edge].factor].is_multi]++;
            is_shared |= lg_is_edge_shared(graph, edge);
        }
        bool has_evidence = is_shared || (run->inputs[i].data && !graph->variables[i].is_public);
        run->shared_slots[i] = is_shared ? run->shared_count++ : SIZE_MAX;
        run->evidence_slots[i] =
            has_evidence ? run->slot_counts[graph->variables[i].is_multi]++ : SIZE_MAX;
    }
    return LG_OK;
}

static lg_status create_constants(lg_graph_run *run, lg_error *error) {
    size_t count = run->graph->value_count, size = lg_get_fourier_size(run->graph);
    lg_element *uniform = NULL;
    double *twiddles = NULL;
    LG_TRY(LG_NEW(uniform, run->stride, error));
    run->uniform = uniform;
    for (size_t i = 0; i < count; i++)
        uniform[i] += 1 / (double)count;
    LG_TRY(LG_NEW(twiddles, size, error));
    run->update =
        (lg_factor_update){lg_message_kernels_select(run->context), count, twiddles, size};
    for (size_t k = 0; k < size; k += 2) {
        twiddles[k] = cos(M_PI * (double)k / (double)size);
        twiddles[k + 1] = sin(M_PI * (double)k / (double)size);
    }
    return LG_OK;
}

static lg_status allocate_messages(propagation *state, lg_error *error) {
    lg_graph_run *run = &state->run;
    size_t thread_count = lg_context_get_thread_count(state->context);
    size_t log_count = run->shared_count * run->graph->value_count;
    state->block_count = state->variables ? 0 : lg_ceil_div(run->trace_count, LANES);
    state->block_size = run->slot_counts[1] * run->stride;
    state->worker_size = state->block_size + lg_count_block_scratch(run);
    state->chunk_blocks = lg_max(lg_ceil_div(state->block_count, MAX_CHUNKS),
                                 1 + MIN_CHUNK_ELEMENTS / (state->block_size + 1));
    state->chunk_count = lg_ceil_div(state->block_count, state->chunk_blocks);
    bool stores_blocks = !run->order && run->shared_count;
    double bytes = sizeof(lg_element) *
                   ((double)(stores_blocks * state->block_count) * (double)state->block_size +
                    (double)(thread_count * state->worker_size + state->chunk_count * log_count +
                             run->slot_counts[0] * run->stride));
    if (bytes > (double)lg_context_get_memory_limit(state->context))
        return lg_fail(
            error, LG_NO_MEMORY,
            "the messages of %zu traces need a memory limit of %.0fMB; raise it, or pass "
            "fewer traces at a time",
            run->trace_count, ceil(bytes / 1e6));
    LG_TRY(LG_NEW(run->shared_logs, 2 * log_count, error));
    run->shared_beliefs = run->shared_logs + log_count;
    LG_TRY(LG_NEW(state->single_messages, run->slot_counts[0] * run->stride, error));
    LG_TRY(LG_NEW(state->worker_memory, thread_count * state->worker_size, error));
    LG_TRY(LG_NEW(state->chunk_logs, state->chunk_count * log_count, error));
    return stores_blocks
               ? LG_NEW(state->stored_messages, state->block_count * state->block_size, error)
               : LG_OK;
}

static void sweep_chunk(void *shared, size_t chunk, size_t worker) {
    propagation *state = shared;
    const lg_graph_run *run = &state->run;
    lg_span blocks = lg_get_chunk_span(state->block_count, state->chunk_blocks, chunk);
    size_t log_count = run->shared_count * run->graph->value_count;
    lg_element *memory = state->worker_memory + worker * state->worker_size;
    lg_element *logs = memset(state->chunk_logs + chunk * log_count, 0, log_count * sizeof *logs);
    lg_graph_block block = {run, true, blocks.first, memory, memory + state->block_size};
    state->invalid_variables[chunk] = SIZE_MAX;
    for (; block.index < blocks.first + blocks.count; block.index++) {
        if (state->stored_messages)
            block.messages = state->stored_messages + block.index * state->block_size;
        if (state->iterations.first == 0 &&
            (state->invalid_variables[chunk] = lg_block_load_evidence(&block)) != SIZE_MAX)
            return;
        if (run->order)
            lg_block_propagate_up(&block);
        else if (state->iterations.first == 0)
            lg_block_reset_messages(&block);
        if (run->order && state->writes_beliefs)
            lg_block_propagate_down(&block);
        for (size_t i = 0; i < state->iterations.count; i++)
            lg_block_run_iteration(&block);
        if (state->sums_logs)
            lg_block_add_shared_logs(&block, logs);
        if (state->writes_beliefs)
            lg_block_write_beliefs(&block);
    }
}

static lg_status check_evidence(const lg_graph_run *run, size_t invalid_variable, lg_error *error) {
    if (invalid_variable == SIZE_MAX)
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT,
                   "the evidence of %s has NaN, +infinity, or a row without a finite value; give "
                   "log-probabilities",
                   run->graph->variables[invalid_variable].name);
}

static lg_status sweep_traces(propagation *state, lg_span iterations, bool sums_logs,
                              bool writes_beliefs, lg_error *error) {
    lg_graph_run *run = &state->run;
    size_t log_count = run->shared_count * run->graph->value_count;
    state->iterations = iterations;
    state->sums_logs = sums_logs;
    state->writes_beliefs = writes_beliefs;
    LG_TRY(lg_run_tasks_threaded_if(state->chunk_count > 1, state->context, state->chunk_count,
                                    sweep_chunk, state, error));
    if (sums_logs)
        memset(run->shared_logs, 0, log_count * sizeof *run->shared_logs);
    for (size_t chunk = 0; chunk < state->chunk_count; chunk++) {
        LG_TRY(check_evidence(run, state->invalid_variables[chunk], error));
        const lg_element *logs = state->chunk_logs + chunk * log_count;
        for (size_t i = 0; sums_logs && i < log_count; i++)
            run->shared_logs[i] += logs[i][0] + logs[i][1] + logs[i][2] + logs[i][3];
    }
    return LG_OK;
}

static lg_status propagate_on_tree(propagation *state, const lg_graph_block *single,
                                   lg_error *error) {
    const lg_graph_run *run = &state->run;
    bool needs_second_sweep = !run->shared_count;
    for (size_t i = 0; i < run->graph->variable_count; i++)
        needs_second_sweep |= run->beliefs[i] && run->graph->variables[i].is_multi;
    if (run->shared_count)
        LG_TRY(sweep_traces(state, (lg_span){0}, true, false, error));
    LG_TRY(check_evidence(run, lg_block_load_evidence(single), error));
    lg_block_propagate_up(single);
    lg_block_propagate_down(single);
    lg_block_publish_beliefs(single);
    return needs_second_sweep ? sweep_traces(state, (lg_span){0}, false, true, error) : LG_OK;
}

static lg_status propagate_on_loops(propagation *state, const lg_graph_block *single,
                                    size_t iteration_count, lg_error *error) {
    const lg_graph_run *run = &state->run;
    lg_block_reset_messages(single);
    for (size_t i = 0; i < iteration_count; i++) {
        LG_TRY(lg_context_report_progress(state->context, "propagating beliefs", "iterations",
                                          (double)i, (double)iteration_count, error));
        if (i == 0 || run->shared_count)
            LG_TRY(check_evidence(run, lg_block_load_evidence(single), error));
        lg_block_publish_beliefs(single);
        lg_block_run_iteration(single);
        if (run->shared_count)
            LG_TRY(sweep_traces(state, (lg_span){i, 1}, true, i + 1 == iteration_count, error));
    }
    return run->shared_count
               ? LG_OK
               : sweep_traces(state, (lg_span){0, iteration_count}, false, true, error);
}

lg_status lg_compute_beliefs(lg_context *context, const lg_factor_graph *graph,
                             const lg_matrix *inputs, size_t trace_count, size_t iteration_count,
                             double *const *beliefs, lg_error *error) {
    if (trace_count == 0 || iteration_count == 0)
        return lg_fail(error, LG_BAD_USAGE,
                       "belief propagation needs at least 1 trace and 1 iteration, not %zu and %zu",
                       trace_count, iteration_count);
    __attribute__((cleanup(clear_propagation))) propagation state = {
        {&state.graph, context, inputs, beliefs, trace_count, lg_round_up(graph->value_count, 2)},
        context,
        .graph = *graph};
    LG_OWNED size_t *order = NULL;
    bool is_tree = false;
    LG_TRY(read_inputs(&state.run, error));
    if (trace_count == 1)
        LG_TRY(treat_all_as_single(&state, error));
    LG_TRY(LG_NEW(order, graph->factor_count + 1, error));
    LG_TRY(lg_order_tree_factors(&state.graph, order, &state.run.order_count, &is_tree, error));
    state.run.order = is_tree ? LG_TAKE(order) : NULL;
    LG_TRY(assign_slots(&state.run, error));
    LG_TRY(create_constants(&state.run, error));
    LG_TRY(allocate_messages(&state, error));
    /* The workers are idle whenever the SINGLE part runs. */
    lg_graph_block single = {&state.run, false, 0, state.single_messages,
                             state.worker_memory + state.block_size};
    LG_TRY(is_tree ? propagate_on_tree(&state, &single, error)
                   : propagate_on_loops(&state, &single, iteration_count, error));
    lg_block_write_beliefs(&single);
    return LG_OK;
}
