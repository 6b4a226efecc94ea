/* What the products of pairs are tested against: the classes of each trace, and models of them. */
#pragma once

#include "detect/pair_points.h"
#include "detect/pair_search.h"

enum { LG_PAIR_CLASS_COUNT = 256, LG_WORD_SHAPES = 5, LG_CANDIDATES_PER_LIST = 32 };

/* Words of 16, 32 and 64 bits, and the two halves of a bit-interleaved 64-bit word. */
static const struct {
    size_t size;
    uint8_t bit_mask;
} LG_WORDS[LG_WORD_SHAPES] = {{2, 0xFF}, {4, 0xFF}, {8, 0xFF}, {8, 0x55}, {8, 0xAA}};

typedef struct {
    lg_pair_model model; /* `variable` indexes lg_pair_labels here */
    size_t word_shape;   /* below LG_WORD_SHAPES for a model of several variables */
    double mean,
        sum_of_squares; /* of the Hamming weight over the traces, the latter about the mean */
    size_t list;        /* of candidates, which the models of one kind and variable share */
    double min_z;       /* that a pair needs to become a candidate */
    double log_level;   /* ln of the p-value that makes a leak */
} lg_pair_test;

typedef struct {
    uint32_t class_sizes[LG_PAIR_CLASS_COUNT];
    size_t occupied_count;
    uint8_t weights[LG_PAIR_CLASS_COUNT]; /* of the intermediate value that follows from a class */
    size_t index, intermediate_index;     /* for reports */
    lg_span tests;                        /* that are complete once this variable is summed */
} lg_pair_variable;

typedef struct lg_pair_labels {
    size_t row_count, capacity;
    size_t input_count, variable_count; /* the later variables are intermediate values */
    uint8_t *classes;                   /* variables x capacity */
    lg_pair_variable *variables;
    lg_pair_test *tests;
    size_t test_count, kind_counts[LG_PAIR_MODEL_KINDS];
} lg_pair_labels;

void lg_pair_labels_destroy(lg_pair_labels *labels);
LG_DEFINE_SCOPED(lg_pair_labels)

/* Lists the tests of complete `classes`. An intermediate value that is a function of its input
 * needs no products of its own, and leaves the variables. */
lg_status lg_list_pair_tests(lg_pair_labels *labels, bool has_words, lg_error *error);

/* Splits `alpha` evenly between the kinds of model, and then between each kind's tests. */
void lg_set_pair_levels(lg_pair_labels *labels, double alpha, double pair_count);

/* The Hamming weight of each trace under a model that is not LG_PAIR_CLASSES. */
void lg_compute_model_weights(const lg_pair_labels *labels, lg_pair_model model, uint8_t *weights);

typedef struct {
    double z, log_p;
    size_t first, second, test; /* points, and an index in lg_pair_labels.tests */
} lg_pair_candidate;

/* Tests all pairs of points at most `max_distance` apart. `candidates` is LG_PAIR_MODEL_KINDS x
 * variables x LG_CANDIDATES_PER_LIST, zeroed; unused entries keep a `second` of 0. `map` is
 * optional, and has cells of `cell_size` points, a power of two up to 128. */
lg_status lg_screen_pairs(lg_context *context, const lg_point_table *table,
                          const lg_pair_labels *labels, size_t max_distance,
                          lg_pair_candidate *candidates, lg_array *map, size_t cell_size,
                          lg_error *error);

/* Sets `z` and `log_p` of each candidate from its own products, without assuming normal tails. */
lg_status lg_verify_pairs(lg_context *context, const lg_point_table *table,
                          const lg_pair_labels *labels, lg_pair_candidate *candidates, size_t count,
                          lg_error *error);
