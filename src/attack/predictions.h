/* The user's predicted leakage, for any number of candidates: --hypotheses, or a table of
 * intermediates that is too large for a value table, or real-valued. */
#pragma once

#include "model/hypothesis.h"

typedef struct {
    lg_matrix matrix; /* traces x (subkeys * candidates), or inputs x candidates */
    bool is_table;
    lg_field field; /* of a table's inputs */
    lg_model model; /* applied to a table of integers; else LG_IDENTITY */
    lg_byte_selection subkeys;
    size_t available_count, candidate_count;
} lg_predictions;

bool lg_uses_predictions(const lg_attack_params *params);

lg_status lg_predictions_init(lg_predictions *predictions, const lg_attack_params *params,
                              const lg_source_shape *shape, lg_error *error);

static inline const char *lg_predictions_get_name(const lg_predictions *predictions) {
    return predictions->is_table ? "the table of intermediates" : "the hypotheses";
}

/* The predictions of some selected subkeys for one batch. */
typedef struct {
    const lg_predictions *predictions;
    lg_span subkeys;
    size_t first_row;
    lg_buffer inputs; /* uint16: rows x subkeys */
} lg_prediction_batch;

lg_status lg_prediction_batch_load(lg_prediction_batch *loaded, const lg_batch *batch,
                                   size_t first_row, lg_error *error);

/* `subkey` counts within the batch's subkeys. */
void lg_read_predictions(const lg_prediction_batch *batch, size_t row, size_t subkey,
                         lg_span candidates, double *values);

/* An lg_row_reader over an lg_prediction_batch. */
void lg_read_prediction_row(const void *batch, size_t row, double *values);

/* The key has one byte per subkey, or two (big-endian) beyond 256 candidates. Sets `*has_key` if
 * `key` has that size. */
lg_status lg_predictions_read_key(const lg_predictions *predictions, lg_matrix key,
                                  lg_subkey_result *subkeys, bool *has_key, lg_error *error);
