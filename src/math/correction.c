#include "math/correction.h"

#include <math.h>
#include <stdlib.h>

const char *lg_get_correction_name(lg_correction correction) {
    static const char *const NAMES[] = {
        "Holm",         "Bonferroni", "Sidak", "Benjamini-Hochberg", "Benjamini-Yekutieli",
        "no correction"};
    return NAMES[correction];
}

static double compute_harmonic_number(double n) {
    if (n > 64)
        return log(n) + 0.57721566490153286 + (0.5 - (1 - 0.1 / (n * n)) / (12 * n)) / n;
    double sum = 0;
    for (int i = 1; i <= n; i++)
        sum += 1.0 / i;
    return sum;
}

double lg_compute_log10_level(lg_correction correction, double alpha, double tests, double rank) {
    switch (correction) {
    case LG_HOLM:
        return log10(alpha / (tests - rank + 1));
    case LG_BONFERRONI:
        return log10(alpha / tests);
    case LG_SIDAK:
        return log10(-expm1(log1p(-alpha) / tests));
    case LG_BH:
        return log10(alpha * rank / tests);
    case LG_BY:
        return log10(alpha * rank / tests / compute_harmonic_number(tests));
    default:
        return log10(alpha);
    }
}

static size_t count_up_to(const double *values, size_t count, double limit) {
    size_t match_count = 0;
    for (size_t i = 0; i < count; i++)
        match_count += values[i] <= limit;
    return match_count;
}

lg_status lg_correct_p_values(lg_correction correction, double alpha, const double *log10_p,
                              size_t count, size_t *tests, double *log10_threshold,
                              lg_error *error) {
    *tests += count_up_to(log10_p, count, INFINITY);
    double m = (double)lg_max(1, *tests), lowest = lg_compute_log10_level(correction, alpha, m, 1);
    *log10_threshold = lowest;
    if (correction != LG_HOLM && correction != LG_BH && correction != LG_BY)
        return LG_OK;
    /* Only p-values between the lowest level and the highest that any can reach need sorting. */
    size_t certain = count_up_to(log10_p, count, lowest), possible = (size_t)m;
    double highest = 0;
    for (int narrowing = 0; narrowing < 2; narrowing++) {
        highest = lg_compute_log10_level(correction, alpha, m, (double)lg_max(1, possible));
        possible = count_up_to(log10_p, count, highest);
    }
    LG_OWNED double *sorted = NULL;
    LG_TRY(LG_NEW(sorted, possible - certain, error));
    size_t between = 0, rejected = certain;
    for (size_t i = 0; i < count; i++)
        if (log10_p[i] > lowest && log10_p[i] <= highest)
            sorted[between++] = log10_p[i];
    qsort(sorted, between, sizeof *sorted, lg_compare_doubles);
    for (size_t rank = certain + 1; rank <= possible; rank++) {
        if (sorted[rank - certain - 1] <=
            lg_compute_log10_level(correction, alpha, m, (double)rank))
            rejected = rank;
        else if (correction == LG_HOLM)
            break;
    }
    /* Holm's is the level that the first survivor missed; the others', the last one reached. */
    double rank = correction == LG_HOLM ? fmin(m, (double)rejected + 1) : fmax(1, (double)rejected);
    *log10_threshold = lg_compute_log10_level(correction, alpha, m, rank);
    return LG_OK;
}
