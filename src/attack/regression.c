#include "attack/regression.h"

#include <math.h>
#include <string.h>

#include "analysis/class_variance.h"
#include "math/linear.h"
#include "math/tails.h"
#include "model/hypothesis_weights.h"

typedef enum {
    ONE_MODEL,   /* a fixed weight for each bit */
    DIFFERENCES, /* the sum of the bits' differences of means */
    BEST_FIT,    /* the weights that fit best */
} mixing;

typedef struct {
    const lg_attack *attack;
    const lg_hypothesis *hypothesis;
    const lg_regressand *regressand;
    const lg_peak_tracker *tracker;
    mixing mixing;
    bool as_difference;
    double bit_weights[LG_BITS];
    size_t feature_count, output_count, planes;
    double *model_weights; /* [table][function]: one for each bit, or one for the whole model */
    double *
        tallies; /* [function][subkey][candidate]: the sum over traces of a function of the value */
    size_t tally_stride;
    bool by_masks;   /* those are the signs of masks; else the model and its square */
    double *weights; /* [subkey][candidate][output][feature] */
    double *scales;  /* [subkey][candidate]: from a correlation to a difference of means */
    lg_plane *scratch;
} regression_state;

static void choose_features(regression_state *state) {
    const lg_attack *attack = state->attack;
    lg_model model = attack->model;
    state->as_difference = attack->distinguisher == &lg_dom;
    state->mixing = model == LG_EACH_BIT && !state->as_difference ? BEST_FIT
                    : state->as_difference && model < LG_BIT_0    ? DIFFERENCES
                                                                  : ONE_MODEL;
    state->feature_count = state->mixing == ONE_MODEL ? 1 : LG_BITS;
    state->output_count = state->mixing == BEST_FIT ? LG_BITS : 1;
    state->planes = lg_count_input_planes(state->attack);
    state->by_masks = state->mixing != ONE_MODEL || state->hypothesis->is_distance;
    state->tally_stride =
        state->tracker->subkey_count * LG_VALUES + 8; /* spreads them over the cache's sets */
    for (size_t bit = 0; bit < LG_BITS; bit++)
        state->bit_weights[bit] =
            state->mixing == ONE_MODEL ? lg_model_get_class(model, (uint8_t)(1U << bit)) : 1;
}

/* The model's part that is due to `bit`, or with LG_BITS all of it, centred. */
static void compute_centred_model(const regression_state *state, size_t bit,
                                  double function[LG_VALUES]) {
    memset(function, 0, LG_VALUES * sizeof *function);
    for (size_t i = 0; i < LG_BITS; i++)
        for (size_t value = 0; value < LG_VALUES && (bit == LG_BITS || bit == i); value++)
            function[value] += state->bit_weights[i] * ((double)(int)(value >> i & 1) - 0.5);
}

static double *get_weights(const regression_state *state, size_t table, size_t function) {
    size_t count = lg_max(state->feature_count, state->planes);
    return state->model_weights +
           (table * count + function) * lg_get_weights_size(state->hypothesis);
}

static lg_status fill_function_weights(regression_state *state, lg_error *error) {
    size_t count = lg_max(state->feature_count, state->planes),
           table_count = state->hypothesis->table_count;
    LG_TRY(LG_NEW(state->model_weights,
                  table_count * count * lg_get_weights_size(state->hypothesis), error));
    for (size_t i = 0; i < count; i++) {
        double function[LG_VALUES];
        compute_centred_model(state, count == 1 ? LG_BITS : i, function);
        for (size_t table = 0; table < table_count; table++)
            lg_fill_weights(state->hypothesis, table, function, get_weights(state, table, i));
    }
    return LG_OK;
}

static double *get_tally(const regression_state *state, size_t function, size_t subkey,
                         size_t candidate) {
    return state->tallies + function * state->tally_stride + subkey * LG_VALUES + candidate;
}

