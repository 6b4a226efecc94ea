#include "model/hypothesis_weights.h"

#include "math/linear.h"

size_t lg_get_weights_size(const lg_hypothesis *hypothesis) {
    return hypothesis->is_xor ? LG_VALUES : hypothesis->candidate_count * LG_VALUES;
}

void lg_fill_weights(const lg_hypothesis *hypothesis, size_t table_index,
                     const double function[LG_VALUES], double *weights) {
    const lg_value_table *table = &hypothesis->tables[table_index];
    if (!hypothesis->is_xor) {
        for (size_t candidate = 0; candidate < hypothesis->candidate_count; candidate++)
            for (size_t input = 0; input < hypothesis->input_count; input++)
                weights[candidate * LG_VALUES + input] = function[table->at[input][candidate]];
        return;
    }
    for (size_t sum = 0; sum < LG_VALUES; sum++)
        weights[sum] = function[table->at[0][sum]] / LG_VALUES;
    lg_apply_hadamard_transform(weights, LG_VALUES);
}

void lg_apply_weights(const lg_hypothesis *hypothesis, const lg_candidate_kernels *kernels,
                      const lg_plane *planes, size_t plane_count, size_t lane_count,
                      const double *weights, lg_plane *out) {
    if (hypothesis->is_xor)
        kernels->convolve_planes(planes, plane_count, lane_count, weights, out);
    else
        kernels->multiply_planes((lg_factors){weights, LG_VALUES, 1, planes->at[0], LG_PANEL},
                                 hypothesis->candidate_count, hypothesis->input_count, LG_PANEL,
                                 out->at[0]);
}
