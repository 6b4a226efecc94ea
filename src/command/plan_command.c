/* The plan command: which quantity is asked for, and under what leak. */
#include <math.h>

#include "command/analysis.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "io/table.h"
#include "plan/test_vectors.h"
#include "result/plan_result.h"
#include "util/path.h"

static const double DEFAULT_POWER = 0.8;

static lg_status set_leakage_model(const lg_job *job, lg_scenario *scenario, lg_error *error) {

    size_t value_bits = lg_resolve_cipher(job->partition.cipher)->value_bits;
    LG_TRY(lg_leakage_create(job->plan.leakage, value_bits, &scenario->leakage, error));
    if (scenario->leakage.is_silent)
        return lg_fail(error, LG_BAD_USAGE, "--leakage none leaves nothing to plan for");
    if (job->plan.shares > 1)
        LG_TRY(lg_scenario_apply_masking(scenario, error));
    scenario->is_fixed_vs_random = job->plan.fixed_vs_random || job->detect.tvla;
    if (scenario->is_fixed_vs_random) {
        scenario->classes = 2;
        scenario->share = job->plan.share;
        return LG_OK;
    }
    if (lg_job_is_option_set(job, "share") || job->partition.class_count)
        return lg_fail(
            error, LG_BAD_USAGE,
            "--share and --classes go with --effect; with --leakage, --model makes the classes");
    lg_model model = job->partition.model;
    double difference = 0;
    if (model == LG_EACH_BIT || (model == LG_NO_MODEL && job->detect.test == LG_T_TEST))
        model =
            (lg_model)(LG_BIT_0 + lg_leakage_find_strongest_bit(&scenario->leakage, &difference));
    model = model == LG_NO_MODEL ? LG_IDENTITY : model;
    scenario->classes = lg_model_count_narrow_classes(model, value_bits);
    if (scenario->classes < 2)
        return lg_fail(error, LG_BAD_USAGE, "--model %s: the values of this cipher have %zu bits",
                       lg_get_model_name(model), value_bits);
    for (size_t value = 0; value < LG_COUNT(scenario->class_table); value++)
        scenario->class_table[value] = lg_model_get_class(model, value % (1U << value_bits));
    return LG_OK;
}

static lg_status measure_pilot(const lg_job *job, lg_context *context, lg_result *result,
                               lg_pilot *pilot, lg_error *error) {
    LG_SCOPED(lg_capture) capture = NULL;
    LG_SCOPED(lg_result) description = NULL;
    lg_partition_params partition = lg_job_get_partition_params(job);
    partition.class_count = 0;
    LG_TRY(lg_job_open_capture(job, context, &capture, error));
    LG_TRY(lg_estimate_pilot_effect(context, lg_capture_get_source(capture), &partition, pilot,
                                    error));
    LG_TRY(lg_result_create(job->name, &description, error));
    LG_TRY(lg_capture_describe(capture, description, error));
    lg_result_merge_warnings(result, description);
    return LG_OK;
}

static lg_status create_scenario(const lg_job *job, lg_context *context, lg_result *result,
                                 lg_pilot *pilot, lg_scenario *scenario, double *snr,
                                 lg_error *error) {
    const lg_plan_params *options = &job->plan;
    bool by_model = options->shares > 1 || options->fixed_vs_random || options->leakage ||
                    !isnan(options->snr),
         by_pilot = job->inputs.count > 0;
    double effect = options->effect;
    if (by_model + by_pilot + !isnan(effect) > 1)
        return lg_fail(error, LG_BAD_USAGE,
                       "give the leak one way: --effect, or --leakage, --snr and --shares, or a "
                       "pilot capture");
    if (job->detect.test == LG_BIVARIATE_T || job->detect.test == LG_MULTIVARIATE_T)
        return lg_fail(
            error, LG_BAD_USAGE,
            "for t2d, plan --test t with the --effect of the product, and the pairs as --samples");
    if (options->shares_apart && options->shares == 1)
        return lg_fail(error, LG_BAD_USAGE, "--shares-apart needs --shares");
    LG_TRY(lg_check_detect_params(&scenario->test, error));
    *snr = options->snr;
    if (by_model)
        return set_leakage_model(job, scenario, error);
    if (by_pilot)
        LG_TRY(measure_pilot(job, context, result, pilot, error));
    effect = by_pilot ? pilot->effect : effect;
    size_t default_class_count = job->detect.test == LG_ANOVA && !by_pilot ? 256 : 2;
    lg_scenario_set_mean_effect(scenario,
                                job->partition.class_count && !by_pilot ? job->partition.class_count
                                                                        : default_class_count,
                                options->share);
    *snr = effect * effect / scenario->effect_per_snr;
    return LG_OK;
}

