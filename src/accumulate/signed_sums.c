#include "accumulate/signed_sums.h"

#include <string.h>

/* Each block visits the whole state of a panel, so blocks are longer than a level-2 cache. */
enum { BLOCK_BYTES = 2 << 20, CELL = LG_BITS * LG_PANEL };

struct lg_signed_sums {
    lg_accumulator base;
    size_t columns, panels, variables;
    uint64_t traces;
    uint64_t pivoted; /* integers need no pivots, and are summed faster without */
    double *pivots;
    uint64_t *counts;
    double (*signed_counts)[LG_MASKS]; /* [variable * 256 + class] */
    double signs[LG_VALUES][LG_MASKS];
    lg_tiler tiler; /* [panel][variable][class][bit][LG_PANEL] */
};

void lg_compute_mask_signs(size_t mask, double signs[LG_VALUES]) {
    for (unsigned high = 0; high < LG_BITS; high++)
        for (unsigned low = 0; low <= high; low++)
            for (unsigned value = 0; value < LG_VALUES && lg_get_mask_index(high, low) == mask;
                 value++)
                signs[value] = __builtin_parity(value & (1U << high | 1U << low)) ? -1 : 1;
}

size_t lg_signed_sums_get_column_bytes(size_t variables) {
    return variables * LG_VALUES * LG_BITS * sizeof(double);
}

static size_t get_state_size(const lg_signed_sums *sums) {
    return sums->panels * sums->variables * LG_VALUES * CELL;
}

static double *get_sums(const lg_signed_sums *sums, size_t replica, size_t panel, size_t variable) {
    return (double *)sums->tiler.replicas[replica] +
           (panel * sums->variables + variable) * LG_VALUES * CELL;
}

typedef struct {
    const lg_signed_sums *sums;
    const lg_context *context;
    const uint8_t *seconds; /* [variable][row], so that a variable's stay in cache */
} update_args;

static void add_tile(void *shared, const lg_tile *tile) {
    const update_args *args = shared;
    const lg_signed_sums *sums = args->sums;
    lg_type type = lg_get_packed_type(tile->traces.type);
    lg_tile_pack(tile, (lg_span){tile->strip * LG_PANEL, LG_PANEL},
                 lg_sum_kernels_select(args->context));
    for (size_t variable = 0; variable < sums->variables; variable++) {
        lg_signed_tile rows = {
            .samples = tile->scratch,
            .first_row = tile->rows.first,
            .type = type,
            .order = tile->order + variable * tile->order_stride,
            .starts = tile->starts + variable * tile->starts_stride,
            .signs = args->seconds + variable * tile->traces.rows,
            .pivots = sums->pivoted || !lg_type_is_short(type)
                          ? sums->pivots + tile->strip * LG_PANEL
                          : NULL,
            .sums = get_sums(sums, tile->replica, tile->strip, variable),
        };
        lg_signed_kernels_select(args->context)->add_tile(&rows);
    }
}

typedef struct {
    lg_signed_sums *sums;
    const uint16_t *labels;
    const uint8_t *seconds;
    size_t rows;
} counting_args;

static void count_signs(void *shared, size_t variable, size_t worker) {
    (void)worker;
    const counting_args *args = shared;
    size_t variables = args->sums->variables;
    for (size_t at = variable; at < args->rows * variables; at += variables) {
        double *restrict counts =
            args->sums->signed_counts[variable * LG_VALUES + args->labels[at]];
        const double *restrict signs = args->sums->signs[args->seconds[at]];
        for (size_t mask = 0; mask < LG_MASKS; mask++)
            counts[mask] += signs[mask];
    }
}

lg_status lg_signed_sums_update(lg_signed_sums *sums, lg_context *context, lg_matrix traces,
                                lg_labels labels, const uint8_t *seconds, lg_error *error) {
    if (traces.rows == 0)
        return LG_OK;
    LG_OWNED uint8_t *transposed = NULL;
    LG_TRY(LG_NEW(transposed, traces.rows * sums->variables, error));
    lg_matrix_copy(lg_matrix_transpose(lg_matrix_of(seconds, LG_U8, traces.rows, sums->variables)),
                   transposed, traces.rows);
    if (sums->traces == 0 && !lg_type_is_short(traces.type)) {
        lg_matrix_convert_to_doubles(lg_matrix_slice_rows(traces, (lg_span){0, 1}), sums->pivots,
                                     sums->columns);
        sums->pivoted = true;
    }
    size_t row_bytes = LG_PANEL * lg_get_type_size(lg_get_packed_type(traces.type));
    size_t blocks = lg_ceil_div(traces.rows, lg_max(BLOCK_BYTES / row_bytes, 8192));
    lg_tiling tiling = {
        .block_rows = lg_ceil_div(traces.rows, blocks),
        .strips = sums->panels,
        .cost_per_row = sums->panels * sums->variables * CELL,
        .state_bytes = get_state_size(sums) * sizeof(double),
        .add = add_tile,
    };
    tiling.scratch_bytes = tiling.block_rows * row_bytes;
    update_args args = {sums, context, transposed};
    LG_TRY(
        lg_tiler_run(&sums->tiler, context, &tiling, &args, traces, labels, sums->counts, error));
    counting_args sign_counts = {sums, labels.values, seconds, traces.rows};
    lg_run_tasks_uninterruptible(context, sums->variables, count_signs, &sign_counts,
                                 traces.rows > 1000);
    sums->traces += traces.rows;
    return LG_OK;
}

void lg_signed_sums_finalize_state(lg_signed_sums *sums) {
    lg_tiler_reduce_replicas(&sums->tiler, get_state_size(sums), false);
}

