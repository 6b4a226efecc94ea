/* Text as lines of cells. */
#pragma once

#include <csv.h>

#include "io/byte_source.h"
#include "io/dialect.h"

typedef struct {
    size_t number; /* from 1 */
    char **cells;
    size_t count;       /* 0 at the end of the file */
    size_t blank_count; /* empty cells at the end, which `count` leaves out */
    char separator;
    bool is_comment; /* it began with # or % */
    bool is_data;    /* an instrument's layout says so */
} lg_text_line;

typedef struct lg_scope_layout lg_scope_layout;

/* Starts zeroed. */
typedef struct {
    lg_byte_source *byte_source;
    lg_text_dialect dialect;
    bool keeps_lines_whole;              /* each line is one cell, exactly as it is */
    lg_text_line line;                   /* it lasts until the next one is read */
    size_t first_skipped_line;           /* the first blank one since this was 0 */
    const lg_scope_layout *scope_layout; /* whose first line has been read */
    size_t scope_line_count;

    char line_ending;
    uint64_t offset; /* in the file, of the end of the buffered bytes */
    char *buffer;
    size_t start, end, capacity, cell_capacity, used_bytes;
    char *cell_text;
    struct csv_parser parser;
} lg_line_reader;

lg_status lg_line_reader_open(lg_byte_source *byte_source, lg_line_reader *reader, lg_error *error);
void lg_line_reader_close(lg_line_reader *reader);
void lg_line_reader_rewind(lg_line_reader *reader);

/* Moves to the next line that has any cells. */
lg_status lg_line_reader_advance(lg_line_reader *reader, lg_error *error);
