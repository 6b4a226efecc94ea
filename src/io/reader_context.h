/* What all the files of one capture or table share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "batch/source.h"
#include "io/label_names.h"
#include "leakgauge/capture.h"

typedef struct lg_file lg_file;
typedef struct lg_byte_source lg_byte_source;

typedef struct lg_reader_context {
    lg_context *context; /* may be NULL */
    lg_capture_params params;
    pthread_t caller;
    atomic_bool stop; /* asks the thread that reads ahead to give up */

    lg_warning_list warnings;
    lg_label_names label_names;
    void *file_tree; /* `files` by path, for tsearch */
    lg_file **files;
    size_t file_count;
    lg_byte_source *byte_sources; /* a linked list */
    lg_byte_source *decoded;      /* numbers decoded from text and MAT files */
} lg_reader_context;

lg_status lg_reader_context_create(lg_context *context, const lg_capture_params *params,
                                   lg_reader_context **reader_context, lg_error *error);
void lg_reader_context_destroy(lg_reader_context *reader_context);

/* Reports bytes read, and returns LG_INTERRUPTED when reading should end. For either thread. */
lg_status lg_reader_report_progress(lg_reader_context *reader_context, uint64_t done,
                                    uint64_t total, lg_error *error);

LG_PRINTF(2) void lg_reader_add_warning(lg_reader_context *reader_context, const char *format, ...);

/* lg_format_string that reports failure: LG_TRY(LG_PRINT(name, error, "%s", text)); */
#define LG_PRINT(text, error, ...)                                                                 \
    (((text) = lg_format_string(__VA_ARGS__)) ? LG_OK                                              \
                                              : lg_fail(error, LG_NO_MEMORY, "out of memory"))
