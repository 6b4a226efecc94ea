/* The texts and keys of a batch, as the inputs and correct candidates of a hypothesis. */
#pragma once

#include "model/hypothesis.h"

/* Each is rows x the subkeys of the hypothesis. */
typedef struct {
    uint16_t *inputs;
    uint8_t *previous; /* register contents; zeros unless the hypothesis is a distance */
    uint8_t *correct;  /* candidates, if requested */
} lg_inputs;

lg_status lg_inputs_reserve(const lg_hypothesis *hypothesis, size_t row_count, lg_buffer *buffer,
                            lg_inputs *inputs, lg_error *error);

/* The texts and keys of `batch` are packed bytes. `inputs` points into `buffer`. */
lg_status lg_hypothesis_read_inputs(const lg_hypothesis *hypothesis, const lg_batch *batch,
                                    size_t first_row, bool needs_correct, lg_buffer *buffer,
                                    lg_inputs *inputs, lg_error *error);

static inline uint8_t lg_get_correct_value(const lg_hypothesis *hypothesis, lg_inputs inputs,
                                           size_t row, size_t subkey) {
    size_t i = row * hypothesis->subkeys.count + subkey;
    return lg_hypothesis_get_table(hypothesis, subkey)->at[inputs.inputs[i]][inputs.correct[i]] ^
           inputs.previous[i];
}

/* The correct intermediate values of `row_count` traces, as labels in `buffer`. */
lg_status lg_compute_correct_labels(const lg_hypothesis *hypothesis, lg_inputs inputs,
                                    size_t row_count, lg_buffer *buffer, lg_labels *labels,
                                    lg_error *error);
