/* Timings, as a histogram for each class. */
#include "report/figures.h"

void lg_add_histogram_figure(lg_charts *charts, const lg_views *views) {
    lg_chart *chart =
        lg_chart_add(charts, (lg_chart){"histogram",
                                        "Distribution in each class",
                                        "The fraction of each class's traces in each bin. The "
                                        "outermost half percent on either side is left out.",
                                        {"value"},
                                        {"fraction of the class", .includes_zero = true}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        lg_grid fractions = lg_view_get_grid(view, "histogram"),
                edges = lg_view_get_grid(view, "histogram_edges");
        if (edges.columns != fractions.columns + 1)
            continue;
        if (views->count > 1)
            lg_panel_add(chart, view->label);
        for (size_t c = 0; c < lg_min(fractions.rows, LG_MAX_VIEWS); c++) {
            lg_style style = {LG_LINE, (lg_color)c, lg_charts_format_text(charts, "class %zu", c),
                              (lg_dash)c};
            lg_series steps = lg_plot_points(chart, style, 2 * fractions.columns);
            for (size_t i = 0; i < steps.count; i++) {
                double fraction = fractions.values[c * fractions.columns + i / 2];
                steps.points[i] = (lg_point){edges.values[(i + 1) / 2], fraction, fraction};
            }
        }
    }
}
