/* Finding a pattern in a trace by normalised cross-correlation. */
#pragma once

#include "util/context.h"
#include "util/matrix.h"

typedef struct {
    lg_span pattern, searched; /* columns of a trace */
    size_t fft_length;         /* 0 where direct products are faster */
} lg_search_layout;

typedef struct {
    int32_t shift;         /* the pattern lies this many samples later than in the reference */
    float best, unshifted; /* correlations */
} lg_match;

/* Searches within `max_shift` samples of `pattern`, in traces of `sample_count`. */
lg_search_layout lg_plan_search(lg_span pattern, size_t max_shift, size_t sample_count);

/* One thread's search state, built in lg_aligner_get_size zeroed bytes. It needs no cleanup. */
typedef struct lg_aligner lg_aligner;

size_t lg_aligner_get_size(const lg_search_layout *layout);
lg_aligner *lg_aligner_init(void *memory, const lg_context *context,
                            const lg_search_layout *layout);

/* `values` are the reference's samples in `layout->pattern`. False if they are constant. */
bool lg_aligner_set_pattern(lg_aligner *aligner, const float *values);

lg_match lg_aligner_match_row(lg_aligner *aligner, lg_matrix row);
