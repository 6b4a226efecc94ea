/* The first pass over the scores: the moments and the range of their differences. */
#pragma once

#include "rank/score_reader.h"
#include "rank/subkey_clusters.h"

enum { LG_MAX_DISTINCT_VALUES = 96, LG_OCTAVES = 2048, LG_MAX_TRACE_GROUPS = 512 };

static inline size_t lg_get_octave(double value) {
    union {
        double value;
        uint64_t bits;
    } number = {value};
    return number.bits >> 52 & (LG_OCTAVES - 1);
}

typedef struct {
    double lowest, highest;
    uint64_t octaves[LG_OCTAVES];          /* a sample of the nonzero sizes, by binary exponent */
    size_t distinct_count;                 /* above LG_MAX_DISTINCT_VALUES when there are many */
    double values[LG_MAX_DISTINCT_VALUES]; /* ascending */
} lg_score_range;

/* A replicate is all of the traces (number 0), or all but fold r - 1. */
typedef struct lg_score_moments {
    const lg_score_reader *reader;
    double *mean, *variance; /* replicates x subkeys x width; the variance divides by n */
    lg_score_range *range;   /* for each subkey */
    lg_subkey_clusters clusters;
    size_t group_count; /* of consecutive traces; 0 if not requested */
    double *group_sums; /* groups x subkeys x width */
} lg_score_moments;

lg_status lg_score_moments_measure(lg_score_reader *reader, bool needs_groups,
                                   lg_score_moments **moments, lg_error *error);
void lg_score_moments_destroy(lg_score_moments *moments);
LG_DEFINE_SCOPED(lg_score_moments)

static inline size_t lg_count_replicates(const lg_score_reader *reader) {
    return reader->fold_count > 1 ? reader->fold_count + 1 : 1;
}

static inline size_t lg_get_group_size(const lg_score_moments *moments, size_t group) {
    return lg_get_part_size(moments->reader->trace_count, moments->group_count, group);
}

static inline size_t lg_get_score_offset(const lg_score_reader *reader, size_t replicate,
                                         size_t subkey) {
    return (replicate * reader->subkey_count + subkey) * reader->width;
}

/* The power of two just below a quantile of the nonzero sizes. */
double lg_score_range_get_quantile(const lg_score_range *range, double fraction);

/* The position of the first of `range->values` that is not below `value`. */
size_t lg_score_range_find_value(const lg_score_range *range, double value);
