/* Plain loops over the lanes, for the compiler to vectorise. */
#include "kernels/moments.h"

/* Turns sums of y^k into sums of (y + shift)^k, by Horner's scheme on the binomial expansion. */
static void shift_sums(lg_moments *moments, const double *restrict shift) {
    for (size_t j = 0; j < LG_PANEL; j++)
        moments->sums[0][j] = moments->count;
    for (size_t lowest = 1; lowest <= moments->order; lowest++)
        for (size_t k = moments->order; k >= lowest; k--)
            for (size_t j = 0; j < LG_PANEL; j++)
                moments->sums[k][j] += shift[j] * moments->sums[k - 1][j];
}

static void move_origin(lg_moments *moments, const double origin[LG_PANEL]) {
    double shift[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++) {
        shift[j] = moments->mean[j] - origin[j];
        moments->mean[j] = origin[j];
    }
    shift_sums(moments, shift);
}

static void centre_moments(lg_moments *moments) {
    if (moments->count == 0)
        return;
    double shift[LG_PANEL];
    for (size_t j = 0; j < LG_PANEL; j++) {
        shift[j] = -moments->sums[1][j] / moments->count;
        moments->mean[j] -= shift[j];
    }
    shift_sums(moments, shift);
    for (size_t j = 0; j < LG_PANEL && moments->order > 1; j++)
        moments->sums[2][j] = moments->sums[2][j] < 0 ? 0 : moments->sums[2][j];
}

static void add_moments(lg_moments *moments, const lg_moments *other) {
    if (other->count == 0)
        return;
    size_t order = moments->order;
    lg_moments moved, *copy = moments->count == 0 ? moments : &moved;
    memcpy(copy, other, offsetof(lg_moments, sums) + (order + 1) * sizeof other->sums[0]);
    copy->order = order;
    if (copy == moments)
        return;
    double mean[LG_PANEL], fraction = other->count / (moments->count + other->count);
    for (size_t j = 0; j < LG_PANEL; j++)
        mean[j] = moments->mean[j] + fraction * (other->mean[j] - moments->mean[j]);
    move_origin(moments, mean);
    move_origin(&moved, mean);
    moments->count += other->count;
    for (size_t k = 1; k <= moments->order; k++)
        for (size_t j = 0; j < LG_PANEL; j++)
            moments->sums[k][j] += moved.sums[k][j];
}

static void convert_exact_sums(const lg_sum sums[restrict 2 * LG_PANEL], uint64_t count,
                               lg_moments *restrict moments) {
    double inverse = count ? 1 / (double)count : 0;
    for (size_t j = 0; j < LG_PANEL; j++) {
        int64_t origin = (int64_t)((double)sums[j].exact * inverse);
        int64_t sum = sums[j].exact - (int64_t)count * origin;
        uint64_t squares =
            (uint64_t)sums[LG_PANEL + j].exact - (uint64_t)origin * (uint64_t)(sums[j].exact + sum);
        moments->mean[j] = (double)origin;
        moments->sums[1][j] = (double)sum;
        moments->sums[2][j] = (double)squares;
    }
}

/* The first to read a large state, which is in main memory by then. */
static void add_classes(const lg_sum *restrict sums, size_t classes, bool exact,
                        lg_sum total[restrict LG_PANEL]) {
    enum { AHEAD = 8 * LG_PANEL, PER_LINE = 8 };
    for (size_t c = 0; c < classes; c++, sums += LG_PANEL) {
        for (size_t j = 0; j < LG_PANEL; j += PER_LINE)
            __builtin_prefetch(sums + AHEAD + j);
        for (size_t j = 0; j < LG_PANEL && exact; j++)
            total[j].exact += sums[j].exact;
        for (size_t j = 0; j < LG_PANEL && !exact; j++)
            total[j].real += sums[j].real;
    }
}

LG_DEFINE_KERNELS(lg_moment_kernels) = {move_origin, centre_moments, add_moments,
                                        convert_exact_sums, add_classes};
