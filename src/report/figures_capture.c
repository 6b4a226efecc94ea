/* The mean trace of a capture, and its standard deviation. */
#include <math.h>

#include "report/figures.h"

static void convert_units(lg_series series, lg_spacing y_unit) {
    for (size_t i = 0; i < series.count; i++) {
        lg_point *at = &series.points[i];
        double one = y_unit.first + y_unit.step * at->low,
               other = y_unit.first + y_unit.step * at->high;
        *at = (lg_point){at->x, fmin(one, other), fmax(one, other)};
    }
}

static void plot_mean(lg_chart *chart, const lg_view *view, lg_spacing y_unit) {
    lg_grid mean = lg_grid_get_row(lg_view_get_grid(view, "mean"), 0);
    lg_grid deviation = lg_view_get_grid(view, "deviation");
    size_t count = deviation.columns == mean.columns ? mean.columns : 0;
    double *edges = lg_charts_alloc(chart->owner, 2 * count, sizeof *edges);
    if (!edges || count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        edges[i] = mean.values[i] - deviation.values[i];
        edges[count + i] = mean.values[i] + deviation.values[i];
    }
    if (lg_json_has_text(view->result->json, "run.settings.centre", "true"))
        y_unit.first = 0;
    lg_spacing spacing = lg_get_sample_spacing(view);
    lg_style deviation_style = {LG_BAND, view->index, "± one standard deviation"};
    convert_units(lg_plot_grid(chart, lg_get_view_style(view, LG_LINE, NULL), mean, spacing),
                  y_unit);
    convert_units(lg_plot_grid(chart, deviation_style, (lg_grid){edges, 2, count}, spacing),
                  y_unit);
}

/* The deviation gets a panel too: beside a large swing of the mean, its band is too thin to see. */
void lg_add_mean_figure(lg_charts *charts, const lg_views *views) {
    const json_t *unit = lg_find_common_unit(views, "y");
    lg_spacing y_unit = unit ? lg_get_unit_spacing(unit) : (lg_spacing){0, 1};
    const char *label = lg_charts_format_text(charts, "amplitude (%s)",
                                              unit ? lg_json_get_text(unit, "unit") : "as stored");
    lg_chart *chart = lg_time_chart_add(
        charts, views,
        (lg_chart){"mean", "Mean trace", "The mean of the traces, and their spread about it.",
                   .y = {label}});
    lg_panel_add(chart, "mean");
    for (size_t i = 0; i < views->count; i++)
        plot_mean(chart, &views->at[i], y_unit);
    lg_panel_add(chart, "standard deviation");
    for (const lg_view *view = views->at; view < views->at + views->count; view++)
        convert_units(lg_plot_grid(chart, lg_get_view_style(view, LG_LINE, NULL),
                                   lg_view_get_grid(view, "deviation"),
                                   lg_get_sample_spacing(view)),
                      (lg_spacing){0, fabs(y_unit.step)});
}

static void plot_examples(lg_chart *chart, const lg_view *view, const char *stage,
                          size_t kept_count) {
    lg_grid traces =
        lg_view_get_grid(view, lg_charts_format_text(chart->owner, "traces_%s", stage));
    const json_t *positions = lg_json_get_member(lg_json_get_member(view->json, "examples"), stage);
    lg_spacing spacing = {json_number_value(json_array_get(positions, 0)),
                          fmax(1, json_number_value(json_array_get(positions, 1)))};
    lg_panel_add(chart, stage);
    for (size_t row = 0; row < lg_min(lg_min(traces.rows, kept_count), LG_MAX_VIEWS); row++)
        lg_plot_grid(chart, (lg_style){LG_LINE, (lg_color)row}, lg_grid_get_row(traces, row),
                     spacing);
    if (traces.rows <= kept_count)
        return;
    lg_panel_add(chart, "an excluded trace");
    lg_plot_grid(chart, (lg_style){LG_LINE, LG_GREY}, lg_grid_get_row(traces, kept_count), spacing);
}

void lg_add_preprocessing_figure(lg_charts *charts, const lg_views *views) {
    size_t kept_count = lg_view_get_grid(views->at, "traces_after").rows;
    if (!kept_count || views->count > 1)
        return;
    lg_chart *chart = lg_chart_add(
        charts, (lg_chart){"preprocessing", "Preprocessing",
                           "The same traces before and after the preprocessing stages.",
                           .x = {"sample", .is_integer = true}, .y = {"amplitude (as stored)"}});
    plot_examples(chart, views->at, "before", kept_count);
    plot_examples(chart, views->at, "after", kept_count);
}
