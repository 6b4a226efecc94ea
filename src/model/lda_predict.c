/* The posteriors of an LDA or regression LDA model. */
#include <math.h>
#include <stdatomic.h>

#include "kernels/gaussian.h"
#include "math/linear.h"
#include "model/lda.h"
#include "util/gather.h"

/* Beyond this many bits, the sum over all classes is approximated. */
enum { MAX_SUMMED_BITS = 20, MAX_NEWTON_STEPS = 100, CLASSES_PER_TASK = 1 << 17 };

typedef struct {
    const lg_lda_model *model;
    const lg_gaussian_kernels *kernels;
    lg_matrix traces, classes;
    size_t rows_per_task;
    float *out, *tables;       /* the latter has a row of table_stride for each worker */
    atomic_size_t invalid_row; /* plus 1 */
} predict_args;

/* Subtracts from `point` the effect of the bits of `class` that the table lacks. */
static void remove_high_bits(const lg_lda_model *model, const lg_lda_variable_model *variable,
                             const double *point, uint64_t class, float *shifted) {
    for (size_t d = 0; d < variable->dimension_count; d++) {
        double value = point[d];
        for (uint64_t bits = model->bit_count ? class & ~(model->table_count - 1) : 0; bits;
             bits &= bits - 1)
            value -=
                variable
                    ->bit_effects[(size_t)__builtin_ctzll(bits) * variable->dimension_count + d];
        shifted[d] = (float)value;
    }
}

/* Returns ln of the sum of all classes' densities. Writes their logarithms to `out`, if not NULL.
 */
static double sum_densities(const predict_args *args, const lg_lda_variable_model *variable,
                            const double *point, float *table, float *out) {
    const lg_lda_model *model = args->model;
    double maximum = -INFINITY, sum = 0;
    for (uint64_t first = 0; first < model->info.class_count; first += model->table_count) {
        float shifted[LG_MAX_LDA_DIMENSIONS];
        remove_high_bits(model, variable, point, first, shifted);
        float *values = out && model->table_count == model->table_stride ? out + first : table;
        float top = args->kernels->compute_log_densities(
            shifted, variable->centres, variable->dimension_count, model->table_stride, values);
        if (top > maximum) {
            sum *= exp(maximum - top);
            maximum = top;
        }
        sum += args->kernels->sum_exponentials(values, model->table_stride, (float)maximum);
        for (size_t c = 0; out && values == table && c < model->table_count; c++)
            out[first + c] = table[c];
    }
    return maximum + log(sum);
}

/* The cumulant function of noise plus random bits at `tilt`, less tilt . point. Sets its gradient,
 * and the lower half of its Hessian. */
static double evaluate_cumulants(const lg_lda_model *model, const lg_lda_variable_model *variable,
                                 const double *point, const double *tilt, double *gradient,
                                 double *hessian) {
    size_t size = variable->dimension_count;
    double value = 0;
    for (size_t i = 0; i < size; i++) {
        double offset = variable->centres[i * model->table_stride] - point[i];
        value += tilt[i] * (tilt[i] / 2 + offset);
        gradient[i] = tilt[i] + offset;
        for (size_t j = 0; j <= i; j++)
            hessian[i * size + j] = i == j;
    }
    for (const double *effect = variable->bit_effects;
         effect < variable->bit_effects + model->bit_count * size; effect += size) {
        double exponent = lg_compute_dot_product(effect, tilt, size), p = 1 / (1 + exp(-exponent));
        value += fmax(exponent, 0) + log1p(exp(-fabs(exponent)));
        lg_add_scaled_vector(gradient, effect, p, size);
        for (size_t i = 0; i < size; i++)
            lg_add_scaled_vector(hessian + i * size, effect, p * (1 - p) * effect[i], i + 1);
    }
    return value;
}

/* The saddle-point approximation of sum_densities, by Newton's method with step halving. */
static double approximate_density_sum(const lg_lda_model *model,
                                      const lg_lda_variable_model *variable, const double *point) {
    size_t size = variable->dimension_count;
    double tilt[LG_MAX_LDA_BITS] = {0}, step[LG_MAX_LDA_BITS] = {0}, gradient[LG_MAX_LDA_BITS];
    double whitener[LG_MAX_LDA_BITS * LG_MAX_LDA_BITS], best = INFINITY, log_sum = 0;
    for (size_t iteration = 0; iteration < MAX_NEWTON_STEPS; iteration++) {
        double value = evaluate_cumulants(model, variable, point, tilt, gradient, whitener),
               decrement = 0;
        if (value > best) {
            lg_scale_vector(step, 0.5, size);
            lg_add_scaled_vector(tilt, step, -1, size);
            continue;
        }
        log_sum = best = value;
        lg_compute_whitening_matrix(whitener, size, 0);
        lg_scale_vector(step, 0, size);
        for (size_t i = 0; i < size; i++) {
            double component = lg_compute_dot_product(whitener + i * size, gradient, size);
            lg_add_scaled_vector(step, whitener + i * size, -component, size);
            decrement += component * component;
            log_sum += log(whitener[i * size + i]);
        }
        if (decrement < 1e-10)
            break;
        lg_add_scaled_vector(tilt, step, 1, size);
    }
    return log_sum;
}

