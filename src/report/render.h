/* A chart as an SVG, PNG or PDF file. */
#pragma once

#include <stdio.h>

#include "report/chart.h"

typedef enum { LG_SVG, LG_PNG, LG_PDF, LG_FIGURE_FORMAT_COUNT } lg_figure_format;

/* In points: a page, and a phone screen. */
enum { LG_WIDE_FIGURE = 720, LG_NARROW_FIGURE = 350 };

/* A failed write is left on `out` for the caller to find. */
lg_status lg_chart_render(const lg_chart *chart, lg_figure_format format, double width, FILE *out,
                          lg_error *error);

/* The same as SVG text. Release it. */
lg_status lg_chart_render_svg(const lg_chart *chart, double width, char **svg, lg_error *error);
