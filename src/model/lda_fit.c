/* From the sums of LDA or regression LDA to a projection and the means of the classes. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/gaussian.h"
#include "math/linear.h"
#include "model/lda.h"

/* Regression LDA tabulates the means for this many low bits. */
enum { TABLE_BITS = 8 };
/* Relative to the total variance; keeps noiseless traces finite. */
static const double MIN_NOISE = 1e-12;
/* Pads the table with classes that no trace is near. */
static const float DISTANT_CENTRE = 1e15F;

/* Matrices are packed, with rows of `size`, the POI count. */
typedef struct {
    const lg_lda *lda;
    const lg_lda_variable *variable;
    lg_lda_variable_model *model;
    size_t size, effect_count, degrees_of_freedom;
    double *effects; /* their outer products sum to the scatter between classes */
    double *between, *whitener, *product, *eigenvalues;
    double bit_whitener[LG_MAX_LDA_BITS * LG_MAX_LDA_BITS];
} fit_state;

static double get_mean(const fit_state *state, size_t feature) {
    const lg_lda_variable *variable = state->variable;
    size_t one = variable->poi_count;
    return state->lda->replicas[variable->product_offset + lg_max(feature, one) * variable->stride +
                                lg_min(feature, one)] /
           (double)state->lda->trace_count;
}

/* For j <= i. */
static double get_scatter(const fit_state *state, size_t i, size_t j) {
    return state->lda->replicas[state->variable->product_offset + i * state->variable->stride + j] -
           get_mean(state, i) * get_mean(state, j) * (double)state->lda->trace_count;
}

static const double *get_class_sums(const fit_state *state, size_t class) {
    return state->lda->replicas + state->variable->class_offset + class * (state->size + 1);
}

static void compute_class_effects(fit_state *state) {
    size_t size = state->size, class_count = 0;
    for (size_t c = 0; c < state->effect_count; c++) {
        const double *sums = get_class_sums(state, c);
        class_count += sums[size] > 0;
        for (size_t i = 0; i < size && sums[size] > 0; i++)
            state->effects[c * size + i] =
                (sums[i] - sums[size] * state->model->means[i]) / sqrt(sums[size]);
    }
    state->degrees_of_freedom = class_count - 1;
}

static void compute_bit_effects(fit_state *state) {
    size_t size = state->size, count = state->effect_count;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j <= i; j++)
            state->bit_whitener[i * count + j] = get_scatter(state, size + 1 + i, size + 1 + j);
    state->degrees_of_freedom = lg_compute_whitening_matrix(state->bit_whitener, count, 1e-9);
    for (size_t bit = 0; bit < count; bit++)
        for (size_t poi = 0; poi < size; poi++)
            for (size_t i = bit; i < count; i++)
                state->effects[i * size + poi] +=
                    state->bit_whitener[i * count + bit] * get_scatter(state, size + 1 + bit, poi);
}

/* out = left x right^T */
static void multiply_transposed(const double *left, const double *right, size_t size, double *out) {
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++)
            out[i * size + j] = lg_compute_dot_product(left + i * size, right + j * size, size);
}

/* The leading eigenvectors of the scatter between classes, once the noise is whitened. */
static void compute_projection(fit_state *state) {
    size_t size = state->size;
    for (const double *effect = state->effects;
         effect < state->effects + state->effect_count * size; effect += size)
        for (size_t i = 0; i < size; i++)
            lg_add_scaled_vector(state->between + i * size, effect, effect[i], size);
    double residual_df =
        fmax(1, (double)state->lda->trace_count - 1 - (double)state->degrees_of_freedom);
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j <= i; j++)
            state->whitener[i * size + j] =
                (get_scatter(state, i, j) * (i == j ? 1 + MIN_NOISE : 1) -
                 state->between[i * size + j]) /
                residual_df;
    lg_compute_whitening_matrix(state->whitener, size, 1e-15);
    multiply_transposed(state->whitener, state->between, size, state->product);
    multiply_transposed(state->product, state->whitener, size, state->between);
    lg_compute_symmetric_eigenpairs(state->between, size, state->eigenvalues, state->product);
    for (size_t d = 0; d < state->model->dimension_count; d++)
        for (size_t i = 0; i < size; i++)
            lg_add_scaled_vector(state->model->projection + d * size, state->whitener + i * size,
                                 state->product[d * size + i], size);
}

static void compute_centres(const fit_state *state, const lg_lda_model *lda_model,
                            size_t dimension) {
    lg_lda_variable_model *model = state->model;
    const double *direction = model->projection + dimension * state->size;
    float *centres = model->centres + dimension * lda_model->table_stride;
    size_t bit_count = lda_model->bit_count, size = state->size;
    double origin = 0, slopes[LG_MAX_LDA_BITS] = {0};
    for (size_t i = 0; i < bit_count; i++)
        lg_add_scaled_vector(slopes, state->bit_whitener + i * bit_count,
                             lg_compute_dot_product(direction, state->effects + i * size, size),
                             bit_count);
    for (size_t bit = 0; bit < bit_count; bit++) {
        model->bit_effects[bit * model->dimension_count + dimension] = slopes[bit];
        origin -= slopes[bit] * get_mean(state, size + 1 + bit);
    }
    for (size_t c = 0; c < lda_model->table_count; c++) {
        double centre = origin, count = bit_count ? 0 : get_class_sums(state, c)[size];
        for (size_t bit = 0; bit < bit_count; bit++)
            centre += c >> bit & 1 ? slopes[bit] : 0;
        if (count > 0)
            centre =
                lg_compute_dot_product(direction, state->effects + c * size, size) / sqrt(count);
        centres[c] = (float)centre;
    }
    for (size_t c = lda_model->table_count; c < lda_model->table_stride; c++)
        centres[c] = DISTANT_CENTRE;
}

