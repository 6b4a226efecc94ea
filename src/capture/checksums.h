/* The files that a command read, with their SHA-256. */
#pragma once

#include "io/reader_context.h"

typedef struct {
    char *name;
    uint64_t byte_count;
    char sha256[65]; /* empty unless it was requested */
} lg_file_description;

/* Starts zeroed. */
typedef struct {
    lg_file_description *items;
    size_t count;
} lg_file_list;

void lg_file_list_clear(lg_file_list *files);

/* In the order in which they were opened. */
lg_status lg_list_opened_files(lg_reader_context *reader_context, bool computes_checksums,
                               lg_file_list *files, lg_error *error);

/* The regular files that `source_lists` name, with their checksums. */
lg_status lg_list_source_files(lg_context *context, const lg_sources *source_lists,
                               size_t list_count, lg_file_list *files, lg_error *error);
