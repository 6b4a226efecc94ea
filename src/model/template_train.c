/* Training: fit each set of hyperparameters on most of the profiling set, keep the one that best
 * predicts the rest, and fit that on all of it. */
#include <math.h>
#include <string.h>

#include "analysis/class_variance.h"
#include "model/default_targets.h"
#include "model/key_dependence.h"
#include "model/poi_selection.h"
#include "model/shares.h"
#include "model/template_profile.h"
#include "model/template_transfer.h"

#include "util/warnings.h"

enum {
    MIN_TRACES = 4,
    DEFAULT_MAX_POINTS = 128,
    DEFAULT_HELD_OUT = 4096,
    MAX_HELD_OUT = 16384,
    ROWS_PER_TASK = 256,
    /* Beyond both, the covariances of insignificant POIs would dominate the training time. */
    MAX_SHORT_TRACE = 256,
    MAX_SMALL_PROFILING_SET = 8192,
};

/* A mean z-score that only the correct target reaches, so that later ones need not be tried. */
static const double DECISIVE_EVIDENCE = 12;

typedef struct {
    const lg_attack_params *params;
    lg_context *context;
    lg_batch_source *source;
    lg_template *model;
    size_t subkey_count, poi_count, class_poi_count;
    lg_model class_model;
    const lg_profile *profiles;
    lg_poi_reader *held_out;
    _Atomic bool out_of_memory;
    double *sums; /* of the true classes' scores, for each task */
    lg_template_hyperparams best;
    double best_information;
    double best_log_ratios[LG_MAX_SUBKEYS]; /* each subkey's sum of held-out scores */
} training_state;

/* Labels have their observed frequencies; computed values those of their table. */
static void set_prior(const lg_hypothesis *hypothesis, const lg_profile *profile, lg_model model,
                      double prior[LG_VALUES]) {
    memset(prior, 0, LG_VALUES * sizeof *prior);
    bool has_table = hypothesis->kind == LG_TABLE_HYPOTHESIS;
    size_t cells = has_table ? hypothesis->input_count * hypothesis->candidate_count
                             : (size_t)1 << hypothesis->value_bits;
    for (size_t i = 0; i < cells; i++) {
        size_t value =
            has_table ? hypothesis->tables
                            ->at[i / hypothesis->candidate_count][i % hypothesis->candidate_count]
                      : i;
        prior[lg_model_get_class(model, (uint8_t)value)] +=
            hypothesis->kind == LG_LABEL_HYPOTHESIS
                ? ((double)profile->counts[i] + 1.0 / LG_VALUES) / (profile->trace_count + 1)
                : 1 / (double)cells;
    }
}

static void fit_subkey(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    training_state *state = shared;
    lg_template *model = state->model;
    set_prior(&model->hypothesis, &state->profiles[subkey], model->hyperparams.model,
              model->subkeys[subkey].prior);
    if (lg_template_fit_subkey(&state->profiles[subkey], model->hyperparams, state->subkey_count,
                               lg_candidate_kernels_select(state->context),
                               &model->subkeys[subkey]) != LG_OK)
        state->out_of_memory = true;
}

static lg_status fit_template(training_state *state, lg_template_hyperparams hyperparams,
                              lg_error *error) {
    state->model->hyperparams = hyperparams;
    LG_TRY(lg_run_tasks(state->context, state->subkey_count, fit_subkey, state, error));
    return state->out_of_memory ? lg_fail(error, LG_NO_MEMORY, "out of memory for the template")
                                : LG_OK;
}

