#include "report/scale.h"

#include <math.h>
#include <stdio.h>

static const double MAX_MAGNITUDE = 1e150, MARGIN = 0.06, MARGIN_FOR_INFINITY = 0.3;

static lg_scale create_scale(const lg_axis *axis) {
    bool has_limits = axis->low < axis->high && axis->high - axis->low < MAX_MAGNITUDE;
    return (lg_scale){has_limits ? axis->low : INFINITY, has_limits ? axis->high : -INFINITY,
                      axis->logarithmic, axis->is_integer};
}

static void include_value(lg_scale *scale, double value) {
    if (!(fabs(value) < MAX_MAGNITUDE) || (scale->logarithmic && value < 1 / MAX_MAGNITUDE))
        return;
    scale->low = fmin(scale->low, value);
    scale->high = fmax(scale->high, value);
}

/* Gives an empty range, or that of a single value, some width. */
static lg_scale widen_empty_range(lg_scale scale) {
    if (scale.low > scale.high)
        scale.low = scale.high = 1;
    double size = fmax(fabs(scale.low), fabs(scale.high));
    if (scale.high - scale.low > fmax(1e-12 * size, 1 / MAX_MAGNITUDE))
        return scale;
    double half_width = scale.logarithmic                    ? size / 2
                        : size > 1e-100 && !scale.is_integer ? size / 10
                                                             : 0.9;
    scale.low -= fmax(half_width, 1e-9 * size);
    scale.high += fmax(half_width, 1e-9 * size);
    return scale;
}

lg_scale lg_compute_x_scale(const lg_chart *chart, const lg_panel *panel) {
    lg_scale scale = create_scale(&chart->x);
    for (const lg_series *series = panel->series; series < panel->series + panel->count; series++)
        for (size_t i = 0; i < series->count; i++)
            if (series->style.mark != LG_STRIPES && series->style.mark != LG_LEVEL)
                include_value(&scale, series->points[i].x);
    return widen_empty_range(scale);
}

static void include_heights(lg_scale *scale, const lg_panel *panel) {
    for (const lg_series *series = panel->series; series < panel->series + panel->count; series++)
        for (size_t i = 0; i < series->count && series->style.mark != LG_STRIPES; i++) {
            include_value(scale, series->points[i].low);
            include_value(scale, series->points[i].high);
        }
}

static bool contains_value(const lg_panel *panel, double value) {
    for (const lg_series *series = panel->series; series < panel->series + panel->count; series++)
        for (size_t i = 0; i < series->count && series->style.mark != LG_STRIPES; i++)
            if (series->points[i].low == value || series->points[i].high == value)
                return true;
    return false;
}

lg_scale lg_compute_y_scale(const lg_chart *chart, const lg_panel *panel) {
    if (chart->map.values)
        return lg_compute_x_scale(chart, panel);
    lg_scale scale = create_scale(&chart->y);
    if (chart->y.includes_zero)
        include_value(&scale, 0);
    for (size_t i = 0; i < chart->count; i++)
        if (chart->shares_y || &chart->panels[i] == panel)
            include_heights(&scale, &chart->panels[i]);
    scale = widen_empty_range(scale);
    double range = scale.high - scale.low;
    scale.low -= range * (contains_value(panel, -INFINITY) ? MARGIN_FOR_INFINITY : MARGIN);
    scale.high += range * (contains_value(panel, INFINITY) ? MARGIN_FOR_INFINITY : MARGIN);
    return scale;
}

double lg_scale_map_value(const lg_scale *scale, double value) {
    value = fmin(fmax(value, scale->low), scale->high);
    double fraction = scale->logarithmic ? log(value / scale->low) / log(scale->high / scale->low)
                                         : (value - scale->low) / (scale->high - scale->low);
    return scale->from + fraction * (scale->to - scale->from);
}

static void add_tick(lg_ticks *ticks, const lg_scale *scale, double value, double step) {
    double tolerance = 1e-9 * step, size = fmax(fabs(scale->low), fabs(scale->high));
    if (ticks->count == LG_MAX_TICKS || value < scale->low - tolerance ||
        value > scale->high + tolerance)
        return;
    const char *sign = value < 0 ? "−" : "";
    char *label = ticks->labels[ticks->count];
    size = scale->logarithmic ? value : size;
    if (size < 1e7 && step > 0.99e-4)
        snprintf(label, sizeof *ticks->labels, "%s%.*f", sign,
                 (int)fmax(0, -floor(log10(step) + 1e-9)), fabs(value));
    else
        snprintf(label, sizeof *ticks->labels, "%s%.*g", sign,
                 (int)fmin(15, log10(size / step) + 2), fabs(value));
    ticks->values[ticks->count++] = value;
}

static lg_ticks compute_decade_ticks(const lg_scale *scale, double max_count) {
    lg_ticks ticks = {0};
    double decades = log10(scale->high / scale->low);
    int stride = (int)ceil(decades / max_count), last = (int)ceil(log10(scale->high));
    for (int power = (int)floor(log10(scale->low)); power <= last; power += stride) {
        double decade = pow(10, power);
        add_tick(&ticks, scale, decade, decade);
        if (3 * decades <= max_count || decades < 1.5)
            add_tick(&ticks, scale, 2 * decade, decade);
        if (3 * decades <= max_count || decades < 1.5)
            add_tick(&ticks, scale, 5 * decade, decade);
    }
    return ticks;
}

lg_ticks lg_scale_compute_ticks(const lg_scale *scale, double max_count) {
    max_count = fmin(fmax(max_count, 2), LG_MAX_TICKS - 2);
    if (scale->logarithmic && scale->high >= 8 * scale->low)
        return compute_decade_ticks(scale, max_count);
    double min_step = (scale->high - scale->low) / max_count,
           decade = pow(10, floor(log10(min_step)));
    double step = decade * (min_step <= decade       ? 1
                            : min_step <= 2 * decade ? 2
                            : min_step <= 5 * decade ? 5
                                                     : 10);
    step = scale->is_integer ? fmax(1, step) : step;
    lg_ticks ticks = {0};
    for (int i = 0; i < LG_MAX_TICKS; i++)
        add_tick(&ticks, scale, (floor(scale->low / step) + i) * step, step);
    return ticks;
}
