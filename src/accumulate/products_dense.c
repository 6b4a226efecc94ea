/* All pairs of samples. Traces wait in queues, and then enter the sums as four matrix products.
 * While all of them are still queued, a reader can centre them exactly and needs only two. */
#include <math.h>

#include "accumulate/products_state.h"

enum { MIN_QUEUE_BYTES = 32 << 20, STRIP = 256 };

typedef struct {
    double *sums; /* of one term of pair 0 */
    size_t sample_count;
} term_sums;

static void add_to_term(void *user, size_t x, lg_span ys, const double *sums) {
    const term_sums *term = user;
    size_t pair = x * (2 * term->sample_count - x - 1) / 2 + ys.first - x - 1;
    for (size_t i = 0; i < ys.count; i++)
        term->sums[(pair + i) * LG_PRODUCT_TERMS] += sums[i];
}

/* Adds each column's sum and sum of squares about its pivot to sums[column][2]. */
static void add_column_sums(lg_matrix rows, const double *pivots, double *sums) {
    double values[STRIP];
    for (size_t row = 0; row < rows.rows; row++)
        for (size_t first = 0; first < rows.columns; first += STRIP) {
            lg_span columns = {first, lg_min(STRIP, rows.columns - first)};
            lg_matrix_convert_to_doubles(
                lg_matrix_slice_columns(lg_matrix_slice_rows(rows, (lg_span){row, 1}), columns),
                values, STRIP);
            for (size_t i = 0; i < columns.count; i++) {
                double deviation = values[i] - pivots[first + i];
                sums[2 * (first + i)] += deviation;
                sums[2 * (first + i) + 1] += deviation * deviation;
            }
        }
}

/* Pivots near the means keep single precision from cancelling. */
static void choose_pivots(lg_matrix rows, double *pivots) {
    size_t count = lg_min(rows.rows, 64);
    for (size_t i = 0; i < rows.columns; i++) {
        double first = lg_matrix_get_value(rows, 0, i), sum = 0;
        for (size_t row = 1; row < count; row++)
            sum += lg_matrix_get_value(rows, row, i) - first;
        sum /= (double)count;
        pivots[i] = first + (lg_type_is_integer(rows.type) ? round(sum) : sum);
    }
}

static lg_status add_class_rows(lg_products *products, lg_context *context, size_t class,
                                lg_matrix rows, lg_error *error) {
    static const unsigned POWERS[LG_PRODUCT_TERMS][2] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}};
    double *pivots = products->pivots + class * rows.columns;
    term_sums sums[LG_PRODUCT_TERMS];
    lg_cross_term terms[LG_PRODUCT_TERMS];
    if (products->counts[class] == 0)
        choose_pivots(rows, pivots);
    for (size_t i = 0; i < LG_PRODUCT_TERMS; i++) {
        sums[i] = (term_sums){lg_products_get_sums(products, 0, class) + i, rows.columns};
        terms[i] = (lg_cross_term){pivots, POWERS[i][0], POWERS[i][1], add_to_term, &sums[i]};
    }
    LG_TRY(
        lg_add_cross_products(context, rows, terms, LG_PRODUCT_TERMS, &products->scratch, error));
    add_column_sums(rows, pivots, lg_products_get_column_sums(products, 0, class));
    products->counts[class] += rows.rows;
    return LG_OK;
}

lg_status lg_products_flush(lg_products *products, lg_context *context, lg_error *error) {
    for (size_t class = 0; class < LG_COUNT(products->queues); class ++) {
        lg_row_queue *queue = &products->queues[class];
        if (queue->rows.rows)
            LG_TRY(add_class_rows(products, context, class, queue->rows, error));
        queue->rows.rows = 0;
        if (queue->buffer.size > MIN_QUEUE_BYTES) {
            lg_release(queue->buffer.bytes);
            *queue = (lg_row_queue){0};
        }
    }
    return LG_OK;
}

bool lg_products_get_queued_traces(lg_products *products, lg_matrix classes[2]) {
    if (!products->is_dense || products->counts[0] || products->counts[1])
        return false;
    products->has_read_queues = true;
    classes[0] = products->queues[0].rows;
    classes[1] = products->queues[1].rows;
    return true;
}

lg_status lg_products_queue_traces(lg_products *products, lg_context *context, lg_matrix traces,
                                   lg_labels labels, lg_error *error) {
    size_t row_bytes = traces.columns * lg_get_type_size(traces.type), counts[2] = {0};
    bool has_sums = products->counts[0] || products->counts[1];
    size_t limit = lg_context_get_memory_limit(context) / 3, row_count = traces.rows;
    bool needs_flush = products->has_read_queues && !has_sums;
    for (size_t class = 0; class < 2; class ++) {
        lg_matrix queued = products->queues[class].rows;
        row_count += queued.rows;
        needs_flush |= queued.rows && queued.type != traces.type;
    }
    if (needs_flush || row_count * row_bytes > (has_sums ? lg_min(limit, MIN_QUEUE_BYTES) : limit))
        LG_TRY(lg_products_flush(products, context, error));
    for (size_t row = 0; row < traces.rows; row++)
        counts[labels.values[row]]++;
    for (size_t class = 0; class < 2; class ++)
        LG_TRY(lg_row_queue_reserve(&products->queues[class], traces, counts[class], error));
    lg_row_queues_append(products->queues, traces, labels);
    return LG_OK;
}
