/* Sums of each column for each input value of each subkey, in an attack's first two slots: plain
 * class sums, or eight signed ones if the target is a distance. */
#pragma once

#include "accumulate/signed_sums.h"
#include "accumulate/sums.h"
#include "attack/distinguisher.h"

size_t lg_input_sums_get_column_bytes(const lg_attack *attack);
lg_status lg_input_sums_start_block(lg_attack *attack, size_t column_count, lg_error *error);
lg_status lg_input_sums_add_batch(lg_attack *attack, lg_context *context, lg_matrix traces,
                                  lg_inputs inputs, lg_error *error);

/* Call before the functions below. Release `*means` and `*squares`, which fill whole panels. */
lg_status lg_input_sums_finalize_state(lg_attack *attack, lg_context *context, double **means,
                                       double **squares, lg_error *error);

const uint64_t *lg_get_input_counts(const lg_attack *attack, size_t subkey);

/* The count of an input; for a distance, signed by a mask of the previous value's bits. */
double lg_get_input_signed_count(const lg_attack *attack, size_t subkey, size_t input, size_t mask);

static inline size_t lg_count_input_planes(const lg_attack *attack) {
    return attack->hypothesis.is_distance ? LG_BITS : 1;
}

/* The sums of x - mean. */
void lg_compute_input_deviations(const lg_attack *attack, size_t panel, size_t subkey,
                                 const double *means, lg_plane *planes);
