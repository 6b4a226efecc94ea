/* A job of detect, snr or attack with its analyzer: the public lg_analysis, and a saved state. */
#pragma once

#include "accumulate/invalid_values.h"
#include "analysis/analyzer.h"
#include "capture/summary.h"
#include "command/job.h"
#include "leakgauge/analysis.h"

typedef struct {
    /* Sets the options that depend on the traces, so that a state and a report record them.
     * `source` is NULL if batches are streamed. Not called for a loaded state. */
    lg_status (*resolve_options)(lg_job *job, const lg_source_shape *shape, lg_batch_source *source,
                                 lg_error *error);
    /* Converts the job to typed parameters, and sets `analysis->analyzer`. */
    lg_status (*create_analyzer)(lg_analysis *analysis, lg_analyzer settings, lg_error *error);
    /* Computes the typed result and serializes it. With `may_defer`, the document may be written
     * when it is first read; that includes lg_job_record_run. */
    lg_status (*write_result)(lg_analysis *analysis, lg_context *context, lg_batch_source *source,
                              bool may_defer, lg_result *result, lg_error *error);
    /* Optional. Updates `notes` from the analyzer, before a state is written. */
    void (*export_state)(lg_analysis *analysis);
} lg_analysis_type;

extern const lg_analysis_type lg_detect_analysis, lg_snr_analysis, lg_attack_analysis;

struct lg_analysis {
    lg_job *job;
    const lg_analysis_type *type;
    lg_analyzer *analyzer; /* NULL until the first traces determine the shape */
    json_t *notes;  /* the method's; saved, and in a merge the first to have a member keeps it */
    json_t *shared; /* the same, but members that differ make a merge fail */
    lg_capture_summary *summary;  /* of the captures in a state; NULL without any */
    lg_value_filter value_filter; /* of lg_analysis_update */
    /* The number of distinct trace counts at which a verdict was read, and the last of them. */
    uint64_t look_count, last_look_trace_count;
};

LG_DEFINE_SCOPED(lg_analysis)

static inline uint64_t lg_analysis_count_traces(const lg_analysis *analysis) {
    return analysis->analyzer ? analysis->analyzer->trace_count : 0;
}

/* Makes `look_count` include a verdict on the current traces. */
void lg_analysis_count_look(lg_analysis *analysis);

/* Appends `summary`, which may be NULL, to that of `analysis`. */
lg_status lg_analysis_add_summary(lg_analysis *analysis, const lg_capture_summary *summary,
                                  lg_error *error);

/* Adds "state_inputs" and the integrity checks of `analysis->summary`, if there is one. */
lg_status lg_analysis_describe_state(lg_analysis *analysis, lg_result *result, lg_error *error);

/* Resolves the options and creates the analyzer for `source`. */
lg_status lg_analysis_open_source(lg_analysis *analysis, lg_batch_source *source, lg_error *error);

/* Creates an analyzer with empty accumulators for all columns, from resolved options. */
lg_status lg_analysis_start_stream(lg_analysis *analysis, const lg_source_shape *shape,
                                   lg_error *error);

lg_status lg_analysis_write_result(lg_analysis *analysis, lg_context *context,
                                   lg_batch_source *source, lg_result *result, lg_error *error);

/* The same, but under --save it is no error that there is no result yet, such as with one group. */
lg_status lg_compute_state_result(lg_analysis *analysis, lg_context *context,
                                  lg_batch_source *source, lg_result *result, lg_error *error);

/* The job's detection parameters, without `pairs`. */
lg_detect_params lg_job_get_detect_params(const lg_job *job);
lg_partition_params lg_job_get_partition_params(const lg_job *job);
