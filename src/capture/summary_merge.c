/* Merging and serializing summaries. */
#include <math.h>
#include <string.h>

#include "batch/source.h"
#include "capture/summary_state.h"
#include "util/warnings.h"

enum { MAX_TEXT_LENGTH = 1 << 16, MAX_WARNINGS = 100 };

lg_status lg_capture_summary_add_input(lg_capture_summary *summary, const char *name,
                                       uint64_t trace_count, uint64_t identity, lg_error *error) {
    lg_segment_statistics statistics = {identity, trace_count, .end_row = trace_count,
                                        .trace_count = trace_count};
    LG_TRY(lg_summary_add_segment(summary, name, statistics, error));
    summary->current_segment = summary->segment_count;
    return LG_OK;
}

bool lg_capture_summary_get_input(const lg_capture_summary *summary, size_t index,
                                  const char **name, uint64_t *trace_count, uint64_t *identity) {
    if (index >= summary->segment_count)
        return false;
    const lg_segment_summary *segment = &summary->segments[index];
    *name = segment->name;
    *identity = segment->statistics.identity;
    *trace_count = segment->statistics.trace_count == LG_UNKNOWN ? summary->current_row
                                                                 : segment->statistics.trace_count;
    return true;
}

/* The segment of `summary` that is from the same file as `added`, and overlaps or precedes it. */
static lg_segment_summary *find_same_file(const lg_capture_summary *summary, size_t segment_count,
                                          const lg_segment_statistics *added, bool is_overlapping) {
    for (size_t i = 0; added->identity && i < segment_count; i++) {
        const lg_segment_statistics *earlier = &summary->segments[i].statistics;
        if (earlier->identity == added->identity &&
            (is_overlapping
                 ? earlier->first_row < added->end_row && added->first_row < earlier->end_row
                 : earlier->end_row == added->first_row))
            return &summary->segments[i];
    }
    return NULL;
}

static lg_status check_scales(const lg_segment_summary *earlier, const lg_segment_summary *added,
                              lg_error *error) {
    double expected = earlier->statistics.scale, scale = added->statistics.scale;
    if (expected == 0 || scale == 0 || fabs(scale - expected) <= 1e-6 * fabs(expected))
        return LG_OK;
    return lg_fail(error, LG_BAD_INPUT,
                   "%s has a vertical scale of %g per code, expected %g (from %s); analyse both in "
                   "one run, which converts them to a common scale",
                   added->name, scale, expected, earlier->name);
}

lg_status lg_capture_summary_check_merge(const lg_capture_summary *summary,
                                         const lg_capture_summary *other, lg_error *error) {
    for (size_t i = 0; i < other->segment_count && summary->segment_count; i++) {
        const lg_segment_summary *added = &other->segments[i];
        const lg_segment_summary *twin =
            find_same_file(summary, summary->segment_count, &added->statistics, true);
        if (twin)
            return lg_fail(error, LG_BAD_INPUT,
                           "the traces of %s are in the state already, as %s; counting them twice "
                           "would raise false alarms",
                           added->name, twin->name);
        LG_TRY(check_scales(summary->segments, added, error));
    }
    const lg_buffer *stages = &summary->stage_bytes, *other_stages = &other->stage_bytes;
    if (stages->size && other_stages->size &&
        (stages->size != other_stages->size ||
         memcmp(stages->bytes, other_stages->bytes, stages->size) != 0))
        return lg_fail(error, LG_BAD_INPUT,
                       "the preprocessing stages were fitted to different traces, so the samples "
                       "do not correspond; use --resume, which keeps the fitted stages");
    __attribute__((cleanup(lg_label_names_clear))) lg_label_names names = {0};
    LG_TRY(lg_label_names_merge(&names, &summary->label_names, error));
    return lg_label_names_merge(&names, &other->label_names, error);
}

/* Ends the open segment and the probes, so that the serialized members are complete. */
static void close_segments(lg_capture_summary *summary) {
    for (size_t i = summary->current_segment; i < summary->segment_count; i++)
        if (summary->segments[i].statistics.trace_count == LG_UNKNOWN)
            summary->segments[i].statistics.trace_count = summary->current_row;
    summary->totals.collision_rate = lg_summary_get_collision_rate(summary);
    summary->current_segment = summary->segment_count;
    summary->current_row = 0;
}

