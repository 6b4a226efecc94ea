/* The first lines of a text table: its dialect, and the role of each row. */
#pragma once

#include "io/lines.h"

typedef enum { LG_NUMBER_CELL, LG_HEX_CELL, LG_WORD_CELL, LG_MISSING_CELL } lg_cell_kind;

enum { LG_MAX_HEX_LENGTH = 256, LG_MAX_SURVEYED_LINES = 200 };

/* Starts zeroed. */
typedef struct {
    lg_text_line lines[LG_MAX_SURVEYED_LINES]; /* copies; comments only before the data */
    size_t line_count;
    size_t first_data, typical;  /* indices in `lines`; the latter has the commonest pattern */
    const lg_text_line *heading; /* NULL if no line names the columns */
    bool has_numbered_heading;   /* it is 0, 1, 2, ..., which could also be data */
    bool may_start_with_heading; /* the first row of data is such a line */
} lg_text_scan;

void lg_text_scan_clear(lg_text_scan *scan);

/* Sets the dialect of `reader`, and leaves it at the first row of data. `holds_bytes` is for a
 * file of plaintexts, ciphertexts or keys. */
lg_status lg_scan_text_rows(lg_line_reader *reader, bool holds_bytes, lg_text_scan *scan,
                            lg_error *error);

/* `width` is the number of values that the cell gives. */
lg_cell_kind lg_classify_cell(const char *cell, bool holds_bytes, size_t *width);

/* The letters of `heading`, in lower case: "Trace_ID 2" gives "traceid". */
typedef struct {
    char text[32];
} lg_heading_stem;

lg_heading_stem lg_get_heading_stem(const char *heading);

/* "labels", "plaintext", "ciphertext", "key", "masks" or NULL. */
const char *lg_infer_heading_role(const char *heading);
