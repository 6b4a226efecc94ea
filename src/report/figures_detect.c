/* Leakage tests and SNR against time. Both are rows x samples. */
#include <math.h>

#include "report/figures.h"

enum {
    MAX_OVERVIEW_ROWS = 3,
    MAX_ROWS = 16,
    CLOSE_UPS = 3,
    CLOSE_UP_RADIUS = 30,
    MAX_STRIPES = 640
};

/* What is plotted of a view. */
typedef struct {
    const char *array, *label;
    const char *threshold; /* its JSON key, or NULL */
    double (*compute_magnitude)(double);
    bool is_negated, is_two_sided;
} quantity;

static double negate_value(double value) {
    return -value;
}

static const quantity T_STATISTIC = {"statistic", "t statistic", "threshold", fabs, false, true};
static const quantity EVIDENCE = {"log10_p", "−log₁₀ p", "log10_p_threshold", negate_value, true};
static const quantity SNR = {"snr", "SNR", NULL, lg_apply_identity};

static const char *get_statistic_label(const lg_view *view) {
    static const char *const NAMES[][2] = {
        {"t", "|t|"},
        {"t2d", "|t|"},
        {"cmi", "mutual information (bit)"},
        {"dmi", "mutual information (bit)"},
        {"chi2", "χ²"},
        {"anova", "F"},
    };
    for (size_t i = 0; i < LG_COUNT(NAMES); i++)
        if (lg_json_has_text(view->json, "test", NAMES[i][0]))
            return NAMES[i][1];
    return NULL;
}

static bool is_t_test(const lg_view *view) {
    return lg_json_has_text(view->json, "test", "t") || lg_json_has_text(view->json, "test", "t2d");
}

static void plot_threshold(lg_chart *chart, const lg_view *view, quantity plotted) {
    if (!plotted.threshold)
        return;
    double level =
        lg_json_get_number(view->json, plotted.threshold) * (plotted.is_negated ? -1 : 1);
    bool is_corrected = *lg_json_get_text(view->json, "correction") &&
                        !lg_json_has_text(view->json, "correction", "none");
    const char *label =
        lg_charts_format_text(chart->owner, "%sthreshold, %s%.2f", is_corrected ? "corrected " : "",
                              plotted.is_two_sided ? "±" : "", level);
    lg_style style = {LG_LEVEL, LG_BLACK, label, LG_DASHED};
    if (view->label)
        style = (lg_style){LG_LEVEL, view->index,
                           lg_charts_format_text(chart->owner, "threshold of %s", view->label),
                           LG_DOTTED};
    lg_plot_point(chart, style, (lg_point){0, level, level});
    if (plotted.is_two_sided)
        lg_plot_point(chart, style, (lg_point){0, -level, -level});
}

static lg_point get_leaking_range(const json_t *ranges, size_t index, double step) {
    const json_t *range = json_array_get(ranges, index);
    return (lg_point){0, json_number_value(json_array_get(range, 0)) - step / 2,
                      json_number_value(json_array_get(range, 1)) - step / 2};
}

/* Ranges that lie within a pixel of each other become one stripe. */
static void plot_leaking_ranges(lg_chart *chart, const lg_view *view, size_t columns,
                                lg_span span) {
    const json_t *ranges = lg_json_get_member(view->json, "leaking_ranges");
    lg_spacing spacing = lg_get_sample_spacing(view);
    double from = spacing.first + spacing.step * ((double)span.first - 0.5);
    double extent = spacing.step * (double)lg_min(span.count, columns);
    lg_point stripes[MAX_STRIPES + 1];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        lg_point range = get_leaking_range(ranges, i, spacing.step);
        if (range.high <= from || range.low >= from + extent)
            continue;
        if (count == LG_COUNT(stripes) ||
            (count && range.low - stripes[count - 1].high < extent / MAX_STRIPES))
            stripes[count - 1].high = range.high;
        else
            stripes[count++] = range;
    }
    const char *label =
        lg_json_get_member(view->json, "rows.1") ? "leaks in any test" : "leaking samples";
    lg_series series = lg_plot_points(chart, (lg_style){LG_STRIPES, LG_AMBER, label}, count);
    for (size_t i = 0; i < series.count; i++)
        series.points[i] = stripes[i];
}

static void plot_values(lg_chart *chart, lg_style style, lg_grid grid, lg_spacing spacing,
                        quantity plotted) {
    chart->y.includes_zero = true;
    lg_series series = lg_plot_grid(chart, style, grid, spacing);
    for (lg_point *at = series.points; plotted.is_negated && at < series.points + series.count;
         at++)
        *at = (lg_point){at->x, -at->high, -at->low};
}

