#include "batch/row_mask.h"

#include <string.h>

#include "util/array.h"

enum {
    MIN_FORWARDED_ROWS = 512, /* shorter runs of kept rows are gathered into one batch */
    GATHERED_BYTES = 8 << 20,
};

void lg_row_mask_clear(lg_row_mask *mask) {
    lg_release(mask->words);
    *mask = (lg_row_mask){0};
}

/* The bits of word `row / 64` for the rows from `row` up to `end`. */
static uint64_t get_word_bits(size_t row, size_t end) {
    size_t count = lg_min(end - row, 64 - row % 64);
    return UINT64_MAX >> (64 - count) << row % 64;
}

lg_status lg_row_mask_exclude(lg_row_mask *mask, lg_span rows, lg_error *error) {
    size_t end = rows.first + rows.count, word_count = lg_ceil_div(end, 64);
    if (rows.count && word_count > mask->word_count) {
        uint64_t *words = NULL;
        word_count = lg_max(word_count, 2 * mask->word_count);
        LG_TRY(LG_NEW(words, word_count, error));
        if (mask->words)
            memcpy(words, mask->words, mask->word_count * sizeof *words);
        lg_release(mask->words);
        mask->words = words;
        mask->word_count = word_count;
    }
    for (size_t row = rows.first; row < end; row = row / 64 * 64 + 64) {
        uint64_t added = get_word_bits(row, end) & ~mask->words[row / 64];
        mask->excluded_count += (size_t)__builtin_popcountll(added);
        mask->words[row / 64] |= added;
    }
    return LG_OK;
}

size_t lg_row_mask_count_kept(const lg_row_mask *mask, lg_span rows) {
    if (rows.count == LG_UNKNOWN)
        return LG_UNKNOWN;
    size_t end = lg_min(rows.first + rows.count, 64 * mask->word_count), count = rows.count;
    for (size_t row = rows.first; row < end; row = row / 64 * 64 + 64)
        count -= (size_t)__builtin_popcountll(get_word_bits(row, end) & mask->words[row / 64]);
    return count;
}

size_t lg_row_mask_find_row(const lg_row_mask *mask, size_t index) {
    for (size_t word = 0; word < mask->word_count; word++) {
        uint64_t kept = ~mask->words[word];
        size_t count = (size_t)__builtin_popcountll(kept);
        if (index < count) {
            while (index--)
                kept &= kept - 1;
            return 64 * word + (size_t)__builtin_ctzll(kept);
        }
        index -= count;
    }
    return 64 * mask->word_count + index;
}

lg_span lg_row_mask_map_span(const lg_row_mask *mask, lg_span indices) {
    if (!mask->excluded_count || !indices.count || indices.first > SIZE_MAX / 4)
        return indices;
    size_t first = lg_row_mask_find_row(mask, indices.first);
    if (indices.count > SIZE_MAX / 4)
        return (lg_span){first, LG_UNKNOWN};
    return (lg_span){first,
                     lg_row_mask_find_row(mask, indices.first + indices.count - 1) + 1 - first};
}

lg_status lg_row_mask_list_excluded(const lg_row_mask *mask, size_t max_count, lg_index_list *rows,
                                    lg_error *error) {
    for (size_t word = 0; word < mask->word_count; word++)
        for (uint64_t bits = mask->words[word]; bits && rows->count < max_count; bits &= bits - 1)
            LG_TRY(lg_index_list_append(rows, 64 * word + (size_t)__builtin_ctzll(bits), error));
    return LG_OK;
}

size_t lg_batch_count_rows(const lg_batch *batch) {
    size_t row_count = batch->key.rows > 1 ? batch->key.rows : 0;
    for (lg_field field = 0; field < LG_KEY; field++)
        row_count = lg_max(row_count, lg_batch_get_field(batch, field).rows);
    return row_count;
}

void lg_batch_copy_clear(lg_batch_copy *copy) {
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
        lg_release(copy->buffers[field].bytes);
    *copy = (lg_batch_copy){0};
}

