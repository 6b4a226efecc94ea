/* Fitting one subkey's Gaussian template to its profile. */
#include <math.h>
#include <string.h>

#include "analysis/class_variance.h"
#include "math/linear.h"
#include "model/contrasts.h"
#include "model/template_profile.h"

enum { MAX_RANK = LG_MAX_DIMENSIONS, POWER_STEPS = 8 };

/* Matrices have rows of `size`, the padded number of points. */
typedef struct {
    const lg_profile *profile;
    lg_template_hyperparams hyperparams;
    const lg_candidate_kernels *kernels;
    size_t size, effect_count, dimensions;
    double degrees_of_freedom; /* of the class means */
    double noise_dimensions; /* the effective number of noise dimensions in the whitened effects */
    lg_contrasts contrasts;
    double *effects, *whitened; /* [effect]: their products sum to the scatter between classes */
    double *noise, *whitener, *square;
    double *directions, *product_rows; /* [dimension] */
    double eigenvalues[MAX_RANK];
    double centres[MAX_RANK][LG_VALUES];
} fit_state;

static void multiply_rows(const fit_state *state, const double *residual_df, size_t rows,
                          const double *right, double *out) {
    state->kernels->multiply_planes((lg_factors){residual_df, state->size, 1, right, state->size},
                                    rows, state->size, state->size, out);
}

/* The sum of each row's outer product with itself. */
static void compute_scatter(const fit_state *state, const double *rows, size_t count, double *out) {
    state->kernels->multiply_planes((lg_factors){rows, 1, state->size, rows, state->size},
                                    state->size, count, state->size, out);
}

static void compute_effects(fit_state *state) {
    const lg_profile *profile = state->profile;
    size_t size = state->size, poi_count = state->hyperparams.poi_count;
    lg_contrasts_compute(state->hyperparams.model, profile->counts, &state->contrasts);
    bool has_free_means = state->hyperparams.model == LG_IDENTITY;
    state->effect_count = has_free_means ? LG_VALUES : state->contrasts.count;
    state->degrees_of_freedom =
        (double)(has_free_means ? lg_count_nonempty_classes(profile->counts, LG_VALUES) - 1
                                : state->contrasts.rank);
    for (size_t value = 0; value < LG_VALUES; value++) {
        const double *deviations = profile->deviations + value * profile->stride;
        if (has_free_means && profile->counts[value])
            lg_add_scaled_vector(state->effects + value * size, deviations,
                                 1 / sqrt((double)profile->counts[value]), poi_count);
        for (size_t i = 0; i < state->contrasts.count && !has_free_means; i++)
            lg_add_scaled_vector(state->effects + i * size, deviations,
                                 state->contrasts.at[i][value], poi_count);
    }
}

/* A pseudo-observation with the total variance keeps the noise covariance positive. */
static void compute_noise_covariance(fit_state *state) {
    const lg_profile *profile = state->profile;
    size_t size = state->size, poi_count = state->hyperparams.poi_count;
    compute_scatter(state, state->effects, state->effect_count, state->noise);
    for (size_t i = 0; i < poi_count; i++)
        for (size_t j = 0; j < poi_count; j++)
            state->noise[i * size + j] =
                (profile->scatter[i * profile->stride + j] * (1 + 1 / profile->trace_count) -
                 state->noise[i * size + j]) /
                fmax(1, profile->trace_count - state->degrees_of_freedom);
    memcpy(state->whitener, state->noise, size * size * sizeof(double));
    for (size_t i = 0; i < poi_count; i++)
        state->whitener[i * size + i] *= 1 + state->hyperparams.shrinkage;
    state->noise_dimensions = (double)lg_compute_whitening_matrix(state->whitener, size, 1e-12);
    for (size_t at = 0; at < size * size; at++)
        state->noise_dimensions -= state->hyperparams.shrinkage *
                                   state->noise[at % size * (size + 1)] * state->whitener[at] *
                                   state->whitener[at];
}

/* Hardware that processes all subkeys in parallel leaks them with a common slope. */
static void share_slope(fit_state *state, double subkey_count) {
    double sharing = state->hyperparams.sharing,
           unit = state->contrasts.at[0][1] - state->contrasts.at[0][0];
    if (sharing == 0 || unit == 0)
        return;
    lg_scale_vector(state->effects, 1 - sharing, state->size);
    lg_add_scaled_vector(state->effects, state->profile->common_slope, sharing / unit,
                         state->hyperparams.poi_count);
    state->noise_dimensions *= pow(1 - sharing + sharing / subkey_count, 2) +
                               (subkey_count - 1) * pow(sharing / subkey_count, 2);
}

