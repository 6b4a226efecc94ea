/* Sums and products at every CPU level, against plain loops. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accumulate/products.h"
#include "check.h"
#include "math/random.h"

enum { ROWS = 211, COLUMNS = 131, CLASSES = 5, VARIABLES = 2 };

/* Odd sizes, an odd address, and a fifth of the values at the type's extremes. */
static lg_matrix create_random_traces(lg_type type, lg_random *random) {
    static char bytes[ROWS * COLUMNS * 8 + 1];
    size_t size = lg_get_type_size(type);
    for (size_t i = 0; i < ROWS * COLUMNS; i++) {
        uint32_t word = lg_random_draw_word(random), top = 1U << (8 * lg_min(size, 4) - 1);
        const uint32_t extremes[] = {0, UINT32_MAX, top, top - 1};
        word = lg_random_draw_below(random, 5) ? word : extremes[word % 4];
        double real = 1e4 + lg_random_draw_normal(random);
        float single = (float)real;
        memcpy(bytes + 1 + i * size,
               type == LG_F64   ? (void *)&real
               : type == LG_F32 ? (void *)&single
                                : &word,
               size);
    }
    return lg_matrix_of(bytes + 1, type, ROWS, COLUMNS);
}

/* The sum over a class of (x - mean x)^i (y - mean y)^j. */
static double compute_reference_sum(lg_matrix traces, const uint16_t *labels, size_t stride,
                                    size_t class, lg_pair at, int i, int j) {
    double count = 0, mean_x = 0, mean_y = 0, sum = 0;
    for (size_t row = 0; row < ROWS; row++)
        if (labels[row * stride] == class) {
            mean_x += (lg_matrix_get_value(traces, row, at.x) - mean_x) / ++count;
            mean_y += (lg_matrix_get_value(traces, row, at.y) - mean_y) / count;
        }
    for (size_t row = 0; row < ROWS; row++)
        if (labels[row * stride] == class)
            sum += pow(lg_matrix_get_value(traces, row, at.x) - mean_x, i) *
                   pow(lg_matrix_get_value(traces, row, at.y) - mean_y, j);
    return sum;
}

static void check_sums(lg_context *context, lg_matrix traces, lg_labels labels, size_t powers) {
    LG_SCOPED(lg_sums) sums = NULL;
    assert_ok(lg_sums_create((lg_sums_layout){COLUMNS, labels.variables, CLASSES, powers}, &sums,
                             &error));
    assert_ok(lg_sums_update(sums, context, traces, labels, &error));
    lg_sums_finalize_state(sums, context);
    size_t variable = labels.variables - 1, class = 3;
    for (uint32_t column = 0; column < COLUMNS; column += 13) {
        size_t panel = column / LG_PANEL, lane = column % LG_PANEL;
        lg_moments moments;
        lg_sums_compute_total_moments(sums, panel, &moments);
        double scatter =
                   compute_reference_sum(traces, (uint16_t[]){0}, 0, 0, (lg_pair){column}, 2, 0),
               expected = 0;
        assert_near(moments.sums[2][lane], scatter, 1e-9 * scatter);
        double deviations[CLASSES][LG_PANEL];
        lg_sums_compute_deviations(sums, panel, variable, moments.mean, deviations[0]);
        for (size_t row = 0; row < ROWS; row++)
            if (labels.values[row * labels.variables + variable] == class)
                expected += lg_matrix_get_value(traces, row, column) - moments.mean[lane];
        assert_near(deviations[class][lane], expected, 1e-9 * sqrt(scatter));
        if (powers == 1)
            continue;
        lg_sums_compute_class_moments(sums, panel, variable, class, &moments);
        expected = compute_reference_sum(traces, labels.values + variable, labels.variables, class,
                                         (lg_pair){column}, (int)powers, 0);
        assert_near(moments.sums[powers][lane], expected, 1e-8 * expected);
    }
}

static void check_products(lg_context *context, lg_matrix traces, lg_labels labels, bool spread) {
    lg_pair pairs[14] = {{130, 0}, {7, 7}, {7, 64}};
    for (uint32_t i = spread ? 0 : 3; i < LG_COUNT(pairs);
         i++) /* adjacent ones are read in place */
        pairs[i] = (lg_pair){9, spread ? 5 + i : 10 * i};
    LG_SCOPED(lg_products) products = NULL;
    assert_ok(lg_products_create((lg_products_layout){pairs, LG_COUNT(pairs), CLASSES, spread},
                                 &products, &error));
    assert_ok(lg_products_update(products, context, traces, labels, &error));
    lg_products_finalize_state(products);
    for (size_t i = 0; i < LG_COUNT(pairs); i++) {
        double xy = 0, xxyy = 0, xx = lg_products_get_column(products, 2, pairs[i].x).squares;
        lg_products_read(products, 2, (lg_span){i, 1}, &xy, spread ? &xxyy : NULL);
        assert_near(xx, compute_reference_sum(traces, labels.values, 1, 2, pairs[i], 2, 0),
                    1e-9 * xx);
        assert_near(xy, compute_reference_sum(traces, labels.values, 1, 2, pairs[i], 1, 1),
                    1e-9 * sqrt(xx * lg_products_get_column(products, 2, pairs[i].y).squares));
        if (spread)
            assert_near(xxyy, compute_reference_sum(traces, labels.values, 1, 2, pairs[i], 2, 2),
                        1e-9 * xxyy);
    }
}

