/* The messages of belief propagation. A message has one element for each value of its variable, and
 * an element holds the probabilities of LG_MESSAGE_LANES traces. */
#pragma once

#include "kernels/levels.h"

enum { LG_MESSAGE_LANES = 4 };

typedef double lg_element __attribute__((vector_size(8 * LG_MESSAGE_LANES), may_alias));

/* The least probability of a normalised message; a product of three stays a normal number. */
#define LG_MESSAGE_FLOOR 1e-100
#define LG_LOG_MESSAGE_FLOOR (-230.25850929940458)

typedef struct {
    /* Interleaves rows of log-probabilities, each less its maximum and at least the floor. Returns
     * false if a row has NaN, +infinity or no finite value. */
    bool (*interleave_logs)(const double *rows, size_t count, lg_element *out);
    void (*split_lanes)(const lg_element *in, size_t count, size_t lane_count, double *rows);

    /* out = a * b, elementwise. `out` may be either. */
    void (*multiply_elements)(const lg_element *a, const lg_element *b, size_t count,
                              lg_element *out);
    void (*divide_elements)(const double *numerators, const lg_element *in, size_t count,
                            lg_element *out);
    /* Scales each lane to a sum of 1, and raises its values to `floor`. */
    void (*normalise_message)(lg_element *message, size_t count, double floor);

    /* The remaining transforms work in place, on a power of two of elements, without scaling. */
    void (*apply_hadamard)(lg_element *values, size_t count);
    /* Sums over the supersets or subsets of each index. A `sign` of -1 inverts that. */
    void (*apply_zeta)(lg_element *values, size_t count, bool supersets, double sign);
    /* The spectrum of real values, in an order that only multiply_spectra knows. `twiddles` has cos
     * and sin of 2 pi k / count, for k below count / 2. */
    void (*apply_fourier)(lg_element *values, size_t count, const double *twiddles,
                          bool is_inverse);
    void (*multiply_spectra)(const lg_element *a, const lg_element *b, size_t count,
                             lg_element *out);

    /* For z = x * y modulo `count`: the message to z from x and y, or to y from x and z. */
    void (*propagate_product)(const lg_element *x, const lg_element *other, size_t count,
                              bool is_forward, lg_element *out);
} lg_message_kernels;

LG_DECLARE_KERNELS(lg_message_kernels)
