/* Finding the pattern for static alignment without help: its window, and its reference trace. */
#pragma once

#include "preprocess/aligner.h"
#include "preprocess/float_rows.h"

enum { LG_MAX_REFERENCE_ROWS = 64 };

/* Sets `pattern` to the mean of the rows' matching windows, and `shifts` to their shifts. */
lg_status lg_fit_mean_pattern(lg_context *context, const lg_float_rows *rows,
                              const lg_search_layout *layout, float *pattern, int32_t *shifts,
                              lg_error *error);

/* Picks the window after whose alignment the rows differ least, and a shift limit that suffices. */
lg_status lg_choose_pattern_window(lg_context *context, lg_matrix subset, lg_span *window,
                                   size_t *max_shift, lg_error *error);
