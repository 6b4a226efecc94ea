/* The products of all pairs of points, a square of the pair matrix at a time. The traces are sorted
 * by each variable in turn, so that one matrix product gives the sums of all its classes. */
#include <math.h>
#include <string.h>

#include "detect/pair_models.h"

enum { SIDE = LG_TILE_SIDE, SQUARE = 128, PANELS = SQUARE / SIDE, BLOCK = LG_POINT_BLOCK };
/* 512 products of the packed squares fit int32. */
enum { CHUNK_STEPS = 256, PANEL_BYTES = (CHUNK_STEPS + 1) * SIDE * 4, SQUARES_PER_ROUND = 16 };

/* The rows in the order of their classes, each class padded to whole steps with the zero row. */
typedef struct {
    uint32_t *rows;
    lg_class_segment *segments; /* none straddles a chunk */
    size_t segment_count;
} class_order;

typedef struct {
    lg_tile_plane planes[LG_PLANE_COUNT];
    lg_tile_plane sums, inverse_variances, highest, words[LG_WORD_SHAPES];
} tile_state;

typedef struct {
    _Alignas(64) char panels[2][PANELS][PANEL_BYTES];
    tile_state tiles[PANELS][PANELS];
} worker_state;

typedef struct {
    const lg_tile_kernels *kernels;
    const lg_point_table *table;
    const lg_pair_labels *labels;
    class_order *orders; /* one per variable, then one of all rows as a single class */
    size_t max_distance, band_squares, first_square, cell_size;
    lg_array *map;
    worker_state *workers;
    lg_pair_candidate *candidates; /* workers x lists x LG_CANDIDATES_PER_LIST */
} screen_args;

/* One task's part of the pair matrix. */
typedef struct {
    const screen_args *args;
    size_t first[2], panel_counts[2];
    worker_state *state;
    lg_pair_candidate *candidates;
} pair_square;

static size_t count_candidates(const lg_pair_labels *labels) {
    return labels->variable_count * LG_PAIR_MODEL_KINDS * LG_CANDIDATES_PER_LIST;
}

/* `variable` is NULL for a single class. */
static lg_status sort_rows(const lg_pair_labels *labels, const lg_pair_variable *variable,
                           class_order *order, lg_error *error) {
    size_t row_count = labels->row_count, starts[LG_PAIR_CLASS_COUNT] = {0}, step = 0;
    LG_TRY(LG_NEW(order->rows, row_count + LG_PAIR_CLASS_COUNT, error));
    LG_TRY(LG_NEW(order->segments, row_count / CHUNK_STEPS + LG_PAIR_CLASS_COUNT + 2, error));
    for (size_t c = 0; c < (variable ? LG_PAIR_CLASS_COUNT : 1); c++) {
        size_t size = variable ? variable->class_sizes[c] : row_count;
        size_t first = step, end = step + lg_ceil_div(size, 2);
        starts[c] = 2 * step;
        if (size % 2)
            order->rows[2 * end - 1] = (uint32_t)labels->capacity;
        for (size_t count = 0; step < end; step += count) {
            count = lg_min(end - step, CHUNK_STEPS - step % CHUNK_STEPS);
            order->segments[order->segment_count++] =
                (lg_class_segment){(uint32_t)count,
                                   (uint8_t)c,
                                   step > first,
                                   step + count == end,
                                   variable ? (float)variable->weights[c] : 1,
                                   1 / (float)size};
        }
    }
    const uint8_t *classes =
        variable ? labels->classes + (size_t)(variable - labels->variables) * labels->capacity
                 : NULL;
    for (size_t row = 0; row < row_count; row++)
        order->rows[starts[classes ? classes[row] : 0]++] = (uint32_t)row;
    return LG_OK;
}

static bool has_pairs(const pair_square *square, size_t i, size_t j) {
    size_t x = square->first[0] + i * SIDE, y = square->first[1] + j * SIDE;
    return x <= y && y - x < square->args->max_distance + SIDE;
}

#define FOR_EACH_TILE(square, i, j)                                                                \
    for (size_t(i) = 0; (i) < (square)->panel_counts[0]; (i)++)                                    \
        for (size_t(j) = 0; (j) < (square)->panel_counts[1]; (j)++)                                \
            if (has_pairs(square, i, j))

static void sum_classes(const pair_square *square, const class_order *order, bool squares) {
    const screen_args *args = square->args;
    worker_state *state = square->state;
    size_t right = square->first[0] != square->first[1];
    FOR_EACH_TILE(square, i, j) {
        memset(state->tiles[i][j].planes, 0, sizeof state->tiles[i][j].planes);
    }
    for (size_t first = 0, end = 0, step = 0; first < order->segment_count; first = end) {
        size_t step_count = 0;
        while (end < order->segment_count && step_count < CHUNK_STEPS)
            step_count += order->segments[end++].step_count;
        for (size_t side = 0; side <= right; side++)
            for (size_t panel = 0; panel < square->panel_counts[side]; panel += BLOCK / SIDE)
                args->kernels->pack_points(
                    lg_point_table_get_column(args->table, square->first[side] + panel * SIDE),
                    order->rows + 2 * step, step_count, squares, state->panels[side][panel],
                    PANEL_BYTES);
        FOR_EACH_TILE(square, i, j) {
            args->kernels->add_class_products(state->panels[0][i], state->panels[right][j],
                                              order->segments + first, end - first,
                                              state->tiles[i][j].planes);
        }
        step += step_count;
    }
}

