/* Histograms of each sample, for each class of each variable.
 *
 * A column's levels lie on a grid of step 2^e, with e the least for which the column spans at most
 * 2^16 steps and occupies at most LG_MAX_LEVELS of them. That depends on the values alone, not on
 * their order, so histograms merge exactly. The exception is a column whose outliers would
 * leave the other values too few levels: those outliers are clamped. Traces are buffered,
 * transposed, until they would outgrow the counts: with 256 classes, most captures are smaller than
 * their histograms. */
#pragma once

#include "accumulate/accumulator.h"
#include "util/matrix.h"

enum { LG_MAX_LEVELS = 1024, LG_MAX_TABLE_CLASSES = 256 };

typedef struct {
    size_t columns;
    const uint32_t *chosen; /* each column's position in the traces; NULL for 0, 1, 2, ... */
    size_t variables;
    size_t classes;      /* grows when a batch or a merge brings more */
    size_t expected;     /* traces, or SIZE_MAX */
    bool keeps_outliers; /* for a statistic that is defined by the deviation of all values */
} lg_histograms_layout;

typedef struct lg_histograms lg_histograms;

size_t lg_histograms_get_column_bytes(lg_histograms_layout layout, lg_type type);
lg_status lg_histograms_create(lg_histograms_layout layout, lg_histograms **histograms,
                               lg_error *error);
void lg_histograms_destroy(lg_histograms *histograms);
LG_DEFINE_SCOPED(lg_histograms)

lg_status lg_histograms_update(lg_histograms *histograms, lg_context *context, lg_matrix traces,
                               lg_labels labels, lg_error *error);

lg_histograms_layout lg_histograms_get_layout(const lg_histograms *histograms);

/* LG_MAX_TABLE_CLASSES counts of traces. */
const uint64_t *lg_histograms_get_counts(const lg_histograms *histograms, size_t variable);

/* The occupied levels of one column, ascending. */
typedef struct {
    size_t count; /* 0 if a sample was not finite */
    int exponent;
    double value[LG_MAX_LEVELS]; /* the level's lower edge */
    uint32_t total[LG_MAX_LEVELS];
} lg_levels;

/* Reads columns one after another. Each thread needs its own; an update ends its use. */
typedef struct lg_column_reader lg_column_reader;

/* One reader for each thread of the context, in one block: release it with lg_release. */
lg_status lg_column_readers_create(const lg_histograms *histograms, const lg_context *context,
                                   lg_column_reader ***readers, lg_error *error);

const lg_levels *lg_column_open(lg_column_reader *reader, size_t column);

/* Adds the open column's counts to table[row_of_level[level] * stride + class].
 * NULL gives each level its own row. */
void lg_column_count_classes(const lg_column_reader *reader, size_t variable,
                             const uint16_t *row_of_level, size_t stride, uint32_t *table);
