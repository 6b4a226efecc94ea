/* The directory that -o names. */
#pragma once

#include "report/view.h"
#include "util/write_policy.h"

/* Parses the value of --figures into a mask of 1 << lg_figure_format. */
lg_status lg_parse_figure_formats(const char *list, unsigned *formats, lg_error *error);
const char *lg_get_figure_extension(unsigned format);

/* Declares `path`, and each existing file there that `command` may write. */
lg_status lg_output_directory_declare(lg_write_policy *policy, const char *path,
                                      const char *command, unsigned figure_formats,
                                      lg_error *error);

typedef struct {
    const char *path;
    lg_views views;
    bool saves_result; /* also write result.json and the arrays */
    bool is_private;
    unsigned figure_formats;
} lg_report_contents;

/* Writes the figures and the report of `contents->views`, and lists them in `result`. No file is
 * replaced until all are written. */
lg_status lg_output_directory_write(lg_write_policy *policy, lg_context *context,
                                    const lg_report_contents *contents, lg_result *result,
                                    lg_error *error);
