/* Putting text, series and maps on a cairo surface. Lengths are in points. */
#pragma once

#include <cairo.h>

#include "report/scale.h"

void lg_drawing_init(cairo_t *cairo);
void lg_drawing_set_color(cairo_t *cairo, lg_color color, double opacity);
void lg_draw_line(cairo_t *cairo, double x0, double y0, double x1, double y1);

/* On the baseline `y`, with `anchor` of its width (0 to 1) left of `x`. Text wider than `max_width`
 * is elided in the middle. */
void lg_draw_text(cairo_t *cairo, const char *text, double x, double y, double anchor,
                  double max_width);
double lg_measure_text_width(cairo_t *cairo, const char *text);

void lg_draw_series(cairo_t *cairo, const lg_series *series, const lg_scale *x, const lg_scale *y);

/* Fills the area of `x` and `y` with shades from 0 to `darkest`; row 0 is at the bottom. */
void lg_draw_heatmap(cairo_t *cairo, lg_grid map, double max_value, const lg_scale *x,
                     const lg_scale *y);
