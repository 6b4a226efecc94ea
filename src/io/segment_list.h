/* Arrays that follow each other, from any files, read as one matrix. */
#pragma once

#include "io/file.h"

typedef struct {
    lg_entry entry;
    bool is_transposed; /* its rows are the entry's columns */
    bool is_repeated;   /* one row that stands for all of `rows` */
    size_t rows, columns;
    size_t first_column, column_step; /* of the entry's columns that it uses; a step of 0 is 1 */
    size_t first;                     /* its first row in the list */
    uint64_t identity;                /* 0 until it is computed */
    size_t identity_rows, saved_row_end;
    double gain,
        bias; /* convert its values to the first segment's scale; gain is 0 if they agree */
} lg_segment;

typedef struct lg_segment_list {
    lg_segment *items;
    size_t count;
    lg_type type; /* float64 where the segments differ */
    size_t rows, columns;
} lg_segment_list;

void lg_segment_list_clear(lg_segment_list *segments);
lg_status lg_segment_list_add(lg_segment_list *segments, lg_entry entry, lg_error *error);
void lg_segment_transpose(lg_segment *segment);

/* "capture.h5:traces", for messages. */
typedef struct {
    char text[600];
} lg_name;
lg_name lg_segment_get_name(const lg_segment *segment);
lg_name lg_segment_list_get_name(const lg_segment_list *segments);

/* Sets the shape of the list, and rejects segments of different widths. */
lg_status lg_segment_list_join(lg_segment_list *segments, lg_error *error);

/* Refuses a file that ends before row `needed`. `advise` offers --first. */
lg_status lg_segment_list_check_complete(const lg_segment_list *segments, size_t needed,
                                         bool advise, lg_error *error);

lg_segment *lg_segment_list_find_row(const lg_segment_list *segments, size_t row);

/* Rows of one segment are viewed where they lie; others are gathered into `view_buffer`. */
lg_status lg_segment_list_read(const lg_segment_list *segments, lg_span rows, lg_span columns,
                               lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error);
