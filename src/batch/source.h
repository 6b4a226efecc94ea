/* A batch source: traces and their metadata, read in passes. Statistics see no more of a capture.
 */
#pragma once

#include "batch/lazy_matrix.h"
#include "leakgauge/capture.h"

#define LG_UNKNOWN SIZE_MAX

typedef struct {
    size_t traces; /* LG_UNKNOWN for a pipe that has not been read to its end */
    size_t samples;
    lg_type type;
    size_t width[LG_FIELD_COUNT]; /* columns of each field of a batch; 0 if it is absent */
    size_t first_sample;          /* sample i is at first_sample + i * sample_step in the file */
    size_t sample_step;
    bool is_piped;     /* a second pass needs the traces spooled */
    bool is_in_memory; /* one array of the caller, so a pass has no cost of its own */
    lg_span gaps[LG_MAX_WINDOW_GAPS]; /* positions that --window leaves out; they read as zero */
} lg_source_shape;

/* The position in the file of a preprocessed sample. */
static inline size_t lg_get_sample_position(const lg_source_shape *shape, size_t sample) {
    return shape->first_sample + sample * shape->sample_step;
}

static inline bool lg_is_sample_in_gap(const lg_source_shape *shape, size_t sample) {
    for (const lg_span *gap = shape->gaps; gap < shape->gaps + LG_MAX_WINDOW_GAPS && gap->count;
         gap++)
        if (lg_get_sample_position(shape, sample) - gap->first < gap->count)
            return true;
    return false;
}

typedef struct {
    const char *stage; /* for the progress callback */
    lg_span rows;      /* clamped to the trace count; {0, LG_UNKNOWN} is all */
    lg_span columns;   /* of the preprocessed samples; a count of 0 reads only the metadata */
    unsigned fields;   /* requested metadata, as bits 1 << field; absent fields have no data */
    bool last;         /* no pass follows, so a pipe need not be spooled */
    /* For a callback that can fetch the samples itself. If a batch's traces have no data, this is
     * set to the lazy matrix that holds them; otherwise to NULL. */
    lg_lazy_matrix **lazy_matrix;
} lg_pass_request;

/* Batches arrive in order, with boundaries that do not depend on the thread count. Plaintexts,
 * ciphertexts and keys are packed uint8; a fixed key has one row. */
typedef lg_status (*lg_batch_callback)(void *user, const lg_batch *batch, size_t first_row,
                                       lg_error *error);

/* The first member of each implementation. */
typedef struct lg_batch_source lg_batch_source;
struct lg_batch_source {
    lg_source_shape shape;
    lg_status (*count_traces)(lg_batch_source *source, lg_error *error);
    lg_status (*run_pass)(lg_batch_source *source, lg_pass_request request,
                          lg_batch_callback callback, void *user, lg_error *error);
};

/* Sets `shape.traces`, for which a pipe of unknown length is spooled. */
static inline lg_status lg_source_count_traces(lg_batch_source *source, lg_error *error) {
    return source->count_traces(source, error);
}

static inline lg_status lg_source_run_pass(lg_batch_source *source, lg_pass_request request,
                                           lg_batch_callback callback, void *user,
                                           lg_error *error) {
    return source->run_pass(source, request, callback, user, error);
}
