#include "report/layout.h"

#include <math.h>
#include <string.h>

enum {
    MARGIN = 6,       /* on all sides */
    LINE_HEIGHT = 17, /* line spacing */
    HALF_TEXT = 4,    /* from the middle of a digit down to its baseline */
    TICK = 4,
    KEY_WIDTH = 26,       /* the sample of a series in the legend */
    GUTTER = 14,          /* right of a panel */
    COLOR_BAR_WIDTH = 76, /* with its ticks and label */
    NARROW_WIDTH = 480,
    COLOR_STEPS = 100,
};

typedef struct {
    cairo_t *cairo;
    const lg_chart *chart;
    double width, height;
    size_t columns;
    double left, top;               /* of the first cell */
    double cell_width, cell_height; /* a panel with its ticks and title */
    double tick_width, title_height;
    double plot_width, plot_height;
} layout;

static bool has_time_axis(const lg_chart *chart) {
    return chart->time.step > 1e-30 && chart->time.step < 1e30 && chart->columns == 1 &&
           !chart->map.values;
}

static void draw_legend_key(cairo_t *cairo, lg_style style, double x, double y) {
    lg_scale across = {0, 1, .from = x, .to = x + KEY_WIDTH - 5};
    lg_scale up = {0, 1, .from = y + 1, .to = y - 9};
    bool is_area = style.mark == LG_BAND || style.mark == LG_STRIPES;
    bool is_point = style.mark == LG_DOTS || style.mark == LG_RINGS;
    double low = is_area ? 0 : 0.5, high = is_area ? 1 : 0.5;
    lg_point points[] = {{is_point ? 0.5 : 0, low, high}, {1, low, high}};
    lg_draw_series(
        cairo, &(lg_series){style, points, style.mark == LG_BAND || style.mark == LG_LINE ? 2 : 1},
        &across, &up);
}

typedef struct {
    lg_style entries[LG_MAX_SERIES];
    size_t count;
} legend;

static void add_unique_entry(legend *list, lg_style style) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->entries[i].label, style.label) == 0)
            return;
    if (list->count < LG_COUNT(list->entries))
        list->entries[list->count++] = style;
}

static legend build_legend(const lg_chart *chart) {
    static const lg_mark ORDER[LG_MARK_COUNT] = {LG_LINE,  LG_DOTS,  LG_BAND,
                                                 LG_RINGS, LG_LEVEL, LG_STRIPES};
    legend list = {0};
    for (size_t i = 0; i < LG_MARK_COUNT; i++)
        for (const lg_panel *panel = chart->panels; panel < chart->panels + chart->count; panel++)
            for (const lg_series *at = panel->series; at < panel->series + panel->count; at++)
                if (at->style.label && at->style.mark == ORDER[i])
                    add_unique_entry(&list, at->style);
    return list;
}

/* Wraps the legend entries into lines, and returns their total height. */
static double lay_out_legend(const layout *page, bool should_draw) {
    legend list = build_legend(page->chart);
    double start = page->width < NARROW_WIDTH ? MARGIN : page->left + page->tick_width;
    double end = page->width - MARGIN, x = end, y = 0;
    for (const lg_style *entry = list.entries; entry < list.entries + list.count; entry++) {
        double text =
            fmin(lg_measure_text_width(page->cairo, entry->label), end - start - KEY_WIDTH);
        if (x + KEY_WIDTH + text > end)
            x = start, y += LINE_HEIGHT;
        if (should_draw) {
            draw_legend_key(page->cairo, *entry, x, y);
            lg_draw_text(page->cairo, entry->label, x + KEY_WIDTH, y, 0, text);
        }
        x += KEY_WIDTH + text + GUTTER;
    }
    return y ? y + HALF_TEXT : 0;
}

static lg_ticks compute_y_ticks(const layout *page, const lg_scale *scale) {
    lg_ticks ticks = lg_scale_compute_ticks(scale, page->plot_height / 30);
    return ticks.count >= 3 ? ticks : lg_scale_compute_ticks(scale, page->plot_height / 14);
}

static double measure_tick_width(cairo_t *cairo, const lg_ticks *ticks) {
    double width = 0;
    for (size_t i = 0; i < ticks->count; i++)
        width = fmax(width, lg_measure_text_width(cairo, ticks->labels[i]));
    return width;
}

