/* Table statistics of many columns under a range of shuffles. */
#pragma once

#include "kernels/tables.h"

typedef struct {
    const lg_table_weights *table_weights;
    uint32_t sample; /* names the column's own rotations of each shuffle */
} lg_shuffled_column;

typedef struct {
    uint64_t seed;
    uint32_t variable; /* names the shuffles */
    const lg_margins *margins;
    const lg_shuffled_column *columns;
    size_t column_count;
    lg_span shuffles;
    uint32_t rings; /* for each shuffle number; a column takes ring lg_get_permutation_index(its
                       sample) */
} lg_shuffle_round;

enum { LG_MAX_PERMUTATIONS_PER_SHUFFLE = 16 };

static inline uint32_t lg_get_permutation_index(const lg_shuffle_round *round, uint32_t sample) {
    return sample / 16 % round->rings;
}

uint32_t lg_draw_rotation(const lg_shuffle_round *round, uint64_t shuffle, uint32_t sample);

void lg_draw_shuffled_labels(const lg_shuffle_round *round, const lg_context *context,
                             uint64_t shuffle, uint32_t number, lg_shuffled_labels *ring);

/* Keeps the threads' rings and tables from round to round. */
typedef struct lg_shuffler lg_shuffler;

lg_status lg_shuffler_create(const char *device, lg_shuffler **shuffler, lg_error *error);
void lg_shuffler_destroy(lg_shuffler *shuffler);
LG_DEFINE_SCOPED(lg_shuffler)

/* The number of values, shuffles x columns, that a round should not exceed. */
size_t lg_shuffler_get_round_capacity(const lg_shuffler *shuffler);

/* Fills values[shuffle][column]. */
lg_status lg_shuffler_run(lg_shuffler *shuffler, lg_context *context, const lg_shuffle_round *round,
                          lg_table_value *values, lg_error *error);
