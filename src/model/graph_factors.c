/* The messages from a factor to its variables. XOR, sums and AND are products in a transform. */
#include <string.h>

#include "model/factor_graph.h"

enum { LANES = LG_MESSAGE_LANES };

/* Below this, a transformed message holds only rounding errors. */
static const double TRANSFORM_FLOOR = 1e-17;

static size_t count_unknown_operands(const lg_factor_graph *graph, const lg_factor *factor) {
    size_t count = 0;
    for (size_t i = 0; i < factor->edges.count; i++)
        count += !lg_is_edge_public(graph, factor->edges.first + i);
    return count;
}

size_t lg_get_fourier_size(const lg_factor_graph *graph) {
    size_t count = graph->value_count, size = 0;
    for (const lg_factor *factor = graph->factors; factor < graph->factors + graph->factor_count;
         factor++) {
        size_t unknown_count = count_unknown_operands(graph, factor);
        if (factor->kind != LG_FACTOR_SUM || unknown_count < 3)
            continue;
        size = lg_max(size, 1);
        while (size < (count & (count - 1) ? (unknown_count - 1) * (count - 1) + 1 : count))
            size *= 2;
    }
    return size;
}

size_t lg_count_factor_scratch(const lg_factor_graph *graph) {
    size_t operand_count = 0;
    for (size_t i = 0; i < graph->factor_count; i++)
        operand_count = lg_max(operand_count, graph->factors[i].edges.count);
    return (2 * operand_count + 2) * lg_max(graph->value_count, lg_get_fourier_size(graph));
}

/* value -> (is_negated ? -value : value) + offset, in the factor's group, for each lane. */
typedef struct {
    bool is_sum, is_negated;
    size_t offsets[LANES];
} value_map;

static size_t map_value(const value_map *map, size_t count, size_t lane, size_t value) {
    if (!map->is_sum)
        return value ^ map->offsets[lane] ^ (map->is_negated ? count - 1 : 0);
    value = map->offsets[lane] + (map->is_negated ? count - value : value);
    return value >= count ? value - count : value;
}

/* out[value] = in[map(value)], or with `is_scatter`, out[map(value)] = in[value]. */
static void permute_message(value_map map, const lg_element *in, size_t count, bool is_scatter,
                            lg_element *out) {
    /* Every map but a plain shift is its own inverse. */
    for (size_t lane = 0; is_scatter && map.is_sum && !map.is_negated && lane < LANES; lane++)
        map.offsets[lane] = (count - map.offsets[lane]) % count;
    bool is_uniform = true;
    for (size_t lane = 1; lane < LANES; lane++)
        is_uniform &= map.offsets[lane] == map.offsets[0];
    if (is_uniform) {
        for (size_t value = 0; value < count; value++)
            out[value] = in[map_value(&map, count, 0, value)];
        return;
    }
    const double *from = (const double *)in;
    if (!(count & (count - 1))) {
        size_t flip = map.is_negated ? count - 1 : 0, addends[LANES], masks[LANES];
        for (size_t lane = 0; lane < LANES; lane++) {
            addends[lane] = map.is_sum ? map.offsets[lane] + map.is_negated : 0;
            masks[lane] = flip ^ (map.is_sum ? 0 : map.offsets[lane]);
        }
        for (size_t lane = 0; lane < LANES; lane++)
#pragma GCC unroll 2
            for (size_t value = 0; value < count; value++)
                ((double *)out)[value * LANES + lane] =
                    from[(((value ^ masks[lane]) + addends[lane]) & (count - 1)) * LANES + lane];
        return;
    }
    for (size_t value = 0; value < count; value++)
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            ((double *)out)[value * LANES + lane] =
                from[map_value(&map, count, lane, value) * LANES + lane];
}

/* The unknown operands of XOR or a sum, as terms that add up to 0. The first absorbs the others. */
typedef struct {
    size_t count, operands[LG_MAX_OPERANDS];
    value_map maps[LG_MAX_OPERANDS];
} group_terms;

static void list_terms(const lg_factor_graph *graph, const lg_factor *factor,
                       const lg_factor_update *update, group_terms *terms) {
    value_map constant = {factor->kind == LG_FACTOR_SUM};
    terms->count = 0;
    for (size_t i = 0; i < factor->edges.count; i++) {
        constant.is_negated = graph->edges[factor->edges.first + i].is_negated;
        for (size_t lane = 0; update->public_values[i] && lane < LANES; lane++)
            constant.offsets[lane] =
                map_value(&constant, graph->value_count, lane, update->public_values[i][lane]);
        if (update->public_values[i])
            continue;
        terms->maps[terms->count] = (value_map){constant.is_sum, constant.is_negated};
        terms->operands[terms->count++] = i;
    }
    memcpy(terms->maps[0].offsets, constant.offsets, sizeof constant.offsets);
}

