/* Linear algebra and key enumeration, against their definitions. */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "math/linear.h"
#include "math/random.h"
#include "rank/key_rank.h"

enum { SIZE = 11, LISTED = 3 * 3 * 3 * 3 * 3 * 3 * 3 * 3, BUDGET = 1000 };
enum { SUBKEY_COUNT = 16 };

/* Of full rank but for variable 4, which repeats variable 1. */
static void create_random_scatter(double matrix[SIZE * SIZE]) {
    lg_random random = lg_random_create_stream(1, LG_FOR_TESTS, 0, 0);
    double columns[SIZE][40];
    for (size_t i = 0; i < SIZE; i++)
        for (size_t j = 0; j < 40; j++)
            columns[i][j] = i == 4 ? columns[1][j] : lg_random_draw_normal(&random);
    for (size_t at = 0; at < SIZE * SIZE; at++)
        matrix[at] = lg_compute_dot_product(columns[at / SIZE], columns[at % SIZE], 40);
}

static double compute_bilinear_form(const double *left, const double *matrix, const double *right) {
    double sum = 0;
    for (size_t i = 0; i < SIZE; i++)
        sum += left[i] * lg_compute_dot_product(matrix + i * SIZE, right, SIZE);
    return sum;
}

TEST(whitening_drops_duplicate_variable) {
    double matrix[SIZE * SIZE], rows[SIZE * SIZE];
    create_random_scatter(matrix);
    memcpy(rows, matrix, sizeof rows);
    assert_int_equal(lg_compute_whitening_matrix(rows, SIZE, 1e-9), SIZE - 1);
    for (size_t i = 0; i < SIZE; i++)
        for (size_t j = 0; j < SIZE; j++)
            assert_near(compute_bilinear_form(rows + i * SIZE, matrix, rows + j * SIZE),
                        (i == j && i != 4), 1e-12);
}

TEST(eigenvectors_diagonalise_matrix) {
    double matrix[SIZE * SIZE], spent[SIZE * SIZE], vectors[SIZE * SIZE], values[SIZE];
    create_random_scatter(matrix);
    memcpy(spent, matrix, sizeof spent);
    lg_compute_symmetric_eigenpairs(spent, SIZE, values, vectors);
    for (size_t i = 0; i < SIZE; i++) {
        assert_true(i == 0 || values[i] <= values[i - 1]);
        for (size_t j = 0; j < SIZE; j++) {
            const double *one = vectors + i * SIZE, *other = vectors + j * SIZE;
            assert_near(compute_bilinear_form(one, matrix, other), (i == j) * values[i], 1e-9);
            assert_near(lg_compute_dot_product(one, other, SIZE), (i == j), 1e-12);
        }
    }
}

/* The even bytes have three likely candidates each, so a key is a number in base 3. */
static size_t count_visits(const void *user, const uint8_t *candidates, size_t count) {
    _Atomic int *visits = *(_Atomic int *const *)user;
    for (size_t i = 0; i < count; i++) {
        size_t number = 0;
        for (size_t byte = SUBKEY_COUNT; byte > 0; byte -= 2)
            number = 3 * number + candidates[i * SUBKEY_COUNT + byte - 2];
        visits[lg_min(number, LISTED)]++;
    }
    return count;
}

TEST(enumeration_visits_best_keys_once) {
    lg_random random = lg_random_create_stream(2, LG_FOR_TESTS, 0, 0);
    static double scores[SUBKEY_COUNT][256], totals[LISTED], sorted[LISTED];
    for (size_t byte = 0; byte < SUBKEY_COUNT; byte++)
        for (size_t i = 0; i < 256; i++)
            scores[byte][i] = i < (byte % 2 ? 1 : 3) ? lg_random_draw_normal(&random) : -1e5;
    for (size_t number = 0; number < LISTED; number++)
        for (size_t byte = 0, rest = number; byte < SUBKEY_COUNT; byte += 2, rest /= 3)
            totals[number] += scores[byte][rest % 3];
    memcpy(sorted, totals, sizeof sorted);
    qsort(sorted, LISTED, sizeof *sorted, lg_compare_doubles);

    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    static _Atomic int visits[LISTED + 1];
    _Atomic int *counter = visits;
    lg_enumeration done;
    assert_ok(lg_enumerate_keys(context, (lg_score_table){scores[0], SUBKEY_COUNT, 256}, BUDGET,
                                count_visits, (const void *)&counter, &done, &error));
    assert_int_equal(done.tested_count, BUDGET);
    assert_false(done.is_found);
    for (size_t number = 0; number < LISTED; number++) {
        double margin = totals[number] - sorted[LISTED - BUDGET];
        assert_in_range(visits[number], margin > 0.05, margin > -0.05);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whitening_drops_duplicate_variable),
        cmocka_unit_test(eigenvectors_diagonalise_matrix),
        cmocka_unit_test(enumeration_visits_best_keys_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
