/* The attack command. */
#include "command/attack_command.h"

#include "attack/key_recovery.h"
#include "command/capture_options.h"
#include "command/commands.h"
#include "command/stored_scores.h"
#include "io/table.h"
#include "model/template.h"
#include "util/parse.h"
#include "util/write_policy.h"

lg_attack_params lg_job_get_attack_params(const lg_job *job) {
    lg_attack_params params;
    lg_attack_params_init(&params);
    const lg_attack_params *options = &job->attack.params;
    if (job->command == LG_ATTACK)
        params.method = options->method;
    if (job->command != LG_GE && lg_job_is_option_set(job, "budget"))
        params.budget = options->budget;
    if (lg_job_is_option_set(job, "covariance"))
        params.covariance = options->covariance;
    params.profiling_count = options->profiling_count;
    params.poi_count = options->poi_count;
    params.cipher = job->partition.cipher;
    params.target = job->partition.target;
    params.model = job->command == LG_EVALUATE ? LG_NO_MODEL : job->partition.model;
    params.subkeys = job->partition.bytes;
    params.prefers_labels = job->command != LG_EVALUATE && job->capture.labels.count > 0;
    params.key_size = job->attack.key_bits / 8;
    params.history_interval = job->common.every;
    params.needs_candidate_statistic = lg_job_needs_arrays(job);
    return params;
}

static lg_status read_table(const lg_sources *sources, const char *role, size_t max_rows,
                            lg_table **table, lg_matrix *matrix, lg_error *error) {
    if (sources->count == 0)
        return LG_OK;
    LG_TRY(lg_table_open(sources->items, role, table, error));
    lg_table_shape shape = lg_table_get_shape(*table);
    return lg_table_read(*table, (lg_span){0, lg_min(shape.rows, max_rows)},
                         (lg_span){0, shape.columns}, matrix, error);
}

static lg_status load_pairs(const char *text, lg_attack_inputs *inputs, lg_error *error) {
    lg_matrix pairs;
    LG_TRY(lg_parse_pairs(text, &pairs, error));
    LG_OWNED uint64_t *positions = (uint64_t *)pairs.data;
    LG_TRY(LG_NEW(inputs->pairs, pairs.rows, error));
    for (size_t i = 0; i < pairs.rows; i++)
        inputs->pairs[i] = (lg_sample_pair){positions[2 * i], positions[2 * i + 1]};
    inputs->params.pairs = inputs->pairs;
    inputs->params.pair_count = pairs.rows;
    return LG_OK;
}

static lg_status load_template(const lg_job *job, lg_attack_inputs *inputs, lg_error *error) {
    static const char *const EXCLUDED[] = {"train", "points", "covariance",
                                           "model", "save",   "pairs"};
    for (size_t i = 0; i < LG_COUNT(EXCLUDED); i++)
        if (lg_job_is_option_set(job, EXCLUDED[i]))
            return lg_fail(error, LG_BAD_USAGE,
                           "--%s is for training, and --template is trained already", EXCLUDED[i]);
    LG_TRY(lg_template_load(job->attack.template_path, &inputs->model, error));
    inputs->params.trained_template = inputs->model;
    return LG_OK;
}

static lg_status open_with_masks(lg_context *context, lg_capture_params capture_params,
                                 lg_attack_params *params, lg_capture **capture, lg_error *error) {
    capture_params.reads_masks &= !capture_params.where;
    LG_TRY(lg_capture_open(context, &capture_params, capture, error));
    const size_t *width = lg_capture_get_source(*capture)->shape.width;
    params->labels_are_masks =
        capture_params.reads_masks && lg_capture_has_masks(*capture) && width[LG_LABELS];
    return LG_OK;
}

lg_status lg_job_open_attack_capture(const lg_job *job, lg_context *context,
                                     lg_attack_params *params, lg_capture **capture,
                                     lg_error *error) {
    lg_capture_params capture_params = lg_job_get_capture_params(job);
    capture_params.reads_masks = (params->method == LG_TEMPLATE || job->command == LG_GE) &&
                                 !params->trained_template && !params->pair_count &&
                                 !job->common.save;
    return open_with_masks(context, capture_params, params, capture, error);
}