/* The subkeys, which have one value table, serve as the columns of a panel. */
static void tally_subkeys(regression_state *state, lg_span subkeys, double *function_weights) {
    lg_plane *counts = state->scratch, *sums = counts + 1;
    size_t table = lg_hypothesis_get_table_index(state->hypothesis, subkeys.first);
    double function[LG_VALUES];
    compute_centred_model(state, LG_BITS, function);
    for (size_t index = 0; index < (state->by_masks ? LG_MASKS : 2); index++) {
        if (state->by_masks)
            lg_compute_mask_signs(index, function);
        for (size_t i = 0; i < LG_VALUES && !state->by_masks && index; i++)
            function[i] *= function[i];
        for (size_t i = 0; i < LG_VALUES && (index == 0 || state->hypothesis->is_distance); i++)
            for (size_t lane = 0; lane < lg_round_up(subkeys.count, LG_FACTOR_WIDTH); lane++)
                counts->at[i][lane] =
                    lane < subkeys.count
                        ? lg_get_input_signed_count(state->attack, subkeys.first + lane, i, index)
                        : 0;
        lg_fill_weights(state->hypothesis, table, function, function_weights);
        lg_apply_weights(state->hypothesis, state->tracker->kernels, counts, 1, subkeys.count,
                         function_weights, sums);
        lg_matrix used = lg_matrix_slice_columns(lg_matrix_of(sums, LG_F64, LG_VALUES, LG_PANEL),
                                                 (lg_span){0, subkeys.count});
        lg_matrix_copy(lg_matrix_transpose(used), get_tally(state, index, subkeys.first, 0),
                       LG_VALUES);
    }
}

static lg_status compute_tallies(regression_state *state, lg_error *error) {
    LG_OWNED double *function_weights = NULL;
    LG_TRY(LG_NEW(function_weights, lg_get_weights_size(state->hypothesis), error));
    size_t count = state->tracker->subkey_count,
           group_size = state->hypothesis->table_count > 1 ? 1 : LG_PANEL;
    for (size_t group = 0; group * group_size < count; group++)
        tally_subkeys(state, lg_get_chunk_span(count, group_size, group), function_weights);
    return LG_OK;
}

/* The sums of products of the centred bits under one candidate. */
static void compute_bit_scatter(const regression_state *state, size_t subkey, size_t candidate,
                                double scatter[LG_BITS][LG_BITS]) {
    double trace_count = (double)state->attack->analyzer->trace_count, single[LG_BITS];
    for (size_t i = 0; i < LG_BITS; i++) {
        single[i] = *get_tally(state, i, subkey, candidate);
        for (size_t j = 0; j <= i; j++) {
            double both = i == j ? trace_count
                                 : *get_tally(state, lg_get_mask_index(i, j), subkey, candidate);
            scatter[i][j] = scatter[j][i] = (both - single[i] * (single[j] / trace_count)) / 4;
        }
    }
}

static void normalise_bit_model(const regression_state *state, size_t subkey, size_t candidate) {
    size_t cell = subkey * LG_VALUES + candidate;
    double *weights = state->weights + cell * state->output_count * state->feature_count;
    double scatter[LG_BITS][LG_BITS], mix[LG_BITS], squares = 0, raw_squares = 0;
    compute_bit_scatter(state, subkey, candidate, scatter);
    if (state->mixing == BEST_FIT) {
        memcpy(weights, scatter, sizeof scatter);
        lg_compute_whitening_matrix(weights, LG_BITS, 1e-9);
        return;
    }
    /* A bit's difference of means is its sum of products with the sample over its own squares. */
    for (size_t i = 0; i < LG_BITS; i++)
        mix[i] = !state->as_difference ? state->bit_weights[i]
                 : scatter[i][i] > 0   ? state->bit_weights[i] / scatter[i][i]
                                       : 0;
    for (size_t i = 0; i < LG_BITS; i++) {
        squares += mix[i] * lg_compute_dot_product(scatter[i], mix, LG_BITS);
        raw_squares += mix[i] * mix[i] * scatter[i][i];
    }
    double norm = squares > 1e-11 * raw_squares && squares > 0 ? 1 / sqrt(squares) : 0;
    state->scales[cell] = sqrt(fmax(squares, 0));
    if (state->mixing == ONE_MODEL)
        weights[0] = state->as_difference ? state->scales[cell] : norm;
    for (size_t i = 0; i < LG_BITS && state->mixing == DIFFERENCES; i++)
        weights[i] = mix[i] * norm;
}

static void normalise_scalar_model(const regression_state *state, size_t subkey, size_t candidate) {
    double sum = *get_tally(state, 0, subkey, candidate),
           raw_squares = *get_tally(state, 1, subkey, candidate);
    double squares = raw_squares - sum * (sum / (double)state->attack->analyzer->trace_count);
    state->weights[subkey * LG_VALUES + candidate] = state->scales[subkey * LG_VALUES + candidate] =
        squares > 1e-11 * raw_squares && squares > 0 ? 1 / sqrt(squares) : 0;
}