static void score_held_out(void *shared, size_t index, size_t worker) {
    (void)worker;
    const training_state *state = shared;
    const lg_template *model = state->model;
    lg_span rows =
        lg_get_chunk_span(state->held_out->rows.count, ROWS_PER_TASK, index / state->subkey_count);
    size_t subkey = index % state->subkey_count,
           width = lg_pad_count(lg_model_count_classes(model->hyperparams.model));
    double scores[LG_SCORING_ROWS * LG_VALUES], sum = 0;
    for (size_t first = rows.first; first < rows.first + rows.count; first += LG_SCORING_ROWS) {
        size_t count = lg_min(LG_SCORING_ROWS, rows.first + rows.count - first);
        lg_template_compute_scores(model, state->context, subkey,
                                   state->held_out->values + first * model->sample_count, count,
                                   scores);
        for (size_t i = 0; i < count; i++) {
            uint8_t value = lg_get_correct_value(&model->hypothesis, state->held_out->inputs,
                                                 first + i, subkey);
            sum += scores[i * width + lg_model_get_class(model->hyperparams.model, value)];
        }
    }
    state->sums[index] = sum;
}

/* `information` is the perceived information in bits, averaged over the subkeys. */
static lg_status validate_hyperparams(training_state *state, lg_template_hyperparams hyperparams,
                                      double *information, lg_error *error) {
    size_t rows = state->held_out->rows.count,
           tasks = lg_ceil_div(rows, ROWS_PER_TASK) * state->subkey_count;
    LG_TRY(fit_template(state, hyperparams, error));
    LG_TRY(lg_run_tasks(state->context, tasks, score_held_out, state, error));
    *information = 0;
    for (size_t i = 0; i < tasks; i++)
        *information += state->sums[i] / (double)(rows * state->subkey_count) / M_LN2;
    /* Simpler models come first, and chance gains about two bits over all held-out traces. */
    double margin = 2 / (double)(rows * state->subkey_count);
    if (state->best.poi_count == 0 || *information > state->best_information + margin) {
        state->best = hyperparams;
        state->best_information = *information;
        memset(state->best_log_ratios, 0, sizeof state->best_log_ratios);
        for (size_t i = 0; i < tasks; i++)
            state->best_log_ratios[i % state->subkey_count] += state->sums[i];
    }
    return LG_OK;
}

/* Doubles the POI count until the information has decreased three times in a row. */
static lg_status validate_poi_counts(training_state *state, lg_template_hyperparams hyperparams,
                                     lg_error *error) {
    size_t max_count = hyperparams.per_class ? state->class_poi_count : state->poi_count,
           decrease_count = 0;
    double previous_information = -INFINITY, information = 0;
    for (size_t poi_count = state->params->poi_count ? max_count : 1; decrease_count < 3;
         poi_count *= 2) {
        hyperparams.poi_count = lg_min(poi_count, max_count);
        hyperparams.shrinkage =
            fmax(1e-4, (double)hyperparams.poi_count / state->profiles->trace_count);
        LG_TRY(validate_hyperparams(state, hyperparams, &information, error));
        decrease_count = poi_count >= max_count               ? 3
                         : information < previous_information ? decrease_count + 1
                                                              : 0;
        previous_information = information;
    }
    return LG_OK;
}

static bool is_model_allowed(const training_state *state, lg_model model) {
    lg_model requested = state->params->model;
    if (requested != LG_NO_MODEL)
        return model == requested;
    /* Under one key, a weight for each bit of the key addition fits every candidate equally. */
    if (state->model->hypothesis.round.target == LG_SBOX_IN && !state->held_out->evidence.keys_vary)
        return model == LG_HAMMING_WEIGHT;
    if (state->model->hypothesis.value_bits == 1)
        return model == LG_HAMMING_WEIGHT;
    size_t class_count = lg_count_nonempty_classes(state->profiles->counts, LG_VALUES);
    return model < LG_BIT_0 &&
           (model != LG_IDENTITY || state->profiles->trace_count >= 1.5 * (double)class_count);
}

