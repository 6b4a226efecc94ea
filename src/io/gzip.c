/* A gzip-compressed file of any other format. It is decompressed once, into a spool. */
#include "io/codecs.h"
#include "io/file.h"

static bool recognise_format(const lg_file *file, const char *head) {
    return memcmp(head, "\x1f\x8b\x08", 3) == 0 &&
           (!file->reader_context->params.raw || lg_file_has_suffix(file->name, ".gz"));
}

static lg_status open_gzip(lg_file *file, lg_error *error) {
    lg_byte_source *contents = NULL;
    uint64_t size = 0;
    LG_TRY(lg_byte_source_fill(file->byte_source, UINT64_MAX, &size, error));
    LG_TRY(lg_byte_source_create(file->reader_context, file->name, &contents, error));
    LG_TRY(lg_inflate_to_spool(file->byte_source, (lg_span){0, size}, SIZE_MAX, contents, error));
    return lg_file_open_nested(file, contents, error);
}

const lg_reader lg_gzip_reader = {"gzip", recognise_format, open_gzip};
