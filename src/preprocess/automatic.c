/* Every candidate stage leaves the size of a localised leak unchanged, so the variance among the
 * traces measures their noise before and after it. */
#include "preprocess/automatic.h"

#include <math.h>
#include <string.h>

#include "preprocess/reference_search.h"

enum {
    MIN_TRACES = 16,
    MIN_WAVEFORM_SAMPLES = 64, /* in shorter traces, a leak is not localised */
    MIN_SEGMENT_ROWS = 20,
    MEASURED_ROWS = 128,
    PROBED_ROWS = 24,
    SAMPLES_PER_DIMENSION = 16,
    MAX_COMPONENTS = 8,
    LOCAL_WINDOWS = 8,
    MAX_LOCAL_WIDTH = 128,
};

/* The fractions of the variance that may remain after a stage, if it is to be kept. */
static const double MAX_AFTER_CENTRING = 0.8, MAX_AFTER_PROJECTION = 0.34, MAX_AFTER_WARPING = 0.5,
                    MAX_AFTER_NORMALIZING = 0.5;
static const double MAX_REJECTED_FRACTION = 0.1;

/* Warping also reduces the variance of aligned traces, at the cost of their leakage. Only traces
 * that were misaligned get a sharper mean trace from it. */
static const double MIN_WARPING_SIGNAL_GAIN = 1.15;

typedef struct {
    double variance;        /* among the traces, in the middle three quarters of the samples */
    double signal_variance; /* of the mean trace over those samples */
    double within_variance; /* the same within the segments */
    double correlation;     /* of adjacent samples' deviations */
    double top_fraction;    /* a lower bound of the first principal component's share */
} noise_level;

static double compute_within_squares(const lg_float_rows *rows, lg_trace_subset subset,
                                     double *degrees_of_freedom) {
    double squares = 0;
    for (size_t row = 1; row < rows->rows; row++) {
        if (subset.segments[row * subset.traces.rows / rows->rows] !=
            subset.segments[(row - 1) * subset.traces.rows / rows->rows])
            continue;
        squares += rows->kernels->compute_squared_distance(lg_float_rows_get_row(rows, row),
                                                           lg_float_rows_get_row(rows, row - 1),
                                                           rows->columns) /
                   2;
        ++*degrees_of_freedom;
    }
    return squares;
}

static lg_status measure_noise(lg_pipeline *pipeline, noise_level *noise, lg_error *error) {
    lg_trace_subset subset;
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
    size_t margin = subset.traces.columns / 8, count = subset.traces.columns - 2 * margin;
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED float *mean = NULL;
    LG_TRY(lg_float_rows_load(pipeline->context,
                              lg_matrix_slice_columns(subset.traces, (lg_span){margin, count}),
                              MEASURED_ROWS, &rows, error));
    LG_TRY(LG_NEW(mean, count, error));
    lg_float_rows_centre(&rows, mean);
    double squares = 0, lagged = 0, cross_squares = 0, own_squares = 0, degrees_of_freedom = 0,
           previous = 0;
    for (size_t row = 0; row < rows.rows; row++) {
        const float *values = lg_float_rows_get_row(&rows, row);
        double row_squares = rows.kernels->compute_dot_product(values, values, count);
        double cross = row ? rows.kernels->compute_dot_product(values, values - count, count) : 0;
        lagged += rows.kernels->compute_dot_product(values, values + 1, count - 1);
        squares += row_squares, cross_squares += cross * cross,
            own_squares += row_squares * previous;
        previous = row_squares;
    }
    double within_squares = compute_within_squares(&rows, subset, &degrees_of_freedom);
    *noise = (noise_level){squares / (double)((rows.rows - 1) * count),
                           rows.kernels->centre_values(mean, count, &(float){0}) / (double)count,
                           within_squares / (degrees_of_freedom * (double)count), lagged / squares,
                           cross_squares / own_squares};
    return LG_OK;
}

/* Keeps the stage if at most `max_fraction` of the variance remains, and then updates `noise`. */
static lg_status try_stage(lg_pipeline *pipeline, lg_stage_spec spec, double max_fraction,
                           noise_level *noise, lg_error *error) {
    noise_level after;
    LG_TRY(lg_pipeline_append_stage(pipeline, spec, error));
    LG_TRY(measure_noise(pipeline, &after, error));
    if (after.variance < max_fraction * noise->variance &&
        (spec.ops != &lg_elastic_stage ||
         after.signal_variance > MIN_WARPING_SIGNAL_GAIN * noise->signal_variance))
        *noise = after;
    else
        lg_pipeline_remove_last_stage(pipeline);
    return LG_OK;
}

/* Rare outliers may all lie outside the subset, so this reads every trace. Few samples give a
 * distance with long tails, and a higher limit. */
