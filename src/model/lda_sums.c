/* Accumulating, merging and saving the sums of LDA and regression LDA. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/gemm.h"
#include "kernels/validity.h"
#include "math/linear.h"
#include "model/lda.h"
#include "util/archive.h"
#include "util/gather.h"

enum {
    CHUNK_ROWS = LG_GEMM_INTEGER_DEPTH,
    MAX_REPLICAS = 8,
    REPLICA_BYTES = 32 << 20,
    VARIABLES_PER_TASK = 32
};
enum { MAX_VARIABLES = 4096, MAX_CLASSES = 65536, MIN_REPLICA_ROWS = 1024, STATE_FORMAT = 1 };
enum { PREFETCHING_VARIABLES = 8 };
static const double MAX_STATE_BYTES = 0x1p34;

void lg_lda_params_init(lg_lda_params *params) {
    *params = (lg_lda_params){.struct_size = sizeof *params, .dimension_count = 1};
}

static void clear_variables(lg_lda *lda) {
    for (size_t i = 0; lda->variables && i < lda->variable_count; i++) {
        lg_release(lda->variables[i].pois);
        lg_release(lda->variables[i].pivots);
    }
    lg_release(LG_TAKE(lda->variables));
    lg_release(LG_TAKE(lda->replicas));
    lda->variable_count = lda->sample_count = lda->replica_size = 0;
}

void lg_lda_destroy(lg_lda *lda) {
    if (lda)
        clear_variables(lda);
    lg_release(lda);
}

static lg_status create_variable(lg_lda *lda, lg_lda_variable *variable, size_t poi_count,
                                 lg_error *error) {
    if (poi_count == 0 || poi_count > LG_MAX_LDA_POIS)
        return lg_fail(error, LG_BAD_USAGE, "pois: a variable has %zu samples; expected 1 to %d",
                       poi_count, LG_MAX_LDA_POIS);
    size_t feature_count = poi_count + 1 + lda->bit_count;
    size_t stride = lg_round_up(lg_round_up(feature_count, LG_GEMM_ROWS), LG_GEMM_COLUMNS);
    *variable =
        (lg_lda_variable){poi_count, feature_count, stride, .product_offset = lda->replica_size};
    variable->class_offset = lda->replica_size += stride * stride;
    lda->replica_size += lda->bit_count ? 0 : lda->class_count * (poi_count + 1);
    LG_TRY(LG_NEW(variable->pivots, poi_count, error));
    return LG_NEW(variable->pois, poi_count, error);
}

/* With `poi_counts` NULL, each variable has the first `lda->sample_count` samples. */
static lg_status create_variables(lg_lda *lda, size_t count, const size_t *poi_counts,
                                  const size_t *pois, lg_error *error) {
    if (count == 0 || count > MAX_VARIABLES)
        return lg_fail(error, LG_BAD_USAGE, "there are %zu variables; expected 1 to %d", count,
                       MAX_VARIABLES);
    LG_TRY(LG_NEW(lda->variables, count, error));
    lda->variable_count = count;
    for (size_t i = 0; i < count; i++) {
        lg_lda_variable *variable = &lda->variables[i];
        LG_TRY(
            create_variable(lda, variable, poi_counts ? poi_counts[i] : lda->sample_count, error));
        for (size_t j = 0; j < variable->poi_count; j++) {
            size_t sample = pois ? *pois++ : j;
            if (sample > UINT32_MAX)
                return lg_fail(error, LG_BAD_USAGE, "pois: sample %zu is out of range", sample);
            variable->pois[j] = (uint32_t)sample;
        }
    }
    size_t size = lda->replica_size * sizeof(double);
    if ((double)size > MAX_STATE_BYTES)
        return lg_fail(error, LG_NO_MEMORY,
                       "the sums would take %zu MB; use fewer classes, variables or pois",
                       size / 1000000);
    lda->replica_count = lg_max(1, lg_min(MAX_REPLICAS, REPLICA_BYTES / size));
    return LG_NEW(lda->replicas, lda->replica_count * lda->replica_size, error);
}

