/* Welch's test on centred products, for the bivariate and multivariate t-tests. */
#pragma once

#include "accumulate/pair_maps.h"
#include "accumulate/products.h"
#include "detect/decision.h"
#include "detect/tests.h"
#include "kernels/welch.h"

typedef struct {
    const lg_welch_kernels *kernels;
    uint64_t group_sizes[2];
    const uint8_t *column_states;
    bool adapts_null;
    double rounding; /* the relative error of the sums */
} lg_product_test;

/* The sums of up to LG_PANEL products and of their squares, by group. NaN marks one to skip. */
typedef struct {
    double sums[2][LG_PANEL], squares[2][LG_PANEL];
    double scales[2][LG_PANEL]; /* a typical size of the product, if its mean may cancel; else 0 */
} lg_product_panel;

/* `log10_p` may be NULL. */
void lg_test_products(const lg_product_test *test, const lg_product_panel *panel, size_t count,
                      double *statistic, double *log10_p);

static inline lg_column_state lg_classify_product_column(lg_product_column a, lg_product_column b) {
    double squares = a.squares + b.squares;
    return !isfinite(squares)                ? LG_NOT_FINITE
           : squares > 0 || a.mean != b.mean ? LG_USABLE
                                             : LG_CONSTANT;
}

/* Turns the sums in the maps into the statistic and log10 p of each pair, in place. */
lg_status lg_test_pair_maps(const lg_product_test *test, const lg_pair_maps *maps,
                            lg_context *context, lg_error *error);

/* lg_decide_leakage for a result whose arrays are symmetric maps. */
lg_status lg_decide_pair_maps(lg_detect_result *result, lg_error *error);
