/* The guesses of an attack against time, against each other and against traces. */
#include <math.h>

#include "report/figures.h"

static const lg_style BEST = {LG_LINE, LG_BLUE, "best guess"};
static const lg_style CORRECT = {LG_LINE, LG_ORANGE, "true subkey, where it is another", LG_DASHED};
static const lg_style OTHERS = {LG_BAND, LG_SILVER, "other guesses"};

/* The panel of one byte. A guess that is not known is SIZE_MAX. */
typedef struct {
    lg_chart *chart;
    const lg_view *view;
    size_t index, best, correct, guesses;
} byte_panel;

static size_t get_candidate(const json_t *byte, const char *key, size_t guesses) {
    double guess = lg_json_get_number(byte, key);
    return guess >= 0 && guess < (double)guesses ? (size_t)guess : SIZE_MAX;
}

static void add_byte_panels(lg_chart *chart, const lg_view *view, void (*plot)(byte_panel)) {
    const json_t *bytes = lg_json_get_member(view->json, "bytes");
    lg_grid scores = lg_view_get_grid(view, "scores");
    /* A redacted result has curves against time, but no scores and no candidates. */
    size_t count = lg_min(scores.values ? scores.rows : lg_view_get_grid(view, "envelope").rows,
                          LG_MAX_PANELS);
    chart->columns = count > 6 ? 4 : count > 2 ? 2 : 1;
    chart->shares_y = true;
    for (size_t i = 0; i < count; i++) {
        const json_t *byte = json_array_get(bytes, i);
        size_t best = get_candidate(byte, "subkey", scores.columns);
        if (best == SIZE_MAX && scores.values)
            continue;
        bool is_significant = lg_json_get_number(byte, "stands_out") != 0 ||
                              lg_json_get_number(view->json, "key_verified") == 1;
        lg_panel_add(chart,
                     lg_charts_format_text(
                         chart->owner, "byte %.0f%s%s", lg_json_get_number(byte, "byte"),
                         scores.values ? lg_charts_format_text(chart->owner, ": %02zx", best) : "",
                         is_significant ? "" : " (unsure)"));
        plot((byte_panel){chart, view, i, best, get_candidate(byte, "true_subkey", scores.columns),
                          scores.columns});
    }
}

/* Folded after the reduction, which avoids a copy of a long curve. */
static void plot_magnitude(byte_panel byte, lg_style style, lg_grid curve) {
    lg_series series = lg_plot_grid(byte.chart, style, curve, lg_get_sample_spacing(byte.view));
    for (size_t i = 0; i < series.count; i++) {
        lg_point *at = &series.points[i];
        double low_magnitude = fabs(at->low), high_magnitude = fabs(at->high);
        *at = (lg_point){at->x, at->low * at->high < 0 ? 0 : fmin(low_magnitude, high_magnitude),
                         fmax(low_magnitude, high_magnitude)};
    }
}

/* Without the curve of every guess, that of the best is known only where it leads. */
static void plot_best_guess(byte_panel byte, lg_grid correct) {
    if (byte.best == SIZE_MAX) {
        plot_magnitude(byte, (lg_style){LG_LINE, BEST.color, "leading guess"},
                       lg_grid_get_row(lg_view_get_grid(byte.view, "statistic"), byte.index));
        return;
    }
    lg_grid best_curve = lg_grid_get_row(lg_view_get_grid(byte.view, "guess_statistic"),
                                         byte.index * byte.guesses + byte.best);
    best_curve = best_curve.values || byte.correct != byte.best ? best_curve : correct;
    if (best_curve.values) {
        plot_magnitude(byte, BEST, best_curve);
        return;
    }
    lg_grid leader = lg_grid_get_row(lg_view_get_grid(byte.view, "leader"), byte.index);
    lg_grid leading = lg_grid_get_row(lg_view_get_grid(byte.view, "statistic"), byte.index);
    size_t count = lg_min(leader.columns, leading.columns);
    double *curve = lg_charts_alloc(byte.chart->owner, count, sizeof *curve);
    for (size_t i = 0; curve && i < count; i++)
        if (leader.values[i] == (double)byte.best)
            curve[i] = leading.values[i];
    plot_magnitude(byte, (lg_style){LG_LINE, BEST.color, "best guess (0 where another leads)"},
                   (lg_grid){curve, 1, curve ? count : 0});
}

static void plot_by_sample(byte_panel byte) {
    lg_spacing spacing = lg_get_sample_spacing(byte.view);
    lg_grid correct = lg_grid_get_row(lg_view_get_grid(byte.view, "true_statistic"), byte.index);
    plot_best_guess(byte, correct);
    lg_series others =
        lg_plot_grid(byte.chart, OTHERS,
                     lg_grid_get_row(lg_view_get_grid(byte.view, "envelope"), byte.index), spacing);
    for (size_t i = 0; i < others.count; i++)
        others.points[i].low = 0;
    if (byte.correct != byte.best)
        plot_magnitude(byte, CORRECT, correct);
}

