/* Recognising a file by its content, under any name and in any format. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "capture/capture_state.h"

enum { MAX_HASHED_VALUES = 1 << 17 };

static size_t count_identity_rows(const lg_segment *segment, size_t row_count) {
    return lg_min(row_count, MAX_HASHED_VALUES / lg_min(segment->columns, MAX_HASHED_VALUES));
}

static lg_status hash_rows(const lg_capture *capture, const lg_segment *segment, lg_span rows,
                           uint64_t *hash, lg_error *error) {
    __attribute__((cleanup(lg_view_buffer_clear))) lg_view_buffer view_buffer = {0};
    size_t columns = lg_min(segment->columns, MAX_HASHED_VALUES);
    LG_OWNED double *values = NULL;
    lg_matrix view;
    LG_TRY(LG_NEW(values, rows.count * columns, error));
    LG_TRY(lg_segment_list_read(capture->arrays, (lg_span){segment->first + rows.first, rows.count},
                                (lg_span){0, columns}, &view_buffer, &view, error));
    lg_matrix_convert_to_doubles(view, values, columns);
    *hash = XXH3_64bits(values, rows.count * columns * sizeof *values) | 1;
    return LG_OK;
}

/* The rows of `segment` that can be read, among its first `row_count`. */
static lg_status count_readable_rows(const lg_segment *segment, size_t *row_count,
                                     lg_error *error) {
    *row_count = lg_min(*row_count, segment->rows);
    if (segment->is_transposed)
        return LG_OK;
    if (lg_segment_is_piped(segment)) {
        uint64_t end =
            segment->entry.offset + *row_count * (uint64_t)segment->entry.layout.row_stride;
        LG_TRY(lg_byte_source_fill(segment->entry.byte_source, end, &end, error));
    }
    *row_count = lg_min(*row_count, lg_entry_count_complete_rows(&segment->entry));
    return LG_OK;
}

lg_status lg_segment_compute_identity(const lg_capture *capture, lg_segment *segment,
                                      lg_error *error) {
    if (segment->identity)
        return LG_OK;
    segment->identity_rows = count_identity_rows(segment, segment->rows);
    LG_TRY(count_readable_rows(segment, &segment->identity_rows, error));
    return hash_rows(capture, segment, (lg_span){0, segment->identity_rows}, &segment->identity,
                     error);
}

lg_status lg_segment_identify_rows(const lg_capture *capture, lg_segment *segment,
                                   lg_segment_statistics *statistics, lg_error *error) {
    LG_TRY(lg_segment_compute_identity(capture, segment, error));
    statistics->identity = segment->identity;
    statistics->identity_rows = segment->identity_rows;
    statistics->first_row =
        lg_max(segment->saved_row_end,
               lg_max(capture->params.rows.first, segment->first) - segment->first);
    statistics->end_row = lg_min(segment->rows, capture->stored_row_count - segment->first);
    if (lg_segment_is_piped(segment) || statistics->end_row == 0)
        return LG_OK;
    return hash_rows(capture, segment, (lg_span){statistics->end_row - 1, 1},
                     &statistics->last_row_hash, error);
}

/* Whether `segment` starts with the rows that `saved` describes. `prefix` caches a hash. */
static lg_status match_prefix(const lg_capture *capture, const lg_segment *segment,
                              const lg_segment_statistics *saved, uint64_t prefix[2], bool *matches,
                              lg_error *error) {
    size_t row_count = count_identity_rows(segment, saved->identity_rows);
    *matches = saved->identity == segment->identity;
    if (*matches || row_count == 0 || row_count >= segment->identity_rows)
        return LG_OK;
    if (prefix[0] != row_count)
        LG_TRY(hash_rows(capture, segment, (lg_span){0, row_count}, &prefix[1], error));
    prefix[0] = row_count;
    *matches = saved->identity == prefix[1];
    return LG_OK;
}

lg_status lg_segment_find_saved_rows(const lg_capture *capture, lg_segment *segment,
                                     const lg_capture_summary *earlier, lg_span *saved_rows,
                                     lg_error *error) {
    uint64_t prefix[2] = {0};
    *saved_rows = (lg_span){0};
    LG_TRY(lg_segment_compute_identity(capture, segment, error));
    for (size_t i = 0; i < earlier->segment_count; i++) {
        const lg_segment_statistics *saved = &earlier->segments[i].statistics;
        bool matches = false;
        LG_TRY(match_prefix(capture, segment, saved, prefix, &matches, error));
        if (!matches)
            continue;
        segment->identity = saved->identity;
        segment->identity_rows = saved->identity_rows;
        size_t row_count = saved->end_row + 1;
        uint64_t hash = saved->last_row_hash;
        LG_TRY(count_readable_rows(segment, &row_count, error));
        if (row_count <= saved->end_row || saved->first_row || !saved->end_row)
            return LG_OK;
        if (hash)
            LG_TRY(hash_rows(capture, segment, (lg_span){saved->end_row - 1, 1}, &hash, error));
        if (hash == saved->last_row_hash)
            *saved_rows = (lg_span){segment->first, segment->saved_row_end = saved->end_row};
        return LG_OK;
    }
    return LG_OK;
}
