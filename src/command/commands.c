#include "command/commands.h"
#include "opencl/runtime.h"

#include <string.h>
#include <unistd.h>

#include "command/job_outputs.h"
#include "result/redaction.h"

static const lg_command_entry COMMANDS[] = {
    {LG_EVALUATE,
     {"evaluate", "TRACES...", "check a capture, detect leaks, attack, estimate guessing entropy"},
     lg_run_evaluate},
    {LG_INFO,
     {"info", "TRACES...", "what a capture holds, and what is wrong with it"},
     lg_run_info},
    {LG_DETECT, {"detect", "TRACES...", "test each sample for leakage"}, lg_run_detect},
    {LG_SNR, {"snr", "TRACES...", "signal-to-noise ratio of each sample"}, lg_run_analysis},
    {LG_ATTACK, {"attack", "TRACES...", "score key guesses and recover the key"}, lg_run_attack},
    {LG_RANK, {"rank", "SCORES", "rank of the full key in a table of scores"}, lg_run_rank},
    {LG_GE, {"ge", "[TRACES...]", "guessing entropy against the number of traces"}, lg_run_ge},
    {LG_BELIEFS, {"beliefs", "GRAPH", "belief propagation on a factor graph"}, lg_run_beliefs},
    {LG_PLAN, {"plan", "[PILOT...]", "traces that a test needs, or its power"}, lg_run_plan},
    {LG_SIMULATE, {"simulate", "", "write a simulated capture"}, lg_run_simulate},
    {LG_MERGE, {"merge", "STATE...", "combine saved states and give their result"}, lg_run_merge},
    {LG_REPORT, {"report", "DIR...", "redraw saved results, or overlay several"}, lg_run_report},
    {LG_DEVICES, {"devices", "", "list the CPU and the usable OpenCL devices"}, lg_run_devices},
};

const lg_command_entry *lg_find_command(const char *name) {
    for (size_t i = 0; i < LG_COUNT(COMMANDS); i++)
        if (strcmp(COMMANDS[i].help.name, name) == 0)
            return &COMMANDS[i];
    return NULL;
}

bool lg_command_at(size_t index, lg_command_help *command) {
    if (index < LG_COUNT(COMMANDS))
        *command = COMMANDS[index].help;
    return index < LG_COUNT(COMMANDS);
}

static lg_status warn_of_cpu_device(const lg_job *job, lg_context *context, lg_result *result,
                                    lg_error *error) {
    const lg_opencl *opencl = NULL;
    if (job->detect.device)
        LG_TRY(lg_opencl_select_devices(job->detect.device, context, &opencl, error));
    if (opencl && opencl->devices[0].is_cpu && !strchr(job->detect.device, ':'))
        lg_result_add_warning(
            result,
            "OpenCL found no GPU, only the CPU device %s; --device cpu is faster. "
            "`leakgauge devices` lists what the installed drivers offer.",
            opencl->devices[0].name);
    return LG_OK;
}

static lg_status run_command(const lg_job *job, lg_context *context, lg_result **result,
                             lg_error *error) {
    LG_SCOPED(lg_result) created = NULL;
    LG_TRY(lg_result_create(job->name, &created, error));
    lg_job_record_run(job, created);
    LG_TRY(lg_find_command(job->name)->run(job, context, created, error));
    LG_TRY(warn_of_cpu_device(job, context, created, error));
    if (job->common.redact_key)
        lg_result_redact_key(created);
    if (job->common.output && !(job->command & (LG_SIMULATE | LG_REPORT))) {
        lg_report_contents contents = {job->common.output, lg_get_result_views(created), true};
        LG_TRY(lg_job_write_directory(job, context, &contents, created, error));
    }
    if (job->common.junit)
        LG_TRY(lg_job_write_junit(job, created, error));
    *result = LG_TAKE(created);
    return LG_OK;
}

static lg_status expand_state_option(lg_job *job, lg_error *error) {
    const char *path = job->common.state;
    if (job->common.save || job->common.resume)
        return lg_fail(error, LG_BAD_USAGE, "--state replaces --save and --resume; give it alone");
    lg_job_reset_option(job, "state");
    LG_TRY(lg_job_set(job, "save", path, error));
    return access(path, F_OK) == 0 ? lg_job_set(job, "resume", path, error) : LG_OK;
}

static lg_status run_with_write_policy(const lg_job *job, lg_context *context, lg_result **result,
                                       lg_error *error) {
    LG_SCOPED(lg_write_policy) policy = NULL;
    LG_TRY(lg_write_policy_create(context, job->common.force, &policy, error));
    LG_SCOPED(lg_job) copy = NULL; /* `job` may run on several threads */
    LG_TRY(lg_job_derive(job, job->name, &copy, error));
    copy->write_policy = policy;
    if (job->common.state)
        LG_TRY(expand_state_option(copy, error));
    LG_TRY(lg_job_declare_outputs(copy, context, error));
    lg_status status = run_command(copy, context, result, error);
    const char *state_path = copy->common.save;
    if (status == LG_OK || !error || !state_path)
        return status;
    if (lg_write_policy_is_committed(policy, state_path))
        return lg_fail(error, status, "%s. %s was saved with this run's traces", error->message,
                       state_path);
    return lg_job_saves_template(job)
               ? status
               : lg_fail(error, status, "%s. %s was not changed", error->message, state_path);
}

lg_status lg_job_run(const lg_job *job, lg_context *context, lg_result **result, lg_error *error) {
    lg_job_configure_context(job, context);
    if (job->common.output || job->common.save || job->common.state || job->common.junit ||
        job->command == LG_REPORT)
        return run_with_write_policy(job, context, result, error);
    LG_TRY(lg_job_declare_outputs(job, context, error));
    return run_command(job, context, result, error);
}