static lg_status try_rejection(lg_pipeline *pipeline, lg_error *error) {
    size_t sample_count = pipeline->output.shape.samples,
           earlier_count = pipeline->rejected_rows.excluded_count;
    lg_stage_spec spec = {&lg_reject_stage, {5 + floor(20 / (double)sample_count)}, 1};
    lg_trace_subset before, after;
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &before, error));
    LG_TRY(lg_pipeline_append_stage(pipeline, spec, error));
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &after, error));
    if ((double)after.traces.rows >= (1 - MAX_REJECTED_FRACTION) * (double)before.traces.rows)
        LG_TRY(lg_pipeline_measure_features(pipeline, earlier_count || pipeline->stage_count > 1,
                                            error));
    if (pipeline->rejected_rows.excluded_count == earlier_count)
        lg_pipeline_remove_last_stage(pipeline);
    return LG_OK;
}

static lg_status match_rows(lg_context *context, const lg_float_rows *rows, const float *pattern,
                            lg_search_layout layout, lg_match matches[PROBED_ROWS],
                            lg_error *error) {
    LG_OWNED char *memory = NULL;
    LG_TRY(LG_NEW(memory, lg_aligner_get_size(&layout), error));
    lg_aligner *aligner = lg_aligner_init(memory, context, &layout);
    lg_aligner_set_pattern(aligner, pattern);
    for (size_t row = 0; row < rows->rows; row++)
        matches[row] =
            lg_aligner_match_row(aligner, lg_get_row(lg_float_rows_get_matrix(rows), row));
    return LG_OK;
}

static lg_status load_probed_rows(lg_pipeline *pipeline, lg_float_rows *rows, lg_error *error) {
    lg_trace_subset subset;
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
    return lg_float_rows_load(pipeline->context, subset.traces, PROBED_ROWS, rows, error);
}

/* A quick test that spares aligned captures the cost of fitting: whether any trace matches the mean
 * trace, or the first one, better when it is shifted, and better than chance. */
static lg_status detect_static_shifts(lg_pipeline *pipeline, bool *is_shifted, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED float *mean = NULL;
    LG_TRY(load_probed_rows(pipeline, &rows, error));
    LG_TRY(LG_NEW(mean, rows.columns, error));
    lg_float_rows_compute_mean(&rows, mean);
    size_t width = lg_min(rows.columns / 2, 4096), first = (rows.columns - width) / 2;
    lg_search_layout layout =
        lg_plan_search((lg_span){first, width}, rows.columns / 4, rows.columns);
    double chance = fmin(0.5, 5 / sqrt((double)width));
    *is_shifted = false;
    for (size_t i = 0; i < 2 && !*is_shifted; i++) {
        lg_match matches[PROBED_ROWS];
        LG_TRY(match_rows(pipeline->context, &rows, (i ? mean : rows.values) + first, layout,
                          matches, error));
        for (const lg_match *match = matches; match < matches + rows.rows; match++)
            *is_shifted |= match->shift && match->best > chance &&
                           1 - match->best < 0.98 * (1 - match->unshifted);
    }
    return LG_OK;
}

/* Whether short windows of the first trace recur in the others at other positions. Gaussian noise
 * is reversible in time, so the reversed window shows how well chance alone matches. */
static lg_status detect_local_shifts(lg_pipeline *pipeline, bool *is_shifted, lg_error *error) {
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(load_probed_rows(pipeline, &rows, error));
    size_t count = rows.columns, width = lg_min(lg_max(count / 16, 32), MAX_LOCAL_WIDTH),
           shifted_count = 0;
    for (size_t i = 0; i < LOCAL_WINDOWS; i++) {
        lg_span window = {count / 16 + i * (count - count / 8 - width) / (LOCAL_WINDOWS - 1),
                          width};
        lg_search_layout layout = lg_plan_search(window, lg_min(count / 4, 256), count);
        lg_match matches[PROBED_ROWS], chance[PROBED_ROWS];
        float reversed[MAX_LOCAL_WIDTH];
        for (size_t j = 0; j < width; j++)
            reversed[j] = rows.values[window.first + width - 1 - j];
        LG_TRY(match_rows(pipeline->context, &rows, rows.values + window.first, layout, matches,
                          error));
        LG_TRY(match_rows(pipeline->context, &rows, reversed, layout, chance, error));
        for (size_t row = 1; row < rows.rows; row++)
            shifted_count +=
                matches[row].best > 0.7F &&
                2 * (1 - matches[row].best) < 1 - fmaxf(matches[row].unshifted, chance[row].best);
    }
    *is_shifted = shifted_count * 10 >= LOCAL_WINDOWS * rows.rows;
    return LG_OK;
}

