/* cmocka, and the assertions that it lacks. */
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "util/base.h"

/* cmocka's own comparison is single precision. */
#define assert_near(actual, expected, tolerance)                                                   \
    do {                                                                                           \
        double actual_value = (actual), expected_value = (expected);                               \
        if (!(actual_value == expected_value ||                                                    \
              fabs(actual_value - expected_value) <= (tolerance)))                                 \
            fail_msg("%s is %.17g, not %.17g", #actual, actual_value, expected_value);             \
    } while (0)

/* For a call that takes `&error`. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        lg_error error = {0};                                                                      \
        if ((call) != LG_OK)                                                                       \
            fail_msg("%s", error.message);                                                         \
    } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)
