#include "model/template_transfer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/warnings.h"

enum { MIN_CALIBRATION_ROWS = 8, MAX_CALIBRATION_ROWS = 16384, MIN_DISTINCTIVE_SAMPLES = 4 };
/* A difference counts if it exceeds both this many standard errors and a fixed tolerance. */
static const double MIN_Z_SCORE = 5, GAIN_TOLERANCE = 0.05, OFFSET_TOLERANCE = 0.05;

static int compare_hashes(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Returns false if the hash is there already. */
static bool insert_fingerprint(lg_template *model, uint64_t hash) {
    size_t index = model->fingerprint_count;
    while (index > 0 && model->fingerprints[index - 1] > hash)
        index--;
    if (index > 0 && model->fingerprints[index - 1] == hash)
        return false;
    if (index == LG_MAX_FINGERPRINTS)
        return true;
    model->fingerprint_count += model->fingerprint_count < LG_MAX_FINGERPRINTS;
    memmove(model->fingerprints + index + 1, model->fingerprints + index,
            (model->fingerprint_count - 1 - index) * sizeof hash);
    model->fingerprints[index] = hash;
    return true;
}

lg_status lg_template_record_fingerprints(lg_template *model, lg_context *context,
                                          lg_batch_source *source, size_t trace_count,
                                          lg_error *error) {
    LG_SCOPED_POI_READER reader = {model, context, source, .needs_hashes = true};
    size_t batch_rows = lg_poi_reader_get_batch_rows(&reader), duplicate_count = 0;
    for (size_t batch = 0; batch * batch_rows < trace_count; batch++) {
        LG_TRY(lg_poi_reader_read_rows(&reader, lg_get_chunk_span(trace_count, batch_rows, batch),
                                       error));
        for (size_t row = 0; row < reader.rows.count; row++)
            duplicate_count += !insert_fingerprint(model, reader.hashes[row]);
    }
    /* Rows that repeat within the profiling set would also match unrelated traces. */
    if (duplicate_count && model->sample_count < 4 * MIN_DISTINCTIVE_SAMPLES)
        model->fingerprint_count = 0;
    return LG_OK;
}

bool lg_template_match_fingerprints(const lg_poi_reader *reader,
                                    bool is_matched[LG_MAX_FINGERPRINTS]) {
    const lg_template *model = reader->model;
    for (size_t row = 0; row < reader->rows.count && model->fingerprint_count; row++) {
        const uint64_t *match = bsearch(&reader->hashes[row], model->fingerprints,
                                        model->fingerprint_count, sizeof *match, compare_hashes);
        if (match)
            is_matched[match - model->fingerprints] = true;
    }
    size_t match_count = 0;
    for (size_t i = 0; i < model->fingerprint_count; i++)
        match_count += is_matched[i];
    /* A few coarse samples can coincide in a capture that repeats the plaintexts. */
    return match_count >
           (model->sample_count < MIN_DISTINCTIVE_SAMPLES ? model->fingerprint_count / 2 : 2);
}

/* Unless the inputs vary, the mean and variance of a sample depend on the key. */
static bool has_varied_inputs(const lg_poi_reader *reader) {
    const lg_hypothesis *hypothesis = &reader->model->hypothesis;
    size_t subkey_count = hypothesis->subkeys.count;
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        size_t counts[LG_VALUES] = {0}, max_count = 0;
        for (size_t row = 0; row < reader->rows.count; row++)
            max_count =
                lg_max(max_count, ++counts[reader->inputs.inputs[row * subkey_count + subkey]]);
        if (max_count >
            4 + reader->rows.count / 16 + 2 * reader->rows.count / hypothesis->input_count)
            return false;
    }
    return hypothesis->kind != LG_LABEL_HYPOTHESIS;
}

lg_status lg_template_calibrate_view(lg_template *view, lg_context *context,
                                     lg_batch_source *source, lg_error *error) {
    LG_SCOPED_POI_READER reader = {view, context, source};
    size_t count = view->sample_count;
    size_t row_count = lg_min(source->shape.traces,
                              lg_min(MAX_CALIBRATION_ROWS, lg_poi_reader_get_batch_rows(&reader)));
    if (row_count < MIN_CALIBRATION_ROWS)
        return LG_OK;
    LG_TRY(lg_poi_reader_read_rows(&reader, (lg_span){0, row_count}, error));
    LG_OWNED double *offsets = NULL;
    LG_TRY(LG_NEW(offsets, 3 * count, error));
    double *variances = offsets + count, *ratios = variances + count, n = (double)row_count;
    for (size_t row = 0; row < row_count; row++)
        for (size_t i = 0; i < count; i++)
            offsets[i] += reader.values[row * count + i] / n;
    for (size_t row = 0; row < row_count; row++)
        for (size_t i = 0; i < count; i++)
            variances[i] += pow(reader.values[row * count + i] - offsets[i], 2) / (n - 1);
    double inverse_count = 1 / n + 1 / fmax(1, (double)view->info.profiling_count), max_offset = 0;
    for (size_t i = 0; i < count; i++) {
        double deviation = view->deviations ? view->deviations[i] : sqrt(variances[i]);
        ratios[i] = deviation > 0 ? sqrt(variances[i]) / deviation : 1;
        max_offset = fmax(max_offset, deviation > 0 ? fabs(offsets[i]) / deviation : 0);
    }
    qsort(ratios, count, sizeof *ratios, lg_compare_doubles);
    double gain = ratios[count / 2];
    if (!has_varied_inputs(&reader)) {
        if (view->deviations && (max_offset > MIN_Z_SCORE || gain > 2))
            lg_warnings_add(&view->warnings,
                            "the offset or gain of these traces differs from the template's "
                            "profiling set, and cannot be corrected without random inputs");
        return LG_OK;
    }
    bool has_gain =
        gain > 0 && fabs(log(gain)) > fmax(GAIN_TOLERANCE, MIN_Z_SCORE * sqrt(inverse_count / 2));
    if (!has_gain && max_offset <= fmax(OFFSET_TOLERANCE, MIN_Z_SCORE * sqrt(inverse_count)))
        return LG_OK;
    for (size_t i = 0; i < count; i++)
        view->means[i] += offsets[i];
    view->info.is_offset_corrected = true;
    view->info.gain = has_gain ? gain : 1;
    view->scale = 1 / view->info.gain;
    if (view->deviations)
        lg_warnings_add(&view->warnings,
                        "these traces differ from the template's profiling set, and were corrected "
                        "for their offset and a gain of %.3g",
                        view->info.gain);
    else
        lg_warnings_add(&view->warnings,
                        "these traces were corrected for an offset from the template's profiling "
                        "set; its file records no scale, so train it again to check the gain");
    return LG_OK;
}
