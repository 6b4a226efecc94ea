/* A result's figures. See docs/reports.md for their names. */
#ifndef LEAKGAUGE_FIGURE_H
#define LEAKGAUGE_FIGURE_H

#include "result.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Draws the figure called `name` as SVG text; release it with lg_release. With `name` NULL it is
 * the main figure, and `*svg` is NULL if the result has none. */
LG_API lg_status lg_result_figure(const lg_result *result, const char *name, char **svg,
                                  lg_error *error);

/* The same figure as JSON: title, axes, and the series of each panel as [x, low, high] points. */
LG_API lg_status lg_result_get_figure_data(const lg_result *result, const char *name, char **json,
                                           lg_error *error);

#ifdef __cplusplus
}
#endif
#endif
