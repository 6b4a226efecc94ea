/* Building results. Text, HTML and figures are all made from what is put here. */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "leakgauge/result.h"
#include "util/array.h"
#include "util/warnings.h"

/* The writing of a document, put off until it is first read. */
typedef struct lg_postponed {
    void (*write)(struct lg_postponed *postponed, json_t *document);
    void (*destroy)(struct lg_postponed *postponed);
    pthread_mutex_t lock;
    bool is_written;
    bool may_warn; /* `write` may add a warning */
} lg_postponed;

struct lg_result {
    /* Always has "command", "warnings", and "summary" with "verdict" and "tables". */
    json_t *json;
    lg_array **arrays;
    size_t array_count;

    lg_postponed *postponed;
};

LG_DEFINE_SCOPED(lg_result)

/* Stands for a key in "run.settings". */
#define LG_HIDDEN_KEY "(hidden)"

lg_status lg_result_create(const char *command, lg_result **result, lg_error *error);

/* The document of a result that a caller handed in. */
json_t *lg_result_get_document(const lg_result *result);

/* Sets a member of the document and takes over `value`. */
void lg_result_set_member(lg_result *result, const char *key, json_t *value);
json_t *lg_result_get_member(const lg_result *result, const char *path);

/* Adds a zeroed array. Dimensions end at the first zero: {rows, samples} has two. */
lg_status lg_result_add_array(lg_result *result, const char *name, const size_t shape[4],
                              double **values, lg_error *error);

/* The array of that name, which is added if it is not there yet. */
lg_status lg_result_ensure_array(lg_result *result, const char *name, const size_t shape[4],
                                 double **values, lg_error *error);
void lg_result_remove_array(lg_result *result, const char *name);
/* Takes over the values of `*array`, which becomes empty. Does nothing if it has none. */
lg_status lg_result_move_array(lg_result *result, const char *name, lg_array *array,
                               lg_error *error);

/* A sentence of the verdict. The first one is the headline. */
LG_PRINTF(2) void lg_result_add_summary(lg_result *result, const char *format, ...);

/* A warning; one that is there already is not repeated. */
LG_PRINTF(2) void lg_result_add_warning(lg_result *result, const char *format, ...);

void lg_result_add_warnings(lg_result *result, const lg_warning_list *warnings);
void lg_result_merge_warnings(lg_result *result, const lg_result *other);

/* Starts a table for readers, then adds its rows. Tabs part the headings and the cells. */
void lg_result_add_table(lg_result *result, const char *title, const char *headings);
LG_PRINTF(2) void lg_result_add_row(lg_result *result, const char *format, ...);

/* Moves `part` in: its document under `key`, its arrays as key_name, its warnings to ours. */
lg_status lg_result_nest_result(lg_result *result, const char *key, lg_result *part,
                                lg_error *error);

/* JSON has no NaN or infinity: those become null. */
json_t *lg_encode_json_number(double value);

json_t *lg_encode_json_count(uint64_t count);
json_t *lg_encode_json_indices(lg_index_list list);
/* A string from any bytes: text that is not UTF-8 gets \xHH for each byte outside ASCII. */
json_t *lg_encode_json_text(const char *text);

/* Ascending positions as "3, 7-9", cut short after `most` ranges. Release the text. */
char *lg_format_ranges(const json_t *positions, size_t most);
