/* Discrete mutual information of a table, in double precision. */
#pragma once

#include "permutation/table_weights.h"

enum { LG_SMALL_COUNTS = 4096 };

typedef struct {
    double values[LG_SMALL_COUNTS];
} lg_logarithms;

/* Release them. */
lg_status lg_logarithms_create(lg_logarithms **logarithms, lg_error *error);

typedef struct {
    double bits;           /* the plug-in estimate */
    double bias;           /* in bits */
    double standard_error; /* in bits; valid where the information is not zero */
} lg_information;

double lg_count_table_degrees_of_freedom(const lg_margins *margins, const lg_bins *bins);
lg_information lg_compute_table_information(const lg_margins *margins, const lg_bins *bins,
                                            const uint32_t *table, const lg_logarithms *logarithms);
