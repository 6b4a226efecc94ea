/* What the integrity checks remember of a sequence of traces. Summaries merge and serialize, so
 * that a resumed or merged analysis gets the checks of a single run. */
#pragma once

#include "cipher/cipher.h"
#include "util/archive.h"
#include "util/matrix.h"

typedef struct lg_capture_summary lg_capture_summary;

lg_status lg_capture_summary_create(lg_capture_summary **summary, lg_error *error);
void lg_capture_summary_destroy(lg_capture_summary *summary);
LG_DEFINE_SCOPED(lg_capture_summary)

/* Records what an lg_value_filter left out of batches: more traces, and all its samples. */
void lg_capture_summary_add_invalid_counts(lg_capture_summary *summary, size_t trace_count,
                                           size_t sample_count);

/* Adds a batch that comes from no capture. Texts and keys are checked only if they are uint8. */
lg_status lg_capture_summary_add_batch(lg_capture_summary *summary, lg_context *context,
                                       const lg_batch *batch, lg_error *error);

/* Records a file of a format 1 state: `identity` is its "id". */
lg_status lg_capture_summary_add_input(lg_capture_summary *summary, const char *name,
                                       uint64_t trace_count, uint64_t identity, lg_error *error);

/* The files, in order. False once `index` is past the end. */
bool lg_capture_summary_get_input(const lg_capture_summary *summary, size_t index,
                                  const char **name, uint64_t *trace_count, uint64_t *identity);

/* Fails with the reason if the traces of `other` cannot follow those of `summary`: shared rows of
 * a file, conflicting label names, another vertical scale, or differently fitted stages. */
lg_status lg_capture_summary_check_merge(const lg_capture_summary *summary,
                                         const lg_capture_summary *other, lg_error *error);

/* Runs that check, then appends `other`. */
lg_status lg_capture_summary_merge(lg_capture_summary *summary, const lg_capture_summary *other,
                                   lg_error *error);

/* Makes all segments one without an identity, as blocks of a single array are. */
void lg_capture_summary_join_segments(lg_capture_summary *summary);

/* Saves `summary`, or loads into a new one. It holds no key and no text. */
lg_status lg_capture_summary_transfer(lg_capture_summary *summary, lg_archive *archive,
                                      lg_error *error);

enum { LG_MAX_LISTED_MISMATCHES = 8 };

typedef struct {
    uint64_t trace_count; /* 0: nothing was checked */
    uint64_t duplicate_count;
    bool follows_recording_order; /* the group changes much less often than in a random order */
    bool alternates;              /* it changes much more often */
    bool groups_follow_segments;  /* the file determines the group, or nearly */
    double segment_offset;        /* between the mean levels of two files; 0 unless significant */
    uint64_t encrypted_count, mismatch_count;
    uint64_t mismatched_rows[LG_MAX_LISTED_MISMATCHES];
    lg_warning_list warnings; /* release with lg_warnings_clear */
} lg_integrity_report;

lg_status lg_capture_summary_compute_report(lg_capture_summary *summary,
                                            lg_integrity_report *report, lg_error *error);
