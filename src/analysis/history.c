/* The --every history of an analyzer whose traces arrive in several runs. */
#include <string.h>

#include "analysis/analyzer.h"
#include "util/array.h"

static lg_array *get_pending_history(lg_analyzer *analyzer, size_t index) {
    lg_array *history =
        analyzer->method->get_history ? analyzer->method->get_history(analyzer, index) : NULL;
    return history && history->values ? history : NULL;
}

static size_t count_step_values(const lg_array *history) {
    return lg_array_count_values(history) / history->shape[0];
}

static void apply_saved_steps(lg_analyzer *analyzer) {
    const lg_saved_history *saved = &analyzer->saved_history;
    lg_array *history = NULL;
    for (size_t i = 0; i < LG_MAX_HISTORIES && (history = get_pending_history(analyzer, i)); i++)
        if (saved->values[i] && saved->checkpoints.count <= history->shape[0] &&
            saved->value_counts[i] == saved->checkpoints.count * count_step_values(history))
            memcpy(history->values, saved->values[i], saved->value_counts[i] * sizeof(double));
}

void lg_saved_history_clear(lg_saved_history *history) {
    lg_index_list_clear(&history->checkpoints);
    for (size_t i = 0; i < LG_MAX_HISTORIES; i++)
        lg_release(history->values[i]);
    *history = (lg_saved_history){0};
}

lg_status lg_analyzer_reset_checkpoints(lg_analyzer *analyzer, lg_error *error) {
    const lg_index_list *saved = &analyzer->saved_history.checkpoints;
    lg_index_list_clear(&analyzer->checkpoints);
    for (size_t i = 0; analyzer->history_step && i < saved->count; i++)
        LG_TRY(lg_index_list_append(&analyzer->checkpoints, saved->items[i], error));
    return LG_OK;
}

lg_status lg_analyzer_retain_history(lg_analyzer *analyzer, lg_error *error) {
    if (analyzer->is_rewindable || !analyzer->history_step || !get_pending_history(analyzer, 0))
        return LG_OK;
    apply_saved_steps(analyzer);
    lg_saved_history *saved = &analyzer->saved_history;
    lg_saved_history_clear(saved);
    /* A last step between two multiples is not one of a longer run. */
    size_t count = analyzer->checkpoints.count;
    count -= analyzer->checkpoints.items[count - 1] % analyzer->history_step != 0;
    for (size_t i = 0; i < count; i++)
        LG_TRY(lg_index_list_append(&saved->checkpoints, analyzer->checkpoints.items[i], error));
    const lg_array *history = NULL;
    for (size_t i = 0; i < LG_MAX_HISTORIES && (history = get_pending_history(analyzer, i)); i++) {
        saved->value_counts[i] = count * count_step_values(history);
        LG_TRY(LG_NEW(saved->values[i], saved->value_counts[i], error));
        memcpy(saved->values[i], history->values, saved->value_counts[i] * sizeof(double));
    }
    return LG_OK;
}

lg_status lg_analyzer_restore_history(lg_analyzer *analyzer, lg_context *context, lg_error *error) {
    if (!analyzer->history_step || !analyzer->method->get_history)
        return LG_OK;
    lg_index_list *checkpoints = &analyzer->checkpoints;
    LG_TRY(lg_analyzer_reset_checkpoints(analyzer, error));
    if (!checkpoints->count || checkpoints->items[checkpoints->count - 1] != analyzer->trace_count)
        LG_TRY(lg_index_list_append(checkpoints, analyzer->trace_count, error));
    lg_array *history = NULL;
    for (size_t i = 0; i < LG_MAX_HISTORIES && (history = get_pending_history(analyzer, i)); i++)
        lg_array_clear(history);
    LG_TRY(analyzer->method->record_checkpoint(analyzer, context, checkpoints->count - 1, error));
    apply_saved_steps(analyzer);
    return LG_OK;
}

lg_status lg_saved_history_transfer(lg_saved_history *history, lg_archive *archive,
                                    lg_error *error) {
    bool is_loading = lg_archive_is_loading(archive);
    uint64_t count = history->checkpoints.count;
    LG_TRY(lg_archive_transfer_count(archive, &count, LG_MAX_TRACES, error));
    for (size_t i = 0; i < count; i++) {
        uint64_t trace_count = is_loading ? 0 : history->checkpoints.items[i];
        LG_TRY(lg_archive_transfer_count(archive, &trace_count, LG_MAX_TRACES, error));
        if (is_loading)
            LG_TRY(lg_index_list_append(&history->checkpoints, trace_count, error));
    }
    for (size_t i = 0; count && i < LG_MAX_HISTORIES; i++) {
        uint64_t *value_count = &history->value_counts[i];
        LG_TRY(lg_archive_transfer_count(
            archive, value_count, is_loading ? archive->remaining_bytes / 8 : UINT64_MAX, error));
        if (is_loading)
            LG_TRY(LG_NEW(history->values[i], *value_count, error));
        LG_TRY(lg_archive_transfer_bytes(archive, history->values[i], *value_count * 8, error));
    }
    return LG_OK;
}
