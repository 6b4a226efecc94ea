/* Adding batches to a summary. The checks are cheap enough to share any command's pass. */
#include <math.h>
#include <string.h>

#include "batch/row_mask.h"
#include "capture/summary_state.h"
#include "util/warnings.h"

enum {
    ROWS_PER_STEP = 256,
    MIN_ROWS_PER_KEY = 16,
    MAX_SINGLE_KEY_ROWS = 1 << 14, /* where each row has its own key, only these are encrypted */
    MIN_FIXED_INPUT_COUNT = 8,
    MIN_VARYING_COLUMNS = 8,
};

lg_status lg_capture_summary_create(lg_capture_summary **summary, lg_error *error) {
    return LG_NEW(*summary, 1, error);
}

void lg_capture_summary_destroy(lg_capture_summary *summary) {
    if (!summary)
        return;
    for (size_t i = 0; i < summary->segment_count; i++)
        lg_release(summary->segments[i].name);
    lg_release(summary->segments);
    lg_fingerprints_clear(&summary->fingerprints);
    lg_label_names_clear(&summary->label_names);
    lg_warnings_clear(&summary->warnings);
    lg_release(summary->stage_bytes.bytes);
    lg_release(summary->row_probe);
    lg_release(summary->fingerprint_probe);
    lg_release(summary);
}

lg_status lg_summary_add_segment(lg_capture_summary *summary, const char *name,
                                 lg_segment_statistics statistics, lg_error *error) {
    LG_TRY(LG_GROW(summary->segments, summary->segment_count, error));
    char *copy = lg_format_string("%s", name);
    if (!copy)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    summary->segments[summary->segment_count++] = (lg_segment_summary){copy, statistics};
    return LG_OK;
}

/* Copies evenly spaced columns of at most LG_PROBE_ROWS rows. */
static void sample_columns(lg_matrix traces, lg_probe *probe) {
    probe->row_count = traces.rows;
    probe->column_count = lg_min(LG_PROBE_COLUMNS, traces.columns);
    size_t step = traces.columns / probe->column_count;
    traces = lg_matrix_slice_columns(
        traces, (lg_span){traces.columns % probe->column_count / 2, probe->column_count});
    traces.column_stride *= (ptrdiff_t)step;
    lg_matrix_convert_to_doubles(traces, *probe->values, LG_PROBE_COLUMNS);
}

static void append_probe_rows(lg_probe *probe, const lg_probe *added) {
    size_t count = lg_min(added->row_count, LG_PROBE_ROWS - probe->row_count);
    memcpy(probe->values + probe->row_count, added->values, count * sizeof *added->values);
    probe->row_count += count;
    probe->column_count = added->column_count;
}

/* The product over columns assumes that they are independent. Where they are not, many pairs
 * differ in just one or two columns, which copies of one measurement never do. */
double lg_estimate_collision_rate(const lg_probe *probe) {
    size_t row_count = probe ? probe->row_count : 0, near_count = 0, varying_count = 0;
    if (row_count == 0)
        return 0;
    size_t equal_counts[LG_PROBE_COLUMNS] = {0};
    for (size_t a = 0; a < row_count; a++)
        for (size_t b = 0; b < a; b++) {
            size_t difference_count = 0;
            for (size_t i = 0; i < probe->column_count; i++) {
                bool is_equal = probe->values[a][i] == probe->values[b][i];
                equal_counts[i] += is_equal;
                difference_count += !is_equal && !isnan(probe->values[a][i]);
            }
            near_count += difference_count == 1 || difference_count == 2;
        }
    double rate = 1, pair_count = (double)(row_count * row_count);
    for (size_t i = 0; i < probe->column_count; i++) {
        rate *= (double)(2 * equal_counts[i] + row_count) / pair_count;
        varying_count += 2 * equal_counts[i] + row_count < row_count * row_count;
    }
    bool has_near_pairs = varying_count >= MIN_VARYING_COLUMNS && near_count >= 3;
    return has_near_pairs ? fmax(rate, (double)near_count / pair_count / 8) : rate;
}

double lg_summary_get_collision_rate(const lg_capture_summary *summary) {
    return fmax(summary->totals.collision_rate,
                lg_estimate_collision_rate(summary->fingerprint_probe));
}