/* Linear discriminants: the leading eigenvectors of the whitened scatter between classes. */
static void compute_discriminants(fit_state *state) {
    size_t size = state->size,
           count = lg_min(lg_min(state->effect_count, MAX_RANK), state->hyperparams.poi_count);
    lg_matrix_copy(lg_matrix_transpose(lg_matrix_of(state->whitener, LG_F64, size, size)),
                   state->square, size);
    multiply_rows(state, state->effects, state->effect_count, state->square, state->whitened);
    compute_scatter(state, state->whitened, state->effect_count, state->square);
    bool is_spanned = count == state->effect_count;
    for (size_t d = 0; d < count; d++)
        for (size_t i = 0; i < size; i++)
            state->directions[d * size + i] = is_spanned ? state->whitened[d * size + i] : d == i;
    for (size_t step = 0; step < POWER_STEPS && !is_spanned && count < state->hyperparams.poi_count;
         step++) {
        multiply_rows(state, state->directions, count, state->square, state->product_rows);
        memcpy(state->directions, state->product_rows, count * size * sizeof(double));
        lg_orthonormalise_rows(state->directions, count, size);
    }
    lg_orthonormalise_rows(state->directions, count, size);
    double small[MAX_RANK * MAX_RANK], vectors[MAX_RANK * MAX_RANK];
    multiply_rows(state, state->directions, count, state->square, state->product_rows);
    for (size_t at = 0; at < count * count; at++)
        small[at] = lg_compute_dot_product(state->product_rows + at / count * size,
                                           state->directions + at % count * size, size);
    lg_compute_symmetric_eigenpairs(small, count, state->eigenvalues, vectors);
    state->kernels->multiply_planes((lg_factors){vectors, count, 1, state->directions, size}, count,
                                    count, size, state->product_rows);
    multiply_rows(state, state->product_rows, count, state->whitener, state->directions);
    state->dimensions = count;
}

/* Empirical Bayes: moves each centre from the linear fit towards its class mean. */
static void add_class_means(const fit_state *state, const double *sums, double noise,
                            double *centres) {
    const uint64_t *counts = state->profile->counts;
    double excess = -(state->degrees_of_freedom - (double)state->contrasts.rank) * noise;
    for (size_t value = 0; value < LG_VALUES; value++)
        if (counts[value])
            excess += pow(sums[value] - (double)counts[value] * centres[value], 2) /
                      (double)counts[value];
    double prior_variance = fmax(0, excess) / state->profile->trace_count;
    for (size_t value = 0; value < LG_VALUES && prior_variance > 0; value++)
        centres[value] += prior_variance * (sums[value] - (double)counts[value] * centres[value]) /
                          ((double)counts[value] * prior_variance + noise);
}

/* A direction maximises the apparent separation of the classes, so the centres are shrunk by the
 * fraction of its eigenvalue that noise explains. Returns false if noise explains all of it. */
static bool compute_centres(fit_state *state, size_t dimension, double noise) {
    const lg_profile *profile = state->profile;
    const double *direction = state->directions + dimension * state->size;
    double *centres = state->centres[dimension], eigenvalue = state->eigenvalues[dimension];
    if (dimension &&
        eigenvalue <=
            pow(sqrt(state->noise_dimensions) + sqrt(state->degrees_of_freedom * noise), 2))
        return false;
    double sums[LG_VALUES];
    bool has_free_means = state->hyperparams.model == LG_IDENTITY;
    for (size_t value = 0; value < LG_VALUES && has_free_means; value++)
        sums[value] = lg_compute_dot_product(
            direction, profile->deviations + value * profile->stride, state->size);
    for (size_t i = 0; i < state->contrasts.count; i++) {
        double effect =
            has_free_means
                ? lg_compute_dot_product(state->contrasts.at[i], sums, LG_VALUES)
                : lg_compute_dot_product(direction, state->effects + i * state->size, state->size);
        lg_add_scaled_vector(centres, state->contrasts.at[i], effect, LG_VALUES);
    }
    if (has_free_means)
        add_class_means(state, sums, noise, centres);
    double signal = eigenvalue - (state->degrees_of_freedom - 1) * noise;
    double shrink_factor =
        signal > 0 ? (signal - state->noise_dimensions) / (has_free_means ? signal : eigenvalue)
                   : 0;
    double origin = lg_compute_dot_product(direction, profile->mean, state->size);
    for (size_t value = 0; value < LG_VALUES; value++)
        centres[value] = origin + fmax(shrink_factor, 0.1) * centres[value];
    return true;
}

