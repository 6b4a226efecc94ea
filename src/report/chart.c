#include "report/chart.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { PLOT_WIDTH_PIXELS = 1280, PANEL_ROW_WIDTH_PIXELS = 800 };

struct lg_chart_block {
    struct lg_chart_block *next;
    void *memory;
};

void lg_charts_destroy(lg_charts *charts) {
    while (charts && charts->blocks) {
        struct lg_chart_block *block = charts->blocks;
        charts->blocks = block->next;
        lg_release(block->memory);
        lg_release(block);
    }
    lg_release(charts);
}

void *lg_charts_alloc(lg_charts *charts, size_t count, size_t size) {
    struct lg_chart_block *block = lg_alloc(1, sizeof *block, NULL);
    if (block) {
        *block = (struct lg_chart_block){charts->blocks, lg_alloc(count, size, NULL)};
        charts->blocks = block;
    }
    charts->out_of_memory |= !block || !block->memory;
    return block ? block->memory : NULL;
}

const char *lg_charts_format_text(lg_charts *charts, const char *format, ...) {
    va_list arguments, second_arguments;
    va_start(arguments, format);
    va_copy(second_arguments, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = lg_charts_alloc(charts, size, 1);
    if (text)
        vsnprintf(text, size, format, second_arguments);
    va_end(second_arguments);
    va_end(arguments);
    return text ? text : "";
}

lg_chart *lg_chart_add(lg_charts *charts, lg_chart settings) {
    settings.owner = charts;
    settings.columns = lg_max(1, settings.columns);
    settings.panels = lg_charts_alloc(charts, LG_MAX_PANELS, sizeof(lg_panel));
    bool fits = settings.panels && charts->count < LG_MAX_CHARTS;
    lg_chart *chart = fits ? &charts->at[charts->count++] : &charts->overflow_chart;
    *chart = settings;
    return chart;
}

lg_panel *lg_panel_add(lg_chart *chart, const char *title) {
    if (!chart->panels || chart->count == LG_MAX_PANELS)
        return &chart->owner->overflow_panel;
    chart->panels[chart->count].title = title;
    return &chart->panels[chart->count++];
}

lg_series lg_plot_points(lg_chart *chart, lg_style style, size_t count) {
    lg_panel *panel = chart->count ? &chart->panels[chart->count - 1] : lg_panel_add(chart, NULL);
    lg_series series = {style, lg_charts_alloc(chart->owner, count, sizeof(lg_point))};
    series.count = series.points ? count : 0;
    if (series.count && panel->count < LG_MAX_SERIES)
        panel->series[panel->count++] = series;
    return series;
}

void lg_plot_point(lg_chart *chart, lg_style style, lg_point point) {
    lg_series series = lg_plot_points(chart, style, isnan(point.high) ? 0 : 1);
    if (series.count)
        series.points[0] = point;
}

/* NaN loses every comparison, so samples that were not tested drop out. */
static void extend_range(lg_point *point, const double *values, size_t count) {
    double low = point->low, high = point->high;
    for (size_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    point->low = low, point->high = high;
}

lg_series lg_plot_grid(lg_chart *chart, lg_style style, lg_grid grid, lg_spacing spacing) {
    size_t pixels =
        chart->columns > 1 ? PANEL_ROW_WIDTH_PIXELS / chart->columns : PLOT_WIDTH_PIXELS;
    size_t bin_size = lg_max(1, lg_ceil_div(grid.columns, pixels));
    lg_series series = lg_plot_points(chart, style, lg_ceil_div(grid.columns, bin_size));
    for (size_t i = 0; i < series.count; i++) {
        lg_span span = lg_get_chunk_span(grid.columns, bin_size, i);
        /* Within the span, and on the very first and last columns at the two ends. */
        double column =
            (double)i * (double)(grid.columns - 1) / (double)lg_max(1, series.count - 1);
        lg_point point = {spacing.first + spacing.step * column, INFINITY, -INFINITY};
        for (size_t row = 0; row < grid.rows; row++)
            extend_range(&point, grid.values + row * grid.columns + span.first, span.count);
        series.points[i] = point.low <= point.high ? point : (lg_point){point.x, NAN, NAN};
    }
    return series;
}

lg_series lg_plot_list(lg_chart *chart, lg_style style, const json_t *list, const char *x,
                       const char *low, const char *high) {
    size_t count = json_array_size(list),
           bin_size = lg_max(1, lg_ceil_div(count, PLOT_WIDTH_PIXELS));
    lg_series series = lg_plot_points(chart, style, lg_ceil_div(count, bin_size));
    for (size_t i = 0; i < count && series.count; i++) {
        const json_t *item = json_array_get(list, i);
        lg_point *point = &series.points[i / bin_size];
        point->x = lg_json_get_number(item, x);
        point->low = fmin(i % bin_size ? point->low : NAN, lg_json_get_number(item, low));
        point->high = fmax(i % bin_size ? point->high : NAN, lg_json_get_number(item, high));
    }
    return series;
}

lg_style lg_get_view_style(const lg_view *view, lg_mark mark, const char *default_label) {
    return (lg_style){mark, (lg_color)view->index, view->label ? view->label : default_label,
                      (lg_dash)view->index};
}
