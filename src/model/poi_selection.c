#include "model/poi_selection.h"

#include <math.h>
#include <string.h>

#include "accumulate/sums.h"
#include "analysis/class_variance.h"
#include "model/contrasts.h"

/* An update cannot be cancelled, so its additions are limited. */
enum { MAX_UPDATE_LENGTH = 1 << 16, MAX_ADDITIONS = 1 << 30, MIN_POI_COUNT = 8 };
static const double MIN_SIGNIFICANT_Z = 4;

static const double EXCLUDED = -1000; /* in place of evidence */
static const char STAGE[] = "choosing the template's samples";

typedef struct {
    size_t count;
    lg_poi_statistics pois[LG_MAX_POINTS];
    double linear;                           /* the best evidence from a model of bits */
    uint32_t input_ones[LG_VALUES][LG_BITS]; /* how often each bit of the input is set, by value */
    lg_contrasts line_fit, bits, input;
} poi_ranking;

typedef struct {
    lg_context *context;
    lg_template *model;
    lg_poi_params params;
    lg_span columns;
    lg_sums *sums;
    poi_ranking *rankings;
    lg_plane *scratch;
    lg_buffer inputs, labels;
} selection_state;

static void count_input_bits(const selection_state *state, lg_inputs inputs, lg_labels labels,
                             size_t rows) {
    for (size_t row = 0, index = 0; row < rows; row++)
        for (size_t subkey = 0; subkey < labels.variables; subkey++, index++) {
            uint32_t *ones = state->rankings[subkey].input_ones[labels.values[index]];
            unsigned input = inputs.inputs[index];
            for (unsigned bit = 0; bit < LG_BITS; bit++)
                ones[bit] += (input & 1U << bit) != 0;
        }
}

static lg_status add_batch(void *user, const lg_batch *batch, size_t first_row, lg_error *error) {
    selection_state *state = user;
    const lg_hypothesis *hypothesis = &state->model->hypothesis;
    size_t size = lg_min(MAX_UPDATE_LENGTH, lg_max(4096, MAX_ADDITIONS / state->columns.count /
                                                             hypothesis->subkeys.count));
    for (size_t chunk = 0; chunk * size < batch->traces.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(batch->traces.rows, size, chunk);
        LG_TRY(lg_context_report_progress(state->context, STAGE, "traces",
                                          (double)(first_row + rows.first),
                                          (double)state->params.trace_count, error));
        lg_batch part = lg_batch_slice_rows(batch, rows);
        lg_inputs inputs;
        lg_labels labels;
        LG_TRY(lg_hypothesis_read_inputs(hypothesis, &part, first_row + rows.first, true,
                                         &state->inputs, &inputs, error));
        LG_TRY(lg_compute_correct_labels(hypothesis, inputs, rows.count, &state->labels, &labels,
                                         error));
        if (state->columns.first == 0)
            count_input_bits(state, inputs, labels, rows.count);
        LG_TRY(lg_sums_update(state->sums, state->context, part.traces, labels, error));
    }
    return LG_OK;
}

/* The F statistic as a normal deviate (Paulson's approximation), so that models compare. */
static double compute_z_score(double between, double total, double degrees_of_freedom,
                              double traces) {
    double residual_df = traces - 1 - degrees_of_freedom;
    if (degrees_of_freedom < 1 || residual_df < 1)
        return -10;
    double root =
        cbrt(between / degrees_of_freedom / (fmax(total - between, 1e-12 * total) / residual_df));
    double a = 2 / (9 * degrees_of_freedom), b = 2 / (9 * residual_df);
    return ((1 - b) * root - (1 - a)) / sqrt(b * root * root + a);
}

static void compute_explained_squares(const lg_contrasts *contrasts,
                                      const lg_candidate_kernels *kernels,
                                      const lg_plane *deviations, double between[LG_PANEL]) {
    double effects[LG_BITS][LG_PANEL];
    kernels->multiply_planes(
        (lg_factors){contrasts->at[0], LG_VALUES, 1, deviations->at[0], LG_PANEL}, contrasts->count,
        LG_VALUES, LG_PANEL, effects[0]);
    memset(between, 0, LG_PANEL * sizeof *between);
    for (size_t i = 0; i < contrasts->count; i++)
        for (size_t j = 0; j < LG_PANEL; j++)
            between[j] += effects[i][j] * effects[i][j];
}

/* Under one key the input determines the value, so a sample that leaks only the input would appear
 * to reveal the key. The bits of the input then explain most of the variance between classes. */
static bool is_input_leak(double by_input, double by_bits, double by_classes, double total,
                          double classes, double traces) {
    double noise = (total - by_classes) / fmax(1, traces - classes);
    return compute_z_score(by_input, total, LG_BITS, traces) > 4.5 && by_input > 2 * by_bits &&
           2 * by_input > by_classes - (classes - 1 - LG_BITS) * noise;
}

