/* Sums of a packed panel's rows, class by class, each row under eight signs. */
#pragma once

#include "kernels/candidates.h"

typedef struct {
    const char *samples; /* packed rows of LG_PANEL samples, the first of which is `first_row` */
    size_t first_row;
    lg_type type;
    const uint32_t *order, *starts; /* as in lg_sum_tile, for 256 classes */
    const uint8_t *signs;           /* bit i of signs[row] makes sign i negative */
    const double *pivots;           /* NULL, for zeros, only with integers */
    double *sums;                   /* [class][sign][LG_PANEL] */
} lg_signed_tile;

typedef struct {
    void (*add_tile)(const lg_signed_tile *tile);
} lg_signed_kernels;

LG_DECLARE_KERNELS(lg_signed_kernels)
