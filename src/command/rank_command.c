/* The `rank` command. */
#include <math.h>

#include "command/capture_options.h"
#include "command/commands.h"
#include "command/correct_subkeys.h"
#include "io/table.h"
#include "result/ge_result.h"

static lg_status rank_subkeys(lg_score_table table, const lg_correct_subkeys *correct,
                              bool shows_key, lg_context *context, lg_result *result,
                              lg_error *error) {
    double *ranks = NULL;
    LG_TRY(lg_result_add_array(result, "subkey_ranks", (size_t[4]){table.subkey_count}, &ranks,
                               error));
    lg_result_add_table(result, "Subkeys", shows_key ? "byte\ttrue candidate\trank" : "byte\trank");
    for (size_t i = 0; i < table.subkey_count; i++) {
        lg_score_table one = {table.scores + i * table.candidate_count, 1, table.candidate_count,
                              table.correct_subkeys + i};
        lg_rank rank = {0};
        LG_TRY(lg_compute_key_rank(context, one, 1, &rank, error));
        ranks[i] = round(2 * exp2(rank.log2_rank)) / 2;
        if (shows_key)
            lg_result_add_row(result, "%zu\t0x%02x\t%g", correct->subkey_indices[i],
                              table.correct_subkeys[i], ranks[i]);
        else
            lg_result_add_row(result, "%zu\t%g", correct->subkey_indices[i], ranks[i]);
        if (one.scores[*one.correct_subkeys] == -INFINITY)
            lg_result_add_warning(result,
                                  "The scores call the true candidate of byte %zu impossible.",
                                  correct->subkey_indices[i]);
    }
    return LG_OK;
}

static bool has_normalised_rows(lg_score_table table) {
    for (size_t subkey = 0; subkey < table.subkey_count; subkey++) {
        double total = 0;
        for (size_t i = 0; i < table.candidate_count; i++) {
            double value = table.scores[subkey * table.candidate_count + i];
            total += value < 0 ? INFINITY : value;
        }
        if (fabs(total - 1) > 1e-3)
            return false;
    }
    return true;
}

lg_status lg_run_rank(const lg_job *job, lg_context *context, lg_result *result, lg_error *error) {
    if (job->inputs.count != 1)
        return lg_fail(error, LG_BAD_USAGE, "rank takes one table of scores, bytes x candidates");
    LG_SCOPED(lg_table) file = NULL;
    LG_TRY(lg_table_open(job->inputs.items, "scores", &file, error));
    lg_table_shape shape = lg_table_get_shape(file);
    if (shape.groups)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s has three dimensions; sum it over the traces, or use ge --scores",
                       shape.name);
    bool flat = shape.columns == 1;
    size_t table_subkey_count = flat ? 1 : shape.rows,
           candidates = flat ? shape.rows : shape.columns;
    lg_correct_subkeys correct = {0};
    LG_TRY(lg_select_subkeys(job, shape.name, table_subkey_count, candidates, &correct, error));
    lg_status status = lg_read_correct_subkeys(job, shape.name, 1, table_subkey_count, candidates,
                                               &correct, error);
    LG_OWNED uint16_t *true_candidates = correct.candidates;
    LG_TRY(status);

    lg_matrix view = {0};
    LG_OWNED double *scores = NULL;
    LG_TRY(
        lg_table_read(file, (lg_span){0, shape.rows}, (lg_span){0, shape.columns}, &view, error));
    LG_TRY(LG_NEW(scores, correct.subkey_count * candidates, error));
    view = flat ? lg_matrix_transpose(view) : view;
    for (size_t i = 0; i < correct.subkey_count; i++)
        lg_matrix_convert_to_doubles(
            lg_matrix_slice_rows(view, (lg_span){correct.table_indices[i], 1}),
            scores + i * candidates, candidates);

    lg_score_table table = {scores, correct.subkey_count, candidates, true_candidates};
    lg_rank rank = {0};
    lg_error cause = {0};
    if (lg_compute_key_rank(context, table, job->rank.accuracy, &rank, &cause) != LG_OK)
        return lg_fail(error, cause.status, "%s: %s", shape.name, cause.message);
    lg_serialize_key_rank(rank, (double)table.subkey_count * log2((double)candidates),
                          job->rank.accuracy, result);
    if (table.subkey_count > 1 && has_normalised_rows(table))
        lg_result_add_warning(result,
                              "Each row of %s sums to 1, as probabilities do. Scores are added "
                              "across subkeys, so give their logarithms.",
                              shape.name);
    LG_TRY(rank_subkeys(table, &correct, job->common.show_key, context, result, error));
    return lg_list_table_files(job, context, result, error);
}