static void normalise_models(void *shared, size_t subkey, size_t worker) {
    (void)worker;
    const regression_state *state = shared;
    for (size_t candidate = 0; candidate < state->hypothesis->candidate_count; candidate++)
        (state->by_masks ? normalise_bit_model : normalise_scalar_model)(state, subkey, candidate);
}

/* Returns false unless the subkey has few distinct inputs, each seen twice on average. */
static bool compute_class_fractions(const regression_state *state, size_t subkey,
                                    const lg_plane *deviations, const double *inverse_lengths,
                                    double fractions[LG_PANEL]) {
    const uint64_t *counts = lg_get_input_counts(state->attack, subkey);
    size_t input_count = lg_count_nonempty_classes(counts, LG_VALUES);
    if (!state->tracker->curves || state->hypothesis->is_distance ||
        2 * input_count >
            lg_min(state->hypothesis->input_count, state->attack->analyzer->trace_count))
        return false;
    memset(fractions, 0, LG_PANEL * sizeof *fractions);
    for (size_t input = 0; input < LG_VALUES; input++)
        for (size_t j = 0; j < LG_PANEL && counts[input]; j++)
            fractions[j] +=
                pow(deviations->at[input][j] * inverse_lengths[j], 2) / (double)counts[input];
    return true;
}

static void regress_panel(void *shared, size_t index, size_t worker) {
    const regression_state *state = shared;
    const lg_peak_tracker *tracker = state->tracker;
    size_t panel = index / tracker->subkey_count, subkey = index % tracker->subkey_count;
    lg_plane *planes = state->scratch + worker * (state->planes + state->feature_count);
    lg_plane *sums = planes + state->planes;
    state->regressand->load_planes(state->regressand->source, panel, subkey, planes);
    lg_span columns = lg_get_chunk_span(state->regressand->columns.count, LG_PANEL, panel);
    size_t plane_count = state->feature_count == 1 ? state->planes : 1;
    for (size_t feature = 0; feature < state->feature_count; feature++)
        lg_apply_weights(
            state->hypothesis, tracker->kernels, planes + feature % state->planes, plane_count,
            columns.count,
            get_weights(state, lg_hypothesis_get_table_index(state->hypothesis, subkey), feature),
            sums + feature);
    double length[LG_PANEL], inverse[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++) {
        double squares = state->regressand->squares[columns.first + j];
        bool usable = j < columns.count && squares > 0 && isfinite(squares);
        length[j] = usable ? sqrt(squares) : 0;
        inverse[j] = usable ? 1 / length[j] : 0;
    }
    tracker->kernels->combine_planes(
        sums, state->feature_count,
        state->weights + subkey * LG_VALUES * state->output_count * state->feature_count,
        state->output_count, tracker->candidate_count, columns.count, inverse);
    columns.first += state->regressand->columns.first;
    double fractions[LG_PANEL];
    lg_statistic_panel statistics = {
        subkey,
        columns,
        sums,
        state->as_difference ? state->scales + subkey * LG_VALUES : NULL,
        length,
        compute_class_fractions(state, subkey, planes, inverse, fractions) ? fractions : NULL};
    lg_peak_tracker_add_panel(tracker, worker, &statistics);
}

static lg_status run_regression(regression_state *state, lg_context *context, lg_error *error) {
    size_t subkey_count = state->tracker->subkey_count;
    LG_TRY(fill_function_weights(state, error));
    LG_TRY(compute_tallies(state, error));
    LG_TRY(LG_NEW(state->weights,
                  subkey_count * LG_VALUES * state->output_count * state->feature_count, error));
    LG_TRY(LG_NEW(state->scales, subkey_count * LG_VALUES, error));
    LG_TRY(lg_run_tasks_threaded_if(state->by_masks, context, subkey_count, normalise_models, state,
                                    error));
    size_t columns = state->regressand->columns.count;
    return lg_run_tasks_threaded_if(
        columns * subkey_count * lg_max(state->planes, state->feature_count) > 8 * LG_PANEL,
        context, lg_ceil_div(columns, LG_PANEL) * subkey_count, regress_panel, state, error);
}

