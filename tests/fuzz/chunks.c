/* HDF5's object headers and chunk indexes, without the library that would refuse most inputs first.
 * The input's last two bytes give the address of the dataset's header. */
#include "entries.h"
#include "io/hdf5_tiles.h"

enum { ROWS = 40, COLUMNS = 6 };

static lg_status open_chunks(lg_file *file, lg_error *error) {
    uint8_t tail[2];
    LG_DESCRIPTOR descriptor = -1;
    LG_TRY(lg_byte_source_copy(file->byte_source, file->byte_source->size - sizeof tail,
                               sizeof tail, tail, error));
    LG_TRY(lg_byte_source_open_descriptor(file->byte_source, &descriptor, error));
    lg_entry entry = {.layout = lg_matrix_of(NULL, LG_I16, ROWS, COLUMNS)};
    entry.chunks =
        (lg_chunks){descriptor, file->byte_source->size, .rows = 2, .columns = 3, .across = 2};
    lg_chunks_find_index(&entry.chunks, lg_read_little_endian(tail, sizeof tail));
    return lg_file_add_entry(file, "traces", entry, error);
}

static lg_status read_chunks(const lg_entry *entry, lg_span rows, lg_span columns,
                             lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    bool found = false;
    uint64_t far[2]; /* the higher levels of an extensible array */
    lg_chunks chunks = entry->chunks;
    LG_TRY(lg_chunks_read(entry, rows, columns, view_buffer, view, &found, error));
    chunks.descriptor = entry->file->byte_source->spool;
    lg_chunks_locate(&chunks, (lg_span){100000, 1}, (lg_span){0, 2}, far);
    return found ? LG_OK : LG_BAD_INPUT;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const lg_reader READER = {"chunks", NULL, open_chunks, NULL, read_chunks};
    read_bytes(bytes, size, &READER, NULL, "traces");
    return 0;
}
