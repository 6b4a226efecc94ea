/* A capture: traces and their metadata from any number of files or arrays, selected and
 * preprocessed. See docs/captures.md. */
#ifndef LEAKGAUGE_CAPTURE_H
#define LEAKGAUGE_CAPTURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "context.h"
#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_capture lg_capture;
typedef struct lg_batch_source lg_batch_source;

enum { LG_MAX_WINDOW_GAPS = 7 };

/* The samples of `range`, except those of `gaps`, which ascend and end at a count of 0. */
typedef struct {
    lg_span range;
    lg_span gaps[LG_MAX_WINDOW_GAPS];
} lg_sample_window;

typedef enum { LG_DECIMAL_AUTO, LG_DECIMAL_POINT, LG_DECIMAL_COMMA } lg_decimal_mark;
typedef enum { LG_HEADER_AUTO, LG_HEADER_YES, LG_HEADER_NO } lg_header_mode;

/* Each member has the meaning of the option of its name; zero or NULL means that it is not set. */
typedef struct {
    size_t struct_size;
    lg_sources traces, labels, plaintext, ciphertext, key;
    const char *raw;                     /* "int16:5000" */
    const char *clock, *trigger, *scope; /* signals and a module in a VCD file */
    lg_decimal_mark decimal;
    lg_header_mode header;
    const char *channel; /* a name, a number or "all" */
    bool transpose, file_per_group;
    bool splits_text_pairs; /* a plaintext of two blocks is a plaintext and its ciphertext */
    uint64_t first;
    lg_span rows;
    const char *where; /* "label=fixed" */
    lg_sample_window window;
    lg_span align;
    uint64_t max_shift, average;
    bool centre;
    const char *preprocess; /* "none", "auto" or "STAGE[:ARGS],..." */
    size_t block_size;      /* in bytes, of the texts in an unnamed TRS data field; 0 is 16 */
    bool reads_masks;       /* the labels are the masks beside the traces, if there are any */
    bool computes_checksums;
    bool allows_centring_groups; /* for a caller that compares no groups */
    bool caches_traces;          /* decodes compressed traces once, which suits many passes */
    bool defers_value_scan;      /* for the library's own use; leave it false */
} lg_capture_params;

/* A position p on the axis is scale * p + offset `unit`s. */
typedef struct {
    bool is_set;
    char unit[64];
    double scale, offset;
} lg_axis_scale;

typedef struct {
    size_t trace_count, sample_count; /* after selection and preprocessing */
    lg_type type;
    size_t first_sample,
        sample_step; /* sample i is at first_sample + i * sample_step in the file */
    size_t label_width, plaintext_width, ciphertext_width, key_width; /* 0 if absent */
} lg_capture_dimensions;

LG_API void lg_capture_params_init(lg_capture_params *params);

/* Finds the metadata, selects the traces and fits the preprocessing stages. Copies `params`, and
 * borrows `context` and what `params` points to. Metadata alone give a capture of 0 samples. */
LG_API lg_status lg_capture_open(lg_context *context, const lg_capture_params *params,
                                 lg_capture **capture, lg_error *error);
LG_API void lg_capture_destroy(lg_capture *capture);

/* The input of the typed analysis calls. It belongs to `capture`. */
LG_API lg_batch_source *lg_capture_get_source(lg_capture *capture);

/* A pipe of unknown length is spooled to count its traces. */
LG_API lg_status lg_capture_get_dimensions(lg_capture *capture, lg_capture_dimensions *dimensions,
                                           lg_error *error);

/* Reads `rows`, clamped to the trace count, into packed matrices that last until the next call. */
LG_API lg_status lg_capture_read_batch(lg_capture *capture, lg_span rows, lg_batch *batch,
                                       lg_error *error);

/* Copies the traces of `rows`, which must exist, to `out`: packed, in the capture's type. */
LG_API lg_status lg_capture_copy_traces(lg_capture *capture, lg_span rows, void *out,
                                        lg_error *error);

/* lg_capture_read_batch without the traces. */
LG_API lg_status lg_capture_read_metadata(lg_capture *capture, lg_span rows, lg_batch *batch,
                                          lg_error *error);

/* The --preprocess value that repeats the stages of `preprocess`, with the choices of "auto". */
LG_API const char *lg_capture_get_stages(const lg_capture *capture);

/* The name of what a stage removed from each trace, such as "shift"; NULL past the last. */
LG_API const char *lg_capture_get_feature_name(const lg_capture *capture, size_t index);

/* After lg_capture_get_dimensions, both write one value for each trace: a feature, and its row
 * among the stored ones. */
LG_API void lg_capture_copy_feature(const lg_capture *capture, size_t index, float *values);
LG_API void lg_capture_list_rows(const lg_capture *capture, size_t *rows);

#ifdef __cplusplus
}
#endif
#endif
