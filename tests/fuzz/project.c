/* A ChipWhisperer project. The input is the .cwp and every .cfg up to the first NPY signature, and
 * every array from there on. In a zip file, checksums would turn each change away. */
#include <string.h>

#include "entries.h"
#include "io/npy.h"
#include "io/project.h"

static size_t settings_bytes;

static lg_status find(lg_file *file, const char *path, lg_byte_source **byte_source,
                      uint64_t *offset, uint64_t *size, lg_error *error) {
    (void)error;
    *byte_source = file->byte_source;
    *offset = lg_file_has_suffix(path, ".npy") ? settings_bytes : 0;
    *size = *offset ? file->byte_source->size - settings_bytes : settings_bytes;
    return LG_OK;
}

static lg_status open_project(lg_file *file, lg_error *error) {
    return lg_project_add_segments(file, "directory/project.cwp", find, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const lg_reader READER = {"project", NULL, open_project, lg_npy_decode_strings};
    const uint8_t *array = memmem(bytes, size, "\x93NUMPY", 6);
    settings_bytes = array ? (size_t)(array - bytes) : size;
    read_bytes(bytes, size, &READER, NULL, "traces");
    return 0;
}