/* A term is minus the sum of the others. */
static value_map negate_map(value_map map, size_t count) {
    for (size_t lane = 0; map.is_sum && lane < LANES; lane++)
        map.offsets[lane] = (count - map.offsets[lane]) % count;
    map.is_negated ^= map.is_sum;
    return map;
}

/* With at most two unknown operands, a message is a permutation of the other's. */
static void update_short_group(const group_terms *terms, const lg_factor_update *update) {
    size_t count = update->value_count;
    for (size_t i = 0; i < terms->count; i++) {
        lg_element *out = update->outputs[terms->operands[i]];
        if (out && terms->count == 1) {
            memset(update->scratch, 0, count * sizeof *out);
            update->scratch[0] += 1;
            permute_message(negate_map(terms->maps[0], count), update->scratch, count, false, out);
            update->kernels->normalise_message(out, count, LG_MESSAGE_FLOOR);
        } else if (out) {
            /* The second operand as a function of the first. */
            value_map map = terms->maps[0];
            if (!map.is_sum)
                map.is_negated ^= terms->maps[1].is_negated;
            else if (!terms->maps[1].is_negated)
                map = negate_map(map, count);
            permute_message(map, update->inputs[terms->operands[1 - i]], count, i == 1, out);
        }
    }
}

typedef void multiply_function(const lg_element *a, const lg_element *b, size_t count,
                               lg_element *out);

/* The products of all spectra but one, from prefixes and suffixes. `spectra` is followed by memory
 * for as many suffixes, the prefix and the result. */
typedef struct {
    multiply_function *multiply;
    lg_element *spectra;
    size_t count, length;
    const lg_element *prefix, *suffixes[LG_MAX_OPERANDS + 1];
    size_t first, last; /* requested */
} exclusive_products;

static const lg_element *multiply_optional(const exclusive_products *products, const lg_element *a,
                                           const lg_element *b, size_t slot) {
    if (!a || !b)
        return a ? a : b;
    lg_element *out = products->spectra + (products->count + slot) * products->length;
    products->multiply(a, b, products->length, out);
    return out;
}

static void start_products(exclusive_products *products) {
    for (size_t i = products->count; i-- > products->first + 1;)
        products->suffixes[i] = multiply_optional(
            products, products->spectra + i * products->length, products->suffixes[i + 1], i);
}

/* Call for each index in turn. Returns NULL unless requested; the result may be overwritten. */
static lg_element *compute_product(exclusive_products *products, size_t index, bool is_requested) {
    lg_element *out = products->spectra + (2 * products->count + 1) * products->length;
    if (is_requested) {
        const lg_element *product = multiply_optional(
            products, products->prefix, products->suffixes[index + 1], products->count + 1);
        if (product != out)
            memcpy(out, product, products->length * sizeof *out);
    }
    if (index < products->last)
        products->prefix =
            multiply_optional(products, products->prefix,
                              products->spectra + index * products->length, products->count);
    return is_requested ? out : NULL;
}

static void update_group(const lg_factor_graph *graph, const lg_factor *factor,
                         const lg_factor_update *update) {
    group_terms terms;
    list_terms(graph, factor, update, &terms);
    if (terms.count <= 2) {
        update_short_group(&terms, update);
        return;
    }
    const lg_message_kernels *kernels = update->kernels;
    bool is_sum = factor->kind == LG_FACTOR_SUM;
    size_t count = update->value_count, length = is_sum ? update->fourier_size : count;
    exclusive_products products = {is_sum ? kernels->multiply_spectra : kernels->multiply_elements,
                                   update->scratch, terms.count, length, .first = terms.count};
    for (size_t i = 0; i < terms.count; i++) {
        lg_element *spectrum = products.spectra + i * length;
        if (update->outputs[terms.operands[i]])
            products.first = lg_min(products.first, products.last = i);
        if (!update->inputs[terms.operands[i]])
            continue;
        permute_message(terms.maps[i], update->inputs[terms.operands[i]], count, true, spectrum);
        memset(spectrum + count, 0, (length - count) * sizeof *spectrum);
        if (is_sum)
            kernels->apply_fourier(spectrum, length, update->twiddles, false);
        else
            kernels->apply_hadamard(spectrum, count);
    }
    start_products(&products);
    for (size_t i = 0; i <= products.last; i++) {
        lg_element *out = update->outputs[terms.operands[i]];
        lg_element *product = compute_product(&products, i, out != NULL);
        if (!product)
            continue;
        if (is_sum)
            kernels->apply_fourier(product, length, update->twiddles, true);
        else
            kernels->apply_hadamard(product, count);
        for (size_t value = length; value-- > count;)
            product[value - count] += product[value];
        permute_message(negate_map(terms.maps[i], count), product, count, false, out);
        kernels->normalise_message(out, count, TRANSFORM_FLOOR);
    }
}

