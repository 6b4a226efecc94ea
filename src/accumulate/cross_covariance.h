/* The covariance of each column of one matrix with each column of another, as a blocked matrix
 * product in doubles. */
#pragma once

#include "util/context.h"
#include "util/matrix.h"

/* One factor. Its values are stored relative to those of its first row. */
typedef struct {
    size_t column_count, strip_width, padded_count;
    double *pivots, *sums, *squares;
    double *strips; /* the current rows, as [strip][row][strip_width] */
} lg_covariance_factor;

typedef struct lg_cross_covariance {
    lg_covariance_factor left, right;
    size_t row_count, max_chunk_rows;
    double *products; /* left.padded_count x right.padded_count */
    double *row_buffers;
} lg_cross_covariance;

/* Writes row `row` of the left factor. Called from any thread. */
typedef void (*lg_row_reader)(const void *user, size_t row, double *values);

lg_status lg_cross_covariance_create(const lg_context *context, size_t left_count,
                                     size_t right_count, lg_cross_covariance **covariance,
                                     lg_error *error);
void lg_cross_covariance_destroy(lg_cross_covariance *covariance);
LG_DEFINE_SCOPED(lg_cross_covariance)

lg_status lg_cross_covariance_add_rows(lg_cross_covariance *covariance, lg_context *context,
                                       lg_row_reader read_left, const void *user, lg_matrix right,
                                       lg_error *error);

/* The sum of squared deviations of a column; 0 if it is constant, NaN if it is not finite. */
static inline double lg_get_centred_squares(const lg_cross_covariance *covariance,
                                            const lg_covariance_factor *factor, size_t column) {
    double sum = factor->sums[column];
    return factor->squares[column] - sum * (sum / (double)covariance->row_count);
}

/* The sum of products of the deviations of two columns. */
static inline double lg_get_centred_product(const lg_cross_covariance *covariance, size_t left,
                                            size_t right) {
    return covariance->products[left * covariance->right.padded_count + right] -
           covariance->left.sums[left] / (double)covariance->row_count *
               covariance->right.sums[right];
}
