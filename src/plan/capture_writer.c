#include "plan/capture_writer.h"

#include <string.h>
#include <strings.h>

#include "io/npy_writer.h"

static const char *const DATASETS[LG_FIELD_COUNT] = {
    "traces", "metadata/labels", "metadata/plaintext", "metadata/ciphertext", "metadata/key"};

void lg_capture_writer_destroy(lg_capture_writer *writer) {
    for (lg_field field = 0; writer && field < LG_FIELD_COUNT; field++)
        lg_release(writer->block[field]);
    if (writer)
        lg_hdf5_writer_destroy(writer->hdf5);
    lg_release(writer);
}

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static char *format_side_path(const char *path, const char *name, const char *extension) {
    return lg_format_string("%.*s_%s%s", (int)(strlen(path) - strlen(".npy")), path, name,
                            extension);
}

static lg_status open_field(lg_capture_writer *writer, lg_field field, size_t traces,
                            lg_error *error) {
    size_t columns = field == LG_LABELS ? 0 : writer->width[field];
    if (writer->hdf5)
        return lg_hdf5_writer_add(writer->hdf5, DATASETS[field], writer->type[field], traces,
                                  columns, error);
    LG_OWNED char *path = format_side_path(writer->path, lg_get_field_name(field), ".npy");
    LG_TRY(lg_write_policy_open_file(writer->policy, field == LG_TRACES ? writer->path : path, true,
                                     &writer->npy[field], error));
    lg_npy_write_header(writer->npy[field]->stream, writer->type[field],
                        (size_t[]){traces, columns}, columns ? 2 : 1);
    return LG_OK;
}

lg_status lg_capture_writer_open(lg_capture_writer *writer, const lg_simulator *simulator,
                                 size_t block_rows, lg_error *error) {
    const lg_plan_params *options = simulator->options;
    const char *path = writer->path;
    if (!path || !(has_extension(path, ".npy") || has_extension(path, ".h5") ||
                   has_extension(path, ".hdf5") || has_extension(path, ".ets")))
        return lg_fail(error, LG_BAD_USAGE, "simulate needs -o FILE, ending in .npy, .h5 or .ets");
    bool is_npy = has_extension(path, ".npy");
    /* Every file is private, since the capture includes its key. */
    LG_OWNED char *truth_path = is_npy ? format_side_path(path, "truth", ".json") : NULL;
    LG_OWNED char *labels_path = is_npy ? format_side_path(path, "labels", ".npy") : NULL;
    if (is_npy && (!truth_path || !labels_path))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_TRY(lg_write_policy_declare_file(writer->policy, path, LG_OWNED_IF_LISTED, error));
    LG_TRY(lg_write_policy_open_file(writer->policy, is_npy ? truth_path : path, true,
                                     &writer->truth_file, error));
    if (!is_npy)
        LG_TRY(lg_hdf5_writer_create(writer->truth_file, &writer->hdf5, error));
    else if (!options->fixed_vs_random) /* earlier labels would be read as this capture's */
        LG_TRY(lg_write_policy_remove_file(writer->policy, labels_path, error));
    const size_t width[LG_FIELD_COUNT] = {options->samples, 1, simulator->cipher->block_size,
                                          simulator->cipher->block_size, simulator->key_length};
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        writer->type[field] = field == LG_TRACES ? simulator->type : LG_U8;
        writer->block[field] =
            lg_alloc(block_rows * width[field], lg_get_type_size(writer->type[field]), error);
        if (!writer->block[field])
            return LG_NO_MEMORY;
        writer->width[field] = field != LG_LABELS || options->fixed_vs_random ? width[field] : 0;
        if (writer->width[field])
            LG_TRY(open_field(writer, field, options->traces, error));
    }
    return LG_OK;
}

lg_status lg_capture_writer_write_rows(lg_capture_writer *writer, lg_span rows, lg_error *error) {
    for (lg_field field = 0; field < LG_FIELD_COUNT; field++) {
        size_t bytes = writer->width[field] * lg_get_type_size(writer->type[field]);
        if (bytes && writer->hdf5)
            LG_TRY(lg_hdf5_writer_write(writer->hdf5, DATASETS[field], rows, writer->block[field],
                                        error));
        else if (bytes && fwrite(writer->block[field], bytes, rows.count,
                                 writer->npy[field]->stream) < rows.count)
            return lg_output_flush(writer->npy[field], error);
    }
    return LG_OK;
}

lg_status lg_capture_writer_commit(lg_capture_writer *writer, const char *truth, lg_error *error) {
    if (writer->hdf5) {
        LG_TRY(lg_hdf5_writer_set_attribute(writer->hdf5, "truth", truth, error));
        LG_TRY(lg_hdf5_writer_commit(writer->hdf5, error));
    } else {
        fprintf(writer->truth_file->stream, "%s\n", truth);
    }
    return lg_write_policy_commit(writer->policy, error);
}
