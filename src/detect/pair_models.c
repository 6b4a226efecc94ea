#include "detect/pair_models.h"

#include <math.h>
#include <string.h>

#include "math/tails.h"

enum { MAX_TESTS_PER_VARIABLE = 8 + 3 + LG_WORD_SHAPES };

void lg_pair_labels_destroy(lg_pair_labels *labels) {
    if (!labels)
        return;
    lg_release(labels->classes);
    lg_release(labels->variables);
    lg_release(labels->tests);
    lg_release(labels);
}

void lg_compute_model_weights(const lg_pair_labels *labels, lg_pair_model model, uint8_t *weights) {
    uint8_t table[LG_PAIR_CLASS_COUNT];
    for (unsigned c = 0; c < LG_PAIR_CLASS_COUNT; c++)
        table[c] = model.kind == LG_PAIR_INTERMEDIATE
                       ? labels->variables[model.variable].weights[c]
                       : (uint8_t)__builtin_popcount(c & model.bit_mask);
    memset(weights, 0, labels->row_count);
    for (size_t i = 0; i < model.variable_count; i++) {
        const uint8_t *classes = labels->classes + (model.variable + i) * labels->capacity;
        for (size_t row = 0; row < labels->row_count; row++)
            weights[row] += table[classes[row]];
    }
}

/* Returns false, and adds nothing, if the model is constant. */
static bool add_test(lg_pair_labels *labels, lg_pair_model model, size_t word_shape,
                     uint8_t *weights) {
    lg_pair_test test = {model, word_shape,
                         .list = model.variable * LG_PAIR_MODEL_KINDS + model.kind};
    if (model.kind != LG_PAIR_CLASSES) {
        uint64_t sum = 0, squares = 0;
        lg_compute_model_weights(labels, model, weights);
        for (size_t row = 0; row < labels->row_count; row++) {
            sum += weights[row];
            squares += (uint64_t)weights[row] * weights[row];
        }
        test.mean = (double)sum / (double)labels->row_count;
        test.sum_of_squares = (double)squares - test.mean * (double)sum;
        if (test.sum_of_squares < 0.25)
            return false;
    }
    labels->tests[labels->test_count++] = test;
    labels->kind_counts[model.kind]++;
    return true;
}

/* Returns whether the weights of intermediate `from` are a function of the classes of `to`. */
static bool copy_weights(lg_pair_labels *labels, size_t from, size_t to) {
    const uint8_t *values = labels->classes + from * labels->capacity;
    const uint8_t *classes = labels->classes + to * labels->capacity;
    uint8_t weights[LG_PAIR_CLASS_COUNT] = {0};
    for (size_t row = 0; row < labels->row_count; row++)
        weights[classes[row]] = (uint8_t)__builtin_popcount(values[row]);
    for (size_t row = 0; row < labels->row_count; row++)
        if (weights[classes[row]] != __builtin_popcount(values[row]))
            return false;
    memcpy(labels->variables[to].weights, weights, sizeof weights);
    labels->variables[to].intermediate_index = labels->variables[from].index;
    return true;
}

static void merge_intermediates(lg_pair_labels *labels) {
    size_t count = labels->input_count;
    for (size_t from = count, input = 0; from < labels->variable_count; from++, input++) {
        if (input < labels->input_count && copy_weights(labels, from, input))
            continue;
        uint8_t *classes = labels->classes + count * labels->capacity;
        for (size_t row = 0; row < labels->row_count; row++)
            classes[row] =
                (uint8_t)__builtin_popcount(labels->classes[from * labels->capacity + row]);
        labels->variables[count] = labels->variables[from];
        labels->variables[count].intermediate_index = labels->variables[count].index;
        for (uint8_t weight = 0; weight <= 8; weight++)
            labels->variables[count].weights[weight] = weight;
        count++;
    }
    labels->variable_count = count;
}

static void add_input_tests(lg_pair_labels *labels, size_t index, bool has_words,
                            uint8_t *weights) {
    const lg_pair_variable *variable = &labels->variables[index];
    size_t varying_bits = 0;
    for (unsigned bit = 0; bit < 8 && !(varying_bits && variable->occupied_count == 2); bit++)
        varying_bits +=
            add_test(labels, (lg_pair_model){LG_PAIR_BITS, index, 1, (uint8_t)(1 << bit)},
                     LG_WORD_SHAPES, weights);
    if (varying_bits > 1)
        add_test(labels, (lg_pair_model){LG_PAIR_BITS, index, 1, 0xFF}, LG_WORD_SHAPES, weights);
    if (variable->occupied_count > 2 && labels->row_count >= 2 * variable->occupied_count)
        add_test(labels, (lg_pair_model){LG_PAIR_CLASSES, index, 1}, LG_WORD_SHAPES, weights);
    for (size_t shape = 0; has_words && shape < LG_WORD_SHAPES; shape++) {
        size_t size = LG_WORDS[shape].size;
        if ((index + 1) % size == 0)
            add_test(
                labels,
                (lg_pair_model){LG_PAIR_BITS, index + 1 - size, size, LG_WORDS[shape].bit_mask},
                shape, weights);
    }
}

lg_status lg_list_pair_tests(lg_pair_labels *labels, bool has_words, lg_error *error) {
    LG_OWNED uint8_t *weights = NULL;
    LG_TRY(LG_NEW(weights, labels->row_count, error));
    LG_TRY(LG_NEW(labels->tests, labels->variable_count * MAX_TESTS_PER_VARIABLE, error));
    merge_intermediates(labels);
    for (size_t index = 0; index < labels->variable_count; index++) {
        lg_pair_variable *variable = &labels->variables[index];
        for (size_t row = 0; row < labels->row_count; row++)
            variable->occupied_count +=
                variable->class_sizes[labels->classes[index * labels->capacity + row]]++ == 0;
        variable->tests.first = labels->test_count;
        add_test(labels, (lg_pair_model){LG_PAIR_INTERMEDIATE, index, 1, 0xFF}, LG_WORD_SHAPES,
                 weights);
        if (index < labels->input_count)
            add_input_tests(labels, index, has_words, weights);
        variable->tests.count = labels->test_count - variable->tests.first;
    }
    return LG_OK;
}

void lg_set_pair_levels(lg_pair_labels *labels, double alpha, double pair_count) {
    double kind_count = 0;
    for (size_t kind = 0; kind < LG_PAIR_MODEL_KINDS; kind++)
        kind_count += labels->kind_counts[kind] > 0;
    for (lg_pair_test *test = labels->tests; test < labels->tests + labels->test_count; test++) {
        test->log_level =
            log(alpha / kind_count / pair_count / (double)labels->kind_counts[test->model.kind]);
        test->min_z = lg_compute_normal_threshold(
            test->log_level - (test->model.kind == LG_PAIR_CLASSES ? 0 : M_LN2));
    }
}
