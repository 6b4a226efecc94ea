#include "analysis/random_group.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "util/warnings.h"

/* Shorter inputs repeat by chance. */
enum { MIN_TEXT_SIZE = 8, MAX_CHECKED_BYTES = 32, MIN_GROUP_ROWS = 16 };
enum { PROBE_COUNT = 8, PROBE_ROWS = 256, MAX_TABLE_ROWS = 1 << 21 };
/* A group counts from these fractions of the traces. */
static const double MIN_REPEATED_FRACTION = 0.05, MIN_RANDOM_FRACTION = 0.1;

typedef struct {
    uint64_t hash;
    size_t count; /* 0 marks a free slot */
} hash_slot;

typedef struct {
    lg_field field;
    size_t row_step, row_count, slot_count;
    hash_slot *slots;
    size_t repeated_count; /* rows whose input occurs more than once */
    /* For labels of 0 and 1: the histogram of each text byte in each group. */
    bool has_groups;
    size_t group_sizes[2];
    uint32_t (*histograms)[MAX_CHECKED_BYTES][256];
    int excluded_group; /* -1: rows are excluded for repeating */
    lg_row_mask *excluded;
} input_statistics;

static hash_slot *find_slot(const input_statistics *statistics, const lg_batch *batch, size_t row) {
    lg_matrix texts = lg_batch_get_field(batch, statistics->field), keys = batch->key;
    uint64_t hash = keys.data ? XXH3_64bits(lg_matrix_get_address(keys, keys.rows > 1 ? row : 0, 0),
                                            keys.columns)
                              : 0;
    hash = XXH3_64bits_withSeed(lg_matrix_get_address(texts, row, 0), texts.columns, hash) | 1;
    size_t index = (hash >> 1) % statistics->slot_count;
    while (statistics->slots[index].count && statistics->slots[index].hash != hash)
        index = (index + 1) % statistics->slot_count;
    statistics->slots[index].hash = hash;
    return &statistics->slots[index];
}

static lg_status count_inputs(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    (void)error;
    input_statistics *statistics = user;
    lg_matrix texts = lg_batch_get_field(batch, statistics->field);
    size_t step = statistics->row_step;
    for (size_t row = 0; row < texts.rows; row++) {
        /* Runs of rows, since a stride could meet only one of two alternating groups. */
        if ((first_row + row) / PROBE_ROWS % step)
            continue;
        size_t count = ++find_slot(statistics, batch, row)->count;
        statistics->repeated_count += count == 2 ? 2 : count > 2;
        statistics->row_count++;
        double label = statistics->has_groups ? lg_matrix_get_value(batch->labels, row, 0) : -1;
        statistics->has_groups = label == 0 || label == 1;
        if (!statistics->has_groups)
            continue;
        const uint8_t *text = (const uint8_t *)lg_matrix_get_address(texts, row, 0);
        statistics->group_sizes[label == 1]++;
        for (size_t i = 0; i < lg_min(texts.columns, MAX_CHECKED_BYTES); i++)
            statistics->histograms[label == 1][i][text[i]]++;
    }
    return LG_OK;
}

/* The collision probability of a byte, relative to that of a uniform one. */
static double compute_collision_ratio(const input_statistics *statistics, int group, size_t byte) {
    double collisions = 0, n = (double)statistics->group_sizes[group];
    for (size_t value = 0; value < 256; value++) {
        double count = statistics->histograms[group][byte][value];
        collisions += count * (count - 1);
    }
    return 256 * collisions / (n * (n - 1));
}

/* The group that restricts a text byte which is uniform in the other, or -1. */
static int find_semi_fixed_group(const input_statistics *statistics) {
    const size_t *sizes = statistics->group_sizes;
    if (!statistics->has_groups || lg_min(sizes[0], sizes[1]) < 4 * MIN_GROUP_ROWS)
        return -1;
    for (int group = 0; group < 2; group++)
        for (size_t byte = 0; byte < MAX_CHECKED_BYTES; byte++)
            if (compute_collision_ratio(statistics, group, byte) > 8 &&
                compute_collision_ratio(statistics, !group, byte) < 2)
                return group;
    return -1;
}

static bool has_repeated_group(const input_statistics *statistics, double tolerance) {
    double n = (double)statistics->row_count, repeated = (double)statistics->repeated_count;
    return repeated >= tolerance * MIN_REPEATED_FRACTION * n && repeated >= MIN_GROUP_ROWS &&
           n - repeated >= tolerance * MIN_RANDOM_FRACTION * n && n - repeated >= MIN_GROUP_ROWS;
}

