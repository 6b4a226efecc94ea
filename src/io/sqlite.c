/* OpenTitan's trace databases: a table `traces` with a row for each trace. One scan copies the
 * row ids and the short columns to a spool; waveforms are read on demand. */
#include <sqlite3.h>

#include "io/file.h"

enum { MAX_SHORT_COLUMN_SIZE = 64, MAX_COLUMNS = 64, RECORDS_PER_BLOCK = 1024 };

#define STATEMENT __attribute__((cleanup(finalize_statement))) sqlite3_stmt
static void finalize_statement(sqlite3_stmt **statement) {
    sqlite3_finalize(*statement);
}

static void close_handles(lg_file *file) {
    sqlite3_close(LG_TAKE(file->handle));
}

static lg_status report_database_error(const lg_file *file, lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "%s cannot be read as a trace database: %s", file->name,
                   sqlite3_errmsg(file->handle));
}

static lg_status prepare_query(lg_file *file, const char *query, sqlite3_stmt **statement,
                               lg_error *error) {
    if (!file->handle) {
        /* "./" keeps a name that starts with "file:" from being parsed as a URI. */
        const char *name = file->byte_source->name;
        LG_OWNED char *path = NULL;
        LG_TRY(LG_PRINT(path, error, "%s%s", *name == '/' ? "" : "./", name));
        sqlite3 *database = NULL;
        int code =
            sqlite3_open_v2(path, &database, SQLITE_OPEN_READONLY | SQLITE_OPEN_FULLMUTEX, NULL);
        file->handle = database;
        if (code != SQLITE_OK)
            return report_database_error(file, error);
        sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
        sqlite3_db_config(database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
        sqlite3_busy_timeout(database, 5000);
    }
    return sqlite3_prepare_v2(file->handle, query, -1, statement, NULL) == SQLITE_OK
               ? LG_OK
               : report_database_error(file, error);
}

typedef struct {
    int type;            /* in the first row */
    size_t size, offset; /* in a record; `offset` is 0 for a column that is not copied */
    bool is_irregular;
} column_info;

static size_t describe_columns(sqlite3_stmt *row, column_info *columns, int count) {
    size_t record_size = 0;
    for (int i = 0; i < count; i++) {
        column_info *column = &columns[i];
        column->type = sqlite3_column_type(row, i);
        column->size = column->type == SQLITE_BLOB ? (size_t)sqlite3_column_bytes(row, i) : 8;
        bool is_trace = lg_role_equals(lg_infer_role(sqlite3_column_name(row, i)), "traces");
        if (column->type == SQLITE_INTEGER ||
            (column->type == SQLITE_BLOB && column->size <= MAX_SHORT_COLUMN_SIZE && !is_trace)) {
            column->offset = record_size;
            record_size += column->size;
        }
    }
    return record_size;
}

static void copy_record(sqlite3_stmt *row, column_info *columns, int count, char *record) {
    for (int i = 0; i < count; i++) {
        column_info *column = &columns[i];
        column->is_irregular |= sqlite3_column_type(row, i) != column->type;
        if (column->is_irregular || (i && !column->offset))
            continue;
        int64_t integer = column->type == SQLITE_INTEGER ? sqlite3_column_int64(row, i) : 0;
        const void *value = column->type == SQLITE_BLOB ? sqlite3_column_blob(row, i) : &integer;
        column->is_irregular =
            column->type == SQLITE_BLOB && (size_t)sqlite3_column_bytes(row, i) != column->size;
        if (value && !column->is_irregular)
            memcpy(record + column->offset, value, column->size);
    }
}

/* `records` describes the spooled records, which start with the row id. */
static lg_status add_column(lg_file *file, const char *name, column_info column, lg_entry records,
                            lg_error *error) {
    if (!column.is_irregular && column.type != SQLITE_BLOB && column.type != SQLITE_INTEGER)
        return LG_OK;
    lg_entry entry = {.offset = records.offset + column.offset,
                      .detail = (size_t)records.layout.row_stride};
    lg_matrix layout = {.type = column.type == SQLITE_INTEGER ? LG_I64 : LG_U8};
    const char *raw = file->reader_context->params.raw;
    if (!column.offset) { /* the database does not record the sample type */
        layout = (lg_matrix){.type = LG_U16, .swapped = BYTE_ORDER == BIG_ENDIAN};
        if (raw)
            LG_TRY(lg_parse_raw_layout(raw, &layout, error));
    }
    size_t value_size = lg_get_type_size(layout.type);
    if (column.is_irregular)
        entry.error_message = "is NULL in some rows, or differs in length between rows";
    else if (column.size % value_size ||
             (layout.columns && layout.columns * value_size != column.size))
        entry.error_message = "does not have the length of its sample type (uint16 unless --raw "
                              "TYPE:SAMPLES gives another)";
    entry.layout.swapped = layout.swapped;
    lg_entry_set_shape(&entry, layout.type,
                       (size_t[]){records.layout.rows, column.size / value_size}, 2, false);
    if (column.offset) {
        entry.byte_source = records.byte_source;
        entry.layout.row_stride = records.layout.row_stride;
    }
    return lg_file_add_entry(file, name, entry, error);
}

static lg_status open_database(lg_file *file, lg_error *error) {
    if (file->byte_source->is_spool)
        return lg_fail(error, LG_BAD_INPUT, "%s: a database must be an uncompressed file",
                       file->name);
    STATEMENT *row = NULL;
    LG_TRY(prepare_query(file, "SELECT rowid, * FROM traces ORDER BY rowid", &row, error));
    int code = sqlite3_step(row), count = sqlite3_column_count(row);
    if (code == SQLITE_DONE || count > MAX_COLUMNS)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s: the table `traces` is empty or has over %d columns", file->name,
                       MAX_COLUMNS - 1);
    column_info columns[MAX_COLUMNS] = {0};
    size_t record_size = describe_columns(row, columns, count), row_count = 0;
    lg_entry records = {0};
    LG_TRY(lg_get_decoded_spool(file->reader_context, &records.byte_source, error));
    records.offset = records.byte_source->size;
    LG_OWNED char *block = NULL;
    LG_TRY(LG_NEW(block, RECORDS_PER_BLOCK * record_size, error));
    while (code == SQLITE_ROW) {
        size_t block_rows = 0;
        for (; code == SQLITE_ROW && block_rows < RECORDS_PER_BLOCK; code = sqlite3_step(row))
            copy_record(row, columns, count, block + block_rows++ * record_size);
        LG_TRY(lg_byte_source_append(records.byte_source, block, block_rows * record_size, error));
        LG_TRY(lg_reader_report_progress(file->reader_context, row_count += block_rows, LG_UNKNOWN,
                                         error));
    }
    if (code != SQLITE_DONE)
        return report_database_error(file, error);
    records.layout = lg_matrix_of(NULL, LG_U8, row_count, record_size);
    for (int i = 1; i < count; i++)
        LG_TRY(add_column(file, sqlite3_column_name(row, i), columns[i], records, error));
    return LG_OK;
}

