/* Figures as data: what to draw, already reduced to what a page can show. */
#pragma once

#include "report/view.h"

enum { LG_MAX_CHARTS = 24, LG_MAX_PANELS = 32, LG_MAX_SERIES = 6 * LG_MAX_VIEWS };

/* In the order of painting. */
typedef enum {
    LG_STRIPES, /* each point shades the x range from low to high */
    LG_BAND,
    LG_LINE,  /* as thick as from low to high */
    LG_LEVEL, /* each point is a horizontal line */
    LG_DOTS,
    LG_RINGS,
    LG_MARK_COUNT
} lg_mark;

/* The first LG_MAX_VIEWS tell compared results apart. */
typedef enum {
    LG_BLUE,
    LG_ORANGE,
    LG_GREEN,
    LG_BLACK = LG_MAX_VIEWS,
    LG_GREY,
    LG_SILVER,
    LG_AMBER
} lg_color;
typedef enum { LG_SOLID, LG_DASHED, LG_DOTTED, LG_DASH_COUNT = LG_MAX_VIEWS } lg_dash;

typedef struct {
    lg_mark mark;
    lg_color color;
    const char *label; /* for the legend; may be NULL */
    lg_dash dash;
} lg_style;

/* NaN leaves a gap, and an infinity is marked at the edge. */
typedef struct {
    double x, low, high;
} lg_point;

typedef struct {
    lg_style style;
    lg_point *points;
    size_t count;
} lg_series;

typedef struct {
    const char *title; /* may be NULL */
    lg_series series[LG_MAX_SERIES];
    size_t count;
} lg_panel;

typedef struct {
    const char *label;
    bool logarithmic;
    bool is_integer;  /* ticks at whole numbers only */
    double low, high; /* always in view, unless they are equal */
    bool includes_zero;
} lg_axis;

/* Where the columns of an array lie on the x axis. */
typedef struct {
    double first, step;
} lg_spacing;

typedef struct lg_charts lg_charts;

typedef struct {
    const char *name; /* of its files */
    const char *title, *caption;
    lg_axis x, y;
    lg_spacing time; /* of sample 0, and per sample: a second x axis, if the step is positive */
    const char *time_unit;
    size_t columns; /* of panels */
    bool shares_y;
    lg_grid map; /* a square of shades behind the only panel, from x.low to x.high both ways */
    lg_axis color_axis;
    double color_threshold;
    lg_panel *panels;
    size_t count;
    lg_charts *owner;
} lg_chart;

/* Owns all memory of its charts. Building never fails midway: it sets `out_of_memory`, and what
 * does not fit is dropped. */
struct lg_charts {
    lg_chart at[LG_MAX_CHARTS];
    size_t count;
    bool out_of_memory;
    struct lg_chart_block *blocks;
    lg_chart overflow_chart;
    lg_panel overflow_panel;
};

/* Every figure of these results, the main one first. */
lg_status lg_charts_create(const lg_views *views, lg_charts **charts, lg_error *error);
void lg_charts_destroy(lg_charts *charts);
LG_DEFINE_SCOPED(lg_charts)

/* Creates `*charts` and selects one. With `name` NULL it is the main one, or NULL without any. */
lg_status lg_result_find_chart(const lg_result *result, const char *name, lg_charts **charts,
                               const lg_chart **chart, lg_error *error);

/* Zeroed memory, or NULL; and text, or "". Both last as long as the charts. */
void *lg_charts_alloc(lg_charts *charts, size_t count, size_t size);
LG_PRINTF(2) const char *lg_charts_format_text(lg_charts *charts, const char *format, ...);

lg_chart *lg_chart_add(lg_charts *charts, lg_chart settings);
lg_panel *lg_panel_add(lg_chart *chart, const char *title);

/* The plotting calls add to the chart's last panel. */
lg_series lg_plot_points(lg_chart *chart, lg_style style, size_t count);
void lg_plot_point(lg_chart *chart, lg_style style, lg_point point);

/* The least and greatest of `grid`, over its rows and over the columns that share a pixel. */
lg_series lg_plot_grid(lg_chart *chart, lg_style style, lg_grid grid, lg_spacing spacing);

/* Members of each object in a list, as x, low and high. */
lg_series lg_plot_list(lg_chart *chart, lg_style style, const json_t *list, const char *x,
                       const char *low, const char *high);

/* A line that the view's label names in a comparison, and `default_label` otherwise. */
lg_style lg_get_view_style(const lg_view *view, lg_mark mark, const char *default_label);
