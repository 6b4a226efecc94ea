/* What was read, selected and preprocessed. */
#pragma once

#include "capture/capture.h"
#include "capture/checksums.h"
#include "io/label_names.h"

typedef enum {
    LG_EXCLUDED_BY_FIRST,
    LG_EXCLUDED_BY_ROWS,
    LG_EXCLUDED_AS_SAVED, /* the resumed state holds them */
    LG_EXCLUDED_BY_WHERE,
    LG_EXCLUDED_AS_ZERO,
    LG_EXCLUDED_AS_INVALID,
    LG_EXCLUDED_AS_OUTLIER,
    LG_EXCLUSION_REASON_COUNT,
} lg_exclusion_reason;

enum { LG_MAX_LISTED_ROWS = 1000 };

typedef struct {
    size_t count;
    lg_index_list rows; /* the first LG_MAX_LISTED_ROWS; only for zero, invalid and outlier rows */
} lg_exclusion;

typedef struct {
    char name[600];
    const char *role; /* NULL for an array of the traces' file that is not used */
    const char *type_name;
    size_t rows, columns;
} lg_array_description;

/* It borrows from the capture, so clear it before that is destroyed. */
typedef struct {
    lg_source_shape shape; /* after selection and preprocessing */
    size_t stored_trace_count, stored_sample_count, segment_count;
    lg_type stored_type;
    const char *format;
    lg_axis_scale axes[2]; /* x and y */
    bool has_window;
    size_t used_sample_count; /* of the stored samples */
    lg_exclusion exclusions[LG_EXCLUSION_REASON_COUNT];
    lg_warning_list steps; /* one phrase for each preprocessing step */
    char *preprocess;      /* the --preprocess value that repeats its stages; NULL if it is unset */
    bool has_automatic_stages;
    const lg_label_names *label_names;
    lg_array_description *arrays;
    size_t array_count;
    lg_file_list files;
    lg_integrity_report integrity; /* its warnings include those of reading and selection */
} lg_capture_description;

/* Call after the passes. `description` starts zeroed, and is to be cleared after a failure too. */
lg_status lg_capture_compute_description(lg_capture *capture, lg_capture_description *description,
                                         lg_error *error);
void lg_capture_description_clear(lg_capture_description *description);

/* A few traces before and after the `preprocess` stages; nothing if there are no stages. `before`
 * ends with a rejected trace if there is one. */
lg_status lg_capture_read_examples(lg_capture *capture, lg_array *before, lg_array *after,
                                   lg_error *error);