static layout compute_layout(cairo_t *cairo, const lg_chart *chart, double width) {
    layout page = {cairo, chart, width, .left = MARGIN + LINE_HEIGHT};
    page.columns = lg_max(1, lg_min(chart->count, chart->columns / (width < NARROW_WIDTH ? 2 : 1)));
    size_t rows = lg_ceil_div(chart->count, page.columns);
    page.plot_height = rows > 3                                   ? 84
                       : rows > 1                                 ? 116
                       : page.columns > 1 || width < NARROW_WIDTH ? 180
                                                                  : 220;
    for (const lg_panel *panel = chart->panels; panel < chart->panels + chart->count; panel++) {
        lg_scale y = lg_compute_y_scale(chart, panel);
        lg_ticks ticks = compute_y_ticks(&page, &y);
        page.tick_width = fmax(page.tick_width, measure_tick_width(cairo, &ticks) + TICK + 3);
        page.title_height = panel->title ? LINE_HEIGHT : page.title_height;
    }
    page.cell_width = (width - page.left) / (double)page.columns;
    page.plot_width = page.cell_width - page.tick_width - GUTTER;
    if (chart->map.values) {
        page.tick_width += LINE_HEIGHT / 2.0; /* a taller axis may have longer labels */
        page.plot_width = page.plot_height = fmin(360, page.plot_width - COLOR_BAR_WIDTH);
        page.left += (page.cell_width - page.tick_width - page.plot_width - COLOR_BAR_WIDTH -
                      LINE_HEIGHT / 2.0) /
                     2;
    }
    page.cell_height = page.title_height + page.plot_height + LINE_HEIGHT + MARGIN;
    page.top = MARGIN + HALF_TEXT + lay_out_legend(&page, false) +
               (has_time_axis(chart) ? 2 * LINE_HEIGHT : 0);
    page.height = page.top + (double)rows * page.cell_height + LINE_HEIGHT;
    return page;
}

/* `side` is 1 below the line at `y`, and -1 above. Labels that would collide are left out. */
static void draw_x_ticks(const layout *page, const lg_scale *x, double y, double side) {
    double length = x->to - x->from, occupied_end = x->from - page->tick_width;
    lg_ticks ticks = lg_scale_compute_ticks(x, length / 40);
    ticks =
        lg_scale_compute_ticks(x, length / fmax(36, measure_tick_width(page->cairo, &ticks) + 14));
    for (size_t i = 0; i < ticks.count; i++) {
        double at = lg_scale_map_value(x, ticks.values[i]);
        double half = lg_measure_text_width(page->cairo, ticks.labels[i]) / 2;
        double middle = fmin(at, x->to + GUTTER - 2 - half);
        lg_drawing_set_color(page->cairo, LG_BLACK, 1);
        lg_draw_line(page->cairo, at, y, at, y + side * TICK);
        if (middle - half < occupied_end)
            continue;
        lg_draw_text(page->cairo, ticks.labels[i], middle, y + HALF_TEXT + side * 12, 0.5,
                     INFINITY);
        occupied_end = middle + half + 5;
    }
}

/* `side` is -1 left of the line at `x`, and 1 right of it. Grid lines reach to `across`. */
static void draw_y_ticks(const layout *page, const lg_scale *y, double x, double side,
                         double across) {
    lg_ticks ticks = compute_y_ticks(page, y);
    for (size_t i = 0; i < ticks.count; i++) {
        double at = lg_scale_map_value(y, ticks.values[i]);
        lg_drawing_set_color(page->cairo, LG_GREY, 0.22);
        lg_draw_line(page->cairo, x, at, across, at);
        lg_draw_text(page->cairo, ticks.labels[i], x + side * (TICK + 2), at + HALF_TEXT, side < 0,
                     INFINITY);
        lg_draw_line(page->cairo, x, at, x + side * TICK, at);
    }
}

static void draw_rotated_text(const layout *page, const char *text, double x) {
    double top = page->top + page->title_height, bottom = page->height - 2 * LINE_HEIGHT - MARGIN;
    cairo_save(page->cairo);
    cairo_translate(page->cairo, x, (top + bottom) / 2);
    cairo_rotate(page->cairo, -M_PI / 2);
    lg_draw_text(page->cairo, text, 0, 0, 0.5, bottom - top + 2 * MARGIN);
    cairo_restore(page->cairo);
}

static void draw_frame(cairo_t *cairo, const lg_scale *x, const lg_scale *y) {
    lg_drawing_set_color(cairo, LG_BLACK, 1);
    cairo_rectangle(cairo, x->from, y->to, x->to - x->from, y->from - y->to);
    cairo_stroke(cairo);
}