static lg_status read_waveforms(const lg_entry *entry, lg_span rows, lg_span columns,
                                lg_view_buffer *view_buffer, lg_matrix *view, lg_error *error) {
    lg_file *file = entry->file;
    size_t size = lg_get_type_size(entry->layout.type), line_size = columns.count * size;
    LG_OWNED char *records = NULL;
    LG_TRY(LG_NEW_SCRATCH(records, rows.count * entry->detail, error));
    LG_TRY(lg_byte_source_copy(file->reader_context->decoded,
                               entry->offset + rows.first * entry->detail,
                               rows.count * entry->detail, records, error));
    LG_TRY(lg_view_buffer_reserve(view_buffer, rows.count * line_size, error));
    STATEMENT *transaction = NULL; /* a running query holds one read lock for all the rows */
    LG_TRY(prepare_query(file, "SELECT rowid FROM traces", &transaction, error));
    sqlite3_step(transaction);
    sqlite3_blob *blob = NULL;
    size_t row = 0;
    for (int64_t id = 0; row < rows.count; row++) {
        memcpy(&id, records + row * entry->detail, sizeof id);
        if ((blob ? sqlite3_blob_reopen(blob, id)
                  : sqlite3_blob_open(file->handle, "main", "traces", entry->name, id, 0, &blob)) ||
            (size_t)sqlite3_blob_bytes(blob) != entry->layout.columns * size ||
            sqlite3_blob_read(blob, view_buffer->buffer + row * line_size, (int)line_size,
                              (int)(columns.first * size)))
            break;
    }
    sqlite3_blob_close(blob);
    if (row < rows.count)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s:%s: row %zu is damaged or does not have the %zu samples of row 0",
                       file->name, entry->name, rows.first + row, entry->layout.columns);
    *view = lg_matrix_of(view_buffer->buffer, entry->layout.type, rows.count, columns.count);
    view->swapped = entry->layout.swapped;
    return LG_OK;
}

static bool recognise_format(const lg_file *file, const char *head) {
    (void)file;
    return memcmp(head, "SQLite format 3", 16) == 0;
}

const lg_reader lg_sqlite_reader = {"SQLite", recognise_format, open_database,
                                    NULL,     read_waveforms,   close_handles};
