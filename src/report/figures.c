/* Which figures a result gets. */
#include "report/figures.h"

#include <string.h>

static const struct {
    const char *command;
    lg_figure_builder *add;
} BUILDERS[] = {
    {"detect", lg_add_histogram_figure},   {"detect", lg_add_map_figures},
    {"detect", lg_add_detection_figures},  {"snr", lg_add_snr_figures},
    {"ge", lg_add_entropy_figures},        {"attack", lg_add_guess_figures},
    {"attack", lg_add_key_rank_figure},    {"rank", lg_add_rank_figures},
    {"plan", lg_add_power_figures},        {"info", lg_add_mean_figure},
    {"info", lg_add_preprocessing_figure},
};

static bool is_chart_empty(const lg_chart *chart) {
    for (size_t i = 0; i < chart->count; i++)
        if (chart->panels[i].count)
            return false;
    return !chart->map.values;
}

lg_status lg_charts_create(const lg_views *views, lg_charts **charts, lg_error *error) {
    LG_SCOPED(lg_charts) new_charts = NULL;
    LG_TRY(LG_NEW(new_charts, 1, error));
    for (size_t i = 0; i < LG_COUNT(BUILDERS); i++) {
        lg_views command_views = lg_views_select_command(views, BUILDERS[i].command);
        if (command_views.count)
            BUILDERS[i].add(new_charts, &command_views);
        size_t chart_count = 0;
        for (size_t chart = 0; chart < new_charts->count; chart++)
            if (!is_chart_empty(&new_charts->at[chart]))
                new_charts->at[chart_count++] = new_charts->at[chart];
        new_charts->count = chart_count;
    }
    if (new_charts->out_of_memory)
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the figures");
    *charts = LG_TAKE(new_charts);
    return LG_OK;
}

lg_status lg_result_find_chart(const lg_result *result, const char *name, lg_charts **charts,
                               const lg_chart **chart, lg_error *error) {
    lg_views views = lg_get_result_views(result);
    LG_TRY(lg_charts_create(&views, charts, error));
    const char *names = "";
    for (size_t i = 0; i < (*charts)->count; i++) {
        *chart = &(*charts)->at[i];
        if (!name || strcmp(name, (*chart)->name) == 0)
            return LG_OK;
        names = lg_charts_format_text(*charts, "%s%s%s", names, *names ? ", " : "", (*chart)->name);
    }
    *chart = NULL;
    return name ? lg_fail(error, LG_BAD_USAGE, "there is no figure \"%.200s\"; this result has %s",
                          name, *names ? names : "none")
                : LG_OK;
}
