/* An analyzer is a partition, some accumulators and a method that reads them. Batches, passes,
 * checkpoints and merging are handled here for every method. */
#pragma once

#include <math.h>

#include "analysis/partition.h"
#include "analysis/sums_cache.h"
#include "batch/scheduler.h"
#include "leakgauge/summary.h"

enum { LG_MAX_ACCUMULATORS = 12 };

typedef struct lg_analyzer lg_analyzer;

/* A method keeps its parameters and its unfinished result in `method_state`, and exports a typed
 * function that calls lg_analyzer_complete_measurement and returns that result. */
typedef struct {
    /* Checks and copies `params`. Sets `partition`, and the fields from `method_state` on. */
    lg_status (*create_state)(lg_analyzer *analyzer, const void *params, lg_error *error);
    /* The memory for each column of a block. If this is NULL or returns 0, all columns come at
     * once, and `create_state` checks the memory limit. */
    size_t (*get_column_bytes)(const lg_analyzer *analyzer, size_t class_count);
    /* Creates the accumulators for `columns`. */
    lg_status (*start_block)(lg_analyzer *analyzer, lg_error *error);
    /* The batch has only `columns` and at most 2^20 rows; its texts and keys are packed bytes.
     * `trace_count` does not include it yet. */
    lg_status (*add_batch)(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                           lg_labels labels, lg_error *error);
    /* Computes the statistics of `columns`. Called for each block in ascending order. */
    lg_status (*measure_block)(lg_analyzer *analyzer, lg_context *context, lg_error *error);
    /* Optional. Records step `index` of `checkpoints`, for every block. The last step is at the
     * last trace. */
    lg_status (*record_checkpoint)(lg_analyzer *analyzer, lg_context *context, size_t index,
                                   lg_error *error);
    /* Optional. Checks and merges what `method_state` holds, before the accumulators merge. */
    lg_status (*merge_state)(lg_analyzer *analyzer, const lg_analyzer *other, lg_error *error);
    /* Optional. Releases what `method_state` points to, but not `method_state` itself. */
    void (*clear_state)(void *method_state);
    /* Optional. The unfinished result's history number `index`, with a row for each checkpoint;
     * NULL past the last. With it, a saved state keeps the history. */
    lg_array *(*get_history)(lg_analyzer *analyzer, size_t index);
} lg_method;

enum { LG_MAX_HISTORIES = 4 };

/* The steps that earlier runs recorded. */
typedef struct {
    lg_index_list checkpoints;
    double *values[LG_MAX_HISTORIES];
    uint64_t value_counts[LG_MAX_HISTORIES];
} lg_saved_history;

typedef enum { LG_USABLE, LG_CONSTANT, LG_NOT_FINITE } lg_column_state;

struct lg_analyzer {
    /* Set by the caller of lg_analyzer_create. */
    const lg_method *method;
    lg_source_shape shape;
    size_t memory_limit;
    /* All traces are in one source, which can be read again. Otherwise the accumulators cover all
     * columns and persist, so that more traces can follow. */
    bool is_rewindable;
    uint64_t history_step; /* traces between checkpoints; 0 for the method's default */
    lg_sums_cache *cache;  /* optional, borrowed */

    lg_span rows;              /* that passes cover: all, unless set after lg_analyzer_create */
    lg_span requested_columns; /* that passes cover: all, unless the method narrows them */
    lg_span columns;           /* that the accumulators cover now */
    uint64_t trace_count;
    lg_partition partition;
    lg_accumulator *accumulators[LG_MAX_ACCUMULATORS];
    uint8_t *column_states; /* an lg_column_state for each sample, set by `measure_block` */
    lg_index_list checkpoints;
    lg_saved_history saved_history;
    lg_lazy_matrix *lazy_matrix;
    lg_buffer labels, packed_fields[LG_FIELD_COUNT];

    void *method_state;
    unsigned extra_field_mask; /* metadata that the method reads beside the partition's */
    size_t cost_per_row;       /* in additions, if that is far above columns x variables */
    bool needs_second_pass;    /* computing the result may read the source */
    bool reads_lazily;         /* `add_batch` takes the samples from `lazy_matrix` if that is set */
    size_t default_checkpoint_count; /* spaced geometrically */
    lg_buffer derived_labels;
    /* Set for floating-point traces that were not scanned for invalid values. A pass then fails
     * with LG_BAD_INPUT unless the accumulators show that there were none. */
    bool verifies_values;
};

