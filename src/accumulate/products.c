#include <string.h>

#include "accumulate/products_state.h"

enum {
    TILE_BYTES = 384 << 10,
    MIN_BLOCK_LENGTH = 64,
    MAX_BLOCK_LENGTH = 4096,
    STRIP_PAIRS = 1 << 15
};

static size_t count_terms(lg_products_layout layout) {
    return layout.order > 2            ? lg_count_tuple_terms(layout.order)
           : layout.has_fourth_moments ? LG_PRODUCT_TERMS
                                       : 1;
}

size_t lg_products_get_pair_bytes(lg_products_layout layout) {
    return lg_max(2, layout.order) * sizeof(uint32_t) + layout.classes * count_terms(layout) * 8;
}

static const lg_pair *get_pairs(const lg_products *products) {
    return (const lg_pair *)products->tuples;
}

static size_t get_column_stride(size_t rows) {
    return lg_round_up(rows, 2 * LG_PRODUCT_ROWS) + LG_PRODUCT_ROWS; /* odd, to spare cache sets */
}

/* Copies a row's used samples to `values`. */
static const char *stage_row(const lg_products *products, lg_matrix row, bool is_adjacent,
                             double *values) {
    size_t column_count = products->column_count;
    if (is_adjacent)
        lg_matrix_convert_to_doubles(
            lg_matrix_slice_columns(row, (lg_span){products->columns[0], column_count}), values,
            column_count);
    else
        for (size_t j = 0; j < column_count; j++)
            values[j] = lg_matrix_get_value(row, 0, products->columns[j]);
    return (const char *)values;
}

/* Transposes the rows' used samples into `columns`, less their pivots. */
static void gather_columns(const lg_products *products, const lg_tile *tile, const uint32_t *rows,
                           size_t count, const double *pivots, double *columns) {
    const lg_matrix traces = tile->traces;
    size_t stride = get_column_stride(tile->rows.count), column_count = products->column_count,
           left = products->columns[0];
    size_t bytes = column_count * lg_get_type_size(traces.type);
    double *staged = columns + column_count * stride;
    bool is_adjacent = products->columns[column_count - 1] - left + 1 == column_count;
    bool is_readable = is_adjacent && lg_matrix_has_contiguous_rows(traces) &&
                       lg_get_packed_type(traces.type) == traces.type;
    for (size_t first = 0; first < count; first += LG_PRODUCT_ROWS) {
        bool in_place = is_readable && first + LG_PRODUCT_ROWS <= count;
        const char *from[LG_PRODUCT_ROWS];
        for (size_t i = 0, row = first; i < LG_PRODUCT_ROWS; i++, row++) {
            from[i] =
                in_place ? lg_matrix_get_address(traces, rows[row], left)
                : row < count
                    ? stage_row(products, lg_matrix_slice_rows(traces, (lg_span){rows[row], 1}),
                                is_adjacent, staged + i * column_count)
                    : (const char *)pivots;
            for (size_t index = 0; in_place && index < lg_min(bytes, 512) + 63; index += 64)
                __builtin_prefetch(
                    lg_matrix_get_address(traces, rows[row + 2 * LG_PRODUCT_ROWS], left) + index);
        }
        products->kernels->transpose_rows(from, in_place ? traces.type : LG_F64, column_count,
                                          pivots, columns + first, stride);
    }
}

static void add_tile(void *shared, const lg_tile *tile) {
    const lg_products *products = shared;
    lg_span pairs = lg_get_chunk_span(products->count, STRIP_PAIRS, tile->strip);
    size_t stride = get_column_stride(tile->rows.count), column_count = products->column_count;
    for (size_t c = 0; c < products->classes; c++) {
        size_t count = tile->starts[c + 1] - tile->starts[c];
        if (count == 0)
            continue;
        gather_columns(products, tile, tile->order + tile->starts[c], count,
                       products->pivots + c * column_count, tile->scratch);
        count = lg_round_up(count, LG_PRODUCT_ROWS);
        double *sums =
            lg_products_get_sums(products, tile->replica, c) + pairs.first * products->terms;
        if (products->order > 2)
            products->kernels->add_tuples(tile->scratch, stride, count,
                                          products->tuples + pairs.first * products->order,
                                          pairs.count, products->order, sums);
        else
            products->kernels->add_products(tile->scratch, stride, count,
                                            get_pairs(products) + pairs.first, pairs.count,
                                            products->terms, sums);
        /* The kernel also counted the padding, in the term without any sample. */
        for (size_t i = 0; products->order > 2 && i < pairs.count; i++)
            sums[i * products->terms] -= (double)(count - (tile->starts[c + 1] - tile->starts[c]));
        if (tile->strip == 0)
            products->kernels->add_columns(tile->scratch, stride, count, column_count,
                                           lg_products_get_column_sums(products, tile->replica, c));
    }
}

