/* Key rank and guessing entropy. */
#include <math.h>

#include "report/figures.h"

enum { MAX_MARKED_POINTS = 30 };

static void plot_curve(lg_chart *chart, lg_style style, const json_t *points, const char *key) {
    lg_plot_list(chart, style, points, "traces", key, key);
    if (json_array_size(points) <= MAX_MARKED_POINTS &&
        (style.dash == LG_SOLID || json_array_size(points) == 1))
        lg_plot_list(chart, (lg_style){LG_DOTS, style.color}, points, "traces", key, key);
}

static bool has_numbers(const json_t *points, const char *key) {
    for (size_t i = 0; i < json_array_size(points); i++)
        if (!isnan(lg_json_get_number(json_array_get(points, i), key)))
            return true;
    return false;
}

static lg_axis create_trace_axis(const lg_views *views, const char *list) {
    double min_traces = NAN, max_traces = NAN;
    for (size_t view = 0; view < views->count; view++) {
        const json_t *curve = lg_json_get_member(views->at[view].json, list);
        for (size_t i = 0; i < json_array_size(curve); i++) {
            double traces = lg_json_get_number(json_array_get(curve, i), "traces");
            min_traces = fmin(min_traces, traces), max_traces = fmax(max_traces, traces);
        }
    }
    return (lg_axis){"traces that the attacker has",
                     min_traces > 0 && max_traces >= 50 * min_traces, true};
}

void lg_add_key_rank_figure(lg_charts *charts, const lg_views *views) {
    lg_chart *chart = lg_chart_add(
        charts, (lg_chart){"rank",
                           "Key rank against traces",
                           "The keys that this one attack would try before the true key.",
                           create_trace_axis(views, "history"),
                           {"log₂ rank of the key", .high = 1}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        const json_t *history = lg_json_get_member(view->json, "history");
        if (!has_numbers(history, "log2_rank"))
            continue;
        plot_curve(chart, lg_get_view_style(view, LG_LINE, "rank"), history, "log2_rank");
        lg_plot_list(chart, (lg_style){LG_BAND, view->index, "bounds"}, history, "traces",
                     "log2_rank_low", "log2_rank_high");
    }
}

void lg_add_rank_figures(lg_charts *charts, const lg_views *views) {
    lg_chart *chart =
        lg_chart_add(charts, (lg_chart){"subkey-ranks",
                                        "Rank of each subkey",
                                        "At 0, the true candidate comes first.",
                                        {"subkey, in the order of the table", .is_integer = true},
                                        {"log₂ rank", .high = 1}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        lg_grid ranks =
            lg_compute_column_maxima(charts, lg_view_get_grid(view, "subkey_ranks"), log2);
        lg_plot_grid(chart, lg_get_view_style(view, view->index % 2 ? LG_RINGS : LG_DOTS, NULL),
                     ranks, (lg_spacing){0, 1});
        chart->x.low = -0.5;
        chart->x.high = fmax(chart->x.high, (double)ranks.columns - 0.5);
    }
}

/* From the last point that the data support. In a comparison, rings say whose points they are. */
static void mark_unsupported(lg_chart *chart, const lg_view *view, const char *key) {
    const json_t *curve = lg_json_get_member(view->json, "curve");
    json_auto_t *unsupported_points = json_array();
    lg_point range = {0, 0, INFINITY};
    for (size_t i = 0; i < json_array_size(curve); i++) {
        json_t *point = json_array_get(curve, i);
        if (json_is_false(lg_json_get_member(point, "supported")))
            json_array_append(unsupported_points, point);
        else if (json_array_size(unsupported_points) == 0)
            range.low = lg_json_get_number(point, "traces");
    }
    const char *label = "beyond what the data support";
    if (view->label)
        lg_plot_list(chart, (lg_style){LG_RINGS, LG_GREY, label}, unsupported_points, "traces", key,
                     key);
    else if (json_array_size(unsupported_points))
        lg_plot_point(chart, (lg_style){LG_STRIPES, LG_GREY, label}, range);
}

void lg_add_entropy_figures(lg_charts *charts, const lg_views *views) {
    lg_chart *entropy =
        lg_chart_add(charts, (lg_chart){"guessing-entropy",
                                        "Work left for an attacker",
                                        "Guessing entropy is the mean number of keys to try; half "
                                        "of all attacks need no more than the median rank.",
                                        create_trace_axis(views, "curve"),
                                        {"log₂ of the keys to try", .high = 1}});
    lg_chart *success = lg_chart_add(
        charts, (lg_chart){"success-rate",
                           "Success rate",
                           "The share of resampled attacks that succeed. Unless the legend says "
                           "otherwise, success is the true key coming first.",
                           create_trace_axis(views, "curve"),
                           {"success rate", .high = 1}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        const json_t *curve = lg_json_get_member(view->json, "curve");
        if (has_numbers(curve, "log2_ge"))
            plot_curve(entropy, lg_get_view_style(view, LG_LINE, "guessing entropy"), curve,
                       "log2_ge");
        if (has_numbers(curve, "log2_ge_low"))
            lg_plot_list(entropy, (lg_style){LG_BAND, view->index, "95% interval"}, curve, "traces",
                         "log2_ge_low", "log2_ge_high");
        if (has_numbers(curve, "log2_median_rank") && !view->label)
            plot_curve(entropy, (lg_style){LG_LINE, LG_ORANGE, "median rank", LG_DASHED}, curve,
                       "log2_median_rank");
        mark_unsupported(entropy, view, "log2_ge");
        if (!has_numbers(curve, "success_rate"))
            continue;
        plot_curve(success, lg_get_view_style(view, LG_LINE, "the key comes first"), curve,
                   "success_rate");
        if (has_numbers(curve, "budget_success_rate") && !view->label)
            plot_curve(success,
                       (lg_style){LG_LINE, LG_ORANGE, "it is within the search budget", LG_DASHED},
                       curve, "budget_success_rate");
        mark_unsupported(success, view, "success_rate");
    }
}
