/* The power curve of a plan. */
#include "report/figures.h"

void lg_add_power_figures(lg_charts *charts, const lg_views *views) {
    static const struct {
        const char *name, *array, *result_key, *label;
    } KINDS[] = {
        {"power", "curve_traces", "traces", "traces in all"},
        {"power-by-effect", "curve_effect", "effect", "difference of means (sigma)"},
        {"power-by-snr", "curve_snr", "snr", "SNR"},
    };
    for (size_t kind = 0; kind < LG_COUNT(KINDS); kind++) {
        lg_chart *chart = lg_chart_add(
            charts, (lg_chart){KINDS[kind].name,
                               "Power of the test",
                               "The chance that the test finds the leak, if it is there.",
                               {KINDS[kind].label, true},
                               {"power", .high = 1}});
        for (const lg_view *view = views->at; view < views->at + views->count; view++) {
            lg_grid x_values = lg_view_get_grid(view, KINDS[kind].array),
                    curve = lg_view_get_grid(view, "curve_power");
            if (x_values.columns == 0 || x_values.columns != curve.columns)
                continue;
            lg_series line = lg_plot_grid(chart, lg_get_view_style(view, LG_LINE, "power"), curve,
                                          (lg_spacing){0, 1});
            for (size_t i = 0; i < line.count; i++)
                line.points[i].x = x_values.values[(size_t)line.points[i].x];
            double power = lg_json_get_number(view->json, "power");
            lg_plot_point(
                chart, (lg_style){LG_RINGS, LG_BLACK, "as planned"},
                (lg_point){lg_json_get_number(view->json, KINDS[kind].result_key), power, power});
        }
    }
}