TEST(sums_match_reference_for_each_cpu_level_and_type) {
    static const lg_type TYPES[] = {LG_I8, LG_U8, LG_I16, LG_U16, LG_I32, LG_F32, LG_F64};
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    lg_random random = lg_random_create_stream(1, LG_FOR_TESTS, 0, 0);
    uint16_t labels[ROWS * VARIABLES];
    for (size_t i = 0; i < LG_COUNT(labels); i++)
        labels[i] = (uint16_t)lg_random_draw_below(&random, CLASSES);
    for (size_t i = 0; i < LG_COUNT(TYPES) * LG_CPU_LEVEL_COUNT; i++) {
        lg_context_configure(context, 2, (lg_cpu_level)(i % LG_CPU_LEVEL_COUNT));
        lg_matrix traces = create_random_traces(TYPES[i / LG_CPU_LEVEL_COUNT], &random);
        for (size_t powers = 1; powers <= LG_MAX_POWERS; powers += 2 - powers % 2)
            for (size_t variables = 1; variables <= VARIABLES; variables++)
                check_sums(context, traces, (lg_labels){labels, variables, CLASSES}, powers);
        check_products(context, traces, (lg_labels){labels, 1, CLASSES}, false);
        check_products(context, traces, (lg_labels){labels, 1, CLASSES}, true);
    }
}

TEST(sums_of_extreme_samples_stay_exact) {
    enum { LONG = 100003 };
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    for (size_t i = 0; i < 2 * LG_CPU_LEVEL_COUNT; i++) {
        lg_type type = i % 2 ? LG_U16 : LG_I16;
        uint16_t row[LG_PANEL];
        for (size_t j = 0; j < LG_PANEL; j++)
            row[j] = type == LG_U16 ? 0xFFFF : 0x8000;
        lg_context_configure(context, 1, (lg_cpu_level)(i / 2));
        LG_SCOPED(lg_sums) sums = NULL;
        assert_ok(lg_sums_create((lg_sums_layout){LG_PANEL, 1, 1, 2}, &sums, &error));
        assert_ok(lg_sums_update(sums, context, (lg_matrix){row, type, LONG, LG_PANEL, 0, 2},
                                 (lg_labels){0}, &error));
        lg_sums_finalize_state(sums, context);
        lg_moments total;
        lg_sums_compute_total_moments(sums, 0, &total);
        assert_near(total.mean[63], type == LG_U16 ? 65535 : -32768, 0);
        assert_near(total.sums[2][63], 0, 0);
    }
}

TEST(truncated_file_reports_error) {
    enum { STATED = 1000 };
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_sums) sums = NULL;
    LG_SCOPED(lg_lazy_matrix) lazy_matrix = NULL;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_sums_create((lg_sums_layout){LG_PANEL, 1, 1, 2}, &sums, &error));
    assert_ok(lg_lazy_matrix_create("cut", lg_matrix_of(NULL, LG_U8, STATED, LG_PANEL),
                                    (lg_tile_grid){STATED, LG_PANEL, LG_PANEL}, &lazy_matrix,
                                    &error));
    lazy_matrix->descriptor = memfd_create("cut", 0);
    assert_int_equal(ftruncate(lazy_matrix->descriptor, STATED * LG_PANEL - 1), 0);
    assert_ok(lg_lazy_matrix_begin_fetch(lazy_matrix, lg_context_get_thread_count(context),
                                         (lg_span){0}, &error));
    assert_ok(lg_sums_update_lazy(sums, context, lazy_matrix, STATED - 1, (lg_labels){0}, &error));
    assert_int_equal(lg_sums_update_lazy(sums, context, lazy_matrix, 1, (lg_labels){0}, NULL),
                     LG_FILE_ERROR);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_match_reference_for_each_cpu_level_and_type),
        cmocka_unit_test(sums_of_extreme_samples_stay_exact),
        cmocka_unit_test(truncated_file_reports_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
