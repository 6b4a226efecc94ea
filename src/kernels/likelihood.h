/* Logarithms and exponentials over rows of classes, for templates and mutual information. */
#pragma once

#include "kernels/candidates.h"

typedef struct {
    /* Subtracts from each row of log-likelihoods the logarithm of their mean under `prior`, and
     * raises them to `lowest`. `width` is a multiple of LG_FACTOR_WIDTH. */
    void (*normalise_scores)(double *rows, size_t count, size_t width, const double *prior,
                             double lowest);
    /* total += count * ln(count / (row_totals[row] * shares[lane])), where count > 0 */
    void (*add_information)(const lg_plane *counts, size_t rows, const double *row_totals,
                            const double *shares, lg_plane *total);
} lg_likelihood_kernels;

LG_DECLARE_KERNELS(lg_likelihood_kernels)
