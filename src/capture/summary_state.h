/* The members of a summary, for the files that fill, merge and report it. */
#pragma once

#include "accumulate/invalid_values.h"
#include "capture/fingerprints.h"
#include "capture/summary.h"
#include "io/label_names.h"
#include "util/buffer.h"

enum {
    LG_PROBE_ROWS = 128, /* the leading rows of a segment, of which all columns are needed */
    LG_PROBE_COLUMNS = 32,
    LG_FINGERPRINT_BYTES = 32,
    LG_GROUP_COUNT = 256,
};

/* Serialized as it is, so every member has 8 bytes. */
typedef struct {
    uint64_t identity;           /* a hash of the file's first rows; 0 for batches */
    uint64_t identity_rows;      /* the rows that were available to it */
    uint64_t last_row_hash;      /* of row end_row - 1; 0 if unknown */
    uint64_t first_row, end_row; /* in the file */
    uint64_t trace_count;        /* of those, the selected ones; LG_UNKNOWN while it is open */
    uint64_t type;               /* 1 + its lg_type; 0 if unknown */
    double scale, offset;        /* of the stored codes; scale is 0 if the file has none */
    double level_count, level_mean, level_squares; /* of a trace's mean, over the probe rows */
    double grouped_count, group_squares;           /* the sum, and sum of squares, of group sizes */
    uint64_t fixed_input;                          /* its hash; 0 if no plaintext dominates */
} lg_segment_statistics;

typedef struct {
    char *name;
    lg_segment_statistics statistics;
} lg_segment_summary;

/* Serialized likewise. A group is the label, or else a hash of the plaintext. */
typedef struct {
    uint64_t trace_count, duplicate_count; /* the latter beside the repeats in `fingerprints` */
    uint64_t group_sizes[LG_GROUP_COUNT], group_change_count, first_group, last_group;
    uint64_t has_labels, is_centred, are_duplicates_sampled;
    uint64_t invalid_trace_count, invalid_sample_count; /* left out of batches */
    uint64_t encrypted_count, mismatch_count, mismatched_rows[LG_MAX_LISTED_MISMATCHES];
    uint64_t late_count, early_count; /* mismatches that equal the next or previous ciphertext */
    double collision_rate;            /* of two fingerprints of different measurements */
} lg_summary_totals;

/* Some columns of the first rows, from which the chance of equal traces is estimated. */
typedef struct {
    double values[LG_PROBE_ROWS][LG_PROBE_COLUMNS];
    size_t row_count, column_count;
} lg_probe;

struct lg_capture_summary {
    lg_summary_totals totals;
    lg_segment_summary *segments;
    size_t segment_count;
    lg_fingerprint_set fingerprints; /* of the columns lg_get_fingerprint_columns */
    lg_label_names label_names;
    lg_warning_list warnings; /* those of reading and selection */
    lg_buffer stage_bytes;    /* the fitted preprocessing stages */

    /* The rest is not serialized. */
    size_t current_segment, current_row;
    uint64_t earlier_group_sizes[LG_GROUP_COUNT]; /* before the current segment */
    uint64_t probe_inputs[LG_PROBE_ROWS];         /* plaintext hashes of the current segment */
    lg_probe *row_probe, *fingerprint_probe;
};

lg_status lg_summary_add_segment(lg_capture_summary *summary, const char *name,
                                 lg_segment_statistics statistics, lg_error *error);

/* Past a segment's probe rows, lg_capture_summary_add_batch needs just these columns. */
static inline lg_span lg_get_fingerprint_columns(size_t column_count, lg_type type) {
    size_t count = lg_min(column_count, LG_FINGERPRINT_BYTES / lg_get_type_size(type));
    return (lg_span){(column_count - count) / 2, count};
}

/* The first cipher with these sizes, or NULL. */
const lg_cipher *lg_find_cipher_by_sizes(size_t plaintext_size, size_t ciphertext_size,
                                         size_t key_size);

/* The probability that two different measurements agree in all columns of `probe`. */
double lg_estimate_collision_rate(const lg_probe *probe);

/* Whether chance explains `repeat_count` equal rows among `trace_count`. */
static inline bool lg_are_repeats_coincidental(double collision_rate, uint64_t trace_count,
                                               size_t repeat_count) {
    return collision_rate * (double)trace_count * (double)trace_count / 2 >
           0.05 * (double)repeat_count;
}

/* The collision rate of `fingerprints`, including the batches added since the last merge. */
double lg_summary_get_collision_rate(const lg_capture_summary *summary);

bool lg_summary_groups_follow_segments(const lg_capture_summary *summary);
