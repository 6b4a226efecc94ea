/* What all accumulators share, so that merging and saving are written once. */
#pragma once

#include "util/archive.h"
#include "util/buffer.h"
#include "util/context.h"

/* The classes of a batch's traces: rows x variables, each below `classes`. */
typedef struct {
    const uint16_t *values; /* NULL puts every trace in class 0 of one variable */
    size_t variables;
    size_t classes;
} lg_labels;

typedef struct lg_accumulator lg_accumulator;

typedef struct {
    /* Adds `other`, an accumulator of the same kind and layout. */
    lg_status (*merge)(lg_accumulator *accumulator, lg_accumulator *other, lg_context *context,
                       lg_error *error);
    /* Saves, or loads into a new accumulator of the same layout (`context` is NULL then). */
    lg_status (*transfer)(lg_accumulator *accumulator, lg_archive *archive, lg_context *context,
                          lg_error *error);
    void (*destroy)(lg_accumulator *accumulator);
    /* Optional. True if the state shows that no NaN, infinity or over-range marker was added, which
     * spares a scan of the traces. */
    bool (*has_only_valid_values)(lg_accumulator *accumulator, const lg_context *context);
} lg_accumulator_ops;

/* The first member of each accumulator. */
struct lg_accumulator {
    const lg_accumulator_ops *kind;
};