static void merge_totals(lg_summary_totals *totals, const lg_summary_totals *other) {
    for (size_t i = 0; i < other->mismatch_count; i++) {
        if (totals->mismatch_count + i >= LG_MAX_LISTED_MISMATCHES)
            break;
        totals->mismatched_rows[totals->mismatch_count + i] =
            totals->trace_count + other->mismatched_rows[i];
    }
    for (size_t group = 0; group < LG_GROUP_COUNT; group++)
        totals->group_sizes[group] += other->group_sizes[group];
    if (totals->trace_count == 0)
        totals->first_group = other->first_group;
    else if (other->trace_count)
        totals->group_change_count += totals->last_group != other->first_group;
    if (other->trace_count)
        totals->last_group = other->last_group;
    totals->trace_count += other->trace_count;
    totals->duplicate_count += other->duplicate_count;
    totals->group_change_count += other->group_change_count;
    totals->has_labels |= other->has_labels;
    totals->is_centred |= other->is_centred;
    totals->are_duplicates_sampled |= other->are_duplicates_sampled;
    totals->invalid_trace_count += other->invalid_trace_count;
    totals->invalid_sample_count =
        lg_max(totals->invalid_sample_count, other->invalid_sample_count);
    totals->encrypted_count += other->encrypted_count;
    totals->mismatch_count += other->mismatch_count;
    totals->late_count += other->late_count;
    totals->early_count += other->early_count;
}

lg_status lg_capture_summary_merge(lg_capture_summary *summary, const lg_capture_summary *other,
                                   lg_error *error) {
    LG_TRY(lg_capture_summary_check_merge(summary, other, error));
    close_segments(summary);
    for (size_t i = 0, earlier_count = summary->segment_count; i < other->segment_count; i++) {
        lg_segment_statistics added = other->segments[i].statistics;
        if (added.trace_count == LG_UNKNOWN)
            added.trace_count = other->current_row;
        lg_segment_summary *grown = find_same_file(summary, earlier_count, &added, false);
        if (!grown) {
            LG_TRY(lg_summary_add_segment(summary, other->segments[i].name, added, error));
            continue;
        }
        grown->statistics.end_row = added.end_row;
        grown->statistics.last_row_hash = added.last_row_hash;
        grown->statistics.trace_count += added.trace_count;
    }
    summary->current_segment = summary->segment_count;
    LG_TRY(lg_label_names_merge(&summary->label_names, &other->label_names, error));
    LG_TRY(lg_fingerprints_merge(&summary->fingerprints, &other->fingerprints, error));
    if (!summary->stage_bytes.size && other->stage_bytes.size) {
        LG_TRY(lg_buffer_reserve(&summary->stage_bytes, other->stage_bytes.size, error));
        memcpy(summary->stage_bytes.bytes, other->stage_bytes.bytes, other->stage_bytes.size);
    }
    for (size_t i = 0; i < other->warnings.count && summary->warnings.count < MAX_WARNINGS; i++)
        lg_warnings_add(&summary->warnings, "%s", other->warnings.items[i]);
    merge_totals(&summary->totals, &other->totals);
    summary->totals.collision_rate =
        fmax(summary->totals.collision_rate, lg_summary_get_collision_rate(other));
    return LG_OK;
}

void lg_capture_summary_join_segments(lg_capture_summary *summary) {
    if (!summary->segment_count)
        return;
    close_segments(summary);
    lg_segment_statistics *first = &summary->segments->statistics;
    for (; summary->segment_count > 1; summary->segment_count--) {
        lg_segment_summary *last = &summary->segments[summary->segment_count - 1];
        first->trace_count += last->statistics.trace_count;
        lg_release(LG_TAKE(last->name));
    }
    first->identity = 0;
    first->grouped_count = first->group_squares = 0;
    for (size_t group = 0; group < LG_GROUP_COUNT; group++) {
        double size = (double)summary->totals.group_sizes[group];
        first->grouped_count += size;
        first->group_squares += size * size;
    }
    summary->current_segment = 1;
}

