/* report.html: one file, with no script and nothing to fetch. */
#pragma once

#include <stdio.h>

#include "report/chart.h"
#include "util/context.h"

lg_status lg_page_write(const lg_views *views, const lg_charts *charts, lg_context *context,
                        FILE *out, lg_error *error);

/* All before the title: the policy that forbids scripts, and the style sheet. */
extern const char lg_page_head[];
