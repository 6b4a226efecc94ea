/* Static alignment: each trace is shifted as a whole to match a pattern, which the table holds. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "preprocess/reference_search.h"

enum {
    MIN_PATTERN_LENGTH = 3,
    MIN_SEARCHED_SAMPLES = 8,
    MIN_VERIFIED_ROWS = 8,
    MAX_VERIFIED_ROWS = 64
};

/* The arguments are the pattern's positions A and B in the file, and the largest shift. */
static lg_search_layout get_search_layout(const lg_stage *stage) {
    const lg_source_shape *input = &stage->input;
    size_t first = ((size_t)stage->spec.arguments[0] - input->first_sample) / input->sample_step;
    size_t end = ((size_t)stage->spec.arguments[1] - input->first_sample) / input->sample_step;
    size_t max_shift = (size_t)lg_stage_get_argument(stage, 2, 0x1p40) / input->sample_step;
    return lg_plan_search((lg_span){first, end - first}, max_shift, input->samples);
}

static lg_status configure_alignment(lg_stage *stage, lg_error *error) {
    const lg_source_shape *input = &stage->input;
    if (stage->spec.argument_count < 2)
        return lg_fail(error, LG_BAD_USAGE, "--preprocess %s: expected align%s",
                       lg_stage_format_spec(&stage->spec).text, lg_align_stage.usage);
    double end = (double)lg_get_sample_position(input, input->samples);
    double min_length = (double)(MIN_PATTERN_LENGTH * input->sample_step);
    LG_TRY(lg_stage_check_argument(stage, 0, (double)input->first_sample, end - min_length, true,
                                   error));
    LG_TRY(
        lg_stage_check_argument(stage, 1, stage->spec.arguments[0] + min_length, end, true, error));
    LG_TRY(lg_stage_check_argument(stage, 2, 1, 0x1p30, true, error));
    lg_search_layout layout = get_search_layout(stage);
    stage->table_bytes = layout.pattern.count * sizeof(float);
    stage->scratch_bytes = lg_aligner_get_size(&layout);
    return LG_OK;
}

static void init_aligner(const lg_stage *stage, void *scratch) {
    lg_search_layout layout = get_search_layout(stage);
    lg_aligner_set_pattern(lg_aligner_init(scratch, stage->context, &layout), stage->table);
}

/* The variance along the mean of `rows`, each moved by its shift if `matches` is set. */
static double compute_mean_trace_energy(const lg_float_rows *rows, const lg_match *matches,
                                        float *mean) {
    size_t count = rows->columns;
    memset(mean, 0, count * sizeof *mean);
    for (size_t row = 0; row < rows->rows; row++) {
        float *values = lg_float_rows_get_row(rows, row);
        ptrdiff_t shift = matches ? matches[row].shift : 0;
        size_t early = shift < 0 ? (size_t)-shift : 0, late = shift > 0 ? (size_t)shift : 0;
        rows->kernels->centre_values(values, count, &(float){0});
        rows->kernels->add_scaled_values(values + late, 1, count - early - late, mean + early);
    }
    return rows->kernels->compute_dot_product(mean, mean, count);
}

/* Windows that match a real feature correlate with each other about as well as with the pattern.
 * Windows that match noise by chance, with correlation r, correlate only through it: r^2. If they
 * all match some other feature, the first trace has that elsewhere. And poor matches must not blur
 * the mean trace. */
static lg_status verify_feature(const lg_stage *stage, lg_aligner *aligner, lg_matrix subset,
                                lg_error *error) {
    const lg_signal_kernels *kernels = lg_signal_kernels_select(stage->context);
    lg_span pattern = get_search_layout(stage).pattern;
    LG_OWNED float *window = NULL;
    LG_TRY(LG_NEW(window, 2 * pattern.count, error));
    float *sum = window + pattern.count, mean = 0;
    double count = 0, correlation = 0, shifted_count = 0;
    lg_match matches[MAX_VERIFIED_ROWS] = {0};
    subset.rows = lg_min(subset.rows, MAX_VERIFIED_ROWS);
    for (size_t row = 1; row < subset.rows; row++) {
        lg_match match = matches[row] = lg_aligner_match_row(aligner, lg_get_row(subset, row));
        lg_span matched = {pattern.first + (size_t)match.shift, pattern.count};
        kernels->load_row(lg_matrix_slice_columns(lg_get_row(subset, row), matched), window);
        double squares = kernels->centre_values(window, pattern.count, &mean);
        if (!(squares > 0))
            continue;
        kernels->add_scaled_values(window, (float)(1 / sqrt(squares)), pattern.count, sum);
        count++, correlation += match.best, shifted_count += match.shift != 0;
    }
    if (count < MIN_VERIFIED_ROWS || shifted_count < count / 2)
        return LG_OK;
    double r = correlation / count;
    double mutual =
        (kernels->compute_dot_product(sum, sum, pattern.count) - count) / (count * (count - 1));
    lg_aligner_set_pattern(aligner, sum);
    lg_match first = lg_aligner_match_row(aligner, lg_get_row(subset, 0));
    bool is_shared = mutual - r * r > 0.25 * r * (1 - r) && first.best - first.unshifted < 0.1;
    if (r > 0.98 || (is_shared && r > 0.7))
        return LG_OK;
    LG_FLOAT_ROWS rows = {0};
    LG_OWNED float *mean_trace = NULL;
    LG_TRY(lg_float_rows_load(stage->context, subset, subset.rows, &rows, error));
    LG_TRY(LG_NEW(mean_trace, subset.columns, error));
    if (is_shared && compute_mean_trace_energy(&rows, matches, mean_trace) >
                         0.7 * compute_mean_trace_energy(&rows, NULL, mean_trace))
        return LG_OK;
    return lg_fail(
        error, LG_BAD_INPUT,
        "--align %.0f:%.0f: these samples hold no feature that the traces share (the "
        "best matches correlate %.2f with the first trace, and %.2f with each other), "
        "so the shifts would be arbitrary; pick another range, or pass --preprocess auto",
        stage->spec.arguments[0], stage->spec.arguments[1], r, mutual);
}