double lg_signed_sums_get_signed_count(const lg_signed_sums *sums, size_t variable, size_t class,
                                       size_t mask) {
    return sums->signed_counts[variable * LG_VALUES + class][mask];
}

void lg_signed_sums_compute_deviations(const lg_signed_sums *sums, size_t panel, size_t variable,
                                       const double mean[LG_PANEL], lg_plane out[LG_BITS]) {
    const double *restrict stored = get_sums(sums, 0, panel, variable);
    double shift[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++)
        shift[j] = sums->pivots[panel * LG_PANEL + j] - mean[j];
    for (size_t c = 0; c < LG_VALUES; c++)
        for (size_t bit = 0; bit < LG_BITS; bit++, stored += LG_PANEL) {
            double count = lg_signed_sums_get_signed_count(sums, variable, c, bit);
            for (size_t j = 0; j < LG_PANEL; j++)
                out[bit].at[c][j] = stored[j] + count * shift[j];
        }
}

static lg_status merge_signed_sums(lg_accumulator *accumulator, lg_accumulator *added,
                                   lg_context *context, lg_error *error) {
    (void)context;
    lg_signed_sums *sums = (lg_signed_sums *)accumulator, *other = (lg_signed_sums *)added;
    LG_OWNED lg_plane *moved = NULL;
    LG_TRY(LG_NEW(moved, LG_BITS, error));
    if (other->traces == 0)
        return LG_OK;
    lg_signed_sums_finalize_state(other);
    if (sums->traces == 0) {
        memcpy(sums->pivots, other->pivots, sums->columns * sizeof *sums->pivots);
        sums->pivoted = other->pivoted;
    }
    for (size_t part = 0; part < sums->panels * sums->variables; part++) {
        size_t panel = part / sums->variables, variable = part % sums->variables;
        lg_signed_sums_compute_deviations(other, panel, variable, sums->pivots + panel * LG_PANEL,
                                          moved);
        double *to = get_sums(sums, 0, panel, variable);
        for (size_t row = 0; row < LG_VALUES * LG_BITS; row++)
            for (size_t j = 0; j < LG_PANEL; j++)
                to[row * LG_PANEL + j] += moved[row % LG_BITS].at[row / LG_BITS][j];
    }
    for (size_t cell = 0; cell < sums->variables * LG_VALUES; cell++)
        for (size_t mask = 0; mask < LG_MASKS; mask++)
            sums->signed_counts[cell][mask] += other->signed_counts[cell][mask];
    for (size_t cell = 0; cell < sums->variables * LG_VALUES; cell++)
        sums->counts[cell] += other->counts[cell];
    sums->traces += other->traces;
    return LG_OK;
}

static lg_status transfer_signed_sums(lg_accumulator *accumulator, lg_archive *archive,
                                      lg_context *context, lg_error *error) {
    (void)context;
    lg_signed_sums *sums = (lg_signed_sums *)accumulator;
    size_t cells = sums->variables * LG_VALUES;
    lg_signed_sums_finalize_state(sums);
    LG_TRY(lg_archive_transfer_count(archive, &sums->traces, UINT32_MAX, error));
    LG_TRY(lg_archive_transfer_count(archive, &sums->pivoted, 1, error));
    LG_TRY(lg_archive_transfer_bytes(archive, sums->pivots, sums->columns * 8, error));
    LG_TRY(lg_archive_transfer_bytes(archive, sums->counts, cells * 8, error));
    LG_TRY(lg_archive_transfer_bytes(archive, sums->signed_counts, cells * LG_MASKS * 8, error));
    for (size_t row = 0; row < sums->panels * cells * LG_BITS; row++) {
        size_t lanes = lg_get_chunk_span(sums->columns, LG_PANEL, row / (cells * LG_BITS)).count;
        LG_TRY(lg_archive_transfer_bytes(archive, get_sums(sums, 0, 0, 0) + row * LG_PANEL,
                                         lanes * 8, error));
    }
    return LG_OK;
}

const uint64_t *lg_signed_sums_get_counts(const lg_signed_sums *sums, size_t variable) {
    return sums->counts + variable * LG_VALUES;
}

static void destroy_signed_sums(lg_accumulator *accumulator) {
    lg_signed_sums_destroy((lg_signed_sums *)accumulator);
}

lg_status lg_signed_sums_create(size_t columns, size_t variables, lg_signed_sums **sums,
                                lg_error *error) {
    static const lg_accumulator_ops OPS = {merge_signed_sums, transfer_signed_sums,
                                           destroy_signed_sums};
    LG_SCOPED(lg_signed_sums) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_signed_sums){{&OPS}, columns, lg_ceil_div(columns, LG_PANEL), variables};
    for (size_t mask = 0; mask < LG_MASKS; mask++) {
        double signs[LG_VALUES];
        lg_compute_mask_signs(mask, signs);
        for (size_t value = 0; value < LG_VALUES; value++)
            created->signs[value][mask] = signs[value];
    }
    LG_TRY(LG_NEW(created->pivots, created->panels * LG_PANEL, error));
    LG_TRY(LG_NEW(created->counts, variables * LG_VALUES, error));
    LG_TRY(LG_NEW(created->signed_counts, variables * LG_VALUES, error));
    created->tiler.replicas[0] = lg_alloc(get_state_size(created), sizeof(double), error);
    if (!created->tiler.replicas[0])
        return LG_NO_MEMORY;
    *sums = LG_TAKE(created);
    return LG_OK;
}

void lg_signed_sums_destroy(lg_signed_sums *sums) {
    if (!sums)
        return;
    lg_tiler_release(&sums->tiler);
    lg_release(sums->pivots);
    lg_release(sums->counts);
    lg_release(sums->signed_counts);
    lg_release(sums);
}
