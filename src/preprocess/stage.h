/* A preprocessing stage. It receives no metadata, so it is label-blind by type. A new stage is one
 * file with an lg_stage_ops and one row in stage.c. */
#pragma once

#include "batch/source.h"

enum { LG_MAX_STAGE_ARGUMENTS = 4, LG_MAX_STAGE_FEATURES = 2, LG_BLOCK_ROWS = 16 };

typedef struct lg_stage lg_stage;

/* At most LG_BLOCK_ROWS traces, which one worker transforms. */
typedef struct {
    lg_matrix input;
    void *output;             /* packed rows of the stage's output shape */
    const uint32_t *segments; /* the file or segment of each row */
    float *features;          /* [row * feature_stride + feature]: what the stage removes */
    size_t feature_stride;
    bool has_features; /* an earlier pass has computed them */
    void *scratch;     /* the worker's `scratch_bytes` for this stage */
} lg_row_block;

typedef struct {
    const char *name;
    const char *usage; /* the arguments; NULL for a stage that only an option selects */
    size_t min_arguments, max_arguments;
    const char *feature_names[LG_MAX_STAGE_FEATURES];
    bool is_costly; /* its output is cached in memory or in a temporary file */

    /* Optional. For a stage without arguments: sets them from a subset of the input. */
    lg_status (*choose_arguments)(lg_stage *stage, lg_matrix subset, lg_error *error);
    /* Validates the arguments, and sets `output`, `table_bytes` and `scratch_bytes`. */
    lg_status (*configure)(lg_stage *stage, lg_error *error);
    /* Optional. Fills `table` from a subset of the input, whose first row is the first trace. */
    lg_status (*fit_parameters)(lg_stage *stage, lg_matrix subset, lg_error *error);
    /* Optional. Fills `table` from all rows of a capture, and so is repeated for each capture. */
    void (*observe_rows)(lg_stage *stage, lg_matrix rows, size_t segment);
    /* Optional. Prepares a worker's zeroed scratch memory. */
    void (*init_scratch)(const lg_stage *stage, void *scratch);
    void (*transform_rows)(const lg_stage *stage, const lg_row_block *block);
    /* Optional. A stage that has it writes no output, and passes on the rows that it keeps. */
    bool (*is_row_rejected)(const lg_stage *stage, const float *features);
    /* One phrase for the report. */
    void (*describe)(const lg_stage *stage, char *text, size_t capacity);
} lg_stage_ops;

typedef struct {
    const lg_stage_ops *ops;
    double arguments[LG_MAX_STAGE_ARGUMENTS];
    size_t argument_count;
} lg_stage_spec;

struct lg_stage {
    lg_stage_spec spec;
    lg_context *context;
    lg_source_shape input, output; /* only the samples, their type and their positions */
    size_t segment_count;
    bool keeps_doubles; /* a computed output is float64 whatever the input type */
    void *table;        /* the fitted parameters; serialized as bytes */
    size_t table_bytes, scratch_bytes;
    size_t first_feature;
    float feature_ranges[LG_MAX_STAGE_FEATURES][2]; /* minimum and maximum over all traces */
};

extern const lg_stage_ops lg_align_to_first_stage, lg_window_stage, lg_blank_stage,
    lg_average_stage, lg_centre_stage, lg_reject_stage, lg_winsorize_stage, lg_align_stage,
    lg_elastic_stage, lg_normalize_stage, lg_highpass_stage, lg_lowpass_stage, lg_bandpass_stage,
    lg_detrend_stage, lg_components_stage, lg_spectrum_stage, lg_integrate_stage;

/* Iterates over the table; NULL after the last row. */
const lg_stage_ops *lg_get_stage_ops(size_t index);

/* Parses "name:1:2" up to a comma or the end of `*text`, and advances `*text` past it. */
lg_status lg_stage_parse_spec(const char **text, lg_stage_spec *spec, lg_error *error);

typedef struct {
    char text[160];
} lg_stage_text;

lg_stage_text lg_stage_format_spec(const lg_stage_spec *spec);

static inline double lg_stage_get_argument(const lg_stage *stage, size_t index,
                                           double default_value) {
    return index < stage->spec.argument_count ? stage->spec.arguments[index] : default_value;
}

/* Fails unless the argument, if it is set, is within low..high, and whole if `is_integer`. */
lg_status lg_stage_check_argument(const lg_stage *stage, size_t index, double low, double high,
                                  bool is_integer, lg_error *error);

static inline size_t lg_stage_count_features(const lg_stage_ops *ops) {
    return (size_t)(ops->feature_names[0] != NULL) + (ops->feature_names[1] != NULL);
}

/* float32, or float64 where the input has more precision than that. */
static inline lg_type lg_stage_get_computed_type(const lg_stage *stage) {
    lg_type type = stage->input.type;
    return stage->keeps_doubles || (lg_get_type_size(type) > 2 && type != LG_F32) ? LG_F64 : LG_F32;
}

static inline lg_matrix lg_get_row(lg_matrix matrix, size_t row) {
    return lg_matrix_slice_rows(matrix, (lg_span){row, 1});
}

/* Writes `values` as row `row` of the block's float32 or float64 output. */
void lg_stage_store_doubles(const lg_stage *stage, const lg_row_block *block, size_t row,
                            const double *values);