static lg_status select_hyperparams(training_state *state, lg_error *error) {
    static const lg_model MODELS_BY_SIZE[] = {LG_HAMMING_WEIGHT, LG_EACH_BIT, LG_IDENTITY};
    static const double SHRINKAGES[] = {0.1, 4, 16};
    lg_model requested = state->params->model;
    bool allows_pooled = state->params->covariance != LG_PER_CLASS;
    for (size_t i = 0; i < LG_COUNT(MODELS_BY_SIZE) && allows_pooled; i++)
        if (is_model_allowed(state, MODELS_BY_SIZE[i]))
            LG_TRY(validate_poi_counts(state, (lg_template_hyperparams){MODELS_BY_SIZE[i]}, error));
    if (allows_pooled && requested >= LG_BIT_0)
        LG_TRY(validate_poi_counts(state, (lg_template_hyperparams){requested}, error));
    if (allows_pooled && is_model_allowed(state, LG_HAMMING_WEIGHT) && state->subkey_count > 1)
        LG_TRY(validate_poi_counts(
            state, (lg_template_hyperparams){LG_HAMMING_WEIGHT, .sharing = 0.8}, error));
    if (state->class_poi_count)
        LG_TRY(
            validate_poi_counts(state, (lg_template_hyperparams){state->class_model, true}, error));
    lg_template_hyperparams chosen = state->best;
    for (size_t i = 0; i < LG_COUNT(SHRINKAGES) && chosen.poi_count > 1; i++) {
        lg_template_hyperparams varied = chosen;
        double information = 0;
        varied.shrinkage *= SHRINKAGES[i];
        LG_TRY(validate_hyperparams(state, varied, &information, error));
    }
    return LG_OK;
}

static lg_status describe_template(const training_state *state, size_t trace_count,
                                   lg_error *error) {
    lg_template *model = state->model;
    lg_template_info *info = &model->info;
    info->profiling_count = trace_count;
    info->validation_count = state->held_out->rows.count;
    info->validated_information = state->best_information;
    LG_TRY(lg_template_fill_info(model, error));
    size_t empty_count = 0, class_count = (size_t)1 << model->hypothesis.value_bits;
    for (size_t subkey = 0; subkey < state->subkey_count; subkey++)
        empty_count +=
            class_count - lg_count_nonempty_classes(state->profiles[subkey].counts, class_count);
    if (empty_count && info->model == LG_IDENTITY)
        lg_warnings_add(&model->warnings,
                        "%zu classes are empty in the training traces; their templates are "
                        "inferred from the other classes",
                        empty_count);
    return lg_test_key_dependence(state->held_out, state->best_log_ratios, &info->key_dependence,
                                  error);
}

static lg_status fit_best_template(training_state *state, size_t fit_count, size_t trace_count,
                                   lg_error *error) {
    LG_SCOPED(lg_profiler) profiler = NULL;
    LG_TRY(lg_profiler_create(state->model, state->class_poi_count, state->class_model, &profiler,
                              error));
    lg_poi_reader *reader = state->held_out;
    size_t batch_rows = lg_poi_reader_get_batch_rows(reader);
    for (size_t batch = 0; batch * batch_rows < fit_count; batch++) {
        LG_TRY(lg_poi_reader_read_rows(reader, lg_get_chunk_span(fit_count, batch_rows, batch),
                                       error));
        LG_TRY(lg_profiler_add_rows(profiler, reader, error));
    }
    LG_TRY(lg_poi_reader_read_rows(reader, (lg_span){fit_count, trace_count - fit_count}, error));
    LG_TRY(lg_profiler_read_profiles(profiler, state->context, &state->profiles, error));
    LG_TRY(select_hyperparams(state, error));
    LG_TRY(lg_profiler_add_rows(profiler, reader, error));
    LG_TRY(lg_profiler_read_profiles(profiler, state->context, &state->profiles, error));
    LG_TRY(fit_template(state, state->best, error));
    return describe_template(state, trace_count, error);
}

