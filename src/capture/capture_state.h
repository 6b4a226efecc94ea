/* The members of a capture, for the files that open, read and describe it. Traces flow through:
 * stored rows -> selection (`base`) -> `option_stages` -> `named_stages`. */
#pragma once

#include "accumulate/invalid_values.h"
#include "capture/description.h"
#include "capture/summary_state.h"
#include "io/segment_list.h"
#include "preprocess/pipeline.h"

enum { LG_MAX_FIXED_KEY_LENGTH = 256 };

struct lg_capture {
    lg_batch_source base;
    lg_capture_params params;
    lg_context *context;
    lg_reader_context *reader_context;
    lg_segment_list arrays[LG_FIELD_COUNT]; /* without segments where the field is absent */
    size_t first;                           /* where --first or --rows ends, or LG_UNKNOWN */
    size_t stored_row_count;                /* at most `first`; LG_UNKNOWN for an unfinished pipe */
    lg_span window;                         /* in the file */
    uint8_t key[LG_MAX_FIXED_KEY_LENGTH];
    bool key_is_fixed;  /* then `key` holds it, and its array is not read */
    bool keys_compared; /* whether that array has been searched for a second key */
    bool is_pipe_consumed, has_masks, has_channels;
    lg_segment_list **channel_lists; /* the parts of segments that join channels */
    size_t channel_list_count;
    double *input_labels;

    lg_row_mask excluded_rows; /* among the stored rows */
    lg_exclusion exclusions[LG_EXCLUSION_REASON_COUNT];
    size_t *segment_ends; /* among the selected rows */
    size_t first_input_segment_count;
    size_t earlier_trace_count;
    bool has_markers, needs_value_scan, is_scan_deferred;
    lg_value_filter pipe_filter; /* for a pipe that is read once, and so cannot be scanned first */

    lg_pipeline *option_stages; /* --align, --average, --centre */
    lg_pipeline *named_stages;  /* --preprocess */
    char stage_text[LG_MAX_STAGES * sizeof(lg_stage_text)];

    lg_capture_summary *summary;         /* NULL until a pass reads samples from the first row on */
    lg_span checked_columns;             /* in the file */
    lg_fingerprint_set row_fingerprints; /* of all those columns; for a pipe or to confirm */
    bool is_summary_complete;

    lg_batch_copy last_batch; /* of lg_capture_read_batch */
};

/* assemble.c: finds the traces and the metadata, and determines their orientation. */
lg_status lg_capture_assemble(lg_capture *capture, lg_error *error);

/* channels.c: the steps of that for channels, unequal lengths and --file-per-group. `input_ends`
 * has the number of trace segments after each input. */
lg_status lg_capture_arrange_channels(lg_capture *capture, lg_error *error);
lg_status lg_capture_equalize_lengths(lg_capture *capture, lg_error *error);
lg_status lg_capture_label_inputs(lg_capture *capture, const size_t *input_ends, lg_error *error);

/* Rejects counts that differ and files that are truncated, and sets `stored_row_count`. */
lg_status lg_capture_check_counts(lg_capture *capture, lg_error *error);

/* The same after spooling a pipe of unknown length. */
lg_status lg_capture_count_stored_rows(lg_capture *capture, lg_error *error);

/* trace_cache.c: see `caches_traces`. */
lg_status lg_capture_cache_traces(lg_capture *capture, lg_error *error);

/* stored_pass.c: a pass over the stored rows, with `request.columns` counted in the file. */
lg_status lg_capture_read_stored(lg_capture *capture, lg_pass_request request,
                                 lg_batch_callback callback, void *user, lg_error *error);

/* selection.c: applies --rows and --where, and excludes saved and all-zero records. */
lg_status lg_capture_select_rows(lg_capture *capture, const lg_capture_summary *earlier,
                                 lg_error *error);

/* Excludes the rows with invalid values, if `needs_value_scan`. */
lg_status lg_capture_scan_values(lg_capture *capture, lg_error *error);

/* Records the exclusions of `invalid`, whose rows count among the selected ones. */
lg_status lg_capture_exclude_invalid(lg_capture *capture, const lg_invalid_values *invalid,
                                     lg_error *error);

/* Sets `base.shape.traces` and `segment_ends`. */
void lg_capture_update_counts(lg_capture *capture);

/* A pass over the selected rows, with `request.columns` counted in the file. */
lg_status lg_capture_read_selected(lg_capture *capture, lg_pass_request request,
                                   lg_batch_callback callback, void *user, lg_error *error);

/* integrity_pass.c: the `run_pass` of `base`, which also feeds the summary. */
lg_status lg_capture_run_base_pass(lg_batch_source *source, lg_pass_request request,
                                   lg_batch_callback callback, void *user, lg_error *error);

/* Creates a summary with the segments of `capture` and no traces. */
lg_status lg_capture_create_summary(lg_capture *capture, bool has_identities,
                                    lg_capture_summary **summary, lg_error *error);

/* identity.c: sets `segment->identity`, a hash of its first traces that is the same in any format.
 */
lg_status lg_segment_compute_identity(const lg_capture *capture, lg_segment *segment,
                                      lg_error *error);

/* Sets the members of `statistics` that identify the selected rows of `segment`. */
lg_status lg_segment_identify_rows(const lg_capture *capture, lg_segment *segment,
                                   lg_segment_statistics *statistics, lg_error *error);

/* If `segment` has grown from a file of `earlier`, sets `saved_rows` to that file's rows. */
lg_status lg_segment_find_saved_rows(const lg_capture *capture, lg_segment *segment,
                                     const lg_capture_summary *earlier, lg_span *saved_rows,
                                     lg_error *error);

/* preprocessing.c: fits the stages, or loads those of `earlier`. */
lg_status lg_capture_build_pipelines(lg_capture *capture, const lg_capture_summary *earlier,
                                     lg_error *error);
lg_status lg_capture_serialize_stages(lg_capture *capture, lg_buffer *bytes, lg_error *error);

static inline bool lg_segment_is_piped(const lg_segment *segment) {
    return segment->entry.byte_source && segment->entry.byte_source->pipe >= 0;
}