lg_status lg_lda_create(const lg_lda_params *params, lg_lda **lda, lg_error *error) {
    if (params->struct_size != sizeof *params)
        return lg_fail(error, LG_BAD_USAGE, "struct_size is %zu; call lg_lda_params_init",
                       params->struct_size);
    if (params->bit_count ? params->class_count || params->bit_count > LG_MAX_LDA_BITS
                          : params->class_count < 2 || params->class_count > MAX_CLASSES)
        return lg_fail(error, LG_BAD_USAGE, "expected either 2 to %d classes or 1 to %d bits",
                       MAX_CLASSES, LG_MAX_LDA_BITS);
    if (params->dimension_count == 0 || params->dimension_count > LG_MAX_LDA_DIMENSIONS)
        return lg_fail(error, LG_BAD_USAGE, "dims is %zu; expected 1 to %d",
                       params->dimension_count, LG_MAX_LDA_DIMENSIONS);
    LG_SCOPED(lg_lda) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_lda){params->bit_count ? (uint64_t)1 << params->bit_count : params->class_count,
                        params->bit_count, params->dimension_count};
    if (params->pois)
        LG_TRY(create_variables(created, params->variable_count, params->poi_counts, params->pois,
                                error));
    *lda = LG_TAKE(created);
    return LG_OK;
}

static lg_status create_default_variables(lg_lda *lda, size_t count, size_t sample_count,
                                          lg_error *error) {
    lda->sample_count = sample_count;
    lg_status status = create_variables(lda, count, NULL, NULL, error);
    if (status != LG_OK)
        clear_variables(lda);
    return status;
}

lg_status lg_lda_check_width(const uint32_t *pois, size_t poi_count, size_t sample_count,
                             lg_matrix traces, lg_error *error) {
    if (sample_count && traces.columns != sample_count)
        return lg_fail(error, LG_BAD_INPUT, "the traces have %zu samples; expected %zu",
                       traces.columns, sample_count);
    for (size_t i = 0; i < poi_count; i++)
        if (pois[i] >= traces.columns)
            return lg_fail(error, LG_BAD_INPUT,
                           "pois has sample %u, and the traces have %zu samples", pois[i],
                           traces.columns);
    return LG_OK;
}

lg_status lg_check_class_values(lg_matrix values, const char *name, uint64_t class_count,
                                lg_error *error) {
    for (size_t row = 0; row < values.rows; row++)
        for (size_t column = 0; column < values.columns; column++) {
            double value = lg_matrix_get_value(values, row, column);
            if (!(value >= 0 && value < (double)class_count && value == (double)(int64_t)value))
                return lg_fail(
                    error, LG_BAD_INPUT,
                    "%s: row %zu holds %g, where a whole number from 0 to %llu is expected", name,
                    row, value, (unsigned long long)class_count - 1);
        }
    return LG_OK;
}

static lg_status check_batch(const lg_lda *lda, lg_matrix traces, lg_matrix labels,
                             lg_error *error) {
    if (labels.rows != traces.rows || labels.columns != lda->variable_count)
        return lg_fail(error, LG_BAD_INPUT,
                       "labels are %zu x %zu; expected %zu traces x %zu variables", labels.rows,
                       labels.columns, traces.rows, (size_t)lda->variable_count);
    const lg_lda_variable *end = lda->variables + lda->variable_count;
    for (const lg_lda_variable *variable = lda->variables; variable < end; variable++)
        LG_TRY(lg_lda_check_width(variable->pois, variable->poi_count, lda->sample_count, traces,
                                  error));
    double values[LG_MAX_LDA_POIS];
    for (size_t row = 0; row < traces.rows && !lg_type_is_integer(traces.type); row++)
        for (const lg_lda_variable *variable = lda->variables; variable < end; variable++) {
            lg_matrix_gather_row(traces, row, variable->pois, variable->poi_count, 0, values);
            for (size_t i = 0; i < variable->poi_count; i++)
                if (!(fabs(values[i]) < LG_MIN_OVER_RANGE))
                    return lg_fail(error, LG_BAD_INPUT,
                                   "trace %zu has the invalid value %g at sample %u", row,
                                   values[i], variable->pois[i]);
        }
    return lg_check_class_values(labels, "labels", lda->class_count, error);
}

typedef struct {
    const lg_lda *lda;
    const lg_gemm_kernels *kernels;
    lg_matrix traces, labels;
    size_t rows_per_replica, group_count, scratch_size;
    double *scratch;
} update_args;

