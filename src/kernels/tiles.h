/* The matrix products behind all pairs of samples.
 *
 * A packed panel holds LG_TILE_SIDE columns, one step after another. A step is one row of doubles
 * or floats, or two rows of int16 interleaved. A tile is the product of two panels. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

enum { LG_TILE_SIDE = 16, LG_TILE_SIZE = LG_TILE_SIDE * LG_TILE_SIDE };

typedef enum { LG_PACKED_F64, LG_PACKED_F32, LG_PACKED_I16, LG_PACKED_TYPES } lg_packed_type;

/* The planes of a tile that is summed by class. */
enum {
    LG_PLANE_BIT_0,        /* + i: the classes that have bit i set */
    LG_PLANE_WEIGHTED = 8, /* every class times its weight */
    LG_PLANE_SQUARES,      /* each class's squared sum over its size */
    LG_PLANE_PARTIAL,      /* the segments so far of an unfinished class */
    LG_PLANE_COUNT,
};

typedef struct {
    _Alignas(64) float values[LG_TILE_SIZE];
} lg_tile_plane;

/* Consecutive steps whose rows have one class. */
typedef struct {
    uint32_t step_count;
    uint8_t class_index;
    bool continues_class, ends_class;
    float weight, inverse_size; /* of the class */
} lg_class_segment;

/* int8 samples are stored in rows of this many columns. */
enum { LG_POINT_BLOCK = 64 };

typedef struct {
    /* tile[i][j] += the sum over the steps of left[i] * right[j]. Sums of int16 must fit int32. */
    void (*multiply_panels[LG_PACKED_TYPES])(const void *left, const void *right, size_t step_count,
                                             double *tile);

    /* Writes row `row` of `panel_count` panels that lie `panel_bytes` apart, as
     * ((values - centres) * scales)^power, for a power of 1 or 2. */
    void (*pack_row)(const double *values, const double *centres, const double *scales,
                     size_t panel_count, lg_packed_type type, unsigned power, size_t row,
                     char *panels, size_t panel_bytes);

    /* One row of a matrix of any kind, as doubles. */
    void (*load_row)(lg_matrix matrix, size_t row, double *values);

    /* sums += values - origins, and squares += its square. */
    void (*add_deviations)(const double *values, const double *origins, size_t count, double *sums,
                           double *squares);

    /* peaks = max(peaks, |values - centres|); a NaN is ignored. */
    void (*update_peaks)(const double *values, const double *centres, size_t count, double *peaks);

    /* Packs 2 * `step_count` rows of a block of int8 into int16 panels that lie `panel_bytes`
     * apart. With `squares`, each value v becomes round(v^2 / 8). */
    void (*pack_points)(const int8_t *block, const uint32_t *rows, size_t step_count, bool squares,
                        char *panels, size_t panel_bytes);

    /* Adds the products of two int16 panels to `planes`, segment by segment. */
    void (*add_class_products)(const void *left, const void *right,
                               const lg_class_segment *segments, size_t segment_count,
                               lg_tile_plane planes[LG_PLANE_COUNT]);
} lg_tile_kernels;

LG_DECLARE_KERNELS(lg_tile_kernels)