static void insert_poi(poi_ranking *best, uint32_t *samples, size_t max_count,
                       lg_poi_statistics poi, size_t sample) {
    if (best->count == max_count && poi.z_score <= best->pois[max_count - 1].z_score)
        return;
    best->count += best->count < max_count;
    size_t index = best->count - 1;
    for (; index > 0 && best->pois[index - 1].z_score < poi.z_score; index--) {
        best->pois[index] = best->pois[index - 1];
        samples[index] = samples[index - 1];
    }
    best->pois[index] = poi;
    samples[index] = (uint32_t)sample;
}

static void rank_panel(const selection_state *state, size_t subkey, size_t panel,
                       lg_plane *deviations) {
    const lg_candidate_kernels *kernels = lg_candidate_kernels_select(state->context);
    poi_ranking *best = &state->rankings[subkey];
    lg_model model = state->params.model;
    lg_moments total;
    double classes[LG_PANEL], line_fit[LG_PANEL], bits[LG_PANEL], input[LG_PANEL],
        traces = (double)state->sums->traces;
    lg_sums_compute_total_moments(state->sums, panel, &total);
    lg_sums_compute_deviations(state->sums, panel, subkey, total.mean, deviations->at[0]);
    memset(classes, 0, sizeof classes);
    state->sums->kernels->add_weighted_squares(deviations->at[0],
                                               lg_sums_get_counts(state->sums, subkey),
                                               state->sums->layout.classes, classes);
    compute_explained_squares(&best->line_fit, kernels, deviations, line_fit);
    compute_explained_squares(&best->bits, kernels, deviations, bits);
    compute_explained_squares(&best->input, kernels, deviations, input);
    size_t class_count =
        lg_count_nonempty_classes(lg_sums_get_counts(state->sums, subkey), LG_VALUES);
    lg_span lanes = lg_get_chunk_span(state->columns.count, LG_PANEL, panel);
    for (size_t j = 0; j < lanes.count; j++) {
        if (!(total.sums[2][j] > 0 && isfinite(total.sums[2][j])))
            continue;
        /* Penalise larger models, whose noise would otherwise outrank a weak linear leak. */
        double squares = total.sums[2][j];
        double evidence =
            compute_z_score(line_fit[j], squares, (double)best->line_fit.rank, traces);
        if (model == LG_NO_MODEL || lg_model_count_classes(model) == LG_VALUES)
            evidence = fmax(
                evidence, compute_z_score(bits[j], squares, (double)best->bits.rank, traces) - 0.5);
        bool is_excluded =
            is_input_leak(input[j], bits[j], classes[j], squares, (double)class_count, traces);
        best->linear = fmax(best->linear, is_excluded ? 0 : evidence);
        if (model == LG_NO_MODEL || model == LG_IDENTITY)
            evidence =
                fmax(evidence,
                     compute_z_score(classes[j], squares, (double)class_count - 1, traces) - 1);
        double noise = (squares - classes[j]) / fmax(1, traces - (double)class_count);
        double snr = fmax(0, classes[j] / noise - ((double)class_count - 1)) / traces;
        size_t sample = state->columns.first + lanes.first + j;
        insert_poi(best, state->model->subkeys[subkey].pois, state->params.max_poi_count,
                   (lg_poi_statistics){is_excluded ? EXCLUDED : evidence, snr}, sample);
        if (subkey == 0) {
            state->model->means[sample] = total.mean[j];
            state->model->deviations[sample] = sqrt(squares / traces);
        }
    }
}

static void rank_subkey_samples(void *shared, size_t subkey, size_t worker) {
    const selection_state *state = shared;
    const uint64_t *counts = lg_sums_get_counts(state->sums, subkey);
    lg_model model = state->params.model;
    lg_contrasts_compute(model >= LG_BIT_0 ? model : LG_HAMMING_WEIGHT, counts,
                         &state->rankings[subkey].line_fit);
    lg_contrasts_compute(LG_EACH_BIT, counts, &state->rankings[subkey].bits);
    poi_ranking *best = &state->rankings[subkey];
    best->input.count = LG_BITS;
    for (size_t value = 0; value < LG_VALUES; value++)
        for (size_t bit = 0; bit < LG_BITS; bit++)
            best->input.at[bit][value] =
                best->input_ones[value][bit] / fmax(1, (double)counts[value]);
    lg_contrasts_orthonormalise(counts, &best->input);
    for (size_t panel = 0; panel < state->sums->panels; panel++)
        rank_panel(state, subkey, panel, state->scratch + worker);
}