/* The POIs are too scattered for the hardware prefetcher, unless they are nearly all samples. */
static void prefetch_pois(lg_matrix traces, size_t row, const lg_lda_variable *variable) {
    enum { CACHE_LINE = 64 };
    size_t line_count = traces.columns * lg_get_type_size(traces.type) / CACHE_LINE;
    size_t step = lg_ceil_div(variable->poi_count, line_count + 1);
    for (size_t i = 0; row < traces.rows && i < variable->poi_count; i += step)
        __builtin_prefetch(lg_matrix_get_address(traces, row, variable->pois[i]), 0, 2);
}

static void add_chunk(const update_args *args, size_t index, lg_span rows, double *replica,
                      double *features) {
    const lg_lda_variable *variable = &args->lda->variables[index];
    size_t poi_count = variable->poi_count, stride = variable->stride,
           bit_count = args->lda->bit_count;
    double labels[CHUNK_ROWS];
    lg_matrix_convert_to_doubles(
        lg_matrix_slice_columns(lg_matrix_slice_rows(args->labels, rows), (lg_span){index, 1}),
        labels, 1);
    for (size_t i = 0; i < rows.count; i++) {
        double *row = features + i * stride;
        uint64_t label = (uint64_t)(int64_t)labels[i];
        if (index % VARIABLES_PER_TASK < PREFETCHING_VARIABLES)
            prefetch_pois(args->traces, rows.first + i + CHUNK_ROWS, variable);
        for (size_t j = 0; !bit_count && i + 2 < rows.count && j <= poi_count; j += 8)
            __builtin_prefetch(replica + variable->class_offset +
                                   (size_t)(int64_t)labels[i + 2] * (poi_count + 1) + j,
                               1);
        lg_matrix_gather_row(args->traces, rows.first + i, variable->pois, poi_count, 0, row);
        lg_add_scaled_vector(row, variable->pivots, -1, poi_count);
        row[poi_count] = 1;
        memset(row + poi_count + 1, 0, (stride - poi_count - 1) * sizeof *row);
        for (size_t j = 0; j < bit_count; j++)
            row[poi_count + 1 + j] = (int)(label >> j & 1);
        if (!bit_count)
            lg_add_scaled_vector(replica + variable->class_offset + label * (poi_count + 1), row, 1,
                                 poi_count + 1);
    }
    int32_t *pairs = (int32_t *)(features + CHUNK_ROWS * stride);
    bool has_integers = rows.count == CHUNK_ROWS && args->kernels->pack_integers &&
                        args->kernels->pack_integers(features, stride, pairs);
    for (size_t left = 0; left < variable->feature_count; left += LG_GEMM_COLUMNS)
        for (size_t top = left / LG_GEMM_ROWS * LG_GEMM_ROWS; top < variable->feature_count;
             top += LG_GEMM_ROWS) {
            double *tile = replica + variable->product_offset + top * stride + left;
            if (has_integers)
                args->kernels->add_integer_tile(pairs + top, pairs + left, tile, stride);
            else
                args->kernels->add_tile(features + top, stride, features + left, stride, rows.count,
                                        tile, stride);
        }
}

static void add_rows(void *shared, size_t index, size_t worker) {
    const update_args *args = shared;
    const lg_lda *lda = args->lda;
    size_t replica = index / args->group_count;
    lg_span rows = lg_get_chunk_span(args->traces.rows, args->rows_per_replica, replica);
    lg_span variables =
        lg_get_chunk_span(lda->variable_count, VARIABLES_PER_TASK, index % args->group_count);
    for (size_t chunk = 0; chunk * CHUNK_ROWS < rows.count; chunk++) {
        lg_span part = lg_get_chunk_span(rows.count, CHUNK_ROWS, chunk);
        part.first += rows.first;
        for (size_t i = variables.first; i < variables.first + variables.count; i++)
            add_chunk(args, i, part, lda->replicas + replica * lda->replica_size,
                      args->scratch + worker * args->scratch_size);
    }
}

