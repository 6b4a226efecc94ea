/* The figures of each command. A builder gets the results of its command, at least one, and adds
 * what their data allow. To add a figure, write a builder and list it in figures.c. */
#pragma once

#include "report/chart.h"

typedef void lg_figure_builder(lg_charts *charts, const lg_views *views);

lg_figure_builder lg_add_detection_figures, lg_add_map_figures, lg_add_histogram_figure,
    lg_add_snr_figures, lg_add_guess_figures, lg_add_key_rank_figure, lg_add_rank_figures,
    lg_add_entropy_figures, lg_add_power_figures, lg_add_mean_figure, lg_add_preprocessing_figure;

lg_spacing lg_get_sample_spacing(const lg_view *view);

/* The file's unit for the "x" or "y" axis, if all views have the same; else NULL. */
const json_t *lg_find_common_unit(const lg_views *views, const char *axis);
lg_spacing lg_get_unit_spacing(const json_t *unit);

/* A chart with samples across, and time too if the file gave it. */
lg_chart *lg_time_chart_add(lg_charts *charts, const lg_views *views, lg_chart settings);

/* One row: in each column, the greatest of `measure` over the rows. */
lg_grid lg_compute_column_maxima(lg_charts *charts, lg_grid grid, double (*measure)(double));
double lg_apply_identity(double value);

/* The name of a row of the view's arrays. */
const char *lg_get_row_name(const lg_view *view, size_t row);

/* A curve against the view's `history_traces`, from one row. */
lg_series lg_plot_history(lg_chart *chart, lg_style style, const lg_view *view, lg_grid row);

/* The peaks that --every kept. */
void lg_add_history_figure(lg_charts *charts, const lg_views *views, const char *statistic);