lg_status lg_batch_copy_reset(lg_batch_copy *copy, const lg_batch *batch, size_t row_capacity,
                              lg_error *error) {
    copy->batch = (lg_batch){0};
    copy->row_count = 0;
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        lg_matrix matrix = lg_batch_get_field(batch, field);
        if (!matrix.data)
            continue;
        LG_TRY(lg_buffer_reserve(&copy->buffers[field],
                                 row_capacity * matrix.columns * lg_get_type_size(matrix.type),
                                 error));
        lg_batch_set_field(
            &copy->batch, field,
            lg_matrix_of(copy->buffers[field].bytes, matrix.type, 0, matrix.columns));
    }
    return LG_OK;
}

/* The first run of kept rows at or after `row`; its count is 0 if none starts before `end`. */
static lg_span find_kept_run(const lg_row_mask *mask, size_t row, size_t end) {
    while (row < end && lg_row_mask_is_excluded(mask, row))
        row++;
    lg_span run = {row, 0};
    while (row < end && !lg_row_mask_is_excluded(mask, row))
        row++;
    run.count = row - run.first;
    return run;
}

void lg_batch_copy_append(lg_batch_copy *copy, const lg_batch *batch, const lg_row_mask *mask,
                          size_t first_row) {
    size_t end = first_row + lg_batch_count_rows(batch);
    if (end == first_row)
        copy->batch.key = batch->key;
    for (lg_span run = find_kept_run(mask, first_row, end); run.count;
         run = find_kept_run(mask, run.first + run.count, end)) {
        for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
            lg_matrix from = lg_batch_get_field(batch, field);
            lg_matrix to = lg_batch_get_field(&copy->batch, field);
            if (!from.data)
                continue;
            from.row_stride *= from.rows > 1; /* a single key row holds for every trace */
            lg_matrix_copy(lg_matrix_slice_rows(from, (lg_span){run.first - first_row, run.count}),
                           (void *)lg_matrix_get_address(to, copy->row_count, 0), to.columns);
            to.rows += run.count;
            lg_batch_set_field(&copy->batch, field, to);
        }
        copy->row_count += run.count;
    }
}

static lg_status forward_rows(lg_row_filter *filter, const lg_batch *batch, size_t row_count,
                              lg_error *error) {
    filter->next_index += row_count;
    return filter->callback(filter->user, batch, filter->next_index - row_count, error);
}

lg_status lg_row_filter_add_batch(void *user, const lg_batch *batch, size_t first_row,
                                  lg_error *error) {
    lg_row_filter *filter = user;
    size_t end = first_row + lg_batch_count_rows(batch);
    if (end == first_row)
        return forward_rows(filter, batch, 1, error);
    size_t row_bytes = batch->traces.columns * lg_get_type_size(batch->traces.type) + 64;
    for (lg_span run = find_kept_run(filter->mask, first_row, end); run.count;
         run = find_kept_run(filter->mask, run.first + run.count, end)) {
        bool is_gathered = run.count < MIN_FORWARDED_ROWS && run.first + run.count < end &&
                           run.count < GATHERED_BYTES / row_bytes;
        if (is_gathered)
            run.count = lg_min(end - run.first, GATHERED_BYTES / row_bytes);
        lg_batch part = lg_batch_slice_rows(batch, (lg_span){run.first - first_row, run.count});
        if (!is_gathered) {
            LG_TRY(forward_rows(filter, &part, run.count, error));
            continue;
        }
        LG_TRY(lg_batch_copy_reset(&filter->copy, &part, run.count, error));
        lg_batch_copy_append(&filter->copy, &part, filter->mask, run.first);
        if (batch->key.rows == 1)
            filter->copy.batch.key = batch->key;
        LG_TRY(forward_rows(filter, &filter->copy.batch, filter->copy.row_count, error));
    }
    return LG_OK;
}

void lg_row_filter_clear(lg_row_filter *filter) {
    lg_batch_copy_clear(&filter->copy);
}
