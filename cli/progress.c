#include "progress.h"

#include <stdio.h>
#include <time.h>

enum { BAR_WIDTH = 16 };

bool draw_progress(void *bar, const char *stage, const char *unit, double done, double total) {
    progress_bar *state = bar;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (stage != state->stage || done < state->last_done)
        *state = (progress_bar){stage, now, done};
    state->last_done = done;
    fprintf(stderr, "\r%s ", stage);
    if (total > 0) {
        int filled = (int)(BAR_WIDTH * (done < total ? done / total : 1));
        fprintf(stderr, "[%.*s%*s] ", filled, "################", BAR_WIDTH - filled, "");
    }
    fprintf(stderr, "%.0f %s", done, unit);
    if (done > state->done_at_start) {
        double rate = (done - state->done_at_start) / (now - state->started);
        fprintf(stderr, ", %.3g/s", rate);
        if (total > done)
            fprintf(stderr, ", %.0f s left", (total - done) / rate);
    }
    fputs("\033[K", stderr);
    return true;
}

void clear_progress(const progress_bar *bar) {
    if (bar->stage)
        fputs("\r\033[K", stderr);
}
