/* What a simulated device draws for each value of a byte. */
#pragma once

#include "util/base.h"

typedef struct {
    const char *name;
    bool is_masked; /* the variance model: level[x ^ m] + level[m], for a random m */
    bool is_silent;
    float level[256]; /* scaled so that the signal has mean 0 and variance 1 */
} lg_leakage;

/* `name` is a model's or a file's; NULL is "hw". Bits from `value_bits` on are ignored. */
lg_status lg_leakage_create(const char *name, size_t value_bits, lg_leakage *leakage,
                            lg_error *error);

/* Centres and scales 256 values. Returns false if they are all alike. */
bool lg_leakage_set_levels(const double values[256], lg_leakage *leakage);

static inline float lg_leakage_get_level(const lg_leakage *leakage, uint8_t value, uint8_t mask) {
    return leakage->is_masked ? leakage->level[value ^ mask] + leakage->level[mask]
                              : leakage->level[value];
}

/* The bit whose two values differ most in their mean signal, and that difference. */
size_t lg_leakage_find_strongest_bit(const lg_leakage *leakage, double *difference);
