/* Second-order CPA: the correlation with the centred product of each pair of samples.
 *
 * The means are not known until the end. So the input sums take the samples and then their plain
 * products, and are centred when read. */
#include <math.h>

#include "accumulate/products.h"
#include "attack/regression.h"
#include "attack/unprofiled.h"

enum { STAGED_BYTES = 128 << 20, ROWS_PER_TASK = 32 };

static size_t count_pairs(size_t samples) {
    return samples * (samples + 1) / 2;
}

static size_t get_product_offset(const lg_attack *attack) {
    return lg_round_up(attack->analyzer->shape.samples, LG_PANEL);
}

static lg_products *get_products(const lg_attack *attack) {
    return (lg_products *)*lg_attack_get_slot(attack, 2);
}

/* The samples' sums are held twice, and a quarter of the memory is left for the rest. */
static size_t count_fitting_pairs(const lg_attack *attack, size_t samples) {
    size_t columns =
        attack->analyzer->memory_limit / 4 * 3 / lg_input_sums_get_column_bytes(attack);
    return columns - lg_min(columns, 2 * lg_round_up(samples, LG_PANEL));
}

static lg_status create_state(lg_attack *attack, lg_error *error) {
    size_t samples = attack->analyzer->shape.samples,
           max_samples = lg_min(samples, LG_MAX_PAIRED_SAMPLES);
    bool allows_passes = attack->analyzer->is_rewindable;
    while (max_samples && count_fitting_pairs(attack, max_samples) <
                              (allows_passes ? lg_min(count_pairs(max_samples), 8 * LG_PANEL)
                                             : count_pairs(max_samples)))
        max_samples--;
    if (max_samples < samples)
        return lg_fail(error, samples > LG_MAX_PAIRED_SAMPLES ? LG_BAD_USAGE : LG_NO_MEMORY,
                       "cpa2 takes every pair of samples, and %zu samples are too many%s; pass "
                       "--pairs (detect --search-pairs finds them), or choose a "
                       "--window of at most %zu",
                       samples, samples > LG_MAX_PAIRED_SAMPLES ? "" : " for this --memory",
                       max_samples);
    attack->column_count = count_pairs(samples);
    size_t blocks = lg_max(
        1, lg_ceil_div(attack->column_count, lg_max(1, count_fitting_pairs(attack, samples))));
    attack->pair_block = (lg_span){0, lg_ceil_div(attack->column_count, blocks)};
    attack->analyzer->needs_second_pass = attack->analyzer->needs_second_pass || blocks > 1;
    LG_TRY(LG_NEW(attack->pairs, attack->column_count, error));
    lg_pair *next = attack->pairs;
    for (uint32_t x = 0; x < samples; x++)
        for (uint32_t y = x; y < samples; y++)
            *next++ = (lg_pair){x, y};
    return lg_regression_create_state(attack, error);
}

static size_t get_column_bytes(const lg_attack *attack) {
    return (attack->analyzer->shape.samples / 2 + 3) * lg_input_sums_get_column_bytes(attack);
}

static lg_status start_block(lg_attack *attack, lg_error *error) {
    LG_TRY(lg_input_sums_start_block(attack, get_product_offset(attack) + attack->pair_block.count,
                                     error));
    attack->analyzer->cost_per_row +=
        6 * attack->pair_block.count * attack->hypothesis.subkeys.count;
    lg_products_layout layout = {attack->pairs + attack->pair_block.first, attack->pair_block.count,
                                 1, true};
    return lg_products_create(layout, (lg_products **)lg_attack_get_slot(attack, 2), error);
}

typedef struct {
    lg_matrix traces;
    const lg_pair *pairs;
    size_t product_offset, width;
    double *staged;
} stage_args;

static void stage_rows(void *shared, size_t index, size_t worker) {
    (void)worker;
    const stage_args *state = shared;
    lg_span rows = lg_get_chunk_span(state->traces.rows, ROWS_PER_TASK, index);
    double *row = state->staged + rows.first * state->width;
    lg_matrix_convert_to_doubles(lg_matrix_slice_rows(state->traces, rows), row, state->width);
    size_t count = state->width - state->product_offset;
    for (size_t i = 0; i < rows.count; i++, row += state->width)
        for (size_t pair = 0, run = 0; pair < count; pair += run) {
            lg_pair first = state->pairs[pair];
            run = lg_min(count - pair, state->traces.columns - first.y);
            double *restrict out = row + state->product_offset + pair, x = row[first.x];
            for (size_t j = 0; j < run; j++)
                out[j] = x * row[first.y + j];
        }
}