/* Loading sets `*text`, which must be NULL, unless the saved text was NULL or empty. */
static lg_status transfer_text(lg_archive *archive, char **text, lg_error *error) {
    uint64_t length = *text ? strlen(*text) : 0;
    LG_TRY(lg_archive_transfer_count(archive, &length, MAX_TEXT_LENGTH, error));
    if (lg_archive_is_loading(archive) && length)
        LG_TRY(LG_NEW(*text, length + 1, error));
    return lg_archive_transfer_bytes(archive, *text, length, error);
}

/* A loaded count cannot exceed the remaining bytes. */
static lg_status transfer_length(lg_archive *archive, uint64_t *count, lg_error *error) {
    return lg_archive_transfer_count(
        archive, count, lg_archive_is_loading(archive) ? archive->remaining_bytes : UINT64_MAX,
        error);
}

static lg_status transfer_segments(lg_capture_summary *summary, lg_archive *archive,
                                   lg_error *error) {
    uint64_t count = summary->segment_count;
    LG_TRY(transfer_length(archive, &count, error));
    for (size_t i = 0; i < count; i++) {
        LG_OWNED char *loaded_name = NULL;
        bool is_loading = lg_archive_is_loading(archive);
        lg_segment_statistics statistics = {0};
        if (!is_loading)
            statistics = summary->segments[i].statistics;
        if (statistics.trace_count == LG_UNKNOWN)
            statistics.trace_count = summary->current_row;
        LG_TRY(
            transfer_text(archive, is_loading ? &loaded_name : &summary->segments[i].name, error));
        LG_TRY(lg_archive_transfer_bytes(archive, &statistics, sizeof statistics, error));
        statistics.type = statistics.type <= 1 + LG_F64 ? statistics.type : 0;
        if (is_loading)
            LG_TRY(
                lg_summary_add_segment(summary, loaded_name ? loaded_name : "", statistics, error));
    }
    return LG_OK;
}

static lg_status transfer_texts(lg_capture_summary *summary, lg_archive *archive, lg_error *error) {
    lg_label_names *labels = &summary->label_names;
    uint64_t count = labels->count ? LG_MAX_LABEL_NAMES : 0;
    LG_TRY(lg_archive_transfer_count(archive, &count, LG_MAX_LABEL_NAMES, error));
    for (size_t i = 0; i < count; i++) {
        lg_status status = transfer_text(archive, &labels->names[i], error);
        labels->count += lg_archive_is_loading(archive) && labels->names[i];
        LG_TRY(status);
    }
    count = lg_min(summary->warnings.count, MAX_WARNINGS);
    LG_TRY(lg_archive_transfer_count(archive, &count, MAX_WARNINGS, error));
    for (size_t i = 0; i < count; i++) {
        LG_OWNED char *loaded = NULL;
        LG_TRY(transfer_text(archive,
                             lg_archive_is_loading(archive) ? &loaded : &summary->warnings.items[i],
                             error));
        if (loaded)
            lg_warnings_add(&summary->warnings, "%s", loaded);
    }
    return LG_OK;
}

lg_status lg_capture_summary_transfer(lg_capture_summary *summary, lg_archive *archive,
                                      lg_error *error) {
    summary->totals.collision_rate = lg_summary_get_collision_rate(summary);
    LG_TRY(lg_archive_transfer_bytes(archive, &summary->totals, sizeof summary->totals, error));
    LG_TRY(transfer_segments(summary, archive, error));
    LG_TRY(lg_fingerprints_transfer(&summary->fingerprints, archive, error));
    LG_TRY(transfer_texts(summary, archive, error));
    uint64_t size = summary->stage_bytes.size;
    LG_TRY(transfer_length(archive, &size, error));
    if (lg_archive_is_loading(archive)) {
        close_segments(summary);
        LG_TRY(size ? lg_buffer_reserve(&summary->stage_bytes, size, error) : LG_OK);
    }
    return lg_archive_transfer_bytes(archive, summary->stage_bytes.bytes, size, error);
}
