#include "preprocess/reference_search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    START_ROWS = 2,
    TRIAL_ROWS = 12,
    REFINING_ROUNDS = 2,
    COMPARED_ROWS = 24,
    MAX_WINDOW = 4096
};

typedef struct {
    const lg_float_rows *rows;
    const lg_search_layout *layout;
    lg_aligner *aligner;
    float *window;
    int32_t *shifts;
} pattern_search;

/* Matches the first `row_count` rows, and replaces `pattern` by the sum of their standardised
 * windows. Returns its squared norm, which measures how well they agree. */
static double refine_pattern(const pattern_search *search, size_t row_count, float *pattern) {
    const lg_float_rows *rows = search->rows;
    lg_span span = search->layout->pattern;
    double sorted[LG_MAX_REFERENCE_ROWS];
    lg_aligner_set_pattern(search->aligner, pattern);
    for (size_t row = 0; row < row_count; row++)
        sorted[row] = search->shifts[row] =
            lg_aligner_match_row(search->aligner, lg_get_row(lg_float_rows_get_matrix(rows), row))
                .shift;
    /* The reference moves to the median position, so that the shifts lie around 0. */
    ptrdiff_t median = (ptrdiff_t)lg_compute_median(sorted, row_count);
    memset(pattern, 0, span.count * sizeof *pattern);
    for (size_t row = 0; row < row_count; row++) {
        ptrdiff_t first = (ptrdiff_t)span.first + (search->shifts[row] -= (int32_t)median);
        if (first < 0 || (size_t)first + span.count > rows->columns)
            continue;
        memcpy(search->window, lg_float_rows_get_row(rows, row) + first,
               span.count * sizeof(float));
        double squares = rows->kernels->centre_values(search->window, span.count, &(float){0});
        if (squares > 0 && squares < INFINITY)
            rows->kernels->add_scaled_values(search->window, (float)(1 / sqrt(squares)), span.count,
                                             pattern);
    }
    return rows->kernels->compute_dot_product(pattern, pattern, span.count);
}

/* The mean trace is the better start for small shifts in noise, and one trace for large shifts. */
lg_status lg_fit_mean_pattern(lg_context *context, const lg_float_rows *rows,
                              const lg_search_layout *layout, float *pattern, int32_t *shifts,
                              lg_error *error) {
    lg_span span = layout->pattern;
    LG_OWNED char *memory = NULL;
    LG_OWNED float *trial = NULL;
    LG_TRY(LG_NEW(memory, lg_aligner_get_size(layout), error));
    LG_TRY(LG_NEW(trial, 2 * rows->columns, error));
    pattern_search search = {rows, layout, lg_aligner_init(memory, context, layout),
                             trial + rows->columns};
    search.shifts = shifts;
    double best_agreement = -1;
    for (size_t start = 0; start <= lg_min(START_ROWS, rows->rows); start++) {
        if (start == 0)
            lg_float_rows_compute_mean(rows, trial);
        else
            memcpy(trial, lg_float_rows_get_row(rows, rows->rows - start),
                   rows->columns * sizeof *trial);
        double agreement =
            refine_pattern(&search, lg_min(TRIAL_ROWS, rows->rows), trial + span.first);
        if (agreement > best_agreement) {
            best_agreement = agreement;
            memcpy(pattern, trial + span.first, span.count * sizeof *pattern);
        }
    }
    for (size_t round = 0; round < REFINING_ROUNDS; round++)
        refine_pattern(&search, rows->rows, pattern);
    return lg_context_poll(context, error);
}

/* The variance among the shifted rows, in the middle three quarters of the trace. */
static double compute_shifted_variance(const lg_float_rows *rows, const int32_t *shifts) {
    double total = 0;
    for (size_t i = rows->columns / 8; i < rows->columns - rows->columns / 8; i++) {
        double sum = 0, squares = 0;
        for (size_t row = 0; row < rows->rows; row++) {
            ptrdiff_t column = (ptrdiff_t)i + shifts[row];
            double value = lg_float_rows_get_row(
                rows, row)[column < 0 ? 0 : lg_min((size_t)column, rows->columns - 1)];
            sum += value, squares += value * value;
        }
        total += squares - sum * sum / (double)rows->rows;
    }
    return total;
}

lg_status lg_choose_pattern_window(lg_context *context, lg_matrix subset, lg_span *window,
                                   size_t *max_shift, lg_error *error) {
    size_t count = subset.columns, half = lg_min(count / 2, MAX_WINDOW),
           eighth = lg_max(half / 4, lg_min(half, 32));
    /* A shorter window is faster, so a later one has to be clearly better. */
    const lg_span candidates[] = {{(count - eighth) / 2, eighth},
                                  {count / 4, eighth},
                                  {count - count / 4 - eighth, eighth},
                                  {(count - half) / 2, half}};
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED float *pattern = NULL;
    LG_TRY(lg_float_rows_load(context, subset, COMPARED_ROWS, &rows, error));
    LG_TRY(LG_NEW(pattern, half, error));
    double min_variance = INFINITY;
    for (size_t i = 0; i < LG_COUNT(candidates); i++) {
        lg_search_layout layout = lg_plan_search(candidates[i], count / 4, count);
        int32_t shifts[LG_MAX_REFERENCE_ROWS];
        LG_TRY(lg_fit_mean_pattern(context, &rows, &layout, pattern, shifts, error));
        double variance = compute_shifted_variance(&rows, shifts);
        if (i && !(variance < 0.97 * min_variance))
            continue;
        min_variance = variance;
        *window = candidates[i];
        size_t largest = 0;
        for (size_t row = 0; row < rows.rows; row++)
            largest = lg_max(largest, (size_t)abs(shifts[row]));
        *max_shift = lg_max(1, lg_min(count / 4, 2 * largest + 16));
    }
    return LG_OK;
}
