/* Arranging a chart on the page: legend, panels, axes and labels. */
#pragma once

#include "report/cairo_drawing.h"

double lg_chart_compute_height(cairo_t *cairo, const lg_chart *chart, double width);
void lg_chart_draw(cairo_t *cairo, const lg_chart *chart, double width);
