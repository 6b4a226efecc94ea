/* A file as a container of named arrays, and what the reader of one format provides. */
#pragma once

#include "io/byte_source.h"
#include "io/chunked_array.h"
#include "io/hdf5_chunks.h"

/* The stated limits. */
#define LG_MAX_COLUMNS ((size_t)1 << 30)
#define LG_MAX_ROWS ((size_t)1 << 40)
enum { LG_MAX_ENTRIES = 1 << 17, LG_MAX_HEADER_LENGTH = 16 << 20 };

/* An array. Entries of one name are segments that follow each other. */
typedef struct {
    lg_file *file;
    char *name;
    const char *role;          /* "traces", "plaintext", ... or NULL */
    const char *error_message; /* why it cannot be read, to follow its name; NULL if it can */
    lg_matrix layout; /* rows may be LG_UNKNOWN in a pipe; data are for an array in memory */
    size_t groups;
    bool is_vector;     /* one column that could as well be meant as one row */
    bool is_named_only; /* part of another entry, taken only when named */
    bool is_encoded;    /* the reader's `decode` must run first, and may change the layout */
    lg_byte_source *byte_source; /* NULL: the reader's `read` gives the values */
    uint64_t offset;
    size_t detail, string_size; /* the reader's own */
    bool is_utf8, is_text, has_relative_storage;
    bool is_unopenable; /* its shape is unknown, so it could be any array */
    lg_chunks chunks;
    lg_span compressed;  /* its range in the file, until `decode` inflates it */
    size_t written_rows; /* if not 0, the later rows were never written */
    /* If one is set, it gives the values. The entry in the file's list owns both. */
    lg_chunked_array *chunked_array;
    struct lg_segment_list *parts;
} lg_entry;

enum { LG_HEAD_BYTES = 520 };

typedef struct {
    const char *name;
    bool (*recognise_format)(const lg_file *file, const char head[LG_HEAD_BYTES]);
    lg_status (*open)(lg_file *file, lg_error *error); /* adds the entries */
    lg_status (*decode)(lg_entry *entry, const char *role, lg_error *error);
    lg_status (*read)(const lg_entry *entry, lg_span rows, lg_span columns,
                      lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error);
    void (*close_handles)(lg_file *file); /* closes handles; a later read opens them again */
} lg_reader;

extern const lg_reader lg_npy_reader, lg_hdf5_reader, lg_text_reader, lg_trs_reader, lg_zip_reader,
    lg_project_reader, lg_matlab_reader, lg_lecroy_reader, lg_raw_reader, lg_gzip_reader,
    lg_hdf5_user_block_reader, lg_keysight_reader, lg_sqlite_reader, lg_tektronix_reader,
    lg_vcd_reader, lg_zarr_reader;

enum { LG_NAME_FIELD_COUNT = 3, LG_MAX_NAME_VALUE_SIZE = 32 };

struct lg_file {
    lg_reader_context *reader_context;
    const lg_reader *reader;
    lg_byte_source *byte_source;
    const char *name;    /* for messages */
    const char *purpose; /* the role that it was opened for */
    lg_entry *entries;
    size_t count;
    lg_file *nested_file;  /* what a compressed file holds; lg_file_open gives that instead */
    bool is_matlab;        /* either orientation is common */
    lg_axis_scale axes[2]; /* x and y */
    void *handle;          /* the reader's own */
    const char *path;      /* as passed to lg_file_open */
    /* In text: a line 0, 1, 2, ... that may be a heading or data, and the first blank or comment
     * line among the data; 0 if there is none. Either may explain a count that differs. */
    size_t numbered_line, skipped_line;
    bool skips_numbered_line;
    uint8_t name_values[LG_NAME_FIELD_COUNT][LG_MAX_NAME_VALUE_SIZE]; /* see name_metadata.h */
};

/* The file belongs to `reader_context`, which gives the same one for the same path. */
lg_status lg_file_open(lg_reader_context *reader_context, const char *path, const char *purpose,
                       lg_file **file, lg_error *error);
/* The same for any bytes. With `reader` NULL they are recognised. */
lg_status lg_file_open_byte_source(lg_byte_source *byte_source, const char *purpose,
                                   const lg_reader *reader, lg_file **file, lg_error *error);
void lg_file_destroy(lg_file *file);

/* Records that a position on the axis ("x" or "y") means scale * position + offset `unit`s. */
void lg_file_set_axis(lg_file *file, const char *axis, const char *unit, double scale,
                      double offset);

bool lg_file_has_suffix(const char *path, const char *suffix);

/* Adds a copy of `entry` under `name`. Its role is the one that the name suggests. */
lg_status lg_file_add_entry(lg_file *file, const char *name, lg_entry entry, lg_error *error);

/* Opens `contents`, the one file that the compressed `file` holds. */
lg_status lg_file_open_nested(lg_file *file, lg_byte_source *contents, lg_error *error);

/* Prepares an entry that was selected for `role`, if it is encoded. */
lg_status lg_entry_decode(lg_entry *entry, const char *role, lg_error *error);

/* Records that the chunks from `row_count` on were never written. The last chunk before them,
 * of `chunk_rows`, may end in unwritten traces too. */
lg_status lg_entry_set_written_rows(lg_entry *entry, size_t row_count, size_t chunk_rows,
                                    lg_error *error);

/* Whether an entry of fixed-length uint8 strings holds the bytes of `role`, not their digits. */
lg_status lg_entry_holds_raw_bytes(const lg_entry *entry, const char *role, bool *is_raw,
                                   lg_error *error);

/* The value of --raw, as a layout of 0 rows. */
lg_status lg_parse_raw_layout(const char *text, lg_matrix *layout, lg_error *error);

/* Gives `entry` the packed layout of an array of `count` dimensions, or else an error_message. */
void lg_entry_set_shape(lg_entry *entry, lg_type type, const size_t *dimensions, size_t count,
                        bool column_major);

/* The rows that are there in full, which in a cut file are fewer than the layout says. */
size_t lg_entry_count_complete_rows(const lg_entry *entry);

lg_status lg_entry_read(const lg_entry *entry, lg_span rows, lg_span columns,
                        lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error);

/* The role that a name such as "metadata/plaintexts" suggests, or NULL. */
const char *lg_infer_role(const char *name);
bool lg_role_equals(const char *role, const char *requested);
bool lg_role_is_bytes(const char *role);