/* The sum and the variance of each product. A pair that is not tested gets an inverse of 0. */
static void measure_products(const pair_square *square) {
    const screen_args *args = square->args;
    const class_order *order = &args->orders[args->labels->variable_count];
    double n = (double)args->labels->row_count;
    sum_classes(square, order, false);
    FOR_EACH_TILE(square, i, j) {
        square->state->tiles[i][j].sums = square->state->tiles[i][j].planes[LG_PLANE_WEIGHTED];
    }
    sum_classes(square, order, true);
    FOR_EACH_TILE(square, i, j) {
        tile_state *tile = &square->state->tiles[i][j];
        for (size_t k = 0; k < LG_TILE_SIZE; k++) {
            size_t x = square->first[0] + i * SIDE + k / SIDE;
            size_t y = square->first[1] + j * SIDE + k % SIDE;
            double squares = 64.0 * tile->planes[LG_PLANE_WEIGHTED].values[k];
            double sum = tile->sums.values[k];
            /* The packed squares are rounded, so a smaller variance is not known. */
            double variance = fmax(squares - sum * sum / n, 0.01 * squares + n) / (n - 1);
            bool is_tested = x < y && y - x <= args->max_distance && y < args->table->point_count;
            tile->inverse_variances.values[k] = is_tested ? (float)(1 / variance) : 0;
            tile->highest.values[k] = 0;
        }
        memset(tile->words, 0, sizeof tile->words);
    }
}

static bool is_stronger(const lg_pair_candidate *a, const lg_pair_candidate *b) {
    if (a->z != b->z)
        return a->z > b->z;
    return a->first != b->first     ? a->first < b->first
           : a->second != b->second ? a->second < b->second
                                    : a->test < b->test;
}

/* Keeps a list sorted, whatever the order of insertion. */
static void insert_candidate(lg_pair_candidate *list, lg_pair_candidate candidate) {
    size_t index = LG_CANDIDATES_PER_LIST - 1;
    if (!is_stronger(&candidate, &list[index]))
        return;
    for (; index && is_stronger(&candidate, &list[index - 1]); index--)
        list[index] = list[index - 1];
    list[index] = candidate;
}

static void add_bit_planes(const tile_state *tile, unsigned bit_mask, float *restrict sums) {
    for (; bit_mask; bit_mask &= bit_mask - 1)
        for (size_t k = 0; k < LG_TILE_SIZE; k++)
            sums[k] += tile->planes[LG_PLANE_BIT_0 + __builtin_ctz(bit_mask)].values[k];
}

/* The squared z-score of each pair of a tile. */
static void compute_scores(const lg_pair_labels *labels, const lg_pair_test *test,
                           const tile_state *tile, float *restrict scores) {
    const float *sums = tile->sums.values, *inverses = tile->inverse_variances.values;
    if (test->model.kind == LG_PAIR_CLASSES) {
        /* Wilson and Hilferty's transformation of a chi-squared variable. */
        float degrees = (float)labels->variables[test->model.variable].occupied_count - 1;
        float variance = 2 / (9 * degrees), per_row = 1 / (float)labels->row_count;
        for (size_t k = 0; k < LG_TILE_SIZE; k++) {
            float between = tile->planes[LG_PLANE_SQUARES].values[k] - sums[k] * sums[k] * per_row;
            float ratio = between * inverses[k] / degrees;
            float excess = ratio > 1 ? cbrtf(ratio) - 1 + variance : 0;
            scores[k] = excess * excess / variance;
        }
        return;
    }
    lg_tile_plane weighted = {0};
    if (test->model.kind == LG_PAIR_INTERMEDIATE)
        weighted = tile->planes[LG_PLANE_WEIGHTED];
    else if (test->word_shape < LG_WORD_SHAPES)
        weighted = tile->words[test->word_shape];
    else
        add_bit_planes(tile, test->model.bit_mask, weighted.values);
    float mean = (float)test->mean, scale = (float)(1 / test->sum_of_squares);
    for (size_t k = 0; k < LG_TILE_SIZE; k++) {
        float covariance = weighted.values[k] - mean * sums[k];
        scores[k] = covariance * covariance * inverses[k] * scale;
    }
}