/* The profiling set has its own metadata and rows, and the samples of the attack set. */
static lg_status train_on_profile(const lg_job *job, lg_context *context, lg_attack_inputs *inputs,
                                  lg_error *error) {
    if (job->attack.template_path || job->common.save)
        return lg_fail(error, LG_BAD_USAGE, "--profile goes with neither --template nor --save");
    lg_capture_params capture_params = lg_job_get_capture_params(job);
    capture_params.traces = job->attack.profile;
    capture_params.labels = capture_params.plaintext = capture_params.ciphertext =
        capture_params.key = (lg_sources){0};
    capture_params.first = 0;
    capture_params.rows = (lg_span){0};
    capture_params.where = NULL;
    capture_params.computes_checksums = false;
    capture_params.reads_masks = true;
    lg_attack_params params = inputs->params;
    params.method = LG_TEMPLATE;
    LG_SCOPED(lg_capture) capture = NULL;
    lg_error cause;
    if (open_with_masks(context, capture_params, &params, &capture, &cause) != LG_OK ||
        lg_template_train(context, lg_capture_get_source(capture), &params, &inputs->model,
                          &cause) != LG_OK)
        return lg_fail(error, cause.status, "--profile: %s", cause.message);
    inputs->params.trained_template = inputs->model;
    inputs->params.profiling_count = 0;
    inputs->params.cipher = inputs->model->info.cipher;
    return LG_OK;
}

lg_status lg_job_load_attack_inputs(const lg_job *job, lg_context *context,
                                    lg_attack_inputs **inputs, lg_error *error) {
    LG_SCOPED(lg_attack_inputs) loaded = NULL;
    LG_TRY(LG_NEW(loaded, 1, error));
    const lg_attack_options *options = &job->attack;
    lg_attack_params *params = &loaded->params;
    *params = lg_job_get_attack_params(job);
    if (options->key_bits % 8)
        return lg_fail(error, LG_BAD_USAGE, "--key-size: expected a multiple of 8 bits");
    if (options->outer_key && !(params->outer_key_size = lg_parse_hex(
                                    options->outer_key, params->outer_key, LG_MAX_OUTER_KEY_SIZE)))
        return lg_fail(error, LG_BAD_USAGE, "--outer-key: expected at most %d bytes in hexadecimal",
                       LG_MAX_OUTER_KEY_SIZE);
    LG_TRY(read_table(&options->intermediates, "intermediates", SIZE_MAX, &loaded->intermediates,
                      &params->intermediates, error));
    LG_TRY(read_table(&options->hypotheses, "hypotheses",
                      job->capture.first ? job->capture.first : SIZE_MAX, &loaded->hypotheses,
                      &params->hypotheses, error));
    if (loaded->hypotheses)
        params->hypothesis_subkey_count = lg_table_get_shape(loaded->hypotheses).groups;
    if (job->pairs)
        LG_TRY(load_pairs(job->pairs, loaded, error));
    if (options->template_path)
        LG_TRY(load_template(job, loaded, error));
    if (options->profile.count)
        LG_TRY(train_on_profile(job, context, loaded, error));
    *inputs = LG_TAKE(loaded);
    return LG_OK;
}

void lg_attack_inputs_destroy(lg_attack_inputs *inputs) {
    if (!inputs)
        return;
    lg_table_destroy(inputs->intermediates);
    lg_table_destroy(inputs->hypotheses);
    lg_release(inputs->pairs);
    lg_template_destroy(inputs->model);
    lg_release(inputs);
}