/* Keeps elastic alignment; and the static one before it, if there is one, only where that helps. */
static lg_status try_warping(lg_pipeline *pipeline, bool follows_alignment, noise_level unaligned,
                             noise_level *noise, lg_error *error) {
    size_t stage_count = pipeline->stage_count;
    LG_TRY(
        try_stage(pipeline, (lg_stage_spec){&lg_elastic_stage}, MAX_AFTER_WARPING, noise, error));
    if (!follows_alignment || pipeline->stage_count == stage_count)
        return LG_OK;
    lg_stage_spec alignment = pipeline->stages[stage_count - 1].spec,
                  warping = pipeline->stages[stage_count].spec;
    lg_pipeline_remove_last_stage(pipeline);
    lg_pipeline_remove_last_stage(pipeline);
    LG_TRY(try_stage(pipeline, warping, 1.2 * noise->variance / unaligned.variance, &unaligned,
                     error));
    if (pipeline->stage_count == stage_count) {
        *noise = unaligned;
        return LG_OK;
    }
    LG_TRY(lg_pipeline_append_stage(pipeline, alignment, error));
    return lg_pipeline_append_stage(pipeline, warping, error);
}

/* Shifts can also match noise to the pattern, the better the fewer independent samples it has. */
static lg_status try_alignment(lg_pipeline *pipeline, noise_level *noise, lg_error *error) {
    double r2 = noise->correlation * noise->correlation;
    double independent_count = (double)pipeline->output.shape.samples * (1 - r2) / (1 + r2);
    bool is_shifted = false;
    size_t stage_count = pipeline->stage_count;
    noise_level unaligned = *noise;
    LG_TRY(detect_static_shifts(pipeline, &is_shifted, error));
    if (is_shifted)
        LG_TRY(try_stage(pipeline, (lg_stage_spec){&lg_align_stage},
                         fmax(0.2, 0.95 - 30 / independent_count), noise, error));
    LG_TRY(detect_local_shifts(pipeline, &is_shifted, error));
    return is_shifted
               ? try_warping(pipeline, pipeline->stage_count > stage_count, unaligned, noise, error)
               : LG_OK;
}

/* A component that few samples carry may be the leak itself. */
static bool has_local_component(const lg_stage *stage) {
    size_t count = stage->input.samples;
    const float *end = (const float *)((const char *)stage->table + stage->table_bytes);
    for (const float *vector = (const float *)stage->table + count; vector < end; vector += count) {
        double fourth_powers = 0;
        for (size_t i = 0; i < count; i++)
            fourth_powers += (double)vector[i] * vector[i] * vector[i] * vector[i];
        if (fourth_powers * (double)count > 6) /* a sine has 1.5, and Gaussian noise 3 */
            return true;
    }
    return false;
}

/* Keeps the smallest subspace beyond which little more variance is removed, if that removes enough.
 */
static lg_status try_projection(lg_pipeline *pipeline, const lg_stage_ops *ops, noise_level *noise,
                                lg_error *error) {
    bool is_degree = ops == &lg_detrend_stage;
    size_t max_dimensions = lg_min(is_degree ? 16 : MAX_COMPONENTS,
                                   pipeline->output.shape.samples / SAMPLES_PER_DIMENSION);
    lg_trace_subset subset;
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
    if (!is_degree)
        max_dimensions = lg_min(max_dimensions, subset.traces.rows / 16);
    if (!(noise->top_fraction > 0.04) || (is_degree && !(noise->correlation > 0.5)))
        return LG_OK;
    lg_stage_spec best = {0};
    double best_variance = noise->variance;
    for (size_t dimensions = 1; dimensions <= max_dimensions; dimensions *= 2) {
        lg_stage_spec spec = {ops, {(double)(dimensions - is_degree)}, 1};
        noise_level after;
        LG_TRY(lg_pipeline_append_stage(pipeline, spec, error));
        LG_TRY(measure_noise(pipeline, &after, error));
        bool is_local =
            !is_degree && has_local_component(&pipeline->stages[pipeline->stage_count - 1]);
        lg_pipeline_remove_last_stage(pipeline);
        if (is_local)
            break;
        if (after.variance < 0.7 * best_variance)
            best = spec, best_variance = after.variance;
    }
    return best_variance < MAX_AFTER_PROJECTION * noise->variance
               ? try_stage(pipeline, best, 1, noise, error)
               : LG_OK;
}

/* `first_ops`, which may be NULL, comes before alignment. If it is not kept, `variance` is
 * infinite. */
