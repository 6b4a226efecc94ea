/* Sums over the inputs, weighted by a function of the value that each candidate yields. */
#pragma once

#include "model/hypothesis.h"

/* Weights are a function of the value, in the form that lg_apply_weights applies fastest. Returns
 * the number of doubles for one function and value table. */
size_t lg_get_weights_size(const lg_hypothesis *hypothesis);
void lg_fill_weights(const lg_hypothesis *hypothesis, size_t table_index,
                     const double function[LG_VALUES], double *weights);

/* out[candidate] is the sum, over planes p and inputs x, of function p of the value of x and the
 * candidate, times planes[p][x]. `plane_count` is 1 unless the hypothesis is_xor. */
void lg_apply_weights(const lg_hypothesis *hypothesis, const lg_candidate_kernels *kernels,
                      const lg_plane *planes, size_t plane_count, size_t lane_count,
                      const double *weights, lg_plane *out);
