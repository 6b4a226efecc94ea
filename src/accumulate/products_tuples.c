/* Tuples of three or more samples. The sum of x0^p0 x1^p1 ... has the base-3 index p0 p1 .... */
#include <string.h>

#include "accumulate/products_state.h"

size_t lg_count_tuple_terms(size_t order) {
    size_t count = 1;
    while (order--)
        count *= 3;
    return count;
}

void lg_shift_tuple_sums(double *sums, size_t order, const double *shifts) {
    size_t count = lg_count_tuple_terms(order);
    for (size_t axis = 0, stride = count / 3; axis < order; axis++, stride /= 3)
        for (size_t block = 0; block < count; block += 3 * stride)
            for (double *s = sums + block; s < sums + block + stride; s++) {
                s[2 * stride] += shifts[axis] * (2 * s[stride] + shifts[axis] * s[0]);
                s[stride] += shifts[axis] * s[0];
            }
}

void lg_products_read_tuple(const lg_products *products, size_t class, size_t tuple, double *sum,
                            double *squares) {
    double sums[LG_MAX_TUPLE_TERMS], shifts[LG_MAX_TUPLE_ORDER];
    const double *column_sums = lg_products_get_column_sums(products, 0, class);
    memcpy(sums, lg_products_get_sums(products, 0, class) + tuple * products->terms,
           products->terms * sizeof *sums);
    for (size_t i = 0; i < products->order; i++)
        shifts[i] = -column_sums[2 * (size_t)products->tuples[tuple * products->order + i]] /
                    (double)lg_max(1, products->counts[class]);
    lg_shift_tuple_sums(sums, products->order, shifts);
    *sum = sums[products->terms / 2];
    *squares = sums[products->terms - 1];
}