static void add_levels(lg_capture_summary *summary, lg_segment_statistics *segment,
                       lg_matrix traces) {
    lg_probe probe;
    lg_span fingerprinted = lg_get_fingerprint_columns(traces.columns, traces.type);
    sample_columns(lg_matrix_slice_columns(traces, fingerprinted), &probe);
    append_probe_rows(summary->fingerprint_probe, &probe);
    sample_columns(traces, &probe);
    append_probe_rows(summary->row_probe, &probe);
    for (size_t row = 0; row < traces.rows; row++) {
        double mean = 0;
        for (size_t i = 0; i < probe.column_count; i++)
            mean += probe.values[row][i];
        mean /= (double)probe.column_count;
        if (!isfinite(mean))
            continue;
        double step = mean - segment->level_mean;
        segment->level_mean += step / ++segment->level_count;
        segment->level_squares += step * (mean - segment->level_mean);
    }
}

/* The fixed input is the plaintext of at least a quarter of the probe rows. */
static void find_fixed_input(lg_capture_summary *summary, lg_segment_statistics *segment,
                             lg_matrix plaintext) {
    uint64_t *hashes = summary->probe_inputs;
    size_t end = summary->current_row + plaintext.rows, max_count = 0;
    for (size_t row = 0; row < plaintext.rows; row++)
        hashes[summary->current_row + row] = lg_hash_row(plaintext, row) | 1;
    segment->fixed_input = 0;
    for (size_t a = 0; a < lg_min(end, 32); a++) {
        size_t count = 0;
        for (size_t b = 0; b < end; b++)
            count += hashes[a] == hashes[b];
        if (count > max_count && count >= lg_max(MIN_FIXED_INPUT_COUNT, end / 4))
            max_count = count, segment->fixed_input = hashes[a];
    }
}

static void add_groups(lg_capture_summary *summary, lg_segment_statistics *segment,
                       const lg_batch *batch) {
    lg_summary_totals *totals = &summary->totals;
    bool has_labels = batch->labels.data;
    lg_matrix source = has_labels ? batch->labels : batch->plaintext;
    uint64_t previous = totals->last_group, change_count = 0;
    totals->has_labels |= has_labels;
    for (size_t i = 0; source.data && i < lg_ceil_div(source.rows, ROWS_PER_STEP); i++) {
        lg_matrix part =
            lg_matrix_slice_rows(source, lg_get_chunk_span(source.rows, ROWS_PER_STEP, i));
        double labels[ROWS_PER_STEP];
        if (has_labels)
            lg_matrix_convert_to_doubles(lg_matrix_slice_columns(part, (lg_span){0, 1}), labels, 1);
        for (size_t row = 0; row < part.rows; row++) {
            uint8_t group = !has_labels               ? (uint8_t)lg_hash_row(part, row)
                            : fabs(labels[row]) < 1e9 ? (uint8_t)(int)labels[row]
                                                      : 0;
            if (totals->trace_count + i + row == 0)
                totals->first_group = previous = group;
            change_count += group != previous;
            totals->group_sizes[previous = group]++;
        }
    }
    totals->last_group = previous;
    totals->group_change_count += change_count;
    segment->grouped_count = segment->group_squares = 0;
    for (size_t group = 0; group < LG_GROUP_COUNT; group++) {
        double size = (double)(totals->group_sizes[group] - summary->earlier_group_sizes[group]);
        segment->grouped_count += size;
        segment->group_squares += size * size;
    }
}

const lg_cipher *lg_find_cipher_by_sizes(size_t plaintext_size, size_t ciphertext_size,
                                         size_t key_size) {
    const lg_cipher *cipher = NULL;
    for (size_t i = 0; plaintext_size == ciphertext_size && (cipher = lg_get_cipher(i)); i++)
        if (cipher->encrypt_blocks && cipher->block_size == plaintext_size &&
            lg_cipher_accepts_key_size(cipher, key_size))
            break;
    return cipher;
}

static void record_mismatch(lg_summary_totals *totals, lg_matrix stored, size_t row,
                            const uint8_t *expected) {
    if (totals->mismatch_count < LG_MAX_LISTED_MISMATCHES)
        totals->mismatched_rows[totals->mismatch_count] = totals->trace_count + row;
    totals->mismatch_count++;
    totals->late_count +=
        row + 1 < stored.rows &&
        !memcmp(expected, lg_matrix_get_address(stored, row + 1, 0), stored.columns);
    totals->early_count +=
        row > 0 && !memcmp(expected, lg_matrix_get_address(stored, row - 1, 0), stored.columns);
}

static bool has_byte_rows(lg_matrix matrix) {
    return matrix.data && matrix.type == LG_U8 && lg_matrix_has_contiguous_rows(matrix);
}

