/* The merge command: combines saved states and gives their result. */
#include "command/commands.h"
#include "command/state_file.h"
#include "util/path.h"

lg_status lg_run_merge(const lg_job *job, lg_context *context, lg_result *result, lg_error *error) {
    LG_SCOPED(lg_analysis) total = NULL;
    bool extends_state = false;
    for (size_t i = 0; i < job->inputs.count; i++) {
        const char *path = job->inputs.items[i].text;
        if (!path)
            return lg_fail(error, LG_BAD_USAGE, "merge takes files that --save wrote, not arrays");
        LG_TRY(lg_context_report_progress(context, "merging", "states", (double)i,
                                          (double)job->inputs.count, error));
        extends_state |= job->common.save && lg_is_same_file(path, job->common.save);
        LG_SCOPED(lg_analysis) part = NULL;
        LG_TRY(lg_state_read(path, job, total ? &part : &total, error));
        lg_error cause;
        if (part && lg_analysis_merge(total, context, part, &cause) != LG_OK)
            return lg_fail(error, cause.status, "%s: %s", path, cause.message);
    }
    if (!total)
        return lg_fail(error, LG_BAD_USAGE, "merge needs the files that --save wrote");

    /* Only a state that grows gets a further look; a new one continues its parts' count. */
    if (!extends_state && total->look_count)
        total->last_look_trace_count = lg_analysis_count_traces(total);
    lg_result_set_member(result, "command", json_string(total->job->name));
    lg_result_set_member(result, "merged_by", json_string(job->name));
    LG_TRY(lg_compute_state_result(total, context, NULL, result, error));
    if (job->common.save)
        LG_TRY(lg_state_write(total, context, job->common.save, error));
    if (total->job->common.every && job->inputs.count > 1)
        lg_result_add_summary(result, "The history has the steps of the first state and then the "
                                      "total; --resume records every step.");
    return lg_analysis_describe_state(total, result, error);
}