/* `settings` has the fields up to `cache`; `params` goes to the method's `create_state`. */
lg_status lg_analyzer_create(const lg_analyzer *settings, const void *params,
                             lg_analyzer **analyzer, lg_error *error);
void lg_analyzer_destroy(lg_analyzer *analyzer);
LG_DEFINE_SCOPED(lg_analyzer)

/* The settings for one run over all of `source`. */
static inline lg_analyzer lg_get_single_run_settings(const lg_context *context,
                                                     const lg_batch_source *source) {
    return (lg_analyzer){NULL, source->shape, lg_context_get_memory_limit(context), true};
}

/* Replaces the accumulators with empty ones for `columns`. */
lg_status lg_analyzer_start_block(lg_analyzer *analyzer, lg_span columns, lg_error *error);

/* With `is_atomic`, invalid metadata anywhere in the batch leave the analyzer unchanged. */
lg_status lg_analyzer_add_batch(lg_analyzer *analyzer, lg_context *context, const lg_batch *batch,
                                size_t first_row, bool is_atomic, lg_error *error);

/* Adds all of `source` to each analyzer, in shared passes; a rewindable analyzer measures each
 * block. With `is_last`, a pipe is spooled only for a method that needs a second pass. */
lg_status lg_run_analyzers(lg_analyzer *const *analyzers, size_t count, lg_context *context,
                           lg_batch_source *source, bool is_last, lg_error *error);

/* Refuses a state that does not fit the memory limit; lg_run_analyzers does so too. */
lg_status lg_analyzer_check_memory(lg_analyzer *analyzer, lg_context *context,
                                   lg_batch_source *source, lg_error *error);

/* Refuses traces with other samples or metadata widths than the analyzer's. */
lg_status lg_analyzer_check_shape(const lg_analyzer *analyzer, const lg_source_shape *shape,
                                  lg_error *error);

/* The caller has checked that both have the same method and parameters. */
lg_status lg_analyzer_merge(lg_analyzer *analyzer, lg_context *context, lg_analyzer *other,
                            lg_error *error);

/* Refuses an analyzer without traces, measures one that is not rewindable, and fills `summary`. */
lg_status lg_analyzer_complete_measurement(lg_analyzer *analyzer, lg_context *context,
                                           lg_trace_summary *summary, lg_error *error);
/* In history.c. The first sets `checkpoints` to those of `saved_history`; the second updates
 * `saved_history` after a pass; the third gives the result the saved steps and the current one. */
lg_status lg_analyzer_reset_checkpoints(lg_analyzer *analyzer, lg_error *error);
lg_status lg_analyzer_retain_history(lg_analyzer *analyzer, lg_error *error);
lg_status lg_analyzer_restore_history(lg_analyzer *analyzer, lg_context *context, lg_error *error);
lg_status lg_saved_history_transfer(lg_saved_history *history, lg_archive *archive,
                                    lg_error *error);
void lg_saved_history_clear(lg_saved_history *history);

void lg_trace_summary_clear(lg_trace_summary *summary);

static inline lg_column_state lg_classify_column(const lg_moments *total, size_t lane) {
    double squares = total->sums[2][lane];
    return !isfinite(squares) ? LG_NOT_FINITE : squares > 0 ? LG_USABLE : LG_CONSTANT;
}

static inline bool lg_analyzer_can_verify_values(const lg_analyzer *analyzer) {
    return analyzer->accumulators[0] && analyzer->accumulators[0]->kind->has_only_valid_values;
}

static inline bool lg_analyzer_has_only_valid_values(const lg_analyzer *analyzer,
                                                     const lg_context *context) {
    return lg_analyzer_can_verify_values(analyzer) &&
           analyzer->accumulators[0]->kind->has_only_valid_values(analyzer->accumulators[0],
                                                                  context);
}

static inline lg_sums *lg_analyzer_get_sums(const lg_analyzer *analyzer, size_t slot) {
    return (lg_sums *)analyzer->accumulators[slot];
}

/* Creates the sums of `slot`, or takes them from the cache. With a `key` of NULL they are not
 * shared. Add to them with lg_analyzer_update_sums, which skips traces that they already hold. */
lg_status lg_analyzer_create_sums(lg_analyzer *analyzer, size_t slot, lg_sums_layout layout,
                                  const lg_sums_key *key, lg_error *error);
lg_status lg_analyzer_update_sums(lg_analyzer *analyzer, size_t slot, lg_context *context,
                                  lg_matrix traces, lg_labels labels, lg_error *error);