static lg_status exclude_rows(void *user, const lg_batch *batch, size_t first_row,
                              lg_error *error) {
    const input_statistics *statistics = user;
    for (size_t row = 0; row < lg_batch_get_field(batch, statistics->field).rows; row++)
        if (statistics->excluded_group < 0
                ? find_slot(statistics, batch, row)->count > 1
                : lg_matrix_get_value(batch->labels, row, 0) == statistics->excluded_group)
            LG_TRY(lg_row_mask_exclude(statistics->excluded, (lg_span){first_row + row, 1}, error));
    return LG_OK;
}

/* With `excluded` NULL, only probes a few runs of rows, which spares most sources a pass. */
static lg_status find_other_group(lg_batch_source *source, lg_field field, lg_row_mask *excluded,
                                  bool *has_group, lg_error *error) {
    size_t trace_count = source->shape.traces, probed_count = PROBE_COUNT * PROBE_ROWS;
    bool is_probe = !excluded && trace_count > probed_count;
    input_statistics statistics = {field, is_probe ? 1 : lg_ceil_div(trace_count, MAX_TABLE_ROWS),
                                   .has_groups = source->shape.width[LG_LABELS] == 1,
                                   .excluded = excluded};
    statistics.slot_count =
        2 * ((is_probe ? probed_count : trace_count) / statistics.row_step + PROBE_ROWS);
    LG_OWNED hash_slot *slots = NULL;
    LG_OWNED uint32_t(*histograms)[MAX_CHECKED_BYTES][256] = NULL;
    LG_TRY(LG_NEW(slots, statistics.slot_count, error));
    LG_TRY(LG_NEW(histograms, statistics.has_groups ? 2 : 1, error));
    statistics.slots = slots;
    statistics.histograms = histograms;
    lg_pass_request request = {"looking for fixed inputs",
                               {0, LG_UNKNOWN},
                               .fields = 1U << field | 1U << LG_KEY | 1U << LG_LABELS};
    for (size_t i = 0; i < (is_probe ? PROBE_COUNT : 1); i++) {
        if (is_probe)
            request.rows =
                (lg_span){i * (trace_count - PROBE_ROWS) / (PROBE_COUNT - 1), PROBE_ROWS};
        LG_TRY(lg_source_run_pass(source, request, count_inputs, &statistics, error));
    }
    statistics.excluded_group = find_semi_fixed_group(&statistics);
    *has_group =
        statistics.excluded_group >= 0 || has_repeated_group(&statistics, is_probe ? 0.2 : 1);
    return *has_group && excluded
               ? lg_source_run_pass(source, request, exclude_rows, &statistics, error)
               : LG_OK;
}

static lg_status run_pass(lg_batch_source *base, lg_pass_request request,
                          lg_batch_callback callback, void *user, lg_error *error) {
    const lg_random_group *group = (const lg_random_group *)base;
    size_t first = request.rows.first = lg_min(request.rows.first, base->shape.traces);
    request.rows.count = lg_min(request.rows.count, base->shape.traces - first);
    if (request.lazy_matrix)
        *request.lazy_matrix = NULL;
    request.lazy_matrix = NULL;
    request.rows = lg_row_mask_map_span(&group->excluded, request.rows);
    lg_row_filter filter = {&group->excluded, callback, user, first};
    lg_status status =
        lg_source_run_pass(group->inner, request, lg_row_filter_add_batch, &filter, error);
    lg_row_filter_clear(&filter);
    return status;
}

static lg_status count_traces(lg_batch_source *base, lg_error *error) {
    (void)base, (void)error;
    return LG_OK; /* known from the start */
}

lg_status lg_select_random_group(lg_batch_source **source, lg_random_group **group,
                                 lg_warning_list *warnings, lg_error *error) {
    const lg_source_shape *shape = &(*source)->shape;
    lg_field field = shape->width[LG_PLAINTEXT] ? LG_PLAINTEXT : LG_CIPHERTEXT;
    if (shape->width[field] < MIN_TEXT_SIZE || shape->traces == LG_UNKNOWN ||
        shape->traces < 2 * MIN_GROUP_ROWS)
        return LG_OK;
    bool has_group = false;
    LG_TRY(find_other_group(*source, field, NULL, &has_group, error));
    if (!has_group)
        return LG_OK;
    LG_SCOPED(lg_random_group) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_random_group){{*shape, count_traces, run_pass}, *source};
    LG_TRY(find_other_group(*source, field, &created->excluded, &has_group, error));
    if (!has_group)
        return LG_OK;
    created->base.shape.traces -= created->excluded.excluded_count;
    created->base.shape.is_in_memory = false;
    lg_warnings_add(warnings,
                    "only the %zu traces of the random group are used: the other %zu have fixed or "
                    "semi-fixed inputs",
                    created->base.shape.traces, created->excluded.excluded_count);
    *group = LG_TAKE(created);
    *source = &(*group)->base;
    return LG_OK;
}

void lg_random_group_destroy(lg_random_group *group) {
    if (group)
        lg_row_mask_clear(&group->excluded);
    lg_release(group);
}
