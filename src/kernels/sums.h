/* Power sums of a tile's rows, class by class. */
#pragma once

#include "kernels/levels.h"
#include "util/matrix.h"

/* Columns are handled, and their sums stored, in panels of this many. */
enum { LG_PANEL = 64, LG_MAX_POWERS = 12 };

/* The narrower a tile, the more of a class's rows it holds for each visit to the class's sums. */
enum { LG_SLICE_BYTES = 128 };

/* Entries that may be read past the end of `order`, to prefetch the rows that come next. */
enum { LG_ORDER_SLACK = 64 };

typedef union {
    int64_t exact; /* of the samples as they are */
    double real;   /* of their distances from a pivot */
} lg_sum;

typedef enum {
    LG_SLICED,    /* as LG_PACKED, but LG_SLICE_BYTES of the panel: floats or doubles, one power */
    LG_PACKED,    /* one panel in cache, each row straight after the last */
    LG_CACHED,    /* one panel in cache, one power */
    LG_FETCHED,   /* any number of panels in the level-2 cache */
    LG_SCATTERED, /* one panel, in main memory */
    LG_STREAMED,  /* stretches of long rows, in main memory */
} lg_placement;

typedef struct {
    const char *samples; /* row r starts at samples + (r - first_row) * row_stride */
    size_t first_row;
    ptrdiff_t row_stride;
    lg_type type;   /* at most 16 bits, LG_F32 or LG_F64 */
    uint32_t bound; /* 16-bit samples lie from -bound to bound - 1; 0 if not known */
    size_t panels;
    lg_placement placement;
    lg_matrix upcoming; /* beside a packed tile: a panel of rows to fetch from main memory */

    const uint32_t *order; /* class c has the rows order[starts[c]] to order[starts[c + 1] - 1] */
    const uint32_t *starts;
    size_t classes;

    size_t powers;        /* 1, or even */
    lg_sum *sums;         /* [class][power][LG_PANEL] */
    lg_sum *pooled;       /* with one power: where all classes' squares go, or NULL */
    size_t panel_stride;  /* of `sums` and `pooled` */
    const double *pivots; /* NULL for exact sums; [class][LG_PANEL], or one row with one power */
    size_t pivot_stride;
    double unit; /* beside pivots: what 1 stands for in integer samples */
} lg_sum_tile;

typedef struct {
    void (*add_tile)(const lg_sum_tile *tile);
    /* Copies `bytes`, whole cache lines, of each of the plain `rows` into consecutive rows of
     * `out`. Returns their `bound`. */
    uint32_t (*pack_rows)(lg_matrix rows, size_t bytes, char *out);
    /* The same for floats or doubles, as int16 multiples of `unit`, which is a power of two of at
     * most 1. Returns 0 if some are no such multiples. */
    uint32_t (*pack_steps)(lg_matrix rows, double unit, int16_t *out);
    /* Adds `count` sums to as many others. */
    void (*merge_sums)(lg_sum *to, const lg_sum *from, size_t count, bool exact);
    /* out[c][j] = sums[c * stride + j] + counts[c] * (pivots[c * pivot_stride + j] - mean[j]).
     * `out` may be `sums`. */
    void (*compute_deviations)(const lg_sum *sums, size_t stride, const double *pivots,
                               size_t pivot_stride, const uint64_t *counts, size_t classes,
                               const double *mean, double *out);
    /* total[j] += values[c][j]^2 / counts[c], over the classes that are not empty */
    void (*add_weighted_squares)(const double *values, const uint64_t *counts, size_t classes,
                                 double *total);
} lg_sum_kernels;

LG_DECLARE_KERNELS(lg_sum_kernels)