static void predict_chosen_classes(const predict_args *args, const lg_lda_variable_model *variable,
                                   const double *point, size_t row, float *table, float *out) {
    const lg_lda_model *model = args->model;
    double log_sum = model->bit_count > MAX_SUMMED_BITS
                         ? approximate_density_sum(model, variable, point)
                         : sum_densities(args, variable, point, table, NULL);
    for (size_t i = 0; i < args->classes.columns; i++) {
        uint64_t class =
            (uint64_t)lg_matrix_get_value(args->classes, args->classes.rows > 1 ? row : 0, i);
        float shifted[LG_MAX_LDA_DIMENSIONS];
        remove_high_bits(model, variable, point, class, shifted);
        double squares = 0;
        for (size_t d = 0; d < variable->dimension_count; d++)
            squares +=
                pow(shifted[d] -
                        variable->centres[d * model->table_stride + class % model->table_count],
                    2);
        out[i] = (float)(-squares / 2 - log_sum);
    }
}

static void predict_rows(void *shared, size_t index, size_t worker) {
    predict_args *args = shared;
    const lg_lda_model *model = args->model;
    size_t width = args->classes.data ? args->classes.columns : model->info.class_count;
    lg_span rows = lg_get_chunk_span(args->traces.rows, args->rows_per_task, index);
    float *table = args->tables + worker * model->table_stride;
    float *restrict out = args->out + rows.first * model->info.variable_count * width;
    for (size_t row = rows.first; row < rows.first + rows.count; row++)
        for (size_t i = 0; i < model->info.variable_count; i++, out += width) {
            const lg_lda_variable_model *variable = &model->variables[i];
            double values[LG_MAX_LDA_POIS], point[LG_MAX_LDA_DIMENSIONS];
            size_t count = variable->poi_count;
            lg_matrix_gather_row(args->traces, row, variable->pois, count, 0, values);
            lg_add_scaled_vector(values, variable->means, -1, count);
            for (size_t d = 0; d < variable->dimension_count; d++) {
                point[d] = lg_compute_dot_product(variable->projection + d * count, values, count);
                if (!(fabs(point[d]) < 1e12))
                    args->invalid_row = row + 1;
            }
            if (args->classes.data) {
                predict_chosen_classes(args, variable, point, row, table, out);
                continue;
            }
            float log_sum = (float)sum_densities(args, variable, point, table, out);
            for (size_t c = 0; c < width; c++)
                out[c] -= log_sum;
        }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the tasks write to `out`
lg_status lg_lda_predict_log_proba(const lg_lda_model *model, lg_context *context, lg_matrix traces,
                                   lg_matrix classes, float *out, lg_error *error) {
    for (size_t i = 0; i < model->info.variable_count; i++)
        LG_TRY(lg_lda_check_width(model->variables[i].pois, model->variables[i].poi_count,
                                  model->sample_count, traces, error));
    if (classes.data && classes.rows != 1 && classes.rows != traces.rows)
        return lg_fail(error, LG_BAD_INPUT,
                       "classes has %zu rows; expected 1, or one for each of the %zu traces",
                       classes.rows, traces.rows);
    if (classes.data)
        LG_TRY(lg_check_class_values(classes, "classes", model->info.class_count, error));
    LG_OWNED float *tables = NULL;
    LG_TRY(LG_NEW(tables, lg_context_get_thread_count(context) * model->table_stride, error));
    predict_args args = {model,
                         lg_gaussian_kernels_select(context),
                         traces,
                         classes,
                         lg_max(1, CLASSES_PER_TASK / lg_max(1, model->info.variable_count) /
                                       lg_max(256, model->info.class_count)),
                         out,
                         tables};
    LG_TRY(lg_run_tasks(context, lg_ceil_div(traces.rows, args.rows_per_task), predict_rows, &args,
                        error));
    if (args.invalid_row)
        return lg_fail(error, LG_BAD_INPUT, "trace %zu has a NaN, infinite or over-range value",
                       args.invalid_row - 1);
    return LG_OK;
}
