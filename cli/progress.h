/* A progress bar on standard error. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *stage; /* NULL until the bar has been drawn */
    double started, done_at_start, last_done;
} progress_bar;

/* An lg_progress whose user data is a progress_bar. */
bool draw_progress(void *bar, const char *stage, const char *unit, double done, double total);
void clear_progress(const progress_bar *bar);