static lg_status fit_pooled_model(fit_state *state, lg_subkey_template *fitted) {
    size_t size = state->size, count = 0;
    multiply_rows(state, state->directions, state->dimensions, state->noise, state->product_rows);
    while (count < state->dimensions &&
           compute_centres(state, count,
                           lg_compute_dot_product(state->product_rows + count * size,
                                                  state->directions + count * size, size)))
        count++;
    /* New traces scatter more along a fitted direction than those it was fitted to. */
    double residual_df = state->profile->trace_count - state->degrees_of_freedom,
           small[MAX_RANK * MAX_RANK];
    double inflation =
        pow(residual_df / fmax(residual_df - state->noise_dimensions - 1, residual_df / 4), 2);
    for (size_t at = 0; at < count * count; at++)
        small[at] = inflation * lg_compute_dot_product(state->product_rows + at / count * size,
                                                       state->directions + at % count * size, size);
    lg_compute_whitening_matrix(small, count, 1e-9);
    fitted->dimension_count = count;
    LG_TRY(lg_subkey_template_allocate(fitted, state->hyperparams, NULL));
    size_t width = lg_pad_count(count),
           classes = lg_pad_count(lg_model_count_classes(state->hyperparams.model));
    for (size_t d = 0; d < count; d++) {
        double centres[LG_VALUES] = {0};
        for (size_t e = 0; e <= d; e++) {
            lg_add_scaled_vector(centres, state->centres[e], small[d * count + e], LG_VALUES);
            for (size_t i = 0; i < fitted->poi_count; i++)
                fitted->projection[i * width + d] +=
                    small[d * count + e] * state->directions[e * size + i];
        }
        double *slopes = fitted->coefficients + (1 + d) * classes;
        for (size_t value = 0; value < LG_VALUES; value++)
            slopes[lg_model_get_class(state->hyperparams.model, (uint8_t)value)] = centres[value];
        for (size_t c = 0; c < classes; c++)
            fitted->coefficients[c] -= slopes[c] * slopes[c] / 2;
    }
    return LG_OK;
}

/* Each class has pseudo-observations: several of the pooled noise, and one of the overall mean. */
static void fit_class_model(const fit_state *state, size_t class, lg_subkey_template *fitted) {
    size_t poi_count = fitted->poi_count,
           classes = lg_pad_count(lg_model_count_classes(state->hyperparams.model));
    double whitener[MAX_RANK * MAX_RANK], mean[MAX_RANK], prior_count = 2 * (double)poi_count + 8;
    const lg_products *products = state->profile->by_class;
    double count = (double)lg_products_get_count(products, class);
    for (size_t i = 0; i < poi_count; i++) {
        double *row = whitener + i * poi_count;
        mean[i] =
            (count * lg_products_get_column(products, class, i).mean + state->profile->mean[i]) /
            (count + 1);
        lg_products_read(products, class, (lg_span){i * (i + 1) / 2, i + 1}, row, NULL);
        for (size_t j = 0; j <= i; j++)
            row[j] =
                (row[j] + prior_count * state->noise[i * state->size + j]) / (count + prior_count);
        row[i] *= 1 + state->hyperparams.shrinkage;
    }
    lg_compute_whitening_matrix(whitener, poi_count, 0);
    double *constant = fitted->coefficients + class, *linear = constant + classes;
    for (const double *row = whitener; row < whitener + poi_count * poi_count; row += poi_count) {
        double centre = lg_compute_dot_product(row, mean, poi_count),
               *product = linear + poi_count * classes;
        double diagonal = row[(size_t)(row - whitener) / poi_count];
        *constant += (diagonal > 0 ? log(diagonal) : 0) - centre * centre / 2;
        for (size_t i = 0; i < poi_count; i++) {
            linear[i * classes] += centre * row[i];
            for (size_t j = 0; j <= i; j++, product += classes)
                *product -= row[i] * row[j] * (i == j ? 0.5 : 1);
        }
    }
}

static lg_status fit_class_models(const fit_state *state, lg_subkey_template *fitted) {
    fitted->dimension_count = fitted->poi_count;
    LG_TRY(lg_subkey_template_allocate(fitted, state->hyperparams, NULL));
    for (size_t i = 0; i < fitted->poi_count; i++)
        fitted->projection[i * lg_pad_count(fitted->poi_count) + i] = 1;
    for (size_t c = 0; c < lg_model_count_classes(state->hyperparams.model); c++)
        fit_class_model(state, c, fitted);
    return LG_OK;
}

lg_status lg_template_fit_subkey(const lg_profile *profile, lg_template_hyperparams hyperparams,
                                 size_t subkey_count, const lg_candidate_kernels *kernels,
                                 lg_subkey_template *fitted) {
    size_t size = lg_pad_count(hyperparams.poi_count),
           effects = hyperparams.model == LG_IDENTITY ? LG_VALUES : LG_BITS;
    LG_OWNED double *memory = NULL;
    LG_TRY(LG_NEW(memory, (2 * effects + 3 * size + 2 * MAX_RANK) * size, NULL));
    fit_state state = {profile, hyperparams, kernels, size, .effects = memory};
    state.whitened = state.effects + effects * size;
    state.noise = state.whitened + effects * size;
    state.whitener = state.noise + size * size;
    state.square = state.whitener + size * size;
    state.directions = state.square + size * size;
    state.product_rows = state.directions + MAX_RANK * size;
    fitted->poi_count = hyperparams.poi_count;
    compute_effects(&state);
    compute_noise_covariance(&state);
    if (hyperparams.per_class)
        return fit_class_models(&state, fitted);
    share_slope(&state, (double)subkey_count);
    compute_discriminants(&state);
    return fit_pooled_model(&state, fitted);
}