lg_status lg_lda_update(lg_lda *lda, lg_context *context, lg_matrix traces, lg_matrix labels,
                        lg_error *error) {
    bool is_first = lda->variable_count == 0;
    if (traces.rows == 0 && labels.rows == 0)
        return LG_OK;
    if (is_first)
        LG_TRY(create_default_variables(lda, labels.columns, traces.columns, error));
    lg_status status = check_batch(lda, traces, labels, error);
    if (status != LG_OK && is_first)
        clear_variables(lda);
    LG_TRY(status);
    update_args args = {lda,
                        lg_gemm_kernels_select(context),
                        traces,
                        labels,
                        lg_max(MIN_REPLICA_ROWS, lg_ceil_div(traces.rows, lda->replica_count)),
                        lg_ceil_div(lda->variable_count, VARIABLES_PER_TASK)};
    for (size_t i = 0; i < lda->variable_count; i++) {
        const lg_lda_variable *variable = &lda->variables[i];
        args.scratch_size = lg_max(args.scratch_size, 2 * CHUNK_ROWS * variable->stride);
        if (lda->trace_count == 0)
            lg_matrix_gather_row(traces, 0, variable->pois, variable->poi_count, 0,
                                 variable->pivots);
    }
    LG_OWNED double *scratch = NULL;
    LG_TRY(LG_NEW(scratch, lg_context_get_thread_count(context) * args.scratch_size, error));
    args.scratch = scratch;
    size_t task_count = lg_ceil_div(traces.rows, args.rows_per_replica) * args.group_count;
    lg_run_tasks_uninterruptible(context, task_count, add_rows, &args, task_count > 1);
    lda->trace_count += traces.rows;
    return LG_OK;
}

void lg_lda_reduce_replicas(lg_lda *lda) {
    for (size_t i = 1; lda->replicas && i < lda->replica_count; i++) {
        double *replica = lda->replicas + i * lda->replica_size;
        const lg_lda_variable *first = lda->variables;
        if (replica[first->poi_count * (first->stride + 1)] == 0) /* its trace count */
            continue;
        lg_add_scaled_vector(lda->replicas, replica, 1, lda->replica_size);
        memset(replica, 0, lda->replica_size * sizeof *replica);
    }
}

/* Adds the sums of `other`, whose features are ours less `shift` times the constant one. */
static void merge_variable(const lg_lda *lda, const lg_lda *other, size_t index) {
    const lg_lda_variable *variable = &lda->variables[index];
    size_t one = variable->poi_count, stride = variable->stride;
    double shift[LG_MAX_LDA_POIS + 1 + LG_MAX_LDA_BITS] = {0}, sums[LG_COUNT(shift)];
    const double *added = other->replicas + variable->product_offset;
    if (lda->trace_count == 0)
        memcpy(variable->pivots, other->variables[index].pivots, one * sizeof(double));
    for (size_t i = 0; i < one; i++)
        shift[i] = other->variables[index].pivots[i] - variable->pivots[i];
    for (size_t i = 0; i < variable->feature_count; i++)
        sums[i] = added[lg_max(i, one) * stride + lg_min(i, one)];
    for (size_t i = 0; i < variable->feature_count; i++)
        for (size_t j = 0; j <= i; j++)
            lda->replicas[variable->product_offset + i * stride + j] +=
                added[i * stride + j] + shift[i] * sums[j] +
                shift[j] * (sums[i] + shift[i] * (double)other->trace_count);
    for (size_t c = 0; c < lda->class_count && !lda->bit_count; c++) {
        size_t offset = variable->class_offset + c * (one + 1);
        lg_add_scaled_vector(lda->replicas + offset, other->replicas + offset, 1, one + 1);
        lg_add_scaled_vector(lda->replicas + offset, shift, other->replicas[offset + one], one);
    }
}

lg_status lg_lda_merge(lg_lda *lda, lg_lda *other, lg_error *error) {
    if (lda == other)
        return lg_fail(error, LG_BAD_USAGE, "an accumulator cannot be merged into itself");
    if (other->trace_count == 0)
        return LG_OK;
    bool is_equal = lda->class_count == other->class_count && lda->bit_count == other->bit_count &&
                    lda->dimension_count == other->dimension_count;
    if (is_equal && lda->variable_count == 0 && other->sample_count)
        LG_TRY(create_default_variables(lda, other->variable_count, other->sample_count, error));
    is_equal &= lda->variable_count == other->variable_count;
    for (size_t i = 0; is_equal && i < lda->variable_count; i++) {
        const lg_lda_variable *left = &lda->variables[i], *right = &other->variables[i];
        is_equal = left->poi_count == right->poi_count &&
                   memcmp(left->pois, right->pois, left->poi_count * sizeof *left->pois) == 0;
    }
    if (!is_equal)
        return lg_fail(error, LG_BAD_INPUT, "cannot merge: classes, bits, dims or pois differ");
    lg_lda_reduce_replicas(other);
    for (size_t i = 0; i < lda->variable_count; i++)
        merge_variable(lda, other, i);
    lda->trace_count += other->trace_count;
    return LG_OK;
}

