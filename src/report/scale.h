/* An axis laid over a length of the page, and its ticks. */
#pragma once

#include "report/chart.h"

enum { LG_MAX_TICKS = 16 };

typedef struct {
    double low, high;
    bool logarithmic, is_integer;
    double from, to; /* where `low` and `high` lie on the page */
} lg_scale;

typedef struct {
    size_t count;
    double values[LG_MAX_TICKS];
    char labels[LG_MAX_TICKS][40];
} lg_ticks;

/* A range that contains the data of `panel`; `from` and `to` are left to the caller. */
lg_scale lg_compute_x_scale(const lg_chart *chart, const lg_panel *panel);
lg_scale lg_compute_y_scale(const lg_chart *chart, const lg_panel *panel);

/* Clamps `value` to the range. */
double lg_scale_map_value(const lg_scale *scale, double value);

/* Round values, about `max_count` of them or fewer. */
lg_ticks lg_scale_compute_ticks(const lg_scale *scale, double max_count);
