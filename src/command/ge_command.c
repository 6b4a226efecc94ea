/* The `ge` command: chooses the source of scores. */
#include <math.h>
#include <string.h>

#include "command/attack_command.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "command/ge_command.h"
#include "command/stored_scores.h"
#include "result/ge_result.h"
#include "result/information_result.h"
#include "util/parse.h"

static bool is_listed(const char *name, const lg_option *table) {
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name != NULL;
}

static bool contains_name(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static bool is_option_applicable(const lg_job *job, const char *option) {
    if (job->inputs.count)
        return !contains_name(option,
                              (const char *[]){"subkeys", "outputs", "priors", "baseline", NULL});
    if (contains_name(option, (const char *[]){"plaintext", "ciphertext", "model", "outputs",
                                               "priors", "baseline", NULL}))
        return job->rank.predictions.count;
    return contains_name(option, (const char *[]){"key", "first", NULL}) ||
           !(is_listed(option, lg_capture_option_table) ||
             (is_listed(option, lg_attack_option_table) &&
              !is_listed(option, lg_rank_option_table)));
}

lg_status lg_job_get_ge_params(const lg_job *job, lg_ge_params *params, uint64_t **trace_counts,
                               lg_error *error) {
    lg_ge_params_init(params);
    params->seed = job->common.seed;
    params->attack_count = job->rank.ge.attack_count;
    params->success_rate = job->rank.ge.success_rate;
    params->is_cost_limited = job->command == LG_EVALUATE;
    params->needs_subkey_curves = lg_job_needs_arrays(job);
    if (job->command == LG_GE) {
        params->estimator = job->rank.ge.estimator;
        params->term_count = job->rank.ge.term_count;
        params->budget = job->rank.ge.budget;
        params->assumes_independence = job->rank.ge.assumes_independence;
    }
    if (lg_job_is_option_set(job, "attacks") && params->attack_count)
        params->pseudo_attack_count = params->attack_count;
    if (lg_job_is_option_set(job, "terms") && params->estimator != LG_ESTIMATOR_GEEA_SAMPLED &&
        params->estimator != LG_ESTIMATOR_ALL)
        return lg_fail(error, LG_BAD_USAGE, "--terms is for --method geea-sampled");
    if ((isfinite(params->budget) || lg_job_is_option_set(job, "success-rate")) &&
        !params->attack_count)
        return lg_fail(error, LG_BAD_USAGE,
                       "--budget and --success-rate need resampled attacks: drop --attacks 0");
    if (job->rank.at)
        LG_TRY(lg_parse_list("at", job->rank.at, LG_MAX_ATTACK_TRACES, trace_counts,
                             &params->point_count, error));
    params->trace_counts = *trace_counts;
    return LG_OK;
}

lg_status lg_run_ge_on_scores(const lg_job *job, lg_context *context, lg_score_source *scores,
                              lg_result *result, lg_error *error) {
    lg_ge_params params;
    LG_OWNED uint64_t *trace_counts = NULL;
    LG_SCOPED(lg_ge_result) ge = NULL;
    LG_TRY(lg_job_get_ge_params(job, &params, &trace_counts, error));
    LG_TRY(lg_estimate_guessing_entropy(context, scores, &params, &ge, error));
    return lg_serialize_ge_result(ge, trace_counts != NULL, result, error);
}

static lg_status run_ge_on_source(const lg_job *job, lg_context *context, lg_batch_source *source,
                                  const lg_attack_params *attack_params, lg_result *result,
                                  lg_error *error) {
    lg_ge_params params;
    LG_OWNED uint64_t *trace_counts = NULL;

    LG_SCOPED(lg_template_ge_result) ge = NULL;
    LG_TRY(lg_job_get_ge_params(job, &params, &trace_counts, error));

    LG_TRY(lg_estimate_template_ge(context, source, attack_params, &params, &ge, error));
    if (!ge->ge)
        return lg_fail(error, LG_BAD_INPUT, "%s", lg_describe_ge_availability(ge->availability));
    return lg_serialize_template_ge(ge, trace_counts != NULL, result, error);
}

static lg_status run_ge_on_traces(const lg_job *job, lg_context *context, lg_result *result,
                                  lg_error *error) {
    LG_SCOPED(lg_attack_inputs) inputs = NULL;
    LG_SCOPED(lg_capture) capture = NULL;
    LG_TRY(lg_job_load_attack_inputs(job, context, &inputs, error));
    LG_TRY(lg_job_open_attack_capture(job, context, &inputs->params, &capture, error));
    LG_TRY(run_ge_on_source(job, context, lg_capture_get_source(capture), &inputs->params, result,
                            error));
    return lg_capture_describe(capture, result, error);
}

static lg_status add_information(const lg_job *job, lg_context *context, lg_score_source *scores,
                                 lg_result *result, lg_error *error) {
    double success_rate = job->rank.ge.success_rate;
    lg_score_information information, difference;
    LG_TRY(lg_estimate_score_information(context, scores, NULL, success_rate, &information, error));
    if (job->rank.baseline.count) {
        lg_job baseline_job = *job;
        baseline_job.rank.predictions = job->rank.baseline;
        LG_SCOPED(lg_score_source) baseline = NULL;
        LG_TRY(lg_open_stored_scores(&baseline_job, context, &baseline, error));
        LG_TRY(lg_estimate_score_information(context, scores, baseline, success_rate, &difference,
                                             error));
        LG_TRY(lg_check_stored_scores(baseline, error));
    }
    lg_serialize_score_information(&information, job->rank.baseline.count ? &difference : NULL,
                                   scores->subkey_count, success_rate, result);
    return LG_OK;
}

lg_status lg_run_ge(const lg_job *job, lg_context *context, lg_result *result, lg_error *error) {
    if (!!job->inputs.count + !!job->rank.scores.count + !!job->rank.predictions.count != 1)
        return lg_fail(error, LG_BAD_USAGE,
                       "ge takes one of: traces, --scores SRC, or --predictions SRC...");
    const char *option = NULL;
    json_t *value = NULL;
    json_object_foreach (job->given, option, value)
        if (!is_option_applicable(job, option))
            return lg_fail(error, LG_BAD_USAGE, "--%s does not apply to ge with %s", option,
                           job->inputs.count        ? "traces"
                           : job->rank.scores.count ? "--scores"
                                                    : "--predictions");
    if (job->inputs.count)
        return run_ge_on_traces(job, context, result, error);
    LG_SCOPED(lg_score_source) scores = NULL;
    LG_TRY(lg_open_stored_scores(job, context, &scores, error));
    LG_TRY(lg_run_ge_on_scores(job, context, scores, result, error));
    if (job->rank.predictions.count)
        LG_TRY(add_information(job, context, scores, result, error));
    LG_TRY(lg_check_stored_scores(scores, error));
    return lg_list_table_files(job, context, result, error);
}