lg_status lg_products_update(lg_products *products, lg_context *context, lg_matrix traces,
                             lg_labels labels, lg_error *error) {
    if (products->is_dense)
        return lg_products_queue_traces(products, context, traces, labels, error);
    size_t column_count = products->column_count;
    for (size_t c = 0; c < products->classes; c++) {
        size_t row = products->counts[c] ? traces.rows : 0;
        while (row < traces.rows && (labels.values ? labels.values[row] : 0) != c)
            row++;
        for (size_t j = 0; j < column_count && row < traces.rows; j++)
            products->pivots[c * column_count + j] =
                lg_matrix_get_value(traces, row, products->columns[j]);
    }
    size_t block_rows =
        products->classes * lg_max(TILE_BYTES / 8 / lg_max(1, column_count), MIN_BLOCK_LENGTH);
    size_t strips = lg_ceil_div(products->count, STRIP_PAIRS);
    lg_tiling tiling = {
        .block_rows = lg_choose_block_rows(traces.rows, lg_min(block_rows, MAX_BLOCK_LENGTH),
                                           128 * products->classes, strips),
        .strips = strips,
        .cost_per_row = products->count * products->terms + 16 * column_count,
        .state_bytes = products->classes * lg_products_get_class_stride(products) * sizeof(double),
        .add = add_tile,
    };
    tiling.scratch_bytes =
        column_count * (get_column_stride(tiling.block_rows) + LG_PRODUCT_ROWS) * 8;
    products->kernels = lg_product_kernels_select(context);
    labels = (lg_labels){labels.values, 1, products->classes};
    return lg_tiler_run(&products->tiler, context, &tiling, products, traces, labels,
                        products->counts, error);
}

void lg_products_finalize_state(lg_products *products) {
    lg_tiler_reduce_replicas(&products->tiler,
                             products->classes * lg_products_get_class_stride(products), false);
}

/* The sums of x^i y^j over a class, with dx added to each x and dy to each y. */
LG_INLINE void compute_shifted_sums(const lg_products *products, size_t class, size_t pair,
                                    double dx, double dy, double s[3][3]) {
    const double *terms = lg_products_get_sums(products, 0, class) + pair * products->terms;
    const double *x =
        lg_products_get_column_sums(products, 0, class) + 2 * (size_t)get_pairs(products)[pair].x;
    const double *y =
        lg_products_get_column_sums(products, 0, class) + 2 * (size_t)get_pairs(products)[pair].y;
    bool has_fourth_moments = products->terms > 1;
    const double unshifted[3][3] = {
        {(double)(int64_t)products->counts[class], y[0], y[1]},
        {x[0], terms[LG_XY], has_fourth_moments ? terms[LG_XYY] : 0},
        {x[1], has_fourth_moments ? terms[LG_XXY] : 0, has_fourth_moments ? terms[LG_XXYY] : 0}};
    for (size_t j = 0; j < 3; j++) {
        s[0][j] = unshifted[0][j];
        s[1][j] = unshifted[1][j] + dx * unshifted[0][j];
        s[2][j] = unshifted[2][j] + dx * (unshifted[1][j] + s[1][j]);
    }
    for (size_t i = 0; i < 3; i++) {
        s[i][2] += dy * (2 * s[i][1] + dy * s[i][0]);
        s[i][1] += dy * s[i][0];
    }
}

uint64_t lg_products_get_count(const lg_products *products, size_t class) {
    return products->counts[class];
}

bool lg_products_has_column(const lg_products *products, size_t position) {
    return position <= products->columns[products->column_count - 1] &&
           products->columns[products->indices[position]] == position;
}

lg_product_column lg_products_get_column(const lg_products *products, size_t class,
                                         size_t position) {
    size_t column = products->indices[position];
    const double *sums = lg_products_get_column_sums(products, 0, class) + 2 * column;
    double shift = sums[0] / (double)lg_max(1, products->counts[class]);
    return (lg_product_column){products->pivots[class * products->column_count + column] + shift,
                               sums[1] - shift * sums[0]};
}

void lg_products_read(const lg_products *products, size_t class, lg_span pairs, double *xy,
                      double *xxyy) {
    const double *sums = lg_products_get_column_sums(products, 0, class);
    double per_trace = -1 / (double)lg_max(1, products->counts[class]);
    for (size_t i = 0; i < pairs.count; i++) {
        lg_pair index = get_pairs(products)[pairs.first + i];
        double s[3][3];
        compute_shifted_sums(products, class, pairs.first + i,
                             sums[2 * (size_t)index.x] * per_trace,
                             sums[2 * (size_t)index.y] * per_trace, s);
        xy[i] = s[1][1];
        if (xxyy)
            xxyy[i] = s[2][2];
    }
}

