/* Helpers for the figure builders. */
#include <math.h>

#include "report/figures.h"
#include "util/parse.h"

/* A result that lists no spacing of its own has that of --window and --average. */
lg_spacing lg_get_sample_spacing(const lg_view *view) {
    const json_t *settings = lg_result_get_member(view->result, "run.settings");
    lg_spacing spacing = {lg_json_get_number(view->json, "first_sample"),
                          lg_json_get_number(view->json, "sample_step")};
    if (isnan(spacing.first))
        spacing = (lg_spacing){lg_parse_double(lg_json_get_text(settings, "window"), NULL),
                               lg_parse_double(lg_json_get_text(settings, "average"), NULL)};
    spacing.step = fmax(1, spacing.step);
    return spacing;
}

const json_t *lg_find_common_unit(const lg_views *views, const char *axis) {
    const json_t *unit =
        json_object_get(lg_result_get_member(views->at[0].result, "capture.units"), axis);
    for (size_t i = 1; i < views->count; i++)
        if (!json_equal(
                unit,
                json_object_get(lg_result_get_member(views->at[i].result, "capture.units"), axis)))
            return NULL;
    return *lg_json_get_text(unit, "unit") && fabs(lg_json_get_number(unit, "scale")) > 0 ? unit
                                                                                          : NULL;
}

lg_spacing lg_get_unit_spacing(const json_t *unit) {
    return (lg_spacing){json_number_value(lg_json_get_member(unit, "offset")),
                        lg_json_get_number(unit, "scale")};
}

lg_chart *lg_time_chart_add(lg_charts *charts, const lg_views *views, lg_chart settings) {
    const json_t *unit = lg_find_common_unit(views, "x");
    settings.x = (lg_axis){"sample", .is_integer = true};
    settings.time = lg_get_unit_spacing(unit);
    settings.time_unit = lg_json_get_text(unit, "unit");
    return lg_chart_add(charts, settings);
}

double lg_apply_identity(double value) {
    return value;
}

lg_grid lg_compute_column_maxima(lg_charts *charts, lg_grid grid, double (*measure)(double)) {
    double *maxima = lg_charts_alloc(charts, grid.columns, sizeof *maxima);
    if (!maxima || !grid.rows)
        return (lg_grid){0};
    for (size_t row = 0; row < grid.rows; row++)
        for (size_t i = 0; i < grid.columns; i++) {
            double value = measure(grid.values[row * grid.columns + i]);
            maxima[i] = row == 0 || value > maxima[i] || isnan(maxima[i]) ? value : maxima[i];
        }
    return (lg_grid){maxima, 1, grid.columns};
}

const char *lg_get_row_name(const lg_view *view, size_t row) {
    return lg_json_get_text(json_array_get(lg_json_get_member(view->json, "rows"), row), "");
}

lg_series lg_plot_history(lg_chart *chart, lg_style style, const lg_view *view, lg_grid row) {
    const json_t *traces = lg_json_get_member(view->json, "history_traces");
    lg_series series = lg_plot_grid(chart, style, row, (lg_spacing){0, 1});
    for (size_t i = 0; i < series.count; i++)
        series.points[i].x =
            lg_json_get_number(json_array_get(traces, (size_t)series.points[i].x), "");
    return series;
}

static void plot_peaks(lg_chart *chart, const lg_view *view, lg_style style, lg_span rows) {
    lg_grid history = lg_view_get_grid(view, "history"); /* steps x rows */
    double *peaks = lg_charts_alloc(chart->owner, history.rows, sizeof *peaks);
    for (size_t step = 0; peaks && step < history.rows; step++) {
        peaks[step] = NAN;
        for (size_t row = rows.first; row < rows.first + rows.count; row++)
            peaks[step] = fmax(peaks[step], history.values[step * history.columns + row]);
    }
    lg_plot_history(chart, style, view, (lg_grid){peaks, 1, peaks ? history.rows : 0});
}

void lg_add_history_figure(lg_charts *charts, const lg_views *views, const char *statistic) {
    lg_chart *chart = lg_chart_add(
        charts, (lg_chart){"history",
                           "Statistic against traces",
                           "The largest value over all samples, as traces are added. Only the last "
                           "point carries the stated false-alarm rate.",
                           {"traces", .is_integer = true},
                           {lg_charts_format_text(charts, "largest %s", statistic),
                            .includes_zero = true}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        size_t rows = lg_view_get_grid(view, "history").columns;
        if (rows == 0)
            continue;
        bool has_separate_rows = !view->label && rows <= LG_MAX_VIEWS;
        for (size_t row = 0; has_separate_rows && row < rows; row++)
            plot_peaks(chart, view, (lg_style){LG_LINE, row, lg_get_row_name(view, row), row},
                       (lg_span){row, 1});
        if (!has_separate_rows)
            plot_peaks(chart, view, lg_get_view_style(view, LG_LINE, "all tests"),
                       (lg_span){0, rows});
        double threshold = lg_json_get_number(view->json, "threshold");
        lg_plot_point(chart, (lg_style){LG_LEVEL, LG_BLACK, "threshold", LG_DASHED},
                      (lg_point){0, threshold, threshold});
    }
}