/* Rows that share a key are encrypted together. */
static void verify_ciphertexts(lg_summary_totals *totals, const lg_batch *batch) {
    lg_matrix keys = batch->key, stored = batch->ciphertext, plaintext = batch->plaintext;
    const lg_cipher *cipher =
        lg_find_cipher_by_sizes(plaintext.columns, stored.columns, keys.columns);
    if (!cipher || !has_byte_rows(keys) || !has_byte_rows(stored) || !has_byte_rows(plaintext) ||
        plaintext.row_stride != (ptrdiff_t)plaintext.columns)
        return;
    keys.row_stride *= keys.rows > 1;
    for (size_t row = 0, count = 0; row < stored.rows; row += count) {
        const uint8_t *key = (const uint8_t *)lg_matrix_get_address(keys, row, 0);
        uint8_t expected[ROWS_PER_STEP * LG_MAX_BLOCK_SIZE];
        size_t max_count = lg_min(ROWS_PER_STEP, stored.rows - row), size = stored.columns;
        count = keys.row_stride ? 1 : max_count;
        while (count < max_count &&
               !memcmp(key, lg_matrix_get_address(keys, row + count, 0), keys.columns))
            count++;
        /* Ciphers other than AES have no hardware support. */
        bool is_costly = cipher != lg_get_cipher(0) ||
                         (count < MIN_ROWS_PER_KEY && max_count >= MIN_ROWS_PER_KEY);
        if (is_costly && totals->trace_count + row >= MAX_SINGLE_KEY_ROWS)
            continue;
        cipher->encrypt_blocks(key, keys.columns,
                               (const uint8_t *)lg_matrix_get_address(plaintext, row, 0), count,
                               expected);
        for (size_t i = 0; i < count; i++)
            if (memcmp(expected + i * size, lg_matrix_get_address(stored, row + i, 0), size) != 0)
                record_mismatch(totals, stored, row + i, expected + i * size);
        totals->encrypted_count += count;
    }
}

/* Moves to the segment of the next row. Batches that come from no capture get an open one. */
static lg_status advance_segment(lg_capture_summary *summary, lg_type type, lg_error *error) {
    while (summary->current_segment < summary->segment_count &&
           summary->current_row >=
               summary->segments[summary->current_segment].statistics.trace_count) {
        summary->current_segment++;
        summary->current_row = 0;
    }
    if (summary->current_row == 0)
        memcpy(summary->earlier_group_sizes, summary->totals.group_sizes,
               sizeof summary->earlier_group_sizes);
    if (summary->current_segment < summary->segment_count)
        return LG_OK;
    lg_segment_statistics statistics = {.trace_count = LG_UNKNOWN, .type = 1 + (uint64_t)type};
    return lg_summary_add_segment(summary, "the batches", statistics, error);
}

void lg_capture_summary_add_invalid_counts(lg_capture_summary *summary, size_t trace_count,
                                           size_t sample_count) {
    lg_summary_totals *totals = &summary->totals;
    totals->invalid_trace_count += trace_count;
    totals->invalid_sample_count = lg_max(totals->invalid_sample_count, sample_count);
}

lg_status lg_capture_summary_add_batch(lg_capture_summary *summary, lg_context *context,
                                       const lg_batch *batch, lg_error *error) {
    lg_matrix traces = batch->traces;
    if (traces.data && !summary->fingerprint_probe) {
        LG_TRY(summary->row_probe ? LG_OK : LG_NEW(summary->row_probe, 1, error));
        LG_TRY(LG_NEW(summary->fingerprint_probe, 1, error));
    }
    if (traces.data)
        LG_TRY(lg_fingerprints_add_rows(
            &summary->fingerprints, context,
            lg_matrix_slice_columns(traces,
                                    lg_get_fingerprint_columns(traces.columns, traces.type)),
            error));
    verify_ciphertexts(&summary->totals, batch);
    size_t row_count = lg_batch_count_rows(batch);
    for (lg_span rows = {0, 0}; rows.first < row_count; rows.first += rows.count) {
        LG_TRY(advance_segment(summary, traces.type, error));
        lg_segment_statistics *segment = &summary->segments[summary->current_segment].statistics;
        rows.count = lg_min(row_count - rows.first, segment->trace_count - summary->current_row);
        lg_batch part = lg_batch_slice_rows(batch, rows);
        add_groups(summary, segment, &part);
        size_t probe_count =
            lg_min(rows.count, LG_PROBE_ROWS - lg_min(LG_PROBE_ROWS, summary->current_row));
        part = lg_batch_slice_rows(&part, (lg_span){0, probe_count});
        if (probe_count && traces.data)
            add_levels(summary, segment, part.traces);
        if (probe_count && part.plaintext.data)
            find_fixed_input(summary, segment, part.plaintext);
        summary->current_row += rows.count;
        summary->totals.trace_count += rows.count;
    }
    return LG_OK;
}
