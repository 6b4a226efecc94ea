/* A figure's data as JSON, for front ends that draw it with another library. */
#include <stdlib.h>

#include "leakgauge/figure.h"
#include "report/chart.h"

static const char *const MARK_NAMES[LG_MARK_COUNT] = {"stripes", "band", "line",
                                                      "level",   "dots", "rings"};

static json_t *encode_series(const lg_series *series) {
    json_t *points = json_array();
    for (const lg_point *point = series->points; point < series->points + series->count; point++)
        json_array_append_new(points, json_pack("[ooo]", lg_encode_json_number(point->x),
                                                lg_encode_json_number(point->low),
                                                lg_encode_json_number(point->high)));
    return json_pack("{s:s, s:s?, s:i, s:b, s:o}", "mark", MARK_NAMES[series->style.mark], "label",
                     series->style.label, "color", series->style.color, "is_dashed",
                     series->style.dash != LG_SOLID, "points", points);
}

static json_t *encode_map(const lg_chart *chart) {
    json_t *values = json_array();
    for (size_t i = 0; i < chart->map.rows * chart->map.columns; i++)
        json_array_append_new(values, lg_encode_json_number(chart->map.values[i]));
    return json_pack("{s:I, s:s?, s:[oo], s:o}", "rows", (json_int_t)chart->map.rows, "label",
                     chart->color_axis.label, "range", lg_encode_json_number(chart->x.low),
                     lg_encode_json_number(chart->x.high), "values", values);
}

static json_t *encode_chart(const lg_chart *chart) {
    json_t *panels = json_array();
    for (const lg_panel *panel = chart->panels; panel < chart->panels + chart->count; panel++) {
        json_t *series = json_array();
        for (size_t i = 0; i < panel->count; i++)
            json_array_append_new(series, encode_series(&panel->series[i]));
        json_array_append_new(panels,
                              json_pack("{s:s?, s:o}", "title", panel->title, "series", series));
    }
    return json_pack("{s:s, s:s?, s:s?, s:{s:s?, s:b}, s:{s:s?, s:b}, s:o, s:o?}", "name",
                     chart->name, "title", chart->title, "caption", chart->caption, "x", "label",
                     chart->x.label, "is_logarithmic", chart->x.logarithmic, "y", "label",
                     chart->y.label, "is_logarithmic", chart->y.logarithmic, "panels", panels,
                     "map", chart->map.values ? encode_map(chart) : NULL);
}

lg_status lg_result_get_figure_data(const lg_result *result, const char *name, char **json,
                                    lg_error *error) {
    LG_SCOPED(lg_charts) charts = NULL;
    const lg_chart *chart = NULL;
    *json = NULL;
    LG_TRY(lg_result_find_chart(result, name, &charts, &chart, error));
    if (!chart)
        return LG_OK;
    json_auto_t *document = encode_chart(chart);
    *json = document ? lg_result_json(&(lg_result){document}) : NULL;
    return *json ? LG_OK : lg_fail(error, LG_NO_MEMORY, "out of memory");
}
