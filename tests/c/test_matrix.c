/* Copies and conversions of views, against reading them one element at a time. */
#include <string.h>

#include "check.h"
#include "util/matrix.h"

enum { SIDE = 150, STRIDE = SIDE + 3 };

TEST(transposed_copy_matches_source) {
    static const lg_type TYPES[] = {LG_U8, LG_I16, LG_U32, LG_I64};
    static const size_t SIDES[] = {1, 2, 15, 16, 17, 64, 83, SIDE};
    static uint8_t source[8 * SIDE * SIDE + 1], copy[8 * SIDE * STRIDE];
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (uint8_t)(i * i / 7 + i / 251);
    for (size_t t = 0; t < LG_COUNT(TYPES); t++)
        for (size_t shape = 0; shape < LG_COUNT(SIDES) * LG_COUNT(SIDES); shape++) {
            size_t rows = SIDES[shape / LG_COUNT(SIDES)], columns = SIDES[shape % LG_COUNT(SIDES)];
            size_t size = lg_get_type_size(TYPES[t]);
            lg_matrix view = lg_matrix_transpose(lg_matrix_of(source + 1, TYPES[t], columns, rows));
            memset(copy, 0xAA, sizeof copy);
            lg_matrix_copy(view, copy, STRIDE);
            for (size_t row = 0; row < rows; row++) {
                const uint8_t *line = copy + row * STRIDE * size;
                for (size_t column = 0; column < columns; column++)
                    assert_memory_equal(line + column * size,
                                        lg_matrix_get_address(view, row, column), size);
                assert_int_equal(line[columns * size], 0xAA);
            }
        }
}

TEST(byte_conversion_reports_invalid_row) {
    enum { ROWS = 1500 };
    static const int32_t WRONG[] = {-1, 256, 65536};
    static int32_t values[ROWS][3];
    static uint8_t bytes[ROWS][3];
    for (int i = 0; i < 3 * ROWS; i++)
        values[i / 3][i % 3] = i % 256;
    lg_matrix view = lg_matrix_of(values, LG_I32, ROWS, 3);
    assert_ok(lg_matrix_convert_to_bytes(view, "key", 0, (uint8_t *)bytes, &error));
    for (int i = 0; i < 3 * ROWS; i++)
        assert_int_equal(bytes[i / 3][i % 3], i % 256);
    for (size_t i = 0; i < LG_COUNT(WRONG); i++) {
        lg_error error;
        values[1300][2] = WRONG[i];
        assert_int_equal(lg_matrix_convert_to_bytes(view, "key", 10, (uint8_t *)bytes, &error),
                         LG_BAD_INPUT);
        assert_non_null(strstr(error.message, "row 1310, column 2"));
    }
}

TEST(copy_handles_all_short_row_lengths) {
    uint8_t source[3 * SIDE], copy[3 * STRIDE];
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (uint8_t)(i % 167);
    for (size_t length = 1; length <= SIDE; length++) {
        memset(copy, 0xAA, sizeof copy);
        lg_matrix_copy((lg_matrix){source, LG_U8, 3, length, SIDE, 1}, copy, STRIDE);
        for (size_t i = 0; i < sizeof copy; i++)
            assert_int_equal(copy[i],
                             i % STRIDE < length ? source[i / STRIDE * SIDE + i % STRIDE] : 0xAA);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transposed_copy_matches_source),
        cmocka_unit_test(copy_handles_all_short_row_lengths),
        cmocka_unit_test(byte_conversion_reports_invalid_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