/* The options of templates imply --method template. */
static lg_status resolve_method(const lg_job *job, lg_attack_method *method, lg_error *error) {
    static const char *const TEMPLATE_OPTIONS[] = {"template", "profile", "train", "points",
                                                   "covariance"};
    *method = job->attack.params.method;
    for (size_t i = 0; i < LG_COUNT(TEMPLATE_OPTIONS) && *method != LG_TEMPLATE; i++) {
        if (!lg_job_is_option_set(job, TEMPLATE_OPTIONS[i]))
            continue;
        if (lg_job_is_option_set(job, "method"))
            return lg_fail(error, LG_BAD_USAGE, "--%s goes with --method template",
                           TEMPLATE_OPTIONS[i]);
        *method = LG_TEMPLATE;
    }
    if (*method == LG_TEMPLATE && job->common.resume)
        return lg_fail(error, LG_BAD_USAGE,
                       "a template cannot be resumed; load one with --template");
    return LG_OK;
}

static lg_status save_template(const lg_job *job, const lg_template *model, lg_error *error) {
    LG_OWNED char *text = NULL;
    LG_TRY(lg_template_serialize(model, &text, error));
    lg_output *output = NULL;
    LG_TRY(lg_write_policy_open_file(job->write_policy, job->common.save, false, &output, error));
    fputs(text, output->stream); /* a failure shows in the commit */
    return lg_write_policy_commit(job->write_policy, error);
}

static lg_status attack_source(const lg_job *job, lg_context *context, lg_batch_source *source,
                               lg_attack_inputs *inputs, lg_result *result, lg_error *error) {
    if (job->common.save) {
        LG_TRY(lg_template_train(context, source, &inputs->params, &inputs->model, error));
        LG_TRY(save_template(job, inputs->model, error));
        inputs->params.trained_template = inputs->model;
    }
    bool has_attack_set =
        !job->common.save ||
        (inputs->params.profiling_count && inputs->params.profiling_count < source->shape.traces);
    if (has_attack_set) {
        LG_SCOPED(lg_attack_result) attack = NULL;
        LG_TRY(lg_recover_key_with_settings(context, source, &inputs->params,
                                            (lg_recovery_settings){.is_last_pass = true}, &attack,
                                            error));
        LG_TRY(lg_serialize_attack_result(attack, lg_job_get_key_disclosure(job), result, error));
    }
    if (job->common.save)
        lg_result_add_summary(result,
                              "Saved the template as %s; --template applies it to other traces.",
                              job->common.save);
    if (!has_attack_set) {
        json_object_update_new(result->json,
                               json_pack("{s:n, s:n, s:n}", "key", "subkeys", "key_verified"));
        lg_result_add_warnings(result, &inputs->model->warnings);
        lg_serialize_template_info(&inputs->model->info, result);
    }
    return LG_OK;
}

lg_status lg_run_attack(const lg_job *job, lg_context *context, lg_result *result,
                        lg_error *error) {
    if (job->partition.target != LG_NO_TARGET && job->capture.labels.count)
        return lg_fail(error, LG_BAD_USAGE, "--labels and --target both give inputs; choose one");
    if (job->rank.predictions.count) {
        LG_SCOPED(lg_attack_result) attack = NULL;
        LG_TRY(lg_attack_predictions(job, context, &attack, error));
        LG_TRY(lg_serialize_attack_result(attack, lg_job_get_key_disclosure(job), result, error));
        return lg_list_table_files(job, context, result, error);
    }
    lg_attack_method method = LG_CPA;
    LG_TRY(resolve_method(job, &method, error));
    if (method != LG_TEMPLATE && (job->common.save || job->common.resume))
        return lg_run_analysis(job, context, result, error);
    if (job->inputs.count == 0)
        return lg_fail(error, LG_BAD_USAGE, "attack needs traces");
    LG_SCOPED(lg_attack_inputs) inputs = NULL;
    LG_SCOPED(lg_capture) capture = NULL;
    LG_TRY(lg_job_load_attack_inputs(job, context, &inputs, error));
    inputs->params.method = method;
    LG_TRY(lg_job_open_attack_capture(job, context, &inputs->params, &capture, error));
    LG_TRY(attack_source(job, context, lg_capture_get_source(capture), inputs, result, error));
    return lg_capture_describe(capture, result, error);
}
