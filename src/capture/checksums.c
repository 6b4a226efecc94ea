#include "capture/checksums.h"

#include <nettle/sha2.h>
#include <string.h>
#include <sys/stat.h>

#include "io/source_lookup.h"
#include "util/parse.h"

enum { BYTES_PER_STEP = 1 << 20 };

void lg_file_list_clear(lg_file_list *files) {
    for (size_t i = 0; i < files->count; i++)
        lg_release(files->items[i].name);
    lg_release(files->items);
    *files = (lg_file_list){0};
}

static lg_status compute_checksum(lg_byte_source *byte_source, lg_error *error) {
    LG_OWNED uint8_t *bytes = NULL;
    LG_TRY(LG_NEW_SCRATCH(bytes, lg_min(BYTES_PER_STEP, byte_source->size), error));
    struct sha256_ctx hash;
    sha256_init(&hash);
    for (size_t i = 0; i < lg_ceil_div(byte_source->size, BYTES_PER_STEP); i++) {
        lg_span part = lg_get_chunk_span(byte_source->size, BYTES_PER_STEP, i);
        LG_TRY(lg_reader_report_progress(byte_source->reader_context, part.first, byte_source->size,
                                         error));
        LG_TRY(lg_byte_source_copy(byte_source, part.first, part.count, bytes, error));
        sha256_update(&hash, part.count, bytes);
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    sha256_digest(&hash, sizeof digest, digest);
    lg_format_hex(digest, sizeof digest, byte_source->sha256);
    return LG_OK;
}

lg_status lg_list_opened_files(lg_reader_context *reader_context, bool computes_checksums,
                               lg_file_list *files, lg_error *error) {
    size_t count = 0;
    for (lg_byte_source *item = reader_context->byte_sources; item; item = item->next)
        count += !item->is_spool;
    LG_TRY(LG_NEW(files->items, count, error));
    files->count = count;
    for (lg_byte_source *item = reader_context->byte_sources; item; item = item->next) {
        if (item->is_spool)
            continue;
        if (computes_checksums && !*item->sha256)
            LG_TRY(compute_checksum(item, error));
        lg_file_description *file = &files->items[--count]; /* the list has the newest first */
        file->byte_count = item->size;
        memcpy(file->sha256, item->sha256, sizeof file->sha256);
        LG_TRY(LG_PRINT(file->name, error, "%s", item->name));
    }
    return LG_OK;
}

static lg_status open_file_once(lg_reader_context *reader_context, const lg_source *source,
                                lg_error *error) {
    LG_OWNED char *path = NULL;
    LG_TRY(LG_PRINT(path, error, "%s", source->text ? source->text : ""));
    lg_source_split_name(path);
    struct stat file_status;
    bool is_skipped = stat(path, &file_status) != 0 || !S_ISREG(file_status.st_mode);
    lg_byte_source *byte_source = reader_context->byte_sources;
    for (; byte_source; byte_source = byte_source->next)
        is_skipped |= strcmp(byte_source->name, path) == 0;
    return is_skipped ? LG_OK : lg_byte_source_open(reader_context, path, &byte_source, error);
}

lg_status lg_list_source_files(lg_context *context, const lg_sources *source_lists,
                               size_t list_count, lg_file_list *files, lg_error *error) {
    lg_reader_context *reader_context = NULL;
    LG_TRY(lg_reader_context_create(context, NULL, &reader_context, error));
    lg_status status = LG_OK;
    for (size_t list = 0; list < list_count; list++)
        for (size_t i = 0; i < source_lists[list].count && status == LG_OK; i++)
            status = open_file_once(reader_context, &source_lists[list].items[i], error);
    if (status == LG_OK)
        status = lg_list_opened_files(reader_context, true, files, error);
    lg_reader_context_destroy(reader_context);
    return status;
}