static void test_tile(const pair_square *square, size_t variable, size_t i, size_t j) {
    const lg_pair_labels *labels = square->args->labels;
    tile_state *tile = &square->state->tiles[i][j];
    for (size_t shape = 0; shape < LG_WORD_SHAPES; shape++) {
        if (variable % LG_WORDS[shape].size == 0)
            tile->words[shape] = (lg_tile_plane){0};
        add_bit_planes(tile, LG_WORDS[shape].bit_mask, tile->words[shape].values);
    }
    lg_span tests = labels->variables[variable].tests;
    for (size_t index = tests.first; index < tests.first + tests.count; index++) {
        const lg_pair_test *test = &labels->tests[index];
        float scores[LG_TILE_SIZE], *highest = tile->highest.values;
        float threshold = (float)pow(fmax(0.97 * test->min_z, 1e-3), 2);
        int passed_count = 0;
        compute_scores(labels, test, tile, scores);
        for (size_t k = 0; k < LG_TILE_SIZE; k++) {
            highest[k] = scores[k] > highest[k] ? scores[k] : highest[k];
            passed_count += scores[k] > threshold;
        }
        for (size_t k = 0; passed_count && k < LG_TILE_SIZE; k++)
            if (scores[k] > threshold)
                insert_candidate(
                    square->candidates + test->list * LG_CANDIDATES_PER_LIST,
                    (lg_pair_candidate){sqrtf(scores[k]), 0, square->first[0] + i * SIDE + k / SIDE,
                                        square->first[1] + j * SIDE + k % SIDE, index});
    }
}

static void update_map(const pair_square *square, size_t i, size_t j) {
    const screen_args *args = square->args;
    const tile_state *tile = &square->state->tiles[i][j];
    size_t side = args->map->shape[0];
    for (size_t k = 0; k < LG_TILE_SIZE; k++) {
        size_t x = (square->first[0] + i * SIDE + k / SIDE) / args->cell_size;
        size_t y = (square->first[1] + j * SIDE + k % SIDE) / args->cell_size;
        double *cells = args->map->values;
        if (tile->inverse_variances.values[k] > 0)
            cells[x * side + y] = cells[y * side + x] =
                fmax(cells[x * side + y], sqrtf(tile->highest.values[k]));
    }
}

static void screen_square(void *shared, size_t index, size_t worker) {
    const screen_args *args = shared;
    size_t row = (args->first_square + index) / args->band_squares;
    size_t column = row + (args->first_square + index) % args->band_squares;
    if (column * SQUARE >= args->table->point_count)
        return;
    pair_square square = {args,
                          {row * SQUARE, column * SQUARE},
                          .state = &args->workers[worker],
                          args->candidates + worker * count_candidates(args->labels)};
    for (size_t side = 0; side < 2; side++)
        square.panel_counts[side] =
            lg_ceil_div(lg_min(SQUARE, args->table->point_count - square.first[side]), SIDE);
    measure_products(&square);
    for (size_t variable = 0; variable < args->labels->variable_count; variable++) {
        sum_classes(&square, &args->orders[variable], false);
        FOR_EACH_TILE(&square, i, j) {
            test_tile(&square, variable, i, j);
        }
    }
    if (args->map->values)
        FOR_EACH_TILE(&square, i, j) {
            update_map(&square, i, j);
        }
}

static lg_status screen_squares(screen_args *args, lg_context *context, lg_error *error) {
    const lg_pair_labels *labels = args->labels;
    for (size_t i = 0; i <= labels->variable_count; i++)
        LG_TRY(sort_rows(labels, i < labels->variable_count ? &labels->variables[i] : NULL,
                         &args->orders[i], error));
    size_t side = lg_ceil_div(args->table->point_count, SQUARE);
    args->band_squares = lg_min(side, lg_ceil_div(args->max_distance, SQUARE) + 1);
    size_t count = side * args->band_squares;
    size_t round = SQUARES_PER_ROUND * lg_context_get_thread_count(context);
    for (; args->first_square < count; args->first_square += round) {
        LG_TRY(lg_context_report_progress(context, "testing pairs", "tiles",
                                          (double)args->first_square, (double)count, error));
        LG_TRY(lg_run_tasks(context, lg_min(round, count - args->first_square), screen_square, args,
                            error));
    }
    return LG_OK;
}

lg_status lg_screen_pairs(lg_context *context, const lg_point_table *table,
                          const lg_pair_labels *labels, size_t max_distance,
                          lg_pair_candidate *candidates, lg_array *map, size_t cell_size,
                          lg_error *error) {
    size_t thread_count = lg_context_get_thread_count(context), count = count_candidates(labels);
    LG_OWNED class_order *orders = NULL;
    LG_OWNED worker_state *workers = NULL;
    LG_OWNED lg_pair_candidate *lists = NULL;
    LG_TRY(LG_NEW(orders, labels->variable_count + 1, error));
    LG_TRY(LG_NEW_SCRATCH(workers, thread_count, error));
    LG_TRY(LG_NEW(lists, thread_count * count, error));
    screen_args args = {lg_tile_kernels_select(context), table, labels,  orders, max_distance,
                        .cell_size = cell_size,          map,   workers, lists};
    lg_status status = screen_squares(&args, context, error);
    for (size_t i = 0; i <= labels->variable_count; i++) {
        lg_release(orders[i].rows);
        lg_release(orders[i].segments);
    }
    for (size_t i = 0; i < thread_count * count; i++)
        if (lists[i].second)
            insert_candidate(candidates + i % count - i % LG_CANDIDATES_PER_LIST, lists[i]);
    return status;
}
