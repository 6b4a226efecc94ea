/* A named array in a file or in memory, read as rows x columns, in any order and any number of
 * times. */
#pragma once

#include "util/matrix.h"

typedef struct lg_table lg_table;

/* Three dimensions a x b x c read as a rows of b * c columns, with `groups` = b. One dimension
 * reads as a single column. */
typedef struct {
    const char *name; /* for messages: "capture.h5:traces" */
    lg_type type;
    size_t rows, columns;
    size_t groups; /* 0 unless there are three dimensions */
} lg_table_shape;

/* When `source` names no array and the file holds several, the one that the format marks as
 * `role` ("scores", "predictions", "traces", "labels", "plaintext", ...) is taken. */
lg_status lg_table_open(const lg_source *source, const char *role, lg_table **table,
                        lg_error *error);
void lg_table_destroy(lg_table *table);
LG_DEFINE_SCOPED(lg_table)

lg_table_shape lg_table_get_shape(const lg_table *table);

/* The view lasts until the next read of the same table. Call from one thread. */
lg_status lg_table_read(lg_table *table, lg_span rows, lg_span columns, lg_matrix *view,
                        lg_error *error);

/* Fails if the file was truncated while the last view was in use. Each read does this first. */
lg_status lg_table_check_last_read(const lg_table *table, lg_error *error);

/* A source of one key, or of subkeys: hexadecimal digits, a file or an array. `option` is for
 * messages. Refuses more than `capacity` bytes, and rows that differ. */
lg_status lg_key_read(const lg_source *source, const char *option, uint8_t *bytes, size_t capacity,
                      size_t *length, lg_error *error);

/* Whether the source is a key as typed, and not the name of a file. */
bool lg_key_is_typed(const lg_source *source);