static lg_status fit_to_first_trace(lg_stage *stage, lg_matrix subset, lg_error *error) {
    lg_search_layout layout = get_search_layout(stage);
    LG_OWNED char *scratch = NULL;
    LG_TRY(LG_NEW(scratch, stage->scratch_bytes, error));
    lg_aligner *aligner = lg_aligner_init(scratch, stage->context, &layout);
    lg_signal_kernels_select(stage->context)
        ->load_row(lg_matrix_slice_columns(lg_get_row(subset, 0), layout.pattern), stage->table);
    if (!lg_aligner_set_pattern(aligner, stage->table))
        return lg_fail(error, LG_BAD_INPUT,
                       "samples %.0f:%.0f of the first trace are flat; --align needs a feature",
                       stage->spec.arguments[0], stage->spec.arguments[1]);
    return verify_feature(stage, aligner, subset, error);
}

static lg_status choose_window(lg_stage *stage, lg_matrix subset, lg_error *error) {
    if (subset.columns < MIN_SEARCHED_SAMPLES)
        return lg_fail(error, LG_BAD_INPUT,
                       "--preprocess align needs %d samples, and there are %zu",
                       MIN_SEARCHED_SAMPLES, subset.columns);
    lg_span window;
    size_t max_shift = 0;
    LG_TRY(lg_choose_pattern_window(stage->context, subset, &window, &max_shift, error));
    stage->spec.arguments[0] = (double)lg_get_sample_position(&stage->input, window.first);
    stage->spec.arguments[1] =
        (double)lg_get_sample_position(&stage->input, window.first + window.count);
    stage->spec.arguments[2] = (double)(max_shift * stage->input.sample_step);
    stage->spec.argument_count = 3;
    return LG_OK;
}

static lg_status fit_to_mean_trace(lg_stage *stage, lg_matrix subset, lg_error *error) {
    lg_search_layout layout = get_search_layout(stage);
    int32_t shifts[LG_MAX_REFERENCE_ROWS];
    LG_FLOAT_ROWS rows = {0};
    LG_TRY(lg_float_rows_load(stage->context, subset, LG_MAX_REFERENCE_ROWS, &rows, error));
    return lg_fit_mean_pattern(stage->context, &rows, &layout, stage->table, shifts, error);
}

/* Samples that a shift takes from beyond an end repeat that end. */
static void copy_shifted_row(lg_matrix row, ptrdiff_t shift, char *output) {
    size_t count = row.columns, before = lg_min(count, shift < 0 ? (size_t)-shift : 0);
    size_t first = lg_min(shift < 0 ? 0 : (size_t)shift, count);
    size_t inside = lg_min(count - before, count - first);
    const lg_span parts[] = {{0, before}, {first, inside}, {count - 1, count - before - inside}};
    for (size_t i = 0; i < LG_COUNT(parts); i++) {
        lg_matrix part = lg_matrix_slice_columns(row, parts[i]);
        part.column_stride *= i == 1;
        lg_matrix_copy(part, output, count);
        output += part.columns * lg_get_type_size(row.type);
    }
}

static void shift_rows(const lg_stage *stage, const lg_row_block *block) {
    size_t row_bytes = stage->input.samples * lg_get_type_size(stage->input.type);
    for (size_t row = 0; row < block->input.rows; row++) {
        float *shift = &block->features[row * block->feature_stride];
        if (!block->has_features)
            *shift =
                (float)lg_aligner_match_row(block->scratch, lg_get_row(block->input, row)).shift;
        copy_shifted_row(lg_get_row(block->input, row), (ptrdiff_t)*shift,
                         (char *)block->output + row * row_bytes);
    }
}

static void describe_alignment(const lg_stage *stage, char *text, size_t capacity) {
    double step = (double)stage->input.sample_step;
    snprintf(text, capacity, "aligned on samples %.0f:%.0f of %s (shifts %.0f to %.0f)",
             stage->spec.arguments[0], stage->spec.arguments[1],
             stage->spec.ops == &lg_align_to_first_stage ? "trace 0" : "the mean trace",
             step * stage->feature_ranges[0][0], step * stage->feature_ranges[0][1]);
}

const lg_stage_ops lg_align_to_first_stage = {
    "align-to-first",
    NULL,
    2,
    3,
    {"shift"},
    .configure = configure_alignment,
    .fit_parameters = fit_to_first_trace,
    .init_scratch = init_aligner,
    .transform_rows = shift_rows,
    .describe = describe_alignment,
};

const lg_stage_ops lg_align_stage = {
    "align",
    "[:A:B[:MAX_SHIFT]]",
    0,
    3,
    {"shift"},
    .choose_arguments = choose_window,
    .configure = configure_alignment,
    .fit_parameters = fit_to_mean_trace,
    .init_scratch = init_aligner,
    .transform_rows = shift_rows,
    .describe = describe_alignment,
};