static lg_status transfer_state(lg_lda *lda, lg_archive *archive, lg_error *error) {
    uint64_t format = STATE_FORMAT, count = lda->variable_count;
    uint64_t *counts[] = {
        &format,           &lda->class_count,  &lda->bit_count, &lda->dimension_count,
        &lda->trace_count, &lda->sample_count, &count};
    const uint64_t limits[] = {STATE_FORMAT,    (uint64_t)1 << LG_MAX_LDA_BITS,
                               LG_MAX_LDA_BITS, LG_MAX_LDA_DIMENSIONS,
                               UINT64_MAX,      LG_MAX_LDA_POIS,
                               MAX_VARIABLES};
    for (size_t i = 0; i < LG_COUNT(counts); i++)
        LG_TRY(lg_archive_transfer_count(archive, counts[i], limits[i], error));
    if (!lda->dimension_count || (!count && lda->trace_count) ||
        (lda->bit_count ? lda->class_count != (uint64_t)1 << lda->bit_count
                        : lda->class_count < 2 || lda->class_count > MAX_CLASSES))
        return lg_fail(error, LG_BAD_INPUT, "the LDA state is damaged");
    size_t poi_counts[MAX_VARIABLES];
    for (size_t i = 0; i < count; i++) {
        uint64_t poi_count = lda->variables ? lda->variables[i].poi_count : 0;
        LG_TRY(lg_archive_transfer_count(archive, &poi_count, LG_MAX_LDA_POIS, error));
        poi_counts[i] = poi_count;
    }
    if (count && lg_archive_is_loading(archive))
        LG_TRY(create_variables(lda, count, poi_counts, NULL, error));
    for (size_t i = 0; lda->variables && i < count; i++) {
        const lg_lda_variable *variable = &lda->variables[i];
        LG_TRY(lg_archive_transfer_bytes(archive, variable->pois, poi_counts[i] * sizeof(uint32_t),
                                         error));
        LG_TRY(lg_archive_transfer_bytes(archive, variable->pivots, poi_counts[i] * sizeof(double),
                                         error));
    }
    return count ? lg_archive_transfer_bytes(archive, lda->replicas,
                                             lda->replica_size * sizeof(double), error)
                 : LG_OK;
}

lg_status lg_lda_save(lg_lda *lda, void **bytes, size_t *size, lg_error *error) {
    lg_lda_reduce_replicas(lda);
    char *written = NULL;
    lg_archive archive = {open_memstream(&written, size)};
    bool is_complete =
        archive.sink && transfer_state(lda, &archive, error) == LG_OK && fflush(archive.sink) == 0;
    if (is_complete)
        fwrite(&(uint64_t){XXH64(written, *size, 0)}, sizeof(uint64_t), 1, archive.sink);
    is_complete &= archive.sink && fclose(archive.sink) == 0;
    *bytes = is_complete ? lg_duplicate_bytes(written, *size) : NULL;
    free(written);
    return *bytes ? LG_OK : lg_fail(error, LG_NO_MEMORY, "out of memory for the state");
}

lg_status lg_lda_load(const void *bytes, size_t size, lg_lda **lda, lg_error *error) {
    size_t body_size = size - lg_min(size, sizeof(uint64_t));
    uint64_t checksum = bytes ? XXH64(bytes, body_size, 0) : 0;
    if (!bytes || body_size == 0 ||
        memcmp(&checksum, (const char *)bytes + body_size, sizeof checksum) != 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "the LDA state is damaged: its checksum does not match");
    LG_SCOPED(lg_lda) loaded = NULL;
    LG_TRY(LG_NEW(loaded, 1, error));
    LG_TRY(transfer_state(loaded, &(lg_archive){NULL, bytes, body_size}, error));
    *lda = LG_TAKE(loaded);
    return LG_OK;
}