static lg_status choose_unknown(const lg_job *job, double snr, lg_unknown *unknown,
                                lg_error *error) {
    const lg_plan_params *options = &job->plan;
    if (isnan(snr) && !options->traces)
        return lg_fail(error, LG_BAD_USAGE,
                       "plan needs the size of the leak (--effect, --snr or a pilot capture), or "
                       "--traces, or both");
    *unknown = !options->traces        ? LG_FIND_TRACES
               : isnan(snr)            ? LG_FIND_SNR
               : isnan(options->power) ? LG_FIND_POWER
                                       : LG_FIND_LEVEL;
    if (*unknown == LG_FIND_LEVEL && lg_job_is_option_set(job, "alpha"))
        return lg_fail(
            error, LG_BAD_USAGE,
            "traces, power, the leak and alpha are all given; leave out the one to find");
    return LG_OK;
}

static lg_status write_vectors(const lg_job *job, lg_context *context, uint64_t trace_count,
                               lg_result *result, lg_error *error) {
    lg_vector_params params = {
        job->plan.vectors, job->partition.cipher, .key_size = job->attack.key_bits / 8,
        trace_count,       job->common.seed,      job->plan.share};
    if (job->capture.key.count)
        LG_TRY(lg_key_read(job->capture.key.items, "key", params.key.bytes, sizeof params.key.bytes,
                           &params.key.size, error));
    LG_TRY(lg_create_directories(job->common.output, error));
    LG_TRY(lg_write_test_vectors(context, &params, job->write_policy, job->common.output, error));
    lg_result_add_summary(result,
                          "Send the device the rows of plaintext.npy and key.npy, or inputs.csv, "
                          "in their order. In labels.npy, 0 is the %s group.",
                          lg_job_get_option_text(job, "vectors"));
    return LG_OK;
}

lg_status lg_run_plan(const lg_job *job, lg_context *context, lg_result *result, lg_error *error) {
    const lg_plan_params *options = &job->plan;
    lg_scenario scenario = {lg_job_get_detect_params(job), options};
    lg_operating_point point = {(double)options->traces,
                                isnan(options->power) ? DEFAULT_POWER : options->power, NAN,
                                lg_scenario_compute_level(job->detect.alpha, &scenario)};
    lg_pilot pilot = {0};
    lg_unknown unknown = LG_FIND_TRACES;
    lg_plan_result plan;
    LG_TRY(create_scenario(job, context, result, &pilot, &scenario, &point.snr, error));
    LG_TRY(choose_unknown(job, point.snr, &unknown, error));
    LG_TRY(lg_scenario_solve(&scenario, context, point, unknown, &plan, error));
    LG_TRY(lg_write_plan_result(result, &scenario, &plan, unknown, &pilot, error));
    if (job->detect.tvla && job->common.output && options->traces)
        return write_vectors(job, context, options->traces, result, error);
    return lg_job_is_option_set(job, "vectors")
               ? lg_fail(error, LG_BAD_USAGE, "--vectors needs --tvla, --traces and -o")
               : LG_OK;
}