lg_status lg_regress_columns(lg_attack *attack, lg_context *context,
                             const lg_regressand *regressand, const lg_peak_tracker *tracker,
                             lg_error *error) {
    regression_state state = {attack, &attack->hypothesis, regressand, tracker};
    choose_features(&state);
    size_t planes = tracker->worker_count * (state.planes + state.feature_count);
    size_t tallies = (state.by_masks ? LG_MASKS : 2) * state.tally_stride;
    LG_TRY(lg_buffer_reserve(&attack->scratch, planes * sizeof(lg_plane) + tallies * sizeof(double),
                             error));
    state.scratch = attack->scratch.bytes;
    state.tallies = (double *)(state.scratch + planes);
    lg_status status = run_regression(&state, context, error);
    lg_release(state.model_weights);
    lg_release(state.weights);
    lg_release(state.scales);
    return status;
}

lg_status lg_regression_create_state(lg_attack *attack, lg_error *error) {
    if (attack->distinguisher == &lg_lra && attack->model != LG_EACH_BIT)
        return lg_fail(error, LG_BAD_USAGE,
                       "lra fits a weight to each bit; for --model %s use --method cpa",
                       lg_get_model_name(attack->model));
    if (attack->distinguisher == &lg_dom && attack->model == LG_IDENTITY)
        return lg_fail(error, LG_BAD_USAGE,
                       "dom splits the traces by bits; use --model bits, or bit0 to bit7");
    attack->degrees_of_freedom = attack->model == LG_EACH_BIT && attack->distinguisher != &lg_dom
                                     ? attack->hypothesis.value_bits
                                     : 1;
    return LG_OK;
}

static double compute_unexplained_fraction(double strength) {
    return fmax(1 - strength * strength, 1e-12);
}

/* Of a fitted line with Gaussian noise, against no line. */
double lg_compute_correlation_score(double strength, double trace_count) {
    return -(trace_count - 1) / 2 * log(compute_unexplained_fraction(strength));
}

double lg_compute_correlation_log_p(double strength, double mean_square, double trace_count,
                                    double degrees_of_freedom) {
    double residual_df = trace_count - 1 - degrees_of_freedom,
           inflation =
               lg_compute_variance_inflation(mean_square * (trace_count - 1) / degrees_of_freedom);
    if (residual_df < 1)
        return 0;
    /* `mean_square` is relative to the total variance, so under inflation the best candidate is
     * too. */
    double noise = 1 - (1 - compute_unexplained_fraction(strength)) / inflation;
    return lg_compute_log_f_tail(strength * strength / inflation / degrees_of_freedom /
                                     (noise / residual_df),
                                 degrees_of_freedom, residual_df);
}

typedef struct {
    const lg_attack *attack;
    const double *means;
} sample_source;

static void load_samples(const void *source, size_t panel, size_t subkey, lg_plane *planes) {
    const sample_source *from = source;
    lg_compute_input_deviations(from->attack, panel, subkey, from->means, planes);
}

static lg_status track_sample_peaks(lg_attack *attack, lg_context *context,
                                    const lg_peak_tracker *tracker, lg_error *error) {
    LG_OWNED double *means = NULL;
    LG_OWNED double *squares = NULL;
    LG_TRY(lg_input_sums_finalize_state(attack, context, &means, &squares, error));
    sample_source source = {attack, means};
    lg_regressand regressand = {attack->analyzer->columns, squares, load_samples, &source};
    return lg_regress_columns(attack, context, &regressand, tracker, error);
}

static lg_status start_block(lg_attack *attack, lg_error *error) {
    return lg_input_sums_start_block(attack, attack->analyzer->columns.count, error);
}

#define ON_INPUT_SUMS                                                                              \
    lg_regression_create_state, lg_input_sums_get_column_bytes, start_block,                       \
        lg_input_sums_add_batch, track_sample_peaks, lg_get_input_counts,                          \
        lg_compute_correlation_score, lg_compute_correlation_log_p

const lg_distinguisher lg_cpa = {"CPA", "r", false, LG_HAMMING_WEIGHT, ON_INPUT_SUMS};
const lg_distinguisher lg_dom = {"difference of means", "difference", false, LG_EACH_BIT,
                                 ON_INPUT_SUMS};
const lg_distinguisher lg_lra = {"linear regression", "R^2", true, LG_EACH_BIT, ON_INPUT_SUMS};