/* Seconds get an SI prefix; any other unit is shown as the file names it. */
static void draw_time_axis(const layout *page, lg_scale x, double y) {
    static const char *const SECONDS[] = {"time (s)", "time (ms)", "time (µs)", "time (ns)",
                                          "time (ps)"};
    const char *label = page->chart->time_unit;
    bool is_seconds = strcmp(label, "s") == 0 || strncasecmp(label, "sec", 3) == 0;
    lg_spacing time = page->chart->time;
    x = (lg_scale){time.first + time.step * x.low, time.first + time.step * x.high, .from = x.from,
                   .to = x.to};
    size_t prefix = 0;
    for (; is_seconds && prefix + 1 < LG_COUNT(SECONDS) && fmax(-x.low, x.high) < 2; prefix++)
        x.low *= 1000, x.high *= 1000;
    if (!(x.high > x.low) || !isfinite(x.high - x.low))
        return;
    draw_x_ticks(page, &x, y, -1);
    lg_draw_line(page->cairo, x.from, y, x.to, y);
    lg_draw_text(page->cairo, is_seconds ? SECONDS[prefix] : label, (x.from + x.to) / 2,
                 y - LINE_HEIGHT - 7, 0.5, page->plot_width);
}

static void draw_map(const layout *page, const lg_scale *x, const lg_scale *y) {
    const lg_chart *chart = page->chart;
    lg_scale bar = {.from = x->to + 10, .to = x->to + 22};
    lg_scale color_axis = {0, chart->color_axis.high, .from = y->from, .to = y->to};
    double shades[COLOR_STEPS];
    for (size_t i = 0; i < COLOR_STEPS; i++)
        shades[i] = ((double)i + 0.5) / COLOR_STEPS;
    lg_draw_heatmap(page->cairo, chart->map, color_axis.high, x, y);
    lg_draw_heatmap(page->cairo, (lg_grid){shades, COLOR_STEPS, 1}, 1, &bar, &color_axis);
    draw_frame(page->cairo, &bar, &color_axis);
    draw_y_ticks(page, &color_axis, bar.to, 1, bar.to);
    draw_rotated_text(page, chart->color_axis.label, x->to + COLOR_BAR_WIDTH);
    lg_point level = {0, chart->color_threshold, chart->color_threshold};
    lg_draw_series(page->cairo, &(lg_series){{LG_LEVEL, LG_ORANGE}, &level, 1}, &bar, &color_axis);
}

static void draw_panel(const layout *page, size_t index) {
    const lg_panel *panel = &page->chart->panels[index];
    size_t row = index / page->columns, column = index % page->columns;
    lg_scale x = lg_compute_x_scale(page->chart, panel), y = lg_compute_y_scale(page->chart, panel);
    x.from = page->left + (double)column * page->cell_width + page->tick_width;
    x.to = x.from + page->plot_width;
    y.to = page->top + (double)row * page->cell_height + page->title_height;
    y.from = y.to + page->plot_height;
    if (panel->title)
        lg_draw_text(page->cairo, panel->title, x.from, y.to - 5, 0, page->plot_width + MARGIN);
    if (index == 0 && has_time_axis(page->chart))
        draw_time_axis(page, x, page->top);
    if (page->chart->map.values)
        draw_map(page, &x, &y);
    draw_y_ticks(page, &y, x.from, -1, page->chart->map.values ? x.from : x.to);
    draw_x_ticks(page, &x, y.from, 1);
    for (lg_mark mark = 0; mark < LG_MARK_COUNT; mark++)
        for (size_t i = 0; i < panel->count; i++)
            if (panel->series[i].style.mark == mark)
                lg_draw_series(page->cairo, &panel->series[i], &x, &y);
    draw_frame(page->cairo, &x, &y);
}

double lg_chart_compute_height(cairo_t *cairo, const lg_chart *chart, double width) {
    return ceil(compute_layout(cairo, chart, width).height);
}

void lg_chart_draw(cairo_t *cairo, const lg_chart *chart, double width) {
    layout page = compute_layout(cairo, chart, width);
    lay_out_legend(&page, true);
    for (size_t i = 0; i < chart->count; i++)
        draw_panel(&page, i);
    double span = (double)(page.columns - 1) * page.cell_width + page.plot_width;
    lg_draw_text(cairo, chart->x.label, page.left + page.tick_width + span / 2,
                 page.height - MARGIN, 0.5, span);
    draw_rotated_text(&page, chart->y.label, page.left - 7);
}