static void plot_by_candidate(byte_panel byte) {
    lg_grid scores = lg_grid_get_row(lg_view_get_grid(byte.view, "scores"), byte.index);
    lg_plot_grid(byte.chart, (lg_style){LG_LINE, LG_GREY, "every guess"}, scores,
                 (lg_spacing){0, 1});
    if (!scores.values)
        return;
    double best = scores.values[byte.best];
    lg_plot_point(byte.chart, (lg_style){LG_DOTS, BEST.color, BEST.label},
                  (lg_point){(double)byte.best, best, best});
    double correct =
        byte.correct == SIZE_MAX || byte.correct == byte.best ? NAN : scores.values[byte.correct];
    lg_plot_point(byte.chart, (lg_style){LG_RINGS, CORRECT.color, CORRECT.label},
                  (lg_point){(double)byte.correct, correct, correct});
}

/* Scores are log-likelihoods, so only their differences mean anything. */
static void plot_by_trace_count(byte_panel byte) {
    lg_grid tables = lg_view_get_grid(byte.view, "history_scores");
    size_t bytes = lg_view_get_grid(byte.view, "scores").rows, steps = tables.rows / bytes;
    double *best = lg_charts_alloc(byte.chart->owner, 4 * steps, sizeof *best);
    if (!best || tables.columns != byte.guesses)
        return;
    double *correct = best + steps, *minima = correct + steps, *maxima = minima + steps;
    for (size_t step = 0; step < steps; step++) {
        const double *scores = tables.values + (step * bytes + byte.index) * tables.columns;
        double sum = 0, count = 0, low = NAN, high = NAN;
        for (size_t guess = 0; guess < byte.guesses; guess++)
            if (guess != byte.best && isfinite(scores[guess])) {
                sum += scores[guess], count++;
                low = fmin(low, scores[guess]), high = fmax(high, scores[guess]);
            }
        best[step] = scores[byte.best] - sum / count;
        correct[step] = byte.correct == SIZE_MAX ? NAN : scores[byte.correct] - sum / count;
        minima[step] = low - sum / count;
        maxima[step] = high - sum / count;
    }
    lg_plot_history(byte.chart, BEST, byte.view, (lg_grid){best, 1, steps});
    lg_plot_history(byte.chart, OTHERS, byte.view, (lg_grid){minima, 2, steps});
    if (byte.correct != SIZE_MAX && byte.correct != byte.best)
        lg_plot_history(byte.chart, CORRECT, byte.view, (lg_grid){correct, 1, steps});
}

static void add_subkey_figures(lg_charts *charts, const lg_views *views) {
    const lg_view *view = views->at;
    const char *magnitude =
        lg_charts_format_text(charts, "|%s|", lg_json_get_text(view->json, "statistic_name"));
    if (lg_view_get_grid(view, "envelope").values)
        add_byte_panels(
            lg_time_chart_add(
                charts, views,
                (lg_chart){"guesses", "Key guesses against time",
                           "A byte gives way where its best guess rises clear of all the others.",
                           .y = {magnitude}}),
            view, plot_by_sample);
    else if (lg_view_get_grid(view, "scores").values)
        add_byte_panels(
            lg_chart_add(
                charts, (lg_chart){"guesses",
                                   "Scores of the key guesses",
                                   "A byte gives way when one guess rises clear of all the others.",
                                   {"guess", .is_integer = true},
                                   {"score"}}),
            view, plot_by_candidate);
    if (lg_view_get_grid(view, "history_scores").values)
        add_byte_panels(
            lg_chart_add(charts,
                         (lg_chart){"guesses-by-traces",
                                    "Key guesses against traces",
                                    "The guess that ends best, and the range of all the others.",
                                    {"traces", .is_integer = true},
                                    {"score above the mean"}}),
            view, plot_by_trace_count);
}

static void overlay_attacks(lg_charts *charts, const lg_views *views) {
    const char *name = lg_json_get_text(views->at[0].json, "statistic_name");
    lg_chart *chart =
        lg_time_chart_add(charts, views,
                          (lg_chart){"guesses", "Key guesses against time",
                                     "At each sample, the strongest guess for any byte.",
                                     .y = {lg_charts_format_text(charts, "|%s|", name)}});
    for (const lg_view *view = views->at; view < views->at + views->count; view++)
        if (lg_json_has_text(view->json, "statistic_name", name))
            lg_plot_grid(
                chart, lg_get_view_style(view, LG_LINE, NULL),
                lg_compute_column_maxima(charts, lg_view_get_grid(view, "statistic"), fabs),
                lg_get_sample_spacing(view));
}

void lg_add_guess_figures(lg_charts *charts, const lg_views *views) {
    (views->at[0].label ? overlay_attacks : add_subkey_figures)(charts, views);
}