static lg_status check_profiling_key(const lg_hypothesis *hypothesis, size_t key_size,
                                     lg_error *error) {
    if (hypothesis->kind == LG_LABEL_HYPOTHESIS || lg_hypothesis_accepts_key(hypothesis, key_size))
        return LG_OK;
    if (key_size)
        return lg_fail(error, LG_BAD_INPUT, "a key of %zu bytes does not give the subkeys of %s",
                       key_size, lg_hypothesis_get_name(hypothesis));
    return lg_fail(
        error, LG_BAD_INPUT,
        "training a template needs the key, and none was found; pass --key, or --template "
        "with one that was trained elsewhere");
}

static lg_status select_target_pois(const training_state *state, size_t fit_count,
                                    lg_template *model, double *evidence, lg_error *error) {
    const lg_attack_params *params = state->params;
    /* The sums have a row for each value of each subkey, at the POIs of all subkeys. */
    size_t subkey_count = model->hypothesis.subkeys.count, sample_count = model->shape.samples;
    size_t capacity = lg_context_get_memory_limit(state->context) / 2 /
                      (subkey_count * LG_VALUES * sizeof(double));
    size_t limit = capacity >= sample_count ? LG_MAX_POINTS : lg_max(1, capacity / subkey_count);
    if (params->poi_count > LG_MAX_POINTS)
        return lg_fail(error, LG_BAD_USAGE, "--points: expected at most %d", LG_MAX_POINTS);
    if (params->poi_count > limit)
        return lg_fail(error, LG_NO_MEMORY, "--points %zu needs more --memory; %zu fit",
                       (size_t)params->poi_count, limit);
    lg_poi_params poi_params = {fit_count, params->poi_count, params->model};
    if (!params->poi_count) {
        poi_params.max_poi_count =
            lg_min(lg_min(DEFAULT_MAX_POINTS, limit), lg_max(1, fit_count / 3));
        poi_params.drops_noise =
            sample_count > MAX_SHORT_TRACE && fit_count > MAX_SMALL_PROFILING_SET;
    }
    return lg_select_pois(state->context, state->source, poi_params, model, evidence, error);
}

static lg_status select_target(const training_state *state, size_t fit_count, lg_template **best,
                               lg_error *error) {
    const lg_source_shape *shape = &state->source->shape;
    lg_target_list targets = lg_list_default_targets(state->params, shape);
    double best_evidence = 0;
    for (size_t i = 0; !*best || (i < targets.count && best_evidence < DECISIVE_EVIDENCE); i++) {
        /* There a leak of the plaintext resembles one of the key, so only an attack selects it. */
        if (*best && targets.items[i].target == LG_SBOX_IN)
            continue;
        LG_SCOPED(lg_template) model = NULL;
        LG_TRY(lg_template_create(state->params, shape, targets.items[i], &model, error));
        if (*best && !lg_hypothesis_accepts_key(&model->hypothesis, shape->width[LG_KEY]))
            continue;
        LG_TRY(check_profiling_key(&model->hypothesis, shape->width[LG_KEY], error));
        double evidence = 0;
        LG_TRY(select_target_pois(state, fit_count, model, &evidence, error));
        if (!*best || evidence > best_evidence) {
            lg_template_destroy(*best);
            *best = LG_TAKE(model);
            best_evidence = evidence;
        }
    }
    return LG_OK;
}

static lg_status plan_class_covariances(training_state *state, size_t fit_count, lg_error *error) {
    const lg_attack_params *params = state->params;
    bool has_labels = state->model->hypothesis.kind == LG_LABEL_HYPOTHESIS;
    state->class_model = params->model != LG_NO_MODEL ? params->model
                         : has_labels                 ? LG_IDENTITY
                                                      : LG_HAMMING_WEIGHT;
    bool is_possible = params->poi_count <= LG_MAX_DIMENSIONS && params->model != LG_EACH_BIT;
    if (params->covariance == LG_PER_CLASS && !is_possible)
        return lg_fail(error, LG_BAD_USAGE,
                       "--covariance per-class takes at most %d --points, and a --model with "
                       "classes: hw, id or one bit",
                       LG_MAX_DIMENSIONS);
    bool has_enough_traces = fit_count >= 100 * lg_model_count_classes(state->class_model);
    if (params->covariance == LG_PER_CLASS ||
        (params->covariance == LG_ANY_COVARIANCE && is_possible && has_enough_traces))
        state->class_poi_count = lg_min(state->poi_count, LG_MAX_DIMENSIONS);
    return LG_OK;
}