static void merge_class(lg_products *products, const lg_products *other, size_t class) {
    size_t column_count = products->column_count;
    double *to = products->pivots + class * column_count;
    const double *from = other->pivots + class * column_count;
    if (products->counts[class] == 0)
        memcpy(to, from, column_count * sizeof *to);
    for (size_t tuple = 0; products->order > 2 && tuple < products->count; tuple++) {
        const uint32_t *indices = products->tuples + tuple * products->order;
        double sums[LG_MAX_TUPLE_TERMS], shifts[LG_MAX_TUPLE_ORDER];
        size_t offset = tuple * products->terms;
        memcpy(sums, lg_products_get_sums(other, 0, class) + offset,
               products->terms * sizeof *sums);
        for (size_t i = 0; i < products->order; i++)
            shifts[i] = from[indices[i]] - to[indices[i]];
        lg_shift_tuple_sums(sums, products->order, shifts);
        for (size_t term = 0; term < products->terms; term++)
            lg_products_get_sums(products, 0, class)[offset + term] += sums[term];
    }
    for (size_t pair = 0; products->order == 2 && pair < products->count; pair++) {
        lg_pair index = get_pairs(products)[pair];
        double s[3][3];
        compute_shifted_sums(other, class, pair, from[index.x] - to[index.x],
                             from[index.y] - to[index.y], s);
        const double terms[LG_PRODUCT_TERMS] = {s[1][1], s[2][1], s[1][2], s[2][2]};
        for (size_t term = 0; term < lg_min(products->terms, LG_PRODUCT_TERMS); term++)
            lg_products_get_sums(products, 0, class)[pair * products->terms + term] += terms[term];
    }
    double count = (double)other->counts[class],
           *sums = lg_products_get_column_sums(products, 0, class);
    const double *added = lg_products_get_column_sums(other, 0, class);
    for (size_t j = 0; j < column_count; j++) {
        double shift = from[j] - to[j];
        sums[2 * j] += added[2 * j] + shift * count;
        sums[2 * j + 1] += added[2 * j + 1] + shift * (2 * added[2 * j] + shift * count);
    }
    products->counts[class] += other->counts[class];
}

static lg_status merge_products(lg_accumulator *accumulator, lg_accumulator *added,
                                lg_context *context, lg_error *error) {
    lg_products *other = (lg_products *)added;
    LG_TRY(lg_products_flush(other, context, error));
    lg_products_finalize_state(other);
    for (size_t c = 0; c < other->classes; c++)
        if (other->counts[c])
            merge_class((lg_products *)accumulator, other, c);
    return LG_OK;
}

static lg_status transfer_products(lg_accumulator *accumulator, lg_archive *archive,
                                   lg_context *context, lg_error *error) {
    lg_products *products = (lg_products *)accumulator;
    LG_TRY(lg_products_flush(products, context, error));
    size_t classes = products->classes;
    lg_products_finalize_state(products);
    LG_TRY(lg_archive_transfer_bytes(archive, products->counts, classes * 8, error));
    LG_TRY(lg_archive_transfer_bytes(archive, products->pivots,
                                     classes * products->column_count * 8, error));
    return lg_archive_transfer_bytes(archive, lg_products_get_sums(products, 0, 0),
                                     classes * lg_products_get_class_stride(products) * 8, error);
}

static void destroy_products(lg_accumulator *accumulator) {
    lg_products_destroy((lg_products *)accumulator);
}

static lg_status index_columns(lg_products *products, const uint32_t *tuples, lg_error *error) {
    size_t width = 0, count = products->count * products->order;
    for (size_t i = 0; i < count; i++)
        width = lg_max(width, (size_t)tuples[i] + 1);
    LG_TRY(LG_NEW(products->indices, width, error));
    LG_TRY(LG_NEW(products->columns, width, error));
    LG_TRY(LG_NEW_SCRATCH(products->tuples, count, error));
    uint32_t *indices = products->indices;
    for (size_t i = 0; i < count; i++)
        indices[tuples[i]] = 1;
    for (size_t column = 0; column < width; column++)
        if (indices[column]) {
            indices[column] = (uint32_t)products->column_count;
            products->columns[products->column_count++] = (uint32_t)column;
        }
    for (size_t i = 0; i < count; i++)
        products->tuples[i] = indices[tuples[i]];
    return LG_OK;
}

lg_status lg_products_create(lg_products_layout layout, lg_products **products, lg_error *error) {
    static const lg_accumulator_ops OPS = {merge_products, transfer_products, destroy_products};
    LG_SCOPED(lg_products) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    *created = (lg_products){{&OPS},
                             layout.count,
                             layout.classes,
                             count_terms(layout),
                             lg_max(2, layout.order),
                             .is_dense = layout.is_dense};
    LG_TRY(index_columns(created, (const uint32_t *)layout.pairs, error));
    LG_TRY(LG_NEW(created->counts, layout.classes, error));
    LG_TRY(LG_NEW(created->pivots, layout.classes * created->column_count, error));
    created->tiler.replicas[0] =
        lg_alloc(layout.classes * lg_products_get_class_stride(created), sizeof(double), error);
    if (!created->tiler.replicas[0])
        return LG_NO_MEMORY;
    *products = LG_TAKE(created);
    return LG_OK;
}

void lg_products_destroy(lg_products *products) {
    if (!products)
        return;
    lg_tiler_release(&products->tiler);
    lg_release(products->queues[0].buffer.bytes);
    lg_release(products->queues[1].buffer.bytes);
    lg_release(products->scratch.bytes);
    lg_release(products->tuples);
    lg_release(products->columns);
    lg_release(products->indices);
    lg_release(products->counts);
    lg_release(products->pivots);
    lg_release(products);
}
