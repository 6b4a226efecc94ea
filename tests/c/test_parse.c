#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "util/parse.h"

static void assert_matches_strtod(const char *text) {
    char *end = NULL, *expected_end = NULL;
    double value = lg_parse_double(text, &end), expected = strtod(text, &expected_end);
    assert_memory_equal(&value, &expected, sizeof value);
    assert_ptr_equal(end, expected_end);
}

static void test_parse_double_matches_strtod(void **state) {
    (void)state;
    static const char *const TEXTS[] = {"",
                                        "-",
                                        ".",
                                        "-0",
                                        "1.",
                                        ".5",
                                        "1.2.3",
                                        "0x1f",
                                        "1e3",
                                        "1E",
                                        " 7",
                                        "+7",
                                        "inf",
                                        "12,5",
                                        "0.000000000000001",
                                        "9007199254740993"};
    for (size_t i = 0; i < LG_COUNT(TEXTS); i++)
        assert_matches_strtod(TEXTS[i]);
    for (uint64_t i = 0, bits = 1; i < 100000; i++) {
        char text[64];
        bits = bits * 6364136223846793005 + 1442695040888963407;
        snprintf(text, sizeof text, "%.*f", (int)(i % 17),
                 (double)(int64_t)bits / (double)(1ULL << (10 + i % 53)));
        assert_matches_strtod(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_parse_double_matches_strtod)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