/* The input of operand `index`. That of a public one is written to `buffer`. */
static const lg_element *get_input(const lg_factor_update *update, size_t index,
                                   lg_element *buffer) {
    if (!update->public_values[index])
        return update->inputs[index];
    memset(buffer, 0, update->value_count * sizeof *buffer);
    for (size_t lane = 0; lane < LANES; lane++)
        buffer[update->public_values[index][lane]][lane] = 1;
    return buffer;
}

/* The superset sums of an AND are the product of its operands'. Towards an operand, the result
 * takes part with its inverse subset sums. */
static void update_and(const lg_factor_graph *graph, const lg_factor *factor,
                       const lg_factor_update *update) {
    const lg_message_kernels *kernels = update->kernels;
    const lg_graph_edge *edges = graph->edges + factor->edges.first;
    size_t count = update->value_count, operand_count = factor->edges.count;
    exclusive_products products = {kernels->multiply_elements, update->scratch, operand_count,
                                   count, .first = operand_count};
    for (size_t i = 0; i < operand_count; i++) {
        const lg_element *in = get_input(update, i, update->scratch + operand_count * count);
        if (update->outputs[i])
            products.first = lg_min(products.first, products.last = i);
        if (!in)
            continue;
        permute_message((value_map){false, edges[i].is_negated}, in, count, true,
                        update->scratch + i * count);
        kernels->apply_zeta(update->scratch + i * count, count, i > 0, i > 0 ? 1 : -1);
    }
    start_products(&products);
    for (size_t i = 0; i <= products.last; i++) {
        lg_element *product = compute_product(&products, i, update->outputs[i] != NULL);
        if (!product)
            continue;
        kernels->apply_zeta(product, count, i == 0, i == 0 ? -1 : 1);
        permute_message((value_map){false, edges[i].is_negated}, product, count, false,
                        update->outputs[i]);
        kernels->normalise_message(update->outputs[i], count, TRANSFORM_FLOOR);
    }
}

static void update_product(const lg_factor_update *update) {
    size_t count = update->value_count;
    const lg_element *inputs[3];
    for (size_t i = 0; i < 3; i++)
        inputs[i] = get_input(update, i, update->scratch + i * count);
    size_t sparse = update->public_values[2] ? 2 : 1;
    for (size_t i = 0; i < 3; i++) {
        if (!update->outputs[i])
            continue;
        update->kernels->propagate_product(inputs[i ? 3 - i : sparse], inputs[i ? 0 : 3 - sparse],
                                           count, i == 0, update->outputs[i]);
        update->kernels->normalise_message(update->outputs[i], count, LG_MESSAGE_FLOOR);
    }
}

static void update_lookup(const uint16_t *table, const lg_factor_update *update) {
    size_t count = update->value_count;
    for (size_t i = 0; i < 2; i++) {
        lg_element *out = update->outputs[i];
        if (!out)
            continue;
        const lg_element *in = get_input(update, 1 - i, update->scratch);
        if (i == 0)
            memset(out, 0, count * sizeof *out);
        for (size_t value = 0; i == 0 && value < count; value++)
            out[table[value]] += in[value];
        for (size_t value = 0; i == 1 && value < count; value++)
            out[value] = in[table[value]];
        update->kernels->normalise_message(out, count, LG_MESSAGE_FLOOR);
    }
}

void lg_update_factor(const lg_factor_graph *graph, const lg_factor *factor,
                      const lg_factor_update *update) {
    if (factor->kind == LG_FACTOR_LOOKUP)
        update_lookup(factor->table, update);
    else if (factor->kind == LG_FACTOR_PRODUCT)
        update_product(update);
    else if (factor->kind == LG_FACTOR_AND)
        update_and(graph, factor, update);
    else
        update_group(graph, factor, update);
}
