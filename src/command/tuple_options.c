#include "command/tuple_options.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "command/attack_command.h"
#include "io/table.h"
#include "kernels/products.h"
#include "util/parse.h"

enum { MAX_TUPLES = 1 << 24, MAX_POSITION_LENGTH = 11 };

/* Each tuple has `size` positions, or with 0, as many as the first. */
static lg_status parse_positions(const char *option, const char *text, size_t size,
                                 lg_matrix *tuples, lg_error *error) {
    LG_OWNED char *copy = lg_format_string("%s", text);
    LG_OWNED uint64_t *positions = NULL;
    LG_TRY(LG_NEW(positions, strlen(text) / 2 + 2, error));
    size_t row_count = 0, count = 0;
    for (char *rest = copy; rest; row_count++) {
        size_t first = count;
        bool is_valid = true;
        for (char *tuple = strsep(&rest, ","); tuple && is_valid;)
            is_valid = lg_parse_count(strsep(&tuple, ":"), &positions[count++]);
        size = size ? size : lg_max(2, count);
        if (!is_valid || count - first != size)
            return lg_fail(error, LG_BAD_USAGE,
                           "--%s: entry %zu is not %zu sample numbers separated by colons", option,
                           row_count + 1, size);
    }
    *tuples = lg_matrix_of(LG_TAKE(positions), LG_U64, row_count, size);
    return LG_OK;
}

lg_status lg_parse_pairs(const char *text, lg_matrix *pairs, lg_error *error) {
    return parse_positions("pairs", text, 2, pairs, error);
}

lg_status lg_parse_tuples(const char *text, lg_matrix *tuples, lg_error *error) {
    return parse_positions("tuples", text, 0, tuples, error);
}

lg_status lg_job_load_tuples(lg_job *job, lg_error *error) {
    if (!job->tuples || !job->tuples[strspn(job->tuples, "0123456789:,.-")])
        return LG_OK;
    LG_SCOPED(lg_table) table = NULL;
    LG_TRY(lg_table_open(&(lg_source){job->tuples}, "tuples", &table, error));
    lg_table_shape shape = lg_table_get_shape(table);
    if (shape.groups || !shape.rows || shape.rows > MAX_TUPLES || shape.columns < 2 ||
        shape.columns > LG_MAX_TUPLE_ORDER)
        return lg_fail(error, LG_BAD_INPUT,
                       "%s is %zu x %zu; --tuples expects 1 to %d rows of 2 to %d samples",
                       shape.name, shape.rows, shape.columns, MAX_TUPLES, LG_MAX_TUPLE_ORDER);
    lg_matrix positions;
    LG_OWNED char *text = NULL;
    LG_TRY(lg_table_read(table, (lg_span){0, shape.rows}, (lg_span){0, shape.columns}, &positions,
                         error));
    LG_TRY(LG_NEW(text, shape.rows * shape.columns * MAX_POSITION_LENGTH + 1, error));
    for (size_t i = 0, length = 0; i < shape.rows * shape.columns; i++) {
        double position = lg_matrix_get_value(positions, i / shape.columns, i % shape.columns);
        if (!(position >= 0 && position <= UINT32_MAX && position == floor(position)))
            return lg_fail(error, LG_BAD_INPUT, "%s: row %zu has %g, which is no sample number",
                           shape.name, i / shape.columns, position);
        length += (size_t)snprintf(text + length, MAX_POSITION_LENGTH + 1, "%c%u",
                                   i % shape.columns ? ':' : ',', (unsigned)position);
    }
    return lg_job_set(job, "tuples", text + 1, error);
}