typedef struct {
    const lg_lda *lda;
    lg_lda_model *model;
    atomic_size_t empty_class_count;
    atomic_bool is_out_of_memory;
} fit_args;

static lg_status fit_variable(fit_args *args, size_t index) {
    const lg_lda *lda = args->lda;
    const lg_lda_variable *variable = &lda->variables[index];
    lg_lda_variable_model *model = &args->model->variables[index];
    size_t size = variable->poi_count,
           effect_count = lda->bit_count ? lda->bit_count : lda->class_count;
    size_t dimension_count =
        lg_min(lg_min(lda->dimension_count, size), effect_count - !lda->bit_count);
    *model = (lg_lda_variable_model){size, dimension_count};
    LG_TRY(LG_NEW(model->pois, size, NULL));
    LG_TRY(LG_NEW(model->means, size, NULL));
    LG_TRY(LG_NEW(model->projection, dimension_count * size, NULL));
    LG_TRY(LG_NEW(model->centres, dimension_count * args->model->table_stride, NULL));
    LG_TRY(LG_NEW(model->bit_effects, dimension_count * LG_MAX_LDA_BITS, NULL));
    memcpy(model->pois, variable->pois, size * sizeof *model->pois);
    LG_OWNED double *memory = NULL;
    LG_TRY(LG_NEW(memory, (effect_count + 3 * size + 1) * size, NULL));
    fit_state state = {lda, variable, model, size, effect_count, .effects = memory};
    state.between = memory + effect_count * size;
    state.whitener = state.between + size * size;
    state.product = state.whitener + size * size;
    state.eigenvalues = state.product + size * size;
    for (size_t i = 0; i < size; i++)
        model->means[i] = get_mean(&state, i);
    (lda->bit_count ? compute_bit_effects : compute_class_effects)(&state);
    args->empty_class_count += lda->bit_count ? 0 : effect_count - 1 - state.degrees_of_freedom;
    compute_projection(&state);
    for (size_t d = 0; d < dimension_count; d++)
        compute_centres(&state, args->model, d);
    lg_add_scaled_vector(model->means, variable->pivots, 1, size);
    return LG_OK;
}

static void run_fit_task(void *shared, size_t index, size_t worker) {
    (void)worker;
    fit_args *args = shared;
    if (fit_variable(args, index) != LG_OK)
        args->is_out_of_memory = true;
}

lg_status lg_lda_fit_model(lg_lda *lda, lg_context *context, lg_lda_model **model,
                           lg_error *error) {
    size_t max_poi_count = 0;
    for (size_t i = 0; i < lda->variable_count; i++)
        max_poi_count = lg_max(max_poi_count, lda->variables[i].poi_count);
    if (lda->trace_count <= max_poi_count + lda->bit_count + 1)
        return lg_fail(
            error, LG_BAD_INPUT, "there are %llu traces; the noise covariance needs more than %zu",
            (unsigned long long)lda->trace_count, max_poi_count + (size_t)lda->bit_count + 1);
    lg_lda_reduce_replicas(lda);
    LG_SCOPED(lg_lda_model) fitted = NULL;
    LG_TRY(LG_NEW(fitted, 1, error));
    size_t table_count =
        lda->bit_count ? (size_t)1 << lg_min(lda->bit_count, TABLE_BITS) : lda->class_count;
    *fitted = (lg_lda_model){{lda->trace_count, lda->class_count, lda->variable_count},
                             lda->bit_count,
                             lda->sample_count,
                             table_count,
                             lg_round_up(table_count, LG_GAUSSIAN_WIDTH)};
    LG_TRY(LG_NEW(fitted->variables, lda->variable_count, error));
    fit_args args = {lda, fitted};
    LG_TRY(lg_run_tasks(context, lda->variable_count, run_fit_task, &args, error));
    if (args.is_out_of_memory)
        return lg_fail(error, LG_NO_MEMORY, "out of memory for the model");
    fitted->info.empty_class_count = args.empty_class_count;
    *model = LG_TAKE(fitted);
    return LG_OK;
}

lg_lda_info lg_lda_model_get_info(const lg_lda_model *model) {
    return model->info;
}

void lg_lda_model_destroy(lg_lda_model *model) {
    if (!model)
        return;
    for (size_t i = 0; model->variables && i < model->info.variable_count; i++) {
        lg_lda_variable_model *variable = &model->variables[i];
        lg_release(variable->pois);
        lg_release(variable->means);
        lg_release(variable->projection);
        lg_release(variable->centres);
        lg_release(variable->bit_effects);
    }
    lg_release(model->variables);
    lg_release(model);
}