static lg_status rank_samples(selection_state *state, lg_batch_source *source, lg_error *error) {
    const lg_hypothesis *hypothesis = &state->model->hypothesis;
    size_t samples = state->model->shape.samples;
    lg_sums_layout layout = {0, hypothesis->subkeys.count, LG_VALUES, 1};
    size_t panel_count = lg_context_get_memory_limit(state->context) / 2 /
                         lg_sums_get_column_bytes(layout) / LG_PANEL;
    size_t width = lg_max(1, panel_count) * LG_PANEL;
    for (size_t block = 0; block * width < samples; block++) {
        state->columns = lg_get_chunk_span(samples, width, block);
        layout.columns = state->columns.count;
        LG_SCOPED(lg_sums) sums = NULL;
        LG_TRY(lg_sums_create(layout, &sums, error));
        state->sums = sums;
        lg_pass_request request = {STAGE,
                                   {0, state->params.trace_count},
                                   state->columns,
                                   1U << hypothesis->field | 1U << LG_KEY};
        LG_TRY(lg_source_run_pass(source, request, add_batch, state, error));
        lg_sums_finalize_state(sums, state->context);
        LG_TRY(lg_run_tasks(state->context, hypothesis->subkeys.count, rank_subkey_samples, state,
                            error));
    }
    return LG_OK;
}

lg_status lg_template_compact_samples(lg_template *model, lg_error *error) {
    lg_subkey_template *end = model->subkeys + model->hypothesis.subkeys.count;
    LG_OWNED uint32_t *new_indices = NULL;
    LG_TRY(LG_NEW(new_indices, model->sample_count, error));
    for (const lg_subkey_template *fitted = model->subkeys; fitted < end; fitted++)
        for (size_t i = 0; i < fitted->poi_count; i++)
            new_indices[fitted->pois[i]] = 1;
    size_t count = 0;
    for (size_t i = 0; i < model->sample_count; i++)
        if (new_indices[i]) {
            model->samples[count] = model->samples[i];
            model->means[count] = model->means[i];
            model->deviations[count] = model->deviations[i];
            new_indices[i] = (uint32_t)count++;
        }
    model->sample_count = count;
    for (lg_subkey_template *fitted = model->subkeys; fitted < end; fitted++)
        for (size_t i = 0; i < fitted->poi_count; i++)
            fitted->pois[i] = new_indices[fitted->pois[i]];
    return LG_OK;
}

/* Twice the significant POIs of the subkey that has most. */
static size_t count_useful_pois(const poi_ranking *rankings, size_t subkey_count) {
    size_t count = MIN_POI_COUNT;
    for (const poi_ranking *best = rankings; best < rankings + subkey_count; best++)
        for (size_t i = 0; i < best->count && best->pois[i].z_score > MIN_SIGNIFICANT_Z; i++)
            count = lg_max(count, 2 * (i + 1));
    return lg_min(count, rankings->count);
}

lg_status lg_select_pois(lg_context *context, lg_batch_source *source, lg_poi_params params,
                         lg_template *model, double *linear_evidence, lg_error *error) {
    size_t subkey_count = model->hypothesis.subkeys.count;
    model->sample_count = model->shape.samples;
    LG_TRY(LG_NEW(model->samples, model->sample_count, error));
    LG_TRY(LG_NEW(model->means, model->sample_count, error));
    LG_TRY(LG_NEW(model->deviations, model->sample_count, error));
    for (size_t i = 0; i < model->sample_count; i++)
        model->samples[i] = (uint32_t)i;
    LG_OWNED poi_ranking *rankings = NULL;
    LG_OWNED lg_plane *scratch = NULL;
    LG_TRY(LG_NEW(rankings, subkey_count, error));
    LG_TRY(LG_NEW(scratch, lg_context_get_thread_count(context), error));
    selection_state state = {context, model, params, .rankings = rankings, .scratch = scratch};
    lg_status status = rank_samples(&state, source, error);
    lg_release(state.inputs.bytes);
    lg_release(state.labels.bytes);
    LG_TRY(status);
    if (rankings->count == 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "no template can be trained: each of the %zu samples is constant, or not "
                       "finite, over the first %zu traces",
                       model->shape.samples, params.trace_count);
    size_t poi_count =
        params.drops_noise ? count_useful_pois(rankings, subkey_count) : rankings->count;
    *linear_evidence = 0;
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        *linear_evidence += rankings[subkey].linear / (double)subkey_count;
        model->subkeys[subkey].poi_count = poi_count;
        if (params.statistics)
            memcpy(params.statistics + subkey * params.max_poi_count, rankings[subkey].pois,
                   poi_count * sizeof *params.statistics);
        for (size_t i = 0; i < poi_count; i++)
            model->subkeys[subkey].admitted_count += rankings[subkey].pois[i].z_score != EXCLUDED;
    }
    return lg_template_compact_samples(model, error);
}
