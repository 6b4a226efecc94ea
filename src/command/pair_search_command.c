/* detect --search-pairs */
#include <string.h>

#include "command/analysis.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "command/tuple_options.h"
#include "result/detect_result.h"
#include "result/pair_search_result.h"

static lg_status check_options(const lg_job *job, lg_error *error) {
    static const char *const UNUSED[] = {
        "test", "order", "correction", "threshold", "tvla", "null",   "permutations", "bandwidth",
        "bins", "pairs", "tuples",     "model",     "save", "resume", "every",        "device"};
    for (size_t i = 0; i < LG_COUNT(UNUSED); i++)
        if (lg_job_is_option_set(job, UNUSED[i]))
            return lg_fail(error, LG_BAD_USAGE, "--%s does not go with --search-pairs", UNUSED[i]);
    return job->inputs.count ? LG_OK : lg_fail(error, LG_BAD_USAGE, "detect needs traces");
}

static void write_verdict(const lg_pair_search_result *search, lg_result *result) {
    lg_verdict_reason reason = search->leak_count   ? LG_REASON_SIGNIFICANT_TEST
                               : search->test_count ? LG_REASON_NO_SIGNIFICANT_TEST
                                                    : LG_REASON_NOTHING_TESTED;
    lg_write_verdict(result, reason);
    if (search->leak_count)
        lg_result_add_summary(result,
                              "Leak found in %zu traces, in pairs of samples such as %zu and %zu.",
                              search->trace_count, search->leaks->first, search->leaks->second);
    else if (search->test_count)
        lg_result_add_summary(result,
                              "No leak found in pairs of samples of %zu traces, at the sensitivity "
                              "of this run.",
                              search->trace_count);
    else
        lg_add_inconclusive_summary(result, reason);
}

/* A state records the tuples themselves, so they are read before --resume compares options. */
static lg_status run_tests(const lg_job *job, lg_context *context, lg_result *result,
                           lg_error *error) {
    LG_SCOPED(lg_job) loaded = NULL;
    if (job->tuples) {
        LG_TRY(lg_job_derive(job, job->name, &loaded, error));
        LG_TRY(lg_job_load_tuples(loaded, error));
    }
    return lg_run_analysis(loaded ? loaded : job, context, result, error);
}

lg_status lg_run_detect(const lg_job *job, lg_context *context, lg_result *result,
                        lg_error *error) {
    if (!job->searches_pairs)
        return lg_job_is_option_set(job, "pair-cost") || lg_job_is_option_set(job, "max-distance")
                   ? lg_fail(error, LG_BAD_USAGE,
                             "--pair-cost and --max-distance go with --search-pairs")
                   : run_tests(job, context, result, error);
    LG_TRY(check_options(job, error));
    LG_SCOPED(lg_capture) capture = NULL;
    LG_SCOPED(lg_pair_search_result) search = NULL;
    LG_TRY(lg_job_open_capture(job, context, &capture, error));
    lg_batch_source *source = lg_capture_get_source(capture);
    lg_pair_search_params params;
    lg_pair_search_params_init(&params);
    params.alpha = job->detect.alpha;
    params.max_cost = job->pair_cost;
    params.max_distance = job->max_pair_distance;
    LG_TRY(lg_choose_pair_partitions(&params, lg_job_get_partition_params(job), source, error));
    LG_TRY(lg_search_pairs(context, source, &params, &search, error));
    write_verdict(search, result);
    lg_result_set_member(result, "test", json_string("pair-search"));
    lg_result_set_member(result, "alpha", json_real(params.alpha));
    LG_TRY(lg_write_pair_search(result, search, error));
    return lg_capture_describe(capture, result, error);
}