/* Under --tvla the two sets decide, so they replace the statistic of all traces. */
static void plot_row(lg_chart *chart, const lg_view *view, quantity plotted, size_t row,
                     lg_span span, const char *label) {
    lg_spacing spacing = lg_get_sample_spacing(view);
    spacing.first += spacing.step * (double)span.first;
    bool has_sets = plotted.is_two_sided && lg_view_get_grid(view, "statistic_set0").values;
    for (size_t set = 0; set <= has_sets; set++) {
        const char *name = !has_sets ? plotted.array : set ? "statistic_set1" : "statistic_set0";
        lg_grid grid = lg_grid_get_row(lg_view_get_grid(view, name), row);
        if (span.first >= grid.columns)
            continue;
        grid =
            (lg_grid){grid.values + span.first, 1, lg_min(span.count, grid.columns - span.first)};
        label = !has_sets ? label : set ? "second set" : "first set";
        plot_values(chart, (lg_style){grid.columns > 1 ? LG_LINE : LG_DOTS, set, label, set}, grid,
                    spacing, plotted);
    }
    plot_threshold(chart, view, plotted);
}

static const lg_span ALL_SAMPLES = {0, SIZE_MAX};

static size_t find_peak_index(lg_grid grid, double (*compute_magnitude)(double)) {
    size_t best = 0;
    double peak_value = -INFINITY;
    for (size_t i = 0; i < grid.rows * grid.columns; i++) {
        double value = compute_magnitude(grid.values[i]);
        if (value > peak_value)
            best = i, peak_value = value;
    }
    return best;
}

static void add_overview(lg_chart *chart, const lg_view *view, quantity plotted) {
    lg_grid grid = lg_view_get_grid(view, plotted.array);
    for (size_t row = 0; grid.rows <= MAX_OVERVIEW_ROWS && row < grid.rows; row++) {
        lg_panel_add(chart, lg_get_row_name(view, row));
        plot_row(chart, view, plotted, row, ALL_SAMPLES, NULL);
        if (lg_json_get_number(json_array_get(lg_json_get_member(view->json, "peaks"), row),
                               "leaking") != 0)
            plot_leaking_ranges(chart, view, grid.columns, ALL_SAMPLES);
    }
    if (grid.rows <= MAX_OVERVIEW_ROWS)
        return;
    size_t best = find_peak_index(grid, plotted.compute_magnitude) / grid.columns;
    plot_row(chart, view, plotted, best, ALL_SAMPLES,
             lg_charts_format_text(chart->owner, "strongest: %s", lg_get_row_name(view, best)));
    plot_values(chart,
                (lg_style){LG_BAND, LG_SILVER,
                           lg_charts_format_text(chart->owner, "all %zu rows", grid.rows)},
                grid, lg_get_sample_spacing(view), plotted);
    plot_leaking_ranges(chart, view, grid.columns, ALL_SAMPLES);
}

/* Each row in a panel of its own; of many rows, the strongest, in their order. */
static void add_row_panels(lg_charts *charts, const lg_views *views, quantity plotted,
                           const char *name, const char *title) {
    const lg_view *view = views->at;
    lg_grid grid = lg_view_get_grid(view, plotted.array);
    double *peaks = lg_charts_alloc(charts, grid.rows, sizeof *peaks);
    if (grid.rows <= MAX_OVERVIEW_ROWS || !peaks)
        return;
    for (size_t row = 0; row < grid.rows; row++) {
        lg_grid row_values = lg_grid_get_row(grid, row);
        peaks[row] =
            fmax(0, plotted.compute_magnitude(
                        row_values.values[find_peak_index(row_values, plotted.compute_magnitude)]));
    }
    for (size_t i = 0; i < lg_min(grid.rows, MAX_ROWS); i++)
        peaks[find_peak_index((lg_grid){peaks, 1, grid.rows}, lg_apply_identity)] = NAN;
    const char *caption =
        lg_charts_format_text(charts, "%s %zu, each on a scale of its own.",
                              grid.rows > MAX_ROWS ? "The sixteen strongest of" : "All", grid.rows);
    bool is_family = lg_json_has_text(view->json, "test", "family"); /* whose names are long */
    lg_chart *chart = lg_time_chart_add(charts, views,
                                        (lg_chart){name, title, caption, .y = {plotted.label},
                                                   .columns = is_family || grid.rows <= 6 ? 2 : 4});
    for (size_t row = 0; row < grid.rows; row++)
        if (isnan(peaks[row])) {
            lg_panel_add(chart, lg_get_row_name(view, row));
            plot_row(chart, view, plotted, row, ALL_SAMPLES, NULL);
        }
}