static lg_status build_sequence(lg_pipeline *pipeline, const lg_stage_ops *first_ops,
                                noise_level noise, double *variance, lg_error *error) {
    size_t stage_count = pipeline->stage_count;
    *variance = INFINITY;
    if (first_ops)
        LG_TRY(try_projection(pipeline, first_ops, &noise, error));
    if (first_ops && pipeline->stage_count == stage_count)
        return LG_OK;
    LG_TRY(try_alignment(pipeline, &noise, error));
    if (noise.top_fraction > 0.1)
        LG_TRY(try_stage(pipeline, (lg_stage_spec){&lg_normalize_stage}, MAX_AFTER_NORMALIZING,
                         &noise, error));
    LG_TRY(try_projection(pipeline, &lg_detrend_stage, &noise, error));
    LG_TRY(try_projection(pipeline, &lg_components_stage, &noise, error));
    *variance = noise.variance;
    return LG_OK;
}

/* Interference misleads alignment, and misalignment looks like interference. So both orders are
 * tried, and a later sequence has to be clearly better: removed components take some leakage with
 * them. */
static lg_status select_sequence(lg_pipeline *pipeline, noise_level noise, lg_error *error) {
    const lg_stage_ops *const FIRST_STAGES[] = {&lg_detrend_stage, NULL, &lg_components_stage};
    lg_stage_spec best[LG_MAX_STAGES];
    size_t first = pipeline->stage_count, best_count = first;
    double best_variance = INFINITY;
    for (size_t i = 0; i < LG_COUNT(FIRST_STAGES); i++) {
        double variance = 0;
        LG_TRY(build_sequence(pipeline, FIRST_STAGES[i], noise, &variance, error));
        if (variance < (FIRST_STAGES[i] == &lg_components_stage ? 0.3 : 0.7) * best_variance) {
            best_variance = variance;
            for (best_count = first; best_count < pipeline->stage_count; best_count++)
                best[best_count] = pipeline->stages[best_count].spec;
        }
        while (pipeline->stage_count > first)
            lg_pipeline_remove_last_stage(pipeline);
    }
    for (size_t i = first; i < best_count; i++)
        LG_TRY(lg_pipeline_append_stage(pipeline, best[i], error));
    return LG_OK;
}

lg_status lg_pipeline_select_stages(lg_pipeline *pipeline, bool allows_centring, lg_error *error) {
    LG_TRY(lg_source_count_traces(&pipeline->output, error));
    lg_source_shape shape = pipeline->output.shape;
    if (shape.traces < MIN_TRACES || shape.samples == 0)
        return LG_OK;
    LG_TRY(try_rejection(pipeline, error));
    size_t first = pipeline->stage_count;
    noise_level noise;
    LG_TRY(measure_noise(pipeline, &noise, error));
    if (allows_centring && pipeline->segments.count > 1 &&
        shape.traces >= MIN_SEGMENT_ROWS * pipeline->segments.count &&
        noise.within_variance < MAX_AFTER_CENTRING * noise.variance)
        LG_TRY(try_stage(pipeline, (lg_stage_spec){&lg_centre_stage}, MAX_AFTER_CENTRING, &noise,
                         error));
    if (shape.samples >= MIN_WAVEFORM_SAMPLES && noise.variance > 0 && noise.variance < INFINITY)
        LG_TRY(select_sequence(pipeline, noise, error));
    return pipeline->stage_count > first ? try_rejection(pipeline, error) : LG_OK;
}

/* A sinusoid, like a smooth baseline, satisfies m[i - 1] + m[i + 1] = c m[i]. */
lg_status lg_pipeline_detect_waveform(lg_pipeline *pipeline, bool *has_waveform, lg_error *error) {
    lg_trace_subset subset;
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED float *mean = NULL;
    noise_level noise;
    LG_TRY(measure_noise(pipeline, &noise, error));
    LG_TRY(lg_pipeline_get_subset(pipeline, pipeline->stage_count, &subset, error));
    LG_TRY(lg_float_rows_load(pipeline->context, subset.traces, MEASURED_ROWS, &rows, error));
    LG_TRY(LG_NEW(mean, rows.columns, error));
    lg_float_rows_compute_mean(&rows, mean);
    rows.kernels->centre_values(mean, rows.columns, &(float){0});
    double squares = 0, products = 0, neighbour_squares = 0, count = 0;
    for (size_t i = rows.columns / 8 + 1; i + 1 < rows.columns - rows.columns / 8; i++, count++) {
        double neighbours = (double)mean[i - 1] + mean[i + 1];
        squares += (double)mean[i] * mean[i];
        products += neighbours * mean[i];
        neighbour_squares += neighbours * neighbours;
    }
    double residual = (neighbour_squares - products * products / squares) / count;
    *has_waveform =
        residual > fmax(noise.signal_variance / 50, 50 * noise.variance / (double)rows.rows);
    return LG_OK;
}