static lg_status add_batch(lg_attack *attack, lg_context *context, lg_matrix traces,
                           lg_inputs inputs, lg_error *error) {
    stage_args state = {.pairs = attack->pairs + attack->pair_block.first,
                        .product_offset = get_product_offset(attack),
                        .width = get_product_offset(attack) + attack->pair_block.count};
    size_t capacity = lg_min(attack->analyzer->memory_limit / 5, STAGED_BYTES);
    size_t size = lg_min(traces.rows, lg_max(1, capacity / 8 / state.width));
    LG_TRY(lg_buffer_reserve(&attack->analyzer->derived_labels, size * state.width * sizeof(double),
                             error));
    state.staged = attack->analyzer->derived_labels.bytes;
    for (size_t chunk = 0; chunk * size < traces.rows; chunk++) {
        lg_span rows = lg_get_chunk_span(traces.rows, size, chunk);
        state.traces = lg_matrix_slice_rows(traces, rows);
        lg_run_tasks_uninterruptible(context, lg_ceil_div(rows.count, ROWS_PER_TASK), stage_rows,
                                     &state, true);
        size_t index = rows.first * attack->hypothesis.subkeys.count;
        LG_TRY(lg_input_sums_add_batch(
            attack, context, lg_matrix_of(state.staged, LG_F64, rows.count, state.width),
            (lg_inputs){inputs.inputs + index, inputs.previous + index}, error));
    }
    return lg_products_update(get_products(attack), context, traces, (lg_labels){0}, error);
}

typedef struct {
    const lg_attack *attack;
    const double *means;
    const lg_plane *samples; /* [subkey][panel][plane] */
} centring_source;

/* (x - a)(y - b) deviates from its mean as xy - bx - ay does from its own. */
static void load_products(const void *source, size_t panel, size_t subkey, lg_plane *planes) {
    const centring_source *from = source;
    const lg_attack *attack = from->attack;
    size_t panels = get_product_offset(from->attack) / LG_PANEL,
           count = lg_count_input_planes(from->attack);
    lg_compute_input_deviations(from->attack, panels + panel, subkey, from->means, planes);
    lg_span lanes = lg_get_chunk_span(attack->pair_block.count, LG_PANEL, panel);
    const lg_pair *pairs = attack->pairs + attack->pair_block.first + lanes.first;
    const lg_plane *samples = from->samples + subkey * panels * count;
    for (size_t p = 0; p < count; p++)
        for (size_t input = 0; input < LG_VALUES; input++)
            for (size_t j = 0; j < lanes.count; j++) {
                size_t x = pairs[j].x, y = pairs[j].y;
                planes[p].at[input][j] -=
                    from->means[y] * samples[x / LG_PANEL * count + p].at[input][x % LG_PANEL] +
                    from->means[x] * samples[y / LG_PANEL * count + p].at[input][y % LG_PANEL];
            }
}

static lg_status track_pair_peaks(lg_attack *attack, lg_context *context,
                                  const lg_peak_tracker *tracker, lg_error *error) {
    LG_OWNED double *means = NULL;
    LG_OWNED double *squares = NULL;
    LG_OWNED lg_plane *samples = NULL;
    LG_TRY(lg_input_sums_finalize_state(attack, context, &means, &squares, error));
    size_t panels = get_product_offset(attack) / LG_PANEL, count = lg_count_input_planes(attack);
    LG_TRY(LG_NEW(samples, tracker->subkey_count * panels * count, error));
    for (size_t i = 0; i < tracker->subkey_count * panels; i++)
        lg_compute_input_deviations(attack, i % panels, i / panels, means, samples + i * count);
    lg_products_finalize_state(get_products(attack));
    for (size_t pair = 0; pair < attack->pair_block.count; pair++) {
        const lg_products *products = get_products(attack);
        lg_pair index = attack->pairs[attack->pair_block.first + pair];
        double xy = 0, xxyy = 0;
        lg_products_read(products, 0, (lg_span){pair, 1}, &xy, &xxyy);
        double squared_deviations = xxyy - xy * xy / (double)lg_products_get_count(products, 0);
        bool varies = lg_products_get_column(products, 0, index.x).squares > 0 &&
                      lg_products_get_column(products, 0, index.y).squares > 0;
        squares[pair] = varies && squared_deviations > 1e-12 * xxyy ? squared_deviations : 0;
    }
    centring_source source = {attack, means, samples};
    lg_regressand regressand = {attack->pair_block, squares, load_products, &source};
    return lg_regress_columns(attack, context, &regressand, tracker, error);
}

const lg_distinguisher lg_cpa2 = {
    .title = "second-order CPA",
    .statistic_name = "r",
    .default_model = LG_HAMMING_WEIGHT,
    .get_column_bytes = get_column_bytes,
    .create_state = create_state,
    .start_block = start_block,
    .add_batch = add_batch,
    .track_peaks = track_pair_peaks,

    .get_input_counts = lg_get_input_counts,
    .compute_score = lg_compute_correlation_score,
    .compute_log_p = lg_compute_correlation_log_p,
};
