/* The evaluate command. */
#include "command/analysis.h"
#include "command/attack_command.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "command/ge_command.h"
#include "result/evaluate_result.h"

lg_status lg_run_evaluate(const lg_job *job, lg_context *context, lg_result *result,
                          lg_error *error) {
    if (job->inputs.count == 0)
        return lg_fail(error, LG_BAD_USAGE, "evaluate needs traces");
    LG_SCOPED(lg_attack_inputs) attack_inputs = NULL;
    LG_TRY(lg_job_load_attack_inputs(job, context, &attack_inputs, error));
    lg_evaluate_params params = {lg_job_get_detect_params(job), attack_inputs->params,
                                 .pair_cost = job->pair_cost,
                                 .max_pair_distance = job->max_pair_distance};
    LG_OWNED uint64_t *trace_counts = NULL;
    LG_TRY(lg_job_get_ge_params(job, &params.ge, &trace_counts, error));
    lg_capture_params capture_params = lg_job_get_capture_params(job);
    params.is_template_for_raw_traces = !capture_params.preprocess;
    if (!capture_params.preprocess)
        capture_params.preprocess = "auto";
    LG_SCOPED(lg_capture) capture = NULL, mask_capture = NULL;
    LG_SCOPED(lg_evaluation) evaluation = NULL;
    LG_TRY(lg_capture_open(context, &capture_params, &capture, error));
    capture_params.reads_masks = true;
    capture_params.computes_checksums = false;
    if (lg_capture_has_masks(capture) && !capture_params.where &&
        !lg_capture_get_source(capture)->shape.is_piped)
        LG_TRY(lg_capture_open(context, &capture_params, &mask_capture, error));
    params.mask_capture = mask_capture;
    LG_TRY(lg_evaluate_capture(context, capture, &params, &evaluation, error));
    return lg_write_evaluation(result, evaluation, capture, lg_job_get_key_disclosure(job), error);
}
