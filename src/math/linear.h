/* Linear algebra on small, packed, row-major matrices. */
#pragma once

#include "util/base.h"

/* Replaces a symmetric matrix (its lower half is read) by the inverse of its Cholesky factor,
 * whose rows whiten it. A variable that keeps at most `tolerance` of its variance after those
 * before it gets a row of zeros. Returns how many others there are. */
size_t lg_compute_whitening_matrix(double *matrix, size_t size, double tolerance);

/* Eigenvalues, descending, and an eigenvector in each row of `vectors`. Destroys `matrix`. */
void lg_compute_symmetric_eigenpairs(double *matrix, size_t size, double *values, double *vectors);

/* Makes the rows orthonormal, in order. One that depends on those before becomes zero. */
void lg_orthonormalise_rows(double *rows, size_t count, size_t length);

double lg_sum_values(const double *values, size_t count);
double lg_compute_dot_product(const double *a, const double *b, size_t length);

/* to += factor * from */
static inline void lg_add_scaled_vector(double *restrict to, const double *restrict from,
                                        double factor, size_t length) {
    for (size_t i = 0; i < length; i++)
        to[i] += factor * from[i];
}

static inline void lg_scale_vector(double *values, double factor, size_t length) {
    for (size_t i = 0; i < length; i++)
        values[i] *= factor;
}

/* The unnormalised Walsh-Hadamard transform, in place. `count` is a power of two. */
void lg_apply_hadamard_transform(double *values, size_t count);
