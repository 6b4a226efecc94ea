#include "io/reader_context.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "io/file.h"
#include "util/warnings.h"

enum { MAX_WARNINGS = 20 }; /* a directory may raise one for each file */

lg_status lg_reader_context_create(lg_context *context, const lg_capture_params *params,
                                   lg_reader_context **reader_context, lg_error *error) {
    LG_TRY(LG_NEW(*reader_context, 1, error));
    (*reader_context)->context = context;
    (*reader_context)->params = params ? *params : (lg_capture_params){0};
    (*reader_context)->caller = pthread_self();
    return LG_OK;
}

static void keep_tree_item(void *file) {
    (void)file;
}

void lg_reader_context_destroy(lg_reader_context *reader_context) {
    if (!reader_context)
        return;
    while (reader_context->byte_sources)
        reader_context->byte_sources = lg_byte_source_destroy(reader_context->byte_sources);
    for (size_t i = 0; i < reader_context->file_count; i++)
        lg_file_destroy(reader_context->files[i]);
    lg_release(reader_context->files);
    lg_warnings_clear(&reader_context->warnings);
    lg_label_names_clear(&reader_context->label_names);
    tdestroy(reader_context->file_tree, keep_tree_item);
    lg_release(reader_context);
}

lg_status lg_reader_report_progress(lg_reader_context *reader_context, uint64_t done,
                                    uint64_t total, lg_error *error) {
    if (reader_context->stop)
        return lg_fail(error, LG_INTERRUPTED, "interrupted");
    if (!reader_context->context || !pthread_equal(pthread_self(), reader_context->caller))
        return LG_OK;
    return lg_context_report_progress(reader_context->context, "reading", "bytes", (double)done,
                                      total == LG_UNKNOWN ? 0 : (double)total, error);
}

void lg_reader_add_warning(lg_reader_context *reader_context, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (reader_context->warnings.count < MAX_WARNINGS)
        lg_warnings_add(&reader_context->warnings, "%s", text);
}
