#include "accumulate/cross_covariance.h"

#include <string.h>

#include "kernels/gemm.h"

/* A strip of the right factor stays in the level-1 cache, and a task's left strips in level 2. */
enum { MAX_DEPTH = 256, LEFT_STRIPS = 16, RIGHT_STRIPS = 32, STRIP_BYTES = 32 << 20 };
enum { ROWS_PER_TASK = 8 };

typedef struct {
    lg_cross_covariance *covariance;
    const lg_gemm_kernels *kernels;
    lg_row_reader read_left;
    const void *user;
    lg_matrix right;
    lg_span rows;
} chunk_args;

static lg_status create_factor(lg_covariance_factor *factor, size_t column_count,
                               size_t strip_width, size_t row_count, lg_error *error) {
    size_t padded_count = lg_round_up(column_count, strip_width);
    *factor = (lg_covariance_factor){column_count, strip_width, padded_count};
    LG_TRY(LG_NEW(factor->pivots, 3 * padded_count, error));
    factor->sums = factor->pivots + padded_count;
    factor->squares = factor->sums + padded_count;
    return LG_NEW(factor->strips, padded_count * row_count, error);
}

static size_t get_row_buffer_size(const lg_cross_covariance *covariance) {
    return covariance->left.padded_count + covariance->right.padded_count;
}

lg_status lg_cross_covariance_create(const lg_context *context, size_t left_count,
                                     size_t right_count, lg_cross_covariance **covariance,
                                     lg_error *error) {
    LG_SCOPED(lg_cross_covariance) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    size_t row_count = STRIP_BYTES / sizeof(double) / (left_count + right_count);
    row_count = created->max_chunk_rows = lg_min(MAX_DEPTH, lg_max(32, row_count));
    LG_TRY(create_factor(&created->left, left_count, LG_GEMM_ROWS, row_count, error));
    LG_TRY(create_factor(&created->right, right_count, LG_GEMM_COLUMNS, row_count, error));
    LG_TRY(
        LG_NEW(created->products, created->left.padded_count * created->right.padded_count, error));
    LG_TRY(LG_NEW(created->row_buffers,
                  lg_context_get_thread_count(context) * get_row_buffer_size(created), error));
    *covariance = LG_TAKE(created);
    return LG_OK;
}

void lg_cross_covariance_destroy(lg_cross_covariance *covariance) {
    if (!covariance)
        return;
    lg_release(covariance->left.pivots);
    lg_release(covariance->left.strips);
    lg_release(covariance->right.pivots);
    lg_release(covariance->right.strips);
    lg_release(covariance->products);
    lg_release(covariance->row_buffers);
    lg_release(covariance);
}

static void read_row(const chunk_args *args, size_t row, double *left, double *right) {
    args->read_left(args->user, row, left);
    lg_matrix_convert_to_doubles(lg_matrix_slice_rows(args->right, (lg_span){row, 1}), right,
                                 args->right.columns);
}

LG_INLINE void pack_row(const lg_covariance_factor *factor, size_t width, const double *values,
                        size_t row, size_t depth) {
    for (size_t first = 0; first < factor->padded_count; first += width) {
        double *restrict out = factor->strips + first * depth + row * width;
        for (size_t i = 0; i < width; i++)
            out[i] = values[first + i] - factor->pivots[first + i];
    }
}

static void pack_rows(void *shared, size_t index, size_t worker) {
    const chunk_args *args = shared;
    const lg_cross_covariance *covariance = args->covariance;
    double *left = covariance->row_buffers + worker * get_row_buffer_size(covariance);
    double *right = left + covariance->left.padded_count;
    lg_span rows = lg_get_chunk_span(args->rows.count, ROWS_PER_TASK, index);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        read_row(args, args->rows.first + row, left, right);
        pack_row(&covariance->left, LG_GEMM_ROWS, left, row, args->rows.count);
        pack_row(&covariance->right, LG_GEMM_COLUMNS, right, row, args->rows.count);
    }
}

LG_INLINE void add_moments(const lg_covariance_factor *factor, size_t width, lg_span strips,
                           size_t depth) {
    for (size_t first = strips.first * width; first < (strips.first + strips.count) * width;
         first += width) {
        double sums[LG_GEMM_COLUMNS] = {0}, squares[LG_GEMM_COLUMNS] = {0};
        const double *values = factor->strips + first * depth;
        for (size_t row = 0; row < depth; row++, values += width)
            for (size_t i = 0; i < width; i++) {
                sums[i] += values[i];
                squares[i] += values[i] * values[i];
            }
        for (size_t i = 0; i < width; i++) {
            factor->sums[first + i] += sums[i];
            factor->squares[first + i] += squares[i];
        }
    }
}

static size_t count_left_blocks(const lg_cross_covariance *covariance) {
    return lg_ceil_div(covariance->left.padded_count, LG_GEMM_ROWS * LEFT_STRIPS);
}

static void multiply_block(void *shared, size_t index, size_t worker) {
    (void)worker;
    const chunk_args *args = shared;
    const lg_cross_covariance *covariance = args->covariance;
    size_t depth = args->rows.count, stride = covariance->right.padded_count;
    lg_span left = lg_get_chunk_span(covariance->left.padded_count / LG_GEMM_ROWS, LEFT_STRIPS,
                                     index % count_left_blocks(covariance));
    lg_span right = lg_get_chunk_span(stride / LG_GEMM_COLUMNS, RIGHT_STRIPS,
                                      index / count_left_blocks(covariance));
    if (right.first == 0)
        add_moments(&covariance->left, LG_GEMM_ROWS, left, depth);
    if (left.first == 0)
        add_moments(&covariance->right, LG_GEMM_COLUMNS, right, depth);
    for (size_t j = right.first; j < right.first + right.count; j++)
        for (size_t i = left.first; i < left.first + left.count; i++)
            args->kernels->add_tile(
                covariance->left.strips + i * LG_GEMM_ROWS * depth, LG_GEMM_ROWS,
                covariance->right.strips + j * LG_GEMM_COLUMNS * depth, LG_GEMM_COLUMNS, depth,
                covariance->products + i * LG_GEMM_ROWS * stride + j * LG_GEMM_COLUMNS, stride);
}

lg_status lg_cross_covariance_add_rows(lg_cross_covariance *covariance, lg_context *context,
                                       lg_row_reader read_left, const void *user, lg_matrix right,
                                       lg_error *error) {
    chunk_args args = {covariance, lg_gemm_kernels_select(context), read_left, user, right};
    if (covariance->row_count == 0 && right.rows)
        read_row(&args, 0, covariance->left.pivots, covariance->right.pivots);
    size_t block_count =
        count_left_blocks(covariance) *
        lg_ceil_div(covariance->right.padded_count, LG_GEMM_COLUMNS * RIGHT_STRIPS);
    for (size_t chunk = 0; chunk * covariance->max_chunk_rows < right.rows; chunk++) {
        args.rows = lg_get_chunk_span(right.rows, covariance->max_chunk_rows, chunk);
        LG_TRY(lg_run_tasks(context, lg_ceil_div(args.rows.count, ROWS_PER_TASK), pack_rows, &args,
                            error));
        LG_TRY(lg_run_tasks(context, block_count, multiply_block, &args, error));
        covariance->row_count += args.rows.count;
    }
    return LG_OK;
}
