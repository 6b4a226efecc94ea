#include "model/contrasts.h"

#include "math/linear.h"

void lg_contrasts_orthonormalise(const uint64_t counts[LG_VALUES], lg_contrasts *contrasts) {
    size_t count = contrasts->count;
    double centred[LG_BITS][LG_VALUES], scatter[LG_BITS * LG_BITS], weighted[LG_VALUES];
    for (size_t i = 0; i < count; i++) {
        double sum = 0, trace_count = 0;
        for (size_t value = 0; value < LG_VALUES; value++) {
            sum += contrasts->at[i][value] * (double)counts[value];
            trace_count += (double)counts[value];
        }
        for (size_t value = 0; value < LG_VALUES; value++) {
            centred[i][value] = contrasts->at[i][value] - sum / trace_count;
            weighted[value] = centred[i][value] * (double)counts[value];
        }
        for (size_t j = 0; j <= i; j++)
            scatter[i * count + j] = lg_compute_dot_product(weighted, centred[j], LG_VALUES);
    }
    *contrasts = (lg_contrasts){count, lg_compute_whitening_matrix(scatter, count, 1e-9)};
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j <= i; j++)
            lg_add_scaled_vector(contrasts->at[i], centred[j], scatter[i * count + j], LG_VALUES);
}

void lg_contrasts_compute(lg_model model, const uint64_t counts[LG_VALUES],
                          lg_contrasts *contrasts) {
    bool by_bits = lg_model_count_classes(model) == LG_VALUES;
    contrasts->count = by_bits ? LG_BITS : 1;
    for (size_t i = 0; i < contrasts->count; i++)
        for (size_t value = 0; value < LG_VALUES; value++)
            contrasts->at[i][value] =
                lg_model_get_class(by_bits ? LG_BIT_0 + (int)i : model, (uint8_t)value);
    lg_contrasts_orthonormalise(counts, contrasts);
}
