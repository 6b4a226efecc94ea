/* The bivariate t-test: a map of all pairs of samples, or the pairs that were named. */
#include <math.h>

#include "report/figures.h"

enum { MAX_CELLS = 300, RING_CELLS = 24 };

/* Each cell keeps the largest |t| of the pairs that fall in it. */
static lg_grid downsample_grid(lg_chart *chart, lg_grid grid, size_t bin_size) {
    size_t cells = lg_ceil_div(grid.columns, bin_size);
    double *map = lg_charts_alloc(chart->owner, cells * cells, sizeof *map);
    for (size_t i = 0; map && i < cells * cells; i++)
        map[i] = NAN;
    for (size_t row = 0; map && row < grid.rows; row++)
        for (size_t column = 0; column < grid.columns; column++) {
            double t = fabs(grid.values[row * grid.columns + column]);
            double *cell = &map[row / bin_size * cells + column / bin_size];
            *cell = t > *cell || isnan(*cell) ? t : *cell;
            chart->color_axis.high =
                t < 1e100 && t > chart->color_axis.high ? t : chart->color_axis.high;
        }
    return (lg_grid){map, cells, cells};
}

/* One ring per cell, so that rings never hide the map. */
static void mark_leaking_pairs(lg_chart *chart, const json_t *pairs) {
    bool is_marked[RING_CELLS][RING_CELLS] = {0};
    lg_point rings[RING_CELLS * RING_CELLS];
    size_t count = 0;
    double cell = (chart->x.high - chart->x.low) / RING_CELLS;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        double x = lg_json_get_number(pair, "0"), y = lg_json_get_number(pair, "1");
        double column = (x - chart->x.low) / cell, row = (y - chart->x.low) / cell;
        if (!(column >= 0 && column < RING_CELLS && row >= 0 && row < RING_CELLS) ||
            is_marked[(int)row][(int)column])
            continue;
        is_marked[(int)row][(int)column] = true;
        rings[count++] = (lg_point){x, y, y};
    }
    lg_series series =
        lg_plot_points(chart, (lg_style){LG_RINGS, LG_ORANGE, "leaking pairs"}, count);
    for (size_t i = 0; i < series.count; i++)
        series.points[i] = rings[i];
}

static void add_map(lg_chart *chart, const lg_view *view, lg_grid grid, lg_spacing spacing,
                    double threshold) {
    size_t bin_size = lg_ceil_div(grid.columns, MAX_CELLS);
    chart->caption = "Each point is the test of one pair of samples; the map is symmetric. The "
                     "line on the colour bar is the threshold.";
    chart->color_axis =
        (lg_axis){"|t|", .high = threshold > 0 && threshold < 1e100 ? 1.1 * threshold : 1};
    chart->color_threshold = threshold;
    chart->map = downsample_grid(chart, grid, bin_size);
    double low = spacing.first - spacing.step / 2;
    chart->x = (lg_axis){"first sample", false, true, low,
                         low + spacing.step * (double)(bin_size * chart->map.rows)};
    chart->y.label = "second sample";
    mark_leaking_pairs(chart, lg_json_get_member(view->json, "leaking_pairs"));
}

static void add_search_map(lg_chart *chart, const lg_view *view, lg_grid grid) {
    const json_t *starts = lg_json_get_member(view->json, "pair_search.map_samples");
    double first = json_number_value(json_array_get(starts, 0));
    double last = json_number_value(json_array_get(starts, grid.rows - 1));
    double step = fmax(1, (last - first) / (double)(grid.rows - 1));
    add_map(chart, view, grid, (lg_spacing){first + (step - 1) / 2, step},
            lg_json_get_number(view->json, "pair_search.threshold"));
    chart->color_axis.label = "|z|";
    chart->caption = "Each point is the strongest test of the pairs of samples in it; the map is "
                     "symmetric. The line on the colour bar is the lowest threshold.";
}

static void add_named_pairs(lg_chart *chart, lg_grid grid, double threshold) {
    chart->caption = "A pair leaks where its statistic crosses the threshold.";
    chart->x = (lg_axis){"pair or tuple, in the order given", false, true, 0.5,
                         (double)grid.columns + 0.5};
    chart->y.label = "t statistic";
    lg_plot_grid(chart, (lg_style){grid.columns > MAX_CELLS ? LG_LINE : LG_DOTS}, grid,
                 (lg_spacing){1, 1});
    for (int side = -1; side <= 1; side += 2)
        lg_plot_point(chart, (lg_style){LG_LEVEL, LG_BLACK, "threshold", LG_DASHED},
                      (lg_point){0, side * threshold, side * threshold});
}

void lg_add_map_figures(lg_charts *charts, const lg_views *views) {
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        lg_grid grid = lg_view_get_grid(view, "statistic");
        lg_grid search_map = lg_view_get_grid(view, "pair_map");
        bool lists_tuples =
            lg_json_get_member(view->json, "tuples") || lg_json_get_member(view->json, "pairs");
        bool has_search_map = search_map.values && search_map.rows == search_map.columns;
        if (!has_search_map &&
            (!(lists_tuples || lg_json_has_text(view->json, "test", "t2d")) || !grid.values))
            continue;
        const char *name =
            view->label ? lg_charts_format_text(charts, "pairs-%zu", view->index + 1) : "pairs";
        lg_chart *chart = lg_chart_add(charts, (lg_chart){name, "Leakage of pairs of samples"});
        lg_panel_add(chart, view->label);
        double threshold = lg_json_get_number(view->json, "threshold");
        if (has_search_map)
            add_search_map(chart, view, search_map);
        else if (grid.rows == grid.columns && !lists_tuples)
            add_map(chart, view, grid, lg_get_sample_spacing(view), threshold);
        else
            add_named_pairs(chart, grid, threshold);
    }
}
