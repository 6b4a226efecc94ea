/* A score source over matrices of the caller. */
#include "rank/score_source.h"

typedef struct {
    lg_score_source base;
    lg_score_block matrices;
} matrix_source;

static lg_status read_block(lg_score_source *source, lg_span rows, lg_score_block *block,
                            lg_error *error) {
    (void)error;
    *block = ((matrix_source *)source)->matrices;
    block->scores = lg_matrix_slice_rows(block->scores, rows);
    if (block->correct_subkeys.rows > 1)
        block->correct_subkeys = lg_matrix_slice_rows(block->correct_subkeys, rows);
    return LG_OK;
}

static void destroy_source(lg_score_source *source) {
    lg_release(source);
}

lg_status lg_score_source_create(lg_matrix scores, lg_matrix correct_subkeys,
                                 lg_score_source **source, lg_error *error) {
    size_t subkey_count = correct_subkeys.columns;
    if (!scores.data || !correct_subkeys.data || subkey_count == 0 ||
        subkey_count > LG_MAX_SUBKEYS || scores.columns % subkey_count != 0 ||
        (correct_subkeys.rows != 1 && correct_subkeys.rows != scores.rows))
        return lg_fail(error, LG_BAD_INPUT,
                       "scores is %zu x %zu and correct_subkeys is %zu x %zu; expected traces x "
                       "(subkeys * candidates), and 1 or traces rows of 1 to %d subkeys",
                       scores.rows, scores.columns, correct_subkeys.rows, subkey_count,
                       LG_MAX_SUBKEYS);
    matrix_source *self = NULL;
    LG_TRY(LG_NEW(self, 1, error));
    self->base = (lg_score_source){"scores",
                                   scores.rows,
                                   subkey_count,
                                   scores.columns / subkey_count,
                                   .read_block = read_block,
                                   .destroy = destroy_source};
    for (size_t i = 0; i < subkey_count; i++)
        self->base.subkey_indices[i] = i;
    self->matrices = (lg_score_block){scores, correct_subkeys};
    *source = &self->base;
    return LG_OK;
}

void lg_score_source_destroy(lg_score_source *source) {
    if (source)
        source->destroy(source);
}