static void add_close_ups(lg_charts *charts, const lg_views *views, quantity plotted) {
    const lg_view *view = views->at;
    lg_grid grid = lg_view_get_grid(view, plotted.array);
    if (grid.columns <= 4 * CLOSE_UP_RADIUS || lg_json_get_number(view->json, "leak") != 1)
        return;
    lg_chart *chart = lg_time_chart_add(
        charts, views,
        (lg_chart){"close-ups", "The strongest leaks",
                   "Close-ups, the strongest first, each of the test that peaks there.",
                   .y = {plotted.label}, .columns = CLOSE_UPS});
    lg_grid best = lg_compute_column_maxima(charts, grid, plotted.compute_magnitude);
    double threshold = fabs(lg_json_get_number(view->json, plotted.threshold));
    for (size_t i = 0; i < CLOSE_UPS && best.values; i++) {
        size_t peak = find_peak_index(best, lg_apply_identity), row = 0;
        if (!(best.values[peak] >= (i ? threshold : 0)))
            break;
        while (plotted.compute_magnitude(grid.values[row * grid.columns + peak]) !=
               best.values[peak])
            row++;
        size_t first =
            lg_min(peak - lg_min(peak, CLOSE_UP_RADIUS), grid.columns - 2 * CLOSE_UP_RADIUS - 1);
        lg_span span = {first, 2 * CLOSE_UP_RADIUS + 1};
        lg_panel_add(chart, lg_get_row_name(view, row));
        plot_row(chart, view, plotted, row, span, NULL);
        plot_leaking_ranges(chart, view, grid.columns, span);
        for (size_t column = first; column < first + span.count; column++)
            ((double *)best.values)[column] = NAN;
    }
}

static void add_overlay(lg_chart *chart, const lg_views *views, quantity plotted) {
    chart->y.label = plotted.is_two_sided ? "|t|" : plotted.label;
    chart->caption = "At each sample, the strongest row of each result.";
    plotted.is_two_sided = false;
    for (const lg_view *view = views->at; view < views->at + views->count; view++) {
        if (lg_json_get_member(view->json, "pairs") || lg_json_get_member(view->json, "tuples"))
            continue;
        lg_grid best = lg_compute_column_maxima(chart->owner, lg_view_get_grid(view, plotted.array),
                                                plotted.compute_magnitude);
        lg_plot_grid(chart, lg_get_view_style(view, LG_LINE, NULL), best,
                     lg_get_sample_spacing(view));
        plot_threshold(chart, view, plotted);
    }
}

static void add_effect_sizes(lg_charts *charts, const lg_views *views) {
    const char *name = get_statistic_label(views->at);
    if (!name || is_t_test(views->at))
        return;
    lg_chart settings = {"statistic", "The statistic against time",
                         "The values that the p-values come from.", .y = {name}};
    add_overview(lg_time_chart_add(charts, views, settings), views->at,
                 (quantity){"statistic", name, NULL, lg_apply_identity});
}

static const char *get_detection_caption(const lg_view *view) {
    if (!is_t_test(view))
        return "The evidence for a leak, as p-values before correction. A sample leaks where a "
               "curve rises above the threshold.";
    if (lg_view_get_grid(view, "statistic_set0").values)
        return "A sample leaks where both sets cross the threshold on the same side.";
    if (!*lg_json_get_text(view->json, "correction"))
        return "A sample leaks where a curve crosses the threshold.";
    return "Samples that leak are shaded. Their p-values decide, so the threshold on t is "
           "approximate.";
}

void lg_add_detection_figures(lg_charts *charts, const lg_views *views) {
    bool all_t = true, has_same_test = get_statistic_label(views->at);
    for (size_t i = 0; i < views->count; i++) {
        all_t &= is_t_test(&views->at[i]);
        has_same_test &= lg_json_has_text(views->at[i].json, "test",
                                          lg_json_get_text(views->at[0].json, "test"));
    }
    quantity plotted = all_t ? T_STATISTIC : EVIDENCE;
    const char *caption = get_detection_caption(views->at);
    lg_chart *chart = lg_time_chart_add(
        charts, views,
        (lg_chart){"detection", "Leakage against time", caption, .y = {plotted.label}});
    if (views->at[0].label) {
        add_overlay(chart, views, plotted);
    } else if (!lg_json_has_text(views->at[0].json, "test", "t2d")) {
        add_overview(chart, views->at, plotted);
        add_close_ups(charts, views, plotted);
        add_row_panels(charts, views, plotted, "tests", "Each test against time");
        add_effect_sizes(charts, views);
    }
    if (has_same_test)
        lg_add_history_figure(charts, views, get_statistic_label(views->at));
}

void lg_add_snr_figures(lg_charts *charts, const lg_views *views) {
    lg_chart *chart = lg_time_chart_add(
        charts, views,
        (lg_chart){"snr", "Signal-to-noise ratio",
                   "The variance between the classes' means over the variance within the classes.",
                   .y = {SNR.label}});
    if (views->at[0].label) {
        add_overlay(chart, views, SNR);
    } else {
        add_overview(chart, views->at, SNR);
        double floor = lg_json_get_number(views->at[0].json, "peaks.0.noise_floor");
        if (chart->count == 1)
            lg_plot_point(chart, (lg_style){LG_LEVEL, LG_BLACK, "mean of noise alone", LG_DOTTED},
                          (lg_point){0, floor, floor});
        add_row_panels(charts, views, SNR, "snr-rows", "Each row's SNR");
    }
}
