/* For each variable and each of its 256 classes, eight sums of the samples: sum i takes a trace
 * negatively if bit i of a second byte is set. Any function that is linear in the bits of
 * (value of the class) ^ (second byte) can be correlated from these. */
#pragma once

#include "accumulate/tiler.h"
#include "kernels/signed_sums.h"

/* The masks of one bit (numbers 0 to 7) and of two. */
enum { LG_MASKS = 36 };

static inline size_t lg_get_mask_index(size_t high_bit, size_t low_bit) {
    return high_bit == low_bit ? high_bit : LG_BITS + high_bit * (high_bit - 1) / 2 + low_bit;
}

/* signs[value] is -1 where an odd number of the mask's bits are set in the value, else 1. */
void lg_compute_mask_signs(size_t mask, double signs[LG_VALUES]);

typedef struct lg_signed_sums lg_signed_sums;

size_t lg_signed_sums_get_column_bytes(size_t variables);
lg_status lg_signed_sums_create(size_t columns, size_t variables, lg_signed_sums **sums,
                                lg_error *error);
void lg_signed_sums_destroy(lg_signed_sums *sums);
LG_DEFINE_SCOPED(lg_signed_sums)

/* `seconds` is laid out as the labels are. Changes nothing on failure. */
lg_status lg_signed_sums_update(lg_signed_sums *sums, lg_context *context, lg_matrix traces,
                                lg_labels labels, const uint8_t *seconds, lg_error *error);

/* Call after the last update and before the functions below, which any thread may then use. */
void lg_signed_sums_finalize_state(lg_signed_sums *sums);

const uint64_t *lg_signed_sums_get_counts(const lg_signed_sums *sums, size_t variable);

/* The class's traces, counted with the sign that a mask gives their second bytes. */
double lg_signed_sums_get_signed_count(const lg_signed_sums *sums, size_t variable, size_t class,
                                       size_t mask);

/* The signed sums of x - mean, one plane for each bit. */
void lg_signed_sums_compute_deviations(const lg_signed_sums *sums, size_t panel, size_t variable,
                                       const double mean[LG_PANEL], lg_plane out[LG_BITS]);