lg_status lg_template_profile_rows(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, size_t trace_count,
                                   lg_template **model, lg_error *error) {
    if (trace_count < MIN_TRACES)
        return lg_fail(error, LG_BAD_INPUT,
                       "a template needs at least %d traces to train on, and has %zu", MIN_TRACES,
                       trace_count);
    if (params->labels_are_masks)
        LG_TRY(lg_template_profile_shares(context, source, params, trace_count, model, error));
    if (params->labels_are_masks && *model)
        return LG_OK;
    size_t max_width = lg_min(source->shape.samples, 16 * DEFAULT_MAX_POINTS);
    size_t capacity =
        lg_max(64, lg_context_get_memory_limit(context) / 4 / sizeof(double) / max_width);
    size_t held_out_count =
        lg_min(lg_ceil_div(trace_count, 5), lg_max(DEFAULT_HELD_OUT, trace_count / 16));
    size_t fit_count = trace_count - lg_min(held_out_count, lg_min(MAX_HELD_OUT, capacity));
    training_state state = {params, context, source};
    LG_SCOPED(lg_template) trained = NULL;
    LG_TRY(select_target(&state, fit_count, &trained, error));
    LG_SCOPED_POI_READER reader = {trained, context, source, .needs_correct = true};
    state.model = trained;
    state.held_out = &reader;
    state.subkey_count = trained->hypothesis.subkeys.count;
    state.poi_count = trained->subkeys[0].poi_count;
    if (state.poi_count < params->poi_count)
        lg_warnings_add(&trained->warnings,
                        "the template has %zu points, not %zu: no more samples are usable",
                        state.poi_count, (size_t)params->poi_count);
    LG_TRY(plan_class_covariances(&state, fit_count, error));
    LG_OWNED double *sums = NULL;
    LG_TRY(LG_NEW(sums, state.subkey_count * MAX_HELD_OUT / ROWS_PER_TASK, error));
    state.sums = sums;
    LG_TRY(fit_best_template(&state, fit_count, trace_count, error));
    LG_TRY(lg_template_compact_samples(trained, error));
    *model = LG_TAKE(trained);
    return LG_OK;
}

lg_status lg_template_train(lg_context *context, lg_batch_source *source,
                            const lg_attack_params *params, lg_template **model, lg_error *error) {
    lg_attack_params resolved;
    LG_TRY(lg_resolve_attack_params(source, params, &resolved, error));
    if (params->pair_count || params->hypotheses.data)
        return lg_fail(error, LG_BAD_USAGE, "a stored template takes neither pairs nor hypotheses");
    LG_SCOPED(lg_random_group) group = NULL;
    LG_SCOPED_WARNINGS warnings = {0};
    LG_TRY(lg_source_count_traces(source, error));
    LG_TRY(lg_select_attack_set(&source, params, &group, &warnings, error));
    size_t trace_count = params->profiling_count ? params->profiling_count : source->shape.traces;
    if (trace_count > source->shape.traces)
        return lg_fail(error, LG_BAD_INPUT, "--train %zu exceeds the %zu traces", trace_count,
                       source->shape.traces);
    LG_SCOPED(lg_template) trained = NULL;
    LG_TRY(lg_template_profile_rows(context, source, &resolved, trace_count, &trained, error));
    lg_warnings_merge(&trained->warnings, &warnings);
    LG_TRY(lg_template_record_fingerprints(trained, context, source, trace_count, error));
    *model = LG_TAKE(trained);
    return LG_OK;
}
